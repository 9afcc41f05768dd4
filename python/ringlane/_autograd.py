"""The gradients of a factorisation's calls. It is imported once a tensor requires one.

The values come from Factors. The matrix A is in PyTorch's graph only as a placeholder, so the
gradient of a solve or a determinant reaches it directly, and not by way of the factor. Each
backward pass is made of these same functions, so it can be differentiated again.
"""

from typing import Any

import torch

from . import _arrays, _matrices, _tensors
from ._factors import L_TRANSPOSED, A, Factors, L

Tensor = Any
Function: Any = torch.autograd.Function


class Symmetric(Function):  # type: ignore[misc]
    """Stands for the symmetric matrix that one triangle of `a` defines. It holds no values."""

    @staticmethod
    def forward(context: Any, a: Tensor, upper: bool) -> Tensor:
        context.upper = upper
        return a.new_empty(()).expand(a.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        both = gradient + gradient.mT
        both.diagonal(0, -2, -1).mul_(0.5)
        return (both.triu_() if context.upper else both.tril_()), None


class _Solve(Function):  # type: ignore[misc]
    """`matrix` stands for A, or for L if the system is triangular. `b` has columns."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, b: Tensor, factors: Factors, system: int) -> Tensor:
        x = factors.solve(b.detach(), system, blocks=False)
        context.factors, context.system = factors, system
        context.save_for_backward(matrix, x)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        matrix, x = context.saved_tensors
        transposed = {A: A, L: L_TRANSPOSED, L_TRANSPOSED: L}[context.system]
        of_b = _Solve.apply(matrix, gradient, context.factors, transposed)
        of_matrix = None
        if context.needs_input_grad[0]:
            left, right = (x, of_b) if context.system == L_TRANSPOSED else (of_b, x)
            of_matrix = (-left @ right.mT).to(matrix.device)
        return of_matrix, of_b, None, None


class Factor(Function):  # type: ignore[misc]
    """`values` is a tensor with the factors."""

    @staticmethod
    def forward(context: Any, a: Tensor, values: Tensor, factors: Factors) -> Tensor:
        result = values.detach()
        context.factors = factors
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        factors, (lower,) = context.factors, context.saved_tensors
        if factors.upper:
            lower, gradient = lower.mT, gradient.mT
        inner = (lower.mT @ gradient).tril_()
        inner.diagonal(0, -2, -1).mul_(0.5)
        half = _Solve.apply(lower, inner, factors, L_TRANSPOSED)
        return _Solve.apply(lower, half.mT, factors, L_TRANSPOSED), None, None


class Inverse(Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, a: Tensor, factors: Factors) -> Tensor:
        inverse = _as_tensor(factors.inverse(blocks=False), a)
        context.save_for_backward(inverse)
        return inverse

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (inverse,) = context.saved_tensors
        return -(inverse @ gradient @ inverse), None


class LogDeterminant(Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, a: Tensor, factors: Factors) -> Tensor:
        context.factors = factors
        context.save_for_backward(a)
        if a.is_cpu:
            return torch.as_tensor(factors.log_determinant(), dtype=a.dtype)
        result = a.new_empty(a.shape[:-2], dtype=torch.float64)
        factors.write_log_determinant(result)
        return result.to(a.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (a,) = context.saved_tensors
        return gradient[..., None, None] * Inverse.apply(a, context.factors), None


def _as_tensor(given: Any, like: Tensor) -> Tensor:
    """Any library's array, checked as it is without gradients, on the device of `like`."""
    if isinstance(given, torch.Tensor):
        return given.to(like.device)
    array = _matrices.describe(given, _tensors.numpy_dtype(like.dtype))
    # PyTorch takes no negative strides, and warns of an array that is read-only.
    if array.place == "cpu":
        given = array.numpy()
    is_shareable = not array.readonly and min(array.strides, default=0) >= 0
    if not is_shareable and (array.place == "cpu" or _arrays.is_cupy(given)):
        given = given.copy()
    return torch.as_tensor(given, device=like.device)


def _with_columns(b: Any, like: Tensor | None, factors: Factors) -> tuple[Tensor, bool]:
    """`b` as a tensor with an axis for its columns, and whether that was added."""
    if not isinstance(b, torch.Tensor):
        assert like is not None
        b = _as_tensor(b, like)
    elif b.is_cpu:
        _matrices.describe(_tensors.detached(b))  # The conversion would hide what this refuses.
        b = b.to(getattr(torch, factors.dtype.name))
    else:
        _tensors.refuse_tangent(b)
    is_vector = b.shape == factors.shape[:-1]
    return b.unsqueeze(-1) if is_vector else b, is_vector


def completed(result: Tensor, is_at_risk: bool = False) -> Tensor:
    """Only a result that has a gradient may be left to its stream."""
    if result.is_cuda and (is_at_risk or not result.requires_grad):
        torch.cuda.current_stream(result.device).synchronize()
    return result


def factor(a: Tensor, values: Any, factors: Factors) -> Tensor:
    """`values` are the factors, in their own library."""
    return Factor.apply(a, _as_tensor(values, a), factors)


def solve(a: Tensor | None, b: Any, factors: Factors, system: int) -> Tensor:
    """`a` is None if only `b` requires a gradient."""
    columns, is_vector = _with_columns(b, a, factors)
    matrix = a
    if a is not None and system != A:
        matrix = factor(a, factors.give_away(), factors)
        matrix = matrix.mT if factors.upper else matrix
    # Another library may write to its array at once, on a stream of its own.
    x = completed(_Solve.apply(matrix, columns, factors, system), not isinstance(b, torch.Tensor))
    return x.squeeze(-1) if is_vector else x


def updated(a: Tensor | None, v: Tensor, factors: Factors, downdate: bool) -> Tensor:
    """What stands for A + V V', or for A - V V'."""
    columns, _ = _with_columns(v, a, factors)
    change = (-columns if downdate else columns) @ columns.mT
    return change if a is None else a + change.to(a.device)

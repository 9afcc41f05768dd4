"""The Cholesky factorisation, of float32 and float64 matrices and batches of them.

`cholesky` and `Cholesky` take any library's arrays. `Plan` works in place, as tasks.
"""

import atexit
import copy
import math
from types import ModuleType
from typing import Any, Self, Unpack

import numpy as np

from . import _core, _factors, _matrices, _tensors
from ._buffer import Buffer, require_buffer
from ._core import Task
from ._device import Device
from ._errors import InvalidArgument
from ._factors import Factors
from ._queue import Queue
from ._tasks import TaskOptions, options_of

__all__ = ["Cholesky", "Plan", "cholesky", "clear_cache"]

_PICKLE_VERSION = 1


def _requires_gradient(given: object) -> bool:
    return getattr(given, "requires_grad", False) is True and _tensors.is_tensor(given)


def _autograd() -> ModuleType:
    from . import _autograd  # It imports PyTorch.

    return _autograd


def _first_jitter(jitter: object) -> float | None:
    if isinstance(jitter, bool | np.bool_):
        return 0.0 if jitter else None
    if not isinstance(jitter, int | float | np.number) or not 0 <= float(jitter) < math.inf:
        raise InvalidArgument(f"jitter cannot be {jitter!r}; use True, or the first shift to try")
    return float(jitter) or None


def cholesky(a: Any, /, *, upper: bool = False, device: Device | None = None) -> Any:
    """The L for which a = L L', or with `upper` the U for which a = U' U, as in NumPy.

    `a` has the shape (..., n, n), and only that triangle is read. The result is a new array of the
    same library and on the same device, which does the work unless `device` names another for an
    array on the host. It is complete on return. Raises NotPositiveDefinite.
    """
    if not _requires_gradient(a):
        return Factors.of(a, upper, device, None).give_away()
    factors, autograd = Factors.of(_tensors.detached(a), upper, device, None), _autograd()
    return autograd.Factor.apply(autograd.Symmetric.apply(a, upper), factors.give_away(), factors)


class Cholesky:
    """A factorisation A = L L' to solve with. It takes what `cholesky` takes.

    With `jitter`, a matrix that fails is tried again with a shift of its diagonal, which grows
    tenfold each time. True starts from 1e-6 of the mean diagonal entry in float32, or 1e-10 in
    float64, and ends at 1e-3. A number is the first shift itself.

    Calls block, with one exception. If the matrix is a CUDA tensor, and PyTorch's current stream is
    the one on which it was factored, a solve, the inverse and a log-determinant that have gradients
    are ordered in that stream, as PyTorch's own operations are.

    Results have gradients if a tensor that they depend on requires one. It can be copied and
    pickled. Any number of threads may use it, except during an update or a downdate.
    """

    def __init__(
        self,
        a: Any,
        /,
        *,
        upper: bool = False,
        device: Device | None = None,
        jitter: bool | float = False,
    ) -> None:
        tracked = _requires_gradient(a)
        factors = Factors.of(
            _tensors.detached(a) if tracked else a, upper, device, _first_jitter(jitter)
        )
        self._start(factors, _autograd().Symmetric.apply(a, upper) if tracked else None)

    def _start(self, factors: Factors, matrix: Any) -> None:
        self._factors = factors
        self._matrix = matrix  # What stands for A in PyTorch's graph, or None.
        self._is_shared = matrix is not None  # With a copy or a graph, which must not see updates.

    @property
    def factor(self) -> Any:
        """A new copy of what `cholesky` gives: L, or with `upper` U = L'."""
        values = self._factors.copy_out()
        if self._matrix is None:
            return values
        return _autograd().factor(self._matrix, values, self._factors)

    @property
    def jitter(self) -> Any:
        """What was added to the diagonal: a float, or for a batch a NumPy array."""
        shifts, batch = self._factors.shifts, self._factors.shape[:-2]
        return (np.zeros(batch) if shifts is None else np.reshape(shifts, batch))[()]

    def solve(self, b: Any) -> Any:
        """The x for which A x = b. `b` has the shape (..., n), or (..., n, k) for k sides."""
        return self._solve(b, _factors.A)

    def solve_triangular(self, b: Any, *, transpose: bool = False) -> Any:
        """The x for which L x = b, or with `transpose` L' x = b. With `upper`, L is U'."""
        return self._solve(b, _factors.L_TRANSPOSED if transpose else _factors.L)

    def inverse(self) -> Any:
        """The inverse of A."""
        if self._matrix is None:
            return self._factors.inverse()
        return _autograd().completed(_autograd().Inverse.apply(self._matrix, self._factors))

    def log_determinant(self) -> Any:
        """The natural logarithm of the determinant: a float, or for a batch a NumPy array.

        If the matrix requires a gradient, it is a tensor.
        """
        if self._matrix is None:
            return self._factors.log_determinant()[()]
        return _autograd().completed(_autograd().LogDeterminant.apply(self._matrix, self._factors))

    def update(self, v: Any) -> None:
        """Makes this the factorisation of A + v v'. `v` has a shape that `solve` takes."""
        self._update(v, False)

    def downdate(self, v: Any) -> None:
        """The same for A - v v'. If that raises NotPositiveDefinite, no factor has changed."""
        self._update(v, True)

    def _solve(self, b: Any, system: int) -> Any:
        if self._matrix is None and not _requires_gradient(b):
            return self._factors.solve(b, system)
        self._is_shared = True
        return _autograd().solve(self._matrix, b, self._factors, system)

    def _update(self, v: Any, downdate: bool) -> None:
        tracked = _requires_gradient(v)
        factors = self._factors.clone() if self._is_shared else self._factors
        factors.update(_tensors.detached(v) if tracked else v, downdate)
        matrix = (
            _autograd().updated(self._matrix, v, factors, downdate) if tracked else self._matrix
        )
        self._start(factors, matrix)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        self._is_shared = True
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Like a pickle, it is not in PyTorch's graph."""
        other = copy.copy(self)
        other._matrix = None
        return other

    def __getstate__(self) -> dict[str, Any]:
        factor, device = self._factors.copy_out(), None
        if isinstance(factor, Buffer):
            device = factor.device.info.id
            factor = factor.numpy()
        return {
            "version": _PICKLE_VERSION,
            "factor": factor,
            "buffer_on": device,
            "upper": self._factors.upper,
            "shifts": self._factors.shifts,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise InvalidArgument(
                f"the factorisation was pickled in version {state['version']} of the format, and "
                f"this ringlane reads version {_PICKLE_VERSION}; upgrade it"
            )
        factor = state["factor"]
        if state["buffer_on"] is not None:
            factor = _factors.default_device(state["buffer_on"]).upload(factor)
        self._start(Factors.restore(factor, state["upper"]), None)
        self._factors.shifts = state["shifts"]


class Plan:
    """Factors the matrix in a Buffer, or each of a batch, in place and as tasks.

    Keep it for the next matrix in that Buffer. The other triangle is neither read nor written. Its
    calls may be recorded into a graph. One thread at a time may use it.
    """

    def __init__(self, matrix: Buffer, *, upper: bool = False) -> None:
        require_buffer("the matrix", matrix)._check_writable()
        _factors.check_square(matrix.shape)
        _matrices.check_real(matrix.dtype)
        batch, n, device = matrix.shape[:-2], matrix.shape[-1], matrix.device
        doubles = matrix.dtype == np.float64
        self._matrix = matrix
        self._core = _core.Cholesky(device._core, matrix, doubles, math.prod(batch), n, upper)
        self._info, self._update_info = (
            Buffer(core, device, batch, np.dtype(np.int32), readonly=True)
            for core in (self._core.info(), self._core.update_info())
        )

    @property
    def info(self) -> Buffer:
        """For each matrix, 0 or the first pivot that was not positive, counting from 1."""
        return self._info

    @property
    def update_info(self) -> Buffer:
        """The same for the last update or downdate. Unless all are 0, it changed no factor."""
        return self._update_info

    def factor(self, queue: Queue, **options: Unpack[TaskOptions]) -> Task:
        """Replaces the triangle with its factor. The task succeeds whatever `info` becomes."""
        return self._core.factor(queue, options_of(options))

    def solve(self, queue: Queue, b: Buffer, **options: Unpack[TaskOptions]) -> Task:
        """Replaces `b`, a vector or columns for each matrix, with the x for which A x = b."""
        require_buffer("b", b)._check_writable()
        return self._core.solve(queue, options_of(options), b, self._columns("b", b), None)

    def solve_triangular(
        self, queue: Queue, b: Buffer, *, transpose: bool = False, **options: Unpack[TaskOptions]
    ) -> Task:
        """The same for L x = b, or with `transpose` for L' x = b. With `upper`, L is U'."""
        require_buffer("b", b)._check_writable()
        columns = self._columns("b", b)
        return self._core.solve(queue, options_of(options), b, columns, bool(transpose))

    def inverse(self, queue: Queue, result: Buffer, **options: Unpack[TaskOptions]) -> Task:
        """Writes the inverse of A to `result`, which is like the matrix but apart from it."""
        require_buffer("the result", result)._check_source(self._matrix.shape, self._matrix.dtype)
        return self._core.inverse(queue, options_of(options), result)

    def update(self, queue: Queue, v: Buffer, **options: Unpack[TaskOptions]) -> Task:
        """Makes the factor that of A + v v'. The task succeeds whatever `update_info` becomes."""
        return self._core.update(queue, options_of(options), v, self._columns("v", v), False)

    def downdate(self, queue: Queue, v: Buffer, **options: Unpack[TaskOptions]) -> Task:
        """The same for A - v v'."""
        return self._core.update(queue, options_of(options), v, self._columns("v", v), True)

    def log_determinant(self, queue: Queue, result: Buffer, **options: Unpack[TaskOptions]) -> Task:
        """Writes each matrix's log-determinant to `result`: float64, in the batch's shape."""
        require_buffer("the result", result)._check_source(self._info.shape, np.dtype(float))
        return self._core.log_determinant(queue, options_of(options), result)

    def _columns(self, name: str, given: Buffer) -> int:
        if require_buffer(name, given).dtype != self._matrix.dtype:
            raise InvalidArgument(f"{name} holds {given.dtype}; convert it to {self._matrix.dtype}")
        return _factors.count_columns(name, given.shape, self._matrix.shape)


@atexit.register
def clear_cache() -> None:
    """Frees the workspaces and the devices that `cholesky` and `Cholesky` keep between calls."""
    _factors.clear_cache()

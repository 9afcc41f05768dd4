"""ringlane.linalg beside PyTorch, on CUDA tensors, from each call to its completion."""

import functools
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from timing import Figures, median_us, time_us

import ringlane as rl

Tensor = Any
Call = Callable[[], Tensor]

CELLS = 72
MAX_ENTRIES = 8192 * 8192  # Of a cell's matrices, and of its right-hand sides.
# The batches and orders of GPU MODE's Cholesky leaderboard, which is in float32.
LEADERBOARD = [
    *[(4096, 32), (1024, 64), (256, 128), (64, 256), (16, 512), (640, 512), (4, 1024)],
    *[(60, 1024), (2, 2048), (8, 2048), (1, 4096), (2, 4096), (1, 8192), (1, 16384), (1, 32768)],
]


class Cell(NamedTuple):
    call: str
    dtype: str
    n: int
    batch: int = 1
    sides: int = 0

    def __str__(self) -> str:
        sides = f" sides {self.sides}" if self.sides else ""
        return f"{self.call} {self.dtype} {self.batch}x{self.n}{sides}"


def draw_cells(seed: int) -> list[Cell]:
    """Sizes are even in their logarithms. Half of the cells are batches."""
    generator = random.Random(seed)

    def between(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    cells = []
    for index in range(CELLS):
        call, n = ("factor", "solve", "inverse")[index % 3], between(2, 8192)
        batch = between(1, min(100_000, MAX_ENTRIES // n**2)) if generator.random() < 0.5 else 1
        sides = generator.choice([1, between(1, n), n]) if call == "solve" else 0
        cells.append(Cell(call, generator.choice(["float32", "float64"]), n, batch, sides))
    return cells


def covariance(place: str, dtype: str, n: int, batch: int = 1) -> Tensor:
    """Dense, with a condition number of up to a few hundred."""
    shape = (n, min(n, 2048)) if batch == 1 else (batch, n, min(n, 2048))
    root = torch.randn(shape, dtype=getattr(torch, dtype), device=place)
    a = (root @ root.mT).div_(shape[-1])
    a.diagonal(0, -2, -1).add_(0.05)
    return a


def check(left: list[Tensor], right: Tensor) -> None:
    """That the product of `left` is `right`, on a random vector, as LAPACK's tests would ask."""
    probe = torch.randn(*right.shape[:-2], right.shape[-1], 1, device=right.device).to(right.dtype)
    product, size = probe, probe.abs()
    for factor in reversed(left):
        product, size = factor @ product, factor.abs() @ size
    error = (product - right @ probe).abs().amax(-2) / size.amax(-2)
    ratio = float(error.max()) / torch.finfo(right.dtype).eps
    if not ratio < 30:
        raise AssertionError(f"the residual is {ratio} roundings")


def contest(ours: Call, theirs: Call, verify: Callable[[Tensor], None]) -> Figures:
    """ringlane's calls are complete on return, and PyTorch's after a wait."""
    stream = torch.cuda.current_stream()

    def complete() -> None:
        theirs()
        stream.synchronize()

    verify(ours())
    complete()
    return Figures(median_us(ours, 3, 0.01), {"torch": median_us(complete, 3, 0.01)})


def measure_cell(place: str, cell: Cell, factor: Callable[[Tensor], Tensor]) -> Figures:
    a = covariance(place, cell.dtype, cell.n, cell.batch)
    if cell.call == "factor":
        return contest(lambda: rl.cholesky(a), lambda: factor(a), lambda x: check([x, x.mT], a))
    ours, theirs = rl.linalg.Cholesky(a), torch.linalg.cholesky(a)
    if cell.call == "inverse":
        identity = torch.eye(cell.n, dtype=a.dtype, device=place).expand(a.shape)
        return contest(
            ours.inverse, lambda: torch.cholesky_inverse(theirs), lambda x: check([a, x], identity)
        )
    b = torch.randn(*a.shape[:-1], cell.sides, dtype=a.dtype, device=place)
    return contest(
        lambda: ours.solve(b), lambda: torch.cholesky_solve(b, theirs), lambda x: check([a, x], b)
    )


def mean_of(place: str, cells: list[Cell], factor: Callable[[Tensor], Tensor]) -> Figures:
    parts: list[dict[str, Any]] = []
    for cell in cells:
        figures = measure_cell(place, cell, factor)
        ours, theirs = figures.ringlane, figures.baselines["torch"]
        parts.append({"name": str(cell), "ringlane": ours, "baseline": theirs})
        print(
            f"  {cell}: {ours:.1f} us, torch {theirs:.1f} ({theirs / ours:.2f}x)", file=sys.stderr
        )
    ours, theirs = (
        statistics.geometric_mean(part[who] for part in parts) for who in ("ringlane", "baseline")
    )
    return Figures(ours, {"torch": theirs}, parts)


@functools.cache
def sweep_mean(place: str, seed: int) -> Figures:
    return mean_of(place, draw_cells(seed), torch.linalg.cholesky)


def sweep_worst(place: str, seed: int) -> Figures:
    ratios = [part["baseline"] / part["ringlane"] for part in sweep_mean(place, seed).parts]
    return mean_of(place, [draw_cells(seed)[ratios.index(min(ratios))]], torch.linalg.cholesky)


def leaderboard(place: str) -> Figures:
    """Its reference does not check for failures, and ringlane does."""
    cells = [Cell("factor", "float32", n, batch) for batch, n in LEADERBOARD]
    figures = mean_of(place, cells, lambda a: torch.linalg.cholesky_ex(a).L)
    torch.cuda.empty_cache()
    return figures


def new_size(place: str) -> Figures:
    """The mean of one call for each size, after one call of another."""
    warm, *matrices = (covariance(place, "float64", n) for n in (100, *range(200, 240)))

    def mean_us(factor: Callable[[Tensor], Tensor]) -> float:
        results = [factor(warm)]
        torch.cuda.synchronize()

        def run() -> None:
            for a in matrices:
                results.append(factor(a))
            torch.cuda.synchronize()

        figure = time_us(run) / len(matrices)
        for lower, a in zip(results[1:], matrices, strict=True):
            check([lower, lower.mT], a)
        return figure

    return Figures(mean_us(rl.cholesky), {"torch": mean_us(torch.linalg.cholesky)})


def first_call(place: str) -> Figures:
    def in_new_process(library: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            caches = {"RINGLANE_CACHE_DIR": empty, "CUDA_CACHE_PATH": empty}
            command = [
                sys.executable,
                str(Path(__file__).with_name("first_call.py")),
                library,
                place,
            ]
            return float(subprocess.check_output(command, env=os.environ | caches, timeout=120))

    return Figures(in_new_process("ringlane"), {"torch": in_new_process("torch")})


def gaussian_process_step(place: str, n: int = 2000) -> Figures:
    """The log-likelihood, and its gradient by the length scale, the signal and the noise."""
    x = torch.rand(n, 3, dtype=torch.float64, device=place)
    y = torch.sin(6 * x).sum(1, keepdim=True)
    distances, identity = torch.cdist(x, x).square(), torch.eye(n, dtype=x.dtype, device=place)
    logarithms = torch.tensor([-1.0, 0.0, -3.0], dtype=x.dtype, device=place, requires_grad=True)

    def step(solve: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Tensor:
        scale, signal, noise = logarithms.exp()
        weights, log_determinant = solve(
            signal * torch.exp(distances * (-0.5 / scale**2)) + noise * identity
        )
        (gradient,) = torch.autograd.grad(
            -0.5 * ((y * weights).sum() + log_determinant), logarithms
        )
        return gradient.cpu()

    def ours(k: Tensor) -> tuple[Tensor, Tensor]:
        factored = rl.linalg.Cholesky(k)
        return factored.solve(y), factored.log_determinant()

    def theirs(k: Tensor) -> tuple[Tensor, Tensor]:
        lower = torch.linalg.cholesky(k)
        return torch.cholesky_solve(y, lower), 2 * lower.diagonal().log().sum()

    torch.testing.assert_close(step(ours), step(theirs))
    # The host sets much of the time, and its speed varies. So the two take turns.
    turns = [
        (median_us(lambda: step(ours), 20), median_us(lambda: step(theirs), 20)) for _ in range(9)
    ]
    our_us, their_us = (statistics.median(each) for each in zip(*turns, strict=True))
    return Figures(our_us, {"torch": their_us})

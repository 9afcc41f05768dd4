"""Submissions beside CuPy's launches."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import Figures, await_parking, median_us

import ringlane as rl

SOURCE = """
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = a * x[i] + y[i];
  }
}
"""
BLOCK = 256
RUNS = 15
WARM_UP_SECONDS = 1


def time_saxpy(run: Callable[[], None], count: int, read: Callable[[], Any]) -> float:
    """`run` adds `count` to every element of what `read` gives."""
    before = read()
    run()
    np.testing.assert_array_equal(read(), before + count)
    figure = median_us(run, RUNS) / count
    np.testing.assert_array_equal(read(), before + count * (1 + RUNS))
    return figure


def warm_up(device: rl.Device, run: Callable[[], None]) -> None:
    """Until the kernel has been adapted in the background, and has run resident."""

    def resident_tasks() -> int:
        return sum(row.tasks for row in device.report() if row.path == "resident")

    before, deadline = resident_tasks(), time.monotonic() + WARM_UP_SECONDS
    while resident_tasks() <= before and time.monotonic() < deadline:
        run()


def submissions(device: rl.Device, count: int, blocks: int, waits: bool, tensors: bool) -> float:
    saxpy, queue, n = device.compile(SOURCE).kernel("saxpy"), device.make_queue(), blocks * BLOCK
    if tensors:
        import torch

        x, y = torch.ones(n, device=device.info.id), torch.zeros(n, device=device.info.id)
    else:
        x, y = device.upload(np.ones(n, np.float32)), device.zeros(n, np.float32)

    def one_by_one() -> None:
        for _ in range(count):
            queue.submit(saxpy, 1.0, x, y, n, grid=blocks, block=BLOCK).wait()

    def back_to_back() -> None:
        for _ in range(count):
            queue.submit(saxpy, 1.0, x, y, n, grid=blocks, block=BLOCK)
        queue.wait()

    read = (lambda: y.cpu().numpy()) if tensors else y.numpy
    run = one_by_one if waits else back_to_back
    warm_up(device, run)
    figure = time_saxpy(run, count, read)
    for row in device.report():
        print(f"  {row.tasks} {row.path}: {row.reason}", file=sys.stderr)
    return figure


def launches(count: int, blocks: int, waits: bool) -> float:
    """CuPy at its best: a stream of its own, and arguments that are converted ahead."""
    import cupy

    saxpy, n = cupy.RawKernel(SOURCE, "saxpy"), blocks * BLOCK
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y = cupy.asarray(np.ones(n, np.float32)), cupy.asarray(np.zeros(n, np.float32))
        grid, block, arguments = (blocks,), (BLOCK,), (np.float32(1), x, y, np.int32(n))

        def one_by_one() -> None:
            for _ in range(count):
                saxpy(grid, block, arguments)
                stream.synchronize()

        def back_to_back() -> None:
            for _ in range(count):
                saxpy(grid, block, arguments)
            stream.synchronize()

        return time_saxpy(one_by_one if waits else back_to_back, count, y.get)


def measure(
    device: rl.Device, count: int, *, blocks: int = 1, waits: bool = False, tensors: bool = False
) -> Figures:
    figure = submissions(device, count, blocks, waits, tensors)
    if device.info.backend != "cuda":
        return Figures(figure)
    await_parking(device)
    return Figures(figure, {"cupy": launches(count, blocks, waits)})

"""What the cases of speed.py share."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ringlane as rl


@dataclass
class Figures:
    """Times in microseconds. `parts` are the measurements that a mean sums up."""

    ringlane: float
    baselines: dict[str, float] = field(default_factory=dict)
    parts: list[dict[str, Any]] = field(default_factory=list)


def time_us(run: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    run()
    return (time.perf_counter_ns() - start) / 1000


def median_us(run: Callable[[], object], runs: int = 3, seconds: float = 0) -> float:
    """Over at least that many runs, and that long."""
    times: list[float] = []
    while len(times) < runs or sum(times) < seconds * 1e6:
        times.append(time_us(run))
    return statistics.median(times)


def await_parking(device: rl.Device) -> None:
    deadline = time.monotonic() + 5
    while not device.parked():
        if time.monotonic() > deadline:
            raise RuntimeError(f"the executor does not park\n{device.dump()}")
        time.sleep(0.005)

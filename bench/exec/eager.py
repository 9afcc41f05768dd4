"""Four small PyTorch programs in eager mode. This script knows nothing of ringlane.

Its arguments are the GPU's number and any file. Processes that lock the same file take turns, pass
by pass, so they meet the same noise. It prints one JSON object: each program's median time for a
step and a digest of its result, or why they cannot run.
"""

import fcntl
import hashlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

try:
    import torch
    from torch import nn
except ImportError as error:
    print(json.dumps({"absent": f"{sys.executable} has no PyTorch ({error})"}))
    sys.exit()

Step = Callable[[], torch.Tensor]
WARM_UP_PASSES = 3
TIMED_PASSES = 15


def element_wise() -> Step:
    scale = torch.rand(4096, device="cuda")

    def step() -> torch.Tensor:
        values = scale
        for _ in range(50):
            values = values.sin() * scale
        return values

    return step


def training() -> Step:
    model = nn.Sequential()
    for _ in range(6):
        model.extend([nn.Linear(256, 256), nn.GELU(), nn.LayerNorm(256)])
    optimiser = torch.optim.Adam(model.cuda().parameters())
    inputs, targets = torch.rand(2, 64, 256, device="cuda")

    def step() -> torch.Tensor:
        optimiser.zero_grad()
        outputs = model(inputs)
        nn.functional.mse_loss(outputs, targets).backward()
        optimiser.step()
        return outputs

    return step


def inference(model: nn.Module, *shape: int) -> Step:
    model.cuda().eval()
    inputs = torch.rand(shape, device="cuda")

    def step() -> torch.Tensor:
        with torch.no_grad():
            return model(inputs)

    return step


def encoder() -> Step:
    layer = nn.TransformerEncoderLayer(256, 8, batch_first=True)
    return inference(nn.TransformerEncoder(layer, 6), 1, 32, 256)


def convolutions() -> Step:
    model = nn.Sequential()
    for _ in range(8):
        model.extend([nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()])
    return inference(model, 1, 32, 32, 32)


@contextmanager
def turn() -> Iterator[None]:
    with Path(sys.argv[2]).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
    time.sleep(0.002)  # Another process's turn begins meanwhile.


def measure(make: Callable[[], Step], steps: int) -> dict[str, float | str]:
    """The number of steps is fixed, since training's result depends on it."""
    with turn():
        step = make()
        torch.cuda.synchronize()
    times_us = []
    for _ in range(WARM_UP_PASSES + TIMED_PASSES):
        with turn():
            start = time.perf_counter()
            for _ in range(steps):
                result = step()
            torch.cuda.synchronize()
            times_us.append((time.perf_counter() - start) * 1e6 / steps)
    with turn():
        digest = hashlib.sha256(result.detach().cpu().numpy().tobytes()).hexdigest()
    return {"us": statistics.median(times_us[WARM_UP_PASSES:]), "digest": digest}


def main() -> dict[str, Any]:
    if not torch.cuda.is_available():
        return {"absent": f"the PyTorch of {sys.executable} finds no GPU"}
    torch.cuda.set_device(int(sys.argv[1]))
    torch.manual_seed(0)
    programs = [(element_wise, 30), (training, 10), (encoder, 20), (convolutions, 30)]
    return {make.__name__: measure(make, steps) for make, steps in programs}


if __name__ == "__main__":
    print(json.dumps(main()))

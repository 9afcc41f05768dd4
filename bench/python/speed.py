"""Times submissions beside CuPy's launches, and ringlane.linalg beside PyTorch. Prints JSON.

Every figure is the median of repeated runs, in one process, after the results were checked. On a
device that is no CUDA GPU it times only submissions, with no baselines.
"""

import argparse
import fnmatch
import json
import sys
import traceback
from collections.abc import Callable
from types import ModuleType

import dispatch
from timing import Figures

import ringlane as rl


def list_cases(device: rl.Device, seed: int) -> dict[str, Callable[[], Figures]]:
    cases: dict[str, Callable[[], Figures]] = {
        "sync-saxpy": lambda: dispatch.measure(device, 1000, waits=True),
        "chain-saxpy": lambda: dispatch.measure(device, 5000),
    }
    if device.info.backend != "cuda":
        return cases
    place = device.info.id

    def algebra() -> ModuleType:
        import linear_algebra  # It imports PyTorch.

        linear_algebra.torch.cuda.set_device(place)  # type: ignore[attr-defined]
        return linear_algebra

    return cases | {
        "sync-tensors": lambda: dispatch.measure(device, 1000, waits=True, tensors=True),
        "chain-1024": lambda: dispatch.measure(device, 2000, blocks=1024),
        "new-size": lambda: algebra().new_size(place),
        "linalg-mean": lambda: algebra().sweep_mean(place, seed),
        "linalg-worst": lambda: algebra().sweep_worst(place, seed),
        "gp-step": lambda: algebra().gaussian_process_step(place),
        "gpu-mode": lambda: algebra().leaderboard(place),
        "first-call": lambda: algebra().first_call(place),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of names, or shell patterns")
    parser.add_argument("--seed", type=int, default=1, help="draws the calls of linalg-mean")
    options = parser.parse_args()
    device = rl.Device.open(options.device)

    results, failures = [], []
    for name, measure in list_cases(device, options.seed).items():
        if not any(each in name or fnmatch.fnmatch(name, each) for each in options.only):
            continue
        try:
            figures = measure()
        except Exception as error:
            print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
            failures.append({"case": name, "error": str(error)})
        else:
            results.append({"case": name, "unit": "us"} | vars(figures))
            print(f"{name}: {figures.ringlane:.3f} us", *figures.baselines.items(), file=sys.stderr)
    about = {"bench": "python", "backend": device.info.backend, "device": device.info.name}
    print(json.dumps(about | {"results": results, "failures": failures}))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

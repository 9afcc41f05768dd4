#!/usr/bin/env python3
"""Runs each program of examples/porting in all its versions, and compares results and times."""

import argparse
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = ["multigrid", "circuit"]
# The port's first run may have to fill the driver's cache.
VERSIONS = ["original", "graph", "ported", "ported"]


@dataclass
class Run:
    result: list[float]
    seconds: float
    process_seconds: float


def run(program: Path, length: int | None) -> Run:
    command = [str(program)] if length is None else [str(program), str(length)]
    start = time.perf_counter()
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"{error}; it needs a GPU, the examples and the target porting-benchmarks")
    elapsed = time.perf_counter() - start
    lines = {name: values for name, *values in map(str.split, done.stdout.splitlines())}
    return Run([float(value) for value in lines["result"]], float(lines["seconds"][0]), elapsed)


def compare(folder: Path, program: str, length: int | None) -> bool:
    """Prints a line for each version, and returns whether each result equals the original's."""
    runs: list[Run] = []
    agree = True
    for version in VERSIONS:
        runs.append(run(folder / f"{program}-{version}", length))
        original, this = runs[0], runs[-1]
        scale = max(map(abs, original.result))
        errors = [abs(a - b) / scale for a, b in zip(original.result, this.result, strict=True)]
        matches = this.result == original.result
        agree &= matches
        print(
            f"{program:9} {version:8}"
            f" {this.seconds:6.3f} s ({original.seconds / this.seconds:4.2f}x),"
            f" whole process {this.process_seconds:6.3f} s"
            f" ({original.process_seconds / this.process_seconds:4.2f}x),"
            f" {'matches' if matches else 'DIFFERS'}: {max(errors):.1e}",
            flush=True,
        )
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the programs are, such as build/bin")
    for program in PROGRAMS:
        parser.add_argument(f"--{program}", type=int, metavar="LENGTH", help="how long it runs")
    options = vars(parser.parse_args())
    folder = options["folder"].resolve()
    outcomes = [compare(folder, program, options[program]) for program in PROGRAMS]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())

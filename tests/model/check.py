"""Checks the Promela models with Spin: each must pass whole, and fail without any one safeguard."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SKIPPED = 77


def agrees(model, folder, without, number):
    """Searches, prints the outcome, and returns whether it is the one expected."""
    report = subprocess.run(
        ["./pan", "-n", "-m100000", "-w20"],
        cwd=folder,
        env=os.environ | {"WITHOUT": number},
        stdout=subprocess.PIPE,
        text=True,
    ).stdout
    fault = re.search(r"^pan:1: (assertion violated|invalid end)", report, re.MULTILINE)
    if not fault and ("errors: 0" not in report or re.search("too small|not compl", report)):
        sys.exit(f"The search of {model.name} stopped short:\n{report}")
    states = re.search(r"(\S+) states, stored", report)[1]
    expected = bool(fault) == bool(without)
    print(
        f"{'ok' if expected else 'WRONG':6}{model.stem}",
        f"without {without}:" if without else "whole:",
        f"{fault[1] if fault else 'no fault'}, {states} states",
        flush=True,
    )
    return expected


def check(model):
    """The model's safeguards are the macros that are bare numbers."""
    safeguards = re.findall(r"^#define (\w+) (\d+)\b", model.read_text(), re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["spin", "-a", model], cwd=folder, check=True)
        subprocess.run(["gcc", "-w", "-DSAFETY", "-o", "pan", "pan.c"], cwd=folder, check=True)
        results = [agrees(model, folder, *choice) for choice in [(None, "0"), *safeguards]]
    return bool(safeguards) and all(results)


def main():
    if missing := [program for program in ("spin", "gcc") if not shutil.which(program)]:
        print(f"Skipped: the models need {' and '.join(missing)}")
        return SKIPPED
    results = [check(model) for model in sorted(HERE.glob("*.pml")) if model.stem != "common"]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

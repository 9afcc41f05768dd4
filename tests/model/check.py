"""Checks the Promela models with Spin: each must pass whole, and fail without any one safeguard."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SKIPPED = 77


class Case(NamedTuple):
    name: str
    workers: int = 1
    needs: str = ""  # The safeguards without which it must fail.
    large: bool = False  # It is searched whole only with --full.


# Searches for failed assertions and deadlocks.
SAFETY = {
    "cuda": [
        Case("OPENED", 1, "WRITTEN PARK_EXCHANGE ACTIVITY_MUTEX PROBE_ACQUIRE"),
        Case("OPENED", 2, "STIRRING QUIET_BUSY QUIET_SPELLS BUSY_RELEASE"),
        Case("PARKED", 2, "CHECK_EXCHANGE CLAIM YIELD_OFFER"),
        Case("ORDERED"),
        Case("PULSE", 1, "OFFERS_AT_STOP WATCH"),
        Case("RELAPSE", 1, "DOUBT"),
        Case("ORDERED", 2, large=True),
        Case("UNORDERED", 2, "LENT_EXCHANGE", large=True),
        Case("PULSE", 2, large=True),
    ],
    "cpu": [
        Case("OPENED", 1, "WRITTEN TICKET_FIRST FUTEX_TICKET RING_LAST"),
        Case("PULSE", 1, "REST_OFFERS"),
        Case("OPENED", 2, large=True),
        Case("UNORDERED", 2, large=True),
    ],
    "keeper": [
        Case("LEASED", needs="RESUME_NOTIFY PROCEED_NOTIFY ONE_LAUNCHER COUNT_FIRST"),
        Case("DEDICATED", needs="RECALL LOOK_AGAIN"),
    ],
    "withdraw": [Case("BATCHES", needs="REOPEN_FENCE SPOIL_FENCE SETTLE DETACH_COUNT")],
    "gate": [Case("SEQUENCE", needs="MARK AWAIT IN_ORDER WHOLE_ROWS")],
}
# Searches for polling that never ends, with --full. The other models do not poll.
CYCLES = {
    "cuda": [Case("PARKED", 2, "UNCLAIM"), Case("OPENED", 2), Case("ORDERED"), Case("PULSE")],
    "cpu": [Case("PARKED", 2), Case("ORDERED"), Case("PULSE")],
}


class Verifier:
    """A model, compiled in `folder` to look for failed assertions and deadlocks, or for cycles."""

    def __init__(self, model, folder, full, cycles):
        self.model, self.folder = model, folder
        self.options = ["-n", "-m200000", *(["-l", "-f"] if cycles else [])]
        self.options += ["-w24"] if full else ["-w18"]
        source = HERE / f"{model}.pml"
        text = source.read_text() + (HERE / "state.pml").read_text() * (model in CYCLES)
        self.numbers = dict(re.findall(r"^#define (\w+) (\d+)\b", text, re.MULTILINE))
        subprocess.run(["spin", "-a", *["-DCYCLES"] * cycles, source], cwd=folder, check=True)
        flags = ["-O2" if full else "-O0", *(["-DNP", "-DNFAIR=3"] if cycles else ["-DSAFETY"])]
        subprocess.run(["gcc", "-w", *flags, "-o", "pan", "pan.c"], cwd=folder, check=True)

    def agrees(self, case, without=None):
        """Searches, prints the outcome, and returns whether it is the one expected."""
        choices = {
            "CASE": self.numbers[case.name],
            "WORKERS": str(case.workers),
            "WITHOUT": self.numbers[without] if without else "0",
        }
        report = subprocess.run(
            ["./pan", *self.options],
            cwd=self.folder,
            env=os.environ | choices,
            stdout=subprocess.PIPE,
            text=True,
        ).stdout
        fault = re.search(r"^pan:1: (assertion violated|invalid end|non-progress)", report, re.M)
        if not fault and ("errors: 0" not in report or re.search("too small|not compl", report)):
            sys.exit(f"The search of {self.model} stopped short:\n{report}")
        states = re.search(r"(\S+) states, stored", report)[1]
        expected = bool(fault) == bool(without)
        print(
            f"{'ok' if expected else 'WRONG':6}{self.model} {case.name} x{case.workers}",
            f"without {without}:" if without else "whole:",
            f"{fault[1] if fault else 'no fault'}, {states} states",
            flush=True,
        )
        return expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="also the large cases, and cycles")
    full = parser.parse_args().full
    if missing := [program for program in ("spin", "gcc") if not shutil.which(program)]:
        print(f"Skipped: the models need {' and '.join(missing)}")
        return SKIPPED

    results = []
    for models in [SAFETY, CYCLES] if full else [SAFETY]:
        print("Cycles" if models is CYCLES else "Assertions and deadlocks")
        for model, cases in models.items():
            with tempfile.TemporaryDirectory() as folder:
                verifier = Verifier(model, folder, full, cycles=models is CYCLES)
                for case in cases:
                    if full or not case.large:
                        results.append(verifier.agrees(case))
                    results += [verifier.agrees(case, without) for without in case.needs.split()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

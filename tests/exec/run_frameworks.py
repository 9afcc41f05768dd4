#!/usr/bin/env python3
"""Runs each program of frameworks.py alone and under `ringlane exec`, all at once, and compares."""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import frameworks
from running import SKIPPED, run, under_exec


def compare(name, options):
    """A verdict, and what there is to say."""
    command = [sys.executable, "-B", frameworks.__file__, name]
    report = options.reports / name
    is_counted = name == "torch-count"
    flags = ["--defer-waits"] if options.defer_waits else []
    commands = [
        ["env", "PROFILE=1", *command] if is_counted else command,
        [*under_exec(options.ringlane, flags, report), *command],
    ]
    with ThreadPoolExecutor(2) as pool:
        alone, ours = pool.map(lambda words: run(words, options.timeout), commands)
    if alone.status == SKIPPED:
        return "skipped", alone.errors.strip().splitlines()[-1].removeprefix("skipped: ")
    if alone.status != 0:
        return "FAILED", f"alone, {alone.describe()}"
    if ours.status != 0:
        return "FAILED", ours.describe()
    launches = sum(kernel["count"] for kernel in json.loads(report.read_text()).get("kernels", []))
    if launches == 0:
        return "FAILED", "ringlane saw no launch"
    if is_counted:
        ours.output += f"{launches}\n"
    if ours.output != alone.output:
        steady = run(commands[0], options.timeout).output == alone.output
        doubt = "" if steady else "; but two runs alone differ too"
        return (
            "FAILED",
            f"it printed {ours.output.split()}, and alone {alone.output.split()}{doubt}",
        )
    return "ok", " ".join(ours.output.split())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ringlane", help="the command")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(frameworks.FRAMEWORKS)}")
    parser.add_argument("--defer-waits", action="store_true")
    parser.add_argument("--reports", type=Path, help="a folder for each one's --report")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS")
    options = parser.parse_intermixed_args()
    names = options.names or list(frameworks.FRAMEWORKS)
    start = time.monotonic()
    verdicts = set()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(names)) as pool:
        options.reports = options.reports or Path(scratch)
        options.reports.mkdir(parents=True, exist_ok=True)
        running = {pool.submit(compare, name, options): name for name in names}
        for ended in as_completed(running):
            verdict, text = ended.result()
            verdicts.add(verdict)
            seconds = time.monotonic() - start
            print(f"{verdict:7} {running[ended]}, after {seconds:.0f} s: {text}", flush=True)
    return 1 if "FAILED" in verdicts else 0 if "ok" in verdicts else SKIPPED


if __name__ == "__main__":
    sys.exit(main())

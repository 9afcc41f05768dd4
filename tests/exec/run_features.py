#!/usr/bin/env python3
"""Runs the cases of the features program under `ringlane exec`, and compares them with it alone."""

import argparse
import fnmatch
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from running import SKIPPED, run, under_exec

MUST_FAIL = "fatal-fault"
# The cases that must pass with --defer-waits too, by process. Memory that the host can read turns
# it off for good, so such memory comes last.
DEFERRED = [
    ["threads", "streams", "copies", "variables", "graphs", "bad-launches", "host-callbacks"],
    ["mapped-memory"],
    ["managed-memory"],
    [MUST_FAIL],
]


@dataclass
class Job:
    """Cases that share a process."""

    way: str  # How the program is linked.
    names: list[str]
    flags: list[str] = field(default_factory=list)

    def title(self):
        return " ".join([self.way, *self.flags])


@dataclass
class Outcome:
    observed: list[str]
    problem: str = ""


def run_cases(command, names):
    """Each case's outcome. After a failure, the rest run in a new process."""
    outcomes = {}
    while len(outcomes) < len(names):
        rest = names[len(outcomes) :]
        ending = run([*command, *rest], timeout_s=40)
        if rest == [MUST_FAIL]:
            # A crash, a hang or a failed check is no answer.
            failed = (ending.status or 0) > 0 and ".cu:" not in ending.errors
            return outcomes | {MUST_FAIL: Outcome([], "" if failed else ending.describe())}
        observed = []
        for line in ending.output.splitlines():
            if rest and line == f"ok {rest[0]}":
                outcomes[rest.pop(0)] = Outcome(observed)
                observed = []
            else:
                observed.append(line.strip())
        if rest:
            outcomes[rest[0]] = Outcome(observed, ending.describe())
        elif ending.status != 0:
            outcomes[names[-1]].problem = f"as the process ended: {ending.describe()}"
    return outcomes


def judge(outcome, alone):
    """What is wrong, or an empty string. `alone` is None if the case did not run alone."""
    if alone and alone.problem:
        return f"it fails alone too, so the case or the machine is at fault: {alone.problem}"
    if alone and not outcome.problem and outcome.observed != alone.observed:
        ours = [line for line in outcome.observed if line not in alone.observed]
        theirs = [line for line in alone.observed if line not in outcome.observed]
        return f"it printed {ours}, and alone {theirs}"
    return outcome.problem


class Runner:
    def __init__(self, options):
        self.options = options

    def program(self, way):
        return self.options.folder / f"ringlane-features-{way}"

    def plan(self):
        listed = run([self.program("static"), "--list"], 20).output.splitlines()
        processes = dict(line.split() for line in listed)
        with_driver = run([self.program("driver"), "--list"], 20)
        if with_driver.status != 0:
            sys.exit(f"{self.program('driver')}: {with_driver.describe()}")
        shared = [name for name, process in processes.items() if process == "shared"]
        jobs = [Job("static", shared), Job("shared", shared)]
        jobs.append(Job("driver", sorted(set(with_driver.output.split()[::2]) - set(processes))))
        jobs += [Job("static", [name]) for name in processes if name not in shared]
        if self.options.ringlane:
            jobs += [Job("static", names, ["--defer-waits"]) for names in DEFERRED]
            jobs.append(Job("driver", ["managed-variable"], ["--defer-waits"]))
        for job in jobs:
            job.names = [name for name in job.names if self.is_chosen(name)]
        return [job for job in jobs if job.names]

    def is_chosen(self, name):
        return any(fnmatch.fnmatch(name, pattern) for pattern in self.options.cases or ["*"])

    def run_alone(self, job):
        return run_cases([self.program(job.way), "--warm-up", "0"], job.names)

    def run_job(self, job):
        if not self.options.ringlane:
            return self.run_alone(job)
        report = None
        if self.options.reports:
            report = self.options.reports / "-".join([job.way, *job.flags, job.names[0]])
        start = under_exec(self.options.ringlane, job.flags, report)
        warm_up = ["--warm-up", str(self.options.warm_up)]
        return run_cases([*start, self.program(job.way), *warm_up], job.names)

    def run_all(self, jobs):
        """Prints a line for each job and each failure, and returns how many cases failed."""
        with ThreadPoolExecutor(self.options.jobs) as pool:
            # The first has the GPU to itself, since sharing it changes how kernels are placed.
            results = [self.run_job(jobs[0]), *pool.map(self.run_job, jobs[1:])]
            # A case runs alone only if there is something to compare or to explain.
            again = []
            covered = set()
            for job, outcomes in zip(jobs, results, strict=True):
                names = [name for name, each in outcomes.items() if each.observed or each.problem]
                again.append(Job(job.way, [name for name in names if name not in covered]))
                covered.update(names)
            alone = {}
            for outcomes in pool.map(self.run_alone, again if self.options.ringlane else []):
                alone |= outcomes

        failures = 0
        for job, outcomes in zip(jobs, results, strict=True):
            problems = {name: judge(each, alone.get(name)) for name, each in outcomes.items()}
            if passed := [name for name, problem in problems.items() if not problem]:
                print(f"ok     {job.title()}: {' '.join(passed)}")
            for name in (name for name in problems if name not in passed):
                print(f"FAILED {job.title()}: {name}: {problems[name]}")
                failures += 1
        return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the programs are, such as build/bin")
    parser.add_argument("cases", nargs="*", help="names or shell patterns; by default, all")
    parser.add_argument("--ringlane", help="the command; without it, the cases only run alone")
    parser.add_argument("--jobs", type=int, default=8, help="processes at once (default: 8)")
    parser.add_argument("--warm-up", type=int, default=400, metavar="MS", help="default: 400")
    parser.add_argument("--reports", type=Path, help="a folder for each process's --report")
    options = parser.parse_intermixed_args()
    sys.stdout.reconfigure(line_buffering=True)
    start = time.monotonic()
    runner = Runner(options)
    probe = run([runner.program("static")], 60)
    if probe.status == SKIPPED:
        print(probe.errors.strip())
        return SKIPPED
    jobs = runner.plan()
    if not jobs:
        parser.error(f"no such case; see {runner.program('driver')} --list")
    if options.reports:
        options.reports.mkdir(parents=True, exist_ok=True)
    failures = runner.run_all(jobs)
    total = sum(len(job.names) for job in jobs)
    print(f"{total - failures} of {total} passed in {time.monotonic() - start:.1f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""The fenced examples of the docs, and what becomes of each."""

import collections
import os
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^[ \t]*(```+|~~~+)[ \t]*(\w*)[^\n]*\n(.*?)^[ \t]*\1", re.MULTILINE | re.DOTALL)

# The commands that run start with one of these, and name nothing that is outside this test.
RUN = ("scripts/run.sh", "ringlane ", "printf ", "cc ", "LD_PRELOAD=")
OUTSIDE = re.compile(r"\w://|\bpci:|--reply")

# An example's name, or how a command starts.
NOT_RUN = {
    "installing.1.cmake": "tests/package builds such a project",
    "installing.2.cmake": "it builds all of ringlane again",
    "mpi.1.cmake": "it needs the installed prefix",
    "mpi.2.sh": "it needs Slurm",
    "performance.": "a benchmark takes minutes",
    "porting.1.cmake": "tests/porting builds such a project",
    "porting.1.diff": "tests/porting compares it with the sources",
    "python.2.python": "it needs a GPU and PyTorch",
    "testing.1.sh": "it needs a GPU",
    "scripts/udp_rate.py": "it needs many cores",
    "scripts/test.sh": "it runs this test",
    "cmake ": "it builds for minutes; tests/package installs this build",
    "cpack ": "tests/package makes the package",
    "g++ -std=c++20 main.cpp": "it needs the installed prefix, with which tests/package runs it",
    "cc program.c $(pkg-config": "it needs the installed prefix, with which tests/package runs it",
    "scripts/wheel.sh": "it builds for minutes; tests/python gives it a wheel of this build",
    "pip install": "it builds for minutes; tests/python checks the wheel",
    "build/bin/ringlane-bench": "a benchmark takes minutes",
    "python bench/": "a benchmark takes minutes",
    "mpirun ": "it is for many cores or an instrument; tests/mpi runs smaller ones",
    "scripts/plot_cholesky.py": "it needs a benchmark's results",
    "scripts/model_cholesky.py": "tests/mpi runs it",
    "scripts/compare_ports.py": "it needs a GPU",
    "build/bin/large-kernels": "it needs a GPU",
    "build/bin/many-kernels": "it needs a GPU",
    "export CUDA_CACHE_PATH=": "it is for the commands that need a GPU",
    "ringlane run examples/kernels/saxpy.ptx": "it needs a GPU",
    "ringlane stream --device opencl:0 --source pci:": "it needs a board",
}

# What is replaced in every example.
STAND_INS = {
    "udp://:5000": "file:packets.raw",  # It would listen on every interface, for ever.
    "./my_cuda_program": "true",
    '"camera"': f'"docs-{os.getpid()}"',  # A ring's name is the whole machine's.
    "{ ... }": "{ ELIDED }",  # The prelude defines it.
    "launch ...": "launch --arg in:in.npy --arg out:out.npy:float32:256 --arg int32:3",
}


@dataclass(frozen=True)
class Example:
    name: str
    page: Path
    line: int
    text: str

    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines() if self.name.endswith(".sh") else []
        return [line for line in lines if line.strip() and not line.startswith("#")]

    def commands_to_run(self):
        return [] if is_excused(self.name) else list(filter(runs, self.commands()))


def examples_of(page):
    whole = page.read_text()
    counts = collections.Counter()
    for match in FENCE.finditer(whole):
        language, text = match[2] or "plain", textwrap.dedent(match[3])
        if language == "text":  # It says that it is no example.
            continue
        counts[language] += 1
        for shown, stand_in in STAND_INS.items():
            text = text.replace(shown, stand_in)
        line = whole.count("\n", 0, match.start(3)) + 1
        yield Example(f"{page.stem}.{counts[language]}.{language}", page, line, text)


def is_excused(name_or_command):
    return name_or_command.startswith(tuple(NOT_RUN))


def runs(command):
    return command.startswith(RUN) and not is_excused(command) and not OUTSIDE.search(command)


def unlisted(examples, preludes):
    """The examples that `preludes` do not name, and the commands, that have no excuse."""
    for example in examples:
        if not is_excused(example.name):
            if not example.name.endswith(".sh") and f'"{example.name}"' not in preludes:
                yield example.name
            yield from (each for each in example.commands() if not (runs(each) or is_excused(each)))


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {example.name: example for page in PAGES for example in examples_of(page)}

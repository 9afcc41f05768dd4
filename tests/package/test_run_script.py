"""scripts/run.sh on a bare system, whose package manager and CMake only record their arguments."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "scripts"
RECORD = '#!/bin/sh\necho "${0##*/}" "$@" >>"$RECORD"\n'
OPTIONAL = {"blas", "hdf5", "zmq", "comgr", "opencl", "openmpi-bin", "scalapack", "tbb"}


class RunScript(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(SCRIPTS, self.root / "scripts")
        self.programs = self.root / "build/bin"
        self.programs.mkdir(parents=True)
        for name in "apt-get", "sudo", "dpkg-query", "cmake", "ringlane", "ringlane-bench":
            (self.programs / name).write_text(RECORD)
            (self.programs / name).chmod(0o755)

    def run_script(self, *words):
        """The optional parts that it installs, the targets that it builds, and what it runs."""
        record = self.root / "record"
        record.write_text("")
        environment = {"PATH": f"{self.programs}:{os.defpath}", "RECORD": record}
        command = self.root / "scripts/run.sh", *words
        subprocess.run(command, env=environment, check=True, capture_output=True)
        *_, building, running = lines = record.read_text().splitlines()
        (installing,) = (line for line in lines if " install " in line)
        parts = {part for part in OPTIONAL if part in installing}
        return parts, building.partition("--target ")[2], running

    def test_the_demonstration_needs_no_optional_part(self):
        self.assertEqual(self.run_script(), (set(), "ringlane_cli", "ringlane demo"))

    def test_a_command_gets_the_parts_that_it_uses(self):
        for words, parts in [
            ("cholesky --generate 10", {"blas"}),
            ("cholesky --mpi", {"blas", "openmpi-bin"}),
            ("stream --source=zmq+tcp://127.0.0.1:1 --stage a.CL:k", {"zmq", "opencl"}),
            ("stream --source file:in.nxs:/entry/data --out out.npy", {"hdf5"}),
            ("inspect add.s --target gfx90a", {"comgr", "opencl"}),
        ]:
            with self.subTest(words):
                wanted = parts, "ringlane_cli", f"ringlane {words}"
                self.assertEqual(self.run_script(*words.split()), wanted)

    def test_the_benchmarks_are_built_when_they_are_asked_for(self):
        wanted = {"tbb", "opencl"}, "ringlane-bench", "ringlane-bench graph"
        self.assertEqual(self.run_script("bench", "graph"), wanted)


if __name__ == "__main__":
    unittest.main()

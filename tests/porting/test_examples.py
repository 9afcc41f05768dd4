"""The ported programs: as the docs show them, and built against the installed package."""

import difflib
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/porting"
PROGRAMS = ["multigrid", "circuit"]
CMAKE = os.environ["RINGLANE_CMAKE"]
NVCC = os.environ["CUDACXX"], "-std=c++20"


def diff_of(program):
    """The lines that porting changes."""
    original, ported = (
        (EXAMPLES / program / name).read_text().splitlines()
        for name in ("original.cu", "ported.cu")
    )
    lines = list(difflib.unified_diff(original, ported, n=0, lineterm=""))[2:]
    return "\n".join(line for line in lines if not line.startswith("@@"))


def succeed(*command, **environment):
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout


class Examples(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.prefix = cls.folder / "prefix"
        succeed(CMAKE, "--install", os.environ["RINGLANE_BUILD"], "--prefix", cls.prefix)

    def check_the_interposer_comes_first(self, program):
        needed = re.findall(r"NEEDED +(\S+)", succeed("objdump", "-p", program))
        self.assertLess(needed.index("libringlane-interposer.so"), needed.index("libc.so.6"))
        self.assertIn("U __wrap_dlsym", succeed("nm", "-D", program))

    def test_the_docs_show_the_first_diff(self):
        block = f"```diff\n{diff_of(PROGRAMS[0])}\n```"
        page = (ROOT / "docs/porting.md").read_text()
        self.assertTrue(block in page, f"docs/porting.md should show:\n{block}")

    def test_only_the_launches_change(self):
        for program in PROGRAMS:
            for line in diff_of(program).splitlines():
                self.assertTrue(line.startswith("+") or "<<<" in line, line)

    def test_they_build_outside_and_their_adapted_ptx_links(self):
        source, build = self.folder / "source", self.folder / "build"
        targets = [f"{program}-ported" for program in PROGRAMS]
        shutil.copytree(EXAMPLES, source)
        succeed(CMAKE, "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        succeed(CMAKE, "--build", build, "--parallel", "2", "--target", *targets)
        self.check_the_interposer_comes_first(build / targets[0])
        report = succeed(
            os.environ["RINGLANE_CUDA_TESTS"],
            "--gtest_filter=*FitsAWorkerWithPortedPrograms/1",  # For sm_90.
            RINGLANE_PORTED_PROGRAMS=":".join(str(build / target) for target in targets),
        )
        self.assertIn("[  PASSED  ] 1 test", report)
        self.assertEqual(report.count("adapted 4 kernels"), len(PROGRAMS), report)

    @unittest.skipUnless(shutil.which("pkg-config"), "needs pkg-config")
    def test_nvcc_takes_the_flags_from_pkg_config(self):
        (description,) = self.prefix.glob("**/ringlane-hooks.pc")
        flags = succeed("pkg-config", "--cflags", "--libs", description).split()
        succeed(*NVCC, EXAMPLES / "circuit/ported.cu", *flags, "-o", self.folder / "plain")
        self.check_the_interposer_comes_first(self.folder / "plain")

    def test_a_default_argument_gets_a_message(self):
        source = self.folder / "default.cu"
        source.write_text(
            "#include <ringlane/cuda.hpp>\n"
            "__global__ void kernel(float* p, int n = 3) {}\n"
            "void use(const ringlane::Queue& queue, float* p) { queue.submit(kernel, {}, p); }\n"
        )
        with self.assertRaisesRegex(AssertionError, r"(?s)write each one out.*\b1 error"):
            succeed(*NVCC, f"-I{self.prefix}/include", "-c", source, "-o", os.devnull)


if __name__ == "__main__":
    unittest.main()

"""Other versions of NVRTC and of the driver than the ones that ringlane was built with."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["RINGLANE_BUILD"])
OLDEST = Path(sys.prefix, "oldest")  # scripts/python.sh fills it.
OLDEST_NVRTC = OLDEST / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
SAXPY = ROOT / "examples/kernels/saxpy.cu"

# What the library defines when it compiles the kernels of these folders.
DEFINES = {"libs/linalg/device": ["LINALG_REAL=double", "LINALG_SINGLE=0", "LINALG_COLUMN_MAJOR=0"]}
# Hopper's own instructions, which only nvcc compiles.
NOT_FOR_NVRTC = {"wgmma.cu"}


def embedded_kernels():
    """The CUDA C++ that the product carries, and compiles at run time."""
    sources = set()
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        if unit.parent.name == "embedded" and not unit.is_relative_to(BUILD / "tests"):
            sources.add(Path(re.search(r'\.incbin "(.*)"', unit.read_text())[1]))
    return sorted(
        each for each in sources if each.suffix == ".cu" and each.name not in NOT_FOR_NVRTC
    )


class Toolkits(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.image = cls.folder / "image"
        source = Path(__file__).with_name("stand_in_driver.c")
        subprocess.run(["cc", "-shared", "-o", cls.folder / "libcuda.so.1", source], check=True)

    def driver(self, version, status=0):
        return {
            "LD_LIBRARY_PATH": self.folder,
            "DRIVER_VERSION": version,
            "DRIVER_STATUS": status,
        }

    def ringlane(self, *words, command=(BUILD / "bin/ringlane",), status=0, **variables):
        chosen = "RINGLANE_DEVICE", "RINGLANE_NVRTC", "CUDA_", "CONDA_"
        environment = {k: v for k, v in os.environ.items() if not k.startswith(chosen)}
        environment |= {name: str(value) for name, value in variables.items()}
        done = subprocess.run([*command, *words], env=environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr

    def compile(self, source=SAXPY, *words, target="sm_90", **options):
        return self.ringlane(
            "compile", source, "--target", target, "-o", self.image, *words, **options
        )

    def ptx_says(self, directive):
        return re.search(rb"\n\.%s (\S+)" % directive.encode(), self.image.read_bytes())[1].decode()


@unittest.skipUnless(OLDEST_NVRTC.exists(), "needs the environment of scripts/python.sh")
class OldestNvrtc(Toolkits):
    def test_it_compiles_every_embedded_kernel(self):
        sources = embedded_kernels()
        self.assertIn(ROOT / "libs/stream/device/kernels.cu", sources)
        for source in sources:
            defines = DEFINES.get(str(source.parent.relative_to(ROOT)), [])
            for target in "sm_75", "sm_86", "sm_90", "sm_120":
                with self.subTest(source=source.name, target=target):
                    words = [f"-D{define}" for define in defines]
                    # Only a later NVRTC knows sm_120, so there the search may take the toolkit's.
                    nvrtc = "" if target == "sm_120" else OLDEST_NVRTC
                    search = {"RINGLANE_NVRTC": nvrtc, "RINGLANE_NVRTC_PATH": OLDEST}
                    self.compile(source, *words, target=target, **search)

    def test_a_newer_gpu_gets_ptx_for_the_newest_architecture_that_it_knows(self):
        log = self.compile(target="sm_120", RINGLANE_NVRTC=OLDEST_NVRTC)
        self.assertIn("does not know sm_120", log)
        self.assertEqual(self.ptx_says("target"), "sm_90")
        self.assertNotIn(b"\x7fELF", self.image.read_bytes())
        log = self.compile(target="sm_120a", status=2, RINGLANE_NVRTC=OLDEST_NVRTC)
        self.assertIn("install a newer one", log)

    def test_it_is_chosen_for_a_driver_that_reads_no_later_ptx(self):
        self.assertEqual(self.compile(RINGLANE_NVRTC_PATH=OLDEST, **self.driver(12000)), "")
        self.assertEqual(self.ptx_says("version"), "8.0")

    def test_python_finds_it_on_its_path(self):
        if not (BUILD / "python/ringlane").exists():
            self.skipTest("needs the Python package")
        path = f"{BUILD / 'python'}:{OLDEST}"
        python = sys.executable, "-B", "-m", "ringlane"
        self.compile(command=python, PYTHONPATH=path, **self.driver(12000))
        self.assertEqual(self.ptx_says("version"), "8.0")

    def test_one_that_is_named_but_too_new_for_the_driver_is_reported(self):
        self.assertEqual(self.compile(RINGLANE_NVRTC=OLDEST_NVRTC, **self.driver(12000)), "")
        log = self.compile(RINGLANE_NVRTC=OLDEST_NVRTC, **self.driver(11080))
        self.assertIn("from CUDA 12.0, but the NVIDIA driver is for CUDA 11.8; update", log)

    def test_none_is_chosen_whose_code_the_driver_cannot_load(self):
        log = self.compile(status=2, RINGLANE_NVRTC_PATH=OLDEST, **self.driver(11080))
        self.assertIn("none that suits", log)

    def test_headers_are_found_across_nvidias_wheels(self):
        source = self.folder / "tensor.cu"
        source.write_text("#include <mma.h>\nusing Tag = nvcuda::wmma::matrix_a;\n")
        self.assertEqual(self.compile(source, RINGLANE_NVRTC=OLDEST_NVRTC), "")

    def test_a_missing_header_names_what_to_install(self):
        source = self.folder / "atomic.cu"
        source.write_text("#include <cuda/atomic>\n")  # Its wheel is not among the oldest.
        self.assertIn("ringlane[cu12]", self.compile(source, status=2, RINGLANE_NVRTC=OLDEST_NVRTC))


class UnusableGpu(Toolkits):
    def warning(self, *words, **variables):
        return self.ringlane("clock", *words, **self.driver(11080), **variables)

    def test_dropping_to_the_cpu_gives_the_reason(self):
        self.assertRegex(self.warning(), r"running on the CPU.*\(cuda: .+\)")

    def test_choosing_the_cpu_is_silent(self):
        self.assertEqual(self.warning("--device", "cpu"), "")
        self.assertEqual(self.warning(RINGLANE_DEVICE="cpu"), "")
        self.assertEqual(self.warning(CUDA_VISIBLE_DEVICES=""), "")


if __name__ == "__main__":
    unittest.main()

"""Finds a function of a stand-in for NVIDIA's driver, and prints the libraries that are loaded.

Under `ringlane exec`, that makes the interposer load libringlane.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as folder:
    driver = Path(folder, "libcuda.so.1")
    source = Path(__file__).with_name("stand_in_driver.c")
    subprocess.run(["cc", "-shared", "-o", driver, source], check=True)
    assert ctypes.CDLL(str(driver)).cuInit
    lines = Path("/proc/self/maps").read_text().splitlines()
    print(*sorted({line[line.index("/") :] for line in lines if "/" in line}), sep="\n")

"""check_wheel.py BUILD_FOLDER: makes a wheel of what is built there, and runs it elsewhere.

The build back end does all but the compiling: it packs the build folder's install component.
scripts/wheel.sh then makes that portable.
"""

import platform
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Stands in for the project, whose own CMake would configure and compile again.
STAND_IN = """cmake_minimum_required(VERSION 3.25)
project(prebuilt NONE)
add_custom_target(ringlane_python)
install(SCRIPT [[{build}/cmake_install.cmake]] COMPONENT python)
"""

# All that the wheel may take from the system.
SYSTEM_LIBRARIES = r"(libc|libm|libpthread|libresolv|libz|libgcc_s|libstdc\+\+)\.so"

USE = """
import pathlib, sys, numpy, ringlane
package = pathlib.Path(ringlane.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert f"{package}/lib/libringlane.so" in open("/proc/self/maps").read()
assert all((package / name).exists() for name in ["py.typed", "_core.pyi"])
assert numpy.allclose(ringlane.cholesky([[4, 2], [2, 10]]), [[2, 0], [1, 3]])
device = ringlane.Device.open()
ringlane.stream.Pipeline(device, [], source=numpy.eye(4), out="pages.h5").wait()
assert open("pages.h5", "rb").read(4) == b"\\x89HDF"
assert not [line for line in open("/proc/self/maps") if "hdf5" in line and sys.prefix not in line]
print(ringlane.__version__)
"""


def run(*words, **options):
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def main(build):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "CMakeLists.txt").write_text(STAND_IN.format(build=build))
        pip = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
        making = "--no-build-isolation", "--no-deps", f"--config-settings=cmake.source-dir={folder}"
        run(*pip, "wheel", *making, "--wheel-dir", folder, ROOT)
        run(ROOT / "scripts/wheel.sh", folder / "portable", *folder.glob("ringlane-*.whl"))
        (wheel,) = folder.glob("portable/ringlane-*-manylinux_*.whl")
        if platform.libc_ver() == ("glibc", "2.36"):  # Debian 12's wheel serves RHEL 9.
            assert "manylinux_2_34" in wheel.name, wheel.name

        # A bare environment, which borrows NumPy from this one.
        home = folder / "environment"
        run(sys.executable, "-m", "venv", "--without-pip", home)
        python = home / "bin/python"
        run(*pip, "--python", python, "install", "--no-deps", "--no-index", wheel)
        numpy = run(sys.executable, "-c", "import numpy; print(numpy.__path__[0])").strip()
        packages = sysconfig.get_path("purelib", "venv", {"base": str(home)})
        Path(packages, "borrowed.pth").write_text(str(Path(numpy).parent))

        linked = run("ldd", Path(packages, "ringlane/bin/ringlane"))
        for library, path in re.findall(r"(\S+) => (\S+)", linked):
            assert path.startswith(packages) or re.match(SYSTEM_LIBRARIES, library), linked

        version = run(python, "-I", "-c", USE, cwd=folder).strip()
        assert version in wheel.name, version
        assert version in run(home / "bin/ringlane", "--version", cwd=folder)
        if (build / "lib/libringlane-interposer.so").exists():
            program = python, "-I", ROOT / "tests/package/use_driver.py"
            loaded = run(home / "bin/ringlane", "exec", "--defer-waits", "--", *program)
            for library in "libringlane.so", "libringlane-interposer.so", "libringlane-clocks.so":
                assert f"{packages}/ringlane/lib/{library}" in loaded, loaded
        print(run(python, "-I", ROOT / "examples/python/arrays.py", cwd=folder), wheel.name)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

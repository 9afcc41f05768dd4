"""The installed prefix and the Debian package, used from outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["RINGLANE_BUILD"])
VERSION = os.environ["RINGLANE_VERSION"]
CMAKE = os.environ["RINGLANE_CMAKE"]


class Installed(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.call(CMAKE, "--install", BUILD, "--prefix", "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved")
        (cls.library,) = cls.prefix.glob("**/libringlane.so")
        shutil.copytree(Path(__file__).parent / "consumer", cls.folder / "consumer")

    @classmethod
    def call(cls, *command, **environment):
        done = subprocess.run(
            command, cwd=cls.folder, env=os.environ | environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def check_command(self, prefix):
        command = prefix / "bin/ringlane"
        self.assertIn(VERSION, self.call(command, "--version"))
        self.assertIn(str(prefix), self.call("ldd", command))
        report = json.loads(self.call(command, "demo", "--device", "cpu", "--json"))
        self.assertEqual(report["device"], "cpu")
        if (BUILD / "lib/libringlane-interposer.so").exists():
            program = sys.executable, Path(__file__).with_name("use_driver.py")
            loaded = self.call(command, "exec", "--defer-waits", "--", *program)
            for name in "libringlane.so", "libringlane-interposer.so", "libringlane-clocks.so":
                self.assertRegex(loaded, f"{re.escape(str(prefix))}/.*{name}")

    def test_the_command_runs(self):
        self.check_command(self.prefix)

    @unittest.skipUnless((BUILD / "bin/ringlane-bench").exists(), "the benchmarks are not built")
    def test_the_benchmarks_run(self):
        words = "dispatch", "--device", "cpu", "--only", "sync-kernel", "--json"
        report = json.loads(self.call(self.prefix / "bin/ringlane-bench", *words))
        self.assertEqual([row["case"] for row in report["results"]], ["sync-kernel"])

    def test_cmake_finds_it(self):
        self.call(CMAKE, "-S", "consumer", "-B", "built", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.call(CMAKE, "--build", "built")
        self.assertEqual(self.call(self.folder / "built/consumer"), f"{VERSION} 42\n")
        self.assertEqual(self.call(self.folder / "built/atmi"), "42\n")

    @unittest.skipUnless(shutil.which("pkg-config"), "needs pkg-config")
    def test_pkg_config_finds_it(self):
        libraries = str(self.library.parent)
        path = {"PKG_CONFIG_PATH": f"{libraries}/pkgconfig"}
        self.assertEqual(
            self.call("pkg-config", "--modversion", "ringlane", **path).strip(), VERSION
        )
        flags = self.call("pkg-config", "--cflags", "--libs", "ringlane", **path).split()
        self.call("c++", "-std=c++20", "consumer/main.cpp", *flags, "-o", "plain")
        output = self.call(self.folder / "plain", LD_LIBRARY_PATH=libraries)
        self.assertEqual(output, f"{VERSION} 42\n")

    @unittest.skipUnless(shutil.which("pkg-config"), "needs pkg-config")
    def test_pkg_config_finds_atmi_for_c_and_for_old_and_new_cpp(self):
        libraries = str(self.library.parent)
        path = {"PKG_CONFIG_PATH": f"{libraries}/pkgconfig"}
        flags = self.call("pkg-config", "--cflags", "--libs", "ringlane-atmi", **path).split()
        strict = "-Wall", "-Wextra", "-Wpedantic", "-Werror"
        for compiler, standard in ("cc", "c99"), ("c++", "c++11"), ("c++", "c++20"):
            self.call(
                compiler, f"-std={standard}", *strict, "consumer/atmi.c", *flags, "-o", "atmi"
            )
            self.assertEqual(self.call(self.folder / "atmi", LD_LIBRARY_PATH=libraries), "42\n")

    def test_nothing_that_was_installed_names_the_checkout(self):
        for path in [*self.prefix.glob("**/*.cmake"), *self.prefix.glob("**/*.pc")]:
            self.assertNotIn(str(Path(__file__).parents[2]), path.read_text(), path)

    def test_the_library_exports_only_what_its_headers_declare(self):
        words = set()
        for header in self.prefix.glob("include/**/*.*"):
            words.update(re.findall(r"\w+", header.read_text()))
        exported = "-DC", "--defined-only", "--extern-only", "--format=just-symbols"
        symbols = self.call("nm", *exported, self.library)
        self.assertIn("ringlane::Device::open", symbols)
        for symbol in symbols.splitlines():
            if symbol.startswith("ringlane_interpose"):  # What the interposer calls.
                continue
            name = re.match(r"(?:typeinfo (?:name )?for )?([\w:]+)", symbol)[1].split("::")
            self.assertEqual(name[0], "ringlane", symbol)
            self.assertLessEqual(set(filter(None, name)), words | {"operator"}, symbol)

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "needs dpkg-dev")
    def test_the_debian_package_runs_and_brings_a_compiler(self):
        cpack = Path(CMAKE).with_name("cpack")
        self.call(cpack, "--config", BUILD / "CPackConfig.cmake", "-B", self.folder / "packages")
        (package,) = self.folder.glob("packages/ringlane_*.deb")
        depends = self.call("dpkg-deb", "--field", package, "Depends")
        self.assertIn("g++", depends)
        self.assertIn("libstdc++", depends)
        self.call("dpkg-deb", "--extract", package, "root")
        self.check_command(self.folder / "root/usr")


if __name__ == "__main__":
    unittest.main()

"""What the package's tests share. They run on RINGLANE_DEVICE, or else on the best device."""

import functools
import gc
import importlib
import subprocess
import sys
import textwrap
import time
import unittest
from pathlib import Path

import numpy as np

import ringlane as rl

FOLDER = Path(__file__).parent
PATIENCE = 60  # Seconds. Nothing should come near it.


@functools.cache
def opened():
    device = rl.Device.open()
    program = device.compile_file(FOLDER / "kernels.cu")
    return device, program, {kernel.info.name: kernel for kernel in program.kernels()}


def library(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise unittest.SkipTest(f"{name} is not installed") from error


def spd(n, dtype=np.float64, batch=()):
    factors = np.random.default_rng(n).standard_normal((*batch, n, n))
    return (factors @ factors.swapaxes(-1, -2) / max(n, 1) + np.eye(n)).astype(dtype)


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-B", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )


class DeviceTest(unittest.TestCase):
    """Each kernel of kernels.cu is an attribute."""

    def setUp(self):
        self.device, self.program, kernels = opened()
        vars(self).update(kernels)
        self.queue = self.device.make_queue()
        self.counter = self.device.zeros((), np.int32)

    def refused(self, words, error=rl.InvalidArgument):
        return self.assertRaisesRegex(error, words)

    def assert_equal(self, given, expected):
        np.testing.assert_array_equal(given, expected)

    def gate(self):
        """A signal for tasks to wait on, which opens at the end of the test at the latest."""
        signal = self.device.make_signal()
        self.addCleanup(signal.set, 1)
        return signal

    def assert_soon_gone(self, reference):
        deadline = time.monotonic() + PATIENCE
        while reference() is not None and time.monotonic() < deadline:
            self.queue.wait()
            gc.collect(0)
            time.sleep(0.001)
        self.assertIsNone(reference())

    def need_host_memory(self):
        if not self.device.capabilities.host_memory:
            self.skipTest("the device's memory is not the host's")


class ScriptTest(unittest.TestCase):
    def script(self, text, complaints="", **options):
        """Runs `text` in a new interpreter, which must end well. Gives its output.

        `complaints` is a pattern for all that it writes to standard error.
        """
        done = python("-c", "import ringlane as rl\n" + textwrap.dedent(text), **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertRegex(done.stderr, rf"\A(?:{complaints})\Z")
        return done.stdout

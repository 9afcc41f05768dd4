"""Devices, programs, and kernels' arguments."""

import ctypes
import enum

import numpy as np
from support import FOLDER, DeviceTest

import ringlane as rl

PAIR = np.dtype([("whole", "i4"), ("part", "f4")])


class Pair(ctypes.Structure):
    _fields_ = [("whole", ctypes.c_int), ("part", ctypes.c_float)]


class Devices(DeviceTest):
    def test_lists_the_cpu_and_says_why_cuda_is_absent(self):
        backends = {info.backend for info in rl.devices()}
        self.assertIn("cpu", backends)
        absent = any(reason.startswith("cuda: ") for reason in rl.absent_backends())
        self.assertNotEqual("cuda" in backends, absent)

    def test_an_unknown_device_is_refused_with_the_choices(self):
        with self.refused("no device 'abacus'; choose from .*cpu"):
            rl.Device.open("abacus")

    def test_a_compiler_error_has_the_log(self):
        with self.refused("broken.cu", rl.CompileError):
            self.device.compile("__global__ void f() { nonsense; }", name="broken.cu")

    def test_a_binary_with_defines_loads(self):
        source = 'extern "C" __global__ void put(int* out) { *out = VALUE; }'
        binary = rl.compile(source, self.device.info.target, defines={"VALUE": 7})
        self.queue.submit(self.device.load(binary).kernel("put"), self.counter)
        self.assertEqual(self.counter.numpy(), 7)

    def test_ptx_from_another_compiler_runs(self):
        if not self.device.capabilities.ptx:
            self.skipTest("the device takes no PTX")
        squares = self.device.compile((FOLDER / "../cuda/kernels/squares.ptx").read_text())
        out = self.device.zeros(8, np.uint32)
        self.queue.submit(squares.kernel("squares"), out, 2, block=8)
        self.assert_equal(out.numpy(), np.arange(8) ** 2 + 2)

    def test_a_kernel_describes_itself_and_is_reported(self):
        self.assertEqual([each.name for each in self.saxpy.info.parameters], ["a", "x", "y", "n"])
        self.queue.submit(self.increment, self.counter, 1, path="launch").wait()
        rows = {(row.kernel, row.path) for row in self.device.report()}
        self.assertIn(("increment", "launch"), rows)
        with self.refused("saxpy"):
            self.program.kernel("absent")


class Arguments(DeviceTest):
    def echoed(self, small=0, large=0, single=0.0, flag=False, pair=bytes(8), maybe=None):
        out = self.device.empty(6)
        self.queue.submit(self.echo, out, small, large, single, flag, pair, maybe)
        return out.numpy().tolist()

    def test_saxpy(self):
        xs = np.arange(1000, dtype=np.float32).reshape(10, 100)
        x, y = self.device.upload(xs), self.device.upload(np.ones_like(xs))
        self.queue.submit(self.saxpy, 2.0, x, y, xs.size, grid=4, block=256).wait()
        np.testing.assert_array_equal(y.numpy(), 2 * xs + 1, strict=True)

    def test_numbers_and_structs_are_converted(self):
        expected = [-128, 2.0**64, float(np.float32(0.1)), 1, 2.5, 4]
        self.assertEqual(self.echoed(-128, 2**64 - 1, 0.1, True, Pair(2, 0.5)), expected)
        pair = np.array((2, 0.5), PAIR)
        numbers = np.int64(-128), np.uint64(2**64 - 1), np.float64(0.1), np.True_
        self.assertEqual(self.echoed(*numbers, pair), expected)
        three = enum.IntEnum("Number", "ONE TWO THREE").THREE
        self.assertEqual(self.echoed(three, 3.0, 3)[:3], [3, 3, 3])

    def test_what_does_not_fit_is_refused(self):
        for words, arguments in [
            ("'small'.*128 is out of its range", {"small": 128}),
            ("'small'.*0.5", {"small": 0.5}),
            ("'large'.*-1 is out of its range", {"large": -1}),
            ("'large'.*64 bits", {"large": 2**64}),
            ("'single'.*out of its range", {"single": 1e300}),
            ("'single'.*given str", {"single": "1"}),
            ("'single'.*given complex", {"single": 1j}),
            ("'pair'.*takes 8 bytes", {"pair": bytes(4)}),
            ("'maybe'.*the number 5", {"maybe": 5}),
            ("'maybe'.*float64", {"maybe": self.device.zeros(1)}),
            ("'maybe'.*given list", {"maybe": [1]}),
        ]:
            with self.subTest(words), self.refused(words):
                self.echoed(**arguments)
        with self.refused("takes 2 arguments .* given 1"):
            self.queue.submit(self.increment, self.counter)

    def test_a_vector_pointer_takes_its_own_numbers(self):
        swap = self.program.kernel("swap_parts")
        self.assertEqual(swap.info.parameters[0].element, "float32")
        values = self.device.upload(np.array([1 + 2j], np.complex64))
        self.queue.submit(swap, values)
        self.assert_equal(values.numpy(), [2 + 1j])
        for dtype in np.complex128, np.int32:
            with self.subTest(dtype), self.refused(f"'values'.*{np.dtype(dtype)}"):
                self.queue.submit(swap, self.device.zeros(2, dtype))

    def test_a_variable_is_a_buffer(self):
        offsets = self.program.variable("offsets").view(np.int32)
        self.assert_equal(offsets.numpy(), [3, 4])
        self.assertEqual(self.echoed(maybe=offsets[0])[5], 3)

    def test_launch_options(self):
        out = self.device.zeros(2, np.uint32)
        self.queue.submit(self.extents, out, grid=(2, 3), block=[np.int8(4), 2, 3], label="any")
        self.assert_equal(out.numpy(), [231, 423])
        for words, options in [
            ("grid cannot be -1", {"grid": -1}),
            ("grid cannot be 1.5", {"grid": 1.5}),
            (r"block cannot be \(1, 1, 1, 1\)", {"block": (1, 1, 1, 1)}),
            ("a grid of 0 x 1 x 1", {"grid": 0}),
            ("path cannot be 'quick'", {"path": "quick"}),
            ("no option 'blocks'", {"blocks": 1}),
            ("after takes a Task", {"after": [1]}),
        ]:
            with self.subTest(words), self.refused(words):
                self.queue.submit(self.extents, out, **options)

    def test_a_kernel_can_be_given_a_signal(self):
        signal = self.device.make_signal(1)
        self.queue.submit(self.announce, signal)
        self.assertEqual(signal.wait(6), 6)

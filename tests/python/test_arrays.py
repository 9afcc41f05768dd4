"""Arrays on the host, in and out."""

import array
import ctypes
import time
import weakref

import numpy as np
from support import DeviceTest, library

import ringlane as rl


class OnlyDLPack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class Buffers(DeviceTest):
    def test_upload_keeps_shape_and_dtype_of_any_layout(self):
        whole = np.arange(24, dtype=np.int16).reshape(4, 6)
        records = np.ones(3, [("a", "u1"), ("b", "f8")])
        for given in whole, whole.T, whole[::-1, ::2], whole[:0], whole[0, 0], records, whole > 3:
            copy = self.device.upload(given).numpy()
            np.testing.assert_array_equal(copy, np.asarray(given), strict=True)
        for given in whole.astype(">i2"), whole.tolist(), OnlyDLPack(whole.T.copy().T):
            self.assert_equal(self.device.upload(given).numpy(), whole)

    def test_views_fills_and_copies(self):
        buffer = self.device.zeros((4, 2), np.float32)
        buffer[1:3].fill(2.5)
        buffer[-1].upload(np.float32([7, 8]))
        self.queue.copy(buffer[0], buffer[3])
        self.queue.fill(buffer.view()[2], -1)
        self.assert_equal(buffer.numpy(), [[7, 8], [-1, 2.5], [2.5, 2.5], [7, 8]])
        self.assert_equal(self.device.upload(buffer[3]).numpy(), [7, 8])

    def test_bad_input_is_refused(self):
        buffer = self.device.zeros(4, np.int8)
        for words, call in [
            ("cannot take float64", lambda: buffer.upload(np.zeros(4))),
            ("filled with 300", lambda: buffer.fill(300)),
            ("filled with 0.5", lambda: buffer.fill(0.5)),
            ("no step", lambda: buffer[::2]),
            ("has 4 bytes", lambda: buffer.view(float)),
            ("dtype object", lambda: self.device.upload([None])),
            ("an axis cannot be -1", lambda: self.device.empty(-1)),
            ("must be a Buffer", lambda: self.queue.copy(buffer, np.zeros(4, np.int8))),
        ]:
            with self.subTest(words), self.refused(words):
                call()
        with self.assertRaises(rl.OutOfMemory):
            self.device.empty(1 << 60, np.uint8)

    def test_host_memory_is_shared_by_every_protocol(self):
        buffer = self.device.zeros((2, 3), np.int32, memory="host")
        views = [np.asarray(buffer), np.from_dlpack(buffer), np.asarray(memoryview(buffer))]
        self.queue.submit(self.increment, buffer, 5).wait()
        del buffer
        for view in views:
            self.assert_equal(view, [[5, 0, 0], [0, 0, 0]])

    def test_numpys_protocols_copy_only_when_asked(self):
        buffer = self.device.zeros(1, np.int32, memory="host")
        shared, copied = buffer.__array__(), buffer.__array__(copy=True)
        capsule = buffer.__dlpack__(copy=True)
        buffer.fill(7)
        self.assertEqual((shared, copied), (7, 0))
        address, *_, _owner = rl._core.read_capsule(capsule)
        self.assertEqual(ctypes.c_int32.from_address(address).value, 0)

    def test_reading_follows_the_buffers_tasks(self):
        for read in rl.Buffer.numpy, np.asarray, np.from_dlpack:
            buffer, gate = self.device.zeros(1, np.int32, memory="host"), self.gate()
            self.queue.submit(self.increment, buffer[0], 1, waits=gate.at_least(1))
            self.assertEqual(buffer.numpy(wait=False), 0)
            self.device.make_queue().host(lambda gate=gate: gate.set(1))
            self.assertEqual(read(buffer), 1)

    def test_a_snapshot_of_device_memory_does_not_wait(self):
        self.counter.fill(3)
        self.queue.submit(self.increment, self.counter, 1, waits=self.gate().at_least(1))
        self.assertEqual(self.counter.numpy(wait=False), 3)

    def test_writing_follows_the_buffers_tasks(self):
        hundred = self.device.upload(np.array(100, np.int32))
        for write, value in ("upload", hundred.numpy()), ("fill", 100), ("copy_from", hundred):
            self.queue.host(lambda: time.sleep(0.02))
            self.queue.submit(self.increment, self.counter, 1)
            getattr(self.counter, write)(value)
            self.assertEqual(self.counter.numpy(), 100)

    def test_reading_raises_a_failure_that_has_not_been_reported(self):
        for read in rl.Buffer.numpy, np.asarray:
            buffer, gate = self.device.zeros(1, np.int32, memory="host"), self.device.make_signal()
            self.queue.host(lambda: 1 / 0, waits=gate.at_least(1))
            self.queue.submit(self.increment, buffer, 1)
            gate.set(1)
            while not self.queue.idle():
                time.sleep(0.001)
            self.assertRaises(ZeroDivisionError, read, buffer)
            self.assertEqual(read(buffer), 0)

    def test_a_host_task_can_read_a_buffer_that_later_tasks_use(self):
        gate, seen = self.gate(), []
        self.queue.host(lambda: seen.append(self.counter.numpy()), waits=gate.at_least(1))
        self.queue.submit(self.increment, self.counter, 1)
        gate.set(1)
        self.queue.wait()
        self.assertEqual(seen, [0])

    def test_a_wrapped_array_lives_until_its_tasks_end(self):
        gate, source = self.gate(), np.ones(4, np.float32)
        alive, y = weakref.ref(source), self.device.zeros(4, np.float32)
        self.queue.barrier(waits=gate.at_least(1))
        self.queue.submit(self.saxpy, 3, self.device.wrap(source), y, 4, block=4)
        del source
        self.device.make_queue().barrier().wait()
        self.assertIsNotNone(alive())
        gate.set(1)
        self.assert_equal(y.numpy(), 3)
        self.assert_soon_gone(alive)


class AsArguments(DeviceTest):
    def setUp(self):
        super().setUp()
        self.need_host_memory()

    def add(self, x, y):
        self.queue.submit(self.saxpy, 1, x, y, 4, block=4).wait()

    def test_every_protocol_is_shared(self):
        x = np.arange(4, dtype=np.float32)
        for share in np.asarray, OnlyDLPack, memoryview:
            y = np.ones(4, np.float32)
            self.add(share(x), share(y))
            self.assert_equal(y, x + 1)
        plain = array.array("f", [1, 1, 1, 1])
        self.add(x, plain)
        self.assertEqual(plain.tolist(), [1, 2, 3, 4])

    def test_a_read_only_array_suits_only_a_const_pointer(self):
        fixed = np.frombuffer(np.ones(4, np.float32).tobytes(), np.float32)
        for share in np.asarray, memoryview, self.device.wrap:
            y = np.zeros(4, np.float32)
            self.add(share(fixed), y)
            self.assert_equal(y, 1)
            with self.refused("'y'.*read-only"):
                self.add(y, share(fixed))
        self.assertFalse(np.asarray(self.device.wrap(fixed)).flags.writeable)

    def test_what_a_kernel_would_misread_is_refused(self):
        class OnGpu:
            __cuda_array_interface__ = dict(version=3, shape=(4,), typestr="<f4", data=(256, False))

        square = np.zeros((2, 2), np.float32)
        for words, given in [
            ("not contiguous", square.T),
            ("not contiguous", OnlyDLPack(np.zeros(8, np.float32)[::2])),
            ("not contiguous", np.broadcast_to(np.float32(1), 4)),
            ("float64", np.zeros(4)),
            ("swapped", square.astype(">f4")),
            ("not aligned", np.zeros(17, np.uint8)[1:].view(np.float32)),
            ("on cuda, not on cpu", OnGpu()),
            ("another Device", rl.Device.open("cpu").upload(square)),
        ]:
            with self.subTest(words), self.refused(words):
                self.add(given, square)

    def test_a_task_keeps_its_tensors(self):
        torch, gate = library("torch"), self.gate()
        y = torch.zeros(4)
        self.add(torch.ones(4), y)  # Later tensors take the fast path.
        self.queue.barrier(waits=gate.at_least(1))
        memory = np.ones(4, np.float32)
        alive = weakref.ref(memory)
        self.queue.submit(self.saxpy, 1.0, torch.from_numpy(memory), y, 4, block=4)
        del memory
        self.assertIsNotNone(alive())
        gate.set(1)
        self.queue.wait()
        self.assertEqual(y.tolist(), [2] * 4)
        self.assert_soon_gone(alive)

    def test_pytorch(self):
        torch = library("torch")
        x, y = torch.arange(8.0)[4:], self.device.upload(torch.ones(2, 2).T)
        self.add(x, y)
        self.add(torch.from_dlpack(y), OnlyDLPack(x))
        self.assertEqual(x.tolist(), [9, 11, 13, 15])
        for words, given in [
            ("detach", torch.ones(4, requires_grad=True)),
            ("array of float64", torch.ones(4, dtype=torch.float64)),
            ("not contiguous", torch.ones(2, 2).T),
            ("resolve_neg", torch.ones(4, dtype=torch.cfloat).conj().imag),
        ]:
            with self.subTest(words), self.refused(words):
                self.add(given, y)

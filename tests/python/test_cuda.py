"""Arrays of PyTorch and CuPy on a GPU. Producers are slow, so that a missing wait shows."""

import faulthandler
import pickle
import threading
import weakref

import numpy as np
from support import DeviceTest, library, spd

import ringlane as rl

N = 1024
SLOW_CYCLES = 40_000_000  # Some 20 ms.
DAWDLE = """extern "C" __global__ void dawdle(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


class Only:
    """Offers one of an array's protocols."""

    def __init__(self, inner, prefix):
        self.inner, self.prefix = inner, prefix

    def __getattr__(self, name):
        if name.startswith(self.prefix):
            return getattr(self.inner, name)
        raise AttributeError(name)


class CudaTest(DeviceTest):
    def setUp(self):
        super().setUp()
        if not self.device.capabilities.native_streams:
            self.skipTest("it needs a CUDA device")
        # A call into the driver takes no timeout.
        faulthandler.dump_traceback_later(30, exit=True)
        self.addCleanup(faulthandler.cancel_dump_traceback_later)

    def add(self, x, y, **options):
        return self.queue.submit(self.saxpy, 1, x, y, N, grid=N // 256, block=256, **options)

    def late_ones(self):
        """A Buffer of zeros, to which a task adds ones a little later."""
        gate, y = self.gate(), self.device.zeros(N, np.float32)
        self.add(self.device.upload(np.ones(N, np.float32)), y, waits=gate.at_least(1))
        threading.Timer(0.05, gate.set, [1]).start()
        return y

    def check_following(self, streams, late_twos, *shares):
        for (name, stream), share in (
            (each, share) for each in streams.items() for share in shares
        ):
            with self.subTest(name, share=share.__name__), stream:
                y = self.device.zeros(N, np.float32)
                self.add(share(late_twos()), y).wait(10)
                self.assert_equal(y.numpy(), 2)


def itself(array):
    return array


def dlpack(array):
    return Only(array, "__dlpack")


def interface(array):
    return Only(array, "__cuda_array_interface__")


class PyTorch(CudaTest):
    def setUp(self):
        super().setUp()
        self.torch = torch = library("torch")
        self.streams = {"default": torch.cuda.default_stream(), "side": torch.cuda.Stream()}
        # A kernel's first launch waits for the whole GPU, which would hide a missing wait.
        self.late_twos().clone().cpu()

    def late_twos(self):
        x = self.torch.zeros(N, device="cuda")
        self.torch.cuda._sleep(SLOW_CYCLES)
        return x.add_(2)

    def test_a_task_follows_the_producers_stream(self):
        shares = itself, dlpack, self.device.wrap, self.device.upload
        self.check_following(self.streams, self.late_twos, *shares)

    def test_a_consumers_stream_follows_the_task(self):
        for name, stream in self.streams.items():
            with self.subTest(name), stream:
                y = self.late_ones()
                tensor = self.torch.from_dlpack(y)
                self.assertEqual(tensor.data_ptr(), y.address)
                del y
                self.assert_equal(tensor.clone().cpu().numpy(), 1)

    def test_hold_stream_and_after_stream(self):
        torch, stream = self.torch, self.streams["side"]
        with stream:
            x, y, gate = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda"), self.gate()
            buffers = self.device.wrap(x), self.device.wrap(y)
            torch.cuda._sleep(SLOW_CYCLES)
            x.add_(2)
            self.queue.after_stream(stream)
            self.add(*buffers, waits=gate.at_least(1)).hold_stream(stream)
            threading.Timer(0.005, gate.set, [1]).start()
            seen = y.clone()
            stream.synchronize()
            self.assert_equal(seen.cpu().numpy(), 3)

    def test_a_dropped_tensors_memory_is_not_reused_early(self):
        gate, y = self.gate(), self.device.zeros(N, np.float32)
        x = self.torch.ones(N, device="cuda")
        address = x.data_ptr()
        self.add(x, y, waits=gate.at_least(1))
        del x
        others = [self.torch.zeros(N, device="cuda") for _ in range(8)]
        self.assertNotIn(address, [each.data_ptr() for each in others])
        gate.set(1)
        self.assert_equal(y.numpy(), 1)

    def test_what_a_kernel_would_misread_is_refused(self):
        y = self.device.zeros(N, np.float32)
        for words, x in [
            ("not contiguous", self.torch.ones(32, 32, device="cuda").T),
            ("float64", self.torch.ones(N, device="cuda", dtype=self.torch.float64)),
            ("on the host", self.torch.ones(N)),
            ("on the host", np.ones(N, np.float32)),
        ]:
            with self.subTest(words), self.refused(words):
                self.add(x, y)
        with self.refused("not on cpu"):
            rl.Device.open("cpu").wrap(self.torch.ones(N, device="cuda"))

    def test_cholesky(self):
        torch = self.torch
        whole = torch.from_numpy(spd(200, batch=(3,))).cuda()
        for name, a in [
            ("one", whole[0]),
            ("transposed and sliced", whole[1].T[::2, ::2]),
            ("batch", whole),
            ("uneven batch", whole.expand(2, 3, 200, 200)),
            ("empty", whole[:0]),
        ]:
            with self.subTest(name):
                factor = rl.cholesky(a)
                self.assertEqual((factor.device, factor.dtype), (a.device, a.dtype))
                expected = np.linalg.cholesky(a.cpu().numpy())
                np.testing.assert_allclose(factor.cpu().numpy(), expected, atol=1e-12)
        whole[2, 70, 70] = -1
        with self.assertRaises(rl.NotPositiveDefinite) as caught:
            rl.cholesky(whole)
        self.assertEqual((caught.exception.info, caught.exception.index), (71, (2,)))

    def test_cholesky_follows_the_current_stream(self):
        eye = self.torch.eye(200, device="cuda", dtype=self.torch.float64)
        rl.cholesky(eye.clone().add_(eye, alpha=3))
        self.torch.cuda.synchronize()
        with self.streams["side"]:
            a = eye.clone()
            self.torch.cuda._sleep(SLOW_CYCLES)
            factor = rl.cholesky(a.add_(eye, alpha=3))
            np.testing.assert_allclose(factor.cpu().numpy(), 2 * np.eye(200))

    def test_solve(self):
        a = spd(200)
        factored = rl.linalg.Cholesky(self.torch.from_numpy(a).cuda())
        b = self.torch.from_numpy(a).cuda()
        np.testing.assert_allclose(factored.solve(b[:, 3]).cpu(), np.eye(200)[3], atol=1e-12)
        np.testing.assert_allclose(factored.solve(b[:5].T).cpu(), np.eye(200, 5), atol=1e-12)
        factored = pickle.loads(pickle.dumps(factored))
        factored.update(b[0])
        expected = np.linalg.inv(a + np.outer(a[0], a[0]))
        np.testing.assert_allclose(factored.inverse().cpu(), expected, atol=1e-12)

    def factored_eye(self, **options):
        """A factorisation whose calls have run once, and the identity."""
        torch = self.torch
        eye = torch.eye(200, device="cuda", dtype=torch.float64)
        factored = rl.linalg.Cholesky((4 * eye).requires_grad_(**options))
        factored.solve(eye), factored.inverse(), factored.log_determinant(), eye.clone().fill_(0)
        torch.cuda.synchronize()
        return factored, eye

    def test_the_factors_own_stream_waits_in_place_of_the_caller(self):
        torch = self.torch
        for name, stream in self.streams.items():
            with self.subTest(name), stream:
                factored, eye = self.factored_eye()
                torch.cuda._sleep(10 * SLOW_CYCLES)
                results = factored.solve(2 * eye), factored.inverse(), factored.log_determinant()
                self.assertFalse(stream.query())
                del factored
                for _ in range(8):  # These take the memory of the factor and of b.
                    results += (torch.full_like(eye, np.nan),)
                torch.testing.assert_close(results[:2], (eye / 2, eye / 4))
                self.assertAlmostEqual(results[2].item(), 200 * np.log(4))

    def test_a_result_without_a_gradient_is_complete_on_return(self):
        factored, eye = self.factored_eye(requires_grad=False)
        self.torch.cuda._sleep(SLOW_CYCLES)
        x = factored.solve(eye)
        with self.streams["side"]:
            self.torch.testing.assert_close(x, eye / 4)

    def test_so_is_a_result_under_no_grad(self):
        factored, eye = self.factored_eye()
        self.torch.cuda._sleep(SLOW_CYCLES)
        with self.torch.no_grad():
            x = factored.solve(eye)
        with self.streams["side"]:
            self.torch.testing.assert_close(x, eye / 4)

    def test_a_call_on_another_stream_is_complete_on_return(self):
        factored, eye = self.factored_eye()
        with self.streams["side"]:
            self.torch.cuda._sleep(SLOW_CYCLES)
            x = factored.solve(eye)
        self.torch.testing.assert_close(x, eye / 4)

    def test_an_update_on_another_stream_follows_earlier_solves(self):
        factored, eye = self.factored_eye(requires_grad=False)
        factored.update(0 * eye[0])
        self.torch.cuda._sleep(SLOW_CYCLES)
        x = factored.solve(eye.clone().requires_grad_())
        rl.linalg._factors._idle_handles.clear()  # As if another thread had taken the solve's.
        with self.streams["side"]:
            factored.update(eye[0])
        self.torch.testing.assert_close(x, eye / 4)

    def test_linear_algebra_keeps_no_tensor(self):
        torch = self.torch
        before = torch.cuda.memory_allocated()
        for n in range(100, 140):
            rl.linalg.Cholesky(torch.eye(n, device="cuda")).inverse()
        self.assertLessEqual(torch.cuda.memory_allocated(), before)


class CuPy(CudaTest):
    def setUp(self):
        super().setUp()
        self.cupy = cupy = library("cupy")
        self.dawdle = cupy.RawKernel(DAWDLE, "dawdle")
        self.streams = {
            "legacy": cupy.cuda.Stream.null,
            "per-thread": cupy.cuda.Stream.ptds,
            "side": cupy.cuda.Stream(non_blocking=True),
        }
        self.late_twos().copy().get()  # As for PyTorch.

    def late_twos(self):
        x = self.cupy.zeros(N, np.float32)
        self.dawdle((1,), (1,), (np.int64(SLOW_CYCLES),))
        x.fill(2)
        return x

    def test_a_task_follows_the_producers_stream(self):
        self.check_following(self.streams, self.late_twos, itself, interface)

    def test_a_consumers_stream_follows_the_task(self):
        takes = {
            "dlpack": self.cupy.from_dlpack,
            "interface": lambda buffer: self.cupy.asarray(interface(buffer)),
        }
        for name, stream in self.streams.items():
            for protocol, take in takes.items():
                with self.subTest(name, protocol=protocol), stream:
                    y = self.late_ones()
                    array = take(y)
                    self.assertEqual(array.data.ptr, y.address)
                    self.assert_equal(array.copy().get(), 1)

    def test_an_array_is_let_go_after_its_task(self):
        x = interface(self.cupy.zeros(N, np.float32))
        alive, gate = weakref.ref(x), self.gate()
        self.add(x, self.device.zeros(N, np.float32), waits=gate.at_least(1))
        del x
        self.assertIsNotNone(alive())
        gate.set(1)
        self.assert_soon_gone(alive)

    def test_cholesky(self):
        a = spd(200)
        factor = rl.cholesky(self.cupy.asarray(a)[::-1, ::-1])
        self.assertIsInstance(factor, self.cupy.ndarray)
        np.testing.assert_allclose(factor.get(), np.linalg.cholesky(a[::-1, ::-1]), atol=1e-12)
        factor = rl.cholesky(interface(self.cupy.asarray(a)))
        np.testing.assert_allclose(factor.numpy(), np.linalg.cholesky(a), atol=1e-12)

"""ringlane.linalg, on arrays of the host."""

import copy
import pickle
import threading
import unittest

import numpy as np
from support import DeviceTest, library, spd

import ringlane as rl


class Cholesky(DeviceTest):
    def assert_close(self, given, expected):
        self.assertEqual((given.shape, given.dtype), (expected.shape, expected.dtype))
        np.testing.assert_allclose(given, expected, atol=100 * np.finfo(expected.dtype).eps)

    def test_as_numpy(self):
        whole = spd(130)
        junk_above = whole + np.triu(np.full_like(whole, np.nan), 1)
        batches = spd(5, batch=(2, 3)), spd(5, batch=(0,))
        for a in whole, whole[::2, ::2].T, spd(7, np.float32), junk_above, spd(0), [[4]], *batches:
            self.assert_close(rl.cholesky(a), np.linalg.cholesky(a))
        self.assert_close(rl.cholesky(junk_above.T, upper=True), np.linalg.cholesky(whole).T)

    def test_any_layout(self):
        batch = spd(6, batch=(4, 3))
        unaligned = np.frombuffer(b"-" + batch.tobytes(), offset=1).reshape(batch.shape)
        for a in (
            batch[::-1, :, ::-1, ::-1],
            batch[:, :2],
            batch.swapaxes(0, 1),
            np.broadcast_to(batch[0, 0], (5, 6, 6)),
            batch.astype(">f8"),
            unaligned,
        ):
            self.assert_close(rl.cholesky(a, device=self.device), np.linalg.cholesky(a))

    def test_results_do_not_share_memory(self):
        first = rl.cholesky(4 * np.eye(3))
        rl.cholesky(np.eye(3))
        self.assert_equal(first, 2 * np.eye(3))

    def test_a_factorisation_gives_a_new_array_each_time(self):
        a = np.stack([spd(3), np.ones((3, 3))])
        f = rl.linalg.Cholesky(a, device=self.device, jitter=True)
        for result in lambda: f.factor, lambda: f.jitter, f.inverse, f.log_determinant:
            before = result().copy()
            result()[:] = 0
            self.assert_equal(result(), before)
        f = rl.linalg.Cholesky(self.device.upload(a[0]))
        f.factor.fill(0)
        self.assert_close(f.factor.numpy(), np.linalg.cholesky(a[0]))

    def test_not_positive_definite(self):
        batch = spd(5, batch=(2, 3))
        batch[1, 2, 3, 3] = -1
        for a, index in (batch, (1, 2)), (batch[1, 2], ()):
            with self.refused("pivot 4", np.linalg.LinAlgError) as caught:
                rl.cholesky(a)
            error = pickle.loads(pickle.dumps(caught.exception))
            self.assertIsInstance(error, rl.NotPositiveDefinite)
            self.assertEqual((error.info, error.index), (4, index))

    def test_an_entry_that_is_not_finite_is_named(self):
        for row, column, value in (0, 0, np.inf), (37, 37, np.inf), (35, 2, np.nan):
            a = spd(40, batch=(2,))
            a[1, row, column] = value
            words = rf"matrix \[1\] .* entry \[{row}, {column}\] is {value}"
            with self.refused(words, rl.NotPositiveDefinite):
                rl.linalg.Cholesky(a, device=self.device, jitter=True)
            with self.refused(rf"entry \[{column}, {row}\]", rl.NotPositiveDefinite):
                rl.cholesky(a[1].T, upper=True, device=self.device)

    def test_bad_input_is_refused(self):
        for words, a in ("square", np.ones((2, 3))), ("square", [1]), ("complex", [[1j]]):
            with self.refused(words):
                rl.cholesky(a)
        with self.refused(r"b has the shape \(4,\)"):
            rl.linalg.Cholesky(spd(5)).solve(np.ones(4))
        with self.refused("jitter cannot be -1"):
            rl.linalg.Cholesky(spd(5), jitter=-1)

    def test_solve_and_log_determinant(self):
        for batch in (), (3,):
            a, b = spd(40, batch=batch), spd(40, batch=batch)[..., ::20] + 1
            factored = rl.linalg.Cholesky(a, device=self.device)
            rl.cholesky(2 * a, device=self.device)  # It must not take the same workspace.
            self.assert_close(factored.solve(b), np.linalg.solve(a, b))
            self.assert_close(factored.solve(b[..., 0]), np.linalg.solve(a, b)[..., 0])
            np.testing.assert_allclose(factored.log_determinant(), np.linalg.slogdet(a)[1])

    def test_triangular_solves_and_the_inverse(self):
        for upper in False, True:
            a = spd(40, np.float32, batch=(2,))
            lower, b = np.linalg.cholesky(a), a[..., :3] - 1
            factored = rl.linalg.Cholesky(a, upper=upper, device=self.device)
            factored.factor[:] = 0  # It is a copy.
            self.assert_close(lower @ factored.solve_triangular(b), b)
            self.assert_close(
                lower.swapaxes(1, 2) @ factored.solve_triangular(b, transpose=True), b
            )
            self.assert_close(factored.inverse(), np.linalg.inv(a))

    def test_update_and_downdate(self):
        a = spd(40, batch=(2,))
        factored = rl.linalg.Cholesky(a, device=self.device)
        for v in a[..., 0], a[..., :3]:
            columns = v.reshape(2, 40, -1)
            factored.update(v)
            changed = a + columns @ columns.swapaxes(1, 2)
            self.assert_close(factored.factor, np.linalg.cholesky(changed))
            factored.downdate(v)
            self.assert_close(factored.factor, np.linalg.cholesky(a))

        before, v = factored.factor, np.full((2, 40, 2), 0.01)
        v[1, 7, 1] = 5
        with self.refused(r"matrix \[1\] .* pivot 8", rl.NotPositiveDefinite):
            factored.downdate(v)
        with self.refused("v is not finite"):
            factored.update(v * np.inf)
        self.assert_equal(copy.copy(factored).factor, before)

    def test_an_opencl_device_does_all_but_updates(self):
        if not any(info.backend == "opencl" for info in rl.devices()):
            self.skipTest("there is no OpenCL device")
        a = spd(40, np.float32, batch=(2,))
        factored = rl.linalg.Cholesky(a, device=rl.Device.open("opencl"), jitter=True)
        self.assert_close(factored.factor, np.linalg.cholesky(a))
        self.assert_close(factored.inverse(), np.linalg.inv(a))
        np.testing.assert_allclose(factored.log_determinant(), np.linalg.slogdet(a)[1], rtol=1e-5)
        with self.refused("cuda_source", rl.Unsupported):
            factored.update(a[..., 0])

    def test_jitter(self):
        a = np.stack([spd(8), np.ones((8, 8))])
        with self.refused("pivot 2", rl.NotPositiveDefinite):
            rl.linalg.Cholesky(a, device=self.device)
        factored = rl.linalg.Cholesky(a, device=self.device, jitter=True)
        np.testing.assert_allclose(factored.jitter, [0, 1e-10])
        shifted = a + factored.jitter[:, None, None] * np.eye(8)
        self.assert_close(factored.factor @ factored.factor.swapaxes(1, 2), shifted)
        self.assertEqual(rl.linalg.Cholesky(a[0], jitter=True).jitter, 0)
        self.assertEqual(rl.linalg.Cholesky(a[1] - np.eye(8) / 2, jitter=0.25).jitter, 2.5)
        with self.refused("even with 0.001 added", rl.NotPositiveDefinite):
            rl.linalg.Cholesky(-np.eye(3), jitter=True)

    def test_copies_and_pickles_stand_alone(self):
        a, b = spd(5), np.arange(5.0)
        for given in a, self.device.upload(a):
            for duplicate in copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f)):
                first = rl.linalg.Cholesky(given, upper=True, device=self.device)
                duplicate(first)
                rl.cholesky(100 * a, device=self.device)
                second, third = duplicate(first), duplicate(first)
                first.update(b)
                third.update(2 * b)
                self.assertIs(type(second.factor), type(given))
                for factored, weight in (first, 1), (second, 0), (third, 4):
                    expected = np.linalg.solve(a + weight * np.outer(b, b), b)
                    self.assert_close(factored.solve(b), expected)

    def test_a_pickle_of_a_later_version_is_refused(self):
        factored = rl.linalg.Cholesky(spd(2))
        with self.refused("version 2"):
            factored.__setstate__(factored.__getstate__() | {"version": 2})

    def test_threads_share_a_factorisation(self):
        a = spd(70)
        factored, solved = rl.linalg.Cholesky(a, device=self.device), np.zeros_like(a)

        def solve(first):
            for row in range(first, 70, 4):
                solved[row] = factored.solve(a[row])

        threads = [threading.Thread(target=solve, args=[first]) for first in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assert_close(solved, np.eye(70))

    def test_a_plan_inverts_and_updates(self):
        a = spd(40)
        matrix, v, inverse = (self.device.upload(each) for each in (a, a[0], a))
        plan = rl.linalg.Plan(matrix)
        plan.factor(self.queue)
        plan.downdate(self.queue, v)
        self.assertEqual(plan.update_info.numpy(), 1)
        plan.update(self.queue, v)
        plan.inverse(self.queue, inverse)
        plan.solve_triangular(self.queue, v)
        plan.solve_triangular(self.queue, v, transpose=True)
        expected = np.linalg.inv(a + np.outer(a[0], a[0]))
        self.assert_close(inverse.numpy(), expected)
        self.assert_close(v.numpy(), expected @ a[0])

    def test_a_plan_takes_an_infinite_diagonal(self):
        matrix, logarithm = self.device.upload([[np.inf, 1], [1, 4]]), self.device.zeros(())
        plan = rl.linalg.Plan(matrix)
        plan.factor(self.queue)
        plan.log_determinant(self.queue, logarithm)
        self.assertEqual((plan.info.numpy(), logarithm.numpy()), (0, np.inf))
        self.assert_equal(np.tril(matrix.numpy()), [[np.inf, 0], [0, 2]])
        matrix.upload(np.diag([1, -np.inf]))
        plan.factor(self.queue)
        self.assertEqual(plan.info.numpy(), 2)

    def test_a_plan_works_in_place_and_in_a_graph(self):
        a = spd(40)
        matrix, b = self.device.upload(a), self.device.upload(a[0])
        plan = rl.linalg.Plan(matrix)
        graph = self.queue.record(lambda: (plan.factor(self.queue), plan.solve(self.queue, b)))
        self.queue.run(graph)
        self.assert_close(b.numpy(), np.eye(40)[0])
        self.assertEqual(plan.info.numpy(), 0)
        self.assert_equal(np.triu(matrix.numpy(), 1), np.triu(a, 1))

    def test_a_buffer_gives_a_buffer(self):
        factor = rl.cholesky(self.device.upload(spd(40)))
        self.assert_close(factor.numpy(), np.linalg.cholesky(spd(40)))

    def test_a_tensor_gives_a_tensor(self):
        torch = library("torch")
        a = torch.from_numpy(spd(40))
        torch.testing.assert_close(rl.cholesky(a.T), torch.linalg.cholesky(a))


class Gradients(unittest.TestCase):
    """Of tensors on a GPU, if there is one."""

    def setUp(self):
        self.torch = torch = library("torch")
        place = "cuda" if torch.cuda.is_available() and rl.devices()[0].backend == "cuda" else "cpu"
        self.tensor = lambda array: torch.tensor(array, device=place, requires_grad=True)
        self.a = self.tensor(spd(3, batch=(2,)))
        self.b = self.tensor(spd(3, batch=(2,))[..., :2] - 1)

    def test_every_call_passes_gradcheck_twice(self):
        def updated(f, b):
            f.update(b)
            f.downdate(b[..., 0] / 2)
            return f.log_determinant()

        calls = {
            "factor": lambda f, b: f.factor,
            "solve": lambda f, b: f.solve(b),
            "vector": lambda f, b: f.solve(b[..., 0]),
            "triangular": lambda f, b: f.solve_triangular(b),
            "transposed": lambda f, b: f.solve_triangular(b, transpose=True),
            "inverse": lambda f, b: f.inverse(),
            "log_determinant": lambda f, b: f.log_determinant(),
            "update": updated,
        }
        for name, call in calls.items():
            for upper in False, True:

                def run(a, b, call=call, upper=upper):
                    return call(rl.linalg.Cholesky(a, upper=upper), b)

                with self.subTest(name, upper=upper):
                    self.torch.autograd.gradcheck(run, (self.a, self.b))
                    self.torch.autograd.gradgradcheck(run, (self.a, self.b), fast_mode=True)
        self.torch.autograd.gradcheck(rl.cholesky, self.a)
        self.torch.autograd.gradcheck(rl.linalg.Cholesky(self.a.detach()).solve, self.b)

    def test_a_symmetric_matrix_has_pytorchs_gradient(self):
        torch, root = self.torch, self.tensor(spd(70))
        weights = torch.rand_like(root)
        ours, theirs = (
            torch.autograd.grad((factor(root @ root.T) * weights).sum(), root)
            for factor in (rl.cholesky, torch.linalg.cholesky)
        )
        torch.testing.assert_close(ours, theirs)
        torch.autograd.gradcheck(lambda x: rl.linalg.Cholesky(x @ x.mT).log_determinant(), self.a)

    def test_a_log_determinant_is_like_its_matrix(self):
        for a in spd(5, np.float32), spd(5, batch=(2, 3)), spd(5, batch=(0,)), spd(0):
            matrix = self.tensor(a)
            expected = self.tensor(np.linalg.slogdet(a)[1])
            self.torch.testing.assert_close(rl.linalg.Cholesky(matrix).log_determinant(), expected)

    def test_changing_a_factor_changes_no_other_result(self):
        torch, factored = self.torch, rl.linalg.Cholesky(self.a)
        first = factored.factor
        with torch.no_grad():
            factored.factor.zero_()
        expected = rl.cholesky(self.a)
        torch.testing.assert_close(factored.factor, expected)
        ours, theirs = (torch.autograd.grad(each.sum(), self.a) for each in (first, expected))
        torch.testing.assert_close(ours, theirs)

    def test_an_update_gives_gradients_to_any_librarys_factorisation(self):
        v = self.torch.ones(3, dtype=self.torch.float64, requires_grad=True)
        for a in spd(3), rl.Device.open("cpu").upload(spd(3)):

            def run(v, a=a):
                factored = rl.linalg.Cholesky(a)
                factored.update(v)
                return factored.factor + factored.inverse() + factored.solve_triangular(v)

            self.torch.autograd.gradcheck(run, v)

    def test_a_right_hand_side_is_checked_as_it_is_without_gradients(self):
        torch, a, b = self.torch, self.torch.tensor(spd(3), requires_grad=True), np.arange(3.0)
        tracked, plain = rl.linalg.Cholesky(a), rl.linalg.Cholesky(a.detach())
        layouts = b[::-1], b.astype(">f8"), np.broadcast_to(1.0, 3)
        for given in *layouts, [1, 2, 3], torch.arange(3), b.astype(np.float32):
            np.testing.assert_allclose(tracked.solve(given).detach(), plain.solve(given))
        for words, given in [
            ("complex128", 1j * b),
            ("complex128", torch.tensor(1j * b)),
            ("complex128", torch.tensor(1j * b, requires_grad=True)),
            ("float16", torch.ones(3, dtype=torch.float16)),
            ("to_dense", torch.ones(3).to_sparse()),
            (r"shape \(4,\)", np.ones(4)),
        ]:
            for call in tracked.solve, tracked.solve_triangular, tracked.update, plain.solve:
                with self.assertRaisesRegex(rl.InvalidArgument, words):
                    call(given)

    def test_a_dual_tensor_is_refused(self):
        forward = self.torch.autograd.forward_ad
        tracked, plain = rl.linalg.Cholesky(self.a), rl.linalg.Cholesky(self.a.detach())
        calls = rl.cholesky, rl.linalg.Cholesky, tracked.solve, plain.solve, plain.update
        with forward.dual_level():
            rl.cholesky(self.a)
            for primal in self.a, self.a.detach():
                for call in calls:
                    with self.assertRaisesRegex(rl.InvalidArgument, "forward-mode"):
                        call(forward.make_dual(primal, self.torch.ones_like(primal)))

    def test_an_update_does_not_change_an_earlier_results_gradient(self):
        torch, factored = self.torch, rl.linalg.Cholesky(self.a.detach())
        x = factored.solve(self.b)
        factored.update(self.b.detach())
        expected = torch.linalg.solve(self.a.detach(), torch.ones_like(x))
        torch.testing.assert_close(torch.autograd.grad(x.sum(), self.b)[0], expected)

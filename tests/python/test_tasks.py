"""Queues, tasks, signals and graphs."""

import asyncio
import json
import os
import tempfile
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from support import PATIENCE, DeviceTest

import ringlane as rl


class Tasks(DeviceTest):
    def test_dependencies_cross_queues(self):
        gate, done, other = self.gate(), self.device.make_signal(), self.device.make_queue()
        first = self.queue.fill(self.counter, 10, waits=gate.at_least(1))
        second = other.submit(self.increment, self.counter, 1, after=first, updates=done.adding(2))
        self.assertFalse(second.done() or other.idle())
        gate.set(1)
        self.assertEqual(done.wait(done.not_equal(0)), 2)
        self.assertEqual(self.counter.numpy(), 11)

    def test_dataflow_orders_an_unordered_queue(self):
        queue = self.device.make_queue(ordered=False)
        for _ in range(100):
            queue.submit(self.increment, self.counter, 1, writes=self.counter)
        self.assertEqual(self.counter.numpy(), 100)

    def test_only_if_is_tested_as_the_task_starts(self):
        word, gate = self.device.zeros(1, np.uint64), self.gate()
        self.queue.submit(self.increment, self.counter, 1, only_if=word, waits=gate.at_least(1))
        self.queue.fill(word, 3)
        self.queue.submit(self.increment, self.counter, 2, only_if=word)
        for amount, comparison in (4, "at_least"), (8, "equal"), (16, "not_equal"), (32, "less"):
            test = rl.Predicate(word, comparison, 2)
            self.queue.submit(self.increment, self.counter, amount, only_if=test)
        gate.set(1)
        self.assertEqual(self.counter.numpy(), 2 + 4 + 16)
        with self.refused("only_if tests a Buffer, not bool"):
            self.queue.submit(self.increment, self.counter, 1, only_if=True)
        with self.refused("needs 8 bytes"):
            self.queue.submit(self.increment, self.counter, 1, only_if=self.counter)
        with self.refused("only kernels"):
            self.queue.fill(self.counter, 1, only_if=word)

    def test_an_indirect_argument_is_read_as_the_task_starts(self):
        amount, gate = self.device.zeros(1, np.int32), self.gate()
        self.queue.fill(amount, 7, waits=gate.at_least(1))
        self.queue.submit(self.increment, self.counter, rl.Indirect(amount))
        gate.set(1)
        self.assertEqual(self.counter.numpy(), 7)
        graph = self.device.make_graph()
        graph.add(self.increment, self.counter, rl.Indirect(self.counter))
        self.queue.run(graph, rounds=2)
        self.assertEqual(self.counter.numpy(), 28)
        for dtype in np.float32, np.int64:
            with self.refused(f"'amount' .* Buffer of {np.dtype(dtype)}"):
                wrong = rl.Indirect(self.device.zeros(1, dtype))
                self.queue.submit(self.increment, self.counter, wrong)

    def test_a_non_blocking_queue_keeps_its_own_order(self):
        queue = self.device.make_queue(non_blocking=True)
        queue.fill(self.counter, 5)
        queue.submit(self.increment, self.counter, 1)
        self.assertEqual(self.counter.numpy(), 6)

    def test_barrier_any(self):
        stuck = self.device.make_queue().barrier(waits=self.gate().at_least(1))
        self.queue.barrier_any([stuck, self.queue.barrier()]).wait()
        self.assertFalse(stuck.done())

    def test_a_timeout_says_how_long_and_what_for(self):
        gate = self.gate()
        task = self.queue.barrier(waits=gate.at_least(1), label="stuck")
        with self.refused("after 0.15 s waiting for .*stuck", TimeoutError):
            task.wait(0.15)
        for wait in self.queue.wait, lambda timeout: gate.wait(1, timeout):
            with self.assertRaises(rl.Timeout):
                wait(0)
        self.assertTrue(task.cancel())
        with self.assertRaises(rl.Cancelled):
            task.wait()

    def test_a_task_that_times_out_fails_an_endless_wait(self):
        self.queue.barrier(waits=self.gate().at_least(1), wait_timeout=0.01)
        with self.assertRaises(rl.Timeout):
            self.queue.wait()

    def test_a_host_tasks_exception_reaches_whoever_waits(self):
        error, gate = KeyError("mine"), self.gate()

        def fail():
            raise error

        self.queue.host(fail, waits=gate.at_least(1))
        later = self.queue.submit(self.increment, self.counter, 1)
        gate.set(1)
        with self.assertRaises(KeyError) as caught:
            later.wait()
        self.assertIs(caught.exception, error)
        self.queue.submit(self.increment, self.counter, 2)
        self.assertEqual(self.counter.numpy(), 2)

    def test_a_host_function_is_let_go(self):
        def function():
            pass

        alive = weakref.ref(function)
        self.queue.host(function).wait()
        del function
        self.assert_soon_gone(alive)

    def test_a_task_keeps_its_device_open(self):
        ran = []
        rl.Device.open("cpu").make_queue().host(lambda: ran.append(time.sleep(0.01))).wait()
        self.assertEqual(ran, [None])

    def test_threads_fill_a_small_queue_whose_host_tasks_need_the_gil(self):
        queue, calls = self.device.make_queue(capacity_tasks=64), []

        def submit(_):
            for index in range(1000):
                queue.submit(self.increment, self.counter, 1)
                if index % 100 == 0:
                    queue.host(lambda: calls.append(1))

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(submit, range(3)))
        queue.wait()
        self.assertEqual((self.counter.numpy(), len(calls)), (3000, 30))

    def test_a_callback_gets_its_task(self):
        called, task = threading.Event(), self.queue.barrier()
        task.add_done_callback(lambda given: given is task and called.set())
        self.assertTrue(called.wait(PATIENCE))

    def test_asyncio(self):
        async def main():
            gate = self.gate()
            task = self.queue.submit(self.increment, self.counter, 1, waits=gate.at_least(1))
            with self.assertRaises(TimeoutError):
                await asyncio.wait_for(task, 0.01)
            asyncio.get_running_loop().call_soon(gate.set, 1)
            await asyncio.gather(task, self.queue.so_far())
            self.assertEqual(self.counter.numpy(wait=False), 1)
            with self.assertRaises(ZeroDivisionError):
                await self.queue.host(lambda: 1 / 0)

        asyncio.run(main())

    def test_timestamps_and_a_trace(self):
        queue = self.device.make_queue(timestamps=True)
        before = time.monotonic_ns()
        times = queue.submit(self.increment, self.counter, 1).times()
        self.assertEqual([before, *times], sorted([before, *times]))
        self.assertGreater(self.device.read_clock().system_ns, before)
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "trace.json")
        self.assertGreater(self.device.write_trace(path).events, 0)
        events = json.loads(path.read_text())["traceEvents"]
        self.assertIn("increment", [each["name"] for each in events if each.get("cat") == "task"])

    def test_shared_and_watched_signals(self):
        name = f"python-test-{os.getpid()}"
        self.addCleanup(rl.Device.remove_shared_signal, name)
        self.device.open_shared_signal(name).add(3)
        self.assertEqual(self.device.open_shared_signal(name).value, 3)
        word = self.device.zeros(1, np.uint64, memory="host")
        watched = self.device.watch(word)
        np.asarray(word)[0] = 9
        self.assertEqual(watched.wait(9), 9)
        with self.refused("cannot be -1"):
            watched.set(-1)


class Graphs(DeviceTest):
    def test_built_changed_and_repeated(self):
        graph, rounds, seen = self.device.make_graph(), self.device.make_signal(), []
        copy = self.device.zeros((), np.int32)
        add = graph.add(self.increment, self.counter, 1)
        copied = graph.add_copy(copy, self.counter, after=add)
        noted = graph.add_host(lambda: seen.append(int(copy.numpy())), after=copied)
        graph.add_update(rounds.adding(1), after=graph.add_barrier(after=[add, noted]))
        self.queue.run(graph, rounds=2)
        graph.set_arguments(add, self.counter, 10)
        self.queue.run(graph, until=rounds.at_least(4))
        self.assertEqual(self.counter.numpy(), 22)
        self.assertEqual(seen, [1, 2, 12, 22])

    def test_threads_share_one(self):
        graph = self.device.make_graph()
        graph.add(self.increment, self.counter, 1)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: self.queue.run(graph), range(300)))
        self.queue.wait()
        self.assertEqual(self.counter.numpy(), 300)

    def test_recorded(self):
        tasks = []

        def step():
            self.queue.fill(self.counter, 5)
            tasks.append(self.queue.submit(self.increment, self.counter, 1))

        graph = self.queue.record(step)
        self.assertEqual((len(graph), self.counter.numpy()), (2, 0))
        graph.set_arguments(graph.node(tasks[0]), self.counter, 2)
        self.queue.run(graph)
        self.assertEqual(self.counter.numpy(), 7)
        with self.assertRaises(ZeroDivisionError):
            self.queue.record(lambda: 1 / 0)
        self.queue.submit(self.increment, self.counter, 1)
        self.assertEqual(self.counter.numpy(), 8)

    def test_mistakes_are_refused(self):
        graph = self.device.make_graph()
        with self.refused("no node 0"):
            graph.add_barrier(after=0)
        first = graph.add_fill(self.counter, 1)
        graph.set_name(first, "culprit")
        graph.add_edge(graph.add_wait(self.gate().at_least(0), after=first), first)
        self.assertIn("culprit", graph.to_dot())
        with self.refused("culprit"):
            self.queue.run(graph)

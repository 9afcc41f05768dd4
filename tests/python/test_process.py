"""Ctrl-C, exit and fork, the command and the examples: each in a process of its own."""

import os
import tempfile
import unittest
from pathlib import Path

from support import FOLDER, ScriptTest, library, opened, python

import ringlane as rl

SETUP = f"""
        import os, signal, sys, threading, time
        import numpy as np
        device = rl.Device.open()
        program = device.compile_file({str(FOLDER / "kernels.cu")!r})
        increment, counter = program.kernel("increment"), device.zeros((), np.int32)
        queue, gate = device.make_queue(capacity_tasks=64), device.make_signal()
        stuck = queue.submit(increment, counter, 1, waits=gate.at_least(1))
        stage = rl.stream.Stage(program.kernel("scale"), 1, device.zeros(1, "f4"), shape=4096)
"""
NEVER_RAN = r"ringlane: \S+ was closed with \d+ task\(s\) that could never run: .*\n"


class Process(ScriptTest):
    def setUp(self):
        opened()  # Fills the cache of kernels.

    def test_every_wait_handles_ctrl_c(self):
        waits = """
        def for_ever(call):
            while True:
                call()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        idle, full = (rl.stream.Pipeline(device, stage, pages=2, backlog=1) for _ in range(2))
        for wait in [stuck.wait, queue.wait, lambda: np.asarray(counter), lambda: gate.wait(1),
                     idle.wait,
                     lambda: for_ever(lambda: queue.submit(increment, counter, 1)),
                     lambda: list(idle), lambda: for_ever(lambda: full.write(bytes(4))),
                     lambda: rl.stream.open_shm(f"absent-{os.getpid()}", 1000)]:
            try:
                threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
                wait()
            except KeyboardInterrupt:
                print("handled")
        """
        self.assertEqual(self.script(SETUP + waits, NEVER_RAN).split(), ["handled"] * 9)

    def test_compiling_handles_ctrl_c(self):
        # The source is a pipe, so compiling cannot end before the signal has been handled.
        compiling = """
        import os, signal, tempfile, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with tempfile.TemporaryDirectory() as folder:
            os.mkfifo(source := f"{folder}/endless.cu")
            writer = os.open(source, os.O_RDWR)
            device = rl.Device.open()
            try:
                threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
                device.compile_file(source)
            except KeyboardInterrupt:
                print("handled")
        """
        self.assertEqual(self.script(compiling).split(), ["handled"])

    def test_threads_have_names_for_profilers(self):
        # Each thread waits for its input, so it lives until its name has been seen.
        naming = """
        import contextlib, pathlib, tempfile

        def is_named(name):
            with contextlib.suppress(OSError):  # A thread has just ended.
                threads = pathlib.Path("/proc/self/task").iterdir()
                return any((each / "comm").read_text().strip() == name for each in threads)

        gate.set(1)
        pages = iter(threading.Event().wait, None)
        pipeline = rl.stream.Pipeline(device, stage, source=pages, page_bytes=16, pages=2)
        with tempfile.TemporaryDirectory() as folder:
            os.mkfifo(source := f"{folder}/endless.cu")
            writer = os.open(source, os.O_RDWR)
            threading.Thread(target=device.compile_file, args=[source], daemon=True).start()
            while not (is_named("rl:compile") and is_named("rl:feeder")):
                time.sleep(0.01)
        """
        self.script(SETUP + naming)

    def test_exit_with_everything_in_flight(self):
        busy = """
        def for_ever(call):
            while True:
                call()

        other = device.make_queue()
        stuck.add_done_callback(lambda _: None)
        queue.host(print)
        pipeline = rl.stream.Pipeline(device, stage, pages=64, source=iter(lambda: bytes(16), None))
        for call in [stuck.wait, lambda: list(pipeline),
                     lambda: other.submit(increment, counter, np.int8(1)),
                     lambda: other.host(lambda: time.sleep(0.001)).done()]:
            threading.Thread(target=for_ever, args=[call], daemon=True).start()
        time.sleep(0.05)
        print("leaving")
        """
        complaints = f"(ringlane: Python exited before .*\n|{NEVER_RAN})+"
        self.assertEqual(self.script(SETUP + busy, complaints), "leaving\n")

    def test_exit_runs_the_tasks_that_can_run(self):
        pending = """
        gate.set(1)
        queue.host(lambda: time.sleep(0.1))
        queue.submit(increment, counter, 1)
        queue.host(lambda: print(counter.numpy()))
        """
        self.assertEqual(self.script(SETUP + pending), "2\n")

    def test_a_forked_child_is_refused_and_the_parent_goes_on(self):
        forking = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        pipeline = rl.stream.Pipeline(device, stage)
        if os.fork() == 0:
            for use in [stuck.wait, stuck.done, queue.wait, counter.numpy, device.make_queue,
                        lambda: queue.submit(increment, counter, 1), lambda: gate.set(1),
                        lambda: list(pipeline), rl.Device.open, lambda: rl.cholesky([[1]])]:
                try:
                    use()
                except rl.Unsupported as error:
                    print("spawn" in str(error), flush=True)
            sys.exit()
        print(os.wait()[1])
        gate.set(1)
        print(counter.numpy())
        """
        self.assertEqual(self.script(SETUP + forking).split(), ["True"] * 10 + ["0", "1"])

    def test_a_child_forked_before_any_use_works(self):
        forking = """
        import os
        if os.fork() == 0:
            print(rl.Device.open("cpu").upload([7]).numpy(), flush=True)
            os._exit(0)
        os.wait()
        """
        self.assertEqual(self.script(forking), "[7]\n")

    def test_a_missing_compiler_is_named(self):
        compiling = """
        try:
            rl.compile("// Never compiled before.", "cpu")
        except rl.Error as error:
            print(error)
        """
        self.assertIn("g++", self.script(compiling, env=os.environ | {"RINGLANE_CXX": "/absent"}))

    def test_the_command(self):
        self.assertIn(rl.__version__, python("-m", "ringlane", "--version").stdout)
        self.assertEqual(python("-m", "ringlane", "nonsense").returncode, 2)


class Examples(unittest.TestCase):
    """Each checks its own results."""

    def example(self, name, *arguments):
        done = python(FOLDER / "../../examples/python" / name, *arguments)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_arrays(self):
        self.example("arrays.py")

    def test_camera(self):
        library("matplotlib")
        plot = Path(self.enterContext(tempfile.TemporaryDirectory()), "latency.png")
        self.example("camera.py", plot)
        self.assertTrue(plot.read_bytes().startswith(b"\x89PNG"))

    def test_gaussian_process(self):
        library("torch")
        self.example("gaussian_process.py")

"""`ringlane stream`: what a live recording survives, and rows for the next program."""

import os
import resource
import signal
import subprocess

import numpy as np
from streaming import StreamTest, emulated, eventually

LIVE = ("--source", "emulator", "--rate", 1e9, "--stage", "none")


class LiveRecordingTest(StreamTest):
    def assert_emulated(self, name):
        """It opens as it is, and its index names no row that it lacks. Returns both lengths."""
        rows, index = self.load(name), self.index(name)
        np.testing.assert_array_equal(rows, emulated(len(rows)), strict=True)
        self.assertEqual([line["row"] for line in index], [*range(len(rows))][: len(index)])
        return len(rows), len(index)

    def test_a_kill_keeps_what_came(self):
        running = self.start("--source", "udp://:0", "--stage", "none", "--out", "o")
        running.sender().send(b"page")
        self.assertTrue(eventually(lambda: self.index("o")))
        running.process.kill()
        running.finish(status=-signal.SIGKILL)
        self.assertEqual((self.folder / "o").read_text(), "page")
        self.refused(["stream", "--source", "udp://:0", "--out", "o"], "'o'", "--overwrite")
        self.stream("--source", "udp://:0", "--out", "o", "--overwrite", "--duration", "1ms")
        self.assertEqual((self.folder / "o").read_text(), "")

    def test_a_kill_at_full_speed_needs_no_repair(self):
        running = self.start(*LIVE, "--out", "o.npy")
        index = self.folder / "o.npy.index.jsonl"
        self.assertTrue(eventually(lambda: index.exists() and index.stat().st_size > 9999))
        running.process.kill()
        running.finish(status=-signal.SIGKILL)
        rows, _ = self.assert_emulated("o.npy")
        self.assert_has(self.stream("--source", "file:o.npy"), completed=rows)

    def test_a_full_disk_keeps_every_row_that_fits_and_prints_the_totals(self):
        self.stream(*LIVE, "--out", "/dev/null", "--count", 1)  # Compiles while there is room.

        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, 1 << 22))

        running = self.start(*LIVE, "--out", "o.npy", preexec_fn=limit)
        self.assertEqual(running.finish(status=1)["outputs"], ["o.npy", "o.npy.index.jsonl"])
        self.assertRegex(running.said, "cannot write 'o.npy'.*first 1023 rows")
        self.assertEqual(self.assert_emulated("o.npy"), (1023, 1023))
        self.assertEqual((self.folder / "o.npy").stat().st_size, 128 + 1023 * 4096)

    def test_a_pipe_is_live(self):
        words = ["--source", "file:-", "--page-bytes", 4, "--stage", "none", "--out", "o"]
        running = self.start(*words, stdin=subprocess.PIPE)
        running.process.stdin.write(b"page")
        self.assertTrue(eventually(lambda: (self.folder / "o").exists() and self.index("o")))
        self.assert_has(running.finish(), completed=1)

    def test_rows_per_file(self):
        result = self.stream(*LIVE, "--count", 5, "--rows-per-file", 2, "--out", "o.npy")
        names = [f"o_00000{number}.npy" for number in range(3)]
        self.assertEqual(result["outputs"][::2], names)
        np.testing.assert_array_equal(np.concatenate([*map(self.load, names)]), emulated(5))
        lines = self.index(names[1])
        self.assertEqual([(line["sequence"], line["row"]) for line in lines], [(2, 0), (3, 1)])

    def test_without_a_terminal_statistics_come_as_lines(self):
        running = self.start("--source", "emulator", "--rate", 1000, "--stats-every", "20ms")
        for _ in range(2):
            self.assertRegex(running.wait_for(" s: "), r"^\d+ pages/s, .*, ring \d+/\d+, .*dropped")
        running.interrupt()


class SharedMemoryTest(StreamTest):
    def setUp(self):
        super().setUp()
        self.ring = f"shm:outputs-{os.getpid()}"

    def test_commands_chain(self):
        first = self.start(*LIVE, "--count", 5000, "--page-bytes", 256, "--out", self.ring)
        self.stream("--source", self.ring, "--wait", 60, "--stage", "none", "--out", "o.npy")
        self.assertEqual(first.finish()["outputs"], [self.ring])
        self.assert_saved("o.npy", emulated(5000, 64))

    def test_a_reader_that_leaves_ends_the_writer(self):
        first = self.start(*LIVE, "--out", self.ring)
        self.stream("--source", self.ring, "--wait", 60, "--count", 1)
        output, errors = first.process.communicate(timeout=60)
        self.assertEqual(first.process.returncode, 1)
        self.assertIn(b"reader has gone", errors)
        self.assertIn(b'"offered"', output)

    def test_a_viewer_ends_on_the_last_row(self):
        first = self.start(*LIVE, "--count", 3000, "--out", self.ring)
        words = ["--wait", 60, "--overflow", "newest", "--stage", "none", "--out", "o.npy"]
        self.assert_has(self.stream("--source", self.ring, *words), offered=3000)
        first.finish()
        shown = [line["sequence"] for line in self.index("o.npy")]
        self.assertEqual(shown[-1], 2999)
        self.assert_saved("o.npy", emulated(3000)[shown])

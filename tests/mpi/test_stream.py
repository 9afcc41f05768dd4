"""`ringlane stream --mpi`. stream_test.cpp has more on shares, under every number of ranks."""

import csv
import itertools
import json
import os
import signal
import socket

import numpy as np
from ranks import LOOPBACK, RANKS, RanksTest, mpirun
from streaming import OUSTER, OUSTER_FRAMES, Running, StreamTest, eventually, expectation, stage
from support import BINARY


class RanksStreamTest(RanksTest, StreamTest):
    def stream_on(self, ranks, *words, **options):
        result = self.balanced(self.json_of(ranks, "stream", *words, **options))
        entries = [self.balanced(entry) for entry in result["ranks"]]
        self.assertEqual([entry["rank"] for entry in entries], list(range(ranks)))
        self.assertEqual(sum(entry["bytes"] for entry in entries), result["bytes"])
        self.assertEqual(max(e["latency_us"]["max"] for e in entries), result["latency_us"]["max"])
        return result

    def start_on(self, ranks, *words):
        launch = mpirun(ranks, BINARY)
        running = Running(self, [*words, "--mpi"], launch["args"], env=launch["env"])
        self.addCleanup(running.process.terminate)  # A killed launcher would leave its ranks.
        return running


class SharedFileTest(RanksStreamTest):
    def test_the_expected_values(self):
        """The longest row of each port of each file."""
        table = self.data("streams/expected.tsv")
        rows = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
        by_count = sorted(rows, key=lambda row: int(row["count"]))
        chosen = {(row["file"], row["udp_port"]): row for row in by_count}.values()
        self.assertGreaterEqual(len(chosen), len(RANKS))
        for ranks, row in zip(itertools.cycle(reversed(RANKS)), chosen):
            with self.subTest(row["file"], ranks=ranks):
                words, totals, counter = expectation(table.parent / row["file"], row, rows)
                result = self.stream_on(ranks, *words)
                self.assert_has(result, **totals)
                self.assertEqual(result["sources"][0].get("counter"), counter)

    def test_lidar_frames_that_straddle_the_shares(self):
        words = ["--source", f"pcap:{self.data(OUSTER)}:7502", *OUSTER_FRAMES, "--out", "sums.npy"]
        result = self.stream_on(4, *words)
        self.assert_has(result, offered=192, completed=192, frames=3, incomplete_frames=0)
        self.assert_saved("sums.npy", np.array([23098234, 22975181, 23078075], np.uint64))

    def test_rejected_pages_leave_the_files_of_one_process(self):
        frames = np.random.default_rng(1).integers(0, 1000, (103, 5, 7), np.uint16)
        self.save("frames.npy", frames)
        words = ["--source", "file:frames.npy", "--count", 101]
        words += ["--stage", "veto", "--threshold", 980, "--out"]
        self.stream(*words, "one.npy")
        result = self.stream_on(3, *words, "a:b.npy", env=LOOPBACK)
        self.assertEqual([entry["offered"] for entry in result["ranks"]], [34, 34, 33])
        self.assert_saved("a:b.npy", frames[:101][(frames[:101] > 980).any(axis=(1, 2))])
        one, joined = [
            [{**line, "arrival_ns": 0} for line in self.index(name)]
            for name in ("one.npy", "a:b.npy")
        ]
        self.assertEqual(joined, one)
        self.assertEqual(len(list(self.folder.iterdir())), 5)

    def test_stages_get_the_pages_numbers_and_their_own_ranks_state(self):
        self.write("raw", bytes([1, 0, 0, 0]) * 4 + b"\1")
        tally = stage("tally", "--out-bytes", 24, "--arg", "out:t{rank}.npy:uint64:1")
        words = ["--source", "file:raw", "--page-bytes", 4, *tally, "--out", "o", "--no-index"]
        result = self.stream_on(2, *words)
        rows = np.fromfile(self.folder / "o", np.uint64).reshape(-1, 3)
        self.assertEqual(rows.tolist(), [[0, 4, 1], [1, 4, 2], [2, 4, 3], [3, 4, 1], [4, 1, 2]])
        self.assertEqual(result["outputs"], ["o", "t0.npy", "t1.npy"])
        self.assertEqual([self.load(f"t{rank}.npy")[0] for rank in (0, 1)], [3, 2])


class OwnSourcesTest(RanksStreamTest):
    def test_files_follow_each_other(self):
        parts = np.split(np.arange(77, dtype=np.int16).reshape(11, 7), [4, 4])
        for rank, part in enumerate(parts):
            self.save(f"{rank}.npy", part)
        self.stream_on(3, "--source", "file:{rank}.npy", "--stage", "none", "--out", "o.npy")
        self.assert_saved("o.npy", np.concatenate(parts))
        self.assertEqual(
            [(line["rank"], line["sequence"], line["row"]) for line in self.index("o.npy")][3:5],
            [(0, 3, 3), (2, 0, 4)],
        )

    def test_udp_until_a_signal(self):
        words = ["--source", "udp://:0", "--counter", "0:1", "--stage", "none", "--out", "o"]
        running = self.start_on(3, *words)
        sent = [[b"\1a", b"\2b", b"\5c"], [], [b"\7d", b"\x09e"]]
        for packets in sent:
            sender = running.sender()
            for packet in packets:
                sender.send(packet)
        result = running.interrupt(signal.SIGUSR2)
        self.assert_has(result, offered=5, completed=5, missing=3)
        self.assertEqual([entry["missing"] for entry in result["ranks"]], [2, 0, 1])
        self.assertEqual((self.folder / "o").read_bytes(), b"".join(itertools.chain(*sent)))

    def test_each_ranks_part_of_a_live_recording_is_visible_until_they_are_joined(self):
        words = ["--source", "udp://:0", "--page-bytes", 1, "--stage", "none", "--out", "o.npy"]
        running = self.start_on(2, *words)
        for page in b"a", b"b":
            running.sender().send(page)
        for rank, page in enumerate([b"a", b"b"]):
            self.assertTrue(eventually(lambda part=f"o.rank{rank}.npy": self.index(part)))
            self.assertEqual(self.load(f"o.rank{rank}.npy").tobytes(), page)
        running.interrupt(signal.SIGUSR2)
        self.assertEqual(self.load("o.npy").tobytes(), b"ab")
        self.assertEqual([line["offset"] for line in self.index("o.npy")], [128, 129])
        self.assertEqual(len(list(self.folder.iterdir())), 2)
        self.refused_by(2, ["stream", *words], "--overwrite")

    def test_a_failed_kernel_ends_a_silent_rank_and_keeps_what_came(self):
        running = self.start_on(
            2, "--source", "udp://:0", *stage("traps", "--out-bytes", 0), "--stats-every", 0
        )
        running.sender()
        sender = running.sender()
        for _ in range(3):
            sender.send(b"page")
        output, errors = running.process.communicate(timeout=60)
        self.assertEqual(running.process.returncode, 1)
        self.assertRegex(errors.decode(), r"\Aringlane: rank 1: .*traps.*\n\Z")
        self.assertEqual([entry["completed"] for entry in json.loads(output)["ranks"]], [0, 2])


class FailuresTest(RanksStreamTest):
    def test_a_port_that_is_taken(self):
        taken = self.enterContext(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        self.refused_by(2, ["stream", "--source", f"udp://:{port - 1}"], "in use")

    def test_a_bad_file_ends_a_rank_that_waits_for_a_pipe(self):
        os.mkfifo(self.folder / "0")
        self.refused_by(2, ["stream", "--source", "file:{rank}", "--out", "o"], "rank 1", "'1'")

    def test_what_ranks_cannot_have_in_common(self):
        self.save("0.npy", np.zeros((2, 3)))
        self.save("1.npy", np.zeros((2, 4)))
        tally = stage("tally", "--out-bytes", 24, "--arg", "out:t.npy:uint64:1")
        for words, cause in [
            (["file:-"], "cannot be shared"),
            (["emulator", "--out", "o.h5"], "{rank}"),
            (["emulator", *tally], "put {rank} in the name"),
            (["file:{rank}.npy", "--stage", "none", "--out", "o.npy"], "one array"),
        ]:
            self.refused_by(2, ["stream", "--source", *words], cause)

    def test_a_disk_that_takes_each_part_but_not_the_whole(self):
        words = ["stream", "--source", "emulator", "--page-bytes", 1 << 20, "--count", 6]
        words += ["--stage", "none", "--out", "o", "--mpi"]
        done = self.launch(2, "prlimit", f"--fsize={10 << 20}", BINARY, *words, status=1)
        self.assertEqual(done.stderr.count("ringlane: rank 1: cannot write 'o'"), 1, done.stderr)
        self.assertEqual(list(self.folder.iterdir()), [])

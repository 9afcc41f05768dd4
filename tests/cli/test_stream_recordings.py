"""`ringlane stream` on files: real recordings, arrays, and JUNGFRAU's packets."""

import csv
import io
import struct
import subprocess

import numpy as np
from streaming import OUSTER, OUSTER_FRAMES, StreamTest, expectation, stage, takes_opencl


class RealRecordingsTest(StreamTest):
    def test_every_row_of_the_expected_values(self):
        table = self.data("streams/expected.tsv")
        rows = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
        self.assertGreaterEqual(len(rows), 10)
        for row in rows:
            with self.subTest(row["file"], size=row["payload_bytes"]):
                words, totals, counter = expectation(table.parent / row["file"], row, rows)
                result = self.stream(*words)
                self.assert_has(result, **totals)
                self.assertEqual(result["sources"][0].get("counter"), counter)

    def test_lidar_frames(self):
        source = ["--source", f"pcap:{self.data(OUSTER)}:7502"]
        result = self.stream(*source, *OUSTER_FRAMES, "--out", "sums.npy")
        self.assert_has(result, offered=192, completed=192, frames=3, incomplete_frames=0)
        self.assert_saved("sums.npy", np.array([23098234, 22975181, 23078075], np.uint64))
        self.assertEqual([line["frame_id"] for line in self.index("sums.npy")], [1795, 1796, 1797])

    def test_a_capture_that_is_cut_off_on_standard_input(self):
        self.write("cut.pcap", self.data(OUSTER).read_bytes()[:-100])
        with open(self.folder / "cut.pcap") as capture:
            running = self.start("--source", "pcap:-", stdin=capture)
        self.assert_has(running.finish(), offered=221, completed=221)
        self.assertRegex(running.said, "warning: .*truncated")

    def test_camera_frames_through_a_kernel(self):
        path = self.data("streams/spe_camera_5x128x128_u16.npy")
        frames = np.load(path)
        dark = np.median(frames, axis=0).astype(np.float32)
        self.save("dark.npy", dark)
        scale = stage("scale", "--grid", 8, "--block", 256, "--out-type", "float32:128x128")
        scale += ["--arg", "in:dark.npy", "--arg", "float32:0.5"]
        expected = (frames - dark) * np.float32(0.5)
        usual = "launch" if takes_opencl() else "resident"
        for options, taken in [([], usual), (["--independent", "--path", "launch"], "launch")]:
            result = self.stream("--source", f"file:{path}", *scale, *options, "--out", "out.npy")
            self.assert_saved("out.npy", expected)
            self.assertEqual(result["stages"][0]["path"], taken)


class FilesTest(StreamTest):
    def test_the_last_page_of_a_pipe_may_be_short(self):
        text = "0123456789" * 1000
        result = self.stream("--source", "file:-", "--stage", "none", "--out", "o.npy", input=text)
        self.assert_has(result, offered=3, completed=3, bytes=10000)
        self.assertEqual(self.load("o.npy").tobytes(), text.encode().ljust(3 * 4096, b"\0"))
        self.assertEqual([line["bytes"] for line in self.index("o.npy")], [4096, 4096, 1808])

    def test_several_files_follow_each_other_until_the_count(self):
        self.write("a:1", "abcde")
        self.write("b", "fghijk")
        sources = ["--source", "file:a:1", "--source", "file:/dev/null", "--source", "file:b"]
        self.stream(*sources, "--page-bytes", 2, "--count", 5, "--stage", "none", "--out", "o")
        self.assertEqual((self.folder / "o").read_text(), "abcdefghi")

    def test_an_empty_file(self):
        self.write("empty", "")
        self.assert_has(self.stream("--source", "file:empty", "--out", "o.npy"), offered=0)
        self.assert_saved("o.npy", np.zeros(0, np.uint64))

    def test_arrays_give_the_same_pages_however_they_were_saved(self):
        array = np.arange(60, dtype=np.uint16).reshape(3, 4, 5)
        for name, saved in [("ARRAY", array), ("f.npy", np.asfortranarray(array).astype(">u2"))]:
            with open(self.folder / name, "wb") as file:
                np.save(file, saved)
            self.stream("--source", f"file:{name}", "--stage", "none", "--out", "o.npy")
            self.assert_saved("o.npy", array)

    def test_a_truncated_array_is_refused(self):
        saved = io.BytesIO()
        np.save(saved, np.zeros((3, 100), np.uint8))
        self.write("cut.npy", saved.getvalue()[:-1])
        self.refused(["stream", "--source", "file:cut.npy", "--out", "o"], "cut.npy", "truncated")
        piped = self.start("--source", "file:-", "--out", "o", stdin=subprocess.PIPE)
        piped.process.stdin.write(saved.getvalue()[:-1])
        self.assertIsNone(piped.finish(status=2))
        self.assertIn("truncated", piped.said)
        self.assertFalse((self.folder / "o").exists())

    def test_the_index_names_each_frames_acquisition(self):
        scan = [(id, at, point) for point in range(10) for id in (2, 4, 6) for at in (0, 1)]
        self.write("scan", b"title" + b"".join(map(bytes, scan)))
        words = ["--source", "file:scan", "--skip-bytes", 5, "--packet-bytes", 3, "--id-step", 2]
        words += ["--frame-id", "0:1", "--packet-index", "1:1", "--packets-per-frame", 2]
        result = self.stream(*words, "--header-bytes", 2, "--stage", "none", "--out", "o.npy")
        self.assert_has(result, frames=30, missing=0, dropped={})
        points = np.repeat(np.arange(10, dtype=np.uint8), 3)
        self.assert_saved("o.npy", np.stack([points, points], axis=1))
        self.assertEqual([line["acquisition"] for line in self.index("o.npy")], points.tolist())

    def test_frames_reach_stages_and_the_index(self):
        arrivals = [(7, 1), (7, 2), (8, 2), (8, 0), (8, 1), (8, 0), (10, 0)]
        self.write("packets", b"".join(bytes([id, at, id + at, 0xEE]) for id, at in arrivals))
        words = ["--source", "file:packets", "--page-bytes", 4, "--header-bytes", 3]
        words += ["--frame-id", "0:1", "--packet-index", "1:1", "--packets-per-frame", 3]
        result = self.stream(*words, *stage("describe_frame", "--out-bytes", 24), "--out", "o.npy")
        self.assert_has(result, frames=3, incomplete_frames=2, dropped={"duplicate": 1}, missing=6)
        self.assert_saved("o.npy", np.array([[7, 8, 1], [8, 8, 0], [10, 10, 6]], np.uint64))
        self.assertEqual(
            [(f["row"], f["frame_id"], f["missing"], f["header"]) for f in self.index("o.npy")],
            [(0, 7, [0], "070108"), (1, 8, [], "080008"), (2, 10, [1, 2], "0a000a")],
        )


class JungfrauTest(StreamTest):
    WORDS = ("--stage", "jungfrau", "--pedestal", "p.npy", "--gain", "g.npy")

    def setUp(self):
        super().setUp()
        self.random = np.random.default_rng(4)
        self.raw = self.random.integers(0, 1 << 16, (3, 512, 1024), dtype=np.uint16)
        self.raw[1] = self.raw[1] % 3000
        pedestal = self.random.uniform(1000, 15000, (3, 512, 1024)).astype(np.float32)
        gain = self.random.uniform(0.9, 1.1, (3, 512, 1024)) * [[[40]], [[-1.5]], [[-0.1]]]
        self.save("p.npy", pedestal)
        self.save("g.npy", gain)
        adc, code = (self.raw & 0x3FFF).astype(np.float64), self.raw >> 14
        energies = [(adc - pedestal[table]) / gain[table] for table in range(3)]
        self.expected = np.select([code == 0, code == 1, code == 3], energies, np.nan)

    def packet(self, frame, number):
        header = struct.pack("<QIIQQHHHHIHBB", 100 + frame, 0, number, *[0] * 8, 3, 2)
        return header + self.raw[frame].reshape(128, -1)[number].tobytes()

    def assert_corrected(self, expected):
        got = self.load("o.npy")
        self.assertEqual((got.dtype, got.shape), (np.float32, expected.shape))
        np.testing.assert_allclose(got, expected, rtol=1e-6, equal_nan=True)

    def test_packets_of_a_bad_network_match_numpy(self):
        order = [(frame, number) for frame in range(3) for number in range(128)][5:]
        order.remove((2, 64))
        order.insert(300, order.pop(50))
        order.insert(200, order[190])
        order[130:180] = self.random.permutation(order[130:180]).tolist()
        self.write("packets", b"".join(self.packet(*place) for place in order))
        result = self.stream("--source", "file:packets", *self.WORDS, "--out", "o.npy")
        self.assert_has(result, completed=378, dropped={"duplicate": 1}, incomplete_frames=2)
        self.expected[0, :20] = self.expected[2, 256:260] = np.nan
        self.assert_corrected(self.expected)
        self.assertEqual([f["missing"] for f in self.index("o.npy")], [[0, 1, 2, 3, 4], [], [64]])

    def test_whole_frames_and_a_veto(self):
        self.save("frames.npy", self.raw)
        hits = (self.expected > 1000).sum(axis=(1, 2))
        self.assertTrue(hits[1] < 1000 < min(hits[0], hits[2]))
        veto = ["--stage", "veto", "--threshold", 1000, "--min-pixels", 1000]
        result = self.stream("--source", "file:frames.npy", *self.WORDS, *veto, "--out", "o.npy")
        self.assert_has(result, completed=3, frames=3, rejected=1)
        self.assert_corrected(self.expected[[0, 2]])
        self.assertEqual([line.get("row") for line in self.index("o.npy")], [0, None, 1])

    def test_a_receivers_raw_file_has_a_header_before_each_frame(self):
        self.write("run.raw", b"".join(bytes([n]) * 112 + self.raw[n].tobytes() for n in range(3)))
        words = ["--source", "file:run.raw", *self.WORDS, "--whole-frames", "--out", "o.npy"]
        self.refused(["stream", *words], "no whole number of frames", "336", "--header-bytes")
        self.stream(*words, "--header-bytes", 112)
        self.assert_corrected(self.expected)
        self.assertEqual(self.index("o.npy")[2]["header"], "02" * 112)

    def test_two_interfaces_feed_one_frame(self):
        sources = ["--source", "udp://:0"] * 2
        running = self.start(
            *sources,
            *self.WORDS,
            "--split-frames",
            "--frame-timeout",
            0,
            "--out",
            "o.npy",
            "--count",
            128,
        )
        halves = running.sender(), running.sender()
        for number in range(128):
            packet = bytearray(self.packet(0, number))
            packet[12] %= 64
            halves[number // 64].send(packet)
        result = running.finish()
        if result["dropped"]["socket"] and result["sources"][0]["socket_buffer_bytes"] < 1 << 20:
            self.skipTest("net.core.rmem_max is too small for half a frame")
        self.assert_corrected(self.expected[:1])

    def test_what_is_no_module_is_refused(self):
        self.save("small.npy", self.raw[:, :128])
        self.save("floats.npy", np.zeros((1, 512, 512), np.float32))
        self.refused(["stream", "--source", "file:small.npy", *self.WORDS], "neither packets")
        self.refused(["stream", "--source", "file:floats.npy", *self.WORDS], "uint16", "float32")
        self.save("g.npy", np.ones((512, 1024)))
        self.refused(["stream", "--source", "emulator", *self.WORDS], "--gain", "3 x 512 x 1024")

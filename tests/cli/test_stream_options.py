"""`ringlane stream`: its stages, its outputs, and what it refuses."""

import json
import re
import resource

import numpy as np
from streaming import StreamTest, stage, stages, takes_opencl
from support import ROOT

PAGES = np.arange(40 * 16).reshape(40, 16).astype(np.uint8) // 2
SOURCE = ("--source", "file:pages.npy")


class PagesTest(StreamTest):
    def setUp(self):
        super().setUp()
        self.save("pages.npy", PAGES)


class StagesTest(PagesTest):
    def test_each_stage_has_the_options_that_follow_it_and_state_lasts(self):
        first = stage("increment", "--out-bytes", 16, "--block", 8, "--independent")
        second = stage("tally", "--out-bytes", 24, "--arg", "out:total.npy:uint64:1")
        result = self.stream(*SOURCE, *first, *second, "--stage", "checksum", "--out", "o.npy")
        totals = np.cumsum(PAGES[:, 0] + 1)
        expected = np.stack([np.arange(40), np.full(40, 16), totals], axis=1).astype(np.uint64)
        self.assert_saved("o.npy", expected)
        self.assert_saved("total.npy", expected[-1:, 2])
        self.assertEqual(result["byte_sum"], expected.view(np.uint8).sum())

    def test_an_observers_output_is_recorded_after_anothers(self):
        observer = stage("tally", "--observer", "--out-bytes", 24, "--arg", "out:t.npy:uint64:1")
        first = stage("increment", "--out-bytes", 16)
        self.stream(*SOURCE, *first, *observer, "--stage", "checksum", "--out", "o.npy")
        self.assertEqual(self.load("o.npy")[:, :2].tolist(), [[page, 16] for page in range(40)])

    def test_an_overrun_of_out_is_a_warning_and_spoils_no_row(self):
        words = ["stream", *SOURCE, *stage("increment", "--out-bytes", 5), "--out", "o.npy"]
        self.assertIn("wrote outside this array", self.command(*words).stderr)
        self.assert_saved("o.npy", PAGES[:, :5] + 1)

    def test_a_stage_takes_local_memory(self):
        if not takes_opencl():
            self.skipTest("needs Capabilities::opencl_source")
        reverse = stage("reverse", "--block", 16, "--out-bytes", 16, "--arg", "local:16")
        self.stream(*SOURCE, *reverse, "--out", "o.npy")
        self.assert_saved("o.npy", PAGES[:, ::-1])

    def test_files_in_a_row_share_their_options(self):
        twice = stage("increment") + stage("increment", "--out-bytes", 16)
        self.stream(*SOURCE, *twice, "--ring-memory", "device", "--out", "o", "--no-index")
        self.assertEqual((self.folder / "o").read_bytes(), (PAGES + 2).tobytes())
        self.assertFalse((self.folder / "o.index.jsonl").exists())

    def test_a_veto_keeps_the_pages_that_pass(self):
        veto = ["--stage", "veto", "--threshold", 100, "--min-pixels", 9]
        result = self.stream(*SOURCE, *veto, "--unordered", "--out", "o.npy")
        kept = (PAGES > 100).sum(axis=1) >= 9
        self.assert_has(result, completed=40, rejected=(~kept).sum())
        order = [line["sequence"] for line in self.index("o.npy") if not line["rejected"]]
        self.assertEqual(sorted(order), np.flatnonzero(kept).tolist())
        self.assert_saved("o.npy", PAGES[order])

    def test_people_get_totals_and_a_histogram_and_a_trace_has_each_page(self):
        text = self.command("stream", *SOURCE, "--trace", "t.json").stdout
        self.assertRegex(text, rf"offered +40\ncompleted +40\n(.*\n)*byte sum +{PAGES.sum()}\n")
        self.assertRegex(text, r"latency +p50 .*, p99 .*, p99.99 .*, max .*\n.* to .*\d+  #+")
        events = json.loads((self.folder / "t.json").read_text())["traceEvents"]
        self.assertEqual(sum(e["ph"] == "X" and "checksum" in e["name"] for e in events), 40)

    def test_the_manual_names_every_option(self):
        options = set(re.findall(r"--[a-z-]+", self.command("stream", "--help").stdout))
        manual = set(re.findall(r"--[a-z-]+", (ROOT / "docs/cli.md").read_text()))
        self.assertEqual(options - manual, {"--define", "--include", "--compiler-option"})


class RefusalsTest(PagesTest):
    def test_bad_usage(self):
        frames = ["--frame-id", "0:1", "--packet-index", "1:1", "--packets-per-frame"]
        for words, *causes in [
            ([], "--source"),
            (["--source", "pages.npy"], "file:PATH", "emulator"),
            (["--source", "file:absent"], "absent"),
            (["--source", "file:."], "directory"),
            (["--source", "shm:never-made", "--wait", "1ms"], "no producer"),
            (["--source", "pci:pages.npy"], "--bus-address", "--emulate"),
            (["--source", "emulator", "--bar-address", 4096, "--device", "cpu"], "bus_memory"),
            (["--source", "emulator", "--page-bytes", 6], "32-bit"),
            (["--source", "emulator", "--register", "go=4"], "free_page"),
            (["--source", "emulator", "--counter", "0:4"], "--counter", "applies only"),
            ([*SOURCE, "--source", "emulator"], "only source"),
            ([*SOURCE, "--rate", 5], "--rate", "emulator"),
            ([*SOURCE, "--grid", 5], "--grid", "--stage FILE"),
            ([*SOURCE, "--header-bytes", 5], "--frame-id"),
            ([*SOURCE, "--sender", "127.0.0.1"], "--sender", "udp://"),
            ([*SOURCE, "--overwrite"], "--overwrite", "--out"),
            ([*SOURCE, "--out", "o.fits"], "FITS"),
            ([*SOURCE, "--out", "tcp://127.0.0.1:0"], "zmq+tcp://"),
            ([*SOURCE, "--count", 1, "--count", 2], "twice"),
            ([*SOURCE, "--count", -1], "whole number"),
            ([*SOURCE, "--pages", 0], "--pages"),
            ([*SOURCE, "--page-bytes", 1 << 31], "--page-bytes"),
            ([*SOURCE, "--overflow", "wait"], "block, drop or newest"),
            ([*SOURCE, "--counter", "0:9"], "--counter", "1 to 8"),
            ([*SOURCE, "--deadline", "5min"], "--deadline"),
            ([*SOURCE, "--cores", "3-1"], "--cores"),
            ([*SOURCE, "--reply", "word:pages.npy:4096"], "ends at 4104"),
            ([*SOURCE, "--frame-id", "0:1"], "--packet-index"),
            ([*SOURCE, *frames, 300], "cannot number"),
            ([*SOURCE, "--stage", "chksum"], "checksum", "no file"),
            ([*SOURCE, "--stage", "jungfrau"], "--pedestal"),
            ([*SOURCE, "--stage", "veto"], "--threshold"),
            ([*SOURCE, *stage("tally", "--out-type", "int32:3", "--out-bytes", 8)], "12 bytes"),
            ([*SOURCE, "--out", "absent/o"], "absent/o"),
            ([*SOURCE, "--out", "./pages.npy"], "replace"),
            ([*SOURCE, *stage("tally", "--arg", "out:o:uint64:1"), "--out", "o"], "replace"),
            ([*SOURCE, "--out", "o", "--index", "o"], "replace"),
        ]:
            with self.subTest(words):
                self.refused(["stream", *words], *causes)

    def test_types_that_do_not_suit(self):
        self.save("dark.npy", np.zeros(8, np.float32))
        scale = stage("scale", "--arg", "in:dark.npy", "--arg", "float32:1", "--out-type")
        self.refused(["stream", *SOURCE, *scale, "float32:8"], "uint8", "uint16", "--reinterpret")
        self.stream(*SOURCE, *scale, "float32:8", "--reinterpret")
        self.save("pages.npy", PAGES.view(np.uint16))
        self.refused(["stream", *SOURCE, *scale, "float64:8"], "output is float64", "float32")

    def test_kernels_that_do_not_suit(self):
        self.refused(["stream", *SOURCE, "--stage", stages()], f"{stages().name}:NAME", "tally")
        self.refused(["stream", *SOURCE, *stage("no_stage")], "no stage", "sequence")
        self.refused(["stream", *SOURCE, *stage("tally")], "takes 1")
        self.refused(["stream", *SOURCE, *stage("increment"), "--out", "o"], "--out-bytes")


class FailuresTest(PagesTest):
    def test_a_full_disk_is_an_error_and_leaves_the_old_file(self):
        self.write("o", "old")
        words = ["stream", "--source", "emulator", "--stage", "none", "--out"]
        self.command(*words, "/dev/null", "--count", 1)  # Compiles while there is room.

        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, 1 << 22))

        self.refused([*words, "o"], "cannot write 'o'", status=1, preexec_fn=limit)
        self.assertEqual((self.folder / "o").read_text(), "old")
        self.refused(["stream", *SOURCE, "--out", "/dev/full"], "No space", status=1)

    def test_a_stage_that_traps(self):
        if takes_opencl():
            self.skipTest("OpenCL C cannot trap")
        words = ["stream", *SOURCE, *stage("traps", "--out-bytes", 1), "--out", "o"]
        self.refused(words, "traps", status=1)

    def test_a_stage_that_does_not_end(self):
        words = ["stream", *SOURCE, *stage("dawdles", "--out-bytes", 1), "--out", "o"]
        self.refused([*words, "--timeout", "200ms", "--count", 3], "--timeout", status=1)

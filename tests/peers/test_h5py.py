"""HDF5 recordings and sources, with h5py at the other end."""

import resource
import signal
import struct
import time

import h5py
import numpy as np
from streaming import PATIENCE, StreamTest, emulated, eventually


class Hdf5Test(StreamTest):
    def setUp(self):
        super().setUp()
        self.write("probe.h5", "")
        self.need(f"file:{self.folder}/probe.h5", "libhdf5-dev")

    def open(self, name, mode="r", **options):
        return h5py.File(self.folder / name, mode, **options)

    def assert_emulated(self, name, words):
        """It opens as it is, and has whole rows and their index. Returns how many."""
        with self.open(name) as file:
            rows, index = file["data"][:], file["index"][:]
        np.testing.assert_array_equal(rows, emulated(len(rows), words), strict=True)
        self.assertLessEqual(len(index), len(rows))
        np.testing.assert_array_equal(index["row"], np.arange(len(index)))
        self.assertLessEqual(len(self.index(name)), len(index))
        return len(rows)


class RecordingTest(Hdf5Test):
    def test_frames_are_read_while_they_are_written(self):
        words = ["--frame-id", "0:1", "--packet-index", "1:1", "--packets-per-frame", 2]
        words += ["--header-bytes", 2, "--frame-timeout", "50ms", "--stage", "none"]
        running = self.start("--source", "udp://:0", *words, "--out", "a.h5")
        sender = running.sender()
        with self.open("a.h5") as empty:
            self.assertEqual(len(empty["data"]), 0)
        with running.stopped():  # So that the frame cannot time out between its packets.
            sender.send(b"\1\0ab")
            sender.send(b"\1\1cd")
        self.assertTrue(eventually(lambda: self.index("a.h5")))
        with self.open("a.h5", swmr=True) as file:
            data, index = file["data"], file["index"]
            self.assertEqual(data[:].tobytes(), b"abcd")
            sender.send(b"\1\1ef")
            self.assertTrue(eventually(lambda: index.refresh() or len(index) == 2))
            data.refresh()
            self.assertEqual(data[1].tobytes(), b"\0\0ef")
            self.assertIsNotNone(data.chunks)
            self.assertEqual(index["acquisition"].tolist(), [0, 1])
            self.assertEqual(index["missing"].tolist(), [[False, False], [True, False]])
            self.assertEqual(index["header"].tolist(), [[1, 0], [1, 1]])
            self.assertLess(abs(index["arrival_ns"][1] / 1e9 - time.time()), PATIENCE)
        with self.assertRaises(OSError):
            self.open("a.h5", "r+")
        self.assertEqual(running.interrupt()["outputs"], ["a.h5", "a.h5.index.jsonl"])
        with self.open("a.h5", "r+") as file:
            self.assertEqual((file["data"].shape, file.attrs["ringlane_version"]), ((2, 4), 1))

    def test_a_kill_at_full_speed_needs_no_repair(self):
        words = ["--source", "emulator", "--rate", 1e9, "--stage", "none", "--overwrite"]
        for attempt, page_words in enumerate([16, 1024, 65536]):
            name = f"{attempt}.h5"
            running = self.start(*words, "--page-bytes", 4 * page_words, "--out", name)
            index = self.folder / f"{name}.index.jsonl"
            self.assertTrue(eventually(lambda file=index: file.exists() and file.stat().st_size))
            running.process.kill()
            running.finish(status=-signal.SIGKILL)
            self.assertGreater(self.assert_emulated(name, page_words), 0)

    def test_a_full_disk_keeps_the_rows_so_far(self):
        words = ["--source", "emulator", "--rate", 1e9, "--stage", "none", "--out"]
        self.stream(*words, "/dev/null", "--count", 1)  # Compiles while there is room.

        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20,) * 2)

        running = self.start(*words, "a.h5", preexec_fn=limit)
        running.finish(status=1)
        rows = self.assert_emulated("a.h5", 1024)
        self.assertGreater(rows, 800)
        self.assertIn(f"first {rows} rows", running.said)

    def test_a_job_that_fails_leaves_nothing(self):
        self.write("cut", struct.pack("<IHH4I4I", 0xA1B2C3D4, 2, 4, 0, 0, 0, 1, *[1 << 30] * 4))
        self.refused(["stream", "--source", "pcap:cut", "--out", "a.h5"], "record")


class SourceTest(Hdf5Test):
    def test_every_type_and_layout_gives_the_same_pages_and_is_written_back(self):
        array = np.arange(7 * 6 * 5).reshape(7, 6, 5) % 50
        cases = {
            ">u2": {},
            "i1": {"chunks": (3, 2, 5), "compression": "gzip", "shuffle": True},
            ">f2": {"maxshape": (None, 6, 5)},
            "f8": {},
            "c8": {},
            "?": {},
        }
        with self.open("in.h5", "w", userblock_size=512) as file:
            for dtype, options in cases.items():
                file.create_dataset(f"entry/{dtype}", data=array.astype(dtype), **options)
        for dtype in cases:
            with self.subTest(dtype):
                source = f"file:in.h5:/entry/{dtype}"
                self.stream("--source", source, "--stage", "none", "--out", "out.h5")
                with self.open("out.h5") as file:
                    expected = array.astype(np.dtype(dtype).newbyteorder("="))
                    np.testing.assert_array_equal(file["data"][:], expected, strict=True)

    def test_a_large_dataset_is_cut_at_any_size(self):
        array = np.random.default_rng(1).integers(0, 256, (50, 100_003), np.uint8)
        with self.open("unnamed", "w") as file:
            file["a/frames"], file["a/title"], file["a/exposure"] = array, "dark", 0.5
        for size in [], ["--page-bytes", 777_777]:
            self.stream("--source", "file:unnamed", *size, "--stage", "none", "--out", "o")
            self.assertEqual((self.folder / "o").read_bytes(), array.tobytes())

    def test_what_cannot_be_read_is_named(self):
        with self.open("in.h5", "w") as file:
            file["dark"], file["flat"], file["title"] = np.ones(4), np.ones(4), "text"
            file.create_dataset("packed", data=np.zeros((2, 999)), compression="lzf")
        self.write("cut.h5", (self.folder / "in.h5").read_bytes()[:-9])
        for source, *causes in [
            ("in.h5", "3 arrays", "/dark, /flat", "file:in.h5:DATASET"),
            ("in.h5:title", "no array of numbers at 'title'", "/dark"),
            ("in.h5:packed", "lzf", "HDF5_PLUGIN_PATH"),
            ("cut.h5", "truncated"),
            ("probe.h5", "as HDF5"),
        ]:
            with self.subTest(source):
                self.refused(["stream", "--source", f"file:{source}"], *causes)
        self.refused(["stream", "--source", "file:in.h5:dark", "--out", "in.h5"], "replace")

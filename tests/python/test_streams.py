"""Pipelines."""

import itertools
import socket
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from support import DeviceTest

from ringlane import stream

PAGES = np.arange(50 * 6, dtype=np.float32).reshape(50, 2, 3)


class Streams(DeviceTest):
    def pipeline(self, *before, **options):
        self.offset = self.device.upload(np.float32([1]))
        stage = stream.Stage(self.scale, 2, self.offset, shape=(2, 3), dtype="f4", block=32)
        return self.enterContext(stream.Pipeline(self.device, [*before, stage], **options))

    def path(self, name):
        return Path(self.enterContext(tempfile.TemporaryDirectory()), name)

    def test_pages_come_in_either_byte_order(self):
        self.assert_equal(list(self.pipeline(source=PAGES.astype(">f4"))), 2 * PAGES + 1)

    def test_types_are_checked_unless_the_page_is_bytes_or_the_stage_reinterprets(self):
        kernel = self.device.compile("""
            __global__ void copy(const float* page, unsigned long, unsigned long, float* out) {
              out[threadIdx.x] = page[threadIdx.x];
            }""").kernel("copy")

        def pipeline(source=None, **options):
            stage = stream.Stage(kernel, shape=6, block=6, **{"dtype": "f4", **options})
            return self.enterContext(stream.Pipeline(self.device, stage, source=source))

        with self.refused("page is float64.*takes float32"):
            pipeline(PAGES.astype(float))
        with self.refused("output is int32"):
            pipeline(dtype="i4")
        with self.refused("page is int32"):
            pipeline().write(PAGES[0].view(np.int32))
        self.assert_equal(list(pipeline([PAGES[1].tobytes()])), [PAGES[1].ravel()])
        as_integers = PAGES.view("i4").reshape(-1, 6)
        self.assert_equal(list(pipeline(as_integers, dtype="i4", reinterpret=True)), as_integers)

    def test_an_overrun_of_out_is_a_warning(self):
        stage = stream.Stage(self.scale, 1, self.device.upload(np.float32([0])), shape=4, block=32)
        with (
            self.assertWarnsRegex(stream.StreamWarning, "wrote outside"),
            stream.Pipeline(self.device, stage, source=PAGES, pages=2) as pipeline,
        ):
            self.assert_equal([row.view("f4")[0] for row in pipeline], PAGES[:, 0, 0])

    def test_a_frame_tells_what_it_lacks_and_a_source_warns(self):
        path = self.path("packets")
        path.write_bytes(b"\7\1ab" + b"\7\1cd" + b"cut")
        layout = stream.FrameLayout("0:1", "1:1", packets=2, header_bytes=2, packet_bytes=4)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            source = stream.open_packets(path, frames=layout)
            with stream.Pipeline(self.device, [], source=source) as pipeline:
                first, second = pipeline.results()
        self.assertIn("no whole number", str(caught[0].message))
        self.assertEqual((caught[0].category, caught[0].filename), (stream.StreamWarning, __file__))
        self.assertEqual((first.missing, first.header, first.acquisition), ((0,), b"\7\1", 0))
        self.assertEqual((second.array.tobytes(), second.acquisition), (b"\0\0cd", 1))
        self.assertLess(abs(first.arrival_ns / 1e9 - time.time()), 600)

    def test_replies(self):
        receiver = self.enterContext(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        checksum = stream.checksum(self.device)
        for replies in True, f"udp://127.0.0.1:{receiver.getsockname()[1]}":
            with stream.Pipeline(self.device, checksum, source=[b"\1\2"], replies=replies) as one:
                self.assertEqual([result.reply for result in one.results()], [3])
            self.assertEqual(one.statistics().reply_latency.count, 1)
        self.assertEqual(receiver.recv(99)[16], 3)

    def test_recording(self):
        path = self.path("rows.npy")
        for _ in range(2):  # An array can be had again, so its recording may be replaced.
            with self.pipeline(source=PAGES, out=path) as pipeline:
                pipeline.outputs.append("a copy")
                self.assertNotIn("a copy", pipeline.outputs)
                pipeline.wait()
        self.assertEqual(pipeline.outputs, [str(path), f"{path}.index.jsonl"])
        np.testing.assert_array_equal(np.load(path), 2 * PAGES + 1, strict=True)
        with self.refused("there already"):
            self.pipeline(source=iter(PAGES), out=path)
        out = stream.Recording(path, index=False, overwrite=True)
        with stream.Pipeline(self.device, [], source=iter(PAGES), out=out) as pipeline:
            pipeline.wait()
        np.testing.assert_array_equal(np.load(path), PAGES, strict=True)

    def test_a_camera_that_fails_keeps_a_live_recording_and_no_other(self):
        def camera():
            yield from PAGES[:3]
            raise OSError("unplugged")

        for live in False, True:
            path = self.path("rows.npy")
            with self.refused("unplugged", OSError):
                self.pipeline(source=camera(), out=stream.Recording(path, live=live)).wait()
            self.assertEqual(path.exists(), live)
        self.assert_equal(np.load(path), 2 * PAGES[:3] + 1)

    def test_a_viewer_reads_the_latest_page(self):
        pipeline = self.pipeline(page_bytes=24, overflow="newest")
        results = pipeline.results()
        for page in PAGES:
            pipeline.write(page)
        self.assertEqual([next(results).sequence for _ in range(2)], [0, 49])
        self.assertEqual(pipeline.statistics().dropped["ring_full"], 48)

    def test_a_ring_that_others_fill_gives_its_pages(self):
        with stream.Pipeline(self.device, [], source=stream.open_emulator(8), count=2) as pipeline:
            self.assert_equal([page.view("u4") for page in pipeline], [[0, 1], [2, 3]])

    def test_an_iterable_feeds_a_ring_smaller_than_it(self):
        pipeline = self.pipeline(source=PAGES, pages=4, backlog=2)
        np.testing.assert_array_equal(np.array(list(pipeline)), 2 * PAGES + 1, strict=True)
        pipeline.close()
        totals = pipeline.statistics()
        self.assertEqual((totals.offered, totals.completed, totals.latency.count), (50, 50, 50))
        self.assertLessEqual(totals.latency.percentile(50), totals.latency.max)

    def test_writing_and_new_constants(self):
        pipeline = self.pipeline(page_bytes=24)
        results = pipeline.results()
        self.assertTrue(pipeline.write(PAGES[1].T, frame_id=7))
        first = next(results)
        self.assertEqual((first.sequence, first.frame_id, first.nbytes), (0, 7, 24))
        self.assert_equal(first.array.ravel(), 2 * PAGES[1].T.ravel() + 1)
        pipeline.set_constants(0, 0.1, self.offset)
        pipeline.write(PAGES[1])
        second = next(results)
        self.assertEqual(second.revision, 1)
        np.testing.assert_allclose(second.array, 0.1 * PAGES[1] + 1, rtol=1e-6)
        with self.refused("25 bytes"):
            pipeline.write(bytes(25))
        pipeline.stop()
        self.assertFalse(pipeline.write(PAGES[0]))
        self.assertEqual(list(results), [])

    def test_drops_are_counted(self):
        pipeline = self.pipeline(page_bytes=24, pages=2, backlog=1, overflow="drop")
        published = sum(pipeline.write(page) for page in PAGES)
        pipeline.stop()
        self.assertEqual(len(list(pipeline)), published)
        self.assertEqual(pipeline.statistics().dropped["ring_full"], 50 - published)
        self.assertLess(published, 50)

    def test_a_producers_exception_follows_its_pages(self):
        def camera():
            yield from PAGES[:3]
            raise OSError("unplugged")

        seen = []
        with self.refused("unplugged", OSError):
            seen.extend(self.pipeline(source=camera()))
        self.assertEqual(len(seen), 3)

    def test_leaving_early_stops_an_endless_source(self):
        pipeline = self.pipeline(source=itertools.cycle(PAGES), pages=4, backlog=1)
        self.assert_equal(next(iter(pipeline)), 2 * PAGES[0] + 1)
        pipeline.close()
        with self.refused("closed"):
            pipeline.write(PAGES[0])

    def test_a_file_through_built_in_stages(self):
        path = self.path("pages.npy")
        np.save(path, PAGES)
        checksum = stream.checksum(self.device)
        veto = stream.veto(self.device, (2, 3), np.float32, threshold=200, min_pixels=6)
        results = list(self.pipeline(checksum, veto, source=stream.open_packets(path)).results())
        sums = [result.observations[0] for result in results]
        self.assert_equal(sums, PAGES.view(np.uint8).sum(axis=(1, 2)))
        kept = [result.array for result in results if result.array is not None]
        self.assert_equal(kept, 2 * PAGES[34:] + 1)

    def test_udp_packets_make_frames(self):
        layout = stream.FrameLayout(
            "0:1", "1:1", packets=2, header_bytes=2, packet_bytes=14, timeout=60
        )
        source = stream.open_packets("udp://127.0.0.1:0", frames=layout)
        pipeline = self.pipeline(source=source, count=2)
        host, port = source.listening[0].split(":")
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for index in 1, 0:
                sender.sendto(bytes([5, index]) + PAGES[1, index].tobytes(), (host, int(port)))
        (result,) = pipeline.results()
        self.assertEqual(result.frame_id, 5)
        self.assert_equal(result.array, 2 * PAGES[1] + 1)

    def test_the_emulator(self):
        source = stream.open_emulator(page_bytes=8)
        with stream.Pipeline(
            self.device, stream.checksum(self.device), source=source, count=5
        ) as p:
            self.assert_equal(list(p), [1, 5, 9, 13, 17])
            self.assertEqual(p.wait().completed, 5)

    def test_jungfrau(self):
        tables = np.full((3, 512, 1024), 2, np.float32)
        stage = stream.jungfrau(self.device, tables, 2 * tables)
        frame = np.full((512, 1024), 10, np.uint16)
        with stream.Pipeline(self.device, stage, source=[frame], pages=2) as pipeline:
            self.assert_equal(list(pipeline), np.full((1, 512, 1024), 2))

    def test_bad_constants_are_refused(self):
        with self.refused("'offset'.*int32"):
            stream.Pipeline(self.device, stream.Stage(self.scale, 2, self.counter))

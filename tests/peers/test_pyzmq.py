"""ZeroMQ sources and outputs, with pyzmq at the other end, on loopback."""

import json
import os
import time

import numpy as np
import zmq
from streaming import PATIENCE, StreamTest, emulated


class ZeromqTest(StreamTest):
    def setUp(self):
        super().setUp()
        self.need("zmq+tcp://127.0.0.1", "libzmq3-dev")
        self.context = self.enterContext(zmq.Context())

    def socket(self, kind, **options):
        made = self.enterContext(self.context.socket(kind))
        made.linger, made.rcvtimeo, made.sndtimeo = 0, 1000 * PATIENCE, 1000 * PATIENCE
        for name, value in options.items():
            setattr(made, name, value)
        return made

    def bound(self, kind):
        peer = self.socket(kind)
        return peer, f"zmq+tcp://127.0.0.1:{peer.bind_to_random_port('tcp://127.0.0.1')}"


class SourceTest(ZeromqTest):
    def test_parts_are_joined_if_asked(self):
        peer, source = self.bound(zmq.PUSH)
        words = ["--part", "all", "--stage", "none", "--out", "o", "--count", 5]
        running = self.start("--source", source, *words)
        large = os.urandom(1 << 20)
        for parts in [[b"one"], [b""], [large, b"!"], [b"head", b"", b"body"], [large]]:
            peer.send_multipart(parts)
        self.assert_has(running.finish(), offered=5, dropped={"too_large": 1})
        self.assertEqual((self.folder / "o").read_bytes(), b"oneheadbody" + large)
        self.assertEqual([line["sequence"] for line in self.index("o")], [0, 1, 3, 4])

    def test_a_part_is_picked_and_messages_that_lack_it_are_counted(self):
        peer, source = self.bound(zmq.PUSH)
        veto = ["--stage", "veto", "--pixel", "uint16", "--threshold", 100, "--min-pixels", 10]
        running = self.start("--source", source, "--part", 2, *veto, "--count", 4)
        text = json.dumps({"htype": "dimage-1.0", "padding": "x" * 99}).encode()
        for parts in [[text, text, bytes(128), text]] * 3 + [[text]]:
            peer.send_multipart(parts)
        self.assert_has(running.finish(), rejected=3, bytes=384, dropped={"filtered": 1})
        self.assertIn("no part 2", running.said)

    def test_parts_are_never_joined_silently(self):
        for before, status in ([], 2), ([[b"whole"]], 0):
            peer, source = self.bound(zmq.PUSH)
            running = self.start("--source", source, "--count", 2)
            for parts in [*before, [b"{}", bytes(128)]]:
                peer.send_multipart(parts)
            self.assert_has(running.finish(status), completed=len(before))
            self.assertRegex(running.said, "2 parts, of 2, 128 bytes.*--part")

    def test_subscribe(self):
        peer, source = self.bound(zmq.XPUB)
        running = self.start("--source", source, "--subscribe", "a", "--count", 2)
        self.assertEqual(peer.recv(), b"\x01a")
        for message in (b"a1", b"b2", b"a3"):
            peer.send(message)
        self.assert_has(running.finish(), completed=2, byte_sum=sum(b"a1a3"))


class OutputTest(ZeromqTest):
    WORDS = ("--source", "emulator", "--stage", "none", "--out", "zmq+tcp://127.0.0.1:0")

    def reader_of(self, running, **options):
        peer = self.socket(zmq.PULL, **options)
        peer.connect("tcp://" + running.wait_for("pushing on "))
        return peer

    def test_a_slow_reader_gets_every_row(self):
        pages = 6000
        running = self.start(*self.WORDS, "--page-bytes", 1024, "--count", pages)
        peer = self.reader_of(running, rcvhwm=1, rcvbuf=4096)
        rows = []
        for page in range(pages):
            rows.append(peer.recv())
            time.sleep(0.1 if page % 500 == 0 else 0)
        self.assertEqual(b"".join(rows), emulated(pages, 256).tobytes())
        self.assert_has(running.finish(), completed=pages)

    def test_a_viewer_gets_the_last_row_and_holds_nothing_up(self):
        running = self.start(*self.WORDS, "--overflow", "newest", "--rate", 2000)
        peer = self.reader_of(running, conflate=1)
        first = np.frombuffer(peer.recv(), np.uint32)[0] // 1024
        result = running.interrupt()
        last = first
        while last != result["offered"] - 1:
            last = np.frombuffer(peer.recv(), np.uint32)[0] // 1024
        self.assertGreaterEqual(last, first)

    def test_one_command_feeds_another(self):
        first = self.start(*self.WORDS, "--count", 50)
        source = "zmq+tcp://" + first.wait_for("pushing on ")
        words = ["--page-bytes", 4096, "--count", 50, "--stage", "none", "--out", "o.npy"]
        self.stream("--source", source, *words)
        first.finish()
        self.assert_saved("o.npy", emulated(50))

"""`ringlane stream` on sources that do not end by themselves. Sockets are on loopback."""

import fcntl
import json
import mmap
import os
import pty
import select
import signal
import socket
import struct
import subprocess
import time

import numpy as np
from streaming import PATIENCE, StreamTest, emulated, eventually, stage
from support import device


class UdpTest(StreamTest):
    def test_gnu_radio_with_a_gap_and_ctrl_c(self):
        running = self.start("--source", "udp://:0", "--counter", "0:8", "--out", "sums.npy")
        sender = running.sender()
        samples = np.arange(183, dtype=np.complex64).tobytes()
        sent = [struct.pack("<Q", number) + samples for number in (1, 2, 3, 6, 7)] + [b""] * 3
        for datagram in sent:
            sender.send(datagram)
        self.assertTrue(eventually(lambda: len(self.index("sums.npy")) == len(sent)))
        result = running.interrupt()
        self.assert_has(result, offered=8, completed=8, missing=2, bytes=5 * 1472)
        self.assertGreater(result["sources"][0]["socket_buffer_bytes"], 0)
        self.assert_saved("sums.npy", np.array(list(map(sum, sent)), np.uint64))

    def test_replies_by_udp_and_to_a_word(self):
        receiver = self.enterContext(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(PATIENCE)
        word = self.enterContext(open(os.memfd_create("word"), "r+b", buffering=0))
        word.truncate(8192)
        replies = ["--reply", f"udp://127.0.0.1:{receiver.getsockname()[1]}", "--deadline", "1ns"]
        replies += ["--reply", f"word:/dev/fd/{word.fileno()}:0x1008:4"]
        veto = ["--stage", "veto", "--pixel", "uint8", "--threshold", 9]
        running = self.start("--source", "udp://:0", *veto, *replies, pass_fds=[word.fileno()])
        sender = running.sender()
        for sequence, (pixel, reply) in enumerate([(10, 3), (9, 4), (200, 7)]):
            sender.send(bytes([0, pixel]))
            self.assertEqual(struct.unpack("<IIQQ", receiver.recv(99)), (1, 0, sequence, reply))
            self.assertEqual(os.pread(word.fileno(), 8, 0x1008), struct.pack("<Q", reply))
        result = running.interrupt(signal.SIGTERM)
        self.assert_has(result, rejected=1, replies=3, missed_deadlines=3)
        self.assertGreater(result["reply_us"]["p50"], 0)

    def test_constants_are_read_again_on_request(self):
        self.save("value.npy", np.uint64([5]))
        os.mkfifo(self.folder / "out")
        out = os.open(self.folder / "out", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, out)
        constant = stage("give_value", "--out-bytes", 8, "--arg", "in:value.npy")
        running = self.start("--source", "udp://:0", *constant, "--out", "out")
        sender = running.sender()
        received = b""
        for value, message in [(np.uint64([6]), "again"), (np.int8([7]), "int8"), (None, None)]:
            sender.send(b"page")
            select.select([out], [], [], PATIENCE)
            received += os.read(out, 8)
            if message:
                self.save("value.npy", value)
                running.process.send_signal(signal.SIGUSR1)
                running.wait_for(message)
        running.interrupt()
        self.assertEqual(np.frombuffer(received, np.uint64).tolist(), [5, 6, 6])

    def test_a_second_ctrl_c_keeps_what_is_done(self):
        running = self.start(
            "--source", "udp://:0", *stage("dawdles", "--out-bytes", 1), "--out", "o"
        )
        sender = running.sender()
        for _ in range(3):
            sender.send(b"page")
        for _ in range(2):
            time.sleep(1)
            running.process.send_signal(signal.SIGINT)
        output, errors = running.process.communicate(timeout=PATIENCE)
        self.assertEqual(running.process.returncode, 1)
        self.assertIn(b"interrupted again", errors)
        self.assert_has(json.loads(output), offered=3, completed=2)
        self.assertEqual((self.folder / "o").read_bytes(), bytes(2))


class RingsTest(StreamTest):
    def test_emulator(self):
        words = ["--source", "emulator", "--pages", 2, "--count", 300, "--stage", "checksum"]
        result = self.stream(
            *words, *stage("increment", "--block", 64, "--out-bytes", 4096), "--out", "o.npy"
        )
        self.assert_has(result, completed=300, byte_sum=emulated(300).sum())
        self.assert_saved("o.npy", emulated(300) + 1)

    def test_board_on_an_ordinary_file(self):
        bar = self.enterContext(open(os.memfd_create("bar"), "r+b", buffering=0))
        bar.truncate(4096)
        words = ["--source", f"pci:/dev/fd/{bar.fileno()}", "--emulate", "--rate", 5000]
        words += ["--register", "packet_words=0x100", "--startup", "0x200=6", "--count", 20]
        words += ["--shutdown", "0x200=7", "--address-flag", "0x8000", "--reset-pause", "10ms"]
        words += ["--page-bytes", 256, "--packet-bytes", 64, "--stage", "none", "--out", "o.npy"]
        self.stream(*words, pass_fds=[bar.fileno()])
        self.assert_saved("o.npy", emulated(20, 64))
        self.assertEqual(np.frombuffer(bar.read(), np.uint32)[[0x40, 0x80]].tolist(), [0x8010, 7])

    def test_a_producer_that_dies_leaves_its_pages_and_an_error(self):
        name = f"test-{os.getpid()}"
        file = os.open(f"/dev/shm/ringlane-stream-{name}", os.O_RDWR | os.O_CREAT, 0o600)
        self.addCleanup(os.close, file)
        fcntl.flock(file, fcntl.LOCK_EX)
        os.ftruncate(file, 8192)
        with mmap.mmap(file, 8192) as ring:
            struct.pack_into("<8sQQQ", ring, 0, b"RINGLANE", 1, 128, 4)
            for page, text in enumerate([b"first", b"second"]):
                struct.pack_into("128s", ring, 4096 + 128 * page, text)
                struct.pack_into("<QQ", ring, 512 + 32 * page, len(text), page)
            struct.pack_into("<Q", ring, 128, 2)
        fcntl.flock(file, fcntl.LOCK_UN)
        running = self.start("--source", f"shm:{name}", "--stage", "none", "--out", "o")
        self.assert_has(running.finish(status=1), completed=2)
        self.assertIn("producer died", running.said)
        self.assertEqual((self.folder / "o").read_text(), "firstsecond")

    def test_a_terminal_gets_a_live_line_and_ctrl_c_drains(self):
        terminal, errors = pty.openpty()
        self.addCleanup(os.close, terminal)
        self.addCleanup(os.close, errors)
        running = self.start(
            "--source", "emulator", "--rate", 2000, "--out", "o.npy", stderr=errors
        )
        shown = ""
        while "dropped" not in shown and select.select([terminal], [], [], PATIENCE)[0]:
            shown += os.read(terminal, 4096).decode()
        self.assertRegex(shown, r"\d+ pages/s, .*B/s, ring \d+/\d+, .*dropped 0")
        pages = running.interrupt()["completed"]
        self.assert_saved("o.npy", emulated(pages).sum(axis=1, dtype=np.uint64))

    def test_a_dedicated_executor_on_chosen_cores(self):
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
        words = ["--source", "emulator", "--dedicated", "--workers", 2, "--cores", cores]
        result = self.stream(*words, "--duration", "100ms", "--overflow", "drop", "--deadline", 60)
        self.assert_has(result, device=device()["id"], missed_deadlines=0)
        self.assertGreaterEqual(result["seconds"], 0.1)

    def test_ctrl_c_ends_a_pipe_that_stays_open(self):
        running = self.start("--source", "file:-", stdin=subprocess.PIPE)
        # More than the pipe holds, so that the command is running once this has been written.
        data = os.urandom(1 << 20)
        for start in range(0, len(data), 4096):
            running.process.stdin.write(data[start : start + 4096])
        running.process.send_signal(signal.SIGINT)
        running.process.wait(PATIENCE)
        self.assert_has(running.finish(), completed=256, byte_sum=sum(data))

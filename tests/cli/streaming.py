"""What the tests of `ringlane stream` share."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import time

import numpy as np
from support import BINARY, ROOT, CommandTest, device, ringlane

PATIENCE = 60
OUSTER = "streams/ouster_os1_128_3frames.pcap"
OUSTER_FRAMES = ["--frame-id", "2:2", "--packet-index", "40:2:0xfff0", "--packets-per-frame", 64]


def emulated(pages, words=1024):
    return np.arange(pages * words, dtype=np.uint32).reshape(pages, words).view(np.uint8)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return holds


def takes_opencl():
    return device()["backend"] == "opencl" or os.environ.get("RINGLANE_DEVICE") == "opencl:0"


def stages():
    return ROOT / "tests/cli/kernels" / ("stages.cl" if takes_opencl() else "stages.cu")


def stage(kernel, *options):
    return ["--stage", f"{stages()}:{kernel}", *options]


def expectation(path, row, rows):
    """For one of the `rows` of expected.tsv: a command's words, its totals, and its counter."""
    count, size = int(row["count"]), int(row["payload_bytes"])
    if row["udp_port"] != "-":
        words = ["--source", f"pcap:{path}:{row['udp_port']}", "--only-bytes", size]
    else:
        words = ["--source", f"file:{path}"] + ["--page-bytes", size] * (path.suffix != ".npy")
    counter = None
    if row["counter_offset"] != "-":
        order = ":be" if row["counter_order"] == "big" else ""
        field = f"{row['counter_offset']}:{row['counter_width']}{order}:{row['counter_mask']}"
        words += ["--counter", field]
        counter = {key: int(row[key]) for key in ("first", "last", "gaps")}
    place = (row["file"], row["udp_port"])
    offered = sum(int(r["count"]) for r in rows if (r["file"], r["udp_port"]) == place)
    totals = {
        "offered": offered,
        "completed": count,
        "dropped": {"filtered": offered - count} if offered > count else {},
        "bytes": count * size,
        "byte_sum": int(row["byte_sum"]),
        "missing": 0 if row["missing"] == "-" else int(row["missing"]),
    }
    return words, totals, counter


class Running:
    """A `stream` command in the background."""

    def __init__(self, test, words, program=(BINARY,), **options):
        self.test = test
        self.said = ""
        self.process = test.enterContext(
            subprocess.Popen(
                [*program, "stream", "--json", *map(str, words)],
                cwd=test.folder,
                bufsize=0,
                **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
            )
        )
        test.addCleanup(self.process.kill)

    def wait_for(self, text):
        """The rest of the next line on standard error that holds `text`."""
        line = ""
        while text not in line:
            self.test.assertTrue(select.select([self.process.stderr], [], [], PATIENCE)[0], text)
            line = self.process.stderr.readline().decode()
            self.said += line
            self.test.assertTrue(line, self.said)
        return line.partition(text)[2].strip()

    def sender(self):
        """A socket that is connected to the next source that listens."""
        host, port = self.wait_for("listening on ").split(":")
        self.test.assertEqual(host, "127.0.0.1")
        sender = self.test.enterContext(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        sender.connect((host, int(port)))
        return sender

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def finish(self, status=0):
        output, errors = self.process.communicate(timeout=PATIENCE)
        self.said += (errors or b"").decode()
        self.test.assertEqual(self.process.returncode, status, self.said)
        result = json.loads(output) if output else None
        return self.test.balanced(result) if result and status == 0 else result

    def interrupt(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.finish()


class StreamTest(CommandTest):
    def stream(self, *words, **options):
        return self.balanced(self.json("stream", *words, **options))

    def start(self, *words, **options):
        return Running(self, words, **options)

    def balanced(self, result):
        self.assertEqual(result["offered"], result["completed"] + sum(result["dropped"].values()))
        return result

    def assert_has(self, result, **expected):
        """`dropped` names only the causes that are not 0."""
        result = {**result, "dropped": {cause: n for cause, n in result["dropped"].items() if n}}
        self.assertEqual({key: result[key] for key in expected}, expected)

    def index(self, name):
        lines = (self.folder / f"{name}.index.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def need(self, source, package):
        """Skips if this build lacks the kind of `source`, which is one that cannot be opened."""
        done = ringlane("stream", "--source", source)
        if package in done.stderr:
            self.skipTest(done.stderr.strip())

"""Writes the fuzzers' first inputs: `seeds.py FOLDER` fills FOLDER/NAME for each of them."""

import gzip
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def files(pattern):
    return [path.read_bytes() for path in sorted(ROOT.glob(pattern))]


def sized(packet):
    return bytes([len(packet)]) + packet


def arguments():
    texts = """null in:x.npy inout:x.npy:y.npy out:y.npy:float32:4x4 local:0x400 bool:True
        int8:-128 uint64:1e19 float16:6.5e4 float32:inf complex64:1,-2 struct:int16:3,float64:2.5
        2x3x4 0,1,2 1.5ms 0:8 2:2:be:0x3fff"""
    return texts.encode().split()


def capture():
    record = struct.pack(">4H2B10x4H", 0x4500, 32, 1, 0, 1, 17, 1, 2, 12, 0) + b"data"
    for order in "<>":
        header = struct.pack(order + "IHH4I4I", 0xA1B2C3D4, 2, 4, 0, 0, 99, 101, 1, 2, 32, 32)
        yield header + record
        blocks = (
            (0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1)),
            (1, struct.pack(order + "HHIHHB3x", 101, 0, 99, 9, 1, 9)),
            (6, struct.pack(order + "5I", 0, 1, 2, 32, 32) + record),
            (3, struct.pack(order + "I", 32) + record),
        )
        yield b"".join(
            struct.pack(f"{order}II{len(body)}sI", kind, len(body) + 12, body, len(body) + 12)
            for kind, body in blocks
        )


def fatbin():
    """An empty kernel, as nvcc packs it in each way. Without nvcc, one entry of plain PTX."""
    entry = struct.pack("<HHIQ4I4Q8s", 1, 1, 64, 8, 0, 0, 0, 75, 0, 0, 0, 0, b".version")
    yield struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
    if not shutil.which("nvcc"):
        return
    with tempfile.TemporaryDirectory() as folder:
        source, product = Path(folder, "k.cu"), Path(folder, "k")
        source.write_text("__global__ void k() {}")
        packings = [["-fatbin", f"--compress-mode={mode}"] for mode in ("none", "speed", "size")]
        for options in [*packings, ["-fatbin", "--fmad=false"], ["-cubin"]]:
            subprocess.run(["nvcc", "-arch=sm_90", *options, source, "-o", product], check=True)
            yield product.read_bytes()


def frames():
    """Four packets a frame, each an id, an index and four bytes, some late and some repeated."""
    for id_bytes, flags in (1, 0), (2, 1), (7, 1):
        layout = [1, id_bytes - 1, 0, 0, 0, 0, 0, 0, 3, 1 + id_bytes, 0, 0, 0]
        layout += [0, flags, 0, 3, flags, 0, flags, 3]
        for order in [*range(12)], [1, 0, 4, 5, 8, 12, 2, 2, 400, 13], [*range(4)] * 70:
            ids = (bytes([n % 4]) + (n // 4).to_bytes(id_bytes, "little") for n in order)
            yield bytes(layout) + b"".join(b"\0" + sized(head + b"data") for head in ids)


def image():
    yield from files("tests/unit/*.rlimage")
    yield struct.pack("<IHHQHHIQ8s", 0xBA55ED50, 1, 16, 24, 1, 1, 16, 8, b".version")
    for source in sorted(ROOT.glob("examples/kernels/*_gfx*.s")):
        command = ["clang-19", "--target=amdgcn-amd-amdhsa", "-mcode-object-version=4", "-c"]
        command += ["-mcpu=" + source.stem.rpartition("_")[2], "-o", "-", source]
        code = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        # The object file; the same, called linked; and the same, called a cubin.
        for kind, machine in (1, 224), (3, 224), (2, 190):
            yield code[:16] + struct.pack("<HH", kind, machine) + code[20:]


def matrix_market():
    for banner, body in (
        ("coordinate real symmetric", "% A comment.\n2 2 3\n1 1 4.0\n2 1 -1d-1\n2 2 +inf\n"),
        ("coordinate integer general", "2 3 1\r\n2 3 7\r\n"),
        ("array real skew-symmetric", "3 3\n1\n2\n3"),
        ("array double general", "1 2\r1e308\rnan\r"),
    ):
        text = f"%%MatrixMarket matrix {banner}\n{body}".encode()
        yield from (text, gzip.compress(text, mtime=0))


def npy():
    for version, descr, fortran, shape, size in (
        (1, "<f4", False, (2, 3), 24),
        (1, "|b1", False, (), 1),
        (2, ">c8", True, (2, 1, 3, 2), 96),
        (3, ">u2", True, (0, 5), 0),
    ):
        header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode()
        length = len(header).to_bytes(2 if version == 1 else 4, "little")
        yield b"\x93NUMPY" + bytes([version, 0]) + length + header + bytes(range(size))


def packets():
    udp = struct.pack(">4H", 1, 2, 24, 0) + bytes(range(16))

    def ipv4(at, piece, more):
        return struct.pack(">4H2B10x", 0x4500, 20 + len(piece), 1, more << 13 | at // 8, 1, 17)

    def ipv6(at, piece, more):
        return struct.pack(">IHB33xB7xBxHI", 6 << 28, 16 + len(piece), 0, 44, 17, at | more, 1)

    for header, kind in (ipv4, b"\x08\x00"), (ipv6, b"\x86\xdd"):
        links = bytes(12) + b"\x81\0\0\0" + kind, bytes(14) + kind, kind + bytes(18), bytes(4), b""
        pieces = (0, udp, 0), (16, udp[16:], 0), (0, udp[:16], 1), (8, udp[8:16], 1)
        for link, start in enumerate(links):
            yield bytes([link]) + b"".join(sized(start + header(*p) + p[1]) for p in pieces)


def ptx():
    """Whole files, and each string of statements in the adapter's tests, as a kernel's body."""
    yield from files("tests/**/*.ptx") + files("examples/kernels/*.ptx")
    start = b""".version 8.0 .target sm_90 .address_size 64 .const .b8 $str[] = {1}; .shared .u32 s;
        .func f() { bar.sync 0; exit; } .entry _Z1kjPf(.param .u32 n, .param .u64 data) {
        .reg .pred %p<4>; .reg .b32 %r<8>; .reg .b64 %rd<4>; mov.u32 %r1, %tid.x;"""
    for test in files("tests/unit/ptx_*_test.cpp"):
        for body in re.findall(rb'"([^"\\\n]+[;:])"', test):
            yield start + body + b"}"


def shm():
    for page_bytes, pages, closed in (100, 4, 0), (4096, 16, 1):
        yield b"\x40RINGLANE" + struct.pack("<3Q112xQ", 1, page_bytes, pages, closed)


def source():
    """Each paragraph of the tests' kernels."""
    for text in files("tests/unit/host_kernels/*.cu") + files("tests/conformance/kernels/*.cu"):
        yield from text.split(b"\n\n")
    yield "__global__ void k(int n, float* x) {}".encode("utf-16")


if __name__ == "__main__":
    targets = arguments, capture, fatbin, frames, image, matrix_market, npy, packets, ptx, shm
    for seeds in (*targets, source):
        folder = Path(sys.argv[1], seeds.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (folder / f"seed-{number}").write_bytes(seed)

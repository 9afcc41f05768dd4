#!/usr/bin/env python3
"""Checks that includes point only down the layers. Usage: scripts/check_layers.py [ROOT]"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DEVICE = "include/ringlane/device/"
API = "include/ringlane/"
PORTING = "include/ringlane/cuda.hpp"
LINALG = "include/ringlane/linalg"
STREAM = "include/ringlane/stream"
HSA = "include/ringlane/hsa/"
ATMI = "include/ringlane/atmi/"
MPI = "include/ringlane/mpi"
PUBLIC = [DEVICE, API, LINALG, STREAM]
BASE = "src/base/"
EXECUTOR = "src/executor/"
RUNTIME = "src/runtime/"
GRAPH = "src/graph/"
BACK_END = [DEVICE, API, BASE, "src/compile/", RUNTIME, GRAPH, EXECUTOR, "src/backends/"]

# Each part, and what it may include besides itself: other parts, single files, vendors' headers.
# A file is in the part that has the longest start of its path. Other system headers are for all.
MAY_INCLUDE: dict[str, list[str]] = {
    DEVICE: [],
    API: [],
    PORTING: [API, "<cuda"],  # Only applications that nvcc builds include it.
    "src/interpose/": [API, BASE, "src/compile/", RUNTIME, "src/backends/cuda/"],
    "src/compile/": [DEVICE, API, BASE, "<cuda", "<CL/", "<amd_comgr"],
    BASE: [DEVICE, API],
    EXECUTOR: [DEVICE],  # It compiles for the GPU too.
    # Of the compilers, the runtime sees only what they make.
    RUNTIME: [DEVICE, API, BASE, EXECUTOR, GRAPH, "src/compile/image.hpp"],
    GRAPH: [DEVICE, API, BASE, EXECUTOR, RUNTIME],
    "src/api/": [DEVICE, API, BASE, EXECUTOR, RUNTIME, GRAPH, "src/compile/image.hpp"],
    "src/backends/": [API, RUNTIME],
    "src/backends/cpu/": BACK_END,
    "src/backends/cuda/": [*BACK_END, "src/backends/cpu/host_memory.hpp", "<cuda"],
    # It only launches kernels. The CPU's executor does all that lies between them.
    "src/backends/opencl/": [*BACK_END, "src/backends/cpu/", "<CL/"],
    # The clients of the public API.
    "libs/io/": [API, LINALG, BASE],
    LINALG: [API],
    "libs/linalg/": [DEVICE, API, LINALG, BASE, "libs/io/"],
    STREAM: [API],
    "libs/stream/": [DEVICE, API, STREAM, BASE, "libs/io/"],
    HSA: ["<hsa/"],
    "libs/compat/": [API],
    "libs/hsa/": [API, BASE, HSA, "libs/compat/", "<hsa/"],
    ATMI: [],
    "libs/atmi/": [API, ATMI, "libs/compat/"],
    MPI: [*PUBLIC, "<mpi"],
    "libs/mpi/": [*PUBLIC, MPI, BASE, "libs/io/", "<mpi"],
    "tools/cli/": [*PUBLIC, BASE, "libs/io/"],
    # The command calls MPI too, and shares the library's plumbing for errors and for MPI-IO.
    "tools/cli/mpi/": [
        *(*PUBLIC, MPI, BASE, "tools/cli/", "libs/io/", "<mpi"),
        *("libs/mpi/calls.hpp", "libs/mpi/gather.hpp", "libs/mpi/shared_file.hpp"),
    ],
    "python/": PUBLIC,
    "examples/": [*PUBLIC, HSA, MPI, PORTING, "<cuda", "<hsa/", "<mpi"],
    "bench/": [
        *(*PUBLIC, MPI, PORTING, "<cuda", "<CL/", "<mpi"),
        "src/base/library.hpp",
        # A baseline runs without ringlane, but on the same OpenBLAS and the same board's driver.
        *("libs/linalg/device/abi.hpp", "libs/linalg/openblas.hpp", "libs/stream/board.hpp"),
    ],
    "bench/exec/": ["<cuda"],  # Its programs know nothing of ringlane.
    "bench/porting/": [API, PORTING, "<cuda"],
}
FOLDERS = ["include", "src", "libs", "tools", "python", "examples", "bench"]
VENDORS = {name for names in MAY_INCLUDE.values() for name in names if name.startswith("<")}
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"]+)', re.MULTILINE)


def part_of(path: str) -> str | None:
    return max(filter(path.startswith, [*MAY_INCLUDE, *VENDORS]), key=len, default=None)


def resolve(root: Path, file: Path, name: str) -> str:
    """The path of one of our files, or else "<" and the name."""
    for folder in (file.parent, *(root / top for top in ("src", "libs", "tools", "include"))):
        if (folder / name).is_file():
            return os.path.relpath(folder / name, root)
    return f"<{name}"


def violations(root: Path) -> Iterator[str]:
    for file in sorted(file for folder in FOLDERS for file in (root / folder).rglob("*")):
        path = os.path.relpath(file, root)
        part = part_of(path)
        text = file.read_text(errors="replace") if file.is_file() else ""
        for match in INCLUDE.finditer(text):
            target = resolve(root, file, match[1])
            other = part_of(target)
            line = text.count("\n", 0, match.start()) + 1
            if part is None:
                yield f"{path}: its folder has no layer; give it one in {Path(__file__).name}"
                break
            is_for_all = other is None and target.startswith("<")
            if not is_for_all and not {other, target} & {part, *MAY_INCLUDE[part]}:
                yield f"{path}:{line}: {part} may not include {match[1]}"


if __name__ == "__main__":
    top = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    sys.exit("\n".join(violations(top)) or None)

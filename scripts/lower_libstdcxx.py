#!/usr/bin/env python3
"""Lets the libraries in a folder load with GCC 11's libstdc++, as RHEL 9 has it.

Usage: scripts/lower_libstdcxx.py FOLDER

GCC 12 gave std::condition_variable::wait a second symbol version, which differs only in letting a
cancelled thread unwind. A library that needs nothing else of GCC 12's is bound to the first again.
"""

import struct
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

WAIT = "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE"
NEWER, OLDER = "GLIBCXX_3.4.30", "GLIBCXX_3.4.11"


def lower(path: Path) -> None:
    with path.open("r+b") as file:
        elf = ELFFile(file)
        needs = elf.get_section_by_name(".gnu.version_r")
        if needs is None:
            return
        needed = {each.name: each for _, versions in needs.iter_versions() for each in versions}
        if NEWER not in needed:
            return
        symbols = elf.get_section_by_name(".gnu.version").iter_symbols()
        if {each.name for each in symbols if each["ndx"] == needed[NEWER]["vna_other"]} != {WAIT}:
            return

        # The version is given by its name, and by that name's hash.
        newer, older = (struct.pack("I", ELFHashTable.elf_hash(name)) for name in (NEWER, OLDER))
        table = needs.data().replace(newer, older)
        file.seek(needs["sh_offset"])
        file.write(table)
        file.seek(needs.stringtable["sh_offset"] + needed[NEWER]["vna_name"])
        file.write(OLDER.encode())


if __name__ == "__main__":
    for candidate in Path(sys.argv[1]).rglob("*"):
        if candidate.is_file() and candidate.read_bytes().startswith(b"\x7fELF"):
            lower(candidate)

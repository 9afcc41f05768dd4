"""Adds the folders that only Python knows to the library's search for NVRTC."""

import os
import sys


def add_python_folders() -> None:
    """These are a conda environment, activated or not, and wherever NVIDIA's wheels are."""
    with_wheels = (entry for entry in sys.path if os.path.isdir(os.path.join(entry, "nvidia")))
    given = os.environ.get("RINGLANE_NVRTC_PATH", "").split(os.pathsep)
    folders = [*filter(None, given), sys.prefix, *filter(os.path.isabs, with_wheels)]
    os.environ["RINGLANE_NVRTC_PATH"] = os.pathsep.join(dict.fromkeys(folders))

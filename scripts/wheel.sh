#!/usr/bin/env bash
# Makes a wheel that needs nothing of the system but its C and C++ libraries.
# Usage: scripts/wheel.sh [FOLDER [WHEEL]]. FOLDER is for the result, and is build/wheels by default.
# WHEEL is one to start from, which `pip wheel` has built, as for another version of Python.
set -euo pipefail
source "$(dirname "$(readlink -f "$0")")/common.sh"

python=$("$root/scripts/python.sh")
PATH=${python%/*}:$PATH  # auditwheel runs patchelf.
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

if (($# < 2)); then
  install_packages "${command_packages[@]}" "${format_packages[@]}" "${opencl_packages[@]}"
  "$python" -m pip wheel --no-build-isolation --no-deps --wheel-dir "$scratch/built" "$root"
fi
# The first repair copies in every other library that the wheel links to. The second tags the wheel
# with the oldest system that it runs on.
"$python" -m auditwheel repair --wheel-dir "$scratch/whole" "${2-$(echo "$scratch"/built/*.whl)}"
"$python" -m wheel unpack --dest "$scratch/unpacked" "$scratch"/whole/*.whl
"$python" "$root/scripts/lower_libstdcxx.py" "$scratch/unpacked"
"$python" -m wheel pack --dest-dir "$scratch" "$scratch"/unpacked/*
"$python" -m auditwheel repair --wheel-dir "${1-$root/build/wheels}" "$scratch"/*.whl

#!/usr/bin/env bash
# Makes the virtual environment in which the Python package is built and tested, unless it is there,
# and prints its interpreter: configure with -DRINGLANE_PYTHON=ON -DPython_EXECUTABLE=THAT.
set -euo pipefail
source "$(dirname "$(readlink -f "$0")")/common.sh"

folder=$root/build-python
packages=(nanobind scikit-build-core numpy matplotlib auditwheel patchelf wheel h5py pyzmq spead2)
# The oldest versions that we support, which some tests put on their path. They are kept apart.
oldest=('nvidia-cuda-'{nvrtc,runtime,nvcc}'-cu12==12.0.*' 'numpy==1.24.0; python_version < "3.12"')

if [[ ! -x $folder/bin/pip ]]; then
  install_packages python3-dev python3-venv
  python3 -m venv "$folder"
fi >&2
if [[ $(cat "$folder/installed" 2>/dev/null) != "${packages[*]} ${oldest[*]}" ]]; then
  pip=("$folder/bin/python" -m pip install --quiet --disable-pip-version-check)
  "${pip[@]}" "${packages[@]}"
  "${pip[@]}" --upgrade --no-deps --target "$folder/oldest" "${oldest[@]}"
  echo "${packages[*]} ${oldest[*]}" >"$folder/installed"
fi >&2
echo "$folder/bin/python"

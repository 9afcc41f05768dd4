#!/usr/bin/env bash
# Runs `ringlane ARGS...`, or with `bench ARGS...` runs `ringlane-bench ARGS...`. It first installs
# and builds what that command needs, and no more. With no arguments, it runs a short, checked
# demonstration on the best device.
set -euo pipefail
source "$(dirname "$(readlink -f "$0")")/common.sh"

(($#)) || set -- demo
program=ringlane
target=ringlane_cli
packages=("${command_packages[@]}")
if [[ $1 == bench ]]; then
  shift
  program=ringlane-bench
  target=ringlane-bench
  packages+=("${baseline_packages[@]}" "${opencl_packages[@]}")
fi

# A word of the command shows each optional part that it uses.
for word in "$@" "${RINGLANE_DEVICE-}"; do
  word=${word,,}
  case ${word#--*=} in
    cholesky) packages+=("${blas_packages[@]}") ;;
    *.h5 | *.h5:* | *.hdf5 | *.hdf5:* | *.nxs | *.nxs:*) packages+=("${hdf5_packages[@]}") ;;
    zmq+*) packages+=("${zeromq_packages[@]}") ;;
    devices | opencl | opencl:* | *.cl | *.cl:*) packages+=("${opencl_packages[@]}") ;;
    gfx* | *.s | *.s:* | *.co | *.hsaco | --disassemble)
      packages+=("${amd_packages[@]}" "${opencl_packages[@]}")
      ;;
    --mpi) packages+=("${mpi_packages[@]}") ;;
    mpi) packages+=("${mpi_packages[@]}" "${mpi_baseline_packages[@]}" "${blas_packages[@]}") ;;
  esac
done

install_packages "${packages[@]}"
if ((${#missing[@]})) || [[ ! -x $root/build/bin/ringlane ]]; then
  configure release -DRINGLANE_TESTS=OFF
fi
build build "$target"
exec "$root/build/bin/$program" "$@"

# What run.sh, test.sh and .ci/run share. All of it prints to standard error only.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# What every use of the command needs. The CPU device runs g++ too, to compile kernels.
command_packages=(
  g++ cmake ninja-build
  libfmt-dev libboost-context-dev libxxhash-dev      # the library
  libzstd-dev liblz4-dev                             # compressed fatbins
  libcli11-dev nlohmann-json3-dev                    # the command
  libfast-float-dev zlib1g-dev                       # Matrix Market
)
# Optional parts. run.sh installs each one when a command first needs it.
hdf5_packages=(libhdf5-dev)
zeromq_packages=(libzmq3-dev)
format_packages=("${hdf5_packages[@]}" "${zeromq_packages[@]}")
blas_packages=(libopenblas0)
amd_packages=(libamd-comgr-dev)
opencl_packages=(ocl-icd-opencl-dev)
mpi_packages=(libopenmpi-dev openmpi-bin)
baseline_packages=(libtbb-dev)
mpi_baseline_packages=(libscalapack-openmpi2.2)

program_packages=(
  "${command_packages[@]}" "${format_packages[@]}" "${blas_packages[@]}" "${amd_packages[@]}"
  "${opencl_packages[@]}" "${mpi_packages[@]}" "${baseline_packages[@]}" "${mpi_baseline_packages[@]}"
)
test_packages=(
  libgtest-dev python3-numpy
  libhsa-runtime-dev pocl-opencl-icd llvm-19         # the HSA layer, an OpenCL device, AMD's tools
  spin                                               # the models of the executor
  pkgconf dpkg-dev file                              # the prefix and the Debian package
)

is_installed() {
  case $1 in
    g++ | cmake | ninja-build | clang-*) command -v "${1%-build}" >/dev/null ;;
    *) [[ $(dpkg-query --show --showformat '${db:Status-Status} ' "$1" 2>/dev/null) =~ (^| )installed ]] ;;
  esac
}

# Installs those of the packages that are missing, and leaves their names in `missing`.
install_packages() {
  missing=()
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Assuming that it has its own versions of: $*"
    return
  fi
  local package
  for package; do
    is_installed "$package" || [[ " ${missing[*]} " == *" $package "* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Installing missing packages: ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update || echo "Could not update the package lists; trying the old ones."
  if ! "${apt[@]}" install --no-install-recommends "${missing[@]}"; then
    echo "Could not install them. As root, run: apt-get install ${missing[*]}"
    exit 1
  fi
} >&2 </dev/null

# configure PRESET [CMAKE_OPTION...]. A folder that is configured already keeps its generator.
configure() {
  CMAKE_GENERATOR=Ninja cmake -S "$root" --preset "$@"
} >&2 </dev/null

# The same, with the Python package.
configure_all() {
  local python
  python=$("$root/scripts/python.sh")
  configure "$@" -DRINGLANE_PYTHON=ON -DPython_EXECUTABLE="$python"
}

# build FOLDER [TARGET...]
build() {
  local folder=$root/$1
  shift
  flock "$folder" cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    ${1:+--target "$@"}
} >&2 </dev/null

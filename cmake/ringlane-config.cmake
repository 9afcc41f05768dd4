# find_package(ringlane) gives ringlane::ringlane, ringlane::atmi, ringlane_add_kernels, and
# ringlane::hsa and ringlane::mpi if those were built.
include(${CMAKE_CURRENT_LIST_DIR}/ringlane-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/RinglaneKernels.cmake)

ringlane_require(CLI11 libcli11-dev)
ringlane_require(nlohmann_json nlohmann-json3-dev)
find_package(OpenCL QUIET)
find_package(TBB QUIET)
ringlane_report("OpenCL baselines" OpenCL_FOUND ocl-icd-opencl-dev)
ringlane_report("oneTBB baseline" TBB_FOUND libtbb-dev)

add_library(ringlane_bench_harness OBJECT
  harness.cpp paths.cpp process.cpp report.cpp supervisor.cpp)
target_include_directories(ringlane_bench_harness PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(ringlane_bench_harness PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
ringlane_warnings(ringlane_bench_harness)

add_executable(ringlane-bench main.cpp measure.cpp workloads.cpp subject.cpp
                              dispatch.cpp graph.cpp stream.cpp roundtrip.cpp)
target_sources(ringlane-bench PRIVATE cold_start.cpp exec.cpp wide_workloads.cpp)
target_link_libraries(ringlane-bench PRIVATE ringlane_bench_harness ringlane_internals CLI11::CLI11
                                             nlohmann_json::nlohmann_json)
ringlane_warnings(ringlane-bench)
ringlane_embed(ringlane-bench bench_workloads_cu kernels/workloads.cu)
ringlane_embed(ringlane-bench bench_common_cuh kernels/common.cuh)
ringlane_embed(ringlane-bench bench_eager_py exec/eager.py)
ringlane_embed(ringlane-bench bench_first_cu kernels/first.cu)
ringlane_embed(ringlane-bench bench_null_cl kernels/null.cl)
ringlane_embed(ringlane-bench bench_roundtrip_cl kernels/roundtrip.cl)
ringlane_embed(ringlane-bench bench_roundtrip_cu kernels/roundtrip.cu)
ringlane_embed(ringlane-bench bench_user_stages_cu kernels/user_stages.cu)

# Compiles SOURCE with nvcc, given the remaining arguments, and embeds the result as NAME.
function(ringlane_bench_fatbin name source)
  cmake_path(ABSOLUTE_PATH source)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(
    OUTPUT ${fatbin}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --fatbin -std=c++17 ${ARGN} ${source} -o ${fatbin}
            -MD -MF ${fatbin}.d
    DEPENDS ${source}
    DEPFILE ${fatbin}.d
    VERBATIM)
  ringlane_embed(ringlane-bench ${name} ${fatbin})
endfunction()

if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  # Native code from Turing to Hopper, and PTX for later GPUs.
  set(hopper "-gencode=arch=compute_90,code=[sm_90,compute_90]")
  set(all_gpus -gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80 ${hopper})
  ringlane_bench_fatbin(bench_workloads_fatbin kernels/workloads.cu ${all_gpus})
  ringlane_bench_fatbin(bench_dependent_fatbin kernels/workloads.cu ${hopper} -DDEPENDENT_LAUNCH)
  ringlane_bench_fatbin(bench_sweep_fatbin kernels/sweep.cu ${all_gpus} -DBASELINE)
  ringlane_embed(ringlane-bench bench_sweep_cu kernels/sweep.cu)
  target_sources(ringlane-bench PRIVATE
    cold_start_baseline.cpp neighbours.cpp sweep.cpp sweep_cell.cpp)
  # For the libraries that the baselines load at run time.
  set_property(TARGET ringlane-bench APPEND PROPERTY BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
  add_subdirectory(exec)
  ringlane_bench_fatbin(bench_echo_fatbin kernels/echo.cu ${all_gpus})
  ringlane_bench_fatbin(bench_pages_fatbin kernels/pages.cu ${all_gpus})
  target_sources(ringlane-bench PRIVATE cuda_baselines.cpp stream_baselines.cpp)
  target_link_libraries(ringlane-bench PRIVATE CUDA::toolkit ${CMAKE_DL_LIBS})
  target_compile_definitions(ringlane-bench PRIVATE RINGLANE_BENCH_CUDA)
  add_subdirectory(porting)
endif()

target_sources(ringlane-bench PRIVATE cholesky.cpp)
target_include_directories(ringlane-bench PRIVATE ${source_roots})
if(TARGET CUDA::cusolver)
  target_sources(ringlane-bench PRIVATE cusolver_baseline.cpp)
  target_link_libraries(ringlane-bench PRIVATE CUDA::toolkit ${CMAKE_DL_LIBS})
  target_compile_definitions(ringlane-bench PRIVATE RINGLANE_BENCH_CUSOLVER)
endif()

if(OpenCL_FOUND)
  target_sources(ringlane-bench PRIVATE opencl_baselines.cpp)
  target_link_libraries(ringlane-bench PRIVATE OpenCL::OpenCL)
  target_compile_definitions(ringlane-bench PRIVATE RINGLANE_BENCH_OPENCL)
endif()

if(TBB_FOUND)
  target_sources(ringlane-bench PRIVATE tbb_baseline.cpp)
  target_link_libraries(ringlane-bench PRIVATE TBB::tbb)
  target_compile_definitions(ringlane-bench PRIVATE RINGLANE_BENCH_TBB)
endif()

# ScaLAPACK is loaded at run time.
if(TARGET ringlane::mpi)
  add_executable(ringlane-bench-mpi mpi/main.cpp mpi/scalapack.cpp)
  target_link_libraries(ringlane-bench-mpi PRIVATE ringlane_bench_harness ringlane::mpi
                                                   ${CMAKE_DL_LIBS})
  ringlane_warnings(ringlane-bench-mpi)
  add_dependencies(ringlane-bench ringlane-bench-mpi)
endif()

# Each case checks its results before it is timed. No figure is judged here.
if(RINGLANE_TESTS)
  add_test(NAME bench-dispatch COMMAND ringlane-bench dispatch
    --only sync-kernel,unordered-2,mixed,after-chain,large-compute)
  add_test(NAME bench-graph COMMAND ringlane-bench graph --json)
  add_test(NAME bench-stream COMMAND ringlane-bench stream
    --only page-4k-plain,page-4k-shm,rate-1m,jungfrau-veto)
  add_test(NAME bench-roundtrip COMMAND ringlane-bench roundtrip --rounds 3)
  set_tests_properties(bench-dispatch bench-graph bench-stream bench-roundtrip PROPERTIES
    LABELS bench TIMEOUT 300 RUN_SERIAL ON
    ENVIRONMENT RINGLANE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
endif()

# OpenBLAS is loaded at run time, so building needs nothing more than the core does.
ringlane_layer(ringlane_linalg
  blocks.cpp
  check.cpp
  cholesky.cpp
  engine.cpp
  failures.cpp
  files.cpp
  handle.cpp
  host_blocks.cpp
  host_engine.cpp
  kernel_blocks.cpp
  kernel_engine.cpp
  kernels.cpp
  layout.cpp
  openblas.cpp
  sequence.cpp
  tiled_engine.cpp)
target_link_libraries(ringlane_linalg PUBLIC ringlane_io)
ringlane_embed(ringlane_linalg linalg_blocks_cl device/blocks.cl)
ringlane_embed(ringlane_linalg linalg_tiled_cl device/tiled.cl)

# The CUDA sources, for GPUs that have no machine code here.
file(GLOB files CONFIGURE_DEPENDS device/*.cu device/*.cuh device/*.hpp)

# linalg_module(SOURCE REAL COLUMN_MAJOR OPTION...) adds a linalg::Module's machine code to `files`.
function(linalg_module source real column_major)
  string(COMPARE EQUAL ${real} float single)
  set(name ${source}_${real}_${column_major}.fatbin)
  ringlane_nvcc(${name} device/${source}.cu -fatbin ${ARGN} -DLINALG_REAL=${real}
    -DLINALG_SINGLE=${single} -DLINALG_COLUMN_MAJOR=${column_major})
  set(files ${files} ${CMAKE_CURRENT_BINARY_DIR}/${name} PARENT_SCOPE)
endfunction()

if(RINGLANE_CUDA AND CUDAToolkit_FOUND AND RINGLANE_CUDA_ARCHITECTURES)
  foreach(architecture IN LISTS RINGLANE_CUDA_ARCHITECTURES)
    list(APPEND targets -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  foreach(real float double)
    foreach(source blocks check factor small solve support vector)
      linalg_module(${source} ${real} 0 ${targets})
    endforeach()
    linalg_module(factor ${real} 1 ${targets})
  endforeach()
  if(90 IN_LIST RINGLANE_CUDA_ARCHITECTURES)
    linalg_module(wgmma float 0 -gencode=arch=compute_90a,code=sm_90a)
  endif()
endif()

# embedded::linalg_files() gives each of `files`, with its name.
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  string(MAKE_C_IDENTIFIER linalg_${name} function)
  ringlane_embed(ringlane_linalg ${function} ${file})
  string(APPEND includes "#include \"${function}.hpp\"\n")
  string(APPEND entries "      File{\"${name}\", ${function}()},\n")
endforeach()
file(CONFIGURE OUTPUT ringlane_linalg.embedded/embedded/linalg_files.hpp @ONLY CONTENT [[
#pragma once
#include <array>
#include <utility>
@includes@
namespace ringlane::embedded {
inline auto linalg_files() {
  using File = std::pair<std::string_view, std::string_view>;
  return std::array{
@entries@  };
}
}
]])

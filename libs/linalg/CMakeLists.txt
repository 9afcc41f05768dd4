# OpenBLAS is loaded at run time, so building needs nothing more than the core does.
ringlane_layer(ringlane_linalg
  blocks.cpp
  check.cpp
  cholesky.cpp
  host_blocks.cpp
  host_engine.cpp
  kernel_blocks.cpp
  kernel_engine.cpp
  kernels.cpp
  layout.cpp
  openblas.cpp
  tiled_engine.cpp)
foreach(file abi.hpp blocks.cl blocks.cu check.cu factor.cu follow.cuh instructions.cuh
             product.cuh root.cuh schedule.cuh small.cu solve.cu stairs.hpp strips.cuh tile.cuh
             tiled.cl trailing.cu wire.cuh)
  string(MAKE_C_IDENTIFIER linalg_${file} name)
  ringlane_embed(ringlane_linalg ${name} device/${file})
endforeach()

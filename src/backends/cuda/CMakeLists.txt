ringlane_layer(ringlane_cuda
  adopter.cpp backend.cpp code.cpp driver.cpp entry_table.cpp garbage.cpp keeper.cpp linker.cpp
  mapping.cpp memory.cpp module.cpp registry.cpp services.cpp stream.cpp traffic.cpp transfers.cpp)
# The header alone: the driver is loaded at run time.
target_include_directories(ringlane_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

# Both ship as PTX for the oldest GPU that we take, so that they run on every later one with no NVRTC.
ringlane_nvcc(executor.ptx device/executor.cu -ptx -arch=compute_75 -rdc=true -maxrregcount=64)
ringlane_nvcc(service.ptx device/service.cu -ptx -arch=compute_75)
ringlane_embed(ringlane_cuda executor_ptx ${CMAKE_CURRENT_BINARY_DIR}/executor.ptx)
ringlane_embed(ringlane_cuda service_ptx ${CMAKE_CURRENT_BINARY_DIR}/service.ptx)

function(ringlane_simulator_part name optimisation)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PUBLIC .)
  target_include_directories(${name} SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${name} PRIVATE fmt::fmt Threads::Threads)
  target_compile_options(${name} PRIVATE ${optimisation} -fno-semantic-interposition
    -fwrapv -frounding-math -ffp-contract=off)
  ringlane_warnings(${name})
endfunction()

ringlane_simulator_part(ringlane-simulator-interpreter -O2
  device/access.cpp device/arithmetic.cpp device/control.cpp device/synchronisation.cpp
  device/warp.cpp memory.cpp)
ringlane_simulator_part(ringlane-simulator-driver -Og
  device/device.cpp driver/allocations.cpp driver/contexts.cpp driver/copies.cpp driver/graphs.cpp
  driver/images.cpp driver/launches.cpp driver/library.cpp driver/modules.cpp driver/streams.cpp
  ptx/decoder.cpp ptx/linker.cpp ptx/syntax.cpp)

# A program runs on it if it links to it, or has its folder on LD_LIBRARY_PATH.
add_library(ringlane-gpu-simulator SHARED)
set_target_properties(ringlane-gpu-simulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpu-simulator
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(ringlane-gpu-simulator PRIVATE
  ringlane-simulator-interpreter ringlane-simulator-driver)
target_include_directories(ringlane-gpu-simulator INTERFACE ..)
target_include_directories(ringlane-gpu-simulator SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
# Its threads never end, so it is never unloaded.
target_link_options(ringlane-gpu-simulator PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete LINKER:-z,defs)
# With RUNPATH, a real driver on LD_LIBRARY_PATH would come first.
target_link_options(ringlane-gpu-simulator INTERFACE LINKER:--disable-new-dtags)

add_executable(ringlane-simulator-tests tests/driver_test.cpp tests/interpreter_test.cpp)
target_link_libraries(ringlane-simulator-tests PRIVATE ringlane-gpu-simulator GTest::gtest_main)
target_compile_options(ringlane-simulator-tests PRIVATE -O0)
ringlane_warnings(ringlane-simulator-tests)
ringlane_nvcc(sum.fatbin tests/sum.cu -fatbin -arch=sm_80 --no-compress)
ringlane_embed(ringlane-simulator-tests sum_fatbin ${CMAKE_CURRENT_BINARY_DIR}/sum.fatbin)
ringlane_add_test(gpu-simulator unit $<TARGET_FILE:ringlane-simulator-tests>)

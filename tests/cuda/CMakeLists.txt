add_library(ringlane-cuda-checks OBJECT ../support/checks.cpp)
target_include_directories(ringlane-cuda-checks PUBLIC ..)
target_link_libraries(ringlane-cuda-checks PUBLIC ringlane_internals fmt::fmt GTest::gtest_main)
# Optimising these tests takes longer than running them.
target_compile_options(ringlane-cuda-checks PUBLIC -O0)
ringlane_warnings(ringlane-cuda-checks)

# On a GPU, beside other CUDA code. Everything is embedded, so the program can be copied to one.
add_executable(ringlane-cuda-tests
  coexistence_test.cpp fault_test.cpp link_test.cpp memory_test.cpp program_test.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/other_code.o)
target_include_directories(ringlane-cuda-tests PRIVATE
  $<TARGET_PROPERTY:ringlane_cuda,INCLUDE_DIRECTORIES>)
target_link_libraries(ringlane-cuda-tests PRIVATE ringlane-cuda-checks CUDA::cudart_static)
target_compile_definitions(ringlane-cuda-tests PRIVATE RINGLANE_CUDA_BIN="${CUDAToolkit_BIN_DIR}")
ringlane_warnings(ringlane-cuda-tests)

ringlane_nvcc(other_code.o other_code.cu -c -arch=compute_75 -Xcompiler=-fPIC)
ringlane_nvcc(basics.fatbin kernels/basics.cu -fatbin -arch=sm_75)
ringlane_embed(ringlane-cuda-tests basics_fatbin ${CMAKE_CURRENT_BINARY_DIR}/basics.fatbin)
ringlane_embed(ringlane-cuda-tests basics_cu kernels/basics.cu)
ringlane_embed(ringlane-cuda-tests libraries_cu kernels/libraries.cu)
ringlane_embed(ringlane-cuda-tests squares_ptx kernels/squares.ptx)
ringlane_add_test(cuda cuda $<TARGET_FILE:ringlane-cuda-tests>)

# The back end opens libcuda.so.1, and so finds this one, which the program has already loaded.
add_library(ringlane-fake-driver SHARED fake_driver.cpp)
set_target_properties(ringlane-fake-driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake-driver)
target_include_directories(ringlane-fake-driver PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${source_roots})
target_link_libraries(ringlane-fake-driver PRIVATE Threads::Threads)
target_include_directories(ringlane-fake-driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
ringlane_warnings(ringlane-fake-driver)

add_executable(ringlane-cuda-host-tests host_side_test.cpp)
target_include_directories(ringlane-cuda-host-tests PRIVATE ${source_roots})
target_link_libraries(ringlane-cuda-host-tests PRIVATE ringlane-cuda-checks ringlane-fake-driver)
# With RUNPATH, a real driver on LD_LIBRARY_PATH would come first.
target_link_options(ringlane-cuda-host-tests PRIVATE LINKER:--disable-new-dtags)
ringlane_warnings(ringlane-cuda-host-tests)
ringlane_add_test(cuda-host unit $<TARGET_FILE:ringlane-cuda-host-tests>)

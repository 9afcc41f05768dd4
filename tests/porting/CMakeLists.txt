enable_language(CUDA)
set(CMAKE_CUDA_ARCHITECTURES 75)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # clang-tidy cannot read nvcc's.

# One source, built in each way that an application's file may be. unit.hpp describes them.
function(ringlane_porting_unit name type)
  add_library(ringlane-${name}-unit ${type} unit.cu)
  target_compile_definitions(ringlane-${name}-unit PRIVATE UNIT=${name}_unit)
  if(NOT name STREQUAL compressed)
    ringlane_add_kernels(ringlane-${name}-unit)
  endif()
endfunction()
ringlane_porting_unit(archived STATIC)
ringlane_porting_unit(shared SHARED)
ringlane_porting_unit(compressed STATIC)
ringlane_porting_unit(relocatable STATIC)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)  # As earlier compilers do.
  target_compile_options(ringlane-archived-unit PRIVATE -static-global-template-stub=false)
endif()
target_compile_options(ringlane-compressed-unit PRIVATE -Xfatbin=-compress-all)
set_target_properties(ringlane-relocatable-unit PROPERTIES
  CUDA_ARCHITECTURES "75;90" CUDA_SEPARABLE_COMPILATION ON CUDA_RESOLVE_DEVICE_SYMBOLS ON)

add_library(ringlane-porting-kernels STATIC forms.cu)
target_compile_options(ringlane-porting-kernels PRIVATE --extended-lambda)
ringlane_add_kernels(ringlane-porting-kernels)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_executable(ringlane-porting-gpu-tests gpu_test.cpp ../support/checks.cpp)
target_include_directories(ringlane-porting-gpu-tests PRIVATE ..)
target_include_directories(ringlane-porting-gpu-tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(ringlane-porting-gpu-tests PRIVATE -O0)
target_link_libraries(ringlane-porting-gpu-tests PRIVATE ringlane-porting-kernels
  ringlane-archived-unit ringlane-compressed-unit ringlane-relocatable-unit ringlane-shared-unit
  ringlane::ringlane fmt::fmt GTest::gtest_main)
ringlane_warnings(ringlane-porting-gpu-tests)
ringlane_add_test(porting cuda $<TARGET_FILE:ringlane-porting-gpu-tests>)

find_package(Python3 3.11 COMPONENTS Interpreter)
if(Python3_FOUND AND RINGLANE_INSTALL)
  ringlane_add_test(porting-examples package env RINGLANE_BUILD=${PROJECT_BINARY_DIR}
    RINGLANE_CMAKE=${CMAKE_COMMAND} CUDACXX=${CMAKE_CUDA_COMPILER}
    RINGLANE_CUDA_TESTS=$<TARGET_FILE:ringlane-cuda-tests>
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_examples.py)
endif()

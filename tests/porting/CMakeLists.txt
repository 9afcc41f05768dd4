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
target_compile_options(ringlane-compressed-unit PRIVATE -Xfatbin=-compress-all)
set_target_properties(ringlane-relocatable-unit PROPERTIES
  CUDA_ARCHITECTURES "75;90" CUDA_SEPARABLE_COMPILATION ON CUDA_RESOLVE_DEVICE_SYMBOLS ON)

add_library(ringlane-porting-kernels STATIC forms.cu)
target_compile_options(ringlane-porting-kernels PRIVATE --extended-lambda)
ringlane_add_kernels(ringlane-porting-kernels)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_library(ringlane-porting-cases OBJECT porting_test.cpp ../support/checks.cpp)
target_include_directories(ringlane-porting-cases PRIVATE ..)
target_include_directories(ringlane-porting-cases SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(ringlane-porting-cases PUBLIC -O0)
target_link_libraries(ringlane-porting-cases PUBLIC ringlane-porting-kernels
  ringlane-archived-unit ringlane-compressed-unit ringlane-relocatable-unit ringlane-shared-unit
  ringlane::ringlane fmt::fmt GTest::gtest_main)
ringlane_warnings(ringlane-porting-cases)

add_executable(ringlane-porting-tests)
target_link_libraries(ringlane-porting-tests PRIVATE ringlane-porting-cases)
ringlane_add_test(porting cuda $<TARGET_FILE:ringlane-porting-tests>)

if(TARGET ringlane-gpu-simulator)
  foreach(target ringlane-porting-kernels ringlane-archived-unit)
    target_compile_options(${target} PRIVATE --no-compress)
  endforeach()
  add_executable(ringlane-porting-simulated-tests stand_in_runtime.cpp)
  target_link_libraries(ringlane-porting-simulated-tests PRIVATE ringlane-porting-cases)
  add_dependencies(ringlane-porting-simulated-tests ringlane-gpu-simulator)
  ringlane_warnings(ringlane-porting-simulated-tests)
  ringlane_add_test(porting-simulated unit
    env LD_LIBRARY_PATH=$<TARGET_FILE_DIR:ringlane-gpu-simulator>
    $<TARGET_FILE:ringlane-porting-simulated-tests> --gtest_filter=-PortingOnGpu.*)
endif()

find_package(Python3 3.11 COMPONENTS Interpreter)
if(Python3_FOUND AND RINGLANE_INSTALL)
  ringlane_add_test(porting-examples package env RINGLANE_BUILD=${PROJECT_BINARY_DIR}
    RINGLANE_CMAKE=${CMAKE_COMMAND} CUDACXX=${CMAKE_CUDA_COMPILER}
    RINGLANE_CUDA_TESTS=$<TARGET_FILE:ringlane-cuda-tests>
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_examples.py)
endif()

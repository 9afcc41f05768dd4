# Tests take longer to optimise than to run.
add_compile_options($<$<CONFIG:Release>:-O1>)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_compile_definitions(RINGLANE_SANITIZED)
  # These two look for faults in the product, and would double the time that tests take to compile.
  add_compile_options(-fno-sanitize=address,undefined)
endif()

# ringlane_add_test(NAME LABEL COMMAND...) registers a test that runs from the source folder, with
# the kernel cache that RINGLANE_CACHE_DIR names, else one inside the build folder.
function(ringlane_add_test name label)
  add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND
    sh -c [[export RINGLANE_CACHE_DIR="${RINGLANE_CACHE_DIR:-$0}" && exec "$@"]]
    ${PROJECT_BINARY_DIR}/kernel-cache ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 600)
endfunction()

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*_test.cpp)
if(unit_sources)
  add_executable(ringlane-unit ${unit_sources})
  target_include_directories(ringlane-unit PRIVATE . ${source_roots})
  target_compile_definitions(ringlane-unit PRIVATE RINGLANE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(ringlane-unit PRIVATE
    ringlane_internals $<TARGET_NAME_IF_EXISTS:ringlane_io> fmt::fmt GTest::gtest_main)
  ringlane_warnings(ringlane-unit)
  ringlane_add_test(unit unit $<TARGET_FILE:ringlane-unit>)
endif()

set(folders atmi conformance cli docs fuzz layers linalg model package soak stream)
if(CUDAToolkit_FOUND AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
  list(APPEND folders gpu_simulator)
endif()
if(CUDAToolkit_FOUND)
  list(APPEND folders cuda exec porting)
endif()
if(RINGLANE_OPENCL AND OPENCL_INCLUDE_DIR)
  list(APPEND folders opencl)
endif()
if(TARGET ringlane-hsa)
  list(APPEND folders hsa)
endif()
if(TARGET ringlane-mpi)
  list(APPEND folders mpi)
endif()
if(RINGLANE_BENCH)
  list(APPEND folders bench)
endif()
if(RINGLANE_PYTHON)
  list(APPEND folders peers python)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()

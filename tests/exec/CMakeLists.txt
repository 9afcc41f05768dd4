# The programs know nothing of ringlane. README.md describes them.
set(programs RINGLANE_BINARY=$<TARGET_FILE:ringlane_cli>)
if(TARGET ringlane-gpu-simulator)
  add_subdirectory(simulated)
  list(APPEND programs RINGLANE_SIMULATED=$<TARGET_FILE:ringlane-exec-simulated>)
endif()
ringlane_add_test(exec cli ${CMAKE_COMMAND} -E env ${programs} PYTHONPATH=tests/exec
  ${RINGLANE_TEST_PYTHON} -B -m unittest test_command --verbose)

enable_language(CUDA)
set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_FLAGS_RELEASE "")  # The parent folder gives the level of optimisation.
set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # clang-tidy cannot read nvcc's.

add_library(ringlane-features-cases OBJECT
  chain.cu features.cu launches.cu memory.cu per_thread.cu processes.cu streams.cu)
set_source_files_properties(per_thread.cu PROPERTIES COMPILE_OPTIONS --default-stream=per-thread)

add_custom_target(ringlane-features)
foreach(way static shared driver)
  add_executable(ringlane-features-${way} $<TARGET_OBJECTS:ringlane-features-cases>)
  set_target_properties(ringlane-features-${way} PROPERTIES LINKER_LANGUAGE CUDA)
  add_dependencies(ringlane-features ringlane-features-${way})
endforeach()
set_target_properties(ringlane-features-shared PROPERTIES
  CUDA_RUNTIME_LIBRARY Shared BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
target_sources(ringlane-features-driver PRIVATE driver.cu managed_variable.cu)
target_link_libraries(ringlane-features-driver PRIVATE CUDA::cuda_driver ${CMAKE_DL_LIBS})
# That may be the toolkit's stub, which must not be found at run time.
set_target_properties(ringlane-features-driver PROPERTIES SKIP_BUILD_RPATH ON)

ringlane_add_test(exec-features cuda ${RINGLANE_TEST_PYTHON} -B tests/exec/run_features.py
  ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} --ringlane $<TARGET_FILE:ringlane_cli>)
ringlane_add_test(exec-frameworks cuda python3 -B tests/exec/run_frameworks.py
  $<TARGET_FILE:ringlane_cli>)
set_tests_properties(exec-features exec-frameworks PROPERTIES SKIP_RETURN_CODE 77)

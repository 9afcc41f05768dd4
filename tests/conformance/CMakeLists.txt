find_package(nlohmann_json REQUIRED)

add_executable(ringlane-conformance
  ../support/checks.cpp
  ../support/fixture.cpp
  ../support/main.cpp
  capability_test.cpp
  cpu_waiting_test.cpp
  crossing_test.cpp
  defaults_test.cpp
  device_test.cpp
  executor_test.cpp
  generated_kernels_test.cpp
  graph_test.cpp
  group_kernels_test.cpp
  kernel_fixture.cpp
  opencl_test.cpp
  queue_test.cpp
  random_graph_test.cpp
  rounding_test.cpp
  signal_test.cpp
  task_test.cpp
  thread_kernels_test.cpp
  time_test.cpp
  wavefront_test.cpp)
foreach(file blocks.cl blocks.cu cpu_waiting.cu device_api.cu language.cl tasks.cl tasks.cu
             threads.cl threads.cu waiting.cu warps.cu)
  string(MAKE_C_IDENTIFIER ${file} name)
  ringlane_embed(ringlane-conformance ${name} kernels/${file})
endforeach()
target_include_directories(ringlane-conformance PRIVATE ..)
target_link_libraries(ringlane-conformance PRIVATE
  ringlane::ringlane fmt::fmt GTest::gtest nlohmann_json::nlohmann_json)
# Optimising these tests takes longer than running them. Their references must round as kernels do
# under --fmad=false.
target_compile_options(ringlane-conformance PRIVATE -O0 -ffp-contract=off)
ringlane_warnings(ringlane-conformance)
ringlane_add_test(conformance conformance $<TARGET_FILE:ringlane-conformance>)

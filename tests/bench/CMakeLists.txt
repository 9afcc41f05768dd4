add_executable(ringlane-bench-tests harness_test.cpp)
target_include_directories(ringlane-bench-tests PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(ringlane-bench-tests PRIVATE
  ringlane_bench_harness ringlane GTest::gtest_main)
target_compile_options(ringlane-bench-tests PRIVATE -O0)
ringlane_warnings(ringlane-bench-tests)
ringlane_add_test(bench-harness bench $<TARGET_FILE:ringlane-bench-tests>)

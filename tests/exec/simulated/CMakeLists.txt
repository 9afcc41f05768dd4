add_executable(ringlane-exec-simulated calls_test.cpp order_test.cpp)
target_link_libraries(ringlane-exec-simulated PRIVATE
  ringlane-gpu-simulator GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(ringlane-exec-simulated PRIVATE -O0)
ringlane_warnings(ringlane-exec-simulated)

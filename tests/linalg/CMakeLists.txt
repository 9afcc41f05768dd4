add_executable(ringlane-linalg ../support/checks.cpp blocks_test.cpp cholesky_test.cpp
  handle_factor_test.cpp handle_solve_test.cpp handle_test.cpp)
target_include_directories(ringlane-linalg PRIVATE ..)
target_link_libraries(ringlane-linalg PRIVATE
  ringlane_internals ringlane_io fmt::fmt GTest::gtest_main)
# The references are cubic loops, which need some optimisation, but not much.
target_compile_options(ringlane-linalg PRIVATE -O1)
ringlane_warnings(ringlane-linalg)
ringlane_add_test(linalg linalg $<TARGET_FILE:ringlane-linalg>)

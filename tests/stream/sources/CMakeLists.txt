add_executable(ringlane-sources ../../support/checks.cpp
  acquisitions_test.cpp captures_test.cpp files_test.cpp frames_test.cpp udp_test.cpp)
target_include_directories(ringlane-sources PRIVATE ../.. ${source_roots})
target_link_libraries(ringlane-sources PRIVATE
  ringlane::ringlane ringlane_io fmt::fmt GTest::gtest_main)
target_compile_options(ringlane-sources PRIVATE -O0)
ringlane_warnings(ringlane-sources)
ringlane_add_test(sources stream $<TARGET_FILE:ringlane-sources>)

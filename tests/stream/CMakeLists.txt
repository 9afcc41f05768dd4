file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(ringlane-stream ../support/checks.cpp ${sources})
target_include_directories(ringlane-stream PRIVATE .. ${source_roots})
target_link_libraries(ringlane-stream PRIVATE
  ringlane::ringlane ringlane_io fmt::fmt GTest::gtest_main)
target_compile_options(ringlane-stream PRIVATE -O0)
ringlane_embed(ringlane-stream test_stream_stages_cu stages.cu)
ringlane_embed(ringlane-stream test_stream_stages_cl stages.cl)
ringlane_warnings(ringlane-stream)
ringlane_add_test(stream stream $<TARGET_FILE:ringlane-stream>)

# The producer's header is C, and needs nothing else.
add_test(NAME stream-shm-header COMMAND ${CMAKE_CXX_COMPILER} -x c -std=c99 -Wall -Wextra -Wpedantic
  -Werror -fsyntax-only ${PROJECT_SOURCE_DIR}/include/ringlane/stream/shm.h)
set_tests_properties(stream-shm-header PROPERTIES LABELS stream)

add_subdirectory(sources)

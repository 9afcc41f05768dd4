# The loader opens the same copy of the mock that the tests are linked to.
add_library(ringlane-mock-icd SHARED mock_icd.cpp mock_icd_queues.cpp)
target_include_directories(ringlane-mock-icd PRIVATE ..)
target_include_directories(ringlane-mock-icd SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})
target_link_libraries(ringlane-mock-icd PRIVATE Threads::Threads)
target_compile_options(ringlane-mock-icd PRIVATE -O0)
ringlane_warnings(ringlane-mock-icd)
set(vendors ${CMAKE_CURRENT_BINARY_DIR}/vendors/)
file(GENERATE OUTPUT ${vendors}mock.icd CONTENT "$<TARGET_FILE:ringlane-mock-icd>\n")

# These tests see no other OpenCL driver: see mock_device.hpp.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(ringlane-opencl ../support/checks.cpp ${sources})
target_include_directories(ringlane-opencl PRIVATE .. ${source_roots})
target_compile_definitions(ringlane-opencl PRIVATE
  RINGLANE_MOCK_VENDORS="${vendors}" RINGLANE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(ringlane-opencl PRIVATE
  ringlane::ringlane ringlane-mock-icd fmt::fmt GTest::gtest_main)
target_compile_options(ringlane-opencl PRIVATE -O0)
ringlane_warnings(ringlane-opencl)
ringlane_add_test(opencl opencl $<TARGET_FILE:ringlane-opencl>)

# The benchmark checks every word that it is given.
if(TARGET ringlane-bench)
  add_library(ringlane-mock-board MODULE mock_board.cpp)
  target_include_directories(ringlane-mock-board PRIVATE ..)
  target_link_libraries(ringlane-mock-board PRIVATE ringlane-mock-icd)
  ringlane_warnings(ringlane-mock-board)
  ringlane_add_test(roundtrip-directgma opencl ${CMAKE_COMMAND} -E env --unset=OCL_ICD_FILENAMES
    OCL_ICD_VENDORS=${vendors} LD_PRELOAD=$<TARGET_FILE:ringlane-mock-board>
    $<TARGET_FILE:ringlane-bench> roundtrip --device opencl:0 --rounds 3 --pages 4
    --bar /proc/self/fd/99 --emulate --bar-address 0x3800000000 --packet-bytes 128
    --address-flag 0x8000 --startup 0x200=1 --shutdown 0x200=0 --reset-pause 0.01)
endif()

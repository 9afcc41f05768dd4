add_executable(ringlane-mpi-tests
  ../support/checks.cpp
  cholesky_test.cpp
  job_test.cpp
  main.cpp
  messenger_test.cpp
  stream_test.cpp)
target_include_directories(ringlane-mpi-tests PRIVATE .. ${source_roots})
target_link_libraries(ringlane-mpi-tests PRIVATE ringlane::mpi fmt::fmt GTest::gtest)
ringlane_warnings(ringlane-mpi-tests)
foreach(language cl cu)
  ringlane_embed(ringlane-mpi-tests mpi_saxpy_${language}
    ${PROJECT_SOURCE_DIR}/examples/kernels/saxpy.${language})
endforeach()

ringlane_add_test(mpi mpi ${CMAKE_COMMAND} -E env RINGLANE_BINARY=$<TARGET_FILE:ringlane_cli>
  RINGLANE_MPIEXEC=${MPIEXEC_EXECUTABLE} PYTHONPATH=tests/cli
  ${RINGLANE_TEST_PYTHON} -B -m unittest discover --verbose --start-directory tests/mpi)
set_tests_properties(mpi PROPERTIES COST 1)  # It is long, so it starts early.

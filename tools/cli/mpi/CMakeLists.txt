add_executable(ringlane_mpi_cli
  cholesky.cpp
  main.cpp
  stream.cpp
  stream_flags.cpp
  stream_report.cpp)
set_target_properties(ringlane_mpi_cli PROPERTIES OUTPUT_NAME ringlane-mpi)
target_link_libraries(ringlane_mpi_cli PRIVATE ringlane_commands ringlane::mpi)
ringlane_warnings(ringlane_mpi_cli)
add_dependencies(ringlane_cli ringlane_mpi_cli)

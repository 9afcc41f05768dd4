add_library(ringlane-mpi SHARED
  calls.cpp
  check.cpp
  cholesky.cpp
  message_thread.cpp
  grid.cpp
  job.cpp
  joined_file.cpp
  joined_recorder.cpp
  lockstep.cpp
  messenger.cpp
  part.cpp
  share.cpp
  share_input.cpp
  share_output.cpp
  shared_file.cpp
  stream.cpp
  substitution.cpp)
add_library(ringlane::mpi ALIAS ringlane-mpi)
target_include_directories(ringlane-mpi PRIVATE ${source_roots})
target_link_libraries(ringlane-mpi PUBLIC ringlane::ringlane $<BUILD_INTERFACE:MPI::MPI_CXX>
  PRIVATE ringlane_io fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ringlane-mpi PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(ringlane-mpi PROPERTIES BUILD_RPATH_USE_ORIGIN ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
ringlane_warnings(ringlane-mpi)

# A library of its own, since the command and libringlane-mpi.so write files too.
add_library(ringlane_files STATIC output_file.cpp)
target_include_directories(ringlane_files PRIVATE ${PROJECT_SOURCE_DIR}/include ${source_roots})
target_link_libraries(ringlane_files PRIVATE fmt::fmt)
ringlane_warnings(ringlane_files)

ringlane_require(FastFloat libfast-float-dev)
ringlane_require(ZLIB zlib1g-dev)

add_library(ringlane_io STATIC
  byte_reader.cpp capture.cpp containers.cpp datagrams.cpp dtype.cpp endpoint.cpp file.cpp
  lines.cpp matrices.cpp matrix_market.cpp npy.cpp npy_header.cpp scratch.cpp)
target_include_directories(ringlane_io PUBLIC ${PROJECT_SOURCE_DIR}/include ${source_roots})
target_link_libraries(ringlane_io PRIVATE ringlane_files fmt::fmt FastFloat::fast_float ZLIB::ZLIB)
ringlane_warnings(ringlane_io)

add_subdirectory(hdf5)

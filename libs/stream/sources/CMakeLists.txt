ringlane_layer(ringlane_sources
  assembler.cpp
  captures.cpp
  counter.cpp
  field.cpp
  files.cpp
  frame_table.cpp
  intake.cpp
  numbering.cpp
  packet_source.cpp
  sender.cpp
  udp.cpp)
target_link_libraries(ringlane_sources PUBLIC ringlane_io)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(ringlane_sources SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
ringlane_use_zeromq(ringlane_sources zeromq.cpp)

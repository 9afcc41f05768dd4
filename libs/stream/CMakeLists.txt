ringlane_layer(ringlane_stream
  armed_run.cpp
  board.cpp
  chain.cpp
  chain_submit.cpp
  chain_views.cpp
  collector.cpp
  emulator.cpp
  kernels.cpp
  outputs.cpp
  pipeline.cpp
  producer.cpp
  shm.cpp
  statistics.cpp)
target_link_libraries(ringlane_stream PUBLIC ringlane_io)
ringlane_embed(ringlane_stream stream_gate_hpp device/gate.hpp)
ringlane_embed(ringlane_stream stream_kernels_cu device/kernels.cu)
ringlane_embed(ringlane_stream stream_kernels_cl device/kernels.cl)

add_subdirectory(sources)

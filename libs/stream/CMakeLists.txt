option(RINGLANE_ZMQ "Build the ZeroMQ source and sink if libzmq3-dev is found" ON)
find_path(RINGLANE_ZMQ_INCLUDE zmq.h)
find_library(RINGLANE_ZMQ_LIBRARY zmq)
set(has_zeromq FALSE)
if(RINGLANE_ZMQ AND RINGLANE_ZMQ_INCLUDE AND RINGLANE_ZMQ_LIBRARY)
  set(has_zeromq TRUE)
endif()
ringlane_report("ZeroMQ" has_zeromq libzmq3-dev)

# Adds SOURCE to TARGET, and defines the macro RINGLANE_ZMQ, if ZeroMQ is there.
function(ringlane_use_zeromq target source)
  if(has_zeromq)
    target_sources(${target} PRIVATE ${source})
    target_compile_definitions(${target} PRIVATE RINGLANE_ZMQ)
    target_include_directories(${target} SYSTEM PRIVATE ${RINGLANE_ZMQ_INCLUDE})
    target_link_libraries(${target} PUBLIC ${RINGLANE_ZMQ_LIBRARY})
  endif()
endfunction()

ringlane_layer(ringlane_stream
  armed_run.cpp
  board.cpp
  board_options.cpp
  chain.cpp
  chain_submit.cpp
  chain_views.cpp
  delivery.cpp
  emulator.cpp
  guarded_buffer.cpp
  hdf5_plugin.cpp
  kernels.cpp
  layouts.cpp
  newest_page.cpp
  output_guards.cpp
  pipeline.cpp
  producer.cpp
  replies.cpp
  reply_targets.cpp
  shm.cpp
  statistics.cpp)
target_link_libraries(ringlane_stream PUBLIC ringlane_io)
ringlane_embed(ringlane_stream stream_gate_hpp device/gate.hpp)
ringlane_embed(ringlane_stream stream_kernels_cu device/kernels.cu)
ringlane_embed(ringlane_stream stream_kernels_cl device/kernels.cl)

add_subdirectory(sinks)
add_subdirectory(sources)

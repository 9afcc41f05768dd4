option(RINGLANE_ZMQ "Build the ZeroMQ source and sink if libzmq3-dev is found" ON)
find_path(RINGLANE_ZMQ_INCLUDE zmq.h)
find_library(RINGLANE_ZMQ_LIBRARY zmq)
set(has_zeromq FALSE)
if(RINGLANE_ZMQ AND RINGLANE_ZMQ_INCLUDE AND RINGLANE_ZMQ_LIBRARY)
  set(has_zeromq TRUE)
endif()
ringlane_report("ZeroMQ" has_zeromq libzmq3-dev)

# libringlane-zmq.so, which libringlane.so loads from its own folder when a socket needs it.
if(has_zeromq)
  add_library(ringlane-zmq MODULE zeromq_plugin.cpp)
  target_include_directories(ringlane-zmq PRIVATE ${PROJECT_SOURCE_DIR}/include ${source_roots})
  target_include_directories(ringlane-zmq SYSTEM PRIVATE ${RINGLANE_ZMQ_INCLUDE})
  target_link_libraries(ringlane-zmq PRIVATE ${RINGLANE_ZMQ_LIBRARY})
  ringlane_warnings(ringlane-zmq)
  add_dependencies(ringlane ringlane-zmq)
endif()

# Adds SOURCE to TARGET, and defines the macro RINGLANE_ZMQ, if ZeroMQ is there.
function(ringlane_use_zeromq target source)
  if(has_zeromq)
    target_sources(${target} PRIVATE ${source})
    target_compile_definitions(${target} PRIVATE RINGLANE_ZMQ)
    target_include_directories(${target} SYSTEM PRIVATE ${RINGLANE_ZMQ_INCLUDE})
  endif()
endfunction()

ringlane_layer(ringlane_stream
  board.cpp
  board_options.cpp
  chain.cpp
  delivery.cpp
  emulator.cpp
  external_feed.cpp
  fetcher.cpp
  guarded_buffer.cpp
  kernels.cpp
  layouts.cpp
  newest_page.cpp
  output_guards.cpp
  page_memory.cpp
  page_queues.cpp
  pipeline.cpp
  plan.cpp
  plugins.cpp
  producer.cpp
  publisher.cpp
  replies.cpp
  reply_targets.cpp
  ring_reader.cpp
  shm.cpp
  stage_call.cpp
  statistics.cpp)
target_link_libraries(ringlane_stream PUBLIC ringlane_io)
ringlane_embed(ringlane_stream stream_kernels_cu device/kernels.cu)
ringlane_embed(ringlane_stream stream_kernels_cl device/kernels.cl)

add_subdirectory(sinks)
add_subdirectory(sources)

find_package(Boost CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)

# The layers that know no vendor are one object library, so that calls between them are inlined.
ringlane_layer(ringlane_core
  api/buffer.cpp api/device.cpp api/device_list.cpp api/exit.cpp api/gpu_probe.cpp api/graph.cpp
  api/program.cpp api/queue.cpp api/signal.cpp api/task.cpp
  base/clock.cpp base/library.cpp base/shared_word.cpp base/wait.cpp
  graph/executable.cpp graph/graph_run.cpp graph/graph_shape.cpp graph/graph_state.cpp
  graph/levels.cpp graph/partition.cpp graph/recorder.cpp graph/worker_lists.cpp
  runtime/adoptions.cpp runtime/binding.cpp runtime/block_pool.cpp
  runtime/closing.cpp runtime/dependencies.cpp runtime/device_state.cpp runtime/diagnosis.cpp
  runtime/exposed_buffers.cpp runtime/failure.cpp runtime/foreign_streams.cpp
  runtime/host_pool.cpp runtime/launch_check.cpp
  runtime/messages.cpp runtime/operation.cpp runtime/progress.cpp runtime/queue_state.cpp
  runtime/reclaimer.cpp runtime/signal_state.cpp runtime/stream_timeline.cpp runtime/submitter.cpp
  runtime/timeline.cpp runtime/trace.cpp runtime/transfer.cpp runtime/work.cpp)
target_compile_definitions(ringlane_core PRIVATE RINGLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(ringlane_core PRIVATE Boost::headers nlohmann_json::nlohmann_json)

add_subdirectory(base)
add_subdirectory(compile)
add_subdirectory(backends)
if(CUDAToolkit_FOUND)
  add_subdirectory(interpose)
endif()

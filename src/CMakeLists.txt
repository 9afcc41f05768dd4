find_package(Boost CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)

# The layers that know no vendor are one object library, so that calls between them are inlined.
ringlane_layer(ringlane_core
  api/buffer.cpp api/device.cpp api/device_list.cpp api/gpu_probe.cpp api/graph.cpp
  api/program.cpp api/queue.cpp api/signal.cpp api/task.cpp
  base/library.cpp base/shared_word.cpp base/wait.cpp
  graph/graph_image.cpp graph/graph_layout.cpp graph/graph_shape.cpp graph/graph_weave.cpp
  graph/recorder.cpp
  runtime/adoptions.cpp runtime/binding.cpp runtime/block_pool.cpp runtime/clock.cpp
  runtime/engine_dispatch.cpp runtime/engine_failure.cpp runtime/engine_lanes.cpp
  runtime/engine_report.cpp runtime/engine_run.cpp runtime/engine_start.cpp
  runtime/engine_submit.cpp runtime/graveyard.cpp runtime/host_pool.cpp runtime/record.cpp
  runtime/resident.cpp runtime/ring.cpp runtime/route.cpp runtime/trace.cpp runtime/work.cpp)
target_compile_definitions(ringlane_core PRIVATE RINGLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(ringlane_core PRIVATE Boost::headers nlohmann_json::nlohmann_json)

add_subdirectory(base)
add_subdirectory(compile)
add_subdirectory(backends)
if(CUDAToolkit_FOUND)
  add_subdirectory(interpose)
endif()

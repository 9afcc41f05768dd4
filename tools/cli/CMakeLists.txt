ringlane_require(CLI11 libcli11-dev)
ringlane_require(nlohmann_json nlohmann-json3-dev)

add_library(ringlane_commands OBJECT
  cholesky.cpp
  cholesky_report.cpp
  cholesky_request.cpp
  clock.cpp
  command_line.cpp
  compile.cpp
  crash.cpp
  demo.cpp
  devices.cpp
  ending.cpp
  exec.cpp
  json.cpp
  kernel_arguments.cpp
  kernel_listing.cpp
  parse.cpp
  run.cpp
  session.cpp
  source.cpp
  stream/command.cpp
  stream/flags.cpp
  stream/inputs.cpp
  stream/outputs.cpp
  stream/report.cpp
  stream/run.cpp
  stream/signals.cpp
  stream/stages.cpp
  text.cpp
  timing.cpp
  value.cpp)
target_link_libraries(ringlane_commands PUBLIC
  ringlane::ringlane ringlane_io CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
ringlane_warnings(ringlane_commands)
foreach(file dark_frame.cl dark_frame.cu saxpy.cl saxpy.cu)
  string(REPLACE . _ name ${file})
  ringlane_embed(ringlane_commands ${name} ${PROJECT_SOURCE_DIR}/examples/kernels/${file})
endforeach()

add_executable(ringlane_cli main.cpp)
set_target_properties(ringlane_cli PROPERTIES OUTPUT_NAME ringlane)
target_link_libraries(ringlane_cli PRIVATE ringlane_commands)
ringlane_warnings(ringlane_cli)
if(TARGET ringlane-clocks)
  add_dependencies(ringlane_cli ringlane-interposer ringlane-clocks)
endif()

if(TARGET ringlane-mpi)
  add_subdirectory(mpi)
endif()

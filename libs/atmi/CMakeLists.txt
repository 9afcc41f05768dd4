add_library(ringlane-atmi SHARED
  cpu_task.cpp gpu.cpp host_pool.cpp kernel.cpp launch.cpp memory.cpp program_memory.cpp
  runtime.cpp scheduler.cpp)
add_library(ringlane::atmi ALIAS ringlane-atmi)
# Programs include <atmi_runtime.h>, with no folder.
target_include_directories(ringlane-atmi PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/ringlane/atmi>)
target_link_libraries(ringlane-atmi PRIVATE ringlane_compat)
target_compile_options(ringlane-atmi PRIVATE -fno-semantic-interposition)
# Its threads may outlive a dlclose.
target_link_options(ringlane-atmi PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(ringlane-atmi PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  BUILD_RPATH_USE_ORIGIN ON LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
ringlane_warnings(ringlane-atmi)

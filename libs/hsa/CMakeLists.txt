option(RINGLANE_HSA "Build libringlane-hsa.so if libhsa-runtime-dev is found" ON)
find_path(RINGLANE_HSA_INCLUDE hsa/hsa_ext_amd.h)
set(found FALSE)
if(RINGLANE_HSA AND RINGLANE_HSA_INCLUDE)
  set(found TRUE)
endif()
ringlane_report("HSA layer" found libhsa-runtime-dev)
if(NOT found)
  return()
endif()

add_library(ringlane-hsa SHARED
  address_space.cpp agent.cpp executable.cpp isa.cpp launcher.cpp memory.cpp pool.cpp
  processor.cpp queue.cpp reservations.cpp runtime.cpp signal.cpp status.cpp system.cpp
  unsupported.cpp waiting.cpp watcher.cpp ${PROJECT_SOURCE_DIR}/src/base/wait.cpp)
add_library(ringlane::hsa ALIAS ringlane-hsa)
target_include_directories(ringlane-hsa PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(ringlane-hsa SYSTEM PUBLIC $<BUILD_INTERFACE:${RINGLANE_HSA_INCLUDE}>)
target_link_libraries(ringlane-hsa PRIVATE ringlane_compat)
# Callers pass AMD's attributes as the standard's enums, outside their range.
target_compile_options(ringlane-hsa PRIVATE -fno-sanitize=enum -fno-semantic-interposition)
# Its threads may outlive a dlclose.
target_link_options(ringlane-hsa PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(ringlane-hsa PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  BUILD_RPATH_USE_ORIGIN ON LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
ringlane_warnings(ringlane-hsa)

# Two small libraries that are loaded ahead of all others. They need only the C library.
function(ringlane_preloaded_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE ${source_roots} ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_features(${name} PRIVATE cxx_std_20)
  # dlsym and dlopen must end in a jump, whatever the build's type.
  target_compile_options(${name} PRIVATE -O2 -fno-exceptions -fno-sanitize=all)
  target_link_options(${name} PRIVATE LINKER:--as-needed LINKER:-z,nodelete -fno-sanitize=all)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden BUILD_RPATH $ORIGIN)
  ringlane_warnings(${name})
endfunction()

ringlane_preloaded_library(ringlane-interposer preload.cpp)
target_compile_definitions(ringlane-interposer PRIVATE
  RINGLANE_SONAME="libringlane.so.${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}")

# It exports what the toolkit's stand-in for the driver does.
file(STRINGS ${CUDA_cuda_driver_LIBRARY} symbols REGEX "^cu[A-Z][A-Za-z0-9_]+$")
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE ".+" "RINGLANE_EXPORT(\\0)\n")
list(JOIN symbols "" symbols)
file(CONFIGURE OUTPUT driver_symbols.inc CONTENT "${symbols}")

ringlane_preloaded_library(ringlane-clocks clocks.cpp)
target_link_libraries(ringlane-clocks PRIVATE ringlane-interposer)

# What ringlane_add_kernels links. The interposer must come before the driver, and stay though nothing
# that the linker has seen by then needs it.
add_library(ringlane-hooks INTERFACE)
add_library(ringlane::hooks ALIAS ringlane-hooks)
target_link_libraries(ringlane-hooks INTERFACE ringlane ringlane-interposer)
target_link_options(ringlane-hooks INTERFACE $<HOST_LINK:LINKER:--wrap=dlsym>
  $<HOST_LINK:LINKER:--push-state> $<HOST_LINK:LINKER:--no-as-needed>
  $<HOST_LINK:$<TARGET_FILE:$<TARGET_NAME:ringlane-interposer>>> $<HOST_LINK:LINKER:--pop-state>)

# The rest is part of libringlane.
ringlane_layer(ringlane_interpose
  app_context.cpp app_kernel.cpp app_stream.cpp copies.cpp deferred_wait.cpp images.cpp imports.cpp
  launches.cpp lifetimes.cpp process.cpp report.cpp symbols.cpp waits.cpp)
target_include_directories(ringlane_interpose SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(ringlane_interpose PRIVATE Boost::headers nlohmann_json::nlohmann_json)
target_compile_definitions(ringlane_interpose PRIVATE
  RINGLANE_INTERPOSER_SONAME="libringlane-interposer.so")

ringlane_layer(ringlane_compile
  cache.cpp compile.cpp cubin.cpp cuda_binary.cpp demangle.cpp element.cpp fatbin.cpp files.cpp
  hash.cpp image.cpp includes.cpp kernels.cpp options.cpp ptxas.cpp signature.cpp source.cpp
  nvrtc/compiler.cpp nvrtc/library.cpp
  nvrtc/search.cpp nvrtc/versions.cpp)
target_link_libraries(ringlane_compile PUBLIC ringlane_files)

# For demangle.cpp. With the shared library first, nothing else is taken from the archive.
target_link_libraries(ringlane_compile PUBLIC stdc++ supc++)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(ringlane_compile SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
foreach(library zstd lz4)  # For compressed fatbins.
  find_path(${library}_INCLUDE_DIR ${library}.h)
  find_library(${library}_LIBRARY ${library})
  if(NOT ${library}_INCLUDE_DIR OR NOT ${library}_LIBRARY)
    message(FATAL_ERROR "${library} was not found: install lib${library}-dev")
  endif()
  target_include_directories(ringlane_compile SYSTEM PRIVATE ${${library}_INCLUDE_DIR})
  target_link_libraries(ringlane_compile PUBLIC ${${library}_LIBRARY})
endforeach()
set_source_files_properties(compile.cpp PROPERTIES
  COMPILE_DEFINITIONS RINGLANE_VERSION="${PROJECT_VERSION}")
if(CUDAToolkit_FOUND)
  set_source_files_properties(nvrtc/search.cpp PROPERTIES
    COMPILE_DEFINITIONS RINGLANE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
endif()

# Defines FUNCTION of headers.hpp: every file in ROOT/FOLDER, named by its path from ROOT.
function(embed_headers function root folder)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${root} ${root}/${folder}*)
  foreach(name ${names})
    string(MAKE_C_IDENTIFIER ringlane_header_${name} symbol)
    string(APPEND embeds "RINGLANE_EMBED(${symbol}, \"${root}/${name}\");\n")
    string(APPEND entries "      {\"${name}\", {${symbol}_begin, ${symbol}_end}},\n")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  configure_file(headers.cpp.in ${source} @ONLY)
  list(TRANSFORM names PREPEND ${root}/)
  set_source_files_properties(${source} PROPERTIES
    OBJECT_DEPENDS "${names}" SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(ringlane_compile PRIVATE ${source})
endfunction()

embed_headers(device_headers ${PROJECT_SOURCE_DIR}/include ringlane/device/)
embed_headers(cpu_headers ${CMAKE_CURRENT_SOURCE_DIR}/host/include "")
embed_headers(stand_in_headers ${CMAKE_CURRENT_SOURCE_DIR}/nvrtc/include "")

foreach(folder ptx host opencl amd)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
set_property(SOURCE source.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

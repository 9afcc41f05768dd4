# Private headers are included by their path from one of these folders.
set(source_roots ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/libs ${PROJECT_SOURCE_DIR}/tools)

# The warnings that all of our code is built with.
function(ringlane_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow)
  # GCC cannot tell which storage a small_vector uses, and warns of reading past the small one.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-stringop-overread>)
endfunction()

# ringlane_layer(NAME SOURCE...) makes an object library that is part of libringlane.
function(ringlane_layer name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${source_roots})
  target_link_libraries(${name} PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(${name} PRIVATE -fno-semantic-interposition)
  ringlane_warnings(${name})
  # One translation unit builds several times sooner, and lets the compiler inline across files.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(ringlane PRIVATE ${name})
  target_link_libraries(ringlane_internals PRIVATE ${name})
endfunction()

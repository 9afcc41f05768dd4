# The package, laid out in the build folder's python/ as it is in a wheel. cmake/Install.cmake adds
# the library and the command to the wheel.
find_package(Python 3.11 REQUIRED
  COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no nanobind: install it with pip, name another "
    "interpreter in Python_EXECUTABLE, or set RINGLANE_PYTHON=OFF")
endif()

# From Python 3.12 on, one module serves every later version.
nanobind_add_module(ringlane_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE
  src/buffers.cpp
  src/call.cpp
  src/devices.cpp
  src/graphs.cpp
  src/interpreter.cpp
  src/linalg.cpp
  src/module.cpp
  src/queues.cpp
  src/streams.cpp
  src/tasks.cpp)
set(package ${PROJECT_BINARY_DIR}/python/ringlane)
set_target_properties(ringlane_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# -O3 takes half as long again, and gains nothing.
target_compile_options(ringlane_python PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(ringlane_python PRIVATE ringlane::ringlane)
ringlane_warnings(ringlane_python)

# nanobind's own library is not ours to check, and its files do not compile as one.
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM targets ringlane_python)
set_target_properties(${targets} PROPERTIES
  UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF COMPILE_WARNING_AS_ERROR OFF)

file(MAKE_DIRECTORY ${package}/bin)
file(GLOB files CONFIGURE_DEPENDS ringlane/*.*)
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ringlane ${package}/bin/ringlane SYMBOLIC)
add_dependencies(ringlane_python ringlane_cli)

install(TARGETS ringlane_python DESTINATION ringlane COMPONENT python EXCLUDE_FROM_ALL)

find_package(Python3 3.11 COMPONENTS Interpreter)
# A user's program would need the sanitizer too.
if(Python3_FOUND AND RINGLANE_INSTALL AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  ringlane_add_test(prefix package env RINGLANE_BUILD=${PROJECT_BINARY_DIR}
    RINGLANE_VERSION=${PROJECT_VERSION} RINGLANE_CMAKE=${CMAKE_COMMAND}
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_prefix.py)
endif()
if(Python3_FOUND AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  ringlane_add_test(run-script package
    ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_run_script.py)
endif()

# scripts/python.sh puts the oldest NVRTC into the environment that the package is built in.
if(RINGLANE_PYTHON)
  ringlane_add_test(toolkits package env RINGLANE_BUILD=${PROJECT_BINARY_DIR}
    ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_toolkits.py --verbose)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

ringlane_add_test(python python ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_BINARY_DIR}/python
  ${Python_EXECUTABLE} -B -m unittest discover --verbose --start-directory tests/python)
# NumPy 1.24, which scripts/python.sh keeps there, has no wheel for a later Python.
cmake_path(GET Python_EXECUTABLE PARENT_PATH bin)
if(EXISTS ${bin}/../oldest/numpy)
  ringlane_add_test(python-oldest-numpy python ${CMAKE_COMMAND} -E env
    PYTHONPATH=${PROJECT_BINARY_DIR}/python:${bin}/../oldest:tests/python
    ${Python_EXECUTABLE} -B -m unittest --verbose test_arrays test_cholesky test_kernels test_streams)
endif()
ringlane_add_test(wheel python
  ${Python_EXECUTABLE} -B tests/python/check_wheel.py ${PROJECT_BINARY_DIR})

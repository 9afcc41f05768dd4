# The command beside other people's programs, which scripts/python.sh installs from PyPI.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
ringlane_add_test(peers cli ${CMAKE_COMMAND} -E env RINGLANE_BINARY=$<TARGET_FILE:ringlane_cli>
  PYTHONPATH=tests/cli ${Python_EXECUTABLE} -B -m unittest discover --verbose
  --start-directory tests/peers)

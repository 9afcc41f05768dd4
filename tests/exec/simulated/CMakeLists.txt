add_executable(ringlane-exec-simulated calls_test.cpp order_test.cpp)
target_link_libraries(ringlane-exec-simulated PRIVATE
  ringlane-gpu-simulator GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(ringlane-exec-simulated PRIVATE -O0)
ringlane_warnings(ringlane-exec-simulated)

add_library(ringlane-exec-plugin MODULE plugin.cpp)
target_link_libraries(ringlane-exec-plugin PRIVATE ringlane-gpu-simulator ${CMAKE_DL_LIBS})
ringlane_warnings(ringlane-exec-plugin)
# The program opens it by name, so dlopen must see who calls it.
set_target_properties(ringlane-exec-simulated PROPERTIES
  BUILD_RPATH $<TARGET_FILE_DIR:ringlane-exec-plugin>)
add_dependencies(ringlane-exec-simulated ringlane-exec-plugin)

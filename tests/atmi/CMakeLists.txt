add_executable(ringlane-atmi-tests gpu_task_test.cpp runtime_test.cpp support.cpp task_test.cpp)
ringlane_embed(ringlane-atmi-tests atmi_kernels_cu kernels/kernels.cu)
ringlane_embed(ringlane-atmi-tests atmi_kernels_cl kernels/kernels.cl)
target_include_directories(ringlane-atmi-tests PRIVATE ..)
# The library proper only lists devices and compiles modules.
target_link_libraries(ringlane-atmi-tests PRIVATE ringlane::atmi ringlane::ringlane GTest::gtest)
target_compile_options(ringlane-atmi-tests PRIVATE -O0)
# So that the tests run wherever bin/ and lib/ are copied to.
set_target_properties(ringlane-atmi-tests PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
ringlane_warnings(ringlane-atmi-tests)

# The layer takes one back end in each process.
ringlane_add_test(atmi atmi $<TARGET_FILE:ringlane-atmi-tests>)
if(RINGLANE_OPENCL AND OPENCL_INCLUDE_DIR)
  ringlane_add_test(atmi-opencl atmi env RINGLANE_DEVICE=opencl $<TARGET_FILE:ringlane-atmi-tests>)
  set_tests_properties(atmi-opencl PROPERTIES SKIP_RETURN_CODE 77)
endif()

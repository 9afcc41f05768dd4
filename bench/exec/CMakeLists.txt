# It knows nothing of ringlane, and is built as any CUDA program is.
enable_language(CUDA)
set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # clang-tidy cannot read nvcc's.

add_executable(ringlane-bench-habits habits.cu)
set_target_properties(ringlane-bench-habits PROPERTIES CUDA_STANDARD 17)
add_dependencies(ringlane-bench ringlane-bench-habits)
if(TARGET ringlane_cli)
  add_dependencies(ringlane-bench ringlane_cli)
endif()

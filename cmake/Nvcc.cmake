set(RINGLANE_CUDA_ARCHITECTURES 90 CACHE STRING
  "The GPUs for which the library holds machine code, such as 86;90. Others compile its PTX")

# ringlane_nvcc(OUTPUT SOURCE OPTION...) compiles device code to a file in the current build folder.
function(ringlane_nvcc output source)
  cmake_path(ABSOLUTE_PATH source)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${output})
  list(TRANSFORM source_roots PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${file}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 ${ARGN} -I${PROJECT_SOURCE_DIR}/include
            ${includes} -MD -MF ${file}.d -o ${file} ${source}
    DEPENDS ${source}
    DEPFILE ${file}.d
    COMMENT "Compiling ${output}"
    VERBATIM)
endfunction()

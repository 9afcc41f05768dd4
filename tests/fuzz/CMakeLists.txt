option(RINGLANE_FUZZ "Build the libFuzzer targets, which need clang; see tests/fuzz/README.md" OFF)

file(GLOB harnesses CONFIGURE_DEPENDS *.cpp)
include_directories(${PROJECT_SOURCE_DIR}/include ${source_roots})
link_libraries(fmt::fmt)

if(NOT RINGLANE_FUZZ)
  # Only compiled, so that they keep up with the parsers. Each file's entry gets a name of its own.
  if(CMAKE_BUILD_TYPE STREQUAL "Release")
    add_library(ringlane_fuzz_harnesses OBJECT ${harnesses})
    set_target_properties(ringlane_fuzz_harnesses PROPERTIES
      UNITY_BUILD_UNIQUE_ID LLVMFuzzerTestOneInput)
    target_compile_options(ringlane_fuzz_harnesses PRIVATE -O0)
    ringlane_warnings(ringlane_fuzz_harnesses)
  endif()
  return()
endif()

ringlane_require(FastFloat libfast-float-dev)
ringlane_require(ZLIB zlib1g-dev)
ringlane_require(nlohmann_json nlohmann-json3-dev)
link_libraries(stdc++ supc++ FastFloat::fast_float ZLIB::ZLIB nlohmann_json::nlohmann_json)
add_compile_options(-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_compile_options(-Wno-deprecated-declarations)  # Inside libstdc++ 12.
add_compile_definitions(_GLIBCXX_ASSERTIONS)
# Some parsers share a file with code that needs a device. No input reaches that code.
add_link_options(-fsanitize=fuzzer,address,undefined -no-pie LINKER:--unresolved-symbols=ignore-all)

# add_fuzzer(NAME PATTERN...) makes fuzz-NAME from NAME.cpp and those files of the product.
function(add_fuzzer name)
  foreach(root IN LISTS source_roots)
    list(TRANSFORM ARGN PREPEND ${root}/ OUTPUT_VARIABLE patterns)
    file(GLOB found CONFIGURE_DEPENDS ${patterns})
    list(APPEND sources ${found})
  endforeach()
  add_executable(fuzz-${name} ${name}.cpp ${sources})
endfunction()

set(names compile/demangle.cpp compile/element.cpp compile/signature.cpp compile/source.cpp)
list(TRANSFORM names PREPEND ${PROJECT_SOURCE_DIR}/src/ OUTPUT_VARIABLE clashing)
set_source_files_properties(${clashing} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(arrays ${names} base/output_file.cpp io/dtype.cpp io/file.cpp io/npy*.cpp)

add_fuzzer(arguments ${arrays} cli/kernel_arguments.cpp cli/parse.cpp cli/value.cpp
  stream/sources/field.cpp)
add_fuzzer(capture io/byte_reader.cpp io/capture.cpp io/datagrams.cpp io/endpoint.cpp)
add_fuzzer(fatbin compile/cubin.cpp compile/fatbin.cpp)
target_link_libraries(fuzz-fatbin PRIVATE ${zstd_LIBRARY} ${lz4_LIBRARY})
add_fuzzer(frames io/endpoint.cpp stream/sources/assembler.cpp stream/sources/counter.cpp
  stream/sources/field.cpp stream/sources/frame_table.cpp stream/sources/intake.cpp
  stream/sources/numbering.cpp stream/sources/sender.cpp)
add_fuzzer(image ${names} compile/cuda_binary.cpp compile/hash.cpp compile/image.cpp
  compile/cubin.cpp compile/fatbin.cpp compile/kernels.cpp compile/ptx/*.cpp
  compile/amd/assembler.cpp compile/amd/code_object.cpp compile/amd/elf.cpp compile/amd/metadata.cpp
  compile/amd/recognise.cpp compile/amd/target.cpp)
add_fuzzer(matrix_market ${arrays} io/containers.cpp io/lines.cpp io/matrix_market.cpp)
add_fuzzer(npy ${arrays})
add_fuzzer(packets io/datagrams.cpp io/endpoint.cpp)
add_fuzzer(ptx ${names} compile/kernels.cpp compile/ptx/*.cpp)
add_fuzzer(shm base/wait.cpp stream/shm.cpp)
add_fuzzer(source ${names} compile/amd/recognise.cpp compile/host/program_text.cpp
  compile/host/translator.cpp compile/host/lockstep.cpp compile/host/loops.cpp)

if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

# ringlane_add_kernels(TARGET) lets the __global__ functions of TARGET, a program or a library, run
# resident when they are given to Queue::submit. It turns on C++20, and links ringlane and the
# interposer, which finds their PTX and orders the program's own CUDA calls with its queues.
function(ringlane_add_kernels target)
  if(NOT TARGET ringlane::hooks)
    message(FATAL_ERROR "ringlane_add_kernels(${target}): this ringlane has no CUDA back end; "
                        "build it again where CMake finds the CUDA toolkit")
  endif()
  if(NOT CMAKE_CUDA_COMPILER_LOADED OR NOT CMAKE_CUDA_COMPILER_ID STREQUAL "NVIDIA")
    message(FATAL_ERROR "ringlane_add_kernels(${target}) needs nvcc; name CUDA among the "
                        "LANGUAGES of project(), or call enable_language(CUDA) first")
  endif()

  get_target_property(standard ${target} CUDA_STANDARD)
  if(NOT standard MATCHES "^2")
    set_target_properties(${target} PROPERTIES CUDA_STANDARD 20)
  endif()

  # Not target_link_libraries, whose plain and keyword forms cannot be mixed on one target.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES ringlane::hooks)
  get_target_property(type ${target} TYPE)
  if(type MATCHES "STATIC_LIBRARY|OBJECT_LIBRARY")
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES
      $<LINK_ONLY:ringlane::hooks>)
  elseif(type MATCHES "SHARED_LIBRARY|MODULE_LIBRARY")
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/find_function.cu)
  endif()
endfunction()

# An archive with hidden symbols, so that each program and shared library gets hooks of its own, tied
# to its own CUDA runtime.
add_library(ringlane-hooks STATIC hooks.cpp)
add_library(ringlane::hooks ALIAS ringlane-hooks)
set_target_properties(ringlane-hooks PROPERTIES EXPORT_NAME hooks CXX_VISIBILITY_PRESET hidden)
target_include_directories(ringlane-hooks SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(ringlane-hooks PUBLIC ringlane)
ringlane_warnings(ringlane-hooks)

# --undefined takes the hooks from the archive even if their first caller comes after it.
foreach(call RegisterFatBinary RegisterFunction RegisterVar UnregisterFatBinary)
  target_link_options(ringlane-hooks INTERFACE
    $<HOST_LINK:LINKER:--wrap=__cuda${call}> $<HOST_LINK:LINKER:--undefined=__wrap___cuda${call}>)
endforeach()

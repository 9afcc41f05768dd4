# What the HSA and ATMI layers share. Each links a copy.
add_library(ringlane_compat STATIC EXCLUDE_FROM_ALL code_object.cpp dispatch.cpp)
target_include_directories(ringlane_compat PUBLIC ${source_roots})
target_link_libraries(ringlane_compat PUBLIC ringlane::ringlane fmt::fmt Threads::Threads)
set_target_properties(ringlane_compat PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
ringlane_embed(ringlane_compat compat_guard_cuh device/guard.cuh)
ringlane_warnings(ringlane_compat)

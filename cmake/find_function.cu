// ringlane_add_kernels puts this into a shared library. Only the library's own CUDA runtime knows
// its kernels, so ringlane asks here when other code submits one.
#include <ringlane/cuda.hpp>

extern "C" [[gnu::visibility("default")]] const char* ringlane_find_function(void** found,
                                                                             const void* on_host) {
  return ringlane::detail::find_function(found, on_host);
}

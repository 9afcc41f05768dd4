// Calls into NVIDIA's libraries, which are loaded at run time so that the program starts without
// them.
#pragma once

#include <fmt/core.h>

#include <stdexcept>

#include "base/library.hpp"

// A header may rename a function to its current version, so the name is expanded before it is
// quoted.
#define RINGLANE_LIBRARY_NAME(function) #function
#define RINGLANE_LIBRARY_FUNCTION(library, function) \
  (library).get<decltype(function)>(RINGLANE_LIBRARY_NAME(function))
#define RINGLANE_LIBRARY_CALL(library, function, ...) \
  require_zero(RINGLANE_LIBRARY_FUNCTION(library, function)(__VA_ARGS__), #function)

namespace ringlane::bench {

inline constexpr const char* kInstallTheToolkit = "install the whole CUDA toolkit";

inline void require_zero(int status, const char* call) {
  if (status != 0) {
    throw std::runtime_error(fmt::format("{} gave error {}", call, status));
  }
}

}  // namespace ringlane::bench

// Compiles the CUDA sources of linalg/device.
#pragma once

#include <map>
#include <ringlane/linalg.hpp>
#include <string>

namespace ringlane::linalg {

enum class Source : std::uint8_t { factor, small, trailing, solve, check, blocks };

Program compile_kernels(const Device& device, Source source, Scalar scalar,
                        std::map<std::string, std::string> defines = {});

/// These kernels are too wide or too long for the resident executor.
inline Launch launched(Dim3 grid, int threads, std::size_t shared_bytes = 0) {
  return {.grid = grid, .block = threads, .shared_bytes = shared_bytes, .path = Path::launch};
}

}  // namespace ringlane::linalg

// The start of an .npy file: a magic string, a version, and a Python dictionary as text.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "io/dtype.hpp"
#include "io/file.hpp"

namespace ringlane::io {

struct NpyHeader {
  DType dtype{};
  std::vector<std::size_t> shape{};
  bool swapped = false;  ///< The elements' byte order is not the host's.
  bool fortran_order = false;
};

/// Leaves `file` at the first element. Throws Error.
NpyHeader read_npy_header(InputFile& file);

/// Version 1.0, for C order and the host's byte order. It is padded to at least `min_bytes`.
std::string format_npy_header(DType dtype, const std::vector<std::size_t>& shape,
                              std::size_t min_bytes = 0);

/// Throws Error: "'PATH' CAUSE".
[[noreturn]] void refuse_file(const InputFile& file, std::string_view cause);

}  // namespace ringlane::io

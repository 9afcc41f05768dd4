#include "cli/cholesky_request.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <filesystem>
#include <ringlane/error.hpp>

#include "cli/parse.hpp"
#include "cli/text.hpp"

namespace ringlane::cli {
namespace {

using linalg::Triangle;
using linalg::Window;

constexpr std::uint64_t kMaxOrder = 2'147'483'647;
constexpr std::uint64_t kMaxWindow = 2048;
// Up to this order, a first launch on a GPU would show in the time, and a second costs little.
constexpr std::size_t kMaxWarmUpOrder = 4096;

Window parse_window(std::string_view text, std::size_t n) {
  const std::vector<std::string_view> parts = split(text, ",");
  if (parts.size() != 3 && parts.size() != 4) {
    refuse("--show", fmt::format("'{}' is not ROW,COLUMN,HEIGHT[,WIDTH]", text));
  }
  const std::size_t row = parse_unsigned("--show", parts[0]);
  const std::size_t column = parse_unsigned("--show", parts[1]);
  if (row >= n || column >= n) {
    refuse("--show",
           fmt::format("({}, {}) lies outside a matrix of order {}; count from 0", row, column, n));
  }
  const Window window{row, column, std::min(parse_unsigned("--show", parts[2], 1), n - row),
                      std::min(parse_unsigned("--show", parts.back(), 1), n - column)};
  if (std::max(window.height, window.width) > kMaxWindow) {
    refuse("--show",
           fmt::format("at most {} rows and columns; write the rest with -o", kMaxWindow));
  }
  return window;
}

std::optional<Triangle> parse_triangle(const std::string& text) {
  if (text.empty()) {
    return std::nullopt;
  }
  if (strcasecmp(text.c_str(), "lower") != 0 && strcasecmp(text.c_str(), "upper") != 0) {
    refuse("--triangle", fmt::format("'{}' is neither lower nor upper", text));
  }
  return strcasecmp(text.c_str(), "lower") == 0 ? Triangle::lower : Triangle::upper;
}

void check_names(const CholeskyFlags& flags) {
  if (flags.file.empty() == flags.generate.empty()) {
    refuse("cholesky", "give either a FILE or --generate N");
  }
  if (flags.sides.empty() != flags.solution.empty()) {
    refuse("cholesky", "--solve B and --solution X go together");
  }
  for (const std::string& path : {flags.output, flags.solution}) {
    if (!path.empty()) {
      linalg::check_matrix_path(path);
    }
  }
  const auto place = [](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  };
  if (!flags.output.empty() && !flags.solution.empty() &&
      place(flags.output) == place(flags.solution)) {
    refuse("--solution", fmt::format("'{}' is also where -o writes", flags.solution));
  }
}

linalg::Scalar parse_precision(const std::string& text) {
  if (strcasecmp(text.c_str(), "float32") != 0 && strcasecmp(text.c_str(), "float64") != 0) {
    refuse("--dtype", fmt::format("'{}' is neither float32 nor float64", text));
  }
  return text.ends_with("32") ? linalg::Scalar::float32 : linalg::Scalar::float64;
}

}  // namespace

Usage CholeskyFlags::usage() {
  return {
      .name = "cholesky",
      .summary = "Factor a symmetric positive definite matrix, and solve with it",
      .options =
          {
              {"file", &file, "FILE", "A matrix: .npy, or Matrix Market, gzipped or not"},
              {"--generate", &generate, "N", "Make a test matrix of order N in place of FILE"},
              {"--dtype", &dtype, "TYPE",
               "float32 or float64 (default: float64, unless FILE is a float32 .npy)"},
              {"--upper", &upper, "", "Compute U, with A = U' U, rather than L, with A = L L'"},
              {"--triangle", &triangle, "lower|upper",
               "Take this triangle of FILE, whatever the other one holds"},
              {"-o,--output", &output, "FILE", "Write the factor: .npy, or .mtx for Matrix Market"},
              {"--solve", &sides, "B",
               "Solve A X = B, for a vector or for each column of a matrix"},
              {"--solution", &solution, "X", "Where to write X"},
              {"--show", &show, "ROW,COLUMN,HEIGHT[,WIDTH]",
               "Print part of the factor, counting from 0"},
              {"--grid", &grid, "ROWSxCOLUMNS",
               "With --mpi: how the ranks are arranged (default: nearly square)"},
              {"--block", &block, "N",
               "With --mpi: the side of the tiles that are dealt to them (default: 256)"},
          },
      .over_mpi = true};
}

CholeskyRequest::CholeskyRequest(const CholeskyFlags& flags)
    : triangle(flags.upper ? Triangle::upper : Triangle::lower) {
  check_names(flags);
  const std::optional<Triangle> taken = parse_triangle(flags.triangle);
  reading = {.triangle = taken.value_or(triangle), .check = !taken};
  if (flags.file.empty()) {
    n = parse_unsigned("--generate", flags.generate, 0, kMaxOrder);
  } else {
    const std::vector<std::size_t>& shape = a.emplace(flags.file).shape();
    if (shape.size() != 2 || shape[0] != shape[1]) {
      refuse(fmt::format("'{}'", flags.file),
             fmt::format("it is {}, not a square matrix", a->describe_shape()));
    }
    n = shape[0];
    scalar = a->scalar();
  }
  if (!flags.dtype.empty()) {
    scalar = parse_precision(flags.dtype);
  }
  if (!flags.sides.empty()) {
    const std::vector<std::size_t>& shape = b.emplace(flags.sides).shape();
    if (shape.empty() || shape.size() > 2 || shape[0] != n) {
      refuse("--solve", fmt::format("'{}' is {}; it must be a vector or a matrix of {} rows",
                                    flags.sides, b->describe_shape(), n));
    }
  }
  if (!flags.show.empty()) {
    window = parse_window(flags.show, n);
  }
}

bool CholeskyRequest::warms_up(const Device& device) const {
  return !device.capabilities().host_memory && n <= kMaxWarmUpOrder;
}

void CholeskyRequest::check_room(double needed_bytes, const std::string& place,
                                 std::size_t memory_bytes, std::string_view whose) const {
  if (needed_bytes > static_cast<double>(memory_bytes)) {
    const std::string solving =
        sides() > 1 ? fmt::format(" with {} right-hand sides", sides()) : "";
    throw Error(
        ErrorCode::out_of_memory,
        fmt::format("a {0} matrix of {1} x {1}{2} needs {3:.1f} GiB{4}, but {5} has {6}", dtype(),
                    n, solving, needed_bytes / 0x1p30, whose, place, format_bytes(memory_bytes)));
  }
}

}  // namespace ringlane::cli

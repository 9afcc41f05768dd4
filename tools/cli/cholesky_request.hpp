// What `cholesky` is asked to do, in one process or as a rank.
#pragma once

#include <cstddef>
#include <optional>
#include <ringlane/linalg.hpp>
#include <string>

#include "cli/command.hpp"
#include "cli/matrices.hpp"

namespace ringlane::cli {

/// The options, as they were typed.
struct CholeskyFlags {
  /// Its options point into this object.
  Usage usage();

  std::string file;
  std::string generate;
  std::string dtype;
  std::string triangle;
  std::string output;
  std::string sides;
  std::string solution;
  std::string show;
  std::string grid;
  std::string block;
  bool upper = false;
};

struct CholeskyRequest {
  /// Checks all but --grid and --block, and reads the files as far as their shapes. Throws Error.
  explicit CholeskyRequest(const CholeskyFlags& flags);

  [[nodiscard]] linalg::Scalar scalar() const {
    return dtype == io::kFloat32 ? linalg::Scalar::float32 : linalg::Scalar::float64;
  }
  [[nodiscard]] std::size_t sides() const { return b ? io::count_columns(b->shape()) : 0; }

  /// Whether to factor once before the run that is timed.
  [[nodiscard]] bool warms_up(const Device& device) const;

  /// Throws Error if `place` has too little memory. `whose` follows the amount needed.
  void check_room(double needed_bytes, const std::string& place, std::size_t memory_bytes,
                  std::string_view whose = {}) const;

  std::size_t n = 0;
  io::DType dtype = io::kFloat64;
  linalg::Triangle triangle;              ///< Of the factor.
  std::optional<linalg::Triangle> taken;  ///< Of the file, if the other is to be ignored.
  std::optional<MatrixFile> a;            ///< None with --generate.
  std::optional<MatrixFile> b;
  std::optional<Window> window;
};

}  // namespace ringlane::cli

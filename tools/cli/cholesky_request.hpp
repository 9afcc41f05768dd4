// What `cholesky` is asked to do, in one process or as a rank.
#pragma once

#include <cstddef>
#include <optional>
#include <ringlane/linalg.hpp>
#include <ringlane/linalg/files.hpp>
#include <string>

#include "cli/command.hpp"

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

  [[nodiscard]] const char* dtype() const {
    return scalar == linalg::Scalar::float32 ? "float32" : "float64";
  }
  [[nodiscard]] std::size_t sides() const {
    return !b ? 0 : b->shape().size() == 1 ? 1 : b->shape()[1];
  }

  /// Whether to factor once before the run that is timed.
  [[nodiscard]] bool warms_up(const Device& device) const;

  /// Throws Error if `place` has too little memory. `whose` follows the amount needed.
  void check_room(double needed_bytes, const std::string& place, std::size_t memory_bytes,
                  std::string_view whose = {}) const;

  std::size_t n = 0;
  linalg::Scalar scalar = linalg::Scalar::float64;
  linalg::Triangle triangle;            ///< Of the factor.
  linalg::SymmetricOptions reading;     ///< Of `a`.
  std::optional<linalg::MatrixFile> a;  ///< None with --generate.
  std::optional<linalg::MatrixFile> b;
  std::optional<linalg::Window> window;
};

}  // namespace ringlane::cli

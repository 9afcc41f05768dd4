// One cell of the sweep: what is drawn, and the steps that it stands for.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "workloads.hpp"

namespace ringlane::bench {

struct SweepCell {
  static constexpr std::uint32_t kMaxBlocks = 8192;
  static constexpr std::uint32_t kMaxThreads = 1024;

  struct Kind {
    const char* name;
    const char* function;  ///< In kernels/sweep.cu.
    double time_us = 0;    ///< How long the whole grid's arithmetic is made to take.
    std::uint32_t max_threads = kMaxThreads;
  };
  enum class Habit : std::uint8_t { chained, waited, read_back, alternating };

  /// The cell depends on nothing else, so it can be run again alone. Every 24 cells in a row hold
  /// each pair of kind and habit.
  static SweepCell draw(std::uint32_t seed, std::uint32_t number);

  /// Its number, shape, kind and habit, in columns.
  [[nodiscard]] std::string describe() const;

  /// Lines that add this cell's own kernels to kernels/sweep.cu.
  [[nodiscard]] std::string instances() const;

  /// Tasks that pass values back and forth between the buffers, starting from the first. They name
  /// the cell's own kernels, or the baseline's.
  [[nodiscard]] Steps steps(const std::array<Buffer, 2>& buffers, bool baseline) const;

  std::uint32_t seed;
  std::uint32_t number;
  std::uint32_t blocks;
  std::uint32_t threads;
  Kind kind;
  Habit habit;
  std::uint32_t attempt = 0;  ///< Each has kernels of its own.
  std::uint32_t tasks = 0;
  std::uint32_t rounds = 1;
};

}  // namespace ringlane::bench

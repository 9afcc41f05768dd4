#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/stream/guarded_buffer.hpp>
#include <ringlane/stream/stage.hpp>
#include <string>
#include <vector>

#include "stream/warnings.hpp"

namespace ringlane::stream::detail {

/// The margins around the stages' outputs. Reading them costs more than most pages do, so they are
/// checked after the first page, now and then, and at the end. A check warns of writes to a margin,
/// and throws Error if they cross it. For the thread that delivers results.
class OutputGuards {
 public:
  OutputGuards() = default;
  OutputGuards(std::size_t slots, std::size_t stages);

  /// An output for each slot.
  GuardedBuffer allocate(const Device& device, const Stage& stage, std::size_t alignment,
                         Memory memory);

  /// For each page, once its stages have ended.
  void note_page(std::size_t slot, Warnings& warnings) {
    used_slots_ = std::max(used_slots_, slot + 1);
    if (pages_++ % kPagesPerCheck == 0) {
      check(slot, 1, warnings);
    }
  }

  /// Once all stages have ended.
  void check_all(Warnings& warnings) { check(0, used_slots_, warnings); }

 private:
  static constexpr std::uint64_t kPagesPerCheck = 65'536;

  struct Output {
    std::string stage;
    GuardedBuffer memory;
    bool reported = false;
  };

  void check(std::size_t first_slot, std::size_t slots, Warnings& warnings);

  std::size_t slots_ = 0;
  std::size_t margin_bytes_ = 0;
  std::vector<Output> outputs_;
  alignas(64) std::size_t used_slots_ = 0;
  std::uint64_t pages_ = 0;
};

}  // namespace ringlane::stream::detail

#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::stream {

/// Why a packet reached no stage.
enum class Drop : std::uint8_t {
  ring_full,
  socket,  ///< The operating system dropped it first.
  too_large,
  late,
  duplicate,
  malformed,
  filtered,
};

inline constexpr std::array kDrops{Drop::ring_full, Drop::socket,    Drop::too_large, Drop::late,
                                   Drop::duplicate, Drop::malformed, Drop::filtered};

/// The enumerator's name, such as "ring_full".
std::string_view to_string(Drop cause);

/// Durations, each kept to within 1 part in 64, in a fixed amount of memory.
class Histogram {
 public:
  Histogram();
  /// From another's buckets() and max(), or from the sum of several's and the largest of theirs.
  /// Throws Error if the number of buckets is wrong.
  Histogram(std::span<const std::uint64_t> buckets, std::chrono::nanoseconds max);

  /// A negative duration counts as 0.
  void add(std::chrono::nanoseconds duration);

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] std::chrono::nanoseconds max() const { return max_; }
  [[nodiscard]] std::span<const std::uint64_t> buckets() const { return buckets_; }

  /// What `percent` of the durations do not exceed, rounded up. 0 if there are none.
  [[nodiscard]] std::chrono::nanoseconds percentile(double percent) const;

  /// Lines of text for people: a bar for each doubling of the duration.
  [[nodiscard]] std::string to_string() const;

 private:
  std::vector<std::uint64_t> buckets_;
  std::uint64_t count_ = 0;
  std::chrono::nanoseconds max_{0};
};

/// A packet is a page, unless the source assembles frames. Once a pipeline has ended without an
/// error, offered = completed + total_dropped(). Until then the difference is on its way.
struct Statistics {
  std::uint64_t offered = 0;                         ///< Packets.
  std::uint64_t completed = 0;                       ///< Packets, those of rejected pages included.
  std::array<std::uint64_t, kDrops.size()> drops{};  ///< Packets, by Drop.
  std::uint64_t missing = 0;  ///< Packets that never came, going by the instrument's counter.

  std::uint64_t pages = 0;  ///< Completed.
  std::uint64_t bytes = 0;  ///< In those pages.
  std::uint64_t incomplete_pages = 0;
  std::uint64_t rejected_pages = 0;

  std::size_t ring_pages = 0;
  std::size_t pending_pages = 0;  ///< Published, and not yet delivered.

  Histogram latency{};        ///< From a page's publication until its result is on the host.
  Histogram reply_latency{};  ///< From its publication until its reply has left.
  std::uint64_t missed_deadlines = 0;

  /// The source is a board, which does not tell how many pages it loses while the ring is full.
  bool uncounted_losses = false;

  [[nodiscard]] std::uint64_t dropped(Drop cause) const {
    return drops.at(static_cast<std::size_t>(cause));
  }
  [[nodiscard]] std::uint64_t total_dropped() const;
};

}  // namespace ringlane::stream

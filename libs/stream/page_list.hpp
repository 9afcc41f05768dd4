#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

namespace ringlane::stream::detail {

/// Page numbers, from one thread to another. It has room for every page, so it is never full.
class PageList {
 public:
  explicit PageList(std::size_t pages) : entries_(std::bit_ceil(pages)) {}

  void push(std::uint32_t page) {
    entries_[next_ & (entries_.size() - 1)] = page;
    tail_.store(++next_, std::memory_order_release);  // Pairs with pop().
  }

  std::optional<std::uint32_t> pop() {
    if (head_ == known_tail_) {
      known_tail_ = tail_.load(std::memory_order_acquire);
      if (head_ == known_tail_) {
        return std::nullopt;
      }
    }
    return entries_[head_++ & (entries_.size() - 1)];
  }

  [[nodiscard]] std::uint64_t pushed() const { return tail_.load(); }

 private:
  alignas(64) std::vector<std::uint32_t> entries_;
  alignas(64) std::atomic<std::uint64_t> tail_{0};
  // The pushing side's copy of tail_, on a cache line that the popping side never reads.
  alignas(64) std::uint64_t next_ = 0;
  alignas(64) std::uint64_t head_ = 0;
  std::uint64_t known_tail_ = 0;
};

}  // namespace ringlane::stream::detail

#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <ringlane/stream/sources.hpp>

namespace ringlane::stream::detail {

/// The Producer, as one Share of the inputs sees it. Pages and drops count only while the latest
/// packet is the share's own, and are otherwise passed over. Every share is in the same state at
/// the same packet, so each page and each drop counts in exactly one.
///
/// With several shares there is one thread. With one, only end() writes to it.
class ShareProducer {
 public:
  ShareProducer(Producer& producer, Share share)
      : producer_(producer), share_(share), own_(!shared()) {}

  /// Takes its part of so many packets. Returns how many come before that.
  std::uint64_t divide(std::uint64_t packets) {
    const auto start = [&](std::uint64_t index) {
      return packets / share_.count * index + std::min(index, packets % share_.count);
    };
    begin_ = start(share_.index);
    end_ = share_.last() ? end_ : start(share_.index + 1);
    return begin_;
  }

  /// For packets before its own, each of them a page, that are left unread.
  void jump(std::uint64_t packets) {
    position_ += packets;
    producer_.pass_over(producer_.offer(packets), packets);
  }

  /// Before the frames that are still open are closed. They are left to a later share.
  void end(bool interrupted) { own_ = share_.last() && (position_ >= begin_ || !interrupted); }

  // The rest are as Producer's.

  [[nodiscard]] bool offer() {
    if (shared()) {
      own_ = position_++ >= begin_;
    }
    return producer_.offer() == 1;
  }

  void settle(const Page& page, std::size_t bytes) {
    if (own_) {
      producer_.settle(page, bytes);
    }
  }

  void publish(const Page& page, std::size_t bytes, const PageInfo& info = {}) {
    if (own_) {
      producer_.publish(page, bytes, info);
    } else {
      producer_.release(page);
      producer_.pass_over(info.packets, 1);
    }
  }

  void drop(Drop cause, std::uint64_t packets, std::uint64_t pages) {
    own_ ? producer_.drop(cause, packets, pages) : producer_.pass_over(packets, pages);
  }

  void count_missing(std::int64_t packets) {
    if (share_.last()) {
      producer_.count_missing(packets);
    }
  }

  [[nodiscard]] bool stopping() const { return position_ >= end_ || producer_.stopping(); }
  [[nodiscard]] Producer& producer() const { return producer_; }

 private:
  [[nodiscard]] bool shared() const { return share_.count > 1; }

  Producer& producer_;
  Share share_;
  bool own_;
  // In packets.
  std::uint64_t position_ = 0;
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = std::numeric_limits<std::uint64_t>::max();
};

}  // namespace ringlane::stream::detail

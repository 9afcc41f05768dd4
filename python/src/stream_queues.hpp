// Carries a pipeline's results and warnings to Python, so that its threads never need the GIL.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <ringlane/stream/pipeline.hpp>
#include <string>
#include <utility>
#include <vector>

namespace ringlane::python {

/// Thread-safe. Each kind of warning comes once, so it needs no limit.
class WarningQueue {
 public:
  void put(const std::string& message) {
    const std::scoped_lock lock(mutex_);
    messages_.push_back(message);
  }

  [[nodiscard]] bool empty() {
    const std::scoped_lock lock(mutex_);
    return messages_.empty();
  }

  std::vector<std::string> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(messages_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> messages_;
};

/// Thread-safe. When it is full, the pipeline's thread waits, and so the ring fills.
class ResultQueue {
 public:
  using Bytes = std::vector<std::byte>;

  /// A stream::Result that owns its bytes.
  struct Item {
    stream::Result result;  ///< Only its numbers are valid.
    Bytes out;
    Bytes header;
    std::vector<std::uint64_t> missing;
    std::vector<Bytes> observations;
  };

  /// With `takes_pages`, an item holds the page in place of an output. With `on_demand`, put()
  /// returns only when the reader asks for the next item, which is then as new as it can be.
  ResultQueue(std::size_t capacity, bool takes_pages, bool on_demand)
      : capacity_(capacity), takes_pages_(takes_pages), on_demand_(on_demand) {}

  void put(const stream::Result& result) {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [&] { return items_.size() < capacity_ || closed_; });
    if (closed_) {
      return;
    }
    lock.unlock();
    const std::span<const std::byte> out = takes_pages_ ? result.page : result.out;
    const stream::PageInfo& info = result.info;
    Item item{result,
              {out.begin(), out.end()},
              {info.header.begin(), info.header.end()},
              {info.missing.begin(), info.missing.end()},
              {}};
    for (const std::span<const std::byte> seen : result.observations) {
      item.observations.emplace_back(seen.begin(), seen.end());
    }
    lock.lock();
    items_.push_back(std::move(item));
    wanted_ = false;
    has_items_.notify_one();
    has_room_.wait(lock, [&] { return !on_demand_ || wanted_ || closed_; });
  }

  std::optional<Item> take(Timeout timeout) {
    std::unique_lock lock(mutex_);
    if (items_.empty() && !std::exchange(wanted_, true)) {
      has_room_.notify_one();
    }
    // Even a wait of no time would sleep.
    if (items_.empty() && timeout > Timeout::zero()) {
      has_items_.wait_for(lock, timeout);
    }
    if (items_.empty()) {
      return std::nullopt;
    }
    Item item = std::move(items_.front());
    items_.pop_front();
    has_room_.notify_one();
    return item;
  }

  /// Later results are thrown away.
  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    has_room_.notify_all();
  }

 private:
  std::size_t capacity_;
  bool takes_pages_;
  bool on_demand_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_items_;
  std::deque<Item> items_;
  bool wanted_ = false;
  bool closed_ = false;
};

}  // namespace ringlane::python

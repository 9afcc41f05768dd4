#include "backends/cpu/stream.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>

#include "base/thread.hpp"
#include "executor/packets.hpp"

namespace ringlane::cpu {
namespace {

class ThreadStream final : public detail::Stream {
 public:
  explicit ThreadStream(Executor& executor)
      : executor_(executor), thread_(start_thread("a queue's launches", [this] { serve(); })) {}
  ThreadStream(const ThreadStream&) = delete;
  ThreadStream& operator=(const ThreadStream&) = delete;

  ~ThreadStream() override {
    push(nullptr);
    thread_.join();
  }

  void launch(const detail::LoadedKernel& kernel, const Launch& launch,
              std::span<const std::byte> arguments, void* task) override {
    const auto extents = [](const Dim3& dim) {
      return std::array{static_cast<std::uint32_t>(dim.x), static_cast<std::uint32_t>(dim.y),
                        static_cast<std::uint32_t>(dim.z)};
    };
    Grid grid{extents(launch.grid), extents(launch.block),
              static_cast<std::uint32_t>(launch.shared_bytes), nullptr};
    // operator new aligns the copy to 16.
    push([this, handle = static_cast<const Kernel*>(kernel.handle), grid, task,
          copy = std::vector(arguments.begin(), arguments.end())]() mutable {
      grid.arguments = copy.data();
      if (auto failure = executor_.share_grid(*handle, grid)) {
        executor_.supervisor().launch_failed(task, std::move(*failure));
      }
    });
  }

  void copy(void* to, const void* from, std::size_t size_bytes) override {
    push([=] { std::memcpy(to, from, size_bytes); });
  }

  void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) override {
    push([=, copy = std::vector(pattern.begin(), pattern.end())] {
      fill_pattern(to, size_bytes, copy);
    });
  }

  void store(std::uint64_t* word, std::uint64_t value) override {
    push([this, word, value] {
      abi::store<abi::Order::sequential>(word, value);
      detail::announce(word, value);
      executor_.nudge();
      executor_.supervisor().stream_advanced();
    });
  }

  void store_time(std::uint64_t* word) override {
    push([word] { *word = detail::now_ns(); });
  }

 private:
  /// An empty operation ends the thread.
  void push(std::function<void()> operation) {
    const std::scoped_lock lock(mutex_);
    operations_.push_back(std::move(operation));
    pushed_.notify_one();
  }

  void serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      pushed_.wait(lock, [&] { return !operations_.empty(); });
      const std::function<void()> operation = std::move(operations_.front());
      operations_.pop_front();
      lock.unlock();
      if (!operation) {
        return;
      }
      operation();
    }
  }

  Executor& executor_;
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::deque<std::function<void()>> operations_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<detail::Stream> make_stream(Executor& executor) {
  return std::make_unique<ThreadStream>(executor);
}

void fill_pattern(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) {
  auto* bytes = static_cast<std::byte*>(to);
  if (pattern.size() == 1) {
    std::fill_n(bytes, size_bytes, pattern[0]);
    return;
  }
  std::size_t filled = std::min(pattern.size(), size_bytes);
  std::copy_n(pattern.data(), filled, bytes);
  for (; filled < size_bytes; filled *= 2) {
    std::memcpy(bytes + filled, bytes, std::min(filled, size_bytes - filled));
  }
}

}  // namespace ringlane::cpu

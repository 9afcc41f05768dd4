#include "backends/cpu/stream.hpp"

#include <cstring>
#include <functional>

#include "backends/cpu/host_memory.hpp"
#include "backends/cpu/segment.hpp"

namespace ringlane::cpu {
namespace {

using abi::u32;
using abi::u64;
using detail::Reason;

/// The submitter fills one batch while a worker runs another.
struct Batch {
  struct alignas(16) Chunk {
    std::array<std::byte, 16> bytes;
  };
  struct Command {
    const Entry* entry;  // If null, it is the next of `functions`.
    Grid grid;
    std::size_t first_chunk;
  };

  void clear() {
    commands.clear();
    arguments.clear();
    functions.clear();
  }

  std::vector<Command> commands;
  std::vector<Chunk> arguments;
  std::vector<std::function<std::exception_ptr()>> functions;
};

class WorkerStream final : public detail::Stream, private Job {
 public:
  WorkerStream(Executor& executor, const detail::StreamOptions& options,
               detail::StreamObserver& observer)
      : executor_(executor), options_(options), observer_(observer) {
    word_ = &completed_;
  }

  Reason launch(const detail::KernelCall& call) override {
    const Entry& entry = entry_of(call.kernel);
    if (entry.may_wait || !call.children.empty()) {
      last_waiter_.store(tail() + 1);
    }
    if (call.children.empty()) [[likely]] {
      const std::size_t first = filling_.arguments.size();
      filling_.arguments.resize(first + call.arguments.size() / sizeof(Batch::Chunk) + 1);
      std::ranges::copy(call.arguments, reinterpret_cast<std::byte*>(&filling_.arguments[first]));
      push({&entry, grid_of(call.launch, nullptr), first});
    } else {
      // operator new aligns the copy of the arguments to 16.
      push_function([this, &entry, launch = call.launch,
                     arguments = std::vector(call.arguments.begin(), call.arguments.end()),
                     children = std::vector(call.children.begin(), call.children.end())] {
        return executor_.run(entry, grid_of(launch, arguments.data()), options_.priority, children);
      });
    }
    return call.launch.path == Path::launch     ? Reason::forced_launch
           : call.launch.path == Path::resident ? Reason::forced_resident
                                                : Reason::faster_resident;
  }

  void copy(void* to, const void* from, std::size_t size_bytes) override {
    push_function([=] {
      const Workers::Working working;
      std::memcpy(to, from, size_bytes);
      return nullptr;
    });
  }

  void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) override {
    push_function([=, copy = std::vector(pattern.begin(), pattern.end())] {
      const Workers::Working working;
      fill_pattern(to, size_bytes, copy);
      return nullptr;
    });
  }

  void barrier() override {
    push_function([] { return nullptr; });
  }

  Reason run(detail::Segment& segment, const detail::SegmentRun& rounds) override {
    auto& own = static_cast<Segment&>(segment);
    if (own.may_wait()) {
      last_waiter_.store(tail() + 1);
    }
    push_function([&own, rounds] { return own.run(rounds); });
    return Reason::faster_resident;
  }

  void take_times(std::vector<detail::CommandTimes>& times) override {
    const std::scoped_lock lock(times_lock_);
    times.insert(times.end(), times_.begin(), times_.end());
    times_.clear();
  }

  void retire() override {
    is_retired_.store(true, std::memory_order_relaxed);
    filling_ = {};
  }

 private:
  void push_function(std::function<std::exception_ptr()> function) {
    filling_.functions.push_back(std::move(function));
    push({});
  }

  void push(const Batch::Command& command) {
    filling_.commands.push_back(command);
    tail_.store(tail() + 1, std::memory_order_release);
    if (!std::exchange(is_posted_, true)) {
      post();
    }
  }

  void post() {
    executor_.workers.post({observer_.share(), static_cast<Job*>(this)}, options_.priority);
  }

  // The rest runs on one worker at a time.

  void run() noexcept override {
    constexpr u32 kTurnCommands = 64;
    for (u32 turn = 1; next_ < running_.commands.size() || take_batch(); ++turn) {
      run_next();
      // More urgent work goes first at once, and equally urgent work takes turns.
      const auto rival = static_cast<int>(options_.priority) - (turn < kTurnCommands ? 1 : 0);
      if (rival >= 0 && executor_.workers.is_needed_for(static_cast<Priority>(rival))) {
        return post();
      }
    }
  }

  void run_next() {
    const u64 value = ++value_;
    Batch::Command& command = running_.commands[next_++];
    const auto function =
        command.entry == nullptr ? std::move(running_.functions[next_function_++]) : nullptr;
    if (observer_.begin(value)) {
      const std::int64_t start_ns = options_.timed ? detail::now_ns() : 0;
      command.grid.arguments = running_.arguments.data() + command.first_chunk;
      if (const std::exception_ptr error =
              function ? function()
                       : executor_.run(*command.entry, command.grid, options_.priority)) {
        observer_.fail(value, error);
      }
      if (options_.timed) {
        const std::scoped_lock lock(times_lock_);
        times_.push_back({value, static_cast<u64>(start_ns), static_cast<u64>(detail::now_ns())});
      }
    }
    abi::store<abi::Order::sequential>(&completed_, value);
    observer_.advance(value);
  }

  /// Waits a little for more commands. Returns false if none came, and the job is over.
  bool take_batch() {
    running_.clear();
    next_ = 0;
    next_function_ = 0;
    const detail::Backoff brief(detail::Awaited::thread, Timeout(kSpinNs));
    for (detail::Backoff backoff = brief; tail() == value_ && !executor_.workers.is_needed_for() &&
                                          !is_retired_.load(std::memory_order_relaxed);) {
      if (!backoff.pause()) {
        if (!options_.keep_warm) {
          break;
        }
        backoff = brief;
      }
    }
    const std::scoped_lock lock(mutex);
    std::swap(running_, filling_);
    is_posted_ = !running_.commands.empty();
    return is_posted_;
  }

  Executor& executor_;
  const detail::StreamOptions options_;
  detail::StreamObserver& observer_;

  Batch filling_;  // These two need `mutex`.
  bool is_posted_ = false;

  alignas(64) Batch running_;
  std::size_t next_ = 0;
  std::size_t next_function_ = 0;
  u64 value_ = 0;
  std::atomic<bool> is_retired_{false};
  detail::SpinLock times_lock_;
  std::vector<detail::CommandTimes> times_;

  alignas(64) u64 completed_ = 0;
};

}  // namespace

std::unique_ptr<detail::Stream> make_stream(Executor& executor,
                                            const detail::StreamOptions& options,
                                            detail::StreamObserver& observer) {
  return std::make_unique<WorkerStream>(executor, options, observer);
}

}  // namespace ringlane::cpu

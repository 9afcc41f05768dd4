#include "backends/opencl/stream.hpp"

#include <algorithm>
#include <deque>
#include <functional>
#include <utility>

#include "backends/opencl/kernel.hpp"
#include "base/thread.hpp"

namespace ringlane::opencl {
namespace {

/// The core calls a stream with its lock held, and a driver may block, or even compile, while it
/// enqueues. So the calls only leave operations for the stream's thread.
class QueueStream final : public detail::Stream {
 public:
  QueueStream(Facilities& device, cpu::Executor& executor)
      : device_(device),
        executor_(executor),
        queue_(device.context->make_queue()),
        thread_(start_thread("a queue's launches", [this] { serve(); })) {}
  QueueStream(const QueueStream&) = delete;
  QueueStream& operator=(const QueueStream&) = delete;

  ~QueueStream() override {
    closing_.store(true);
    bell_.ring();
    thread_.join();
  }

  void launch(const detail::LoadedKernel& kernel, const Launch& launch,
              std::span<const std::byte> arguments, void* /*task*/) override {
    push([this, handle = static_cast<const DriverKernel*>(kernel.handle), launch,
          copy = std::vector(arguments.begin(), arguments.end())] { run(*handle, launch, copy); });
  }

  void copy(void* to, const void* from, std::size_t size_bytes) override {
    push([=, this] {
      drain();
      device_.memory.copy(queue_.get(), to, from, size_bytes);
    });
  }

  void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) override {
    push([=, this, copy = std::vector(pattern.begin(), pattern.end())] {
      drain();
      device_.memory.fill(queue_.get(), to, size_bytes, copy);
    });
  }

  void store(std::uint64_t* word, std::uint64_t value) override {
    push([this, word, value] {
      if (running_.empty()) {
        publish({word, value});
      } else {
        running_.back().stores.push_back({word, value});
      }
    });
    bell_.ring();  // Every task ends in a store.
  }

  void store_time(std::uint64_t* word) override {
    push([this, word] {
      drain();
      *word = detail::now_ns();
    });
  }

 private:
  using Operation = std::function<void()>;

  struct Store {
    std::uint64_t* word;
    std::uint64_t value;
  };

  /// A kernel that is in the queue, and what follows its end.
  struct Running {
    Shared<cl_event> event;
    std::vector<Shared<cl_mem>> buffers;
    std::vector<Store> stores{};
  };

  void push(Operation operation) {
    const std::scoped_lock lock(mutex_);
    pushed_.push_back(std::move(operation));
  }

  // The rest is the thread's own.

  void serve() {
    Fault& fault = device_.fault;
    for (std::vector<Operation> taken; take(taken); taken.clear()) {
      try {
        if (fault.start_work()) {
          perform(taken);
        }
      } catch (const std::exception& error) {
        fault.set(error.what());
      }
      fault.end_work();
    }
  }

  void perform(const std::vector<Operation>& operations) {
    for (const Operation& operation : operations) {
      operation();
    }
    if (!running_.empty()) {
      await_oldest();
    }
  }

  /// Blocks until there is something to do. Returns false if there never will be.
  bool take(std::vector<Operation>& taken) {
    constexpr std::int64_t kSpinNs = 20'000;  // About what sleeping and being woken would take.
    for (const std::int64_t start_ns = detail::now_ns();;) {
      const std::uint32_t ticket = bell_.ticket();
      if (closing_.load() || device_.fault.happened()) {
        return false;
      }
      {
        const std::scoped_lock lock(mutex_);
        taken.swap(pushed_);
      }
      if (!taken.empty() || !running_.empty()) {
        return true;
      }
      while (bell_.ticket() == ticket && detail::now_ns() - start_ns < kSpinNs) {
        std::this_thread::yield();
      }
      bell_.sleep(ticket, detail::kNever);
    }
  }

  void publish(const Store& store) {
    abi::store<abi::Order::sequential>(store.word, store.value);
    detail::announce(store.word, store.value);
    executor_.nudge();
    executor_.supervisor().stream_advanced();
  }

  void await_oldest() {
    if (std::exchange(unflushed_, false)) {
      check(api().clFlush(queue_.get()), "launch a kernel");
    }
    cl_event event = running_.front().event.get();
    check(api().clWaitForEvents(1, &event), "run a kernel");
    const std::vector<Store> stores = std::move(running_.front().stores);
    running_.pop_front();
    for (const Store& store : stores) {
      publish(store);
    }
  }

  /// Comes before whatever blocks, since other work may be waiting to hear of these kernels.
  void drain() {
    while (!running_.empty()) {
      await_oldest();
    }
  }

  static Shared<cl_mem> view_of(const Use& use) {
    const Range& range = use.range;
    if (range.size == 0 || use.takes_whole_object()) {
      return range.buffer;
    }
    const cl_buffer_region region{range.offset, range.size};
    return create("make a view", api().clCreateSubBuffer, api().clReleaseMemObject,
                  range.buffer.get(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region);
  }

  void run(const DriverKernel& kernel, const Launch& launch, std::span<const std::byte> arguments) {
    Staging& staging = device_.staging;
    const std::vector<Use> uses = kernel.uses(arguments);
    std::vector<Range> written;
    for (const Use& use : uses) {
      if (use.writes && staging.is_needed(use)) {
        written.push_back(use.range);
      }
    }
    std::shared_ptr<void> reservation;
    if (!written.empty()) {
      drain();
      reservation = staging.reserve(std::move(written));
    }

    std::vector<Copy> copies;
    std::vector<Shared<cl_mem>> buffers;
    for (const Use& use : uses) {
      if (!staging.is_needed(use)) {
        buffers.push_back(view_of(use));
        continue;
      }
      const auto made = std::ranges::find(copies, use.range.address,
                                          [](const Copy& copy) { return copy.home.address; });
      buffers.push_back(made != copies.end()
                            ? made->buffer
                            : copies.emplace_back(staging.copy_in(queue_.get(), use)).buffer);
    }
    Shared<cl_event> event = kernel.enqueue(queue_.get(), launch, arguments, buffers);
    running_.push_back({std::move(event), std::move(buffers)});
    unflushed_ = true;
    for (const Copy& copy : copies) {
      staging.copy_out(queue_.get(), copy);
    }
  }

  Facilities& device_;
  cpu::Executor& executor_;
  Shared<cl_command_queue> queue_;
  std::deque<Running> running_;
  bool unflushed_ = false;

  detail::SpinningMutex mutex_;
  std::vector<Operation> pushed_;
  detail::Doorbell bell_;
  std::atomic<bool> closing_{false};
  std::thread thread_;
};

}  // namespace

void Fault::set(const std::string& cause) {
  std::call_once(once_, [&] {
    cause_ = cause;
    happened_.store(true);
  });
}

std::unique_ptr<detail::Stream> make_stream(Facilities& device, cpu::Executor& executor) {
  return std::make_unique<QueueStream>(device, executor);
}

}  // namespace ringlane::opencl

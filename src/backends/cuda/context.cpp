#include "backends/cuda/context.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "backends/cuda/garbage.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/stream.hpp"

namespace ringlane::cuda {
namespace {

struct Contexts {
  std::mutex making;  // Held while one is made, which waits for the context's kernels.
  std::mutex mutex;
  std::map<CUcontext, std::shared_ptr<Context>> by_handle;
  std::vector<std::shared_ptr<Context>> reset;  // Destroying one would use handles that are gone.
};

// Never destroyed: threads of ours use it until the process ends.
Contexts& contexts() {
  static auto* const instance = new Contexts;
  return *instance;
}

/// It changes when a primary context is reset, whose handle stays the same. 0 if it is not active.
u64 id_of(CUcontext context) {
  unsigned long long id = 0;
  return driver().cuCtxGetId(context, &id) == CUDA_SUCCESS ? id : 0;
}

}  // namespace

std::shared_ptr<Context> Context::of(CUcontext context) {
  Contexts& known = contexts();
  const std::scoped_lock making(known.making);
  if (std::shared_ptr<Context> found = find(context)) {
    if (!found->was_reset()) {
      return found;
    }
    found->stop();
    garbage::forget(context);
    known.reset.push_back(std::move(found));
  }
  prepare_for_exit();
  const auto made = std::make_shared<Context>(context);
  const std::scoped_lock lock(known.mutex);
  return known.by_handle[context] = made;
}

std::shared_ptr<Context> Context::find(CUcontext context) {
  const std::scoped_lock lock(contexts().mutex);
  const auto found = contexts().by_handle.find(context);
  return found != contexts().by_handle.end() ? found->second : nullptr;
}

void Context::forget(CUcontext context) {
  std::unique_lock lock(contexts().mutex);
  auto node = contexts().by_handle.extract(context);
  lock.unlock();
  if (node) {
    node.mapped()->stop();
    // Our threads drop their references soon. An open Device keeps its own, and becomes unusable.
    for (detail::Backoff backoff(detail::Awaited::thread, std::chrono::milliseconds{100});
         node.mapped().use_count() > 1 && backoff.pause();) {
    }
    node = {};
    garbage::forget(context);
  }
}

std::vector<std::shared_ptr<Context>> Context::all_even_if_reset() {
  const std::scoped_lock lock(contexts().mutex);
  const auto list = contexts().by_handle | std::views::values;
  return {list.begin(), list.end()};
}

std::vector<std::shared_ptr<Context>> Context::all() {
  std::vector<std::shared_ptr<Context>> live = all_even_if_reset();
  std::erase_if(live, std::mem_fn(&Context::was_reset));
  return live;
}

Context::Context(CUcontext context) : gpu(Gpu::of(context)), id_(id_of(context)) {}

// The interposer sees a reset coming. Without it, one is allowed while no Device is open.
bool Context::was_reset() const {
  return devices.load() == 0 && is_retained.load() && id_of(gpu.context) != id_;
}

// Its callers may hold a stream's lock, and so cannot wait for garbage to be collected.
void* Context::allocate(std::size_t size_bytes, Memory memory) {
  return cuda::allocate(gpu, size_bytes, memory, IfFull::fail);
}

void Context::release(void* address, std::size_t size_bytes, Memory memory) noexcept {
  cuda::release(gpu.context, address, size_bytes, memory);
}

void Context::add(Stream& stream) {
  const std::scoped_lock lock(streams_mutex_);
  streams_.push_back(&stream);
}

void Context::remove(Stream& stream) {
  const std::scoped_lock lock(streams_mutex_);
  std::erase(streams_, &stream);
}

bool Context::flush_streams(const std::function<bool(const Stream&)>& filter) {
  bool had_work = false;
  const auto list = lock_streams();
  for (Stream* stream : streams_) {
    if (stream->holds_work() && (!filter || filter(*stream))) {
      had_work = true;
      try {
        const std::scoped_lock lock(stream->mutex);
        stream->interrupt();
      } catch (const Error& error) {
        set_fault(error.what());
      }
    }
  }
  return had_work;
}

void Context::serve_streams() try {
  // If there are more threads than cores, the submitter may need this one.
  constexpr u32 kPassesPerYield = 256;
  const ContextScope scope(gpu.context);
  batch_thread.repeat([this, passes = u32{0}]() mutable {
    ++passes % kPassesPerYield == 0 ? std::this_thread::yield() : detail::relax();
    std::int64_t sleep_ns = detail::kNever;
    const auto lock = lock_streams();
    for (Stream* stream : streams_) {
      sleep_ns = std::min(sleep_ns, stream->serve(detail::now_ns()));
    }
    return sleep_ns;
  });
} catch (const Error& error) {
  set_fault(error.what());
}

bool Context::has_room_for_run(bool stays) {
  // A GPU runs at most 128 kernels at once, and older ones 32.
  constexpr int kMaxRuns = 16;
  if (!is_crowded() && (stays || open_runs_.load(std::memory_order_relaxed) < kMaxRuns)) {
    return true;
  }
  tidy_streams();
  return false;
}

void Context::tidy_streams() {
  constexpr std::int64_t kIntervalNs = 1'000'000;
  const std::int64_t now_ns = detail::now_ns();
  if (now_ns - tidied_ns_.load(std::memory_order_relaxed) < kIntervalNs) {
    return;
  }
  tidied_ns_.store(now_ns, std::memory_order_relaxed);
  if (const std::shared_lock lock(streams_mutex_, std::try_to_lock); lock) {
    std::ranges::for_each(streams_, &Stream::tidy);
  }
}

void Context::count_run(u32 workers, int change) {
  open_runs_ += change;
  wide_runs_ += is_wide(workers) ? change : 0;
}

void Context::recall_runs(const Stream* stream, bool any) {
  if ((any ? open_runs_ : wide_runs_).load(std::memory_order_relaxed) == 0) {
    return;
  }
  // If the list is changing, a run is left to end by itself, which it soon does.
  if (const std::shared_lock lock(streams_mutex_, std::try_to_lock); lock) {
    for (Stream* other : streams_) {
      if (other != stream) {
        other->recall(any);
      }
    }
  }
}

detail::Block Context::make_run_state(CUstream stream) {
  detail::Block block = device_pool.allocate(sizeof(executor::RunState));
  for (const OwnedCall& part : services.fill(block.as<void>(), offsetof(executor::RunState, batch),
                                             std::array{std::byte{0}})) {
    launch_now(part.call(), stream);
  }
  return block;
}

void Context::prepare_for_runs() {
  release_ended();
  host_pool.allocate(sizeof(executor::Ring));
  device_pool.allocate(sizeof(executor::RunState));
}

void Context::release_after(CUstream stream, std::shared_ptr<void> owner, bool may_wait) {
  release_ended();
  try {
    Release release{events.record(stream), owner, may_wait};
    const std::scoped_lock lock(mutex_);
    releases_.push_back(std::move(release));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the context is lost, and runs nothing.
  }
}

void Context::release_ended() {
  const ContextScope scope(gpu.context);
  const std::scoped_lock lock(mutex_);
  std::erase_if(releases_, [](const Release& release) {
    return driver().cuEventQuery(release.event.get()) != CUDA_ERROR_NOT_READY;
  });
}

bool Context::is_busy(const std::function<bool(const Stream&)>& filter) {
  const auto lock = lock_streams();
  return std::ranges::any_of(streams_, [&](const Stream* stream) {
    return (!filter || filter(*stream)) && stream->query() == CUDA_ERROR_NOT_READY;
  });
}

bool Context::has_foreign_waits() {
  release_ended();
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(releases_, &Release::may_wait);
}

// The driver's own ways to ask would invalidate a capture by another thread.
bool Context::probe_foreign_kernels() try {
  constexpr std::chrono::milliseconds kMostPatience{128};
  const ContextScope scope(gpu.context);
  if (!probe_stream_) {
    probe_stream_ = stream_pool.take(gpu.bottom_priority);  // So that it holds no task up.
  }
  // It probes twice: the first probe may start ahead of a foreign kernel that was already queued.
  int probes = 0;
  for (detail::Backoff backoff(detail::Awaited::device, probe_patience_);
       backoff.pause_until_tick();) {
    if (driver().cuStreamQuery(probe_stream_.get()) == CUDA_ERROR_NOT_READY) {
      continue;
    }
    if (probes == 2 || (probes == 1 && has_foreign_kernel())) {
      return has_foreign_kernel();
    }
    ++probes;
    launch_now(services.probe_kernels(foreign_kernel_.as<u64>()).call(), probe_stream_.get());
  }
  // Other processes may have had the GPU. If it takes far longer, a kernel leaves no room at all.
  if (probe_patience_ >= kMostPatience) {
    abi::store<abi::Order::relaxed>(foreign_kernel_.as<u64>(), 1);
  }
  probe_patience_ = has_foreign_kernel() ? std::chrono::milliseconds{1}
                                         : std::min(2 * probe_patience_, kMostPatience);
  return true;
} catch (const Error&) {
  return false;  // The context is lost, and runs nothing.
}

void Context::set_fault(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  fault_ = fault_.value_or(cause);
  has_fault_.store(true, std::memory_order_relaxed);
}

// The driver learns of a fault through the stream that it happened in, so each is asked.
std::optional<std::string> Context::fault() {
  if (is_exiting()) {
    return "the process is exiting";
  }
  if (const std::shared_lock list(streams_mutex_, std::try_to_lock); list) {
    for (const Stream* stream : streams_) {
      if (stream->completed() < stream->tail()) {
        if (const CUresult result = stream->query(); is_fatal(result)) {
          set_fault(describe(result));
        }
      }
    }
  }
  const std::scoped_lock lock(mutex_);
  return fault_;
}

void Context::stop() {
  batch_thread.stop();
  linker.stop();
  flush_streams();
}

}  // namespace ringlane::cuda

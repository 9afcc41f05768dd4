#include "backends/cuda/quiescence.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "backends/cuda/application.hpp"
#include "backends/cuda/context.hpp"
#include "backends/cuda/stream.hpp"

namespace ringlane::cuda {
namespace {

std::atomic<bool> exiting{false};
/// The process that started the driver. A child of it has none of our threads.
std::atomic<pid_t> driver_process{0};

// Never destroyed: threads of ours use it until the process ends.
std::timed_mutex& turn() {
  static auto* const mutex = new std::timed_mutex;
  return *mutex;
}

void resume(Application* paused) { paused->resume(); }

/// Needs turn(). It looks only now and then, as that takes long beside a kernel.
bool has_foreign_kernel_ended(Context& context) {
  constexpr std::int64_t kIntervalNs = 10'000'000;
  static std::int64_t next_ns = 0;
  if (detail::now_ns() < next_ns || context.is_busy()) {
    return false;
  }
  const bool is_found = context.probe_foreign_kernels();
  next_ns = is_found ? detail::now_ns() + kIntervalNs : 0;
  return !is_found;
}

void stop_for_exit() {
  if (driver_process.load() != getpid()) {
    return;
  }
  // A kernel that runs away must not keep the process from ending.
  constexpr std::chrono::milliseconds kPatience{100};
  const std::vector<std::shared_ptr<Context>> contexts = Context::all_even_if_reset();
  for (const std::shared_ptr<Context>& context : contexts) {
    context->flush_streams();
  }
  exiting.store(true);
  if (turn().try_lock_for(kPatience)) {
    turn().unlock();  // The last Quiescence is over, and no other will begin.
  }
  for (const std::shared_ptr<Context>& context : contexts) {
    context->stop();
  }
}

/// The driver loads its compiler late, so that one's exit handlers run before ours, and must not do
/// so during a link. Only the destructors of the exiting thread's own objects come earlier.
struct LinkStopper {
  ~LinkStopper() {
    if (driver_process.load() == getpid()) {
      stop_links();
    }
  }
};

[[gnu::constructor]] void stop_links_when_main_thread_ends() {
  if (gettid() == getpid()) {
    static thread_local const LinkStopper stopper;
  }
}

}  // namespace

bool is_exiting() { return exiting.load(std::memory_order_relaxed); }

void stop_links() {
  for (const std::shared_ptr<Context>& context : Context::all_even_if_reset()) {
    context->linker.stop();
  }
}

void prepare_for_exit() {
  stop_links_when_main_thread_ends();
  if (pid_t none = 0; driver_process.compare_exchange_strong(none, getpid())) {
    // Handlers run last to first, so this one runs before the driver's own teardown.
    std::atexit(stop_for_exit);
  }
}

std::optional<Quiescence> Quiescence::attempt(std::chrono::microseconds patience,
                                              ForeignKernels foreign) {
  // After a failure work flows for a while, even if another thread is waiting for its turn.
  static std::chrono::steady_clock::time_point not_before;
  Quiescence quiescence;
  quiescence.turn_ = std::unique_lock(turn());
  std::this_thread::sleep_until(not_before);
  const auto start = std::chrono::steady_clock::now();
  if (!is_exiting() && quiescence.try_pause(patience, foreign)) {
    return quiescence;
  }
  const auto end = std::chrono::steady_clock::now();
  not_before = end + (end - start) / 2;
  return std::nullopt;
}

bool Quiescence::try_pause(std::chrono::microseconds patience, ForeignKernels foreign) {
  Application* const application = foreign != ForeignKernels::none ? Application::get() : nullptr;
  detail::Backoff backoff(detail::Awaited::thread, patience);
  const auto eventually = [&](auto condition) {
    while (!condition()) {
      if (!backoff.pause()) {
        return false;
      }
    }
    return true;
  };

  if (application != nullptr) {
    application_ = {application, &resume};
    if (!eventually([&] { return application->pause(); })) {
      return false;
    }
  }
  contexts_ = Context::all();
  for (const std::shared_ptr<Context>& context : contexts_) {
    lists_.push_back(context->lock_streams());
    for (Stream* stream : context->streams()) {
      if (!eventually([&] { return stream->try_pause(); })) {
        return false;
      }
      paused_.push_back(stream);
    }
  }
  const bool has_drained =
      eventually([&] { return is_near() && (application == nullptr || application->is_idle()); });
  if (!has_drained || application != nullptr || foreign != ForeignKernels::all) {
    return has_drained;
  }
  // Wait for the user's thread to block on us: then it cannot launch a kernel after the probe.
  backoff = {detail::Awaited::thread, std::chrono::milliseconds{20}};
  eventually([&] {
    return std::ranges::any_of(paused_, &Stream::has_blocked_caller) ||
           std::ranges::any_of(contexts_,
                               [](const auto& each) { return each->linker.is_awaited(); });
  });
  return std::ranges::none_of(contexts_, &Context::probe_foreign_kernels);
}

Quiescence Quiescence::reach(std::string_view action) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  for (auto patience = kFirstPatience; !is_exiting(); patience *= 2) {
    if (std::optional<Quiescence> quiescence = attempt(patience, ForeignKernels::none)) {
      return std::move(*quiescence);
    }
    if (std::chrono::steady_clock::now() + 2 * patience > deadline) {
      throw Error(ErrorCode::timeout,
                  fmt::format("cannot {}: the driver does that only while no kernel runs, and one "
                              "has run for a minute; do it before that kernel starts",
                              action));
    }
  }
  throw Error(ErrorCode::cancelled, fmt::format("cannot {}: the process is exiting", action));
}

bool Quiescence::is_near() {
  return std::ranges::all_of(Context::all(), [](const std::shared_ptr<Context>& context) {
    return !context->has_foreign_waits() && !context->is_busy();
  });
}

Quiescence::~Quiescence() { std::ranges::for_each(paused_, &Stream::resume); }

void Quiescence::drop_graphs() const { std::ranges::for_each(paused_, &Stream::drop_graphs); }

bool call_if_nothing_waits(Context& context, const std::function<void()>& call) {
  const std::unique_lock exclusion(context.unproven_work_mutex, std::try_to_lock);
  if (!exclusion || context.is_busy(&Stream::has_unproven_work) || context.has_foreign_waits()) {
    return false;
  }
  std::unique_lock own_turn(turn(), std::defer_lock);
  std::unique_ptr<Application, void (*)(Application*)> paused(nullptr, &resume);
  if (Application* application = Application::get()) {
    paused.reset(own_turn.try_lock() ? application : nullptr);
    if (!paused || !application->pause() || !application->is_idle()) {
      return false;
    }
  } else if (context.has_foreign_kernel() &&
             !(own_turn.try_lock() && has_foreign_kernel_ended(context))) {
    return false;
  }
  call();
  return true;
}

}  // namespace ringlane::cuda

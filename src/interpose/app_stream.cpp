#include "interpose/app_stream.hpp"

#include "interpose/process.hpp"

namespace ringlane::interpose {

u64 Coverage::stamp() const { return passed_.load() + Process::get().unknown_calls(); }

void AppStream::make_engine() try {
  std::call_once(made_engine_, [this] {
    engine_owner_ = std::make_unique<cuda::Stream>(
        context.make_engine(), handle, nullptr, cuda::Stream::Options{{.blocking = is_blocking}});
    engine_.store(engine_owner_.get(), std::memory_order_release);
  });
} catch (const Error& error) {
  Process::get().step_aside(error.what());
}

void AppStream::drop_engine() {
  engine_.store(nullptr);
  engine_owner_ = nullptr;
}

// A queue's tasks do not pass through here, so they could not flush the legacy stream.
bool AppStream::takes_tasks() const {
  const Process& process = Process::get();
  return engine() != nullptr && process.speeds_up() &&
         !(is_legacy() && process.has_blocking_queues());
}

void AppStream::note_passed_launch() {
  // Some programs make a stream for each launch.
  constexpr u32 kLaunchesBeforeTasks = 8;
  if (engine() == nullptr && context.engine() != nullptr && Process::get().speeds_up() &&
      ++passed_launches_ >= kLaunchesBeforeTasks) {
    make_engine();
  }
}

void AppStream::note_work() {
  elided_ns.store(0, std::memory_order_relaxed);
  if (is_legacy()) {
    legacy_work_.fetch_add(1, std::memory_order_relaxed);
  } else if (is_blocking) {
    context.legacy.elided_ns.store(0, std::memory_order_relaxed);
    legacy_work_.store(context.legacy.legacy_work_.load(std::memory_order_relaxed),
                       std::memory_order_relaxed);
  }
}

bool AppStream::is_behind_legacy() const {
  return is_blocking && legacy_work_.load(std::memory_order_relaxed) !=
                            context.legacy.legacy_work_.load(std::memory_order_relaxed);
}

void AppStream::note_passed_call() {
  note_work();
  coverage.note_passed_call();
  context.coverage.note_passed_call();
  if (is_blocking && !is_legacy()) {
    context.legacy.coverage.note_passed_call();
  }
}

bool AppStream::flush_related() {
  cuda::Context* const engines = context.engine();
  return engines != nullptr && engines->flush_streams([this](const cuda::Stream& stream) {
    return includes(stream) || (is_blocking && &stream == context.legacy.engine());
  });
}

// CUDA orders the legacy stream with the blocking ones as their work reaches it. So at any time
// only one side holds work back.
AppStream::Turn::Turn(AppStream& stream) : stream_(stream) {
  // CUDA too makes a thread wait that is far ahead of the GPU.
  constexpr u64 kMaxPending = 512;
  AppContext& owner = stream.context;
  cuda::Stream& engine = *stream.engine();
  Process::get().deferred_wait.complete_unless_for(stream);
  if (engine.pending() >= kMaxPending) {
    const std::scoped_lock lock(engine.mutex);
    engine.flush();
  }
  if (stream.is_legacy()) {
    owner.default_order.lock();
    if (owner.has_streams()) {
      owner.engine()->flush_streams(
          [&](const cuda::Stream& other) { return other.is_blocking() && &other != &engine; });
    }
  } else if (stream.is_blocking) {
    owner.default_order.lock_shared();
    if (const cuda::Stream* legacy = owner.legacy.engine();
        legacy != nullptr && legacy->holds_work()) {
      owner.engine()->flush_streams([&](const cuda::Stream& other) { return &other == legacy; });
    }
  }
  stream.note_work();
  engine.mutex.lock();
}

AppStream::Turn::~Turn() {
  stream_.engine()->mutex.unlock();
  if (stream_.is_legacy()) {
    stream_.context.default_order.unlock();
  } else if (stream_.is_blocking) {
    stream_.context.default_order.unlock_shared();
  }
}

}  // namespace ringlane::interpose

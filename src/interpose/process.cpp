#include "interpose/process.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "interpose/entry_points.hpp"
#include "runtime/foreign_streams.hpp"

namespace ringlane::interpose {

using cuda::driver;

namespace {

/// Once the default stream has newer work, a blocking stream is not idle until that has ended. A
/// task must be seen to end before then, since that work may be waiting for the task's waiter.
void mark_blocking_queues(AppContext* context) {
  if (cuda::Context* const engine = context != nullptr ? context->engine() : nullptr) {
    const auto list = engine->lock_streams();
    for (cuda::Stream* stream : engine->streams()) {
      if (stream->is_blocking() && !stream->is_borrowed()) {
        stream->record(stream->tail());
      }
    }
  }
}

}  // namespace

// Never destroyed: the application may call CUDA as it exits.
Process& Process::get() {
  static auto* const instance = new Process;
  return *instance;
}

Process::Process() : is_exec_(std::getenv("RINGLANE_EXEC") != nullptr) { set(*this); }

Process::Busy::Busy() : counts_(depth++ == 0 && !is_nested()) {
  Process& process = get();
  while (counts_ && (++process.busy_threads_, process.is_paused_.load())) {
    --process.busy_threads_;
    for (detail::Backoff backoff(detail::Awaited::thread); process.is_paused_.load();) {
      backoff.pause();
    }
  }
}

Process::Busy::~Busy() {
  --depth;
  if (counts_) {
    --get().busy_threads_;
  }
}

CUresult Process::receive(const Invocation& invocation) noexcept {
  if (is_forked()) {
    return invocation.forward();
  }
  const bool was_nested = std::exchange(is_nested_call, cuda::NestedCalls::is_active());
  const cuda::NestedCalls nested;
  CUresult result = CUDA_SUCCESS;
  try {
    result = invocation.call.handler(invocation);
  } catch (const std::exception& error) {
    result = recover(invocation, error);
  }
  // The driver gives such an error to every later call, and we would not.
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_CONTEXT_IS_DESTROYED &&
      cuda::is_fatal(result) && has_driver_.load()) [[unlikely]] {
    step_aside(cuda::describe(result));
  }
  is_nested_call = was_nested;
  return result;
}

CUresult Process::recover(const Invocation& invocation, const std::exception& error) {
  step_aside(error.what());
  // A task gets its memory before it is added, and the driver can do without.
  const auto* const ours = dynamic_cast<const Error*>(&error);
  if (ours != nullptr && ours->code() == ErrorCode::out_of_memory &&
      std::ranges::none_of(cuda::Context::all(), &cuda::Context::has_fault)) {
    return invocation.pass();
  }
  // Work that was accepted may be lost. If a kernel has faulted, the driver has the true error.
  const CUresult result =
      has_driver_.load() ? driver().cuStreamSynchronize(CU_STREAM_LEGACY) : CUDA_SUCCESS;
  if (result != CUDA_SUCCESS) {
    return result;
  }
  fmt::print(stderr, "ringlane: {} failed: {}\n", invocation.call.name, error.what());
  return CUDA_ERROR_LAUNCH_FAILED;
}

CUresult Invocation::pass(AppStream* stream) const { return Process::get().pass(*this, stream); }

// It flushes afterwards too. Another thread may have opened a run meanwhile, which would take the
// caller's next task ahead of this call.
CUresult Process::pass(const Invocation& invocation, AppStream* stream) {
  const auto flush_related = [&] {
    if (stream != nullptr) {
      return stream->flush_related();
    }
    bool had_work = false;
    for (const std::shared_ptr<cuda::Context>& context : cuda::Context::all()) {
      // A full stream may be waiting for what this thread has yet to do.
      had_work |= context->flush_streams([&](const cuda::Stream& each) {
        return !(invocation.call.leaves_streams_alone && each.is_full());
      });
    }
    return had_work;
  };
  const auto count = [&] {
    ++calls_;
    if (stream != nullptr) {
      stream->note_passed_call();
    } else {
      ++unknown_calls_;
    }
  };
  if (is_nested()) {
    count();
    const CUresult result = invocation.forward();
    count();
    return result;
  }

  deferred_wait.complete();
  if (stream == nullptr || stream->is_legacy()) {
    show_queues(invocation.call.blocks ? current_context() : nullptr);
  }
  if (invocation.call.may_launch) {
    if (AppContext* context = current_context()) {
      context->last_launched.store(stream);
    }
  }
  const Busy busy;
  if (flush_related()) {
    ++invocation.call.interruptions;
  }
  if (has_blocking_queues() && (stream == nullptr || stream->is_legacy()) &&
      !invocation.call.blocks && !invocation.call.leaves_streams_alone) {
    mark_blocking_queues(current_context());
  }
  const CUresult result = invocation.forward();
  count();
  flush_related();
  return result;
}

void Process::show_queues(const AppContext* awaited) {
  if (has_blocking_queues() && !is_nested() &&
      detail::show_unseen_tasks(awaited != nullptr ? awaited->device_id : "")) {
    ++unknown_calls_;
  }
}

void Process::add_context(CUcontext handle) try {
  if (driver().cuKernelGetLibrary == nullptr) {
    step_aside("the driver is older than CUDA 12.5");
  }
  std::call_once(found_driver_, [this] {
    fork_guard_.emplace();
    has_driver_.store(true);
    // Handlers run last to first, and this one needs the back end's threads and the driver.
    cuda::prepare_for_exit();
    on_exit([](int status, void*) { get().finish(status); }, nullptr);
  });
  if (find_context(handle) == nullptr) {
    auto context = std::make_shared<AppContext>(handle);
    const std::scoped_lock lock(lock_);
    contexts_.emplace(handle, std::move(context));
    is_shared_.store(is_shared_.load() || contexts_.size() > 1);
  }
} catch (const Error& error) {
  step_aside(error.what());
}

void Process::finish(int status) {
  if (is_forked()) {
    return;
  }
  const cuda::NestedCalls nested;
  deferred_wait.complete();
  report.write();
  if (status == EXIT_SUCCESS && deferred_wait.has_failed()) {
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

void Process::remove_context(CUcontext handle) {
  std::unique_lock lock(lock_);
  auto node = contexts_.extract(handle);
  lock.unlock();
  if (node) {
    images.remove_context(handle);
    node.mapped()->close();
  }
  cuda::Context::forget(handle);
}

AppContext* Process::find_context(CUcontext handle) {
  const std::scoped_lock lock(lock_);
  const auto found = contexts_.find(handle);
  return found != contexts_.end() ? found->second.get() : nullptr;
}

AppContext* Process::current_context() {
  CUcontext handle = nullptr;
  return has_driver_.load() && driver().cuCtxGetCurrent(&handle) == CUDA_SUCCESS
             ? find_context(handle)
             : nullptr;
}

std::vector<std::shared_ptr<AppContext>> Process::contexts() {
  const std::scoped_lock lock(lock_);
  const auto all = contexts_ | std::views::values;
  return {all.begin(), all.end()};
}

AppStream* Process::find_stream(const Invocation& invocation, CUstream handle) {
  AppContext* context = current_context();
  if (context == nullptr || (handle == nullptr && invocation.call.is_per_thread)) {
    return nullptr;
  }
  return handle == nullptr || handle == CU_STREAM_LEGACY ? &context->legacy
                                                         : context->find_stream(handle);
}

void Process::step_aside(const std::string& why) {
  if (!is_aside_.exchange(true)) {
    report.add_note("from some point on, every call went straight to the driver: " + why);
  }
}

std::shared_ptr<cuda::Source> Process::source_of(CUfunction function) {
  CUcontext context = nullptr;
  driver().cuCtxGetCurrent(&context);
  return images.source_of(images.owner_of(function), cuda::Gpu::of(context).compute_capability);
}

void Process::flush() {
  deferred_wait.complete();
  if (is_exec_ && !cuda::NestedCalls::is_active()) {
    for (const std::shared_ptr<cuda::Context>& context : cuda::Context::all()) {
      context->flush_streams(&cuda::Stream::is_borrowed);
    }
  }
  ++calls_;
  ++unknown_calls_;
}

void Process::note_blocking_queue() {
  if (!has_blocking_queues_.exchange(true)) {
    flush();
  }
}

bool Process::pause() {
  is_paused_.store(true);
  return busy_threads_.load() == 0;
}

bool Process::is_idle() {
  return captures.load() == 0 && std::ranges::all_of(contexts(), &AppContext::is_idle);
}

}  // namespace ringlane::interpose

void ringlane_interpose_attach() { ringlane::interpose::Process::get(); }

void ringlane_interpose_note_exit() {
  if (!ringlane::interpose::Process::get().is_forked()) {
    ringlane::cuda::stop_links();
  }
}

void ringlane_interpose_step_aside(const char* cause) {
  auto& process = ringlane::interpose::Process::get();
  if (!process.is_forked()) {
    process.step_aside(cause);
    process.flush();
  }
}

void ringlane_interpose_note_clock(const void* caller) {
  ringlane::interpose::DeferredWait::complete_for_clock(caller);
}

// The application's waits and queries, and the calls that order one of its streams.
#include "interpose/waits.hpp"

#include <algorithm>
#include <ranges>

#include "interpose/process.hpp"

namespace ringlane::interpose {
namespace {

/// Whether `test` holds for each of the back end's streams that a wait for `stream` is for.
template <class Test>
bool holds_for_engines(AppContext& context, const AppStream* stream, Test test) {
  cuda::Context* const engine = context.engine();
  if (engine == nullptr) {
    return true;
  }
  const auto list = engine->lock_streams();
  return std::ranges::all_of(engine->streams(), [&](cuda::Stream* each) {
    return (stream != nullptr && !stream->includes(*each)) || test(*each);
  });
}

bool has_only_tasks(const AppContext& context, const AppStream* stream) {
  return context.coverage.has_only_tasks() ||
         (stream != nullptr && stream->coverage.has_only_tasks());
}

bool has_ended(const cuda::Stream& engine) { return engine.completed() >= engine.tail(); }

void note_wait(AppContext& context, AppStream* stream, std::int64_t elided_ns) {
  const auto note = [&](AppStream& each) {
    if (elided_ns != 0) {
      each.elided_ns.store(elided_ns, std::memory_order_relaxed);
    }
    each.may_have_printed.store(false, std::memory_order_relaxed);
  };
  stream != nullptr ? note(*stream) : context.for_each_stream(note);
  if (stream != nullptr && stream->is_blocking && elided_ns != 0) {
    context.legacy.elided_ns.store(elided_ns, std::memory_order_relaxed);
  }
}

/// Whether the wait is for one stream's tasks alone, and may be put off.
bool try_defer(AppContext& context, AppStream* stream) {
  DeferredWait& deferred = Process::get().deferred_wait;
  AppStream* const last = stream != nullptr ? stream : context.last_launched.load();
  return deferred.is_enabled() && last != nullptr && last->takes_tasks() &&
         has_only_tasks(context, stream) &&
         holds_for_engines(context, stream,
                           [&](const cuda::Stream& each) {
                             return &each == last->engine() || has_ended(each);
                           }) &&
         deferred.try_begin(*last);
}

CUresult synchronize(const Invocation& invocation, AppContext* context, AppStream* stream) {
  Process& process = Process::get();
  if (context == nullptr || !process.may_elide()) {
    if (stream == nullptr || stream->is_legacy()) {
      process.show_queues(context);
    }
    return invocation.pass(stream);
  }
  context->throw_if_work_was_lost();
  if (try_defer(*context, stream)) {
    return CUDA_SUCCESS;
  }
  if (stream == nullptr || stream->is_legacy()) {
    process.show_queues(context);
  }
  const CUresult deferred = process.deferred_wait.complete();
  return deferred != CUDA_SUCCESS ? deferred
                                  : await(*context, stream, [&] { return invocation.forward(); });
}

CUresult synchronize_stream(const Invocation& invocation, CUstream handle) {
  AppStream* const stream = Process::get().find_stream(invocation, handle);
  return stream != nullptr && !stream->is_behind_legacy()
             ? synchronize(invocation, &stream->context, stream)
             : invocation.pass(stream);
}

CUresult synchronize_context(const Invocation& invocation, CUcontext handle) {
  Process& process = Process::get();
  return synchronize(invocation,
                     handle != nullptr ? process.find_context(handle) : process.current_context(),
                     nullptr);
}

CUresult synchronize_current_context(const Invocation& invocation) {
  return synchronize_context(invocation, nullptr);
}

CUresult query_stream(const Invocation& invocation, CUstream handle) {
  Process& process = Process::get();
  AppStream* const stream = process.find_stream(invocation, handle);
  if (stream == nullptr || !process.may_elide()) {
    return invocation.pass(stream);
  }
  process.deferred_wait.complete();
  if (stream->is_legacy()) {
    process.show_queues(nullptr);
  }
  AppContext& context = stream->context;
  const AppStream* const scope = stream->is_behind_legacy() ? &context.legacy : stream;
  const std::int64_t elided_ns =
      std::max(scope->elided_ns.load(), stream->is_blocking ? context.legacy.elided_ns.load() : 0);
  const bool was_awaited = elided_ns != 0 && holds_for_engines(context, scope, has_ended);
  if (was_awaited && has_only_tasks(context, scope)) {
    return CUDA_SUCCESS;
  }
  if (scope != stream && !was_awaited) {
    return invocation.pass(stream);
  }
  if (stream->flush_related()) {
    ++invocation.call.interruptions;
  }
  // After a wait that we answered, the stream must count as idle, though its run is still leaving.
  constexpr std::int64_t kLeavingNs = 5'000'000;
  const std::int64_t until_ns = was_awaited ? elided_ns + kLeavingNs : 0;
  CUresult result = invocation.forward();
  while (result == CUDA_ERROR_NOT_READY && detail::now_ns() < until_ns) {
    result = invocation.forward();
  }
  return result;
}

/// An event is recorded by the driver, behind all that was pending, so nothing is left to flush.
CUresult ask_event(const Invocation& invocation) {
  Process::get().deferred_wait.complete();
  return invocation.forward();
}

template <std::size_t kStreamArgument>
CUresult pass_in_stream(const Invocation& invocation) {
  return invocation.pass(
      Process::get().find_stream(invocation, invocation.at<CUstream>(kStreamArgument)));
}

constexpr std::array kWaitHooks{
    Hook{"cuStreamSynchronize", 7000, handle<synchronize_stream>},
    Hook{"cuCtxSynchronize", 2000, handle<synchronize_current_context>},
    Hook{"cuCtxSynchronize_v2", 13000, handle<synchronize_context>},
    Hook{"cuStreamQuery", 7000, handle<query_stream>},
    Hook{"cuEventElapsedTime", 0, ask_event},
    Hook{"cuEventQuery", 0, ask_event},
    Hook{"cuEventSynchronize", 0, ask_event},
    Hook{"cuEventRecord", 7000, pass_in_stream<1>},
    Hook{"cuEventRecordWithFlags", 11010, pass_in_stream<1>},
    Hook{"cuStreamWaitEvent", 7000, pass_in_stream<0>},
    Hook{"cuGraphLaunch", 10000, pass_in_stream<1>},
    Hook{"cuLaunchHostFunc", 10000, pass_in_stream<0>},
    Hook{"cuStreamAddCallback", 7000, pass_in_stream<0>},
    Hook{"cuStreamBatchMemOp", 0, pass_in_stream<0>},
    Hook{"cuStreamWaitValue", 0, pass_in_stream<0>},
    Hook{"cuStreamWriteValue", 0, pass_in_stream<0>},
};

}  // namespace

CUresult await(AppContext& context, AppStream* stream,
               const std::function<CUresult()>& ask_driver) {
  if (has_only_tasks(context, stream) && holds_for_engines(context, stream, [](cuda::Stream& each) {
        return each.try_await_run(each.tail());
      })) {
    note_wait(context, stream, detail::now_ns());
    return CUDA_SUCCESS;
  }

  Coverage& coverage = stream != nullptr ? stream->coverage : context.coverage;
  const u64 stamp = coverage.stamp();
  // A stream may be destroyed meanwhile, so each is known by its id.
  boost::container::small_vector<std::pair<u64, u64>, 4> tails;
  holds_for_engines(context, stream, [&](cuda::Stream& each) {
    tails.emplace_back(each.id, each.begin_driver_wait());
    return true;
  });
  const CUresult result = ask_driver();
  if (result == CUDA_SUCCESS) {
    coverage.note_synchronized(stamp);
    note_wait(context, stream, 0);
    holds_for_engines(context, stream, [&](cuda::Stream& each) {
      if (const auto tail = std::ranges::find(tails, each.id, &std::pair<u64, u64>::first);
          tail != tails.end()) {
        each.end_driver_wait(tail->second);
      }
      return true;
    });
  }
  return result;
}

CUresult await(AppStream& stream) {
  return await(stream.context, &stream, [&] {
    const cuda::ContextScope scope(stream.context.handle);
    return cuda::driver().cuStreamSynchronize(stream.handle);
  });
}

std::span<const Hook> wait_hooks() { return kWaitHooks; }

}  // namespace ringlane::interpose

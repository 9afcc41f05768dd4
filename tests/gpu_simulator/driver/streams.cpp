// Streams, the order between them, their capture, and events.
#include <algorithm>

#include "driver/driver.hpp"

struct CUevent_st {
  unsigned flags = 0;
  simulator::OperationPtr record{};
};

namespace simulator {
namespace {

constexpr std::size_t kMaxStreamEntries = 1024;

int launch_blockers = 0;
std::set<CUstream>& captures = *new std::set<CUstream>;
// Its address also tells this thread from others.
thread_local CUstreamCaptureMode thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool is_blocking(const CUstream_st& stream) { return (stream.flags & CU_STREAM_NON_BLOCKING) == 0; }

bool have_ended(const std::vector<OperationPtr>& operations) {
  return std::ranges::all_of(operations, &Operation::has_ended);
}

void await(const std::vector<OperationPtr>& operations) {
  shared.changed.wait(shared.mutex, [&] { return have_ended(operations); });
}

std::size_t unfinished(CUstream_st& stream) {
  while (!stream.entries.empty() && stream.entries.front()->has_ended) {
    stream.entries.pop_front();
  }
  return stream.entries.size();
}

void refuse_if_captured(CUstream_st& stream,
                        CUresult code = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
  if (stream.capture != nullptr) {
    stream.is_capture_spoilt = true;
    ++shared.counts.spoilt_captures;
    throw Failure{code};
  }
}

/// The last entry of the stream, and of each that it is implicitly ordered with.
std::vector<OperationPtr> predecessors(CUstream_st& stream) {
  const CUstream_st* legacy = stream.context->streams[0].get();
  std::vector<OperationPtr> found;
  for (const auto& other : stream.context->streams) {
    if (&stream == legacy && is_blocking(*other)) {
      refuse_if_captured(*other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    } else if (other.get() != &stream && !(other.get() == legacy && is_blocking(stream))) {
      continue;
    }
    if (unfinished(*other) > 0) {
      found.push_back(other->entries.back());
    }
  }
  return found;
}

std::vector<OperationPtr> queried(CUstream handle) {
  CUstream_st& stream = stream_of(handle);
  refuse_if_captured(stream);
  refuse_during_capture();
  return predecessors(stream);
}

std::vector<OperationPtr> queried(CUevent event) {
  current();
  refuse_during_capture();
  return checked(event).record ? std::vector{event->record} : std::vector<OperationPtr>{};
}

OperationPtr mark(CUstream handle, const OperationPtr& also_after = nullptr) {
  CUstream_st& stream = stream_of(handle);
  require(stream.capture == nullptr, CUDA_ERROR_NOT_SUPPORTED);
  std::vector<OperationPtr> after = admit(stream);
  after.push_back(also_after);
  return stream.entries.emplace_back(submit_in(stream, {}, after));
}

// Acquires and releases pair with the host's own accesses to the word.
template <class T>
std::atomic_ref<T> word_at(CUdeviceptr address) {
  const std::optional<Range> range = find_range(address);
  require(range && range->holds(address, sizeof(T)) && address % sizeof(T) == 0);
  return std::atomic_ref(*reinterpret_cast<T*>(range->at(address)));
}

template <class T>
void write_value(CUstream stream, CUdeviceptr address, T value) {
  enqueue(stream, {.name = "write value", .step = [word = word_at<T>(address), value] {
                     word.store(value, std::memory_order_release);
                     return true;
                   }});
}

template <class T>
void wait_value(CUstream stream, CUdeviceptr address, T value, unsigned flags) {
  require(flags <= CU_STREAM_WAIT_VALUE_NOR);
  enqueue(stream, {.name = "wait value", .step = [word = word_at<T>(address), value, flags] {
                     const T seen = word.load(std::memory_order_acquire);
                     return std::array{std::make_signed_t<T>(seen - value) >= 0, seen == value,
                                       (seen & value) != 0, ~(seen | value) != 0}[flags];
                   }});
}

}  // namespace

KeepLaunchesOut::KeepLaunchesOut() { ++launch_blockers; }

KeepLaunchesOut::~KeepLaunchesOut() {
  --launch_blockers;
  shared.changed.notify_all();
}

CUstream add_stream(CUctx_st& context, unsigned flags, int priority) {
  static u64 made = 0;
  std::erase_if(context.streams, [](const auto& stream) {
    return !handles<CUstream_st>.contains(stream.get()) && unfinished(*stream) == 0;
  });
  CUstream stream = create(CUstream_st{&context, flags, priority, ++made}, &context);
  context.streams.push_back(handles<CUstream_st>[stream].first);
  return stream;
}

void destroy_streams(CUctx_st& context) {
  std::erase_if(captures, [&](CUstream stream) { return stream->context == &context; });
  destroy_all_in<CUstream_st, CUevent_st>(&context);
  context.streams.clear();
}

CUstream_st& stream_of(CUstream handle) {
  CUctx_st& context = current();
  if (handle == CU_STREAM_PER_THREAD || (handle == nullptr && uses_per_thread_stream)) {
    thread_local std::map<u64, CUstream> own;
    CUstream& stream = own[context.id];
    return *(stream = stream != nullptr ? stream : add_stream(context));
  }
  return handle == nullptr || handle == CU_STREAM_LEGACY ? *context.streams[0] : checked(handle);
}

std::vector<OperationPtr> admit(CUstream_st& stream) {
  shared.changed.wait(shared.mutex, [&] {
    return launch_blockers == 0 && unfinished(checked(&stream)) < kMaxStreamEntries;
  });
  return predecessors(stream);
}

OperationPtr submit_in(const CUstream_st& stream, Work work,
                       const std::vector<OperationPtr>& after) {
  const int priority = work.launch ? work.launch->priority.value_or(stream.priority) : 0;
  return submit({std::move(work), &stream.context->error, stream.id, priority}, after);
}

void enqueue(CUstream handle, Work work) {
  CUstream_st& stream = stream_of(handle);
  if (stream.capture != nullptr) {
    require(!stream.is_capture_spoilt, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    append_node(stream.capture, std::move(work));
    return;
  }
  const std::vector<OperationPtr> after = admit(stream);
  shared.counts.launches += work.launch ? 1 : 0;
  stream.entries.push_back(submit_in(stream, std::move(work), after));
}

void synchronise(CUstream handle) {
  await(queried(handle));
  current();
}

void drain(CUctx_st& context) {
  refuse_during_capture();
  std::vector<OperationPtr> last;
  for (const auto& stream : context.streams) {
    if (unfinished(*stream) > 0) {
      last.push_back(stream->entries.back());
    }
  }
  await(last);
}

void quiesce(CUctx_st& context) {
  const KeepLaunchesOut exclusion;
  shared.counts.hazards += shared.counts.running > 0 ? 1 : 0;
  drain(context);
}

void refuse_during_capture() {
  const bool is_global = thread_capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  for (CUstream stream : captures) {
    if (stream->capturing_thread == &thread_capture_mode
            ? stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                  thread_capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && is_global) {
      refuse_if_captured(*stream);
    }
  }
  if (knobs.is_capturing && is_global) {
    ++shared.counts.spoilt_captures;
    throw Failure{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED};
  }
}

DRIVER_CALL(cuStreamCreateWithPriority, CUstream* stream, unsigned flags, int priority) {
  require(flags <= CU_STREAM_NON_BLOCKING);
  // An H100's driver grows its pool of streams so often.
  constexpr int kGrowth = 43;
  if (static int room = kGrowth; shared.counts.streams >= room) {
    room += kGrowth;
    quiesce(current());
  }
  give(stream, add_stream(current(), flags, std::clamp(priority, kTopPriority, 0)));
  ++shared.counts.streams;
}

DRIVER_CALL(cuStreamCreate, CUstream* stream, unsigned flags) {
  body_of_cuStreamCreateWithPriority(stream, flags, 0);
}

DRIVER_CALL(cuStreamDestroy, CUstream stream) {
  captures.erase(stream);
  checked(stream).capture = nullptr;
  destroy(stream);
  --shared.counts.streams;
}

STREAM_CALL(cuStreamGetCtx, CUstream stream, CUcontext* context) {
  give(context, stream_of(stream).context);
}
STREAM_CALL(cuStreamGetFlags, CUstream stream, unsigned* flags) {
  give(flags, stream_of(stream).flags);
}
STREAM_CALL(cuStreamGetPriority, CUstream stream, int* value) {
  give(value, stream_of(stream).priority);
}
STREAM_CALL(cuStreamGetId, CUstream stream, unsigned long long* id) {
  give(id, stream_of(stream).id);
}

STREAM_CALL(cuStreamGetCtx_v2, CUstream stream, CUcontext* context, CUgreenCtx* green) {
  offer(context, stream_of(stream).context);
  offer(green, nullptr);
}

STREAM_CALL(cuStreamSynchronize, CUstream stream) { synchronise(stream); }
STREAM_CALL(cuStreamQuery, CUstream stream) {
  require(have_ended(queried(stream)), CUDA_ERROR_NOT_READY);
}

STREAM_CALL(cuStreamWaitEvent, CUstream stream, CUevent event, unsigned) {
  mark(stream, OperationPtr(checked(event).record));
}

STREAM_CALL(cuStreamWriteValue32, CUstream stream, CUdeviceptr word, cuuint32_t value, unsigned) {
  write_value(stream, word, value);
}

STREAM_CALL(cuStreamWriteValue64, CUstream stream, CUdeviceptr word, cuuint64_t value, unsigned) {
  write_value(stream, word, value);
}

STREAM_CALL(cuStreamWaitValue32, CUstream stream, CUdeviceptr word, cuuint32_t value,
            unsigned flags) {
  wait_value(stream, word, value, flags);
}

STREAM_CALL(cuStreamWaitValue64, CUstream stream, CUdeviceptr word, cuuint64_t value,
            unsigned flags) {
  wait_value(stream, word, value, flags);
}

STREAM_CALL(cuLaunchHostFunc, CUstream stream, CUhostFn function, void* data) {
  enqueue(stream, {.name = "host function", .host_function = [=] { function(data); }});
}

DRIVER_CALL(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode* mode) {
  std::swap(*mode, thread_capture_mode);
}

STREAM_CALL(cuStreamBeginCapture, CUstream handle, CUstreamCaptureMode mode) {
  CUstream_st& stream = stream_of(handle);
  require(&stream != stream.context->streams[0].get(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(captures.insert(&stream).second, CUDA_ERROR_ILLEGAL_STATE);
  stream.capture = make_graph();
  stream.is_capture_spoilt = false;
  stream.capture_mode = mode;
  stream.capturing_thread = &thread_capture_mode;
}

STREAM_CALL(cuStreamEndCapture, CUstream handle, CUgraph* graph) {
  CUstream_st& stream = stream_of(handle);
  require(captures.erase(&stream) > 0, CUDA_ERROR_ILLEGAL_STATE);
  give(graph, std::exchange(stream.capture, nullptr));
  if (stream.is_capture_spoilt) {
    destroy_graph(std::exchange(*graph, nullptr));
    throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
  }
}

STREAM_CALL(cuStreamIsCapturing, CUstream handle, CUstreamCaptureStatus* status) {
  const CUstream_st& stream = stream_of(handle);
  require(&stream != stream.context->streams[0].get() ||
              std::ranges::none_of(captures, [](CUstream each) { return is_blocking(*each); }),
          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  give(status, stream.capture == nullptr  ? CU_STREAM_CAPTURE_STATUS_NONE
               : stream.is_capture_spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

DRIVER_CALL(cuEventCreate, CUevent* event, unsigned flags) {
  give(event, create(CUevent_st{flags}, &current()));
}
DRIVER_CALL(cuEventDestroy, CUevent event) { destroy(event); }
DRIVER_CALL(cuEventQuery, CUevent event) {
  require(have_ended(queried(event)), CUDA_ERROR_NOT_READY);
}

STREAM_CALL(cuEventRecord, CUevent event, CUstream stream) { checked(event).record = mark(stream); }

DRIVER_CALL(cuEventSynchronize, CUevent event) {
  await(queried(event));
  current();
}

DRIVER_CALL(cuEventElapsedTime, float* milliseconds, CUevent start, CUevent end) {
  for (CUevent event : {start, end}) {
    require(checked(event).record && (event->flags & CU_EVENT_DISABLE_TIMING) == 0,
            CUDA_ERROR_INVALID_HANDLE);
    require(have_ended(queried(event)), CUDA_ERROR_NOT_READY);
  }
  give(milliseconds, s64(end->record->ended_ns - start->record->ended_ns) / 1e6);
}

}  // namespace simulator

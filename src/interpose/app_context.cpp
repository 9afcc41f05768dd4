#include "interpose/app_context.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "interpose/imports.hpp"
#include "interpose/process.hpp"

namespace ringlane::interpose {

using cuda::driver;

AppContext::AppContext(CUcontext context)
    : handle(context),
      gpu(cuda::Gpu::of(context)),
      device_id(fmt::format("cuda:{}", gpu.ordinal)) {}

void AppContext::close() {
  std::unique_lock lock(lock_);
  auto streams = std::exchange(streams_, {});
  lock.unlock();
  streams.clear();
  legacy.drop_engine();
  lock.lock();
  kernels_.clear();
  engine_.store(nullptr);
  engine_owner_ = nullptr;
}

bool AppContext::is_idle() {
  const cuda::ContextScope scope(handle);
  bool is_idle = true;
  for_each_stream([&](const AppStream& stream) {
    is_idle = is_idle && driver().cuStreamQuery(stream.handle) != CUDA_ERROR_NOT_READY;
  });
  return is_idle;
}

cuda::Context* AppContext::engine() {
  if (engine_.load() == nullptr) {
    if (std::shared_ptr<cuda::Context> found = cuda::Context::find(handle)) {
      const std::scoped_lock lock(lock_);
      engine_.store(found.get());
      engine_owner_ = std::move(found);
    }
  }
  return engine_.load();
}

cuda::Context& AppContext::make_engine() {
  if (engine() == nullptr) {
    cuda::Context::of(handle);
  }
  return *engine();
}

void AppContext::throw_if_work_was_lost() const {
  if (cuda::Context* context = engine_.load(); context != nullptr && context->has_fault()) {
    throw Error(ErrorCode::device_lost, context->fault().value_or(""));
  }
}

void AppContext::add_stream(CUstream stream, bool is_blocking) {
  auto added = std::make_unique<AppStream>(*this, stream, is_blocking);
  const std::scoped_lock lock(lock_);
  streams_[stream].swap(added);
  stream_count_.store(streams_.size());
}

void AppContext::remove_stream(CUstream stream) {
  std::unique_lock lock(lock_);
  const auto node = streams_.extract(stream);
  stream_count_.store(streams_.size());
  lock.unlock();
  if (AppStream* removed = node ? node.mapped().get() : nullptr) {
    last_launched.compare_exchange_strong(removed, nullptr);
  }
}

AppStream* AppContext::find_stream(CUstream stream) {
  const std::scoped_lock lock(lock_);
  const auto found = streams_.find(stream);
  return found != streams_.end() ? found->second.get() : nullptr;
}

void AppContext::for_each_stream(const std::function<void(AppStream&)>& visit) {
  visit(legacy);
  const std::scoped_lock lock(lock_);
  for (const auto& [key, stream] : streams_) {
    visit(*stream);
  }
}

AppKernel* AppContext::find_kernel(CUfunction function) {
  const std::scoped_lock lock(lock_);
  const auto found = kernels_.find(function);
  return found != kernels_.end() ? found->second.get() : nullptr;
}

AppKernel* AppContext::add_kernel(CUfunction function) {
  Process& process = Process::get();
  // Code that has been loaded lately is likely to bring kernels with it.
  if (const std::optional<std::string> symbol = find_unseen_import()) {
    process.step_aside(
        fmt::format("the program links to {}, which ringlane does not export", *symbol));
  }
  std::shared_ptr<AppKernel> kernel = AppKernel::describe(function, gpu, process.images);
  if (!kernel) {
    return nullptr;
  }
  const std::scoped_lock lock(lock_);
  const auto [place, is_new] = kernels_.try_emplace(function, kernel);
  if (is_new) {
    process.report.add_kernel(kernel);
  }
  return place->second.get();
}

void AppContext::remove_kernels(const void* owner) {
  std::unique_lock lock(lock_);
  std::vector<std::shared_ptr<AppKernel>> removed;  // Pending launches still point to them.
  for (const auto& [function, kernel] : kernels_) {
    if (kernel->owner == owner) {
      removed.push_back(kernel);
    }
  }
  std::erase_if(kernels_, [&](const auto& kernel) { return kernel.second->owner == owner; });
  attributes_.clear();  // Another kernel may get the same handle.
  lock.unlock();
  if (cuda::Context* context = removed.empty() ? nullptr : engine()) {
    const auto list = context->lock_streams();
    for (cuda::Stream* stream : context->streams()) {
      if (stream->is_borrowed()) {
        stream->flush_and_drop_graphs();
      }
    }
  }
}

void AppContext::forget_accepted_blocks(u32 shared_bytes) {
  const std::scoped_lock lock(lock_);
  for (const auto& [function, kernel] : kernels_) {
    kernel->forget_accepted_blocks(shared_bytes);
  }
}

bool AppContext::has_attribute(const Attribute& attribute, int value) {
  const std::scoped_lock lock(lock_);
  const auto found = attributes_.find(attribute);
  return found != attributes_.end() && found->second == value;
}

void AppContext::note_attribute(const Attribute& attribute, int value) {
  const std::scoped_lock lock(lock_);
  attributes_[attribute] = value;
}

void AppContext::add_allocation(CUdeviceptr start, std::size_t size_bytes) {
  const std::scoped_lock lock(lock_);
  allocations_[start] = size_bytes;
}

void AppContext::remove_allocation(CUdeviceptr start) {
  const std::scoped_lock lock(lock_);
  allocations_.erase(start);
}

bool AppContext::is_allocated(CUdeviceptr start, std::size_t size_bytes) {
  const std::scoped_lock lock(lock_);
  const auto next = allocations_.upper_bound(start);
  if (next == allocations_.begin()) {
    return false;
  }
  const auto& [first, extent_bytes] = *std::prev(next);
  return start - first < extent_bytes && size_bytes <= extent_bytes - (start - first);
}

}  // namespace ringlane::interpose

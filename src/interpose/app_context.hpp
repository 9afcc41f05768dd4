// What the interposer knows of one of the application's contexts: its streams, kernels and memory.
#pragma once

#include <map>
#include <shared_mutex>
#include <unordered_map>

#include "interpose/app_kernel.hpp"
#include "interpose/app_stream.hpp"

namespace ringlane::interpose {

/// Thread-safe. A stream or a kernel that it gives out lives as long as the driver's own.
class AppContext {
 public:
  /// Throws Error.
  explicit AppContext(CUcontext context);

  /// The driver is about to destroy the context, and nothing is pending.
  void close();
  /// Whether none of its streams has work.
  [[nodiscard]] bool is_idle();

  /// The back end's, if a queue or a launch has made it.
  [[nodiscard]] cuda::Context* engine();
  cuda::Context& make_engine();
  /// Throws Error if the driver has refused a launch that we had accepted.
  void throw_if_work_was_lost() const;

  [[nodiscard]] bool has(CUdevice_attribute ability) const {
    return cuda::attribute(gpu.ordinal, ability) != 0;
  }

  // Streams.

  void add_stream(CUstream stream, bool is_blocking);
  void remove_stream(CUstream stream);
  [[nodiscard]] AppStream* find_stream(CUstream stream);
  /// Whether it has any but the legacy stream.
  [[nodiscard]] bool has_streams() const { return stream_count_.load() != 0; }
  void for_each_stream(const std::function<void(AppStream&)>& visit);

  // Kernels, by the CUfunction or CUkernel that launches name.

  [[nodiscard]] AppKernel* find_kernel(CUfunction function);
  /// It has just been launched. Null if the driver does not describe it.
  AppKernel* add_kernel(CUfunction function);
  /// The module or library is about to be unloaded. Gives CUDA what is pending.
  void remove_kernels(const void* owner);
  /// The driver may now refuse launches with so much dynamic shared memory, or more.
  void forget_accepted_blocks(u32 shared_bytes);

  /// A kernel, one of its attributes, and the device that the call names, if it names one.
  using Attribute = std::tuple<const void*, int, int>;
  [[nodiscard]] bool has_attribute(const Attribute& attribute, int value);
  void note_attribute(const Attribute& attribute, int value);

  // Device memory. Variables and memory that is mapped by hand may not be writable by kernels.

  void add_allocation(CUdeviceptr start, std::size_t size_bytes);
  void remove_allocation(CUdeviceptr start);
  [[nodiscard]] bool is_allocated(CUdeviceptr start, std::size_t size_bytes);

  const CUcontext handle;
  const cuda::Gpu gpu;
  const std::string device_id;
  /// Whether kernels can write to ordinary host memory.
  const bool shares_pageable_memory = has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS);
  AppStream legacy{*this, CU_STREAM_LEGACY, true};
  Coverage coverage;  ///< Of all its streams.
  /// Where the last kernel went, if that is known.
  std::atomic<AppStream*> last_launched{nullptr};
  /// Held alone to add a task to the legacy stream, and shared to add one to a blocking stream.
  std::shared_mutex default_order;

 private:
  detail::SpinLock lock_;
  std::shared_ptr<cuda::Context> engine_owner_;
  std::atomic<cuda::Context*> engine_{nullptr};
  std::unordered_map<CUstream, std::unique_ptr<AppStream>> streams_;
  std::atomic<std::size_t> stream_count_{0};
  std::unordered_map<CUfunction, std::shared_ptr<AppKernel>> kernels_;
  std::map<Attribute, int> attributes_;
  std::map<CUdeviceptr, std::size_t> allocations_;
};

}  // namespace ringlane::interpose

// The application's launches.
#include <algorithm>
#include <cstring>

#include "interpose/process.hpp"

namespace ringlane::interpose {
namespace {

/// What every GPU takes. A kernel with more is rare, and is launched as it is.
constexpr std::size_t kMaxArgumentBytes = 4096;

struct Launch {
  CUfunction function;
  cuda::Extents extents;
  CUstream stream;
  void** pointers;  // To each argument,
  void** extra;     // or a list that holds them all.
  bool has_attributes;
};

/// Returns false if the driver might refuse them.
bool copy_arguments(const AppKernel& kernel, const Launch& launch, std::span<std::byte> bytes) {
  if (launch.extra != nullptr) {
    const void* buffer = nullptr;
    const std::size_t* size_bytes = nullptr;
    void** item = launch.extra;
    for (; *item == CU_LAUNCH_PARAM_BUFFER_POINTER || *item == CU_LAUNCH_PARAM_BUFFER_SIZE;
         item += 2) {
      buffer = *item == CU_LAUNCH_PARAM_BUFFER_POINTER ? item[1] : buffer;
      size_bytes =
          *item == CU_LAUNCH_PARAM_BUFFER_SIZE ? static_cast<std::size_t*>(item[1]) : size_bytes;
    }
    if (*item != CU_LAUNCH_PARAM_END || launch.pointers != nullptr || buffer == nullptr ||
        size_bytes == nullptr || *size_bytes != bytes.size()) {
      return false;
    }
    std::memcpy(bytes.data(), buffer, bytes.size());
    return true;
  }
  // Padding is zero, so that equal arguments have equal bytes.
  std::ranges::fill(bytes, std::byte{0});
  for (std::size_t index = 0; index < kernel.sizes.size(); ++index) {
    if (launch.pointers == nullptr || launch.pointers[index] == nullptr) {
      return false;
    }
    std::memcpy(&bytes[kernel.kernel->description.offsets[index]], launch.pointers[index],
                kernel.sizes[index]);
  }
  return true;
}

std::optional<Passed> find_obstacle(const Launch& launch, const AppStream* stream,
                                    const AppKernel* kernel) {
  const Process& process = Process::get();
  if (!process.speeds_up()) {
    return process.captures.load() != 0 ? Passed::capture : Passed::aside;
  }
  if (launch.has_attributes) {
    return Passed::attributes;
  }
  if (stream == nullptr || !stream->takes_tasks()) {
    return Passed::stream;
  }
  if (kernel == nullptr || !kernel->accepts(launch.extents)) {
    return Passed::unchecked;
  }
  if (!kernel->kernel->can_be_batched) {
    return Passed::clusters;
  }
  if (kernel->kernel->description.argument_bytes > kMaxArgumentBytes) {
    return Passed::large_arguments;
  }
  return std::nullopt;
}

void add_task(AppStream& stream, AppKernel& kernel, const cuda::Extents& extents,
              std::span<const std::byte> arguments) {
  stream.context.last_launched.store(&stream, std::memory_order_relaxed);
  if (const cuda::Kernel::Traits traits = kernel.kernel->traits();
      traits.prints ||
      (!traits.is_known && kernel.kernel->stage() != cuda::Kernel::Stage::refused)) {
    stream.may_have_printed.store(true, std::memory_order_relaxed);
  }
  stream.add_task([&](cuda::Stream& engine) {
    const detail::Reason reason = engine.submit({*kernel.kernel, extents, arguments});
    stream.last_kernel.store(engine.tail(), std::memory_order_relaxed);
    kernel.tasks[static_cast<std::size_t>(reason)].add(1);
  });
}

CUresult submit(const Invocation& invocation, const Launch& launch) {
  Process& process = Process::get();
  AppStream* const stream = process.find_stream(invocation, launch.stream);
  AppContext* const context = stream != nullptr ? &stream->context : process.current_context();
  if (!process.is_exec() || context == nullptr) {
    return invocation.pass(stream);
  }
  context->throw_if_work_was_lost();
  AppKernel* kernel = context->find_kernel(launch.function);
  const std::optional<Passed> obstacle = find_obstacle(launch, stream, kernel);
  if (!obstacle) {
    alignas(16) std::array<std::byte, kMaxArgumentBytes> storage;
    const std::span bytes(storage.data(), kernel->kernel->description.argument_bytes);
    if (copy_arguments(*kernel, launch, bytes)) {
      add_task(*stream, *kernel, launch.extents, bytes);
      return CUDA_SUCCESS;
    }
  }

  // The driver checks the launch, and loads the kernel if it has to.
  const CUresult result = invocation.pass(stream);
  if (result == CUDA_SUCCESS) {
    kernel = kernel != nullptr ? kernel : context->add_kernel(launch.function);
    if (kernel != nullptr) {
      kernel->passed[static_cast<std::size_t>(obstacle.value_or(Passed::unchecked))].add(1);
      if (!launch.has_attributes && process.captures.load() == 0) {
        kernel->note_accepted(launch.extents);
      }
    }
    if (stream != nullptr) {
      stream->note_passed_launch();
    }
  }
  return result;
}

template <bool kCooperative>
CUresult launch_kernel(const Invocation& invocation, CUfunction function, u32 grid_x, u32 grid_y,
                       u32 grid_z, u32 block_x, u32 block_y, u32 block_z, u32 shared_bytes,
                       CUstream stream, void** pointers, void** extra) {
  Launch launch{function, {}, stream, pointers, kCooperative ? nullptr : extra, kCooperative};
  launch.extents.grid = {grid_x, grid_y, grid_z};
  launch.extents.block = {block_x, block_y, block_z};
  launch.extents.shared_bytes = shared_bytes;
  return submit(invocation, launch);
}

bool changes_nothing(const CUlaunchAttribute& attribute) {
  return attribute.id == CU_LAUNCH_ATTRIBUTE_IGNORE ||
         (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute.value.cooperative == 0) ||
         (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
          attribute.value.programmaticStreamSerializationAllowed == 0);
}

CUresult launch_with_attributes(const Invocation& invocation, const CUlaunchConfig* config,
                                CUfunction function, void** pointers, void** extra) {
  if (config == nullptr || (config->numAttrs != 0 && config->attrs == nullptr)) {
    return invocation.pass();
  }
  Launch launch{function,
                {},
                config->hStream,
                pointers,
                extra,
                !std::ranges::all_of(std::span(config->attrs, config->numAttrs), changes_nothing)};
  launch.extents.grid = {config->gridDimX, config->gridDimY, config->gridDimZ};
  launch.extents.block = {config->blockDimX, config->blockDimY, config->blockDimZ};
  launch.extents.shared_bytes = config->sharedMemBytes;
  return submit(invocation, launch);
}

/// Libraries set the same limit before each launch, which need not cut a batch short.
CUresult set_attribute(const Invocation& invocation, const void* function, int attribute,
                       int value) {
  Process& process = Process::get();
  AppContext* const context = process.current_context();
  const int device = invocation.call.name == "cuKernelSetAttribute" ? invocation.at<int>(3) : -1;
  if (context != nullptr && context->has_attribute({function, attribute, device}, value)) {
    return invocation.forward();
  }
  const CUresult result = invocation.pass();
  if (result != CUDA_SUCCESS) {
    return result;
  }
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    // Launches may name the kernel by another handle, so this goes for every kernel.
    for (const std::shared_ptr<AppContext>& each : process.contexts()) {
      each->forget_accepted_blocks(static_cast<u32>(value) + 1);
    }
  } else if (attribute == CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH && context != nullptr &&
             context->find_kernel(std::bit_cast<CUfunction>(function)) != nullptr) {
    process.step_aside("a kernel was given a cluster size after it had been launched");
  }
  if (context != nullptr) {
    context->note_attribute({function, attribute, device}, value);
  }
  return result;
}

CUresult set_kernel_attribute(const Invocation& invocation, int attribute, int value,
                              const void* kernel) {
  return set_attribute(invocation, kernel, attribute, value);
}

constexpr std::array kLaunchHooks{
    Hook{"cuLaunchKernel", 7000, handle<launch_kernel<false>>},
    Hook{"cuLaunchCooperativeKernel", 9000, handle<launch_kernel<true>>},
    Hook{"cuLaunchKernelEx", 11060, handle<launch_with_attributes>},
    Hook{"cuFuncSetAttribute", 0, handle<set_attribute>},
    Hook{"cuKernelSetAttribute", 0, handle<set_kernel_attribute>},
};

}  // namespace

std::span<const Hook> launch_hooks() { return kLaunchHooks; }

}  // namespace ringlane::interpose

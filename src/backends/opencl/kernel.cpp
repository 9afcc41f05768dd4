#include "backends/opencl/kernel.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <limits>

#include "compile/opencl/describe.hpp"

namespace ringlane::opencl {
namespace {

using Kind = Parameter::Kind;

template <class T>
T read_at(std::span<const std::byte> arguments, std::size_t offset) {
  T value{};
  std::memcpy(static_cast<void*>(&value), arguments.data() + offset, sizeof(T));
  return value;
}

std::array<std::size_t, 3> extents_of(const Dim3& dim) {
  return {static_cast<std::size_t>(dim.x), static_cast<std::size_t>(dim.y),
          static_cast<std::size_t>(dim.z)};
}

bool is_constant(const Parameter& parameter) { return parameter.type.starts_with("__constant "); }

class DriverModule final : public detail::Module {
 public:
  DriverModule(const BuiltProgram& program, const std::vector<KernelInfo>& kernels,
               const AddressSpace& memory, const Staging& staging) {
    for (const KernelInfo& info : kernels) {
      const DriverKernel& kernel = kernels_.emplace_back(program, info, memory, staging);
      loaded_.push_back({.info = kernel.info(), .handle = &kernel, .validator = &kernel});
    }
  }

  [[nodiscard]] std::span<const detail::LoadedKernel> kernels() const override { return loaded_; }
  /// OpenCL 1.2 gives the host no way to a program's variables.
  [[nodiscard]] std::span<std::byte> variable(const std::string& /*symbol*/) const override {
    return {};
  }

 private:
  std::deque<DriverKernel> kernels_;
  std::vector<detail::LoadedKernel> loaded_;
};

}  // namespace

DriverKernel::DriverKernel(const BuiltProgram& program, KernelInfo info, const AddressSpace& memory,
                           const Staging& staging)
    : info_(std::move(info)),
      memory_(memory),
      staging_(staging),
      kernel_(program.make_kernel(info_.name)) {
  const Context& context = program.context();
  describe_limits(context, kernel_.get(), info_);
  required_block_ = query<Extents>(api().clGetKernelWorkGroupInfo, kernel_.get(), context.device(),
                                   CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
  max_block_ = context.property<Extents>(CL_DEVICE_MAX_WORK_ITEM_SIZES);
  max_threads_ = context.property<cl_uint>(CL_DEVICE_ADDRESS_BITS) == 32
                     ? std::numeric_limits<std::uint32_t>::max()
                     : std::numeric_limits<std::int64_t>::max();
  max_constant_bytes_ = context.property<cl_ulong>(CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE);
  max_object_bytes_ = context.property<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  max_local_bytes_ = context.property<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE);
}

void DriverKernel::refuse(const std::string& why, ErrorCode code) const {
  throw Error(code, fmt::format("kernel '{}': {}", info_.name, why));
}

void DriverKernel::validate(const Launch& launch) const {
  for (const Parameter& parameter : info_.parameters) {
    if (parameter.size_bytes == 0) {
      refuse(
          fmt::format("its parameter '{}' ({}) cannot be passed; use buffers in place of images, "
                      "and store binaries with ringlane's compile",
                      parameter.name, parameter.type),
          ErrorCode::unsupported);
    }
  }
  if (launch.shared_bytes != 0) {
    refuse("OpenCL C has no dynamic shared memory; pass local(bytes) for a __local pointer");
  }
  const Extents grid = extents_of(launch.grid);
  const Extents block = extents_of(launch.block);
  if (required_block_ != Extents{} && block != required_block_) {
    refuse(fmt::format("its source requires a block of {}, not {}",
                       fmt::join(required_block_, " x "), fmt::join(block, " x ")));
  }
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    if (block[axis] > max_block_[axis]) {
      refuse(fmt::format("a block of {} is impossible; use at most {}", fmt::join(block, " x "),
                         fmt::join(max_block_, " x ")));
    }
    const std::int64_t offset = launch.offset[axis];
    if (offset < 0 || offset + grid[axis] * block[axis] > max_threads_) {
      refuse(fmt::format("{} threads from the offset {} are impossible; stay from 0 to {}",
                         grid[axis] * block[axis], offset, max_threads_));
    }
  }
}

void DriverKernel::validate(std::span<const std::byte> arguments) const {
  const std::size_t own_bytes = info_.shared_bytes.value_or(0);
  if (own_bytes > max_local_bytes_) {
    refuse(fmt::format("it declares {} bytes of local memory, and the device has {}; declare less",
                       own_bytes, max_local_bytes_));
  }
  std::size_t room = max_local_bytes_ - own_bytes;
  for (const Parameter& parameter : info_.parameters) {
    if (parameter.kind == Kind::local) {
      const auto bytes = read_at<std::uint64_t>(arguments, parameter.offset_bytes);
      if (bytes == 0 || bytes > room) {
        refuse(fmt::format("{} bytes of local memory for '{}' are impossible; ask for 1 to {}",
                           bytes, parameter.name, room));
      }
      room -= bytes;
    }
  }
  const std::vector<Use> all = uses(arguments);
  for (auto use = all.begin(); const Parameter& parameter : info_.parameters) {
    const std::size_t bytes = parameter.kind == Kind::pointer ? (use++)->range.size : 0;
    if (bytes > max_constant_bytes_ && is_constant(parameter)) {
      refuse(fmt::format("'{}' is __constant, which holds {} bytes, not {}; make it __global const",
                         parameter.name, max_constant_bytes_, bytes));
    }
  }
  for (const Use& copied : all) {
    if (copied.range.origin == Origin::board && staging_.is_needed(copied)) {
      refuse("a board's memory is only written, so it has no views; pass all of it, and an offset");
    }
    if (!copied.range.buffer && copied.range.size > max_object_bytes_) {
      refuse(
          fmt::format("host memory reaches it as a copy of at most {} bytes, not {}; pass a view",
                      max_object_bytes_, copied.range.size));
    }
    const auto conflicts = [&](const Use& other) {
      const bool same = other.range.address == copied.range.address;
      return !same && (copied.writes || other.writes) && copied.range.overlaps(other.range);
    };
    if (staging_.is_needed(copied) && std::ranges::any_of(all, conflicts)) {
      refuse(fmt::format("two arguments overlap, and one is host memory or is not aligned to {} "
                         "bytes, so the kernel would get a copy of it (capability "
                         "shared_addresses); pass one buffer and offsets into it",
                         staging_.alignment()),
             ErrorCode::unsupported);
    }
  }
}

std::vector<Use> DriverKernel::uses(std::span<const std::byte> arguments) const {
  std::vector<Use> all;
  std::size_t extent_offset = arguments.size() - info_.parameters.size() * sizeof(std::size_t);
  for (const Parameter& parameter : info_.parameters) {
    if (parameter.kind == Kind::pointer) {
      const auto* address = read_at<const void*>(arguments, parameter.offset_bytes);
      const auto extent = read_at<std::size_t>(arguments, extent_offset);
      all.push_back({address == nullptr ? Range{} : memory_.find(address, extent),
                     !parameter.type.starts_with("const ") && !is_constant(parameter),
                     is_constant(parameter)});
    }
    extent_offset += sizeof(std::size_t);
  }
  // Pointers that start together share one copy, if they need any.
  for (Use& use : all) {
    for (const Use& other : all) {
      if (other.range.address == use.range.address) {
        use.range.size = std::max(use.range.size, other.range.size);
        use.writes |= other.writes;
      }
    }
  }
  return all;
}

Shared<cl_event> DriverKernel::enqueue(cl_command_queue queue, const Launch& launch,
                                       std::span<const std::byte> arguments,
                                       std::span<const Shared<cl_mem>> buffers) const {
  const Extents grid = extents_of(launch.grid);
  const Extents block = extents_of(launch.block);
  Extents threads{};
  Extents offset{};
  cl_uint dimensions = 1;  // What get_work_dim() gives.
  for (cl_uint axis = 0; axis < threads.size(); ++axis) {
    threads[axis] = grid[axis] * block[axis];
    offset[axis] = static_cast<std::size_t>(launch.offset[axis]);
    dimensions = threads[axis] + offset[axis] > 1 ? axis + 1 : dimensions;
  }

  const std::scoped_lock lock(mutex_);
  auto buffer = buffers.begin();
  for (cl_uint index = 0; const Parameter& parameter : info_.parameters) {
    std::size_t size = parameter.size_bytes;
    const void* value = arguments.data() + parameter.offset_bytes;
    cl_mem handle = nullptr;
    if (parameter.kind == Kind::pointer) {
      handle = (buffer++)->get();
      value = static_cast<const void*>(&handle);
    } else if (parameter.kind == Kind::local) {
      size = read_at<std::uint64_t>(arguments, parameter.offset_bytes);
      value = nullptr;
    }
    check(api().clSetKernelArg(kernel_.get(), index++, size, value), "pass a kernel's argument");
  }
  cl_event event = nullptr;
  check(api().clEnqueueNDRangeKernel(queue, kernel_.get(), dimensions,
                                     offset == Extents{} ? nullptr : offset.data(), threads.data(),
                                     block.data(), 0, nullptr, &event),
        "launch a kernel");
  return {event, api().clReleaseEvent};
}

std::unique_ptr<detail::Module> load_module(std::shared_ptr<const Context> context,
                                            const detail::Image& image, const AddressSpace& memory,
                                            const Staging& staging) {
  const BuiltProgram program =
      image.program ? *image.program : BuiltProgram::from_binary(std::move(context), image.binary);
  return std::make_unique<DriverModule>(
      program, image.kernels.empty() ? describe_kernels(program) : image.kernels, memory, staging);
}

}  // namespace ringlane::opencl

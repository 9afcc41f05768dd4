#pragma once

#include <array>
#include <ringlane/error.hpp>

#include "backends/opencl/staging.hpp"
#include "compile/opencl/program.hpp"
#include "runtime/backend.hpp"

namespace ringlane::opencl {

/// What LoadedKernel::handle points to. Thread-safe; every call throws Error.
class DriverKernel final : public detail::Validator {
 public:
  DriverKernel(const BuiltProgram& program, KernelInfo info, const AddressSpace& memory,
               const Staging& staging);

  [[nodiscard]] const KernelInfo& info() const { return info_; }

  void validate(const Launch& launch) const override;
  void validate(std::span<const std::byte> arguments) const override;

  /// One for each pointer, in order.
  [[nodiscard]] std::vector<Use> uses(std::span<const std::byte> arguments) const;

  /// `buffers` has one for each pointer, in order.
  [[nodiscard]] Shared<cl_event> enqueue(cl_command_queue queue, const Launch& launch,
                                         std::span<const std::byte> arguments,
                                         std::span<const Shared<cl_mem>> buffers) const;

 private:
  using Extents = std::array<std::size_t, 3>;

  [[noreturn]] void refuse(const std::string& why,
                           ErrorCode code = ErrorCode::invalid_argument) const;

  KernelInfo info_;
  const AddressSpace& memory_;
  const Staging& staging_;
  Shared<cl_kernel> kernel_;
  Extents required_block_{};  // Zeros unless the source says reqd_work_group_size.
  Extents max_block_{};
  std::uint64_t max_threads_;  // Along one axis.
  std::size_t max_local_bytes_;
  std::size_t max_object_bytes_;
  std::size_t max_constant_bytes_;
  mutable std::mutex mutex_;  // A kernel object holds one set of arguments.
};

std::unique_ptr<detail::Module> load_module(std::shared_ptr<const Context> context,
                                            const detail::Image& image, const AddressSpace& memory,
                                            const Staging& staging);

}  // namespace ringlane::opencl

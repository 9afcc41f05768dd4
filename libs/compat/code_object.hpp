// Code objects, as HSA and ATMI load them: bytes that may be source or compiled code.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <ringlane/device.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane::compat {

/// Whether it starts as a ringlane image, an ELF file, a fatbin or one of clang's bundles does.
bool is_compiled(std::string_view code);

/// One kernel of a code object. Thread-safe.
class LoadedKernel {
 public:
  /// CUDA C++ that can be compiled a second time.
  struct Source {
    Device device;
    std::string name;
    std::string text;
  };

  LoadedKernel(Kernel kernel, std::shared_ptr<const Source> source);

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }
  [[nodiscard]] const KernelInfo& info() const { return kernel_.info(); }
  /// To the end of the last argument.
  [[nodiscard]] std::size_t argument_bytes() const { return argument_bytes_; }

  /// The guard kernel of device/guard.cuh, which the first call compiles. Null if there can be
  /// none.
  [[nodiscard]] const Kernel* guard() const;

 private:
  Kernel kernel_;
  std::size_t argument_bytes_ = 0;
  std::shared_ptr<const Source> source_;
  mutable std::once_flag compiled_;
  mutable std::optional<Kernel> guard_;
};

using KernelPtr = std::shared_ptr<const LoadedKernel>;

/// Loads or compiles `code`, which errors call `name`. Throws Error.
std::vector<KernelPtr> load_code_object(const Device& device, std::string_view code,
                                        const std::string& name);

}  // namespace ringlane::compat

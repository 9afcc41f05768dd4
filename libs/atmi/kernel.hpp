#pragma once

#include <atmi_runtime.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "compat/code_object.hpp"

namespace ringlane::atmi {

class Gpu;

struct Implementation {
  unsigned id = 0;
  std::string gpu_name{};                  ///< Empty on the CPU.
  atmi_generic_fp cpu_function = nullptr;  ///< Null on a GPU.

  [[nodiscard]] atmi_devtype_t type() const {
    return cpu_function != nullptr ? ATMI_DEVTYPE_CPU : ATMI_DEVTYPE_GPU;
  }
};

struct KernelDefinition {
  std::uint64_t handle = 0;
  std::vector<std::size_t> argument_sizes;
  std::vector<Implementation> implementations;

  /// The one with this id, or for -1 the first for one of `types`. Throws Error if there is none.
  [[nodiscard]] const Implementation& choose(int id, atmi_devtype_t types) const;
  /// Null if the GPU's modules lack it. Throws Error if it takes other arguments.
  [[nodiscard]] compat::KernelPtr find_on(Gpu& gpu, const Implementation& implementation) const;
};

/// Thread-safe. A definition never changes once it is given out: adding to it makes a new one.
class KernelTable {
 public:
  using Pointer = std::shared_ptr<const KernelDefinition>;

  atmi_kernel_t add(KernelDefinition definition);
  /// These throw Error for a handle that is no kernel's.
  void add_implementation(atmi_kernel_t kernel, Implementation implementation);
  [[nodiscard]] Pointer at(atmi_kernel_t kernel);
  void remove(atmi_kernel_t kernel);

 private:
  Pointer& entry(atmi_kernel_t kernel);

  std::mutex mutex_;
  std::uint64_t last_handle_ = 0;
  std::map<std::uint64_t, Pointer> kernels_;
};

}  // namespace ringlane::atmi

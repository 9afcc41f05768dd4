// Code that the driver has loaded or linked.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/quiescence.hpp"

namespace ringlane::cuda {

/// A loaded module. Destroying it leaves the module as garbage, and does not block.
/// Every call but the constructor and variable() needs the context current.
class Code {
 public:
  /// `image` is a cubin, a fatbin, or PTX that a NUL follows. Throws Error: unsupported if it is
  /// for another architecture, and compile_failed, with the driver's log, for bad PTX.
  Code(const Gpu& gpu, std::string_view image, const Quiescence& proof);
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  ~Code();

  /// Loads the kernel wholly and reserves its stack, so that no launch of it has to wait for
  /// others.
  [[nodiscard]] CUfunction kernel(const std::string& symbol, const Quiescence& proof) const;

  /// In alphabetical order. Throws Error before CUDA 12.4.
  [[nodiscard]] std::vector<std::string> kernel_symbols() const;

  [[nodiscard]] CUmodule module() const { return module_; }

  /// Empty if there is none.
  [[nodiscard]] std::span<std::byte> variable(const std::string& symbol) const;

 private:
  CUcontext context_;
  CUmodule module_ = nullptr;
  std::size_t size_bytes_;
};

/// Gives every thread of the context the stack that the kernel needs. Only in a Quiescence.
void reserve_stack(CUfunction function);

/// Lets its launches ask for as much as the GPU has, and returns it. Needs the context current.
CUfunction allow_large_shared_memory(const Gpu& gpu, CUfunction function);

/// Empty if the module has no such variable. Needs the context current.
std::span<std::byte> find_variable(CUmodule module, const std::string& symbol);

struct LinkInput {
  std::string_view bytes;  ///< Relocatable PTX that a NUL follows, or a fatbin.
  bool is_fatbin = false;
  unsigned max_registers = 0;
  bool is_new = false;  ///< The driver is unlikely to have it cached.
};

[[noreturn]] void throw_link_cancelled();

/// Compiles what is PTX, and links it all into a cubin. The driver caches each text's machine code
/// on disk. Throws Error (compile_failed) with the driver's log, or (cancelled) once
/// `is_cancelled` holds.
std::string link(const Gpu& gpu, std::span<const LinkInput> inputs,
                 const std::function<bool()>& is_cancelled);

}  // namespace ringlane::cuda

// A shared object of kernels, loaded from memory.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "compile/host/include/ringlane_cpu/abi.hpp"

namespace ringlane::host {

/// Each has its own copy of the variables, even if another was made from the same bytes.
class SharedObject {
 public:
  struct Variable {
    std::span<std::byte> bytes;
    bool is_writable = false;
  };
  using Variables = std::map<std::string, Variable, std::less<>>;

  /// Throws Error if the bytes are not for this system, or are from a later release of ringlane.
  explicit SharedObject(std::string_view bytes);

  [[nodiscard]] const cpu_abi::Module& module() const { return *module_; }

  /// By symbol, those with internal linkage too, but none that is thread-local.
  [[nodiscard]] const Variables& variables() const { return variables_; }

  /// The sizes of the thread-local variables, by symbol.
  [[nodiscard]] const std::map<std::string, std::size_t>& thread_local_bytes() const {
    return thread_local_bytes_;
  }

  /// Whether it has this absolute symbol, such as those that give the properties of kernels.
  [[nodiscard]] bool has_flag(const std::string& symbol) const { return flags_.contains(symbol); }

  /// Throws Error if no function starts there.
  [[nodiscard]] const std::string& function_symbol(const void* address) const;

 private:
  void read_symbols(std::string_view bytes);

  std::unique_ptr<void, int (*)(void*)> handle_;
  const cpu_abi::Module* module_;
  Variables variables_;
  std::map<std::string, std::size_t> thread_local_bytes_;
  std::map<const void*, std::string> functions_;
  std::set<std::string> flags_;
};

}  // namespace ringlane::host

// Gets PTX out of what programs hand the driver, and links it.
#pragma once

#include "driver/driver.hpp"

namespace simulator {

/// The options of a link or a load.
struct JitOptions {
  JitOptions(unsigned count = 0, CUjit_option* keys = nullptr, void** values = nullptr);

  u32 max_registers = 0;
  std::span<char> error_log;
};

struct Image {
  /// Reads PTX, a fatbin, or what cuLinkComplete gave.
  static Image read(const void* data);

  /// Lets go of the mutex meanwhile.
  [[nodiscard]] std::shared_ptr<const Program> link(const JitOptions& options = {}) const;

  std::vector<std::string> texts{};
  u32 max_registers = 0;
};

}  // namespace simulator

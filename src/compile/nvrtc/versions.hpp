// Which versions of CUDA go together. A driver loads the machine code of any toolkit with its own
// major version or an older one, but reads only PTX that is no newer than itself.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace ringlane::nvrtc {

struct CudaVersion {
  int major = 0;
  int minor = 0;

  /// From cuDriverGetVersion's number, in which 12040 is 12.4.
  static constexpr CudaVersion from_number(int number) {
    return {number / 1000, number % 1000 / 10};
  }

  [[nodiscard]] std::string text() const;

  friend constexpr auto operator<=>(const CudaVersion&, const CudaVersion&) = default;
};

/// The version of CUDA that NVIDIA's driver is for. Empty without one. It does not start the
/// driver.
std::optional<CudaVersion> installed_driver();

/// Empty if the driver reads the PTX of that toolkit. Otherwise the cause and what to install, to
/// follow "NVRTC is" or the like.
std::optional<std::string> too_new_for_driver(CudaVersion toolkit, CudaVersion driver);

/// The same for a text of PTX, by its `.version`, as a whole message.
std::optional<std::string> ptx_too_new_for_driver(std::string_view ptx, CudaVersion driver);

}  // namespace ringlane::nvrtc

#include "compile/nvrtc/versions.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "base/library.hpp"

namespace ringlane::nvrtc {
namespace {

/// The first CUDA that reads PTX `major`.`minor`. The two count in step from PTX 7.0 and CUDA 11.0,
/// except that CUDA 12.6 brought no new PTX.
CudaVersion first_to_read(int major, int minor) {
  return {major + 4, major == 8 && minor >= 6 ? minor + 1 : minor};
}

/// The newest NVRTC that NVIDIA published for this driver. There was no toolkit 12.7.
std::string wheel_for(CudaVersion driver) {
  const CudaVersion toolkit = driver == CudaVersion{12, 7} ? CudaVersion{12, 6} : driver;
  return fmt::format("nvidia-cuda-nvrtc{}=={}.*", toolkit.major == 12 ? "-cu12" : "",
                     toolkit.text());
}

}  // namespace

std::string CudaVersion::text() const { return fmt::format("{}.{}", major, minor); }

std::optional<CudaVersion> installed_driver() {
  const auto driver = SharedLibrary::try_load("libcuda.so.1");
  auto* get_version = driver ? driver->find<int(int*)>("cuDriverGetVersion") : nullptr;
  int number = 0;
  if (get_version == nullptr || get_version(&number) != 0) {  // The toolkit's stub fails.
    return std::nullopt;
  }
  return CudaVersion::from_number(number);
}

std::optional<std::string> too_new_for_driver(CudaVersion toolkit, CudaVersion driver) {
  if (toolkit <= driver) {
    return std::nullopt;
  }
  const std::string older =
      driver.major < 12
          ? ""
          : fmt::format(", or use a CUDA toolkit up to {} (in Python: pip install '{}')",
                        driver.text(), wheel_for(driver));
  return fmt::format("from CUDA {}, but the NVIDIA driver is for CUDA {}; update the driver{}",
                     toolkit.text(), driver.text(), older);
}

std::optional<std::string> ptx_too_new_for_driver(std::string_view ptx, CudaVersion driver) {
  constexpr std::string_view kDirective = ".version";
  constexpr std::size_t kMaxDirectiveBytes = 64;
  for (std::size_t at = ptx.find(kDirective); at != std::string_view::npos;
       at = ptx.find(kDirective, at + 1)) {
    const std::string directive(ptx.substr(at, kMaxDirectiveBytes));
    const bool starts_line = at == 0 || ptx.find_last_not_of(" \t", at - 1) == ptx.rfind('\n', at);
    int major = 0;
    int minor = 0;
    if (starts_line && std::sscanf(directive.c_str(), ".version %3d.%3d", &major, &minor) == 2) {
      const auto cause = too_new_for_driver(first_to_read(major, minor), driver);
      return cause ? std::optional("its PTX is " + *cause) : std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace ringlane::nvrtc

// Reads the code that programs hand to the driver: fatbins, their wrappers, cubins and PTX.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace ringlane::detail {

/// Of a fatbin, a cubin or a text. The largest in NVIDIA's libraries has under a tenth of this.
inline constexpr std::size_t kMaxDriverImageBytes = std::size_t{4} << 30;

struct DriverImage {
  std::string_view bytes;  ///< A fatbin, a cubin, or PTX without the NUL that ends it.
  bool is_linked = false;  ///< Its wrapper says that it was linked from relocatable device code.
};

/// Finds the extent of what cuModuleLoadData or cuLibraryLoadData was given, looking through the
/// runtime's wrapper. Like the driver, it believes the sizes in the headers. It reads no machine
/// code. Throws Error if a header is damaged, or states more than `limit_bytes`.
DriverImage find_driver_image(const void* image, std::size_t limit_bytes = kMaxDriverImageBytes);

struct PtxSource {
  std::string text;
  std::string reason;  ///< If `text` is empty, why, for users: "its program holds no PTX".
};

/// The PTX behind the machine code that the driver runs on a GPU of this architecture (90 for
/// sm_90). No other will do: under another __CUDA_ARCH__, a kernel may expect other arguments. It
/// reads machine code only if the fatbin holds PTX that it may have been made from. Never throws
/// Error: damage is a reason too.
PtxSource find_ptx(const DriverImage& image, std::uint32_t architecture);

/// Whether the bytes start as a fatbin does.
bool looks_like_fatbin(std::string_view bytes);

/// Throws Error unless the fatbin holds every part that it lists.
void check_fatbin(std::string_view bytes);

}  // namespace ringlane::detail

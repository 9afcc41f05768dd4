#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace ringlane {

/// What `<<<>>>` takes for a size: an integer, an unscoped enumerator, or a real, which is cut.
template <class Value>
concept Count = (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) &&
                std::is_convertible_v<Value, std::int64_t>;

namespace detail {

/// A real that is out of range, or not a number, gives -1, which every check refuses.
template <Count Value>
constexpr std::int64_t to_integer(Value count) {
  if constexpr (std::is_floating_point_v<Value>) {
    return count > -1 && count < 0x1p62 ? static_cast<std::int64_t>(count) : -1;
  } else {
    return static_cast<std::int64_t>(count);
  }
}

}  // namespace detail

/// One to three extents: `256` or `{16, 16}`. They are wide and signed so that a negative or huge
/// value is refused at submission rather than wrapped.
struct Dim3 {
  std::int64_t x = 1;
  std::int64_t y = 1;
  std::int64_t z = 1;

  constexpr Dim3() = default;
  template <Count Width, Count Height = int, Count Depth = int>
  constexpr Dim3(Width width, Height height = 1, Depth depth = 1)
      : x(detail::to_integer(width)), y(detail::to_integer(height)), z(detail::to_integer(depth)) {}
  /// From CUDA's `dim3`.
  template <class Extents>
    requires std::same_as<decltype(Extents::z), unsigned>
  constexpr Dim3(const Extents& extents) : Dim3(extents.x, extents.y, extents.z) {}

  friend constexpr bool operator==(const Dim3&, const Dim3&) = default;
};

/// A std::size_t that braces make from any Count, where they would refuse to narrow it.
class Size {
 public:
  constexpr Size() = default;
  template <Count Value>
  constexpr Size(Value count) : value_(static_cast<std::size_t>(detail::to_integer(count))) {}

  constexpr operator std::size_t() const { return value_; }
  constexpr Size& operator+=(Size more) { return *this = value_ + more.value_; }

 private:
  std::size_t value_ = 0;
};

/// How a kernel reaches the device.
enum class Path : std::uint8_t {
  automatic,  ///< Resident where that is possible and pays; otherwise launched, or in a batch.
  resident,   ///< On the executor once it can be loaded there, or refused with the reason.
  launch,     ///< An ordinary launch, which NVIDIA's profilers and debuggers can see.
};

/// "auto", "resident" or "launch".
std::string_view to_string(Path path);

/// Whose writes a task must see (acquire), and who must see its writes (release). Each is a lower
/// bound: the runtime may fence more widely. See docs/memory-model.md.
enum class Fence : std::uint8_t { none, device, system };

struct Launch {
  Dim3 grid{};          ///< In blocks.
  Dim3 block{};         ///< In threads.
  Size shared_bytes{};  ///< Dynamic shared memory for each block.
  Path path = Path::automatic;
  Fence acquire = Fence::system;
  Fence release = Fence::system;
  bool cooperative = false;              ///< All blocks must run together. Takes the launch path.
  std::array<std::int64_t, 3> offset{};  ///< OpenCL's global offset, in threads.
};

}  // namespace ringlane

#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ringlane/device.hpp>
#include <ringlane/stream/layout.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace ringlane::stream {

/// One of a stage's own arguments. Unlike an Argument, it holds its value. A Buffer is also how a
/// stage keeps state between pages.
class Constant {
 public:
  /// For a `__local` pointer of OpenCL C: this much memory for each block.
  struct Local {
    std::size_t size_bytes = 0;
  };
  using Value =
      std::variant<Buffer, std::int64_t, std::uint64_t, double, std::vector<std::byte>, Local>;

  Constant(Buffer buffer) : value_(std::move(buffer)) {}
  template <std::signed_integral Value>
  Constant(Value number) : value_(std::int64_t{number}) {}
  template <std::unsigned_integral Value>
  Constant(Value number) : value_(std::uint64_t{number}) {}
  Constant(double number) : value_(number) {}
  Constant(Local local) : value_(local) {}

  /// The parameter's bytes as they are, as for a struct.
  static Constant from_bytes(std::span<const std::byte> bytes) {
    Constant constant(0);
    constant.value_.emplace<std::vector<std::byte>>(bytes.begin(), bytes.end());
    return constant;
  }

  [[nodiscard]] const Value& value() const { return value_; }

 private:
  Value value_;
};

/// An ordinary kernel that is run on every page:
///
///     __global__ void stage(const unsigned char* page, unsigned long long bytes,
///                           unsigned long long sequence, unsigned char* out, ...)
///     __kernel void stage(__global const uchar* page, ulong bytes, ulong sequence,
///                         __global uchar* out, ...)
///
/// `page` is the output of the nearest earlier stage that has one and is no observer, or else the
/// ring's page. A further parameter of type ringlane::stream::PageRef, or in OpenCL C
/// `__global PageRef*`, is filled in by the pipeline, and the others by `constants`.
struct Stage {
  Kernel kernel{};
  Launch launch{};
  std::size_t out_bytes = 0;  ///< For each page. Aligned to 16 bytes. With 0, `out` is null.
  std::vector<Constant> constants{};
  bool independent = false;  ///< It may work on several pages at once, in any order.
  bool observer = false;     ///< The next stage reads this stage's input, not its output.
  bool fills_out = false;    ///< It writes all of `out`, which then need not start as zeros.
  /// It takes a PageRef but never calls reject(), so later stages need not check.
  bool never_rejects = false;
  /// If not 0, blocks start as soon as Producer::settle says that their input is there. Block
  /// PageRef::block() then reads only its own `block_bytes` of the input, and writes only its equal
  /// part of `out`. It may be run twice, or for nothing. Only the block that gets true from
  /// PageRef::sum_over_blocks may do more, or rely on `sequence` and on what is known of the frame.
  /// Needs a PageRef, `independent`, `fills_out` and a grid of up to 65,535 x 1 x 1. Without
  /// Capabilities::shared_addresses, all blocks start at publication.
  std::size_t block_bytes = 0;

  /// What `out` holds. By default, one row of what the parameter points to.
  Layout out_layout{};
  /// What it reads, if its `page` parameter does not say. It then also takes uint8, as raw bytes.
  std::optional<ElementType> input_element{};
  /// Its input and output may have other types than its parameters. Otherwise that is refused, or
  /// if only the sign differs, warned of.
  bool reinterpret = false;
  /// Each page's `out` has margins. Writes to them give a warning, at the latest when the pipeline
  /// ends, and writes right across them make it fail. They take 32 MiB for each pipeline.
  bool guard_out = true;
};

/// Whether the pipeline fills this parameter in.
bool is_page_ref(const Parameter& parameter);

/// Stage::out_layout, with the element that `out` points to if it names none.
Layout output_layout(const Stage& stage);

/// What a Pipeline checks at its start, for pages of this type. Throws Error if a stage would
/// misread its input, or does not write what its layout says. Returns the warnings.
std::vector<std::string> check_types(const std::vector<Stage>& stages,
                                     std::optional<ElementType> page);

/// An observer that gives, and replies with, the sum of its input's bytes as a std::uint64_t. It
/// takes any size, and is quickest for `input_bytes`.
Stage checksum(const Device& device, std::size_t input_bytes);

inline constexpr std::size_t kJungfrauPixels = std::size_t{512} * 1024;
inline constexpr std::size_t kJungfrauPackets = 128;

/// Turns a JUNGFRAU module's frame into kJungfrauPixels floats: (adc - pedestal) / gain. Pixels of
/// missing packets, beyond a short page, or with the unassigned gain code are NaN. Each table holds
/// 3 x kJungfrauPixels floats; they are the stage's constants, in this order.
Stage jungfrau(const Device& device, const Buffer& pedestal, const Buffer& gain);

enum class Pixel : std::uint8_t { uint8, uint16, float32 };

struct VetoOptions {
  Pixel pixel = Pixel::float32;
  float threshold = 0;
  std::uint64_t min_pixels = 1;
};

/// Rejects a page with fewer than min_pixels above the threshold. Replies with 2 x (sequence + 1),
/// plus 1 if the page is kept. Its constants are the threshold and min_pixels.
Stage veto(const Device& device, std::size_t input_bytes, const VetoOptions& options);

}  // namespace ringlane::stream

#include "stream/sources/numbering.hpp"

#include <algorithm>
#include <bit>

namespace ringlane::stream::detail {

Numbering::Numbering(const Field& field, std::uint64_t step)
    : max_(field.max()),
      low_max_(Field{field.offset, field.bytes, field.big_endian, field.mask}.max()),
      step_(step) {}

std::uint64_t Numbering::steps(std::uint64_t from, std::uint64_t to) const {
  std::uint64_t distance = (to - from) & max_;
  if (const std::uint64_t carries = ((to & ~low_max_) - (from & ~low_max_)) & max_; carries != 0) {
    // Each carry passes over the values that the low field never takes.
    const std::uint64_t last =
        std::min(std::max(highest_low_, from & low_max_) + step_ - 1, low_max_);
    distance -= (carries >> std::bit_width(low_max_)) * (low_max_ - last);
  }
  return step_ == 1 ? distance : distance / step_ + (distance % step_ > step_ / 2 ? 1 : 0);
}

void Numbering::learn(std::uint64_t value) {
  highest_low_ = std::max(highest_low_, value & low_max_);
}

}  // namespace ringlane::stream::detail

// Rounding integers, and short names for those that the host shares with device code.
#pragma once

#include <ringlane/device/atomic.hpp>

namespace ringlane {

constexpr abi::u64 divide_up(abi::u64 dividend, abi::u64 divisor) {
  return (dividend + divisor - 1) / divisor;
}

constexpr abi::u64 round_up(abi::u64 value, abi::u64 multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace ringlane

namespace ringlane::detail {

using abi::Order;
using abi::u16;
using abi::u32;
using abi::u64;
using abi::u8;

}  // namespace ringlane::detail

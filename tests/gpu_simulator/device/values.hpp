// PTX's types as C++ types, and their bits in a register.
#pragma once

#include <tuple>
#include <type_traits>

#include "device/warp.hpp"

namespace simulator {

template <std::size_t kBytes>
using Unsigned = std::tuple_element_t<std::countr_zero(kBytes), std::tuple<u8, u16, u32, u64>>;

template <class T>
T from_bits(u64 bits) {
  return std::bit_cast<T>(static_cast<Unsigned<sizeof(T)>>(bits));
}

template <class T>
u64 to_bits(T value) {
  return std::bit_cast<Unsigned<sizeof(T)>>(value);
}

/// Calls `choose` with an integer of the type's size and sign. Only memory has 8-bit types.
template <bool kHasBytes = false, class Choose>
Handler with_integer(Type type, Choose choose) {
  const bool is_signed = type.kind == 's';
  if constexpr (kHasBytes) {
    if (type.bits == 8) {
      return is_signed ? choose(std::int8_t{}) : choose(u8{});
    }
  }
  switch (type.bits) {
    case 16:
      return is_signed ? choose(std::int16_t{}) : choose(u16{});
    case 32:
      return is_signed ? choose(s32{}) : choose(u32{});
    case 64:
      return is_signed ? choose(s64{}) : choose(u64{});
    default:
      return nullptr;
  }
}

}  // namespace simulator

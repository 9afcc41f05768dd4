// Short names for the integers that the host shares with device code.
#pragma once

#include <ringlane/device/atomic.hpp>

namespace ringlane::detail {

using abi::Order;
using abi::u16;
using abi::u32;
using abi::u64;
using abi::u8;

}  // namespace ringlane::detail

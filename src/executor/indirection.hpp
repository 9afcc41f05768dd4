#pragma once

#include <ringlane/device/abi.hpp>

namespace ringlane::executor {

/// What a kernel reads from memory as it starts: the payload of an Op::indirect_kernel. Addresses
/// are as kernels see them.
struct Indirection {
  struct Argument {
    const void* address;
    abi::u32 offset_bytes;  ///< Within the kernel's arguments.
    abi::u32 size_bytes;    ///< 4 or 8.
  };
  static constexpr abi::u32 kMaxArguments = 4;

  /// If not null, the kernel is skipped unless this word and `value` compare as `until` says.
  const abi::u64* predicate;
  abi::u64 value;
  abi::Until until;
  abi::u32 count;
  Argument arguments[kMaxArguments];  // NOLINT(modernize-avoid-c-arrays): device code reads it.
};
static_assert(sizeof(Indirection) <= abi::kPayloadBytes);

}  // namespace ringlane::executor

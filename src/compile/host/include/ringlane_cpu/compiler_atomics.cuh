// Makes the compiler's atomic built-ins report to the back end, as CUDA's atomic functions do. The
// host's <atomic>, and so <cuda/atomic>, is written with them. The macros at the end apply to all
// later code, so this is the last of the built-in headers.
#pragma once

#include "polling.cuh"

namespace __ringlane {

template <class T>
struct Unqualified {
  using Type = T;
};
template <class T>
struct Unqualified<volatile T> {
  using Type = T;
};

/// What a pointer to T points to, in a parameter that takes no part in deduction.
template <class T>
using Pointee = typename Unqualified<T>::Type;

/// An atomic structure is aligned to its size. clang must see that in the pointer's type, or it
/// calls a library.
template <class T>
struct Atomic {
  static constexpr u64 kAlignment = (sizeof(T) & (sizeof(T) - 1)) == 0 ? sizeof(T) : alignof(T);
  typedef T Aligned __attribute__((aligned(kAlignment)));
};

template <class T>
inline auto watched_load_n(const T* address, int order) {
  watch_load<sizeof(T)>(address);
  return mark_if_used(__atomic_load_n(address, order));
}

template <class T, class Value>
inline void watched_load(T* address, Value* result, int order) {
  watch_load<sizeof(T)>(address);
  mark_as_waiting();
  __atomic_load(static_cast<typename Atomic<T>::Aligned*>(address), result, order);
}

template <class T>
inline auto watched_exchange_n(T* address, Pointee<T> value, int order) {
  watch_exchange(address, value);
  return mark_if_used(__atomic_exchange_n(address, value, order));
}

template <class T, class Value, class Result>
inline void watched_exchange(T* address, Value* value, Result* result, int order) {
  watch_exchange(address, *value);
  mark_as_waiting();
  __atomic_exchange(static_cast<typename Atomic<T>::Aligned*>(address), value, result, order);
}

inline bool watched_test_and_set(volatile void* address, int order) {
  watch_update<1>(address, 0, [](u64 seen) { return seen == 0; });
  return mark_if_used(__atomic_test_and_set(address, order));
}

// g++ lets `expected` point to another type than `address` does.
template <class T, class Expected>
inline bool watched_compare_exchange_n(T* address, Expected* expected, Pointee<T> value,
                                       bool is_weak, int order, int failure_order) {
  watch_compare_exchange(address, peek<sizeof(T)>(expected), value);
  mark_as_waiting();
  return __atomic_compare_exchange_n(address, expected, value, is_weak, order, failure_order);
}

template <class T, class Expected, class Value>
inline bool watched_compare_exchange(T* address, Expected* expected, Value* value, bool is_weak,
                                     int order, int failure_order) {
  watch_compare_exchange(address, *expected, *value);
  mark_as_waiting();
  return __atomic_compare_exchange(static_cast<typename Atomic<T>::Aligned*>(address), expected,
                                   value, is_weak, order, failure_order);
}

inline void watched_thread_fence(int order) {
  watch_fence();
  mark_as_waiting();
  __atomic_thread_fence(order);
}

#define __RINGLANE_WATCHED(name, sign)                                                          \
  template <class T, class Operand>                                                             \
  inline auto watched_##name(T* address, Operand operand, int order) {                          \
    const u64 bits = bits_of(operand);                                                          \
    watch_update<sizeof(T)>(address, bits, [&](u64 seen) { return (seen sign bits) != seen; }); \
    return mark_if_used(__atomic_##name(address, operand, order));                              \
  }
__RINGLANE_WATCHED(fetch_add, +)
__RINGLANE_WATCHED(fetch_sub, -)
__RINGLANE_WATCHED(fetch_and, &)
__RINGLANE_WATCHED(fetch_or, |)
__RINGLANE_WATCHED(fetch_xor, ^)
__RINGLANE_WATCHED(add_fetch, +)
__RINGLANE_WATCHED(sub_fetch, -)
__RINGLANE_WATCHED(and_fetch, &)
__RINGLANE_WATCHED(or_fetch, |)
__RINGLANE_WATCHED(xor_fetch, ^)
#undef __RINGLANE_WATCHED

}  // namespace __ringlane

#define __atomic_load_n(...) ::__ringlane::watched_load_n(__VA_ARGS__)
#define __atomic_load(...) ::__ringlane::watched_load(__VA_ARGS__)
#define __atomic_exchange_n(...) ::__ringlane::watched_exchange_n(__VA_ARGS__)
#define __atomic_exchange(...) ::__ringlane::watched_exchange(__VA_ARGS__)
#define __atomic_test_and_set(...) ::__ringlane::watched_test_and_set(__VA_ARGS__)
#define __atomic_compare_exchange_n(...) ::__ringlane::watched_compare_exchange_n(__VA_ARGS__)
#define __atomic_compare_exchange(...) ::__ringlane::watched_compare_exchange(__VA_ARGS__)
#define __atomic_thread_fence(...) ::__ringlane::watched_thread_fence(__VA_ARGS__)
#define __atomic_fetch_add(...) ::__ringlane::watched_fetch_add(__VA_ARGS__)
#define __atomic_fetch_sub(...) ::__ringlane::watched_fetch_sub(__VA_ARGS__)
#define __atomic_fetch_and(...) ::__ringlane::watched_fetch_and(__VA_ARGS__)
#define __atomic_fetch_or(...) ::__ringlane::watched_fetch_or(__VA_ARGS__)
#define __atomic_fetch_xor(...) ::__ringlane::watched_fetch_xor(__VA_ARGS__)
#define __atomic_add_fetch(...) ::__ringlane::watched_add_fetch(__VA_ARGS__)
#define __atomic_sub_fetch(...) ::__ringlane::watched_sub_fetch(__VA_ARGS__)
#define __atomic_and_fetch(...) ::__ringlane::watched_and_fetch(__VA_ARGS__)
#define __atomic_or_fetch(...) ::__ringlane::watched_or_fetch(__VA_ARGS__)
#define __atomic_xor_fetch(...) ::__ringlane::watched_xor_fetch(__VA_ARGS__)
#define __atomic_store_n(...) (::__ringlane::watch_store(), __atomic_store_n(__VA_ARGS__))
#define __atomic_store(...) (::__ringlane::watch_store(), __atomic_store(__VA_ARGS__))

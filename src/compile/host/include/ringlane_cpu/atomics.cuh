// Atomic functions and fences. As on a GPU, the functions are relaxed and only fences order. They
// are templates, so a source's own atomicAdd for older GPUs takes precedence.
#pragma once

#include "polling.cuh"

namespace __ringlane {

template <class T, class Change>
inline T update(T* address, Change change) {
  T seen;
  __atomic_load(address, &seen, __ATOMIC_RELAXED);
  T wanted = change(seen);
  while (!__atomic_compare_exchange(address, &seen, &wanted, true, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
    wanted = change(seen);
  }
  return seen;
}

template <class T>
inline T fetch_add(T* address, T value) {
  if constexpr (kIsFloating<T> || kIsClass<T>) {
    return update(address, [&](T seen) { return seen + value; });
  } else {
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
  }
}

template <class T>
inline T exchange(T* address, T value) {
  watch_exchange(address, value);
  T seen;
  __atomic_exchange(address, &value, &seen, __ATOMIC_RELAXED);
  return mark_if_used(seen);
}

template <class T>
inline T compare_exchange(T* address, T expected, T value) {
  watch_compare_exchange(address, expected, value);
  __atomic_compare_exchange(address, &expected, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return mark_if_used(expected);
}

// Every fence changes this word, so each acquires all that earlier ones released. It has a cache
// line to itself.
struct alignas(64) FenceWord {
  u32 count;
};
inline FenceWord fences;

}  // namespace __ringlane

// `wanted` is what the operation makes of `seen`, and `perform` does it.
#define __RINGLANE_ATOMIC(name, wanted, perform)                                      \
  template <class T>                                                                  \
  inline T name(T* address, __ringlane::Converted<T> value) {                         \
    const auto change = [&](T seen) -> T { return wanted; };                          \
    __ringlane::watch_update<sizeof(T)>(                                              \
        address, __ringlane::bits_of(value), [&](__ringlane::u64 bits) {              \
          return __ringlane::bits_of(change(__ringlane::from_word<T>(bits))) != bits; \
        });                                                                           \
    return __ringlane::mark_if_used<T>(perform);                                      \
  }
#define __RINGLANE_UPDATE(name, wanted) \
  __RINGLANE_ATOMIC(name, wanted, __ringlane::update(address, change))
#define __RINGLANE_FETCH(name, wanted, builtin) \
  __RINGLANE_ATOMIC(name, wanted, builtin(address, value, __ATOMIC_RELAXED))

#define __RINGLANE_ATOMICS(scope)                                                          \
  template <class T>                                                                       \
  inline T atomicExch##scope(T* address, __ringlane::Converted<T> value) {                 \
    return __ringlane::exchange(address, value);                                           \
  }                                                                                        \
  __RINGLANE_ATOMIC(atomicAdd##scope, seen + value, __ringlane::fetch_add(address, value)) \
  __RINGLANE_FETCH(atomicSub##scope, seen - value, __atomic_fetch_sub)                     \
  __RINGLANE_FETCH(atomicAnd##scope, (seen & value), __atomic_fetch_and)                   \
  __RINGLANE_FETCH(atomicOr##scope, seen | value, __atomic_fetch_or)                       \
  __RINGLANE_FETCH(atomicXor##scope, seen ^ value, __atomic_fetch_xor)                     \
  __RINGLANE_UPDATE(atomicMin##scope, value < seen ? value : seen)                         \
  __RINGLANE_UPDATE(atomicMax##scope, seen < value ? value : seen)                         \
  __RINGLANE_UPDATE(atomicInc##scope, seen >= value ? 0 : seen + 1)                        \
  __RINGLANE_UPDATE(atomicDec##scope, seen == 0 || seen > value ? value : seen - 1)        \
  template <class T>                                                                       \
  inline T atomicCAS##scope(T* address, __ringlane::Converted<T> expected,                 \
                            __ringlane::Converted<T> value) {                              \
    return __ringlane::compare_exchange(address, expected, value);                         \
  }

__RINGLANE_ATOMICS()
__RINGLANE_ATOMICS(_block)
__RINGLANE_ATOMICS(_system)
#undef __RINGLANE_ATOMICS
#undef __RINGLANE_FETCH
#undef __RINGLANE_UPDATE
#undef __RINGLANE_ATOMIC

inline void __threadfence_block() {
  __ringlane::watch_fence();
  __ringlane::mark_as_waiting();
  // A block's threads share one system thread, so only the compiler could reorder them.
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

inline void __threadfence() {
  __threadfence_block();
  __atomic_fetch_add(&__ringlane::fences.count, 1, __ATOMIC_SEQ_CST);
}

inline void __threadfence_system() { __threadfence(); }

// For sources that use volatile memory: the marks that the translator puts on statements, and the
// hooks that the compiler's ThreadSanitizer instrumentation calls. The sanitizer itself is not
// linked. src/compile/host/lockstep.hpp explains.
#pragma once

#include "polling.cuh"

namespace __ringlane {

/// Lives as long as a call of a function, and is then left. `loops` counts those around
/// a statement. It has no destructor, so that constexpr functions and lambdas can have one in
/// C++17.
class Frame {
 public:
  constexpr Frame() : base_(is_marking() ? runtime->enter() : 0) {}

  constexpr void at(u32 loops, u32 site) const {
    if (is_marking()) {
      mark(base_ + loops, site);
    }
  }

  constexpr void repeat(u32 loops) const {
    if (is_marking()) {
      runtime->leave(base_ + loops + 1);
    }
  }

  constexpr void leave() const {
    if (is_marking()) {
      runtime->leave(base_);
    }
  }

  /// Stands in for volatile loads that have no hook. They may be polling.
  static constexpr void watch() {
    if (!__builtin_is_constant_evaluated()) {
      watch_fence();
      mark_as_waiting();
    }
  }

 private:
  static constexpr bool is_marking() { return !__builtin_is_constant_evaluated() && in_lockstep; }
  static void mark(u32 level, u32 site) { Pause()->mark(level, site); }

  u32 base_;
};

inline void await_access(bool is_store) {
  if (in_lockstep) {
    Pause()->access(is_store);
  }
}

// The compiler calls a hook by its symbol, under which it is defined here.
#define __RINGLANE_HOOK(Result, name, ...)                                                     \
  __attribute__((used, no_sanitize("thread"))) static Result hook_##name(__VA_ARGS__) __asm__( \
      "__tsan_" #name);                                                                        \
  Result hook_##name(__VA_ARGS__)

#define __RINGLANE_VOLATILE_HOOKS(prefix, bytes)               \
  __RINGLANE_HOOK(void, prefix##_read##bytes, void* address) { \
    watch_load<bytes>(address);                                \
    await_access(false);                                       \
  }                                                            \
  __RINGLANE_HOOK(void, prefix##_write##bytes, void*) {        \
    watch_store();                                             \
    await_access(true);                                        \
  }

#define __RINGLANE_ACCESS_HOOKS(bytes)          \
  __RINGLANE_HOOK(void, read##bytes, void*) {}  \
  __RINGLANE_HOOK(void, write##bytes, void*) {} \
  __RINGLANE_VOLATILE_HOOKS(volatile, bytes)

__RINGLANE_ACCESS_HOOKS(1)
__RINGLANE_ACCESS_HOOKS(2)
__RINGLANE_ACCESS_HOOKS(4)
__RINGLANE_ACCESS_HOOKS(8)
__RINGLANE_ACCESS_HOOKS(16)
__RINGLANE_HOOK(void, init) {}
__RINGLANE_HOOK(void, vptr_update, void*, void*) {}

#ifdef __clang__

struct __ringlane_compiler_is_clang;

#define __RINGLANE_UNALIGNED_HOOKS(bytes)                 \
  __RINGLANE_HOOK(void, unaligned_read##bytes, void*) {}  \
  __RINGLANE_HOOK(void, unaligned_write##bytes, void*) {} \
  __RINGLANE_VOLATILE_HOOKS(unaligned_volatile, bytes)

__RINGLANE_UNALIGNED_HOOKS(2)
__RINGLANE_UNALIGNED_HOOKS(4)
__RINGLANE_UNALIGNED_HOOKS(8)
__RINGLANE_UNALIGNED_HOOKS(16)
__RINGLANE_HOOK(void, vptr_read, void*) {}
#undef __RINGLANE_UNALIGNED_HOOKS

#else

// g++ always turns atomic operations into hooks too.
#define __RINGLANE_FETCH_HOOK(bits, T, operation)                                 \
  __RINGLANE_HOOK(T, atomic##bits##_fetch_##operation, T* word, T operand, int) { \
    return __atomic_fetch_##operation(word, operand, __ATOMIC_SEQ_CST);           \
  }

#define __RINGLANE_COMPARE_HOOK(bits, T, strength)                                                 \
  __RINGLANE_HOOK(bool, atomic##bits##_compare_exchange_##strength, T* word, T* expected, T value, \
                  int, int) {                                                                      \
    return __atomic_compare_exchange_n(word, expected, value, false, __ATOMIC_SEQ_CST,             \
                                       __ATOMIC_SEQ_CST);                                          \
  }

#define __RINGLANE_ATOMIC_HOOKS(bits, T)                               \
  __RINGLANE_HOOK(T, atomic##bits##_load, const T* word, int) {        \
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);                    \
  }                                                                    \
  __RINGLANE_HOOK(void, atomic##bits##_store, T* word, T value, int) { \
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);                   \
  }                                                                    \
  __RINGLANE_HOOK(T, atomic##bits##_exchange, T* word, T value, int) { \
    return __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST);         \
  }                                                                    \
  __RINGLANE_COMPARE_HOOK(bits, T, strong)                             \
  __RINGLANE_COMPARE_HOOK(bits, T, weak)                               \
  __RINGLANE_FETCH_HOOK(bits, T, add)                                  \
  __RINGLANE_FETCH_HOOK(bits, T, sub)                                  \
  __RINGLANE_FETCH_HOOK(bits, T, and)                                  \
  __RINGLANE_FETCH_HOOK(bits, T, or)                                   \
  __RINGLANE_FETCH_HOOK(bits, T, xor)

__RINGLANE_ATOMIC_HOOKS(8, unsigned char)
__RINGLANE_ATOMIC_HOOKS(16, unsigned short)
__RINGLANE_ATOMIC_HOOKS(32, u32)
__RINGLANE_ATOMIC_HOOKS(64, u64)
__RINGLANE_HOOK(void, atomic_thread_fence, int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
__RINGLANE_HOOK(void, atomic_signal_fence, int) {}
__RINGLANE_HOOK(void, read_range, void*, u64) {}
__RINGLANE_HOOK(void, write_range, void*, u64) {}
#undef __RINGLANE_ATOMIC_HOOKS
#undef __RINGLANE_COMPARE_HOOK
#undef __RINGLANE_FETCH_HOOK

#endif

#undef __RINGLANE_ACCESS_HOOKS
#undef __RINGLANE_VOLATILE_HOOKS
#undef __RINGLANE_HOOK

}  // namespace __ringlane

// g++ takes only a plain name in the attribute `cleanup`.
constexpr void __ringlane_leave(__ringlane::Frame* frame) { frame->leave(); }

#ifndef __clang__
// Told that the hooks for plain accesses have no effect, g++ deletes the calls.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#define __RINGLANE_NO_EFFECT(suffix, ...)                                                     \
  extern "C" __attribute__((const)) void __builtin___tsan_read##suffix(__VA_ARGS__) noexcept; \
  extern "C" __attribute__((const)) void __builtin___tsan_write##suffix(__VA_ARGS__) noexcept;
__RINGLANE_NO_EFFECT(1, void*)
__RINGLANE_NO_EFFECT(2, void*)
__RINGLANE_NO_EFFECT(4, void*)
__RINGLANE_NO_EFFECT(8, void*)
__RINGLANE_NO_EFFECT(16, void*)
__RINGLANE_NO_EFFECT(_range, void*, long)
#undef __RINGLANE_NO_EFFECT
#pragma GCC diagnostic pop
#endif

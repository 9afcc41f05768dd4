// For sources that use volatile memory: the marks that the translator puts on statements, and the
// hooks that the compiler's ThreadSanitizer instrumentation calls. The sanitizer itself is not
// linked. src/compile/host/lockstep.hpp explains.
#pragma once

#include "block.cuh"

namespace __ringlane {

/// Lives as long as a call of a device function. `loops` counts those around a statement.
class Frame {
 public:
  Frame() : base_(in_lockstep ? runtime->enter() : 0) {}
  ~Frame() {
    if (in_lockstep) {
      runtime->leave(base_);
    }
  }

  void at(u32 loops, u32 site) const {
    if (in_lockstep) {
      Pause()->mark(base_ + loops, site);
    }
  }

  void repeat(u32 loops) const {
    if (in_lockstep) {
      runtime->leave(base_ + loops + 1);
    }
  }

 private:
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

#define __RINGLANE_VOLATILE_HOOK(name, is_store) \
  __RINGLANE_HOOK(void, name, void*) { await_access(is_store); }

#define __RINGLANE_ACCESS_HOOKS(bytes)                  \
  __RINGLANE_HOOK(void, read##bytes, void*) {}          \
  __RINGLANE_HOOK(void, write##bytes, void*) {}         \
  __RINGLANE_VOLATILE_HOOK(volatile_read##bytes, false) \
  __RINGLANE_VOLATILE_HOOK(volatile_write##bytes, true)

__RINGLANE_ACCESS_HOOKS(1)
__RINGLANE_ACCESS_HOOKS(2)
__RINGLANE_ACCESS_HOOKS(4)
__RINGLANE_ACCESS_HOOKS(8)
__RINGLANE_ACCESS_HOOKS(16)
__RINGLANE_HOOK(void, init) {}
__RINGLANE_HOOK(void, vptr_update, void*, void*) {}

#ifdef __clang__

struct __ringlane_compiler_is_clang;

#define __RINGLANE_UNALIGNED_HOOKS(bytes)                         \
  __RINGLANE_HOOK(void, unaligned_read##bytes, void*) {}          \
  __RINGLANE_HOOK(void, unaligned_write##bytes, void*) {}         \
  __RINGLANE_VOLATILE_HOOK(unaligned_volatile_read##bytes, false) \
  __RINGLANE_VOLATILE_HOOK(unaligned_volatile_write##bytes, true)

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
#undef __RINGLANE_VOLATILE_HOOK
#undef __RINGLANE_HOOK

}  // namespace __ringlane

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

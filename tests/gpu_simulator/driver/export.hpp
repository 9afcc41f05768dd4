// How a driver call is defined: its body runs under the shared mutex, and fails by throwing.
#pragma once

#include "device/device.hpp"

namespace simulator {

/// Whether the null stream is the thread's own, in the call that this thread is making.
inline thread_local bool uses_per_thread_stream = false;

template <auto kBody, bool kPerThread, class... Arguments>
CUresult enter(Arguments... arguments) {
  const std::lock_guard lock(shared.mutex);
  uses_per_thread_stream = kPerThread;
  try {
    kBody(arguments...);
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return failure.code;
  }
}

/// Lets cuGetProcAddress find a call.
bool publish(const char* symbol, void* address);

/// Stores a call's result.
template <class T>
void give(T* place, std::type_identity_t<T> value) {
  require(place != nullptr);
  *place = value;
}

/// The same where the caller need not ask for it.
template <class T>
void offer(T* place, std::type_identity_t<T> value) {
  if (place != nullptr) {
    *place = value;
  }
}

}  // namespace simulator

// The compiler checks the parameters against cuda.h's, which also maps `name` to its version.
#define DRIVER_CALL(name, ...) DEFINE_CALL(name, , __VA_ARGS__)
// These have a second symbol, for programs that use the per-thread default stream.
#define STREAM_CALL(name, ...) DEFINE_CALL(name, _ptsz, __VA_ARGS__)
#define SYNCHRONOUS_CALL(name, ...) DEFINE_CALL(name, _ptds, __VA_ARGS__)

#define DEFINE_CALL(symbol, suffix, ...)                  \
  static void body_of_##symbol(__VA_ARGS__);              \
  EXPORT(symbol, body_of_##symbol, false, __VA_ARGS__)    \
  EXPORT_##suffix(symbol##suffix, body_of_##symbol, true, \
                  __VA_ARGS__) static void body_of_##symbol(__VA_ARGS__)
#define EXPORT_(...)
#define EXPORT__ptsz EXPORT
#define EXPORT__ptds EXPORT
#define EXPORT(symbol, body, per_thread, ...)                                         \
  using type_of_##symbol = CUresult(__VA_ARGS__);                                     \
  extern "C" type_of_##symbol* resolve_##symbol() { return enter<body, per_thread>; } \
  extern "C" [[gnu::ifunc("resolve_" #symbol)]] type_of_##symbol symbol;              \
  const bool has_##symbol = publish(#symbol, reinterpret_cast<void*>(resolve_##symbol()));

// Intrinsics for bits, integers, memory, conversions and explicit rounding.
#pragma once

#include "math.cuh"
#include "polling.cuh"
#include "vectors.cuh"

// Bits.

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  x = (x & 0x0F0F0F0F0F0F0F0F) << 4 | (x >> 4 & 0x0F0F0F0F0F0F0F0F);
  return __builtin_bswap64(x);
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

namespace __ringlane {
inline u64 pair(u32 low, u32 high) { return u64{high} << 32 | low; }
}  // namespace __ringlane

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (int byte = 0; byte < 4; ++byte) {
    const unsigned source = selectors >> 4 * byte & 7;
    result |= (__ringlane::pair(low, high) >> 8 * source & 0xFF) << 8 * byte;
  }
  return result;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return __ringlane::pair(low, high) << min(shift, 32U) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return __ringlane::pair(low, high) >> min(shift, 32U);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

// Integers.

inline int __mulhi(int a, int b) { return 1LL * a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128_t{a} * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return __uint128_t{a} * b >> 64;
}
inline int __mul24(int a, int b) { return 1LL * (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline int __hadd(int a, int b) { return (0LL + a + b) >> 1; }
inline int __rhadd(int a, int b) { return (1LL + a + b) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (0ULL + a + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (1ULL + a + b) >> 1; }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + max(a, b) - min(a, b); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + max(a, b) - min(a, b); }

inline int __dp4a(char4 a, char4 b, int sum) {
  return unsigned(sum) + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned sum) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
inline int __dp4a(int a, int b, int sum) {
  return __dp4a(__ringlane::bit_cast<char4>(a), __ringlane::bit_cast<char4>(b), sum);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  return __dp4a(__ringlane::bit_cast<uchar4>(a), __ringlane::bit_cast<uchar4>(b), sum);
}

// Memory. Cache hints mean nothing here, but a load that passes a GPU's first cache may be polling.

#define __RINGLANE_LOAD(name, polls)              \
  template <class T>                              \
  inline T name(const T* address) {               \
    if constexpr (polls) {                        \
      __ringlane::watch_load<sizeof(T)>(address); \
      __ringlane::mark_as_waiting();              \
      __atomic_signal_fence(__ATOMIC_SEQ_CST);    \
    }                                             \
    return *address;                              \
  }
#define __RINGLANE_STORE(name)                                   \
  template <class T>                                             \
  inline void name(T* address, __ringlane::Converted<T> value) { \
    *address = value;                                            \
  }
__RINGLANE_LOAD(__ldg, false)
__RINGLANE_LOAD(__ldca, false)
__RINGLANE_LOAD(__ldcs, false)
__RINGLANE_LOAD(__ldlu, false)
__RINGLANE_LOAD(__ldcg, true)
__RINGLANE_LOAD(__ldcv, true)
__RINGLANE_STORE(__stwb)
__RINGLANE_STORE(__stcg)
__RINGLANE_STORE(__stcs)
__RINGLANE_STORE(__stwt)
#undef __RINGLANE_STORE
#undef __RINGLANE_LOAD

#define __builtin_assume(condition) static_cast<void>(0)

// The same bits as another type.

inline int __float_as_int(float x) { return __ringlane::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return __ringlane::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return __ringlane::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return __ringlane::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return __ringlane::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return __ringlane::bit_cast<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(__ringlane::pair(low, high));
}

// Explicit rounding.

extern "C" int fesetround(int mode) noexcept;

namespace __ringlane {

// The values of <fenv.h>, whose other names a kernel would not expect.
#ifdef __x86_64__
enum Rounding { nearest = 0, downward = 0x400, upward = 0x800, toward_zero = 0xC00 };
#define __RINGLANE_IN_REGISTER "+x"
#else
enum Rounding { nearest = 0, upward = 0x400000, downward = 0x800000, toward_zero = 0xC00000 };
#define __RINGLANE_IN_REGISTER "+w"
#endif

/// Hides where a value came from, so that no multiplication fuses with an addition across it.
template <class T>
inline T opaque(T value) {
  if constexpr (kIsFloating<T>) {
    __asm__("" : __RINGLANE_IN_REGISTER(value));
  }
  return value;
}

template <class T>
inline T reloaded(T value) {
  const volatile T copy = value;
  return copy;
}

template <Rounding mode, class Operation, class... T>
inline auto rounded(Operation operation, T... operands) {
  if constexpr (mode == nearest) {
    return opaque(operation(opaque(operands)...));
  } else {
    // The volatile accesses keep the operation between the two calls.
    fesetround(mode);
    const auto result = reloaded(operation(reloaded(operands)...));
    fesetround(nearest);
    return result;
  }
}

/// A whole number as an Integer, or the nearest that there is. NaN gives 0.
template <class Integer>
inline Integer saturate(double whole) {
  constexpr bool kIsSigned = Integer(-1) < 0;
  constexpr Integer kHighest = ~0ULL >> (64 - 8 * sizeof(Integer) + kIsSigned);
  constexpr Integer kLowest = ~kHighest;
  if (whole >= double(kHighest)) {
    return kHighest;
  }
  return whole > double(kLowest) ? Integer(whole) : whole == whole ? kLowest : 0;
}

}  // namespace __ringlane

// Each is a template so that its body costs nothing until it is used.
#define __RINGLANE_ROUNDED(name, mode, Result, parameters, result, ...)                         \
  template <__ringlane::Rounding kMode = __ringlane::mode>                                      \
  inline Result name parameters {                                                               \
    return __ringlane::rounded<kMode>([] parameters -> Result { return result; }, __VA_ARGS__); \
  }
#define __RINGLANE_ARITHMETIC(prefix, suffix, mode, T)                        \
  __RINGLANE_ROUNDED(prefix##add##suffix, mode, T, (T a, T b), a + b, a, b)   \
  __RINGLANE_ROUNDED(prefix##sub##suffix, mode, T, (T a, T b), a - b, a, b)   \
  __RINGLANE_ROUNDED(prefix##mul##suffix, mode, T, (T a, T b), (a * b), a, b) \
  __RINGLANE_ROUNDED(prefix##div##suffix, mode, T, (T a, T b), a / b, a, b)   \
  __RINGLANE_ROUNDED(prefix##rcp##suffix, mode, T, (T a), 1 / a, a)           \
  __RINGLANE_ROUNDED(prefix##sqrt##suffix, mode, T, (T a), sqrt(a), a)
#define __RINGLANE_CONVERSIONS(name, Integer, suffix, mode, to_whole)            \
  __RINGLANE_ROUNDED(__##name##2float##suffix, mode, float, (Integer a), a, a)   \
  __RINGLANE_ROUNDED(__##name##2double##suffix, mode, double, (Integer a), a, a) \
  inline Integer __float2##name##suffix(float x) {                               \
    return __ringlane::saturate<Integer>(to_whole##f(x));                        \
  }                                                                              \
  inline Integer __double2##name##suffix(double x) {                             \
    return __ringlane::saturate<Integer>(to_whole(x));                           \
  }
#define __RINGLANE_MODE(suffix, mode, to_whole)                                                    \
  __RINGLANE_ARITHMETIC(__f, suffix, mode, float)                                                  \
  __RINGLANE_ARITHMETIC(__d, suffix, mode, double)                                                 \
  __RINGLANE_ROUNDED(__fmaf##suffix, mode, float, (float a, float b, float c), fmaf(a, b, c), a,   \
                     b, c)                                                                         \
  __RINGLANE_ROUNDED(__fma##suffix, mode, double, (double a, double b, double c), fma(a, b, c), a, \
                     b, c)                                                                         \
  __RINGLANE_ROUNDED(__double2float##suffix, mode, float, (double a), a, a)                        \
  __RINGLANE_CONVERSIONS(int, int, suffix, mode, to_whole)                                         \
  __RINGLANE_CONVERSIONS(uint, unsigned, suffix, mode, to_whole)                                   \
  __RINGLANE_CONVERSIONS(ll, long long, suffix, mode, to_whole)                                    \
  __RINGLANE_CONVERSIONS(ull, unsigned long long, suffix, mode, to_whole)

__RINGLANE_MODE(_rn, nearest, rint)
__RINGLANE_MODE(_rz, toward_zero, trunc)
__RINGLANE_MODE(_ru, upward, ceil)
__RINGLANE_MODE(_rd, downward, floor)

inline float __frsqrt_rn(float x) { return rsqrt(double{x}); }

#undef __RINGLANE_MODE
#undef __RINGLANE_CONVERSIONS
#undef __RINGLANE_ARITHMETIC
#undef __RINGLANE_ROUNDED
#undef __RINGLANE_IN_REGISTER

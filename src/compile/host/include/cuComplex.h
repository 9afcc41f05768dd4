// CUDA's complex numbers for C.
#pragma once

using cuFloatComplex = float2;
using cuComplex = float2;
using cuDoubleComplex = double2;

// Division and the magnitude scale their operands first, so that no square overflows.
#define __RINGLANE_COMPLEX(Complex, Real, f)                                             \
  inline Complex make_##Complex(Real real, Real imaginary) { return {real, imaginary}; } \
  inline Real cuCreal##f(Complex z) { return z.x; }                                      \
  inline Real cuCimag##f(Complex z) { return z.y; }                                      \
  inline Complex cuConj##f(Complex z) { return {z.x, -z.y}; }                            \
  inline Complex cuCadd##f(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }      \
  inline Complex cuCsub##f(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }      \
  inline Complex cuCmul##f(Complex a, Complex b) {                                       \
    return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};                               \
  }                                                                                      \
  inline Complex cuCfma##f(Complex a, Complex b, Complex c) {                            \
    return {a.x * b.x + c.x - a.y * b.y, a.x * b.y + c.y + a.y * b.x};                   \
  }                                                                                      \
  inline Complex cuCdiv##f(Complex a, Complex b) {                                       \
    const Real scale = 1 / (__builtin_fabs##f(b.x) + __builtin_fabs##f(b.y));            \
    const Complex divisor{b.x * scale, b.y * scale};                                     \
    const Complex product = cuCmul##f({a.x * scale, a.y * scale}, cuConj##f(divisor));   \
    const Real inverse = 1 / (divisor.x * divisor.x + divisor.y * divisor.y);            \
    return {product.x * inverse, product.y * inverse};                                   \
  }                                                                                      \
  inline Real cuCabs##f(Complex z) { return __builtin_hypot##f(z.x, z.y); }

__RINGLANE_COMPLEX(cuFloatComplex, float, f)
__RINGLANE_COMPLEX(cuDoubleComplex, double, )
#undef __RINGLANE_COMPLEX

inline cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
inline cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex z) { return {z.x, z.y}; }
inline cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex z) { return {float(z.x), float(z.y)}; }

// Writes seeded random floating-point kernels in CUDA C++, of the shapes in which the assembler
// chooses whether to fuse a product with a sum: across branches, loops, barriers, arrays and calls.
#pragma once

#include <fmt/core.h>

#include <array>
#include <random>
#include <string>
#include <string_view>

namespace ringlane::test {

/// Each kernel is `(const T* in, T* out, int rounds, T p, T q)`, for one block of up to 256
/// threads. A thread reads `in` below kInputs + its index, and writes kOutputs values of its own.
class RoundingKernels {
 public:
  static constexpr unsigned kInputs = 64;
  static constexpr unsigned kOutputs = 16;

  /// The compiler contracts most plain products and sums itself. These it leaves to the assembler.
  static constexpr std::string_view kPrelude = R"(
    #define OPEN(name, T, type, letter) __device__ __forceinline__ T name(T x, T y) { \
      T r; asm(#name "." type " %0, %1, %2;" : "=" letter(r) : letter(x), letter(y)); return r; }
    OPEN(mul, float, "f32", "f") OPEN(add, float, "f32", "f") OPEN(sub, float, "f32", "f")
    OPEN(mul, double, "f64", "d") OPEN(add, double, "f64", "d") OPEN(sub, double, "f64", "d")
    template <class T> __device__ __noinline__ T apart(T x, T y) { return x * y; }
  )";

  explicit RoundingKernels(unsigned seed) : random_(seed) {}

  /// `type` is "float" or "double".
  std::string next(std::string_view name, std::string_view type) {
    return fmt::format(R"(
      extern "C" __global__ void {0}(const {1}* __restrict__ in, {1}* out, int rounds, {1} p, {1} q) {{
        using T = {1};
        __shared__ T tile[256];
        const int t = threadIdx.x, i = 0;
        in += t; out += t * {2};
        T a = in[0], b = in[1], c = in[2], d = in[3], kept[4] = {{a, b, c, d}};
        {3}
        out[0] = a; out[1] = b; {4}
      }})",
                       name, type, kOutputs, statements(2, true),
                       below(2) == 0 ? "out[2] = c; out[3] = d;" : "");
  }

 private:
  unsigned below(unsigned bound) { return random_() % bound; }

  std::string variable() { return {static_cast<char>('a' + below(4))}; }

  std::string operand() {
    constexpr std::array kOthers{"p",        "q",         "T(0.3)",   "T(0.5)",
                                 "T(i + 1)", "in[4 + i]", "in[9 + i]"};
    return below(3) > 0 ? variable() : kOthers.at(below(kOthers.size()));
  }

  std::string expression(int depth) {
    if (depth == 0) {
      return operand();
    }
    constexpr std::array kForms{"({} * {})",   "({} * {})",    "({} - {})",        "({} + {})",
                                "mul({}, {})", "mul({}, {})",  "add({}, {})",      "sub({}, {})",
                                "-({} * {})",  "fmin({}, {})", "(a < b ? {} : {})"};
    const std::string left = expression(static_cast<int>(below(depth)));
    const std::string right = expression(static_cast<int>(below(depth)));
    return fmt::format(fmt::runtime(kForms.at(below(kForms.size()))), left, right);
  }

  std::string statements(int depth, bool is_uniform) {
    std::string text;
    for (unsigned count = 2 + below(4); count > 0; --count) {
      text += statement(depth, is_uniform) + "\n";
    }
    return text;
  }

  std::string statement(int depth, bool is_uniform) {
    const unsigned kind = below(32);
    const std::string target = variable();
    const std::string value = expression(1 + static_cast<int>(below(3)));
    if (kind < 4 && depth > 0) {
      constexpr std::array kLoops{
          "for (int i = 0; i < rounds; ++i)", "for (int i = 0; i < rounds; ++i)",
          "for (int i = 0; i < 37; ++i)", "_Pragma(\"unroll 1\") for (int i = 0; i < 3; ++i)"};
      return fmt::format("{} {{ {} }}", kLoops.at(kind), statements(depth - 1, is_uniform));
    }
    if (kind < 7 && depth > 0) {
      constexpr std::array kConditions{"rounds > i + 1", "(i & 1) == 0", "c < d"};
      return fmt::format("if ({}) {{ {} }}", kConditions.at(kind - 4),
                         statements(depth - 1, is_uniform && kind != 6));
    }
    switch (kind) {
      case 7:
        return is_uniform ? fmt::format(
                                "tile[t] = {}; __syncthreads(); {} = tile[t & ~1]; "
                                "__syncthreads();",
                                value, target)
                          : "";
      case 8:
        return is_uniform ? fmt::format("{} = __shfl_sync(~0U, {}, 0);", target, value) : "";
      case 9:
        return fmt::format("kept[i & 3] = {}; {} = kept[(i + 1) & 3];", value, target);
      case 10:
        return fmt::format("{} = apart<T>({}, q);", target, value);
      case 11:
        return fmt::format("{} = __fdividef({}, 2 + in[4]);", target, value);
      case 12:
      case 13:
        return fmt::format("out[4 + (i & 7)] = {};", value);
      default:
        return fmt::format("{} = {};", target, value);
    }
  }

  std::mt19937 random_;
};

}  // namespace ringlane::test

// The instructions that compute on registers. Signed overflow wraps here, by -fwrapv.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "device/instructions.hpp"
#include "device/values.hpp"

namespace simulator {
namespace {

__extension__ using Half = _Float16;
__extension__ using s128 = __int128;
__extension__ using u128 = unsigned __int128;

/// Twice as wide, with the same sign.
template <class T>
using Wide = std::conditional_t<std::is_signed_v<T>, std::conditional_t<sizeof(T) < 8, s64, s128>,
                                std::conditional_t<sizeof(T) < 8, u64, u128>>;

class RoundingScope {
 public:
  explicit RoundingScope(int mode) : mode_(mode) { set(mode); }
  RoundingScope(const RoundingScope&) = delete;
  RoundingScope& operator=(const RoundingScope&) = delete;
  ~RoundingScope() { set(FE_TONEAREST); }

 private:
  void set(int mode) const {
    if (mode_ != 0) {
      std::fesetround(mode);
    }
  }

  int mode_;
};

template <class T>
T flushed(const Instruction& in, T value) {
  if constexpr (std::is_same_v<T, float>) {
    return in.flushes && std::fpclassify(value) == FP_SUBNORMAL ? value * 0 : value;
  }
  return value;
}

template <class T>
u64 result_bits(const Instruction& in, T value) {
  if constexpr (!std::is_integral_v<T>) {
    value = in.saturates ? (value > 0 ? std::min(value, T{1}) : T{0}) : flushed(in, value);
    if (sizeof(T) < sizeof(double) && std::isnan(static_cast<float>(value))) {
      return (u64{1} << (sizeof(T) * 8 - 1)) - 1;  // The GPU's one NaN.
    }
  }
  return to_bits(value);
}

template <class F, class... Sources, std::size_t... kIndex>
void apply(Warp& warp, const Instruction& in, Lanes lanes, std::index_sequence<kIndex...>) {
  u64* result = warp[in.operands[0]].data();
  const std::array<const u64*, sizeof...(kIndex)> rows{warp[in.operands[kIndex + 1]].data()...};
  const RoundingScope rounding((std::is_integral_v<Sources> && ...) ? 0 : in.rounding);
  const auto compute = [&](u32 lane) {
    result[lane] = result_bits(in, F{}(flushed(in, from_bits<Sources>(rows[kIndex][lane]))...));
  };
  if (lanes == ~Lanes{0} && (std::is_integral_v<Sources> && ...)) {
#pragma GCC ivdep
    for (u32 lane = 0; lane < kWarpSize; ++lane) {
      compute(lane);
    }
    return;
  }
  for (const u32 lane : Each{lanes}) {
    compute(lane);
  }
}

template <class F, class Result, class... Sources>
Handler handler_of(const Instruction& decoded, Result (F::*)(Sources...) const) {
  const Handler handler = [](Warp& warp, const Instruction& in, Lanes lanes) {
    apply<F, Sources...>(warp, in, lanes, std::index_sequence_for<Sources...>{});
  };
  return decoded.operands.size() == sizeof...(Sources) + 1 ? handler : nullptr;
}

// In a function that chooses a handler: if `condition` holds, applies the lambda to each lane.
#define WHEN(condition, ...)                                \
  if (condition) {                                          \
    constexpr auto kCompute = __VA_ARGS__;                  \
    return handler_of(in, &decltype(kCompute)::operator()); \
  }

u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

u64 extend(u64 value, Type type) {
  const u32 spare = 64 - type.bits;
  return type.kind == 's' ? s64(value << spare) >> spare : value << spare >> spare;
}

template <class T>
T extract_bits(T value, u32 start, u32 length) {
  const u32 first = std::min<u32>(u8(start), sizeof(T) * 8);
  const u32 count = std::min<u32>(u8(length), 64);
  return count == 0 ? 0 : extend(Wide<T>{value} >> first, {std::is_signed_v<T> ? 's' : 'u', count});
}

template <class T>
u32 find_top_bit(T value) {
  return std::bit_width(static_cast<std::make_unsigned_t<T>>(value < T{0} ? ~value : value)) - 1;
}

u32 permute(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (u32 byte = 0; byte < 4; ++byte, selectors >>= 4) {
    const u8 chosen = (u64{high} << 32 | low) >> (selectors & 7) * 8;
    result |= u32{(selectors & 8) == 0 ? chosen : u8(std::int8_t(chosen) >> 7)} << byte * 8;
  }
  return result;
}

u32 look_up(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (const u32 term : Each{table & 0xff}) {
    result |= ((term & 4) != 0 ? a : ~a) & ((term & 2) != 0 ? b : ~b) & ((term & 1) != 0 ? c : ~c);
  }
  return result;
}

void dot_product(Warp& warp, const Instruction& in, Lanes lanes) {
  for (const u32 lane : Each{lanes}) {
    u64 sum = warp[in.operands[3]][lane];
    for (u32 shift = 0; shift < 32; shift += 8) {
      sum += extend(warp[in.operands[1]][lane] >> shift, {in.type.kind, 8}) *
             extend(warp[in.operands[2]][lane] >> shift, {in.source_type.kind, 8});
    }
    warp[in.operands[0]][lane] = sum;
  }
}

enum CarryMode : u32 { kCarryIn = 1, kCarryOut = 2, kSubtracts = 4, kHighHalf = 8 };

void with_carry(Warp& warp, const Instruction& in, Lanes lanes) {
  const u64 mask = low_bits(in.type.bits);
  const Lanes carries = where(lanes, [&](u32 lane) {
    const auto source = [&](u32 at) {
      const u64 value = extend(warp[in.operands[at]][lane], in.type);
      return in.type.kind == 's' ? u128(s64(value)) : value;
    };
    const u128 product = in.operands.size() == 4 ? source(1) * source(2) : source(1);
    const u128 a = product >> ((in.mode & kHighHalf) != 0 ? in.type.bits : 0) & mask;
    const u128 b =
        (source(in.operands.size() - 1) & mask) + (in.mode & kCarryIn & warp.carry >> lane);
    const u128 sum = (in.mode & kSubtracts) != 0 ? a - b : a + b;
    warp[in.operands[0]][lane] = sum;
    return sum > mask;
  });
  warp.carry = (in.mode & kCarryOut) != 0 ? (warp.carry & ~lanes) | carries : warp.carry;
}

/// The instructions whose result depends on the sign.
template <class T>
Handler choose_integer(Opcode& opcode, const Instruction& in) {
  using W = Wide<T>;
  constexpr u32 kBits = sizeof(T) * 8;
  const std::string_view name = opcode.name;
  WHEN(name == "mul" && opcode.take("hi"), [](T a, T b) -> T { return W{a} * b >> kBits; })
  WHEN(name == "mul" && opcode.take("wide"), [](T a, T b) -> u64 { return W{a} * b; })
  WHEN(name == "mad" && opcode.take("hi"),
       [](T a, T b, T c) -> T { return (W{a} * b >> kBits) + c; })
  WHEN(name == "mad" && opcode.take("wide"), [](T a, T b, u64 c) -> u64 { return W{a} * b + c; })
  WHEN(name == "div", [](T a, T b) -> T { return b == 0 ? -1 : W{a} / b; })
  WHEN(name == "rem", [](T a, T b) -> T { return b == 0 ? -1 : W{a} % b; })
  WHEN(name == "abs", [](T a) -> T { return a > 0 ? a : -a; })
  WHEN(name == "min", [](T a, T b) { return std::min(a, b); })
  WHEN(name == "max", [](T a, T b) { return std::max(a, b); })
  WHEN(name == "sad", [](T a, T b, T c) -> T { return c + (a < b ? b - a : a - b); })
  WHEN(name == "shl", [](T a, u32 b) -> T { return b < kBits ? a << b : 0; })
  WHEN(name == "shr", [](T a, u32 b) -> T { return b < kBits ? a >> b : -T{a < T{0}}; })
  WHEN(name == "bfe", [](T a, u32 b, u32 c) { return extract_bits(a, b, c); })
  WHEN(name == "bfind" && opcode.take("shiftamt"),
       [](T a) { return find_top_bit(a) == ~0U ? ~0U : kBits - 1 - find_top_bit(a); })
  WHEN(name == "bfind", [](T a) { return find_top_bit(a); })
  using U = std::make_unsigned_t<T>;
  WHEN(name == "popc", [](U a) { return std::popcount(a); })
  WHEN(name == "clz", [](U a) { return std::countl_zero(a); })
  WHEN(name == "cnot", [](U a) { return u32{a == 0}; })
  WHEN(name == "brev", [](U a) {
    u64 result = 0;
    for (u32 bit = 0; bit < kBits; ++bit) {
      result = result << 1 | (a >> bit & 1);
    }
    return result;
  })
  return nullptr;
}

/// The instructions whose low bits are the same for every type.
Handler choose_bits(Opcode& opcode, Instruction& in) {
  const std::string_view name = opcode.name;
  in.mode = (opcode.is({"addc", "subc", "madc"}) != 0 ? kCarryIn : 0U) |
            (opcode.take("cc") ? kCarryOut : 0U);
  if (in.mode != 0) {
    in.mode |= (name.starts_with("sub") ? kSubtracts : 0U) |
               (opcode.take({"lo", "hi"}) == 2 ? kHighHalf : 0U);
    return with_carry;
  }
  WHEN(name == "add", [](u64 a, u64 b) { return a + b; })
  WHEN(name == "sub", [](u64 a, u64 b) { return a - b; })
  WHEN(name == "neg", [](u64 a) { return -a; })
  WHEN(name == "mul" && opcode.take("lo"), [](u64 a, u64 b) { return a * b; })
  WHEN(name == "mad" && opcode.take("lo"), [](u64 a, u64 b, u64 c) { return a * b + c; })
  WHEN(name == "and", [](u64 a, u64 b) { return a & b; })
  WHEN(name == "or", [](u64 a, u64 b) { return a | b; })
  WHEN(name == "xor", [](u64 a, u64 b) { return a ^ b; })
  WHEN(name == "not", [](u64 a) { return ~a; })
  WHEN(name == "lop3", [](u32 a, u32 b, u32 c, u32 table) { return look_up(a, b, c, table); })
  WHEN(name == "prmt", [](u32 a, u32 b, u32 c) { return permute(a, b, c); })
  WHEN(name == "bfi", [](u64 field, u64 base, u8 start, u8 length) {
    const u64 mask = start < 64 ? low_bits(length) << start : 0;
    return (base & ~mask) | (field << start % 64 & mask);
  })
  if (name == "shf") {
    const bool is_left = opcode.take({"l", "r"}) == 1;
    const bool wraps = opcode.take({"wrap", "clamp"}) == 1;
    WHEN(is_left && wraps, [](u32 a, u64 b, u32 c) { return (b << 32 | a) << c % 32 >> 32; })
    WHEN(is_left, [](u32 a, u64 b, u32 c) { return (b << 32 | a) << std::min(c, 32U) >> 32; })
    WHEN(wraps, [](u32 a, u64 b, u32 c) { return (b << 32 | a) >> c % 32; })
    WHEN(!wraps, [](u32 a, u64 b, u32 c) { return (b << 32 | a) >> std::min(c, 32U); })
  }
  if (name == "dp4a") {
    return dot_product;
  }
  return with_integer(in.type, [&]<class T>(T) { return choose_integer<T>(opcode, in); });
}

template <class T>
Handler choose_float(Opcode& opcode, const Instruction& in) {
  using C = std::conditional_t<std::is_same_v<T, Half>, double, T>;  // For the library's functions.
  const std::string_view name = opcode.name;
  WHEN(name == "add", [](T a, T b) -> T { return a + b; })
  WHEN(name == "sub", [](T a, T b) -> T { return a - b; })
  WHEN(name == "mul", [](T a, T b) -> T { return a * b; })
  WHEN(name == "fma" || name == "mad", [](T a, T b, T c) { return T(std::fma(C(a), C(b), C(c))); })
  WHEN(name == "neg", [](T a) -> T { return -a; })
  WHEN(name == "abs", [](T a) { return T(std::abs(C(a))); })
  WHEN(name == "min",
       [](T a, T b) { return a == b && std::signbit(C(a)) ? a : T(std::fmin(C(b), C(a))); })
  WHEN(name == "max",
       [](T a, T b) { return a == b && !std::signbit(C(a)) ? a : T(std::fmax(C(b), C(a))); })
  if constexpr (std::is_same_v<T, C>) {
    WHEN(name == "div", [](T a, T b) { return a / b; })
    WHEN(name == "rcp", [](T a) { return 1 / a; })
    WHEN(name == "sqrt", [](T a) { return std::sqrt(a); })
    WHEN(name == "rsqrt", [](T a) { return T(1 / std::sqrt(double{a})); })
    WHEN(name == "copysign", [](T a, T b) { return std::copysign(b, a); })
    WHEN(name == "ex2", [](T a) { return std::exp2(a); })
    WHEN(name == "lg2", [](T a) { return std::log2(a); })
    WHEN(name == "sin", [](T a) { return std::sin(a); })
    WHEN(name == "cos", [](T a) { return std::cos(a); })
    WHEN(name == "tanh", [](T a) { return std::tanh(a); })
  }
  return nullptr;
}

template <class Choose>
Handler with_float(Type type, Choose choose) {
  return type.bits == 16 ? choose(Half{}) : (type.bits == 32 ? choose(0.0F) : choose(0.0));
}

// A long double holds every value of every type exactly. The mode says to round to an integer.
void convert(Warp& warp, const Instruction& in, Lanes lanes) {
  const Type from = in.source_type;
  const Type to = in.type;
  const long double most = low_bits(to.bits - (to.kind == 's' ? 1 : 0));
  const RoundingScope rounding(in.rounding);
  for (const u32 lane : Each{lanes}) {
    const u64 bits = extend(warp[in.operands[1]][lane], from);
    long double value = from.kind == 's' ? static_cast<long double>(s64(bits)) : bits;
    if (from.kind == 'f') {
      value = from.bits == 64   ? from_bits<double>(bits)
              : from.bits == 32 ? flushed(in, from_bits<float>(bits))
                                : static_cast<float>(from_bits<Half>(bits));
    }
    value = in.mode != 0 ? std::rint(value) : value;
    u64& result = warp[in.operands[0]][lane];
    if (to.kind == 'f') {
      result = to.bits == 64   ? result_bits(in, static_cast<double>(value))
               : to.bits == 32 ? result_bits(in, static_cast<float>(value))
                               : result_bits(in, static_cast<Half>(value));
    } else if (std::isnan(value)) {
      result = from.bits == 64 || to.bits == 64 ? u64{1} << (to.bits - 1) : 0;
    } else {
      value = std::clamp(value, to.kind == 's' ? -most - 1 : 0, most);
      result = value < 0 ? u64(s64(value)) : u64(value);
    }
  }
}

void resize_integer(Warp& warp, const Instruction& in, Lanes lanes) {
  Row& result = warp[in.operands[0]];
  const Row& source = warp[in.operands[1]];
  const Type from = in.source_type;
  const Type to = in.type;
  for (const u32 lane : Each{lanes}) {
    result[lane] = extend(extend(source[lane], from), to);
  }
}

// The modes of logic on predicates.
enum Logic : u32 { kMove, kLogicAnd, kLogicOr, kLogicXor, kNot };

Lanes logic(u32 mode, Lanes a, Lanes b) { return std::array{a, a & b, a | b, a ^ b, ~a}[mode]; }

void on_predicates(Warp& warp, const Instruction& in, Lanes lanes) {
  warp.set(*warp.running.frame, in.operands[0], lanes,
           logic(in.mode, warp.test(in.operands[1]), warp.test(in.operands.back())));
}

// The mode has a bit for each outcome that counts as true: less, equal, greater and unordered. The
// offset is the Logic that combines that with the last operand.
template <class T>
void compare(Warp& warp, const Instruction& in, Lanes lanes) {
  const Row& left = warp[in.operands[1]];
  const Row& right = warp[in.operands[2]];
  const Lanes holds = where(lanes, [&](u32 lane) {
    const T a = flushed(in, from_bits<T>(left[lane]));
    const T b = flushed(in, from_bits<T>(right[lane]));
    return (in.mode >> (3 - 3 * (a < b) - 2 * (a == b) - (a > b)) & 1) != 0;
  });
  const Lanes other = warp.test(in.operands.back());
  warp.set(*warp.running.frame, in.operands[0], lanes, logic(in.offset, holds, other));
  warp.set(*warp.running.frame, in.second_result, lanes, logic(in.offset, ~holds, other));
}

Handler choose_comparison(Opcode& opcode, Instruction& in) {
  in.mode = opcode.take({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu",
                         "gtu", "neu", "geu"}) |
            std::array{0, 1, 3, 4, 6}[opcode.take({"lo", "ls", "hi", "hs"})];
  in.offset = opcode.take({"and", "or", "xor"});
  const auto choose = []<class T>(T) { return compare<T>; };
  return in.type.kind == 'f' ? with_float(in.type, choose) : with_integer(in.type, choose);
}

void select_value(Warp& warp, const Instruction& in, Lanes lanes) {
  Row& result = warp[in.operands[0]];
  const std::array sources{warp[in.operands[2]].data(), warp[in.operands[1]].data()};
  const Lanes chosen = warp.test(in.operands[3]);
  for (const u32 lane : Each{lanes}) {
    result[lane] = sources[chosen >> lane & 1][lane];
  }
}

void pack(Warp& warp, const Instruction& in, Lanes lanes) {
  const u32 bits = in.type.bits / (in.operands.size() - 1);
  for (const u32 lane : Each{lanes}) {
    u64 whole = 0;
    for (u32 part = 1; part < in.operands.size(); ++part) {
      whole |= (warp[in.operands[part]][lane] & low_bits(bits)) << (part - 1) * bits;
    }
    warp[in.operands[0]][lane] = whole;
  }
}

void unpack(Warp& warp, const Instruction& in, Lanes lanes) {
  const u32 bits = in.type.bits / (in.operands.size() - 1);
  for (const u32 lane : Each{lanes}) {
    const u64 whole = warp[in.operands.back()][lane];
    for (u32 part = 0; part + 1 < in.operands.size(); ++part) {
      warp[in.operands[part]][lane] = whole >> part * bits;
    }
  }
}

}  // namespace

Handler choose_arithmetic(Opcode& opcode, Instruction& in) {
  if (in.type.kind == 0 || in.operands.size() < 2) {
    return nullptr;
  }
  if (in.type.kind == 'p') {
    in.mode = opcode.is({"and", "or", "xor", "not"});
    return in.mode != kMove || opcode.name == "mov" ? on_predicates : nullptr;
  }
  WHEN(opcode.name == "mov" && in.operands.size() == 2, [](u64 a) { return a; })
  if (opcode.is({"mov", "selp"}) != 0) {
    return opcode.name == "selp" ? select_value : (opcode.starts_with_vector ? unpack : pack);
  }
  const bool has_float = in.type.kind == 'f' || in.source_type.kind == 'f';
  if (has_float || opcode.name == "cvt") {
    in.mode = opcode.take({"rni", "rzi", "rmi", "rpi"});
    const u32 rounding = in.mode | opcode.take({"rn", "rz", "rm", "rp"});
    in.rounding = std::array{0, 0, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[rounding];
    in.flushes = opcode.take("ftz");
    in.saturates = opcode.take("sat");
    opcode.take({"approx", "full"});
  }
  if (opcode.name == "cvt") {
    return has_float || in.saturates ? convert : resize_integer;
  }
  if (opcode.name == "setp") {
    return choose_comparison(opcode, in);
  }
  return has_float ? with_float(in.type, [&]<class T>(T) { return choose_float<T>(opcode, in); })
                   : choose_bits(opcode, in);
}

#undef WHEN

}  // namespace simulator

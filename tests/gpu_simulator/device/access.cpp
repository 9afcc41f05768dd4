// The instructions that reach memory, and their checks.
//
// Every store to memory that the host can see is a release, and every load from it an acquire. They
// pair with the host's own atomics, and are never weaker than what the PTX asks for.
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "device/instructions.hpp"
#include "device/values.hpp"

namespace simulator {
namespace {

// A shared address with a number in its top byte is in the cluster's block of that rank, less one.
constexpr u32 kRankShift = 24;
// Stands for the global space, whose addresses are generic ones.
constexpr u64 kGlobalWindow = 1;
constexpr u64 kWindowMask = ~u64{0} << 32;

using Vector [[gnu::vector_size(16)]] = u64;

/// Finds the bytes that each lane of one instruction reaches.
class Accessor {
 public:
  Accessor(Warp& warp, u64 window, u32 size_bytes, bool writes)
      : warp_(warp),
        window_(window == kGlobalWindow ? 0 : window),
        is_global_(window == kGlobalWindow),
        size_bytes_(size_bytes),
        writes_(writes) {}

  std::byte* locate(u32 lane, u64 address) {
    address = window_ == 0 ? address : window_ + u32(address);
    if (!range_.holds(address, size_bytes_) || (address & (size_bytes_ - 1)) != 0) [[unlikely]] {
      find(lane, address);
    }
    return range_.at(address) + lane * lane_stride_;
  }

  /// The hardware reads a 32-byte sector at one moment, for all the lanes that want it. So does
  /// this, by reading it until it stays the same.
  const std::byte* read(u32 lane, u64 address) {
    std::byte* bytes = locate(lane, address);
    if (!range_.is_host_visible()) {
      return bytes;
    }
    const u64 offset = std::bit_cast<u64>(bytes) % sizeof(snapshot_);
    if (auto* sector = reinterpret_cast<u64*>(bytes - offset); sector != sector_) {
      sector_ = sector;
      for (int pass = 0, changes = 0; pass < 2 || changes > 0; ++pass) {
        changes = 0;
        for (u64& word : snapshot_) {
          const u64 now = std::atomic_ref(sector[&word - snapshot_.data()]).load(kAcquire);
          changes += int{std::exchange(word, now) != now};
        }
      }
    }
    return reinterpret_cast<const std::byte*>(snapshot_.data()) + offset;
  }

  [[nodiscard]] bool has_read_host() const { return sector_ != nullptr; }

 private:
  static constexpr auto kAcquire = std::memory_order_acquire;

  [[gnu::noinline]] void find(u32 lane, u64 address) {
    Cluster& cluster = warp_.block.cluster;
    const char* space = "local";
    lane_stride_ = 0;
    const u64 window = is_global_ ? 0 : address & kWindowMask;
    if (window == kSharedWindow) {
      space = "shared";
      const u32 owner = u32(address) >> kRankShift;
      Block& block = owner == 0 ? warp_.block : cluster.blocks[(owner - 1) % cluster.blocks.size()];
      const bool exists = owner <= cluster.blocks.size() && block.live_warps != 0;
      range_ = {.address = kSharedWindow + (owner << kRankShift) + kReservedSharedBytes,
                .size_bytes = exists ? block.shared.size() : 0,
                .bytes = block.shared.data()};
    } else if (window != kLocalWindow) {
      space = "global";
      range_ = cached_range(address);
      cluster.progressed |= writes_;
    } else if (u32(address) >= kArgumentsAddress) {
      range_ = {.address = kLocalWindow + kArgumentsAddress,
                .size_bytes = warp_.launch.arguments.size(),
                .read_only = true,
                .bytes = const_cast<std::byte*>(warp_.launch.arguments.data())};
    } else {
      range_ = {.address = kLocalWindow, .size_bytes = warp_.stack_bytes, .bytes = warp_.stack(0)};
      lane_stride_ = warp_.stack_bytes;
    }
    const bool is_aligned = (address & (size_bytes_ - 1)) == 0;
    if (!is_aligned || !range_.holds(address, size_bytes_) || (writes_ && range_.read_only)) {
      throw Failure{is_aligned ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS,
                    fmt::format("lane {} {} {} bytes at the {} {} address {:#x}", lane,
                                writes_ ? "writes" : "reads", size_bytes_,
                                is_aligned ? "illegal" : "misaligned", space, address - window_)};
    }
  }

  Warp& warp_;
  u64 window_;
  bool is_global_;
  u32 size_bytes_;
  bool writes_;
  Range range_;
  u32 lane_stride_ = 0;
  const u64* sector_ = nullptr;
  std::array<u64, 4> snapshot_{};
};

template <class T>
T read_as(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <u32 kCount>
std::array<u64*, kCount> rows_of(Warp& warp, const Instruction& in) {
  std::array<u64*, kCount> rows;
  for (u32 at = 0; at < kCount; ++at) {
    rows[at] = warp[in.operands[at]].data();
  }
  return rows;
}

template <class T, u32 kCount>
void load(Warp& warp, const Instruction& in, Lanes lanes) {
  Accessor accessor(warp, in.window, sizeof(T) * kCount, false);
  const auto rows = rows_of<kCount>(warp, in);
  const Row& base = warp[in.address];
  for (const u32 lane : Each{lanes}) {
    const std::byte* bytes = accessor.read(lane, base[lane] + in.offset);
    for (u32 at = 0; at < kCount; ++at) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): ld.s8 extends the sign.
      rows[at][lane] = read_as<T>(bytes + at * sizeof(T));
    }
  }
  warp.block.cluster.polled_host |= in.polls && accessor.has_read_host();
}

template <class T, u32 kCount>
void store(Warp& warp, const Instruction& in, Lanes lanes) {
  Accessor accessor(warp, in.window, sizeof(T) * kCount, true);
  const auto rows = rows_of<kCount>(warp, in);
  const Row& base = warp[in.address];
  for (const u32 lane : Each{lanes}) {
    std::array<T, kCount> value;
    for (u32 at = 0; at < kCount; ++at) {
      value[at] = rows[at][lane];
    }
    std::byte* bytes = accessor.locate(lane, base[lane] + in.offset);
    if constexpr (sizeof value == sizeof(Vector)) {
      // One store, where std::atomic_ref would take a lock. On x86-64 it is a release.
      std::atomic_signal_fence(std::memory_order_release);
      *reinterpret_cast<volatile Vector*>(bytes) = std::bit_cast<Vector>(value);
    } else {
      using Word = Unsigned<sizeof value>;
      std::atomic_ref(*reinterpret_cast<Word*>(bytes))
          .store(std::bit_cast<Word>(value), std::memory_order_release);
    }
  }
}

template <class T>
T combine(u32 mode, T old, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return std::array<T, 10>{T(old + a),
                             std::min(old, a),
                             std::max(old, a),
                             T(old & a),
                             T(old | a),
                             T(old ^ a),
                             a,
                             old == a ? b : old,
                             T(old >= a ? 0 : old + 1),
                             T(old == 0 || old > a ? a : old - 1)}[mode - 1];
  } else {
    return old + a;
  }
}

// The operands are the result, which is the sink for `red`, and one or two sources.
template <class T>
void atomic(Warp& warp, const Instruction& in, Lanes lanes) {
  Accessor accessor(warp, in.window, sizeof(T), true);
  for (const u32 lane : Each{lanes}) {
    std::byte* bytes = accessor.locate(lane, warp[in.address][lane] + in.offset);
    const std::atomic_ref word(*reinterpret_cast<T*>(bytes));
    const T a = from_bits<T>(warp[in.operands[1]][lane]);
    const T b = from_bits<T>(warp[in.operands.back()][lane]);
    T old = word.load();
    while (!word.compare_exchange_weak(old, combine(in.mode, old, a, b))) {
    }
    warp[in.operands[0]][lane] = to_bits(old);
  }
}

// It completes at once. The operands are the source, the size, and how much of that to read.
void copy_async(Warp& warp, const Instruction& in, Lanes lanes) {
  for (const u32 lane : Each{lanes}) {
    const u32 size = warp[in.operands[1]][lane];
    const u32 given = std::min<u32>(warp[in.operands.back()][lane], size);
    std::byte* target =
        Accessor(warp, kSharedWindow, size, true).locate(lane, warp[in.address][lane] + in.offset);
    std::memset(target, 0, size);
    for (u32 at = 0; at < given; ++at) {
      target[at] = *Accessor(warp, 0, 1, false).locate(lane, warp[in.operands[0]][lane] + at);
    }
  }
}

void print(Warp& warp, const Instruction& in, Lanes lanes) {
  for (const u32 lane : Each{lanes}) {
    const auto text_at = [&](u64 address) {
      return reinterpret_cast<const char*>(Accessor(warp, 0, 1, false).locate(lane, address));
    };
    u64 values = warp[in.operands[2]][lane];
    const auto next = [&]<class T>(T /*type*/) {
      values = round_up(values, sizeof(T)) + sizeof(T);
      return read_as<T>(Accessor(warp, 0, sizeof(T), false).locate(lane, values - sizeof(T)));
    };
    for (std::string_view format = text_at(warp[in.operands[1]][lane]); !format.empty();) {
      const std::size_t end = format[0] == '%' ? format.find_first_of("%csdiouxXpaAeEfFgG", 1) : 0;
      const std::string piece(format.substr(0, std::min(end, format.size()) + 1));
      format.remove_prefix(piece.size());
      if (piece.size() == 1 || piece.back() == '%') {
        std::putchar(piece[0]);
      } else if (piece.back() == 's') {
        std::printf(piece.c_str(), text_at(next(u64{})));
      } else if (std::strchr("aAeEfFgG", piece.back()) != nullptr) {
        std::printf(piece.c_str(), next(double{}));
      } else {
        std::printf(piece.c_str(),
                    piece.find_first_of("lzp") != piece.npos ? next(u64{}) : next(0U));
      }
    }
    warp[in.operands[0]][lane] = 0;
  }
  std::fflush(stdout);
}

// The mode is 1 towards the state space, and 0 from it.
void convert_address(Warp& warp, const Instruction& in, Lanes lanes) {
  for (const u32 lane : Each{lanes}) {
    const u64 address = warp[in.operands[1]][lane];
    warp[in.operands[0]][lane] =
        in.window == kGlobalWindow ? address : u32(address) + (in.mode == 0 ? in.window : 0);
  }
}

void is_in_space(Warp& warp, const Instruction& in, Lanes lanes) {
  warp.set(*warp.running.frame, in.operands[0], lanes, where(lanes, [&](u32 lane) {
    const u64 window = warp[in.operands[1]][lane] & kWindowMask;
    return in.window ==
           (window == kSharedWindow || window == kLocalWindow ? window : kGlobalWindow);
  }));
}

void map_to_block(Warp& warp, const Instruction& in, Lanes lanes) {
  for (const u32 lane : Each{lanes}) {
    warp[in.operands[0]][lane] = (warp[in.operands[1]][lane] & ~(u64{0xff} << kRankShift)) |
                                 u32(warp[in.operands[2]][lane] + 1) << kRankShift;
  }
}

void fence(Warp& /*warp*/, const Instruction& /*in*/, Lanes /*lanes*/) {
  static std::atomic<u32> word;  // Only the device's thread writes it, to drain its stores.
  word.fetch_add(1);
}

Handler choose_transfer(Opcode& opcode, const Instruction& in) {
  const u32 vector = opcode.take({"v2", "v4"});
  if (in.operands.size() < 1U << vector || in.type.bits << vector > 128) {
    return nullptr;
  }
  return with_integer<true>(in.type, [&]<class T>(T) {
    using U = std::make_unsigned_t<T>;
    constexpr u32 kMost = sizeof(T) == sizeof(u64) ? 2 : 4;
    return opcode.name == "st" ? std::array{store<U, 1>, store<U, 2>, store<U, kMost>}[vector]
                               : std::array{load<T, 1>, load<T, 2>, load<T, kMost>}[vector];
  });
}

Handler choose_atomic(Opcode& opcode, Instruction& in) {
  in.polls = opcode.name == "atom";
  if (!in.polls) {
    in.operands.insert(in.operands.begin(), Operand{});
  }
  in.mode = opcode.take({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
  if (in.type.kind == 'f') {
    return in.mode != 1 || in.type.bits < 32
               ? nullptr
               : (in.type.bits == 32 ? atomic<float> : atomic<double>);
  }
  return in.mode == 0 ? nullptr : with_integer(in.type, []<class T>(T) { return atomic<T>; });
}

}  // namespace

Handler choose_access(Opcode& opcode, Instruction& in) {
  if (opcode.is({"fence", "membar"}) != 0) {
    opcode.modifiers.clear();
    return fence;
  }
  if (opcode.name == "printf") {
    return print;
  }
  if (opcode.is({"ld", "ldu", "st", "atom", "red", "cp", "cvta", "isspacep", "mapa"}) == 0) {
    return nullptr;
  }
  if (opcode.take({"shared", "shared::cta", "shared::cluster"}) != 0) {
    in.window = kSharedWindow;
  } else if (opcode.take({"local", "param", "param::entry", "param::func"}) != 0) {
    in.window = kLocalWindow;
  } else if (opcode.take({"global", "const"}) != 0) {
    in.window = kGlobalWindow;
  }
  in.polls = opcode.take({"volatile", "relaxed", "acquire", "cv"}) != 0 && opcode.name == "ld";
  opcode.take({"global", "weak", "release", "acq_rel", "mmio", "cta", "cluster", "gpu", "sys", "nc",
               "ca", "cg", "cs", "lu", "wb", "wt"});
  std::erase_if(opcode.modifiers, [](auto hint) {
    return hint.starts_with("L1::") || (hint.starts_with("L2::") && hint != "L2::cache_hint");
  });
  if (opcode.name == "cp") {
    opcode.take("async");
    const bool waits = opcode.take({"commit_group", "wait_group", "wait_all"}) != 0;
    return waits ? fence : copy_async;
  }
  if (const u32 which = opcode.is({"cvta", "isspacep", "mapa"}); which != 0) {
    in.mode = opcode.take("to") ? 1 : 0;
    return std::array{convert_address, is_in_space, map_to_block}[which - 1];
  }
  return opcode.is({"atom", "red"}) != 0 ? choose_atomic(opcode, in) : choose_transfer(opcode, in);
}

}  // namespace simulator

// Random kernels must compute the same when adapted as when launched, however their lanes are
// scheduled, and must never hang. A simulator stands in for the GPU.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "compile/ptx/adapter.hpp"
#include "ptx_simulator.hpp"

namespace ringlane::ptx::simulation {
namespace {

// Writes kernels that are free of races and deadlocks on a GPU. Each thread mixes all that it sees
// into %v, and stores that before it returns.
class Generator {
 public:
  explicit Generator(u32 seed) : random_(seed), kinds_(random_() | random_()) {}

  std::string module() {
    const std::string callee = statements(1, Place::callee);
    const std::string kernel = statements(2, Place::kernel);
    return fmt::format(R"(
      .version 7.0
      .target sm_75
      .address_size 64
      .shared .align 4 .b8 cells[512];
      .func (.reg .b32 %result) callee(.reg .b32 %input) {{
        {0} mov.u32 %v, %input; mov.u32 %uniform, 5;
        {1}
        mov.u32 %result, %v;
        ret;
      }}
      .visible .entry kernel(.param .u32 argument) {{
        {0} ld.param.u32 %uniform, [argument]; mad.lo.u32 %v, %t, 2654435761, %uniform;
        {3}
        {2}
      END:
        ret;
      }})",
                       kStart, callee, kernel + std::string(kStore),
                       uses_cells_ ? kClearCells : "");
  }

 private:
  enum class Place : std::uint8_t { kernel, callee, warp };

  static constexpr std::string_view kStart = R"(
    .reg .b32 %t, %v, %w, %uniform, %cell, %mask;
    .reg .b64 %out;
    .reg .pred %p;
    mov.u32 %t, %tid.x;
    mad.wide.u32 %out, %t, 4, 0;)";
  static constexpr std::string_view kClearCells = R"(
    mov.u32 %cell, cells; mad.lo.u32 %cell, %t, 4, %cell; st.shared.u32 [%cell], 0;
    bar.sync 0;)";
  static constexpr std::string_view kStore = "st.global.u32 [%out], %v;\n";
  static constexpr std::string_view kMix = "mad.lo.u32 %v, %v, 747796405, %w;\n";

  u32 below(u32 bound) { return random_() % bound; }

  std::string statements(int depth, Place place) {
    std::string text;
    for (u32 count = 1 + below(4); count > 0; --count) {
      text += statement(depth, place);
    }
    return text;
  }

  // Each kernel has only some kinds of statement, so that many need no protocol, or just one.
  std::string statement(int depth, Place place) {
    const u32 kind = below(10);
    if ((kinds_ >> kind & 1U) == 0) {
      return "";
    }
    if (kind < 2 || (place == Place::warp && kind < 5)) {
      return collective();
    }
    if (kind < 4) {
      return below(2) == 0 ? exchange() : vote();
    }
    if (kind == 4) {
      return place == Place::kernel ? "call (%v), callee, (%v);\n" : "";
    }
    if (kind == 5) {
      return leave(place);
    }
    if (kind == 6 && below(3) == 0) {
      return split_warp();
    }
    return depth == 0 ? "" : nested(depth - 1, place);
  }

  // Sets %p, for no thread, a few, many or all.
  std::string condition() {
    switch (below(5)) {
      case 0:
        return fmt::format("bfe.u32 %w, %uniform, {}, 2; setp.eq.u32 %p, %w, 0;\n", below(8));
      case 1:
        return fmt::format("setp.lt.s32 %p, {}, %t;\n", below(70));
      case 2:
        // No data flows from the thread's index into this one.
        return fmt::format(
            "{{ .reg .b32 flag; mov.u32 flag, 0; setp.lt.s32 %p, %t, {}; @%p bra SKIP;\n"
            "mov.u32 flag, 1; SKIP: setp.eq.u32 %p, flag, 1; }}\n",
            below(70));
      default:
        return fmt::format("bfe.u32 %w, %v, 20, {}; setp.eq.u32 %p, %w, 0;\n", below(9));
    }
  }

  std::string leave(Place place) {
    const std::string start = condition() + std::string(kStore);
    switch (place == Place::kernel ? below(5) : below(2)) {
      case 0:
        return start + "@%p exit;\n";
      case 1:
        return start + "{ @!%p bra STAY; st.global.u32 [%out], %w; exit; STAY: }\n";
      case 2:
        return start + "@%p ret;\n";
      case 3:
        return start + "{ @!%p bra STAY; bra END; STAY: }\n";
      default:
        return start + "@%p bra END;\n";
    }
  }

  std::string collective() {
    const std::string mask = below(2) == 0 ? "mov.u32 %mask, 0xffffffff;\n"
                                           : "and.b32 %w, %t, 16; setp.eq.u32 %p, %w, 0;\n"
                                             "selp.b32 %mask, 0xffff, 0xffff0000, %p;\n";
    switch (below(4)) {
      case 0:
        return mask + "bar.warp.sync %mask;\n";
      case 1:
        return mask + condition() + "vote.sync.ballot.b32 %w, %p, %mask;\n" + std::string(kMix);
      case 2:
        // Lanes meet from two different statements.
        return mask + condition() +
               "{ @%p bra ELSE; shfl.sync.bfly.b32 %w, %v, 1, 31, %mask; bra DONE;\n"
               "ELSE: shfl.sync.bfly.b32 %w, %t, 2, 31, %mask; DONE: }\n" +
               std::string(kMix);
      default:
        return fmt::format(
            "and.b32 %w, %t, 16; setp.eq.u32 %p, %w, 0; mov.u32 %w, 1;\n"
            "@%p shfl.sync.bfly.b32 %w, %v, {}, 31, 0xffff;\n{}",
            below(16), kMix);
    }
  }

  // Half of each warp meets and then leaves, while the other half already waits for the whole.
  static std::string split_warp() {
    return fmt::format(
        "{{ and.b32 %w, %t, 16; setp.eq.u32 %p, %w, 0; @%p bra LOW;\n"
        "vote.sync.ballot.b32 %w, !%p, 0xffff0000; {0}{1}exit;\n"
        "LOW: vote.sync.ballot.b32 %w, %p, 0xffffffff; {0} }}\n",
        kMix, kStore);
  }

  std::string exchange() {
    uses_cells_ = true;
    return fmt::format(
        "mov.u32 %cell, cells; mad.lo.u32 %w, %t, 4, %cell; st.shared.u32 [%w], %v;\n"
        "bar.sync 0;\n"
        "and.b32 %w, %t, {}; mad.lo.u32 %w, %w, 4, %cell; ld.shared.u32 %w, [%w];\n"
        "bar.sync 0;\n{}",
        below(64), kMix);
  }

  std::string vote() {
    const std::string start = condition();
    const std::string_view sign = below(2) == 0 ? "!" : "";
    const u32 kind = below(3);
    if (kind == 0) {
      return fmt::format("{}bar.red.popc.u32 %w, 0, {}%p;\n{}", start, sign, kMix);
    }
    return fmt::format("{}bar.red.{}.pred %p, 0, {}%p; selp.b32 %w, 1, 2, %p;\n{}", start,
                       kind == 1 ? "and" : "or", sign, kMix);
  }

  std::string nested(int depth, Place place) {
    const u32 bit = below(8);
    if (below(2) == 0) {
      // Whole warps go round a different number of times, so the body can hold no barrier.
      return repeat("bfe.u32 rounds, %t, 5, 2;", statements(depth, Place::warp));
    }
    return repeat(fmt::format("bfe.u32 rounds, %uniform, {}, 2;", bit), statements(depth, place));
  }

  static std::string repeat(std::string_view count, std::string_view body) {
    return fmt::format(
        "{{ .reg .b32 rounds; .reg .pred over; {}\n"
        "AGAIN: setp.eq.u32 over, rounds, 0; @over bra OVER;\n"
        "{}add.u32 rounds, rounds, 0xffffffff; bra AGAIN; OVER: }}\n",
        count, body);
  }

  std::mt19937 random_;
  u32 kinds_;
  bool uses_cells_ = false;
};

constexpr u32 kArgumentsAddress = 0x100;
constexpr u32 kArenaAddress = 0x1000;
constexpr u32 kIdleLane = 1U << 31U;

Block resident_block(const AdaptedKernel& kernel, u32 threads, u32 argument, u32 seed) {
  const bool is_ragged = threads % kWarp != 0;
  const auto whole_warps = static_cast<u32>(round_up(threads, kWarp));
  Block block{.function = is_ragged ? kernel.ragged.symbol : kernel.entry.symbol,
              .threads = is_ragged && kernel.takes_idle_lanes ? whole_warps : threads,
              .first_thread = kWarp * (seed % 28),
              .is_resident = true,
              .shared = {{kArgumentsAddress, argument}},
              .seed = seed};
  for (u32 id = 0; id < block.threads; ++id) {
    block.parameters.push_back(
        {0, kArgumentsAddress, id < threads ? id : kIdleLane, 0, 0, 1, whole_warps, kArenaAddress});
  }
  return block;
}

TEST(PtxProtocols, RandomKernelsComputeWhatALaunchComputes) {
  const char* size = std::getenv("RINGLANE_TEST_SIZE");
  const std::string_view named = size != nullptr ? size : "";
  const u32 kernels = named == "full" ? 5000 : named == "small" ? 50 : 200;
  u32 draining = 0;
  u32 tracking = 0;
  for (u32 seed = 0; seed < kernels; ++seed) {
    const std::string source = Generator(seed).module();
    SCOPED_TRACE(fmt::format("seed {}:{}", seed, source));
    const Adapted adapted = Module::parse(source).adapt({"kernel"}, "test");
    const Syntax original = parse_syntax(source, "original");
    const Syntax rewritten = parse_syntax(adapted.text, "adapted");
    std::string whole = adapted.text.substr(0, adapted.text.find("_ragged"));
    whole.erase(0, whole.find(".visible"));
    draining += whole.find("$rl_drain") != std::string::npos ? 1 : 0;
    tracking += whole.find("%rl_returned") != std::string::npos ? 1 : 0;

    const u32 argument = seed * 2654435761U >> 8U;
    for (const u32 threads : {64U, 33 + (seed % 31), 32 - (seed % 2 * seed % 32)}) {
      const Block launch{.function = "kernel",
                         .threads = threads,
                         .parameters = {threads, std::vector{argument}},
                         .seed = seed};
      const Block resident = resident_block(adapted.kernels[0], threads, argument, seed);
      ASSERT_EQ(Simulator(rewritten, resident).run(), Simulator(original, launch).run())
          << threads << " threads";
    }
  }
  // Each protocol was put to the test, and so was doing without it.
  for (const u32 count : {draining, tracking}) {
    EXPECT_GT(count, kernels / 20);
    EXPECT_LT(count, kernels * 3 / 4);
  }
}

TEST(PtxProtocols, TheSimulatorHangsWithoutThem) {
  for (const std::string_view wait : {"bar.sync 0;", "bar.warp.sync 0xffffffff;"}) {
    const std::string source = fmt::format(
        ".version 7.0 .target sm_75 .address_size 64\n"
        ".entry kernel() {{ .reg .pred p; setp.eq.u32 p, %laneid, 3; @p ret; {} ret; }}",
        wait);
    const Syntax syntax = parse_syntax(source, "kernel");
    Block block{.function = "kernel", .threads = kWarp, .parameters = {kWarp, std::vector<u32>{}}};
    EXPECT_NO_THROW(Simulator(syntax, block).run());
    block.is_resident = true;
    EXPECT_THROW(Simulator(syntax, block).run(), std::runtime_error);
  }
}

}  // namespace
}  // namespace ringlane::ptx::simulation

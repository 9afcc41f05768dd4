#include "compile/ptx/protocols.hpp"

#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <ringlane/device/abi.hpp>

namespace ringlane::ptx {
namespace {

// The scratch that tracks lanes, indexed by the executor's own %tid.x. Only a warp's own lanes
// touch its words, with volatile accesses, and the prologue clears them.
//   waiting[thread]  the mask of the collective at which the thread waits for others, or 0
//   returned[warp]   a bit for each lane that has returned
constexpr std::uint32_t kWorkerThreads = 1024;
constexpr std::uint32_t kReturnedOffset = 4 * kWorkerThreads;
constexpr std::uint32_t kLaneScratchBytes = kReturnedOffset + (4 * kWorkerThreads / 32);
// For a block of one warp, the same is indexed by %laneid.
constexpr std::uint32_t kOneWarpReturnedOffset = 4 * 32;
constexpr std::uint32_t kOneWarpScratchBytes = 256;

// The tally that drains barriers follows it: how many threads have returned, and how many vote yes.
constexpr std::uint32_t kVotesOffset = 4;
constexpr std::uint32_t kTallyBytes = 128;

constexpr std::array<std::string_view, 8> kConvention = {
    "packet", "arguments", "thread", "block_x", "block_yz", "barrier", "barrier_threads", "arena"};

bool reads(const TaskRegisters& registers, TaskRegister reg) {
  return registers[bit_of(reg, 0)] || registers[bit_of(reg, 1)] || registers[bit_of(reg, 2)];
}

// %warpid is worked out from the thread's index and the block's extents.
TaskRegisters with_dependencies(TaskRegisters registers) {
  if (reads(registers, TaskRegister::warpid)) {
    for (std::size_t component = 0; component < 3; ++component) {
      registers.set(bit_of(TaskRegister::tid, component));
      registers.set(bit_of(TaskRegister::ntid, component));
    }
  }
  return registers;
}

std::string load_extent(std::string_view name, std::string_view type, std::size_t offset) {
  return fmt::format("\tld.shared.{} {}, [%rl_packet+{}];\n", type, name, offset);
}

std::string compute_task_register(std::size_t bit) {
  const std::string name = task_register_name(bit);
  const std::size_t component = bit % 3;
  switch (static_cast<TaskRegister>(bit / 3)) {
    case TaskRegister::tid:
      return component == 0
                 ? fmt::format("\tand.b32 {}, %rl_thread, 1023;\n", name)
                 : fmt::format("\tbfe.u32 {}, %rl_thread, {}, 10;\n", name, 10 * component);
    case TaskRegister::ntid: {
      constexpr std::array kOffsets = {offsetof(abi::Packet, block_x),
                                       offsetof(abi::Packet, block_y),
                                       offsetof(abi::Packet, block_z)};
      return load_extent(name, "u16", kOffsets.at(component));
    }
    case TaskRegister::ctaid:
      return component == 0
                 ? fmt::format("\tmov.b32 {}, %rl_block_x;\n", name)
                 : fmt::format("\tbfe.u32 {}, %rl_block_yz, {}, 16;\n", name, 16 * (component - 1));
    case TaskRegister::nctaid: {
      constexpr std::array kOffsets = {offsetof(abi::Packet, grid_x), offsetof(abi::Packet, grid_y),
                                       offsetof(abi::Packet, grid_z)};
      return load_extent(name, component == 0 ? "u32" : "u16", kOffsets.at(component));
    }
    case TaskRegister::warpid:
      break;
  }
  return fmt::format(
      "\tmad.lo.u32 {0}, %rl_tid_z, %rl_ntid_y, %rl_tid_y;\n"
      "\tmad.lo.u32 {0}, {0}, %rl_ntid_x, %rl_tid_x;\n"
      "\tshr.u32 {0}, {0}, 5;\n",
      name);
}

// Whether the function, or one that it calls, runs anything over a mask of lanes.
bool uses_masks(const Traits& traits, const Protocols& protocols) {
  return traits.has_collective || (traits.has_barrier && protocols.is_one_warp);
}

std::string locate_lane_scratch(const Protocols& protocols) {
  return fmt::format(
      "\t.reg .b32 %rl_here, %rl_absent, %rl_lane;\n"
      "\t.reg .b32 %rl_waiting, %rl_warp_waiting, %rl_returned;\n"
      "\tmov.u32 %rl_word, {};\n"
      "\tmad.lo.u32 %rl_waiting, %rl_word, 4, %rl_arena;\n"
      "\tshr.u32 %rl_word, %rl_word, 5;\n"
      "\tmad.lo.u32 %rl_warp_waiting, %rl_word, 128, %rl_arena;\n"
      "\tmad.lo.u32 %rl_returned, %rl_word, 4, %rl_arena;\n"
      "\tadd.u32 %rl_returned, %rl_returned, {};\n",
      protocols.is_one_warp ? "%laneid" : "%tid.x",
      protocols.is_one_warp ? kOneWarpReturnedOffset : kReturnedOffset);
}

// The lowest of the lanes in %rl_here marks them all, as 32 atomics on one word would queue up.
constexpr std::string_view kMarkLanes =
    "\tmov.u32 %rl_word, %lanemask_le;\n"
    "\tand.b32 %rl_word, %rl_word, %rl_here;\n"
    "\tmov.u32 %rl_lane, %lanemask_eq;\n"
    "\tsetp.eq.u32 %rl_test, %rl_word, %rl_lane;\n"
    "\t@%rl_test red.shared.or.b32 [%rl_returned], %rl_here;\n";

// A kernel that drains barriers goes through two for each of its own. No thread returns or votes
// between them, so all that read the tally there see the same. barrier.red would need only one, but
// when the lanes of a warp come from different statements, the hardware runs one of those for all,
// and ptxas does not give each the same result register.
constexpr std::string_view kBlockBarrier = "\tbarrier.sync %rl_barrier, %rl_barrier_threads;\n";
// Unlike a vote, this also orders the lanes' accesses to memory.
constexpr std::string_view kWarpBarrier = "\tbar.warp.sync %rl_members;\n";

std::string read_tally(std::string_view result, std::uint32_t offset) {
  return fmt::format("{0}\tld.volatile.shared.u32 {1}, [%rl_tally+{2}];\n{0}", kBlockBarrier,
                     result, offset);
}

// Each voter takes its vote back afterwards, which leaves the word at 0 for the next count.
std::string count_votes(std::string_view result, std::string_view predicate, bool is_inverted) {
  const bool is_negated = predicate.starts_with('!');
  return fmt::format(
      "\tselp.u32 %rl_word, 1, 0, {0};\n"
      "\tsetp.eq.u32 %rl_test, %rl_word, {1};\n"
      "\t@%rl_test red.shared.add.u32 [%rl_tally+{2}], 1;\n{3}"
      "\t@%rl_test red.shared.add.u32 [%rl_tally+{2}], 0xffffffff;\n",
      predicate.substr(is_negated ? 1 : 0), is_negated == is_inverted ? 1 : 0, kVotesOffset,
      read_tally(result, kVotesOffset));
}

std::string drain() {
  return fmt::format(
      "\tred.shared.add.u32 [%rl_tally], 1;\n"
      "$rl_drain:\n{}"
      "\tsetp.ne.u32 %rl_test, %rl_word, %rl_barrier_threads;\n"
      "\t@%rl_test bra $rl_drain;\n",
      read_tally("%rl_word", 0));
}

std::string start_kernel(const Traits& traits, const Protocols& protocols) {
  std::string text;
  if (traits.may_exit) {
    text +=
        "\t.local .b32 $rl_exited_word;\n"
        "\tmov.u32 %rl_exited, $rl_exited_word;\n"
        "\tst.local.u32 [%rl_exited], 0;\n";
  }
  if (protocols.tracks_lanes) {
    text +=
        "\tst.volatile.shared.u32 [%rl_waiting], 0;\n"
        "\tst.volatile.shared.u32 [%rl_returned], 0;\n"
        "\tbar.warp.sync 0xffffffff;\n";
  }
  if (protocols.drains_barriers) {
    text += fmt::format("\tst.shared.u32 [%rl_tally], 0;\n\tst.shared.u32 [%rl_tally+{}], 0;\n{}",
                        kVotesOffset, kBlockBarrier);
  }
  if (protocols.takes_idle_lanes) {
    text += "\t.reg .pred %rl_idle;\n\tsetp.lt.s32 %rl_idle, %rl_thread, 0;\n";
    text +=
        protocols.is_one_warp ? "\tvote.sync.ballot.b32 %rl_lanes, !%rl_idle, 0xffffffff;\n" : "";
    text += protocols.tracks_lanes ? mark_returning("%rl_idle") : "";
    text += fmt::format("\t@%rl_idle bra {};\n", kReturnLabel);
  }
  return text;
}

}  // namespace

Protocols Protocols::for_whole_warps(const Traits& kernel) {
  // A barrier holds back the lanes that skip a collective only if every thread must come to it.
  const bool drains = kernel.has_divergent_barrier;
  return {
      .drains_barriers = drains,
      .tracks_lanes = drains ? kernel.has_divergent_collective : kernel.has_unfenced_collective};
}

Protocols Protocols::for_ragged_blocks(const Traits& kernel) {
  return {.drains_barriers = kernel.has_barrier,
          .tracks_lanes = kernel.has_collective,
          .takes_idle_lanes = kernel.has_barrier || kernel.has_collective};
}

Protocols Protocols::for_one_warp(const Traits& kernel) {
  const Protocols whole = for_whole_warps(kernel);
  // A matrix instruction needs every lane, so it must find out about the idle ones.
  return {.tracks_lanes = whole.drains_barriers || whole.tracks_lanes || kernel.has_matrix,
          .takes_idle_lanes = true,
          .is_one_warp = true};
}

std::uint32_t Protocols::scratch_bytes() const {
  const std::uint32_t lane_bytes = is_one_warp ? kOneWarpScratchBytes : kLaneScratchBytes;
  return (tracks_lanes ? lane_bytes : 0) + (drains_barriers ? kTallyBytes : 0);
}

std::string task_register_name(std::size_t bit) {
  constexpr std::array<std::string_view, 5> kNames = {"tid", "ntid", "ctaid", "nctaid", "warpid"};
  return fmt::format("%rl_{}_{}", kNames.at(bit / 3), static_cast<char>('x' + (bit % 3)));
}

std::vector<std::string_view> inputs_of(const Traits& traits, const Protocols& protocols) {
  const TaskRegisters registers = with_dependencies(traits.task_registers);
  std::vector<std::string_view> inputs;
  const auto add_if = [&inputs](bool is_needed, std::string_view name) {
    if (is_needed) {
      inputs.push_back(name);
    }
  };
  add_if(reads(registers, TaskRegister::ntid) || reads(registers, TaskRegister::nctaid), "packet");
  add_if(reads(registers, TaskRegister::tid), "thread");
  add_if(registers[bit_of(TaskRegister::ctaid, 0)], "block_x");
  add_if(registers[bit_of(TaskRegister::ctaid, 1)] || registers[bit_of(TaskRegister::ctaid, 2)],
         "block_yz");
  add_if(traits.has_barrier && !protocols.is_one_warp, "barrier");
  add_if(traits.has_barrier && !protocols.is_one_warp, "barrier_threads");
  add_if(uses_masks(traits, protocols) && protocols.is_one_warp, "lanes");
  add_if(traits.uses_shared || (uses_masks(traits, protocols) && protocols.tracks_lanes) ||
             (traits.has_barrier && protocols.drains_barriers),
         "arena");
  add_if(traits.may_exit, "exited");
  return inputs;
}

std::string declare_inputs(const Function& function, const Traits& traits,
                           const Protocols& protocols) {
  const std::vector<std::string_view> inputs =
      function.is_kernel ? std::vector(kConvention.begin(), kConvention.end())
                         : inputs_of(traits, protocols);
  std::string text;
  for (const std::string_view input : inputs) {
    text += fmt::format("{}.param .b32 $rl_{}", text.empty() ? "" : ",\n\t", input);
  }
  return text;
}

std::string hand_over_one_warp(std::string_view symbol) {
  std::string loads;
  std::string arguments;
  for (const std::string_view input : kConvention) {
    loads += fmt::format("\t.reg .b32 %rl_{0};\n\tld.param.b32 %rl_{0}, [$rl_{0}];\n", input);
    arguments += fmt::format("{}%rl_{}", arguments.empty() ? "" : ", ", input);
  }
  return fmt::format(
      "\t{{\n{}\t.reg .pred %rl_wide;\n"
      "\tsetp.ne.u32 %rl_wide, %rl_barrier_threads, 32;\n"
      "\t@%rl_wide bra $rl_several_warps;\n"
      "\tcall {}, ({});\n"
      "\tret;\n"
      "$rl_several_warps:\n\t}}\n",
      loads, symbol, arguments);
}

std::string prologue(const Function& function, const Summary& summary, const Protocols& protocols) {
  const Traits& traits = summary.traits;
  std::string text = "\t.reg .b32 %rl_word;\n\t.reg .pred %rl_test;\n";

  std::vector<std::string_view> inputs = inputs_of(traits, protocols);
  if (function.is_kernel) {
    inputs.emplace_back("arguments");
    if (protocols.takes_idle_lanes && std::ranges::count(inputs, "thread") == 0) {
      inputs.emplace_back("thread");
    }
  }
  for (const std::string_view input : inputs) {
    text += fmt::format("\t.reg .b32 %rl_{};\n", input);
    if (!function.is_kernel || !is_among(input, {"exited", "lanes"})) {
      text += fmt::format("\tld.param.b32 %rl_{0}, [$rl_{0}];\n", input);
    }
  }

  const TaskRegisters registers = with_dependencies(summary.own_task_registers);
  for (std::size_t bit = 0; bit < registers.size(); ++bit) {
    if (registers[bit]) {
      text += fmt::format("\t.reg .b32 {};\n", task_register_name(bit));
      text += compute_task_register(bit);
    }
  }
  if (traits.has_barrier && protocols.drains_barriers) {
    text += fmt::format("\t.reg .b32 %rl_tally;\n\tadd.u32 %rl_tally, %rl_arena, {};\n",
                        protocols.scratch_bytes() - kTallyBytes);
  }
  if (uses_masks(traits, protocols) && (protocols.tracks_lanes || protocols.is_one_warp)) {
    text += "\t.reg .b32 %rl_members;\n";
    text += protocols.tracks_lanes ? locate_lane_scratch(protocols) : "";
  }
  return function.is_kernel ? text + start_kernel(traits, protocols) : text;
}

std::string epilogue(const Function& function, const Traits& traits, const Protocols& protocols) {
  std::string text = fmt::format("{}:\n", kReturnLabel);
  if (function.is_kernel) {
    // A copy that landed later would overwrite the next task's shared memory.
    text += traits.has_async_copy ? "\tcp.async.wait_all;\n" : "";
    if (protocols.tracks_lanes) {
      text += "\tactivemask.b32 %rl_here;\n";
      text += kMarkLanes;
    }
    text += protocols.drains_barriers ? drain() : "";
  }
  return text + "\tret;\n";
}

std::string barrier(const Protocols& protocols, bool is_aligned) {
  if (protocols.is_one_warp) {
    return std::string(kWarpBarrier);
  }
  if (!protocols.drains_barriers) {
    return fmt::format("\tbarrier.sync{} %rl_barrier, %rl_barrier_threads;\n",
                       is_aligned ? ".aligned" : "");
  }
  return fmt::format("{0}{0}", kBlockBarrier);
}

std::string barrier_vote(const Protocols& protocols, bool is_aligned, std::string_view operation,
                         std::string_view result, std::string_view predicate) {
  if (protocols.is_one_warp && operation == ".popc") {
    return fmt::format(
        "{}\tvote.sync.ballot.b32 %rl_word, {}, %rl_members;\n\tpopc.b32 {}, %rl_word;\n",
        kWarpBarrier, predicate, result);
  }
  if (protocols.is_one_warp) {
    return fmt::format("{}\tvote.sync.{}.pred {}, {}, %rl_members;\n", kWarpBarrier,
                       operation == ".and" ? "all" : "any", result, predicate);
  }
  if (!protocols.drains_barriers) {
    return fmt::format("\tbarrier.red{}{}{} {}, %rl_barrier, %rl_barrier_threads, {};\n", operation,
                       is_aligned ? ".aligned" : "", operation == ".popc" ? ".u32" : ".pred",
                       result, predicate);
  }
  if (operation == ".popc") {
    return count_votes(result, predicate, false);
  }
  // Returned threads do not vote, so "all are true" is asked as "none is false".
  const bool is_all = operation == ".and";
  return count_votes("%rl_word", predicate, is_all) +
         fmt::format("\tsetp.{}.u32 {}, %rl_word, 0;\n", is_all ? "eq" : "ne", result);
}

std::string drop_idle_lanes(std::string_view mask) {
  return fmt::format("\tand.b32 %rl_members, %rl_lanes, {};\n", mask);
}

std::string gather_lanes(std::string_view mask, std::string_view site, std::string_view whole) {
  return fmt::format(
      // Nearly always, the lanes of the mask are here together.
      "\tmov.b32 %rl_members, {mask};\n"
      "\tactivemask.b32 %rl_here;\n"
      "\tand.b32 %rl_here, %rl_here, %rl_members;\n"
      "\txor.b32 %rl_absent, %rl_here, %rl_members;\n"
      "\tsetp.eq.u32 %rl_test, %rl_absent, 0;\n"
      "\t@%rl_test bra {whole};\n"
      // Or the absent ones have all returned. The vote makes those here agree on that.
      "\tld.volatile.shared.u32 %rl_word, [%rl_returned];\n"
      "\tand.b32 %rl_word, %rl_word, %rl_absent;\n"
      "\tsetp.eq.u32 %rl_test, %rl_word, %rl_absent;\n"
      "\tvote.sync.all.pred %rl_test, %rl_test, %rl_here;\n"
      "\t@%rl_test bra {site}_gathered;\n"
      // Otherwise wait, as the hardware would, until each has returned or waits with the same mask.
      // Neither can change before this lane joins in, so all find the same members.
      "\tst.volatile.shared.u32 [%rl_waiting], %rl_members;\n"
      "{site}_wait:\n"
      "\tbfind.u32 %rl_lane, %rl_absent;\n"
      "\tmad.lo.u32 %rl_word, %rl_lane, 4, %rl_warp_waiting;\n"
      "\tld.volatile.shared.u32 %rl_word, [%rl_word];\n"
      "\tsetp.eq.u32 %rl_test, %rl_word, %rl_members;\n"
      "\t@%rl_test bfi.b32 %rl_here, 1, %rl_here, %rl_lane, 1;\n"
      "\tld.volatile.shared.u32 %rl_word, [%rl_returned];\n"
      "\tor.b32 %rl_word, %rl_word, %rl_here;\n"
      "\tnot.b32 %rl_word, %rl_word;\n"
      "\tand.b32 %rl_absent, %rl_absent, %rl_word;\n"
      "\tsetp.ne.u32 %rl_test, %rl_absent, 0;\n"
      "\t@%rl_test bra {site}_wait;\n"
      // Clear the marks only once all lanes have read them, and go on only once all are clear.
      "\tbar.warp.sync %rl_here;\n"
      "\tst.volatile.shared.u32 [%rl_waiting], 0;\n"
      "\tbar.warp.sync %rl_here;\n"
      "{site}_gathered:\n"
      "\tmov.b32 %rl_members, %rl_here;\n",
      fmt::arg("mask", mask), fmt::arg("site", site), fmt::arg("whole", whole));
}

std::string mark_returning(std::string_view predicate) {
  return fmt::format(
      "\tactivemask.b32 %rl_here;\n"
      "\tvote.sync.ballot.b32 %rl_here, {}, %rl_here;\n{}",
      predicate, kMarkLanes);
}

std::string begin_exit() {
  return fmt::format("\tst.local.u32 [%rl_exited], 1;\n\tbra {};\n", kReturnLabel);
}

std::string continue_exit() {
  return fmt::format(
      "\tld.local.u32 %rl_word, [%rl_exited];\n"
      "\tsetp.ne.u32 %rl_test, %rl_word, 0;\n"
      "\t@%rl_test bra {};\n",
      kReturnLabel);
}

}  // namespace ringlane::ptx

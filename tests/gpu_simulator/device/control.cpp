// Branches, calls, special registers, and the choice of every other instruction's handler.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "device/instructions.hpp"
#include "device/warp.hpp"

namespace simulator {
namespace {

std::byte* locate(Warp& warp, const Frame& frame, const Slot& slot, u32 lane) {
  return slot.operand ? reinterpret_cast<std::byte*>(&warp.row(frame, *slot.operand)[lane])
                      : warp.stack(lane) + frame.rows[kStackRow][lane] + slot.offset;
}

void pass(Warp& warp, Lanes lanes, const Frame& from, const std::vector<Slot>& sources,
          const Frame& to, const std::vector<Slot>& targets) {
  constexpr const char* kMismatch = "a call does not match its function's signature";
  require(sources.size() == targets.size(), CUDA_ERROR_ILLEGAL_INSTRUCTION, kMismatch);
  for (std::size_t at = 0; at < sources.size(); ++at) {
    const u32 size = std::max(sources[at].size_bytes, targets[at].size_bytes);
    const auto fits = [&](const Slot& slot) {
      return slot.operand ? size <= sizeof(u64) : size == slot.size_bytes;
    };
    require(fits(sources[at]) && fits(targets[at]), CUDA_ERROR_ILLEGAL_INSTRUCTION, kMismatch);
    for (const u32 lane : Each{lanes}) {
      std::memcpy(locate(warp, to, targets[at], lane), locate(warp, from, sources[at], lane), size);
    }
  }
}

u64 cycles() { return device_time_ns() * 7 / 4; }

struct SpecialRegister {
  std::string_view name;
  u64 (*read)(const Warp& warp, u32 lane, u32 axis);
};

#define SPECIAL(name, ...)                                            \
  SpecialRegister {                                                   \
    name,                                                             \
        []([[maybe_unused]] const Warp& w, [[maybe_unused]] u32 lane, \
           [[maybe_unused]] u32 axis) -> u64 { return __VA_ARGS__; }  \
  }
constexpr u32 kClocks = 5;   // These come first,
constexpr u32 kVarying = 7;  // and then those that differ between lanes.
constexpr std::array kSpecialRegisters{
    SPECIAL("%globaltimer", device_time_ns()),
    SPECIAL("%globaltimer_lo", device_time_ns()),
    SPECIAL("%globaltimer_hi", device_time_ns() >> 32),
    SPECIAL("%clock", cycles()),
    SPECIAL("%clock64", cycles()),
    SPECIAL("%tid", coordinates(w.index* kWarpSize + lane, w.launch.block)[axis]),
    SPECIAL("%laneid", lane),
    SPECIAL("%lanemask_eq", 1U << lane),
    SPECIAL("%lanemask_lt", (1U << lane) - 1),
    SPECIAL("%lanemask_le", (2U << lane) - 1),
    SPECIAL("%lanemask_ge", ~0U << lane),
    SPECIAL("%lanemask_gt", ~1U << lane),
    SPECIAL("%ntid", w.launch.block[axis]),
    SPECIAL("%ctaid", w.block.index[axis]),
    SPECIAL("%nctaid", w.launch.grid[axis]),
    SPECIAL("%warpid", w.index),
    SPECIAL("%nwarpid", 64),
    SPECIAL("%smid", w.block.multiprocessor),
    SPECIAL("%nsmid", kMultiprocessors),
    SPECIAL("%dynamic_smem_size", w.launch.dynamic_shared_bytes),
    SPECIAL("%total_smem_size", w.block.shared.size()),
    SPECIAL("%clusterid", w.block.cluster.index[axis]),
    SPECIAL("%nclusterid", w.launch.clusters()[axis]),
    SPECIAL("%cluster_ctaid", coordinates(w.block.rank, w.launch.cluster_shape())[axis]),
    SPECIAL("%cluster_nctaid", w.launch.cluster_shape()[axis]),
    SPECIAL("%cluster_ctarank", w.block.rank),
    SPECIAL("%cluster_nctarank", w.block.cluster.blocks.size()),
    SPECIAL("%is_explicit_cluster", w.launch.cluster ? ~0U : 0),
    SPECIAL("%envreg1", w.block.cluster.grid_workspace >> 32),
    SPECIAL("%envreg2", w.block.cluster.grid_workspace),
};
#undef SPECIAL

// The mode is the register, and the offset is the axis.
void read_special(Warp& warp, const Instruction& in, Lanes lanes) {
  const auto read = kSpecialRegisters[in.mode].read;
  Row& result = warp[in.operands[0]];
  if (in.mode < kClocks || in.mode >= kClocks + kVarying) {
    result.fill(read(warp, 0, in.offset));
    return;
  }
  for (const u32 lane : Each{lanes}) {
    result[lane] = read(warp, lane, in.offset);
  }
}

Handler choose_control(Opcode& opcode, Instruction& in) {
  if (opcode.is({"ret", "exit"}) != 0) {
    opcode.take("uni");
    return opcode.name == "ret" ? return_from_call : exit_thread;
  }
  if (opcode.name == "trap") {
    return
        [](Warp&, const Instruction&, Lanes) { throw Failure{CUDA_ERROR_LAUNCH_FAILED, "trap"}; };
  }
  if (opcode.name == "assertfail") {
    return [](Warp&, const Instruction&, Lanes) { throw Failure{CUDA_ERROR_ASSERT, "assertion"}; };
  }
  if (opcode.name == "nanosleep") {  // PTX lets a sleep be as short as it likes.
    in.polls = true;
    return [](Warp&, const Instruction&, Lanes) {};
  }
  if (opcode.is({"griddepcontrol", "prefetch", "prefetchu"}) != 0) {
    opcode.modifiers.clear();
    return [](Warp&, const Instruction&, Lanes) {};
  }
  return nullptr;
}

}  // namespace

void branch(Warp& warp, const Instruction& in, Lanes lanes) {
  if (lanes == warp.running.lanes) {
    warp.running.next = &in + in.offset;
  } else {
    warp.suspend({lanes, &in + in.offset, warp.running.frame});
    warp.suspend(warp.running.lanes);
  }
}

void branch_if_index(Warp& warp, const Instruction& in, Lanes lanes) {
  const Row& index = warp[in.operands[0]];
  if (const Lanes taken = where(lanes, [&](u32 lane) { return u32(index[lane]) == in.mode; })) {
    branch(warp, in, taken);
  }
}

void call_function(Warp& warp, const Instruction& in, Lanes lanes) {
  const Frame& caller = *warp.running.frame;
  const Row& addresses = warp[in.address];
  const Row& stack = caller.rows[kStackRow];
  while (lanes != 0) {
    const u32 first = *Each{lanes};
    const Lanes same = where(lanes, [&](u32 lane) {
      return addresses[lane] == addresses[first] && stack[lane] == stack[first];
    });
    const Function* function = warp.launch.program->function_at(addresses[first]);
    require(function != nullptr && !function->is_kernel, CUDA_ERROR_INVALID_PC,
            "a call to an address that is no function of this module");
    const u32 stack_top = stack[first] + caller.function.stack_bytes;
    Frame& callee = warp.enter(*function, caller.depth + 1, stack_top);
    for (const u32 lane : Each{same}) {
      callee.rows[kStackRow][lane] = stack_top;
      callee.rows[kReturnRow][lane] = std::bit_cast<u64>(&in);
      callee.rows[kCallerRow][lane] = std::bit_cast<u64>(&caller);
    }
    pass(warp, same, caller, in.call->parameters, callee, function->signature.parameters);
    warp.suspend({same, function->code.data(), &callee});
    lanes &= ~same;
  }
  warp.suspend(warp.running.lanes);
}

void return_from_call(Warp& warp, const Instruction& in, Lanes lanes) {
  const Frame& callee = *warp.running.frame;
  if (callee.depth == 0) {
    exit_thread(warp, in, lanes);
    return;
  }
  const Row& calls = callee.rows[kReturnRow];
  while (lanes != 0) {
    const u32 first = *Each{lanes};
    const Lanes same = where(lanes, [&](u32 lane) { return calls[lane] == calls[first]; });
    const auto* call = std::bit_cast<const Instruction*>(calls[first]);
    auto* caller = std::bit_cast<Frame*>(callee.rows[kCallerRow][first]);
    pass(warp, same, callee, callee.function.signature.results, *caller, call->call->results);
    warp.suspend({same, call + 1, caller});
    lanes &= ~same;
  }
}

void exit_thread(Warp& warp, const Instruction& /*in*/, Lanes lanes) {
  warp.running.lanes &= ~lanes;
  warp.live &= ~lanes;
  excuse(warp, lanes);
}

void add_offset(Warp& warp, const Instruction& in, Lanes lanes) {
  for (const u32 lane : Each{lanes}) {
    warp[in.operands[0]][lane] = warp[in.address][lane] + in.offset;
  }
}

void locate_shared_variable(Warp& warp, const Instruction& in, Lanes /*lanes*/) {
  warp[in.operands[0]].fill(warp.launch.kernel->shared_addresses.at(in.mode));
}

void unsupported(Warp& warp, const Instruction& in, Lanes lanes) {
  fmt::print(stderr, "GPU simulator: this instruction is not simulated\n{}",
             warp.describe(*warp.running.frame, in, lanes));
  std::abort();
}

Instruction read_special_register(std::string_view name) {
  const auto* found =
      std::ranges::find(kSpecialRegisters, name.substr(0, name.find('.')), &SpecialRegister::name);
  const u32 index = found - kSpecialRegisters.begin();
  return {.run = found == kSpecialRegisters.end() ? unsupported : read_special,
          .offset = name.ends_with(".y") + 2 * name.ends_with(".z"),
          .mode = index,
          .polls = index < kClocks};
}

u32 oldest_target(const Opcode& opcode) {
  if (opcode.is({"griddepcontrol", "mapa"}) != 0 ||
      std::ranges::count(opcode.modifiers, "cluster") > 0) {
    return 90;
  }
  return opcode.is({"redux", "cp"}) != 0 ? 80 : 0;
}

void choose_handler(Opcode& opcode, Instruction& in) {
  for (const auto choose :
       {choose_control, choose_access, choose_synchronisation, choose_arithmetic}) {
    in.run = in.run != nullptr ? in.run : choose(opcode, in);
  }
  if (in.run == nullptr || !opcode.modifiers.empty()) {
    in.run = unsupported;
  }
}

}  // namespace simulator

// The instruction set, as the decoder sees it.
#pragma once

#include "ptx/syntax.hpp"

namespace simulator {

/// Sets `in.run`, and what that reads. An instruction that is not simulated aborts when it runs.
void choose_handler(Opcode& opcode, Instruction& in);
Instruction read_special_register(std::string_view name);
u32 oldest_target(const Opcode& opcode);

// The families that choose_handler tries. Each gives null for an opcode that it lacks.
Handler choose_arithmetic(Opcode& opcode, Instruction& in);
Handler choose_access(Opcode& opcode, Instruction& in);
Handler choose_synchronisation(Opcode& opcode, Instruction& in);

// The handlers that the decoder emits itself.
void branch(Warp& warp, const Instruction& in, Lanes lanes);
/// Branches where operand 0 equals the mode.
void branch_if_index(Warp& warp, const Instruction& in, Lanes lanes);
void call_function(Warp& warp, const Instruction& in, Lanes lanes);
void return_from_call(Warp& warp, const Instruction& in, Lanes lanes);
void exit_thread(Warp& warp, const Instruction& in, Lanes lanes);
/// Precedes an `.aligned` instruction, and waits for the rest of the warp.
void align_warp(Warp& warp, const Instruction& in, Lanes lanes);
void add_offset(Warp& warp, const Instruction& in, Lanes lanes);
void locate_shared_variable(Warp& warp, const Instruction& in, Lanes lanes);

[[noreturn]] void unsupported(Warp& warp, const Instruction& in, Lanes lanes);

}  // namespace simulator

// PTX after linking and decoding, in the form that warps run.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "memory.hpp"

namespace simulator {

class Warp;
struct Instruction;

using Lanes = u32;  ///< A bit for each lane of a warp.
/// One register of a warp. A value's unused high bits are arbitrary. A predicate is a Lanes in [0].
using Row = std::array<u64, kWarpSize>;
using Handler = void (*)(Warp&, const Instruction&, Lanes);

/// The rows that every function has first.
enum FixedRow : u32 { kSinkRow, kStackRow, kReturnRow, kCallerRow, kFixedRows };

// A generic address of shared or local memory is one of these plus its 32-bit address.
inline constexpr u64 kSharedWindow = 0xfffe'0001'0000'0000;
inline constexpr u64 kLocalWindow = 0xfffe'0002'0000'0000;
/// The local address of a kernel's arguments. Other parameters are on the stack.
inline constexpr u32 kArgumentsAddress = 0x8000'0000;
/// A block's shared memory starts after the bytes that the hardware reserves.
inline constexpr u32 kReservedSharedBytes = 1024;

struct Operand {
  u32 row = kSinkRow;
  bool is_constant = false;  ///< The row is in Program::constants, not in the frame.
  bool is_negated = false;
};

struct Type {
  char kind = 0;  ///< The first letter of its name in PTX.
  u32 bits = 0;
};

/// A parameter or an argument: a register, or bytes on the stack.
struct Slot {
  std::optional<Operand> operand{};
  u32 offset = 0;
  u32 size_bytes = 0;
};

struct Signature {
  std::vector<Slot> results;
  std::vector<Slot> parameters;
};

struct Instruction {
  Handler run = nullptr;
  std::vector<Operand> operands{};  ///< As written, with vectors flattened, less the next three.
  std::optional<Operand> guard{};
  Operand second_result{};  ///< After a `|`.
  Operand address{};
  s64 offset = 0;  ///< From the address, or from a branch to its target.
  u64 window = 0;  ///< Of the address's state space; 0 if it is generic.
  u32 mode = 0;    ///< Its meaning is the handler's.
  Type type{};
  Type source_type{};
  int rounding = 0;  ///< For fesetround, if not 0.
  bool flushes = false;
  bool saturates = false;
  bool polls = false;  ///< Whether a loop that waits for another thread might be built on it.
  bool joins = false;  ///< Whether divergent lanes may meet here.
  u32 rank = 0;        ///< Lanes at a lower rank run first.
  const Signature* call = nullptr;
  std::string_view text{};
};

struct Function {
  std::string name;
  std::string_view text;  ///< All of the text that defines it.
  u32 target = 0;
  u64 address = 0;
  Signature signature;
  std::vector<Instruction> code;
  std::deque<Signature> calls;
  u32 rows = kFixedRows;
  u32 stack_bytes = 0;
  u32 local_bytes = 0;
  std::set<const Function*> callees;
  bool calls_indirectly = false;
  bool has_address_taken = false;
  std::set<u32> shared_variables;
  mutable std::vector<std::unique_ptr<Row[]>> spare_rows;  ///< For the device's thread.

  // The rest is for kernels.
  bool is_kernel = false;
  u32 argument_bytes = 0;
  u32 registers = 0;
  u32 max_threads = 1024;
  std::optional<Dim> required_block;
  std::optional<Dim> required_cluster;
  u32 shared_bytes = 0;
  std::map<u32, u32> shared_addresses;  ///< Of each variable that it reaches.
};

struct SharedVariable {
  u32 size_bytes;  ///< 0 if it is dynamic.
  u32 alignment;
};

struct Program {
  /// Links the texts. Throws a Failure whose message is the log. `max_registers` may be 0.
  Program(std::vector<std::string> ptx, u32 max_registers);

  [[nodiscard]] const Function* function_at(u64 address) const;

  std::vector<std::string> texts;
  std::deque<Function> functions;
  std::multimap<std::string, Mapping, std::less<>> variables;
  std::vector<SharedVariable> shared_variables;
  std::vector<Row> constants;
};

/// The line of `text` on which `part` starts.
std::size_t line_of(std::string_view text, std::string_view part);

}  // namespace simulator

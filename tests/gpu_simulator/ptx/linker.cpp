// Finds what each text defines, resolves symbols between texts, and lays out memory.
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "ptx/decoder.hpp"

namespace simulator {
namespace {

constexpr u64 kFunctionSpacing = 16;
constexpr u32 kDefaultRegisters = 32;

// The functions that the driver provides. The instructions in them are the simulator's own.
constexpr std::string_view kBuiltIns = R"(.version 7.0 .target sm_75
.weak .func (.reg .b32 count) vprintf(.reg .b64 format, .reg .b64 values) {
  printf count, format, values;
}
.weak .func __assertfail(.reg .b64 a, .reg .b64 b, .reg .b32 c, .reg .b64 d, .reg .b64 e) {
  assertfail;
}
.weak .func (.reg .b64 memory) malloc(.reg .b64 size) { malloc; }
.weak .func free(.reg .b64 memory) { free; }
)";

struct Definition {
  std::string_view name;
  Symbol symbol;
  Type type{};
  std::size_t position = 0;  // Of a function's signature, or a variable's initialiser.
};

/// One text.
struct Unit {
  Unit(Program& program, std::string_view text, Symbols& exported) : tokens(text) {
    tokens.expect(".version");
    tokens.take();
    tokens.expect(".target");
    target = std::atoi(tokens.take().data() + std::strlen("sm_"));
    if (target > kArchitecture) {
      tokens.fail(fmt::format("sm_{} is newer than the device", target));
    }
    while (!tokens.peek().empty()) {
      read_directive(program, exported);
    }
  }

  void read_directive(Program& program, Symbols& exported) {
    const bool is_extern = tokens.accept(".extern");
    const bool is_weak = tokens.accept(".weak") || tokens.accept(".common");
    const bool is_visible = tokens.accept(".visible") || is_weak;
    const std::string_view word = tokens.take();
    std::optional<Definition> found;
    if (word == ".func" || word == ".entry") {
      found = read_function(program, word == ".entry");
    } else if (word == ".global" || word == ".const" || word == ".shared") {
      const Declaration variable(tokens);
      if (!is_extern || (word == ".shared" && variable.size_bytes == 0)) {
        found = {variable.name, define_variable(program, word, variable, tokens), variable.type,
                 tokens.position};
      }
      tokens.skip_past(";");
    } else if (word == ".section") {
      tokens.skip_past("{");
      tokens.skip_past("}");
    } else if (word == ".pragma") {
      tokens.skip_past(";");
    } else if (word == ".address_size" || word == ",") {
      tokens.take();
    } else {
      tokens.fail(fmt::format("unexpected '{}'", word));
    }
    if (found) {
      found->symbol.is_weak = is_weak;
      add(*found, is_visible ? exported : symbols);
    }
  }

  /// Nothing for a mere declaration.
  std::optional<Definition> read_function(Program& program, bool is_kernel) {
    const std::size_t start = tokens.position;
    if (tokens.accept("(")) {
      tokens.skip_past(")");
    }
    const std::string_view name = tokens.take();
    while (!tokens.accept("{")) {
      if (tokens.accept(".pragma")) {
        tokens.skip_past(";");
      } else if (tokens.take() == ";") {
        return std::nullopt;
      }
    }
    tokens.skip_past("}");
    // No two programs share an address, so a call through a stale pointer faults.
    static std::atomic<u64> programs = 0;
    const u64 address = program.functions.empty()
                            ? (programs.fetch_add(1, std::memory_order_relaxed) + 1) << 24
                            : program.functions.back().address + kFunctionSpacing;
    Function& function = program.functions.emplace_back();
    function.name = name;
    function.text = tokens.text;
    function.target = target;
    function.address = address;
    function.is_kernel = is_kernel;
    return Definition{name, {.value = address, .function = &function}, {}, start};
  }

  void add(const Definition& definition, Symbols& table) {
    const auto [place, is_new] = table.emplace(definition.name, definition.symbol);
    if (!is_new && !definition.symbol.is_weak) {
      if (!place->second.is_weak) {
        tokens.fail(fmt::format("multiple definition of '{}'", definition.name));
      }
      place->second = definition.symbol;
    }
    definitions.push_back(definition);
  }

  Tokens tokens;
  u32 target = 0;
  Symbols symbols;
  std::vector<Definition> definitions;
};

void reach(const Program& program, const Function& function, std::set<const Function*>& reached) {
  if (!reached.insert(&function).second) {
    return;
  }
  for (const Function& other : program.functions) {
    if (function.callees.contains(&other) ||
        (function.calls_indirectly && other.has_address_taken && !other.is_kernel)) {
      reach(program, other, reached);
    }
  }
}

void lay_out(const Program& program, Function& kernel, u32 max_registers) {
  std::set<const Function*> reached;
  reach(program, kernel, reached);
  std::set<u32> variables;
  u32 callee_bytes = 0;
  for (const Function* function : reached) {
    variables.insert(function->shared_variables.begin(), function->shared_variables.end());
    callee_bytes = std::max(callee_bytes, function == &kernel ? 0 : function->local_bytes);
  }
  kernel.local_bytes += callee_bytes;

  for (const bool is_dynamic : {false, true}) {
    for (const u32 index : variables) {
      const SharedVariable& variable = program.shared_variables[index];
      if (is_dynamic == (variable.size_bytes == 0)) {
        kernel.shared_bytes = round_up(kernel.shared_bytes, variable.alignment);
        kernel.shared_addresses[index] = kReservedSharedBytes + kernel.shared_bytes;
        kernel.shared_bytes += variable.size_bytes;
      }
    }
  }
  for (auto& [index, address] : kernel.shared_addresses) {
    if (program.shared_variables[index].size_bytes == 0) {
      address = kReservedSharedBytes + kernel.shared_bytes;  // Dynamic arrays all start together.
    }
  }
  require(kernel.shared_bytes <= 48 << 10, CUDA_ERROR_INVALID_PTX,
          "error: a kernel has more than 48 KiB of static shared memory");
  if (kernel.registers == 0) {
    kernel.registers = max_registers != 0 ? max_registers : kDefaultRegisters;
  }
}

}  // namespace

Symbol define_variable(Program& program, std::string_view space, Declaration variable,
                       const Tokens& tokens) {
  if (space == ".shared") {
    program.shared_variables.push_back({u32(variable.size_bytes), variable.alignment});
    return {Symbol::Kind::shared_variable, program.shared_variables.size() - 1};
  }
  if (variable.size_bytes == 0) {
    variable.size_bytes = variable.element_bytes;
    for (std::size_t ahead = 0; tokens.peek(ahead) != ";" && !tokens.peek(ahead).empty(); ++ahead) {
      variable.size_bytes += tokens.peek(ahead) == "," ? variable.element_bytes : 0;
    }
  }
  const auto place =
      program.variables.emplace(std::piecewise_construct, std::tuple(variable.name),
                                std::tuple(Range::Kind::variable, variable.size_bytes));
  const Range& range = place->second.range;
  std::memset(range.bytes, 0, range.size_bytes);
  return {Symbol::Kind::address, range.address, range.size_bytes};
}

void initialise(const Symbol& variable, Type type, Tokens& tokens, const Symbols& symbols) {
  if (variable.kind != Symbol::Kind::address || !tokens.accept("=")) {
    return;
  }
  const auto read_address = [&] {
    const bool is_generic = tokens.accept("generic") && tokens.accept("(");
    const auto found = symbols.find(tokens.take());
    if (found == symbols.end() || (is_generic && !tokens.accept(")"))) {
      tokens.fail("undefined reference in an initialiser");
    }
    if (found->second.function != nullptr) {
      found->second.function->has_address_taken = true;
    }
    return found->second.value + tokens.offset();
  };
  std::byte* bytes = find_range(variable.value)->bytes;
  for (u64 offset = 0; tokens.peek() != ";";) {
    if (tokens.accept("{") || tokens.accept("}") || tokens.accept(",")) {
      continue;
    }
    u64 value = tokens.at_number() ? tokens.number(type) : read_address();
    if (tokens.accept("(")) {  // As in 0xff00(symbol), one byte of an address.
      value = (read_address() & value) >> std::countr_zero(value);
      tokens.expect(")");
    }
    if (offset >= variable.size) {
      tokens.fail("the initialiser is too long");
    }
    std::memcpy(bytes + offset, &value, type.bits / 8);
    offset += std::max(type.bits / 8, 1U);
  }
}

Program::Program(std::vector<std::string> ptx, u32 max_registers) : texts(std::move(ptx)) {
  texts.emplace_back(kBuiltIns);
  Symbols exported;
  std::deque<Unit> units;
  for (const std::string& text : texts) {
    units.emplace_back(*this, text, exported);
  }
  for (Unit& unit : units) {
    unit.symbols.insert(exported.begin(), exported.end());
    for (const Definition& definition : unit.definitions) {
      unit.tokens.position = definition.position;
      if (definition.symbol.function != nullptr) {
        decode(*this, *definition.symbol.function, unit.tokens, unit.symbols);
      } else {
        initialise(definition.symbol, definition.type, unit.tokens, unit.symbols);
      }
    }
  }
  // A weak variable that lost must not be found by its name.
  std::erase_if(variables, [&](const auto& variable) {
    return std::ranges::none_of(units, [&](const Unit& unit) {
      const auto found = unit.symbols.find(variable.first);
      return found == unit.symbols.end() ? variables.count(variable.first) == 1
                                         : found->second.value == variable.second.range.address;
    });
  });
  for (Function& function : functions) {
    if (function.is_kernel) {
      lay_out(*this, function, max_registers);
    }
  }
}

const Function* Program::function_at(u64 address) const {
  const u64 index = (address - functions[0].address) / kFunctionSpacing;
  return index < functions.size() && functions[index].address == address ? &functions[index]
                                                                         : nullptr;
}

}  // namespace simulator

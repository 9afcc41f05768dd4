// Runs one block of integer PTX, with lanes that drift apart and rejoin at random, as the PTX
// manual allows. It knows only the instructions that the adapter's protocols and the tests' kernels
// use.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "compile/ptx/instructions.hpp"
#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx::simulation {

using u32 = std::uint32_t;

inline constexpr u32 kWarp = 32;

struct Block {
  std::string_view function;
  u32 threads = 0;  ///< That are called.
  /// The hardware's %tid.x of the first.
  u32 first_thread = 0;
  /// If so, a thread that returns lives on, and barriers and collectives still wait for it.
  bool is_resident = false;
  /// By thread, the value of each of the function's parameters.
  std::vector<std::vector<u32>> parameters{};
  /// By address. Any other word holds rubbish.
  std::map<u32, u32> shared{};
  u32 seed = 0;
};

class Simulator {
 public:
  Simulator(const Syntax& syntax, Block block)
      : syntax_(syntax), block_(std::move(block)), threads_(block_.threads), random_(block_.seed) {
    const auto function = std::ranges::find(syntax.functions, block_.function, &Function::name);
    for (u32 id = 0; id < block_.threads; ++id) {
      threads_[id].id = id;
      enter(threads_[id], *function, block_.parameters[id]);
    }
  }

  /// Returns global memory. Throws if the block hangs, traps or breaks a rule.
  std::map<u32, u32> run() && {
    constexpr int kMaxTurns = 1'000'000;
    for (int turn = 0; turn < kMaxTurns; ++turn) {
      std::vector<Thread*> ready;
      for (Thread& thread : threads_) {
        if (is_ready(thread)) {
          ready.push_back(&thread);
        }
      }
      if (ready.empty()) {
        require(std::ranges::all_of(threads_, has_returned), "deadlock");
        return std::move(global_);
      }
      take_turn(*ready[random_() % ready.size()]);
      release_waiters();
    }
    throw std::runtime_error("the block spins for ever");
  }

 private:
  struct Frame {
    const Function* function;
    std::vector<u32> registers;
    std::vector<u32> parameters;
    Index next = 0;
  };

  struct Thread {
    u32 id = 0;
    std::vector<Frame> frames;
    const Statement* waits_at = nullptr;
    u32 local_word = 0;
  };

  static void require(bool condition, std::string_view otherwise) {
    if (!condition) {
      throw std::runtime_error(std::string(otherwise));
    }
  }

  static bool has_returned(const Thread& thread) { return thread.frames.empty(); }
  static bool is_ready(const Thread& thread) {
    return !has_returned(thread) && thread.waits_at == nullptr;
  }
  static u32 bit_of(const Thread& thread) { return 1U << (thread.id % kWarp); }
  static const Statement& next_of(const Thread& thread) {
    return thread.frames.back().function->body.at(thread.frames.back().next);
  }

  // A callee has no registers as parameters, or one result, register 0, and then its last
  // parameter is register 1.
  static void enter(Thread& thread, const Function& function, const std::vector<u32>& parameters) {
    thread.frames.push_back({&function, std::vector<u32>(function.register_count), parameters});
    if (function.parameter_registers > 0) {
      thread.frames.back().registers[1] = parameters.back();
    }
  }

  // Some or all of the lanes at the leader's statement run together for a while.
  void take_turn(Thread& leader) {
    const bool splits = random_() % 4 == 0;
    std::vector<Thread*> group;
    const u32 first = leader.id - (leader.id % kWarp);
    for (u32 id = first; id < std::min(first + kWarp, block_.threads); ++id) {
      if (id == leader.id || !splits || random_() % 2 == 0) {
        group.push_back(&threads_[id]);
      }
    }
    for (auto steps = 1 + (random_() % 40); steps > 0 && is_ready(leader); --steps) {
      const Statement& statement = next_of(leader);
      std::erase_if(group, [&](Thread* t) { return !is_ready(*t) || &next_of(*t) != &statement; });
      active_ = 0;
      for (const Thread* thread : group) {
        active_ |= bit_of(*thread);
      }
      const Role role = role_of(statement);
      for (Thread* thread : group) {
        ++thread->frames.back().next;
        const auto& guard = statement.guard;
        if (role != Role::none &&
            (!guard || (value(*thread, guard->predicate) != 0) != guard->is_negated)) {
          execute(*thread, statement, role);
        }
      }
    }
  }

  [[nodiscard]] u32 value(const Thread& thread, const Term& term) const {
    if (term.kind == Term::Kind::reg) {
      return thread.frames.back().registers[term.index];
    }
    if (term.kind == Term::Kind::undeclared) {
      const std::map<std::string_view, u32> special = {{"%tid", block_.first_thread + thread.id},
                                                       {"%laneid", thread.id % kWarp},
                                                       {"%lanemask_eq", bit_of(thread)},
                                                       {"%lanemask_le", (2 * bit_of(thread)) - 1}};
      return special.at(term.text);
    }
    return static_cast<u32>(integer_value(term.text).value_or(0));  // A variable is at address 0.
  }

  // An operand is a sum, perhaps in brackets, or a negated predicate.
  [[nodiscard]] u32 value(const Thread& thread, const Operand& operand) const {
    u32 sum = 0;
    for (const Term& term : operand) {
      sum += value(thread, term);
    }
    return operand.front().text == "!" ? static_cast<u32>(sum == 0) : sum;
  }

  static void write(Thread& thread, const Statement& statement, u32 result) {
    const Operand& target = statement.operands.front();
    thread.frames.back().registers[target[target.size() / 2].index] = result;
  }

  u32& word(Thread& thread, const Statement& statement, const Operand& address) {
    if (statement.has(".param")) {
      // The commas before a parameter's declaration give its position.
      const std::string_view header = thread.frames.back().function->parameter_text;
      const char* name = syntax_.declarations[address[1].index].name.data();
      return thread.frames.back().parameters.at(std::count(header.data(), name, ','));
    }
    if (statement.has(".local")) {
      return thread.local_word;
    }
    auto& memory = statement.has(".shared") ? block_.shared : global_;
    return memory.try_emplace(value(thread, address), random_()).first->second;
  }

  void execute(Thread& thread, const Statement& statement, Role role) {
    const std::vector<Operand>& operands = statement.operands;
    require(role != Role::trap, "trap");
    if (role == Role::barrier || role == Role::collective) {
      thread.waits_at = &statement;
    } else if (role == Role::branch) {
      thread.frames.back().next = operands[0][0].index;
    } else if (role == Role::call) {
      std::vector<u32> arguments;
      for (std::size_t term = 1; term < operands.back().size(); term += 2) {
        arguments.push_back(value(thread, operands.back()[term]));
      }
      enter(thread, syntax_.functions[operands[callee_position(statement)][0].index], arguments);
    } else if (role == Role::exit) {
      require(!block_.is_resident, "a thread of the executor exited");
      thread.frames.clear();
    } else if (role == Role::ret) {
      leave(thread);
    } else if (role == Role::load) {
      write(thread, statement, word(thread, statement, operands[1]));
    } else if (role == Role::effect) {
      u32& target = word(thread, statement, operands[0]);
      const u32 operand = value(thread, operands[1]);
      const u32 merged = statement.has(".add") ? target + operand : target | operand;
      target = statement.text == "red" ? merged : operand;
    } else {
      write(thread, statement, compute(thread, statement));
    }
  }

  static void leave(Thread& thread) {
    const u32 result = thread.frames.back().registers.at(0);
    const bool has_result = thread.frames.back().function->parameter_registers > 0;
    thread.frames.pop_back();
    if (has_result) {
      write(thread, thread.frames.back().function->body[thread.frames.back().next - 1], result);
    }
  }

  [[nodiscard]] u32 compute(const Thread& thread, const Statement& statement) const {
    const auto in = [&](std::size_t n) { return value(thread, statement.operands.at(n)); };
    const std::string_view op = statement.text;
    if (op == "setp") {
      const bool is_less = static_cast<int>(in(1)) < static_cast<int>(in(2));
      return statement.has(".lt") ? is_less : (in(1) == in(2)) == statement.has(".eq");
    }
    // clang-format off
    if (op == "mov" || op == "cvt") { return in(1); }
    if (op == "add") { return in(1) + in(2); }
    if (op == "mad") { return (in(1) * in(2)) + in(3); }
    if (op == "and") { return in(1) & in(2); }
    if (op == "or") { return in(1) | in(2); }
    if (op == "xor") { return in(1) ^ in(2); }
    if (op == "not") { return ~in(1); }
    if (op == "shr") { return in(1) >> in(2); }
    if (op == "selp") { return in(3) != 0 ? in(1) : in(2); }
    if (op == "bfe") { return (in(1) >> in(2)) & ((1U << in(3)) - 1); }
    if (op == "bfi") { return in(2) | (in(1) << in(3)); }
    if (op == "popc") { return static_cast<u32>(std::popcount(in(1))); }
    if (op == "bfind") { return static_cast<u32>(std::bit_width(in(1))) - 1; }
    // clang-format on
    require(op == "activemask", op);
    return active_;
  }

  [[nodiscard]] bool is_excused(const Thread& thread) const {
    return has_returned(thread) && !block_.is_resident;
  }

  void release_waiters() {
    for (Thread& thread : threads_) {
      if (thread.waits_at != nullptr && role_of(*thread.waits_at) == Role::collective) {
        release_collective(thread);
      }
    }
    release_barrier();
  }

  static bool is_same_kind(const Statement& left, const Statement& right) {
    return left.text == right.text && left.modifiers == right.modifiers;
  }

  void release_collective(const Thread& waiter) {
    const Statement& kind = *waiter.waits_at;
    const u32 mask = value(waiter, kind.operands.back());
    require((mask & bit_of(waiter)) != 0, "a lane is not in its own mask");
    std::vector<Thread*> members;
    const u32 first = waiter.id - (waiter.id % kWarp);
    for (u32 id = first; id < std::min(first + kWarp, block_.threads); ++id) {
      Thread& thread = threads_[id];
      if ((mask & bit_of(thread)) != 0 && !is_excused(thread)) {
        if (thread.waits_at == nullptr || !is_same_kind(*thread.waits_at, kind) ||
            value(thread, thread.waits_at->operands.back()) != mask) {
          return;
        }
        members.push_back(&thread);
      }
    }
    std::vector<u32> inputs(kWarp);  // A lane that is not there gives 0.
    u32 ballot = 0;
    for (const Thread* thread : members) {
      const u32 input = kind.has(".warp") ? 0 : value(*thread, thread->waits_at->operands[1]);
      inputs[thread->id % kWarp] = input;
      ballot |= input != 0 ? bit_of(*thread) : 0;
    }
    for (Thread* thread : members) {
      const Statement& statement = *std::exchange(thread->waits_at, nullptr);
      if (statement.has(".bfly")) {
        const u32 source = (thread->id % kWarp) ^ value(*thread, statement.operands[2]);
        write(*thread, statement, inputs[source]);
      } else if (statement.text == "vote") {
        const bool is_all = static_cast<std::size_t>(std::popcount(ballot)) == members.size();
        write(*thread, statement, statement.has(".all") ? static_cast<u32>(is_all) : ballot);
      }
    }
  }

  void release_barrier() {
    std::vector<Thread*> members;
    u32 votes = 0;
    for (Thread& thread : threads_) {
      if (!is_excused(thread)) {
        if (thread.waits_at == nullptr || role_of(*thread.waits_at) != Role::barrier) {
          return;
        }
        members.push_back(&thread);
        require(is_same_kind(*thread.waits_at, *members[0]->waits_at), "mixed kinds of barrier");
        votes += value(thread, thread.waits_at->operands.back()) != 0 ? 1 : 0;
      }
    }
    for (Thread* thread : members) {
      const Statement& statement = *std::exchange(thread->waits_at, nullptr);
      if (statement.has(".popc")) {
        write(*thread, statement, votes);
      } else if (statement.has(".red")) {
        write(*thread, statement, statement.has(".and") ? votes == members.size() : votes > 0);
      }
    }
  }

  const Syntax& syntax_;
  Block block_;
  std::vector<Thread> threads_;
  std::map<u32, u32> global_;
  std::mt19937 random_;
  u32 active_ = 0;
};

}  // namespace ringlane::ptx::simulation

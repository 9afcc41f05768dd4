// Within each loop, what a poll reads taints registers, state spaces and the statements that are
// control dependent on tainted branches. A loop may wait if one of its back edges is among those.
#include "compile/ptx/waiting.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "compile/ptx/instructions.hpp"

namespace ringlane::ptx {
namespace {

// Compare-and-swap loops are a few instructions. The bound keeps the search linear.
constexpr Index kMaxRetryStatements = 256;

bool is_fence(const Statement& statement) {
  return statement.text == "fence" || statement.text == "membar";
}

bool may_be_global(const Statement& statement) {
  return std::ranges::none_of(
      Words{".shared", ".local", ".param", ".const", ".nc"},
      [&](std::string_view space) { return names_space(statement, space); });
}

bool reads_clock(const Statement& statement) {
  return std::ranges::any_of(statement.operands, [](const Operand& operand) {
    const std::string_view name = operand.front().text;
    return operand.front().kind == Term::Kind::undeclared &&
           (name.starts_with("%clock") || name.starts_with("%globaltimer"));
  });
}

// Follows one pass through a loop that has no label but its first, to see whether it goes round
// only after a compare-and-swap has failed, and then expects the value that it found. Such a loop
// repeats only while other threads make progress, so it waits for nobody.
class RetryLoop {
 public:
  explicit RetryLoop(const Function& function) : body_(function.body) {}

  bool ends_at(Index branch) && {
    const Index label = target_of(body_[branch]);
    if (body_[branch].text != "bra" || label > branch || branch - label > kMaxRetryStatements) {
      return false;
    }
    for (Index node = label + 1; node <= branch; ++node) {
      if (body_[node].kind == Statement::Kind::label) {
        return false;
      }
      step(node, node == branch);
    }
    const auto is_unchanged = [&](const Term& term) {
      return term.kind != Term::Kind::reg || !values_.contains(term.index);
    };
    return has_failed_ && !expected_.is_result && value_of(expected_.origin) == found_ &&
           std::ranges::all_of(*address_, is_unchanged);
  }

 private:
  // A statement's result, or what a register held as the pass began.
  struct Value {
    bool is_result = true;
    Index origin = kNowhere;
    bool operator==(const Value&) const = default;
  };

  [[nodiscard]] Value value_of(Index reg) const {
    const auto found = values_.find(reg);
    return found == values_.end() ? Value{false, reg} : found->second;
  }

  [[nodiscard]] Value value_of(const Operand& operand) const {
    const bool is_register = operand.size() == 1 && operand[0].kind == Term::Kind::reg;
    return is_register ? value_of(operand[0].index) : Value{};
  }

  void step(Index node, bool is_last) {
    const Statement& statement = body_[node];
    const std::vector<Operand>& operands = statement.operands;
    if (statement.guard && statement.text == "bra" && comparison_ != Value{} &&
        value_of(statement.guard->predicate.index) == comparison_) {
      // The pass takes the last branch, and no other.
      const bool is_true = is_last != statement.guard->is_negated;
      has_failed_ |= is_true == is_true_on_failure_;
    }
    if (!writes_first_operand(statement)) {
      return;
    }
    Value result{true, node};
    if (!statement.guard && operands[0].size() == 1) {
      if (statement.text == "mov" && operands.size() == 2 && value_of(operands[1]) != Value{}) {
        result = value_of(operands[1]);
      } else if (statement.has(".cas") && operands.size() == 4 && address_ == nullptr) {
        address_ = &operands[1];
        expected_ = value_of(operands[2]);
        found_ = result;
      } else if (compares_outcome(statement)) {
        comparison_ = result;
        is_true_on_failure_ = statement.has(".ne");
      }
    }
    for (const Term& term : operands[0]) {
      if (term.kind == Term::Kind::reg) {
        values_[term.index] = result;
      }
    }
  }

  [[nodiscard]] bool compares_outcome(const Statement& statement) const {
    if (statement.text != "setp" || statement.operands.size() != 3 || address_ == nullptr ||
        !(statement.has(".ne") || statement.has(".eq")) || has_floating_type(statement)) {
      return false;
    }
    const std::pair sides{value_of(statement.operands[1]), value_of(statement.operands[2])};
    return sides == std::pair{expected_, found_} || sides == std::pair{found_, expected_};
  }

  const std::vector<Statement>& body_;
  std::unordered_map<Index, Value> values_;  // By register.
  const Operand* address_ = nullptr;
  Value expected_;
  Value found_;
  Value comparison_;
  bool is_true_on_failure_ = false;
  bool has_failed_ = false;
};

class PollTaint {
 public:
  PollTaint(const Function& function, const ControlFlow& flow)
      : function_(function),
        flow_(flow),
        control_(flow.graph, flow.post_dominators),
        is_tainted_(flow.graph.end),
        is_controlled_(flow.graph.end + 1) {}

  bool finds_wait(const std::vector<Index>& polling_calls) && {
    for (const Index node : flow_.loops.order()) {
      if (flow_.loops.loop_of(node) != kNowhere) {
        note_reads(node);
      }
    }
    for (const Index node : flow_.loops.order()) {
      if (flow_.loops.loop_of(node) != kNowhere &&
          (polls(function_.body[node]) || std::ranges::binary_search(polling_calls, node))) {
        seed(node);
      }
    }
    while (!pending_.empty()) {
      const Index node = pending_.back();
      pending_.pop_back();
      spread_from(node);
    }
    return is_certain_ || std::ranges::any_of(flow_.loops.order(),
                                              [&](Index node) { return repeats_on_taint(node); });
  }

 private:
  // A place holds values: a register, or one of these state spaces, numbered after the registers.
  static constexpr std::array<std::string_view, 4> kSpaces{".global", ".shared", ".local",
                                                           ".param"};

  // The spaces that a statement may access. A call, or a generic address, may reach any.
  template <typename Visitor>
  void for_each_space(const Statement& statement, const Visitor& visit) const {
    const auto is_named = [&](std::string_view space) { return names_space(statement, space); };
    const bool is_generic = std::ranges::none_of(kSpaces, is_named);
    for (Index space = 0; space < kSpaces.size(); ++space) {
      const bool is_in_reach = kSpaces.at(space) != ".param" || statement.text == "call";
      if (is_generic ? is_in_reach : is_named(kSpaces.at(space))) {
        visit(function_.register_count + space);
      }
    }
  }

  void note_reads(Index node) {
    const Statement& statement = function_.body[node];
    const auto note = [&](Index place) {
      readers_[{flow_.loops.loop_of(node), place}].push_back(node);
    };
    for_each_input(statement, [&](Index reg, std::size_t /*operand*/) { note(reg); });
    const Role role = role_of(statement);
    const bool reads_memory = role == Role::load || role == Role::call || role == Role::matrix ||
                              statement.text == "atom" || statement.text == "cp";
    if (reads_memory && !statement.has(".nc") && !statement.has(".const")) {
      for_each_space(statement, note);
    }
  }

  void seed(Index node) {
    const Statement& statement = function_.body[node];
    // A loop that sleeps, or that polls and never ends, is always taken to wait.
    is_certain_ |= statement.text == "nanosleep" || !flow_.post_dominators.reaches_end(node);
    // A delay ends by itself, but a clock beside a plain load suggests a wait with a timeout.
    const bool is_clock = reads_clock(statement);
    if (is_clock || is_fence(statement) || statement.has(".acquire") || statement.has(".acq_rel")) {
      taint_readers(node, function_.register_count);  // Of global memory.
    }
    if (!is_clock) {
      taint(node);
    }
  }

  void taint(Index node) {
    if (!is_tainted_[node]) {
      is_tainted_[node] = true;
      pending_.push_back(node);
    }
  }

  void taint_readers(Index writer, Index place) {
    if (const auto entry = readers_.extract({flow_.loops.loop_of(writer), place})) {
      std::ranges::for_each(entry.mapped(), [this](Index reader) { taint(reader); });
    }
  }

  void spread_from(Index node) {
    const Statement& statement = function_.body[node];
    const auto taint_place = [&](Index place) { taint_readers(node, place); };
    for_each_result(statement, taint_place);
    // Only a poll can see what an atomic operation wrote to global memory.
    if (is_among(statement.text, {"st", "cp", "call", "stmatrix", "wmma"}) ||
        (is_among(statement.text, {"atom", "red"}) && !names_space(statement, ".global"))) {
      for_each_space(statement, taint_place);
    }
    if (statement.text == "brx" && role_of(statement) == Role::branch) {
      taint(target_of(statement));
    }
    control_.for_each_dependent(node, [&](Index dependent) {
      if (flow_.loops.loop_of(dependent) != kNowhere) {
        is_controlled_[dependent] = true;
        taint(dependent);
      }
    });
  }

  [[nodiscard]] bool repeats_on_taint(Index node) const {
    const auto closes_loop = [&](Index successor) {
      return is_controlled_[successor] && flow_.loops.is_back_edge(node, successor);
    };
    if (!is_controlled_[node] || std::ranges::none_of(flow_.graph.successors[node], closes_loop)) {
      return false;
    }
    const Statement& statement = function_.body[node];
    return role_of(statement) != Role::branch || closes_loop(node + 1) ||
           !RetryLoop(function_).ends_at(node);
  }

  const Function& function_;
  const ControlFlow& flow_;
  ControlDependence control_;
  std::map<std::pair<Index, Index>, std::vector<Index>> readers_;  // By loop and place.
  std::vector<bool> is_tainted_;
  std::vector<bool> is_controlled_;
  std::vector<Index> pending_;
  bool is_certain_ = false;
};

}  // namespace

bool polls(const Statement& statement) {
  const Role role = role_of(statement);
  if (role == Role::load) {
    // Loads that bypass the multiprocessor's cache served as relaxed ones before PTX had those.
    const Words orders{".volatile", ".relaxed", ".acquire", ".mmio", ".cg", ".cv"};
    return may_be_global(statement) &&
           std::ranges::any_of(orders, [&](std::string_view each) { return statement.has(each); });
  }
  return role != Role::none &&
         (role == Role::unknown || is_fence(statement) || statement.text == "nanosleep" ||
          reads_clock(statement) || (statement.text == "atom" && may_be_global(statement)));
}

bool has_waiting_loop(const Function& function, const ControlFlow& flow,
                      const std::vector<Index>& polling_calls) {
  return PollTaint(function, flow).finds_wait(polling_calls);
}

}  // namespace ringlane::ptx

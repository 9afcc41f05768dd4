#include "compile/ptx/rounding.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "compile/ptx/instructions.hpp"
#include "compile/ptx/values.hpp"

namespace ringlane::ptx {
namespace {

// Not a doubling, which needs its operand twice.
bool is_sum(const Statement& statement) {
  const std::vector<Operand>& operands = statement.operands;
  const bool doubles = operands.size() == 3 && operands[1].size() == 1 && operands[2].size() == 1 &&
                       operands[1][0].text == operands[2][0].text;
  return is_among(statement.text, {"add", "sub"}) && leaves_rounding_open(statement) && !doubles;
}

// Approximate divisions end in a multiplication, and so do reciprocals that keep subnormal numbers.
bool is_product(const Statement& statement) {
  return (is_among(statement.text, {"mul", "div"}) ||
          (statement.text == "rcp" && !statement.has(".ftz"))) &&
         leaves_rounding_open(statement);
}

// Whether the assembler may find that the result is an input, its negation or a part of it.
bool may_copy(const Statement& statement) {
  if (statement.text == "cvt") {
    // Between integers, or from a type to itself with no rounding.
    const std::vector<std::string_view>& types = statement.modifiers;
    return !has_floating_type(statement) || (types.size() == 2 && types[0] == types[1]) ||
           (types.size() == 3 && types[0] == ".ftz" && types[1] == types[2]);
  }
  if (is_among(statement.text, {"mov", "neg", "abs", "min", "max", "selp", "slct"})) {
    return true;
  }
  return statement.text == "shfl" || (role_of(statement) == Role::arithmetic &&
                                      statement.text != "setp" && !has_floating_type(statement));
}

// The magnitude of a literal such as 0f3F000000. Others forms give 1, which is the cautious answer.
double magnitude_of(const Operand& literal) {
  const std::string_view text = literal.back().text;
  std::uint64_t bits = 0;
  if ((text.size() != 10 && text.size() != 18) || !is_among(text.substr(0, 2), {"0f", "0d"}) ||
      std::from_chars(text.data() + 2, text.data() + text.size(), bits, 16).ec != std::errc()) {
    return 1;
  }
  return std::abs(text.size() == 10 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                                    : std::bit_cast<double>(bits));
}

class RoundingAnalysis {
 public:
  RoundingAnalysis(const Syntax& syntax, const Function& function, const ControlFlow& flow)
      : syntax_(syntax), function_(function), flow_(flow), values_(function, flow) {
    number_stretches();
    find_constants();
    find_flows();
    find_movable_uses();
  }

  [[nodiscard]] Rounding judge() const {
    Rounding rounding;
    for (Index node = 0; node < values_.size(); ++node) {
      if (values_.users(node).empty()) {
        continue;
      }
      rounding.adds_loaded_value |= is_loaded(node) && (reaches_sum_[node] || reaches_scale_[node]);
      if (values_.is_register(node)) {
        continue;
      }
      std::string_view hazard;
      if (is_approximate(node) && is_latent_operand(node, at(node).operands.size() - 1)) {
        hazard = "it approximates a function of a value that may become a constant";
      } else if (is_product(at(node)) && !syntax_.is_unfused) {
        rounding.stores_product |= reaches_store_[node];
        rounding.may_fuse |= reaches_sum_[node] || reaches_scale_[node];
        hazard = hazard_of_product(node);
      }
      rounding.hazard = rounding.hazard.empty() ? hazard : rounding.hazard;
    }
    return rounding;
  }

 private:
  // A register's node acts as an empty statement.
  [[nodiscard]] const Statement& at(Index node) const {
    static const Statement nothing{};
    return values_.is_register(node) ? nothing : function_.body[node];
  }

  [[nodiscard]] bool is_in_loop(Index node) const {
    return !values_.is_register(node) && flow_.loops.loop_of(node) != kNowhere;
  }

  [[nodiscard]] bool is_approximate(Index node) const {
    return at(node).has(".approx") || at(node).has(".full");
  }

  // Local arrays, and a call's arguments and results, may all end up in registers.
  [[nodiscard]] bool accesses_frame(Index node) const {
    if (values_.is_register(node)) {
      return node < values_.node_of_register(function_.parameter_registers);
    }
    const Statement& statement = at(node);
    if (statement.text != "ld" && statement.text != "st") {
      return statement.text == "call";
    }
    if (names_space(statement, ".param")) {
      return !reads_arguments(syntax_, statement);
    }
    const bool is_generic = !names_space(statement, ".global") &&
                            !names_space(statement, ".shared") && !names_space(statement, ".const");
    return names_space(statement, ".local") || (is_generic && function_.local_bytes > 0);
  }

  [[nodiscard]] bool is_loaded(Index node) const {
    return at(node).text != "st" && accesses_frame(node);
  }

  [[nodiscard]] bool computes_from_inputs(Index node) const {
    const auto is_special = [](const Operand& operand) {
      return operand.front().kind == Term::Kind::undeclared;
    };
    return role_of(at(node)) == Role::arithmetic &&
           std::ranges::none_of(at(node).operands, is_special);
  }

  // Whether the statement closes a loop that has no `.pragma "nounroll"`, the only pragma kept.
  [[nodiscard]] bool closes_unrollable_loop(Index node) const {
    return std::ranges::any_of(flow_.graph.successors[node], [&](Index head) {
      return flow_.loops.is_back_edge(node, head) &&
             !(head + 1 < function_.body.size() && at(head + 1).text.starts_with(".pragma"));
    });
  }

  // A latent constant is a value that is known only once a loop is unrolled or a function inlined.
  void find_constants() {
    constexpr std::size_t kNever = kNowhere;
    may_specialise_ = !function_.is_kernel ||
                      std::ranges::any_of(flow_.loops.order(),
                                          [&](Index node) { return closes_unrollable_loop(node); });
    is_literal_ = values_.mark_forwards([&](Index node) {
      const std::size_t inputs = values_.inputs(node).size();
      return (values_.is_register(node) ? inputs == 1 : computes_from_inputs(node)) ? inputs
                                                                                    : kNever;
    });
    is_latent_ = values_.mark_forwards([&](Index node) -> std::size_t {
      const std::size_t inputs = values_.inputs(node).size();
      if (is_loaded(node)) {
        return 0;
      }
      if (values_.is_register(node)) {
        return 1;
      }
      // A selection needs only its predicate and one side.
      return computes_from_inputs(node) ? inputs - (at(node).text == "selp" && inputs == 3 ? 1 : 0)
                                        : kNever;
    });
    for (Index node = 0; node < values_.size(); ++node) {
      is_latent_[node] = may_specialise_ && is_latent_[node] && !is_literal_[node];
    }
  }

  // The node that gives an operand's value, or kNowhere for a literal.
  [[nodiscard]] Index source_of(Index node, std::size_t operand) const {
    const auto& inputs = values_.inputs(node);
    const auto found = std::ranges::find(inputs, operand, &ValueGraph::Input::operand);
    return found == inputs.end() ? kNowhere : found->node;
  }

  [[nodiscard]] bool is_latent_operand(Index node, std::size_t operand) const {
    const Index source = source_of(node, operand);
    return source != kNowhere && is_latent_[source];
  }

  [[nodiscard]] bool is_multiplication(Index node) const {
    return is_product(at(node)) && at(node).operands.size() == 3;
  }

  // Whether a factor may turn out to be a constant whose magnitude is within `ratio` of 1, and a
  // power of two.
  [[nodiscard]] bool may_scale_by(Index node, double ratio) const {
    return is_multiplication(node) && std::ranges::any_of(std::array{1, 2}, [&](int operand) {
             if (const Index source = source_of(node, operand); source != kNowhere) {
               return is_literal_[source] || is_latent_[source];
             }
             int exponent = 0;
             const double factor = magnitude_of(at(node).operands[operand]);
             return std::frexp(factor, &exponent) == 0.5 && factor <= ratio && factor * ratio >= 1;
           });
  }

  // The hardware scales only products of floats.
  [[nodiscard]] bool is_scale(Index node) const {
    return at(node).has(".f32") && may_scale_by(node, 8);
  }

  [[nodiscard]] bool may_be_zero(Index node, std::size_t operand) const {
    const Index source = source_of(node, operand);
    return source == kNowhere
               ? integer_value(at(node).operands[operand].back().text).value_or(0) == 0
               : is_literal_[source] || is_latent_[source];
  }

  [[nodiscard]] bool passes_value(Index node) const {
    // The math library takes numbers apart with integer sums.
    if (may_copy(at(node)) && is_among(at(node).text, {"add", "sub"}) &&
        at(node).operands.size() == 3) {
      return may_be_zero(node, 1) || may_be_zero(node, 2);
    }
    return values_.is_register(node) || may_copy(at(node)) || may_scale_by(node, 1);
  }

  // Marks the nodes whose value may get to a use that `is_wanted(node, user)`.
  template <typename Predicate>
  [[nodiscard]] std::vector<bool> reaching(const Predicate& is_wanted, bool within_block) const {
    return values_.mark_backwards(
        [&](Index node) {
          return std::ranges::any_of(values_.users(node),
                                     [&](Index user) { return is_wanted(node, user); });
        },
        [&](Index /*input*/, Index user) {
          return passes_value(user) && !(within_block && values_.is_register(user));
        });
  }

  void find_flows() {
    reaches_sum_ = reaching([&](Index, Index user) { return is_sum(at(user)); }, false);
    reaches_scale_ = reaching([&](Index, Index user) { return is_scale(user); }, false);
    reaches_store_ = reaching(
        [&](Index, Index user) { return at(user).text != "ld" && accesses_frame(user); }, false);
    const auto leads_to_fusion = [&](Index user) {
      return is_sum(at(user)) || is_scale(user) ||
             (passes_value(user) && (reaches_sum_[user] || reaches_scale_[user]));
    };
    meets_latent_factor_ = reaching(
        [&](Index node, Index user) {
          return is_multiplication(user) && leads_to_fusion(user) &&
                 is_latent_operand(user, source_of(user, 1) == node ? 2 : 1);
        },
        false);
    fuses_across_blocks_ = reaching(
        [&](Index, Index user) { return values_.is_register(user) && leads_to_fusion(user); },
        false);

    fuses_across_protocol_ = reaching(
        [&](Index node, Index user) { return !is_adjacent(node, user) && leads_to_fusion(user); },
        true);
    has_other_use_ = reaching(
        [&](Index, Index user) { return !is_sum(at(user)) && !is_plain_copy(user); }, true);
  }

  [[nodiscard]] bool is_plain_copy(Index node) const {
    return is_among(at(node).text, {"mov", "neg"}) && at(node).operands[0].size() == 1;
  }

  // Numbers the stretches of statements between those that the adapter may give branches.
  void number_stretches() {
    stretches_.resize(values_.size(), kNowhere);
    Index count = 0;
    for (const Index node : flow_.loops.order()) {
      const Role role = role_of(at(node));
      count += static_cast<Index>(role == Role::barrier || role == Role::collective ||
                                  role == Role::matrix || role == Role::call);
      stretches_[node] = count;
    }
  }

  // For a statement and its user: whether they share a basic block in every version of the code.
  [[nodiscard]] bool is_adjacent(Index node, Index user) const {
    return !values_.is_register(node) && stretches_[node] == stretches_[user];
  }

  // A statement that only later blocks need may be moved to them, with a copy of a product that it
  // uses, or be dropped from some iterations of an unrolled loop. Either changes the product's
  // uses.
  void find_movable_uses() {
    // For each register, the first and the last statement that read it.
    std::vector<std::pair<Index, Index>> reads(values_.size(), {kNowhere, 0});
    for (Index node = values_.node_of_register(0); node < values_.size(); ++node) {
      for (const Index user : values_.users(node)) {
        const Index rank = flow_.loops.rank(user);
        reads[node] = {std::min(reads[node].first, rank), std::max(reads[node].second, rank)};
      }
    }
    // Both the next iteration and the code after it need an accumulator.
    const auto is_accumulated = [&](Index node) {
      return is_in_loop(node) && std::ranges::any_of(values_.users(node), [&](Index user) {
               const Index rank = flow_.loops.rank(node);
               return reads[user].first <= rank && rank < reads[user].second;
             });
    };
    const std::vector<bool> stays = values_.mark_backwards(
        [&](Index node) {
          return is_accumulated(node) || (has_effect(at(node)) && !accesses_frame(node));
        },
        [&](Index input, Index user) { return is_adjacent(input, user); });
    has_movable_use_ = reaching(
        [&](Index node, Index user) {
          return values_.users(node).size() > 1 && !(stays[user] && is_adjacent(node, user));
        },
        true);
  }

  [[nodiscard]] std::string_view hazard_of_product(Index node) const {
    if (!reaches_sum_[node] && !reaches_scale_[node]) {
      return {};
    }
    if (fuses_across_blocks_[node]) {
      return "it adds a product after a branch, or in a later iteration of a loop";
    }
    if (fuses_across_protocol_[node]) {
      return "it adds a product after a barrier, a warp collective or a call";
    }
    // A product with nothing but sums is fused before anything moves, but after loops are unrolled.
    if (has_movable_use_[node] && (has_other_use_[node] || is_in_loop(node))) {
      return "it adds a product that it also needs for later code";
    }
    if (is_latent_[node] || meets_latent_factor_[node]) {
      return "it multiplies by a value that may become a constant";
    }
    return {};
  }

  const Syntax& syntax_;
  const Function& function_;
  const ControlFlow& flow_;
  ValueGraph values_;
  bool may_specialise_ = false;

  // By node.
  std::vector<Index> stretches_;
  std::vector<bool> is_literal_;
  std::vector<bool> is_latent_;
  std::vector<bool> reaches_sum_;
  std::vector<bool> reaches_scale_;
  std::vector<bool> reaches_store_;
  std::vector<bool> meets_latent_factor_;
  std::vector<bool> fuses_across_blocks_;
  std::vector<bool> fuses_across_protocol_;
  std::vector<bool> has_other_use_;
  std::vector<bool> has_movable_use_;
};

}  // namespace

void Rounding::include(const Rounding& callee) {
  hazard = hazard.empty() ? callee.hazard : hazard;
  may_fuse |= callee.may_fuse;
  stores_product |= callee.stores_product;
  adds_loaded_value |= callee.adds_loaded_value;
}

Rounding find_rounding(const Syntax& syntax, const Function& function, const ControlFlow& flow) {
  const bool has_choice = std::ranges::any_of(function.body, [](const Statement& statement) {
    return is_sum(statement) || is_product(statement) || statement.has(".approx");
  });
  return has_choice ? RoundingAnalysis(syntax, function, flow).judge() : Rounding{};
}

std::string refusal_of_rounding(const Syntax& syntax, const Rounding& kernel) {
  std::string_view hazard = kernel.hazard;
  if (hazard.empty() && kernel.stores_product && kernel.adds_loaded_value) {
    hazard = "it may add a product that went through a local array or a call";
  } else if (hazard.empty() && kernel.may_fuse && syntax.is_for_debugging) {
    hazard = "it adds a product, and was compiled for debugging";
  }
  return hazard.empty() ? "" : fmt::format("{}, so adapted code could round differently", hazard);
}

}  // namespace ringlane::ptx

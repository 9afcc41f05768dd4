#include "backends/cuda/batch_planner.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "compile/hash.hpp"

namespace ringlane::cuda {
namespace {

/// Longer rows are cut to a power of two, which keeps the number of chains small.
constexpr std::size_t kMaxOddLength = 16;
/// For a shorter row, changing the kernels of a chain costs as much as launching them.
constexpr std::size_t kMinRewrittenLength = 4;

constexpr std::int64_t kChainCostNs = 30'000;
constexpr std::int64_t kNodeCostNs = 6'000;
/// What may be spent on chains for each launch: a sixth of a lone one, or half of what a batch
/// saves.
constexpr std::int64_t kLoneCreditNs = 700;
constexpr std::int64_t kBatchedCreditNs = 1'200;
constexpr std::int64_t kMaxCreditNs = 4'000'000;

}  // namespace

BatchPlanner::Plan BatchPlanner::plan(std::span<const std::uint64_t> kernels, bool is_idle) {
  ++plans_;
  std::size_t length = std::min<std::size_t>(kernels.size(), executor::kMaxBatchNodes);
  length = length > kMaxOddLength ? std::bit_floor(length) : length;
  const std::size_t shortest = is_idle ? 1 : 2;
  for (bool is_whole_row = true; length >= shortest; length = std::bit_floor(length - 1)) {
    const std::uint64_t content = detail::checksum(
        {reinterpret_cast<const char*>(kernels.data()), kernels.first(length).size_bytes()});
    if (const auto same = std::ranges::find(chains_, content, &Chain::content);
        same != chains_.end() && same->length == length) {
      return use(*same, content);
    }
    Chain* const spare = length >= kMinRewrittenLength ? least_useful(length) : nullptr;
    const bool has_come_before = std::exchange(seen_[content % seen_.size()], content) == content;
    const bool is_first_of_its_length =
        spare == nullptr && length >= kMinRewrittenLength && std::has_single_bit(length);
    if ((is_whole_row && has_come_before) || is_first_of_its_length) {
      if (std::optional<Plan> made = try_make(length, content)) {
        made->is_first_of_its_length = is_first_of_its_length;
        return *made;
      }
    }
    if (spare != nullptr) {
      return use(*spare, content);
    }
    is_whole_row = false;
  }
  credit_ns_ = std::min(credit_ns_ + (is_idle ? kBatchedCreditNs : kLoneCreditNs), kMaxCreditNs);
  return {};
}

BatchPlanner::Plan BatchPlanner::use(Chain& chain, std::uint64_t content) {
  chain.hits = std::exchange(chain.content, content) == content ? chain.hits + 1 : 0;
  chain.last_use = plans_;
  credit_ns_ = std::min(credit_ns_ + kBatchedCreditNs * std::int64_t(chain.length), kMaxCreditNs);
  return {.count = chain.length, .chain = &chain - chains_.data()};
}

std::optional<BatchPlanner::Plan> BatchPlanner::try_make(std::size_t length,
                                                         std::uint64_t content) {
  const std::int64_t cost_ns = kChainCostNs + kNodeCostNs * std::int64_t(length);
  if (credit_ns_ < cost_ns) {
    return std::nullopt;
  }
  credit_ns_ -= cost_ns;
  Chain& chain = chains_.size() < executor::kMaxChains
                     ? chains_.emplace_back()
                     : *std::ranges::min_element(chains_, {}, &Chain::last_use);
  chain = {.length = length, .content = content};
  Plan plan = use(chain, content);
  plan.is_new = true;
  return plan;
}

BatchPlanner::Chain* BatchPlanner::least_useful(std::size_t length) {
  const auto rank = [=](const Chain& chain) {
    return std::pair{chain.length != length, chain.hits};
  };
  const auto least = std::ranges::min_element(chains_, {}, rank);
  return least != chains_.end() && least->length == length ? &*least : nullptr;
}

}  // namespace ringlane::cuda

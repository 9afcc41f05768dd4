// ringlane-bench dispatch. docs/benchmarks.md describes each case.
#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "baselines.hpp"
#include "subject.hpp"

namespace ringlane::bench {
namespace {

/// Enough multiprocessors to run the 128 blocks of chain-128 all at once.
constexpr std::uint32_t kWideWorkers = 48;

Baselines::Contenders operator+(Baselines::Contenders all, const Baselines::Contenders& more) {
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

class DispatchCases {
 public:
  explicit DispatchCases(const Suite& suite)
      : suite_(suite), subject_(suite.device()), baselines_(make_baselines(suite.device())) {}

  Result sync_null() { return compare_rates(null_latency(), null_latency_baselines()); }

  Result sync_null_tail(double fraction) {
    return compare(null_latency(), null_latency_baselines(), fraction);
  }

  Result sync_null_dedicated_tail(double fraction) {
    // First, because a dedicated executor never parks.
    const std::vector<Samples>& baselines = null_latency_baselines();
    wait_until_parked(device());
    const Subject dedicated(suite_.open_again({.dedicated = true}));
    const Workload workload = null_kernels(dedicated.device(), 1);
    return compare(measure(dedicated.synchronous(), workload, kLatencyEffort), baselines, fraction);
  }

  Result sync_kernel() {
    return contest(device(), subject_.synchronous(), baselines_->stream(),
                   element_wise_chain(device(), 1, 1), kLatencyEffort);
  }

  Result ordered(std::size_t queues) {
    const Workload workload = null_kernels(device(), kChainLength);
    const Samples ringlane = measure(subject_.queues(queues), workload, kBatchEffort);
    const auto rivals =
        queues == 1 ? baselines_->ordered(1) + graphs() : baselines_->ordered(queues);
    return compare_rates(ringlane, measure_baselines(device(), rivals, workload, kBatchEffort));
  }

  /// The caller's time alone.
  Result submit() {
    const Workload workload = null_kernels(device(), kChainLength);
    Samples ringlane = measure(subject_.queues(1), workload, kBatchEffort);
    auto baselines = measure_baselines(device(), baselines_->ordered(1), workload, kBatchEffort);
    ringlane.total_us = ringlane.submit_us;
    for (Samples& baseline : baselines) {
      baseline.total_us = baseline.submit_us;
    }
    return compare(ringlane, baselines);
  }

  Result unordered(std::size_t queues) {
    const Workload workload = null_kernels(device(), kChainLength);
    const Samples ringlane =
        measure(subject_.queues(queues, {.ordered = false}), workload, kBatchEffort);
    if (!unordered_baselines_) {
      unordered_baselines_ =
          measure_baselines(device(), baselines_->unordered(), workload, kBatchEffort);
    }
    return compare_rates(ringlane, *unordered_baselines_);
  }

  Result chain(std::uint32_t blocks) {
    return chain_on(subject_, element_wise_chain(device(), kChainLength, blocks));
  }

  Result wide_chain(std::uint32_t blocks) {
    wait_until_parked(device());
    const std::uint32_t workers = std::min(kWideWorkers, device().info().compute_units);
    const Subject wide(suite_.open_again({.workers = workers}));
    return chain_on(wide, element_wise_chain(wide.device(), kChainLength, blocks));
  }

  Result chain_barriers() { return chain_on(subject_, scan_chain(device())); }

  Result mixed() {
    return contest(device(), subject_.queues(1), baselines_->stream() + baselines_->replay(),
                   mixed_chain(device()));
  }

  Result large() {
    return contest(device(), subject_.beside_executor(), baselines_->stream(),
                   large_kernel(device()));
  }

 private:
  [[nodiscard]] const Device& device() const { return subject_.device(); }

  Baselines::Contenders graphs() { return baselines_->replay() + baselines_->overlapped_replay(); }

  Result chain_on(const Subject& subject, const Workload& workload) {
    return contest(subject.device(), subject.queues(1), baselines_->stream() + graphs(), workload);
  }

  // The median and the tails come from the same samples.

  const Samples& null_latency() {
    if (!null_latency_) {
      null_latency_ = measure(subject_.synchronous(), null_kernels(device(), 1), kLatencyEffort);
    }
    return *null_latency_;
  }

  const std::vector<Samples>& null_latency_baselines() {
    if (!null_latency_baselines_) {
      null_latency_baselines_ = measure_baselines(device(), baselines_->ordered(1),
                                                  null_kernels(device(), 1), kLatencyEffort);
      if (const auto start_floor = baselines_->floor()) {
        null_latency_baselines_->push_back(measure_baseline(
            device(), "floor", [&] { return sample("floor", start_floor(), 1, kLatencyEffort); }));
      }
    }
    return *null_latency_baselines_;
  }

  const Suite& suite_;
  Subject subject_;
  std::unique_ptr<Baselines> baselines_;
  std::optional<Samples> null_latency_;
  std::optional<std::vector<Samples>> null_latency_baselines_;
  std::optional<std::vector<Samples>> unordered_baselines_;
};

}  // namespace

void run_dispatch(Suite& suite) {
  DispatchCases cases(suite);
  suite.run("sync-null", [&] { return cases.sync_null(); });
  suite.run("sync-null-p99", [&] { return cases.sync_null_tail(0.99); });
  suite.run("sync-null-p999", [&] { return cases.sync_null_tail(0.999); });
  for (const std::size_t queues : {1, 2, 4}) {
    suite.run(fmt::format("ordered-{}", queues), [&] { return cases.ordered(queues); });
  }
  for (const std::size_t queues : {1, 2, 4}) {
    suite.run(fmt::format("unordered-{}", queues), [&] { return cases.unordered(queues); });
  }
  if (!suite.device().capabilities().cuda_source) {
    suite.run("submit", [&] { return cases.submit(); });
    return;
  }
  suite.run("sync-kernel", [&] { return cases.sync_kernel(); });
  suite.run("chain-1", [&] { return cases.chain(1); });
  suite.run("chain-8", [&] { return cases.chain(8); });
  suite.run("chain-barriers", [&] { return cases.chain_barriers(); });
  suite.run("mixed", [&] { return cases.mixed(); });

  // These ask how the executor shares a GPU, and one of them takes 1 GiB.
  const auto run_on_gpu = [&](const std::string& name, const std::function<Result()>& measurement) {
    if (suite.device().capabilities().host_memory) {
      suite.run_if_named(name, measurement);
    } else {
      suite.run(name, measurement);
    }
  };
  run_on_gpu("large-kernel", [&] { return cases.large(); });
  run_on_gpu("chain-128", [&] { return cases.wide_chain(128); });
  run_on_gpu("sync-null-p999-dedicated", [&] { return cases.sync_null_dedicated_tail(0.999); });
}

}  // namespace ringlane::bench

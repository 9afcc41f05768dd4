// ringlane-bench dispatch. docs/benchmarks.md describes each case.
#include "dispatch.hpp"

#include <fmt/core.h>

#include <optional>
#include <random>

#include "baselines.hpp"
#include "cold_start.hpp"
#include "neighbours.hpp"
#include "subject.hpp"
#include "wide_workloads.hpp"

namespace ringlane::bench {
namespace {

class DispatchCases {
 public:
  explicit DispatchCases(const Suite& suite)
      : suite_(suite), subject_(suite.device()), baselines_(make_baselines(suite.device())) {}

  [[nodiscard]] const Subject& subject() const { return subject_; }
  [[nodiscard]] Baselines& baselines() const { return *baselines_; }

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
    return compare(measure(dedicated.waiting(), workload, kLatencyEffort), baselines, fraction);
  }

  /// The pauses keep the host from falling into step with the device's polling.
  Result sync_kernel() {
    const auto pause = [random = std::mt19937()]() mutable {
      spin_for(std::uniform_real_distribution(0.0, 20.0)(random));
    };
    return contest(device(), preceded_by(subject_.waiting(), pause),
                   preceded_by(baselines_->waiting(), pause), element_wise_step(device(), 1),
                   kRoundTripEffort);
  }

  Result sync(std::uint32_t blocks) {
    return contest(device(), subject_.waiting(), baselines_->waiting(),
                   element_wise_step(device(), blocks), kRoundTripEffort);
  }

  Result sporadic(const QueueOptions& options) {
    constexpr Effort kEffort{.warm_up_runs = 5, .min_runs = 101, .max_runs = 101, .budget_us = 0};
    const auto pause = [] { spin_for(1000); };
    const Workload workload = element_wise_chain(device(), 1, 1);
    const Samples ringlane =
        measure(preceded_by(subject_.waiting(options), pause), workload, kEffort);
    if (!sporadic_baselines_) {
      sporadic_baselines_ =
          measure_baselines(device(), preceded_by(baselines_->waiting(), pause), workload, kEffort);
    }
    return compare(ringlane, *sporadic_baselines_);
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
    // There are many arrangements, and only the quickest counts.
    constexpr Effort kEach{.warm_up_runs = 0, .min_runs = 3, .max_runs = 21, .budget_us = 20'000};
    const Workload workload = null_kernels(device(), kChainLength);
    const Samples ringlane =
        measure(subject_.queues(queues, {.ordered = false}), workload, kBatchEffort);
    if (!unordered_baselines_) {
      unordered_baselines_ = measure_baselines(device(), baselines_->unordered(), workload, kEach);
    }
    return compare_rates(ringlane, *unordered_baselines_);
  }

  Result chain(std::uint32_t blocks) {
    return in_order(element_wise_chain(device(), kChainLength, blocks), graphs());
  }
  Result chain_barriers() { return in_order(scan_chain(device()), graphs()); }
  Result mixed() { return in_order(mixed_chain(device()), baselines_->replay()); }

  /// One queue, against one stream and any `more` baselines.
  Result in_order(const Workload& workload, const Contenders& more = {}) {
    return contest(device(), subject_.queues(1), baselines_->stream() + more, workload);
  }

  Result read_back() {
    return contest(device(), subject_.reading_back(), baselines_->reading_back(),
                   read_back_chain(device()));
  }

  Result after_chain() {
    return contest(device(), subject_.crossing(), baselines_->crossing(),
                   element_wise_chain(device(), kChainLength / 2, 1));
  }

  /// Small tasks on another queue come just before, so that the executor is awake.
  Result large() {
    const Workload small = element_wise_chain(device(), 32, 1);
    const Workload workload = large_kernel(device());
    const Samples ringlane =
        measure(preceded_by(subject_.waiting(), subject_.waiting().prepare(small.steps)), workload,
                kBatchEffort);
    return compare(ringlane,
                   measure_baselines(device(), baselines_->waiting(), workload, kBatchEffort));
  }

  Result large_arithmetic() {
    const Contenders yardsticks = baselines_->waiting() + Contenders{subject_.waiting()};
    return in_order(large_compute(device(), yardsticks.front()));
  }

 private:
  [[nodiscard]] const Device& device() const { return subject_.device(); }

  Contenders graphs() { return baselines_->replay() + baselines_->overlapped_replay(); }

  // The median and the tails come from the same samples.

  const Samples& null_latency() {
    if (!null_latency_) {
      null_latency_ = measure(subject_.waiting(), null_kernels(device(), 1), kLatencyEffort);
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
  std::optional<std::vector<Samples>> sporadic_baselines_;
};

}  // namespace

void run_dispatch(Suite& suite, [[maybe_unused]] const SweepOptions& sweep) {
  const Device& device = suite.device();
  // Made on first use, since the sweep and cold-start need none of its kernels.
  std::optional<DispatchCases> made;
  const auto cases = [&]() -> DispatchCases& { return made ? *made : made.emplace(suite); };

  suite.run("sync-null", [&] { return cases().sync_null(); });
  suite.run("sync-null-p99", [&] { return cases().sync_null_tail(0.99); });
  suite.run("sync-null-p999", [&] { return cases().sync_null_tail(0.999); });
  for (const std::size_t queues : {1, 2, 4}) {
    suite.run(fmt::format("ordered-{}", queues), [&] { return cases().ordered(queues); });
  }
  for (const std::size_t queues : {1, 2, 4}) {
    suite.run(fmt::format("unordered-{}", queues), [&] { return cases().unordered(queues); });
  }
  if (!device.capabilities().cuda_source) {
    suite.run("submit", [&] { return cases().submit(); });
    return;
  }
  suite.run("sync-kernel", [&] { return cases().sync_kernel(); });
  for (const std::uint32_t blocks : {16, 128, 1024}) {
    suite.run_on_gpu(fmt::format("sync-{}", blocks), [&] { return cases().sync(blocks); });
  }
  suite.run("chain-1", [&] { return cases().chain(1); });
  suite.run("chain-8", [&] { return cases().chain(8); });
  suite.run_on_gpu("chain-128", [&] { return cases().chain(128); });
  suite.run_on_gpu("chain-1024", [&] { return cases().in_order(neighbour_chain(device, 1024)); });
  suite.run("chain-barriers", [&] { return cases().chain_barriers(); });
  suite.run("mixed", [&] { return cases().mixed(); });
  suite.run_on_gpu("varied", [&] { return cases().in_order(varied_chain(device)); });
  suite.run_on_gpu("alternating", [&] { return cases().in_order(alternating_chain(device)); });
  suite.run_on_gpu("read-back", [&] { return cases().read_back(); });
  suite.run("after-chain", [&] { return cases().after_chain(); });
  suite.run("sporadic", [&] { return cases().sporadic({}); });
  suite.run("sporadic-warm", [&] { return cases().sporadic({.keep_warm = true}); });
  suite.run_on_gpu("large-kernel", [&] { return cases().large(); });
  suite.run_on_gpu("large-compute", [&] { return cases().large_arithmetic(); });
  suite.run_if_named("sync-null-p999-dedicated",
                     [&] { return cases().sync_null_dedicated_tail(0.999); });
  suite.run_on_gpu("cold-start", [&] { return cold_start(device); });
#ifdef RINGLANE_BENCH_CUDA
  if (device.info().backend == "cuda") {
    suite.run("foreign-sync", [&] { return foreign_sync(cases().subject(), cases().baselines()); });
    suite.run("beside-gemm", [&] { return beside_gemm(cases().subject()); });
    run_sweep(suite, sweep);
  }
#endif
}

}  // namespace ringlane::bench

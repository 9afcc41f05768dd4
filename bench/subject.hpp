// ringlane's own side of each case, through the public API.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <ringlane/device.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "measure.hpp"

namespace ringlane::bench {

/// A step whose kernel has been looked up. It refers to both.
class BoundStep {
 public:
  BoundStep(const Kernel& kernel, const Step& step)
      : kernel_(&kernel),
        launch_(step.launch),
        arguments_{step.in, step.out, step.n, step.k, step.rounds},
        count_(kernel.info().parameters.size()) {}

  Task submit(const Queue& queue) const {  // NOLINT(modernize-use-nodiscard)
    return queue.submit(*kernel_, launch_, Arguments{arguments_.data(), count_});
  }
  [[nodiscard]] Task submit(const Queue& queue, const TaskOptions& options) const {
    return queue.submit(options, *kernel_, launch_, Arguments{arguments_.data(), count_});
  }
  Node add_to(Graph& graph) const {
    return graph.add(*kernel_, launch_, Arguments{arguments_.data(), count_});
  }

  void set_k(std::uint32_t k) { arguments_[3] = k; }

 private:
  const Kernel* kernel_;
  Launch launch_;
  std::array<Argument, 5> arguments_;
  std::size_t count_;
};

/// A device with kernels loaded. It must outlive its contenders.
class Subject {
 public:
  /// With the kernels of the workloads.
  explicit Subject(const Device& device);
  Subject(Device device, const std::vector<Program>& programs);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] BoundStep bind(const Step& step) const { return {kernels_.at(step.kernel), step}; }

  /// Deals the steps to `count` queues in turn, and waits for the queues.
  [[nodiscard]] Contender queues(std::size_t count, const QueueOptions& options = {}) const;

  /// Submits each step, and waits for its task.
  [[nodiscard]] Contender waiting(const QueueOptions& options = {}) const;

  /// Downloads a word to pageable memory now and then: see kStepsPerReadBack.
  [[nodiscard]] Contender reading_back() const;

  /// Deals the steps to two queues in turn, each with a label and after the one before.
  [[nodiscard]] Contender crossing() const;

  /// Builds a graph and runs it.
  [[nodiscard]] Contender first_run() const;

  /// Runs a graph that was built beforehand.
  [[nodiscard]] Contender replay() const;

  /// Runs a graph that was recorded from a queue beforehand.
  [[nodiscard]] Contender recorded() const;

 private:
  [[nodiscard]] std::vector<BoundStep> bind(const Steps& steps) const;

  Device device_;
  std::map<std::string, Kernel> kernels_;
};

/// Compiles CUDA C++ that includes kernels/common.cuh.
Program compile_kernels(const Device& device, std::string_view source, const std::string& name);

/// Submits a graph and waits for it, on a stopwatch that may have run since before it was built.
Timing run_graph_once(const Queue& queue, const Graph& graph, const Stopwatch& stopwatch = {});

}  // namespace ringlane::bench

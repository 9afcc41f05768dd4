#include "subject.hpp"

#include <memory>
#include <span>
#include <utility>

#include "embedded/bench_common_cuh.hpp"
#include "embedded/bench_null_cl.hpp"
#include "embedded/bench_workloads_cu.hpp"

namespace ringlane::bench {
namespace {

constexpr const char* kName = "ringlane";

/// Shared, because a Runner must be copyable.
std::shared_ptr<Queue> share_queue(const Device& device, const QueueOptions& options = {}) {
  return std::make_shared<Queue>(device.make_queue(options));
}

Graph build_graph(const Device& device, const std::vector<BoundStep>& bound, const Steps& steps) {
  Graph graph = device.make_graph();
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Node node = bound[index].add_to(graph);
    for (const std::uint32_t earlier : steps[index].after) {
      graph.add_edge({earlier}, node);
    }
  }
  return graph;
}

Program compile_workloads(const Device& device) {
  return device.capabilities().cuda_source
             ? compile_kernels(device, embedded::bench_workloads_cu(), "workloads.cu")
             : device.compile(embedded::bench_null_cl(), {.name = "null.cl"});
}

}  // namespace

Program compile_kernels(const Device& device, std::string_view source, const std::string& name) {
  const std::string common(embedded::bench_common_cuh());
  return device.compile(source, {.name = name, .headers = {{"common.cuh", common}}});
}

Timing run_graph_once(const Queue& queue, const Graph& graph, const Stopwatch& stopwatch) {
  const Task task = queue.submit(graph);
  const double submit_us = stopwatch.elapsed_us();
  task.wait(kTimeout);
  return {.submit_us = submit_us, .total_us = stopwatch.elapsed_us()};
}

Subject::Subject(const Device& device) : Subject(device, {compile_workloads(device)}) {}

Subject::Subject(Device device, const std::vector<Program>& programs) : device_(std::move(device)) {
  for (const Program& program : programs) {
    for (const Kernel& kernel : program.kernels()) {
      kernels_.emplace(kernel.info().name, kernel);
    }
  }
}

std::vector<BoundStep> Subject::bind(const Steps& steps) const {
  std::vector<BoundStep> bound;
  bound.reserve(steps.size());
  for (const Step& step : steps) {
    bound.push_back(bind(step));
  }
  return bound;
}

Contender Subject::queues(std::size_t count, const QueueOptions& options) const {
  const auto prepare = [this, count, options](const Steps& steps) -> Runner {
    const auto queues = std::make_shared<std::vector<Queue>>();
    while (queues->size() < count) {
      queues->push_back(device_.make_queue(options));
    }
    return [queues, bound = bind(steps)] {
      const Stopwatch stopwatch;
      auto turn = queues->begin();
      for (const BoundStep& step : bound) {
        step.submit(*turn);
        if (++turn == queues->end()) {
          turn = queues->begin();
        }
      }
      const double submit_us = stopwatch.elapsed_us();
      for (const Queue& queue : *queues) {
        queue.wait(kTimeout);
      }
      return Timing{.submit_us = submit_us, .total_us = stopwatch.elapsed_us()};
    };
  };
  return {kName, prepare, &device_};
}

Contender Subject::waiting(const QueueOptions& options) const {
  const auto prepare = [this, options](const Steps& steps) -> Runner {
    return [queue = share_queue(device_, options), bound = bind(steps)] {
      const Stopwatch stopwatch;
      double submit_us = 0;
      for (const BoundStep& step : bound) {
        const Task task = step.submit(*queue);
        if (&step == &bound.back()) {
          submit_us = stopwatch.elapsed_us();
        }
        task.wait(kTimeout);
      }
      return Timing{.submit_us = submit_us, .total_us = stopwatch.elapsed_us()};
    };
  };
  return {kName, prepare, &device_};
}

Contender Subject::reading_back() const {
  const auto prepare = [this](const Steps& steps) -> Runner {
    return [queue = share_queue(device_), bound = bind(steps), &steps]() mutable {
      const Stopwatch stopwatch;
      std::uint32_t word = 0;
      for (std::size_t index = 0; index < steps.size(); ++index) {
        bound[index].set_k(steps[index].k + word);
        bound[index].submit(*queue);
        if ((index + 1) % kStepsPerReadBack == 0) {
          // It follows the tasks that were given the buffer.
          steps[index].out.download(std::span{&word, 1});
        }
      }
      queue->wait(kTimeout);
      return Timing{.total_us = stopwatch.elapsed_us()};
    };
  };
  return {kName, prepare, &device_};
}

Contender Subject::crossing() const {
  const auto prepare = [this](const Steps& steps) -> Runner {
    const std::array queues{share_queue(device_), share_queue(device_)};
    return [queues, bound = bind(steps)] {
      const Stopwatch stopwatch;
      Task last;
      for (std::size_t index = 0; index < bound.size(); ++index) {
        last = bound[index].submit(*queues[index % 2], {.label = "step", .after = {last}});
      }
      last.wait(kTimeout);
      return Timing{.total_us = stopwatch.elapsed_us()};
    };
  };
  return {kName, prepare, &device_};
}

Contender Subject::first_run() const {
  const auto prepare = [this](const Steps& steps) -> Runner {
    return [this, queue = share_queue(device_), bound = bind(steps), &steps] {
      const Stopwatch stopwatch;
      const Graph graph = build_graph(device_, bound, steps);
      return run_graph_once(*queue, graph, stopwatch);
    };
  };
  return {kName, prepare, &device_};
}

Contender Subject::replay() const {
  const auto prepare = [this](const Steps& steps) -> Runner {
    const auto graph = std::make_shared<Graph>(build_graph(device_, bind(steps), steps));
    return [queue = share_queue(device_), graph] { return run_graph_once(*queue, *graph); };
  };
  return {kName, prepare, &device_};
}

Contender Subject::recorded() const {
  const auto prepare = [this](const Steps& steps) -> Runner {
    const auto queue = share_queue(device_);
    const auto graph = std::make_shared<Graph>(queue->record([&] {
      for (const Step& step : steps) {
        bind(step).submit(*queue);
      }
    }));
    return [queue, graph] { return run_graph_once(*queue, *graph); };
  };
  return {kName, prepare, &device_};
}

}  // namespace ringlane::bench

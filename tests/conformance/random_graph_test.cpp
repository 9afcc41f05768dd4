// Seeded random work, run in every way that the API offers, against running it one step at a time.
#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <utility>

#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

constexpr std::size_t kBuffers = 8;
constexpr std::size_t kHostBuffers = 3;  // The first ones, which host functions can use.
constexpr unsigned kWords = 600;
constexpr std::size_t kSteps = 60;

struct Step {
  enum Kind : std::uint8_t { kernel, host, copy, fill };

  Kind kind = kernel;
  std::size_t in = 0;
  std::size_t out = 0;
  u64 salt = 0;
  unsigned blocks = 1;
  std::vector<std::size_t> needs{};  // The earlier steps that it conflicts with.
};

/// What the kernel `blend` does.
void blend(const u64* in, u64* out, u64 salt) {
  for (unsigned i = 0; i < kWords; ++i) {
    out[i] = out[i] * 31 + in[kWords - 1 - i] + salt;
  }
}

/// A graph of `small` steps, which are one-block kernels alone, is dealt to lanes on a GPU.
std::vector<Step> generate(std::mt19937& engine, bool small) {
  // Copies and fills are rare, because each wipes out the evidence of earlier mistakes.
  constexpr std::array kRareKinds{Step::host, Step::host, Step::copy, Step::fill};
  std::vector<Step> steps(kSteps);
  std::array<std::optional<std::size_t>, kBuffers> writer;
  std::array<std::vector<std::size_t>, kBuffers> readers;
  for (std::size_t i = 0; i < kSteps; ++i) {
    Step& step = steps[i];
    step.kind =
        !small && engine() % 4 == 0 ? kRareKinds[engine() % kRareKinds.size()] : Step::kernel;
    const std::size_t choices = step.kind == Step::host ? kHostBuffers : kBuffers;
    step.in = engine() % choices;
    step.out = (step.in + 1 + engine() % (choices - 1)) % choices;
    step.salt = engine();
    step.blocks = small ? 1 : 1 + engine() % (engine() % 2 == 0 ? 2 : 200);
    step.needs = std::exchange(readers[step.out], {});
    for (const std::size_t buffer : {step.in, step.out}) {
      if (writer[buffer]) {
        step.needs.push_back(*writer[buffer]);
      }
    }
    readers[step.in].push_back(i);
    writer[step.out] = i;
  }
  return steps;
}

class RandomWork : public Conformance {
 protected:
  /// For each seed, calls `run`, which must carry out steps_ `times` times over.
  void for_each_seed(int times, const std::function<void()>& run) {
    for (unsigned seed = 0; seed < sized(8, 300) && !HasFailure(); ++seed) {
      engine_.seed(seed);
      steps_ = generate(engine_, small_);
      std::array<Words, kBuffers> expected;
      for (std::size_t i = 0; i < kBuffers; ++i) {
        expected[i].resize(kWords);
        std::iota(expected[i].begin(), expected[i].end(), i * kWords);
        buffers_[i] = device().upload(std::span{expected[i]},
                                      i < kHostBuffers ? Memory::host : Memory::device);
      }
      run();
      for (int time = 0; time < times; ++time) {
        run_one_by_one(expected);
      }
      for (std::size_t i = 0; i < kBuffers; ++i) {
        EXPECT_TRUE(read_words(buffers_[i]) == expected[i]) << "seed " << seed << ", buffer " << i;
      }
    }
  }

  Task submit(const Queue& queue, const Step& step, const TaskOptions& options) {
    const Buffer& in = buffers_[step.in];
    const Buffer& out = buffers_[step.out];
    switch (step.kind) {
      case Step::kernel:
        return queue.submit(options, blend_, launch_of(step), in, out, kWords, step.salt);
      case Step::host:
        return queue.host(host_function(step), options);
      case Step::copy:
        return queue.copy(out, in, options);
      default:
        return queue.fill(out, step.salt, options);
    }
  }

  Node add(Graph& graph, const Step& step) {
    const Buffer& in = buffers_[step.in];
    const Buffer& out = buffers_[step.out];
    switch (step.kind) {
      case Step::kernel:
        return graph.add(blend_, launch_of(step), in, out, kWords, step.salt);
      case Step::host:
        return graph.add_host(host_function(step));
      case Step::copy:
        return graph.add_copy(out, in);
      default:
        return graph.add_fill(out, step.salt);
    }
  }

  [[nodiscard]] TaskOptions dataflow_of(const Step& step) const {
    return {.reads = {buffers_[step.in]}, .writes = {buffers_[step.out]}};
  }

  /// A signal for about one step in four. Its dependants wait on that instead of on the step.
  std::vector<std::optional<Signal>> choose_signals() {
    std::vector<std::optional<Signal>> signals(kSteps);
    for (auto& signal : signals) {
      if (engine_() % 4 == 0) {
        const SignalHome home = engine_() % 2 == 0 ? SignalHome::host : SignalHome::device;
        signal = device().make_signal({.home = home});
      }
    }
    return signals;
  }

  const Queue& any_queue() { return queues_[engine_() % queues_.size()]; }

  void wait_for_all() const {
    for (const Queue& queue : queues_) {
      queue.wait(kPatience);
    }
  }

  std::mt19937 engine_;
  std::vector<Step> steps_;
  bool small_ = false;

 private:
  void run_one_by_one(std::array<Words, kBuffers>& values) const {
    for (const Step& step : steps_) {
      if (step.kind == Step::copy) {
        values[step.out] = values[step.in];
      } else if (step.kind == Step::fill) {
        values[step.out].assign(kWords, step.salt);
      } else {
        blend(values[step.in].data(), values[step.out].data(), step.salt);
      }
    }
  }

  Launch launch_of(const Step& step) { return shape(step.blocks, 1 + step.salt % 64); }

  [[nodiscard]] std::function<void()> host_function(const Step& step) const {
    return [in = buffers_[step.in], out = buffers_[step.out], salt = step.salt] {
      blend(in.host_span<u64>().data(), out.host_span<u64>().data(), salt);
    };
  }

  const Kernel blend_ = kernel("blend");
  const std::array<Queue, 4> queues_{
      ordered(), unordered(), device().make_queue({.priority = Priority::high}),
      device().make_queue({.ordered = false, .priority = Priority::low})};
  std::array<Buffer, kBuffers> buffers_;
};
RINGLANE_TEST_ON(each_path(), RandomWork);

TEST_P(RandomWork, AsTasksOverSeveralQueues) {
  for_each_seed(1, [&] {
    const auto signals = choose_signals();
    std::vector<Task> tasks;
    for (std::size_t i = 0; i < kSteps; ++i) {
      TaskOptions options;
      for (const std::size_t need : steps_[i].needs) {
        if (signals[need]) {
          options.waits.push_back(signals[need]->at_least(1));
        } else {
          options.after.push_back(tasks[need]);
        }
      }
      if (signals[i]) {
        options.updates.push_back(signals[i]->adding(1));
      }
      tasks.push_back(submit(any_queue(), steps_[i], options));
    }
    wait_for_all();
  });
}

TEST_P(RandomWork, ByDataflow) {
  for_each_seed(1, [&] {
    for (const Step& step : steps_) {
      submit(any_queue(), step, dataflow_of(step));
    }
    wait_for_all();
  });
}

TEST_P(RandomWork, AsAGraphBuiltInAnyOrder) {
  for_each_seed(2, [&] {
    const auto signals = choose_signals();
    std::vector<std::size_t> order(kSteps);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), engine_);
    Graph graph = device().make_graph();
    std::vector<Node> nodes(kSteps);
    for (const std::size_t i : order) {
      nodes[i] = add(graph, steps_[i]);
    }
    for (const std::size_t i : order) {
      for (const std::size_t need : steps_[i].needs) {
        graph.add_edge(signals[need] ? graph.add_wait(signals[need]->equal(1)) : nodes[need],
                       nodes[i]);
      }
      if (signals[i]) {
        graph.add_edge(nodes[i], graph.add_update(signals[i]->adding(1)));
      }
    }
    TaskOptions reset;
    for (const auto& signal : signals) {
      if (signal) {
        reset.updates.push_back(signal->setting(0));
      }
    }
    const Task first = any_queue().submit(graph, reset);
    any_queue().submit(graph, after(first)).wait(kPatience);
  });
}

TEST_P(RandomWork, RecordedAndRepeated) {
  for_each_seed(3, [&] {
    const Queue& queue = any_queue();
    const Graph graph = queue.record([&] {
      for (const Step& step : steps_) {
        submit(queue, step, dataflow_of(step));
      }
    });
    queue.repeat(graph, {.max_rounds = 3}).wait(kPatience);
  });
}

TEST_P(RandomWork, OfOneBlockKernelsRunAndThenRepeated) {
  small_ = true;
  for_each_seed(3, [&] {
    Graph graph = device().make_graph();
    for (const Step& step : steps_) {
      const Node node = add(graph, step);
      for (const std::size_t need : step.needs) {
        graph.add_edge({static_cast<std::uint32_t>(need)}, node);
      }
    }
    any_queue().submit(graph);
    any_queue().repeat(graph, {.max_rounds = 2}).wait(kPatience);
  });
}

}  // namespace
}  // namespace ringlane::test

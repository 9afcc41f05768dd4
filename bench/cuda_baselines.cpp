// CUDA streams and graphs through the driver API, which has the least overhead, and the floor.
#include <fmt/core.h>

#include <array>
#include <atomic>
#include <bit>
#include <stdexcept>
#include <string>
#include <string_view>

#include "baselines.hpp"
#include "cuda_driver.hpp"
#include "embedded/bench_dependent_fatbin.hpp"
#include "embedded/bench_echo_fatbin.hpp"
#include "embedded/bench_workloads_fatbin.hpp"

namespace ringlane::bench {
namespace {

constexpr std::size_t kMaxStreams = 8;

/// A step as the driver wants it.
class Call {
 public:
  Call(CUmodule module, const Step& step)
      : blocks_(static_cast<unsigned>(step.launch.grid.x)),
        threads_(static_cast<unsigned>(step.launch.block.x)),
        in_(step.in.data()),
        out_(step.out.data()),
        n_(step.n),
        k_(step.k),
        rounds_(step.rounds) {
    RINGLANE_CHECK(cuModuleGetFunction, &function_, module, step.kernel.c_str());
  }

  [[nodiscard]] CUdeviceptr out() const { return std::bit_cast<CUdeviceptr>(out_); }

  void launch(CUstream stream, unsigned added_to_k = 0) {
    unsigned k = k_ + added_to_k;
    std::array<void*, 5> parameters{&in_, &out_, &n_, &k, &rounds_};
    RINGLANE_CHECK(cuLaunchKernel, function_, blocks_, 1, 1, threads_, 1, 1, 0, stream,
                   parameters.data(), nullptr);
  }

  /// The kernel may start before the one ahead of it has ended.
  void launch_dependent(CUstream stream) {
    CUlaunchAttribute overlap{};
    overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap.value.programmaticStreamSerializationAllowed = 1;
    auto config = shaped<CUlaunchConfig>();
    config.hStream = stream;
    config.attrs = &overlap;
    config.numAttrs = 1;
    std::array parameters = addresses();
    RINGLANE_CHECK(cuLaunchKernelEx, &config, function_, parameters.data(), nullptr);
  }

  CUgraphNode add_to(CUgraph graph, const std::vector<CUgraphNode>& after) {
    std::array parameters = addresses();
    auto description = shaped<CUDA_KERNEL_NODE_PARAMS>();
    description.func = function_;
    description.kernelParams = parameters.data();
    CUgraphNode node = nullptr;
    RINGLANE_CHECK(cuGraphAddKernelNode, &node, graph, after.empty() ? nullptr : after.data(),
                   after.size(), &description);
    return node;
  }

 private:
  /// The driver reads as many as the kernel has parameters.
  std::array<void*, 5> addresses() { return {&in_, &out_, &n_, &k_, &rounds_}; }

  template <class Description>
  [[nodiscard]] Description shaped() const {
    Description description{};
    description.gridDimX = blocks_;
    description.blockDimX = threads_;
    description.gridDimY = description.gridDimZ = description.blockDimY = description.blockDimZ = 1;
    return description;
  }

  CUfunction function_ = nullptr;
  unsigned blocks_;
  unsigned threads_;
  void* in_;
  void* out_;
  unsigned n_;
  unsigned k_;
  unsigned rounds_;
};

std::vector<Call> calls_of(CUmodule module, const Steps& steps) {
  std::vector<Call> calls;
  calls.reserve(steps.size());
  for (const Step& step : steps) {
    calls.emplace_back(module, step);
  }
  return calls;
}

Runner in_streams(std::vector<Call> calls, std::size_t count) {
  std::vector<Owned<CUstream>> streams;
  while (streams.size() < count) {
    streams.push_back(make_stream());
  }
  return [streams, calls = std::move(calls)]() mutable {
    const Stopwatch stopwatch;
    for (std::size_t index = 0; index < calls.size(); ++index) {
      calls[index].launch(streams[index % streams.size()].get());
    }
    const double submit_us = stopwatch.elapsed_us();
    for (const Owned<CUstream>& stream : streams) {
      RINGLANE_CHECK(cuStreamSynchronize, stream.get());
    }
    return Timing{.submit_us = submit_us, .total_us = stopwatch.elapsed_us()};
  };
}

Runner waiting_for_each(std::vector<Call> calls) {
  return [stream = make_stream(), calls = std::move(calls)]() mutable {
    const Stopwatch stopwatch;
    double submit_us = 0;
    for (Call& call : calls) {
      call.launch(stream.get());
      if (&call == &calls.back()) {
        submit_us = stopwatch.elapsed_us();
      }
      RINGLANE_CHECK(cuStreamSynchronize, stream.get());
    }
    return Timing{.submit_us = submit_us, .total_us = stopwatch.elapsed_us()};
  };
}

Runner reading_back_words(std::vector<Call> calls) {
  return [stream = make_stream(), calls = std::move(calls)]() mutable {
    const Stopwatch stopwatch;
    unsigned word = 0;
    for (std::size_t index = 0; index < calls.size(); ++index) {
      calls[index].launch(stream.get(), word);
      if ((index + 1) % kStepsPerReadBack == 0) {
        RINGLANE_CHECK(cuMemcpyDtoHAsync, &word, calls[index].out(), sizeof word, stream.get());
        RINGLANE_CHECK(cuStreamSynchronize, stream.get());
      }
    }
    RINGLANE_CHECK(cuStreamSynchronize, stream.get());
    return Timing{.total_us = stopwatch.elapsed_us()};
  };
}

/// A wait refers to the event's latest record, so one event serves all the steps.
Runner across_two_streams(std::vector<Call> calls) {
  CUevent handle = nullptr;
  RINGLANE_CHECK(cuEventCreate, &handle, CU_EVENT_DISABLE_TIMING);
  const Owned<CUevent> event(handle, RINGLANE_CU(cuEventDestroy));
  const std::array streams{make_stream(), make_stream()};
  return [event, streams, calls = std::move(calls)]() mutable {
    const Stopwatch stopwatch;
    CUstream stream = nullptr;
    for (std::size_t index = 0; index < calls.size(); ++index) {
      stream = streams[index % 2].get();
      if (index != 0) {
        RINGLANE_CHECK(cuStreamWaitEvent, stream, event.get(), 0);
      }
      calls[index].launch(stream);
      RINGLANE_CHECK(cuEventRecord, event.get(), stream);
    }
    RINGLANE_CHECK(cuStreamSynchronize, stream);
    return Timing{.total_us = stopwatch.elapsed_us()};
  };
}

Owned<CUgraph> build_graph(std::vector<Call>& calls, const Steps& steps) {
  CUgraph graph = nullptr;
  RINGLANE_CHECK(cuGraphCreate, &graph, 0);
  Owned<CUgraph> owned(graph, RINGLANE_CU(cuGraphDestroy));
  std::vector<CUgraphNode> nodes(steps.size());
  std::vector<CUgraphNode> after;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    after.clear();
    for (const std::uint32_t earlier : steps[index].after) {
      after.push_back(nodes[earlier]);
    }
    nodes[index] = calls[index].add_to(graph, after);
  }
  return owned;
}

Owned<CUgraph> capture_dependent_chain(std::vector<Call> calls) {
  const Owned<CUstream> stream = make_stream();
  RINGLANE_CHECK(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
  for (Call& call : calls) {
    call.launch_dependent(stream.get());
  }
  CUgraph graph = nullptr;
  RINGLANE_CHECK(cuStreamEndCapture, stream.get(), &graph);
  return {graph, RINGLANE_CU(cuGraphDestroy)};
}

Owned<CUgraphExec> instantiate(const Owned<CUgraph>& graph) {
  CUgraphExec executable = nullptr;
  RINGLANE_CHECK(cuGraphInstantiateWithFlags, &executable, graph.get(), 0);
  return {executable, RINGLANE_CU(cuGraphExecDestroy)};
}

Timing launch_graph(CUgraphExec executable, CUstream stream, const Stopwatch& stopwatch = {}) {
  RINGLANE_CHECK(cuGraphLaunch, executable, stream);
  const double submit_us = stopwatch.elapsed_us();
  RINGLANE_CHECK(cuStreamSynchronize, stream);
  return {.submit_us = submit_us, .total_us = stopwatch.elapsed_us()};
}

Runner replaying(const Owned<CUgraph>& graph) {
  const Owned<CUstream> stream = make_stream();
  const Owned<CUgraphExec> executable = instantiate(graph);
  RINGLANE_CHECK(cuGraphUpload, executable.get(), stream.get());
  RINGLANE_CHECK(cuStreamSynchronize, stream.get());
  return [stream, executable] { return launch_graph(executable.get(), stream.get()); };
}

/// The host's end of kernels/echo.cu, which runs for as long as this object lives.
class Echo {
 public:
  explicit Echo(const Device& device)
      : memory_(device.allocate(2 * kWordsApart * sizeof(unsigned), Memory::host)),
        ping_(memory_.host_span<unsigned>()[0]),
        pong_(memory_.host_span<unsigned>()[kWordsApart]) {
    ping_.store(0);
    pong_.store(0);
    wait_until_parked(device);
    CUfunction function = nullptr;
    RINGLANE_CHECK(cuModuleGetFunction, &function, module_.get(), "echo");
    auto* ping = static_cast<unsigned*>(memory_.data());
    auto* pong = ping + kWordsApart;
    unsigned stop = kStop;
    std::array<void*, 3> parameters{&ping, &pong, &stop};
    RINGLANE_CHECK(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, stream_.get(), parameters.data(),
                   nullptr);
  }
  Echo(const Echo&) = delete;
  Echo& operator=(const Echo&) = delete;

  ~Echo() {
    ping_.store(kStop);
    RINGLANE_CU(cuStreamSynchronize)(stream_.get());
  }

  /// Only the host writes ping, and only the kernel pong. They publish nothing, so both are
  /// relaxed.
  Timing round_trip() {
    constexpr unsigned kSpinsBetweenClockReads = 1U << 20;
    constexpr std::chrono::duration<double, std::micro> kLimit = kTimeout;
    const Stopwatch stopwatch;
    ping_.store(++sent_, std::memory_order_relaxed);
    for (unsigned spins = 1; pong_.load(std::memory_order_relaxed) != sent_; ++spins) {
      if (spins % kSpinsBetweenClockReads == 0) {
        require(stopwatch.elapsed_us() < kLimit.count(), "the echo kernel does not answer");
      }
    }
    return {.total_us = stopwatch.elapsed_us()};
  }

 private:
  static constexpr std::size_t kWordsApart = 64;  // Beyond the reach of a cache line's prefetch.
  static constexpr unsigned kStop = ~0U;

  Owned<CUmodule> module_ = load_module(embedded::bench_echo_fatbin());
  Owned<CUstream> stream_ = make_stream();
  Buffer memory_;
  std::atomic_ref<unsigned> ping_;
  std::atomic_ref<unsigned> pong_;
  unsigned sent_ = 0;
};

class CudaBaselines final : public Baselines {
 public:
  CudaBaselines(const Device& device, std::string_view fatbin) : device_(device) {
    const CUdevice handle = driver_device(device);
    context_ = enter_primary_context(handle);
    module_ = load_module(fatbin);

    constexpr int kHopper = 9;  // The first with programmatic dependent launch.
    int major = 0;
    RINGLANE_CHECK(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                   handle);
    if (major >= kHopper) {
      dependent_module_ = load_module(embedded::bench_dependent_fatbin());
    }
  }

  Contenders ordered(std::size_t count) override {
    const auto prepare = [this, count](const Steps& steps) {
      return in_streams(calls(steps), count);
    };
    return {{"cuda-stream", prepare}};
  }

  Contenders unordered() override {
    Contenders all;
    for (std::size_t count = 1; count <= kMaxStreams; ++count) {
      all.push_back(ordered(count).front());
    }
    return all;
  }

  Contenders stream() override { return ordered(1); }

  Contenders waiting() override { return in_stream(waiting_for_each); }
  Contenders reading_back() override { return in_stream(reading_back_words); }
  Contenders crossing() override { return in_stream(across_two_streams); }

  Contenders first_run() override {
    const auto prepare = [this](const Steps& steps) -> Runner {
      return [&steps, nodes = calls(steps), queue = make_stream()]() mutable {
        const Stopwatch stopwatch;
        const Owned<CUgraph> graph = build_graph(nodes, steps);
        const Owned<CUgraphExec> executable = instantiate(graph);
        return launch_graph(executable.get(), queue.get(), stopwatch);
      };
    };
    return {{"cuda-graph", prepare}};
  }

  Contenders replay() override {
    const auto prepare = [this](const Steps& steps) {
      std::vector<Call> nodes = calls(steps);
      return replaying(build_graph(nodes, steps));
    };
    return {{"cuda-graph", prepare}};
  }

  Contenders overlapped_replay() override {
    if (!dependent_module_) {
      return {};
    }
    const auto prepare = [this](const Steps& steps) {
      return replaying(capture_dependent_chain(calls_of(dependent_module_.get(), steps)));
    };
    return {{"cuda-graph-pdl", prepare}};
  }

  std::function<Runner()> floor() override {
    return [this]() -> Runner {
      return [echo = std::make_shared<Echo>(device_)] { return echo->round_trip(); };
    };
  }

 private:
  [[nodiscard]] Contenders in_stream(Runner (*habit)(std::vector<Call>)) const {
    return {{"cuda-stream", [this, habit](const Steps& steps) { return habit(calls(steps)); }}};
  }

  [[nodiscard]] std::vector<Call> calls(const Steps& steps) const {
    return calls_of(module_.get(), steps);
  }

  Device device_;
  Owned<CUcontext> context_;
  Owned<CUmodule> module_;
  Owned<CUmodule> dependent_module_;
};

}  // namespace

std::unique_ptr<Baselines> make_cuda_baselines(const Device& device) {
  return make_cuda_baselines(device, embedded::bench_workloads_fatbin());
}

std::unique_ptr<Baselines> make_cuda_baselines(const Device& device, std::string_view fatbin) {
  return std::make_unique<CudaBaselines>(device, fatbin);
}

}  // namespace ringlane::bench

// Threads, streams, events, host callbacks and graphs: what orders work.
#include <atomic>
#include <deque>
#include <thread>

#include "features.cuh"

__global__ void spin(unsigned long long time_ns) {
  const unsigned long long end_ns = device_time_ns() + time_ns;
  while (device_time_ns() < end_ns) {
  }
}

namespace {

using namespace std::chrono_literals;

/// A kernel that runs until the host lets it end. Meanwhile, a kernel's first launch would wait.
class Gate {
 public:
  void close(cudaStream_t stream) {
    await_one<<<1, 1, 0, stream>>>(words_);
    CHECK(cudaGetLastError());
  }

  void open(cudaStream_t stream) {
    words_.on_host() = 1;
    CHECK(cudaStreamSynchronize(stream));
    const bool gave_up = words_[1] != 0;
    EXPECT(!gave_up);
  }

 private:
  Words words_{Words::mapped, 2};
};

/// Of a query. The runtime may keep "not ready" as the last error, so that is cleared.
bool is_ready(cudaError_t answer) {
  if (answer == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  CHECK(answer);
  return true;
}

void threads() {
  on_threads(4, [](int number) {
    const Stream stream;
    Chain chain(1U << (2 * number));
    chain.exercise(stream);
    chain.verify(stream);
  });

  const Stream shared;
  Chain chain;
  const Words count(Words::device);
  on_threads(4, [&](int) {
    for (int launch = 0; launch < 500; ++launch) {
      add_to_word<<<1, 1, 0, shared>>>(count, 1);
    }
  });
  chain.run_with(shared, count, 2000);
  // Each thread ends with its launches pending, and the next goes on from them.
  for (unsigned turn = 0; turn < 20; ++turn) {
    on_threads(1, [&](int) { chain.run(shared, 1 + 5 * turn); });
  }
  chain.verify(shared);
}
const Case kThreadsCase("threads", threads);

void streams() {
  const std::deque<Stream> all(40);
  const Event event;
  Chain chain;
  chain.exercise(all[0]);
  for (unsigned turn = 0; turn < 8 * all.size(); ++turn) {
    const Stream& next = all[(turn + 1) % all.size()];
    event.order(all[turn % all.size()], next);
    chain.run(next, turn % 7);
  }
  // A stream that is destroyed still runs its work.
  for (unsigned turn = 0; turn < 20; ++turn) {
    const Stream brief;
    event.order(all[0], brief);
    chain.run(brief, 50);
    event.order(brief, all[0]);
  }
  CHECK(cudaDeviceSynchronize());
  chain.verify(all[1]);
}
const Case kStreams("streams", streams);

/// A kernel waits for one that is launched later, in another stream.
void concurrent_kernels() {
  const Stream consumer;
  const Stream producer;
  Chain chain;
  const Words words(Words::device, 2);
  add_to_word<<<1, 1, 0, consumer>>>(words, 0);  // Loads it before a kernel waits.
  CHECK(cudaStreamSynchronize(consumer));
  chain.exercise(producer);
  for (int round = 0; round < 20; ++round) {
    CHECK(cudaMemsetAsync(words, 0, sizeof(unsigned), consumer));
    CHECK(cudaDeviceSynchronize());
    await_one<<<1, 1, 0, consumer>>>(words);
    chain.run(producer, 50);
    add_to_word<<<1, 1, 0, producer>>>(words, 1);
    CHECK(cudaDeviceSynchronize());
  }
  chain.run_with(producer, words + 1, 0);
  chain.verify(producer);
}
const Case kConcurrentKernels("concurrent-kernels", concurrent_kernels);

void legacy_stream() {
  const Stream first(cudaStreamDefault);
  const Stream second(cudaStreamDefault);
  Chain chain;
  chain.exercise(nullptr);
  for (unsigned turn = 0; turn < 100; ++turn) {
    chain.run(first, turn % 9);
    chain.run(turn % 2 == 0 ? nullptr : cudaStreamLegacy, 1 + turn % 4);
    chain.run(second, 1 + turn % 3);
    unsigned word = 0;
    CHECK(cudaMemcpy(&word, chain.latest(), sizeof word, cudaMemcpyDeviceToHost));
    EXPECT(word == chain.expected());
  }

  // It does not wait for a non-blocking stream.
  const Stream apart;
  Gate gate;
  gate.close(apart);
  chain.exercise(nullptr);
  chain.verify(nullptr);
  gate.open(apart);
}
const Case kLegacyStream("legacy-stream", legacy_stream);

void priorities() {
  int least = 0;
  int greatest = 0;
  CHECK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  observe("range", std::to_string(least) + " to " + std::to_string(greatest));
  const Stream low(cudaStreamNonBlocking, least);
  const Stream high(cudaStreamNonBlocking, greatest);
  const Event event;
  Chain chain;
  Chain background(512);
  chain.exercise(high);
  for (unsigned turn = 0; turn < 100; ++turn) {
    background.run(low, 5);
    event.order(high, low);
    chain.run(low, turn % 5);
    event.order(low, high);
    chain.run(high, 5);
  }
  int priority = 0;
  CHECK(cudaStreamGetPriority(high, &priority));
  EXPECT(priority == greatest);
  chain.verify(high);
  background.verify(low);
}
const Case kPriorities("priorities", priorities);

void events() {
  const Stream stream;
  const Event event;
  const Event blocking(cudaEventBlockingSync | cudaEventDisableTiming);
  const Words seen(Words::mapped);
  Chain chain;
  chain.exercise(stream);
  for (unsigned round = 0; round < 150; ++round) {
    chain.run(stream, round % 11);
    copy_word<<<1, 1, 0, stream>>>(seen, chain.latest());
    const unsigned expected = chain.expected();
    const cudaEvent_t recorded = round % 3 == 0 ? cudaEvent_t{blocking} : cudaEvent_t{event};
    CHECK(cudaEventRecord(recorded, stream));
    chain.run(stream, round % 4);
    if (round % 3 == 2) {
      EXPECT(eventually([&] { return is_ready(cudaEventQuery(recorded)); }));
    } else {
      CHECK(cudaEventSynchronize(recorded));
    }
    EXPECT(seen.on_host() == expected);
  }

  // An event stands for the work before it, and for no more.
  Gate gate;
  CHECK(cudaEventRecord(blocking, stream));
  gate.close(stream);
  chain.run(stream, 100);
  CHECK(cudaEventRecord(event, stream));
  CHECK(cudaEventSynchronize(blocking));
  EXPECT(!is_ready(cudaEventQuery(event)));
  EXPECT(!is_ready(cudaStreamQuery(stream)));
  gate.open(stream);
  CHECK(cudaEventQuery(event));
  CHECK(cudaStreamQuery(stream));
  chain.verify(stream);
}
const Case kEvents("events", events);

/// Only bounds that hold however busy the machine is.
void elapsed_times() {
  const Stream stream;
  const Event start(cudaEventDefault);
  const Event end(cudaEventDefault);
  Chain chain;
  const auto time_ms = [&](const std::function<void()>& work) {
    chain.exercise(stream);
    const auto before = std::chrono::steady_clock::now();
    CHECK(cudaEventRecord(start, stream));
    work();
    CHECK(cudaEventRecord(end, stream));
    chain.run(stream, 10);
    CHECK(cudaEventSynchronize(end));
    const std::chrono::duration<float, std::milli> on_host =
        std::chrono::steady_clock::now() - before;
    float on_device_ms = 0;
    CHECK(cudaEventElapsedTime(&on_device_ms, start, end));
    EXPECT(on_device_ms <= 1.01F * on_host.count() + 0.01F);
    return on_device_ms;
  };
  EXPECT(time_ms([&] { chain.run(stream, 1000); }) > 0.05F);
  EXPECT(time_ms([&] {
           for (int launch = 0; launch < 100; ++launch) {
             spin<<<1, 1, 0, stream>>>(20'000);
           }
         }) > 1.8F);
  // The host's time between two records counts, once the first has happened.
  EXPECT(time_ms([&] {
           CHECK(cudaEventSynchronize(start));
           std::this_thread::sleep_for(5ms);
         }) > 4.9F);

  float unused = 0;
  const Event untimed;
  CHECK(cudaEventRecord(untimed, stream));
  CHECK(cudaEventSynchronize(untimed));
  expect_error("an event without timing", cudaEventElapsedTime(&unused, start, untimed));
  Gate gate;
  gate.close(stream);
  CHECK(cudaEventRecord(end, stream));
  expect_error("an event that is pending", cudaEventElapsedTime(&unused, start, end));
  gate.open(stream);
  chain.verify(stream);
}
const Case kElapsedTimes("elapsed-times", elapsed_times);

void host_callbacks() {
  const Stream stream;
  Chain chain;
  chain.exercise(stream);
  std::atomic<int> calls = 0;
  const auto count = [](void* counter) { ++*static_cast<std::atomic<int>*>(counter); };
  for (int round = 1; round <= 20; ++round) {
    chain.run(stream, 50);
    CHECK(cudaLaunchHostFunc(stream, count, &calls));
    CHECK(cudaStreamSynchronize(stream));
    EXPECT(calls == round);
  }

  // A callback sees the kernel before it, and the kernel after it sees the callback.
  const Words word(Words::mapped);
  const auto increment = [](void* place) { ++*static_cast<unsigned*>(place); };
  const auto old_increment = [](cudaStream_t, cudaError_t, void* place) {
    ++*static_cast<unsigned*>(place);
  };
  for (unsigned round = 0; round < 60; ++round) {
    chain.run(stream, round % 13);
    copy_word<<<1, 1, 0, stream>>>(word, chain.latest());
    CHECK(round % 2 == 0 ? cudaLaunchHostFunc(stream, increment, word)
                         : cudaStreamAddCallback(stream, old_increment, word, 0));
    chain.run_with(stream, word, chain.expected() + 1);
  }
  chain.verify(stream);
}
const Case kHostCallbacks("host-callbacks", host_callbacks);

void graphs() {
  const Stream stream;
  Chain chain;
  chain.exercise(stream);
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t node = nullptr;
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphCreate(&graph, 0));
  for (unsigned round = 0; round < 200; ++round) {
    Chain::Arguments arguments = chain.next();
    std::array pointers = arguments.pointers();
    cudaKernelNodeParams parameters{};
    parameters.func = reinterpret_cast<void*>(step);
    parameters.gridDim = dim3(chain.blocks());
    parameters.blockDim = dim3(kThreads);
    parameters.kernelParams = pointers.data();
    if (round == 0) {
      CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
      CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    } else {
      CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
    }
    CHECK(cudaGraphLaunch(executable, stream));
    chain.run(stream, round % 10);
  }
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));
  chain.verify(stream);
}
const Case kGraphs("graphs", graphs);

void captures() {
  constexpr unsigned kCaptured = 600;
  const Stream stream;
  const Stream branch;
  const Stream elsewhere;
  const Event fork;
  const Event join;
  Chain chain;
  Chain uncaptured;
  uncaptured.exercise(elsewhere);
  chain.exercise(stream);

  // The graph holds exactly the launches between these two calls, in the streams that joined.
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  fork.order(stream, branch);
  for (unsigned k = 0; k < kCaptured; ++k) {
    if (k == kCaptured / 2) {
      join.order(branch, stream);
      on_threads(1, [&](int) { uncaptured.run(elsewhere, 1000); });
      std::this_thread::sleep_for(2ms);
    }
    const cudaStream_t turn = k < kCaptured / 2 ? cudaStream_t{branch} : cudaStream_t{stream};
    const Chain::Arguments arguments = chain.swap_halves(k);
    step<<<chain.blocks(), kThreads, 0, turn>>>(arguments.in, arguments.out, arguments.n, k);
  }
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph));
  std::size_t nodes = 0;
  CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
  EXPECT(nodes == kCaptured);
  chain.verify(stream);

  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  for (unsigned round = 0; round < 10; ++round) {
    chain.run(stream, 20 * round);  // An even number, so that the graph finds its input.
    CHECK(cudaGraphLaunch(executable, stream));
    for (unsigned k = 0; k < kCaptured; ++k) {
      chain.account_for(k);
    }
  }
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));

  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  expect_error("a wait in a capture", cudaStreamSynchronize(stream));
  expect_error("the end of that capture", cudaStreamEndCapture(stream, &graph));
  chain.exercise(stream);
  chain.verify(stream);
  uncaptured.verify(elsewhere);
}
const Case kCaptures("captures", captures);

void gpus() {
  int count = 0;
  CHECK(cudaGetDeviceCount(&count));
  observe("GPUs", std::to_string(count));
  std::deque<Chain> chains;
  for (int gpu = 0; gpu < count; ++gpu) {
    CHECK(cudaSetDevice(gpu));
    chains.emplace_back().exercise(nullptr);
  }
  for (int turn = 0; turn < 200; ++turn) {
    CHECK(cudaSetDevice(turn % count));
    chains[turn % count].run(nullptr, turn % 9);
  }
  for (int gpu = count - 1; gpu >= 0; --gpu) {
    CHECK(cudaSetDevice(gpu));
    chains[gpu].verify(nullptr);
  }
}
const Case kGpus("gpus", gpus);

}  // namespace

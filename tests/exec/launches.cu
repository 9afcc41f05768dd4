// The forms of a launch, good and bad, and what a kernel may do.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "features.cuh"

struct Table {
  unsigned values[1000];
};

/// Adds up a number that differs for every thread of the grid.
__global__ void sum_places(unsigned* sum) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  atomicAdd(sum, block * blockDim.x * blockDim.y * blockDim.z + thread);
}

__global__ void pick(unsigned* word, const Table table, unsigned index) {
  *word = table.values[index];
}

__global__ void measure_shared(unsigned* size_bytes) {
  extern __shared__ unsigned shared[];
  unsigned given = 0;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(given));
  volatile unsigned& last = shared[given / sizeof(unsigned) - 1];
  last = given;
  *size_bytes = last;
}

__global__ void measure_cluster([[maybe_unused]] unsigned* blocks) {
#if __CUDA_ARCH__ >= 900
  unsigned given = 0;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(given));
  *blocks = given;
#endif
}

__global__ void dependent_step(const unsigned* in, unsigned* out, unsigned n, unsigned k) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
  take_step(in, out, n, k);
}

/// A barrier for the whole grid. words[1] counts the blocks that got through it.
__global__ void meet(unsigned* words) {
  if (threadIdx.x == 0) {
    atomicAdd(words, 1);
    atomicAdd(words + 1, await_word(words, gridDim.x) ? 1 : 0);
  }
  __syncthreads();
}

__global__ void __launch_bounds__(64) narrow() {}

__global__ void say(const unsigned* word) { printf("device %u\n", *word); }

namespace {

template <class... Parameters, class... Args>
void launch_with(cudaLaunchAttribute attribute, cudaStream_t stream, unsigned blocks,
                 void (*kernel)(Parameters...), Args... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(kThreads);
  config.stream = stream;
  config.attrs = &attribute;
  config.numAttrs = 1;
  CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

cudaLaunchAttribute attribute_for(cudaLaunchAttributeID id) {
  cudaLaunchAttribute attribute{};
  attribute.id = id;
  return attribute;
}

unsigned blocks_that_fit_together() {
  int each = 0;
  CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, meet, kThreads, 0));
  return each * device_attribute(cudaDevAttrMultiProcessorCount);
}

void launch_shapes() {
  const Stream stream;
  const Words word(Words::device);
  Chain chain;
  const int most_shared = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  CHECK(cudaFuncSetAttribute(measure_shared, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             most_shared));
  chain.exercise(stream);
  Table table{};
  for (unsigned round = 0; round < 200; ++round) {
    const dim3 grid(1 + round % 5, 1 + round % 3, 1 + round % 2);
    const dim3 block(1 + round % 37, 1 + round % 4, 1 + round % 3);
    const unsigned threads = grid.x * grid.y * grid.z * block.x * block.y * block.z;
    CHECK(cudaMemsetAsync(word, 0, sizeof(unsigned), stream));
    sum_places<<<grid, block, 0, stream>>>(word);
    chain.run_with(stream, word, threads * (threads - 1) / 2);

    const unsigned shared_bytes = round % 10 == 0 ? most_shared : 64 * round;
    measure_shared<<<1, 1, shared_bytes, stream>>>(word);
    chain.run_with(stream, word, shared_bytes);

    // A launch copies its arguments, so the next round may change them.
    std::iota(std::begin(table.values), std::end(table.values), round);
    pick<<<1, 1, 0, stream>>>(word, table, 999 - 3 * round);
    chain.run_with(stream, word, 999 - 2 * round);
  }
  chain.verify(stream);
}
const Case kLaunchShapes("launch-shapes", launch_shapes);

void launch_attributes() {
  const bool hopper = device_attribute(cudaDevAttrComputeCapabilityMajor) >= 9;
  const Stream stream;
  const Words word(Words::device);
  Chain chain;
  cudaLaunchAttribute priority = attribute_for(cudaLaunchAttributePriority);
  CHECK(cudaDeviceGetStreamPriorityRange(nullptr, &priority.val.priority));
  cudaLaunchAttribute overlap = attribute_for(cudaLaunchAttributeProgrammaticStreamSerialization);
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchAttribute cluster = attribute_for(cudaLaunchAttributeClusterDimension);
  const auto step_with = [&](const cudaLaunchAttribute& attribute, decltype(&step) kernel) {
    const Chain::Arguments next = chain.next();
    launch_with(attribute, stream, chain.blocks(), kernel, next.in, next.out, next.n, next.k);
  };

  chain.exercise(stream);
  for (unsigned round = 0; round < 200; ++round) {
    chain.run(stream, round % 6);
    step_with(priority, step);
    if (hopper) {
      step_with(overlap, dependent_step);
      step_with(overlap, dependent_step);
      const unsigned blocks = 1U << (round % 4);
      cluster.val.clusterDim = {blocks, 1, 1};
      step_with(cluster, step);
      launch_with(cluster, stream, 8, measure_cluster, static_cast<unsigned*>(word));
      chain.run_with(stream, word, blocks);
    }
  }
  chain.verify(stream);
}
const Case kLaunchAttributes("launch-attributes", launch_attributes);

/// Blocks that wait for each other: in a launch that fills the GPU, and in a small, plain one.
void grid_barriers() {
  const Stream stream;
  const Words words(Words::device, 2);
  Chain chain;
  const unsigned most = blocks_that_fit_together();
  cudaLaunchAttribute cooperative = attribute_for(cudaLaunchAttributeCooperative);
  cooperative.val.cooperative = 1;
  chain.exercise(stream);
  for (unsigned round = 0; round < 150; ++round) {
    chain.run(stream, round % 8);
    CHECK(cudaMemsetAsync(words, 0, 2 * sizeof(unsigned), stream));
    unsigned* argument = words;
    void* pointer = &argument;
    const unsigned blocks = round % 10 < 2 ? most : 2 + round % 31;
    if (round % 10 == 0) {
      CHECK(cudaLaunchCooperativeKernel(meet, blocks, kThreads, &pointer, 0, stream));
    } else if (round % 10 == 1) {
      launch_with(cooperative, stream, blocks, meet, argument);
    } else {
      meet<<<blocks, kThreads, 0, stream>>>(words);
    }
    chain.run_with(stream, words + 1, blocks);
  }
  chain.verify(stream);
}
const Case kGridBarriers("grid-barriers", grid_barriers);

/// Each error comes from the very call, and the work around it is unharmed.
void bad_launches() {
  const Stream stream;
  const Words words(Words::device, 2);
  Chain chain;
  const auto try_step = [&](const char* what, dim3 grid, dim3 block, std::size_t shared_bytes) {
    chain.exercise(stream);
    step<<<grid, block, shared_bytes, stream>>>(nullptr, nullptr, 0, 0);
    EXPECT(cudaPeekAtLastError() != cudaSuccess);
    expect_error(what, cudaGetLastError());
  };
  try_step("no blocks", 0, kThreads, 0);
  try_step("no threads", 8, 0, 0);
  try_step("1,025 threads", 8, 1025, 0);
  try_step("32 x 33 threads", 8, dim3(32, 33), 0);
  try_step("65 threads deep", 8, dim3(1, 1, 65), 0);
  try_step("65,536 blocks high", dim3(1, 65'536), kThreads, 0);
  try_step("more shared memory than was asked for", 8, kThreads, 49 << 10);

  for (int launch = 0; launch < 500; ++launch) {
    narrow<<<1, 64, 0, stream>>>();
  }
  expect_error("more threads than its bound", cudaLaunchKernel(narrow, 1, 65, nullptr, 0, stream));
  chain.run(stream, 100);
  expect_error("no kernel",
               cudaLaunchKernel(static_cast<const void*>(nullptr), 1, 1, nullptr, 0, stream));
  chain.run(stream, 100);
  unsigned* argument = words;
  void* pointer = &argument;
  expect_error("too many blocks together",
               cudaLaunchCooperativeKernel(meet, blocks_that_fit_together() + 1, kThreads, &pointer,
                                           0, stream));
  chain.run(stream, 100);
  expect_error("a fill of null", cudaMemsetAsync(nullptr, 0, 4, stream));
  chain.run(stream, 100);
  expect_error("a copy to null",
               cudaMemcpyAsync(nullptr, &argument, 4, cudaMemcpyHostToDevice, stream));
  chain.run(stream, 100);
  expect_error("a copy from null", cudaMemcpy(words, nullptr, 4, cudaMemcpyHostToDevice));
  chain.exercise(stream);
  chain.verify(stream);
}
const Case kBadLaunches("bad-launches", bad_launches);

/// A kernel's lines come out, in order, by the time that a wait returns.
void device_printf() {
  std::FILE* const file = std::tmpfile();
  EXPECT(file != nullptr);
  const int usual_output = dup(STDOUT_FILENO);
  dup2(fileno(file), STDOUT_FILENO);

  Chain chain;
  std::string expected;
  chain.exercise(nullptr);
  for (unsigned round = 0; round < 30; ++round) {
    for (unsigned line = 0; line <= round % 3; ++line) {
      chain.run(nullptr, round);
      say<<<1, 1>>>(chain.latest());
      expected += "device " + std::to_string(chain.expected()) + "\n";
    }
    CHECK(cudaDeviceSynchronize());
    std::printf("host\n");
    expected += "host\n";
  }
  std::fflush(stdout);
  dup2(usual_output, STDOUT_FILENO);
  close(usual_output);

  std::string printed(expected.size() + 1, '\0');
  std::rewind(file);
  printed.resize(std::fread(printed.data(), 1, printed.size(), file));
  std::fclose(file);
  EXPECT(printed == expected);
}
const Case kPrintf("printf", device_printf);

void launch_a_fault(const Chain& chain) {
  step<<<chain.blocks(), kThreads>>>(nullptr, chain.latest(), kThreads, 0);
}

/// What came before a fault has run, what came after has not, and the error stays.
void fault() {
  // Never destroyed, since every call fails after a fault.
  Chain& chain = *new Chain;
  const Words& words = *new Words(Words::mapped, 2);
  chain.exercise(nullptr);
  copy_word<<<1, 1>>>(words, chain.latest());
  launch_a_fault(chain);
  copy_word<<<1, 1>>>(words + 1, chain.latest());
  const cudaError_t result = cudaDeviceSynchronize();
  EXPECT(result == cudaErrorIllegalAddress);
  EXPECT(words[0] == chain.expected());
  EXPECT(words[1] == 0);

  cudaGetLastError();
  launch_a_fault(chain);
  expect_error("a launch", cudaGetLastError());
  unsigned word = 0;
  expect_error("a copy", cudaMemcpy(&word, chain.latest(), sizeof word, cudaMemcpyDeviceToHost));
  expect_error("a query", cudaStreamQuery(nullptr));
  expect_error("another wait", cudaDeviceSynchronize());
}
const Case kFault("fault", fault, Case::Process::own);

/// The program's last call is the wait that would report the fault. The process must fail.
void fatal_fault() {
  Chain& chain = *new Chain;
  chain.exercise(nullptr);
  launch_a_fault(chain);
  std::exit(cudaDeviceSynchronize() == cudaSuccess ? 0 : 3);
}
const Case kFatalFault("fatal-fault", fatal_fault, Case::Process::own);

}  // namespace

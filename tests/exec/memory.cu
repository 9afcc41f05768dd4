// Copies, fills and variables, and memory that the host reads with no CUDA call.
#include <algorithm>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "features.cuh"

__constant__ unsigned in_constant;
__device__ unsigned in_global;

__global__ void add_variables(unsigned* sum) { *sum = in_constant + in_global++; }

namespace {

/// Random small copies and fills of pageable memory, at any alignment, against a model.
void copies() {
  constexpr std::size_t kHalfBytes = 20'000;
  const Stream stream(cudaStreamDefault);
  const Words words(Words::device, 2 * kHalfBytes / sizeof(unsigned));
  char* const device = reinterpret_cast<char*>(static_cast<unsigned*>(words));
  std::vector<char> model(2 * kHalfBytes);
  std::vector<char> host(kHalfBytes);
  std::mt19937 random;
  Chain chain;
  chain.exercise(stream);
  for (unsigned round = 0; round < 600; ++round) {
    chain.run(stream, round % 4);
    const std::size_t size = 1 + random() % (round % 3 == 0 ? kHalfBytes : 40);
    const std::size_t to = random() % (kHalfBytes - size + 1) + (round % 2) * kHalfBytes;
    const std::size_t from = random() % (kHalfBytes - size + 1) + (1 - round % 2) * kHalfBytes;
    const bool async = random() % 2 == 0;
    const auto copy = [&](void* destination, const void* source, cudaMemcpyKind kind) {
      CHECK(async ? cudaMemcpyAsync(destination, source, size, kind, stream)
                  : cudaMemcpy(destination, source, size, kind));
    };
    switch (random() % 5) {
      case 0:
        CHECK(async ? cudaMemsetAsync(device + to, round, size, stream)
                    : cudaMemset(device + to, round, size));
        std::memset(&model[to], round, size);
        break;
      case 1:
        std::generate_n(host.begin(), size, std::ref(random));
        copy(device + to, host.data(), round % 4 < 2 ? cudaMemcpyHostToDevice : cudaMemcpyDefault);
        std::memcpy(&model[to], host.data(), size);
        std::fill_n(host.begin(), size, 0);  // Pageable memory may be used again at once.
        break;
      case 2:
        copy(device + to, device + from, cudaMemcpyDeviceToDevice);
        std::memcpy(&model[to], &model[from], size);
        break;
      case 3: {
        const unsigned word = chain.expected();
        const std::size_t place = std::min(to, model.size() - sizeof word);
        CHECK(cudaMemcpyAsync(device + place, chain.latest(), sizeof word, cudaMemcpyDefault,
                              stream));
        std::memcpy(&model[place], &word, sizeof word);
        break;
      }
      default:
        copy(host.data(), device + from, cudaMemcpyDeviceToHost);
        if (async) {
          CHECK(cudaStreamSynchronize(stream));
        }
        EXPECT(std::memcmp(host.data(), &model[from], size) == 0);
    }
  }
  host.resize(model.size());
  CHECK(cudaMemcpy(host.data(), device, host.size(), cudaMemcpyDeviceToHost));
  EXPECT(host == model);
  chain.verify(stream);
}
const Case kCopies("copies", copies);

/// A copy reads and writes pinned memory when its turn comes, not when it is asked for.
void pinned_copies() {
  const Stream stream;
  const Words pinned(Words::mapped);
  const Words word(Words::device);
  Chain chain;
  chain.exercise(stream);
  for (unsigned round = 0; round < 300; ++round) {
    chain.run(stream, round % 5);
    CHECK(
        cudaMemcpyAsync(pinned, chain.latest(), sizeof(unsigned), cudaMemcpyDeviceToHost, stream));
    CHECK(cudaMemcpyAsync(word, pinned, sizeof(unsigned), cudaMemcpyHostToDevice, stream));
    chain.run_with(stream, word, chain.expected());
  }
  chain.verify(stream);
}
const Case kPinnedCopies("pinned-copies", pinned_copies);

void variables() {
  const Words sum(Words::device);
  Chain chain;
  unsigned global = 0;
  CHECK(cudaMemcpyToSymbol(in_global, &global, sizeof global));
  chain.exercise(nullptr);
  for (unsigned round = 0; round < 500; ++round) {
    const unsigned constant = 7 * round;
    CHECK(round % 2 == 0 ? cudaMemcpyToSymbol(in_constant, &constant, sizeof constant)
                         : cudaMemcpyToSymbolAsync(in_constant, &constant, sizeof constant));
    add_variables<<<1, 1>>>(sum);
    chain.run_with(nullptr, sum, constant + round);
    chain.run(nullptr, round % 3);
  }
  CHECK(cudaMemcpyFromSymbol(&global, in_global, sizeof global));
  EXPECT(global == 500);
  chain.verify(nullptr);
}
const Case kVariables("variables", variables);

/// Memory is freed while the launches that use it are pending.
void allocations() {
  const Stream stream;
  Chain chain;
  chain.exercise(stream);
  for (unsigned round = 0; round < 100; ++round) {
    const bool ordered = round % 5 != 0;
    unsigned* word = nullptr;
    CHECK(ordered ? cudaMallocAsync(&word, sizeof *word, stream) : cudaMalloc(&word, sizeof *word));
    copy_word<<<1, 1, 0, stream>>>(word, chain.latest());
    const unsigned value = chain.expected();
    chain.run(stream, round % 20);
    chain.run_with(stream, word, value);
    CHECK(ordered ? cudaFreeAsync(word, stream) : cudaFree(word));
  }
  chain.verify(stream);
}
const Case kAllocations("allocations", allocations);

/// The host and kernels take turns on a word, with only a wait between them.
void take_turns(unsigned* word, unsigned rounds) {
  Chain chain;
  chain.exercise(nullptr);
  CHECK(cudaDeviceSynchronize());
  for (unsigned round = 0; round < rounds; ++round) {
    *word = 3 * round;
    chain.run_with(nullptr, word, 3 * round);
    chain.run(nullptr, round % 4);
    copy_word<<<1, 1>>>(word, chain.latest());
    CHECK(cudaDeviceSynchronize());
    EXPECT(*word == chain.expected());
  }
  chain.verify(nullptr);
}

void mapped_memory() {
  take_turns(Words(Words::mapped), 500);

  alignas(4096) static unsigned page[1024];
  CHECK(cudaHostRegister(page, sizeof page, cudaHostRegisterMapped));
  if (device_attribute(cudaDevAttrCanUseHostPointerForRegisteredMem) != 0) {
    take_turns(page, 500);
  }
  CHECK(cudaHostUnregister(page));
}
const Case kMappedMemory("mapped-memory", mapped_memory);

void managed_memory() { take_turns(Words(Words::managed), 50); }
const Case kManagedMemory("managed-memory", managed_memory);

/// After its last launch the program makes no CUDA call until it has seen the result.
void await_without_calls(std::chrono::microseconds sleep, unsigned rounds) {
  const Stream stream;
  const Words word(Words::mapped);
  Chain chain;
  chain.exercise(stream);
  for (unsigned round = 0; round < rounds; ++round) {
    chain.run(stream, round % 10 == 9 ? 300 : 1 + round % 10);
    if (round % 4 == 3) {
      CHECK(
          cudaMemcpyAsync(word, chain.latest(), sizeof(unsigned), cudaMemcpyDeviceToHost, stream));
    } else {
      copy_word<<<1, 1, 0, stream>>>(word, chain.latest());
    }
    EXPECT(eventually([&] {
      std::this_thread::sleep_for(sleep);
      return word.on_host() == chain.expected();
    }));
  }
  chain.verify(stream);
}
const Case kPendingPoll("pending-poll", [] { await_without_calls({}, 200); });
const Case kPendingSleep("pending-sleep",
                         [] { await_without_calls(std::chrono::milliseconds(2), 20); });

}  // namespace

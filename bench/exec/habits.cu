// The habits of ordinary CUDA programs. This program knows nothing of ringlane.
//
// Usage: ringlane-bench-habits HABIT GPU WARM_UP_MS. It repeats a pass of the habit, and prints
// the median time for each step and a digest of the result, which every pass must give.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <vector>

constexpr unsigned kBlocks = 128;
constexpr unsigned kThreads = 256;
constexpr unsigned kElements = kBlocks * kThreads;
constexpr unsigned kSteps = 4000;

template <unsigned Variant>
__global__ void step(const unsigned* in, unsigned* out, unsigned n, unsigned k) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    out[i] = in[(i + kThreads + Variant) % n] * 1664525u + k;
  }
}

__global__ void compute(unsigned* values, unsigned factor, unsigned rounds) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned value = values[i];
  for (unsigned round = 0; round < rounds; ++round) {
    value = value * factor + 1;
  }
  values[i] = value;
}

namespace {

const std::array kKernels{step<0>, step<1>, step<2>, step<3>, step<4>, step<5>, step<6>};

[[noreturn]] void fail(const char* problem) {
  std::fprintf(stderr, "%s\n", problem);
  std::exit(1);
}

void check(cudaError_t result) {
  if (result != cudaSuccess) {
    fail(cudaGetErrorString(result));
  }
}

double now_us() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

/// Two arrays, of which each step reads one and writes the other.
class Field {
 public:
  Field() {
    check(cudaMalloc(&latest_, kBytes));
    check(cudaMalloc(&other_, kBytes));
  }

  [[nodiscard]] unsigned* latest() const { return latest_; }

  void reset() {
    std::iota(host_.begin(), host_.end(), 1);
    check(cudaMemcpy(latest_, host_.data(), kBytes, cudaMemcpyHostToDevice));
    check(cudaMemcpy(other_, host_.data(), kBytes, cudaMemcpyHostToDevice));
  }

  void advance(unsigned k, unsigned variant = 0, unsigned blocks = kBlocks) {
    kKernels[variant]<<<blocks, kThreads>>>(latest_, other_, blocks * kThreads, k);
    std::swap(latest_, other_);
  }

  std::size_t digest() {
    check(cudaMemcpy(host_.data(), latest_, kBytes, cudaMemcpyDeviceToHost));
    return std::hash<std::string_view>()({reinterpret_cast<char*>(host_.data()), kBytes});
  }

 private:
  static constexpr std::size_t kBytes = kElements * sizeof(unsigned);
  std::vector<unsigned> host_ = std::vector<unsigned>(kElements);
  unsigned* latest_ = nullptr;
  unsigned* other_ = nullptr;
};

// Each habit does one pass, and returns its number of steps.

unsigned chain(Field& field) {
  for (unsigned k = 0; k < kSteps; ++k) {
    field.advance(k);
  }
  return kSteps;
}

unsigned varied(Field& field) {
  std::mt19937 random;
  for (unsigned k = 0; k < kSteps; ++k) {
    const unsigned variant = random() % kKernels.size();
    field.advance(k, variant, 1 + random() % kBlocks);
  }
  return kSteps;
}

unsigned wait_each(Field& field) {
  for (unsigned k = 0; k < kSteps / 2; ++k) {
    field.advance(k);
    check(cudaDeviceSynchronize());
  }
  return kSteps / 2;
}

unsigned read_each_4(Field& field) {
  unsigned word = 0;
  for (unsigned k = 0; k < kSteps / 2; ++k) {
    field.advance(k + word);
    if (k % 4 == 3) {
      check(cudaMemcpy(&word, field.latest(), sizeof word, cudaMemcpyDeviceToHost));
    }
  }
  return kSteps / 2;
}

/// A step is six kernels, after which the two edges change places through pageable memory.
unsigned halo(Field& field) {
  constexpr unsigned kExchanges = 250;
  constexpr unsigned kEdge = 3250;
  constexpr std::size_t kEdgeBytes = kEdge * sizeof(unsigned);
  std::vector<unsigned> left(kEdge);
  std::vector<unsigned> right(kEdge);
  for (unsigned k = 0; k < kExchanges; ++k) {
    for (unsigned variant = 0; variant < 6; ++variant) {
      field.advance(k, variant);
    }
    unsigned* const first = field.latest();
    unsigned* const last = first + kElements - kEdge;
    check(cudaMemcpy(left.data(), first, kEdgeBytes, cudaMemcpyDeviceToHost));
    check(cudaMemcpy(right.data(), last, kEdgeBytes, cudaMemcpyDeviceToHost));
    check(cudaMemcpy(first, right.data(), kEdgeBytes, cudaMemcpyHostToDevice));
    check(cudaMemcpy(last, left.data(), kEdgeBytes, cudaMemcpyHostToDevice));
  }
  return kExchanges;
}

/// A step is an upload of 64 MiB, four kernels of about 1 ms on an H100, and a download.
unsigned large(Field& field) {
  constexpr unsigned kTrips = 3;
  constexpr unsigned kRounds = 900;
  constexpr std::size_t kCount = std::size_t{16} << 20;
  constexpr std::size_t kBytes = kCount * sizeof(unsigned);
  static unsigned* host = nullptr;
  static unsigned* device = nullptr;
  if (host == nullptr) {
    check(cudaMallocHost(&host, kBytes));
    check(cudaMalloc(&device, kBytes));
    std::fill_n(host, kCount, 0);
  }
  // The field travels as the last elements, so that the digest depends on every call.
  unsigned* const tail = host + kCount - kElements;
  check(cudaMemcpy(tail, field.latest(), kElements * sizeof(unsigned), cudaMemcpyDeviceToHost));
  for (unsigned trip = 0; trip < kTrips; ++trip) {
    check(cudaMemcpy(device, host, kBytes, cudaMemcpyHostToDevice));
    for (const unsigned factor : {3, 5, 7, 9}) {
      compute<<<kCount / kThreads, kThreads>>>(device, factor, kRounds);
    }
    check(cudaMemcpy(host, device, kBytes, cudaMemcpyDeviceToHost));
  }
  check(cudaMemcpy(field.latest(), tail, kElements * sizeof(unsigned), cudaMemcpyHostToDevice));
  return kTrips;
}

unsigned short_process(Field& field) {
  constexpr unsigned kLaunches = 50;
  for (unsigned k = 0; k < kLaunches; ++k) {
    field.advance(k, k % 3);
  }
  return kLaunches;
}

struct Pass {
  double step_us;
  std::size_t digest;
};

using Habit = unsigned (*)(Field&);

Pass run_pass(Habit habit, Field& field) {
  field.reset();
  check(cudaDeviceSynchronize());
  const double start_us = now_us();
  const unsigned steps = habit(field);
  // A copy rather than a wait, so that the work has ended even where waits are deferred.
  unsigned word = 0;
  check(cudaMemcpy(&word, field.latest(), sizeof word, cudaMemcpyDeviceToHost));
  const double step_us = (now_us() - start_us) / steps;
  check(cudaGetLastError());
  return {step_us, field.digest()};
}

}  // namespace

int main(int argc, char** argv) {
  constexpr std::size_t kTimedPasses = 7;
  const std::map<std::string, Habit> habits{
      {"chain", chain}, {"varied", varied}, {"wait-each", wait_each}, {"read-each-4", read_each_4},
      {"halo", halo},   {"large", large},   {"short", short_process}};
  if (argc != 4 || habits.count(argv[1]) == 0) {
    fail("usage: ringlane-bench-habits HABIT GPU WARM_UP_MS; ringlane-bench exec runs it");
  }
  const Habit habit = habits.at(argv[1]);
  check(cudaSetDevice(std::atoi(argv[2])));
  Field field;

  const double warm_us = now_us() + 1000 * std::atof(argv[3]);
  const Pass first = run_pass(habit, field);
  std::vector<double> times_us;
  if (habit == short_process) {
    times_us.assign(kTimedPasses, first.step_us);
  }
  while (times_us.size() < kTimedPasses) {
    const bool warm = now_us() >= warm_us;
    const Pass pass = run_pass(habit, field);
    if (pass.digest != first.digest) {
      fail("wrong result: two passes differ");
    }
    if (warm) {
      times_us.push_back(pass.step_us);
    }
  }
  std::sort(times_us.begin(), times_us.end());
  std::printf("{\"us\": %.4f, \"digest\": \"%zx\"}\n", times_us[kTimedPasses / 2], first.digest);
}

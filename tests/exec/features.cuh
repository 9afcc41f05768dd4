// What the cases of the features program share. Nothing here knows of ringlane.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <chrono>
#include <functional>
#include <string>

#define CHECK(call) check((call), #call, __FILE__, __LINE__)
#define EXPECT(condition) expect((condition), #condition, __FILE__, __LINE__)

/// These end the process, with a message, unless all is well.
void check(cudaError_t result, const char* call, const char* file, int line);
void expect(bool holds, const char* condition, const char* file, int line);

/// Prints what CUDA does not promise, such as which error a bad call gives. run_features.py
/// compares it with what the program prints alone.
void observe(const std::string& what, const std::string& value);
/// The same for a call that must fail. Clears the error, if it can be cleared.
void expect_error(const std::string& what, cudaError_t result);

/// Polls, with no CUDA call of its own, and gives up after a few seconds.
bool eventually(const std::function<bool()>& holds);

/// Runs `work` on `count` threads at once, each with its number.
void on_threads(int count, const std::function<void(int)>& work);

int device_attribute(cudaDeviceAttr which);

/// Launches for as long as --warm-up says, so that a tool has had time to adapt the kernels.
void warm_up();

/// A static instance adds a case to the program.
struct Case {
  enum class Process {
    shared,  ///< Other cases may come before and after it.
    own,     ///< It ends CUDA, or the process.
    fresh,   ///< It must start before CUDA does.
  };
  Case(const char* name, void (*run)(), Process process = Process::shared);
};

class Stream {
 public:
  explicit Stream(unsigned flags = cudaStreamNonBlocking, int priority = 0) {
    CHECK(cudaStreamCreateWithPriority(&handle_, flags, priority));
  }
  Stream(const Stream&) = delete;
  ~Stream() { CHECK(cudaStreamDestroy(handle_)); }
  operator cudaStream_t() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

class Event {
 public:
  explicit Event(unsigned flags = cudaEventDisableTiming) {
    CHECK(cudaEventCreateWithFlags(&handle_, flags));
  }
  Event(const Event&) = delete;
  ~Event() { CHECK(cudaEventDestroy(handle_)); }
  operator cudaEvent_t() const { return handle_; }

  /// Makes later work in `to` follow the work that is now in `from`.
  void order(cudaStream_t from, cudaStream_t to) const {
    CHECK(cudaEventRecord(handle_, from));
    CHECK(cudaStreamWaitEvent(to, handle_));
  }

 private:
  cudaEvent_t handle_ = nullptr;
};

/// Words that start as zeros.
class Words {
 public:
  enum Place { device, mapped, managed };

  explicit Words(Place place, std::size_t count = 1);
  Words(const Words&) = delete;
  ~Words();
  operator unsigned*() const { return words_; }

  /// The first, for the host to read or write in place.
  [[nodiscard]] volatile unsigned& on_host() const { return *words_; }

 private:
  Place place_;
  unsigned* words_ = nullptr;
};

constexpr unsigned kThreads = 128;
constexpr unsigned kShift = kThreads + 1;
constexpr unsigned kFactor = 1664525;

__device__ inline void take_step(const unsigned* in, unsigned* out, unsigned n, unsigned k) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    out[i] = in[(i + kShift) % n] * kFactor + k;
  }
}

__device__ inline unsigned long long device_time_ns() {
  unsigned long long time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/// Returns false if the word has not reached `value` after a few seconds.
__device__ inline bool await_word(const volatile unsigned* word, unsigned value) {
  const unsigned long long deadline_ns = device_time_ns() + 4'000'000'000;
  while (*word < value) {
    if (device_time_ns() > deadline_ns) {
      return false;
    }
  }
  return true;
}

__global__ void step(const unsigned* in, unsigned* out, unsigned n, unsigned k);
__global__ void copy_word(unsigned* to, const unsigned* from);
__global__ void add_to_word(unsigned* word, unsigned amount);
/// Waits until words[0] is 1. If it has to give up, it sets words[1].
__global__ void await_one(unsigned* words);

/// Small dependent launches, whose result the host knows at every step. A launch that is lost,
/// repeated or out of order changes every later result.
class Chain {
 public:
  /// Of `step`, laid out as its parameters are.
  struct Arguments {
    const unsigned* in;
    unsigned* out;
    unsigned n;
    unsigned k;

    std::array<void*, 4> pointers() { return {&in, &out, &n, &k}; }
  };

  explicit Chain(unsigned blocks = 8);
  Chain(const Chain&) = delete;
  ~Chain();

  [[nodiscard]] unsigned blocks() const { return n_ / kThreads; }
  [[nodiscard]] unsigned* memory() const { return memory_; }
  [[nodiscard]] unsigned* latest() const { return memory_ + (in_second_half_ ? n_ : 0); }
  /// What this element of latest() holds once the steps so far have run.
  [[nodiscard]] unsigned expected(unsigned element = 0) const;

  /// Launches steps, and does not wait.
  void run(cudaStream_t stream, unsigned count);
  /// Launches a step whose `k` is read from `word`, which must then hold `value`.
  void run_with(cudaStream_t stream, const unsigned* word, unsigned value);
  /// Launches 1,200 steps, the first of them with a wait after each. The last are still pending.
  void exercise(cudaStream_t stream);

  /// For a step that the caller launches, once.
  Arguments next();
  /// The two halves of next(), for a step that runs any number of times.
  Arguments swap_halves(unsigned k);
  void account_for(unsigned k);

  /// Copies the result back in `stream`, waits, and checks it.
  void verify(cudaStream_t stream) const;

 private:
  unsigned n_;
  unsigned* memory_ = nullptr;
  bool in_second_half_ = false;
  unsigned steps_ = 0;
  // Element i is (i + shift_) % n_ * factor_ + term_.
  unsigned shift_ = 0;
  unsigned factor_ = 1;
  unsigned term_ = 0;
};

// The scene in which a program's own CUDA calls come between its tasks.
#include "soak.hpp"

#ifndef SOAK_CUDA

// This build opens no GPU.
void soak::make_foreign_streams(Commons& /*commons*/, u64 /*count*/) {}
void soak::foreign(Player& /*player*/) {}

#else

#include <cuda.h>

#include <bit>
#include <mutex>

#include "base/library.hpp"

// cuda.h gives many calls a versioned name, which the second macro sees.
#define SOAK_DRIVER(call, ...) SOAK_VERSIONED(call, __VA_ARGS__)
#define SOAK_VERSIONED(call, ...) succeed(#call, driver().get<decltype(call)>(#call)(__VA_ARGS__))

namespace soak {
namespace {

constexpr const char* kTriplePtx = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry triple(.param .u64 word) {
  .reg .b64 %address, %word;
  ld.param.u64 %address, [word];
  ld.global.u64 %word, [%address];
  mul.lo.u64 %word, %word, 3;
  st.global.u64 [%address], %word;
  ret;
}
)";

const SharedLibrary& driver() {
  static const SharedLibrary library("libcuda.so.1", "install NVIDIA's driver");
  return library;
}

void succeed(const char* call, CUresult result) {
  check(result == CUDA_SUCCESS, "foreign: {} gave error {}", call, static_cast<int>(result));
}

/// Makes the GPU's primary context current while it lives.
class CurrentContext {
 public:
  explicit CurrentContext(const Device& device) {
    const std::string& id = device.info().id;
    CUcontext context = nullptr;
    SOAK_DRIVER(cuDeviceGet, &gpu_, std::stoi(id.substr(id.find(':') + 1)));
    SOAK_DRIVER(cuDevicePrimaryCtxRetain, &context, gpu_);
    SOAK_DRIVER(cuCtxSetCurrent, context);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    SOAK_DRIVER(cuCtxSetCurrent, nullptr);
    SOAK_DRIVER(cuDevicePrimaryCtxRelease, gpu_);
  }

 private:
  CUdevice gpu_ = 0;
};

/// Code beside ringlane, with a stream and a kernel of its own.
class OtherCode {
 public:
  explicit OtherCode(Commons& commons) : context_(commons.device) {
    static std::atomic<std::size_t> threads{0};
    thread_local const std::size_t own = threads++;
    stream_ = static_cast<CUstream>(commons.foreign_streams.at(own));
  }

  [[nodiscard]] CUstream stream() const { return stream_; }

  /// Through pageable memory.
  u64 read(const Buffer& word) const {
    u64 value = 0;
    SOAK_DRIVER(cuMemcpyAsync, std::bit_cast<CUdeviceptr>(&value), address_of(word), sizeof value,
                stream_);
    SOAK_DRIVER(cuStreamSynchronize, stream_);
    return value;
  }

  void write(const Buffer& word, u64 value) const {
    SOAK_DRIVER(cuMemcpyAsync, address_of(word), std::bit_cast<CUdeviceptr>(&value), sizeof value,
                stream_);
  }

  static void synchronize() { SOAK_DRIVER(cuCtxSynchronize); }

  // These two wait for every kernel, and keep launches out meanwhile.

  static void allocate_and_free() {
    CUdeviceptr memory = 0;
    SOAK_DRIVER(cuMemAlloc, &memory, std::size_t{4} << 20U);
    SOAK_DRIVER(cuMemFree, memory);
  }

  /// Loads a kernel for this one launch.
  void triple(const Buffer& word) const {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    CUdeviceptr address = address_of(word);
    void* argument = &address;
    SOAK_DRIVER(cuModuleLoadData, &module, kTriplePtx);
    SOAK_DRIVER(cuModuleGetFunction, &function, module, "triple");
    SOAK_DRIVER(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, stream_, &argument, nullptr);
    SOAK_DRIVER(cuStreamSynchronize, stream_);
    SOAK_DRIVER(cuModuleUnload, module);
  }

 private:
  static CUdeviceptr address_of(const Buffer& buffer) {
    return std::bit_cast<CUdeviceptr>(buffer.data());
  }

  CurrentContext context_;
  CUstream stream_ = nullptr;
};

}  // namespace

/// They are made first and never destroyed, since either may wait for every kernel.
void make_foreign_streams(Commons& commons, u64 count) {
  const CurrentContext context(commons.device);
  for (CUstream stream = nullptr; commons.foreign_streams.size() < count;) {
    SOAK_DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    commons.foreign_streams.push_back(stream);
  }
}

/// A chain of tasks and foreign calls on one word, which hold_stream and after_stream keep in
/// order.
void foreign(Player& player) {
  const OtherCode other(player.commons);
  const Queue queue = player.queue({.keep_warm = player.one_in(8)});
  u64 expected = player.next();
  const Buffer state = player.device.upload(std::span{&expected, 1});
  const Buffer zero = player.word(0);
  for (u32 turns = player.size(4); turns > 0; --turns) {
    for (u32 tasks = player.size(7); tasks > 0; --tasks) {
      const u64 key = player.next();
      queue.submit(player.kernel("fold"), {}, state, zero, key);
      expected = mix(expected + key);
    }
    queue.so_far().hold_stream(other.stream());
    const u32 deed = player.below(5);
    std::unique_lock whole_gpu(player.commons.whole_gpu, std::defer_lock);
    if (deed == 0 && whole_gpu.try_lock()) {
      OtherCode::allocate_and_free();
    } else if (deed == 1 && whole_gpu.try_lock()) {
      other.triple(state);
      expected *= 3;
    } else if (deed == 2) {
      OtherCode::synchronize();
    } else if (deed == 3) {
      other.write(state, expected = player.next());
    } else {
      const u64 seen = other.read(state);
      check(seen == expected, "foreign: a copy saw {:#x}, not {:#x}", seen, expected);
    }
    queue.after_stream(other.stream());
  }
  queue.wait();
  check_word("foreign", state, expected);
}

}  // namespace soak

#endif

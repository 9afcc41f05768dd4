// Pages through CUDA's driver API: copied or read in place, by a launch each or by a bare kernel.
#include <algorithm>
#include <array>
#include <ringlane/stream/stage.hpp>

#include "cuda_driver.hpp"
#include "embedded/bench_pages_fatbin.hpp"
#include "stream_consumers.hpp"

namespace ringlane::bench {
namespace {

constexpr unsigned kPageThreads = 256;

CUdeviceptr address_of(const Buffer& buffer) {
  return reinterpret_cast<CUdeviceptr>(buffer.data());
}

/// One kernel of kernels/pages.cu. The arguments must have its parameters' sizes.
class PageKernel {
 public:
  PageKernel(CUmodule module, const char* name) {
    RINGLANE_CHECK(cuModuleGetFunction, &function_, module, name);
  }

  template <class... Args>
  void operator()(CUstream stream, unsigned blocks, unsigned threads, Args... arguments) const {
    std::array<void*, sizeof...(Args)> parameters{&arguments...};
    RINGLANE_CHECK(cuLaunchKernel, function_, blocks, 1, 1, threads, 1, 1, 0, stream,
                   parameters.data(), nullptr);
  }

 private:
  CUfunction function_ = nullptr;
};

/// How a launched kernel gets at its page.
enum class Access : std::uint8_t { copied, mapped, mapped_in_pieces };

/// A ring in pinned memory, a place on the device for one page, and a stream.
class RingConsumer : public Consumer {
 public:
  RingConsumer(const Device& device, std::size_t page_bytes, Access access)
      : Consumer(device),
        page_bytes_(page_bytes),
        access_(access),
        ring_(device.allocate(kLatencyRingPages * page_bytes, Memory::host)),
        copy_(device.allocate(page_bytes)) {}
  ~RingConsumer() override { RINGLANE_CU(cuStreamSynchronize)(stream()); }

  std::byte* claim() override {
    offset_ = claimed_++ % kLatencyRingPages * page_bytes_;
    return pages_ + offset_;
  }

 protected:
  [[nodiscard]] CUstream stream() const { return stream_.get(); }
  [[nodiscard]] Access access() const { return access_; }
  [[nodiscard]] std::uint64_t claimed() const { return claimed_; }
  [[nodiscard]] CUdeviceptr answer_address() const { return answer_address_; }

  /// Starts the copy, if any, and returns where kernels find the claimed page.
  [[nodiscard]] CUdeviceptr bring() const {
    if (access_ != Access::copied) {
      return ring_address_ + offset_;
    }
    RINGLANE_CHECK(cuMemcpyHtoDAsync, copy_address_, pages_ + offset_, page_bytes_, stream());
    return copy_address_;
  }

 private:
  std::size_t page_bytes_;
  Access access_;
  Buffer ring_;
  Buffer copy_;
  std::byte* pages_ = ring_.host_span<std::byte>().data();
  CUdeviceptr ring_address_ = address_of(ring_);
  CUdeviceptr copy_address_ = address_of(copy_);
  CUdeviceptr answer_address_ = address_of(word());
  Owned<CUstream> stream_ = make_stream();
  std::uint64_t claimed_ = 0;
  std::size_t offset_ = 0;
};

class LaunchedChecksum final : public RingConsumer {
 public:
  LaunchedChecksum(const Device& device, CUmodule module, Access access)
      : RingConsumer(device, kSmallPageBytes, access), checksum_(module, "checksum") {}

  void publish() override { checksum_(stream(), 1, kPageThreads, bring(), answer_address()); }

 private:
  PageKernel checksum_;
};

class ResidentChecksum final : public RingConsumer {
 public:
  ResidentChecksum(const Device& device, CUmodule module)
      : RingConsumer(device, kSmallPageBytes, Access::mapped),
        memory_(device.allocate(sizeof(std::uint64_t), Memory::host)),
        marker_(memory_.host_span<std::uint64_t>()[0]) {
    marker_.store(0);
    PageKernel(module, "resident_checksum")(stream(), 1, kPageThreads, bring(),
                                            unsigned{kLatencyRingPages}, address_of(memory_),
                                            answer_address());
  }
  ~ResidentChecksum() override {
    marker_.store(~std::uint64_t{0});
    RINGLANE_CU(cuStreamSynchronize)(stream());
  }

  void publish() override { marker_.store(claimed(), std::memory_order_release); }

 private:
  Buffer memory_;
  std::atomic_ref<std::uint64_t> marker_;
};

class LaunchedFrame final : public RingConsumer {
 public:
  LaunchedFrame(const Device& device, CUmodule module, const FrameJob& job, Access access)
      : RingConsumer(device, kLargePageBytes, access),
        job_(job),
        jungfrau_(module, "jungfrau"),
        veto_(module, "veto"),
        out_(device.allocate(stream::kJungfrauPixels * sizeof(float))),
        sum_(device.allocate(sizeof(std::uint64_t))) {
    sum_.fill(std::uint64_t{0});
  }

  /// Launches take longer than packets, so pieces are few, and the last starts well before the end.
  void settle(std::size_t bytes) override {
    constexpr std::size_t kPieceBytes = std::size_t{64} << 10U;
    if (access() == Access::mapped_in_pieces && bytes % kPieceBytes == 0) {
      launch_until(bytes / kBlockBytes);
    }
  }

  void publish() override {
    launch_until(kBlocks);
    launched_ = 0;
  }

  [[nodiscard]] Buffer frame() const override {
    RINGLANE_CHECK(cuStreamSynchronize, stream());
    return out_;
  }

 private:
  static constexpr unsigned kThreads = 512;
  static constexpr unsigned kBlockBytes = kThreads * 4 * sizeof(std::uint16_t);
  static constexpr unsigned kBlocks = kLargePageBytes / kBlockBytes;

  void launch_until(unsigned end) {
    const unsigned first = std::exchange(launched_, end);
    jungfrau_(stream(), end - first, kThreads, bring(), out_.data(), job_.pedestal.data(),
              job_.gain.data(), first, kBlocks, sum_.data(),
              job_.vetoes ? CUdeviceptr{0} : answer_address(), claimed());
    if (job_.vetoes) {
      veto_(stream(), end - first, kThreads, out_.data(), job_.threshold, job_.min_pixels, first,
            kBlocks, sum_.data(), answer_address(), claimed());
    }
  }

  FrameJob job_;
  PageKernel jungfrau_;
  PageKernel veto_;
  Buffer out_;
  Buffer sum_;
  unsigned launched_ = 0;
};

/// Deals `count` jobs to new streams, and times them all.
Runner deal(std::size_t streams, std::size_t count,
            std::function<void(CUstream, std::size_t)> job) {
  std::vector<Owned<CUstream>> all(streams);
  std::ranges::generate(all, make_stream);
  return [all, count, job = std::move(job)] {
    const Stopwatch stopwatch;
    for (std::size_t index = 0; index < count; ++index) {
      job(all[index % all.size()].get(), index);
    }
    for (const Owned<CUstream>& stream : all) {
      RINGLANE_CHECK(cuStreamSynchronize, stream.get());
    }
    return Timing{.total_us = stopwatch.elapsed_us()};
  };
}

class CudaStreamBaselines final : public StreamBaselines {
 public:
  explicit CudaStreamBaselines(const Device& device)
      : device_(device),
        context_(enter_primary_context(driver_device(device))),
        module_(load_module(embedded::bench_pages_fatbin())) {}

  std::vector<Way> checksums() override {
    return {way<LaunchedChecksum>("copy-launch", Access::copied),
            way<LaunchedChecksum>("mapped-launch", Access::mapped), way<ResidentChecksum>("floor")};
  }

  std::vector<Way> frames(const FrameJob& job) override {
    return {way<LaunchedFrame>("copy-launch", job, Access::copied),
            way<LaunchedFrame>("mapped-launch", job, Access::mapped),
            way<LaunchedFrame>("piece-launch", job, Access::mapped_in_pieces)};
  }

  Runner launches(const Buffer& ring, std::span<const std::uint64_t> sums, std::size_t laps,
                  std::size_t streams) override {
    const Buffer answers = device_.allocate(sums.size_bytes(), Memory::host);
    const auto launch = [checksum = PageKernel(module_.get(), "checksum"), pages = address_of(ring),
                         words = address_of(answers), sums](CUstream stream, std::size_t index) {
      const std::size_t place = index % sums.size();
      checksum(stream, 1, kPageThreads, pages + place * kSmallPageBytes,
               words + place * sizeof(std::uint64_t));
    };
    return [run = deal(streams, laps * sums.size(), launch), answers, sums] {
      std::ranges::fill(answers.host_span<std::uint64_t>(), 0);
      const Timing timing = run();
      require(std::ranges::equal(answers.host_span<std::uint64_t>(), sums), "a sum is wrong");
      return timing;
    };
  }

  Runner copies(const Buffer& ring, std::size_t laps, std::size_t streams) override {
    const std::span<const std::byte> pages = ring.host_span<std::byte>();
    const Buffer target = device_.allocate(pages.size());
    return deal(streams, laps * pages.size() / kLargePageBytes,
                [pages, target](CUstream stream, std::size_t index) {
                  const std::size_t offset = index * kLargePageBytes % pages.size();
                  RINGLANE_CHECK(cuMemcpyHtoDAsync, address_of(target) + offset, &pages[offset],
                                 kLargePageBytes, stream);
                });
  }

 private:
  template <class Made, class... Args>
  Way way(const char* name, const Args&... arguments) const {
    return {name,
            [=, this] { return std::make_unique<Made>(device_, module_.get(), arguments...); }};
  }

  Device device_;
  Owned<CUcontext> context_;
  Owned<CUmodule> module_;
};

}  // namespace

std::unique_ptr<StreamBaselines> make_cuda_stream_baselines(const Device& device) {
  return std::make_unique<CudaStreamBaselines>(device);
}

}  // namespace ringlane::bench

#include "neighbours.hpp"

#include <cublas_v2.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <future>
#include <random>
#include <span>
#include <thread>

#include "cuda_driver.hpp"
#include "library_call.hpp"

namespace ringlane::bench {
namespace {

/// cuCtxSynchronize is the driver's side of cudaDeviceSynchronize.
Contender then_synchronising(Contender contender) {
  contender.prepare = [prepare = contender.prepare](const Steps& steps) -> Runner {
    return [run = prepare(steps)] {
      const Stopwatch stopwatch;
      run();
      check(RINGLANE_CU(cuCtxSynchronize)(), "cuCtxSynchronize");
      return Timing{.total_us = stopwatch.elapsed_us()};
    };
  };
  return contender;
}

/// Products of two bfloat16 matrices. Their entries are -1, 0 and 1, so every sum is exact.
class Products {
 public:
  explicit Products(const Device& device)
      : context_(enter_primary_context(driver_device(device))),
        entries_(draw_entries()),
        factors_(device.upload(std::span{entries_})),
        product_(device.allocate(kEntries * sizeof(Bfloat16))) {
    cublasHandle_t handle = nullptr;
    RINGLANE_LIBRARY_CALL(cublas_, cublasCreate, &handle);
    handle_ = {handle, RINGLANE_LIBRARY_FUNCTION(cublas_, cublasDestroy)};
    RINGLANE_LIBRARY_CALL(cublas_, cublasSetStream, handle, stream_.get());
  }

  /// The time for each of `count` products.
  [[nodiscard]] double run(int count) const {
    const float one = 1;
    const float zero = 0;
    const auto* a = static_cast<const Bfloat16*>(factors_.data());
    const Stopwatch stopwatch;
    for (int done = 0; done < count; ++done) {
      const cublasStatus_t status =
          gemm_(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, kOrder, kOrder, kOrder, &one, a,
                CUDA_R_16BF, kOrder, a + kEntries, CUDA_R_16BF, kOrder, &zero, product_.data(),
                CUDA_R_16BF, kOrder, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
      require_zero(status, "cublasGemmEx");
    }
    RINGLANE_CHECK(cuStreamSynchronize, stream_.get());
    return stopwatch.elapsed_us() / count;
  }

  /// Compares the last column with the host's, and clears it for the next check.
  void verify() const {
    constexpr std::size_t kColumnBytes = kOrder * sizeof(Bfloat16);
    const Buffer last = product_.view(product_.size_bytes() - kColumnBytes, kColumnBytes);
    std::vector<Bfloat16> column(kOrder);
    last.download(std::span{column});
    const std::span b = std::span{entries_}.last(kOrder);
    for (std::size_t row = 0; row < kOrder; ++row) {
      float sum = 0;
      for (std::size_t inner = 0; inner < kOrder; ++inner) {
        sum += widen(entries_[(row * kOrder) + inner]) * widen(b[inner]);
      }
      require(widen(column[row]) == sum, "wrong result from cuBLAS");
    }
    last.fill(std::uint32_t{0});
  }

 private:
  using Bfloat16 = std::uint16_t;  // The upper half of a float.
  // The header overloads cublasGemmEx, so its type has to be spelt out.
  using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);
  static_assert(requires { static_cast<Gemm*>(cublasGemmEx); });

  static constexpr int kOrder = 2048;
  static constexpr std::size_t kEntries = std::size_t{kOrder} * kOrder;

  static float widen(Bfloat16 value) { return std::bit_cast<float>(std::uint32_t{value} << 16U); }

  /// Of both factors.
  static std::vector<Bfloat16> draw_entries() {
    constexpr std::array<Bfloat16, 4> kChoices{0xbf80, 0, 0, 0x3f80};
    std::vector<Bfloat16> entries(2 * kEntries);
    std::uint32_t random = 1;
    std::ranges::generate(entries, [&] { return kChoices[(random = next_value(random)) >> 30U]; });
    return entries;
  }

  SharedLibrary cublas_{fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR), kInstallTheToolkit};
  Gemm* gemm_ = cublas_.get<Gemm>("cublasGemmEx");
  Owned<CUcontext> context_;
  std::vector<Bfloat16> entries_;
  Buffer factors_;
  Buffer product_;
  Owned<CUstream> stream_ = make_stream();
  Owned<cublasHandle_t> handle_;
};

}  // namespace

Result foreign_sync(const Subject& subject, Baselines& baselines) {
  // Few enough runs to end soon even where each takes a millisecond.
  constexpr Effort kEffort{
      .warm_up_runs = 20, .min_runs = 101, .max_runs = 3'001, .budget_us = 20'000};
  return contest(subject.device(), then_synchronising(subject.waiting()),
                 {then_synchronising(baselines.waiting().front())},
                 element_wise_step(subject.device(), 1), kEffort);
}

Result beside_gemm(const Subject& subject) {
  constexpr int kRuns = 5;
  constexpr int kProducts = 800;  // About 20 ms on an H100, and so four tasks.
  constexpr std::chrono::milliseconds kPeriod{5};
  const Device& device = subject.device();
  const Workload workload = element_wise_chain(device, 1, 1);
  const Runner run_task = subject.waiting().prepare(workload.steps);
  const auto run_and_pause = [&] {
    run_task();
    std::this_thread::sleep_for(kPeriod);
  };
  const Products products(device);
  const auto beside_tasks = [&] {
    std::atomic<bool> ended = false;  // This thread writes it. It publishes nothing.
    std::future<void> tasks = std::async(std::launch::async, [&] {
      // The limit serves if a product fails, and `ended` is never set.
      for (const Stopwatch all; !ended && all.elapsed_us() < kTimeoutUs;) {
        run_and_pause();
      }
    });
    const double time_us = products.run(kProducts);
    ended = true;
    tasks.get();
    return time_us;
  };

  static_cast<void>(products.run(1));  // Loads cuBLAS's kernel.
  products.verify();
  warm_up(device, run_and_pause);
  workload.reset();
  beside_tasks();
  workload.check();
  products.verify();

  // In turn, since the GPU's clock falls as it heats up.
  Samples ringlane;
  Samples alone{.name = "alone"};
  const Paths before = device.report();
  for (int run = 0; run < kRuns; ++run) {
    wait_until_parked(device);
    alone.total_us.push_back(products.run(kProducts));
    std::this_thread::sleep_for(kPeriod / 2);  // As long as the end of beside_tasks takes.
    ringlane.total_us.push_back(beside_tasks());
  }
  ringlane.paths = paths_since(before, device.report());
  return compare(ringlane, {alone});
}

}  // namespace ringlane::bench

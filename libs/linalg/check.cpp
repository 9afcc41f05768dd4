#include <algorithm>
#include <cmath>
#include <mutex>
#include <ringlane/linalg/check.hpp>
#include <utility>
#include <vector>

#include "linalg/kernels.hpp"
#include "linalg/layout.hpp"
#include "linalg/openblas.hpp"

namespace ringlane::linalg {
namespace {

constexpr std::int64_t kHostTile = 256;

/// Calls job(0) to job(count - 1) on the device's workers, and waits.
template <class Job>
void in_parallel(const Device& device, std::int64_t count, const Job& job) {
  Graph graph = device.make_graph();
  const std::int64_t nodes = std::min<std::int64_t>(count, 4 * device.workers());
  for (std::int64_t node = 0; node < nodes; ++node) {
    graph.add_host([&, node] {
      for (std::int64_t index = node; index < count; index += nodes) {
        job(index);
      }
    });
  }
  device.make_queue({.name = "check"}).submit(graph, {.label = "check"}).wait();
}

template <class... Args>
void run(const Device& device, const Kernel& kernel, Dim3 grid, const Args&... arguments) {
  device.make_queue({.name = "check"})
      .submit(kernel, launched(grid, abi::kCheckThreads), arguments...)
      .wait();
}

Matrix copy_to(const Device& device, Matrix matrix) {
  const Buffer original = std::exchange(matrix.buffer, device.allocate(matrix.buffer.size_bytes()));
  matrix.buffer.copy_from(original);
  return matrix;
}

/// The host's view of a matrix of either scalar.
class HostEntries {
 public:
  explicit HostEntries(const Matrix& matrix)
      : data_(matrix.buffer.data()),
        strides_(strides(matrix)),
        single_(matrix.scalar == Scalar::float32) {}

  [[nodiscard]] double get(std::int64_t row, std::int64_t column) const {
    const std::int64_t index = strides_.at(0, row, column);
    return single_ ? static_cast<float*>(data_)[index] : static_cast<double*>(data_)[index];
  }

  void set(std::int64_t matrix, std::int64_t row, std::int64_t column, double value) const {
    const std::int64_t index = strides_.at(matrix, row, column);
    if (single_) {
      static_cast<float*>(data_)[index] = static_cast<float>(value);
    } else {
      static_cast<double*>(data_)[index] = value;
    }
  }

 private:
  void* data_;
  abi::Strides strides_;
  bool single_;
};

/// What the kernel sum_columns does, on the host.
void sum_columns(const Device& device, const Matrix& lower, std::span<const double> diagonal,
                 double scale, std::span<abi::ColumnSums> sums) {
  const std::int64_t n = lower.rows;
  const HostEntries entries(lower);
  // The rows of L from `top`, in columns [0, depth), one after another.
  const auto band = [&](std::int64_t top, std::int64_t depth) {
    std::vector<double> rows(kHostTile * depth);
    for (std::int64_t i = top; i < std::min(top + kHostTile, n); ++i) {
      for (std::int64_t k = 0; k <= std::min(i, depth - 1); ++k) {
        rows[(i - top) * depth + k] = entries.get(i, k);
      }
    }
    return rows;
  };
  const BlasThreads one_thread(1);
  std::mutex mutex;
  in_parallel(device, divide_up(n, kHostTile), [&](std::int64_t tile_column) {
    const std::int64_t left = tile_column * kHostTile;
    const int width = static_cast<int>(std::min(kHostTile, n - left));
    const int depth = static_cast<int>(left) + width;
    const std::vector<double> right = band(left, depth);
    std::vector<double> product(kHostTile * kHostTile);
    for (std::int64_t top = left; top < n; top += kHostTile) {
      const int height = static_cast<int>(std::min(kHostTile, n - top));
      const double one = 1;
      const double zero = 0;
      blas<double>().gemm("T", "N", &height, &width, &depth, &one, band(top, depth).data(), &depth,
                          right.data(), &depth, &zero, product.data(), &height);
      const std::scoped_lock lock(mutex);
      for (std::int64_t j = left; j < left + width; ++j) {
        for (std::int64_t i = std::max(top, j); i < top + height; ++i) {
          const double a = i == j ? diagonal[i] : entries.get(j, i);
          const double error = product[(j - left) * height + i - top] - a;
          for (const std::int64_t column : {i, j}) {
            const double weight = i == j ? scale / 2 : scale;
            sums[column].error += std::abs(error) * weight;
            sums[column].matrix += std::abs(a) * weight;
          }
        }
      }
    }
  });
}

}  // namespace

void generate(const Device& device, const Matrix& matrix) {
  const Matrix a = checked(matrix, "the test matrix");
  if (is_empty(a)) {
    return;
  }
  if (!device.capabilities().cuda_source) {
    const Device cpu = Device::open("cpu");
    const Matrix copy = copy_to(cpu, a);
    generate(cpu, copy);
    a.buffer.copy_from(copy.buffer);
    return;
  }
  // It is symmetric, so the order that is quickest to write will do.
  const Matrix by_rows = a.order == Order::row_major ? a : transposed(a);
  const int n = static_cast<int>(a.rows);
  if (!device.capabilities().host_memory) {
    run(device, load_module(device, {Source::check, a.scalar}).kernel("generate"), a.batch * n,
        a.buffer, strides(by_rows), n);
    return;
  }
  const HostEntries entries(by_rows);
  in_parallel(device, a.batch * n, [&](std::int64_t line) {
    for (int column = 0; column < n; ++column) {
      entries.set(line / n, line % n, column, abi::test_entry(n, line / n, line % n, column));
    }
  });
}

double generated_entry(std::int64_t n, std::int64_t row, std::int64_t column) {
  return abi::test_entry(static_cast<int>(n), 0, row, column);
}

Residual::Residual(const Device& device, const Matrix& a, Triangle triangle)
    : device_(device.capabilities().cuda_source ? device : Device::open("cpu")),
      copies_(!device.capabilities().cuda_source),
      lower_(as_lower(checked(a, "the matrix"), triangle)) {
  if (is_empty(lower_)) {
    return;
  }
  diagonal_ = device_.allocate(a.rows * sizeof(double), Memory::host);
  if (!device_.capabilities().host_memory) {
    kernels_ = load_module(device, {Source::check, a.scalar});
    run(device, kernels_.kernel("copy_diagonal"), divide_up(a.rows, abi::kCheckThreads), a.buffer,
        strides(lower_), a.rows, diagonal_);
    return;
  }
  const Matrix reachable = copies_ ? copy_to(device_, lower_) : lower_;
  const HostEntries entries(reachable);
  const std::span<double> diagonal = diagonal_.host_span<double>();
  for (std::int64_t i = 0; i < a.rows; ++i) {
    diagonal[i] = entries.get(i, i);
  }
}

double Residual::ratio() const {
  const std::int64_t n = lower_.rows;
  if (n == 0) {
    return 0;
  }
  // Scaling keeps the sums from overflowing. No entry of A is larger than its diagonal.
  constexpr double kTiny = 1e-300;
  const std::span<const double> diagonal = diagonal_.host_span<double>();
  const double scale = 1 / std::max(*std::ranges::max_element(diagonal), kTiny);
  std::vector<abi::ColumnSums> sums(n);
  if (device_.capabilities().host_memory) {
    sum_columns(device_, copies_ ? copy_to(device_, lower_) : lower_, diagonal, scale, sums);
  } else {
    const Buffer buffer = device_.upload(std::span{sums});
    const std::int64_t tiles = divide_up(n, abi::kCheckTile);
    run(device_, kernels_.kernel("sum_columns"), {tiles, tiles}, lower_.buffer, strides(lower_), n,
        diagonal_, scale, buffer);
    buffer.download(std::span{sums});
  }
  abi::ColumnSums largest{};
  for (const abi::ColumnSums& column : sums) {
    if (std::isnan(column.error)) {
      return column.error;
    }
    largest = {std::max(largest.error, column.error), std::max(largest.matrix, column.matrix)};
  }
  const double roundoff = lower_.scalar == Scalar::float32 ? 0x1p-24 : 0x1p-53;
  return largest.error / largest.matrix / static_cast<double>(n) / roundoff;
}

}  // namespace ringlane::linalg

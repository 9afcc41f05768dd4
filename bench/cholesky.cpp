// The Cholesky factorisation and its uses, from the call to its completion, on data that is on the
// device.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ringlane/linalg.hpp>
#include <ringlane/linalg/check.hpp>

#include "cusolver_baseline.hpp"
#include "harness.hpp"
#include "linalg/device/abi.hpp"
#include "linalg/openblas.hpp"

namespace ringlane::bench {
namespace {

using linalg::Matrix;
using linalg::Scalar;
using linalg::Triangle;
using Action = std::function<void()>;

#ifdef RINGLANE_BENCH_CUSOLVER
constexpr bool kHasCusolver = true;
#else
constexpr bool kHasCusolver = false;
#endif

struct Shape {
  Scalar scalar;
  std::int64_t n;
  std::int64_t batch = 1;
  Triangle triangle = Triangle::lower;

  /// Such as "f64-solve-batch-2000x50".
  [[nodiscard]] std::string name(std::string_view call = {}, std::string_view suffix = {}) const {
    return fmt::format("f{}-{}{}{}{}{}{}", scalar == Scalar::float32 ? 32 : 64, call,
                       call.empty() ? "" : "-", batch > 1 ? fmt::format("batch-{}x", batch) : "", n,
                       triangle == Triangle::upper ? "-upper" : "", suffix);
  }
};

/// A column-major batch, and a copy from which it is restored before each run.
struct Restorable {
  Restorable(const Device& device, const Shape& shape, std::int64_t columns)
      : saved(device.allocate(shape.batch * shape.n * columns * size_of(shape.scalar))),
        matrix{.buffer = device.allocate(saved.size_bytes()),
               .scalar = shape.scalar,
               .rows = shape.n,
               .columns = columns,
               .order = linalg::Order::column_major,
               .batch = shape.batch} {}

  void save() const { saved.copy_from(matrix.buffer); }
  void restore() const { matrix.buffer.copy_from(saved); }

  /// Fills it with numbers between -1 and 1, and saves it.
  void fill() const {
    const auto upload = [&]<class T>(T) {
      std::vector<T> values(saved.size_bytes() / sizeof(T));
      std::ranges::generate(values,
                            [i = 0U]() mutable { return (++i * 2654435761U) * 0x1p-31 - 1; });
      matrix.buffer.upload(std::span{values});
    };
    matrix.scalar == Scalar::float32 ? upload(float{}) : upload(double{});
    save();
  }

  /// One column of the batch's last matrix.
  [[nodiscard]] std::vector<double> column(std::int64_t index, bool as_saved = false) const {
    const auto download = [&]<class T>(T) {
      std::vector<T> values(matrix.rows);
      const std::size_t first = ((matrix.batch - 1) * matrix.columns + index) * matrix.rows;
      (as_saved ? saved : matrix.buffer)
          .view(first * sizeof(T), values.size() * sizeof(T))
          .download(std::span{values});
      return std::vector<double>(values.begin(), values.end());
    };
    return matrix.scalar == Scalar::float32 ? download(float{}) : download(double{});
  }

  /// Over at least five runs and a twentieth of a second.
  [[nodiscard]] double median_us(const Action& action) const {
    std::vector<double> times;
    for (const Stopwatch all; times.size() < 5 || all.elapsed_us() < 5e4;) {
      restore();
      const Stopwatch stopwatch;
      action();
      times.push_back(stopwatch.elapsed_us());
    }
    return median(times);
  }

  Buffer saved;
  Matrix matrix;
};

/// The matrices of linalg::generate.
struct Problem {
  Problem(const Device& its_device, const Shape& its_shape)
      : device(its_device),
        shape(its_shape),
        a(device, shape, shape.n),
        cholesky(device, a.matrix, shape.triangle),
        queue(device.make_queue()) {
    linalg::generate(device, a.matrix);
    a.save();
  }

  void factor() const { cholesky.factor(queue).wait(); }

  /// Checks that (A + v v') x = b for the batch's last matrix, to a few roundings.
  void check_solution(const std::vector<double>& x, const std::vector<double>& b,
                      const std::vector<double>& v = {}) const {
    const int n = static_cast<int>(shape.n);
    const double roundoff = shape.scalar == Scalar::float32 ? 0x1p-24 : 0x1p-53;
    for (int i = 0; i < n; ++i) {
      long double sum = 0;
      double size = 0;
      for (int j = 0; j < n; ++j) {
        const double entry =
            linalg::abi::test_entry(n, shape.batch - 1, i, j) + (v.empty() ? 0 : v[i] * v[j]);
        sum += entry * x[j];
        size += std::abs(entry * x[j]);
      }
      if (!(std::abs(sum - b[i]) <= 200 * roundoff * size)) {
        require(false, fmt::format("row {} of A x is {}, not {}", i, double(sum), b[i]));
      }
    }
  }

  /// Adds a baseline, if `check` passes after its first run. Of two with one name, the quicker
  /// stays.
  void add_baseline(Result& result, const std::string& name, const Restorable& operand,
                    const Action& action, const Action& check) const {
    operand.restore();
    action();
    check();
    wait_until_parked(device);
    const double time_us = operand.median_us(action);
    if (result.baselines.empty() || result.baselines.back().first != name) {
      result.baselines.emplace_back(name, time_us);
    }
    result.baselines.back().second = std::min(result.baselines.back().second, time_us);
  }

  /// Whether cuSOLVER is a baseline here. A build without it is a problem on a GPU.
  bool takes_cusolver(Result& result) const {
    if (device.capabilities().native_streams && !kHasCusolver) {
      result.problems.emplace_back(
          "this build has no cuSOLVER baseline; install the whole toolkit");
    }
    return device.capabilities().native_streams && kHasCusolver;
  }

  const Device& device;
  Shape shape;
  Restorable a;
  linalg::Cholesky cholesky;
  Queue queue;
};

template <class T>
void openblas_potrf(const Matrix& a, int threads) {
  const linalg::BlasThreads setting(threads);
  const auto n = static_cast<int>(a.rows);
  int info = 0;
  for (std::int64_t matrix = 0; matrix < a.batch; ++matrix) {
    linalg::blas<T>().potrf("L", &n, static_cast<T*>(a.buffer.data()) + matrix * n * n, &n, &info);
  }
}

Result measure_factor(const Device& device, const Shape& shape) {
  const Problem problem(device, shape);
  const Matrix& a = problem.a.matrix;
  const std::size_t matrix_bytes = a.buffer.size_bytes() / a.batch;
  Matrix last = a;
  last.buffer = a.buffer.view((a.batch - 1) * matrix_bytes, matrix_bytes);
  last.batch = 1;
  const linalg::Residual residual(device, last, shape.triangle);
  problem.factor();
  const double ratio = residual.ratio();
  require(ratio < 1, fmt::format("the residual ratio is {}", ratio));

  // A baseline is checked by its determinants. cuSOLVER may overwrite the other triangle, which the
  // residual needs.
  const auto log_determinants = [&] {
    std::vector<double> values(a.batch);
    const Buffer sums = device.upload(std::span{values});
    problem.cholesky.log_determinant(problem.queue, sums).wait();
    sums.download(std::span{values});
    return values;
  };
  const Action check = [&, expected = log_determinants()] {
    const auto close = [](double x, double y) { return std::abs(x - y) <= 1e-5 * std::abs(y); };
    require(std::ranges::equal(log_determinants(), expected, close),
            "the baseline and ringlane give different determinants");
  };
  Result result{.ringlane = problem.a.median_us([&] { problem.factor(); })};
  if (device.capabilities().host_memory) {
    const auto potrf = a.scalar == Scalar::float32 ? openblas_potrf<float> : openblas_potrf<double>;
    const Action action = [&] { potrf(a, static_cast<int>(device.workers())); };
    problem.add_baseline(result, "openblas", problem.a, action, check);
  } else if (problem.takes_cusolver(result)) {
    if constexpr (kHasCusolver) {
      for (const auto make : {cusolver::potrf, cusolver::xpotrf}) {
        if (a.batch == 1 || make == cusolver::potrf) {
          problem.add_baseline(result, "cusolver", problem.a, make(device, a, shape.triangle),
                               check);
        }
      }
    }
  }
  return result;
}

Result measure_solve(const Device& device, const Shape& shape, std::int64_t sides) {
  const Problem problem(device, shape);
  const Restorable b(device, shape, sides);
  b.fill();
  problem.factor();
  const Action check = [&] {
    problem.check_solution(b.column(sides - 1), b.column(sides - 1, true));
  };
  const Action solve = [&] { problem.cholesky.solve(problem.queue, b.matrix).wait(); };
  solve();
  check();
  Result result{.ringlane = b.median_us(solve)};
  if (problem.takes_cusolver(result)) {
    if constexpr (kHasCusolver) {
      problem.add_baseline(result, "cusolver", b,
                           cusolver::potrs(device, problem.a.matrix, b.matrix), check);
    }
  }
  return result;
}

/// potri writes one triangle, and ringlane both. The first column lies in the lower.
Result measure_inverse(const Device& device, const Shape& shape) {
  const Problem problem(device, shape);
  const Restorable inverse(device, shape, shape.n);
  problem.factor();
  inverse.saved.copy_from(problem.a.matrix.buffer);
  std::vector<double> unit(shape.n);
  unit[0] = 1;
  const Action check = [&] { problem.check_solution(inverse.column(0), unit); };
  const Action invert = [&] { problem.cholesky.inverse(problem.queue, inverse.matrix).wait(); };
  invert();
  check();
  Result result{.ringlane = inverse.median_us(invert)};
  if (problem.takes_cusolver(result)) {
    if constexpr (kHasCusolver) {
      problem.add_baseline(result, "cusolver", inverse, cusolver::potri(device, inverse.matrix),
                           check);
    }
  }
  return result;
}

Result measure_update(const Device& device, const Shape& shape) {
  const Problem problem(device, shape);
  const double refactor_us = problem.a.median_us([&] { problem.factor(); });
  problem.a.save();
  const Restorable v(device, shape, 1);
  v.fill();
  const Action update = [&] { problem.cholesky.update(problem.queue, v.matrix).wait(); };
  update();
  problem.cholesky.solve(problem.queue, v.matrix).wait();
  problem.check_solution(v.column(0), v.column(0, true), v.column(0, true));
  v.restore();
  return {.ringlane = problem.a.median_us(update), .baselines = {{"refactor", refactor_us}}};
}

}  // namespace

void run_cholesky(Suite& suite) {
  const Device& device = suite.device();
  const bool gpu = device.capabilities().ptx;
  const auto run = [&](const std::string& name, bool everywhere, const auto& measure) {
    everywhere || gpu ? suite.run(name, measure) : suite.run_if_named(name, measure);
  };
  constexpr std::int64_t kLarge = 4096;
  for (const Scalar scalar : {Scalar::float32, Scalar::float64}) {
    for (Shape shape{scalar, 256}; shape.n <= 16384; shape.n *= 2) {
      run(shape.name(), shape.n <= kLarge, [&] { return measure_factor(device, shape); });
    }
  }
  for (const Shape& shape : {Shape{Scalar::float32, kLarge, 1, Triangle::upper},
                             {Scalar::float32, 32, 4096},
                             {Scalar::float32, 128, 1024},
                             {Scalar::float64, 512, 128},
                             {Scalar::float64, 6, 100'000}}) {
    run(shape.name(), false, [&] { return measure_factor(device, shape); });
  }
  for (const Shape& shape : {Shape{Scalar::float32, kLarge}, {Scalar::float64, kLarge}}) {
    for (const std::int64_t sides : {1, 64, 4096}) {
      run(shape.name("solve", fmt::format("x{}", sides)), false,
          [&] { return measure_solve(device, shape, sides); });
    }
  }
  const Shape many{Scalar::float64, 50, 2000};
  run(many.name("solve"), false, [&] { return measure_solve(device, many, 1); });
  const Shape inverted{Scalar::float64, 2048};
  run(inverted.name("inverse"), false, [&] { return measure_inverse(device, inverted); });
  const Shape updated{Scalar::float64, kLarge};
  run(updated.name("update"), false, [&] { return measure_update(device, updated); });
}

}  // namespace ringlane::bench

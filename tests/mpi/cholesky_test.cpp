#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <ringlane/linalg/check.hpp>
#include <ringlane/mpi/check.hpp>
#include <ringlane/mpi/cholesky.hpp>
#include <vector>

#include "mpi/lockstep.hpp"

namespace ringlane::mpi {
namespace {

using linalg::Scalar;
using linalg::Triangle;

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

/// A whole matrix, which every rank has.
struct Whole {
  int rows;
  int columns;
  std::vector<double> values;

  Whole(int height, int width, const std::function<double(int, int)>& entry)
      : rows(height), columns(width) {
    for (int e = 0; e < rows * columns; ++e) {
      values.push_back(entry(e / columns, e % columns));
    }
  }
  double& operator()(int i, int j) { return values[i * columns + j]; }
  double operator()(int i, int j) const { return values[i * columns + j]; }
};

/// Its entries are floats, and every one of them matters to the factor.
Whole covariance(int n) {
  return {n, n, [](int i, int j) {
            const double scale = (1 + i % 3) * (1 + j % 3);
            return static_cast<float>(scale * (std::exp(-std::abs(i - j) / 20.0) + (i == j) + 1));
          }};
}

Whole plain_factor(const Whole& a) {
  Whole l(a.rows, a.rows, [](int, int) { return 0; });
  for (int i = 0; i < a.rows; ++i) {
    for (int j = 0; j <= i; ++j) {
      double rest = a(i, j);
      for (int k = 0; k < j; ++k) {
        rest -= l(i, k) * l(j, k);
      }
      l(i, j) = i == j ? std::sqrt(rest) : rest / l(j, j);
    }
  }
  return l;
}

/// `lower` in the triangle, and `other` outside it.
Whole in_triangle(const Whole& lower, Triangle triangle,
                  const std::function<double(int, int)>& other) {
  return {lower.rows, lower.rows, [&](int i, int j) {
            const auto [row, column] =
                triangle == Triangle::lower ? std::pair{i, j} : std::pair{j, i};
            return row >= column ? lower(row, column) : other(i, j);
          }};
}

double poison(int /*i*/, int /*j*/) { return kNotANumber; }

/// This rank's part of a Whole, dealt by counting rather than by Axis, with NaNs in its gaps.
class Dealt {
 public:
  Dealt(const Grid& grid, const Device& device, const Whole& whole, const Matrix& shape)
      : matrix(shape),
        rows_(own(whole.rows, shape.row_block, shape.first_row, grid.rows(), grid.row())),
        columns_(own(whole.columns, shape.column_block, shape.first_column, grid.columns(),
                     grid.column())) {
    matrix.rows = whole.rows;
    matrix.columns = whole.columns;
    matrix.leading_dimension = std::ssize(rows_) + grid.job().rank() % 3;
    const std::vector<double> doubles = part_of(whole);
    const std::vector<float> floats(doubles.begin(), doubles.end());
    matrix.buffer = shape.scalar == Scalar::float32 ? device.upload(std::span{floats})
                                                    : device.upload(std::span{doubles});
  }

  [[nodiscard]] std::vector<double> download() const {
    std::vector<double> doubles(matrix.leading_dimension * columns_.size());
    std::vector<float> floats(doubles.size());
    if (matrix.scalar == Scalar::float32) {
      matrix.buffer.download(std::span{floats});
      return {floats.begin(), floats.end()};
    }
    matrix.buffer.download(std::span{doubles});
    return doubles;
  }

  void expect(const Whole& whole, double tolerance) const {
    const std::vector<double> expected = part_of(whole);
    const std::vector<double> found = download();
    for (std::size_t e = 0; e < found.size(); ++e) {
      if (!std::isnan(expected[e]) || !std::isnan(found[e])) {
        ASSERT_NEAR(found[e], expected[e], tolerance) << "local entry " << e;
      }
    }
  }

  Matrix matrix;

 private:
  static std::vector<int> own(int extent, std::int64_t block, int first, int places, int place) {
    std::vector<int> indices;
    for (int index = 0; index < extent; ++index) {
      if ((first + index / block) % places == place) {
        indices.push_back(index);
      }
    }
    return indices;
  }

  [[nodiscard]] std::vector<double> part_of(const Whole& whole) const {
    std::vector<double> entries;
    for (const int j : columns_) {
      for (const int i : rows_) {
        entries.push_back(whole(i, j));
      }
      entries.insert(entries.end(), matrix.leading_dimension - rows_.size(), kNotANumber);
    }
    return entries;
  }

  std::vector<int> rows_;
  std::vector<int> columns_;
};

class Factors : public testing::Test {
 protected:
  static void SetUpTestSuite() { device = Job(MPI_COMM_WORLD).open_device(); }
  static void TearDownTestSuite() { device = {}; }

  /// Square blocks, the first of which is on the last rank.
  static Matrix blocks_of(int size, const Grid& grid, Scalar scalar = Scalar::float64) {
    return {.scalar = scalar,
            .row_block = size,
            .column_block = size,
            .first_row = grid.rows() - 1,
            .first_column = grid.columns() - 1};
  }

  /// Factors, takes the log-determinant, and solves for each of these numbers of right-hand sides.
  static void check(const Grid& grid, int n, const Matrix& shape, Triangle triangle,
                    std::initializer_list<int> sides) {
    SCOPED_TRACE(fmt::format("n {}, blocks of {}, grid {} x {}, {}", n, shape.row_block,
                             grid.rows(), grid.columns(),
                             triangle == Triangle::lower ? "lower" : "upper"));
    const double tolerance = shape.scalar == Scalar::float32 ? 1e-3 : 1e-11;
    const Whole a = covariance(n);
    const Whole l = plain_factor(a);
    const Dealt dealt(grid, device, in_triangle(a, triangle, poison), shape);
    Cholesky cholesky(grid, device, dealt.matrix, triangle);
    EXPECT_EQ(cholesky.factor(), 0);
    dealt.expect(in_triangle(l, triangle, poison), tolerance / 10);
    double logarithm = 0;
    for (int i = 0; i < n; ++i) {
      logarithm += 2 * std::log(l(i, i));
    }
    EXPECT_NEAR(cholesky.log_determinant(), logarithm, tolerance);
    for (const int count : sides) {
      const Whole x(n, count, [](int i, int j) { return (i * 7 + j * 13) % 17 / 8.0 - 1; });
      const Whole b(n, count, [&](int i, int j) {
        double sum = 0;
        for (int k = 0; k < n; ++k) {
          sum += a(i, k) * x(k, j);
        }
        return sum;
      });
      Matrix b_shape = shape;
      b_shape.column_block = 3;
      b_shape.first_column = count % grid.columns();
      const Dealt solution(grid, device, b, b_shape);
      cholesky.solve(solution.matrix);
      solution.expect(x, tolerance);
    }
  }

  static std::string refusal(const std::function<void()>& call) {
    try {
      call();
    } catch (const SharedError& error) {
      return error.what();
    }
    return "nothing was thrown";
  }

  static inline Device device;
  const Job job{MPI_COMM_WORLD};
  const Grid squarest{job};
};

TEST_F(Factors, AreRightOnEveryGrid) {
  for (int rows = 1; rows <= job.size(); ++rows) {
    if (job.size() % rows == 0) {
      const Grid grid(job, {.rows = rows, .order = linalg::Order::column_major});
      check(grid, 45, blocks_of(7, grid), Triangle::lower, {2, 8});
      check(grid, 45, {.row_block = 7, .column_block = 7}, Triangle::upper, {1, 4});
    }
  }
}

TEST_F(Factors, AreRightInWideBlocks) {
  check(squarest, 431, blocks_of(200, squarest), Triangle::lower, {1});
  check(squarest, 290, blocks_of(70, squarest), Triangle::upper, {67});
}

TEST_F(Factors, AreRightInFloat32) {
  check(squarest, 150, blocks_of(40, squarest, Scalar::float32), Triangle::lower, {1, 5});
}

TEST_F(Factors, AreRightWhereRanksHoldNothing) {
  check(squarest, 0, blocks_of(4, squarest), Triangle::lower, {2});
  check(squarest, 1, {}, Triangle::upper, {0, 1});
  check(squarest, 8, blocks_of(4, squarest), Triangle::lower, {1});
  check(squarest, 4, blocks_of(1, squarest), Triangle::upper, {4});
}

TEST_F(Factors, NameTheFirstBadPivotAndCanBeTakenAgain) {
  const Whole good = covariance(100);
  const Matrix shape = blocks_of(40, squarest);
  const Dealt dealt(squarest, device, good, shape);
  Cholesky cholesky(squarest, device, dealt.matrix);
  const auto factor = [&](const Whole& a) {
    dealt.matrix.buffer.copy_from(Dealt(squarest, device, a, shape).matrix.buffer);
    return cholesky.factor();
  };
  EXPECT_EQ(factor(good), 0);
  const std::vector<double> bits = dealt.download();
  for (const auto& [pivot, value] : {std::pair{1, 0.0}, {41, -1}, {77, kNotANumber}, {100, 0.5}}) {
    Whole a = good;
    a(99, 99) = -1;
    a(pivot - 1, pivot - 1) = value;
    EXPECT_EQ(factor(a), pivot);
    EXPECT_TRUE(std::isnan(cholesky.log_determinant()));
  }
  EXPECT_EQ(factor(good), 0);
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  EXPECT_TRUE(std::ranges::equal(dealt.download(), bits, same));
}

TEST_F(Factors, AreRefusedByAllRanksIfOneHasBadInput) {
  const Dealt dealt(squarest, device, covariance(12), blocks_of(2, squarest));
  const auto expect_refusal = [&](std::string_view cause, bool here,
                                  const std::function<void(Matrix&)>& spoil) {
    Matrix a = dealt.matrix;
    if (here) {
      spoil(a);
    }
    const std::string message = refusal([&] { Cholesky(squarest, device, a); });
    EXPECT_NE(message.find(cause), std::string::npos) << message;
  };
  const bool last = job.rank() == job.size() - 1;
  expect_refusal("square", true, [](Matrix& a) { a.columns = 4; });
  expect_refusal("row_block is 0", true, [](Matrix& a) { a.row_block = 0; });
  expect_refusal("2147483648", true, [](Matrix& a) { a.rows = a.columns = 1LL << 31; });
  expect_refusal("first_row", true, [&](Matrix& a) { a.first_row = squarest.rows(); });
  expect_refusal("leading_dimension is 1", last, [](Matrix& a) { a.leading_dimension = 1; });
  expect_refusal("its buffer has 0", last, [](Matrix& a) { a.buffer = {}; });
  expect_refusal(job.size() > 1 ? "as on rank 0" : "square", last, [](Matrix& a) { a.rows = 10; });

  Cholesky cholesky(squarest, device, dealt.matrix);
  const Dealt b(squarest, device, covariance(12), blocks_of(3, squarest));
  EXPECT_NE(refusal([&] { cholesky.solve(b.matrix); }).find("row_block"), std::string::npos);
}

TEST_F(Factors, EndOnAllRanksIfOnesWorkFails) {
  // A misaligned part is noticed only when the first task on it is submitted.
  const Whole a = covariance(24);
  const Dealt dealt(squarest, device, a, blocks_of(2, squarest));
  Matrix spoilt = dealt.matrix;
  if (const std::size_t size = spoilt.buffer.size_bytes(); job.rank() == 0) {
    spoilt.buffer = device.allocate(size + 1).view(1, size);
  }
  Cholesky cholesky(squarest, device, spoilt);
  EXPECT_NE(refusal([&] { std::ignore = cholesky.factor(); }).find("multiple of 8"),
            std::string::npos);
  EXPECT_NE(refusal([&] { Cholesky(squarest, device, dealt.matrix).solve(spoilt); }).find("of 8"),
            std::string::npos);

  detail::Lockstep lockstep(job, device, Scalar::float64);
  const detail::Panel panel(device, Scalar::float64, 100'000);
  if (job.rank() == 0) {
    lockstep.queue().host([] { throw Error(ErrorCode::task_failed, "a task failed"); });
  }
  lockstep.add_up(panel, 100'000, 0, job.communicator());
  EXPECT_TRUE(refusal([&] { lockstep.least(); }).ends_with("a task failed"));
  EXPECT_EQ(lockstep.least(job.rank() + 5), 5);
}

TEST_F(Factors, HaveTheTestMatrixOfOneProcess) {
  constexpr int kOrder = 150;
  Whole expected(kOrder, kOrder, poison);
  const Device cpu = job.open_device("cpu");
  const Buffer whole = cpu.allocate(kOrder * kOrder * sizeof(double));
  linalg::generate(cpu, {.buffer = whole, .rows = kOrder, .columns = kOrder});
  whole.download(std::span{expected.values});
  const Dealt dealt(squarest, device, {kOrder, kOrder, poison}, blocks_of(11, squarest));
  generate(squarest, device, dealt.matrix);
  dealt.expect(expected, 0);
}

/// Against a factor with errors so large that rounding does not matter.
void check_residual(const Grid& grid, const Device& device, const Matrix& shape,
                    Triangle triangle) {
  constexpr int kOrder = 37;
  const Whole a = covariance(kOrder);
  const Dealt dealt(grid, device, a, shape);
  const Residual residual(grid, device, dealt.matrix, triangle);
  EXPECT_EQ(Cholesky(grid, device, dealt.matrix, triangle).factor(), 0);
  EXPECT_LT(residual.ratio(), 1);

  const Whole exact = plain_factor(a);
  Whole l(kOrder, kOrder,
          [&](int i, int j) { return static_cast<float>(exact(i, j) * (1 + j % 5)); });
  double error = 0;
  double size = 0;
  for (int j = 0; j < kOrder; ++j) {
    double errors = 0;
    double sizes = 0;
    for (int i = 0; i < kOrder; ++i) {
      double entry = -a(i, j);
      for (int k = 0; k < kOrder; ++k) {
        entry += l(i, k) * l(j, k);
      }
      errors += std::abs(entry);
      sizes += std::abs(a(i, j));
    }
    error = std::max(error, errors);
    size = std::max(size, sizes);
  }
  const auto ratio_of = [&](const Whole& factor) {
    dealt.matrix.buffer.copy_from(
        Dealt(grid, device, in_triangle(factor, triangle, a), shape).matrix.buffer);
    return residual.ratio();
  };
  const double roundoff = shape.scalar == Scalar::float32 ? 0x1p-24 : 0x1p-53;
  EXPECT_NEAR(ratio_of(l) * roundoff * kOrder, error / size, 1e-12);
  l(30, 3) = kNotANumber;
  EXPECT_TRUE(std::isnan(ratio_of(l)));
}

TEST_F(Factors, HaveLapacksResidual) {
  check_residual(squarest, device, blocks_of(8, squarest), Triangle::upper);
}

TEST_F(Factors, HaveLapacksResidualInFloat32) {
  check_residual(squarest, device, blocks_of(8, squarest, Scalar::float32), Triangle::lower);
}

}  // namespace
}  // namespace ringlane::mpi

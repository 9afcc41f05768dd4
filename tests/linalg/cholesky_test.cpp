#include <ringlane/linalg.hpp>
#include <ringlane/linalg/check.hpp>
#include <thread>

#include "fixture.hpp"
#include "lapack.hpp"

namespace ringlane::test {
namespace {

using linalg::Cholesky;

class CholeskyTest : public testing::TestWithParam<std::string> {
 protected:
  struct Factored {
    std::vector<Dense> l;
    Infos info;
  };

  [[nodiscard]] Factored factor(const std::vector<Dense>& matrices, const Layout& layout) const {
    const Stored stored(device, matrices, layout);
    const Cholesky cholesky(device, stored.matrix(), layout.triangle);
    cholesky.factor(queue).wait(kPatience);
    return {stored.download(), read_all<std::int32_t>(cholesky.info())};
  }

  void SetUp() override {
    if (!device.capabilities().float64) {
      GTEST_SKIP() << "needs Capabilities::float64";
    }
  }

  [[nodiscard]] bool on_cuda() const { return device.capabilities().ptx; }

  /// An OpenCL device may be as slow as the CPU, so it takes the large cases only when asked to.
  [[nodiscard]] bool large() const { return on_cuda() || full_size(); }

  Device device = Device::open(GetParam());
  Queue queue = device.make_queue();
};

TEST_P(CholeskyTest, FactorsEverySizeInEveryLayout) {
  std::vector sizes{0, 1, 2, 7, 8, 9, 31, 32, 33, 63, 64, 65, 97, 127, 128, 129, 257};
  if (large()) {
    sizes.insert(sizes.end(), {255, 256, 521});
  }
  for (const Layout& layout : each_layout()) {
    for (const int n : sizes) {
      SCOPED_TRACE(describe(layout, n));
      const Dense a = easy(n);
      const auto [l, info] = factor({a}, layout);
      EXPECT_EQ(info, Infos{0});
      expect_factor(a, l[0], layout.scalar);
    }
  }
}

TEST_P(CholeskyTest, GivesTheTextbookExampleExactly) {
  Dense a(3, 3);
  a.values = {4, 12, -16, 12, 37, -43, -16, -43, 98};
  for (const Scalar scalar : kScalars) {
    EXPECT_EQ(factor({a}, {scalar}).l[0].values, (std::vector<double>{2, 0, 0, 6, 1, 0, -8, 5, 3}));
  }
}

TEST_P(CholeskyTest, NamesTheFirstBadPivotOfEachMatrixAsLapackDoes) {
  for (const Layout& layout : {Layout{Scalar::float32}, {Scalar::float64, Order::column_major}}) {
    for (const int n : {20, 150}) {
      SCOPED_TRACE(describe(layout, n));
      std::vector<Dense> batch{easy(n)};
      Infos expected{0};
      for (const int pivot : {1, 8, 9, 32, 33, 64, 65, 77, 128, 129, n}) {
        for (const double value : {-1.0, 0.0}) {
          if (pivot <= n) {
            Dense a = easy(n);
            a(pivot - 1, pivot - 1) = value;
            a(n - 1, n - 1) = value;
            batch.push_back(a);
            expected.push_back(pivot);
            ASSERT_EQ(lapack_factor(a, layout.scalar), pivot);
            EXPECT_EQ(factor({batch.back()}, layout).info, Infos{pivot});
          }
        }
      }
      const auto [l, info] = factor(batch, layout);
      EXPECT_EQ(info, expected);
      expect_factor(batch[0], l[0], layout.scalar);
      const auto leading = [&](const Dense& whole) { return tabulate(n - 1, n - 1, whole); };
      expect_factor(leading(batch.back()), leading(l.back()), layout.scalar);
    }
  }
}

TEST_P(CholeskyTest, ANanAnywhereInTheTriangleFailsAtItsRow) {
  for (const Scalar scalar : kScalars) {
    for (const auto& [n, row, column] : std::vector<std::array<int, 3>>{{1, 0, 0},
                                                                        {2, 1, 0},
                                                                        {30, 29, 3},
                                                                        {150, 0, 0},
                                                                        {150, 63, 63},
                                                                        {150, 64, 63},
                                                                        {150, 70, 66},
                                                                        {150, 149, 0},
                                                                        {150, 149, 149}}) {
      Dense a = tabulate(n, n, [](int i, int j) { return i == j; });
      a(row, column) = kNan;
      EXPECT_EQ(factor({a}, {scalar}).info, Infos{row + 1}) << row << ", " << column;
    }
  }
}

TEST_P(CholeskyTest, TheMatrixOfOnesFailsAtPivotTwo) {
  for (const Scalar scalar : kScalars) {
    for (const int n : {2, 100}) {
      const Dense ones = tabulate(n, n, [](int, int) { return 1; });
      EXPECT_EQ(factor({ones}, {scalar}).info, Infos{2});
      EXPECT_EQ(factor({ones, easy(n), ones}, {scalar}).info, (Infos{2, 0, 2}));
    }
  }
}

TEST_P(CholeskyTest, TakesSubnormalAndInfinitePivots) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const Scalar scalar : kScalars) {
    const double root = scalar == Scalar::float32 ? 0x1p-70 : 0x1p-530;
    for (const int n : {10, 70}) {
      Dense expected = tabulate(n, n, [](int i, int j) { return i == j ? 2 : 0; });
      expected(3, 3) = root;
      expected(n - 2, n - 2) = kInfinity;
      const Dense a = tabulate(n, n, [&](int i, int j) { return expected(i, j) * expected(i, j); });
      const auto [l, info] = factor({a}, {scalar});
      EXPECT_EQ(info, Infos{0});
      EXPECT_TRUE(l[0] == expected);
    }
  }
}

TEST_P(CholeskyTest, IsAsAccurateAsLapackOnHardMatricesAtAnyScale) {
  for (const int n : {30, large() ? 400 : 140}) {
    for (const Scalar scalar : kScalars) {
      const bool single = scalar == Scalar::float32;
      const double least = single ? 1e-6 : 1e-14;
      const Dense spectra = tabulate(3, n, [&](int kind, int i) {
        return kind == 0 ? std::pow(least, i / (n - 1.0)) : (i == 0) == (kind == 1) ? 1 : least;
      });
      for (int kind = 0; kind < spectra.rows; ++kind) {
        const auto first = spectra.values.begin() + kind * n;
        const Dense plain = with_eigenvalues({first, first + n});
        for (const int exponent : {0, single ? 126 : 1022, single ? -102 : -969}) {
          SCOPED_TRACE(fmt::format("{}, spectrum {}, 2^{}", describe({scalar}, n), kind, exponent));
          const auto scaled = [&](int i, int j) { return std::ldexp(plain(i, j), exponent); };
          const Dense a = rounded(tabulate(n, n, scaled), scalar);
          Dense reference = a;
          ASSERT_EQ(lapack_factor(reference, scalar), 0);
          const auto [l, info] = factor({a}, {scalar});
          ASSERT_EQ(info, Infos{0});
          expect_as_accurate(residual_ratio(a, l[0], scalar), residual_ratio(a, reference, scalar));
        }
      }
    }
  }
}

TEST_P(CholeskyTest, IsAsAccurateAsLapackOnRealMatrices) {
  if (!std::filesystem::exists(real_matrices())) {
    GTEST_SKIP() << "RINGLANE_TEST_DATA names no folder that has matrices/spd";
  }
  const int largest = large() ? 5000 : static_cast<int>(sized(1200, 0));
  for_each_real_matrix(largest, [&](const std::string& name, const Dense& a) {
    for (const Scalar scalar : kScalars) {
      SCOPED_TRACE(fmt::format("{}, {}", name, describe({scalar}, a.rows)));
      const Stored stored(device, {a}, {scalar}, true);
      const linalg::Residual residual(device, stored.matrix(), Triangle::lower);
      const Cholesky cholesky(device, stored.matrix());
      cholesky.factor(queue).wait(kPatience);
      if (read_all<std::int32_t>(cholesky.info()) != Infos{0}) {
        // Two of them are at the edge of what float32 can do.
        EXPECT_TRUE(scalar == Scalar::float32 && (name == "nos2" || name == "nos7"));
        continue;
      }
      const double ours = residual.ratio();
      Dense reference = a;
      if (lapack_factor(reference, scalar) == 0) {
        stored.upload({reference});
        expect_as_accurate(ours, residual.ratio());
      }
    }
  });
}

TEST_P(CholeskyTest, TheResidualMeasuresAPlantedError) {
  for (const Triangle triangle : {Triangle::lower, Triangle::upper}) {
    const int n = 300;
    const Stored stored(device, {Dense(n, n)}, {Scalar::float32}, true);
    linalg::generate(device, stored.matrix());
    const Dense a = stored.download()[0];
    const auto entry = [](int i, int j) { return linalg::abi::test_entry(n, 0, i, j); };
    ASSERT_TRUE(a == rounded(tabulate(n, n, entry), Scalar::float32));
    const linalg::Residual residual(device, stored.matrix(), triangle);
    Dense l = a;
    ASSERT_EQ(lapack_factor(l, Scalar::float32), 0);
    l(280, 70) += 0.5;
    l = rounded(l, Scalar::float32);
    stored.upload({tabulate(
        n, n, [&](int i, int j) { return triangle == Triangle::lower ? l(i, j) : l(j, i); })});
    const double expected = residual_ratio(a, l, Scalar::float32);
    EXPECT_GT(expected, 30);
    EXPECT_NEAR(residual.ratio(), expected, 1e-9 * expected);
  }
}

TEST_P(CholeskyTest, SolvesAndTakesDeterminantsOfBatches) {
  for (const Layout& layout : each_layout()) {
    for (const auto& [n, count] : {std::pair{0, 2}, {1, 1}, {5, 0}, {65, 130}, {270, 1}}) {
      SCOPED_TRACE(describe(layout, n));
      const std::vector<Dense> a{easy(n, 1), easy(n, 2)};
      const std::vector<Dense> b{sides(n, count, 1), sides(n, count, 2)};
      const Stored stored(device, a, layout);
      const Stored x(device, b,
                     {layout.scalar, layout.aligned ? Order::row_major : Order::column_major},
                     true);
      const Buffer logdets = device.allocate(2 * sizeof(double));
      const Cholesky cholesky(device, stored.matrix(), layout.triangle);
      cholesky.factor(queue);
      cholesky.solve(queue, x.matrix());
      cholesky.log_determinant(queue, logdets).wait(kPatience);
      for (int m = 0; m < 2; ++m) {
        expect_solution(a[m], x.download()[m], b[m], layout.scalar);
        Dense reference = a[m];
        double expected = 0;
        ASSERT_TRUE(n == 0 || lapack_factor(reference, Scalar::float64) == 0);
        for (int i = 0; i < n; ++i) {
          expected += 2 * std::log(reference(i, i));
        }
        EXPECT_NEAR(read_all<double>(logdets)[m], expected, 64 * n * roundoff(layout.scalar));
      }
    }
  }
}

TEST_P(CholeskyTest, TakesViewsAtAnyEntryOfEitherMemory) {
  const int n = 70;
  const Dense a = easy(n);
  const Dense b = sides(n, 1);
  // One buffer holds a spare entry, A, b and the log-determinant.
  std::vector<double> values{-1};
  values.insert(values.end(), a.values.begin(), a.values.end());
  values.insert(values.end(), b.values.begin(), b.values.end());
  values.push_back(kNan);
  for (const Memory memory : {Memory::device, Memory::host}) {
    const Buffer whole = device.upload(std::span{values}, memory);
    const auto part = [&](int first, int count) { return whole.view(8 * first, 8 * count); };
    const Cholesky cholesky(device, {.buffer = part(1, n * n), .rows = n, .columns = n});
    cholesky.factor(queue);
    cholesky.solve(queue, {.buffer = part(1 + n * n, n), .rows = n, .columns = 1});
    cholesky.log_determinant(queue, part(1 + n * n + n, 1)).wait(kPatience);
    const std::vector<double> got = read_all<double>(whole);
    const Dense l = tabulate(n, n, [&](int i, int j) { return got[1 + i * n + j]; });
    expect_factor(a, l, Scalar::float64);
    expect_solution(a, tabulate(n, 1, [&](int i, int) { return got[1 + n * n + i]; }), b,
                    Scalar::float64);
    double logdet = 0;
    for (int i = 0; i < n; ++i) {
      logdet += 2 * std::log(l(i, i));
    }
    EXPECT_NEAR(got.back(), logdet, 1e-11);
    EXPECT_EQ(got.front(), -1);
    EXPECT_EQ(l(0, n - 1), a(0, n - 1));
  }
}

TEST_P(CholeskyTest, GivesTheSameBitsOnEveryRun) {
  for (const Scalar scalar : kScalars) {
    for (const auto& [n, batch] : {std::pair{large() ? 1500 : 300, 1}, {100, large() ? 300 : 9}}) {
      const Stored stored(device, std::vector(batch, easy(n)), {scalar});
      const Buffer& buffer = stored.matrix().buffer;
      const Buffer original = device.allocate(buffer.size_bytes());
      original.copy_from(buffer);
      const Cholesky cholesky(device, stored.matrix());
      cholesky.factor(queue).wait(kPatience);
      const std::vector<Dense> l = stored.download();
      EXPECT_EQ(std::ranges::count(l, l[0]), batch);
      const std::vector<std::uint32_t> first = read_all<std::uint32_t>(buffer);
      for (int run = 0; run < 10; ++run) {
        queue.copy(buffer, original);
        cholesky.factor(queue).wait(kPatience);
        ASSERT_TRUE(read_all<std::uint32_t>(buffer) == first) << describe({scalar}, n);
      }
    }
  }
}

TEST_P(CholeskyTest, WaitsForOthersAndOutlivesItsOwner) {
  const int n = 270;
  for (const bool ordered : {true, false}) {
    const Stored stored(device, {Dense(n, n)}, {});
    const Stored x(device, {sides(n, 1)}, {}, true);
    const Signal gate = device.make_signal();
    const Signal done = device.make_signal();
    const Queue first = device.make_queue({.ordered = ordered});
    const Queue second = device.make_queue({.ordered = ordered});
    Task factored;
    {
      const Cholesky cholesky(device, stored.matrix());
      factored = cholesky.factor(first, {.waits = {gate.at_least(1)}});
      cholesky.solve(second, x.matrix(), {.after = {factored}, .updates = {done.adding(1)}});
    }
    EXPECT_TRUE(stays_blocked(factored));
    // An upload would wait for the factorisation, but another queue's copy does not.
    const Stored input(device, {easy(n)}, {});
    queue.copy(stored.matrix().buffer, input.matrix().buffer).wait(kPatience);
    gate.set(1);
    done.wait(Comparison::at_least, 1, kPatience);
    expect_solution(easy(n), x.download()[0], sides(n, 1), Scalar::float64);
    second.wait(kPatience);
    EXPECT_EQ(done.value(), 1U);
  }
}

TEST_P(CholeskyTest, ADownloadFollowsTheCallsThatWereGivenItsBuffer) {
  const int n = 40;
  const Stored stored(device, {easy(n)}, {});
  const Stored x(device, {sides(n, 1)}, {}, true);
  const Cholesky cholesky(device, stored.matrix());
  queue.host([] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); });
  cholesky.factor(queue);
  cholesky.solve(queue, x.matrix());
  expect_solution(easy(n), x.download()[0], sides(n, 1), Scalar::float64);
}

TEST_P(CholeskyTest, FailsWithWhatItWaitsFor) {
  const int n = 270;
  const Stored stored(device, {easy(n)}, {});
  const Stored x(device, {sides(n, 1)}, {}, true);
  const Cholesky cholesky(device, stored.matrix());
  const Task failed = queue.host([] { throw std::runtime_error("no input"); });
  for (const bool ordered : {true, false}) {
    const Queue other = device.make_queue({.ordered = ordered});
    EXPECT_TRUE(fails_because(cholesky.solve(other, x.matrix(), {.after = {failed}}), "no input"));
    EXPECT_TRUE(x.download()[0] == sides(n, 1));
  }
}

TEST_P(CholeskyTest, ReplaysInAGraphAfterAFailure) {
  const int n = 270;
  const Stored stored(device, {easy(n)}, {});
  const Stored x(device, {sides(n, 2)}, {}, true);
  const Buffer logdet = device.allocate(sizeof(double));
  const Cholesky cholesky(device, stored.matrix());
  const Graph graph = queue.record([&] {
    cholesky.factor(queue);
    cholesky.solve(queue, x.matrix());
    cholesky.log_determinant(queue, logdet);
  });
  for (const int bad_pivot : {0, 200, 0}) {
    Dense a = easy(n, bad_pivot);
    a(199, 199) *= bad_pivot == 0 ? 1 : -1;
    stored.upload({a});
    x.upload({sides(n, 2)});
    queue.submit(graph).wait(kPatience);
    EXPECT_EQ(read_all<std::int32_t>(cholesky.info()), Infos{bad_pivot});
    EXPECT_EQ(std::isnan(read_all<double>(logdet)[0]), bad_pivot != 0);
    if (bad_pivot == 0) {
      expect_solution(a, x.download()[0], sides(n, 2), Scalar::float64);
    }
  }
}

// The tests of Handle judge the accuracy of these calls.
TEST_P(CholeskyTest, DoesTheWholeJobInPlace) {
  const int n = 40;
  const Layout layout{.triangle = Triangle::upper};
  const Dense ones = tabulate(n, n, [](int, int) { return 1; });
  const Stored stored(device, {ones}, layout);
  const Cholesky cholesky(device, stored.matrix(), layout.triangle);
  EXPECT_EQ(cholesky.factor_with_jitter(queue, {.first = 0.25}), std::vector{0.25});
  EXPECT_EQ(read_all<std::int32_t>(cholesky.info()), Infos{0});
  const Dense a = sum(ones, 0.25, identity(n));
  const Dense l = stored.download()[0];
  expect_factor(a, l, layout.scalar);

  const Stored x(device, {sides(n, 2)}, {}, true);
  cholesky.solve_triangular(queue, x.matrix()).wait(kPatience);
  expect_solution(l, x.download()[0], sides(n, 2), layout.scalar);
  cholesky.solve_triangular(queue, x.matrix(), linalg::Transpose::yes).wait(kPatience);
  expect_solution(a, x.download()[0], sides(n, 2), layout.scalar);

  const Stored inverse(device, {ones}, {}, true);
  cholesky.inverse(queue, inverse.matrix()).wait(kPatience);
  EXPECT_LT(inverse_ratio(a, inverse.download()[0], layout.scalar), 1);
  if (!device.capabilities().cuda_source) {
    return;
  }

  const Dense v = sides(n, 2);
  x.upload({v});
  cholesky.downdate(queue, x.matrix()).wait(kPatience);
  EXPECT_EQ(read_all<std::int32_t>(cholesky.update_info()), Infos{1});
  cholesky.update(queue, x.matrix()).wait(kPatience);
  EXPECT_EQ(read_all<std::int32_t>(cholesky.update_info()), Infos{0});
  expect_factor(sum(a, 1, product(v, transpose(v))), stored.download()[0], layout.scalar);
}

TEST_P(CholeskyTest, RefusesWhatDoesNotFit) {
  const Buffer buffer = device.allocate(100 * sizeof(double));
  const auto with = [&](auto change) {
    linalg::Matrix matrix{.buffer = buffer, .rows = 5, .columns = 5};
    change(matrix);
    return matrix;
  };
#define WITH(change) with([&]([[maybe_unused]] linalg::Matrix& m) { change; })
  EXPECT_REFUSED(Cholesky(device, WITH(m.columns = 4)), "5 x 4", "square");
  EXPECT_REFUSED(Cholesky(device, WITH(m.rows = m.columns = -1)), "rows is -1");
  EXPECT_REFUSED(Cholesky(device, WITH(m.batch = 1LL << 31)), "batch is", "2147483647");
  EXPECT_REFUSED(Cholesky(device, WITH(m.rows = m.columns = 11)), "968 bytes", "800");
  EXPECT_REFUSED(Cholesky(device, WITH(m.leading_dimension = 4)), "leading_dimension is 4");
  EXPECT_REFUSED(Cholesky(device, WITH(m.batch = 2; m.batch_stride = 24)), "batch_stride is 24");
  EXPECT_REFUSED(Cholesky(device, WITH(m.batch = 9; m.batch_stride = 1LL << 61)), "needs");
  EXPECT_REFUSED(Cholesky(device, WITH(m.buffer = buffer.view(4, 400))), "multiple of 8");
  EXPECT_REFUSED(Cholesky().factor(queue), "empty");
  const Cholesky cholesky(device, WITH());
  EXPECT_REFUSED(cholesky.solve(queue, WITH(m.rows = 4)), "4 rows");
  EXPECT_REFUSED(cholesky.solve(queue, WITH(m.batch = 2)), "batch of 2");
  EXPECT_REFUSED(cholesky.solve(queue, WITH(m.scalar = Scalar::float32)), "same scalar");
  EXPECT_REFUSED(cholesky.log_determinant(queue, buffer.view(0, 4)), "8 bytes");
  EXPECT_REFUSED(cholesky.factor(queue, {.only_if = Predicate{buffer}}), "only_if");
  const Cholesky none(device, WITH(m.batch = 0));
  none.factor(queue).wait(kPatience);
  EXPECT_EQ(none.info().size_bytes(), 0U);
#undef WITH
}

std::vector<std::string> device_ids() {
  std::vector<std::string> ids;
  for (const DeviceInfo& info : Device::list()) {
    ids.push_back(info.id);
  }
  return ids;
}

INSTANTIATE_TEST_SUITE_P(, CholeskyTest, testing::ValuesIn(device_ids()), [](auto device) {
  std::erase(device.param, ':');
  return device.param;
});

}  // namespace
}  // namespace ringlane::test

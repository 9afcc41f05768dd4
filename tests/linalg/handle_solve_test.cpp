// What a Handle does with a factor: solves, inverses, updates and determinants.
#include "handle_fixture.hpp"

namespace ringlane::test {
namespace {

TEST_P(HandleTest, SolvesEverySystemInEveryLayout) {
  std::vector<std::array<int, 3>> shapes{{1, 1, 1},   {3, 5, 37},  {6, 9, 2},  {16, 1, 11},
                                         {29, 70, 2}, {33, 1, 3},  {64, 3, 2}, {101, 2, 3},
                                         {150, 2, 1}, {129, 67, 2}};
  if (on_cuda()) {
    shapes.insert(shapes.end(),
                  {{50, 1, 700}, {128, 1, 5}, {256, 128, 1}, {700, 1, 1}, {333, 5, 3}});
  }
  for (const Solver solver : {Solver::warps, Solver::vectors, Solver::tiles}) {
    const Handle own = make_handle({.solver = solver});
    for (const Layout& layout : layouts()) {
      for (int turn = 0; const auto& [n, count, batch] : shapes) {
        const bool suits = count <= 5 && (solver == Solver::vectors || n <= 128);
        if (solver != Solver::tiles && (!has_kernels() || !suits)) {
          continue;
        }
        std::vector<Dense> l;
        std::vector<Dense> b;
        for (int m = 0; m < batch; ++m) {
          l.push_back(factor_of(easy(n, m), layout.scalar));
          b.push_back(sides(n, count, m));
        }
        const Stored stored(device, l, layout);
        for (const System system : kSystems) {
          SCOPED_TRACE(fmt::format("{}, {} sides, system {}, solver {}", describe(layout, n), count,
                                   int(system), int(solver)));
          const auto order = [](int bit) {
            return bit == 0 ? Order::row_major : Order::column_major;
          };
          const Stored source = whole(b, {layout.scalar, order(turn / 2 % 2)});
          const Stored x =
              blank(batch, n, count, {layout.scalar, order(turn % 2), {}, layout.aligned});
          ++turn;
          own.solve(queue, {stored.matrix(), layout.triangle}, system, view_of(source.matrix()),
                    x.matrix())
              .wait(kPatience);
          for (int m = 0; const Dense& got : x.download()) {
            const Dense upper = transpose(l[m]);
            const Dense matrix = system == System::a   ? product(l[m], upper)
                                 : system == System::l ? l[m]
                                                       : upper;
            expect_solution(matrix, got, b[m++], layout.scalar);
          }
        }
      }
    }
  }
}

TEST_P(HandleTest, Inverts) {
  for (const Layout& layout : layouts()) {
    for (const auto& [n, batch] : {std::pair{1, 1},
                                   {4, 37},
                                   {7, 2},
                                   {11, 9},
                                   {32, 5},
                                   {40, 3},
                                   {128, 1},
                                   {on_cuda() ? 523 : 150, 2}}) {
      SCOPED_TRACE(describe(layout, n));
      std::vector<Dense> l;
      l.reserve(batch);
      for (int m = 0; m < batch; ++m) {
        l.push_back(factor_of(easy(n, m), layout.scalar));
      }
      const Stored stored(device, l, layout);
      const Stored result = blank(batch, n, n, layout);
      handle.inverse(queue, {stored.matrix(), layout.triangle}, result.matrix()).wait(kPatience);
      for (int m = 0; const Dense& x : result.download()) {
        EXPECT_LT(inverse_ratio(easy(n, m++), x, layout.scalar) * n, 12);
        EXPECT_TRUE(!device.capabilities().cuda_source || x == transpose(x));
      }
      EXPECT_TRUE(stored.download() == l);
    }
  }
}

TEST_P(HandleTest, UpdatesAndDowndates) {
  for (const Layout& layout : layouts()) {
    for (const auto& [n, rank, batch] : std::vector<std::array<int, 3>>{
             {1, 1, 1}, {6, 3, 21}, {45, 2, 2}, {on_cuda() ? 1100 : 270, 1, 1}}) {
      SCOPED_TRACE(describe(layout, n));
      std::vector<Dense> l;
      std::vector<Dense> v;
      for (int m = 0; m < batch; ++m) {
        l.push_back(factor_of(easy(n, m), layout.scalar));
        v.push_back(
            tabulate(n, rank, [&](int i, int j) { return sides(1, 1, i + 3 * j + m)(0, 0) / 16; }));
      }
      const Stored stored(device, l, layout);
      const Stored vectors = whole(v, layout);
      const Factor factor{stored.matrix(), layout.triangle};
      const linalg::Status status = make_status(batch);
      if (!can_update()) {
        EXPECT_THROW(handle.update(queue, factor, view_of(vectors.matrix()), status), Error);
        return;
      }
      handle.update(queue, factor, view_of(vectors.matrix()), status).wait(kPatience);
      const std::vector<Dense> updated = stored.download();
      handle.downdate(queue, factor, view_of(vectors.matrix()), status).wait(kPatience);
      EXPECT_EQ(read_all<std::int32_t>(status.info), Infos(batch, 0));
      EXPECT_EQ(read_all<std::int32_t>(status.failed), Infos{0});
      for (int m = 0; const Dense& back : stored.download()) {
        const Dense a = easy(n, m);
        const Dense larger = sum(a, 1, product(v[m], transpose(v[m])));
        const double limit = 12.0 * rank;
        EXPECT_LT(residual_ratio(larger, updated[m], layout.scalar) * n, limit);
        EXPECT_LT(residual_ratio(a, back, layout.scalar) * n, 2 * limit * norm(larger) / norm(a));
        for (int i = 0; i < n; ++i) {
          ASSERT_GT(std::min(updated[m](i, i), back(i, i)), 0);
        }
        ++m;
      }
    }
  }
}

TEST_P(HandleTest, AFailedDowndateSaysSoAndChangesNothing) {
  if (!can_update()) {
    GTEST_SKIP() << "needs Capabilities::cuda_source";
  }
  const Layout layout = layouts().front();
  for (const int n : {9, 150}) {
    for (const int rank : {1, 3}) {
      SCOPED_TRACE(fmt::format("{}, rank {}", describe(layout, n), rank));
      const std::vector<Dense> l(2, factor_of(easy(n), layout.scalar));
      std::vector<Dense> v(2, tabulate(n, rank, [](int i, int j) { return (i + j) % 3 / 64.0; }));
      v[1](n - 3, rank - 1) = 100;
      const Stored stored(device, l, layout);
      const Stored vectors = whole(v, layout);
      const Factor factor{stored.matrix(), layout.triangle};
      const linalg::Status status = make_status(2);
      handle.downdate(queue, factor, view_of(vectors.matrix()), status).wait(kPatience);
      EXPECT_EQ(read_all<std::int32_t>(status.info), (Infos{0, n - 2}));
      EXPECT_EQ(read_all<std::int32_t>(status.failed), Infos{1});
      EXPECT_TRUE(stored.download() == l);

      v[1](n - 3, rank - 1) = kNan;
      vectors.upload(v);
      handle.update(queue, factor, view_of(vectors.matrix()), status).wait(kPatience);
      EXPECT_NE(read_all<std::int32_t>(status.info)[1], 0);
      EXPECT_TRUE(stored.download() == l);
    }
  }
}

TEST_P(HandleTest, IsAsAccurateAsLapackOnIllConditionedAndBadlyScaledMatrices) {
  for (const Scalar scalar : scalars()) {
    const bool single = scalar == Scalar::float32;
    for (const int n : {30, on_cuda() ? 400 : 100}) {
      for (int kind = 0; kind < 3; ++kind) {
        SCOPED_TRACE(fmt::format("{}, spectrum {}", describe({scalar}, n), kind));
        const Dense a = rounded(ill_conditioned(n, kind, single ? 1e-6 : 1e-14), scalar);
        expect_all_as_accurate_as_lapack(a,
                                         random_exponents(n, kind == 1 ? 0
                                                             : single  ? 40
                                                                       : 400),
                                         scalar);
      }
    }
  }
}

TEST_P(HandleTest, IsAsAccurateAsLapackOnRealMatrices) {
  if (!std::filesystem::exists(real_matrices())) {
    GTEST_SKIP() << "RINGLANE_TEST_DATA names no folder that has matrices/spd";
  }
  const int largest =
      GetParam().emulated ? 70 : static_cast<int>(sized(on_cuda() ? 1200 : 500, 2100));
  for_each_real_matrix(largest, [&](const std::string& name, const Dense& exact) {
    for (const Scalar scalar : scalars()) {
      SCOPED_TRACE(fmt::format("{}, {}", name, describe({scalar}, exact.rows)));
      const Dense a = rounded(exact, scalar);
      if (Dense trial = a; lapack_factor(trial, scalar) == 0) {  // Two are beyond float32.
        expect_all_as_accurate_as_lapack(a, std::vector(a.rows, 0), scalar);
      }
    }
  });
}

TEST_P(HandleTest, TakesLogDeterminants) {
  for (const int n : {3, 300}) {
    const Layout layout = layouts().front();
    const Dense l = tabulate(n, n, [](int i, int j) { return i == j ? 1 << i % 3 : 7; });
    const Stored stored(device, {l, l}, layout);
    const Buffer result = device.allocate(2 * sizeof(double));
    handle.log_determinant(queue, {stored.matrix(), layout.triangle}, {}, result).wait(kPatience);
    for (const double value : read_all<double>(result)) {
      EXPECT_NEAR(value, 2 * n * std::numbers::ln2, 1e-12);
    }
  }
}

}  // namespace
}  // namespace ringlane::test

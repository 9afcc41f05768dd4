// Factoring through a Handle, and what it says of matrices that fail.
#include "handle_fixture.hpp"

namespace ringlane::test {
namespace {

TEST_P(HandleTest, FactorsAViewIntoAnotherMatrix) {
  const Handle in_panels = make_handle({.panels = {{.last_width = 128, .width = 128}}});
  for (const Layout& layout : layouts()) {
    for (const auto& [n, batch] :
         {std::pair{1, 3}, {3, 70}, {7, 19}, {13, 9}, {32, 5}, {33, 2}, {130, 1}, {270, 2}}) {
      SCOPED_TRACE(describe(layout, n));
      // The source is stored backwards, and in the other order.
      std::vector<Dense> a;
      std::vector<Dense> backwards;
      for (int m = 0; m < batch; ++m) {
        a.push_back(easy(n, m));
        backwards.insert(backwards.begin(), tabulate(n, n, [&](int i, int j) {
                           const bool is_read =
                               layout.triangle == Triangle::lower ? j >= i : j <= i;
                           return is_read ? a[m](n - 1 - i, n - 1 - j) : kNan;
                         }));
      }
      const Stored source = whole(backwards, {layout.scalar, Order::row_major});
      linalg::View view = view_of(source.matrix());
      view.offset = linalg::strides(view).at(batch - 1, n - 1, n - 1);
      for (std::int64_t* stride : {&view.batch_stride, &view.row_stride, &view.column_stride}) {
        *stride = -*stride;
      }
      const Stored result = blank(batch, n, n, layout);
      const linalg::Status status = make_status(batch);
      in_panels
          .factor(queue, view, {result.matrix(), layout.triangle}, status,
                  {.clear_other_triangle = true})
          .wait(kPatience);
      EXPECT_EQ(read_all<std::int32_t>(status.info), Infos(batch, 0));
      EXPECT_EQ(read_all<std::int32_t>(status.failed), Infos{0});
      for (int m = 0; const Dense& got : result.download()) {
        const Dense l = layout.triangle == Triangle::lower ? got : transpose(got);
        expect_factor(a[m++], l, layout.scalar);
        EXPECT_TRUE(l == tabulate(n, n, [&](int i, int j) { return j <= i ? l(i, j) : 0; }));
      }
    }
  }
}

// One workspace serves every size, so each run finds the counters full of another's stamps.
TEST_P(HandleTest, NamesBadPivotsPanelByPanel) {
  const Handle in_panels = make_handle({.panels = {{.last_width = 256, .width = 128}}});
  for (const Layout& layout : layouts()) {
    for (const auto& [n, batch, pivot] : std::vector<std::array<int, 3>>{
             {450, 1, 64}, {300, 2, 296}, {200, 1, 65}, {450, 1, 257}, {20, 2, 16}, {450, 1, 0}}) {
      SCOPED_TRACE(fmt::format("{}, pivot {}", describe(layout, n), pivot));
      std::vector<Dense> a(batch, easy(n));
      Infos expected(batch, 0);
      if (pivot != 0) {
        a.back()(pivot - 1, pivot - 1) = -1;
        expected.back() = pivot;
      }
      const Stored stored(device, a, layout);
      const linalg::Status status = make_status(batch);
      in_panels.factor(queue, view_of(stored.matrix()), {stored.matrix(), layout.triangle}, status)
          .wait(kPatience);
      EXPECT_EQ(read_all<std::int32_t>(status.info), expected);
      EXPECT_EQ(read_all<std::int32_t>(status.failed), Infos{pivot != 0});
      if (expected[0] == 0) {
        expect_factor(a[0], stored.download()[0], layout.scalar);
      }
    }
  }
}

// On Hopper, float32 panels are split into halves, whose range is small.
TEST_P(HandleTest, PanelsAreAsAccurateAsLapackOnHardMatrices) {
  if (!on_cuda()) {
    GTEST_SKIP() << "needs tensor cores";
  }
  constexpr int kOrder = 700;
  constexpr Scalar kScalar = Scalar::float32;
  const auto radial = [](int i, int j) { return std::exp(-std::pow((i - j) / 200.0, 2)); };
  const auto decaying = [](int i, int j) { return std::exp(-std::abs(i - j) / 3.0); };
  const std::vector<Dense> matrices{
      ill_conditioned(kOrder, 0, 1e-6),
      ill_conditioned(kOrder, 1, 1e-6),
      ill_conditioned(kOrder, 2, 1e-6),
      sum(tabulate(kOrder, kOrder, radial), 1e-3, identity(kOrder)),
      tabulate(kOrder, kOrder, decaying),
      tabulate(kOrder, kOrder, [](int i, int j) { return (std::min(i, j) + 1) / 701.0; })};
  const std::vector<std::vector<int>> scalings{std::vector(kOrder, 0), std::vector(kOrder, 63),
                                               std::vector(kOrder, -45),
                                               random_exponents(kOrder, 45)};
  for (const int width : {128, 512}) {
    const Handle in_panels = make_handle({.panels = {{.last_width = width, .width = width}}});
    for (int kind = 0; const Dense& exact : matrices) {
      SCOPED_TRACE(fmt::format("matrix {}, panels of {}", kind++, width));
      const Dense a = rounded(exact, kScalar);
      const double lapacks = factor_ratio(a, factor_of(a, kScalar), kScalar);
      for (const std::vector<int>& exponents : scalings) {
        const Dense l = factor(in_panels, scaled(a, exponents, 1, 1), kScalar);
        expect_as_accurate(factor_ratio(a, scaled(l, exponents, -1, 0), kScalar), lapacks);
      }
    }

    // A penalty on the diagonal fixes an unknown. The small entries of its row must survive.
    Dense a = easy(kOrder);
    a(600, 600) = 1e30;
    const Dense l = factor(in_panels, a, kScalar);
    const Dense error = sum(product(l, transpose(l)), -1, a);
    for (int j = 0; j < 600; ++j) {
      ASSERT_NEAR(error(600, j), 0, 1e-5);
    }
  }
}

TEST_P(HandleTest, JitterShiftsOnlyTheMatricesThatFail) {
  for (const Layout& layout : layouts()) {
    for (const int n : {5, 70}) {
      SCOPED_TRACE(describe(layout, n));
      const Dense ones = tabulate(n, n, [](int, int) { return 1024; });
      const Dense nearly = sum(ones, -0.03, identity(n));  // It needs 3e-5 of its diagonal.
      const Dense hopeless = sum(ones, -512, identity(n));
      const std::vector<Dense> a{easy(n), rounded(nearly, layout.scalar), hopeless, ones};
      const Stored source = whole(a, layout);
      const Stored stored(device, a, layout);
      const Factor factor{stored.matrix(), layout.triangle};
      const linalg::Status status = make_status(a.size());
      handle.factor(queue, view_of(source.matrix()), factor, status).wait(kPatience);
      const Dense untouched = stored.download()[0];
      const std::vector<double> shifts =
          handle.retry_with_jitter(queue, view_of(source.matrix()), factor, status);
      EXPECT_EQ(read_all<std::int32_t>(status.info), (Infos{0, 0, 2, 0}));
      EXPECT_EQ(read_all<std::int32_t>(status.failed), Infos{1});
      EXPECT_EQ(shifts[0], 0);
      EXPECT_NEAR(shifts[1], 1e-4 * 1024, 1e-5);
      EXPECT_NEAR(shifts[2], 1e-3 * 512, 1e-5);
      EXPECT_LT(shifts[3] / 1024, layout.scalar == Scalar::float32 ? 2e-5 : 2e-10);
      const std::vector<Dense> l = stored.download();
      EXPECT_TRUE(l[0] == untouched);
      for (const int m : {1, 3}) {
        expect_factor(sum(a[m], shifts[m], identity(n)), l[m], layout.scalar);
      }
    }
  }
}

TEST_P(HandleTest, NamesTheEntryThatIsNotFinite) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const Layout& layout : layouts()) {
    for (const auto& [n, row, column, value] :
         {std::tuple{3, 0, 0, kInfinity}, {70, 66, 66, kInfinity}, {70, 65, 2, -kInfinity}}) {
      SCOPED_TRACE(describe(layout, n));
      std::vector<Dense> a(2, easy(n));
      a[1](row, column) = value;
      const Stored source(device, a, layout);
      const Stored result(device, a, layout);
      const linalg::Status status = make_status(2);
      handle.factor(queue, view_of(source.matrix()), {result.matrix(), layout.triangle}, status,
                    {.refuse_infinity = true});
      const auto failure =
          handle.first_failure(queue, view_of(source.matrix()), layout.triangle, status.info);
      ASSERT_TRUE(failure && failure->not_finite);
      const bool lower = layout.triangle == Triangle::lower;
      EXPECT_EQ(failure->matrix, 1);
      EXPECT_EQ(failure->pivot, row + 1);
      EXPECT_EQ(failure->not_finite->row, lower ? row : column);
      EXPECT_EQ(failure->not_finite->column, lower ? column : row);
      EXPECT_EQ(failure->not_finite->value, value);
    }
  }
}

}  // namespace
}  // namespace ringlane::test

// The calls of Handle, on every device, and with the GPU's kernels on the CPU as well. The CPU runs
// their plain form, which tests their logic but not their tensor instructions.
#include <map>
#include <ringlane/linalg/handle.hpp>
#include <thread>

#include "fixture.hpp"
#include "lapack.hpp"
#include "linalg/engine.hpp"
#include "linalg/kernels.hpp"

namespace ringlane::test {
namespace {

using linalg::Factor;
using linalg::Handle;
using linalg::System;
using linalg::view_of;
using linalg::detail::KernelChoices;
using linalg::detail::Solver;

constexpr std::array kSystems{System::a, System::l, System::l_transposed};

struct Subject {
  std::string device_id;
  bool emulated = false;  // The CUDA kernels, on the CPU.
};

std::vector<Subject> each_subject() {
  std::vector<Subject> subjects{{"cpu", true}};
  for (const DeviceInfo& info : Device::list()) {
    subjects.push_back({info.id});
  }
  return subjects;
}

/// Q diag(eigenvalues) Q', whose eigenvalues run from 1 to `least`: evenly in the logarithm, or
/// with all but one small, or with all but one large.
Dense ill_conditioned(int n, int kind, double least) {
  std::vector<double> eigenvalues(n);
  for (int i = 0; i < n; ++i) {
    eigenvalues[i] = kind == 0                 ? std::pow(least, i / (n - 1.0))
                     : (i == 0) == (kind == 1) ? 1
                                               : least;
  }
  return with_eigenvalues(eigenvalues);
}

/// Multiplies row i by 2^(down * exponents[i]), and column j by 2^(across * exponents[j]).
Dense scaled(const Dense& a, const std::vector<int>& exponents, int down, int across) {
  return tabulate(a.rows, a.columns, [&](int i, int j) {
    return std::ldexp(a(i, j), down * exponents[i] + (across == 0 ? 0 : across * exponents[j]));
  });
}

std::vector<int> random_exponents(int n, int reach) {
  std::mt19937 random(n);
  std::vector<int> exponents(n);
  std::ranges::generate(exponents, [&] { return int(random() % (2 * reach + 1)) - reach; });
  return exponents;
}

/// LAPACK's tests accept 30.
void expect_near_lapack(double ours, double lapacks) {
  EXPECT_LE(ours, std::max(4 * lapacks, 1.0)) << "LAPACK has " << lapacks;
  EXPECT_LE(ours, 30);
}

class HandleTest : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    if (!device.capabilities().float64) {
      GTEST_SKIP() << "needs Capabilities::float64";
    }
    if (GetParam().emulated && kSanitized) {
      GTEST_SKIP() << "sanitizers do not see into kernels";
    }
  }

  static void TearDownTestSuite() { opened().clear(); }

  /// Each device is opened once, and keeps its kernels.
  struct Opened {
    Device device;
    std::shared_ptr<linalg::Kernels> kernels = linalg::Kernels::of(device);
  };
  static std::map<std::string, Opened>& opened() {
    static std::map<std::string, Opened> all;
    return all;
  }
  static Device open(const std::string& id) {
    if (!opened().contains(id)) {
      opened().emplace(id, Opened{Device::open(id)});
    }
    return opened().at(id).device;
  }

  [[nodiscard]] bool on_cuda() const { return device.capabilities().ptx; }
  [[nodiscard]] bool has_kernels() const { return on_cuda() || GetParam().emulated; }
  [[nodiscard]] bool can_update() const { return device.capabilities().cuda_source; }

  [[nodiscard]] Handle make_handle(const KernelChoices& choices = {}) const {
    return has_kernels() ? Handle(linalg::detail::make_kernel_engine(device, choices))
                         : Handle(device);
  }

  /// Each scalar and order takes the CPU seconds to compile.
  [[nodiscard]] std::vector<Layout> layouts() const {
    const std::vector<Layout> all = each_layout();
    return GetParam().emulated && !full_size() ? std::vector{all[1], all[2]} : all;
  }
  [[nodiscard]] std::vector<Scalar> scalars() const {
    return GetParam().emulated && !full_size() ? std::vector{Scalar::float32}
                                               : std::vector(kScalars.begin(), kScalars.end());
  }

  [[nodiscard]] linalg::Status make_status(std::size_t batch) const {
    const linalg::Status status{device.allocate(batch * sizeof(std::int32_t)),
                                device.allocate(sizeof(std::int32_t), Memory::host)};
    status.info.fill(std::int32_t{-1});
    status.failed.fill(std::int32_t{0});
    return status;
  }

  [[nodiscard]] Stored whole(const std::vector<Dense>& matrices, const Layout& layout) const {
    return {device, matrices, layout, true};
  }

  /// Room for a result, full of NaNs.
  [[nodiscard]] Stored blank(std::size_t batch, int rows, int columns, const Layout& layout) const {
    return whole(std::vector(batch, tabulate(rows, columns, [](int, int) { return kNan; })),
                 layout);
  }

  [[nodiscard]] Dense factor(const Handle& own, const Dense& a, Scalar scalar) const {
    const Stored stored(device, {a}, {scalar, Order::column_major});
    const linalg::Status status = make_status(1);
    own.factor(queue, view_of(stored.matrix()), {stored.matrix()}, status).wait(kPatience);
    EXPECT_EQ(read_all<std::int32_t>(status.info), Infos{0});
    return stored.download()[0];
  }

  /// Judges each call on D A D, where D has those powers of two, by the residuals of A. So a small
  /// row must be as accurate as a large one.
  void expect_all_as_accurate_as_lapack(const Dense& a, const std::vector<int>& exponents,
                                        Scalar scalar) const {
    const int n = a.rows;
    const Layout layout{scalar};
    const Dense l = factor_of(a, scalar);
    const Stored stored(device, {scaled(l, exponents, 1, 0)}, layout);
    for (const int count : {1, 70}) {
      const Dense b = sides(n, count);
      for (const System system : kSystems) {
        SCOPED_TRACE(fmt::format("system {}, {} sides", int(system), count));
        const Stored x = whole({scaled(b, exponents, system != System::l_transposed, 0)}, layout);
        handle.solve(queue, {stored.matrix()}, system, view_of(x.matrix()), x.matrix())
            .wait(kPatience);
        const Dense matrix = system == System::a ? a : system == System::l ? l : transpose(l);
        expect_near_lapack(
            solve_ratio(matrix, scaled(x.download()[0], exponents, system != System::l, 0), b,
                        scalar),
            solve_ratio(matrix, lapack_solve(l, system, b, scalar), b, scalar));
      }
    }

    const Stored inverse = blank(1, n, n, layout);
    handle.inverse(queue, {stored.matrix()}, inverse.matrix()).wait(kPatience);
    expect_near_lapack(inverse_ratio(a, scaled(inverse.download()[0], exponents, 1, 1), scalar),
                       inverse_ratio(a, lapack_inverse(l, scalar), scalar));
    if (!can_update()) {
      return;
    }

    // The update's vector is far outside the range of A's large eigenvalues. The downdate's takes
    // away three quarters in one direction.
    const double size = std::sqrt(norm(a) / n) / 8;
    const Dense added = tabulate(n, 1, [&](int i, int) { return size * (i * 5 % 11 - 5); });
    const Dense removed = product(l, tabulate(n, 1, [&](int, int) { return std::sqrt(0.75 / n); }));
    for (const bool adds : {true, false}) {
      SCOPED_TRACE(adds ? "update" : "downdate");
      const Dense v = rounded(adds ? added : removed, scalar);
      const Stored vector = whole({scaled(v, exponents, 1, 0)}, layout);
      const linalg::Status status = make_status(1);
      stored.upload({scaled(l, exponents, 1, 0)});
      (handle.*(adds ? &Handle::update : &Handle::downdate))(queue, {stored.matrix()},
                                                             view_of(vector.matrix()), status, {})
          .wait(kPatience);
      ASSERT_EQ(read_all<std::int32_t>(status.info), Infos{0});
      const Dense changed = sum(a, adds ? 1 : -1, product(v, transpose(v)));
      expect_near_lapack(
          factor_ratio(changed, scaled(stored.download()[0], exponents, -1, 0), scalar),
          factor_ratio(a, l, scalar));
    }
  }

  Device device = open(GetParam().device_id);
  Queue queue = device.make_queue();
  Handle handle = make_handle();
};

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

TEST_P(HandleTest, SolvesAtOnceFromThreadsQueuesAndGraphs) {
  const int n = on_cuda() ? 1000 : 70;
  const int rounds = on_cuda() ? 20 : 2;
  const Layout layout{Scalar::float32};
  const Dense a = easy(n);
  const Stored stored(device, {factor_of(a, layout.scalar)}, layout);
  const Queue unordered = device.make_queue({.ordered = false});
  const Queue other = device.make_queue();
  std::vector<Stored> b;
  std::vector<Stored> x;
  for (int i = 0; i < 6; ++i) {
    b.push_back(whole({sides(n, 1, i)}, layout));
    x.push_back(blank(1, n, 1, layout));
  }
  const auto solve = [&](const Queue& where, int i) {
    handle.solve(where, {stored.matrix()}, System::a, view_of(b[i].matrix()), x[i].matrix());
  };
  solve(queue, 0);
  const Graph graph = queue.record([&] { solve(queue, 1); });
  for (int round = 0; round < rounds; ++round) {
    other.submit(graph);
    solve(queue, 0);
    std::jthread helper([&] {
      solve(queue, 2);
      solve(unordered, 3);
    });
    solve(unordered, 4);
    solve(unordered, 5);
    helper.join();  // Or its solve could overlap the next round's, which has the same result.
    unordered.wait(kPatience);
  }
  for (const Queue* each : {&std::as_const(queue), &unordered, &other}) {
    each->wait(kPatience);
  }
  for (int i = 0; i < 6; ++i) {
    expect_solution(a, x[i].download()[0], sides(n, 1, i), layout.scalar);
  }
}

TEST_P(HandleTest, OneWorkspaceServesAQueueAndItsStampsStartAgain) {
  if (!has_kernels()) {
    GTEST_SKIP() << "only the CUDA kernels have counters";
  }
  using linalg::detail::Sequence;
  const auto engine = linalg::detail::make_kernel_engine(device);
  linalg::detail::Workspaces workspaces;
  const auto counters_of = [&](const Queue& where) {
    Sequence steps(device, where, workspaces);
    Buffer counters = steps.counters(1);
    steps.clear(steps.scratch(4).view(0, 4));
    steps.submit();
    return counters;
  };
  const Buffer counters = counters_of(queue);
  EXPECT_NE(counters_of(device.make_queue()).data(), counters.data());
  const Graph graph = queue.record([&] { EXPECT_NE(counters_of(queue).data(), counters.data()); });

  const std::uint64_t nearly_last = ((std::uint64_t{1} << 31) - 2) << 32;
  counters.upload(std::span{&nearly_last, 1});
  const Layout layout{Scalar::float32, Order::column_major};
  for (const int n : {130, 100, 140, 70}) {
    const Stored stored(device, {easy(n, n)}, layout);
    Sequence steps(device, queue, workspaces);
    engine->factor(steps, view_of(stored.matrix()), stored.matrix(), make_status(1), {});
    steps.submit().wait(kPatience);
    expect_factor(easy(n, n), stored.download()[0], layout.scalar);
  }
  EXPECT_EQ(counters_of(queue).data(), counters.data());
  EXPECT_EQ(read_all<std::uint64_t>(counters)[0] >> 32, 4U + 3U);
}

TEST_P(HandleTest, RefusesWhatDoesNotFit) {
  const linalg::Matrix a{.buffer = device.allocate(25 * sizeof(double)), .rows = 5, .columns = 5};
  const linalg::Status status = make_status(1);
  linalg::View view = view_of(a);
  view.row_stride = -5;
  EXPECT_REFUSED(handle.factor(queue, view, {a}, status), "20 entries before");
  view.offset = 21;
  EXPECT_REFUSED(handle.factor(queue, view, {a}, status), "208 bytes", "200");
  EXPECT_REFUSED(handle.factor(queue, view_of(a), {a}, {}), "info");
  EXPECT_REFUSED(handle.inverse(queue, {a}, a), "of its own");
  EXPECT_REFUSED(handle.retry_with_jitter(queue, view_of(a), {a}, status), "apart");
  EXPECT_REFUSED(handle.retry_with_jitter(queue, view_of(a), {a}, status, {}, {.first = -1}), "-1");
  view = view_of(a);
  view.rows = 4;
  EXPECT_REFUSED(handle.update(queue, {a}, view, status), "v has 4 rows");
}

INSTANTIATE_TEST_SUITE_P(, HandleTest, testing::ValuesIn(each_subject()), [](auto subject) {
  std::erase(subject.param.device_id, ':');
  return subject.param.device_id + (subject.param.emulated ? "_kernels" : "");
});

}  // namespace
}  // namespace ringlane::test

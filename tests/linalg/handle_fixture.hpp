// The fixture of Handle's tests. They run on every device, and with the GPU's kernels on the CPU as
// well. The CPU runs their plain form, which tests their logic but not their tensor instructions.
#pragma once

#include <map>
#include <ringlane/linalg/handle.hpp>

#include "fixture.hpp"
#include "lapack.hpp"
#include "linalg/engine.hpp"
#include "linalg/kernels.hpp"

namespace ringlane::test {

using linalg::Factor;
using linalg::Handle;
using linalg::System;
using linalg::view_of;
using linalg::detail::KernelChoices;
using linalg::detail::Solver;

inline constexpr std::array kSystems{System::a, System::l, System::l_transposed};

struct Subject {
  std::string device_id;
  bool emulated = false;  // The CUDA kernels, on the CPU.
};

inline std::vector<Subject> each_subject() {
  std::vector<Subject> subjects{{"cpu", true}};
  for (const DeviceInfo& info : Device::list()) {
    subjects.push_back({info.id});
  }
  return subjects;
}

/// Q diag(eigenvalues) Q', whose eigenvalues run from 1 to `least`: evenly in the logarithm, or
/// with all but one small, or with all but one large.
inline Dense ill_conditioned(int n, int kind, double least) {
  std::vector<double> eigenvalues(n);
  for (int i = 0; i < n; ++i) {
    eigenvalues[i] = kind == 0                 ? std::pow(least, i / (n - 1.0))
                     : (i == 0) == (kind == 1) ? 1
                                               : least;
  }
  return with_eigenvalues(eigenvalues);
}

/// Multiplies row i by 2^(down * exponents[i]), and column j by 2^(across * exponents[j]).
inline Dense scaled(const Dense& a, const std::vector<int>& exponents, int down, int across) {
  return tabulate(a.rows, a.columns, [&](int i, int j) {
    return std::ldexp(a(i, j), down * exponents[i] + (across == 0 ? 0 : across * exponents[j]));
  });
}

inline std::vector<int> random_exponents(int n, int reach) {
  std::mt19937 random(n);
  std::vector<int> exponents(n);
  std::ranges::generate(exponents, [&] { return int(random() % (2 * reach + 1)) - reach; });
  return exponents;
}

/// LAPACK's tests accept 30.
inline void expect_near_lapack(double ours, double lapacks) {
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

}  // namespace ringlane::test

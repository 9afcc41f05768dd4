// The blocking calls of a Handle, which deal with the matrices that could not be factored.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ringlane/linalg/handle.hpp>

#include "linalg/engine.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg {
namespace {

constexpr double kJitterGrowth = 10;

template <class T>
std::vector<T> download(const Buffer& buffer, std::size_t count) {
  std::vector<T> values(count);
  buffer.download(std::span{values});
  return values;
}

/// All entries of a dense matrix.
std::vector<double> download_entries(const Matrix& matrix) {
  const std::size_t count = matrix.batch * matrix.rows * matrix.columns;
  if (matrix.scalar == Scalar::float64) {
    return download<double>(matrix.buffer, count);
  }
  const std::vector<float> narrow = download<float>(matrix.buffer, count);
  return {narrow.begin(), narrow.end()};
}

Buffer upload_scalars(const Device& device, Scalar scalar, const std::vector<double>& values) {
  if (scalar == Scalar::float64) {
    return device.upload(std::span{values});
  }
  const std::vector<float> narrow(values.begin(), values.end());
  return device.upload(std::span{narrow});
}

double first_shift(std::span<const double> diagonal, Scalar scalar, const JitterOptions& jitter) {
  double mean = 0;
  for (const double entry : diagonal) {
    mean += std::abs(entry) / static_cast<double>(diagonal.size());
  }
  if (jitter.first != 0 && std::isfinite(mean)) {
    return jitter.first;
  }
  return (mean == 0 ? 1 : mean) * (scalar == Scalar::float32 ? 1e-6 : 1e-10);
}

}  // namespace

std::vector<double> Handle::retry_with_jitter(const Queue& queue, const View& a,
                                              const Factor& result, const Status& status,
                                              const FactorOptions& how,
                                              const JitterOptions& jitter) const {
  const Matrix lower = checked_lower(device(), result);
  check_view(a, "Cholesky: a");
  check_jitter(jitter);
  if (a.scalar != lower.scalar || a.batch != lower.batch || a.rows != lower.rows ||
      a.columns != lower.rows || (!is_empty(a) && is_same(a, view_of(result.matrix)))) {
    refuse("Cholesky", "jitter needs the matrix apart from its factor, with the same shape");
  }
  check_room(status.info, "Cholesky: info", lower.batch, sizeof(std::int32_t));
  const auto run = [&](const detail::Copy& copy) {
    detail::Sequence steps(device(), queue, *workspaces_);
    engine_->copy(steps, copy);
    steps.submit().wait();
  };
  queue.wait();
  std::vector<std::int32_t> info = download<std::int32_t>(status.info, lower.batch);
  std::vector<std::int32_t> pending(lower.batch);
  std::iota(pending.begin(), pending.end(), 0);
  std::erase_if(pending, [&](std::int32_t matrix) { return info[matrix] == 0; });
  std::vector<double> shifts(lower.batch);
  if (pending.empty()) {
    return shifts;
  }

  View source = as_lower(a, result.triangle);
  source.batch = std::ssize(pending);
  const View diagonals = diagonals_of(source);
  const Matrix gathered = allocate_like(device(), diagonals, source.batch);
  run({.to = view_of(gathered),
       .from = diagonals,
       .from_index = device().upload(std::span{pending})});
  const std::vector<double> entries = download_entries(gathered);
  std::vector<double> next_shifts(lower.batch);
  for (std::size_t i = 0; i < pending.size(); ++i) {
    next_shifts[pending[i]] =
        first_shift(std::span{entries}.subspan(i * lower.rows, lower.rows), lower.scalar, jitter);
  }
  // No shift helps a diagonal that is not finite.
  std::erase_if(pending, [&](std::int32_t matrix) { return !std::isfinite(next_shifts[matrix]); });

  const int default_attempts = lower.scalar == Scalar::float32 ? 4 : 8;
  for (int left = jitter.attempts == 0 ? default_attempts : jitter.attempts;
       left > 0 && !pending.empty(); --left) {
    std::vector<double> own_shifts;
    for (const std::int32_t matrix : pending) {
      const double shift = next_shifts[matrix];
      shifts[matrix] = lower.scalar == Scalar::float32 ? static_cast<float>(shift) : shift;
      own_shifts.push_back(shifts[matrix]);
      next_shifts[matrix] *= kJitterGrowth;
    }
    // The matrices that failed are gathered into a batch of their own, unless they are all there
    // is.
    source.batch = std::ssize(pending);
    const bool gathers = source.batch < lower.batch;
    const Matrix trial = gathers ? allocate_like(device(), lower, source.batch) : lower;
    const Buffer index = device().upload(std::span{pending});
    run({.to = view_of(trial),
         .from = source,
         .part = abi::Part::lower,
         .from_index = index,
         .shifts = upload_scalars(device(), lower.scalar, own_shifts)});
    const Buffer trial_info = device().allocate(index.size_bytes());
    factor(queue, view_of(trial), {trial}, {trial_info}, {.refuse_infinity = how.refuse_infinity})
        .wait();
    if (gathers) {
      run({.to = view_of(lower),
           .from = view_of(trial),
           .part = abi::Part::lower,
           .to_index = index});
    }
    for (std::size_t i = 0; const auto pivot : download<std::int32_t>(trial_info, pending.size())) {
      info[pending[i++]] = pivot;
    }
    std::erase_if(pending, [&](std::int32_t matrix) { return info[matrix] == 0; });
  }
  status.info.upload(std::span{info});
  if (status.failed.size_bytes() != 0) {
    const std::int32_t failed = std::ranges::count(info, 0) == lower.batch ? 0 : 1;
    status.failed.upload(std::span{&failed, 1});
  }
  return shifts;
}

std::optional<Failure> Handle::first_failure(const Queue& queue, const View& a, Triangle triangle,
                                             const Buffer& info) const {
  check_view(a, "Cholesky: a");
  check_room(info, "Cholesky: info", a.batch, sizeof(std::int32_t));
  queue.wait();
  const std::vector<std::int32_t> pivots = download<std::int32_t>(info, a.batch);
  const auto bad = std::ranges::find_if(pivots, [](std::int32_t pivot) { return pivot != 0; });
  if (bad == pivots.end()) {
    return std::nullopt;
  }
  Failure failure{.matrix = bad - pivots.begin(), .pivot = *bad};

  // An entry of the lower triangle that is not finite spoils the pivot of its own row, and no
  // earlier.
  View row = as_lower(a, triangle);
  row.offset += failure.matrix * row.batch_stride + (failure.pivot - 1) * row.row_stride;
  row.batch = row.rows = 1;
  row.columns = failure.pivot;
  check_view(row, "Cholesky: the row that info names");
  const Matrix gathered = allocate_like(device(), row, 1);
  copy(queue, gathered, row).wait();
  const std::vector<double> entries = download_entries(gathered);
  const auto found = std::ranges::find_if(entries, [](double x) { return !std::isfinite(x); });
  if (found != entries.end()) {
    failure.not_finite = {failure.pivot - 1, found - entries.begin(), *found};
    if (triangle == Triangle::upper) {
      std::swap(failure.not_finite->row, failure.not_finite->column);
    }
  }
  return failure;
}

}  // namespace ringlane::linalg

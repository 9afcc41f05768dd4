#include "cli/cholesky_report.hpp"

#include <fmt/core.h>

#include "cli/session.hpp"
#include "cli/text.hpp"

namespace ringlane::cli {
namespace {

Result show_window(const CholeskyRequest& request, const linalg::HostMatrix& entries) {
  const linalg::Window& window = *request.window;
  std::vector<Json> lines;
  std::vector<Row> cells{{request.triangle == linalg::Triangle::upper ? "U" : "L"}};
  for (std::size_t j = 0; j < window.width; ++j) {
    cells[0].push_back(std::to_string(window.column + j));
  }
  for (std::size_t i = 0; i < window.height; ++i) {
    Row& row = cells.emplace_back(Row{std::to_string(window.row + i)});
    std::vector<Json> values;
    for (std::size_t j = 0; j < window.width; ++j) {
      const double value = entries[i * window.width + j];
      row.push_back(fmt::format("{:.6g}", value));
      values.emplace_back(value);
    }
    lines.emplace_back(values);
  }
  return {lines, format_table(cells, std::string(window.width + 1, 'r'))};
}

}  // namespace

Result report_cholesky(const CholeskyRequest& request, const Device& device,
                       const CholeskyOutcome& outcome,
                       const std::optional<Distribution>& distribution) {
  const std::string dtype = request.dtype();
  const auto n = static_cast<double>(request.n);
  const double gflops = n * n * n / 3 / outcome.time.count() / 1e9;
  std::vector<Json::Member> members{
      {"device", device.info().id},      {"dtype", dtype},
      {"n", std::uint64_t{request.n}},   {"info", outcome.info},
      {"logdet", outcome.logdet},        {"residual_ratio", outcome.residual_ratio},
      {"seconds", outcome.time.count()}, {"gflops", outcome.info == 0 ? Json(gflops) : Json()},
  };
  std::vector<Row> rows{
      {"device", describe(device)},
      {"matrix", fmt::format("{0} x {0}, {1}", request.n, dtype)},
      {"info", std::to_string(outcome.info)},
      {"time", format_duration(outcome.time)},
  };
  if (distribution) {
    const auto [high, wide, block] = *distribution;
    members.emplace_back("ranks", high * wide);
    members.emplace_back("grid", std::vector<Json>{high, wide});
    members.emplace_back("block", block);
    rows.insert(rows.begin() + 1,
                {"ranks", fmt::format("{0}, as {1} x {2}, with tiles of {3} x {3}", high * wide,
                                      high, wide, block)});
  }
  if (const auto& entry = outcome.not_finite) {
    return {Json::object(members), format_table(rows),
            fmt::format("the matrix is not finite: entry ({}, {}) is {}, counting from 1, and the "
                        "factorisation fails at pivot {} of {}",
                        entry->row + 1, entry->column + 1, entry->value, outcome.info, request.n)};
  }
  if (outcome.info != 0) {
    return {Json::object(members), format_table(rows),
            fmt::format("the matrix is not positive definite in {}: pivot {} of {} is zero, "
                        "negative or NaN",
                        dtype, outcome.info, request.n)};
  }
  rows.push_back({"speed", fmt::format("{:.1f} GFLOP/s", gflops)});
  rows.push_back({"log-determinant", fmt::format("{:.15g}", *outcome.logdet)});
  rows.push_back({"residual ratio",
                  fmt::format("{:.3g} (LAPACK's tests accept 30)", *outcome.residual_ratio)});
  std::string text = format_table(rows);
  if (!outcome.window.bytes.empty()) {
    const Result shown = show_window(request, outcome.window);
    members.emplace_back("window", shown.json);
    text += '\n' + shown.text;
  }
  return {Json::object(members), text};
}

}  // namespace ringlane::cli

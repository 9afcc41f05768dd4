#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <limits>

namespace ringlane::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

Json to_object(const Figures& figures) {
  Json object = Json::object();
  for (const auto& [name, time] : figures) {
    object[name] = time;
  }
  return object;
}

Json to_array(const Paths& paths) {
  Json array = Json::array();
  for (const KernelReport& row : paths) {
    array.push_back({{"kernel", row.kernel},
                     {"path", to_string(row.path)},
                     {"reason", row.reason},
                     {"tasks", row.tasks}});
  }
  return array;
}

std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

/// JSON writes what is not finite as null.
double time_of(const Json& figure) {
  return figure.is_null() ? std::numeric_limits<double>::quiet_NaN() : figure.get<double>();
}

}  // namespace

Report::Report(const std::string& bench)
    : json_{{"version", kFormatVersion}, {"bench", bench},          {"backend", nullptr},
            {"device", nullptr},         {"id", nullptr},           {"results", Json::array()},
            {"failures", Json::array()}, {"skipped", Json::array()}} {}

Report Report::load(const std::string& path) {
  Report report("");
  report.json_ = Json::parse(std::ifstream(path));
  return report;
}

void Report::save(const std::string& path) const {
  const std::string draft = path + ".draft";
  std::ofstream file(draft);
  file << to_text(json_) << std::flush;
  require(file.good(), fmt::format("cannot write '{}'", draft));
  std::filesystem::rename(draft, path);
}

void Report::set_device(const DeviceInfo& info) {
  json_["backend"] = info.backend;
  json_["device"] = info.name;
  json_["id"] = info.id;
}

void Report::begin(const std::string& name) { json_["running"] = name; }

void Report::succeed(const Result& result) {
  Json entry = {{"case", running()},
                {"unit", result.unit},
                {"ringlane", result.ringlane},
                {"baselines", to_object(result.baselines)}};
  if (!result.submit.empty()) {
    entry["submit"] = to_object(result.submit);
  }
  if (!result.facts.empty()) {
    entry["facts"] = to_object(result.facts);
  }
  if (!result.paths.empty()) {
    entry["paths"] = to_array(result.paths);
  }
  for (const Part& part : result.parts) {
    entry["parts"].push_back({{"name", part.name},
                              {"ringlane", part.ringlane},
                              {"baseline", part.baseline},
                              {"paths", to_array(part.paths)}});
  }
  json_["results"].push_back(std::move(entry));
  for (const std::string& problem : result.problems) {
    json_["failures"].push_back({{"case", running()}, {"error", problem}});
  }
  json_.erase("running");
}

void Report::skip(const std::string& reason) {
  json_["skipped"].push_back({{"case", running()}, {"reason", reason}});
  json_.erase("running");
}

void Report::fail(const std::string& error) {
  json_["failures"].push_back({{"case", running()}, {"error", error}});
  json_.erase("running");
}

bool Report::has_ended(const std::string& name) const {
  return lists("results", name) || lists("failures", name) || lists("skipped", name);
}

bool Report::lists(const char* list, const std::string& name) const {
  const Json& entries = json_.at(list);
  return std::any_of(entries.begin(), entries.end(),
                     [&](const Json& entry) { return entry.at("case") == name; });
}

void Report::print(bool as_json) const {
  if (json_.at("device").is_null()) {
    return;
  }
  if (as_json) {
    fmt::print("{}\n", to_text(json_));
  } else if (!json_.at("results").empty()) {
    fmt::print("{} on {} ({})\n", json_.value("bench", ""), json_.value("device", ""),
               json_.value("id", ""));
    print_ratios();
    print_rates();
  }
  std::fflush(stdout);
}

void Report::print_ratios() const {
  fmt::print("\nTime for each item; the ratio is the baseline's over ringlane's\n");
  fmt::print("{:<26}{:>15}   {:<16}{:>15}{:>9}\n", "case", "ringlane", "baseline", "time", "ratio");
  for (const Json& result : json_.at("results")) {
    const std::string unit = result.at("unit");
    const double ours = time_of(result.at("ringlane"));
    std::string start = fmt::format("{:<26}{:>12.3f} {:<2}", result.value("case", ""), ours, unit);
    if (result.at("baselines").empty()) {
      fmt::print("{}\n", start);
    }
    for (const auto& [baseline, time] : result.at("baselines").items()) {
      fmt::print("{:<41}   {:<16}{:>12.3f} {:<2}{:>9.2f}\n", std::exchange(start, ""), baseline,
                 time_of(time), unit, time_of(time) / ours);
    }
  }
  for (const Json& failure : json_.at("failures")) {
    if (const std::string name = failure.at("case"); !lists("results", name)) {
      const std::string error = failure.at("error");
      fmt::print("{:<26}{:>12}      {}\n", name, "absent", error.substr(0, error.find('\n')));
    }
  }
  for (const Json& skipped : json_.at("skipped")) {
    fmt::print("{:<26}{:>12}      {}\n", skipped.value("case", ""), "absent",
               skipped.value("reason", ""));
  }
}

void Report::print_rates() const {
  constexpr double kUsPerSecond = 1e6;
  std::string heading = fmt::format("\nKernels a second\n{:<14}{:<16}{:>14}{:>14}\n", "mode",
                                    "through", "submitted", "completed");
  for (const Json& result : json_.at("results")) {
    if (!result.contains("submit")) {
      continue;
    }
    fmt::print("{}", std::exchange(heading, ""));
    std::string mode = result.at("case");
    for (const auto& [contender, submit_us] : result.at("submit").items()) {
      const Json total_us = result.at("baselines").value(contender, result.at("ringlane"));
      fmt::print("{:<14}{:<16}{:>14.0f}{:>14.0f}\n", std::exchange(mode, ""), contender,
                 kUsPerSecond / time_of(submit_us), kUsPerSecond / time_of(total_us));
    }
  }
}

}  // namespace ringlane::bench

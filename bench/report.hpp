// What a run has found so far: the JSON of docs/benchmarks.md, and the tables that show it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "harness.hpp"

namespace ringlane::bench {

class Report {
 public:
  explicit Report(const std::string& bench);

  static Report load(const std::string& path);
  /// The file is replaced whole or not at all.
  void save(const std::string& path) const;

  void set_device(const DeviceInfo& info);

  /// Starts a case. One of the next three ends it.
  void begin(const std::string& name);
  void succeed(const Result& result);
  void skip(const std::string& reason);
  void fail(const std::string& error);

  /// The case that has begun and not ended, or an empty string.
  [[nodiscard]] std::string running() const { return json_.value("running", ""); }
  [[nodiscard]] bool has_ended(const std::string& name) const;
  [[nodiscard]] bool has_failed(const std::string& name) const { return lists("failures", name); }
  [[nodiscard]] bool has_failures() const { return !json_.at("failures").empty(); }

  /// To standard output, as JSON or as tables. Prints nothing if no device was opened.
  void print(bool as_json) const;

 private:
  [[nodiscard]] bool lists(const char* list, const std::string& name) const;
  void print_ratios() const;
  void print_rates() const;

  nlohmann::ordered_json json_;
};

}  // namespace ringlane::bench

#include "interpose/report.hpp"

#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "backends/cuda/kernel.hpp"
#include "compile/signature.hpp"

namespace ringlane::interpose {
namespace {

using Json = nlohmann::ordered_json;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr int kReportVersion = 1;

constexpr std::array<std::string_view, kPassedReasons> kPassedTexts{
    "the driver had not yet accepted such a launch of it",
    "the launch is cooperative, or has other attributes",
    "its arguments take more than 4 KiB",
    "it was compiled for clusters",
    "its stream is new or per-thread, or is the default stream of a program that has queues",
    "a graph was being captured",
    "ringlane had stepped aside"};

void sort_by_count(Json& rows) {
  std::ranges::sort(rows.get_ref<Json::array_t&>(), std::greater{},
                    [](const Json& row) { return row["count"].get<u64>(); });
}

Json describe(const AppKernel& kernel) {
  Json paths = Json::array();
  u64 total = 0;
  const auto add = [&](u64 count, std::string_view path, const auto& give_reason) {
    if (count != 0) {
      total += count;
      paths.push_back({{"count", count}, {"path", path}, {"reason", give_reason()}});
    }
  };
  for (std::size_t index = 0; index < detail::kReasons; ++index) {
    const auto reason = static_cast<detail::Reason>(index);
    add(kernel.tasks[index].count(), to_string(path_of(reason)),
        [&] { return cuda::explain(*kernel.kernel, reason); });
  }
  for (std::size_t index = 0; index < kPassedReasons; ++index) {
    add(kernel.passed[index].count(), "driver", [&] { return kPassedTexts[index]; });
  }
  sort_by_count(paths);
  return {{"name", detail::source_name(kernel.kernel->description.symbol)},
          {"count", total},
          {"paths", paths}};
}

Json list_interruptions() {
  std::map<std::string, u64> counts;
  for (const DriverCall& call : known_calls()) {
    if (const u64 count = call.interruptions.load(); count != 0) {
      counts[call.name] += count;
    }
  }
  Json rows = Json::array();
  for (const auto& [name, count] : counts) {
    rows.push_back({{"call", name}, {"count", count}});
  }
  sort_by_count(rows);
  return rows;
}

/// The command leaves an empty object in the file. The first process to end takes its place, and
/// each other adds its id to the name.
File claim(const std::string& path) {
  constexpr off_t kEmptyBytes = std::string_view("{}\n").size();
  File file(std::fopen(path.c_str(), "ae"), std::fclose);
  struct stat status{};
  if (!file || flock(fileno(file.get()), LOCK_EX) != 0 || fstat(fileno(file.get()), &status) != 0 ||
      !S_ISREG(status.st_mode) ||
      (status.st_size <= kEmptyBytes && ftruncate(fileno(file.get()), 0) == 0)) {
    return file;
  }
  return {std::fopen(fmt::format("{}.{}", path, getpid()).c_str(), "we"), std::fclose};
}

std::string path_from_environment() {
  const char* path = std::getenv("RINGLANE_EXEC_REPORT");
  return path != nullptr ? path : "";
}

}  // namespace

Report::Report() : path_(path_from_environment()) {}

void Report::add_kernel(const std::shared_ptr<const AppKernel>& kernel) {
  if (!path_.empty()) {
    const std::scoped_lock lock(mutex_);
    kernels_.push_back(kernel);
  }
}

void Report::add_note(const std::string& note) {
  const std::scoped_lock lock(mutex_);
  notes_.push_back(note);
}

void Report::write() {
  const std::scoped_lock lock(mutex_);
  if (path_.empty() || (kernels_.empty() && notes_.empty())) {
    return;
  }
  Json kernels = Json::array();
  for (const std::shared_ptr<const AppKernel>& kernel : kernels_) {
    kernels.push_back(describe(*kernel));
  }
  sort_by_count(kernels);
  const Json report{{"version", kReportVersion},
                    {"program", program_invocation_name},
                    {"kernels", kernels},
                    {"interruptions", list_interruptions()},
                    {"notes", notes_}};
  const std::string text = report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
  if (const File file = claim(path_);
      !file || std::fputs(text.c_str(), file.get()) < 0 || std::fflush(file.get()) != 0) {
    fmt::print(stderr, "ringlane: cannot write the report '{}': {}\n", path_, std::strerror(errno));
  }
}

}  // namespace ringlane::interpose

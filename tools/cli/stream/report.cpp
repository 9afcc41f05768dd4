#include "cli/stream/report.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/session.hpp"
#include "cli/text.hpp"

namespace ringlane::cli {
namespace {

using Seconds = std::chrono::duration<double>;

std::string format_rate(std::uint64_t pages, std::uint64_t bytes, Seconds elapsed) {
  const auto per_second = [&](std::uint64_t amount) {
    return static_cast<std::size_t>(static_cast<double>(amount) / elapsed.count());
  };
  return fmt::format("{} pages/s, {}/s", per_second(pages), format_bytes(per_second(bytes)));
}

std::string format_drops(const stream::Statistics& totals) {
  std::string causes;
  for (const stream::Drop cause : stream::kDrops) {
    if (totals.dropped(cause) != 0) {
      causes += fmt::format("{}{} {}", causes.empty() ? " (" : ", ", to_string(cause),
                            totals.dropped(cause));
    }
  }
  return fmt::format("{}{}{}", totals.total_dropped(), causes, causes.empty() ? "" : ")");
}

std::string format_percentiles(const stream::Histogram& times) {
  return fmt::format("p50 {}, p99 {}, p99.9 {}, p99.99 {}, max {}",
                     format_duration(times.percentile(50)), format_duration(times.percentile(99)),
                     format_duration(times.percentile(99.9)),
                     format_duration(times.percentile(99.99)), format_duration(times.max()));
}

Json percentiles_as_json(const stream::Histogram& times) {
  const auto us = [](std::chrono::duration<double, std::micro> time) { return time.count(); };
  return Json::object({{"p50", us(times.percentile(50))},
                       {"p99", us(times.percentile(99))},
                       {"p99_9", us(times.percentile(99.9))},
                       {"p99_99", us(times.percentile(99.99))},
                       {"max", us(times.max())}});
}

std::string format_extents(const Dim3& extents) {
  return extents.y == 1 && extents.z == 1
             ? std::to_string(extents.x)
             : fmt::format("{},{},{}", extents.x, extents.y, extents.z);
}

/// Builds both forms side by side.
class Summary {
 public:
  void add_sources(const std::vector<stream::InputReport>& inputs) {
    std::vector<Json> list;
    for (const stream::InputReport& input : inputs) {
      std::vector<Json::Member> members;
      members.emplace_back("name", input.name);
      std::string text = input.name;
      if (!input.listening.empty()) {
        members.emplace_back("listening", input.listening);
        members.emplace_back("socket_buffer_bytes", input.socket_buffer_bytes);
        text += fmt::format(", socket buffer {}", format_bytes(input.socket_buffer_bytes));
      }
      if (const std::optional<stream::CounterReport>& counter = input.counter) {
        members.emplace_back("counter", Json::object({{"first", counter->first},
                                                      {"last", counter->last},
                                                      {"gaps", counter->gaps}}));
        text += fmt::format(", counter {} to {}, gaps {}", counter->first, counter->last,
                            counter->gaps);
      }
      list.push_back(Json::object(members));
      rows_.push_back({"source", text});
    }
    members_.emplace_back("sources", list);
  }

  void add_stages(const std::vector<StageReport>& stages) {
    std::vector<Json> list;
    for (const StageReport& stage : stages) {
      const std::string_view path = to_string(stage.launch.path);
      list.push_back(Json::object({{"name", stage.name},
                                   {"path", path},
                                   {"out_bytes", stage.out_bytes},
                                   {"byte_sum", stage.byte_sum}}));
      rows_.push_back({"stage", fmt::format("{}: {}, grid {}, block {}, {} out", stage.name, path,
                                            format_extents(stage.launch.grid),
                                            format_extents(stage.launch.block),
                                            format_bytes(stage.out_bytes))});
    }
    members_.emplace_back("stages", list);
  }

  void add_counts(const stream::Statistics& totals, bool framed,
                  std::optional<std::uint64_t> byte_sum) {
    std::vector<Json::Member> drops;
    drops.reserve(stream::kDrops.size());
    for (const stream::Drop cause : stream::kDrops) {
      drops.emplace_back(to_string(cause), totals.dropped(cause));
    }
    add_count("offered", totals.offered);
    add_count("completed", totals.completed);
    add("dropped", Json::object(drops), "dropped", format_drops(totals));
    if (totals.uncounted_losses) {
      add("uncounted_losses", true, "lost",
          "unknown: a board does not count the pages that it loses");
    }
    add_count("missing", totals.missing);
    members_.emplace_back("pages", totals.pages);
    if (framed) {
      add("frames", totals.pages, "frames",
          fmt::format("{} ({} incomplete)", totals.pages, totals.incomplete_pages));
      members_.emplace_back("incomplete_frames", totals.incomplete_pages);
    }
    add_count("rejected", totals.rejected_pages);
    if (byte_sum) {
      add("byte_sum", byte_sum, "byte sum", std::to_string(*byte_sum));
    }
  }

  void add_times(const stream::Statistics& totals, Seconds elapsed,
                 std::optional<Timeout> deadline) {
    add("bytes", totals.bytes, "bytes", format_bytes(totals.bytes));
    add("seconds", elapsed.count(), "time",
        fmt::format("{} ({})", format_duration(elapsed),
                    format_rate(totals.pages, totals.bytes, elapsed)));
    if (totals.reply_latency.count() != 0) {
      members_.emplace_back("replies", totals.reply_latency.count());
      add("reply_us", percentiles_as_json(totals.reply_latency), "reply",
          format_percentiles(totals.reply_latency));
    }
    if (deadline) {
      add("missed_deadlines", totals.missed_deadlines, "deadline",
          fmt::format("{}, missed by {} of {}", format_duration(*deadline), totals.missed_deadlines,
                      totals.pages));
    }
    add("latency_us", percentiles_as_json(totals.latency), "latency",
        totals.pages == 0 ? "none" : format_percentiles(totals.latency));
  }

  void add_outputs(const std::vector<std::string>& paths) {
    members_.emplace_back("outputs", std::vector<Json>(paths.begin(), paths.end()));
    for (const std::string& path : paths) {
      rows_.push_back({"wrote", path});
    }
  }

  void add(std::string_view key, const Json& value, const std::string& label,
           const std::string& text) {
    members_.emplace_back(key, value);
    rows_.push_back({label, text});
  }

  void add_ranks(const StreamReport& report) {
    std::vector<Json> list;
    for (const RankReport& rank : report.ranks) {
      const stream::Statistics& totals = rank.totals;
      Summary entry;
      entry.members_ = {{"rank", list.size()}, {"host", rank.host}, {"device", rank.device}};
      entry.add_counts(totals, report.framed, rank.byte_sum);
      entry.add_times(totals, rank.elapsed, report.deadline);
      rows_.push_back({fmt::format("rank {}", list.size()),
                       fmt::format("{} on {}: completed {}, dropped {}, {} in {}, p99 {}",
                                   rank.device, rank.host, totals.completed, format_drops(totals),
                                   format_bytes(totals.bytes), format_duration(rank.elapsed),
                                   format_duration(totals.latency.percentile(99)))});
      list.push_back(Json::object(entry.members_));
    }
    members_.emplace_back("ranks", list);
  }

  [[nodiscard]] Result result() const { return {Json::object(members_), format_table(rows_)}; }

 private:
  void add_count(const char* name, std::uint64_t count) {
    add(name, count, name, std::to_string(count));
  }

  std::vector<Json::Member> members_;
  std::vector<Row> rows_;
};

}  // namespace

std::optional<std::uint64_t> StreamReport::byte_sum() const {
  const auto checksum = std::ranges::find_if(
      stages, [](const StageReport& stage) { return stage.byte_sum.has_value(); });
  return checksum != stages.end() ? checksum->byte_sum : std::nullopt;
}

Result summarise(const StreamReport& report) {
  Summary summary;
  summary.add("device", report.device.info().id, "device", describe(report.device));
  summary.add_sources(report.inputs);
  summary.add_stages(report.stages);
  summary.add_outputs(report.outputs);
  if (!report.ranks.empty()) {
    summary.add_ranks(report);
  }
  summary.add_counts(report.totals, report.framed, report.byte_sum());
  summary.add_times(report.totals, report.elapsed, report.deadline);
  Result result = summary.result();
  result.text += report.totals.latency.to_string();
  if (report.failure) {
    result.failure = report.failure->what();
    result.failure_code = report.failure->code();
  }
  return result;
}

std::string live_line(const stream::Statistics& before, const stream::Statistics& now,
                      Seconds elapsed) {
  return fmt::format("{}, ring {}/{}, done {}, missing {}, dropped {}",
                     format_rate(now.pages - before.pages, now.bytes - before.bytes, elapsed),
                     std::min(now.pending_pages, now.ring_pages), now.ring_pages, now.completed,
                     now.missing, format_drops(now));
}

}  // namespace ringlane::cli

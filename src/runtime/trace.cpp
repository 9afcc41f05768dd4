#include "runtime/trace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "base/output_file.hpp"

namespace ringlane::detail {
namespace {

constexpr int kFormatVersion = 1;

// Reserving costs only addresses, and saves moving the events while tasks run.
constexpr std::size_t kMaxReservedEvents = std::size_t{1} << 20;

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8 become U+FFFD.
std::string text_of(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

double microseconds(std::int64_t duration_ns) { return static_cast<double>(duration_ns) / 1e3; }

/// An event as it is drawn.
struct Slice {
  const TraceEvent* event = nullptr;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::size_t row = 0;

  [[nodiscard]] std::int64_t middle_ns() const { return start_ns + ((end_ns - start_ns) / 2); }
};

/// Slices on rows, such that no two on one row overlap.
struct Layout {
  std::int64_t origin_ns = 0;  // Viewers hold times as doubles, so the file counts from here.
  std::vector<Slice> slices;
  std::vector<std::string> row_names;
};

std::string row_name(const TraceEvent& event, std::size_t row_in_queue) {
  const std::string queue = event.queue_name && !event.queue_name->empty()
                                ? *event.queue_name
                                : fmt::format("queue {}", event.key.queue);
  return row_in_queue == 0 ? queue : fmt::format("{} ({})", queue, row_in_queue + 1);
}

/// Gives each of one queue's slices, which are sorted by start, the topmost free row.
void assign_rows(std::span<Slice> slices, std::vector<std::string>& row_names) {
  std::multimap<std::int64_t, Slice*> busy;  // By their ends.
  std::set<std::size_t> vacant;
  const std::size_t first_row = row_names.size();

  for (Slice& slice : slices) {
    for (; !busy.empty() && busy.begin()->first <= slice.start_ns; busy.erase(busy.begin())) {
      // Slices that touch can overlap once a viewer has rounded them, so keep them 1 ns apart.
      Slice& ended = *busy.begin()->second;
      ended.end_ns = std::max(ended.start_ns, std::min(ended.end_ns, slice.start_ns - 1));
      vacant.insert(ended.row);
    }
    if (vacant.empty()) {
      vacant.insert(row_names.size());
      row_names.push_back(row_name(*slice.event, row_names.size() - first_row));
    }
    slice.row = vacant.extract(vacant.begin()).value();
    busy.emplace(slice.end_ns, &slice);
  }
}

Layout lay_out(const std::vector<TraceEvent>& events) {
  Layout layout;
  layout.origin_ns = events.empty() ? 0 : events.front().times.started_ns;
  layout.slices.reserve(events.size());
  for (const TraceEvent& event : events) {
    const TaskTimes& times = event.times;
    layout.origin_ns = std::min({layout.origin_ns, times.submitted_ns, times.started_ns});
    layout.slices.push_back({.event = &event,
                             .start_ns = times.started_ns,
                             .end_ns = std::max(times.started_ns, times.ended_ns)});
  }
  std::ranges::sort(layout.slices, {}, [](const Slice& slice) {
    return std::tuple(slice.event->key.queue, slice.start_ns, slice.end_ns,
                      slice.event->key.number);
  });
  const auto queue_of = [](const Slice& slice) { return slice.event->key.queue; };
  for (auto first = layout.slices.begin(); first != layout.slices.end();) {
    const auto last = std::ranges::upper_bound(layout.slices, queue_of(*first), {}, queue_of);
    assign_rows({std::exchange(first, last), last}, layout.row_names);
  }
  return layout;
}

/// Trace events, one to a line. Rows are the threads of process 1, numbered from 2, since viewers
/// take thread 1 for the process's main thread.
std::string list_events(const Layout& layout, const std::string& device_name) {
  std::string text = text_of(
      {{"pid", 1}, {"ph", "M"}, {"name", "process_name"}, {"args", {{"name", device_name}}}});
  const auto add = [&](std::size_t row, const char* phase, const std::string& name, Json event) {
    event.update({{"pid", 1}, {"tid", row + 2}, {"ph", phase}, {"name", name}});
    text += ",\n" + text_of(event);
  };
  const auto moment = [&](std::int64_t time_ns) {
    return microseconds(time_ns - layout.origin_ns);
  };
  for (std::size_t row = 0; row < layout.row_names.size(); ++row) {
    add(row, "M", "thread_name", {{"args", {{"name", layout.row_names[row]}}}});
    add(row, "M", "thread_sort_index", {{"args", {{"sort_index", row}}}});
  }

  std::unordered_map<TaskKey, const Slice*, TaskKeyHash> by_key;
  for (const Slice& slice : layout.slices) {
    const TraceEvent& event = *slice.event;
    by_key.emplace(event.key, &slice);
    Json details{{"queue", event.key.queue},
                 {"task", event.key.number},
                 {"submitted_us", moment(event.times.submitted_ns)},
                 {"ready_us", moment(event.times.ready_ns)}};
    if (event.path != nullptr) {
      details["path"] = event.path;
    }
    if (!event.label.empty()) {
      details["label"] = event.label;
    }
    add(slice.row, "X", event.name ? *event.name : "task",
        {{"cat", "task"},
         {"ts", moment(slice.start_ns)},
         {"dur", microseconds(slice.end_ns - slice.start_ns)},
         {"args", std::move(details)}});
  }

  // A viewer ties each end of an arrow to the slice that encloses it, hence the middles.
  std::size_t id = 0;
  for (const Slice& to : layout.slices) {
    for (const TaskKey& key : to.event->after) {
      // The task may be dropped or untraced, or one that a barrier for any did not wait for.
      if (const Slice* from = by_key[key]; from != nullptr && from->middle_ns() <= to.middle_ns()) {
        Json arrow{{"cat", "dependency"}, {"id", ++id}, {"ts", moment(from->middle_ns())}};
        add(from->row, "s", "after", arrow);
        arrow.update({{"bp", "e"}, {"ts", moment(to.middle_ns())}});
        add(to.row, "f", "after", arrow);
      }
    }
  }
  return text;
}

}  // namespace

void Trace::add(TraceEvent&& event) {
  TaskTimes& times = event.times;
  times.started_ns = std::max(times.started_ns, times.submitted_ns);
  times.ready_ns = std::clamp(times.ready_ns, times.submitted_ns, times.started_ns);
  times.ended_ns = std::max(times.ended_ns, times.started_ns);
  if (event.label.size() > kMaxLabelBytes) {
    event.label.resize(kMaxLabelBytes);
    event.label.shrink_to_fit();
  }
  const std::size_t extra_arrows = std::max(event.after.size(), kMaxArrows) - kMaxArrows;
  if (extra_arrows > 0) {
    event.after = std::vector(std::prev(event.after.end(), kMaxArrows), event.after.end());
  }

  const std::lock_guard lock(mutex_);
  dropped_arrows_ += extra_arrows;
  if (events_.size() < capacity_) {
    events_.reserve(std::min(capacity_, kMaxReservedEvents));
    events_.push_back(std::move(event));
    return;
  }
  if (capacity_ > 0) {
    events_[dropped_ % capacity_] = std::move(event);
  }
  ++dropped_;
}

std::optional<TaskTimes> Trace::find(TaskKey key) const {
  const std::lock_guard lock(mutex_);
  const std::size_t added = dropped_ + events_.size();
  if (index_.size() / 2 > events_.size()) {  // Mostly events that were dropped since.
    index_.clear();
    indexed_ = 0;
  }
  for (indexed_ = std::max(indexed_, dropped_); indexed_ < added; ++indexed_) {
    index_[event_at(indexed_).key] = indexed_;
  }
  const auto found = index_.find(key);
  if (found == index_.end() || found->second < dropped_) {
    return std::nullopt;
  }
  return event_at(found->second).times;
}

TraceSummary Trace::write(const std::string& path, const std::string& device_name) const {
  // Work on a copy, so that tasks keep ending meanwhile.
  std::unique_lock lock(mutex_);
  const std::vector<TraceEvent> events = events_;
  const TraceSummary summary{.events = events.size(), .dropped = dropped_};
  const std::size_t dropped_arrows = dropped_arrows_;
  lock.unlock();

  const Layout layout = lay_out(events);
  const Json other{{"format", "ringlane trace"},      {"version", kFormatVersion},
                   {"device", device_name},           {"origin_ns", layout.origin_ns},
                   {"events", summary.events},        {"dropped", summary.dropped},
                   {"dropped_arrows", dropped_arrows}};
  const std::string text =
      fmt::format("{{\"traceEvents\":[\n{}\n],\n\"displayTimeUnit\":\"ns\",\"otherData\":{}}}\n",
                  list_events(layout, device_name), text_of(other));
  write_file(path, {std::as_bytes(std::span{text})});
  return summary;
}

}  // namespace ringlane::detail

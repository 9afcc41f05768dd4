#include "runtime/trace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <nlohmann/json.hpp>
#include <queue>
#include <span>
#include <tuple>
#include <utility>

#include "compile/files.hpp"

namespace ringlane::detail {
namespace {

constexpr int kFormatVersion = 1;

// Most callers ask for a task that has just ended, and so never need the index.
constexpr std::size_t kRecentEvents = 16;

// Reserving costs only addresses, and saves moving the events while tasks run.
constexpr std::size_t kMaxReservedEvents = std::size_t{1} << 20;

/// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string microseconds(std::int64_t duration_ns) {
  return fmt::format("{:.3f}", static_cast<double>(duration_ns) / 1e3);
}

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
  using Busy = std::pair<std::int64_t, std::size_t>;  // Until when, and which row.
  std::priority_queue<Busy, std::vector<Busy>, std::greater<>> busy;
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> vacant;
  std::vector<Slice*> last_in_row;
  const std::size_t first_row = row_names.size();

  for (Slice& slice : slices) {
    for (; !busy.empty() && busy.top().first <= slice.start_ns; busy.pop()) {
      vacant.push(busy.top().second);
    }
    if (vacant.empty()) {
      vacant.push(last_in_row.size());
      row_names.push_back(row_name(*slice.event, last_in_row.size()));
      last_in_row.push_back(nullptr);
    }
    const std::size_t row = vacant.top();
    vacant.pop();
    busy.emplace(slice.end_ns, row);
    slice.row = first_row + row;

    // Slices that touch can overlap once a viewer has rounded them, so keep them 1 ns apart.
    Slice* previous = std::exchange(last_in_row[row], &slice);
    if (previous != nullptr && previous->end_ns == slice.start_ns) {
      previous->end_ns = std::max(previous->start_ns, previous->end_ns - 1);
    }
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
  for (auto first = layout.slices.begin(); first != layout.slices.end();) {
    const auto last = std::find_if(first, layout.slices.end(), [&](const Slice& slice) {
      return slice.event->key.queue != first->event->key.queue;
    });
    assign_rows({first, last}, layout.row_names);
    first = last;
  }
  return layout;
}

/// Appends trace events, one to a line. Rows are the threads of process 1, numbered from 2, since
/// viewers take thread 1 for the process's main thread.
class EventWriter {
 public:
  EventWriter(std::string& text, const Layout& layout) : text_(text), layout_(layout) {}

  void write_names(const std::string& device_name) {
    append(R"("ph":"M","name":"process_name","args":{{"name":{}}})", json_string(device_name));
    for (std::size_t row = 0; row < layout_.row_names.size(); ++row) {
      append(R"("tid":{},"ph":"M","name":"thread_name","args":{{"name":{}}})", thread(row),
             json_string(layout_.row_names[row]));
      append(R"("tid":{},"ph":"M","name":"thread_sort_index","args":{{"sort_index":{}}})",
             thread(row), row);
    }
  }

  void write_tasks() {
    for (const Slice& slice : layout_.slices) {
      const TraceEvent& event = *slice.event;
      std::string details;
      if (event.path != nullptr) {
        details += R"(,"path":)" + json_string(event.path);
      }
      if (!event.label.empty()) {
        details += R"(,"label":)" + json_string(event.label);
      }
      append(R"("tid":{},"ph":"X","cat":"task","name":{},"ts":{},"dur":{},)"
             R"("args":{{"queue":{},"task":{},"submitted_us":{},"ready_us":{}{}}})",
             thread(slice.row), json_string(event.name ? *event.name : "task"),
             moment(slice.start_ns), microseconds(slice.end_ns - slice.start_ns), event.key.queue,
             event.key.number, moment(event.times.submitted_ns), moment(event.times.ready_ns),
             details);
    }
  }

  /// A viewer ties each end of an arrow to the slice that encloses it, hence the middles.
  void write_arrows() {
    std::unordered_map<TaskKey, const Slice*, TaskKeyHash> by_key;
    for (const Slice& slice : layout_.slices) {
      by_key.emplace(slice.event->key, &slice);
    }
    std::size_t id = 0;
    for (const Slice& to : layout_.slices) {
      for (const TaskKey& key : to.event->after) {
        // The task may be dropped or untraced, or one that a barrier for any did not wait for.
        const auto found = by_key.find(key);
        if (found == by_key.end() || found->second->middle_ns() > to.middle_ns()) {
          continue;
        }
        const Slice& from = *found->second;
        ++id;
        append(R"("tid":{},"ph":"s","cat":"dependency","name":"after","id":{},"ts":{})",
               thread(from.row), id, moment(from.middle_ns()));
        append(R"("tid":{},"ph":"f","bp":"e","cat":"dependency","name":"after","id":{},"ts":{})",
               thread(to.row), id, moment(to.middle_ns()));
      }
    }
  }

 private:
  static std::size_t thread(std::size_t row) { return row + 2; }

  [[nodiscard]] std::string moment(std::int64_t system_ns) const {
    return microseconds(system_ns - layout_.origin_ns);
  }

  template <class... Args>
  void append(fmt::format_string<Args...> members, Args&&... arguments) {
    text_ += std::exchange(separator_, ",\n");
    text_ += R"({"pid":1,)";
    fmt::format_to(std::back_inserter(text_), members, std::forward<Args>(arguments)...);
    text_ += '}';
  }

  std::string& text_;
  const Layout& layout_;
  const char* separator_ = "\n";
};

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
  for (std::size_t age = 1; age <= std::min(kRecentEvents, events_.size()); ++age) {
    if (const TraceEvent& event = event_at(added - age); event.key == key) {
      return event.times;
    }
  }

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
  std::string text = R"({"traceEvents":[)";
  EventWriter writer(text, layout);
  writer.write_names(device_name);
  writer.write_tasks();
  writer.write_arrows();
  text += fmt::format(
      "\n],\n"
      R"("displayTimeUnit":"ns","otherData":{{"format":"ringlane trace","version":{},"device":{},)"
      R"("origin_ns":{},"events":{},"dropped":{},"dropped_arrows":{}}}}})"
      "\n",
      kFormatVersion, json_string(device_name), layout.origin_ns, summary.events, summary.dropped,
      dropped_arrows);
  write_file(path, text);
  return summary;
}

}  // namespace ringlane::detail

#include "linalg/sequence.hpp"

#include <algorithm>
#include <bit>
#include <ringlane/error.hpp>
#include <utility>

namespace ringlane::linalg::detail {
namespace {

// Enough for a few queues to take turns without allocating.
constexpr std::size_t kMaxKeptWorkspaces = 8;
// Counters grow by powers of two from here, so that a loop over sizes seldom allocates.
constexpr std::size_t kMinCounterBytes = std::size_t{1} << 20U;

bool is_plain(const TaskOptions& options) {
  return options.label.empty() && options.after.empty() && options.waits.empty() &&
         options.updates.empty() && options.reads.empty() && options.writes.empty();
}

}  // namespace

void declare_use(TaskOptions& options, const Buffer& buffer) {
  options.reads.push_back(buffer.view(0, 0));  // An empty view conflicts with no other access.
}

Workspace Workspaces::take(const Queue& queue) {
  if (queue.recording()) {
    return {};  // The graph may run at any time, on any queue.
  }
  // The address tells queues apart. A later queue may get it too, but only after this one's state
  // has been freed, which waits for all its tasks.
  const QueueOptions* const identity = &queue.options();
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(kept_, [&](const Workspace& kept) {
    return kept.queue == identity &&
           (identity->ordered || std::ranges::all_of(kept.last_tasks, &Task::done));
  });
  Workspace taken;
  if (found != kept_.end()) {
    taken = std::move(*found);
    kept_.erase(found);
  }
  taken.queue = identity;
  return taken;
}

void Workspaces::give_back(Workspace workspace) {
  if (workspace.queue != nullptr) {
    const std::scoped_lock lock(mutex_);
    kept_.push_front(std::move(workspace));
    kept_.resize(std::min(kept_.size(), kMaxKeptWorkspaces));
  }
}

void Sequence::run(Graph graph) {
  has_graph_ = true;
  steps_.emplace_back([held = std::make_shared<Graph>(std::move(graph))](
                          const Queue& queue, const TaskOptions* options) {
    return queue.submit(*held, options == nullptr ? TaskOptions{} : *options);
  });
}

void Sequence::clear(const Buffer& buffer) {
  steps_.emplace_back([buffer](const Queue& queue, const TaskOptions* options) {
    return queue.fill(buffer, std::uint32_t{0}, options == nullptr ? TaskOptions{} : *options);
  });
}

const Buffer& Sequence::counters(std::int64_t words) {
  Buffer& counters = workspace().counters;
  const std::size_t size_bytes = words * sizeof(std::uint64_t);
  if (counters.size_bytes() < size_bytes) {
    counters = {};
    counters = device_.allocate(std::max(std::bit_ceil(size_bytes), kMinCounterBytes));
    // Not as a step, which could be cancelled and leave them undefined for the next call.
    counters.fill(std::uint64_t{0});
  }
  return counters;
}

const Buffer& Sequence::scratch(std::size_t size_bytes) {
  Buffer& scratch = workspace().scratch;
  if (scratch.size_bytes() < size_bytes) {
    scratch = {};
    scratch = device_.allocate(size_bytes + size_bytes / 8);  // With room for the next few sizes.
  }
  return scratch;
}

Task Sequence::submit(const TaskOptions& options, std::initializer_list<const Buffer*> operands) {
  if (options.only_if) {
    throw Error(ErrorCode::invalid_argument,
                "linalg: a call is several tasks, so it cannot have TaskOptions::only_if; test the "
                "word on the host");
  }
  if (steps_.empty()) {
    return queue_.barrier(options);
  }
  std::vector<Task> tasks;
  tasks.reserve(steps_.size());
  for (const auto& step : steps_) {
    const bool is_first = tasks.empty();
    const bool is_last = tasks.size() + 1 == steps_.size();
    TaskOptions own = is_first || is_last ? options : TaskOptions{.label = options.label};
    if (!is_last) {
      own.updates.clear();
    } else if (has_graph_) {
      for (const Buffer* operand : operands) {
        declare_use(own, *operand);
      }
    }
    if (!is_first) {
      own.waits.clear();
      own.after.clear();
      if (!queue_.options().ordered) {
        own.after.push_back(tasks.back());
      } else if (is_last) {
        // An ordered queue keeps the order itself, but may forget a failure that someone has seen.
        own.after.push_back(tasks.front());
      }
    }
    tasks.push_back(step(queue_, is_plain(own) ? nullptr : &own));
  }
  Task last = tasks.back();
  if (workspace_) {
    workspace_->last_tasks = std::move(tasks);
    workspaces_.give_back(*std::exchange(workspace_, std::nullopt));
  }
  return last;
}

Workspace& Sequence::workspace() {
  if (!workspace_) {
    workspace_ = workspaces_.take(queue_);
  }
  return *workspace_;
}

}  // namespace ringlane::linalg::detail

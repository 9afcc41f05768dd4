#include "atmi/cpu_task.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>
#include <utility>

#include "atmi/error.hpp"

namespace ringlane::atmi {
namespace {

struct WorkItem {
  TaskHandle task;
  GroupHandle group;
  compat::Extents items;
  compat::Extents index;
};

thread_local const WorkItem* current_item = nullptr;

/// Makes a work-item the thread's own while it lives.
struct CurrentItem : WorkItem {
  explicit CurrentItem(const WorkItem& first) : WorkItem(first) { current_item = this; }
  CurrentItem(const CurrentItem&) = delete;
  CurrentItem& operator=(const CurrentItem&) = delete;
  ~CurrentItem() { current_item = nullptr; }

  /// x runs fastest.
  void advance() {
    for (std::size_t axis = 0; axis < index.size() && ++index[axis] == items[axis]; ++axis) {
      index[axis] = 0;
    }
  }
};

using Caller = void (*)(atmi_generic_fp function, void* const* arguments);

template <std::size_t kIndex>
using PointerTo = void*;

template <std::size_t... kIndices>
constexpr Caller caller_for(std::index_sequence<kIndices...> /*indices*/) {
  return [](atmi_generic_fp function, [[maybe_unused]] void* const* arguments) {
    reinterpret_cast<void (*)(PointerTo<kIndices>...)>(function)(arguments[kIndices]...);
  };
}

/// By the number of arguments.
constexpr auto kCallers = []<std::size_t... kCounts>(std::index_sequence<kCounts...>) {
  return std::array{caller_for(std::make_index_sequence<kCounts>())...};
}(std::make_index_sequence<kMaxCpuArguments + 1>());

/// A copy of the arguments, each aligned for any type.
class ArgumentCopy {
 public:
  ArgumentCopy(std::span<const std::size_t> sizes, std::span<void* const> arguments) {
    const auto units = [](std::size_t size) { return (size - 1) / sizeof(std::max_align_t) + 1; };
    std::size_t total = 0;
    for (const std::size_t size : sizes) {
      total += units(size);
    }
    storage_.resize(total);
    std::max_align_t* next = storage_.data();
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      pointers_.push_back(std::memcpy(next, arguments[index], sizes[index]));
      next += units(sizes[index]);
    }
  }

  void pass_to(atmi_generic_fp function) const {
    kCallers[pointers_.size()](function, pointers_.data());
  }

 private:
  std::vector<std::max_align_t> storage_;
  std::vector<void*> pointers_;
};

}  // namespace

HostWork make_cpu_task(atmi_generic_fp function, std::span<const std::size_t> sizes,
                       std::span<void* const> arguments, const compat::Extents& items,
                       GroupHandle group) {
  static const std::uint64_t cores = std::max(1U, std::thread::hardware_concurrency());
  if (compat::Grid{items}.empty()) {
    return {.run = [](TaskHandle /*task*/, std::size_t /*part*/) {}};
  }
  const std::uint64_t plane = std::uint64_t{items[0]} * items[1];
  if (items[2] > INT64_MAX / plane) {
    refuse("a grid of {} x {} x {} has too many work-items", items[0], items[1], items[2]);
  }
  const std::uint64_t count = plane * items[2];
  const std::uint64_t share = (count - 1) / cores + 1;
  const auto copy = std::make_shared<const ArgumentCopy>(sizes, arguments);
  const auto run = [=](TaskHandle task, std::size_t part) {
    const std::uint64_t first = part * share;
    const compat::Extents index{static_cast<std::uint32_t>(first % items[0]),
                                static_cast<std::uint32_t>(first % plane / items[0]),
                                static_cast<std::uint32_t>(first / plane)};
    CurrentItem item({task, group, items, index});
    for (std::uint64_t left = std::min(share, count - first); left != 0; --left) {
      copy->pass_to(function);
      item.advance();
    }
  };
  return {.parts = (count - 1) / share + 1, .run = run};
}

bool in_cpu_task() { return current_item != nullptr; }

extern "C" {

atmi_task_handle_t get_atmi_task_handle() {
  return in_cpu_task() ? current_item->task : ATMI_NULL_TASK_HANDLE;
}

atmi_taskgroup_handle_t get_atmi_taskgroup_handle() {
  return in_cpu_task() ? current_item->group : ATMI_DEFAULT_TASKGROUP_HANDLE;
}

unsigned long get_global_id(unsigned int axis) {
  return in_cpu_task() && axis < 3 ? current_item->index[axis] : 0;
}

unsigned long get_global_size(unsigned int axis) {
  if (!in_cpu_task()) {
    return 0;
  }
  return axis < 3 ? current_item->items[axis] : 1;
}

unsigned long get_group_id(unsigned int axis) { return get_global_id(axis); }
unsigned long get_num_groups(unsigned int axis) { return get_global_size(axis); }
unsigned long get_local_id(unsigned int /*axis*/) { return 0; }
unsigned long get_local_size(unsigned int /*axis*/) { return 1; }

}  // extern "C"
}  // namespace ringlane::atmi

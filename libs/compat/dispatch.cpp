#include "compat/dispatch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <ringlane/error.hpp>

namespace ringlane::compat {
namespace {

/// Where `bytes` lies in ringlane_guard::Arguments.
constexpr std::size_t kGuardHeaderBytes = 16;

/// A little-endian number of up to 8 bytes.
std::uint64_t number_in(std::span<const std::byte> bytes) {
  std::uint64_t number = 0;
  std::memcpy(&number, bytes.data(), std::min(bytes.size(), sizeof number));
  return number;
}

bool has_group_memory(const KernelInfo& info, const Grid& grid) {
  return info.shared_bytes.value_or(0) != 0 || grid.dynamic_shared_bytes != 0 ||
         std::ranges::count(info.parameters, Parameter::Kind::local, &Parameter::kind) != 0;
}

/// Along each axis, the largest size up to `group` that divides `items`.
Extents equal_groups(const Extents& items, Extents group) {
  for (std::size_t axis = 0; axis < group.size(); ++axis) {
    while (items[axis] % group[axis] != 0) {
      --group[axis];
    }
  }
  return group;
}

}  // namespace

Dispatch::Dispatch(KernelPtr kernel, const Grid& grid)
    : kernel_(std::move(kernel)), bytes_(kernel_->argument_bytes()) {
  if (grid.empty()) {
    return;
  }
  Extents group{};
  std::ranges::transform(grid.group, grid.items, group.begin(), std::ranges::min);
  if (const Extents equal = equal_groups(grid.items, group); equal != group) {
    guard_ = kernel_->guard();
    if (guard_ == nullptr && has_group_memory(kernel_->info(), grid)) {
      throw Error(
          ErrorCode::unsupported,
          fmt::format("kernel '{}' has group memory, and a grid of {} in work-groups of {} "
                      "ends in a partial one, which only CUDA C++ source can run; round "
                      "the grid up, and check the index in the kernel",
                      kernel_->info().name, fmt::join(grid.items, " x "), fmt::join(group, " x ")));
    }
    group = guard_ != nullptr ? group : equal;
  }
  const auto groups = [&](std::size_t axis) { return (grid.items[axis] - 1) / group[axis] + 1; };
  launch_ = Launch{.grid = {groups(0), groups(1), groups(2)},
                   .block = {group[0], group[1], group[2]},
                   .shared_bytes = grid.dynamic_shared_bytes,
                   .acquire = grid.acquire,
                   .release = grid.release};

  if (guard_ != nullptr) {
    header_bytes_ = kGuardHeaderBytes;
    bytes_.resize(guard_->info().parameters.front().size_bytes);
    std::memcpy(bytes_.data(), grid.items.data(), sizeof grid.items);
  }
}

std::span<std::byte> Dispatch::arguments() {
  return std::span(bytes_).subspan(header_bytes_, kernel_->argument_bytes());
}

std::span<const std::byte> Dispatch::bytes_of(const Parameter& parameter) const {
  return std::span(bytes_).subspan(header_bytes_ + parameter.offset_bytes, parameter.size_bytes);
}

std::vector<const void*> Dispatch::pointers() const {
  std::vector<const void*> values;
  for (const Parameter& parameter : kernel_->info().parameters) {
    if (parameter.kind == Parameter::Kind::pointer) {
      values.push_back(reinterpret_cast<const void*>(number_in(bytes_of(parameter))));
    }
  }
  return values;
}

Task Dispatch::submit(const Queue& queue, const std::vector<Task>& after) const {
  if (!launch_) {
    return queue.barrier({.after = after});
  }
  const auto run = [&](const Kernel& kernel, Arguments list) {
    // A task without options takes the queue's quickest way.
    return after.empty() ? queue.submit(kernel, *launch_, list)
                         : queue.submit({.after = after}, kernel, *launch_, list);
  };
  if (guard_ != nullptr) {
    return run(*guard_, std::array{Argument::from_bytes(bytes_)});
  }
  const std::vector<Parameter>& parameters = kernel_->info().parameters;
  std::vector<Argument> list;
  list.reserve(parameters.size());
  auto buffer = buffers_.begin();
  for (const Parameter& parameter : parameters) {
    if (parameter.kind == Parameter::Kind::local) {
      list.push_back(local(number_in(bytes_of(parameter))));
    } else if (parameter.kind == Parameter::Kind::pointer && buffer != buffers_.end()) {
      list.emplace_back(*buffer++);
    } else {
      list.push_back(Argument::from_bytes(bytes_of(parameter)));
    }
  }
  return run(kernel_->kernel(), list);
}

}  // namespace ringlane::compat

#include "runtime/transfer.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstring>

#include "runtime/device_state.hpp"
#include "runtime/diagnosis.hpp"

namespace ringlane::detail {
namespace {

void check_readable(const BufferState& buffer) {
  if (buffer.write_only) {
    refuse_buffer("a board's memory is only written; read it through a mapping of its BAR");
  }
}

void copy_through_host(const Region& to, const Region& from) {
  constexpr std::size_t kPieceBytes = std::size_t{16} << 20U;
  std::vector<std::byte> piece(std::min(from.size, kPieceBytes));
  for (std::size_t done = 0; done < from.size; done += piece.size()) {
    const std::size_t size = std::min(piece.size(), from.size - done);
    from.buffer->device().backend->copy(piece.data(), from.address() + done, size);
    to.buffer->device().backend->copy(to.address() + done, piece.data(), size);
  }
}

bool may_be_waiting(const Timepoint& use) {
  const Timepoint& place = use.resolved();
  return place.timeline->kind == Timeline::Kind::stream &&
         stream_of(place).stream().may_be_waiting();
}

/// The caller may be the one who was going to change the signal that the task awaits.
void await_use(const Timepoint& use) {
  constexpr std::chrono::seconds kPatience{5};
  const Awaited awaited = use.timeline->device->awaited();
  bool has_explained = false;
  for (Backoff backoff(awaited, kPatience); !await(use, backoff); backoff = {awaited, kPatience}) {
    const auto condition = awaited_condition(use);
    if (!condition && !may_be_waiting(use)) {
      continue;
    }
    const std::string message = fmt::format(
        "buffer: a blocking copy or fill comes after {}, which {}; wait for that task first, or "
        "use another queue's copy",
        use.timeline->title(use.value),
        condition
            ? fmt::format("has waited {} for {}", format_duration(kPatience), condition->describe())
            : "is still running, and may be polling memory");
    if (condition && !condition->signal->is_external && !condition->signal->has_writers()) {
      throw Error(ErrorCode::timeout, message);
    }
    if (!std::exchange(has_explained, true)) {
      fmt::print(stderr, "ringlane: {}\n", message);
    }
  }
}

/// Any kernel of a program may use its variables.
const Resource& used_as(const BufferState& buffer) {
  return buffer.whole != nullptr ? *buffer.whole : buffer;
}

/// Copies between the host and the device's own memory, after the buffer's tasks.
void copy_after_uses(const BufferState& buffer, const HostCopy& copy) {
  buffer.device().check_process();
  // As the next command of the stream that used the buffer last, the copy saves a round trip.
  const std::vector<Timepoint> uses = used_as(buffer).uses();
  const Timepoint last = uses.empty() ? used_as(buffer).idle_stream_tail() : uses.front();
  if (uses.size() <= 1 && last.timeline && last.unsettled() == nullptr) {
    const Timepoint& place = last.resolved();
    if (place.timeline->kind == Timeline::Kind::stream &&
        stream_of(place).stream().try_copy_now(copy, place.value)) {
      return;
    }
  }
  await_uses(buffer);
  buffer.device().backend->copy(copy.to, copy.from, copy.size_bytes);
}

}  // namespace

void refuse_buffer(const std::string& why) {
  throw Error(ErrorCode::invalid_argument, "buffer: " + why);
}

void check_word(const DeviceState& device, const Region& region, std::size_t size_bytes,
                std::string_view what) {
  if (region.size < size_bytes ||
      std::bit_cast<std::uintptr_t>(region.address()) % size_bytes != 0) {
    refuse_buffer(fmt::format("{0} needs {1} bytes, aligned to {1}", what, size_bytes));
  }
  if (&region.buffer->device() != &device) {
    refuse_buffer(fmt::format("{} belongs to another Device; wrap it on this one", what));
  }
  check_readable(*region.buffer);
}

void check_copy(const Region& to, const Region& from) {
  if (from.buffer) {
    check_readable(*from.buffer);
  }
  if (from.size > to.size) {
    refuse_buffer(fmt::format("{} bytes cannot be copied into {}; copy a view of the source",
                              from.size, to.size));
  }
  if (from.size != 0 && to.address() < from.address() + from.size &&
      from.address() < to.address() + from.size) {
    refuse_buffer("the source and the destination of a copy overlap; copy through a third buffer");
  }
}

void check_fill(const Region& to, std::size_t pattern_bytes) {
  if (to.size % pattern_bytes != 0) {
    refuse_buffer(fmt::format("its {} bytes are no multiple of the value's {}; fill a view",
                              to.size, pattern_bytes));
  }
}

void copy_now(const Region& to, const Region& from) {
  const BufferState& target = *to.buffer;
  const BufferState& source = *from.buffer;
  if (target.host_address != nullptr && source.host_address != nullptr) {
    std::memcpy(target.host_address + to.offset, source.host_address + from.offset, from.size);
    return;
  }
  const DeviceInfo& here = target.device().info;
  const DeviceInfo& there = source.device().info;
  if (target.host_address == nullptr && source.host_address == nullptr &&
      &target.device() != &source.device() &&
      !(here.capabilities.shared_addresses && there.capabilities.shared_addresses)) {
    copy_through_host(to, from);
    return;
  }
  // The back end of whichever is out of the host's reach takes the other by its host address.
  const auto reach = [](const Region& region) {
    return region.host_address() != nullptr ? region.host_address() : region.address();
  };
  (target.host_address == nullptr ? target : source)
      .device()
      .backend->copy(reach(to), reach(from), from.size);
}

void read_now(void* to, const Region& from) {
  if (const std::byte* host = from.host_address()) {
    std::memmove(to, host, from.size);
  } else {
    from.buffer->device().backend->copy(to, from.address(), from.size);
  }
}

void await_uses(const BufferState& buffer) {
  buffer.device().check_process();
  const ThreadRole role = thread_role();
  for (const Timepoint& use : used_as(buffer).uses()) {
    if (role == ThreadRole::user || (role == ThreadRole::runtime && use.unsettled() == nullptr)) {
      await_use(use);
    }
  }
}

void upload(const Region& to, const void* from) {
  if (std::byte* host = to.host_address()) {
    await_uses(*to.buffer);
    std::memmove(host, from, to.size);
  } else {
    copy_after_uses(*to.buffer, {to.address(), from, to.size, true});
  }
}

void download(void* to, const Region& from) {
  check_readable(*from.buffer);
  if (from.host_address() != nullptr) {
    await_uses(*from.buffer);
    read_now(to, from);
  } else {
    copy_after_uses(*from.buffer, {to, from.address(), from.size, false});
  }
}

}  // namespace ringlane::detail

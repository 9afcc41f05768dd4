#include "runtime/ring.hpp"

#include <algorithm>
#include <thread>

namespace ringlane::detail {
namespace {

constexpr u32 kHeaderSector = abi::kSectors - 1;
static_assert(offsetof(Packet, op) >= sizeof(u32) * abi::kSectorWords * kHeaderSector);

}  // namespace

void Ring::furnish(BlockPool& host, BlockPool& device, u32 lane) {
  const std::size_t done_words = shape_.ordered ? 1 : shape_.capacity;
  host_words_ = host.allocate_zeroed((kDoneOffset + done_words) * sizeof(u64));
  if (&device != &host) {
    device_words_ = device.allocate_zeroed(done_words * sizeof(u64));
  }
  if (shape_.timed) {
    times_ = host.allocate_zeroed(shape_.capacity * sizeof(protocol::PacketTimes));
  }
  if (!shape_.ordered) {
    occupants_ = std::vector<Occupant>(shape_.capacity);
  }
  slots_ = host.allocate_zeroed(shape_.capacity * sizeof(Slot));
  lane_ = lane;
}

void Ring::strip() {
  slots_ = {};
  times_ = {};
}

Packet Ring::opening(Priority priority, bool warm) const {
  using protocol::LaneKind;
  const protocol::LaneSetup setup{
      .slots = slots(),
      .host_done = host_done(),
      .device_done = device_done(),
      .host_taken = shape_.ordered ? nullptr : taken_word(),
      .times = times_.as<protocol::PacketTimes>(),
      .mask = shape_.capacity - 1,
      .kind = shape_.ordered ? LaneKind::ordered : LaneKind::unordered,
      .priority = static_cast<u8>(priority),
      .warm = warm,
  };
  return make_packet(Op::open, protocol::Open{setup, tail(), lane_});
}

[[gnu::cold]] void Ring::leave_gap(u64 position) { write(position, make_packet(Op::nothing)); }

bool Ring::has_room(u64 end) {
  // Pairs with Course::report and Course::taken: the device has read the slots before this.
  u64 free_from = abi::load<Order::acquire>(taken_word());
  if (shape_.timed && shape_.ordered) {
    free_from = std::min(free_from, collected());
  }
  limit_.store(free_from + shape_.capacity, std::memory_order_release);
  return end <= free_from + shape_.capacity;
}

bool Ring::is_written() {
  const u64 end = tail();
  if (written_ < end) {
    written_ = std::max(written_, abi::load<Order::acquire>(taken_word()));
  }
  for (; written_ < end; ++written_) {
    const u32 stamp = abi::load<Order::acquire>(&slot(written_).sectors[kHeaderSector].stamp);
    const bool spoilt = stamp == stamp_of(written_) - 1 && written_ != 0;
    if (stamp != stamp_of(written_) && !spoilt) {
      return false;
    }
  }
  return true;
}

protocol::Wait Ring::wait_for(u64 number) const {
  return {device_done() + index(number), number, nullptr, nullptr, abi::Until::at_least};
}

std::optional<Milestone> Ring::outstanding(u64 count) {
  const u64 drained = drained_.load(std::memory_order_acquire);
  if (count <= drained) {
    return std::nullopt;
  }
  const u64 taken = std::min(count, abi::load<Order::acquire>(taken_word()));
  std::optional<Milestone> next;
  u64 ended = taken;
  if (!shape_.ordered && taken > drained) {
    // Each look goes on from the last, so that little is left to check once the last task ends.
    const u64 first = taken - std::min<u64>(taken - drained, shape_.capacity);
    for (u64 position = first; position < taken && !next; ++position) {
      const u64 number = occupants_[position & mask()].load(std::memory_order_relaxed);
      const Milestone end{host_done() + (position & mask()), number};
      // If a later task has the slot, the one in question has ended, which passed() acquires.
      if (!end.passed() && number <= position + 1) {
        next = end;
        ended = first == drained ? position : drained;
      }
    }
  }
  if (ended > drained) {
    drained_.store(ended, std::memory_order_release);
  }
  return taken < count ? Milestone{taken_word(), count} : next;
}

std::vector<u64> Ring::unfinished() const {
  std::vector<u64> numbers;
  if (!furnished()) {
    return numbers;
  }
  if (shape_.ordered) {
    const u64 end = tail();
    for (u64 number = abi::load<Order::acquire>(host_done()) + 1; number <= end; ++number) {
      numbers.push_back(number);
    }
    return numbers;
  }
  for (const Occupant& occupant : occupants_) {
    if (const u64 number = occupant.load(std::memory_order_relaxed); !end_of(number).passed()) {
      numbers.push_back(number);
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

// A submitter may be rewriting the slot, so this reads it as the device does: stamp, words, stamp.
__attribute__((no_sanitize("thread"))) std::optional<abi::u16> Ring::entry_of(u64 number) const {
  const Slot::Sector& sector = slot(number - 1).sectors[kHeaderSector];
  const auto whole = [&] {
    return abi::load<Order::acquire>(&sector.stamp) == stamp_of(number - 1);
  };
  if (!whole()) {
    return std::nullopt;
  }
  constexpr std::size_t kWord =
      offsetof(Packet, op) / sizeof(u32) - std::size_t{abi::kSectorWords} * kHeaderSector;
  const u32 word = __atomic_load_n(&sector.words[kWord], __ATOMIC_ACQUIRE);
  if (static_cast<Op>(word & 0xffU) != Op::kernel || !whole()) {
    return std::nullopt;
  }
  return word >> 16U;
}

void Ring::spoil(u64 position) {
  if (position == 0) {  // Its spoilt stamp is what unwritten memory holds.
    written_ = std::max<u64>(written_, 1);
  }
  const u32 whole = stamp_of(position);
  const std::atomic_ref stamp(slot(position).sectors[kHeaderSector].stamp);
  for (u32 seen = whole; !stamp.compare_exchange_strong(seen, whole - 1); seen = whole) {
    if (seen == whole - 1 || Milestone{taken_word(), position + 1}.passed()) {
      return;
    }
    std::this_thread::yield();  // Its submitter has reserved it, and is about to write it.
  }
}

void Ring::blank(u64 position) {
  // Only the header's sector changes, so the device can never put old and new ones together.
  write_sector(slot(position), make_packet(Op::nothing, kEndsTask), kHeaderSector);
  abi::store<Order::sequential>(&slot(position).sectors[kHeaderSector].stamp, stamp_of(position));
}

}  // namespace ringlane::detail

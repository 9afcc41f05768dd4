// What a running kernel can do with ringlane: use signals, and submit further tasks. It works on
// both paths and on the CPU. A kernel that does neither needs no header.
#pragma once

#include <ringlane/device/clock.cuh>
#include <ringlane/device/signal_port.hpp>

namespace ringlane {

using abi::Until;

/// A kernel parameter that takes a Signal. Changing the signal releases, and reading it acquires,
/// what the calling thread did; put a __syncthreads() between to cover a whole block.
class SignalRef {
 public:
  RINGLANE_DEVICE abi::u64 value() const {
    abi::settle(port_->outbox);
    return abi::load<abi::Order::acquire>(port_->word);
  }

  RINGLANE_DEVICE void set(abi::u64 value) const { abi::apply(*port_, abi::Request::set, value); }

  RINGLANE_DEVICE void add(long long amount) const {
    abi::apply(*port_, abi::Request::add, static_cast<abi::u64>(amount));
  }

  /// Returns false if the time ran out. Unlike a task that waits, a kernel that does holds its
  /// worker.
  RINGLANE_DEVICE bool wait(Until until, abi::u64 value, abi::u64 timeout_ns) const {
    constexpr unsigned kPollNs = 100;
    const abi::u64 start_ns = abi::now_ns();
    while (!abi::holds(this->value(), until, value)) {
      if (abi::now_ns() - start_ns > timeout_ns) {
        return false;
      }
      __nanosleep(kPollNs);
    }
    return true;
  }

 private:
  const abi::SignalPort* port_;
};

/// A kernel parameter that takes a Kernel, which must be able to run resident.
class KernelRef {
  friend class QueueRef;
  alignas(8) abi::KernelPort port_;
};

/// A kernel parameter that takes a Queue. What is submitted through it runs resident, in any order,
/// and may submit more. A task that was given a Queue ends only when all such tasks have.
class QueueRef {
 public:
  /// The arguments must have exactly the types of the kernel's parameters. The new task sees what
  /// the calling thread wrote before. Returns false, and submits nothing, if the queue's
  /// capacity_tasks such tasks are unfinished, or if the launch or the size of the arguments does
  /// not suit `kernel`.
  template <class... Args>
  RINGLANE_DEVICE bool submit(const KernelRef& kernel, dim3 grid, dim3 block, unsigned shared_bytes,
                              const Args&... arguments) const {
    static_assert((sizeof(Args) + ... + 0) <= abi::kPayloadBytes,
                  "a kernel can submit at most 88 bytes of arguments; pass a pointer to the rest");
    abi::Packet packet{};
    unsigned size = 0;
    (append(packet, size, arguments), ...);
    return size == kernel.port_.argument_bytes && size <= abi::kPayloadBytes &&
           describe(packet, kernel.port_, grid, block, shared_bytes) && push(packet);
  }

  /// The same, for a kernel whose parameters the caller does not know. `arguments` is laid out as
  /// KernelInfo::parameters says, and has room for 88 bytes.
  RINGLANE_DEVICE bool submit_bytes(const KernelRef& kernel, dim3 grid, dim3 block,
                                    unsigned shared_bytes, const void* arguments) const {
    abi::Packet packet{};
    memcpy(packet.payload, arguments, abi::kPayloadBytes);
    return kernel.port_.argument_bytes <= abi::kPayloadBytes &&
           describe(packet, kernel.port_, grid, block, shared_bytes) && push(packet);
  }

 private:
  template <class Value>
  RINGLANE_DEVICE static void append(abi::Packet& packet, unsigned& size, const Value& argument) {
    size = (size + alignof(Value) - 1) / alignof(Value) * alignof(Value);
    if (size + sizeof(Value) <= abi::kPayloadBytes) {
      memcpy(packet.payload + size, &argument, sizeof(Value));
    }
    size += sizeof(Value);
  }

  RINGLANE_DEVICE static bool describe(abi::Packet& packet, const abi::KernelPort& kernel,
                                       dim3 grid, dim3 block, unsigned shared_bytes) {
    constexpr abi::u64 kMaxBlocks = 0x7fffffff;
    constexpr unsigned kMaxExtent = 0xffff;
    constexpr unsigned kMaxBlockDepth = 64;
    constexpr unsigned kWarp = 32;
    const abi::u64 threads = abi::u64{block.x} * block.y * block.z;
    const abi::u64 blocks = abi::u64{grid.x} * grid.y * grid.z;
    const abi::u64 shared = abi::u64{kernel.static_shared_bytes} + shared_bytes;
    if (threads == 0 || threads > kernel.max_block || block.x > kMaxExtent ||
        block.y > kMaxExtent || block.z > kMaxBlockDepth || blocks == 0 || blocks > kMaxBlocks ||
        grid.y > kMaxExtent || grid.z > kMaxExtent || shared > kernel.max_shared_bytes) {
      return false;
    }
    packet.op = abi::Op::kernel;
    packet.entry = threads % kWarp == 0 ? kernel.entry : kernel.ragged_entry;
    packet.flags = (packet.entry != kernel.entry ? abi::kIdleLanes : 0) |
                   (blocks == grid.x && threads == block.x ? abi::kFlat : 0);
    packet.grid_x = grid.x;
    packet.grid_y = grid.y;
    packet.grid_z = grid.z;
    packet.block_x = block.x;
    packet.block_y = block.y;
    packet.block_z = block.z;
    packet.threads = threads;
    packet.shared_units = (shared + abi::kSharedUnitBytes - 1) / abi::kSharedUnitBytes;
    return true;
  }

  RINGLANE_DEVICE bool push(const abi::Packet& packet) const {
    using abi::Order;
    // Tasks are taken in order, so while no more than `capacity` are unfinished, the next slot has
    // been read. Pairs with the release by the worker that ran it.
    if (abi::fetch_add<Order::acquire>(&ring_->unfinished, 1) >= ring_->capacity) {
      abi::fetch_add<Order::relaxed>(&ring_->unfinished, abi::kMinusOne);
      return false;
    }
    const abi::u64 position = abi::fetch_add<Order::relaxed>(&ring_->tail, 1);
    abi::Slot& slot = ring_->slots[position & (ring_->capacity - 1)];
    abi::u32 words[abi::kSectors][abi::kSectorWords];
    memcpy(words, &packet, sizeof packet);
    for (unsigned sector = 0; sector < abi::kSectors; ++sector) {
      for (unsigned word = 0; word < abi::kSectorWords; ++word) {
        slot.sectors[sector].words[word] = words[sector][word];
      }
    }
    // Pairs with the executor's fetch. On a GPU, the first store's fence serves all four.
    const auto stamp = static_cast<abi::u32>(position + abi::kFirstStamp);
    abi::store<Order::release>(&slot.sectors[0].stamp, stamp);
    for (unsigned sector = 1; sector < abi::kSectors; ++sector) {
      abi::store<Order::relaxed>(&slot.sectors[sector].stamp, stamp);
    }
    return true;
  }

  abi::ChildRing* ring_;
};

}  // namespace ringlane

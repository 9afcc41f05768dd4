// What the packets that are not kernels hold in their payload.
//
// Packets come in two kinds of sequence. A *lane* is a ring that is fed while it runs, and can
// block. A *strand* is a finished piece of a graph: it never blocks, and ends in a packet marked
// kLast.
#pragma once

#include <ringlane/device/signal_port.hpp>

// NOLINTBEGIN(modernize-avoid-c-arrays): nvcc compiles this for the device.
namespace ringlane::protocol {

using namespace abi;

/// Something for a worker to serve: 0 for nothing, a lane's number, or a strand's address.
using Work = u64;
inline constexpr Work kLaneTag = 1;
/// A poisoned strand follows a failure: it runs nothing, and passes the poison on along its edges.
inline constexpr Work kPoisonTag = 2;
inline constexpr u32 kTagBits = 2;

/// A worker may read this many slots beyond the end of a strand.
inline constexpr u32 kStrandOverrun = 256;

/// Op::wait: the lane goes on once the condition holds.
struct Wait {
  const u64* word;
  u64 value;
  Outbox* outbox;    // If not null, changes to the word may still be on their way to the host.
  const u64* abort;  // If not null, the wait also ends, in failure, once this word is not 0.
  Until until;
};

/// Op::update: changes a signal.
struct Change {
  SignalPort port;
  Request request;
  u64 value;
};

/// Op::store: writes device memory.
struct Patch {
  static constexpr u32 kMaxWords = 8;
  u64* address;
  u64 count;
  u64 words[kMaxWords];
};

/// Op::fork: follows edges. A strand starts when the last of the edges into it has been followed.
struct Fork {
  static constexpr u32 kMaxEdges = 8;
  struct Edge {
    u32 target;    // A slot, counted from `base`.
    u32 indegree;  // If it is 1, there is nothing to count.
  };
  const Slot* base;
  u64* arrivals;  // For each slot: edges followed so far, plus 2^32 for each that was poisoned.
  u32 count;
  u32 poisoned;
  Edge edges[kMaxEdges];
};

/// A graph's progress, in device memory.
struct RunControl {
  u64 rounds_left;  // After this one. 0 between runs.
  Wait until;       // No condition if its word is null.
  u64 abort;        // The host writes it.
  u64 runs_ended;
  u64 lanes_ended;  // Of a woven graph's round.
};

/// Op::repeat: ends a round of a graph, and starts the next or ends the run.
struct Loop {
  RunControl* control;
  const Slot* start;
};

/// Op::call: a graph's node that the host performs.
struct Call {
  u64 node;
  /// If null, the worker is a host thread and does it. Otherwise the strand stops with this
  /// message, and the host has it go on.
  Outbox* outbox;
};

/// A graph of small kernels is woven into a few lanes, one for each worker, that wait for one
/// another. Each is a row of bundles: one-block kernels of one shape that run side by side. The
/// first packet of a bundle has this in place of Packet::argument_bytes.
struct Bundle {
  u32 tasks;
  u32 waits;  // Packets that come between it and the next bundle.

  [[nodiscard]] RINGLANE_DEVICE u16 pack() const { return tasks | waits << 8U; }
  RINGLANE_DEVICE static Bundle unpack(u32 bits) { return {bits & 0xffU, bits >> 8U}; }
};

enum class LaneKind : u8 {
  woven,      // Ordered, and whole from the start. device_done[0] counts, if a lane awaits it.
  ordered,    // host_done[0] and device_done[0] count the packets that have ended.
  unordered,  // Each slot has a word in both, which becomes its task's position plus 1.
  children,   // device_done[0] counts the tasks that have not ended.
};

/// When a packet was reached, began and ended, by the device's clock.
struct alignas(32) PacketTimes {
  u64 ready_ns;
  u64 started_ns;
  u64 ended_ns;
};

struct LaneSetup {
  const Slot* slots;
  u64* host_done;
  u64* device_done;
  u64* host_taken;     // Unordered: how many packets have been read and started.
  PacketTimes* times;  // One for each slot, in host memory, or null.
  u32 mask;
  LaneKind kind;
  u8 priority;
  bool warm;  // Worth polling however long it has been idle.
};

/// Op::open: puts a lane into service. In a strand, kLast stops it, to go on when the lane closes.
struct Open {
  LaneSetup setup;
  u64 position;
  u32 lane;
};

/// Op::weave: starts a round of a woven graph, by opening all its lanes at once.
struct Fabric {
  const Open* lanes;
  u32 count;
};

/// Op::close: takes the lane that holds the packet out of service.
struct Close {
  const Slot* next;  // A strand to go on with, or null.
  u32 woven_lanes;   // If not 0, the last of this many to close ends the round of `loop`.
  Loop loop;
};

}  // namespace ringlane::protocol
// NOLINTEND(modernize-avoid-c-arrays)

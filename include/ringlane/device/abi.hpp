// The bytes that the host, the executor and running kernels exchange. NVRTC compiles this file, so
// it includes nothing. Stored binaries hold these layouts, so they never change.
#pragma once

// NOLINTBEGIN(modernize-avoid-c-arrays): there is no std::array without the standard library.
namespace ringlane::abi {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;  // std::uint64_t on every system that ringlane supports.
static_assert(sizeof(u64) == 8);

enum class Op : u8 {
  kernel = 1,
  indirect_kernel,  // The payload says what to read from memory first.
  end,              // Ends a resident run. The payload holds the run's number.
  meet,             // Orders the lanes of a graph's schedule.
};

// Packet::flags. Of a packet that a kernel submits, only kIdleLanes and kFlat count.
inline constexpr u8 kRelease = 1;  // The host must see what it wrote.
inline constexpr u8 kReportFirst =
    2;  // It may take long, so the tasks before it are reported first.
inline constexpr u8 kTimed = 4;
inline constexpr u8 kBarrier = 8;  // It starts once every worker has finished the tasks before it.
inline constexpr u8 kIdleLanes = 16;  // The entry wants the last warp's idle lanes called too.
inline constexpr u8 kFlat = 32;       // Grid and block both have one dimension.
inline constexpr u8 kOrdered = 64;    // It starts once its own workers have.
inline constexpr u8 kFollowed = 128;  // The host is expected to submit more before it waits.

inline constexpr u32 kPayloadBytes = 88;
inline constexpr u32 kSharedUnitBytes = 16;

/// One instruction for the executor. The payload comes first so that arguments are aligned to 16.
struct alignas(16) Packet {
  u8 payload[kPayloadBytes];  // A kernel's arguments, or another operation's operands.
  u32 grid_x;
  u16 grid_y;
  u16 grid_z;
  Op op;
  u8 flags;
  u16 entry;  // The kernel's place in the executor's table.
  u16 block_x;
  u16 block_y;
  u16 block_z;
  u16 threads;        // block_x * block_y * block_z.
  u16 shared_units;   // Static and dynamic shared memory for one block.
  u8 argument_slots;  // If not 0, the arguments fill this many packets after this one instead.
  u8 first_worker;    // Which takes block 0.
};
static_assert(sizeof(Packet) == 112);

inline constexpr u32 kSectors = 4;
inline constexpr u32 kSectorWords = 7;

/// A packet as it lies in a ring. One read over PCIe brings it all, but its 32-byte sectors may be
/// read at different moments, so each ends in a stamp that is written after the rest of it. The
/// packet at position p is whole when all four stamps are p + kFirstStamp, modulo 2^32.
struct alignas(128) Slot {
  struct Sector {
    u32 words[kSectorWords];
    u32 stamp;
  } sectors[kSectors];
};
static_assert(sizeof(Slot) == 128 && sizeof(Packet) == sizeof(u32) * kSectors * kSectorWords);

inline constexpr u32 kFirstStamp = 1;  // Of position 0, so that zeroed memory holds no packet.

/// How a word is compared with a value, both unsigned.
enum class Until : u8 { at_least, equal, not_equal, less };

enum class Request : u64 { set, add };

/// What the device asks of the host.
struct alignas(32) Message {
  Request request;
  u64 subject;  // What the host knows the signal by.
  u64 value;
  u64 stamp;  // The ticket plus 1, written last.
};

inline constexpr u64 kOutboxMessages = 4096;

/// The device's end of the ring of messages. In device memory.
struct Outbox {
  Message* messages;   // In host memory.
  const u64* applied;  // In host memory: how many messages the host has acted on.
  u64 tickets;         // How many messages were begun.
  u64 stamped;         // How many were finished, which they are in order.
  u64 applied_seen;    // A recent value of *applied, which saves a read over PCIe.
};

/// A signal as the device sees it.
struct SignalPort {
  u64* word;       // The value.
  Outbox* outbox;  // Not null if changes must go to the host, which knows the word as `remote`.
  u64 remote;      // Otherwise, if not 0, the host's copy of the value, written under `lock`.
  u64* lock;
};

/// A ring in device memory that running kernels submit to.
struct ChildRing {
  Slot* slots;
  u64 capacity;
  u64 tail;
  u64 unfinished;
  u64 head;  // How many packets workers have taken.
};

/// What a running kernel must know to submit another.
struct KernelPort {
  u16 entry;
  u16 ragged_entry;  // For a block that is no multiple of 32.
  u16 max_block;
  u16 argument_bytes;
  u32 static_shared_bytes;
  u32 max_shared_bytes;
};

}  // namespace ringlane::abi
// NOLINTEND(modernize-avoid-c-arrays)

// What a shared object of kernels and the CPU back end know of each other. Kernels are compiled
// with this file, so it includes nothing. Stored binaries hold these layouts: a later version may
// only append fields, and must raise kVersion when it does.
#pragma once

namespace ringlane::cpu_abi {

using u32 = unsigned int;
using u64 = unsigned long long;

inline constexpr u32 kVersion = 3;
inline constexpr u32 kWarpSize = 32;
inline constexpr u32 kMaxBlock = 1024;
inline constexpr u32 kMaxSharedBytes = 256 * 1024;

/// The symbol of the shared object's Module.
inline constexpr const char* kModuleSymbol = "__ringlane_module";

/// Since version 2, a kernel with a property has a symbol of this prefix and its own symbol.
inline constexpr const char* kMayWaitPrefix = "__ringlane_may_wait.";
inline constexpr const char* kLockstepPrefix = "__ringlane_lockstep.";
/// Since version 3: it may wait inside the system, where it gives no samples.
inline constexpr const char* kMayBlockPrefix = "__ringlane_may_block.";

struct Extent {
  u32 x;
  u32 y;
  u32 z;
};

/// One lane's part in a warp collective.
struct Lane {
  u64 value;
  u64 result;
  u32 operand;
};

/// Fills in the results of the lanes in `members`, once all of them have arrived.
using Combine = void (*)(Lane* lanes, u32 members);

/// Of the threads that met at a barrier, how many voted each way.
struct Tally {
  u32 yes;
  u32 no;
};

/// What an atomic operation, a volatile access or a fence does to memory.
enum class Access : u32 { read, change, fence };

/// Where a thread is to let the rest of its block run.
enum class Yield : u32 { no, at_loop_head, now };

/// The back end's answer to a sample.
struct Advice {
  u32 accesses_before_sample;  ///< How many to skip before the next.
  Yield yield;
};

/// The back end's services. A block starts as a plain loop over its threads. The first thread that
/// must wait for others calls split(), which hands the later threads to the back end, and calls
/// join() when it has returned. Between the two, the block's threads may use the calls that wait.
struct Runtime {
  void (*split)(u32 thread);
  void (*join)();

  Tally (*barrier)(bool vote);
  u64 (*collective)(u32 mask, Combine combine, u64 value, u32 operand);
  /// Waits until the rest of the warp can get no further, and gives the lanes that are at `site`.
  u32 (*converge)(u32 site);
  /// Lets the block's other threads run.
  void (*yield)();
  /// Lets them and the system's other threads run, for about this long.
  void (*sleep)(u32 duration_ns);

  /// Does not return. `file` is null for a trap.
  void (*fail)(const char* assertion, const char* file, u32 line, Extent block, Extent thread);
  /// The same address for as long as the calling system thread lives.
  void* (*dynamic_shared)();
  u64 (*now_ns)();

  // Since version 2, for blocks that run in lockstep. Levels count the loops and calls around a
  // statement.

  /// A function starts. Gives the level of its statements.
  u32 (*enter)();
  /// A statement starts. It may wait.
  void (*mark)(u32 level, u32 site);
  /// A function with this level returns, or a loop whose body has this level starts an iteration.
  void (*leave)(u32 level);
  /// Waits until it is this lane's turn to access volatile memory.
  void (*access)(bool is_store);

  /// Since version 3. Describes the access that `thread` is about to make. Only a read has an
  /// address and a value. The block need not be split.
  Advice (*sample)(Access access, const void* address, u64 value, u32 thread);
  /// Whether the last advice to yield was for this thread, and still holds.
  bool (*is_yield_due)(u32 thread);
};

struct Launch {
  Extent blocks;
  alignas(16) Extent threads;  // So that no load straddles two fresh stores, which would stall.
  const void* arguments;
  bool in_lockstep;  ///< Since version 2. The block must be split before its first thread starts.
};

enum class Kind : unsigned char {
  pointer,
  signed_integer,
  unsigned_integer,
  floating,
  boolean,
  aggregate,
};

struct Parameter {
  u32 size_bytes;
  u32 offset_bytes;
  Kind kind;
};

/// Functions whose symbols say what a kernel is called and what it takes.
struct Addresses {
  const void* kernel;
  const void* signature;
};

struct Kernel {
  /// Runs the blocks whose linear indices are in [first, last).
  void (*run_blocks)(const Launch& launch, u64 first, u64 last);
  /// Runs one thread of the block that was split.
  void (*run_thread)(const void* arguments, Extent thread);
  Addresses (*addresses)();
  const Parameter* parameters;
  u32 parameter_count;
};

struct Module {
  u32 version;
  u32 x86_64_level;         ///< The N of x86-64-vN that the code needs; 0 on other processors.
  const Runtime** runtime;  ///< For the loader to set.
  const Kernel* const* kernels;
  u32 kernel_count;
};

}  // namespace ringlane::cpu_abi

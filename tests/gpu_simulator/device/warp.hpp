// A running kernel's warps, blocks and clusters. Only the device's thread touches them.
#pragma once

#include <bit>

#include "ptx/program.hpp"

namespace simulator {

struct Block;
struct Cluster;

struct Launch {
  std::shared_ptr<const Program> program;
  const Function* kernel = nullptr;
  Dim grid{};
  Dim block{};
  std::optional<Dim> cluster{};
  u32 dynamic_shared_bytes = 0;
  bool is_cooperative = false;
  std::optional<int> priority{};
  std::vector<std::byte> arguments{};

  [[nodiscard]] Dim cluster_shape() const { return cluster.value_or(Dim{1, 1, 1}); }
  [[nodiscard]] Dim clusters() const {
    const Dim shape = cluster_shape();
    return {grid[0] / shape[0], grid[1] / shape[1], grid[2] / shape[2]};
  }
};

/// For `for (const u32 lane : Each{lanes})`.
struct Each {
  Lanes lanes;

  [[nodiscard]] Each begin() const { return *this; }
  [[nodiscard]] static Each end() { return {0}; }
  u32 operator*() const { return std::countr_zero(lanes); }
  void operator++() { lanes &= lanes - 1; }
  bool operator==(const Each&) const = default;
};

/// Those of `lanes` for which `holds` is true.
template <class Predicate>
Lanes where(Lanes lanes, Predicate holds) {
  Lanes result = 0;
  for (const u32 lane : Each{lanes}) {
    result |= Lanes{holds(lane)} << lane;
  }
  return result;
}

/// The registers of a function at one depth of calls. Lanes share it wherever they called from.
struct Frame {
  Frame(const Function& called, u32 at_depth);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { function.spare_rows.push_back(std::move(rows)); }

  const Function& function;
  u32 depth;
  std::unique_ptr<Row[]> rows;
};

/// Lanes of a warp that are at the same place.
struct Group {
  enum class State : u8 { ready, aligning, collective, at_barrier, arrived, cluster_wait };

  Lanes lanes = 0;
  const Instruction* next = nullptr;
  Frame* frame = nullptr;
  State state = State::ready;
  u32 key = 0;  ///< A collective's member mask, or a barrier's number.

  /// What it waits at.
  [[nodiscard]] const Instruction& instruction() const { return next[-1]; }
};

class Warp {
 public:
  Warp(Block& parent, u32 number, Lanes lanes);

  /// Runs one slice. False if no lane could run. Throws a Failure if the kernel faults.
  bool run();

  Row& row(const Frame& frame, Operand operand) const {
    return (operand.is_constant ? constants_ : frame.rows.get())[operand.row];
  }
  Row& operator[](Operand operand) const { return row(*running.frame, operand); }
  [[nodiscard]] Lanes test(const Frame& frame, Operand predicate) const {
    const u64 word = row(frame, predicate)[0];
    const Lanes value = predicate.is_constant ? -Lanes{word != 0} : word;
    return predicate.is_negated ? ~value : value;
  }
  [[nodiscard]] Lanes test(Operand predicate) const { return test(*running.frame, predicate); }
  void set(const Frame& frame, Operand predicate, Lanes lanes, Lanes value) const {
    u64& word = row(frame, predicate)[0];
    word = (word & ~lanes) | (value & lanes);
  }

  /// Takes lanes out of the running group.
  void suspend(const Group& group);
  void suspend(Lanes lanes, Group::State state = Group::State::ready, u32 key = 0) {
    suspend({lanes, running.next, running.frame, state, key});
  }
  void resume(Group& group);

  /// Makes room on every lane's stack, and gives the frame.
  Frame& enter(const Function& function, u32 depth, u32 stack_top);
  std::byte* stack(u32 lane) { return stacks_.data() + lane * stack_bytes; }

  /// The kernel, block, warp, function, line and text.
  [[nodiscard]] std::string describe(const Frame& frame, const Instruction& in, Lanes lanes) const;

  Block& block;
  const Launch& launch;
  u32 index;
  Lanes live;
  Group running;
  std::vector<Group> suspended;
  u32 stack_bytes = 0;
  Lanes carry = 0;
  Lanes cluster_arrived = 0;    ///< In the cluster barrier's present phase.
  Lanes cluster_must_wait = 0;  ///< Have arrived, and not yet waited.

 private:
  struct Poll {
    const Instruction* instruction = nullptr;
    Lanes lanes = 0;
    u64 value = 0;

    bool operator==(const Poll&) const = default;
  };

  bool select();
  void note_poll(const Instruction& in, Lanes lanes);
  /// Lets the warp's other lanes run first. False if there are none that can.
  bool yield_if(bool should);

  Row* constants_;
  std::map<std::pair<const Function*, u32>, Frame> frames_;
  std::vector<std::byte> stacks_;
  Lanes ready_ = 0;    // Suspended, and able to run.
  Lanes yielded_ = 0;  // Have had their turn, so they run only when no others can.
  u32 turns_ = 0;      // Slices for which they have waited.
  int budget_ = 0;     // What is left of the slice.
  Poll last_poll_;
};

struct Barrier {
  u32 arrived = 0;  ///< A bit for each warp.
  u32 threads = 0;  ///< 0 for all that have not exited.
  u32 votes = 0;
  u32 voters = 0;
};

struct Block {
  Block(Cluster& parent, u32 rank_in_cluster, u32 on_multiprocessor);

  Cluster& cluster;
  u32 rank;
  u32 multiprocessor;
  Dim index{};
  std::vector<std::byte> shared;
  std::deque<Warp> warps;
  u32 live_warps = 0;      ///< A bit for each.
  u32 spinning_warps = 0;  ///< They get no more slices in this round.
  std::array<Barrier, 16> barriers{};
};

/// A launch without clusters has one block in each.
struct Cluster {
  Cluster(const Launch& of, u64 number, const std::vector<u32>& multiprocessors, u64 workspace);

  /// Gives each warp a few slices. False if they only polled, or polled the host, which may need
  /// the core in order to answer. Throws a Failure for a fault.
  bool run();
  [[nodiscard]] bool has_ended() const;
  /// Where each lane is.
  [[nodiscard]] std::string describe() const;

  const Launch& launch;
  Dim index;
  u64 grid_workspace;  ///< For a cooperative launch's grid barrier.
  std::deque<Block> blocks;
  u32 missing_threads = 0;  ///< That the cluster's barrier waits for.
  bool polled = false;
  bool polled_host = false;
  bool progressed = false;
};

/// Called when none of a warp's lanes can run: completes what they have all come to.
void settle(Warp& warp);
/// Stops anything from waiting for lanes that have just exited.
void excuse(Warp& warp, Lanes lanes);

}  // namespace simulator

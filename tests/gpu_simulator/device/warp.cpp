// Chooses which lanes run next, and runs them.
#include "device/warp.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace simulator {
namespace {

constexpr int kSliceInstructions = 1024;
// A poll counts as this many instructions, so that a warp that spins has short slices.
constexpr int kPollCost = 128;
// Lanes that spin, or that run for this many slices, let the rest of their warp go ahead of them.
constexpr u32 kTurnsBeforeYield = 16;
// Slices in a row for one cluster. More than one lets its barriers go round while it is in cache.
constexpr int kPasses = 4;
constexpr u32 kMaxStackBytes = 512 << 10;
constexpr u32 kMaxCallDepth = 1024;

}  // namespace

Frame::Frame(const Function& called, u32 at_depth) : function(called), depth(at_depth) {
  if (function.spare_rows.empty()) {
    rows = std::make_unique_for_overwrite<Row[]>(function.rows);
  } else {
    rows = std::move(function.spare_rows.back());
    function.spare_rows.pop_back();
  }
}

Warp::Warp(Block& parent, u32 number, Lanes lanes)
    : block(parent),
      launch(parent.cluster.launch),
      index(number),
      live(lanes),
      constants_(const_cast<Row*>(launch.program->constants.data())) {
  running = {lanes, launch.kernel->code.data(), &enter(*launch.kernel, 0, 0)};
  running.frame->rows[kStackRow].fill(0);
}

bool Warp::run() {
  last_poll_ = {};
  for (budget_ = kSliceInstructions; budget_ > 0 && (running.lanes != 0 || select()); --budget_) {
    const Instruction& in = *running.next++;
    const Lanes lanes = in.guard ? running.lanes & test(*in.guard) : running.lanes;
    if (lanes != 0) {
      const Frame& frame = *running.frame;
      try {
        in.run(*this, in, lanes);
      } catch (Failure& fault) {
        fault.message += "\n" + describe(frame, in, lanes);
        throw;
      }
      if (in.polls) {
        note_poll(in, lanes);
      }
    }
    if (ready_ != 0 && running.lanes != 0 && running.next->joins) {
      suspend(running.lanes);
    }
  }
  if (budget_ <= 0) {
    block.cluster.progressed |= last_poll_.instruction == nullptr;
    yield_if(ready_ != 0 && ++turns_ >= kTurnsBeforeYield);
  }
  return budget_ < kSliceInstructions;
}

// Lanes are spinning if the same instruction gives them the same value again.
void Warp::note_poll(const Instruction& in, Lanes lanes) {
  const Poll poll{&in, lanes, (*this)[in.operands[0]][*Each{lanes}]};
  block.cluster.polled = true;
  budget_ -= kPollCost;
  if (poll == last_poll_ && !yield_if(true)) {
    budget_ = 0;
    block.spinning_warps |= 1U << index;
  }
  if (poll.lanes != last_poll_.lanes || poll.instruction == last_poll_.instruction) {
    last_poll_ = poll;
  }
}

bool Warp::yield_if(bool should) {
  if (!should || ready_ == 0) {
    return false;
  }
  turns_ = 0;
  yielded_ |= running.lanes;
  suspend(running.lanes);
  return true;
}

bool Warp::select() {
  if (ready_ == 0 && !suspended.empty()) {
    settle(*this);
  }
  if (ready_ == 0) {
    return false;
  }
  if ((ready_ & ~yielded_) == 0) {
    yielded_ = 0;
  }
  running = *std::ranges::min_element(suspended, {}, [&](const Group& group) {
    return std::tuple(group.state != Group::State::ready, (group.lanes & ~yielded_) == 0,
                      ~group.frame->depth, group.next->rank);
  });
  std::erase_if(suspended, [&](const Group& group) {
    const bool joins = group.state == Group::State::ready && group.next == running.next &&
                       group.frame == running.frame;
    running.lanes |= joins ? group.lanes : 0;
    return joins;
  });
  ready_ &= ~running.lanes;
  if (ready_ == 0) {
    turns_ = 0;
    yielded_ = 0;
  }
  return true;
}

void Warp::suspend(const Group& group) {
  if (group.lanes != 0) {
    suspended.push_back(group);
    running.lanes &= ~group.lanes;
    ready_ |= group.state == Group::State::ready ? group.lanes : 0;
  }
}

void Warp::resume(Group& group) {
  group.state = Group::State::ready;
  ready_ |= group.lanes;
}

Frame& Warp::enter(const Function& function, u32 depth, u32 stack_top) {
  const u32 needed = stack_top + function.stack_bytes;
  require(needed <= kMaxStackBytes && depth < kMaxCallDepth, CUDA_ERROR_HARDWARE_STACK_ERROR,
          "the stack overflows");
  if (needed > stack_bytes) {
    std::vector<std::byte> grown(needed * kWarpSize, kGarbage);
    for (u32 lane = 0; lane < kWarpSize; ++lane) {
      std::copy_n(stack(lane), stack_bytes, &grown[lane * needed]);
    }
    stacks_ = std::move(grown);
    stack_bytes = needed;
  }
  return frames_.try_emplace({&function, depth}, function, depth).first->second;
}

std::string Warp::describe(const Frame& frame, const Instruction& in, Lanes lanes) const {
  return fmt::format("  {} block ({}, {}, {}) warp {} lanes {:08x}, in {} at line {}: {}\n",
                     launch.kernel->name, block.index[0], block.index[1], block.index[2], index,
                     lanes, frame.function.name, line_of(frame.function.text, in.text), in.text);
}

Block::Block(Cluster& parent, u32 rank_in_cluster, u32 on_multiprocessor)
    : cluster(parent),
      rank(rank_in_cluster),
      multiprocessor(on_multiprocessor),
      shared(parent.launch.kernel->shared_bytes + parent.launch.dynamic_shared_bytes, kGarbage) {
  const Dim shape = cluster.launch.cluster_shape();
  for (u32 axis = 0; axis < 3; ++axis) {
    index[axis] = cluster.index[axis] * shape[axis] + coordinates(rank, shape)[axis];
  }
  const u32 threads = volume(cluster.launch.block);
  for (u32 warp = 0; warp * kWarpSize < threads; ++warp) {
    warps.emplace_back(*this, warp,
                       (u64{1} << std::min(threads - warp * kWarpSize, kWarpSize)) - 1);
    live_warps |= 1U << warp;
  }
  cluster.missing_threads += threads;
}

Cluster::Cluster(const Launch& of, u64 number, const std::vector<u32>& multiprocessors,
                 u64 workspace)
    : launch(of), index(coordinates(number, of.clusters())), grid_workspace(workspace) {
  for (const u32 multiprocessor : multiprocessors) {
    blocks.emplace_back(*this, blocks.size(), multiprocessor);
  }
}

bool Cluster::run() {
  polled = false;
  polled_host = false;
  progressed = false;
  for (int pass = 0; pass < kPasses && !has_ended(); ++pass) {
    bool ran = false;
    for (Block& block : blocks) {
      block.spinning_warps = pass == 0 ? 0 : block.spinning_warps;
      ran |= block.spinning_warps != 0;
      for (const u32 warp : Each{block.live_warps & ~block.spinning_warps}) {
        ran |= block.warps[warp].run();
      }
    }
    if (!ran) {
      throw Failure{CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock: every thread waits\n" + describe()};
    }
  }
  return !polled || (progressed && !polled_host);
}

bool Cluster::has_ended() const {
  return std::ranges::all_of(blocks, [](const Block& block) { return block.live_warps == 0; });
}

std::string Cluster::describe() const {
  std::string text;
  for (const Block& block : blocks) {
    for (const Warp& warp : block.warps) {
      std::vector<Group> groups = warp.suspended;
      groups.push_back(warp.running);
      for (const Group& group : groups) {
        if (group.lanes != 0) {
          const bool waits = group.state != Group::State::ready;
          text += warp.describe(*group.frame, group.next[waits ? -1 : 0], group.lanes);
        }
      }
    }
  }
  return text;
}

}  // namespace simulator

// Running one worker's list of a schedule's packets.
#pragma once

#include "backends/cuda/device/batch.cuh"

namespace ringlane::executor {

/// While most warps run a step, one spare warp loads the other workers' progress. After the step,
/// another stores this worker's.
class ListRunner {
 public:
  __device__ __forceinline__ ListRunner(const ListLayout& layout, RunState::Counters& counters,
                                        u32 round)
      : layout_(layout), counters_(counters), earlier_levels_(round * layout.levels) {}

  /// Runs the steps that lie whole in the first `count` staged packets. Returns their packets.
  __device__ __forceinline__ u32 run(u32 count) const {
    const Packet* const staged =
        shared_pointer<Packet>(kept_in_register(shared_address(worker.staged)));
    const u32 number = min(threadIdx.x / layout_.block_threads, kMaxVirtualBlocks);
    const u32 thread = threadIdx.x - number * layout_.block_threads;
    const u32 arena = kept_in_register(arena_address() + number * layout_.block_bytes);
    u32 at = 0;
    while (at < count) {
      const auto& step = reinterpret_cast<const ListStep&>(staged[at]);
      const u32 next = at + step.packets;
      if (next > count) {
        break;
      }
      const ListStep::Item item = step.items[number];
      const Packet& packet = staged[at + item.packet];
      const u32 threads = (packet.threads + kWarpThreads - 1) & ~(kWarpThreads - 1);
      const bool is_busy = item.packet != 0 && thread < threads;
      const Entry entry = ringlane_entries[is_busy ? packet.entry : 0];
      meet(step);
      if (is_busy) {
        ThreadContext<false>({number, thread, threads, arena}, packet)
            .run(entry, packet, item.block, false);
      }
      at = next;
    }
    return at;
  }

 private:
  __device__ __forceinline__ void meet(const ListStep& step) const {
    const bool looks = threadIdx.x >= blockDim.x - kMaxLists;
    const bool has_met = __syncthreads_and(!looks || is_reached(step));
    if (threadIdx.x == blockDim.x - kListSpareWarps * kWarpThreads && step.done != 0) {
      abi::store<Order::release>(progress_of(blockIdx.x), earlier_levels_ + step.done);
    }
    if (!has_met) {
      while (looks && !is_reached(step)) {
      }
      sync_worker();
    }
  }

  __device__ __forceinline__ u32* progress_of(u32 rank) const {
    return &counters_.head[2 * rank][3];
  }

  __device__ __forceinline__ bool is_reached(const ListStep& step) const {
    const u32 other = threadIdx.x % kMaxLists;
    const u32 need = step.needs[other];
    return need == 0 || load_at_gpu_scope(progress_of(other)) >= earlier_levels_ + need;
  }

  const ListLayout& layout_;
  RunState::Counters& counters_;
  u32 earlier_levels_;
};

}  // namespace ringlane::executor

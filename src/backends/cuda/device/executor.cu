// The resident executor. Its three kernels differ only in where their packets come from.
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/fetch.cuh"
#include "backends/cuda/device/list_runner.cuh"

namespace ringlane::executor {
namespace {

/// The first worker's end of a ring that the host feeds.
///
/// The host and the GPU share no atomics, so leaving is Dekker's handshake. The worker stores
/// Ring::leaving and then reads the next slot, and the host stores a slot and then reads
/// Ring::leaving. If the host does not see the one, the worker sees the other. If it does, it
/// launches another run. tests/model has this in Spin.
class RingReader {
 public:
  __device__ __forceinline__ RingReader(const RingRun& run, bool is_first) : run_(run) {
    if (is_first && threadIdx.x == 0) {
      state() = {.position = max(run.first, run.setup.state->position)};
      state().lease_end_ns = abi::now_ns() + run.lease_ns;
      report();  // All that came before the run has ended.
    }
    sync_worker();
  }

  /// Stages the next packets. Returns how many, or 0 when the run is to end. `last` is how many the
  /// last batch had, and `was_followed` whether more were to follow it.
  template <Width kWidth>
  __device__ __forceinline__ u32 fetch(u32 last, bool was_followed) {
    // Reading more slots takes longer, so it reads as many as the host seems to be ahead.
    const SlotRange range{run_.ring->slots, kRingSlots - 1, static_cast<u32>(state().position)};
    u32 count = was_followed && last >= kStreamingBatch
                    ? fetch_many(range, min(last * kWarpSlots, kMaxBatch))
                    : 0;
    if (count == 0) {
      const u32 polled = last == 1 && !was_followed ? 1 : kWarpSlots;
      if (threadIdx.x < kWarpThreads) {
        worker.count = poll(range, polled);
      }
      sync_worker();
      count = worker.count;
      // For a grid, reading again costs less than a second batch does.
      const bool may_be_more = count == polled || (kWidth == Width::grid && count != 0);
      const u32 slots = 1 + Header(0).argument_slots();
      if (may_be_more && (slots > count || Header(count - 1).has(abi::kFollowed))) {
        constexpr u32 kBurst = 32;
        sync_worker();
        count = fetch_many(range, slots <= kBurst ? kBurst : kMaxBatch);
      }
    }
    if (run_.rereads != 0 && count != 0) [[unlikely]] {
      __threadfence_system();
      sync_worker();
      fetch_many(range, (count + kWarpSlots - 1) / kWarpSlots * kWarpSlots);
    }
    return count;
  }

  /// All workers have finished these packets. If more are to follow, the report waits for the next
  /// poll, which is likely to make it needless.
  __device__ __forceinline__ void complete(const BatchResult& batch, bool is_followed) {
    if ((batch.flags & abi::kTimed) != 0) {
      write_times(batch.taken);
    }
    if (threadIdx.x == 0 && batch.taken != 0) {
      state().position += batch.taken;
      state().unreported += batch.taken;
      state().unreported_flags |= batch.flags;
      if (!is_followed || state().unreported >= kStreamingBatch) {
        report();
      }
    }
    __syncwarp();
  }

  /// Passes over the end packet of an earlier run, which left before it.
  __device__ __forceinline__ static void skip() {
    if (threadIdx.x == 0) {
      ++state().position;
    }
  }

  __device__ __forceinline__ void leave() const {
    if (threadIdx.x == 0) {
      if (state().unreported != 0) {
        report();
      }
      run_.setup.state->position = state().position;
    }
  }

 private:
  /// The first warp's. It is in shared memory, where calls do not spill it.
  struct State {
    u64 position;
    u64 lease_end_ns;
    u64 reported_ns;
    u64 reported_cycles;
    u32 delay_cycles;
    u32 unreported;
    u32 unreported_flags;
    bool is_leaving;
  };
  __device__ __forceinline__ static State& state() {
    __shared__ State instance;
    return instance;
  }

  __device__ __forceinline__ void report() const {
    const u64 value = state().position + run_.value_offset;
    if ((state().unreported_flags & (abi::kRelease | abi::kTimed)) != 0) {
      abi::fence_before<Order::release_system>();
    }
    abi::store<Order::relaxed>(run_.setup.completed, value);
    state().unreported = state().unreported_flags = 0;
    state().reported_cycles = clock64();
    state().reported_ns = abi::now_ns();
    if (state().reported_ns > state().lease_end_ns) {
      announce_leaving();
    }
  }

  /// Tasks are timed in cycles, which are quicker to read than nanoseconds, and finer. Both clocks
  /// were read at the last report, and are again now.
  __device__ __forceinline__ void write_times(u32 count) const {
    __shared__ u64 ended_ns;
    note_start(worker, count);
    if (threadIdx.x == 0) {
      ended_ns = abi::now_ns();
    }
    sync_worker();
    if (const u32 at = threadIdx.x; at < count) {
      const u64 ended_cycles = worker.started_cycles[count];
      const u64 span_ns = ended_ns - state().reported_ns;
      const float ns_per_cycle = __fdividef(
          __ull2float_rn(span_ns), __ull2float_rn(ended_cycles - state().reported_cycles + 1));
      const auto time_of = [&](u32 packet) {
        const float before_ns =
            __ull2float_rn(ended_cycles - worker.started_cycles[packet]) * ns_per_cycle;
        return ended_ns - min(u64{__float2ull_rz(before_ns)}, span_ns);
      };
      run_.ring->times[(state().position + at) % kRingSlots] = {time_of(at), time_of(at + 1)};
    }
    sync_worker();
  }

  __device__ __forceinline__ void announce_leaving() const {
    if (!state().is_leaving) {
      abi::store<Order::sequential>(&run_.ring->leaving, run_.setup.number);
      state().is_leaving = true;
    }
  }

  /// The first warp polls until a packet comes, or returns 0.
  __device__ __forceinline__ u32 poll(const SlotRange& range, u32 slots) const {
    if (state().unreported != 0) {
      const u32 count = fetch_few(range, slots);
      __syncwarp();
      if (lane() == 0 && (count == 0 || Header(0).has(abi::kReportFirst))) {
        report();
      }
      __syncwarp();
      if (count != 0) {
        return count;
      }
    }

    // A host that waits for each task needs a moment to submit the next. A poll that leaves sooner
    // just misses it, and costs a whole round trip. So the delay grows after such a miss, and
    // shrinks slowly otherwise.
    constexpr u32 kLongestCycles = 2'400;
    constexpr u32 kGrowthCycles = 64;
    constexpr u32 kShrinkCycles = 8;
    // The slow clock is read only this often, as that delays a poll.
    constexpr u32 kMissesPerReading = 8;
    const u32 delay = state().delay_cycles;
    const u64 idle_end_ns = min(state().reported_ns + run_.idle_ns, state().lease_end_ns);
    bool is_leaving = state().is_leaving;
    for (const u64 start_cycles = state().reported_cycles + delay; clock64() < start_cycles;) {
    }
    __syncwarp();
    for (u32 misses = 0;; ++misses) {
      if (const u32 count = fetch_few(range, slots); count != 0) {
        if (misses < 2 && lane() == 0) {
          state().delay_cycles = misses == 0 ? max(delay, kShrinkCycles) - kShrinkCycles
                                 : delay < kLongestCycles ? delay + kGrowthCycles
                                                          : 0;
        }
        return count;
      }
      if (is_leaving) {
        return 0;
      }
      if (misses % kMissesPerReading == kMissesPerReading - 1) {
        if (lane() == 0 && abi::now_ns() >= idle_end_ns) {
          announce_leaving();
        }
        __syncwarp();
        is_leaving = state().is_leaving;
        __syncwarp();
      }
    }
  }

  const RingRun& run_;
};

template <class Workers>
__device__ __forceinline__ void serve(const RingRun& run, Workers workers,
                                      RunState::Counters& counters) {
  RunState& state = *run.setup.state;
  const bool is_first = workers.rank() == 0;
  const Planner planner;
  RingReader reader(run, is_first);
  bool was_followed = false;
  for (u32 number = 1, count = 0;; ++number) {
    if (is_first) {
      count = reader.fetch<Workers::kWidth>(count, was_followed);
      if constexpr (Workers::kWidth != Width::block) {
        send_batch(state, counters, number, count);
      }
    } else {
      count = receive_batch(state, counters, number);
    }
    if (count == 0) {
      break;
    }
    planner.plan(workers, count, run.setup.arena_bytes);
    const BatchResult batch = run_batch(workers, count);
    workers.arrive(Barrier::of_worker());
    // The packet that the batch stopped at, or else its last.
    const Packet& next = worker.staged[min(batch.taken, count - 1)];
    const bool has_stopped = batch.taken < count;
    const bool meets_end = has_stopped && next.op == Op::end;
    const bool ends = meets_end && *reinterpret_cast<const u64*>(next.payload) >= run.setup.number;
    const bool is_followed = (next.flags & abi::kFollowed) != 0;
    was_followed = is_followed || has_stopped;
    if (is_first) {
      workers.wait(Barrier::of_worker());
      reader.complete(batch, is_followed && !has_stopped);
    } else {
      workers.pass();
    }
    if (ends) {
      break;
    }
    if (meets_end) {
      RingReader::skip();
    }
    sync_worker();
  }
  if (is_first) {
    reader.leave();
  }
}

/// Whether the rounds are to end. One thread decides, since the signal can change meanwhile.
template <class Workers>
__device__ __forceinline__ bool should_stop(const ScheduleRun& run, Workers& workers,
                                            RunState::Counters& counters) {
  if (workers.rank() == 0 && threadIdx.x == 0) {
    abi::settle(run.signal->outbox);
    if (abi::holds(abi::load<Order::acquire>(run.signal->word), run.until, run.until_value)) {
      abi::store<Order::relaxed>(&counters.stops, 1);
    }
  }
  __syncwarp();
  workers.arrive(Barrier::of_worker());
  workers.wait(Barrier::of_worker());
  return __syncthreads_or(threadIdx.x == 0 && abi::load<Order::relaxed>(&counters.stops) != 0);
}

/// Stages packets from device memory, a batch at a time. If they are one batch, it stays staged
/// from round to round. `take` is given a batch's size and whether it is new, and says how much it
/// ran.
template <class Take>
__device__ __forceinline__ void run_round(const Packet* packets, u32 total, bool is_first_round,
                                          Take take) {
  const bool stages = is_first_round || total > kMaxBatch;
  for (u32 next = 0; next < total;) {
    const u32 count = min(total - next, kMaxBatch);
    if (stages) {
      sync_worker();
      copy_in(packets + next, count);
    }
    next += take(count, stages);
  }
}

template <class Workers>
__device__ __forceinline__ void replay(const ScheduleRun& run, Workers workers,
                                       RunState::Counters& counters) {
  __shared__ u64 start_ns;
  if (threadIdx.x == 0) {
    start_ns = abi::now_ns();
  }
  u64 rounds = 0;
  bool stops = false;
  do {
    if (const ListLayout& lists = run.lists;
        Workers::kWidth == Width::cluster && lists.levels != 0) {
      const ListRunner runner(lists, counters, rounds);
      const u32 first = blockIdx.x == 0 ? 0 : lists.ends[blockIdx.x - 1];
      run_round(run.packets + first, lists.ends[blockIdx.x] - first, rounds == 0,
                [&](u32 count, bool /*is_new*/) { return runner.run(count); });
    } else {
      bool follows_barrier = true;
      run_round(run.packets, lists.ends[0], rounds == 0, [&](u32 count, bool is_new) {
        if (is_new) {
          plan_groups(workers, count, run.setup.arena_bytes, follows_barrier);
        }
        follows_barrier = false;
        return run_batch(workers, count).taken;
      });
    }
    workers.arrive(Barrier::of_worker());
    workers.wait(Barrier::of_worker());
    stops = run.signal != nullptr && should_stop(run, workers, counters);
  } while (++rounds < run.rounds && !stops);

  if (workers.rank() == 0 && threadIdx.x == 0) {
    *run.outcome = {abi::now_ns() - start_ns, rounds, stops ? 1U : 0U};
    // Of a grid, other workers may still be using the schedule's memory.
    if (Workers::kWidth != Width::grid && run.setup.completed != nullptr) {
      abi::store<Order::release_system>(run.setup.completed, run.value);
    }
  }
}

/// The first warp takes up to kWarpSlots of the tasks that kernels have submitted. Returns how
/// many, or 0 once there will be no more.
__device__ __forceinline__ u32 take_children(const ChildRun& run) {
  abi::ChildRing& ring = *run.ring;
  while (true) {
    const u64 head = __shfl_sync(kAllLanes, abi::load<Order::relaxed>(&ring.head), 0);
    const u32 count = fetch_few(
        {ring.slots, static_cast<u32>(ring.capacity - 1), static_cast<u32>(head)}, kWarpSlots);
    // If no other worker has taken them, none has finished them, so the slots were not rewritten.
    const bool decides =
        lane() == 0 && (count != 0 ? abi::replace(&ring.head, head, head + count)
                                   : abi::load<Order::acquire>(run.parent_done) >= run.ticket &&
                                         abi::load<Order::acquire>(&ring.unfinished) == 0);
    if (__any_sync(kAllLanes, decides)) {
      if (Packet& packet = worker.staged[lane()]; lane() < count) {
        packet.flags &= abi::kIdleLanes | abi::kFlat;
        packet.argument_slots = 0;
      }
      return count;
    }
  }
}

}  // namespace

extern "C" __global__ void ringlane_serve(const __grid_constant__ RingRun run) {
  with_workers(run.setup, [&](auto workers, auto& counters) { serve(run, workers, counters); });
}

extern "C" __global__ void ringlane_replay(const __grid_constant__ ScheduleRun run) {
  with_workers(run.setup, [&](auto workers, auto& counters) { replay(run, workers, counters); });
}

/// Each block works by itself.
extern "C" __global__ void ringlane_run_children(const __grid_constant__ ChildRun run) {
  for (OneWorker workers;; sync_worker()) {
    if (threadIdx.x < kWarpThreads) {
      worker.count = take_children(run);
    }
    sync_worker();
    const u32 count = worker.count;
    if (count == 0) {
      return;
    }
    plan_groups(workers, count, run.arena_bytes, true);
    run_batch(workers, count);
    sync_worker();
    if (threadIdx.x == 0) {
      // Pairs with the acquire in QueueRef::submit, and with that in take_children().
      abi::fetch_add<Order::release>(&run.ring->unfinished, -u64{count});
    }
  }
}

}  // namespace ringlane::executor

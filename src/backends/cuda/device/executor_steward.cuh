// A worker's last warp: it runs the scheduler, instructs the crew, and reports while the crew
// works.
#pragma once

#include "backends/cuda/device/executor_crew.cuh"
#include "backends/cuda/device/executor_lease.cuh"
#include "backends/cuda/device/executor_lockstep.cuh"
#include "backends/cuda/device/executor_plan.cuh"
#include "backends/cuda/device/executor_sprint.cuh"
#include "executor/protocol/scheduler.hpp"

namespace ringlane::cuda {

/// The Machine of protocol::Scheduler. All 32 lanes run every function, in step.
class Steward : public Lockstep {
 public:
  static constexpr Order kReport = Order::relaxed;  // release() has fenced, if the task asked.
  static constexpr bool kReplaceIsSequential = false;
  /// Looking around costs a lane's holder about a quarter of a poll.
  static constexpr u64 kGlanceNs = kIdleLapNs;
  /// How long a lane is polled even though over half the workers are busy.
  static constexpr u64 kPatienceNs = 200'000;

  __device__ __forceinline__ explicit Steward(const LeaseArguments& lease) : lease_(lease) {
    // The first to arrive listens, since there may be no lookout before the lease is up.
    if (once([&] { return replace(&term().deadline_ns, 0, kNever); })) {
      listen(*state().control);
    }
  }

  /// Dismisses the crew. The last worker to go prepares the next lease's term and tells the host.
  __device__ __forceinline__ void leave() {
    instruct(Instruction::Kind::leave);
    first([&] {
      if (fetch_add<Order::acquire_release>(&term().departed, 1) + 1 == workers()) {
        scratch().terms[(lease_.number + 1) % 2] = {};
        store<Order::relaxed>(lease_.ended, lease_.number + 1);
      }
    });
  }

  __device__ __forceinline__ u32 id() const { return blockIdx.x; }
  __device__ __forceinline__ u32 workers() const { return gridDim.x; }
  __device__ __forceinline__ State& state() const { return *static_cast<State*>(lease_.state); }
  __device__ __forceinline__ Roster& roster() const { return term().roster; }
  __device__ __forceinline__ LaneSetup& setup() const { return cabin.setup; }
  __device__ __forceinline__ const Packet& staged(u32 packet) const { return cabin.staged[packet]; }

  __device__ __forceinline__ void keep(LaneSetup& kept, const LaneSetup& setup) {
    __syncwarp();
    first([&] { kept = setup; });
    backlog_ = setup.kind == LaneKind::woven ? kMaxBatch : 0;
  }

  /// Polls with a narrow read, which returns soonest. Once one comes back full, the crew reads a
  /// whole batch at a time.
  __device__ __forceinline__ u32 fetch(Course<Steward>& course) {
    const bool stamped = course.is_stamped();
    const bool sprints = cabin.setup.host_done != nullptr && cabin.setup.times == nullptr &&
                         lease_.reread_packets == 0;
    const u32 narrow = sprints ? kBurstSlots : stamped ? kPollSlots : kWarpSlots;
    const u32 slots = max(narrow, backlog_);
    u32 count = 0;
    if (sprints && backlog_ == 0) {
      count = sprint_along(course);
    } else {
      count = read(course, slots);
      if (stamped && count != 0 && lease_.reread_packets != 0) {
        count = min(count, read(course, slots));
      }
    }
    // Most strands are short, so they get half a batch.
    const bool deep = course.is_lane() && count >= min(slots, kCrewSlots);
    backlog_ = deep ? kMaxBatch : count >= narrow ? kCrewSlots : 0;
    return count;
  }

  /// Runs the staged kernels from `first` on that can share one instruction.
  __device__ __forceinline__ u32 run(u32 first, u32 count, Course<Steward>& course) {
    if ((cabin.staged[first].flags & kBundle) != 0) {
      return run_woven(first, count, course);
    }
    if (!running_) {
      start(first, count, course);
    }
    running_ = false;
    const u8 flags = course.release_for(cabin.instruction.flags);
    const u32 end = cabin.instruction.kind == Instruction::Kind::parallel
                        ? watch_parallel(course, flags)
                        : watch_sequence(course, flags);
    if (!course.detached()) {
      course.taken(end);
    } else {
      this->first([&] {
        atomicMax(reinterpret_cast<unsigned long long*>(&term().longest_ns),
                  global_time() - cabin.instruction.ready_ns);
      });
    }
    meet(kOrderBarrier, kWorkerThreads);
    if (const u32 gang = cabin.instruction.gang; gang > 1) {
      this->first([&] {
        while (load<Order::acquire>(&board().departures) < gang - 1) {
        }
      });
    }
    return end - first;
  }

  /// Runs a share of another worker's tasks, if a letter asks for that.
  __device__ __forceinline__ bool help() {
    u64* mailbox = &scratch().mailboxes[id()].letter;
    const Letter letter = once([&] {
      const u64 bits = load<Order::acquire>(mailbox);  // Pairs with the store in recruit().
      Letter read;
      memcpy(&read, &bits, sizeof read);
      return read;
    });
    if (letter.gang == 0) {
      return false;
    }
    Board* shared = &scratch().boards[letter.owner];
    first([&] {
      store<Order::relaxed>(mailbox, 0);
      cabin.instruction = {.end = letter.count,
                           .warps = letter.warps,
                           .rank = letter.rank,
                           .gang = letter.gang,
                           .board = shared};
      cabin.finished = 0;
    });
    instruct(Instruction::Kind::copy);
    meet(kOrderBarrier, kWorkerThreads);
    fetch_large_arguments(0);
    instruct(Instruction::Kind::sequence);
    if (letter.warps > kCrewWarps) {
      run_sequence_too();
    }
    meet(kOrderBarrier, kWorkerThreads);
    first([&] {
      // The owner is busy until all have departed, so the roster cannot close or look quiet
      // between.
      fetch_and<Order::release>(&roster().busy, ~(u64{1} << id()));
      fetch_add<Order::relaxed>(&shared->departures, 1);
    });
    return true;
  }

  __device__ __forceinline__ void release(u8 flags) const { release_as(flags); }

  __device__ __forceinline__ void tell_host(u64* word, u64 value) const {
    store<kReport>(word, value);
  }

  __device__ __forceinline__ bool paused(u64 now_ns) {
    // A lookout may have moved the deadline: later, which shows when the old one comes, or earlier.
    if (now_ns >= deadline_ns_ || now_ns - refreshed_ns_ >= kRefreshNs) {
      refreshed_ns_ = now_ns;
      deadline_ns_ = once([&] { return load<Order::relaxed>(&term().deadline_ns); });
    }
    return now_ns >= deadline_ns_ && in_pause(now_ns - deadline_ns_, once([&] {
                                                return load<Order::relaxed>(&term().longest_ns);
                                              }));
  }

  /// Sets the deadline. While the host wants the lease to go on, it has none.
  __device__ __forceinline__ void listen(const Control& control) {
    const u64 now_ns = now();
    first([&] {
      const bool stay = load<Order::relaxed>(&control.stay) != 0;
      const bool recalled = load<Order::relaxed>(lease_.recall) > lease_.number;
      const u64 deadline_ns = load<Order::relaxed>(&term().deadline_ns);
      if (stay) {
        store<Order::relaxed>(&term().deadline_ns, kNever);
      } else if (recalled && deadline_ns > now_ns) {
        store<Order::relaxed>(&term().deadline_ns, now_ns);
      } else if (deadline_ns == kNever && lease_.length_ns != 0) {
        store<Order::relaxed>(&term().deadline_ns, now_ns + lease_.length_ns);
      }
    });
  }

  /// Long enough that a task every few milliseconds finds its lane held.
  __device__ __forceinline__ u64 hold_ns() const {
    return lease_.length_ns == 0 ? kNever : 10'000'000;
  }

  // What only host threads need.
  __device__ __forceinline__ bool keeps_warm() const { return true; }
  __device__ __forceinline__ void rest(u64 /*idle_ns*/) const {}
  __device__ __forceinline__ void wake_peer() const {}
  __device__ __forceinline__ void hesitate() const {}
  __device__ __forceinline__ void changed(const u64* /*word*/) const {}
  __device__ __forceinline__ bool call(u64 /*node*/) const { return false; }

 private:
  static constexpr u64 kNever = ~u64{0};
  /// One whole packet beside a missing one shows that it is alone.
  static constexpr u32 kPollSlots = 2;
  static constexpr u64 kRefreshNs = 200'000;
  /// The scheduler gets a look in this often even if it is not needed. A task that comes meanwhile
  /// is some microseconds late, and well under one in a hundred should be.
  static constexpr u32 kSprintNs = 1'000'000;
  /// After this long, the rest of a batch is read again, so that it can be cancelled or overtaken.
  static constexpr u64 kOrderedBatchNs = 500'000;
  /// After this long, the rest of an unordered batch is left to other workers.
  static constexpr u64 kUnorderedBatchNs = 10'000;
  /// After this long without progress, a woven lane gives its worker up.
  static constexpr u64 kStallNs = 100'000;
  /// Each report costs a fence, so progress within a batch is reported only this often,
  static constexpr u32 kReportNs = 16'000;
  /// or this often in a gang, whose barrier that fence holds up,
  static constexpr u32 kGangReportNs = 64'000;
  /// or when there has been no more for this long.
  static constexpr u64 kLullNs = 2'500;
  /// What a gang's barrier adds to a task, and so what is not the kernel's own time.
  static constexpr u32 kGangOverheadNs = 1'500;
  /// And what calling the gang together adds to its first.
  static constexpr u32 kMusterNs = 3'500;

  /// Recruits a worker. Not 0, since `gang` is not.
  struct alignas(8) Letter {
    u8 owner;
    u8 rank;
    u8 gang;
    u8 count;
    u8 warps;
  };

  __device__ __forceinline__ Scratch& scratch() const {
    return *static_cast<Scratch*>(lease_.scratch);
  }
  __device__ __forceinline__ Term& term() const { return scratch().terms[lease_.number % 2]; }
  __device__ __forceinline__ Board& board() const { return scratch().boards[id()]; }

  __device__ __forceinline__ void instruct(Instruction::Kind kind) const {
    first([&] { cabin.instruction.kind = kind; });
    meet(kOrderBarrier, kWorkerThreads);
  }

  /// Out of line: it is rare, and a call to a kernel would crowd the steward's registers.
  __device__ __noinline__ static void run_sequence_too() { run_sequence(); }

  /// Returns how many packets it has staged.
  __device__ __forceinline__ u32 read(const Course<Steward>& course, u32 slots) const {
    __syncwarp();
    const u64 position = course.position_of(0);
    const u32 whole =
        slots <= kWarpSlots ? stage(position, 0, slots) : stage_by_crew(position, slots);
    __syncwarp();
    return course.is_stamped() ? whole : slots;
  }

  /// Returns how many packets the sprint has left staged.
  __device__ __forceinline__ u32 sprint_along(Course<Steward>& course) {
    const u64 now_ns = now();
    // A sprint can fill a lease, and then the scheduler would never let a cold lane go.
    const bool cold = !cabin.setup.warm && now_ns - course.active_ns() > hold_ns();
    const Sprint done = sprint(course.position_of(0), term(), lap_before(deadline_ns_, now_ns),
                               cold ? 0 : kSprintNs);
    if (done.ran != 0) {
      course.advance(done.ran);
      course.touch(now());
    }
    running_ = done.running;
    if (running_) {
      first([&] { cabin.instruction.ready_ns = global_time(); });
    }
    return done.staged;
  }

  __device__ __forceinline__ void start(u32 first, u32 count, Course<Steward>& course) {
    const Plan plan = plan_run(first, count, course.ordered());
    // A lone task starts soonest as a sequence.
    const bool parallel = plan.end - first > 1 && !course.ordered();
    const u32 gang = (plan.flags & kSpread) != 0 ? recruit(first, plan) : 1;
    const u32 teams = parallel ? teams_in(kCrewWarps, plan.warps, plan.team_bytes) : 1;
    fetch_large_arguments(first);
    this->first([&] {
      cabin.instruction = {
          .kind = parallel ? Instruction::Kind::parallel : Instruction::Kind::sequence,
          .first = first,
          .end = plan.end,
          .flags = plan.flags,
          .warps = plan.warps,
          .team_bytes = plan.team_bytes,
          .rank = 0,
          .gang = gang,
          .board = &board(),
          .position = course.position_of(0),
          .ready_ns = global_time()};
      cabin.started = first + teams;
      cabin.gate = Cabin::kOpen;
      cabin.finished = first;
      for (u32& word : cabin.ended) {
        word = 0;
      }
    });
    if (plan.warps > kCrewWarps) {
      course.detach(plan.end);  // The steward is needed, and cannot watch.
    }
    meet(kOrderBarrier, kWorkerThreads);
    if (plan.warps > kCrewWarps) {
      run_sequence_too();
    }
  }

  __device__ __forceinline__ void fetch_large_arguments(u32 packet) const {
    const Packet& large = cabin.staged[packet];
    if ((large.flags & kLargeArguments) == 0) {
      return;
    }
    const auto* source = *reinterpret_cast<const uint4* const*>(large.payload);
    for (u32 piece = lane(); piece * sizeof(uint4) < large.argument_bytes; piece += kWarp) {
      reinterpret_cast<uint4*>(cabin.large_arguments)[piece] = __ldcv(source + piece);
    }
  }

  /// Takes idle workers for the planned tasks, as many as they have blocks. It always leaves the
  /// lookout, so that other queues go on however long the tasks take. Returns the gang's size.
  __device__ __forceinline__ u32 recruit(u32 first, const Plan& plan) const {
    this->first([&] {
      cabin.instruction.first = first;
      cabin.instruction.end = plan.end;
      cabin.instruction.board = &board();
      board().arrivals = 0;
      board().departures = 0;
    });
    instruct(Instruction::Kind::post);
    const u64 members = once([&] {
      u64 idle = load<Order::relaxed>(&roster().present) & ~load<Order::relaxed>(&roster().busy);
      do {
        idle &= idle - 1;
      } while (count_bits(idle) >= plan.blocks);
      return idle == 0 ? 0 : idle & ~fetch_or<Order::acquire>(&roster().busy, idle);
    });
    meet(kOrderBarrier, kWorkerThreads);
    if (members == 0) {
      return 1;
    }
    const u32 size = count_bits(members) + 1;
    const u32 count = plan.end - first;
    fence_before<Order::release>();
    for (u32 worker = lane(); worker < kMaxWorkers; worker += kWarp) {
      if ((members >> worker & 1U) != 0) {
        const u32 rank = count_bits(members & ((u64{1} << worker) - 1)) + 1;
        const Letter letter{static_cast<u8>(id()), static_cast<u8>(rank), static_cast<u8>(size),
                            static_cast<u8>(count), static_cast<u8>(plan.warps)};
        u64 bits;
        memcpy(&bits, &letter, sizeof bits);
        store<Order::relaxed>(&scratch().mailboxes[worker].letter, bits);
      }
    }
    __syncwarp();
    return size;
  }

  /// Lets no further task of the instruction start. Returns one past the last that has.
  __device__ __forceinline__ u32 shut_gate(Course<Steward>& course) const {
    const u32 started = once([&] {
      if (cabin.instruction.kind == Instruction::Kind::parallel) {
        return min(atomicAdd(&cabin.started, kMaxBatch), cabin.instruction.end);
      }
      tell(&cabin.gate, Cabin::kShutting);  // See pass_gate().
      const u32 end = min(hear(&cabin.started), cabin.instruction.end);
      tell(&cabin.gate, end);
      return end;
    });
    course.detach(started);
    return started;
  }

  __device__ __forceinline__ bool overdue(const Course<Steward>& course, u64 now_ns) const {
    const u64 start_ns = cabin.instruction.ready_ns;
    return !course.detached() &&
           (now_ns - start_ns >= (course.ordered() ? kOrderedBatchNs : kUnorderedBatchNs) ||
            (now_ns >= deadline_ns_ && start_ns < deadline_ns_));
  }

  /// Polls for a moment: the end of a lone task is on the path of least latency.
  __device__ __forceinline__ static u32 hear_progress(u32 end) {
    constexpr u32 kPolls = 8;
    u32 progress = 0;
#pragma unroll 1
    for (u32 poll = 0; poll < kPolls && progress < end; ++poll) {
      progress = __shfl_sync(kAllLanes, hear(&cabin.finished), 0);
    }
    return progress;
  }

  /// Reports the sequence's progress until it is over. Returns one past its last task.
  __device__ __forceinline__ u32 watch_sequence(Course<Steward>& course, u8 release_flags) const {
    u32 reported = cabin.instruction.first;
    u32 seen = reported;
    const u32 end = cabin.instruction.end;
    u32 reported_ns = cabin.instruction.ready_ns;  // These two wrap.
    u32 seen_ns = reported_ns;
    const u32 report_ns = cabin.instruction.gang > 1 ? kGangReportNs : kReportNs;
    while (true) {
      const u32 progress = hear_progress(end);
      const bool over = progress >= end;  // With Cabin::kOver, it is.
      const u32 finished = progress & ~Cabin::kOver;
      if (over) {
        const u32 end_ns = global_time();
        report(course, release_flags, reported, finished);
        note_pace(finished, finished - seen, end_ns - seen_ns);
        return finished;
      }
      const u64 now_ns = now();
      if (finished != seen) {
        if (static_cast<u32>(now_ns) - seen_ns >= kLullNs) {
          note_pace(finished, finished - seen, now_ns - seen_ns);
        }
        seen = finished;
        seen_ns = now_ns;
      }
      if (finished != reported && (static_cast<u32>(now_ns) - seen_ns >= kLullNs ||
                                   static_cast<u32>(now_ns) - reported_ns >= report_ns)) {
        report(course, release_flags, reported, finished);
        reported = finished;
        reported_ns = now_ns;
      } else if (overdue(course, now_ns)) {
        shut_gate(course);
      }
    }
  }

  __device__ __forceinline__ void report(Course<Steward>& course, u8 release_flags, u32 reported,
                                         u32 finished) const {
    if (finished == reported) {
      return;
    }
    if (cabin.setup.times != nullptr) {
      for (u32 task = reported + lane(); task < finished; task += kWarp) {
        const u64 started_ns = cabin.starts_ns[task];
        const bool leads = task == cabin.instruction.first;
        times_of(task) = {leads ? cabin.instruction.ready_ns : started_ns, started_ns,
                          cabin.starts_ns[task + 1]};
      }
      __syncwarp();
    }
    release(release_flags);
    if (course.ordered()) {
      course.finished_through(finished);
    } else {
      course.finished(reported, 1);  // An unordered sequence is one task.
    }
  }

  /// Runs the whole bundles that are staged. Returns how many packets.
  __device__ __forceinline__ u32 run_woven(u32 first, u32 count, Course<Steward>& course) {
    // The lane ends at its first packet that is neither a kernel nor a wait.
    u32 end = first;
    u32 warps = 0;
    for (u32 base = first, others = 0; base < count && others == 0; base += kWarp) {
      const u32 mine = min(base + lane(), count - 1);
      const Packet& packet = cabin.staged[mine];
      others = __ballot_sync(kAllLanes, packet.op != Op::kernel && packet.op != Op::wait);
      const u32 tasks = Bundle::unpack(packet.argument_bytes).tasks;
      if (lane() < __clz(__brev(others)) && (packet.flags & kBundle) != 0 &&
          mine + tasks <= count) {
        end = mine + tasks;
        warps = max(warps, tasks * warps_of(packet));
      }
    }
    end = warp_max(end);
    warps = warp_max(warps);
    if (end == first) {
      return 0;
    }
    const u32 first_end = first + Bundle::unpack(cabin.staged[first].argument_bytes).tasks;
    const u64 start_ns = global_time();
    this->first([&] {
      cabin.instruction = {.first = first,
                           .end = end,
                           .warps = warps,
                           .position = course.position_of(0),
                           .ready_ns = start_ns};
      cabin.started = first_end;
      cabin.gate = Cabin::kOpen;
      cabin.cleared = first_end;
      cabin.reported = first;
      cabin.finished = first;
    });
    instruct(Instruction::Kind::bundles);
    u32 reported = first;
    u64 reported_ns = now();
    while (true) {
      const u32 progress = report_bundles(reported);
      if (progress >= Cabin::kOver) {
        reported = progress & ~Cabin::kOver;
        break;
      }
      const u64 now_ns = now();
      reported_ns = progress != reported ? now_ns : reported_ns;
      reported = progress;
      // The lane that the crew waits for may need this very worker.
      const bool stalled = now_ns - reported_ns > kStallNs &&
                           __shfl_sync(kAllLanes, hear(&cabin.started), 0) == reported;
      if (!course.detached() && (stalled || overdue(course, now_ns))) {
        shut_gate(course);
      }
    }
    meet(kOrderBarrier, kWorkerThreads);
    return reported - first;
  }

  /// Tells the host how long a round of a kernel's blocks takes, for it to place the next task by.
  __device__ __forceinline__ void note_pace(u32 finished, u32 tasks, u32 elapsed_ns) const {
    const Packet& packet = cabin.staged[finished - 1];
    const u32 blocks = blocks_of(packet);
    if (blocks == 1 || tasks == 0) {
      return;
    }
    first([&] {
      const Instruction& order = cabin.instruction;
      const u32 room = order.gang * teams_in(order.warps, warps_of(packet), team_bytes_of(packet));
      const u32 muster_ns = finished - tasks == order.first ? kMusterNs : 0;
      const u32 overhead_ns = order.gang > 1 ? tasks * kGangOverheadNs + muster_ns : 0;
      const u32 rounds = tasks * ((blocks + room - 1) / room);
      store<Order::relaxed>(&state().control->round_ns[packet.entry],
                            (max(elapsed_ns, overhead_ns) - overhead_ns) / rounds);
    });
  }

  /// Reports tasks as they end, until all that started have. Returns one past the last.
  __device__ __forceinline__ u32 watch_parallel(Course<Steward>& course, u8 release_flags) const {
    const u32 first = cabin.instruction.first;
    u32 end = cabin.instruction.end;
    u32 reported = 0;  // In lane w, of word w of Cabin::ended.
    u32 reported_count = 0;
    u64 reported_ns = cabin.instruction.ready_ns;
    while (reported_count < end - first) {
      const u32 fresh = (lane() < kBatchWords ? hear(&cabin.ended[lane()]) : 0) & ~reported;
      __syncwarp();
      u32 count = 0;
      for (u32 word = 0; word < kBatchWords; ++word) {
        count += __popc(__shfl_sync(kAllLanes, fresh, word));
      }
      const u64 now_ns = now();
      if (reported_count + count == end - first ||
          (count != 0 && now_ns - reported_ns >= kLullNs)) {
        release(release_flags);
        for (u32 word = 0; word < kBatchWords; ++word) {
          if (const u32 mask = __shfl_sync(kAllLanes, fresh, word); mask != 0) {
            course.finished(word * kWarp, mask);
          }
        }
        reported |= fresh;
        reported_count += count;
        reported_ns = now_ns;
      }
      if (reported_count < end - first && overdue(course, now_ns)) {
        end = shut_gate(course);
      }
    }
    return end;
  }

  const LeaseArguments& lease_;
  u64 deadline_ns_ = 0;
  u64 refreshed_ns_ = 0;
  u32 backlog_ = 0;       // How many slots the next fetch reads, unless it polls.
  bool running_ = false;  // A sprint has started the staged packets.
};

}  // namespace ringlane::cuda

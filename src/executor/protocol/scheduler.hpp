// What every worker of every resident executor does: the ordering rules, written once.
#pragma once

#include "executor/protocol/course.hpp"

namespace ringlane::protocol {

/// Workers are all alike. An idle one takes work from the Offers. The first of the idle ones is the
/// lookout, which scans the lanes that nobody holds and offers those that can go on. A worker keeps
/// a lane that has run dry or is blocked, and polls it, for as long as workers are plentiful: that
/// is the path of least latency.
///
/// A Machine is a worker. On a GPU a whole warp runs this code in step, so memory that others
/// change is touched only through once(), first() and each().
///
///     id(), workers(), state(), roster(), now()
///     first(f)             one thread calls f
///     once(f)              the same, and all get its result
///     each(mask, f)        calls f(bit) for each bit, side by side; the bits where it was true
///     gather(bits)         what the calls of each() set in `bits`, each its own bit
///     setup(), keep(a, b)  room for a LaneSetup, and a = b
///     fetch(course), staged(i)  stages the packets that are there; how many. It may first run and
///                          report a few kernels, and advance the course past them
///     run(first, count, course)  runs staged kernels and reports them; how many packets
///     release(flags), tell_host(word, value), changed(word), call(node)
///     help()               joins another worker's grid, if asked to; whether it did
///     paused(now), listen(stay)  whether to start nothing, so that a lease can end
///     rest(idle_ns), wake_peer(), hesitate(), hold_ns(), keeps_warm()
template <class Machine>
class Scheduler {
 public:
  RINGLANE_DEVICE explicit Scheduler(Machine& machine) : machine_(machine), course_(machine) {}

  /// Returns when the roster closes.
  RINGLANE_DEVICE void work() {
    Roster& roster = machine_.roster();
    machine_.first([&] { fetch_or<Order::relaxed>(&roster.present, bit()); });
    u64 idle_since_ns = machine_.now();
    while (true) {
      if (machine_.help()) {
        idle_since_ns = machine_.now();
        continue;
      }
      const Glance seen = glance();
      if (seen.closed) {
        return;
      }
      const u64 now_ns = machine_.now();
      if (machine_.paused(now_ns)) {
        machine_.first([&] { return seen.busy == 0 && replace(&roster.busy, 0, Roster::kClosed); });
      } else if (seen.best_offer < kPriorities) {
        serve_offers(seen.best_offer);
        idle_since_ns = machine_.now();
      } else {
        if (seen.lookout == machine_.id()) {
          scan(now_ns, machine_.keeps_warm() && 2U * (seen.busy + 1) <= machine_.workers());
        }
        machine_.rest(now_ns - idle_since_ns);
      }
    }
  }

 private:
  /// How long a worker goes on with its own work, while there is no lookout, before it scans.
  static constexpr u64 kSliceNs = 50'000;
  /// How long a turn stays open, which is how long cancelling can take. Renewing it costs a fence,
  /// so a lane that polls for packets does it less often than one that is blocked.
  static constexpr u64 kTurnNs = 2'000'000;
  static constexpr u64 kBlockedTurnNs = 200'000;
  /// How often a scan reads the host's Control.
  static constexpr u64 kListenNs = 32'000;
  static constexpr u8 kNobody = 0xff;

  enum class Next : u8 {
    packet,  // Go on with the next staged packet.
    fetch,   // The staged packets are void.
    leave,   // The course is no longer this worker's.
  };

  struct Glance {
    u8 busy;  // How many are.
    u8 lookout;
    u8 best_offer;
    bool closed;
  };

  [[nodiscard]] RINGLANE_DEVICE u64 bit() const { return u64{1} << machine_.id(); }

  RINGLANE_DEVICE Glance glance() {
    return machine_.once([&] {
      // Relaxed: these are hints, and whatever acts on one makes sure with an atomic.
      const u64 busy = load<Order::relaxed>(&machine_.roster().busy);
      const u64 idle = load<Order::relaxed>(&machine_.roster().present) & ~busy;
      return Glance{static_cast<u8>(count_bits(busy)),
                    static_cast<u8>(idle == 0 ? kNobody : lowest_bit(idle)),
                    static_cast<u8>(best_offer(machine_.state().offers)),
                    (busy & Roster::kClosed) != 0};
    });
  }

  // Finding work.

  RINGLANE_DEVICE void serve_offers(u32 priority) {
    Offers& offers = machine_.state().offers;
    Roster& roster = machine_.roster();
    Work work = machine_.once([&]() -> Work {
      if (!claim(offers, priority)) {
        return 0;
      }
      // The bit is set already if another worker has just recruited this one.
      if ((fetch_or<Order::acquire>(&roster.busy, bit()) & (bit() | Roster::kClosed)) != 0) {
        unclaim(offers, priority);
        return 0;
      }
      return take(offers, priority);
    });
    if (work == 0) {
      return;
    }
    while (work != 0) {
      work = serve(work);
      if (work == 0) {
        work = take_more();
      }
    }
    machine_.first([&] {
      fetch_add<Order::relaxed>(&roster.spells, 1);
      fetch_and<Order::release>(&roster.busy, ~bit());  // Pairs with is_quiet().
    });
  }

  /// The next offer, for a worker that is still busy, or 0.
  RINGLANE_DEVICE Work take_more() {
    const u64 now_ns = machine_.now();
    if (machine_.paused(now_ns)) {
      return 0;
    }
    if (now_ns - glanced_ns_ >= kSliceNs) {
      cover_for_lookout(now_ns);
    }
    Offers& offers = machine_.state().offers;
    return machine_.once([&]() -> Work {
      const u32 priority = best_offer(offers);
      return priority < kPriorities && claim(offers, priority) ? take(offers, priority) : 0;
    });
  }

  /// Scans if no worker is idle to do so.
  RINGLANE_DEVICE Glance cover_for_lookout(u64 now_ns) {
    glanced_ns_ = now_ns;
    const Glance seen = glance();
    if (seen.lookout != kNobody) {
      return seen;
    }
    scan(now_ns, false);
    return glance();
  }

  /// Offers the lanes that can go on, and answers the host's probe if there is nothing at all to
  /// do.
  RINGLANE_DEVICE void scan(u64 now_ns, bool plenty) {
    State& state = machine_.state();
    Control& control = *state.control;
    u64 probe = 0;
    u64 spells = 0;
    if (now_ns - listened_ns_ >= kListenNs) {
      listened_ns_ = now_ns;
      // Acquiring the probe shows every packet that was submitted before the host set it.
      probe = machine_.once([&] { return load<Order::acquire>(&control.probe); });
      revision_ = machine_.once([&] { return load<Order::acquire>(&control.revision); });
      spells = machine_.once([&] { return load<Order::acquire>(&machine_.roster().spells); });
      machine_.listen(control);
    }
    bool stirring = false;
    u64 groups = machine_.once([&] { return load<Order::relaxed>(&state.groups); });
    for (; groups != 0; groups &= groups - 1) {
      stirring |= scan_group(lowest_bit(groups), plenty);
    }
    if (stirring) {
      machine_.wake_peer();
    } else if (probe != 0) {
      machine_.first([&] {
        if (is_quiet(state, machine_.roster(), spells)) {
          store<Order::release_system>(&control.quiet, probe);
        }
      });
    }
  }

  /// Returns whether any of the group's lanes is, or may be, about to be served.
  RINGLANE_DEVICE bool scan_group(u32 group, bool plenty) {
    State& state = machine_.state();
    const u64 occupied =
        machine_.once([&] { return load<Order::relaxed>(&state.occupied[group]); });
    return 0 != machine_.each(occupied, [&](u32 member) {
      const u32 index = group * kGroupLanes + member;
      const Turn turn{load<Order::relaxed>(&state.lanes[index].turn)};
      switch (turn.phase()) {
        case Phase::lent:
          machine_.hesitate();  // If its task is brief, the turn moves on and stays where it is.
          [[fallthrough]];
        case Phase::idle:
        case Phase::blocked:
          return !check_lane(state, index, turn, revision_, plenty && turn.phase() != Phase::lent);
        default:
          return turn.phase() == Phase::checking || turn.phase() == Phase::offered;
      }
    });
  }

  // Serving.

  /// Returns a strand to go on with, or 0.
  RINGLANE_DEVICE Work serve(Work work) {
    course_.begin(work);
    successor_ = 0;
    opened_ns_ = machine_.now();
    while (true) {
      const u32 count = machine_.fetch(course_);
      Next next = count == 0 ? linger(nullptr) : Next::packet;
      u32 done = 0;
      while (next == Next::packet && done < count) {
        next = perform(done, count);
      }
      if (next == Next::leave) {
        return successor_ != 0 && must_yield(machine_.now()) ? give_up_successor() : successor_;
      }
      if (done == 0) {
        continue;
      }
      course_.advance(done);
      const u64 now_ns = machine_.now();
      course_.touch(now_ns);
      if (course_.detached()) {
        if (!course_.reattach()) {
          return 0;
        }
        opened_ns_ = now_ns;
      }
      if (must_yield(now_ns)) {
        course_.yield();
        machine_.wake_peer();
        return 0;
      }
      renew_turn(now_ns, kTurnNs);
    }
  }

  RINGLANE_DEVICE Work give_up_successor() {
    machine_.first([&] { offer(machine_.state().offers, kStrandPriority, successor_); });
    machine_.wake_peer();
    return 0;
  }

  /// Whether a lease is ending, or work that matters as much has no other worker to take it.
  RINGLANE_DEVICE bool must_yield(u64 now_ns) {
    if (machine_.paused(now_ns)) {
      return true;
    }
    if (now_ns - glanced_ns_ < kSliceNs) {
      return false;
    }
    const Glance seen = cover_for_lookout(now_ns);
    return seen.lookout == kNobody && seen.best_offer <= course_.setup().priority;
  }

  RINGLANE_DEVICE bool renew_turn(u64 now_ns, u64 turn_ns) {
    if (!course_.is_lane() || now_ns - opened_ns_ < turn_ns) {
      return false;
    }
    opened_ns_ = now_ns;
    course_.reopen();
    return true;
  }

  /// The lane's next packet is missing, or is `wait` and not met. Decides whether to keep polling.
  RINGLANE_DEVICE Next linger(const Wait* wait) {
    const u64 now_ns = machine_.now();
    if (machine_.paused(now_ns)) {
      course_.yield();  // Still warm: the next lease takes it up at once.
      return Next::leave;
    }
    if (now_ns - glanced_ns_ >= Machine::kGlanceNs) {
      const Glance seen = cover_for_lookout(now_ns);
      const bool scarce =
          (seen.lookout == kNobody && seen.best_offer < kPriorities) ||
          (2U * seen.busy > machine_.workers() && now_ns - opened_ns_ > Machine::kPatienceNs &&
           now_ns - course_.active_ns() > Machine::kPatienceNs);
      const bool cold = !(course_.setup().warm && machine_.keeps_warm()) &&
                        now_ns - course_.active_ns() > machine_.hold_ns() &&
                        now_ns - opened_ns_ > Machine::kGlanceNs;
      if (scarce || cold) {
        course_.leave(wait);
        return Next::leave;
      }
    }
    return renew_turn(now_ns, wait != nullptr ? kBlockedTurnNs : kTurnNs) ? Next::fetch
                                                                          : Next::packet;
  }

  template <class Operands>
  [[nodiscard]] RINGLANE_DEVICE const Operands& operands(u32 packet) const {
    static_assert(sizeof(Operands) <= kPayloadBytes);
    return *reinterpret_cast<const Operands*>(machine_.staged(packet).payload);
  }

  /// Performs staged packet `done`, and maybe more of the `count`, and counts them in `done`.
  RINGLANE_DEVICE Next perform(u32& done, u32 count) {
    const u32 packet = done;
    const Op op = machine_.staged(packet).op;
    if (op == Op::kernel && !course_.poisoned()) {
      const u32 ran = machine_.run(packet, count, course_);
      done += ran;
      return ran == 0 || course_.detached() ? Next::fetch : Next::packet;
    }
    if (op == Op::wait) {
      if (const Next next = await(done); next != Next::packet) {
        return next;
      }
    }
    const Next next = course_.poisoned() && op != Op::fork && op != Op::repeat && op != Op::close
                          ? Next::packet
                          : perform_control(op, packet);
    conclude(packet);
    ++done;
    return next;
  }

  RINGLANE_DEVICE Next await(u32& done) {
    const Wait& wait = operands<Wait>(done);
    machine_.first([&] { settle(wait.outbox); });
    Outcome outcome = machine_.once([&] { return test(wait); });
    if (outcome == Outcome::pending) {
      // linger() may hand the lane on, so it must stand at this packet meanwhile.
      course_.advance(done);
      if (done != 0) {
        course_.touch(machine_.now());
      }
      do {
        if (const Next next = linger(&wait); next != Next::packet) {
          done = 0;
          return next;
        }
        outcome = machine_.once([&] { return test(wait); });
      } while (outcome == Outcome::pending);
      course_.retreat(done);
    }
    if (outcome == Outcome::aborted) {
      course_.poison();
    }
    return Next::packet;
  }

  RINGLANE_DEVICE Next perform_control(Op op, u32 packet) {
    switch (op) {
      case Op::update: {
        const Change& change = operands<Change>(packet);
        machine_.first([&] { apply(change.port, change.request, change.value); });
        machine_.changed(change.port.word);
        return Next::packet;
      }
      case Op::store: {
        const Patch& patch = operands<Patch>(packet);
        machine_.each((1U << patch.count) - 1, [&](u32 word) {
          patch.address[word] = patch.words[word];
          return true;
        });
        return Next::packet;
      }
      case Op::fork:
        return fork(packet);
      case Op::repeat:
        successor_ = machine_.once([&] {  //
          return end_round(operands<Loop>(packet), course_.poisoned());
        });
        return Next::leave;
      case Op::call:
        return call(operands<Call>(packet));
      case Op::open:
        open(&operands<Open>(packet), 1);
        return ends_strand(packet) ? Next::leave : Next::packet;
      case Op::weave:
        weave(operands<Fabric>(packet));
        return ends_strand(packet) ? Next::leave : Next::packet;
      case Op::close:
        course_.vacate(packet + 1);
        successor_ = machine_.once([&] {  //
          return follow(operands<Close>(packet), course_.poisoned());
        });
        return Next::leave;
      default:
        return Next::packet;
    }
  }

  [[nodiscard]] RINGLANE_DEVICE bool ends_strand(u32 packet) const {
    return !course_.is_lane() && (machine_.staged(packet).flags & kLast) != 0;
  }

  RINGLANE_DEVICE void open(const Open* lanes, u32 count) {
    const u64 now_ns = machine_.now();
    machine_.each((1U << count) - 1, [&](u32 index) {
      open_lane(machine_.state(), lanes[index], now_ns);
      return true;
    });
    machine_.wake_peer();
  }

  RINGLANE_DEVICE void weave(const Fabric& fabric) {
    // Each lane's offer releases all of these.
    machine_.each((1U << fabric.count) - 1, [&](u32 index) {
      if (u64* progress = fabric.lanes[index].setup.device_done) {
        store<Order::relaxed>(progress, 0);
      }
      return true;
    });
    open(fabric.lanes, fabric.count);
  }

  /// At the end of a strand, the worker keeps one of the strands that can now start for itself.
  RINGLANE_DEVICE Next fork(u32 packet) {
    const Fork& fork = operands<Fork>(packet);
    u32 poisoned = 0;
    u32 ready = machine_.each((1U << fork.count) - 1, [&](u32 edge) {
      bool tainted = course_.poisoned() || fork.poisoned != 0;
      const bool can_start = follow(fork, edge, tainted);
      poisoned |= tainted ? 1U << edge : 0;
      return can_start;
    });
    poisoned = machine_.gather(poisoned);
    const auto strand = [&](u32 edge) {
      return strand_work(fork.base + fork.edges[edge].target, (poisoned >> edge & 1U) != 0);
    };
    if (ends_strand(packet) && ready != 0) {
      successor_ = strand(lowest_bit(ready));
      ready &= ready - 1;
    }
    if (ready != 0) {
      machine_.each(ready, [&](u32 edge) {
        offer(machine_.state().offers, kStrandPriority, strand(edge));
        return true;
      });
      machine_.wake_peer();
    }
    return ends_strand(packet) ? Next::leave : Next::packet;
  }

  RINGLANE_DEVICE Next call(const Call& call) {
    if (call.outbox != nullptr) {
      machine_.first([&] { post(*call.outbox, Request::call, call.node, 0); });
      return Next::leave;
    }
    if (!machine_.call(call.node)) {
      course_.poison();
    }
    return Next::packet;
  }

  /// Reports a packet that is no kernel, if a task ends with it.
  RINGLANE_DEVICE void conclude(u32 packet) {
    const LaneSetup& setup = course_.setup();
    if (setup.host_done == nullptr) {
      return;
    }
    const u8 flags = machine_.staged(packet).flags;
    // In an unordered lane, any other packet is a gap, whose slot a running task still has.
    if (setup.times != nullptr && (course_.ordered() || (flags & kLast) != 0)) {
      const u64 now_ns = machine_.now();
      machine_.first([&] {
        setup.times[course_.position_of(packet) & setup.mask] = {now_ns, now_ns, now_ns};
      });
    }
    course_.taken(packet + 1);
    if ((flags & kLast) != 0) {
      machine_.release(flags);
      if (course_.ordered()) {
        course_.finished_through(packet + 1);
      } else {
        course_.finished(packet, 1);
      }
    }
  }

  Machine& machine_;
  Course<Machine> course_;
  Work successor_ = 0;
  u64 revision_ = 0;
  u64 opened_ns_ = 0;
  u64 glanced_ns_ = 0;
  u64 listened_ns_ = 0;
};

}  // namespace ringlane::protocol

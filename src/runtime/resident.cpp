#include "runtime/resident.hpp"

#include <fmt/core.h>

#include <memory>
#include <ringlane/error.hpp>

#include "base/thread.hpp"

namespace ringlane::detail {
namespace {

using protocol::Phase;
using protocol::Turn;

/// The executor parks after one to two of these without a submission.
constexpr std::int64_t kProbePeriodNs = 15'000'000;
constexpr u32 kCommandSlots = 1024;
constexpr u64 kLaneOffers = u64{2} * protocol::kMaxLanes;
constexpr u64 kStrandOffers = protocol::kMaxReadyStrands + kLaneOffers;

}  // namespace

Resident::Resident(Backend& backend, BlockPool& host, BlockPool& device, Supervisor& supervisor,
                   Doorbell& dispatcher, bool dedicated)
    : backend_(backend),
      dispatcher_(dispatcher),
      dedicated_(dedicated),
      dozes_(backend.shape().on_host()),
      control_(host.allocate_zeroed(sizeof(protocol::Control))),
      state_(device.allocate(sizeof(protocol::State))),
      offers_(device.allocate_zeroed((kStrandOffers + 2 * kLaneOffers) * sizeof(protocol::Work))),
      outbox_(device.allocate(sizeof(abi::Outbox))),
      messages_(host.allocate_zeroed(abi::kOutboxMessages * sizeof(abi::Message))),
      applied_(host.allocate_zeroed(sizeof(u64))),
      commands_({kCommandSlots, true, false}) {
  const abi::Outbox box{messages_.as<abi::Message>(), applied_.as<u64>(), 0, 0, 0};
  backend.copy(outbox(), &box, sizeof box);

  const auto initial = std::make_unique<protocol::State>();
  initial->control = &control();
  auto* entries = offers_.as<protocol::Work>();
  for (u32 priority = 0; priority < protocol::kPriorities; ++priority) {
    const u64 size = priority == protocol::kStrandPriority ? kStrandOffers : kLaneOffers;
    initial->offers.rings[priority] = {entries, size - 1, 0, 0};
    entries += size;
  }
  // The lane of commands opens all others, so it has to be open from the start.
  commands_.furnish(host, device, acquire_lane());
  std::memcpy(&initial->lanes[0].setup, commands_.opening(Priority::high).payload,
              sizeof(protocol::LaneSetup));
  initial->lanes[0].turn = Turn{}.next(Phase::idle, 0).bits;
  initial->groups = 1;
  initial->occupied[0] = 1;
  backend.copy(state(), initial.get(), sizeof *initial);
  backend.attach(state(), supervisor);
}

Resident::~Resident() {
  backend_.detach();
  senders_.store(-1);
  courier_bell_.ring();
  if (courier_.joinable()) {
    courier_.join();
  }
}

void Resident::count_senders(int change) {
  if (dozes_ || senders_.fetch_add(change) != 0) {
    return;
  }
  courier_bell_.ring();
  if (!courier_.joinable()) {
    courier_ = start_thread("kernels' signals", [this] {
      constexpr std::int64_t kRoundNs = 1'000'000;
      // It stays on its rounds for a while, so that a run of short tasks need not keep waking it.
      for (std::uint32_t ticket = courier_bell_.ticket(); senders_.load() >= 0;
           ticket = courier_bell_.ticket()) {
        if (senders_.load() == 0) {
          courier_bell_.sleep(ticket, kNever);
        }
        std::this_thread::sleep_for(std::chrono::nanoseconds(kRoundNs));
        drain();
      }
    });
  }
}

bool Resident::has_offers() const {
  return std::ranges::any_of(state()->offers.rings, [&](const protocol::Offers::Ring& ring) {
    return read_word(&ring.head) != read_word(&ring.tail);
  });
}

void Resident::wake_slowly() {
  Activity probing = Activity::probing;
  if (activity_.compare_exchange_strong(probing, Activity::awake)) {
    return;
  }
  const std::scoped_lock lock(activity_mutex_);
  if (activity_.load() == Activity::parked && !dismissed_) {
    activity_.store(Activity::awake);
    dispatcher_.ring();  // Before resume(), which throws if the device is lost.
    backend_.resume();
  }
}

void Resident::tend(std::int64_t now, const std::function<bool()>& is_written) {
  if (parked() && !seen_stopped_ && backend_.stopped()) {
    // A word that hardware wrote may have set a lane going after the report, and before the stop.
    seen_stopped_ = true;
    if (has_offers()) {
      wake();
    }
  }
  if (dedicated_ || parked() || now < next_probe_ns_) {
    return;
  }
  next_probe_ns_ = now + kProbePeriodNs;
  const u64 probe = control().probe;
  Activity expected = Activity::awake;
  if (activity_.compare_exchange_strong(expected, Activity::probing)) {
    if (is_written()) {
      abi::store<Order::sequential>(&control().probe, probe + 1);
    } else {
      wake_slowly();
    }
    return;
  }
  if (abi::load<Order::acquire>(&control().quiet) == probe && control().stay == 0) {
    const std::scoped_lock lock(activity_mutex_);
    if (activity_.compare_exchange_strong(expected, Activity::parked)) {
      backend_.park();
      seen_stopped_ = false;
    }
  }
}

void Resident::dismiss() {
  const std::scoped_lock lock(activity_mutex_);
  dismissed_ = true;
  abi::store<Order::release>(&control().stay, 0);
  if (activity_.exchange(Activity::parked) != Activity::parked) {
    backend_.park();
  }
}

void Resident::count_stream_holds(int change) {
  if (!dismissed_) {
    abi::store<Order::sequential>(&control().stay, control().stay + change);
  }
  if (change > 0) {
    wake();
    // Another thread may be waking it, and not have told the back end yet.
    const std::scoped_lock lock(activity_mutex_);
  }
}

u32 Resident::acquire_lane() {
  if (free_lanes_.empty()) {
    if (fresh_lanes_ == protocol::kMaxLanes) {
      throw Error(ErrorCode::out_of_memory,
                  fmt::format("{}: all {} lanes are in use, by queues and by graphs' wait nodes; "
                              "destroy some of those",
                              backend_.info().id, protocol::kMaxLanes));
    }
    return fresh_lanes_++;
  }
  const u32 lane = *free_lanes_.begin();
  // settled_position() may look before the lane has opened again, and must not find the old ring's.
  u64* turn = &state()->lanes[lane].turn;
  write_word(turn, Turn{read_word(turn)}.next(Phase::vacant, 0).bits);
  free_lanes_.erase(lane);
  return lane;
}

void Resident::release_lane(u32 lane) { free_lanes_.insert(lane); }

void Resident::command(const Packet& packet) {
  waiting_commands_.push_back(packet);
  waiting_commands_.back().flags |= abi::kLast;
  if (flush_commands()) {
    dispatcher_.ring();
  }
}

bool Resident::flush_commands() {
  while (!waiting_commands_.empty()) {
    const Ring::Reservation reserved = commands_.reserve(true);
    if (reserved.refusal != Ring::Refusal::none) {
      return true;
    }
    commands_.write(reserved.position, waiting_commands_.front());
    waiting_commands_.pop_front();
    wake();
  }
  return false;
}

std::optional<u64> Resident::settled_position(const Ring& ring) {
  const u64* word = &state()->lanes[ring.lane()].turn;
  try {
    const Turn first{read_word(word)};
    Turn turn = first;
    for (Backoff backoff(dozes_); turn.phase() == Phase::open && turn.bits == first.bits;
         backoff.pause()) {
      drain();  // The lane's holder may be waiting for that.
      turn = {read_word(word)};
    }
    // The lane is less than 2^32 behind the tail, however far that has moved since.
    const u64 tail = ring.tail();
    return tail - static_cast<u32>(static_cast<u32>(tail) - turn.position());
  } catch (const Error&) {
    return std::nullopt;
  }
}

void Resident::revise() {
  abi::store<Order::sequential>(&control().revision, control().revision + 1);
  wake();
}

bool Resident::drain() {
  u64* applied = applied_.as<u64>();
  const auto arrived = [&](u64 ticket) -> const abi::Message* {
    const abi::Message& message = messages_.as<abi::Message>()[ticket % abi::kOutboxMessages];
    // Pairs with abi::post.
    return abi::load<Order::acquire>(&message.stamp) == ticket + 1 ? &message : nullptr;
  };
  u64 ticket = abi::load<Order::acquire>(applied);
  if (arrived(ticket) == nullptr && abi::load<Order::acquire>(applied) == ticket) {
    return false;
  }
  {
    const std::scoped_lock lock(drain_mutex_);
    for (ticket = abi::load<Order::relaxed>(applied);
         const abi::Message* message = arrived(ticket);) {
      if (message->request == abi::Request::call) {
        calls_.push_back(message->subject);
      } else {
        auto* word = reinterpret_cast<u64*>(message->subject);  // NOLINT(performance-no-int-to-ptr)
        if (message->request == abi::Request::add) {
          abi::fetch_add<Order::sequential>(word, message->value);
        } else {
          abi::store<Order::sequential>(word, message->value);
        }
        announce(word);
      }
      abi::store<Order::release>(applied, ++ticket);
    }
  }
  dispatcher_.ring();
  if (!parked()) {
    wake();  // A parked executor is woken only for a task that this lets go on.
  }
  return true;
}

std::vector<u64> Resident::take_calls() {
  const std::scoped_lock lock(drain_mutex_);
  return std::exchange(calls_, {});
}

u64 Resident::read_word(const u64* word) const {
  if (backend_.shape().on_host()) {
    return abi::load<Order::sequential>(word);
  }
  u64 value = 0;
  backend_.copy(&value, word, sizeof value);
  return value;
}

void Resident::write_word(u64* word, u64 value) const {
  if (backend_.shape().on_host()) {
    abi::store<Order::sequential>(word, value);
  } else {
    backend_.copy(word, &value, sizeof value);
  }
}

}  // namespace ringlane::detail

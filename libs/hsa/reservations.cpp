#include "hsa/reservations.hpp"

#include <algorithm>

namespace ringlane::hsa {

void Reservations::move_write_index(std::uint64_t from, std::uint64_t to) {
  const std::thread::id caller = std::this_thread::get_id();
  if (to < from) {
    for (Reservation& reservation : unrung_) {
      reservation.end = std::min(reservation.end, to);
    }
    drop_empty();
  } else if (!unrung_.empty() && unrung_.back().end == from && unrung_.back().thread == caller) {
    unrung_.back().end = to;
  } else if (tracked_ && to > from) {
    unrung_.push_back({from, to, caller});
  }
  write_index_.store(to);
}

void Reservations::ring(std::uint64_t value) {
  const std::scoped_lock lock(mutex_);
  const auto is_own = [caller = std::this_thread::get_id()](const Reservation& reservation) {
    return reservation.thread == caller;
  };
  const bool names_own = std::ranges::any_of(unrung_, [&](const Reservation& reservation) {
    return is_own(reservation) && reservation.first <= value && value < reservation.end;
  });
  // A thread that has reserved nothing rings for those that have.
  const bool for_others = std::ranges::none_of(unrung_, is_own);
  // The value need not be a packet's index. If it is none of the caller's, it means all of them.
  const std::uint64_t limit = names_own || for_others ? value + 1 : UINT64_MAX;

  for (Reservation& reservation : unrung_) {
    if (for_others || is_own(reservation)) {
      reservation.first = std::clamp(limit, reservation.first, reservation.end);
      // A multi-producer queue's doorbell may have any value, so the rest may get no other.
      passed_ = std::max(passed_, reservation.end);
    }
  }
  drop_empty();
  ++rings_;
}

void Reservations::assume_rung(std::uint64_t index) {
  const std::scoped_lock lock(mutex_);
  if (!unrung_.empty() && unrung_.front().first <= index) {
    unrung_.front().first = std::max(unrung_.front().first, passed_);
    drop_empty();
  }
}

Reservations::Progress Reservations::progress() const {
  const std::scoped_lock lock(mutex_);
  return {rings_.load(), unrung_.empty() ? write_index_.load() : unrung_.front().first, passed_};
}

void Reservations::drop_empty() {
  std::erase_if(unrung_, [](const Reservation& each) { return each.first >= each.end; });
}

}  // namespace ringlane::hsa

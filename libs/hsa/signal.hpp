#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "hsa/status.hpp"
#include "hsa/waiting.hpp"

namespace ringlane::hsa {

class Reservations;

/// What a signal's handle points to. A ringlane::Signal would not do: HSA's are signed, have every
/// atomic operation, and belong to no device.
struct alignas(64) SignalCell {
  explicit SignalCell(hsa_signal_value_t initial) : value(initial) {}

  /// Any thread writes it, sequentially consistent whatever order it asked for, and then notifies
  /// this cell: no weaker order keeps a sleeper from missing the change.
  std::atomic<hsa_signal_value_t> value;
  /// Of the last profiled packet. Relaxed: completing it changes `value` afterwards.
  std::atomic<std::uint64_t> start_ticks = 0;
  std::atomic<std::uint64_t> end_ticks = 0;
  std::atomic<bool> destroyed = false;  ///< Tells handlers that it will never change again.
  Reservations* doorbell_of = nullptr;  ///< Set before the handle is given out.
};

using SignalPtr = std::shared_ptr<SignalCell>;
using SignalGroup = std::vector<hsa_signal_t>;

bool holds(hsa_signal_value_t value, hsa_signal_condition_t condition, hsa_signal_value_t other);

/// For a completion signal, which may be null.
void complete(const SignalPtr& signal);
void complete(const SignalPtr& signal, std::uint64_t start_ticks, std::uint64_t end_ticks);
void complete_with_error(const SignalPtr& signal);

}  // namespace ringlane::hsa

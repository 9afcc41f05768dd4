// Signals, their groups and their handlers.
#include "hsa/signal.hpp"

#include <algorithm>
#include <optional>

#include "hsa/reservations.hpp"
#include "hsa/runtime.hpp"
#include "hsa/ticks.hpp"

namespace ringlane::hsa {
namespace {

using Value = hsa_signal_value_t;

SignalCell& cell_of(hsa_signal_t signal) { return *reinterpret_cast<SignalCell*>(signal.handle); }

/// Once `operation` has run, a waiter may destroy the signal.
template <class Operation>
auto change(hsa_signal_t signal, Operation operation) {
  SignalCell* cell = &cell_of(signal);
  const Value before = operation(cell->value);
  notify(cell);
  return before;
}

void store(hsa_signal_t signal, Value value) {
  change(signal, [&, doorbell_of = cell_of(signal).doorbell_of](auto& word) {
    const Value before = word.exchange(value);
    if (doorbell_of != nullptr) {
      doorbell_of->ring(static_cast<std::uint64_t>(value));
    }
    return before;
  });
}

Deadline deadline_after(std::uint64_t ticks) {
  constexpr std::uint64_t kCenturyTicks = kTicksPerSecond * 3600 * 24 * 365 * 100;
  return ticks > kCenturyTicks ? kNoDeadline
                               : Clock::now() + std::chrono::nanoseconds(ticks * kNsPerTick);
}

/// Returns the index of the first signal whose condition holds, unless the time ran out. `seen` is
/// the last value read.
std::optional<std::uint32_t> wait_any(std::span<const hsa_signal_t> signals,
                                      const hsa_signal_condition_t* conditions,
                                      const Value* compare_values, std::uint64_t timeout_ticks,
                                      hsa_wait_state_t state, Value& seen) {
  std::optional<std::uint32_t> met;
  const auto ready = [&] {
    for (std::uint32_t index = 0; index < signals.size() && !met; ++index) {
      seen = cell_of(signals[index]).value.load();
      if (holds(seen, conditions[index], compare_values[index])) {
        met = index;
      }
    }
    return met.has_value();
  };
  if (ready() || timeout_ticks == 0) {
    return met;
  }

  // After this long, a wake-up adds only a few per cent.
  constexpr std::chrono::microseconds kActiveSpin{2000};
  const Clock::duration spin = state == HSA_WAIT_STATE_ACTIVE ? kActiveSpin : kUsualSpin;
  const Deadline deadline = deadline_after(timeout_ticks);
  if (!spin_until(ready, std::min(spin, deadline - Clock::now()))) {
    std::vector<WaitKey> keys;
    for (const hsa_signal_t signal : signals) {
      keys.push_back(&cell_of(signal));
    }
    Sleeper(keys).sleep_until(ready, deadline);
  }
  return met;
}

template <class Handle>
bool are_distinct(std::span<const Handle> items) {
  std::vector<std::uint64_t> handles;
  for (const Handle& item : items) {
    handles.push_back(item.handle);
  }
  std::ranges::sort(handles);
  return std::ranges::adjacent_find(handles) == handles.end();
}

}  // namespace

bool holds(Value value, hsa_signal_condition_t condition, Value other) {
  switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ:
      return value == other;
    case HSA_SIGNAL_CONDITION_NE:
      return value != other;
    case HSA_SIGNAL_CONDITION_LT:
      return value < other;
    case HSA_SIGNAL_CONDITION_GTE:
      return value >= other;
  }
  return true;  // A wait cannot refuse a condition, but it may always end early.
}

void complete(const SignalPtr& signal) {
  if (signal) {
    --signal->value;
    notify(signal.get());
  }
}

void complete(const SignalPtr& signal, std::uint64_t start_ticks, std::uint64_t end_ticks) {
  if (signal) {
    signal->start_ticks.store(start_ticks, std::memory_order_relaxed);
    signal->end_ticks.store(end_ticks, std::memory_order_relaxed);
    complete(signal);
  }
}

void complete_with_error(const SignalPtr& signal) {
  if (signal) {
    signal->value.store(-1);
    notify(signal.get());
  }
}

extern "C" {

hsa_status_t hsa_amd_signal_create(Value initial_value, uint32_t num_consumers,
                                   const hsa_agent_t* consumers, uint64_t attributes,
                                   hsa_signal_t* signal) {
  return with_runtime([&](Runtime& runtime) {
    require(signal != nullptr && (num_consumers == 0 || consumers != nullptr));
    require(are_distinct(std::span{consumers, num_consumers}));
    if ((attributes & HSA_AMD_SIGNAL_IPC) != 0) {
      throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT,
                        "signals cannot be shared between processes");
    }
    signal->handle = runtime.signals.add(std::make_shared<SignalCell>(initial_value));
  });
}

hsa_status_t hsa_signal_create(Value initial_value, uint32_t num_consumers,
                               const hsa_agent_t* consumers, hsa_signal_t* signal) {
  return hsa_amd_signal_create(initial_value, num_consumers, consumers, 0, signal);
}

hsa_status_t hsa_signal_destroy(hsa_signal_t signal) {
  return with_runtime([&](Runtime& runtime) {
    require(signal.handle != 0);
    const SignalPtr cell = runtime.signals.remove(signal.handle);
    cell->destroyed.store(true);
    notify(cell.get());
  });
}

#define DEFINE_LOADS(order)                                                                   \
  Value hsa_signal_load_##order(hsa_signal_t signal) { return cell_of(signal).value.load(); } \
  Value hsa_signal_wait_##order(hsa_signal_t signal, hsa_signal_condition_t condition,        \
                                Value compare_value, uint64_t timeout_hint,                   \
                                hsa_wait_state_t wait_state_hint) {                           \
    Value seen = 0;                                                                           \
    wait_any({&signal, 1}, &condition, &compare_value, timeout_hint, wait_state_hint, seen);  \
    return seen;                                                                              \
  }
DEFINE_LOADS(relaxed)
DEFINE_LOADS(acquire)
DEFINE_LOADS(scacquire)
#undef DEFINE_LOADS

void hsa_signal_store_relaxed(hsa_signal_t signal, Value value) { store(signal, value); }
void hsa_signal_store_release(hsa_signal_t signal, Value value) { store(signal, value); }
void hsa_signal_store_screlease(hsa_signal_t signal, Value value) { store(signal, value); }
// Notifying is free while nobody sleeps, and a waiter left asleep is a hang.
void hsa_signal_silent_store_relaxed(hsa_signal_t signal, Value value) { store(signal, value); }
void hsa_signal_silent_store_screlease(hsa_signal_t signal, Value value) { store(signal, value); }

#define DEFINE_ARITHMETIC(name, operation)                             \
  void hsa_signal_##name(hsa_signal_t signal, Value value) {           \
    change(signal, [&](auto& word) { return word.operation(value); }); \
  }
#define DEFINE_UPDATES(order)                                                      \
  DEFINE_ARITHMETIC(add_##order, fetch_add)                                        \
  DEFINE_ARITHMETIC(subtract_##order, fetch_sub)                                   \
  DEFINE_ARITHMETIC(and_##order, fetch_and)                                        \
  DEFINE_ARITHMETIC(or_##order, fetch_or)                                          \
  DEFINE_ARITHMETIC(xor_##order, fetch_xor)                                        \
  Value hsa_signal_exchange_##order(hsa_signal_t signal, Value value) {            \
    return change(signal, [&](auto& word) { return word.exchange(value); });       \
  }                                                                                \
  Value hsa_signal_cas_##order(hsa_signal_t signal, Value expected, Value value) { \
    return change(signal, [&](auto& word) {                                        \
      word.compare_exchange_strong(expected, value);                               \
      return expected;                                                             \
    });                                                                            \
  }
DEFINE_UPDATES(relaxed)
DEFINE_UPDATES(acquire)
DEFINE_UPDATES(release)
DEFINE_UPDATES(acq_rel)
DEFINE_UPDATES(scacquire)
DEFINE_UPDATES(screlease)
DEFINE_UPDATES(scacq_screl)
#undef DEFINE_UPDATES
#undef DEFINE_ARITHMETIC

hsa_status_t hsa_signal_group_create(uint32_t num_signals, const hsa_signal_t* signals,
                                     uint32_t num_consumers, const hsa_agent_t* consumers,
                                     hsa_signal_group_t* signal_group) {
  return with_runtime([&](Runtime& runtime) {
    require(num_signals != 0 && signals != nullptr && signal_group != nullptr);
    require(num_consumers != 0 && consumers != nullptr);
    const std::span members{signals, num_signals};
    require(are_distinct(members) && are_distinct(std::span{consumers, num_consumers}));
    for (const hsa_signal_t member : members) {
      runtime.signals.at(member.handle);
    }
    signal_group->handle =
        runtime.groups.add(std::make_shared<SignalGroup>(members.begin(), members.end()));
  });
}

hsa_status_t hsa_signal_group_destroy(hsa_signal_group_t signal_group) {
  return with_runtime([&](Runtime& runtime) { runtime.groups.remove(signal_group.handle); });
}

hsa_status_t hsa_signal_group_wait_any_scacquire(hsa_signal_group_t signal_group,
                                                 const hsa_signal_condition_t* conditions,
                                                 const Value* compare_values,
                                                 hsa_wait_state_t wait_state_hint,
                                                 hsa_signal_t* signal, Value* value) {
  return with_runtime([&](Runtime& runtime) {
    const std::shared_ptr<SignalGroup> group = runtime.groups.at(signal_group.handle);
    require(conditions != nullptr && compare_values != nullptr);
    require(signal != nullptr && value != nullptr);
    const auto met =
        wait_any(*group, conditions, compare_values, UINT64_MAX, wait_state_hint, *value);
    *signal = (*group)[*met];
  });
}

hsa_status_t hsa_signal_group_wait_any_relaxed(hsa_signal_group_t signal_group,
                                               const hsa_signal_condition_t* conditions,
                                               const Value* compare_values,
                                               hsa_wait_state_t wait_state_hint,
                                               hsa_signal_t* signal, Value* value) {
  return hsa_signal_group_wait_any_scacquire(signal_group, conditions, compare_values,
                                             wait_state_hint, signal, value);
}

uint32_t hsa_amd_signal_wait_any(uint32_t signal_count, hsa_signal_t* signals,
                                 hsa_signal_condition_t* conds, Value* values,
                                 uint64_t timeout_hint, hsa_wait_state_t wait_hint,
                                 Value* satisfying_value) {
  if (signal_count == 0 || signals == nullptr || conds == nullptr || values == nullptr) {
    return UINT32_MAX;
  }
  Value seen = 0;
  const auto met = wait_any({signals, signal_count}, conds, values, timeout_hint, wait_hint, seen);
  if (met && satisfying_value != nullptr) {
    *satisfying_value = seen;
  }
  return met.value_or(UINT32_MAX);
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t cond,
                                          Value value, hsa_amd_signal_handler handler, void* arg) {
  return with_runtime([&](Runtime& runtime) {
    require(handler != nullptr && static_cast<unsigned>(cond) <= HSA_SIGNAL_CONDITION_GTE);
    runtime.handlers->watch(runtime.signals.at(signal.handle), cond, value,
                            [=](Value seen) { return handler(seen, arg); });
  });
}

hsa_status_t hsa_amd_async_function(void (*callback)(void* arg), void* arg) {
  return with_runtime([&](Runtime& runtime) {
    require(callback != nullptr);
    runtime.handlers->after_zeros({}, [=] { callback(arg); });
  });
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t agent, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t* time) {
  return with_runtime([&](Runtime& runtime) {
    runtime.agent(agent);
    const SignalPtr cell = runtime.signals.at(signal.handle);
    require(time != nullptr);
    *time = {cell->start_ticks.load(std::memory_order_relaxed),
             cell->end_ticks.load(std::memory_order_relaxed)};
  });
}

}  // extern "C"
}  // namespace ringlane::hsa

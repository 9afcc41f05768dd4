// Telling users what their tasks are waiting for.
#pragma once

#include "runtime/operation.hpp"

namespace ringlane::detail {

/// An unmet condition that the task waits for, itself or by way of other operations.
std::optional<SignalWait> awaited_condition(const Timepoint& task);

/// The task whose host function this thread is running.
inline constinit thread_local const Operation* host_task = nullptr;

/// Throws Error if the task is host_task, or comes after it.
void refuse_if_behind_caller(const Timepoint& task);

/// Each of the first `max_tasks` tasks that have not ended, and what it awaits.
std::string dump(DeviceState& device, std::size_t max_tasks);

/// Throws the Error of a wait for `awaited` that has run out, with what is stuck.
[[noreturn]] void time_out(DeviceState& device, const std::string& awaited, Timeout timeout);

/// Once a submitter has waited long for room, says why on standard error and returns true.
/// `oldest` is the task at the front of the queue, if known.
bool explain_long_wait(const Backoff& backoff, const Timepoint& oldest, const QueueIdentity& queue);

/// Waits for the task at the front of a full queue. Throws Error if the device is lost.
void await_room_in(const Timepoint& oldest, const QueueIdentity& queue);

}  // namespace ringlane::detail

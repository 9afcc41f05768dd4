// Reading and changing a signal from the device. The executor and users' kernels share this.
#pragma once

#include <ringlane/device/atomic.hpp>

namespace ringlane::abi {

RINGLANE_DEVICE bool holds(u64 seen, Until until, u64 value) {
  switch (until) {
    case Until::at_least:
      return seen >= value;
    case Until::equal:
      return seen == value;
    case Until::not_equal:
      return seen != value;
    default:
      return seen < value;
  }
}

/// Returns once the host has acted on the first `count` messages.
RINGLANE_DEVICE void await_applied(Outbox& outbox, u64 count) {
  // applied_seen has many writers and may step back, which only costs a read of the real word.
  if (load<Order::acquire>(&outbox.applied_seen) >= count) {
    return;
  }
  u64 applied = 0;
  do {
    applied = load<Order::acquire>(outbox.applied);  // Pairs with Messages::drain on the host.
  } while (applied < count);
  store<Order::release>(&outbox.applied_seen, applied);
}

/// Sends a message to the host, which then sees all that this thread wrote before.
RINGLANE_DEVICE void post(Outbox& outbox, Request request, u64 subject, u64 value) {
  const u64 ticket = fetch_add<Order::relaxed>(&outbox.tickets, 1);
  if (ticket >= kOutboxMessages) {
    await_applied(outbox, ticket - kOutboxMessages + 1);
  }
  Message& message = outbox.messages[ticket % kOutboxMessages];
  message.request = request;
  message.subject = subject;
  message.value = value;
  // The host stops at the first missing stamp, and must find this one as soon as its task has
  // ended.
  while (load<Order::acquire>(&outbox.stamped) != ticket) {
  }
  store<Order::release_system>(&message.stamp, ticket + 1);
  store<Order::release>(&outbox.stamped, ticket + 1);
}

/// Returns once the changes that the device has sent so far show in their signals' words.
RINGLANE_DEVICE void settle(Outbox* outbox) {
  if (outbox != nullptr) {
    await_applied(*outbox, load<Order::relaxed>(&outbox->tickets));
  }
}

/// Sets the signal or adds to it, releasing at system scope.
RINGLANE_DEVICE void apply(const SignalPort& port, Request request, u64 value) {
  if (port.outbox != nullptr) {
    post(*port.outbox, request, port.remote, value);
  } else if (port.remote != 0) {
    // The lock keeps the host's copy from going back to an older value.
    while (!replace(port.lock, 0, 1)) {
    }
    const u64 result = request == Request::add ? load<Order::relaxed>(port.word) + value : value;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    store<Order::release_system>(reinterpret_cast<u64*>(port.remote), result);
    store<Order::release_system>(port.word, result);
    store<Order::release>(port.lock, 0);
  } else if (request == Request::add) {
    fetch_add<Order::release_system>(port.word, value);
  } else {
    store<Order::release_system>(port.word, value);
  }
}

}  // namespace ringlane::abi

#include "cli/stream/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>

#include "cli/command.hpp"

namespace ringlane::cli {
namespace {

using SignalClock = std::chrono::steady_clock;

// `timeout` and the like signal a process and then its group, which is not a second Ctrl-C.
constexpr std::chrono::milliseconds kEchoTime{300};

// Handlers and any thread write these. They guard no data, so relaxed order suffices.
std::atomic<bool> ending;
std::atomic<bool> reloading;
std::atomic<int> interruptions;
std::atomic<SignalClock::time_point> last_interruption;

void on_end_signal(int /*signal*/) {
  request_end();
  const SignalClock::time_point now = SignalClock::now();
  SignalClock::time_point last = last_interruption.load(std::memory_order_relaxed);
  if (now - last > kEchoTime &&
      last_interruption.compare_exchange_strong(last, now, std::memory_order_relaxed) &&
      interruptions.fetch_add(1, std::memory_order_relaxed) >= 2) {
    _exit(static_cast<int>(ExitStatus::failed));
  }
}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void catch_stream_signals() {
  handle(SIGINT, on_end_signal);
  handle(SIGTERM, on_end_signal);
  // Under nohup, it stays ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {
    handle(SIGHUP, on_end_signal);
  }
  handle(SIGUSR1, [](int) { reloading.store(true, std::memory_order_relaxed); });
  handle(SIGUSR2, [](int) { request_end(); });
  handle(SIGPIPE, SIG_IGN);
}

void request_end() { ending.store(true, std::memory_order_relaxed); }

bool end_requested() { return ending.load(std::memory_order_relaxed); }

bool haste_requested() { return interruptions.load(std::memory_order_relaxed) >= 2; }

bool take_reload_request() { return reloading.exchange(false, std::memory_order_relaxed); }

}  // namespace ringlane::cli

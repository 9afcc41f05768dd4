// What the scenes of the soak share. A scene is a short piece of random work that checks its own
// results, and each player is a thread that plays one scene after another.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <initializer_list>
#include <ringlane/ringlane.hpp>
#include <shared_mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "kernels/common.hpp"

namespace soak {

using namespace ringlane;
using namespace std::chrono_literals;

/// The same on every machine, which the standard distributions are not.
class Random {
 public:
  explicit Random(u64 seed) : state_(seed) {}

  u64 next() { return state_ = mix(state_); }
  u32 below(std::size_t bound) { return next() % bound; }
  bool one_in(u32 odds) { return below(odds) == 0; }
  /// From 1 to 2^bits, with every order of magnitude about as likely.
  u32 size(u32 bits) { return 1 + below(u64{1} << below(bits + 1)); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  u64 state_;
};

/// What is thrown on purpose.
struct Planned {};

/// What all players use at once.
struct Commons {
  Device device;
  Program program;
  /// Nothing in these may fail or wait for a player, as the others' tasks are behind it.
  std::vector<Queue> ordered;
  /// Nobody waits for all of one of these, as that would throw the others' failures.
  std::vector<Queue> unordered;
  std::chrono::seconds patience;
  /// Set by the main thread for an idle gap. Players then count themselves in Player::rest.
  std::atomic<bool> gap{false};
  std::atomic<u32> resting{0};
  /// A call such as cudaFree waits for every kernel, and keeps launches out meanwhile. As in any
  /// CUDA program, it must not come between two that need each other, whose scenes share this lock.
  std::shared_mutex whole_gpu;
  std::vector<NativeStream> foreign_streams;  ///< One for each thread.
};

/// Prints `what`, the seed and the device's dump, and ends the process. Any thread may call it.
[[noreturn]] void fail(const std::string& what);

template <class... Args>
void check(bool holds, fmt::format_string<const Args&...> what, const Args&... arguments) {
  if (!holds) {
    fail(fmt::vformat(what, fmt::make_format_args(arguments...)));
  }
}

/// No wait has a timeout of its own: the watchdog sees to that.
void poll(auto done) {
  while (!done()) {
    std::this_thread::sleep_for(200us);
  }
}

inline u64 read_word(const Buffer& buffer) {
  u64 word = 0;
  buffer.download(std::span{&word, 1});
  return word;
}

inline void check_word(std::string_view what, const Buffer& word, u64 expected) {
  const u64 found = read_word(word);
  check(found == expected, "{}: the result is {:#x}, not {:#x}", what, found, expected);
}

struct Player : Random {
  Player(Commons& shared, u64 seed) : Random(seed), commons(shared), device(shared.device) {}

  /// Sits out the idle gap, if there is one.
  void rest() const {
    if (commons.gap.load()) {
      ++commons.resting;
      poll([&] { return !commons.gap.load(); });
      --commons.resting;
    }
  }

  [[nodiscard]] Kernel kernel(std::string_view name) const { return commons.program.kernel(name); }

  /// For a kernel that waits. It outlasts the watchdog, whose dump then shows it.
  [[nodiscard]] u64 patience_ns() const { return Timeout(2 * commons.patience).count(); }

  Memory memory() { return pick({Memory::device, Memory::host}); }
  Path path() { return one_in(4) ? Path::launch : Path::automatic; }
  Buffer word(u64 value) { return device.upload(std::span{&value, 1}, memory()); }
  const Queue& one_of(const std::vector<Queue>& queues) { return queues[below(queues.size())]; }

  Signal signal() {
    return device.make_signal({.home = pick({SignalHome::host, SignalHome::device})});
  }

  Queue queue(QueueOptions options = {}) {
    options.priority = pick({Priority::high, Priority::normal, Priority::low});
    return device.make_queue(options);
  }

  /// For a kernel that strides over its data: whole and ragged warps, on one worker or several.
  Launch launch() {
#ifdef __SANITIZE_THREAD__
    // It takes about 11 memory mappings for each fiber, and Linux allows a process 65,530.
    constexpr int kWidest = 64;
#else
    constexpr int kWidest = 256;
#endif
    return {.grid = size(5), .block = pick({1, 7, 32, 33, 64, kWidest}), .path = path()};
  }

  Commons& commons;
  const Device& device;
};

// The scenes.
void burst(Player& player);
void family(Player& player);
void rally(Player& player);
void rally_with_kernel(Player& player);
void meeting(Player& player);
void foreign(Player& player);

void make_foreign_streams(Commons& commons, u64 count);
void compiling(Player& player);
void web(Player& player);
void graph(Player& player);
void streaming(Player& player);

/// Compiles one of the files in kernels/.
Program build(const Device& device, std::string_view source, CompileOptions options = {});

}  // namespace soak

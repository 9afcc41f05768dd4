#pragma once

#include <cstdint>
#include <ringlane/standard.hpp>
#include <ringlane/time.hpp>
#include <string>

namespace ringlane {

namespace detail {
struct Access;
class SignalState;
}  // namespace detail

/// Where a signal's value lives. The host and a GPU share no atomics, so the other side sends its
/// operations there. Either home works for everything; choose the side that changes it most.
enum class SignalHome : std::uint8_t { host, device };

struct SignalOptions {
  std::string name{};  ///< For errors and dumps.
  std::uint64_t initial = 0;
  SignalHome home = SignalHome::host;
};

/// Values compare as unsigned.
enum class Comparison : std::uint8_t { at_least, equal, not_equal, less };

struct Condition;
struct Update;

/// A 64-bit value that the host, tasks, running kernels and other processes change and wait on.
/// Changing it releases, and a wait that it ends acquires, at system scope. A waiter samples the
/// value, so it can miss one that lasts only a moment. Copies share the value; all calls are
/// thread-safe, and a Signal may be destroyed while tasks use it.
///
/// When a task that was to update a signal fails, waits that are not met fail with its cause, until
/// the host next calls set().
class Signal {
 public:
  Signal() = default;

  [[nodiscard]] std::uint64_t value() const;
  void set(std::uint64_t value) const;
  void add(std::int64_t amount) const;

  /// Spins briefly, then sleeps. Returns the value seen. Throws Error on a timeout.
  std::uint64_t wait(Comparison comparison, std::uint64_t value, Timeout timeout = kForever) const;

  /// For tasks and graphs to wait on.
  [[nodiscard]] Condition at_least(std::uint64_t value) const;
  [[nodiscard]] Condition equal(std::uint64_t value) const;
  [[nodiscard]] Condition not_equal(std::uint64_t value) const;
  [[nodiscard]] Condition less(std::uint64_t value) const;

  /// For tasks and graphs to apply.
  [[nodiscard]] Update setting(std::uint64_t value) const;
  [[nodiscard]] Update adding(std::int64_t amount) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::SignalState> state_;
};

struct Condition {
  Signal signal{};
  Comparison comparison = Comparison::at_least;
  std::uint64_t value = 0;
};

struct Update {
  enum class Operation : std::uint8_t { set, add };

  Signal signal{};
  Operation operation = Operation::set;
  std::uint64_t value = 0;  ///< Adding wraps, so a negative amount is its two's complement.
};

}  // namespace ringlane

// Bringing all of ringlane's work on this process's GPUs to rest.
//
// Loading or unloading a module, destroying a graph, freeing memory and unpinning it wait for every
// running kernel, and stall every launch meanwhile. If a running kernel awaits one that is still to
// be launched, or is a run that stays, such a call never returns. So we make them only while
// quiescent, and get there by tries that give up and let work through again.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string_view>
#include <vector>

#include "backends/cuda/driver.hpp"

namespace ringlane::cuda {

class Application;
class Context;
class Stream;

/// Whether exit() has begun. The driver is about to go, so no thread of ours starts anything new.
bool is_exiting();
/// Ends every run as the process exits. Call it once the driver has started.
void prepare_for_exit();
/// Waits for the links under way, and begins no more. It must come before any exit handler.
void stop_links();

/// Which kernels of the application's a Quiescence waits for too.
enum class ForeignKernels : std::uint8_t {
  none,
  seen,  ///< Those that the interposer knows of.
  all,   ///< Without one, also those that are running.
};

/// While it lasts, none of our streams has anything running or queued, and submitting waits. One
/// thread has one at a time, and must hold no stream's lock.
class Quiescence {
 public:
  /// Enough for a run to end, and for the short kernels that most streams hold.
  static constexpr std::chrono::microseconds kFirstPatience{2000};
  /// For what the user has asked for, and a kernel that does not end keeps out.
  static constexpr std::chrono::seconds kTimeout{60};

  /// For what the user has not asked for. It holds new work back for about `patience` at most.
  static std::optional<Quiescence> attempt(std::chrono::microseconds patience,
                                           ForeignKernels foreign = ForeignKernels::all);

  /// For a context in which we have no stream yet.
  static Quiescence of_new_context() { return {}; }

  /// Tries with growing patience. After a minute it throws Error; `action` completes "cannot ...".
  static Quiescence reach(std::string_view action);

  /// Whether no stream has work, so that an attempt would hold nothing up.
  static bool is_near();

  Quiescence(Quiescence&&) noexcept = default;
  ~Quiescence();

  /// The streams' graphs refer to kernels, so they must go out of use before a module does.
  void drop_graphs() const;

 private:
  Quiescence() = default;

  bool try_pause(std::chrono::microseconds patience, ForeignKernels foreign);

  std::unique_lock<std::timed_mutex> turn_;
  std::unique_ptr<Application, void (*)(Application*)> application_{nullptr, nullptr};
  std::vector<std::shared_ptr<Context>> contexts_;
  std::vector<std::shared_lock<std::shared_mutex>> lists_;
  std::vector<Stream*> paused_;
};

/// Making a graph or a stream now and then waits for every running kernel too. That is too frequent
/// for a Quiescence, and needs less: that all work on the GPU will end without the host. This calls
/// `call` if that is so, keeps it so meanwhile, and returns whether it did. The caller may hold a
/// stream's locks.
bool call_if_nothing_waits(Context& context, const std::function<void()>& call);

}  // namespace ringlane::cuda

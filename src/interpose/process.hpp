// What the interposer knows of the whole process.
#pragma once

#include <map>

#include "backends/cuda/application.hpp"
#include "base/fork.hpp"
#include "interpose/app_context.hpp"
#include "interpose/deferred_wait.hpp"
#include "interpose/images.hpp"
#include "interpose/report.hpp"

namespace ringlane::interpose {

/// Under `ringlane exec` the application's launches and small copies become tasks. In a program
/// built with ringlane_add_kernels its calls are only ordered with its queues. Thread-safe.
class Process final : public cuda::Application {
 public:
  static Process& get();

  /// Every call but the pure queries comes through here.
  CUresult receive(const Invocation& invocation) noexcept;
  CUresult pass(const Invocation& invocation, AppStream* stream);
  /// Makes CUDA see the tasks of blocking queues that it would not. `awaited` is the context whose
  /// default stream the caller is about to wait for, or null.
  void show_queues(const AppContext* awaited);

  // Contexts.

  /// The application has made or retained it.
  void add_context(CUcontext handle);
  void remove_context(CUcontext handle);
  /// Null if we do nothing there. It lives as long as the driver's context does.
  [[nodiscard]] AppContext* find_context(CUcontext handle);
  [[nodiscard]] AppContext* current_context();
  [[nodiscard]] std::vector<std::shared_ptr<AppContext>> contexts();
  /// The stream that a call names, if it is the current context's and was seen to be made.
  [[nodiscard]] AppStream* find_stream(const Invocation& invocation, CUstream handle);

  // What may be done.

  /// Whether the application's own work may become tasks now.
  [[nodiscard]] bool speeds_up() const { return is_exec_ && may_elide(); }
  /// Whether a call may be answered without the driver.
  [[nodiscard]] bool may_elide() const {
    return captures.load() == 0 && !is_aside_.load() && !cuda::is_exiting() && !is_nested();
  }
  /// A child can use CUDA only if its parent never did. Otherwise our threads and locks are lost
  /// too.
  [[nodiscard]] bool is_forked() const { return has_driver_.load() && fork_guard_->is_forked(); }
  [[nodiscard]] bool is_exec() const { return is_exec_; }
  [[nodiscard]] bool has_blocking_queues() const { return has_blocking_queues_.load(); }
  /// Whether nothing but one context's streams can tell when a write to its memory happens.
  [[nodiscard]] bool is_self_contained() const { return !is_shared_.load(); }
  void note_sharing() { is_shared_.store(true); }
  /// From now on every call goes to the driver.
  void step_aside(const std::string& why);

  // As in cuda::Application.
  std::shared_ptr<cuda::Source> source_of(CUfunction function) override;
  void flush() override;
  void note_blocking_queue() override;
  [[nodiscard]] u64 calls() const override { return calls_.load(); }
  bool pause() override;
  bool is_idle() override;
  void resume() override { is_paused_.store(false); }

  /// Grows with each call that may have put work in any stream, for all we know.
  [[nodiscard]] u64 unknown_calls() const { return unknown_calls_.load(); }

  /// Keeps a Quiescence from beginning, and waits for the end of one that has.
  class Busy {
   public:
    Busy();
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;
    ~Busy();

   private:
    inline static thread_local int depth = 0;
    bool counts_;
  };

  Images images;
  Report report;
  DeferredWait deferred_wait;
  std::atomic<int> captures{0};  ///< Of graphs, under way.

 private:
  Process();

  /// Whether this call was made from within ringlane, which may hold a stream's lock.
  [[nodiscard]] static bool is_nested() { return is_nested_call; }
  /// What the call returns, now that its handler has thrown.
  CUresult recover(const Invocation& invocation, const std::exception& error);
  void finish(int status);

  inline static thread_local bool is_nested_call = false;

  std::optional<detail::ForkGuard> fork_guard_;  // Set before has_driver_.
  const bool is_exec_;
  std::atomic<bool> is_aside_{false};
  std::atomic<bool> is_shared_{false};
  std::atomic<bool> has_blocking_queues_{false};
  std::atomic<u64> calls_{0};
  std::atomic<u64> unknown_calls_{0};

  // Sequential: a caller counts itself and then looks at the flag, and pause() does the opposite.
  std::atomic<int> busy_threads_{0};
  std::atomic<bool> is_paused_{false};

  detail::SpinLock lock_;
  std::map<CUcontext, std::shared_ptr<AppContext>> contexts_;
  std::atomic<bool> has_driver_{false};
  std::once_flag found_driver_;
};

}  // namespace ringlane::interpose

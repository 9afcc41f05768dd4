// What the back end asks of the interposer, which sees the application's own calls of the driver.
#pragma once

#include <memory>

#include "backends/cuda/kernel.hpp"

namespace ringlane::cuda {

/// Thread-safe, and never destroyed.
class Application {
 public:
  /// Null unless the process has the interposer.
  static Application* get() { return instance.load(std::memory_order_acquire); }
  static void set(Application& application) { instance.store(&application); }

  /// The PTX of a function that the application has loaded. Null if its loading was not seen.
  virtual std::shared_ptr<Source> source_of(CUfunction function) = 0;

  /// Gives CUDA what is held of the application's streams, before we use one of them.
  virtual void flush() = 0;
  /// A queue has made a stream that CUDA orders with the legacy default stream.
  virtual void note_blocking_queue() = 0;
  /// Grows with each call that may have put work in a stream.
  [[nodiscard]] virtual u64 calls() const = 0;

  // For a Quiescence, one at a time.

  /// Keeps further calls waiting until resume(). Returns whether those under way have returned.
  virtual bool pause() = 0;
  /// Whether its streams have nothing to do, and none is capturing a graph. It is paused.
  virtual bool is_idle() = 0;
  virtual void resume() = 0;

 protected:
  ~Application() = default;

 private:
  inline static std::atomic<Application*> instance{nullptr};
};

/// While it lives, the thread's calls of the driver flush nothing, and wait for no Quiescence: it
/// may hold a stream's lock.
class NestedCalls {
 public:
  NestedCalls() { ++depth; }
  NestedCalls(const NestedCalls&) = delete;
  NestedCalls& operator=(const NestedCalls&) = delete;
  ~NestedCalls() { --depth; }

  [[nodiscard]] static bool is_active() { return depth != 0; }

 private:
  inline static thread_local int depth = 0;
};

}  // namespace ringlane::cuda

// Stacks that one system thread switches between.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <optional>
#include <span>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace ringlane::cpu {

/// Pages that take no memory until they are touched, between pages that fault. Throws Error if the
/// system has none.
class GuardedPages {
 public:
  explicit GuardedPages(std::size_t size_bytes);
  GuardedPages(const GuardedPages&) = delete;
  GuardedPages& operator=(const GuardedPages&) = delete;
  ~GuardedPages();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

  /// Pages that the system could not guard do not fault. For those, this raises SIGSEGV if the
  /// bytes just below them were written.
  void check_overflow() const {
    if (!is_guarded_) [[unlikely]] {
      check_canary();
    }
  }

 private:
  void check_canary() const;

  std::span<std::byte> bytes_;
  bool is_guarded_ = false;
};

/// Stays on the system thread that made it. It is built on Boost.Context's bare switch, because a
/// boost::context::fiber cannot tell the sanitizers of a switch unless it makes system calls.
class Fiber {
 public:
  using Body = void (*)(Fiber& self);

  /// Stands for the calling thread's own stack.
  Fiber();

  /// `body` never returns, and owns nothing while it is switched out. Fibers that run in turn
  /// should have consecutive numbers.
  Fiber(Body body, std::size_t number);

  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Called on this fiber. Returns when another switches back to it.
  void switch_to(Fiber& next);

  /// As GuardedPages::check_overflow. Not for a thread's own stack.
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  void check_overflow() const { stack_->check_overflow(); }

 private:
  struct Handover {
    Fiber* from;
    Fiber* to;
  };

  static void start(boost::context::detail::transfer_t transfer) noexcept;
  static Fiber& arrive(boost::context::detail::transfer_t transfer);

  std::optional<GuardedPages> stack_;
  Body body_ = nullptr;
  boost::context::detail::fcontext_t context_ = nullptr;  ///< Where it was switched out.

  /// What a sanitizer must be told.
  struct {
    void* state = nullptr;
    const void* stack = nullptr;
    std::size_t stack_bytes = 0;
  } sanitizer_;
};

// After a switch the processor mispredicts every return, so as few frames as possible lie between
// it and the kernel.
inline void Fiber::switch_to(Fiber& next) {
  Handover handover{this, &next};
  const boost::context::detail::fcontext_t target = next.context_;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&sanitizer_.state, next.sanitizer_.stack,
                                 next.sanitizer_.stack_bytes);
#endif
#ifdef __SANITIZE_THREAD__
  __tsan_switch_to_fiber(next.sanitizer_.state, 0);
#endif
  arrive(boost::context::detail::jump_fcontext(target, &handover));
}

inline Fiber& Fiber::arrive(boost::context::detail::transfer_t transfer) {
  const auto [from, to] = *static_cast<const Handover*>(transfer.data);
  from->context_ = transfer.fctx;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(to->sanitizer_.state, &from->sanitizer_.stack,
                                  &from->sanitizer_.stack_bytes);
#endif
  return *to;
}

}  // namespace ringlane::cpu

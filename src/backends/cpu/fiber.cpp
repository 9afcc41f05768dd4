#include "backends/cpu/fiber.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ringlane/error.hpp>
#include <system_error>

namespace ringlane::cpu {
namespace {

namespace context = boost::context::detail;

/// A GPU gives a thread up to 512 KiB of local memory. The rest is for printf and the like.
constexpr std::size_t kStackBytes = std::size_t{640} * 1024;

/// A multiple of every page size, and the step in which compilers probe a large frame.
constexpr std::size_t kGuardBytes = std::size_t{64} * 1024;

/// Guards split memory into mappings, of which Linux allows a process 65,530. Pages past this
/// number, which takes 16 workers that all run blocks of 1,024 threads, get guard regions instead.
constexpr int kMaxGuarded = 16 * 1024;
std::atomic<int> pages_in_use{0};  // Relaxed: it is only a count.

/// MADV_GUARD_INSTALL, from Linux 6.13. It makes pages fault and needs no mapping.
constexpr int kInstallGuardRegion = 102;

/// With neither kind of guard, this much below the pages must stay zero. Reading it takes no
/// memory.
constexpr std::size_t kCanaryBytes = 1024;

/// The tops of the stacks are staggered, or they would all fall into the same few cache sets.
constexpr std::size_t kStaggerBytes = std::size_t{5} * 64;
constexpr std::size_t kStaggerSteps = 64;

/// Added to kStackBytes, for the stagger and for the frames that call a kernel and switch away from
/// it.
constexpr std::size_t kSpareBytes = kGuardBytes;
static_assert(kStaggerSteps * kStaggerBytes <= kSpareBytes / 2);

}  // namespace

GuardedPages::GuardedPages(std::size_t size_bytes) {
  const std::size_t total_bytes = size_bytes + (2 * kGuardBytes);
  void* const start = mmap(nullptr, total_bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (start == MAP_FAILED) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("cannot reserve {} bytes for a block's threads: {}; use smaller blocks",
                            total_bytes, std::generic_category().message(errno)));
  }
  madvise(start, total_bytes, MADV_NOHUGEPAGE);
  bytes_ = {static_cast<std::byte*>(start) + kGuardBytes, size_bytes};
  const bool may_split = pages_in_use.fetch_add(1, std::memory_order_relaxed) < kMaxGuarded;
  const auto guard = [&](void* first) {
    return (may_split && mprotect(first, kGuardBytes, PROT_NONE) == 0) ||
           madvise(first, kGuardBytes, kInstallGuardRegion) == 0;
  };
  is_guarded_ = guard(start);
  guard(bytes_.data() + size_bytes);
}

void GuardedPages::check_canary() const {
  static constexpr std::array<std::byte, kCanaryBytes> kZeros{};
  if (std::memcmp(bytes_.data() - kCanaryBytes, kZeros.data(), kCanaryBytes) != 0) {
    std::raise(SIGSEGV);  // As a guard would have. Another thread's stack may be damaged.
  }
}

GuardedPages::~GuardedPages() {
#ifdef __SANITIZE_ADDRESS__
  ASAN_UNPOISON_MEMORY_REGION(bytes_.data(), bytes_.size());  // Frames that never returned.
#endif
  munmap(bytes_.data() - kGuardBytes, bytes_.size() + (2 * kGuardBytes));
  pages_in_use.fetch_sub(1, std::memory_order_relaxed);
}

Fiber::Fiber() {
#ifdef __SANITIZE_THREAD__
  sanitizer_.state = __tsan_get_current_fiber();
#endif
}

Fiber::Fiber(Body body, std::size_t number) : body_(body) {
  const std::span<std::byte> stack = stack_.emplace(kStackBytes + kSpareBytes).bytes();
  const std::size_t used_bytes = stack.size() - (number % kStaggerSteps * kStaggerBytes);
  context_ = context::make_fcontext(stack.data() + used_bytes, used_bytes, start);
  sanitizer_.stack = stack.data();
  sanitizer_.stack_bytes = stack.size();
#ifdef __SANITIZE_THREAD__
  sanitizer_.state = __tsan_create_fiber(0);
#endif
}

Fiber::~Fiber() {
#ifdef __SANITIZE_THREAD__
  if (stack_) {
    __tsan_destroy_fiber(sanitizer_.state);
  }
#endif
}

void Fiber::start(context::transfer_t transfer) noexcept {
  Fiber& self = arrive(transfer);
  self.body_(self);
}

}  // namespace ringlane::cpu

// libringlane-clocks.so, which `ringlane exec --defer-waits` preloads. A program that reads a clock
// must see the time at which its waits would have ended.
#include <dlfcn.h>
#include <sys/time.h>

#include <atomic>
#include <ctime>

extern "C" void ringlane_preload_note_clock(const void* caller);

#define RINGLANE_READ_CLOCK(name, ...)                              \
  static std::atomic<void*> real;                                   \
  if (real.load(std::memory_order_relaxed) == nullptr) {            \
    real.store(dlsym(RTLD_NEXT, #name), std::memory_order_relaxed); \
  }                                                                 \
  ringlane_preload_note_clock(__builtin_return_address(0));         \
  return reinterpret_cast<decltype(&(name))>(real.load(std::memory_order_relaxed))(__VA_ARGS__)

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

int clock_gettime(clockid_t which, timespec* now) {
  RINGLANE_READ_CLOCK(clock_gettime, which, now);
}
int gettimeofday(timeval* now, void* zone) { RINGLANE_READ_CLOCK(gettimeofday, now, zone); }
int timespec_get(timespec* now, int base) { RINGLANE_READ_CLOCK(timespec_get, now, base); }
time_t time(time_t* now) { RINGLANE_READ_CLOCK(time, now); }
clock_t clock() { RINGLANE_READ_CLOCK(clock); }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop

// libringlane-interposer.so, which stands ahead of the C library and the driver. It is in every
// process under `ringlane exec`, so it needs no other library, and loads libringlane only once the
// driver is used.
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "interpose/entry_points.hpp"
#include "interpose/forwarding.hpp"

// The C library's part of destroying a thread_local object, for which C++ would need its own
// library. NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __cxa_thread_atexit_impl(void (*destroy)(void*), void* object, void* in_library);

namespace ringlane::interpose {
namespace {

constexpr const char* kDriver = "libcuda.so.1";

/// Threads may race to fill `cache`, as they all find the same.
template <class Function, class Find>
Function* cached(std::atomic<void*>& cache, Find find) {
  void* found = cache.load(std::memory_order_acquire);
  if (found == nullptr) {
    found = find();
    cache.store(found, std::memory_order_release);
  }
  return reinterpret_cast<Function*>(found);
}

auto* real_dlsym() {
  static std::atomic<void*> cache;
  return cached<void*(void*, const char*)>(cache,
                                           [] { return dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"); });
}

auto* real_dlopen() {
  static std::atomic<void*> cache;
  return cached<void*(const char*, int)>(cache,
                                         [] { return dlvsym(RTLD_NEXT, "dlopen", "GLIBC_2.34"); });
}

/// NVIDIA's profilers and its sanitizer each set one of these. The last makes every launch wait.
bool is_being_debugged() {
  return std::ranges::any_of(
      std::array{"CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
                 "NV_SANITIZER_INJECTION_PORT_BASE", "CUDA_LAUNCH_BLOCKING"},
      [](const char* name) {
        const char* value = std::getenv(name);
        return value != nullptr && *value != '\0' && std::strcmp(value, "0") != 0;
      });
}

std::atomic<void*> ringlane_library;

/// Null if the program is to be left alone.
void* load_ringlane() {
  static std::atomic<bool> is_refused;
  if (is_refused.load() || (std::getenv("RINGLANE_EXEC") != nullptr && is_being_debugged())) {
    return nullptr;
  }
  void* library = cached<void>(ringlane_library, [] { return dlopen(RINGLANE_SONAME, RTLD_NOW); });
  if (library == nullptr && !is_refused.exchange(true)) {
    std::fprintf(stderr, "ringlane: the program runs without it, as it cannot be loaded: %s\n",
                 dlerror());
  }
  return library;
}

template <class Function>
Function* find_in(void* library, const char* symbol) {
  return reinterpret_cast<Function*>(library != nullptr ? real_dlsym()(library, symbol) : nullptr);
}

/// Why ringlane is to step aside, until libringlane has been loaded and can do so.
std::atomic<const char*> cause_to_step_aside;

void step_aside_if_due() {
  auto* const step_aside = find_in<decltype(ringlane_interpose_step_aside)>(
      ringlane_library.load(), "ringlane_interpose_step_aside");
  if (const char* cause = step_aside != nullptr ? cause_to_step_aside.exchange(nullptr) : nullptr) {
    step_aside(cause);
  }
}

void* swap(const char* symbol, void* real) {
  auto* const interpose =
      find_in<decltype(ringlane_interpose)>(load_ringlane(), "ringlane_interpose");
  if (cause_to_step_aside.load() != nullptr) {
    step_aside_if_due();
  }
  return interpose != nullptr ? interpose(symbol, real) : real;
}

std::string_view file_of(const void* address) {
  Dl_info where{};
  return dladdr(address, &where) != 0 ? where.dli_fname : "";
}

/// Code at `caller` is about to get a way to the driver that leads past this library. Its calls
/// could then overtake work that is pending here. The driver's own parts do not use streams.
[[gnu::noinline]] void note_bypass(const void* caller, const char* cause) {
  const std::string_view file = file_of(caller);
  const auto is_in = [&](const char* name) { return file.find(name) != std::string_view::npos; };
  if (std::getenv("RINGLANE_EXEC") != nullptr && !is_in("libcuda.so") && !is_in("libnvidia-")) {
    cause_to_step_aside.store(cause);
    step_aside_if_due();
  }
}

// For programs that link to the driver, each of its calls is exported from here.

struct Export {
  const char* symbol;
  std::atomic<void*> target;
};

int receive_export(Export& call, const Arguments& arguments) {
  constexpr int kStubLibrary = 34;  // As the toolkit's stand-in for the driver says.
  void* target = cached<void>(call.target, [&]() -> void* {
    void* real = find_in<void>(dlopen(kDriver, RTLD_NOW), call.symbol);
    return real != nullptr ? swap(call.symbol, real) : nullptr;
  });
  return target != nullptr ? arguments.forward_to(target) : kStubLibrary;
}

// A profiler inside the program, such as PyTorch's, starts with this call of CUPTI.

constexpr const char* kStartTracing = "cuptiActivityEnable";
std::atomic<void*> real_start_tracing;

int start_tracing(int kind, const void* caller) {
  cause_to_step_aside.store("a profiler was started");
  step_aside_if_due();
  // The caller's CUPTI may be in no scope but its own.
  return cached<int(int)>(real_start_tracing, [&] {
    void* next = real_dlsym()(RTLD_NEXT, kStartTracing);
    return next != nullptr ? next
                           : find_in<void>(dlopen(file_of(caller).data(), RTLD_NOW | RTLD_NOLOAD),
                                           kStartTracing);
  })(kind);
}

bool may_be_swapped(const char* symbol) {
  return (std::strncmp(symbol, "cu", 2) == 0 && symbol[2] >= 'A' && symbol[2] <= 'Z') ||
         std::strcmp(symbol, kStartTracing) == 0;
}

struct Answer {
  void* function = nullptr;  // Null if the C library's own answer will do.
  bool is_absent = false;
};

[[gnu::noinline]] Answer find_swapped(void* handle, const char* symbol) {
  void* found = real_dlsym()(handle, symbol);
  const std::string_view file = file_of(found);
  if (found == nullptr) {
    return {};
  }
  if (file == file_of(&ringlane_library)) {
    // A program that looks for the driver among its libraries must not find ours in its place. The
    // driver may be in no scope but the caller's.
    return {found, real_dlsym()(RTLD_NEXT, symbol) == nullptr &&
                       find_in<void>(dlopen(kDriver, RTLD_NOW | RTLD_NOLOAD), symbol) == nullptr};
  }
  if (std::strcmp(symbol, kStartTracing) == 0) {
    real_start_tracing.store(found);
    return {reinterpret_cast<void*>(+[](int kind) { return start_tracing(kind, nullptr); })};
  }
  return {file.find("libcuda.so") != std::string_view::npos ? swap(symbol, found) : nullptr};
}

void note_exit(void* /*unused*/) {
  if (auto* const note = find_in<void()>(ringlane_library.load(), "ringlane_interpose_note_exit")) {
    note();
  }
}

[[gnu::constructor]] void attach() {
  if (std::getenv("RINGLANE_EXEC") != nullptr) {
    // This is the main thread, on which libringlane may never run.
    __cxa_thread_atexit_impl(note_exit, nullptr, &ringlane_library);
  } else if (auto* const call = find_in<void()>(dlopen(RINGLANE_SONAME, RTLD_NOW | RTLD_NOLOAD),
                                                "ringlane_interpose_attach")) {
    call();  // A program built with ringlane_add_kernels may make a queue before it calls CUDA.
  }
}

}  // namespace
}  // namespace ringlane::interpose

#pragma GCC visibility push(default)
extern "C" {

// The C library's dlsym and dlopen look at their caller's address to know where to search. So they
// are called last, and this file is always compiled with calls in that place as jumps.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
void* dlsym(void* handle, const char* symbol) {
  using namespace ringlane::interpose;
  if (handle == RTLD_NEXT && may_be_swapped(symbol)) {
    note_bypass(__builtin_return_address(0), "the driver was looked up with dlsym(RTLD_NEXT)");
  } else if (may_be_swapped(symbol)) {
    const Answer answer = find_swapped(handle, symbol);
    if (answer.is_absent) {
      return real_dlsym()(RTLD_DEFAULT, "a function of the CUDA driver");  // It sets dlerror().
    }
    if (answer.function != nullptr) {
      return answer.function;
    }
  }
  return real_dlsym()(handle, symbol);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
void* dlopen(const char* file, int flags) {
  using namespace ringlane::interpose;
  if ((flags & RTLD_DEEPBIND) != 0) {
    note_bypass(__builtin_return_address(0), "a library was opened with RTLD_DEEPBIND");
  }
  return real_dlopen()(file, flags);
}

// A library that is loaded late comes after the C library, so its linker sends its calls here.
[[gnu::alias("dlsym"), gnu::nonnull(2), gnu::nothrow]] void* __wrap_dlsym(void* handle,
                                                                          const char* symbol);

int cuptiActivityEnable(int kind) {
  return ringlane::interpose::start_tracing(kind, __builtin_return_address(0));
}

void ringlane_preload_note_clock(const void* caller) {
  using namespace ringlane::interpose;
  static std::atomic<void*> cache;
  if (void* library = ringlane_library.load(std::memory_order_acquire)) {
    cached<decltype(ringlane_interpose_note_clock)>(
        cache, [&] { return find_in<void>(library, "ringlane_interpose_note_clock"); })(caller);
  }
}

}  // extern "C"
#pragma GCC visibility pop

extern "C" [[gnu::used]] constinit const auto ringlane_export_receiver =
    ringlane::interpose::receiver<ringlane::interpose::Export,
                                  ringlane::interpose::receive_export>();

#define RINGLANE_EXPORT(name)                                                                \
  asm(".pushsection .rodata; 1: .asciz \"" #name                                             \
      "\"; .popsection\n"                                                                    \
      ".pushsection .data; .balign 8; 2: .quad 1b, 0; .popsection\n"                         \
      ".pushsection .text; .balign 16; .globl " #name "; .type " #name ", %function\n" #name \
      ":\n" RINGLANE_STUB("2b", "ringlane_export_receiver") ".popsection");
#include "driver_symbols.inc"

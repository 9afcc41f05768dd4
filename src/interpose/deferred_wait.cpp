#include "interpose/deferred_wait.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <cstring>

#include "interpose/process.hpp"
#include "interpose/waits.hpp"

namespace ringlane::interpose {
namespace {

/// It keeps the last answer, since dladdr goes through all of a library's symbols.
bool is_in_driver(const void* code) {
  thread_local const void* last_code = nullptr;
  thread_local bool last_answer = false;
  if (std::exchange(last_code, code) != code) {
    Dl_info where{};
    last_answer =
        dladdr(code, &where) != 0 && std::strstr(where.dli_fname, "libcuda.so") != nullptr;
  }
  return last_answer;
}

}  // namespace

DeferredWait::DeferredWait() : is_enabled_(std::getenv("RINGLANE_EXEC_DEFER_WAITS") != nullptr) {}

void DeferredWait::disable(std::string_view call) {
  if (is_enabled_.exchange(false)) {
    const std::string note = fmt::format(
        "--defer-waits is off from here on: after {}, the program could see the GPU's work without "
        "asking CUDA",
        call);
    fmt::print(stderr, "ringlane: {}\n", note);
    Process::get().report.add_note(note);
    complete();
  }
}

bool DeferredWait::try_begin(AppStream& stream) {
  if (!is_enabled() || stream.may_have_printed.load(std::memory_order_relaxed)) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  if (const AppStream* other = stream_.load();
      !is_enabled() || (other != nullptr && other != &stream)) {
    return false;
  }
  stream_.store(&stream);
  is_this_threads = true;
  return true;
}

CUresult DeferredWait::complete() {
  is_this_threads = false;
  if (stream_.load() == nullptr) {
    return CUDA_SUCCESS;
  }
  const std::scoped_lock lock(mutex_);
  AppStream* const stream = stream_.load();
  const CUresult result = stream != nullptr ? await(*stream) : CUDA_SUCCESS;
  stream_.store(nullptr);
  if (result != CUDA_SUCCESS && !has_failed_.exchange(true)) {
    fmt::print(stderr, "ringlane: a wait that --defer-waits let return has failed ({})\n",
               cuda::describe(result));
  }
  return result;
}

void DeferredWait::complete_for_clock(const void* caller) {
  if (!is_this_threads || cuda::NestedCalls::is_active()) {
    return;
  }
  // The driver may read a clock within a query, and hold its locks meanwhile.
  if (!is_in_driver(caller)) {
    const cuda::NestedCalls nested;
    if (Process& process = Process::get(); !process.is_forked()) {
      process.deferred_wait.complete();
    }
  }
}

}  // namespace ringlane::interpose

#include "linalg/openblas.hpp"

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <ringlane/error.hpp>
#include <string>
#include <type_traits>

#include "base/library.hpp"

namespace ringlane::linalg {
namespace {

template <class Function>
void load(Function*& function, const std::string& name) {
  static const SharedLibrary library(
      "libopenblas.so.0", "linear algebra on the CPU needs OpenBLAS; install libopenblas0");
  function = library.get<Function>(name.c_str());
}

struct ThreadSetting {
  ThreadSetting() {
    load(get, "openblas_get_num_threads");
    load(set, "openblas_set_num_threads");
  }

  int (*get)() = nullptr;
  void (*set)(int) = nullptr;
  std::mutex mutex;
  int holders = 0;
  int before = 0;
  bool exiting = false;
  std::condition_variable unheld;
};

ThreadSetting& thread_setting() {
  // OpenBLAS frees its buffers as the process exits, so the calls that are running must end first.
  static ThreadSetting* const setting = [] {
    auto* const made = new ThreadSetting;
    std::atexit([] {
      constexpr std::chrono::seconds kPatience{2};
      std::unique_lock lock(setting->mutex);
      setting->exiting = true;
      setting->unheld.wait_for(lock, kPatience, [] { return setting->holders == 0; });
    });
    return made;
  }();
  return *setting;
}

}  // namespace

template <class T>
const Blas<T>& blas() {
  static const Blas<T> routines = [] {
    const std::string prefix = std::is_same_v<T, float> ? "s" : "d";
    Blas<T> result{};
    load(result.potrf, prefix + "potrf_");
    load(result.trsm, prefix + "trsm_");
    load(result.trsv, prefix + "trsv_");
    load(result.syrk, prefix + "syrk_");
    load(result.gemm, prefix + "gemm_");
    return result;
  }();
  return routines;
}

template const Blas<float>& blas();
template const Blas<double>& blas();

BlasThreads::BlasThreads(int count) {
  ThreadSetting& setting = thread_setting();
  const std::scoped_lock lock(setting.mutex);
  if (setting.exiting) {
    throw Error(ErrorCode::cancelled, "the process is exiting");
  }
  if (setting.holders++ == 0) {
    setting.before = setting.get();
    setting.set(count);
  }
}

BlasThreads::~BlasThreads() {
  ThreadSetting& setting = thread_setting();
  const std::scoped_lock lock(setting.mutex);
  if (--setting.holders == 0) {
    setting.set(setting.before);
    setting.unheld.notify_all();
  }
}

}  // namespace ringlane::linalg

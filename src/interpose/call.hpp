// A call of the driver, as the application makes it.
#pragma once

#include <atomic>
#include <span>
#include <string>
#include <type_traits>

#include "backends/cuda/driver.hpp"
#include "base/integers.hpp"
#include "interpose/forwarding.hpp"

namespace ringlane::interpose {

using detail::u32;
using detail::u64;
using detail::u8;

class AppStream;
class Invocation;
using Handler = CUresult (*)(const Invocation&);

/// One function of the driver that the application has looked up. Never destroyed.
struct DriverCall {
  std::string name;  ///< Without its version, as "cuMemAlloc".
  void* real = nullptr;
  Handler handler = nullptr;
  bool is_per_thread = false;  ///< A null stream means the calling thread's own.
  bool blocks = false;         ///< It waits for the default stream's work.
  bool may_launch = false;
  /// It neither adds to a stream nor depends on what is in one.
  bool leaves_streams_alone = false;
  /// How often it has found launches pending or a run open.
  std::atomic<u64> interruptions{0};
};

class Invocation {
 public:
  Invocation(DriverCall& driver_call, const Arguments& arguments)
      : call(driver_call), arguments_(arguments) {}

  template <class T>
  [[nodiscard]] T at(std::size_t index) const {
    if constexpr (std::is_pointer_v<T>) {
      return std::bit_cast<T>(arguments_.words[index]);
    } else {
      return static_cast<T>(arguments_.words[index]);
    }
  }

  /// Only calls the driver.
  [[nodiscard]] CUresult forward() const {
    return static_cast<CUresult>(arguments_.forward_to(call.real));
  }

  /// Calls the driver, behind all the work that we hold. If the call is known to concern only one
  /// stream, that work is the stream's and that of the streams which CUDA orders with it.
  [[nodiscard]] CUresult pass(AppStream* stream = nullptr) const;

  DriverCall& call;

 private:
  const Arguments& arguments_;
};

/// The Handler for a function that takes the Invocation, and then the call's first arguments.
template <auto kFunction>
CUresult handle(const Invocation& invocation) {
  return [&]<class... Parameters>(CUresult (*)(const Invocation&, Parameters...)) {
    return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      return kFunction(invocation, invocation.at<Parameters>(kIndex)...);
    }(std::index_sequence_for<Parameters...>{});
  }(kFunction);
}

/// Which calls a Handler is for.
struct Hook {
  /// With a `version`, the symbol of exactly that call, as of that release of CUDA. Without, the
  /// start of the names of any number of calls, in any version.
  std::string_view name;
  int version;
  Handler handler;
};

std::span<const Hook> launch_hooks();
std::span<const Hook> copy_hooks();
std::span<const Hook> wait_hooks();
std::span<const Hook> lifetime_hooks();

/// Every call that has been looked up and is not a pure query.
std::span<const DriverCall> known_calls();

}  // namespace ringlane::interpose

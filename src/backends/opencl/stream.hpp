#pragma once

#include <atomic>
#include <optional>

#include "backends/opencl/staging.hpp"
#include "runtime/stream.hpp"

namespace ringlane::opencl {

/// The first error that a stream met. All that can be foreseen is refused at submission, so what is
/// left, a kernel's fault or a driver out of resources, ends the device.
class Fault {
 public:
  void set(const std::string& cause);
  [[nodiscard]] bool happened() const { return happened_.load(); }
  /// Nothing until every stream has stopped, since the runtime then lets go of what they use.
  [[nodiscard]] std::optional<std::string> cause() const {
    return happened() && working_.load() == 0 ? std::optional(cause_) : std::nullopt;
  }

  /// A stream's thread calls these around its work, and does none if the first returns false. All
  /// is sequential: either the thread sees the fault, or cause() sees the thread.
  bool start_work() {
    ++working_;
    return !happened();
  }
  void end_work() { --working_; }
  [[nodiscard]] bool is_any_working() const { return working_.load() != 0; }

 private:
  std::once_flag once_;
  std::string cause_;
  std::atomic<bool> happened_{false};  // Set once, after cause_.
  std::atomic<unsigned> working_{0};
};

/// What the streams of one device share. It outlives them.
struct Facilities {
  std::shared_ptr<const Context> context;
  AddressSpace memory{*context};
  Staging staging{context};
  Fault fault{};
};

/// A command queue, and a thread that feeds it and tells `observer` what has ended.
std::unique_ptr<detail::Stream> make_stream(Facilities& device,
                                            const detail::StreamOptions& options,
                                            detail::StreamObserver& observer);

}  // namespace ringlane::opencl

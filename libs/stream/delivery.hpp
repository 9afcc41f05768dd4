#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "stream/publisher.hpp"
#include "stream/replies.hpp"
#include "stream/sinks/outputs.hpp"
#include "stream/warnings.hpp"

namespace ringlane::stream::detail {

/// Gives the results of the pages whose stages have ended to the callback and the sinks, and counts
/// them. Its thread is on no page's path to its stages.
class Delivery {
 public:
  /// They must outlive it.
  struct Parts {
    const Options& options;
    Publisher& publisher;
    PageMemory& memory;
    Outputs& outputs;
    std::optional<Replier>& replier;
    Warnings& warnings;
    bool is_external;  ///< The pages lie in the ring of another process or a board.
  };

  explicit Delivery(const Parts& parts) : parts_(parts) {}

  /// Returns once the input has ended and every page is delivered, or as soon as it is `abandoned`.
  void run(const std::function<bool()>& input_has_ended, const std::atomic<bool>& abandoned);

  /// Of the pages delivered so far. Any thread may call it.
  [[nodiscard]] Statistics totals() const;

 private:
  bool try_deliver(std::uint32_t slot);
  void deliver(std::size_t slot);

  const Parts parts_;
  alignas(64) mutable std::mutex mutex_;
  Statistics totals_;
};

}  // namespace ringlane::stream::detail

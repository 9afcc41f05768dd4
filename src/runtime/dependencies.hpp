// The dependency tracker: whether an operation can start. It calls no driver and has no thread.
//
// A dependency is waited for in one of two ways. If it is in a stream of the same GPU, and the
// operation is about to be too, then one stream waits for the other. Otherwise the host holds the
// operation, which subscribes to one thing at a time and is examined again when that changes.
#pragma once

#include "runtime/operation.hpp"

namespace ringlane::detail {

/// What the stream that will take the operation can wait for by itself.
struct StreamAbility {
  const Timeline* own = nullptr;        ///< Tasks of this stream, by its order.
  const DeviceState* device = nullptr;  ///< Tasks in any stream of this device.
};

struct Verdict {
  enum class Kind : u8 { ready, failed, awaits_timeline, awaits_signal };

  Kind kind = Kind::ready;
  std::exception_ptr error{};
  /// The timeline that the operation has subscribed to. Someone must see to it that it is woken.
  Timepoint point{};
};

/// Goes on from where the last call stopped, so all calls together take linear time. When the
/// operation is ready, Operation::stream_waits has the dependencies that are left to its stream.
Verdict examine(const OperationPtr& operation, StreamAbility ability);

/// Makes the operation follow the earlier ones that wrote or read what it is marked to.
void add_dataflow_dependencies(Operation& operation);

}  // namespace ringlane::detail

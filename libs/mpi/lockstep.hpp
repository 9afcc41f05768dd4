// How a rank computes and talks at once, and stays in step with the others when its own work fails.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <exception>
#include <functional>
#include <ringlane/linalg/blocks.hpp>
#include <ringlane/mpi/job.hpp>
#include <vector>

namespace ringlane::mpi::detail {

constexpr std::size_t bytes_in(linalg::Scalar scalar) {
  return scalar == linalg::Scalar::float32 ? sizeof(float) : sizeof(double);
}

/// Room for a row-major matrix that both the device and MPI work on. Unless the device's memory is
/// the host's, it has a pinned twin: not every CUDA-aware MPI takes a GPU's in MPI_Ibcast.
/// Sizes count elements.
class Panel {
 public:
  Panel() = default;
  Panel(const Device& device, linalg::Scalar scalar, std::int64_t size);

  [[nodiscard]] linalg::Scalar scalar() const { return scalar_; }
  /// What tasks are given.
  [[nodiscard]] linalg::Block block(std::int64_t rows, std::int64_t columns) const {
    return {.buffer = on_device_, .scalar = scalar_, .rows = rows, .columns = columns};
  }
  void clear(const Queue& queue, std::int64_t size) const;

  /// What MPI is given.
  [[nodiscard]] Buffer outer(std::int64_t first, std::int64_t size) const;
  [[nodiscard]] void* address(std::int64_t first = 0) const;

  /// These copy the first entries to the twin, or from it, and block.
  void fetch(std::int64_t size) const;
  void deliver(std::int64_t size) const;

 private:
  linalg::Scalar scalar_ = linalg::Scalar::float64;
  Buffer on_device_;
  Buffer outer_;
  std::byte* address_ = nullptr;
  bool staged_ = false;
};

/// One rank's side of a collective algorithm. Once its own work has failed it does no more, but
/// still passes messages, until least() or finish() throws a SharedError on every rank.
class Lockstep {
 public:
  Lockstep(Job job, const Device& device, linalg::Scalar scalar);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] const Queue& queue() const { return queue_; }
  [[nodiscard]] const linalg::Blocks& blocks() const { return blocks_; }

  /// Does work of this rank's own, which makes no call of MPI.
  void attempt(const std::function<void()>& work);

  /// Starts to broadcast part of a panel's outer side, which no task may be using.
  void start_broadcast(const Panel& panel, std::int64_t first, std::int64_t size, int root,
                       MPI_Comm ranks);
  /// Drives MPI until all that was started has ended. Tasks run meanwhile.
  void complete();

  /// Once the queue has drained, gives the root's first entries to all the ranks' devices.
  void broadcast(const Panel& panel, std::int64_t size, int root, MPI_Comm ranks);
  /// Once the queue has drained, leaves the sum of the ranks' panels on the root's outer side.
  void add_up(const Panel& panel, std::int64_t size, int root, MPI_Comm ranks);

  /// Collective. Completes all that was started, and returns the least `value`.
  int least(int value = 0);
  /// Collective. Waits for the queue. Afterwards this may be used again, even if it throws.
  void finish();

 private:
  Job job_;
  Device device_;
  linalg::Blocks blocks_;
  Queue queue_;
  std::exception_ptr failure_;
  std::vector<MPI_Request> requests_;
};

}  // namespace ringlane::mpi::detail

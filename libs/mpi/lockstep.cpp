#include "mpi/lockstep.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>
#include <utility>

#include "mpi/calls.hpp"

namespace ringlane::mpi::detail {
namespace {

/// Most MPIs move data only inside their calls. On a CPU each call interrupts a worker.
constexpr std::chrono::microseconds kPollBesideWorkers{200};

/// A long message goes in pieces, which follow each other down a tree, and all move at each poll.
std::int64_t piece_size(std::int64_t size) {
  constexpr std::int64_t kPieces = 32;
  constexpr std::int64_t kLeast = 1 << 15;
  constexpr std::int64_t kMost = 1 << 27;  // Its bytes fit an int.
  return std::clamp((size + kPieces - 1) / kPieces, kLeast, kMost);
}

MPI_Datatype datatype_of(const Panel& panel) {
  return panel.scalar() == linalg::Scalar::float32 ? MPI_FLOAT : MPI_DOUBLE;
}

bool is_alone_in(MPI_Comm ranks) {
  int size = 0;
  MPI_Comm_size(ranks, &size);
  return size == 1;
}

int rank_in(MPI_Comm ranks) {
  int rank = 0;
  MPI_Comm_rank(ranks, &rank);
  return rank;
}

}  // namespace

Panel::Panel(const Device& device, linalg::Scalar scalar, std::int64_t size)
    : scalar_(scalar), on_device_(device.allocate(std::max(size, 1L) * bytes_in(scalar))) {
  staged_ = !device.capabilities().host_memory;
  outer_ = staged_ ? device.allocate(on_device_.size_bytes(), Memory::host) : on_device_;
  address_ = outer_.host_span<std::byte>().data();
}

void Panel::clear(const Queue& queue, std::int64_t size) const {
  if (size > 0) {
    queue.fill(on_device_.view(0, size * bytes_in(scalar_)), std::uint32_t{0});
  }
}

Buffer Panel::outer(std::int64_t first, std::int64_t size) const {
  return outer_.view(first * bytes_in(scalar_), size * bytes_in(scalar_));
}

void* Panel::address(std::int64_t first) const { return address_ + first * bytes_in(scalar_); }

void Panel::fetch(std::int64_t size) const {
  if (staged_) {
    outer_.copy_from(on_device_.view(0, size * bytes_in(scalar_)));
  }
}

void Panel::deliver(std::int64_t size) const {
  if (staged_) {
    on_device_.copy_from(outer(0, size));
  }
}

Lockstep::Lockstep(Job job, const Device& device, linalg::Scalar scalar)
    : job_(std::move(job)),
      device_(device),
      blocks_(device, scalar),
      queue_(device.make_queue({.name = "blocks", .non_blocking = true})) {}

void Lockstep::attempt(const std::function<void()>& work) {
  try {
    if (!failure_) {
      work();
    }
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

void Lockstep::start_broadcast(const Panel& panel, std::int64_t first, std::int64_t size, int root,
                               MPI_Comm ranks) {
  const std::int64_t piece = piece_size(size);
  for (std::int64_t done = 0; done < size && !is_alone_in(ranks); done += piece) {
    check(MPI_Ibcast(panel.address(first + done), static_cast<int>(std::min(piece, size - done)),
                     datatype_of(panel), root, ranks, &requests_.emplace_back(MPI_REQUEST_NULL)),
          "broadcast a panel");
  }
}

void Lockstep::complete() {
  while (true) {
    int ended = 0;
    check(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &ended,
                      MPI_STATUSES_IGNORE),
          "exchange panels");
    if (ended != 0) {
      requests_.clear();
      return;
    }
    if (device_.capabilities().host_memory && !queue_.idle()) {
      std::this_thread::sleep_for(kPollBesideWorkers);
    } else {
      std::this_thread::yield();
    }
  }
}

void Lockstep::broadcast(const Panel& panel, std::int64_t size, int root, MPI_Comm ranks) {
  if (size == 0 || is_alone_in(ranks)) {
    return;
  }
  const bool sends = rank_in(ranks) == root;
  attempt([&] {
    queue_.wait();
    panel.fetch(sends ? size : 0);
  });
  start_broadcast(panel, 0, size, root, ranks);
  complete();
  attempt([&] { panel.deliver(sends ? 0 : size); });
}

void Lockstep::add_up(const Panel& panel, std::int64_t size, int root, MPI_Comm ranks) {
  attempt([&] {
    queue_.wait();
    panel.fetch(size);
  });
  const bool receives = rank_in(ranks) == root;
  const std::int64_t piece = piece_size(size);
  for (std::int64_t done = 0; done < size && !is_alone_in(ranks); done += piece) {
    void* const own = panel.address(done);
    check(MPI_Ireduce(receives ? MPI_IN_PLACE : own, receives ? own : nullptr,
                      static_cast<int>(std::min(piece, size - done)), datatype_of(panel), MPI_SUM,
                      root, ranks, &requests_.emplace_back(MPI_REQUEST_NULL)),
          "add up panels");
  }
  complete();
}

int Lockstep::least(int value) {
  const std::array own{value, failure_ ? 0 : 1};
  std::array all = own;
  check(MPI_Iallreduce(own.data(), all.data(), 2, MPI_INT, MPI_MIN, job_.communicator(),
                       &requests_.emplace_back(MPI_REQUEST_NULL)),
        "agree with the other ranks");
  complete();
  if (all[1] == 0) {
    finish();
  }
  return all[0];
}

void Lockstep::finish() {
  const std::exception_ptr earlier = std::exchange(failure_, nullptr);
  job_.together([&] {
    queue_.wait();
    if (earlier) {
      std::rethrow_exception(earlier);
    }
  });
}

}  // namespace ringlane::mpi::detail

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <optional>
#include <ringlane/error.hpp>
#include <ringlane/mpi/job.hpp>
#include <vector>

#include "mpi/calls.hpp"

namespace ringlane::mpi {
namespace {

MPI_Comm usable(MPI_Comm communicator) {
  int initialised = 0;
  int finalised = 0;
  int threads = MPI_THREAD_SINGLE;
  MPI_Initialized(&initialised);
  MPI_Finalized(&finalised);
  if (initialised != 0 && finalised == 0) {
    MPI_Query_thread(&threads);
  }
  if (threads < MPI_THREAD_FUNNELED) {
    throw Error(ErrorCode::invalid_argument,
                "a Job needs MPI to be running, with threads allowed: first call MPI_Init_thread "
                "with MPI_THREAD_FUNNELED or more");
  }
  if (communicator == MPI_COMM_NULL) {
    throw Error(ErrorCode::invalid_argument, "a Job needs a communicator, not MPI_COMM_NULL");
  }
  return communicator;
}

/// The cores that this rank may use, divided by the ranks that may use any of them.
std::uint32_t own_cores(const detail::Communicator& node) {
  cpu_set_t mine{};
  sched_getaffinity(0, sizeof mine, &mine);
  std::vector<cpu_set_t> all(static_cast<std::size_t>(node.size()));
  detail::check(
      MPI_Allgather(&mine, sizeof mine, MPI_BYTE, all.data(), sizeof mine, MPI_BYTE, node.get()),
      "compare the ranks' cores");
  const auto sharers = std::ranges::count_if(all, [&mine](cpu_set_t other) {
    CPU_AND(&other, &other, &mine);
    return CPU_COUNT(&other) > 0;
  });
  return static_cast<std::uint32_t>(std::max(1L, CPU_COUNT(&mine) / std::max(1L, sharers)));
}

std::optional<Error> outcome_of(const std::function<void()>& step) {
  try {
    step();
    return std::nullopt;
  } catch (...) {
    return detail::error_of(std::current_exception());
  }
}

/// As Device::open reads it.
std::string canonical(std::string_view given) {
  std::string id;
  for (const unsigned char letter : given) {
    if (std::isspace(letter) == 0) {
      id += static_cast<char>(std::tolower(letter));
    }
  }
  return id == "cpu:0" ? "cpu" : id;
}

Error broadcast(const std::optional<Error>& error, int root, MPI_Comm communicator) {
  std::string message = error ? error->what() : "";
  std::array header{error ? static_cast<int>(error->code()) : 0, static_cast<int>(message.size())};
  detail::check(MPI_Bcast(header.data(), 2, MPI_INT, root, communicator), "pass on an error");
  message.resize(static_cast<std::size_t>(header[1]));
  detail::check(MPI_Bcast(message.data(), header[1], MPI_CHAR, root, communicator),
                "pass on an error");
  return {static_cast<ErrorCode>(header[0]), message};
}

int least(int value, MPI_Comm communicator) {
  detail::check(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MIN, communicator),
                "agree with the other ranks");
  return value;
}

}  // namespace

struct Job::State {
  explicit State(MPI_Comm communicator)
      : all(detail::Communicator::duplicate(communicator)),
        node(detail::Communicator::node(all.get())),
        cores(own_cores(node)) {}

  detail::Communicator all;
  detail::Communicator node;
  std::uint32_t cores;
};

Job::Job(MPI_Comm communicator) : state_(std::make_shared<State>(usable(communicator))) {}

int Job::rank() const { return state_->all.rank(); }
int Job::size() const { return state_->all.size(); }
int Job::node_rank() const { return state_->node.rank(); }
int Job::node_size() const { return state_->node.size(); }
MPI_Comm Job::communicator() const { return state_->all.get(); }

std::string Job::device_id(std::string_view wanted) const {
  if (const char* preferred = std::getenv("RINGLANE_DEVICE"); wanted.empty() && preferred) {
    wanted = preferred;
  }
  std::string id = canonical(wanted);
  if (!id.empty() && id != "cuda" && id != "opencl") {
    return id;
  }
  std::vector<DeviceInfo> devices = Device::list();
  const std::string backend = id.empty() ? devices.front().backend : id;
  std::erase_if(devices, [&backend](const DeviceInfo& info) { return info.backend != backend; });
  // With none, opening it says why.
  return devices.empty() ? backend
                         : devices[static_cast<std::size_t>(node_rank()) % devices.size()].id;
}

DeviceOptions Job::share(std::string_view device_id, DeviceOptions options) const {
  constexpr std::uint32_t kMostWorkers = 63;
  if (options.workers == 0 && device_id == "cpu") {
    options.workers = std::min(state_->cores, kMostWorkers);
  }
  return options;
}

Device Job::open_device(std::string_view wanted, const DeviceOptions& options) const {
  Device device;
  together([&] {
    const std::string id = device_id(wanted);
    device = Device::open(id, share(id, options));
  });
  return device;
}

void Job::together(const std::function<void()>& step) const {
  const std::optional<Error> own = outcome_of(step);
  const int culprit = least(own ? rank() : size(), communicator());
  if (culprit == size()) {
    return;
  }
  const Error first = broadcast(own, culprit, communicator());
  const bool alike =
      least(own && std::string_view(own->what()) == first.what() ? 1 : 0, communicator()) == 1;
  throw SharedError(first.code(),
                    alike ? first.what() : fmt::format("rank {}: {}", culprit, first.what()));
}

}  // namespace ringlane::mpi

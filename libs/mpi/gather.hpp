// Small things that every rank learns from every other. Each call is collective.
#pragma once

#include <mpi.h>

#include <numeric>
#include <ringlane/mpi/job.hpp>
#include <string>
#include <type_traits>
#include <vector>

#include "mpi/calls.hpp"

namespace ringlane::mpi::detail {

/// Each rank's, by rank.
template <class T>
  requires std::is_trivially_copyable_v<T>
std::vector<T> from_all(const Job& job, const T& own) {
  std::vector<T> all(job.size());
  check(MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE,
                      job.communicator()),
        "exchange messages with the other ranks");
  return all;
}

inline std::vector<std::string> from_all(const Job& job, const std::string& own) {
  const std::vector<int> sizes = from_all(job, static_cast<int>(own.size()));
  std::vector<int> starts(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  std::string text(starts.back() + sizes.back(), '\0');
  check(MPI_Allgatherv(own.data(), sizes[job.rank()], MPI_CHAR, text.data(), sizes.data(),
                       starts.data(), MPI_CHAR, job.communicator()),
        "exchange messages with the other ranks");
  std::vector<std::string> all(sizes.size());
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    all[rank] = text.substr(starts[rank], sizes[rank]);
  }
  return all;
}

}  // namespace ringlane::mpi::detail

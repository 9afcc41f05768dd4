// Waiting for the ranks' pipelines, and adding up their statistics.
#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <ringlane/mpi/stream.hpp>
#include <thread>

#include "mpi/calls.hpp"

namespace ringlane::mpi {
namespace {

using stream::Statistics;

// How soon a pipeline's rank learns of another's failure.
constexpr std::chrono::milliseconds kPollInterval{20};
// MPI's own waits spin, which would take a core from the ranks that still work.
constexpr std::chrono::milliseconds kIdleInterval{1};

constexpr std::array kCounts{&Statistics::offered,        &Statistics::completed,
                             &Statistics::missing,        &Statistics::pages,
                             &Statistics::bytes,          &Statistics::incomplete_pages,
                             &Statistics::rejected_pages, &Statistics::ring_pages,
                             &Statistics::pending_pages,  &Statistics::missed_deadlines};
constexpr std::array kHistograms{&Statistics::latency, &Statistics::reply_latency};

/// The histograms' maxima, and then all that adds up.
std::vector<std::uint64_t> to_words(const Statistics& statistics) {
  std::vector<std::uint64_t> words(kHistograms.size());
  std::ranges::transform(kHistograms, words.begin(),
                         [&](auto histogram) { return (statistics.*histogram).max().count(); });
  for (const auto count : kCounts) {
    words.push_back(statistics.*count);
  }
  words.push_back(statistics.uncounted_losses ? 1 : 0);
  words.insert(words.end(), statistics.drops.begin(), statistics.drops.end());
  for (const auto histogram : kHistograms) {
    const std::span<const std::uint64_t> buckets = (statistics.*histogram).buckets();
    words.insert(words.end(), buckets.begin(), buckets.end());
  }
  return words;
}

Statistics from_words(const std::uint64_t* words) {
  Statistics statistics;
  const std::uint64_t* next = words + kHistograms.size();
  for (const auto count : kCounts) {
    statistics.*count = *next++;
  }
  statistics.uncounted_losses = *next++ != 0;
  for (std::uint64_t& drops : statistics.drops) {
    drops = *next++;
  }
  for (const auto histogram : kHistograms) {
    const std::size_t buckets = (statistics.*histogram).buckets().size();
    statistics.*histogram = {{next, buckets}, std::chrono::nanoseconds(*words++)};
    next += buckets;
  }
  return statistics;
}

}  // namespace

stream::Share share_of(const Job& job) {
  return {static_cast<std::size_t>(job.rank()), static_cast<std::size_t>(job.size())};
}

void watch(const Job& job, const std::function<Progress(bool ending)>& poll) {
  constexpr unsigned kBusy = 1;
  constexpr unsigned kEnding = 2;
  constexpr unsigned kFailed = 4;
  Progress own;
  std::exception_ptr failure;
  // Each round tells every rank what any has said. They all leave after the same one.
  for (unsigned said = kBusy; (said & (kBusy | kFailed)) == kBusy;) {
    const bool ending = (said & kEnding) != 0;
    said = (own.done ? 0 : kBusy) | (own.ending || ending ? kEnding : 0) | (failure ? kFailed : 0);
    MPI_Request round = MPI_REQUEST_NULL;
    detail::check(
        MPI_Iallreduce(MPI_IN_PLACE, &said, 1, MPI_UNSIGNED, MPI_BOR, job.communicator(), &round),
        "ask after the other ranks");
    for (int ended = 0; ended == 0;) {
      try {
        if (own.done || failure) {
          std::this_thread::sleep_for(kIdleInterval);
        } else {
          own = poll(ending);
        }
      } catch (...) {
        failure = std::current_exception();
      }
      detail::check(MPI_Test(&round, &ended, MPI_STATUS_IGNORE), "learn the other ranks' state");
    }
  }
  job.together([&] {
    if (failure) {
      std::rethrow_exception(failure);
    }
  });
}

void wait(const Job& job, const stream::Pipeline& pipeline) {
  try {
    watch(job, [&](bool /*ending*/) { return Progress{.done = pipeline.wait(kPollInterval)}; });
  } catch (const Error&) {
    pipeline.stop();
    throw;
  }
}

Statistics totals(const Job& job, const Statistics& own) {
  std::vector<std::uint64_t> words = to_words(own);
  const auto reduce = [&](std::span<std::uint64_t> part, MPI_Op operation) {
    detail::check(MPI_Allreduce(MPI_IN_PLACE, part.data(), static_cast<int>(part.size()),
                                MPI_UINT64_T, operation, job.communicator()),
                  "add up the ranks' statistics");
  };
  reduce(std::span{words}.first(kHistograms.size()), MPI_MAX);
  reduce(std::span{words}.subspan(kHistograms.size()), MPI_SUM);
  return from_words(words.data());
}

std::vector<Statistics> gather(const Job& job, const Statistics& own) {
  const std::vector<std::uint64_t> words = to_words(own);
  const auto count = static_cast<int>(words.size());
  std::vector<std::uint64_t> all(job.rank() == 0 ? words.size() * job.size() : 0);
  detail::check(MPI_Gather(words.data(), count, MPI_UINT64_T, all.data(), count, MPI_UINT64_T, 0,
                           job.communicator()),
                "gather the ranks' statistics");
  std::vector<Statistics> ranks;
  for (std::size_t at = 0; at < all.size(); at += words.size()) {
    ranks.push_back(from_words(&all[at]));
  }
  return ranks;
}

}  // namespace ringlane::mpi

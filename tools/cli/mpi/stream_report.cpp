// From each rank's report to the job's.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "cli/mpi/stream.hpp"
#include "mpi/gather.hpp"

namespace ringlane::cli {
namespace {

using mpi::detail::from_all;

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::vector<RankReport> gather_ranks(const mpi::Job& job, const StreamReport& own) {
  const std::vector<stream::Statistics> totals = mpi::gather(job, own.totals);
  const std::vector<std::string> hosts = from_all(job, host_name());
  const std::vector<std::string> devices = from_all(job, own.device.info().id);
  const auto times = from_all(job, own.elapsed);
  const auto sums = from_all(job, own.byte_sum());
  std::vector<RankReport> ranks(totals.size());
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    ranks[rank] = {hosts[rank], devices[rank], totals[rank], times[rank], sums[rank]};
  }
  return ranks;
}

/// Rank after rank.
std::vector<stream::InputReport> gather_inputs(const mpi::Job& job,
                                               const std::vector<stream::InputReport>& own) {
  std::vector<stream::InputReport> inputs(own.size() * job.size());
  for (std::size_t input = 0; input < own.size(); ++input) {
    const auto gather = [&](auto member) {
      for (std::size_t rank = 0; const auto& value : from_all(job, own[input].*member)) {
        inputs[own.size() * rank++ + input].*member = value;
      }
    };
    gather(&stream::InputReport::name);
    gather(&stream::InputReport::listening);
    gather(&stream::InputReport::socket_buffer_bytes);
    gather(&stream::InputReport::counter);
  }
  return inputs;
}

}  // namespace

StreamReport merge_reports(const mpi::Job& job, const StreamReport& own, const Division& division) {
  StreamReport all = own;
  all.totals = mpi::totals(job, own.totals);
  all.elapsed = std::ranges::max(from_all(job, own.elapsed));
  all.ranks = gather_ranks(job, own);
  all.inputs = gather_inputs(job, own.inputs);
  if (division.shares_files) {
    // The last share has followed the counters.
    all.inputs.erase(all.inputs.begin(), all.inputs.end() - std::ssize(own.inputs));
  }
  const std::vector<std::uint64_t> pages = from_all(job, own.totals.pages);
  const auto busiest = std::ranges::max_element(pages) - pages.begin();
  for (StageReport& stage : all.stages) {
    stage.launch.path = from_all(job, stage.launch.path)[busiest];
    const std::vector<std::uint64_t> sums = from_all(job, stage.byte_sum.value_or(0));
    if (stage.byte_sum) {
      stage.byte_sum = std::accumulate(sums.begin(), sums.end(), std::uint64_t{0});
    }
  }
  return all;
}

}  // namespace ringlane::cli

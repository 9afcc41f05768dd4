// From the options that all ranks were given, to each one's own.
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "cli/mpi/commands.hpp"
#include "cli/mpi/stream.hpp"
#include "cli/parse.hpp"
#include "cli/stream/inputs.hpp"
#include "mpi/gather.hpp"

namespace ringlane::cli {
namespace {

using mpi::detail::from_all;

bool is_socket(const std::string& source) {
  return has_scheme(source, "udp://") || has_scheme(source, "zmq+tcp://");
}

bool is_recording(const std::string& source) {
  return has_scheme(source, "file:") || has_scheme(source, "pcap:");
}

/// Port P becomes P + rank. Port 0 stays, and so does an address that opening will refuse.
std::string with_own_port(const Given& option, const mpi::Job& job) {
  const std::string& source = option.value;
  const std::size_t start = source.find_last_of(":/") + 1;
  const std::string digits = source.substr(start);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string::npos) {
    return source;
  }
  const std::uint64_t port = parse_unsigned(option.name + " " + source, digits, 0, UINT16_MAX);
  if (port != 0 && port + job.size() - 1 > UINT16_MAX) {
    refuse(option.name + " " + source,
           fmt::format("{} ranks need a port each, and they go up to 65535", job.size()));
  }
  return source.substr(0, start) + std::to_string(port == 0 ? 0 : port + job.rank());
}

/// Whether it names something of which a machine has one, and which serves one process.
bool is_exclusive(const Given& given) {
  const auto is = [&](std::string_view name, std::string_view scheme) {
    return given.name == name && has_scheme(given.value, scheme);
  };
  return is("--source", "shm:") || is("--source", "pci:") || is("--reply", "word:") ||
         is("--out", "shm:") || given.name == "--ring-file";
}

}  // namespace

Division divide_options(const mpi::Job& job, std::vector<Given>& given) {
  std::string words;
  for (const Given& option : given) {
    words += option.name + '\0' + option.value + '\0';
  }
  const bool alike = from_all(job, words).front() == words;
  std::size_t sources = 0;
  std::size_t shared_sources = 0;
  std::size_t outputs = 0;
  std::size_t own_outputs = 0;
  job.together([&] {
    if (!alike) {
      refuse("--mpi", "the options differ from rank 0's; give all the same, and use {rank}");
    }
    for (Given& option : given) {
      const bool own = for_rank(option.value, job) != option.value;
      if (!own && is_exclusive(option) && job.node_size() > 1) {
        refuse(option.name + " " + option.value,
               "the ranks of a machine need one each: put {rank} in the name");
      }
      option.value = for_rank(option.value, job);
      if (option.name == "--out" && stream::is_forwarder(option.value)) {
        option.value = !own && is_socket(option.value) ? with_own_port(option, job) : option.value;
        ++outputs;
        ++own_outputs;
      } else if (option.name == "--out" || option.name == "--index") {
        ++outputs;
        own_outputs += own ? 1 : 0;
      } else if (option.name == "--source") {
        ++sources;
        shared_sources += !own && is_recording(option.value) ? 1 : 0;
        if (!own && is_socket(option.value)) {
          option.value = with_own_port(option, job);
        }
      }
    }
    if (job.size() > 1 && shared_sources != 0 && shared_sources != sources) {
      refuse("--source",
             "ranks either share files or have sources of their own: put {rank} in each file's "
             "name, or leave out the other sources");
    }
    if (own_outputs != 0 && own_outputs != outputs) {
      refuse("--index",
             "put {rank} in its name if, and only if, each rank has an --out of its own");
    }
  });
  return {.shares_files = shared_sources != 0, .joins_output = own_outputs == 0};
}

void check_apart(const mpi::Job& job, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    const std::vector<std::string> all = from_all(job, path);
    job.together([&] {
      if (std::ranges::count(all, path) > 1) {
        refuse("--arg", fmt::format("each rank has an array of its own, and all would save it as "
                                    "'{}': put {{rank}} in the name",
                                    path));
      }
    });
  }
}

}  // namespace ringlane::cli

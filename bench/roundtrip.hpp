// ringlane-bench roundtrip. docs/benchmarks.md describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/stream/external.hpp>
#include <string>
#include <vector>

namespace ringlane::bench {

struct RoundtripOptions {
  std::string device{};
  bool json = false;
  std::size_t pages = 16;
  std::size_t rounds = 100;
  stream::BoardOptions board{};
  // What the command line says of the board besides.
  bool emulate = false;
  std::uint64_t bus_address = 0;
  std::vector<std::string> registers{};  ///< "NAME=OFFSET".
  std::vector<std::string> startup{};    ///< "OFFSET=VALUE".
};

/// Prints the report to standard output.
void run_roundtrip(const RoundtripOptions& options);

}  // namespace ringlane::bench

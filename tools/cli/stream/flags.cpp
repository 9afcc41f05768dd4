#include "cli/stream/flags.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/parse.hpp"

namespace ringlane::cli {
namespace {

struct FlagHelp {
  const char* name;
  const char* value_name;
  const char* help;
};

struct FlagGroup {
  const char* heading;
  const char* scope;  // Completes "it applies only to".
  std::vector<FlagHelp> flags;
};

const std::vector<FlagGroup>& flag_groups() {
  static const std::vector<FlagGroup> groups{
      {"Options",
       "the sources and stages that use it",
       {{"--source", "S", "Where pages come from; see below"},
        {"--stage", "STAGE", "checksum (the default), jungfrau, veto, none, or FILE[:KERNEL]"},
        {"--out", "TO",
         "Each page's output: a raw, .npy or .h5 file, shm:NAME or zmq+tcp://ADDRESS:PORT"},
        {"--count", "N", "End after N were offered"},
        {"--duration", "TIME", "End after this long"},
        {"--timeout", "TIME", "Fail if no page ends for this long (default: 60; 0 for never)"},
        {"--stats-every", "TIME",
         "Without a terminal, print a line this often (default: 1; 0 for never)"}}},
      {"The ring",
       "a ring that ringlane makes; an shm: ring's producer chooses its own",
       {{"--page-bytes", "N", "The most that a page holds"},
        {"--pages", "N", "Pages in the ring (default: 64 MiB of them)"},
        {"--ring-memory", "host|device", "Where the first stage reads a page"},
        {"--overflow", "block|drop|newest",
         "What happens to pages that come too fast (default: block)"},
        {"--unordered", "", "Deliver frames and results as they come"}}},
      {"Packets",
       "file:, pcap:, udp:// and zmq+tcp:// sources",
       {{"--counter", "FIELD", "Count its gaps as missing"},
        {"--counter-step", "N", "From one packet's counter to the next (default: 1)"},
        {"--only-bytes", "N", "Filter out packets of any other size"},
        {"--end-on-empty", "", "A packet of no bytes ends its source"}}},
      {"Files",
       "file: sources",
       {{"--skip-bytes", "N",
         "The header of each file; with it, even as 0, any file is raw bytes"}}},
      {"Datagrams",
       "udp:// and pcap: sources",
       {{"--sender", "ADDRESS[:PORT]", "Filter out the packets of any other"}}},
      {"UDP",
       "udp:// sources",
       {{"--socket-buffer", "BYTES", "To ask the kernel for (default: 64 MiB)"},
        {"--udp-threads", "N", "Receiving threads for each socket (default: 1)"},
        {"--interface", "NAME|ADDRESS", "That joins a multicast group (default: by the route)"},
        {"--busy-poll", "", "Receiving threads never sleep"}}},
      {"ZeroMQ",
       "zmq+tcp:// sources",
       {{"--subscribe", "PREFIX", "Connect a SUB socket, not PULL; '' takes every message"},
        {"--part", "N|all", "The part of each message to take, from 0; or all, joined"}}},
      {"Shared memory",
       "an shm: source",
       {{"--wait", "TIME", "For the producer to make the ring (default: 10; 0 for ever)"}}},
      {"The emulator",
       "the emulator, alone or behind a pci: file",
       {{"--emulate", "", "Put the emulator behind pci:PATH, an ordinary file"},
        {"--rate", "N", "Pages a second (default: as fast as they come back)"}}},
      {"Boards",
       "pci: and the emulator",
       {{"--register", "NAME=OFFSET", "Move a register, such as free_page=0x80"},
        {"--startup", "OFFSET=VALUE", "A 32-bit write to make after the reset"},
        {"--shutdown", "OFFSET=VALUE", "One to make once the engine has stopped"},
        {"--address-flag", "BIT", "Turns on 64-bit addresses (default: 0x80000; pcitool: 0x8000)"},
        {"--reset-pause", "TIME", "On both sides of the reset (default: 100ms)"},
        {"--write-pause", "TIME", "After each register write (default: 100us)"},
        {"--ring-file", "FILE", "Maps memory that the board can reach, to hold the ring"},
        {"--bus-address", "ADDRESS", "Where the board finds that memory"},
        {"--bar-address", "ADDRESS", "For DirectGMA: where the GPU finds the board's BAR"}}},
      {"Frames",
       "frames, which --frame-id or --stage jungfrau assembles from packets",
       {{"--frame-id", "FIELD", "Tells which frame a packet belongs to"},
        {"--id-step", "N", "From one frame's id to the next (default: 1)"},
        {"--packet-index", "FIELD", "Tells its place in the frame"},
        {"--packets-per-frame", "N", "Packets in a whole frame"},
        {"--header-bytes", "N", "Before each packet's payload, or each whole frame (default: 0)"},
        {"--footer-bytes", "N", "After it (default: 0)"},
        {"--packet-bytes", "N", "A whole packet (default: learnt), or a board's (256)"},
        {"--first-index", "N", "The index of a frame's first packet (default: 0)"},
        {"--index-step", "N", "From one packet's index to the next (default: 1)"},
        {"--split-frames", "", "Each source fills an equal part of the frame"},
        {"--mix-senders", "", "Packets from different addresses or ports fill the same frames"},
        {"--frame-timeout", "TIME", "Then deliver a frame that lacks packets (default: 0.5)"}}},
      {"A stage from a file (these follow their --stage)",
       "--stage FILE[:KERNEL]",
       {{"--grid", "X[,Y,Z]", "Blocks in the grid (default: 1)"},
        {"--block", "X[,Y,Z]", "Threads in a block (default: 1)"},
        {"--shared", "BYTES", "Dynamic shared memory for each block (default: 0)"},
        {"--path", "PATH", "auto, resident or launch (default: auto)"},
        {"--out-bytes", "N", "Its output for each page (default: 0)"},
        {"--out-type", "TYPE[:SHAPE]", "What that holds, such as float32:64x64"},
        {"--arg", "A", "Its next argument, as for 'run'"},
        {"--reinterpret", "", "Accept pages and arrays of other types than the kernel's"},
        {"--independent", "", "It may work on several pages at once"},
        {"--observer", "", "The next stage reads this stage's input, not its output"}}},
      {"The stage jungfrau",
       "--stage jungfrau",
       {{"--pedestal", "FILE", "3 x 512 x 1024, in ADU"},
        {"--gain", "FILE", "3 x 512 x 1024, in ADU/keV"},
        {"--whole-frames", "", "Each page or message is a frame, not a packet"}}},
      {"The stage veto",
       "--stage veto",
       {{"--threshold", "X", "Count the pixels above it"},
        {"--min-pixels", "N", "Reject a page that has fewer (default: 1)"},
        {"--pixel", "TYPE", "uint8, uint16 or float32 (default: the input's type)"}}},
      {"Recording",
       "a run whose --out or --index is a file",
       {{"--index", "FILE", "A line for each page (default: beside --out, as OUT.index.jsonl)"},
        {"--no-index", "", "Write none"},
        {"--overwrite", "", "A live run, or a series of files, may replace an earlier one"},
        {"--rows-per-file", "N", "Start a new numbered file after this many"}}},
      {"Real time",
       "any run",
       {{"--reply", "TO", "udp://ADDRESS:PORT, or word:FILE[:OFFSET[:BYTES]] in a mapped file"},
        {"--deadline", "TIME", "Count the pages whose reply, or else result, takes longer"},
        {"--dedicated", "", "The executor never pauses for other users of the GPU"},
        {"--workers", "N", "The executor's multiprocessors, or its threads on a CPU"},
        {"--cores", "LIST", "For the pipeline's threads, such as 2,4-6"}}},
  };
  return groups;
}

}  // namespace

std::vector<Option> stream_options(std::vector<Given>& given) {
  std::vector<Option> options;
  for (const FlagGroup& group : flag_groups()) {
    for (const auto& [name, value_name, help] : group.flags) {
      options.push_back({name, &given, value_name, help, options.empty(), group.heading});
    }
  }
  return options;
}

std::vector<Given> Flags::in_order(const std::vector<std::string_view>& names) {
  std::vector<Given> uses;
  for (const Given& given : given_) {
    if (std::ranges::find(names, given.name) != names.end()) {
      read_.insert(given.name);
      uses.push_back(given);
    }
  }
  return uses;
}

std::vector<std::string> Flags::all(std::string_view name) {
  std::vector<std::string> values;
  for (const Given& given : in_order({name})) {
    values.push_back(given.value);
  }
  return values;
}

std::optional<std::string> Flags::text(std::string_view name) {
  const std::vector<std::string> values = all(name);
  if (values.size() > 1) {
    refuse(name, fmt::format("it is given twice, as '{}' and as '{}'", values[0], values[1]));
  }
  return values.empty() ? std::nullopt : std::optional(values.front());
}

std::optional<std::uint64_t> Flags::number(std::string_view name, std::uint64_t min,
                                           std::uint64_t max) {
  const std::optional<std::string> value = text(name);
  return value ? std::optional(parse_unsigned(name, *value, min, max)) : std::nullopt;
}

std::optional<Timeout> Flags::time(std::string_view name) {
  const std::optional<std::string> value = text(name);
  return value ? std::optional(parse_timeout(name, *value)) : std::nullopt;
}

std::optional<std::size_t> Flags::choice(std::string_view name,
                                         const std::vector<std::string_view>& choices) {
  const std::optional<std::string> value = text(name);
  return value ? std::optional(parse_choice(name, *value, choices)) : std::nullopt;
}

void Flags::refuse_unread() const {
  for (const FlagGroup& group : flag_groups()) {
    for (const FlagHelp& flag : group.flags) {
      const bool given = std::ranges::find(given_, flag.name, &Given::name) != given_.end();
      if (given && !read_.contains(flag.name)) {
        refuse(flag.name, fmt::format("it applies only to {}", group.scope));
      }
    }
  }
}

}  // namespace ringlane::cli

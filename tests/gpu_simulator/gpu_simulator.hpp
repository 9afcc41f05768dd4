// What tests can ask of the simulated GPU, besides the driver's own calls. See README.md.
// Any thread may call these.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpu_simulator {

struct Counts {
  int launches = 0;  ///< Of kernels, outside graphs.
  int graph_launches = 0;
  int graphs_made = 0;  ///< Instantiations.
  int programmatic_edges = 0;
  int nodes_rewritten = 0;
  int linked_texts = 0;
  /// Calls that wait for all work, made while a kernel was unfinished. Each might never return.
  int hazards = 0;
  int spoilt_captures = 0;
  // The rest go down as well as up.
  int allocations = 0;
  int pinnings = 0;
  int streams = 0;
  int running = 0;  ///< Kernels, running or queued.
};

Counts counts();

/// Which call of cuMemHostRegister pinned this byte, counting from 1; or 0.
int pinning_of(const void* address);

/// Allocations fail while this many exist.
void limit_allocations(int count);

/// While set, another thread is capturing a graph in the default mode.
void capture(bool capturing);

/// While set, no link completes.
void hold_links(bool held);

/// While set, cuGraphLaunch finds no memory.
void refuse_graph_launches(bool refused);

struct LogEntry {
  /// A kernel's symbol, or "copy", "fill", "host function", "wait value" or "write value".
  std::string name;
  std::uint64_t stream = 0;  ///< From cuStreamGetId.
  bool is_end = false;
};

/// Starts a log of operations, as they start and end.
void start_log();
/// Ends the log.
std::vector<LogEntry> take_log();

}  // namespace gpu_simulator

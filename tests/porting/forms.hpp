// The ways in which a `.cu` file names a kernel and gives it arguments.
#pragma once

#include <ringlane/cuda.hpp>
#include <string>

namespace porting {

inline constexpr int kForms = 15;
inline constexpr int kFormTasks = 16;

/// Submits kFormTasks tasks. Together they count from 1 to kForms in `out`.
void submit_forms(const ringlane::Queue& queue, ringlane::Path path, int* out);

/// Copies one value with `<<<>>>`, by a kernel that nothing else loads.
void launch_copy(const int* in, int* out, cudaStream_t stream);

struct alignas(16) Pair {
  int first;
  int second;
};

/// Writes the sum of its numbers.
extern void (*const sum)(char, double, bool, Pair, float, double* out);
/// Adds 1 to each thread's own element.
extern void (*const increment)(int* values);
/// Adds 1, after long enough that a call which does not wait for it comes first.
extern void (*const increment_late)(int* value);
/// Waits until `flag` is not 0, or for 20 seconds.
extern void (*const copy_when_set)(const volatile int* flag, int* out);
/// Writes 1, and cannot run resident.
extern void (*const prints)(int* out);
/// Writes how often it has run before.
extern void (*const keeps_a_static)(int* out);

/// The tasks that kernels of this name have had on a path, for a reason that holds `why`.
inline std::uint64_t tasks_of(const ringlane::Device& device, const std::string& kernel,
                              ringlane::Path path, const std::string& why = {}) {
  std::uint64_t tasks = 0;
  for (const ringlane::KernelReport& row : device.report()) {
    if (row.kernel.starts_with(kernel) && row.path == path &&
        row.reason.find(why) != std::string::npos) {
      tasks += row.tasks;
    }
  }
  return tasks;
}

inline std::string report_of(const ringlane::Device& device) {
  std::string text;
  for (const ringlane::KernelReport& row : device.report()) {
    text += row.kernel + ": " + std::to_string(row.tasks) + " " + std::string(to_string(row.path)) +
            ", as " + row.reason + "\n";
  }
  return text;
}

}  // namespace porting

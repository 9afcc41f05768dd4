// `ringlane exec --report`. docs/exec.md has the format.
#pragma once

#include <mutex>

#include "interpose/app_kernel.hpp"

namespace ringlane::interpose {

/// It keeps nothing unless a report was asked for. Thread-safe.
class Report {
 public:
  Report();

  void add_kernel(const std::shared_ptr<const AppKernel>& kernel);
  void add_note(const std::string& note);
  /// Says on standard error if it cannot.
  void write();

 private:
  const std::string path_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const AppKernel>> kernels_;
  std::vector<std::string> notes_;
};

}  // namespace ringlane::interpose

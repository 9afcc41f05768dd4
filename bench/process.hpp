// Starts other programs, and times them.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

namespace ringlane::bench {

/// An empty folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

struct ProcessOptions {
  bool empty_caches = false;  ///< Neither ringlane nor the driver finds code from an earlier run.
  std::chrono::seconds timeout{15};
};

struct Process {
  std::string output{};
  double elapsed_us = 0;  ///< From starting it until it had ended.
};

/// Runs a program, which is looked for in PATH, to its end. Unless it exits with 0 in time, throws
/// with the end of its standard error.
Process run_process(const std::vector<std::string>& command, const ProcessOptions& options = {});

std::filesystem::path this_program();

/// Of a status from waitpid, such as "exited with 3".
std::string ending_of(int status);

}  // namespace ringlane::bench

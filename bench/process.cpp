#include "process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <future>
#include <iterator>

#include "harness.hpp"

namespace ringlane::bench {
namespace {

/// The list that posix_spawn takes. It points into `words`.
std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return pointers;
}

std::vector<std::string> environment_for(const ProcessOptions& options,
                                         const std::filesystem::path& folder) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    variables.emplace_back(*variable);
  }
  if (options.empty_caches) {
    for (const std::string name : {"RINGLANE_CACHE_DIR", "CUDA_CACHE_PATH"}) {
      std::erase_if(variables, [&](const auto& each) { return each.starts_with(name + "="); });
      variables.push_back(name + "=" + (folder / name).string());
    }
  }
  return variables;
}

std::string text_of(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "ringlane-bench-XXXXXX";
  require(mkdtemp(name.data()) != nullptr,
          fmt::format("cannot make the folder '{}'; set TMPDIR to one that you can write", name));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Process run_process(const std::vector<std::string>& command, const ProcessOptions& options) {
  constexpr std::size_t kQuotedBytes = 450;
  const TemporaryFolder folder;
  const std::filesystem::path output = folder.path() / "output";
  const std::filesystem::path errors = folder.path() / "errors";
  const std::vector<std::string> environment = environment_for(options, folder.path());
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, errors.c_str(), O_WRONLY | O_CREAT, 0600);

  const Stopwatch stopwatch;
  pid_t child = 0;
  const int error = posix_spawnp(&child, command.front().c_str(), &files, nullptr,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&files);
  require(error == 0, fmt::format("cannot start '{}': {}", command.front(), std::strerror(error)));

  // The child is reaped only afterwards, so its id cannot have passed to another process.
  std::future<double> elapsed_us = std::async(std::launch::async, [&] {
    siginfo_t ending{};
    while (waitid(P_PID, child, &ending, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
    }
    return stopwatch.elapsed_us();
  });
  const bool late = elapsed_us.wait_for(options.timeout) == std::future_status::timeout;
  if (late) {
    kill(child, SIGKILL);
  }
  elapsed_us.wait();
  int status = 0;
  waitpid(child, &status, 0);

  if (status != 0) {
    std::string said = text_of(errors);
    said.erase(0, said.size() - std::min(said.size(), kQuotedBytes));
    said.erase(said.find_last_not_of('\n') + 1);
    const std::string ending =
        late ? fmt::format("did not end in {} s", options.timeout.count()) : ending_of(status);
    throw std::runtime_error(
        fmt::format("'{}' {}{}{}", command.front(), ending, said.empty() ? "" : ": ", said));
  }
  return {.output = text_of(output), .elapsed_us = elapsed_us.get()};
}

std::filesystem::path this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string ending_of(int status) {
  return WIFEXITED(status) ? fmt::format("exited with {}", WEXITSTATUS(status))
                           : fmt::format("ended by the signal '{}'", strsignal(WTERMSIG(status)));
}

}  // namespace ringlane::bench

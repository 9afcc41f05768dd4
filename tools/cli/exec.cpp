#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <ringlane/device.hpp>

#include "base/wait.hpp"
#include "cli/command.hpp"
#include "cli/ending.hpp"
#include "cli/parse.hpp"

namespace ringlane::cli {
namespace {

namespace fs = std::filesystem;

void append(const char* variable, const std::string& item) {
  const char* before = std::getenv(variable);
  setenv(variable, (before != nullptr && *before != '\0' ? before + (':' + item) : item).c_str(),
         1);
}

/// Ours lie beside libringlane. A build with no CUDA back end has none.
void preload(const std::string& name) {
  Dl_info where{};
  dladdr(version().data(), &where);
  const fs::path library = fs::canonical(where.dli_fname).replace_filename(name);
  if (!fs::exists(library)) {
    return;
  }
  // LD_PRELOAD has no way to quote these, but a bare name is looked for along LD_LIBRARY_PATH.
  const bool can_be_named = library.native().find_first_of(" :") == std::string::npos;
  append("LD_PRELOAD", can_be_named ? library.string() : name);
  if (!can_be_named) {
    append("LD_LIBRARY_PATH", library.parent_path());
  }
}

class ExecCommand final : public Command {
 public:
  Usage usage() override {
    return {
        .name = "exec",
        .summary =
            "Run a CUDA program, unchanged, with its small launches, copies and waits made cheap",
        .options = {{"--defer-waits", &defers_waits_, "",
                     "Let a wait return at once, and complete it at the next copy, query or "
                     "clock reading"},
                    {"--report", &report_, "FILE",
                     "Write, as JSON, how each kernel ran and what cut batches short"}},
        .uses_device = false,
        .footer =
            "ringlane exec [OPTIONS] -- PROGRAM [ARGS...]\n"
            "The program keeps its own streams, signals and exit status. If it cannot be "
            "started, the status is 127 or 126, as from a shell.",
        .program = &words_};
  }

  Result run(Session& /*session*/) override {
    if (words_.empty()) {
      refuse("exec", "no program is named; write 'ringlane exec -- PROGRAM [ARGS...]'");
    }
    // Batching needs a second core, and without it the bookkeeping only costs.
    if (defers_waits_ || !report_.empty() || detail::usable_cores() > 1) {
      setenv("RINGLANE_EXEC", "1", 1);
      preload("libringlane-interposer.so");
      // AddressSanitizer would refuse to start behind it.
      append("ASAN_OPTIONS", "verify_asan_link_order=0");
    }
    if (defers_waits_) {
      setenv("RINGLANE_EXEC_DEFER_WAITS", "1", 1);
      preload("libringlane-clocks.so");
    }
    if (!report_.empty()) {
      // The program may change its folder.
      setenv("RINGLANE_EXEC_REPORT", fs::absolute(report_).c_str(), 1);
      if ((!fs::exists(report_) || fs::is_regular_file(report_) || fs::is_directory(report_)) &&
          !(std::ofstream(report_) << "{}\n"
                                   << std::flush)) {
        refuse("--report", fmt::format("cannot write '{}': {}", report_, std::strerror(errno)));
      }
    }

    std::vector<char*> arguments;
    arguments.reserve(words_.size() + 1);
    for (std::string& word : words_) {
      arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);
    execvp(arguments.front(), arguments.data());
    const int cause = errno;
    complain(fmt::format("cannot start '{}': {}", words_.front(), std::strerror(cause)));
    leave(cause == ENOENT ? ExitStatus::not_found : ExitStatus::cannot_start);
  }

 private:
  bool defers_waits_ = false;
  std::string report_;
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<Command> make_exec_command() { return std::make_unique<ExecCommand>(); }

}  // namespace ringlane::cli

#include "compile/amd/comgr.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <ringlane/error.hpp>
#include <system_error>

#ifdef RINGLANE_COMGR
#include "embedded/comgr_program.hpp"
#endif

namespace ringlane::amd {
namespace {

std::string_view comgr_program() {
#ifdef RINGLANE_COMGR
  return embedded::comgr_program();
#else
  throw Error(ErrorCode::unsupported,
              "AMD assembly needs comgr, which this ringlane was built without; install "
              "libamd-comgr-dev, and build it again");
#endif
}

}  // namespace

host::Workspace::Outcome run_comgr(const host::Workspace& workspace, const std::string& target,
                                   const std::vector<std::string>& command,
                                   std::string_view input) {
  // From memory, because the temporary folder may forbid programs.
  const std::string_view program = comgr_program();
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      fdopen(memfd_create("ringlane-comgr", MFD_CLOEXEC), "w"), std::fclose);
  if (!file || std::fwrite(program.data(), 1, program.size(), file.get()) != program.size() ||
      std::fflush(file.get()) != 0) {
    throw Error(ErrorCode::system, fmt::format("cannot make a file in memory to run comgr from: {}",
                                               std::generic_category().message(errno)));
  }
  const std::string path = fmt::format("/proc/self/fd/{}", fileno(file.get()));

  workspace.write("input", input);
  std::vector<std::string> arguments{path, workspace.path(""), target};
  arguments.insert(arguments.end(), command.begin(), command.end());
  host::Workspace::Outcome outcome = workspace.run(std::move(arguments), "output");

  std::string& log = outcome.log;
  if (log.starts_with(path +
                      ": ")) {  // Only the dynamic loader's messages start with the program's name.
    throw Error(ErrorCode::unsupported,
                fmt::format("AMD assembly needs comgr, which did not load ({}); install "
                            "libamd-comgr-dev, or add ROCm's lib folder to LD_LIBRARY_PATH",
                            log.substr(path.size() + 2, log.find('\n') - path.size() - 2)));
  }
  if (log.starts_with("unknown target")) {
    throw Error(ErrorCode::invalid_argument, log);
  }
  if (const std::size_t at = log.rfind(path + " was ended"); at != std::string::npos) {
    log.replace(at, path.size(), "comgr");
    if (at == 0 || log.find("memory") != std::string::npos) {  // Otherwise LLVM has said why.
      log += "Its limits are 60 s, 4 GiB of memory and 1 GiB for a file.\n";
    }
  }
  return outcome;
}

}  // namespace ringlane::amd

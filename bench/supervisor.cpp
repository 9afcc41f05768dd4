#include "supervisor.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "process.hpp"
#include "report.hpp"

namespace ringlane::bench {
namespace {

[[noreturn]] void be_the_child(const std::string& name, const Options& options,
                               const std::function<void(Suite&)>& cases) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  int status = 0;
  try {
    Suite suite(name, options);
    cases(suite);
    status = suite.finish();
  } catch (const std::exception& error) {
    fmt::print(stderr, "ringlane-bench: {}\n", error.what());
    status = status_for(error);
  }
  std::exit(status);
}

/// Returns false if one of the other `signals` comes before the child has ended.
bool await_child(pid_t child, const sigset_t& signals) {
  for (siginfo_t ending{}; ending.si_pid == 0;) {
    int signal = 0;
    sigwait(&signals, &signal);
    if (signal != SIGCHLD) {
      return false;
    }
    waitid(P_PID, child, &ending, WEXITED | WNOHANG | WNOWAIT);
  }
  return true;
}

}  // namespace

int supervise(const std::string& name, Options options, const std::function<void(Suite&)>& cases) {
  const TemporaryFolder folder;
  options.checkpoint = folder.path() / "report.json";
  Report(name).save(options.checkpoint);

  sigset_t signals;
  sigset_t usual_mask;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGTERM}) {
    sigaddset(&signals, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);  // One that is ignored is never sent.
  sigprocmask(SIG_BLOCK, &signals, &usual_mask);
  std::fflush(nullptr);  // Or else each child would write the buffers again.

  while (true) {
    const pid_t child = fork();
    require(child >= 0, "cannot start a process for the cases; try --one-process");
    // A group of its own, so that the programs that it starts end with it. Both sides set that,
    // since either may run first.
    setpgid(child, 0);
    if (child == 0) {
      sigprocmask(SIG_SETMASK, &usual_mask, nullptr);
      be_the_child(name, options, cases);
    }
    const bool interrupted = !await_child(child, signals);
    kill(-child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);

    Report report = Report::load(options.checkpoint);
    const std::string running = report.running();
    const std::string problem = interrupted ? "interrupted" : "its process " + ending_of(status);
    if (!running.empty() || WIFSIGNALED(status)) {
      fmt::print(stderr, "{}: FAILED: {}\n", running.empty() ? name : running, problem);
    }
    if (!running.empty()) {
      report.fail(problem);
      report.save(options.checkpoint);
    }
    const int exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : kFailed;
    if (interrupted || (running.empty() && exit_status != kRestart)) {
      report.print(options.json);
      sigprocmask(SIG_SETMASK, &usual_mask, nullptr);
      return interrupted ? kFailed : exit_status;
    }
  }
}

}  // namespace ringlane::bench

#include "cli/crash.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <ringlane/program.hpp>
#include <string_view>

#include "cli/command.hpp"

namespace ringlane::cli {
namespace {

struct Fault {
  int signal;
  std::string_view cause;
  struct sigaction previous{};
};

std::array<Fault, 6> faults{{
    {SIGSEGV, "a bad address or a stack overflow (SIGSEGV); check --grid and the arrays' sizes"},
    {SIGBUS, "a bad address (SIGBUS); check --grid and the arrays' sizes"},
    {SIGFPE, "an integer division by zero (SIGFPE)"},
    {SIGILL, "an illegal instruction (SIGILL)"},
    {SIGTRAP, "a trap (SIGTRAP)"},
    {SIGABRT, "an abort (SIGABRT)"},
}};

// Set by the first worker that crashes; blocks on other workers often crash at the same moment. It
// guards no data, so relaxed order suffices.
std::atomic_flag reported;

void print(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

void on_fault(int signal) {
  const Fault& fault = *std::ranges::find(faults, signal, &Fault::signal);
  const char* kernel = running_cpu_kernel();
  if (kernel == nullptr) {
    sigaction(signal, &fault.previous, nullptr);
    raise(signal);
    return;
  }
  while (reported.test_and_set(std::memory_order_relaxed)) {
    pause();  // Until the first worker ends the process.
  }
  print("ringlane: kernel '");
  print(kernel);
  print("' crashed: ");
  print(fault.cause);
  print("\n");
  _exit(static_cast<int>(ExitStatus::failed));
}

}  // namespace

void report_kernel_crashes() {
  struct sigaction action{};
  action.sa_handler = on_fault;
  action.sa_flags = SA_ONSTACK;
  for (Fault& fault : faults) {
    sigaction(fault.signal, &action, &fault.previous);
  }
}

}  // namespace ringlane::cli

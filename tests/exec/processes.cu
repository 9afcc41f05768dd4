// What begins, idles or ends CUDA or the process, and memory that processes share.
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>

#include "features.cuh"

namespace {

/// Set in a program that a case has started, which then runs the same case's other half.
constexpr const char* kSecondHalf = "FEATURES_SECOND_HALF";
constexpr const char* kSelf = "/proc/self/exe";

bool is_second_half() { return std::getenv(kSecondHalf) != nullptr; }

std::array<char*, 5> command_for(const char* name) {
  const auto word = [](const char* text) { return const_cast<char*>(text); };
  return {word("features"), word("--warm-up"), word("0"), word(name), nullptr};
}

int status_of(pid_t child) {
  int status = 0;
  EXPECT(waitpid(child, &status, 0) == child);
  return status;
}

/// `work` must end the process.
pid_t in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  EXPECT(child >= 0);
  if (child == 0) {
    alarm(10);
    work();
  }
  return child;
}

void run_a_chain() {
  Chain chain;
  chain.exercise(nullptr);
  chain.exercise(nullptr);
  chain.verify(nullptr);
}

void device_reset() {
  for (int round = 0; round < 2; ++round) {
    // The reset destroys these, while their work is pending.
    (new Chain)->exercise(*new Stream);
    (new Chain)->exercise(nullptr);
    CHECK(cudaDeviceReset());
    run_a_chain();
  }
}
const Case kDeviceReset("device-reset", device_reset, Case::Process::own);

/// A child that is forked after CUDA has started cannot use it, and does its parent no harm.
void fork_late() {
  Chain chain;
  chain.exercise(nullptr);
  EXPECT(status_of(in_child([] { _exit(0); })) == 0);
  chain.exercise(nullptr);
  observe("a child that runs its exit handlers",
          std::to_string(status_of(in_child([] { std::exit(0); }))));
  chain.exercise(nullptr);
  const pid_t launching = in_child([&] {
    add_to_word<<<1, 1>>>(chain.latest(), 1);
    expect_error("a child's launch", cudaGetLastError());
    _exit(0);
  });
  EXPECT(status_of(launching) == 0);
  chain.exercise(nullptr);
  chain.verify(nullptr);
}
const Case kFork("fork", fork_late);

/// One that is forked before can.
void fork_early() {
  const pid_t child = in_child([] {
    warm_up();
    run_a_chain();
    std::exit(0);
  });
  warm_up();
  run_a_chain();
  EXPECT(status_of(child) == 0);
}
const Case kForkFirst("fork-first", fork_early, Case::Process::fresh);

void replace_program() {
  if (is_second_half()) {
    run_a_chain();
    return;
  }
  Chain chain;
  chain.exercise(nullptr);
  setenv(kSecondHalf, "1", 1);
  EXPECT(execv(kSelf, command_for("exec").data()) == 0);
}
const Case kExec("exec", replace_program, Case::Process::own);

/// A child exits straight after its last launches, and the parent sees what they wrote.
void pending_exit() {
  constexpr std::size_t kBytes = 4096;
  void* const page =
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  EXPECT(page != MAP_FAILED);
  auto* const words = static_cast<unsigned*>(page);
  const pid_t child = in_child([&] {
    warm_up();
    unsigned* on_device = nullptr;
    CHECK(cudaHostRegister(page, kBytes, cudaHostRegisterMapped));
    CHECK(cudaHostGetDevicePointer(&on_device, page, 0));
    Chain chain;
    copy_word<<<1, 1>>>(on_device, chain.latest());  // Loads it.
    chain.exercise(nullptr);
    words[1] = chain.expected();
    copy_word<<<1, 1>>>(on_device, chain.latest());
    std::exit(0);
  });
  EXPECT(status_of(child) == 0);
  EXPECT(words[0] == words[1]);
}
const Case kPendingExit("pending-exit", pending_exit, Case::Process::fresh);

/// The main thread never calls CUDA, and returns while kernels may still be being compiled.
void worker_thread() {
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  on_threads(1, [](int) { run_a_chain(); });
}
const Case kWorkerThread("worker-thread", worker_thread, Case::Process::fresh);

/// No thread keeps a core busy while the program sleeps, with or without a kernel running.
void idle() {
  const auto rests = [] {
    const std::clock_t before = std::clock();
    usleep(50'000);
    return std::clock() - before < CLOCKS_PER_SEC / 200;
  };
  const Words words(Words::mapped, 2);
  Chain chain;
  chain.exercise(nullptr);
  EXPECT(eventually(rests));
  await_one<<<1, 1>>>(words);
  chain.run(nullptr, 100);
  EXPECT(eventually(rests));
  words.on_host() = 1;
  chain.verify(nullptr);
}
const Case kIdle("idle", idle);

struct Handles {
  cudaIpcMemHandle_t memory;
  cudaIpcEventHandle_t ready;
  unsigned n;
};

constexpr unsigned kStepsOfTheOther = 2000;

[[noreturn]] void continue_the_chain() {
  Handles handles{};
  EXPECT(read(STDIN_FILENO, &handles, sizeof handles) == sizeof handles);
  void* memory = nullptr;
  cudaEvent_t ready = nullptr;
  CHECK(cudaIpcOpenMemHandle(&memory, handles.memory, cudaIpcMemLazyEnablePeerAccess));
  CHECK(cudaIpcOpenEventHandle(&ready, handles.ready));
  CHECK(cudaStreamWaitEvent(nullptr, ready));
  unsigned* in = static_cast<unsigned*>(memory);
  unsigned* out = in + handles.n;
  for (unsigned k = 0; k < kStepsOfTheOther; ++k) {
    step<<<handles.n / kThreads, kThreads>>>(in, out, handles.n, k);
    std::swap(in, out);
  }
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaIpcCloseMemHandle(memory));
  std::exit(0);
}

/// Another process continues the chain after an event, while this one makes no CUDA call.
void ipc() {
  if (is_second_half()) {
    continue_the_chain();
  }
  const Stream stream;
  const Event ready(cudaEventInterprocess | cudaEventDisableTiming);
  Chain chain;
  Handles handles{};
  handles.n = chain.blocks() * kThreads;
  CHECK(cudaIpcGetMemHandle(&handles.memory, chain.memory()));
  CHECK(cudaIpcGetEventHandle(&handles.ready, ready));
  chain.exercise(stream);
  EXPECT(chain.latest() == chain.memory());
  CHECK(cudaEventRecord(ready, stream));

  int ends[2] = {};
  EXPECT(pipe(ends) == 0);
  EXPECT(write(ends[1], &handles, sizeof handles) == sizeof handles);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
  pid_t child = 0;
  setenv(kSecondHalf, "1", 1);
  EXPECT(posix_spawn(&child, kSelf, &files, nullptr, command_for("ipc").data(), environ) == 0);
  unsetenv(kSecondHalf);
  posix_spawn_file_actions_destroy(&files);
  close(ends[0]);
  close(ends[1]);
  EXPECT(status_of(child) == 0);

  for (unsigned k = 0; k < kStepsOfTheOther; ++k) {
    chain.account_for(k);
  }
  chain.exercise(stream);
  chain.verify(stream);
}
const Case kIpc("ipc", ipc);

}  // namespace

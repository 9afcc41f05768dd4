// A CUDA program that knows nothing of ringlane, with a self-checking case for each feature that
// `ringlane exec` must leave as it is. README.md says how to run it.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>
#include <vector>

#include "features.cuh"

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kSkipped = 77;
constexpr unsigned kCaseLimitS = 15;

struct Entry {
  void (*run)();
  Case::Process process;
};

std::map<std::string, Entry>& cases() {
  static std::map<std::string, Entry> all;
  return all;
}

std::chrono::milliseconds warm_up_time{400};

void print_list() {
  for (const auto& [name, entry] : cases()) {
    std::printf("%s %s\n", name.c_str(), entry.process == Case::Process::shared ? "shared" : "own");
  }
}

}  // namespace

Case::Case(const char* name, void (*run)(), Process process) { cases()[name] = {run, process}; }

void expect(bool holds, const char* condition, const char* file, int line) {
  if (!holds) {
    std::fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
    std::_Exit(1);
  }
}

void check(cudaError_t result, const char* call, const char* file, int line) {
  if (result == cudaErrorNoDevice || result == cudaErrorInsufficientDriver) {
    std::fprintf(stderr, "skipped: it needs a GPU: %s\n", cudaGetErrorString(result));
    std::_Exit(kSkipped);
  }
  if (result != cudaSuccess) {
    std::fprintf(stderr, "%s:%d: %s gave %s\n", file, line, call, cudaGetErrorName(result));
    std::_Exit(1);
  }
}

void observe(const std::string& what, const std::string& value) {
  std::printf("  %s: %s\n", what.c_str(), value.c_str());
}

void expect_error(const std::string& what, cudaError_t result) {
  expect(result != cudaSuccess, ("an error from " + what).c_str(), __FILE__, __LINE__);
  observe(what, cudaGetErrorName(result));
  cudaGetLastError();
}

bool eventually(const std::function<bool()>& holds) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(4);
  while (!holds()) {
    if (Clock::now() > deadline) {
      return false;
    }
  }
  return true;
}

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  for (int number = 0; number < count; ++number) {
    threads.emplace_back(work, number);
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
}

int device_attribute(cudaDeviceAttr which) {
  int value = 0;
  CHECK(cudaDeviceGetAttribute(&value, which, 0));
  return value;
}

void warm_up() {
  Chain chain;
  const Words word(Words::device);
  const Clock::time_point end = Clock::now() + warm_up_time;
  while (Clock::now() < end) {
    chain.exercise(nullptr);
    for (unsigned round = 0; round < 100; ++round) {
      copy_word<<<1, 1>>>(word, chain.latest());
      add_to_word<<<1, 1>>>(word, 1);
      chain.run_with(nullptr, word, chain.expected() + 1);
      CHECK(cudaDeviceSynchronize());
    }
    chain.verify(nullptr);
  }
}

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::vector<std::string> names(argv + 1, argv + argc);
  if (names == std::vector<std::string>{"--list"}) {
    print_list();
    return 0;
  }
  if (names.size() >= 2 && names[0] == "--warm-up") {
    warm_up_time = std::chrono::milliseconds(std::stoi(names[1]));
    names.erase(names.begin(), names.begin() + 2);
  }
  if (names.empty()) {  // It only asks whether there is a GPU.
    int count = 0;
    CHECK(cudaGetDeviceCount(&count));
    std::fprintf(stderr, "usage: %s --list | [--warm-up MS] CASE...\n", argv[0]);
    return 2;
  }
  for (const std::string& name : names) {
    const auto found = cases().find(name);
    expect(found != cases().end(), "a case that --list gives", name.c_str(), 0);
    alarm(kCaseLimitS);
    if (&name == &names.front() && found->second.process != Case::Process::fresh) {
      warm_up();
    }
    found->second.run();
    std::printf("ok %s\n", name.c_str());
  }
}

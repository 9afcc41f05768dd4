// Links the executor as the driver does, but with the toolkit's programs. Needs no GPU.
#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "backends/cuda/device/executor_abi.hpp"
#include "compile/fatbin.hpp"
#include "compile/image.hpp"
#include "compile/ptx/adapter.hpp"
#include "compile/ptx/entry_table.hpp"
#include "embedded/basics_cu.hpp"
#include "embedded/executor_light_fatbin.hpp"
#include "embedded/squares_ptx.hpp"
#include "support/checks.hpp"

namespace ringlane::test {
namespace {

namespace fs = std::filesystem;

ptx::Adapted adapt_all(std::string_view text, std::string_view prefix) {
  const ptx::Module module = ptx::Module::parse(text);
  std::vector<std::string> symbols;
  for (const ptx::Entry& entry : module.entries()) {
    symbols.push_back(entry.symbol);
  }
  return module.adapt(symbols, prefix);
}

/// The PTX for `target` that nvcc put in a program.
std::vector<std::string> ptx_in(const std::string& path, const std::string& target) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string bytes = contents.str();
  constexpr std::string_view kStart{"\x50\xED\x55\xBA\x01\x00\x10\x00", 8};
  std::vector<std::string> texts;
  for (auto at = bytes.find(kStart); at != std::string::npos; at = bytes.find(kStart, at + 1)) {
    const detail::DriverImage image = detail::find_driver_image(&bytes[at]);
    if (std::string text = detail::find_ptx(image, std::stoi(target.substr(3))).text;
        !text.empty()) {
      texts.push_back(std::move(text));
    }
  }
  return texts;
}

/// The number before `unit` in the linker's report on the executor.
unsigned figure(const std::string& report, const std::string& unit) {
  const std::size_t end = report.find(" " + unit, report.find("'ringlane_serve'"));
  return std::stoul(report.substr(report.rfind(' ', end - 1)));
}

class ExecutorLink : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (!fs::exists(programs_ / "nvlink")) {
      GTEST_SKIP() << "the CUDA toolkit is not in " << programs_;
    }
  }

  /// Links the texts with the executor's fatbin. Returns the linker's report.
  std::string link(const std::vector<std::string_view>& texts) {
    const std::string architecture = fmt::format("-arch={}", GetParam());
    std::vector<std::string> command{
        "nvlink",
        "-v",
        architecture,
        "-o",
        scratch_.path("linked.cubin"),
        scratch_.write("executor.fatbin", embedded::executor_light_fatbin())};
    for (const std::string_view text : texts) {
      const std::string stem = std::to_string(command.size());
      run({"ptxas", "-c", architecture, fmt::format("-maxrregcount={}", executor::kLightRegisters),
           "-o", scratch_.path(stem + ".o"), scratch_.write(stem + ".ptx", text)});
      command.push_back(scratch_.path(stem + ".o"));
    }
    return run(command);
  }

 private:
  std::string run(std::vector<std::string> command) {
    const fs::path program = programs_ / command.front();
    const std::string log = scratch_.path("log");
    std::vector<char*> arguments(command.size() + 1);
    for (std::size_t index = 0; index < command.size(); ++index) {
      arguments[index] = command[index].data();
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(),
                                     O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t child = 0;
    int status = -1;
    if (posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ) == 0) {
      waitpid(child, &status, 0);
    }
    posix_spawn_file_actions_destroy(&actions);
    std::string output = scratch_.read("log");
    EXPECT_EQ(status, 0) << program << ": " << output;
    return output;
  }

  const fs::path programs_ = RINGLANE_CUDA_BIN;
  Scratch scratch_;
};

TEST_P(ExecutorLink, FitsAWorkerWithSeveralPrograms) {
  const std::string basics = detail::compile_image(embedded::basics_cu(), GetParam(), {}).ptx;
  const std::array programs{adapt_all(basics, "first"), adapt_all(basics, "second"),
                            adapt_all(embedded::squares_ptx(), "third")};
  std::vector<std::string_view> symbols(1);
  std::vector<std::string_view> texts;
  for (const ptx::Adapted& program : programs) {
    texts.emplace_back(program.text);
    for (const ptx::AdaptedKernel& kernel : program.kernels) {
      symbols.insert(symbols.end(), {kernel.entry.symbol, kernel.ragged.symbol, ""});
    }
  }
  symbols.resize(executor::kMaxEntries);
  const std::string table = ptx::entry_table(symbols);
  texts.emplace_back(table);

  const std::string report = link(texts);
  ASSERT_FALSE(HasFailure());
  fmt::print("{}", report);
  EXPECT_EQ(report.find("warning"), std::string::npos);
  EXPECT_LE(figure(report, "registers"), executor::kLightRegisters);
  EXPECT_LE(figure(report, "bytes smem"), executor::kWorkerSharedBytes);
  // The driver sizes the stack by this, so it must count pick_from_stack, which the table calls.
  EXPECT_GE(figure(report, "stack"), 240 * sizeof(int));
}

TEST_P(ExecutorLink, FitsAWorkerWithPortedPrograms) {
  const char* paths = std::getenv("RINGLANE_PORTED_PROGRAMS");
  if (paths == nullptr) {
    GTEST_SKIP() << "the test porting-examples runs this, on the programs that it has built";
  }
  std::deque<ptx::Adapted> kernels;
  std::vector<std::string_view> symbols(1);
  std::vector<std::string_view> texts;
  std::istringstream list(paths);
  for (std::string path; std::getline(list, path, ':');) {
    for (const std::string& text : ptx_in(path, GetParam())) {
      const ptx::Module module = ptx::Module::parse(text);
      for (const ptx::Entry& entry : module.entries()) {
        kernels.push_back(module.adapt({entry.symbol}, fmt::format("ported{}", kernels.size())));
        texts.emplace_back(kernels.back().text);
        symbols.emplace_back(kernels.back().kernels.front().entry.symbol);
      }
      fmt::print("adapted {} kernels of {}\n", module.entries().size(), path);
    }
  }
  ASSERT_FALSE(kernels.empty());
  const std::string table = ptx::entry_table(symbols);
  texts.emplace_back(table);
  const std::string report = link(texts);
  ASSERT_FALSE(HasFailure());
  EXPECT_LE(figure(report, "registers"), executor::kLightRegisters) << report;
}

INSTANTIATE_TEST_SUITE_P(Architectures, ExecutorLink, testing::Values("sm_75", "sm_90"));

}  // namespace
}  // namespace ringlane::test

// What the tests on the simulated GPU share.
#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <ringlane/ringlane.hpp>
#include <thread>

#include "backends/cuda/context.hpp"
#include "backends/cuda/module.hpp"
#include "executor/tuning.hpp"
#include "gpu_simulator/gpu_simulator.hpp"
#include "runtime/access.hpp"
#include "support/checks.hpp"

namespace ringlane::test {

using gpu_simulator::counts;

inline constexpr std::string_view kHeader = ".version 7.0\n.target sm_75\n.address_size 64\n";

/// PTX for a kernel that makes a word `word * factor + value`.
inline std::string step_kernel(std::string_view name, u64 factor,
                               std::string_view directives = "") {
  return fmt::format(R"(.visible .entry {}(.param .u64 word, .param .u64 value) {} {{
  .reg .b64 %address, %value, %word;
  ld.param.u64 %address, [word];
  ld.param.u64 %value, [value];
  ld.global.u64 %word, [%address];
  mad.lo.u64 %word, %word, {}, %value;
  st.global.u64 [%address], %word;
  ret;
}}
)",
                     name, directives, factor);
}

inline constexpr std::string_view kAwaitKernel = R"(.visible .entry await(.param .u64 word) {
  .reg .b64 %address, %word;
  .reg .pred %unset;
  ld.param.u64 %address, [word];
again:
  ld.volatile.global.u64 %word, [%address];
  setp.eq.u64 %unset, %word, 0;
  @%unset bra again;
  ret;
}
)";

class Simulated : public testing::Test {
 protected:
  static constexpr std::array<u64, 5> kFactors{31, 33, 37, 41, 43};

  void TearDown() override {
    queue_.wait(kPatience);
    EXPECT_EQ(counts().spoilt_captures, before_.spoilt_captures);
  }

  Program compile_steps() const {
    std::string text(kHeader);
    for (const u64 factor : kFactors) {
      text += step_kernel(fmt::format("step{}", factor), factor);
    }
    return device_.compile(text.append(kAwaitKernel));
  }

  Task step(Path path = Path::automatic, u64 factor = kFactors[0]) {
    ++steps_;
    expected_ = expected_ * factor + steps_;
    return queue_.submit(program_.kernel(fmt::format("step{}", factor)), {.path = path}, word_,
                         steps_);
  }

  /// Whether the steps so far come to run, with no call that could flush them.
  [[nodiscard]] bool steps_run_unasked() const {
    const std::atomic_ref word(*static_cast<u64*>(word_.data()));
    return eventually([&] { return word.load() == expected_; });
  }

  [[nodiscard]] u64 tasks_on(Path path) const {
    u64 tasks = 0;
    for (const KernelReport& row : device_.report()) {
      tasks += row.path == path ? row.tasks : 0;
    }
    return tasks;
  }

  cuda::Kernel& own(const std::string& name) const {
    const Kernel kernel = program_.kernel(name);
    return cuda::kernel_of(*detail::Access::pointer(kernel)->loaded);
  }

  Buffer zero_word() const {
    const Buffer word = device_.allocate(sizeof(u64), Memory::host);
    word.fill(u64{0});
    return word;
  }

  const Device device_ = Device::open("cuda:0");
  const Program program_ = compile_steps();
  const Queue queue_ = device_.make_queue();
  const Buffer word_ = zero_word();
  const gpu_simulator::Counts before_ = counts();
  u64 steps_ = 0;
  u64 expected_ = 0;
};

}  // namespace ringlane::test

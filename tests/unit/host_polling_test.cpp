// How the CPU tells a block that polls from one that works, and how it guards its stacks.
#include <gtest/gtest.h>

#include <csignal>
#include <deque>
#include <set>

#include "backends/cpu/fiber.hpp"
#include "compile/files.hpp"
#include "host_support.hpp"

namespace ringlane::host_test {
namespace {

using cpu::Conduct;

constexpr std::array kPurePolls{"by_declaration", "by_call",     "by_reference",  "by_builtin",
                                "by_failed_swap", "by_exchange", "by_cache_hint", "by_sleeping",
                                "by_sweeping",    "by_structure"};
constexpr std::array kMixedPolls{"with_a_counter", "with_a_fence"};

/// Runs one block of a kernel of polling.cu, and sets its first word once `release` is reported.
class PollingBlock final : public cpu::ConductObserver {
 public:
  PollingBlock(std::string_view name, std::uint32_t threads, std::optional<Conduct> release)
      : release_(release) {
    static const Compiled compiled(
        detail::read_file(RINGLANE_SOURCE_DIR "/tests/unit/host_kernels/polling.cu", 1 << 20));
    const auto& kernel = *static_cast<const cpu::Kernel*>(compiled.kernel(name).handle);
    EXPECT_TRUE(cpu::may_wait(kernel)) << name;
    EXPECT_FALSE(cpu::may_wait_unseen(kernel)) << name;
    alignas(16) int* const argument = words_.data();
    const cpu::Grid grid{{1, 1, 1}, {threads, 1, 1}, 0, static_cast<const void*>(&argument)};
    EXPECT_EQ(cpu::run_blocks(kernel, grid, 0, 1, this), std::nullopt) << name;
  }

  [[nodiscard]] bool has_reported(Conduct conduct) const { return reports_.contains(conduct); }

 private:
  void report(Conduct conduct) override {
    reports_.insert(conduct);
    if (conduct == release_) {
      words_[0] = 1;
    }
  }
  void report_sleep() override {}

  std::optional<Conduct> release_;
  std::set<Conduct> reports_;
  std::array<int, 1024> words_{};
};

TEST(HostPolling, AThreadThatPollsLetsTheRestOfItsBlockRun) {
  for (const char* kernel : kPurePolls) {
    PollingBlock(kernel, 2, std::nullopt);
  }
  for (const char* kernel : kMixedPolls) {
    PollingBlock(kernel, 2, std::nullopt);
  }
  PollingBlock("without_repeats", 2, std::nullopt);
}

TEST(HostPolling, AVolatileMemberOfAnyLayoutMayBePolled) {
  for (const std::string type :
       {"struct Flag { int set : 8; };", "struct __attribute__((packed)) Flag { int set; };",
        "#pragma pack(1)\nstruct Flag { int set; };"}) {
    const Compiled compiled(type + R"(
        __global__ void k(volatile Flag* flags) {
          flags[1 - threadIdx.x].set = 0;
          while (flags[threadIdx.x].set != 0) {
          }
        })");
    EXPECT_TRUE(cpu::may_wait(*static_cast<const cpu::Kernel*>(compiled.kernel("k").handle)));
    EXPECT_EQ(compiled.outputs("k", 2).size(), 2U) << type;
  }
}

TEST(HostPolling, EverySpellingOfAPollIsReported) {
  for (const char* kernel : kPurePolls) {
    EXPECT_TRUE(PollingBlock(kernel, 1, Conduct::polls).has_reported(Conduct::polls)) << kernel;
  }
  for (const char* kernel : kMixedPolls) {
    EXPECT_TRUE(PollingBlock(kernel, 1, Conduct::may_poll).has_reported(Conduct::may_poll))
        << kernel;
  }
}

TEST(HostPolling, WorkIsNotTakenForAPoll) {
  for (const char* kernel :
       {"takes_tickets", "finds_a_maximum", "holds_a_lock", "publishes", "may_be_stopped"}) {
    EXPECT_FALSE(PollingBlock(kernel, 1, std::nullopt).has_reported(Conduct::polls)) << kernel;
  }
}

TEST(HostStacks, AnOverflowIsFatalHoweverManyThereAre) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto overflow_the_last = [] {
    std::signal(SIGSEGV, SIG_DFL);  // In place of a sanitizer's handler.
    std::deque<cpu::GuardedPages> stacks;
    while (stacks.size() < 17'000) {
      stacks.emplace_back(std::size_t{64} * 1024).check_overflow();
    }
    std::fputs("all were sound", stderr);
    *(stacks.back().bytes().data() - 8) = std::byte{1};
    stacks.back().check_overflow();
  };
  EXPECT_EXIT(overflow_the_last(), testing::KilledBySignal(SIGSEGV), "all were sound");
}

}  // namespace
}  // namespace ringlane::host_test

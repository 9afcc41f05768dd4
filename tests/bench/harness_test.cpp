// What ringlane-bench does around its cases: choosing them, surviving them, and reading paths.
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "process.hpp"
#include "supervisor.hpp"

namespace ringlane::bench {
namespace {

using Names = std::vector<std::string>;

struct Outcome {
  int status;
  nlohmann::json report;

  [[nodiscard]] Names column(const char* list, const char* key = "case") const {
    Names values;
    for (const nlohmann::json& entry : report.at(list)) {
      values.push_back(entry.at(key));
    }
    return values;
  }
};

Outcome supervised(Options options, const std::function<void(Suite&)>& cases) {
  options.device = "cpu";
  options.json = true;
  testing::internal::CaptureStdout();
  const int status = supervise("test", options, cases);
  return {status, nlohmann::json::parse(testing::internal::GetCapturedStdout())};
}

Result succeeding() { return {.ringlane = 1}; }

Result hanging() {
  while (true) {
    pause();
  }
}

TEST(Harness, ACaseThatThrowsCrashesOrHangsLosesNoOther) {
  const Outcome outcome = supervised({.timeout_s = 5}, [](Suite& suite) {
    suite.run("first", succeeding);
    suite.run("throws", []() -> Result { throw std::runtime_error("wrong result"); });
    suite.run("crashes", [] { return Result{.ringlane = 1.0 * std::raise(SIGKILL)}; });
    suite.run("hangs", hanging);
    suite.run("last", succeeding);
  });
  EXPECT_EQ(outcome.status, kFailed);
  EXPECT_EQ(outcome.column("results"), (Names{"first", "last"}));
  EXPECT_EQ(outcome.column("failures"), (Names{"throws", "crashes", "hangs"}));
  EXPECT_EQ(outcome.column("failures", "error"),
            (Names{"wrong result", "its process ended by the signal 'Killed'",
                   "still running after 5 s; see --timeout"}));
}

TEST(Harness, AnInterruptedRunPrintsWhatItHas) {
  const Outcome outcome = supervised({}, [](Suite& suite) {
    suite.run("first", succeeding);
    suite.run("second", [] {
      kill(getppid(), SIGTERM);
      return hanging();
    });
    suite.run("third", succeeding);
  });
  EXPECT_EQ(outcome.status, kFailed);
  EXPECT_EQ(outcome.column("results"), Names{"first"});
  EXPECT_EQ(outcome.column("failures", "error"), Names{"interrupted"});
}

TEST(Harness, PatternsChooseCasesAndASkipIsNoFailure) {
  const auto cases = [](Suite& suite) {
    for (const char* name : {"chain-1", "chain-8", "chain-128", "mixed"}) {
      suite.run(name, succeeding);
    }
    suite.run_if_named("chain-slow", succeeding);
    suite.run("chain-absent", []() -> Result { throw Skipped("no such library"); });
  };
  const Outcome outcome = supervised({.only = {"chain-*"}, .skip = {"*-8"}}, cases);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.column("results"), (Names{"chain-1", "chain-128"}));
  EXPECT_EQ(outcome.column("skipped", "reason"), Names{"no such library"});
  EXPECT_EQ(supervised({.only = {"chain-slow"}}, cases).column("results"), Names{"chain-slow"});
  EXPECT_EQ(supervised({.only = {"graph-*"}}, cases).status, kBadUsage);
}

TEST(Paths, CountOnlyNewTasksThoughTheirReasonsChange) {
  const Paths before{{"a", Path::launch, "4.1 us against 5.0", 10},
                     {"b", Path::launch, "not adapted yet", 100},
                     {"idle", Path::resident, "it fits", 7}};
  const Paths now{{"a", Path::launch, "4.25 us against 12.0", 13},
                  {"b", Path::launch, "it is too long", 101},
                  {"b", Path::resident, "it fits", 4},
                  {"idle", Path::resident, "it fits", 7}};
  Names rows;
  for (const KernelReport& row : paths_since(before, now)) {
    rows.push_back(row.kernel + " " + std::to_string(row.tasks) + " " + row.reason);
  }
  EXPECT_EQ(rows, (Names{"a 3 4.25 us against 12.0", "b 1 it is too long", "b 4 it fits"}));
  EXPECT_EQ(shares_of(paths_since(before, now)), "50% resident, 50% launch");
}

TEST(Process, GivesItsOutputOrSaysHowItEnded) {
  EXPECT_EQ(run_process({"echo", "$HOME; two words"}).output, "$HOME; two words\n");
  const auto message_of = [](const Names& command, const ProcessOptions& options) -> std::string {
    try {
      return run_process(command, options).output;
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  };
  EXPECT_EQ(message_of({"sh", "-c", "echo why >&2; exit 3"}, {}), "'sh' exited with 3: why");
  EXPECT_EQ(message_of({"sleep", "60"}, {.timeout = std::chrono::seconds(0)}),
            "'sleep' did not end in 0 s");
}

}  // namespace
}  // namespace ringlane::bench

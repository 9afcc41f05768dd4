// What the adapter finds out about a kernel: whether it waits, how long it is, and whether adapted
// code would give the same results.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "ptx_support.hpp"

namespace ringlane::ptx {
namespace {

// `body`, n times.
std::string counted(std::string_view body) {
  return fmt::format(
      "mov.u32 %r7, 0; AGAIN: {} add.u32 %r7, %r7, 1; setp.lt.u32 %p3, %r7, %r0; @%p3 bra AGAIN;",
      body);
}

// `body`, until it leaves 0 in %r2.
std::string until_zero(std::string_view body) {
  return fmt::format("SPIN: {} setp.ne.u32 %p0, %r2, 0; @%p0 bra SPIN;", body);
}

constexpr std::string_view kRetry =
    "ld.global.u32 %r3, [%rd0]; RETRY: add.u32 %r4, %r3, 1; atom.cas.b32 %r2, [%rd0], %r3, %r4;"
    "setp.ne.u32 %p1, %r2, %r3; mov.u32 %r3, %r2; @%p1 bra RETRY;";

TEST(PtxWaiting, FindsEachWayToWait) {
  const std::string before = ".shared .u32 flag; .extern .func unseen();" +
                             function("poll", "ld.volatile.u32 %r2, [%rd0]; st.u32 [%rd1], %r2;") +
                             function("spin", until_zero("ld.volatile.u32 %r2, [%rd0];"));
  for (const std::string& body : std::vector<std::string>{
           until_zero("ld.volatile.global.u32 %r2, [%rd0];"),
           until_zero("ld.acquire.sys.u32 %r2, [%rd0];"),
           until_zero("ld.global.cg.u32 %r2, [%rd0];"),
           until_zero("atom.global.add.u32 %r2, [%rd0], 0;"),
           until_zero("atom.global.cas.b32 %r2, [%rd0], 0, 1;"),
           until_zero("membar.gl; ld.global.u32 %r2, [%rd0];"),
           until_zero("mov.u32 %r3, %clock; ld.global.u32 %r2, [%rd0]; min.u32 %r2, %r2, %r3;"),
           until_zero("call poll; ld.local.u32 %r2, [%rd1];"),
           until_zero("ld.relaxed.gpu.u32 %r3, [%rd0]; setp.eq.u32 %p1, %r3, 0;"
                      "bar.red.popc.u32 %r2, 0, %p1;"),
           // One thread polls, and tells the others through shared memory, by where it goes.
           until_zero("ld.volatile.u32 %r3, [%rd0]; setp.eq.u32 %p1, %r3, 0; @%p1 bra SKIP;"
                      "st.shared.u32 [flag], 0; SKIP: bar.sync 0; ld.shared.u32 %r2, [flag];"),
           until_zero(kRetry),
           ("RETRY: atom.cas.b32 %r2, [%rd0], %r3, 1; setp.eq.u32 %p1, %r2, %r3; mov.u32 %r3, %r2;"
            "@%p1 bra RETRY;"),
           "RETRY: atom.cas.b32 %r2, [%rd0], %r3, 1; setp.ne.u32 %p1, %r2, %r3; @%p1 bra RETRY;",
           counted(until_zero("ld.volatile.u32 %r2, [%rd0];")),
           counted("ld.volatile.u32 %r2, [%rd0]; setp.eq.u32 %p0, %r2, 1; @%p0 ret;"),
           counted("nanosleep.u32 100;"),
           "EVER: ld.volatile.u32 %r2, [%rd0]; st.u32 [%rd0+4], %r2; bra EVER;",
           "call spin;",
           "call unseen;",
           "barrier.cluster.wait;",
       }) {
    EXPECT_TRUE(entry_with(body, before).may_wait) << body;
  }
}

TEST(PtxWaiting, PassesLoopsThatWaitForNobody) {
  const std::string before = ".shared .u32 flag; .extern .func vprintf();" +
                             function("count", "atom.add.u32 %r2, [%rd0], 1;");
  for (const std::string& body : std::vector<std::string>{
           "atom.global.add.u32 %r0, [%rd0], 1;" + counted("ld.volatile.u32 %r2, [%rd0];"),
           counted("atom.global.add.u32 %r2, [%rd0], 1;"),
           counted("atom.global.add.u32 %r2, [%rd0], 1; setp.gt.u32 %p0, %r2, 9; @%p0 bra FULL;"
                   "st.global.u32 [%rd0+4], %r2; FULL:"),
           counted("mov.u32 %r2, %clock; st.global.u32 [%rd0], %r2; membar.gl;"),
           until_zero("mov.u32 %r3, %clock; shr.u32 %r2, %r3, 20;"),
           counted("call count;"),
           counted(kRetry),
           until_zero("ld.volatile.shared.u32 %r2, [flag];"),
           until_zero("ld.global.u32 %r2, [%rd0]; atom.global.add.u32 %r3, [%rd1], 1;"),
           "call vprintf;",
       }) {
    EXPECT_FALSE(entry_with(body, before).may_wait) << body;
  }
}

TEST(PtxPrinting, IsFoundWhateverElseTheKernelCalls) {
  const std::string before =
      ".extern .func vprintf(); .extern .func __assertfail(); .extern .func elsewhere();" +
      function("report", "call vprintf;");
  EXPECT_TRUE(entry_with("call __assertfail; call vprintf;", before).may_print);
  EXPECT_TRUE(entry_with("call __assertfail; call report;", before).may_print);
  EXPECT_TRUE(entry_with("call elsewhere;", before).may_print);
  EXPECT_FALSE(entry_with("call __assertfail;", before).may_print);
}

TEST(PtxLength, FollowsCalls) {
  const std::string before = function("f", "bar.sync 0;") + function("g", "call f; call f;") +
                             function("loops", counted("")) + ".extern .func vprintf();";
  const Entry straight = entry_with("bra B; A: ret; B: call g; bra A;", before);
  EXPECT_EQ(straight.instructions, 8U + 3 + (2 * 2));
  EXPECT_TRUE(straight.uses_barrier);
  EXPECT_FALSE(straight.has_loop);
  EXPECT_FALSE(entry_with("bar.warp.sync -1;").uses_barrier);
  EXPECT_TRUE(entry_with("call loops;", before).has_loop);
  EXPECT_TRUE(entry_with("call vprintf;", before).has_loop);

  std::string doubling = function("f0", "");
  for (int level = 1; level <= 80; ++level) {
    doubling +=
        function(fmt::format("f{}", level), fmt::format("call f{0}; call f{0};", level - 1));
  }
  EXPECT_EQ(entry_with("call f80;", doubling).instructions, 0xffffffff);
}

// Around `body`, %f0 to %f2 are loaded and %f2 is stored.
Entry computing(std::string_view body) {
  return entry_with(fmt::format(".local .f32 kept; setp.eq.u32 %p0, %r0, 1; ld.f32 %f0, [%rd0];"
                                "ld.global.f32 %f1, [%rd0]; ld.global.f32 %f2, [%rd0]; {}"
                                "st.global.f32 [%rd0], %f2;",
                                body),
                    ".func (.reg .f32 %z) less(.reg .f32 %x) { sub.f32 %z, %x, 1.5; ret; }");
}

const std::string kProduct = "mul.f32 %f3, %f1, %f1;";
const std::string kSum = "sub.f32 %f2, %f2, %f3;";
const std::string kBranch = "@%p0 bra ON; st.global.u32 [%rd0], 1; ON:";

TEST(PtxRounding, KeepsKernelsInWhichTheAssemblerHasNoChoice) {
  for (const std::string& body : {
           kProduct + kSum,
           counted(kProduct + kSum),
           counted(kProduct + "neg.f32 %f3, %f3;" + kSum + kSum),
           "mul.rn.f32 %f3, %f1, %f1;" + counted(kSum),
           kProduct + counted("fma.rn.f32 %f2, %f2, %f1, %f3;"),
           kProduct + kSum + "st.global.f32 [%rd0], %f3;",
           kProduct + kSum + kBranch,
           kProduct + "sqrt.rn.f32 %f3, %f3;" + kBranch + kSum,
       }) {
    EXPECT_EQ(computing(body).reason, "") << body;
  }
}

TEST(PtxRounding, RefusesKernelsInWhichItMayChooseOtherwise) {
  for (const auto& [body, reason] : std::vector<std::pair<std::string, std::string>>{
           {kProduct + kBranch + kSum, "after a branch"},
           {kProduct + "sqrt.rn.f32 %f4, %f3;" + kBranch + kSum, "after a branch"},
           {kProduct + "mov.b64 %rd1, {%f3, %f1};" + kBranch + "mov.b64 {%f3, %f4}, %rd1;" + kSum,
            "after a branch"},
           {kProduct + "neg.f32 %f4, %f3; selp.f32 %f3, %f4, %f1, %p0;" + kBranch + kSum, "branch"},
           {"mul.f16x2 %r2, %r0, %r1;" + kBranch + "add.f16x2 %r3, %r2, %r1; mov.b32 %f2, %r3;",
            "after a branch"},
           {"div.approx.f32 %f3, %f1, %f2;" + counted(kSum), "iteration"},
           {counted(kSum + kProduct), "iteration"},
           {counted(kProduct) + "mul.f32 %f2, %f3, 0f3F000000;", "iteration"},
           {counted(kProduct + kSum) + "st.global.f32 [%rd0], %f3;", "for later code"},
           {kProduct + kSum + kBranch + "st.global.f32 [%rd0], %f3;", "for later code"},
           {kProduct + "bar.sync 0;" + kSum, "barrier"},
           {kProduct + "st.local.f32 [kept], %f3; ld.local.f32 %f3, [kept];" + kSum, "local array"},
           {kProduct + "call (%f2), less, (%f3);", "a call"},
           {counted("cvt.rn.f32.u32 %f4, %r7; mul.f32 %f3, %f4, 0f3E99999A;" + kSum), "constant"},
           {counted("cvt.rn.f32.u32 %f4, %r7; sin.approx.f32 %f3, %f4;" + kSum), "approximates"},
       }) {
    EXPECT_TRUE(mentions(computing(body).reason, reason)) << body;
  }
}

TEST(PtxRounding, FusesNothingIfTheLaunchedCodeDoesNot) {
  const std::string body =
      "ld.f32 %f1, [%rd0];" + kProduct + kBranch + kSum + "st.f32 [%rd0], %f2;";
  const Module module = Module::parse(module_with(body).append(kUnfusedMark));
  const std::string text = module.adapt({"k"}, "pre").text;
  EXPECT_TRUE(mentions(text, "mul.rn.f32"));
  EXPECT_TRUE(mentions(text, "sub.rn.f32"));
}

std::string reason_for_target(std::string_view target, std::string_view body) {
  std::string text = module_with(body, ".shared .u32 s;");
  return Module::parse(text.replace(text.find("sm_90"), 5, target)).entries().at(0).reason;
}

TEST(PtxVerdict, RefusesWhatDependsOnTheTarget) {
  for (const std::string_view body : {"st.shared.u32 [s], 1;", "ld.volatile.u32 %r2, [%rd0];",
                                      "vote.sync.ballot.b32 %r2, %p0, -1;"}) {
    EXPECT_TRUE(mentions(reason_for_target("sm_61", body), "warps that run in step"));
    EXPECT_EQ(reason_for_target("sm_70", body), "");
  }
  EXPECT_EQ(reason_for_target("sm_52", "st.global.u32 [%rd0], %r1;"), "");
  EXPECT_TRUE(mentions(reason_for_target("sm_90, debug", "ld.f32 %f1, [%rd0];" + kProduct + kSum +
                                                             "st.f32 [%rd0], %f2;"),
                       "debugging"));
}

TEST(PtxVerdict, RefusesToTestTheSpaceOfWhatItMoves) {
  const std::string before = ".const .u32 c;" + function("f", "isspacep.global %p0, %rd1;");
  EXPECT_TRUE(entry_with("ld.const.u32 %r2, [c]; call f;", before).resident);
  for (const std::string_view body :
       {"cvta.const.u64 %rd1, c; call f;", "mov.u64 %rd1, n; cvta.param.u64 %rd1, %rd1; call f;"}) {
    EXPECT_TRUE(mentions(entry_with(body, before).reason, "address space"));
  }
}

}  // namespace
}  // namespace ringlane::ptx

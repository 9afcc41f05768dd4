// Parsing PTX, judging its kernels, and what adapting does to them.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "ptx_support.hpp"

namespace ringlane::ptx {
namespace {

std::string repeated(std::string_view text, int times) {
  std::string all;
  for (; times > 0; --times) {
    all += text;
  }
  return all;
}

Adapted adapt(std::string_view body, std::string_view before = {}) {
  return Module::parse(module_with(body, before)).adapt({"k"}, "pre");
}

testing::AssertionResult fails_to_parse(const std::string& text, std::string_view message) {
  return refuses([&] { Module::parse(text, "k.ptx"); }, message, ErrorCode::compile_failed);
}

TEST(PtxParser, DescribesParametersAndBounds) {
  const Module module = Module::parse(std::string(kHeader) + R"(
    .visible .entry first(.param .u8 flag, .param .align 8 .b8 record[20], .param .f32 scale,
                          .param .u64 .ptr .global .align 256 out) .maxntid 16, 4 { ret; }
    .entry second .reqntid 128 { ret; })");
  EXPECT_EQ(module.target(), "sm_90");
  ASSERT_EQ(module.entries().size(), 2U);
  const Entry& first = module.entries()[0];
  std::string layout;
  for (const Parameter& p : first.parameters) {
    layout += fmt::format("{} {}{}{} {}@{}; ", p.name, p.type, p.is_array ? "[]" : "",
                          p.is_pointer ? "*" : "", p.size_bytes, p.offset_bytes);
  }
  EXPECT_EQ(layout, "flag u8 1@0; record b8[] 20@8; scale f32 4@28; out u64* 8@32; ");
  EXPECT_EQ(first.argument_bytes, 40U);
  EXPECT_EQ(first.max_threads, 64U);
  EXPECT_TRUE(first.required_block.empty());
  EXPECT_EQ(module.entries()[1].required_block, (std::vector<std::uint32_t>{128, 1, 1}));
}

TEST(PtxParser, ListsTheVariablesThatHaveSymbols) {
  const Module module = Module::parse(module_with("", R"(
    .global .align 4 .u32 one, grid[3][4];
    .visible .const .f32 gains[] = {1.0, 2.5e-3, 0f3F800000};
    .extern .global .u32 elsewhere;
    .global .align 1 .b8 $str[2] = {65, 0};)"));
  std::string listed;
  for (const Variable& v : module.variables()) {
    listed += fmt::format("{}{} {}; ", v.is_constant ? "const " : "", v.symbol, v.size_bytes);
  }
  EXPECT_EQ(listed, "one 4; grid 48; const gains 12; ");
}

TEST(PtxParser, LineEndsCommentsAndDebugDirectivesChangeNothing) {
  const std::string noisy = module_with(
      ".loc 1 7 3, function_name $L__info_string0+4, inlined_at 1 9 1\n"
      "st.global.u32 /* exit; */ [%rd0], // bar.sync 1;\n %r1;",
      ".file 1 \"a;\\\"//b.cu\", 12, 34\n.section .debug_str { $L__info_string0: .b8 1,0 }");
  std::string saved = "\xEF\xBB\xBF// From another system.\r\n\r\n";
  for (const char c : noisy) {
    saved += c == '\n' ? std::string("\r\n") : std::string(1, c);
  }
  EXPECT_EQ(Module::parse(saved + '\0').adapt({"k"}, "pre").text,
            adapt("st.global.u32 [%rd0], %r1;").text);
}

TEST(PtxParser, ErrorsGiveTheLineAndTheCause) {
  EXPECT_TRUE(fails_to_parse("", "k.ptx(1): error: this is not PTX"));
  EXPECT_TRUE(fails_to_parse(module_with("mov.u32 %r2, 1\nexit;"), "(9): error: expected ','"));
  EXPECT_TRUE(fails_to_parse(module_with("\n/* exit;"), "(9): error: this comment is never"));
  EXPECT_TRUE(fails_to_parse(module_with("ld.u32 %r2, [%rd0;"), "closing bracket"));
  EXPECT_TRUE(fails_to_parse(module_with("\x01"), "byte 0x01"));
  EXPECT_TRUE(fails_to_parse(module_with("", ".entry k() { ret; }"), "defined twice"));
  EXPECT_TRUE(fails_to_parse(module_with("", ".global .align 3 .b8 x;"), "power of two"));
  EXPECT_TRUE(fails_to_parse(module_with("", ".global .b8 x[4294967296][4294967296];"), "larger"));
  EXPECT_TRUE(fails_to_parse(module_with(std::string(100'000, '{')), "nested more than 256"));
  EXPECT_TRUE(fails_to_parse(module_with("ld" + repeated(".param", 65)), "more than 64 modifiers"));
  EXPECT_TRUE(fails_to_parse(module_with("", ".entry (.param .u64 x) f() {}"), "function's name"));
}

TEST(PtxParser, EveryTruncationIsRefusedOrLosesTheKernel) {
  const std::string text =
      module_with("{ .reg .pred p; @!p bra L; call f, (); L: }",
                  ".const .u32 t[] = {1, 2}; .file 1 \"a\"\n" + function("f", "bar.sync 0;"));
  for (std::size_t size = 0; size + 1 < text.size(); ++size) {
    try {
      EXPECT_TRUE(Module::parse(text.substr(0, size)).entries().empty()) << size;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::compile_failed) << size;
    }
  }
}

TEST(PtxParser, TakesLongChainsOfCallsAndBranches) {
  constexpr int kLinks = 3000;
  std::string functions = function("f0", "bar.sync 0;");
  std::string body = "setp.eq.u32 %p0, %r1, 0;\n";
  for (int link = 1; link <= kLinks; ++link) {
    functions += fmt::format(".func f{}() {{ call f{}; }}\n", link, link - 1);
    body += "@%p0 bra DONE;\n";
  }
  EXPECT_TRUE(
      mentions(adapt(fmt::format("{}call f{}; DONE:", body, kLinks), functions).text, "$rl_drain"));
}

TEST(PtxVerdict, SaysWhyAKernelIsNotResident) {
  struct Case {
    std::string body;
    std::string before;
    std::string_view reason;
  };
  const std::vector<Case> cases = {
      {"call vprintf;", ".extern .func vprintf();", "calls printf"},
      {"call f;", ".extern .func __assertfail();" + function("f", "call __assertfail;"), "assert"},
      {"call malloc;", ".extern .func malloc();", "malloc"},
      {"call other;", ".extern .func other();", "calls 'other'"},
      {"call f;", ".func f();" + function("g", "call f;") + function("f", "call g;"), "recursion"},
      {"shape: .callprototype _ (); call %rd0, (), shape;", "", "function pointer"},
      {"mov.u64 %rd1, f;", function("f", ""), "address of a function"},
      {"bar.sync 1;", "", "numbered barriers"},
      {"bar.sync 0, 64;", "", "numbered barriers"},
      {"bar.arrive 0, 64;", "", "numbered barriers"},
      {"barrier.cluster.arrive;", "", "clusters"},
      {"mov.u32 %r2, %clusterid.x;", "", "clusters"},
      {"mov.u32 %r2, %envreg1;", "", "grid group"},
      {"mov.u32 %r2, %dynamic_smem_size;", "", "'%dynamic_smem_size'"},
      {"mov.v4.u32 {%r2, %r3, %r4, %r5}, %tid;", "", "'%tid'"},
      {"frobnicate.u32 %r2;", "", "'frobnicate'"},
      {"cp.async.bulk.commit_group;", "", "'cp.async.bulk'"},
      {"tex.1d.v4.s32.s32 {%r2, %r3, %r4, %r5}, [%rd0, {%r1}];", "", "textures"},
      {"shfl.up.b32 %r2, %r1, 1, 0;", "", "without a mask"},
      {"bra NOWHERE;", "", "unknown label"},
      {"T: .branchtargets A, NOWHERE; brx.idx %r1, T; A:", "", "unknown label"},
      {"@%laneid bar.sync 0;", "", "no predicate"},
      {"@%clock bar.sync 0;", ".global .u32 %clock;", "no predicate"},
      {"{ INNER: } bra INNER;", "", "unknown label"},
      {".local .b8 a[600]; call f;", function("f", ".local .b8 b[600];"), "1200 bytes"},
      {"ld.global.u32 %r2, [x];", ".extern .global .u32 x;", "does not define"},
      {"ld.global.u32 %r2, [x];", ".global .attribute(.managed) .u32 x;", "managed"},
      {"mov.u32 %r2, c;", ".const .u32 c;", "addresses 'c'"},
      {"ld.const.u32 %r2, [%rd0];", ".const .u32 c; .global .u64 p = c;", "constant memory"},
      {"mov.u32 %r2, s;", ".extern .shared .align 1024 .b8 s[];", "aligns shared memory"},
      {".reg .b32 %rl_arena;", "", "'%rl_'"},
  };
  for (const Case& each : cases) {
    const Module module = Module::parse(module_with(each.body, each.before));
    EXPECT_FALSE(module.entries().at(0).resident) << each.body;
    EXPECT_TRUE(mentions(module.entries().at(0).reason, each.reason));
    EXPECT_TRUE(refuses([&] { static_cast<void>(module.adapt({"k"}, "pre")); }, each.reason));
  }
}

TEST(PtxVerdict, OneKernelDoesNotSpoilAnother) {
  const Module module = Module::parse(module_with("", ".entry big() .explicitcluster { ret; }"));
  EXPECT_TRUE(mentions(module.entries().at(0).reason, "clusters"));
  EXPECT_TRUE(module.entries().at(1).resident);
  EXPECT_TRUE(refuses([&] { static_cast<void>(module.adapt({"none"}, "pre")); }, "no kernel"));
  EXPECT_TRUE(refuses([&] { static_cast<void>(module.adapt({"k"}, "a;b")); }, "identifier"));
}

TEST(PtxVerdict, QuotesOnlyTheStartOfALongName) {
  const std::string name(100'000, 'x');
  for (const std::string& text : {module_with(name + ";"), module_with("", "." + name + ";")}) {
    const std::string reason = Module::parse(text).entries().at(0).reason;
    EXPECT_TRUE(mentions(reason, "xxx"));
    EXPECT_LT(reason.size(), 2000U);
  }
}

// The protocols of the function for whole warps.
std::string protocols_of(std::string_view body, std::string_view before = {}) {
  std::string text = adapt(body, before).text;
  text.resize(std::min(text.size(), text.find("_ragged")));
  text.erase(0, text.find(".visible"));
  return fmt::format("{}{}", mentions(text, "$rl_drain") ? "drain" : "",
                     mentions(text, "%rl_returned") ? "track" : "");
}

TEST(PtxDivergence, BarriersStayPlainWhenEveryThreadMeetsThem) {
  for (const std::string_view body : {
           "mov.u32 %r2, %ctaid.x; setp.eq.u32 %p0, %r2, %r0; @%p0 ret; bar.sync 0;",
           "setp.eq.u32 %p0, %r1, 0; @%p0 bra L; st.u32 [%rd0], 1; L: bar.sync 0;",
           "bar.sync 0; setp.eq.u32 %p0, %r1, 0; @%p0 ret; st.u32 [%rd0], 1;",
           "setp.eq.u32 %p0, %r1, 0; @%p0 bra L; trap; L: bar.sync 0;",
           "L: add.u32 %r1, %r1, 64; setp.lt.u32 %p0, %r1, %r0; @%p0 bra L; bar.sync 0;",
           "L: setp.eq.u32 %p0, %r1, 0; bar.red.or.pred %p1, 0, %p0; @%p1 bra L;",
           ("mov.u32 %r2, 1; L: setp.lt.u32 %p0, %r1, %r2; @%p0 bra M; st.u32 [%rd0], 1;"
            "M: bar.sync 0; shl.b32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, %r0; @%p1 bra L;"),
           "{ .reg .b32 %r0; mov.u32 %r0, %tid.x; } setp.eq.u32 %p0, %r0, 0; @%p0 ret; bar.sync 0;",
       }) {
    EXPECT_EQ(protocols_of(body), "") << body;
  }
}

TEST(PtxDivergence, BarriersDrainWhenAThreadCanSkipOne) {
  for (const std::string_view body : {
           "setp.eq.u32 %p0, %r1, 0; @%p0 exit; bar.sync 0;",
           "setp.eq.u32 %p0, %r1, 0; @%p0 bar.sync 0;",
           "setp.eq.u32 %p0, %r1, 0; @%p0 ret; L: bar.sync 0; bra L;",
           "L: bar.sync 0; add.u32 %r1, %r1, 64; setp.lt.u32 %p0, %r1, %r0; @%p0 bra L;",
           "ld.global.u32 %r2, [%rd0]; setp.eq.u32 %p0, %r2, 0; @%p0 ret; bar.sync 0;",
           "atom.add.u32 %r2, [%rd0], 1; setp.eq.u32 %p0, %r2, 0; @%p0 ret; bar.sync 0;",
           "mov.u32 %r2, %clock; setp.eq.u32 %p0, %r2, 0; @%p0 ret; bar.sync 0;",
           "T: .branchtargets A, B; brx.idx %r1, T; A: bar.sync 0; B:",
           ("mov.u32 %r2, 0; setp.eq.u32 %p0, %r1, 0; @%p0 bra L; mov.u32 %r2, 1;"
            "L: setp.eq.u32 %p1, %r2, 0; @%p1 ret; bar.sync 0;"),
       }) {
    EXPECT_EQ(protocols_of(body), "drain") << body;
  }
}

TEST(PtxDivergence, FollowsManyBranchesToOnePlace) {
  const std::string loops = "setp.eq.u32 %p0, %r1, 0; L:" + repeated("@%p0 bra L;", 3000);
  EXPECT_EQ(protocols_of(loops + "bar.sync 0;"), "");
  EXPECT_EQ(protocols_of(loops + "bar.sync 0; @%p0 bra L;"), "drain");

  const std::string table = "T: .branchtargets " + repeated("A, ", 3000) + "B;";
  const std::string jumps = table + repeated("@%p1 brx.idx %r0, T;", 3000);
  EXPECT_EQ(protocols_of(jumps + "brx.idx %r0, T; A: bar.sync 0; B:"), "");
  EXPECT_EQ(protocols_of(jumps + "brx.idx %r1, T; A: bar.sync 0; B:"), "drain");
  EXPECT_EQ(protocols_of(jumps + "brx.idx %r1, T; A: B: bar.sync 0;"), "");
}

TEST(PtxDivergence, LooksThroughCalls) {
  const std::string waits = function("f", "bar.sync 0;");
  EXPECT_EQ(protocols_of("call f;", waits), "");
  EXPECT_EQ(protocols_of("setp.eq.u32 %p0, %r1, 0; @%p0 call f;", waits), "drain");
  EXPECT_EQ(
      protocols_of("call f; bar.sync 0;", function("f", "setp.eq.u32 %p0, %laneid, 0; @%p0 exit;")),
      "drain");
}

TEST(PtxDivergence, LanesAreTrackedOnlyIfOneCanReturnBeforeACollective) {
  const std::string skip = "setp.eq.u32 %p0, %r1, 0; @%p0 bra L; bar.warp.sync -1; L:";
  EXPECT_EQ(protocols_of("bar.warp.sync -1;"), "");
  EXPECT_EQ(protocols_of(skip), "track");
  EXPECT_EQ(protocols_of(skip + "bar.sync 0;"), "");
  EXPECT_EQ(protocols_of(skip + "@%p0 ret; bar.sync 0;"), "draintrack");
}

TEST(PtxRewriter, AnElementWiseKernelPaysOnlyForWhatItReads) {
  const Adapted adapted = adapt("st.global.u32 [%rd0], %r1;");
  const AdaptedKernel& kernel = adapted.kernels.at(0);
  EXPECT_EQ(kernel.ragged.symbol, kernel.entry.symbol);
  EXPECT_FALSE(kernel.takes_idle_lanes);
  EXPECT_EQ(kernel.entry.arena_bytes, 0U);
  EXPECT_TRUE(adapted.table_symbol.empty());
  EXPECT_TRUE(mentions(adapted.text, "ld.shared.u64 %rd0, [%rl_arguments+8];"));
  for (const std::string_view unused : {"%rl_packet", "%rl_block", "%rl_barrier", "%rl_arena"}) {
    EXPECT_FALSE(mentions(adapted.text, unused));
  }
}

TEST(PtxRewriter, PlainBarriersAreTheBlocksOwnAndStayAligned) {
  const std::string text = adapt("bar.sync 0; barrier.sync 0;").text;
  EXPECT_TRUE(mentions(text,
                       "barrier.sync.aligned %rl_barrier, %rl_barrier_threads;\n"
                       "\tbarrier.sync %rl_barrier, %rl_barrier_threads;"));
}

TEST(PtxRewriter, ABlockOfOneWarpUsesNoNamedBarrier) {
  const std::string text = adapt("bar.sync 0; bar.red.popc.u32 %r2, 0, %p0;").text;
  const std::string one_warp = text.substr(0, text.find(".visible"));
  EXPECT_TRUE(mentions(one_warp, "bar.warp.sync"));
  EXPECT_FALSE(mentions(one_warp, "barrier."));
  EXPECT_TRUE(mentions(text.substr(text.find("_ragged")), "call pre_kernel0_warp"));
}

TEST(PtxRewriter, SharedMemoryOverlaysTheArena) {
  const std::string before = ".shared .align 2 .b8 a[6]; .shared .b8 unused[999];" +
                             function("f", ".shared .align 8 .b8 b[12]; st.shared.u32 [b+4], 1;") +
                             ".extern .shared .align 64 .b8 dynamic[];";
  const std::string_view body = "st.shared.u8 [a], 1; call f; st.shared.u8 [dynamic+1], 1;";
  EXPECT_EQ(Module::parse(module_with(body, before)).entries().at(0).static_shared_bytes, 20U);
  const Adapted adapted = adapt(body, before);
  EXPECT_EQ(adapted.kernels.at(0).entry.arena_bytes, 64U);
  for (const std::string_view use : {"[%rl_arena+0]", "[%rl_arena+12]", "[%rl_arena+65]"}) {
    EXPECT_TRUE(mentions(adapted.text, use));
  }
  EXPECT_FALSE(mentions(adapted.text, ".shared .align"));
}

TEST(PtxRewriter, VariablesComeFromTheTableAndNoLoadIsReadOnly) {
  const Adapted adapted = adapt(
      "ld.const.u32 %r2, [c+4]; ld.global.nc.u32 %r3, [g]; ldu.global.u32 %r4, [c];"
      "mov.u64 %rd1, $str;",
      ".global .u32 g, unused; .const .u32 c[2]; .const .b8 $str[2] = {65, 0};");
  EXPECT_EQ(adapted.variables, (std::vector<std::string>{"c", "g"}));
  EXPECT_EQ(adapted.table_symbol, "pre_variables");
  EXPECT_TRUE(mentions(adapted.text, ".visible .const .align 8 .u64 pre_variables[2];"));
  EXPECT_TRUE(mentions(adapted.text, "[2] = {65, 0};"));
  for (const std::string_view gone : {".nc", "ldu", "ld.const.u32", "$str"}) {
    EXPECT_FALSE(mentions(adapted.text, gone));
  }
}

TEST(PtxRewriter, OldTargetsAreRaisedToTheExecutors) {
  const Module module = Module::parse(
      ".version 4.3 .target sm_30, debug .address_size 64\n"
      ".entry k() { ret; }");
  EXPECT_TRUE(module.adapt({"k"}, "pre").text.starts_with(".version 6.3\n.target sm_75\n"));
}

}  // namespace
}  // namespace ringlane::ptx

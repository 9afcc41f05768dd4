#include "fixture.hpp"

namespace gpu_simulator {
namespace {

using Interpreter = Simulator;

// The values are worked out from the PTX manual.
TEST_F(Interpreter, ComputesTheEdgeCases) {
  const std::vector<std::pair<std::string, std::uint32_t>> cases{
      {"mul.hi.s32 %r0, -2, 3;", 0xffffffff},
      {"mul.hi.u64 %d0, -1, 6; cvt.u32.u64 %r0, %d0;", 5},
      {"div.s32 %r0, 0x80000000, -1;", 0x80000000},
      {"rem.s32 %r0, -7, 2;", 0xffffffff},
      {"shr.s32 %r0, -8, 40;", 0xffffffff},
      {"shl.b32 %r0, 1, 32;", 0},
      {"bfe.s32 %r0, 0xf0, 4, 4;", 0xffffffff},
      {"bfe.u32 %r0, 0xf0000000, 30, 8;", 3},
      {"bfi.b32 %r0, 0xab, 0x11111111, 8, 4;", 0x11111b11},
      {"bfind.s32 %r0, -2;", 0},
      {"bfind.shiftamt.u32 %r0, 1;", 31},
      {"brev.b32 %r0, 6;", 0x60000000},
      {"prmt.b32 %r0, 0x83020100, 0x07060504, 0xb415;", 0xff040105},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x96;", 0x96},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
      {"shf.r.clamp.b32 %r0, 1, 2, 40;", 2},
      {"dp4a.s32.u32 %r0, 0xff02, 0xff03, 1;", -248},
      {"add.cc.u32 %r0, -1, 1; addc.u32 %r0, 5, 0;", 6},
      {"sub.cc.u32 %r0, 0, 1; subc.u32 %r0, 5, 0;", 4},
      {"cvt.s32.s8 %r0, 0x180;", 0xffffff80},
      {"cvt.sat.u8.s32 %r0, 300;", 255},
      {"cvt.rni.s32.f32 %r0, 2.5;", 2},
      {"cvt.rmi.s32.f64 %r0, -0.5;", 0xffffffff},
      {"cvt.rzi.u32.f32 %r0, 1.0e+20;", 0xffffffff},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0},
      {"cvt.rz.f32.u32 %r0, 0xffffffff;", 0x4f7fffff},
      {"cvt.rn.f16.f32 %r0, 1.5;", 0x3e00},
      {"add.rp.f32 %r0, 1.0, 0f00800000;", 0x3f800001},
      {"mul.ftz.f32 %r0, 0f80800000, 0.5;", 0x80000000},
      {"add.sat.f32 %r0, 1.0, 2.0;", 0x3f800000},
      {"min.f32 %r0, 0f7FC00000, 2.0;", 0x40000000},
      {"div.rn.f32 %r0, 0.0, 0.0;", 0x7fffffff},
      {"setp.ne.f32 %p0, 0f7FC00000, 1.0; selp.u32 %r0, 1, 2, %p0;", 2},
      {"setp.geu.f32 %p0|%p1, 0f7FC00000, 1.0; selp.u32 %r0, 1, 2, %p1;", 2},
      {"mov.b64 {%r1, %r0}, 0x500000004;", 5},
      {"T: .branchtargets A, B; brx.idx 1, T; A: trap; B: mov.u32 %r0, 9;", 9}};
  for (const auto& [code, value] : cases) {
    OK(run(code + "st.u32 [%own], %r0;"));
    EXPECT_EQ(words[0], value) << code;
  }
}

TEST_F(Interpreter, ASpinningLaneDoesNotStarveTheRest) {
  // Each lane waits for its turn, and the highest goes first.
  OK(run(R"(sub.u32 %r0, 31, %t;
            L: ld.volatile.u32 %r1, [%words]; setp.ne.u32 %p0, %r0, %r1; @%p0 bra L;
            red.add.u32 [%words], 1;)",
         32));
  EXPECT_EQ(words[0], 32);
}

TEST_F(Interpreter, LanesReconvergeWhateverTheLayout) {
  OK(run(R"(setp.eq.u32 %p0, %t, 1; @%p0 bra COLD;
            JOIN: activemask.b32 %r0; st.u32 [%own], %r0; ret;
            COLD: add.u32 %r1, %r1, 1; bra JOIN;)",
         3));
  EXPECT_EQ(first(3), (Words{7, 7, 7}));
}

TEST_F(Interpreter, CollectivesGatherLanesAndExcuseThoseThatExit) {
  OK(run(R"(setp.eq.u32 %p0, %t, 4; @%p0 exit;
            setp.lt.u32 %p0, %t, 2; @%p0 bra LOW;
            shfl.sync.bfly.b32 %r0, %t, 2, 31, -1; bra END;
            LOW: shfl.sync.bfly.b32 %r0, %t, 2, 31, -1;
            END: st.u32 [%own], %r0;
            redux.sync.add.u32 %r0, %t, -1; st.u32 [%words+40], %r0;
            vote.sync.ballot.b32 %r0, !%p0, -1; st.u32 [%words+48], %r0;
            and.b32 %r0, %t, 1; match.any.sync.b32 %r0, %r0, -1; st.u32 [%own+56], %r0;)",
         5));
  EXPECT_EQ(first(11), (Words{2, 3, 0, 1, 0, 6, 0b1100, 5, 10, 5, 10}));
}

TEST_F(Interpreter, NamedBarriersCountWarps) {
  OK(run(R"(setp.ge.u32 %p0, %t, 64; @%p0 bra LAST;
            setp.lt.u32 %p1, %t, 40; barrier.red.popc.u32 %r0, 1, 64, %p1;
            st.u32 [%words], %r0; barrier.arrive 2, 96; ret;
            LAST: barrier.sync.aligned 2, 96; ld.u32 %r0, [%words]; st.u32 [%words+8], %r0;)",
         96));
  EXPECT_EQ(first(2), (Words{40, 40}));
}

TEST_F(Interpreter, AClustersBlocksMeetAndShareMemory) {
  CUfunction function = kernel(R"(.shared .u32 s;
      mov.u32 %r0, %cluster_ctarank; st.shared.u32 [s], %ctaid.x;
      barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;
      xor.b32 %r0, %r0, 1; mapa.shared::cluster.u32 %r1, s, %r0; ld.shared::cluster.u32 %r1, [%r1];
      mad.wide.u32 %d0, %ctaid.x, 8, %words; st.u32 [%d0], %r1;
      barrier.cluster.arrive; barrier.cluster.wait;)");
  const CUlaunchAttribute pairs{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {}, {.clusterDim{2, 1, 1}}};
  OK(launch(function, nullptr, 0, 40, 4, {pairs}));
  OK(cuCtxSynchronize());
  EXPECT_EQ(first(4), (Words{1, 0, 3, 2}));
  EXPECT_EQ(launch(function, nullptr, 0, 40, 3, {pairs}), CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

TEST_F(Interpreter, CallsThroughATableInAnotherText) {
  const std::string weak = ".weak .func (.param .b32 r) f() { st.param.b32 [r], 1; ret; }";
  std::array texts{text(R"(mad.wide.u32 %d0, %t, 8, table; ld.const.u64 %d0, [%d0];
                           { .param .b32 r; P: .callprototype (.param .b32 _) _ ();
                             call (r), %d0, (), P; ld.param.b32 %r0, [r]; }
                           st.u32 [%own], %r0;)",
                        ".extern .const .b8 table[];" + weak),
                   kHeader + R"(.visible .func (.param .b32 r) f() { st.param.b32 [r], 2; ret; }
                                .func (.param .b32 r) g() { st.param.b32 [r], 3; ret; }
                                .visible .const .u64 table[] = {f, g};)"};
  std::string log(200, '\0');
  std::array keys{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                  CU_JIT_MAX_REGISTERS};
  std::array<void*, 3> values{log.data(), std::bit_cast<void*>(log.size()),
                              std::bit_cast<void*>(Word{128})};
  CUlinkState link = nullptr;
  void* image = nullptr;
  OK(cuLinkCreate(keys.size(), keys.data(), values.data(), &link));
  for (std::string& each : texts) {
    OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, each.data(), each.size() + 1, "", 0, nullptr,
                     nullptr));
    EXPECT_EQ(cuLinkComplete(link, &image, nullptr),
              &each == &texts[0] ? CUDA_ERROR_INVALID_PTX : CUDA_SUCCESS);
  }
  EXPECT_NE(log.find("undefined reference to 'table'"), log.npos) << log;
  CUfunction function = load(image);
  OK(cuLinkDestroy(link));
  OK(launch(function, nullptr, 0, 2));
  OK(cuCtxSynchronize());
  EXPECT_EQ(first(2), (Words{2, 3}));
  EXPECT_EQ(launch(function, nullptr, 0, 513), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

TEST_F(Interpreter, FaultsAsAGpuDoesAndStaysFaulted) {
  const std::vector<std::pair<std::string, CUresult>> cases{
      {"trap;", CUDA_ERROR_LAUNCH_FAILED},
      {"ld.v2.u64 {%d0, %d1}, [%words+8];", CUDA_ERROR_MISALIGNED_ADDRESS},
      {"st.u32 [%words+2048], 0;", CUDA_ERROR_ILLEGAL_ADDRESS},
      {".shared .u32 s; st.shared.u32 [s+4], 0;", CUDA_ERROR_ILLEGAL_ADDRESS},
      {".shared .u32 s; cvta.shared.u64 %d0, s; st.global.u32 [%d0], 0;",
       CUDA_ERROR_ILLEGAL_ADDRESS},
      {"barrier.sync 1, 96;", CUDA_ERROR_ILLEGAL_INSTRUCTION},
      {"barrier.arrive 1, 64; barrier.arrive 1, 64;", CUDA_ERROR_ILLEGAL_INSTRUCTION},
      {"setp.eq.u32 %p0, %t, 0; @%p0 bar.sync 0; @!%p0 bar.sync 0;",
       CUDA_ERROR_ILLEGAL_INSTRUCTION},
      {"setp.lt.u32 %p0, %t, 32; @%p0 barrier.sync 1, 64;", CUDA_ERROR_LAUNCH_TIMEOUT},
      {"call %words, (), P;", CUDA_ERROR_INVALID_PC}};
  for (const auto& [code, error] : cases) {
    CUcontext context = nullptr;
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    EXPECT_EQ(run(code, 64), error) << code;
    EXPECT_EQ(cuStreamQuery(nullptr), error);
    OK(cuCtxDestroy(context));
  }
}

TEST_F(Interpreter, AbortsAtAnInstructionThatItLacks) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(run("min.relu.s32 %r0, 1, 2;"), "min.relu.s32 %r0, 1, 2");
}

}  // namespace
}  // namespace gpu_simulator

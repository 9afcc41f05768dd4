// Executables, and the kernel dispatch packets that run them.
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <numeric>
#include <ringlane/error.hpp>
#include <ringlane/program.hpp>

#include "embedded/hsa_gfx803_s.hpp"
#include "embedded/hsa_kernels_cl.hpp"
#include "embedded/hsa_kernels_cu.hpp"
#include "hsa/support.hpp"

namespace ringlane::hsa_test {
namespace {

using Packet = hsa_kernel_dispatch_packet_t;

struct SaxpyArguments {
  float a;
  const float* x;
  float* y;
  int n;
};

struct AdvanceArguments {
  u64* state;
  u64 value;
};

/// What `advance` leaves in a word that was 0, after the values 0 to `count` - 1.
u64 after_steps(u64 count) {
  u64 state = 0;
  for (u64 value = 0; value < count; ++value) {
    state = (state * 31) + value;
  }
  return state;
}

class Dispatch : public OnAgent {
 protected:
  static std::string_view source() {
    return takes_opencl() ? embedded::hsa_kernels_cl() : embedded::hsa_kernels_cu();
  }

  /// As `ringlane compile` writes it, for the target in the ISA's name.
  static std::string image() {
    const std::string isa = isa_name_of(agent());
    return compile(source(), isa.substr(isa.find(':') + 1),
                   {.name = takes_opencl() ? "code-object.cl" : "code-object.cu"})
        .bytes;
  }

  hsa_executable_t make_executable() {
    hsa_executable_t made{};
    OK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, nullptr,
                                 &made));
    afterwards([=] { OK(hsa_executable_destroy(made)); });
    return made;
  }

  static hsa_status_t load(hsa_executable_t executable, std::string_view code,
                           hsa_agent_t on = agent()) {
    hsa_code_object_reader_t reader{};
    OK(hsa_code_object_reader_create_from_memory(code.data(), code.size(), &reader));
    const hsa_status_t status =
        hsa_executable_load_agent_code_object(executable, on, reader, nullptr, nullptr);
    OK(hsa_code_object_reader_destroy(reader));
    return status;
  }

  /// Loads the source, unless the test has set `executable_`.
  hsa_executable_symbol_t symbol(const char* name) {
    if (executable_.handle == 0) {
      use(source());
    }
    const hsa_agent_t owner = agent();
    hsa_executable_symbol_t found{};
    OK(hsa_executable_get_symbol_by_name(executable_, name, &owner, &found));
    return found;
  }

  template <class T>
  T ask_kernel(const char* name, hsa_executable_symbol_info_t attribute) {
    return ask<T>(hsa_executable_symbol_get_info, symbol(name), attribute);
  }

  /// With the barrier bit, and a completion signal of its own.
  template <class Arguments>
  Packet packet_of(const char* name, const Arguments& arguments, std::uint32_t items = 1,
                   std::uint16_t group = 1) {
    Packet packet{};
    packet.header = header_of(HSA_PACKET_TYPE_KERNEL_DISPATCH);
    packet.setup = 1;
    packet.workgroup_size_x = group;
    packet.grid_size_x = items;
    packet.workgroup_size_y = packet.workgroup_size_z = packet.grid_size_y = packet.grid_size_z = 1;
    packet.kernel_object = ask_kernel<u64>(name, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT);
    packet.group_segment_size =
        ask_kernel<std::uint32_t>(name, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE);
    packet.kernarg_address = &(shared<Arguments>()[0] = arguments);
    packet.completion_signal = signal();
    return packet;
  }

  bool runs(const Packet& packet) {
    send(queue(), packet);
    return ends(packet.completion_signal);
  }

  /// With `x` in the device's memory, and `y` in fine-grained memory.
  void check_saxpy(int n) {
    std::vector<float> xs(n);
    std::iota(xs.begin(), xs.end(), 0.0F);
    auto* x = static_cast<float*>(on_device(n * sizeof(float)));
    OK(hsa_memory_copy(x, xs.data(), n * sizeof(float)));
    const std::span<float> y = shared<float>(n);
    std::ranges::fill(y, 0.5F);
    ASSERT_TRUE(runs(packet_of("saxpy", SaxpyArguments{2, x, y.data(), n}, n, 128)));
    for (int i = 0; i < n; ++i) {
      ASSERT_EQ(y[i], (2 * xs[i]) + 0.5F) << i;
    }
  }

  void use(std::string_view code) {
    executable_ = make_executable();
    OK(load(executable_, code));
    OK(hsa_executable_freeze(executable_, nullptr));
  }

  /// 250 work-items in groups of 100.
  Packet sum_indices(std::span<unsigned> sums) {
    struct Arguments {
      unsigned char first;
      unsigned* sums;
    };
    return packet_of("sum_indices", Arguments{7, sums.data()}, 250, 100);
  }

  hsa_executable_t executable_{};
};
ON_EACH_AGENT(Dispatch);

TEST_P(Dispatch, SourceGivesTheRightResultOnGridsOfAnySize) {
  for (const int n : {5, 1000, 200'000}) {
    check_saxpy(n);
  }
}

TEST_P(Dispatch, ACompiledFileGivesTheRightResult) {
  const std::string bytes = image();
  const int file = memfd_create("code object", 0);
  ASSERT_EQ(::write(file, bytes.data(), bytes.size()), std::ssize(bytes));
  hsa_code_object_reader_t reader{};
  OK(hsa_code_object_reader_create_from_file(file, &reader));
  close(file);
  executable_ = make_executable();
  OK(hsa_executable_load_agent_code_object(executable_, agent(), reader, nullptr, nullptr));
  EXPECT_EQ(ask_kernel<u64>("saxpy", HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT), 0U);
  REFUSED(load(executable_, bytes), INCOMPATIBLE_ARGUMENTS);  // A second time.
  OK(hsa_executable_freeze(executable_, nullptr));
  check_saxpy(1000);

  REFUSED(hsa_executable_freeze(executable_, nullptr), FROZEN_EXECUTABLE);
  REFUSED(load(executable_, bytes), FROZEN_EXECUTABLE);
  OK(hsa_code_object_reader_destroy(reader));
  REFUSED(hsa_code_object_reader_destroy(reader), INVALID_CODE_OBJECT_READER);
  REFUSED(hsa_code_object_reader_create_from_file(-1, &reader), INVALID_FILE);
  REFUSED(hsa_code_object_reader_create_from_memory(bytes.data(), 0, &reader), INVALID_ARGUMENT);
}

TEST_P(Dispatch, SymbolsDescribeTheirKernels) {
  EXPECT_EQ(symbol("saxpy.kd").handle, symbol("saxpy").handle);
  EXPECT_EQ(ask_kernel<unsigned>("saxpy", HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE),
            sizeof(SaxpyArguments));
  EXPECT_EQ(ask_kernel<hsa_symbol_kind_t>("saxpy", HSA_EXECUTABLE_SYMBOL_INFO_TYPE),
            HSA_SYMBOL_KIND_KERNEL);
  EXPECT_EQ(ask_kernel<unsigned>("saxpy", HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH), 5U);
  EXPECT_STREQ((ask_kernel<std::array<char, 6>>("saxpy", HSA_EXECUTABLE_SYMBOL_INFO_NAME).data()),
               "saxpy");
  EXPECT_EQ(
      ask<hsa_executable_state_t>(hsa_executable_get_info, executable_, HSA_EXECUTABLE_INFO_STATE),
      HSA_EXECUTABLE_STATE_FROZEN);

  int count = 0;
  const auto tally = [](hsa_executable_t, hsa_agent_t, hsa_executable_symbol_t, void* total) {
    ++*static_cast<int*>(total);
    return HSA_STATUS_SUCCESS;
  };
  OK(hsa_executable_iterate_agent_symbols(executable_, agent(), tally, &count));
  OK(hsa_executable_iterate_agent_symbols(executable_, cpu_agent(), tally, &count));
  EXPECT_EQ(count, takes_opencl() ? 7 : 9);

  hsa_executable_symbol_t found{};
  REFUSED(hsa_executable_get_symbol(executable_, nullptr, "daxpy", agent(), 0, &found),
          INVALID_SYMBOL_NAME);
  REFUSED(hsa_executable_get_symbol({}, nullptr, "saxpy", agent(), 0, &found), INVALID_EXECUTABLE);
  REFUSED(hsa_executable_get_symbol_by_name(executable_, nullptr, nullptr, &found),
          INVALID_ARGUMENT);
  REFUSED(hsa_executable_symbol_get_info({}, HSA_EXECUTABLE_SYMBOL_INFO_TYPE, &count),
          INVALID_EXECUTABLE_SYMBOL);
}

TEST_P(Dispatch, CodeForAnotherDeviceAndBadCodeAreRefused) {
  const hsa_executable_t executable = make_executable();
  Elf64_Ehdr amd{};
  std::memcpy(amd.e_ident, ELFMAG "\2\1\1\x40", 8);  // 64 bits, little-endian, for AMD's HSA.
  amd.e_machine = EM_AMDGPU;
  REFUSED(load(executable, {reinterpret_cast<const char*>(&amd), sizeof amd}),
          INCOMPATIBLE_ARGUMENTS);
  REFUSED(load(executable, source(), cpu_agent()), INCOMPATIBLE_ARGUMENTS);
  if (GetParam() != "cpu") {
    REFUSED(load(executable,
                 compile(embedded::hsa_kernels_cu(), "cpu", {.name = "code-object.cu"}).bytes),
            INCOMPATIBLE_ARGUMENTS);
  }
  REFUSED(load(executable, "#include \"absent.h\"\n"), INVALID_CODE_OBJECT);
  REFUSED(load(executable, std::string_view("\1\0\2\0\3", 5)), INVALID_CODE_OBJECT);
  REFUSED(load(executable, source(), {}), INVALID_AGENT);
  REFUSED(load({}, source()), INVALID_EXECUTABLE);
}

TEST_P(Dispatch, AnAssembledAmdCodeObjectIsIncompatible) {
  std::string code;
  try {
    code = compile(embedded::hsa_gfx803_s(), "gfx803", {.name = "vector_add.s"}).bytes;
  } catch (const Error& error) {
    ASSERT_EQ(error.code(), ErrorCode::unsupported) << error.what();
    GTEST_SKIP() << error.what();
  }
  REFUSED(load(make_executable(), code), INCOMPATIBLE_ARGUMENTS);
}

TEST_P(Dispatch, AGridHasThreeDimensions) {
  const std::span<unsigned> out = shared<unsigned>(48);
  Packet packet = packet_of("locate", out.data(), 6, 3);
  packet.setup = 3;
  packet.grid_size_y = 4;
  packet.workgroup_size_y = 2;
  packet.grid_size_z = 2;
  ASSERT_TRUE(runs(packet));
  for (unsigned i = 0; i < out.size(); ++i) {
    EXPECT_EQ(out[i], (100 * (i / 24)) + (10 * (i / 6 % 4 / 2)) + (i % 6 / 3)) << i;
  }
}

TEST_P(Dispatch, AnEmptyGridCompletesAndRunsNothing) {
  u64* state = shared<u64>().data();
  ASSERT_TRUE(runs(packet_of("advance", AdvanceArguments{state, 1}, 0, 0)));
  EXPECT_EQ(*state, 0U);
}

TEST_P(Dispatch, PartialWorkGroupsRunOnlyTheGridsWorkItems) {
  struct Shape {
    std::array<std::uint32_t, 3> items;
    std::array<std::uint16_t, 3> group;
  };
  for (const std::string& code : {std::string(source()), image()}) {
    use(code);
    for (const auto& [items, group] : {Shape{{3, 1, 1}, {2, 1, 1}}, Shape{{13, 9, 3}, {4, 4, 2}}}) {
      const std::span<unsigned> cube = shared<unsigned>(4096);
      Packet packet = packet_of("count_in", cube.data(), items[0], group[0]);
      packet.setup = 3;
      packet.grid_size_y = items[1];
      packet.grid_size_z = items[2];
      packet.workgroup_size_y = group[1];
      packet.workgroup_size_z = group[2];
      ASSERT_TRUE(runs(packet));
      for (unsigned i = 0; i < cube.size(); ++i) {
        ASSERT_EQ(cube[i], i % 16 < items[0] && i / 16 % 16 < items[1] && i / 256 < items[2]) << i;
      }
    }
  }
}

TEST_P(Dispatch, APartialWorkGroupOfCudaSourceKeepsItsPlaceAndItsGroupMemory) {
  if (takes_opencl()) {
    GTEST_SKIP() << "needs Capabilities::cuda_source";
  }
  const std::span<unsigned> sums = shared<unsigned>(5);
  ASSERT_TRUE(runs(sum_indices(sums)));
  EXPECT_EQ(std::vector(sums.begin(), sums.end()),
            (std::vector<unsigned>{4957, 14957, 11232, 0, 0}));
}

TEST_P(Dispatch, APartialWorkGroupOfCompiledCodeWithGroupMemoryIsRefused) {
  use(image());
  const std::span<unsigned> sums = shared<unsigned>(5);
  const Packet packet = sum_indices(sums);
  if (packet.group_segment_size == 0) {
    GTEST_SKIP() << "needs a device that tells a kernel's group memory";
  }
  send(queue(), packet);
  REFUSED(next_error(), INVALID_PACKET_FORMAT);
  EXPECT_EQ(sums[0], 0U);
}

TEST_P(Dispatch, PartialAndWholeWorkGroupsSeeTheSameVariables) {
  if (takes_opencl()) {
    GTEST_SKIP() << "needs Capabilities::cuda_source";
  }
  use(R"(__device__ unsigned total;
         extern "C" __global__ void tally(unsigned* out) { atomicMax(out, atomicAdd(&total, 1) + 1); })");
  unsigned* out = shared<unsigned>().data();
  ASSERT_TRUE(runs(packet_of("tally", out, 4, 2)) && runs(packet_of("tally", out, 3, 2)));
  EXPECT_EQ(*out, 7U);
}

TEST_P(Dispatch, GroupMemoryBeyondTheKernelsOwnIsDynamic) {
  const std::span<unsigned> words = shared<unsigned>(64);
  std::iota(words.begin(), words.end(), 0);
  struct Arguments {
    unsigned* words;
    u64 local_bytes;  // OpenCL C's alone.
  };
  Packet packet = packet_of("mirror", Arguments{words.data(), words.size_bytes()}, 64, 64);
  packet.group_segment_size += words.size_bytes();
  ASSERT_TRUE(runs(packet));
  for (unsigned i = 0; i < words.size(); ++i) {
    EXPECT_EQ(words[i], 1001 * (63 - i));
  }
}

TEST_P(Dispatch, KernelsUseRegisteredAndLockedMemory) {
  std::vector<u64> own(2000);
  u64* first = own.data();
  void* second = nullptr;
  OK(hsa_memory_register(first, 8));
  hsa_queue_t* fed = queue();
  OK(hsa_amd_memory_lock(&own.back(), 8, nullptr, 0, &second));
  send(fed, packet_of("advance", AdvanceArguments{first, 5}));
  const Packet last = packet_of("advance", AdvanceArguments{static_cast<u64*>(second), 6});
  send(fed, last);
  EXPECT_TRUE(ends(last.completion_signal));
  OK(hsa_memory_deregister(first, 8));
  OK(hsa_amd_memory_unlock(&own.back()));
  EXPECT_EQ(own.front(), 5U);
  EXPECT_EQ(own.back(), 6U);
}

// In a new runtime, so that the memory is older than the device's opening.
TEST_P(Dispatch, AKernelFollowsAPointerInMemory) {
  if (takes_opencl()) {
    GTEST_SKIP() << "needs Capabilities::shared_addresses";
  }
  stop_runtime();
  start_runtime();
  u64* target = shared<u64>().data();
  struct Arguments {
    u64** pointer;
    u64 value;
  };
  u64** pointer = &(shared<u64*>()[0] = target);
  ASSERT_TRUE(runs(packet_of("follow", Arguments{pointer, 99})));
  EXPECT_EQ(*target, 99U);
}

TEST_P(Dispatch, TheBarrierBitOrdersKernelsWhateverTheirFenceScopes) {
  constexpr unsigned char kWords = 8;
  hsa_queue_t* fed = queue();
  auto* words = static_cast<u64*>(on_device(kWords * 256));
  OK(hsa_amd_memory_fill(words, 0, kWords * 2));
  u64* sum = shared<u64>().data();
  struct AddArguments {
    const u64* words;
    u64* sum;
    unsigned char count;
  };
  std::vector<Packet> packets;
  u64 expected = 0;
  for (u64 round = 0; round < 5; ++round) {
    for (u64 word = 0; word < kWords; ++word) {
      packets.push_back(packet_of("advance", AdvanceArguments{words + word, round}));
      // Only the first waits. Scopes of none and agent take turns.
      packets.back().header = HSA_PACKET_TYPE_KERNEL_DISPATCH |
                              (int{word == 0} << HSA_PACKET_HEADER_BARRIER) |
                              ((word % 2) << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE);
    }
    packets.push_back(packet_of("add_up", AddArguments{words, sum, kWords}));
    expected += kWords * after_steps(round + 1);
  }
  for (const Packet& packet : packets) {
    send(fed, packet);
  }
  const hsa_signal_t done = signal();
  send(fed, barrier_and(done));
  ASSERT_TRUE(ends(done));
  EXPECT_EQ(*sum, expected);
  for (const Packet& packet : packets) {
    EXPECT_EQ(hsa_signal_load_scacquire(packet.completion_signal), 0);
  }
}

TEST_P(Dispatch, ProfiledKernelsAndBarriersFollowEachOther) {
  hsa_queue_t* fed = queue();
  u64* state = shared<u64>().data();
  std::array<Packet, 30> packets{};
  for (u64 value = 0; value < packets.size(); ++value) {
    packets[value] = packet_of("advance", AdvanceArguments{state, value});
  }
  send(fed, packets[0]);
  OK(hsa_amd_profiling_set_profiler_enabled(fed, 1));
  u64 last_end = timestamp();
  std::vector<hsa_signal_t> signals;
  for (std::size_t index = 1; index < packets.size(); ++index) {
    send(fed, packets[index]);
    signals.push_back(packets[index].completion_signal);
    if (index % 4 == 0) {
      send(fed, barrier_and(signals.emplace_back(signal())));
    }
  }
  for (const hsa_signal_t done : signals) {
    ASSERT_TRUE(ends(done));
    hsa_amd_profiling_dispatch_time_t time{};
    OK(hsa_amd_profiling_get_dispatch_time(agent(), done, &time));
    EXPECT_TRUE(last_end <= time.start && time.start <= time.end && time.end <= timestamp());
    last_end = time.end;
  }
  EXPECT_EQ(*state, after_steps(packets.size()));
}

TEST_P(Dispatch, EightThreadsFeedOneQueueThroughManyWraps) {
  constexpr u64 kEach = 250;
  constexpr std::size_t kThreads = 8;
  hsa_queue_t* fed = queue();
  const std::span<AdvanceArguments> arguments = shared<AdvanceArguments>(kThreads * kEach);
  std::array<u64*, kThreads> states{};
  for (u64*& state : states) {
    state = shared<u64>().data();
  }
  const Packet model = packet_of("advance", AdvanceArguments{});
  hsa_signal_store_relaxed(model.completion_signal, kThreads * kEach * 2);
  in_threads(kThreads, [&](int thread) {
    Packet packet = model;
    for (u64 value = 0; value < kEach; ++value) {
      packet.kernarg_address = &(arguments[(thread * kEach) + value] = {states[thread], value});
      send(fed, packet);
      hsa_barrier_and_packet_t barrier = barrier_and(model.completion_signal);
      barrier.header = header_of(HSA_PACKET_TYPE_BARRIER_AND, value % 2 == 0);
      send(fed, barrier);
    }
  });
  ASSERT_TRUE(ends(model.completion_signal));
  for (const u64* state : states) {
    EXPECT_EQ(*state, after_steps(kEach));
  }
}

TEST_P(Dispatch, AMalformedPacketRunsNothingAndEarlierOnesEnd) {
  u64* state = shared<u64>().data();
  u64 steps = 0;
  const auto error_of = [&](void (*spoil)(Packet&)) {
    const Packet good = packet_of("advance", AdvanceArguments{state, steps++});
    Packet bad = packet_of("advance", AdvanceArguments{state, 99});
    spoil(bad);
    hsa_queue_t* broken = queue();
    send(broken, good);
    send(broken, bad);
    const hsa_status_t status = next_error();
    EXPECT_EQ(hsa_signal_load_scacquire(good.completion_signal), 0);
    EXPECT_EQ(hsa_signal_load_scacquire(bad.completion_signal), 1);
    return status;
  };
  REFUSED(error_of([](Packet& bad) { bad.setup = 0; }), INCOMPATIBLE_ARGUMENTS);
  REFUSED(error_of([](Packet& bad) { bad.workgroup_size_x = 0; }), INVALID_PACKET_FORMAT);
  REFUSED(error_of([](Packet& bad) { bad.grid_size_y = 2; }), INVALID_PACKET_FORMAT);
  REFUSED(error_of([](Packet& bad) { bad.grid_size_x = 1U << 31; }), INVALID_PACKET_FORMAT);
  const auto too_tall = [](Packet& bad) {
    bad.setup = 2;
    bad.grid_size_y = 65'536;
  };
  REFUSED(error_of(too_tall), INVALID_PACKET_FORMAT);
  REFUSED(error_of([](Packet& bad) { bad.workgroup_size_x = 65'535; }), INCOMPATIBLE_ARGUMENTS);
  REFUSED(error_of([](Packet& bad) { bad.kernarg_address = nullptr; }), INVALID_PACKET_FORMAT);
  REFUSED(error_of([](Packet& bad) { bad.group_segment_size = UINT32_MAX; }), INVALID_ALLOCATION);
  REFUSED(error_of([](Packet& bad) { bad.kernel_object = 0; }), INVALID_CODE_OBJECT);
  EXPECT_EQ(*state, after_steps(steps));
}

TEST_P(Dispatch, AQueueCanBeDestroyedWithKernelsInFlight) {
  u64* state = shared<u64>().data();
  const Packet packet = packet_of("advance", AdvanceArguments{state, 1});
  hsa_queue_t* doomed = nullptr;
  OK(hsa_queue_create(agent(), 64, HSA_QUEUE_TYPE_SINGLE, nullptr, nullptr, 0, 0, &doomed));
  for (int count = 0; count < 200; ++count) {
    send(doomed, packet);
  }
  OK(hsa_queue_destroy(doomed));
  const u64 left = *state;
  EXPECT_TRUE(stays(packet.completion_signal, hsa_signal_load_scacquire(packet.completion_signal)));
  EXPECT_EQ(*state, left);
}

TEST_P(Dispatch, AKernelThatTrapsFailsItsSignalAndItsQueue) {
  if (GetParam() != "cpu") {
    GTEST_SKIP() << "needs Capabilities::survives_faults";
  }
  hsa_queue_t* broken = queue();
  const Packet trap = packet_of("fail", 0);
  const hsa_signal_t later = signal();
  send(broken, trap);
  send(broken, barrier_and(later));
  REFUSED(next_error(), EXCEPTION);
  EXPECT_TRUE(ends(trap.completion_signal, -1) && stays(later));
  check_saxpy(100);
}

}  // namespace
}  // namespace ringlane::hsa_test

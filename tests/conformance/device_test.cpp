// Devices, buffers and programs.
#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "embedded/tasks_cl.hpp"
#include "embedded/tasks_cu.hpp"
#include "embedded/threads_cl.hpp"
#include "embedded/threads_cu.hpp"
#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

using Bytes = std::vector<unsigned char>;

constexpr std::array kMemories{Memory::device, Memory::host};

Bytes read_bytes(const Buffer& buffer) {
  Bytes bytes(buffer.size_bytes());
  buffer.download(std::span{bytes});
  return bytes;
}

Words counting(std::size_t count) {
  Words values(count);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

using Devices = Conformance;
RINGLANE_TEST_ON(each_device(), Devices);

TEST_P(Devices, DescribeThemselves) {
  const DeviceInfo& info = device().info();
  EXPECT_EQ(info.id, GetParam().device_id);
  EXPECT_TRUE(info.id.starts_with(info.backend));
  EXPECT_NE(info.name, "");
  EXPECT_NE(info.target, "");
  EXPECT_GE(info.compute_units, 1u);
  const bool cuda = info.capabilities.cuda_source;
  EXPECT_NE(cuda, info.capabilities.opencl_source);
  EXPECT_EQ(info.platform.empty(), cuda);
  EXPECT_EQ(info.version.empty(), cuda);
  EXPECT_TRUE(info.address_bits == 32 || info.address_bits == 64);
  EXPECT_GE(info.max_block, cuda ? 1024u : 256u);
  EXPECT_GE(info.max_shared_bytes, (cuda ? 48u : 32u) << 10);
  EXPECT_GT(info.memory_bytes, 0u);
  EXPECT_GE(device().workers(), 1u);
}

TEST_P(Devices, OpenByIndex) {
  const auto all = Device::list();
  std::size_t index = 0;
  while (all.at(index).id != GetParam().device_id) {
    ++index;
  }
  EXPECT_EQ(Device::open(index).info().id, all[index].id);
  EXPECT_EQ(Device::open(std::to_string(index)).info().id, all[index].id);
  // CUDA devices come before the CPU, and OpenCL devices after it.
  const std::size_t cpu = std::ranges::find(all, "cpu", &DeviceInfo::id) - all.begin();
  ASSERT_LT(cpu, all.size());
  EXPECT_EQ(index > cpu, device().capabilities().opencl_source);
}

TEST_P(Devices, BadRequestsAreRefused) {
  EXPECT_TRUE(throws_because([] { Device::open("abacus"); }, GetParam().device_id));
  EXPECT_TRUE(throws_because([] { Device::open(Device::list().size()); }, GetParam().device_id));
  EXPECT_REFUSED(open({.workers = 1 << 20}), "workers");
  for (const std::size_t capacity : {0, 32, 100, 1 << 21}) {
    EXPECT_REFUSED(device().make_queue({.capacity_tasks = capacity}), "capacity_tasks");
  }
}

TEST_P(Devices, EmptyHandlesAreRefused) {
  const Queue queue = ordered();
  EXPECT_REFUSED(Device().allocate(8));
  EXPECT_REFUSED(Program().kernel("nothing"));
  EXPECT_REFUSED(Signal().set(1));
  EXPECT_REFUSED(Queue().barrier());
  EXPECT_REFUSED(queue.submit(Kernel(), {}));
  EXPECT_REFUSED(queue.submit(Graph()));
  EXPECT_REFUSED(queue.barrier({.waits = {Condition{}}}));
  EXPECT_TRUE(queue.idle());
}

using Buffers = Conformance;
RINGLANE_TEST_ON(each_device(), Buffers);

TEST_P(Buffers, KeepWhatWasUploaded) {
  for (const Memory memory : kMemories) {
    for (const std::size_t count : {0, 1, 1000, 300'001}) {
      const Words values = counting(count);
      const Buffer buffer = device().upload(std::span{values}, memory);
      EXPECT_EQ(buffer.size_bytes(), count * sizeof(u64));
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 256, 0u);
      EXPECT_TRUE(read_words(buffer) == values);
    }
  }
}

TEST_P(Buffers, HostMemoryIsUsedInPlace) {
  const Buffer buffer = words(4, Memory::host);
  EXPECT_EQ(buffer.memory(), Memory::host);
  buffer.host_span<u64>()[2] = 7;
  EXPECT_EQ(read_words(buffer), (Words{0, 0, 7, 0}));
  EXPECT_REFUSED(buffer.view(1, 16).host_span<u64>());
  if (!device().capabilities().host_memory) {
    EXPECT_REFUSED(words().host_span<u64>());
  }
}

TEST_P(Buffers, ViewsShareMemoryAndKeepItAlive) {
  Buffer whole = words(6);
  const Buffer part = whole.view(8, 32).view(8, 16);
  ordered().submit(kernel("store"), {.block = 2}, part, 5).wait(kPatience);
  EXPECT_EQ(read_words(whole), (Words{0, 0, 5, 5, 0, 0}));
  whole = {};
  EXPECT_EQ(read_words(part), (Words{5, 5}));
}

TEST_P(Buffers, FillWithAnyPatternAtAnyAlignment) {
  const Queue queue = ordered();
  for (const Memory memory : kMemories) {
    const Buffer buffer = device().allocate(12, memory);
    buffer.fill(std::uint8_t{9});
    buffer.view(1, 6).fill(std::array<std::uint8_t, 3>{1, 2, 3});
    queue.fill(buffer.view(7, 4), std::uint16_t{0x0504}).wait(kPatience);
    EXPECT_EQ(read_bytes(buffer), (Bytes{9, 1, 2, 3, 1, 2, 3, 4, 5, 4, 5, 9}));
  }
}

TEST_P(Buffers, CopyBetweenAnyMemoriesAndDevices) {
  const Device other = Device::open("cpu");
  const Queue queue = ordered();
  const Words values = counting(5000);
  for (const Device& owner : {device(), other}) {
    for (const Memory memory : kMemories) {
      const Buffer first = device().upload(std::span{values});
      const Buffer second = zeros(owner, values.size(), memory);
      const Buffer third = words(values.size());
      second.copy_from(first);
      queue.copy(third, second).wait(kPatience);
      EXPECT_TRUE(read_words(third) == values);
    }
  }
}

TEST_P(Buffers, WrapTheUsersMemory) {
  Words values{1, 2, 3, 4};
  {
    const Buffer wrapped = device().wrap(&values[1], 2 * sizeof(u64));
    ordered().submit(kernel("advance"), {.block = 2}, wrapped, 100).wait(kPatience);
  }
  EXPECT_EQ(values, (Words{1, 162, 193, 4}));
}

TEST_P(Buffers, RangesOutsideAreRefused) {
  const Buffer buffer = words(2);
  const Queue queue = ordered();
  Words three{1, 2, 3};
  EXPECT_REFUSED(buffer.view(8, 9));
  EXPECT_REFUSED(buffer.view(17, 0));
  EXPECT_REFUSED(buffer.view(8, SIZE_MAX));
  EXPECT_REFUSED(buffer.upload(std::span{three}));
  EXPECT_REFUSED(buffer.download(std::span{three}));
  EXPECT_REFUSED(buffer.copy_from(words(3)));
  EXPECT_REFUSED(buffer.view(0, 12).fill(u64{1}));
  EXPECT_REFUSED(queue.copy(buffer, words(3)));
  EXPECT_REFUSED(queue.fill(buffer.view(0, 12), u64{1}));
  EXPECT_EQ(read_words(buffer), (Words{0, 0}));
}

TEST_P(Buffers, AnAbsurdSizeIsOutOfMemory) {
  for (const Memory memory : kMemories) {
    for (const std::size_t size_bytes : {std::size_t{1} << 50, SIZE_MAX}) {
      EXPECT_TRUE(throws([&] { std::ignore = device().allocate(size_bytes, memory); },
                         ErrorCode::out_of_memory));
    }
  }
  EXPECT_EQ(read_word(words()), 0u);
}

class Programs : public Conformance {
 protected:
  /// What a kernel of one thread writes to its only parameter.
  static u64 result_of(const Kernel& writer) {
    const Buffer out = words();
    ordered().submit(writer, {}, out).wait(kPatience);
    return read_word(out);
  }

  static const Program& threads() {
    return program(for_device(device(), embedded::threads_cu(), embedded::threads_cl()));
  }

  /// With the ending for the device's language.
  static std::string file(std::string stem) {
    return stem.append(for_device(device(), ".cu", ".cl"));
  }

  static testing::AssertionResult does_not_compile(std::string_view source, Fragments fragments) {
    return throws([&] { std::ignore = device().compile(source, {.name = file("broken")}); },
                  ErrorCode::compile_failed, fragments);
  }
};
RINGLANE_TEST_ON(each_device(), Programs);

TEST_P(Programs, DescribeTheirKernels) {
  const KernelInfo info = threads().kernel("saxpy").info();
  EXPECT_EQ(info.name, "saxpy");
  EXPECT_EQ(info.symbol, "saxpy");
  EXPECT_GE(info.max_block, device().capabilities().cuda_source ? 1024u : 256u);
  EXPECT_LE(info.max_block, device().info().max_block);
  EXPECT_GE(info.preferred_multiple, 1u);
  using enum Parameter::Kind;
  const std::array<Parameter, 4> expected{{{"a", "", floating, 4, 0},
                                           {"x", "", pointer, 8, 8},
                                           {"y", "", pointer, 8, 16},
                                           {"n", "", signed_integer, 4, 24}}};
  ASSERT_EQ(info.parameters.size(), expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(info.parameters[i].name, expected[i].name);
    EXPECT_EQ(info.parameters[i].kind, expected[i].kind);
    EXPECT_EQ(info.parameters[i].size_bytes, expected[i].size_bytes);
    EXPECT_EQ(info.parameters[i].offset_bytes, expected[i].offset_bytes);
  }

  const KernelInfo bounded = threads().kernel("mandelbrot").info();
  EXPECT_EQ(bounded.max_block, 64u);
  EXPECT_EQ(threads().kernel(bounded.symbol).info().name, "mandelbrot");
  EXPECT_REFUSED(ordered().submit(threads().kernel("mandelbrot"), {.block = 65}, 1, 1, nullptr),
                 "64");
}

TEST_P(Programs, UnknownNamesAreRefusedWithTheChoices) {
  EXPECT_REFUSED(threads().kernel("daxpy"), "daxpy", "saxpy");
  EXPECT_REFUSED(threads().variable("composites"), "composites");
}

TEST_P(Programs, TakeDefinesHeadersAndOptions) {
  Scratch scratch;
  scratch.write("on_disk.h", "enum { kOnDisk = 20 };");
  const std::string prelude = R"(#include "on_disk.h"
                                 #include "in_memory.h"
                                 #warning a word of caution
                              )";
  const Program compiled =
      device().compile(prelude + answer_source(device(), "DEFINED + kInMemory + kOnDisk + OPTION"),
                       {.defines = {{"DEFINED", "(3 * 1000 + 1000)"}},
                        .include_directories = {scratch.path()},
                        .headers = {{"in_memory.h", "enum { kInMemory = 300 };"}},
                        .compiler_options = {"-DOPTION=1"}});
  EXPECT_EQ(result_of(compiled.kernel("answer")), 4321u);
  EXPECT_TRUE(mentions(compiled.log(), {"a word of caution"}));
}

TEST_P(Programs, TakeTemplatesAndOverloads) {
  RINGLANE_REQUIRE(cuda_source);
  const Program compiled = device().compile(
      R"(template <int N> __global__ void sum(long* out) { *out = N + 4320; }
         __global__ void twin(long* out) { *out = 1; }
         __global__ void twin(int* out) { *out = 2; })",
      {.instantiate = {"sum<1>"}});
  EXPECT_EQ(result_of(compiled.kernel("sum<1>")), 4321u);
  EXPECT_EQ(compiled.kernels().size(), 3u);
  EXPECT_REFUSED(compiled.kernel("twin"), "twin");
  EXPECT_EQ(result_of(compiled.kernel("_Z4twinPi")), 2u);
}

TEST_P(Programs, EditingAnIncludedHeaderRecompiles) {
  Scratch scratch;
  const std::string path =
      scratch.write(file("answer"), "#include \"answer.h\"\n" + answer_source(device(), "kAnswer"));
  for (const u64 answer : {41, 42}) {
    scratch.write("answer.h", "enum { kAnswer = " + std::to_string(answer) + " };");
    EXPECT_EQ(result_of(device().compile_file(path).kernel("answer")), answer);
  }
}

TEST_P(Programs, ACompileErrorGivesTheFileAndLine) {
  const std::string source = std::string(76, '\n') + answer_source(device(), "undeclared");
  EXPECT_TRUE(does_not_compile(source, {file("broken"), "77", "undeclared"}));
  EXPECT_TRUE(throws_because([] { std::ignore = device().compile_file("no/such/file.cu"); },
                             "no/such/file.cu"));
}

TEST_P(Programs, InlinePtxRunsOrIsRefusedAsSuch) {
  RINGLANE_REQUIRE(cuda_source);
  constexpr std::string_view kSource =
      R"(__global__ void seven(long* out) { asm("mov.u64 %0, 7;" : "=l"(*out)); })";
  if (device().capabilities().ptx) {
    EXPECT_EQ(result_of(device().compile(kSource).kernel("seven")), 7u);
  } else {
    EXPECT_TRUE(does_not_compile(kSource, {"PTX"}));
  }
}

TEST_P(Programs, BinariesLoadLaterAndRunResident) {
  const std::string& target = device().info().target;
  const Binary binary =
      device().capabilities().opencl_source
          ? compile(embedded::tasks_cl(), target, {.name = "source.cl"})
          : compile(embedded::tasks_cu(), target, {.compiler_options = {"--fmad=false"}});
  EXPECT_EQ(binary.target, target);
  Scratch scratch;
  const std::string path = scratch.write("tasks.bin", binary.bytes);
  for (const Program& loaded : {device().load(binary.bytes), device().compile_file(path)}) {
    EXPECT_EQ(loaded.kernels().size(), binary.kernels.size());
    const Buffer out = words();
    ordered()
        .submit(loaded.kernel("store"), {.path = resident_on(device())}, out, 3)
        .wait(kPatience);
    EXPECT_EQ(read_word(out), 3u);
  }

  std::string damaged = binary.bytes;
  damaged[damaged.size() / 2] ^= 1;
  EXPECT_REFUSED(device().load(damaged));
  EXPECT_REFUSED(device().load(binary.bytes.substr(0, binary.bytes.size() / 2)));
  EXPECT_REFUSED(device().load("neither a binary nor a cubin"));
}

TEST_P(Programs, EachHasItsOwnVariablesWhichSurviveOtherLoads) {
  RINGLANE_REQUIRE(cuda_source);
  constexpr std::string_view kSource =
      "__device__ long calls = 10; __global__ void next(long* out) { *out = ++calls; }";
  const Program first = device().compile(kSource);
  EXPECT_EQ(result_of(first.kernel("next")), 11u);
  const Program second = device().compile(kSource);
  EXPECT_EQ(result_of(first.kernel("next")), 12u);
  EXPECT_EQ(result_of(second.kernel("next")), 11u);
  EXPECT_EQ(read_word(first.variable("calls")), 12u);
}

TEST_P(Programs, ComeAndGoWhileTasksFlow) {
  const Kernel step = kernel("advance");
  const Buffer state = words();
  const Queue queue = ordered();
  u64 steps = 0;
  {
    const std::jthread flow([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        queue.submit(step, {.path = resident_on(device())}, state, steps++);
        std::this_thread::sleep_for(20us);
      }
    });
    for (u64 round = 1; round <= 3; ++round) {
      const Buffer out = words();
      ordered().submit(compile_tasks(device()).kernel("store"), {}, out, round).wait(kPatience);
      EXPECT_EQ(read_word(out), round);
    }
  }
  queue.wait(kPatience);
  EXPECT_EQ(read_word(state), after_steps(steps));
}

TEST_P(Programs, TheReportCountsEachPath) {
  const Device own = open();
  const Kernel nothing = compile_tasks(own).kernel("nothing");
  const Queue queue = own.make_queue();
  for (const Path path : {Path::automatic, resident_on(own), Path::launch}) {
    queue.submit(nothing, {.path = path});
  }
  queue.wait(kPatience);
  u64 resident = 0;
  u64 launched = 0;
  for (const KernelReport& row : own.report()) {
    EXPECT_TRUE(row.tasks == 0 || (row.kernel == "nothing" && !row.reason.empty()));
    (row.path == Path::resident ? resident : launched) += row.tasks;
  }
  EXPECT_GE(resident, own.capabilities().resident_kernels ? 1U : 0U);
  EXPECT_GE(launched, 1U);
  EXPECT_EQ(resident + launched, 3u);
}

}  // namespace
}  // namespace ringlane::test

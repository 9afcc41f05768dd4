// DirectGMA: memory that boards write, a board's BAR as a buffer, and streams through both.
#include <sys/mman.h>

#include <atomic>
#include <numeric>
#include <ringlane/stream.hpp>

#include "opencl/mock_device.hpp"

namespace ringlane::test {
namespace {

using std::uint32_t;

void write_marker(u64 address, u64 count) {
  mock::write_to_bus(address, std::as_bytes(std::span(&count, 1)));
}

bool comes_to_block(std::size_t queues) {
  return eventually([&] { return mock::blocked_queues() == queues; });
}

class Bus : public MockDevice {};

TEST_F(Bus, ATaskWaitsForTheMarkerAndReadsWhatABoardWrote) {
  ASSERT_TRUE(device.capabilities().bus_memory);
  const BusMemory ring = device.allocate_on_bus(8192);
  ASSERT_EQ(mock::log().resident.size(), 1);
  EXPECT_EQ(ring.address, mock::log().resident[0].address);
  EXPECT_EQ(ring.marker_address, mock::log().resident[0].marker_address);

  mock::define("twice", [](const mock::KernelRun& run) {
    run.memory<u64>(1)[0] = 2 * run.memory<u64>(0)[0];
  });
  const Kernel twice =
      device.compile("__kernel void twice(__global const ulong* x, __global ulong* y) {}")
          .kernel("twice");
  const Buffer result = device.allocate(sizeof(u64), Memory::host);
  const Task task = device.make_queue().submit({.waits = {ring.marker.at_least(3)}}, twice, {},
                                               ring.buffer.view(4096, 8), result);
  const u64 value = 21;
  mock::write_to_bus(ring.address + 4096, std::as_bytes(std::span(&value, 1)));
  write_marker(ring.marker_address, 2);
  EXPECT_EQ(ring.marker.wait(Comparison::at_least, 2, kPatience), 2);
  EXPECT_TRUE(stays_blocked(task));
  write_marker(ring.marker_address, 3);
  task.wait(kPatience);
  EXPECT_EQ(result.host_span<u64>()[0], 42);
  EXPECT_TRUE(comes_to_block(1));
  EXPECT_EQ(mock::log().marker_waits, (std::vector<uint32_t>{1, 2, 3, 4}));
}

TEST_F(Bus, AMarkerStartsAtZeroWhateverItsMemoryHeld) {
  const BusMemory ring = device.allocate_on_bus(4096);
  ASSERT_TRUE(comes_to_block(1));
  EXPECT_EQ(ring.marker.value(), 0);
  EXPECT_EQ(mock::log().marker_waits, std::vector<uint32_t>{1});
}

TEST_F(Bus, AConstantPointerGetsACopySinceThereAreNoSubBuffers) {
  const BusMemory ring = device.allocate_on_bus(1U << 20U);
  ring.buffer.view(0, 8).fill(u64{7});
  Words seen;
  mock::define("peek", [&](const mock::KernelRun& run) {
    seen.assign(run.memory<u64>(0).begin(), run.memory<u64>(0).end());
  });
  const Kernel peek = device.compile("__kernel void peek(__constant ulong* x) {}").kernel("peek");
  device.make_queue().submit(peek, {}, ring.buffer.view(0, 8)).wait(kPatience);
  EXPECT_EQ(seen, Words{7});
}

TEST_F(Bus, KernelsAndCopiesWriteABarAndNothingReadsIt) {
  std::vector<u64> registers(512);
  const u64 address = mock::plug_in(std::as_writable_bytes(std::span(registers)));
  const Buffer bar = device.wrap_on_bus(address, 4096);
  mock::define("poke", [](const mock::KernelRun& run) { run.memory<u64>(0)[10] = 7; });
  const Kernel poke = device.compile("__kernel void poke(__global ulong* bar) {}").kernel("poke");
  const Queue queue = device.make_queue();
  queue.submit(poke, {}, bar);
  queue.copy(bar.view(16, 8), device.upload(std::span<const u64>(Words{5})));
  queue.wait(kPatience);
  EXPECT_EQ(registers[10], 7);
  EXPECT_EQ(registers[2], 5);

  EXPECT_REFUSED(bar.download(std::span(registers)), "only written");
  EXPECT_REFUSED(queue.copy(device.allocate(4096), bar), "only written");
  EXPECT_REFUSED(queue.submit(poke, {}, bar.view(8, 8)), "only written");
  EXPECT_REFUSED(device.wrap_on_bus(address + 8, 8), "multiple of");
  EXPECT_REFUSED(device.wrap_on_bus(0x1000, 8), "0x1000");
  EXPECT_REFUSED(device.allocate_on_bus(0), "0 bytes");
}

TEST_F(Bus, OtherDevicesRefuseByTheCapability) {
  const Device cpu = Device::open("cpu");
  const auto lacks = [](const std::function<void()>& call) {
    return throws(call, ErrorCode::unsupported, {"bus_memory"});
  };
  EXPECT_TRUE(lacks([&] { static_cast<void>(cpu.allocate_on_bus(4096)); }));
  EXPECT_TRUE(lacks([&] { static_cast<void>(cpu.wrap_on_bus(4096, 4096)); }));
}

TEST_F(Bus, ClosingTheDeviceEndsAPendingWait) {
  Task waiting;
  {
    const BusMemory ring = device.allocate_on_bus(4096);
    waiting = device.make_queue().barrier({.waits = {ring.marker.at_least(1)}});
    ASSERT_TRUE(comes_to_block(1));
  }
  device = {};
  EXPECT_TRUE(fails(waiting, ErrorCode::cancelled));
  EXPECT_TRUE(comes_to_block(0));
}

TEST_F(Bus, ClosingTheDeviceAbandonsAWaitThatCannotBeEnded) {
  BusMemory ring = device.allocate_on_bus(4096);
  mock::lose_signal_writes();
  const u64 marker_address = ring.marker_address;
  ASSERT_TRUE(comes_to_block(1));
  ring = {};
  device = {};
  EXPECT_EQ(mock::blocked_queues(), 1);
  write_marker(marker_address, 1);  // The ring is still there.
  EXPECT_TRUE(comes_to_block(0));
}

/// A board whose BAR is a file in memory, and on the mock's bus.
class BusStream : public MockDevice {
 protected:
  static constexpr std::size_t kPageBytes = 640;  // No view of a page could be a sub-buffer.
  static constexpr std::size_t kWords = kPageBytes / sizeof(uint32_t);
  static constexpr std::size_t kBarBytes = 4096;
  static constexpr stream::Registers kAt{};

  void SetUp() override {
    MockDevice::SetUp();
    ASSERT_EQ(ftruncate(file, kBarBytes), 0);
    bar = static_cast<std::byte*>(
        mmap(nullptr, kBarBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    board = {.path = "/proc/self/fd/" + std::to_string(file),
             .page_bytes = kPageBytes,
             .bar_address = mock::plug_in({bar, kBarBytes}),
             .reset_pause = 10ms};
    mock::define("write_register", [](const mock::KernelRun& run) {
      std::atomic_ref(run.memory<u64>(0)[run.value<u64>(1) / sizeof(u64)]).store(run.value<u64>(2));
    });
    mock::define("checksum", [](const mock::KernelRun& run) {
      const auto page = run.memory<unsigned char>(0).first(run.value<u64>(1));
      run.memory<u64>(3)[0] = std::accumulate(page.begin(), page.end(), u64{0});
    });
  }
  void TearDown() override {
    device = {};
    munmap(bar, kBarBytes);
    close(file);
  }

  [[nodiscard]] u64 register_at(std::size_t offset) const {
    return std::atomic_ref(*reinterpret_cast<u64*>(bar + offset)).load();
  }

  /// The emulator's pattern.
  static std::vector<uint32_t> page_of(u64 sequence) {
    std::vector<uint32_t> words(kWords);
    std::iota(words.begin(), words.end(), sequence * kWords);
    return words;
  }

  /// With a checksum, which must be that of the pattern.
  stream::Pipeline start(stream::Options options) {
    options.sources = {stream::open_board(board)};
    options.pages = 4;
    options.stages = {stream::checksum(device, kPageBytes)};
    options.on_result = [](const stream::Result& result) {
      u64 sum = 0;
      for (const std::vector page = page_of(result.sequence);
           const std::byte byte : std::as_bytes(std::span(page))) {
        sum += std::to_integer<u64>(byte);
      }
      EXPECT_EQ(*reinterpret_cast<const u64*>(result.out.data()), sum) << result.sequence;
    };
    return {device, options};
  }

  /// Plays the board: fills the pages in turn, and sees each come back through `free_page`.
  void play(const stream::Pipeline& pipeline, u64 pages) const {
    const mock::BusBuffer ring = mock::log().resident.at(0);
    EXPECT_EQ(register_at(kAt.marker_address), ring.marker_address);
    ASSERT_TRUE(eventually([&] { return register_at(kAt.reset) != 0; }));  // `run`, beside it.
    for (u64 page = 0; page < pages; ++page) {
      const u64 address = ring.address + page % 4 * kPageBytes;
      const std::vector words = page_of(page);
      mock::write_to_bus(address, std::as_bytes(std::span(words)));
      write_marker(ring.marker_address, page + 1);
      ASSERT_TRUE(eventually([&] { return pipeline.statistics().completed == page + 1; }));
      EXPECT_TRUE(eventually([&] { return register_at(kAt.free_page) == address; }));
    }
  }

  static u64 runs_of(const std::string& kernel) {
    return std::ranges::count(mock::log().runs, kernel, &mock::KernelRun::kernel);
  }

  int file = memfd_create("bar", 0);
  std::byte* bar = nullptr;
  stream::BoardOptions board;
};

TEST_F(BusStream, TheEmulatorFillsARingInDeviceMemory) {
  board.emulation.emplace();
  const stream::Pipeline pipeline = start({.count = 200});
  ASSERT_TRUE(pipeline.wait(kPatience)) << device.dump();
  EXPECT_EQ(pipeline.statistics().completed, 200);
  EXPECT_EQ(mock::log().marker_waits.at(199), 200);
  EXPECT_EQ(runs_of("write_register"), 200);
}

TEST_F(BusStream, TheEmulatorsDropsAreCounted) {
  mock::define("write_register", [](const mock::KernelRun&) {});  // No page comes back.
  board.emulation = {1e6};
  const stream::Pipeline pipeline = start({.overflow = stream::Overflow::drop, .count = 5'000});
  ASSERT_TRUE(pipeline.wait(kPatience)) << device.dump();
  const stream::Statistics totals = pipeline.statistics();
  EXPECT_EQ(totals.completed, 4);
  EXPECT_EQ(totals.dropped(stream::Drop::ring_full), 4'996);
  EXPECT_EQ(totals.total_dropped(), 4'996);
}

TEST_F(BusStream, ItStopsWhileTheMarkerIsAwaited) {
  {
    const stream::Pipeline pipeline = start({});
    play(pipeline, 10);
    ASSERT_TRUE(comes_to_block(1));
    pipeline.stop();
    ASSERT_TRUE(pipeline.wait(kPatience));
    EXPECT_EQ(pipeline.statistics().offered, 10);
    EXPECT_EQ(register_at(kAt.reset), 0);  // And `run`, beside it.
  }
  EXPECT_EQ(runs_of("write_register"), 10);
  device = {};
  EXPECT_TRUE(comes_to_block(0));
}

TEST_F(BusStream, WithoutTheBarsAddressTheHostHandsPagesBack) {
  board.bar_address = 0;
  board.bus_address = [](const Buffer&) { return u64{0}; };
  play(start({}), 10);
  EXPECT_EQ(runs_of("write_register"), 0);
}

TEST_F(BusStream, RefusesARingOnTheHostAndADeviceWithoutIt) {
  EXPECT_REFUSED(start({.memory = Memory::host}), "BAR's address");
  const Device cpu = Device::open("cpu");
  EXPECT_TRUE(throws([&] { stream::Pipeline(cpu, {.sources = {stream::open_board(board)}}); },
                     ErrorCode::unsupported, {"bus_memory"}));
}

}  // namespace
}  // namespace ringlane::test

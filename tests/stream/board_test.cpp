// The driver of a DMA engine, with the emulator behind its registers.
#include <fcntl.h>
#include <sys/mman.h>

#include "fixture.hpp"

namespace ringlane::test {
namespace {

class Boards : public Stream {};
RINGLANE_ON_EACH_DEVICE(Boards);

TEST_P(Boards, TheEmulatorFillsEveryPage) {
  for (const Memory memory : {Memory::host, Memory::device}) {
    for (const Path path : {Path::automatic, Path::launch}) {
      if (path == Path::launch && !device.capabilities().resident_kernels) {
        continue;  // The automatic path was that one.
      }
      const u64 pages = memory == Memory::host && path == Path::automatic
                            ? sized_for_device(1'600, 100'000)
                            : 200;
      Audit audit;
      Stage check = verify(1024);
      check.launch.path = path;
      const Statistics totals =
          finish(Pipeline(device, {.sources = {open_board({.packet_bytes = 256})},
                                   .pages = 2,
                                   .memory = memory,
                                   .count = pages,
                                   .stages = {check},
                                   .on_result = std::ref(audit)}));
      EXPECT_EQ(totals.bytes, pages * 4096);
      EXPECT_EQ(audit.next, pages);
      EXPECT_EQ(audit.faults + audit.skipped, 0);
    }
  }
}

TEST_P(Boards, TheEmulatorBlocksOrDropsForASlowConsumer) {
  for (const Overflow overflow : {Overflow::block, Overflow::drop}) {
    Audit audit{.delay = 1ms};
    const u64 pages = overflow == Overflow::block ? 150 : 5'000;
    const Statistics totals =
        finish(Pipeline(device, {.sources = {open_board({.emulation = Emulation{50'000}})},
                                 .pages = 4,
                                 .overflow = overflow,
                                 .count = pages,
                                 .stages = {verify(1024)},
                                 .on_result = std::ref(audit)}));
    EXPECT_EQ(totals.offered, pages);
    EXPECT_EQ(totals.dropped(Drop::ring_full), audit.skipped + pages - audit.next);
    EXPECT_EQ(totals.completed == pages, overflow == Overflow::block);
    EXPECT_EQ(audit.faults, 0);
  }
}

TEST_P(Boards, ABoardIsDrivenThroughAMappedFile) {
  // A GPU can pin a file only if it lives in memory.
  const auto make_file = [](off_t size_bytes) {
    const int descriptor = memfd_create("board", 0);
    EXPECT_EQ(ftruncate(descriptor, size_bytes), 0);
    return std::pair(descriptor, "/proc/self/fd/" + std::to_string(descriptor));
  };
  const auto [bar, bar_path] = make_file(4096);
  const auto [memory, memory_path] = make_file(1 << 20);
  constexpr u64 kBus = 0x38'0000'0000;
  BoardOptions board{.path = bar_path,
                     .emulation = Emulation{},
                     .packet_bytes = 128,
                     .registers = {.run = 0x104, .free_page = 0x150},
                     .startup = {{0x200, 0xabc}},
                     .memory_path = memory_path,
                     .bus_address = [](const Buffer&) { return kBus; },
                     .shutdown = {RegisterWrite::parse("0x204=0xdef")}};
  Audit audit;
  finish(Pipeline(device, {.sources = {open_board(board)},
                           .pages = 16,
                           .count = 100,
                           .stages = {verify(1024)},
                           .on_result = std::ref(audit)}));
  EXPECT_EQ(audit.next, 100);
  EXPECT_EQ(audit.faults + audit.skipped, 0);
  const auto word = [](int file, off_t offset, std::size_t bytes) {
    u64 value = 0;
    EXPECT_EQ(pread(file, &value, bytes, offset), bytes);
    return value;
  };
  EXPECT_EQ(word(bar, 0x200, 4), 0xabc);
  EXPECT_EQ(word(bar, 0x204, 4), 0xdef);
  EXPECT_EQ(word(bar, 0x0C, 4), 0x80000 | 32);
  EXPECT_EQ(word(bar, 0x10, 4), 32);
  EXPECT_EQ(word(bar, 0x104, 4), 0);
  EXPECT_EQ(word(bar, 0x150, 8), kBus + 99 % 16 * 4096);
  EXPECT_EQ(word(bar, 0x70, 8), kBus + 16 * 4096);
  EXPECT_EQ(word(memory, 16 * 4096, 8), 100);
  const auto progress = static_cast<off_t>(word(bar, 0x58, 8) - kBus);
  EXPECT_EQ(word(memory, progress + 4, 4), 1);
  EXPECT_EQ(word(memory, progress + 8, 8), kBus + 99 % 16 * 4096);

  EXPECT_REFUSED(open_board({.path = bar_path}), "bus address");
  EXPECT_REFUSED(open_board({.path = bar_path + "-absent"}), "No such file");
  EXPECT_REFUSED(open_board({.page_bytes = kMaxPageBytes + 4}), "to 1073741824");
  EXPECT_REFUSED(open_board({.page_bytes = 4098}), "32-bit words");
  EXPECT_REFUSED(open_board({.registers = {.ticks = 0x54}}), "overlap at 0x54");
  EXPECT_REFUSED(Pipeline(device, {.sources = {open_board(board)}, .pages = 1024}), "must be");
  board.startup = {{4096, 1}};
  EXPECT_REFUSED(open_board(board), "0x1000", "not within");
  close(bar);
  close(memory);
}

TEST_P(Boards, TheEmulatorRefusesWhatTheEngineWouldNotTake) {
  const auto start = [](BoardOptions board) {
    board.bus_address = [](const Buffer& buffer) {
      return (u64{1} << 40U) + reinterpret_cast<u64>(buffer.data());
    };
    return finish(Pipeline(device, {.sources = {open_board(std::move(board))},
                                    .pages = 2,
                                    .count = 3,
                                    .on_warning = [](const std::string&) {}}));
  };
  EXPECT_EQ(start({.address_flag = 0x8000, .reset_pause = 10ms}).completed, 3);
  EXPECT_REFUSED(start({.packet_bytes = 4096}), "packet of 4096 bytes", "256");
  EXPECT_REFUSED(start({.address_flag = 0}), "64-bit addresses");
  EXPECT_REFUSED(start({.reset_pause = 1ms}), "write to 0x0", "needs 10000");
  EXPECT_REFUSED(start({.write_pause = 10us}), "10 us after", "needs 100");
  EXPECT_REFUSED(start({.startup = {{0x0C, 0x80040}, {0x10, 8}}}), "startup writes", "4096");
  EXPECT_REFUSED(start({.startup = {{0x04, 1}}}), "driver itself");
  EXPECT_REFUSED(start({.page_bytes = 96, .packet_bytes = 48}), "power of two");
}

/// No emulator stands behind these registers, so the test sees what a board would.
TEST_P(Boards, ABoardGetsKitsValuesAndItsLossesAreSaidToBeUncounted) {
  const int file = memfd_create("bar", 0);
  ASSERT_EQ(ftruncate(file, 4096), 0);
  const auto word = [&](off_t offset) {
    u32 value = 0;
    EXPECT_EQ(pread(file, &value, sizeof value, offset), sizeof value);
    return value;
  };
  for (const bool own_value : {false, true}) {
    const auto started = std::chrono::steady_clock::now();
    const Pipeline pipeline(
        device,
        {.sources = {open_board({.path = "/proc/self/fd/" + std::to_string(file),
                                 .startup = std::vector<RegisterWrite>(own_value, {0x0C, 0x8020}),
                                 .bus_address = [](const Buffer&) { return u64{1} << 40U; },
                                 .shutdown = {{0x200, 7}},
                                 .reset_pause = 10ms})},
         .pages = 2});
    EXPECT_GE(std::chrono::steady_clock::now() - started, 30ms);
    EXPECT_TRUE(eventually([&] { return word(0x04) == 1; }));
    EXPECT_EQ(word(0x0C), own_value ? 0x8020 : 0x80040);
    EXPECT_EQ(word(0x10), own_value ? 32 : 16);
    EXPECT_EQ(word(0x60), 1);
    EXPECT_EQ(word(0x200), own_value ? 7 : 0);
    pipeline.stop();
    EXPECT_TRUE(finish(pipeline).uncounted_losses);
    EXPECT_EQ(word(0x04), 0);
    EXPECT_EQ(word(0x200), 7);
  }
  close(file);
}

TEST_P(Boards, KernelsReadAndWriteAMappedBar) {
  const int file = memfd_create("bar", 0);
  ASSERT_EQ(ftruncate(file, 4096), 0);
  void* mapping = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const u32 written = 6;
  ASSERT_EQ(pwrite(file, &written, sizeof written, 0x20), sizeof written);
  {
    const Buffer bar = device.wrap(mapping, 4096);
    device.make_queue()
        .submit(program.kernel("scale"), {}, bar.view(0x20, 4), 4, 0, bar.view(0x50, 4), 7)
        .wait(kPatience);
  }
  u32 found = 0;
  EXPECT_EQ(pread(file, &found, sizeof found, 0x50), sizeof found);
  EXPECT_EQ(found, 42);
  munmap(mapping, 4096);
  close(file);
}

TEST_P(Boards, ADeviceRingExportsAsADmaBuf) {
  if (on_cpu() || !device.capabilities().shared_addresses) {
    EXPECT_TRUE(throws([] { close(zeros(4096).export_dma_buf()); }, ErrorCode::unsupported));
    GTEST_SKIP() << "needs a GPU with Capabilities::shared_addresses";
  }
  off_t exported_bytes = 0;
  const auto export_ring = [&](const Buffer& buffer) {
    if (buffer.memory() == Memory::device) {
      const int descriptor = buffer.export_dma_buf();
      exported_bytes = fcntl(descriptor, F_GETFD) < 0 ? 0 : static_cast<off_t>(buffer.size_bytes());
      close(descriptor);
    }
    return reinterpret_cast<u64>(buffer.data());
  };
  finish(Pipeline(device, {.sources = {open_board({.bus_address = export_ring})},
                           .pages = 16,
                           .memory = Memory::device,
                           .count = 20}));
  EXPECT_EQ(exported_bytes, 16 * 4096);
}

}  // namespace
}  // namespace ringlane::test

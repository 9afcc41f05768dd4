// Recordings, rows for other programs, and what guards the rows: types and margins.
#include <filesystem>

#include "fixture.hpp"
#include "io/npy.hpp"

namespace ringlane::test {
namespace {

constexpr ElementType kU32{ElementType::Kind::unsigned_integer, 4};

class Sinks : public Stream {
 protected:
  [[nodiscard]] std::vector<std::string> files() const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(scratch.path())) {
      names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }

  [[nodiscard]] u64 lines_in(const std::string& name) const {
    return std::ranges::count(scratch.read(name), '\n');
  }

  /// Checks that the file holds these pages of the pattern, times `factor`.
  void expect_pages(const std::string& name, u32 first, u32 count, u32 factor = 1) const {
    const io::Array array = io::read_npy(scratch.path(name));
    ASSERT_EQ(array.dtype, kU32);
    ASSERT_EQ(array.shape, (io::Shape{count, kWords}));
    for (u32 word = 0; word < count * kWords; ++word) {
      ASSERT_EQ(array.values<u32>()[word], (first * kWords + word) * factor);
    }
    EXPECT_EQ(lines_in(name + ".index.jsonl"), count);
  }

  [[nodiscard]] Options recording(RecordOptions options = {}) const {
    return {.shape = kShape,
            .pages = 8,
            .layout = {kU32},
            .sinks = {open_recorder(scratch.path("a.npy"), std::move(options))}};
  }

  static std::string ring_name() { return "sinks-" + std::to_string(getpid()); }

  Scratch scratch;
};
RINGLANE_ON_EACH_DEVICE(Sinks);

TEST_P(Sinks, ALiveRecordingGrowsWhileNoPageComes) {
  Options options = recording();
  options.stages = {scale(3)};
  const Pipeline pipeline(device, options);
  expect_pages("a.npy", 0, 0);
  for (u32 page = 0; page < 2; ++page) {
    write(pipeline, page);
    ASSERT_TRUE(eventually([&] { return lines_in("a.npy.index.jsonl") == page + 1; }));
    expect_pages("a.npy", 0, page + 1, 3);
  }
}

TEST_P(Sinks, AFailureKeepsALiveRecordingAndNothingOfAJob) {
  for (const bool live : {false, true}) {
    Options options = recording({.live = live});
    options.on_result = [](const Result& result) {
      if (result.sequence == 3) {
        throw Error(ErrorCode::system, "unplugged");
      }
    };
    const Pipeline pipeline(device, options);
    for (u32 page = 0; page < 4; ++page) {
      write(pipeline, page);
    }
    EXPECT_TRUE(throws([&] { pipeline.wait(kPatience); }, ErrorCode::system, {"unplugged"}));
    EXPECT_EQ(files().size(), live ? 2 : 0);
    EXPECT_EQ(options.sinks[0]->outputs().size(), live ? 2 : 0);
  }
  expect_pages("a.npy", 0, 3);
}

TEST_P(Sinks, AJobThatIsDroppedHalfwayWritesNothing) {
  write(Pipeline(device, recording({.live = false})), 0);
  EXPECT_TRUE(files().empty());
  run(recording({.live = false}), 5);
  expect_pages("a.npy", 0, 5);
}

TEST_P(Sinks, ALiveRunReplacesARecordingOnlyIfAskedAndOnceItCanStart) {
  scratch.write("a.npy", "");
  run(recording(), 2);
  EXPECT_REFUSED(run(recording(), 3), "a.npy", "--overwrite");
  Options bad = recording({.overwrite = true});
  bad.stages = {stage("no_stage")};
  EXPECT_REFUSED(run(bad, 3), "no stage");
  expect_pages("a.npy", 0, 2);
  run(recording({.overwrite = true}), 3);
  expect_pages("a.npy", 0, 3);
}

TEST_P(Sinks, ASeriesHasWholeFilesAndNoneOfAnEarlierOne) {
  run(recording({.rows_per_file = 2}), 9);
  EXPECT_EQ(files().size(), 10);
  expect_pages("a_000003.npy", 6, 2);
  expect_pages("a_000004.npy", 8, 1);
  EXPECT_REFUSED(run(recording({.rows_per_file = 3, .live = false}), 1), "a_000000.npy");
  EXPECT_REFUSED(recording({.rows_per_file = 3, .inputs = {scratch.path("a_000002.npy")}}), "uses");
  run(recording({.rows_per_file = 3, .overwrite = true, .live = false}), 6);
  EXPECT_EQ(files().size(), 4);
  expect_pages("a_000001.npy", 3, 3);
}

TEST_P(Sinks, NoLineOfALiveIndexCrossesAPointWhereAKillCanCutIt) {
  run(recording(), 300);
  const std::string index = scratch.read("a.npy.index.jsonl");
  ASSERT_GT(index.size(), 5 * 4096);
  for (std::size_t end = 4096; end <= index.size(); end += 4096) {
    EXPECT_EQ(index[end - 1], '\n');
  }
}

TEST_P(Sinks, RecordingTakesFlatMemory) {
  const u64 pages = sized_for_device(200'000, 10'000'000);
  Options options{.shape = kShape, .count = pages};
  options.sinks = {open_recorder("/dev/null", {.index = "/dev/null"})};
  const Pipeline pipeline(device, options);
  const std::int64_t before = resident_bytes();
  for (u64 page = 0; page < pages; ++page) {
    write(pipeline, page);
  }
  EXPECT_EQ(finish(pipeline).completed, pages);
  EXPECT_TRUE(kSanitized || resident_bytes() - before < std::int64_t{64} << 20U);
}

TEST_P(Sinks, NamesThatPromiseAnotherFormatAreRefused) {
  EXPECT_REFUSED(open_recorder(scratch.path("a.FITS")), "FITS", ".npy or .h5");
  EXPECT_REFUSED(open_recorder(scratch.path("a.tif")), "TIFF");
  EXPECT_REFUSED(open_recorder("/dev/null", {.rows_per_file = 2}), "ordinary files");
  EXPECT_REFUSED(open_forwarder("shm:a/b"), "slash");
  EXPECT_TRUE(files().empty());
}

TEST_P(Sinks, ARingInSharedMemoryFeedsTheNextPipeline) {
  const Pipeline first(device, {.shape = kShape,
                                .count = 100,
                                .stages = {scale(2)},
                                .sinks = {open_forwarder("shm:" + ring_name())}});
  Options options = recording();
  options.sources = {open_shm(ring_name())};
  const Pipeline second(device, options);
  for (u32 page = 0; page < 100; ++page) {
    write(first, page);
  }
  finish(first);
  finish(second);
  expect_pages("a.npy", 0, 100, 2);
}

TEST_P(Sinks, AViewerGetsTheLatestPageAndHoldsNothingUp) {
  std::atomic<bool> all_written = false;
  Words seen;
  const Pipeline pipeline(device, {.shape = kShape,
                                   .pages = 1,
                                   .overflow = Overflow::newest,
                                   .stages = {scale(1)},
                                   .on_result = [&](const Result& result) {
                                     seen.push_back(element<u32>(result.out) / kWords);
                                     EXPECT_EQ(seen.back(), result.sequence);
                                     eventually([&] { return all_written.load(); });
                                   }});
  for (u32 page = 0; page < 1000; ++page) {
    write(pipeline, page);
  }
  all_written = true;
  pipeline.stop();
  EXPECT_EQ(finish(pipeline).dropped(Drop::ring_full), 998);
  EXPECT_EQ(seen, (Words{0, 999}));
}

TEST_P(Sinks, AViewerOfABoardEndsOnItsLastPage) {
  Audit audit{.delay = 5ms};
  const Statistics totals = finish(Pipeline(device, {.sources = {open_board()},
                                                     .pages = 64,
                                                     .overflow = Overflow::newest,
                                                     .count = 2'000,
                                                     .stages = {verify(1024)},
                                                     .on_result = std::ref(audit)}));
  EXPECT_EQ(audit.next, 2'000);
  EXPECT_EQ(audit.faults, 0);
  EXPECT_EQ(totals.dropped(Drop::ring_full), audit.skipped);
}

TEST_P(Sinks, ARunThatMayDropDoesNotWaitForAReaderThatNeverComes) {
  std::string warnings;
  run({.overflow = Overflow::newest,
       .sinks = {open_forwarder("shm:" + ring_name())},
       .on_warning = [&](const std::string& text) { warnings += text; }},
      3);
  EXPECT_TRUE(mentions(warnings, {"nothing read"}));
  EXPECT_EQ(finish(Pipeline(device, {.sources = {open_shm(ring_name())}})).pages, 1);
}

TEST_P(Sinks, TypesAreCheckedFromTheSourceAndBetweenStages) {
  constexpr ElementType kFloat{ElementType::Kind::floating, 4};
  EXPECT_REFUSED(run({.stages = {scale(1)}, .layout = {kFloat}}, 1), "page is float32", "uint32");
  const Stage wide = stage("fold", sizeof(u64), {zeros(sizeof(u64))});
  EXPECT_REFUSED(run({.stages = {wide, scale(1)}}, 1), "from stage 'fold'", "uint64", "uint32");
  EXPECT_REFUSED(run({.stages = {scale(1), veto(device, 4, {})}}, 1), "uint32", "float32");
  Stage declared = scale(1);
  declared.out_layout = {kFloat};
  EXPECT_REFUSED(run({.stages = {declared}}, 1), "output is float32");
  declared.reinterpret = true;
  EXPECT_EQ(run({.stages = {declared}, .layout = {kFloat}}, 1).pages, 1);
  declared.out_layout.shape = {{3}};
  EXPECT_REFUSED(run({.stages = {declared}}, 1), "256 bytes", "12 bytes");
  EXPECT_EQ(check_types({scale(1)}, ElementType{ElementType::Kind::signed_integer, 4}).size(), 1);
}

TEST_P(Sinks, AnOverrunOfOutSpoilsNoOtherPageAndIsReported) {
  for (const Memory results : {Memory::host, Memory::device}) {
    Stage narrow = scale(1);
    narrow.out_bytes = 5 * sizeof(u32);
    std::string warnings;
    run({.pages = 4,
         .stages = {narrow},
         .results = results,
         .on_result =
             [](const Result& result) {
               EXPECT_TRUE(result.out.empty() ||
                           element<u32>(result.out, 4) == result.sequence * kWords + 4);
             },
         .on_warning = [&](const std::string& text) { warnings += text + '\n'; }},
        20);
    EXPECT_TRUE(mentions(warnings, {"'scale'", "wrote outside", "20 bytes"}));
    EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
  }
}

TEST_P(Sinks, AnOverrunRightAcrossTheMarginFails) {
  constexpr u32 kPageWords = 4096;
  Stage narrow = scale(1);
  narrow.launch.grid = kPageWords / narrow.launch.block.x;
  if (!device.capabilities().shared_addresses) {
    GTEST_SKIP() << "needs Capabilities::shared_addresses, as a kernel's view ends with the margin";
  }
  const Pipeline pipeline(device,
                          {.shape = {kPageWords * sizeof(u32)}, .pages = 4096, .stages = {narrow}});
  pipeline.producer().write(std::vector(kPageWords * sizeof(u32), std::byte{1}));
  EXPECT_TRUE(throws([&] { pipeline.wait(kPatience); }, ErrorCode::task_failed, {"other pages"}));
}

}  // namespace
}  // namespace ringlane::test

// A pipeline whose ring this process fills.
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>

#include "fixture.hpp"

namespace ringlane::test {
namespace {

TEST(StreamHistogram, GivesPercentilesWithinItsResolution) {
  Histogram histogram;
  EXPECT_EQ(histogram.percentile(50), 0ns);
  EXPECT_EQ(histogram.to_string(), "");
  for (int us = 1; us <= 10'000; ++us) {
    histogram.add(1us * us);
  }
  for (const double percent : {0.01, 50.0, 99.0, 99.99}) {
    const auto found = static_cast<double>(histogram.percentile(percent).count());
    EXPECT_GE(found, percent * 1e5);
    EXPECT_LE(found, percent * 1e5 * 65 / 64);
  }
  EXPECT_EQ(histogram.percentile(100), 10ms);
  EXPECT_TRUE(mentions(histogram.to_string(), {"4.2 ms to   8.4 ms         4194  ####"}));
  histogram.add(-1ns);
  histogram.add(std::chrono::nanoseconds::max());
  EXPECT_EQ(histogram.percentile(0), 0ns);
  EXPECT_EQ(histogram.percentile(100), std::chrono::nanoseconds::max());
}

class Pipelines : public Stream {};
RINGLANE_ON_EACH_DEVICE(Pipelines);

TEST_P(Pipelines, TwoPagesCarryEveryWordWithFlatMemory) {
  const u64 pages = sized_for_device(16'000, 10'000'000);
  Audit audit;
  std::int64_t early_bytes = 0;
  std::int64_t late_bytes = 0;
  const auto follow = [&](const Result& result) {
    audit(result);
    early_bytes = result.sequence == pages / 10 ? resident_bytes() : early_bytes;
    late_bytes = result.sequence == pages - 1 ? resident_bytes() : late_bytes;
  };
  EXPECT_EQ(run({.pages = 2, .stages = {verify()}, .on_result = follow}, pages).completed, pages);
  EXPECT_EQ(audit.next, pages);
  EXPECT_EQ(audit.faults + audit.skipped, 0);
  EXPECT_TRUE(kSanitized || late_bytes - early_bytes < 4 << 20) << late_bytes - early_bytes;
}

TEST_P(Pipelines, StagesFeedEachOtherAndKeepStateInOrder) {
  for (const Path path : {Path::automatic, Path::launch}) {
    for (const Memory memory : {Memory::host, Memory::device}) {
      Stage first = scale(3);
      first.independent = true;
      first.launch.path = path;
      u64 expected = 0;
      const auto check = [&](const Result& result) {
        expected = expected * 31 + result.sequence * kWords * 3 * 5;
        ASSERT_EQ(element<u64>(result.out), expected);
        ASSERT_EQ(element<u32>(result.page, 1), result.sequence * kWords + 1);
      };
      const std::vector stages{first, checksum(device, 256), scale(5),
                               stage("fold", 8, {zeros(8)})};
      EXPECT_EQ(
          run({.pages = 8, .memory = memory, .stages = stages, .on_result = check}, 200).pages,
          200);
    }
  }
}

TEST_P(Pipelines, AShortPageLeavesZerosAndALongOneIsDropped) {
  std::vector<std::pair<u64, u32>> seen;
  const auto note = [&](const Result& result) {
    seen.emplace_back(result.sequence, element<u32>(result.out, kWords - 1));
  };
  const Pipeline pipeline(device,
                          {.shape = kShape, .pages = 1, .stages = {scale(2)}, .on_result = note});
  EXPECT_TRUE(write(pipeline, 0));
  EXPECT_FALSE(pipeline.producer().write(std::vector<std::byte>(kShape.page_bytes + 1)));
  EXPECT_TRUE(write(pipeline, 2, 10));
  EXPECT_TRUE(write(pipeline, 3, 0));
  pipeline.stop();
  const Statistics totals = finish(pipeline);
  EXPECT_EQ(seen, (std::vector<std::pair<u64, u32>>{{0, 126}, {2, 0}, {3, 0}}));
  EXPECT_EQ(totals.dropped(Drop::too_large), 1);
  EXPECT_EQ(totals.bytes, kShape.page_bytes + 40);
  EXPECT_FALSE(write(pipeline, 4));
  EXPECT_EQ(finish(pipeline).dropped(Drop::late), 1);
}

TEST_P(Pipelines, ConstantsChangeBetweenTwoPages) {
  const auto check = [](const Result& result) {
    ASSERT_EQ(result.revision, result.sequence / 10);
    ASSERT_EQ(element<u32>(result.out, 1), (result.sequence * kWords + 1) * (result.revision + 1));
  };
  const Pipeline pipeline(
      device, {.shape = kShape, .count = 100, .stages = {scale(1)}, .on_result = check});
  for (u64 sequence = 0; sequence < 100; ++sequence) {
    write(pipeline, sequence);
    if (sequence % 10 == 9) {
      pipeline.set_constants(0, {sequence / 10 + 2});
      EXPECT_REFUSED(pipeline.set_constants(0, {-1}), "out of its range");
    }
  }
  EXPECT_REFUSED(pipeline.set_constants(1, {}), "no stage 1");
  EXPECT_EQ(finish(pipeline).completed, 100);
}

TEST_P(Pipelines, ARejectedPageGoesNoFurther) {
  for (const Path path : {Path::automatic, Path::launch}) {
    Stage later = stage("fold", 8, {zeros(8)});
    later.launch.path = path;
    u64 expected = 0;
    const auto check = [&](const Result& result) {
      ASSERT_EQ(result.rejected, result.sequence % 2 != 0);
      ASSERT_FALSE(result.observations[0].empty());
      ASSERT_EQ(result.observations[2].empty(), result.rejected);
      ASSERT_EQ(result.out.empty(), result.rejected);
      if (!result.rejected) {
        expected = expected * 31 + result.sequence * kWords;
        ASSERT_EQ(element<u64>(result.out), expected);
      }
    };
    const Stage sum = checksum(device, kShape.page_bytes);
    const Statistics totals =
        run({.pages = 5, .stages = {sum, stage("keep_even"), sum, later}, .on_result = check}, 100);
    EXPECT_EQ(totals.rejected_pages, 50);
    EXPECT_EQ(totals.completed, 100);
  }
}

TEST_P(Pipelines, RepliesReachAWordAndASocket) {
  const int receiver = socket(AF_INET, SOCK_DGRAM, 0);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(receiver, reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(getsockname(receiver, reinterpret_cast<sockaddr*>(&address), &size), 0);
  const timeval patience{kPatience.count(), 0};
  setsockopt(receiver, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const Buffer words = zeros(16, Memory::host);
  const std::string udp = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));

  const Statistics sent = run(
      {.stages = {stage("keep_even")}, .replies = Replies{words.view(8, 8), udp}, .deadline = 1h},
      5);
  for (u64 sequence = 0; sequence < 5; ++sequence) {
    std::array<u64, 4> datagram{};
    ASSERT_EQ(recv(receiver, datagram.data(), sizeof datagram, 0), 24);
    EXPECT_EQ(datagram, (std::array<u64, 4>{1, sequence, sequence + 100, 0}));
  }
  close(receiver);
  EXPECT_EQ(sent.missed_deadlines, 0);

  words.host_span<u32>()[1] = 7;
  const Statistics stored = run(
      {.stages = {stage("keep_even")}, .replies = Replies{words.view(0, 4)}, .deadline = -1s}, 3);
  EXPECT_TRUE(std::ranges::equal(words.host_span<u32>(), std::array{102U, 7U, 104U, 0U}));
  EXPECT_EQ(stored.reply_latency.count(), 3);
  EXPECT_LE(stored.reply_latency.max(), stored.latency.max());
  EXPECT_EQ(stored.missed_deadlines, 3);
}

TEST_P(Pipelines, StagesAndResultsSeeTheFrame) {
  const std::array header{std::byte{1}, std::byte{2}, std::byte{9}};
  const std::array<u64, 2> missing{1U << 5U, 1U << 6U};
  const auto check = [&](const Result& result) {
    for (std::size_t index = 0; const u64 expected : {77, 1234, 9, 5 + 70, 10, 0}) {
      EXPECT_EQ(element<u64>(result.out, index++), expected);
    }
    EXPECT_EQ(result.info.frame_id, 77);
    EXPECT_EQ(result.info.arrival_ns, 1234);
    EXPECT_TRUE(std::ranges::equal(result.info.header, header));
    EXPECT_TRUE(std::ranges::equal(result.info.missing, missing));
  };
  const Pipeline pipeline(device, {.shape = {16, 100, 3},
                                   .count = 98,
                                   .stages = {stage("describe", 48, {-2.5, -4})},
                                   .on_result = check});
  pipeline.producer().write(header, {77, 1234, 98, header, missing});
  const Statistics totals = finish(pipeline);
  EXPECT_EQ(totals.completed, 98);
  EXPECT_EQ(totals.incomplete_pages, 1);
}

TEST_P(Pipelines, AStageTakesLocalMemory) {
  RINGLANE_STREAM_NEEDS(opencl_source);
  Stage reverse = stage("reverse", kShape.page_bytes, {Constant::Local{kShape.page_bytes}});
  reverse.launch.block = kWords;
  const auto check = [](const Result& result) {
    ASSERT_EQ(element<u32>(result.out, 1), (result.sequence + 1) * kWords - 2);
  };
  EXPECT_EQ(run({.pages = 4, .stages = {reverse}, .on_result = check}, 10).completed, 10);
}

TEST_P(Pipelines, ResultsComeAsTheyEndIfAsked) {
  RINGLANE_STREAM_NEEDS(shared_addresses);  // To hold a page up.
  if (device.workers() < 2) {
    GTEST_SKIP() << "needs two workers";
  }
  const Buffer door = zeros(4, Memory::host);
  Stage slow = stage("linger", 0, {door});
  slow.independent = true;
  Words order;
  const auto note = [&](const Result& result) {
    order.push_back(result.sequence);
    std::atomic_ref(door.host_span<u32>()[0]).store(order.size() >= 9 ? 1 : 0);
  };
  run({.pages = 2, .stages = {slow}, .on_result = note, .in_order = false}, 10);
  EXPECT_EQ(order, (Words{1, 2, 3, 4, 5, 6, 7, 8, 9, 0}));
}

TEST_P(Pipelines, ASlowConsumerBlocksTheProducer) {
  Audit audit{.delay = 500us};
  EXPECT_EQ(run({.pages = 4, .stages = {verify()}, .on_result = std::ref(audit)}, 60).completed,
            60);
  EXPECT_EQ(audit.faults + audit.skipped, 0);
}

TEST_P(Pipelines, ASlowConsumerMakesTheProducerDrop) {
  Audit audit;
  std::atomic<bool> released = false;
  const auto stall = [&](const Result& result) {
    released.wait(false);
    audit(result);
  };
  const Pipeline pipeline(device, {.shape = kShape,
                                   .pages = 4,
                                   .overflow = Overflow::drop,
                                   .count = 11,
                                   .stages = {verify()},
                                   .on_result = stall});
  for (u64 sequence = 0; sequence < 10; ++sequence) {
    EXPECT_EQ(write(pipeline, sequence), sequence < 4);
  }
  EXPECT_EQ(pipeline.statistics().pending_pages, 4);
  released = true;
  released.notify_all();
  EXPECT_TRUE(eventually([&] { return pipeline.statistics().completed == 4; }));
  EXPECT_TRUE(write(pipeline, 10));
  EXPECT_EQ(finish(pipeline).dropped(Drop::ring_full), 6);
  EXPECT_EQ(audit.skipped, 6);
  EXPECT_EQ(audit.faults, 0);
}

TEST_P(Pipelines, ManyThreadsShareACount) {
  u64 sum = 0;
  const Pipeline pipeline(device,
                          {.pages = 8,
                           .count = 2'000,
                           .stages = {checksum(device, 4096)},
                           .on_result = [&](const Result& done) { sum += element<u64>(done.out); },
                           .cores = {static_cast<unsigned>(sched_getcpu())}});
  const std::vector page(100, std::byte{3});
  in_threads(4, [&](std::size_t) {
    while (pipeline.producer().write(page)) {
    }
  });
  EXPECT_EQ(finish(pipeline).completed, 2'000);
  EXPECT_EQ(sum, 2'000 * 300);
}

TEST_P(Pipelines, ResultsGoToAnotherRingAndToAFile) {
  const Scratch scratch;
  const FileSink file(scratch.path("out.bin"));
  const Pipeline second(device, {.shape = kShape, .stages = {scale(5)}, .on_result = file});
  run({.stages = {scale(3), stage("keep_even")}, .on_result = forward_to(second.producer())}, 20);
  second.stop();
  EXPECT_EQ(finish(second).completed, 10);
  EXPECT_NE(access(scratch.path("out.bin").c_str(), F_OK), 0);
  file.close();
  const std::string bytes = scratch.read("out.bin");
  ASSERT_EQ(bytes.size(), 10 * kShape.page_bytes);
  EXPECT_EQ(element<u32>(std::as_bytes(std::span(bytes)), 9 * kWords + 2), (18 * kWords + 2) * 15);
}

TEST_P(Pipelines, AFullDiskEndsTheRun) {
  const Pipeline pipeline(
      device, {.shape = kShape, .stages = {scale(1)}, .on_result = FileSink("/dev/full")});
  while (!pipeline.producer().stopping()) {
    write(pipeline, 0);
  }
  EXPECT_TRUE(throws_because([&] { pipeline.wait(kPatience); }, "No space"));
}

TEST_P(Pipelines, AFailingSourceKeepsWhatItPublished) {
  struct Failing : Source {
    [[nodiscard]] PageShape shape() const override { return kShape; }
    void run(Producer& producer) override {
      producer.write(std::vector<std::byte>(8));
      throw std::runtime_error("cable pulled");
    }
  };
  const Pipeline pipeline(device, {.sources = {std::make_shared<Failing>()}});
  EXPECT_TRUE(throws_because([&] { pipeline.wait(kPatience); }, "cable pulled"));
  EXPECT_EQ(pipeline.statistics().completed, 1);
}

TEST_P(Pipelines, AFailingStageEndsTheRun) {
  RINGLANE_STREAM_NEEDS(survives_faults);
  const Stage trap = stage("trap_at_three");
  const Pipeline own(device, {.shape = kShape, .pages = 2, .stages = {trap}});
  while (!own.producer().stopping()) {
    write(own, 0);
  }
  const Pipeline external(device, {.sources = {open_board()}, .pages = 2, .stages = {trap}});
  for (const Pipeline* pipeline : {&own, &external}) {
    EXPECT_TRUE(throws([&] { pipeline->wait(kPatience); }, ErrorCode::task_failed));
    EXPECT_EQ(pipeline->statistics().completed, 3);
  }
}

TEST_P(Pipelines, ThePageAfterALongPauseFindsTheExecutorAwake) {
  RINGLANE_STREAM_NEEDS(resident_kernels);
  Audit audit;
  {
    const Pipeline pipeline(
        device, {.shape = kShape, .count = 2, .stages = {verify()}, .on_result = std::ref(audit)});
    write(pipeline, 0);
    ASSERT_TRUE(eventually([&] { return pipeline.statistics().pages == 1 && !device.parked(); }));
    EXPECT_FALSE(pipeline.wait(150ms));
    EXPECT_FALSE(device.parked());
    write(pipeline, 1);
    EXPECT_EQ(finish(pipeline).completed, 2);
  }
  EXPECT_EQ(audit.faults + audit.skipped, 0);
  EXPECT_TRUE(eventually([] { return device.parked(); }));
}

TEST_P(Pipelines, ALaunchedStageKeepsItsPlaceAmongResidentOnes) {
  Stage big = stage("scale_big", kShape.page_bytes);
  big.launch = {.grid = on_cpu() ? 2 : 64, .block = 256, .path = Path::launch};
  u64 wrong = 0;
  const auto check = [&](const Result& result) {
    wrong += element<u32>(result.out, 5) == (result.sequence * kWords + 5) * 3 * 7 * 2 ? 0 : 1;
  };
  EXPECT_EQ(run({.pages = 4, .stages = {scale(3), big, scale(2)}, .on_result = check}, 50).pages,
            50);
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(std::ranges::count_if(device.report(),
                                  [](const KernelReport& line) {
                                    return line.kernel == "scale_big" &&
                                           line.path == Path::launch && line.tasks == 50;
                                  }),
            1);
}

TEST_P(Pipelines, ABacklogSpreadsOverQueuesAndKeepsAStagesOrder) {
  const Device wide = Device::open(opened, {.workers = device.info().backend == "cuda" ? 0U : 8U});
  const Kernel fold = compile_stages(wide).kernel("fold");
  const Buffer state = wide.allocate(8);
  state.fill(u64{0});
  const u64 pages = sized_for_device(2'000, 100'000);
  u64 expected = 0;
  u64 wrong = 0;
  const auto check = [&](const Result& result) {
    expected = expected * 31 + result.sequence * kWords;
    wrong += element<u64>(result.out) == expected ? 0 : 1;
  };
  const Pipeline pipeline(wide, {.shape = kShape,
                                 .pages = 64,
                                 .count = pages,
                                 .stages = {checksum(wide, 256),
                                            {.kernel = fold, .out_bytes = 8, .constants = {state}}},
                                 .on_result = check});
  for (u64 sequence = 0; write(pipeline, sequence); ++sequence) {
  }
  EXPECT_EQ(finish(pipeline).completed, pages);
  EXPECT_EQ(wrong, 0);
}

TEST_P(Pipelines, ABacklogKeepsEachPageApart) {
  const u64 pages = std::max<u64>(sized_for_device(12'000, 1'000'000), 3'000);
  constexpr u64 kPagesPerRevision = 1'000;
  std::atomic<u64> written = 0;
  u64 next = 0;
  u64 wrong = 0;
  const auto check = [&](const Result& result) {
    const u64 sequence = next++;
    if (sequence % 250 == 0 && sequence < 2'000) {
      EXPECT_TRUE(eventually([&] { return written >= sequence + 500; }));  // The ring is full.
    }
    const u64 factor = sequence / kPagesPerRevision;
    const bool kept = sequence % 3 != 0;
    wrong += result.sequence == sequence && result.revision == factor && result.rejected != kept &&
                     (!kept || element<u32>(result.out) ==
                                   static_cast<u32>((sequence * kWords + sequence % 7) * factor))
                 ? 0
                 : 1;
  };
  Stage last = stage("last_word", sizeof(u32), {0});
  const auto copies = [] {
    u64 tasks = 0;
    for (const KernelReport& line : device.report()) {
      tasks += line.kernel == "copy_page" ? line.tasks : 0;
    }
    return tasks;
  };
  for (const bool independent : {true, false}) {
    last.independent = independent;
    written = next = 0;
    const Pipeline pipeline(
        device,
        {.shape = kShape, .pages = 500, .count = pages, .stages = {last}, .on_result = check});
    const u64 copies_before = copies();
    for (u64 sequence = 0; write(pipeline, sequence, sequence % 7 + 1); ++sequence) {
      if (++written % kPagesPerRevision == 0) {
        pipeline.set_constants(0, {written / kPagesPerRevision});
      }
    }
    EXPECT_EQ(finish(pipeline).completed, pages);
    EXPECT_EQ(wrong, 0);
    // Pages that cannot overlap are fetched in batches.
    EXPECT_EQ(copies() > copies_before,
              !independent && !on_cpu() && device.capabilities().shared_addresses);
  }
}

TEST_P(Pipelines, SixteenOthersComeAndGoWhileOneLosesNothing) {
  Audit audit;
  const Pipeline steady(device, {.sources = {open_board({.page_bytes = kShape.page_bytes})},
                                 .pages = 8,
                                 .stages = {verify()},
                                 .on_result = std::ref(audit)});
  for (u64 other = 0; other < 16; ++other) {
    const u64 before = steady.statistics().completed;
    Audit theirs;
    Options options{.pages = 4, .count = 20, .stages = {verify()}, .on_result = std::ref(theirs)};
    if (other % 2 == 0) {
      run(options, 20);
    } else {
      options.sources = {open_board({.page_bytes = kShape.page_bytes})};
      finish(Pipeline(device, options));
    }
    EXPECT_EQ(theirs.next, 20);
    EXPECT_EQ(theirs.faults, 0);
    EXPECT_TRUE(eventually([&] { return steady.statistics().completed > before; }));
  }
  steady.stop();
  const Statistics totals = finish(steady);
  EXPECT_EQ(totals.offered, audit.next);
  EXPECT_EQ(audit.faults + audit.skipped, 0);
}

TEST_P(Pipelines, RefusesWhatDoesNotFit) {
  EXPECT_REFUSED(Pipeline(device, {.stages = {stage("no_stage")}}), "no_stage", "must start with");
  EXPECT_REFUSED(Pipeline(device, {.stages = {stage("scale")}}), "takes 1 arguments");
  EXPECT_REFUSED(Pipeline(device, {.stages = {stage("fold", 8, {1})}}), "a Buffer");
  EXPECT_REFUSED(Pipeline(device, {.shape = {0}}), "bytes of a page");
  EXPECT_REFUSED(Pipeline(device, {.pages = kMaxPages + 1}), "pages of a ring");
  EXPECT_REFUSED(Pipeline(device, {.shape = {kMaxPageBytes + 1}}), "bytes of a page");
  EXPECT_REFUSED(Pipeline(device, {.shape = {8, kMaxPacketsPerPage + 1}}), "packets of a page");
  EXPECT_REFUSED(Pipeline(device, {.shape = {8, 1, kMaxHeaderBytes + 1}}), "bytes of a header");
  EXPECT_REFUSED(Pipeline(device, {.stages = {stage("fold", kMaxPageBytes + 1)}}), "too large");
  EXPECT_REFUSED(Pipeline(device, {.stages = std::vector(65, scale(1))}), "at most 64");
  EXPECT_TRUE(throws([] { Pipeline(device, {.shape = {kMaxPageBytes}, .pages = 1 << 16}); },
                     ErrorCode::out_of_memory, {"no room for 65536 pages"}));
  EXPECT_REFUSED(Pipeline(device, {.cores = {100'000}}), "core 100000");
  EXPECT_REFUSED(Pipeline(device, {.replies = Replies{zeros(12)}}), "4 or 8");
  EXPECT_REFUSED(Pipeline(device, {.replies = Replies{{}, "127.0.0.1:70000"}}), "write it like");
  EXPECT_REFUSED(Pipeline(device, {.sources = {open_board(), open_board()}}), "only source");
  Stage split = scale(1);
  split.block_bytes = 128;
  EXPECT_REFUSED(Pipeline(device, {.stages = {split}}), "block_bytes needs");
  EXPECT_REFUSED(jungfrau(device, zeros(8), zeros(8)), "3 x 512 x 1024");

  const Pipeline pipeline(device, {.shape = kShape});
  Producer& producer = pipeline.producer();
  const Page page = producer.claim().value();
  EXPECT_REFUSED(producer.publish(page, kShape.page_bytes + 1), "exceeds");
  producer.release(page);
  EXPECT_REFUSED(producer.publish(page, 1), "not claimed");
}

}  // namespace
}  // namespace ringlane::test

// A ring that another process fills.
#include <ringlane/stream/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <utility>

#include "fixture.hpp"

namespace ringlane::test {
namespace {

class Shm : public Stream {
 protected:
  void SetUp() override {
    Stream::SetUp();
    ASSERT_EQ(ringlane_shm_create(&ring, name.c_str(), kShape.page_bytes, 4), 0);
  }
  void TearDown() override {
    shm_unlink((RINGLANE_SHM_PREFIX + name).c_str());
    if (ring.header != nullptr) {
      close_ring();
    }
  }

  void close_ring() {
    ringlane_shm_close(&ring);
    ring = {};
  }
  /// Returns whether the page was published.
  bool produce(u64 sequence, u64 bytes = kShape.page_bytes) {
    void* page = ringlane_shm_claim(&ring);
    if (page != nullptr) {
      fill(page, sequence);
      ringlane_shm_publish(&ring, bytes);
    }
    return page != nullptr;
  }
  Pipeline consume(Options options = {}) {
    options.sources = {open_shm(name)};
    options.stages.insert(options.stages.begin(), verify());
    options.on_result = std::ref(audit);
    return {device, options};
  }

  const std::string name = "test-" + std::to_string(getpid());
  ringlane_shm ring{};
  Audit audit;
};
RINGLANE_ON_EACH_DEVICE(Shm);

TEST_P(Shm, CarriesPagesOfAnyLength) {
  struct stat status{};
  ASSERT_EQ(fstat(ring.descriptor, &status), 0);
  EXPECT_EQ(status.st_mode & 0777U, 0600);
  ringlane_shm second{};
  EXPECT_EQ(ringlane_shm_create(&second, name.c_str(), 1, 1), -1);
  EXPECT_EQ(errno, EBUSY);

  const u64 pages = sized_for_device(2'400, 20'000);
  const Pipeline pipeline = consume();
  u64 bytes = 0;
  for (u64 sequence = 0; sequence < pages; ++sequence) {
    const u64 length = sequence < 100 ? kShape.page_bytes : sequence % 257;
    ASSERT_TRUE(produce(sequence, length));
    bytes += length;
  }
  close_ring();
  EXPECT_EQ(finish(pipeline).bytes, bytes);
  EXPECT_EQ(audit.next, pages);
  EXPECT_EQ(audit.faults + audit.skipped, 0);
}

TEST_P(Shm, PagesAreAnsweredAndGivenBackWhileResultsWait) {
  const Buffer word = zeros(sizeof(u64), Memory::host);
  std::atomic<bool> released = false;
  const Pipeline pipeline(device, {.sources = {open_shm(name)},
                                   .stages = {stage("keep_even")},
                                   .on_result = [&](const Result&) { released.wait(false); },
                                   .replies = Replies{word}});
  for (u64 sequence = 0; sequence < 20; ++sequence) {
    EXPECT_TRUE(produce(sequence));
    EXPECT_TRUE(eventually(
        [&] { return std::atomic_ref(word.host_span<u64>()[0]).load() == sequence + 100; }));
  }
  EXPECT_EQ(pipeline.statistics().completed, 0);
  released = true;
  released.notify_all();
  close_ring();
  const Statistics totals = finish(pipeline);
  EXPECT_EQ(totals.rejected_pages, 10);
  EXPECT_EQ(totals.reply_latency.count(), 20);
}

TEST_P(Shm, ConstantsChangeWhileItRuns) {
  std::atomic<u64> revision = 0;
  const auto check = [&](const Result& result) {
    EXPECT_EQ(element<u32>(result.out, 1), (result.sequence * kWords + 1) * (result.revision + 1));
    EXPECT_GE(result.revision, revision.exchange(result.revision));
  };
  const Pipeline pipeline(device,
                          {.sources = {open_shm(name)}, .stages = {scale(1)}, .on_result = check});
  for (u64 swap = 1; swap <= 4; ++swap) {
    pipeline.set_constants(0, {swap + 1});
    ASSERT_TRUE(produce(swap - 1));
    ASSERT_TRUE(eventually([&] { return pipeline.statistics().completed == swap; }));
    EXPECT_EQ(revision, swap);
  }
  close_ring();
  finish(pipeline);
}

TEST_P(Shm, DropsForASlowConsumerUntilTheCount) {
  audit.delay = 1ms;
  const Pipeline pipeline = consume({.overflow = Overflow::drop, .count = 5'000});
  for (u64 sequence = 0; produce(sequence) || errno != EPIPE; ++sequence) {
    // In bursts: on a busy core, each yield may last longer than the consumer needs for a page.
    if (sequence % 16 == 0) {
      std::this_thread::yield();
    }
  }
  const Statistics totals = finish(pipeline);
  EXPECT_EQ(totals.offered, 5'000);
  EXPECT_GT(totals.dropped(Drop::ring_full), 0);
  EXPECT_EQ(audit.faults, 0);
}

TEST_P(Shm, NoticesAProducerKilledMidPage) {
  const Pipeline pipeline = consume();
  const pid_t child = fork();
  if (child == 0) {
    for (u64 sequence = 0; sequence < 10; ++sequence) {
      produce(sequence);
    }
    std::memset(ringlane_shm_claim(&ring), 0xff, kShape.page_bytes / 2);
    raise(SIGKILL);
  }
  close(std::exchange(ring.descriptor, -1));  // The lock is now the child's alone.
  munmap(std::exchange(ring.header, nullptr), ringlane_shm_page_offset(kShape.page_bytes, 4, 4));
  EXPECT_TRUE(throws_because([&] { pipeline.wait(kPatience); }, "died after 10 pages"));
  EXPECT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_EQ(audit.next, 10);
  EXPECT_EQ(audit.faults + audit.skipped, 0);
}

TEST_P(Shm, ABadLengthIsAnError) {
  const Pipeline pipeline = consume();
  produce(0);
  produce(1, u64{1} << 40U);
  EXPECT_REFUSED(pipeline.wait(kPatience), "page 1 a length of 1099511627776");
  EXPECT_EQ(audit.next, 1);
}

TEST_P(Shm, APageTakesOneTaskAfterADropAsBefore) {
  const auto tasks = [] {
    u64 sum = 0;
    for (const KernelReport& line : device.report()) {
      sum += line.tasks;
    }
    return sum;
  };
  const Pipeline pipeline = consume();
  const u64 before = tasks();
  ASSERT_TRUE(produce(0));
  ring.header->dropped = 1;
  for (u64 sequence = 2; sequence < 10; ++sequence) {
    ASSERT_TRUE(produce(sequence, sequence * 8));
  }
  close_ring();
  EXPECT_EQ(finish(pipeline).dropped(Drop::ring_full), 1);
  EXPECT_EQ(audit.faults, 0);
  EXPECT_EQ(audit.skipped, 1);
  EXPECT_EQ(tasks() - before, 9);
}

TEST_P(Shm, ABadSequenceNumberIsAnError) {
  produce(0);
  ring.header->dropped = ~u64{0} - 1;
  produce(1);
  EXPECT_REFUSED(consume().wait(kPatience), "page 1 the sequence number");
  EXPECT_EQ(audit.next, 1);
}

TEST_P(Shm, RingsComeAndGoBesideAnIdleOne) {
  const Pipeline idle = consume();
  const std::string other = name + "-other";
  for (u64 round = 0; round < 4; ++round) {
    ringlane_shm theirs{};
    ASSERT_EQ(ringlane_shm_create(&theirs, other.c_str(), kShape.page_bytes, 4), 0);
    u32 found = 0;
    const Pipeline pipeline(
        device, {.sources = {open_shm(other)},
                 .stages = {scale(1)},
                 .on_result = [&](const Result& result) { found = element<u32>(result.out); }});
    fill(ringlane_shm_claim(&theirs), round + 1);
    ringlane_shm_publish(&theirs, kShape.page_bytes);
    EXPECT_TRUE(eventually([&] { return pipeline.statistics().completed == 1; }));
    ringlane_shm_close(&theirs);
    finish(pipeline);
    EXPECT_EQ(found, (round + 1) * kWords);
  }
}

TEST_P(Shm, ABadMarkerIsAnError) {
  const Pipeline pipeline = consume();
  std::atomic_ref(ring.header->published).store(~u64{0});
  EXPECT_REFUSED(pipeline.wait(kPatience), "marker");
  EXPECT_EQ(audit.next, 0);
}

TEST_P(Shm, ABadHeaderIsAnError) {
  const auto open_with = [&](u64& field, u64 value) {
    const u64 old = std::exchange(field, value);
    try {
      open_shm(name, 0s);
    } catch (const Error&) {
      field = old;
      throw;
    }
  };
  EXPECT_REFUSED(open_with(ring.header->magic, 1), "no ring");
  EXPECT_REFUSED(open_with(ring.header->version, 2), "version 2");
  EXPECT_REFUSED(open_with(ring.header->pages, 0), "0 pages");
  EXPECT_REFUSED(open_with(ring.header->pages, 1'000), "has only");
  EXPECT_REFUSED(open_with(ring.header->page_bytes, ~u64{0}), "use from 1");
  EXPECT_REFUSED(open_shm(name + "-absent", 5ms), "no producer");
  EXPECT_REFUSED(open_shm("a/b"), "no slash");
  ASSERT_EQ(fchmod(ring.descriptor, 0644), 0);
  EXPECT_REFUSED(open_shm(name), "mode 0600");
}

}  // namespace
}  // namespace ringlane::test

#include <gtest/gtest.h>

#include <numeric>
#include <optional>
#include <ringlane/mpi/messenger.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "embedded/mpi_saxpy_cl.hpp"
#include "embedded/mpi_saxpy_cu.hpp"
#include "support/checks.hpp"

namespace ringlane::test {
namespace {

/// The ranks stand in a ring. With one, it is its own neighbour.
class Messages : public testing::Test {
 protected:
  [[nodiscard]] Kernel saxpy() const {
    return device_
        .compile(device_.capabilities().cuda_source ? embedded::mpi_saxpy_cu()
                                                    : embedded::mpi_saxpy_cl())
        .kernel("saxpy");
  }

  template <class T>
  static std::vector<T> contents(const Buffer& buffer) {
    std::vector<T> values(buffer.size_bytes() / sizeof(T));
    buffer.download(std::span{values});
    return values;
  }

  static Words counting(std::size_t count, int rank) {
    Words words(count);
    std::iota(words.begin(), words.end(), static_cast<u64>(rank) << 32);
    return words;
  }

  mpi::Job job_{MPI_COMM_WORLD};
  int rank_ = job_.rank();
  int next_ = (rank_ + 1) % job_.size();
  int previous_ = (rank_ + job_.size() - 1) % job_.size();
  Device device_ = job_.open_device();
  Queue queue_ = device_.make_queue({.ordered = false});
  std::optional<mpi::Messenger> messenger_{std::in_place, job_, device_};
};

TEST_F(Messages, CarryBuffersOfEverySizeAndMemory) {
  for (const Memory memory : {Memory::device, Memory::host}) {
    for (const std::size_t count : {0, 1, 1000, 300'001}) {
      const Words mine = counting(count, rank_);
      const Buffer in = device_.allocate(count * sizeof(u64), memory);
      messenger_->receive(queue_, in, {previous_});
      messenger_->send(queue_, device_.upload(std::span{mine}, memory), {next_});
      queue_.wait(kPatience);
      EXPECT_EQ(contents<u64>(in), counting(count, previous_));
    }
  }
}

TEST_F(Messages, CarryMoreThanAnIntCounts) {
  if (!full_size() || job_.size() > 2) {
    GTEST_SKIP() << "it takes 10 GiB: RINGLANE_TEST_SIZE=full, on one or two ranks";
  }
  constexpr std::size_t kBytes = (std::size_t{1} << 31) + 24;
  const Buffer out = device_.allocate(kBytes);
  const Buffer in = device_.allocate(kBytes);
  out.fill<u64>(rank_ + 1);
  messenger_->receive(queue_, in, {previous_});
  messenger_->send(queue_, out, {next_});
  queue_.wait(kPatience);
  EXPECT_EQ(contents<u64>(in.view(kBytes - 48, 48)), Words(6, previous_ + 1));
}

TEST_F(Messages, HoldNoWorkerAndMatchByTag) {
  constexpr int kCount = 200;
  const Words mine = counting(kCount, rank_);
  const Buffer out = device_.upload(std::span{mine});
  const Buffer in = device_.allocate(out.size_bytes());
  const auto word = [](const Buffer& buffer, int index) {
    return buffer.view(index * sizeof(u64), sizeof(u64));
  };
  for (int tag = 0; tag < kCount; ++tag) {
    messenger_->receive(queue_, word(in, tag), {previous_, tag});
  }
  const Buffer other = device_.allocate(sizeof(u64));
  queue_.fill(other, u64{7}).wait(kPatience);
  queue_.host([] {}).wait(kPatience);
  MPI_Barrier(MPI_COMM_WORLD);
  for (int tag = kCount - 1; tag >= 0; --tag) {
    messenger_->send(queue_, word(out, tag), {next_, tag});
  }
  queue_.wait(kPatience);
  EXPECT_EQ(contents<u64>(in), counting(kCount, previous_));
}

TEST_F(Messages, LetAGraphDependOnAnotherRanksBuffer) {
  constexpr int kCount = 1000;
  constexpr int kRounds = 7;
  const Kernel add = saxpy();
  const Buffer mine = device_.allocate(kCount * sizeof(float));
  const Buffer theirs = device_.allocate(mine.size_bytes());
  mine.fill(static_cast<float>(rank_ + 1));
  const Graph round = queue_.record([&] {
    messenger_->send(queue_, mine, {next_}, {.reads = {mine}});
    messenger_->receive(queue_, theirs, {previous_}, {.writes = {theirs}});
    queue_.submit(add, {.grid = 4, .block = 256}, 2.0F, reads(theirs), writes(mine), kCount);
  });
  queue_.repeat(round, {.max_rounds = kRounds}).wait(kPatience);

  std::vector<float> expected(job_.size());
  std::iota(expected.begin(), expected.end(), 1.0F);
  for (int step = 0; step < kRounds; ++step) {
    float before = expected.back();
    for (float& value : expected) {
      value += 2 * std::exchange(before, value);
    }
  }
  EXPECT_EQ(contents<float>(mine), std::vector(kCount, expected[rank_]));
}

TEST_F(Messages, LetATaskWaitForAnotherRanksSignal) {
  const Signal mine = device_.make_signal();
  const Signal theirs = device_.make_signal();
  const Signal sent = device_.make_signal();
  const Task waiter = queue_.barrier({.waits = {theirs.equal(100 + previous_)}});
  messenger_->receive(queue_, theirs, {previous_});
  messenger_->send(queue_, mine, {next_},
                   {.waits = {mine.at_least(1)}, .updates = {sent.adding(1)}});
  EXPECT_TRUE(stays_blocked(waiter));
  MPI_Barrier(MPI_COMM_WORLD);
  mine.set(100 + rank_);
  queue_.wait(kPatience);
  EXPECT_EQ(sent.value(), 1U);
}

TEST_F(Messages, OfTheWrongSizeFailOnEveryRank) {
  const Buffer small = device_.allocate(8);
  if (rank_ == job_.size() - 1) {
    messenger_->send(queue_, device_.allocate(1 << 20), {0});
  }
  const Task awaited = messenger_->receive(queue_, small, {previous_});
  EXPECT_TRUE(fails(awaited, ErrorCode::task_failed, {"rank 0: ", "1048576 bytes", "has 8"}));
  EXPECT_TRUE(fails(messenger_->send(queue_, small, {next_}), ErrorCode::task_failed, {"has 8"}));
}

TEST_F(Messages, FailWithAnotherRanksCause) {
  const Task awaited = messenger_->receive(queue_, device_.allocate(8), {previous_});
  if (rank_ == 0) {
    messenger_->fail({ErrorCode::device_lost, "a kernel trapped"});
  }
  EXPECT_TRUE(fails(awaited, ErrorCode::device_lost, {"rank 0: a kernel trapped"}));
}

TEST_F(Messages, ThatAFailureSkipsFailThoseThatAwaitThem) {
  for (const bool recorded : {false, true}) {
    messenger_.emplace(job_, device_);
    const Queue queue = device_.make_queue({.ordered = false});
    const Buffer word = device_.allocate(8);
    const auto pass_round = [&] {
      const Task received = messenger_->receive(queue, word, {previous_});
      const Task broken = queue.host([&] {
        if (rank_ == 0) {
          throw std::runtime_error("no luck");
        }
      });
      messenger_->send(queue, word, {next_}, {.after = {rank_ == 0 ? broken : received}});
    };
    recorded ? static_cast<void>(queue.submit(queue.record(pass_round))) : pass_round();
    EXPECT_TRUE(throws_because([&] { queue.wait(kPatience); }, "no luck"));
  }
}

TEST_F(Messages, FromAndToARankThatHasLeftFail) {
  const Buffer word = device_.allocate(8);
  if (rank_ == 0) {
    // Nobody receives it, and only from the host's memory does a small send end all the same.
    messenger_->send(queue_, device_.allocate(8, Memory::host), {next_, 1}).wait(kPatience);
  } else if (rank_ == 1) {
    EXPECT_TRUE(fails_because(messenger_->receive(queue_, word, {0, 0}), "destroyed its"));
  }
  messenger_.emplace(job_, device_);
  const auto send_for_ever = [&] {
    while (rank_ == 1) {
      messenger_->send(queue_, word, {0}).wait(kPatience);
    }
  };
  EXPECT_TRUE(rank_ != 1 || throws_because(send_for_ever, "takes no more messages"));
}

TEST_F(Messages, ThatAreLateTimeOut) {
  const mpi::Peer from{.rank = previous_, .tag = 3, .timeout = rank_ == 0 ? 1ms : kForever};
  EXPECT_TRUE(fails(messenger_->receive(queue_, device_.allocate(8), from), ErrorCode::timeout,
                    {"rank 0: ", "tag 3"}));
}

TEST_F(Messages, ThatNobodySendsOrWantsHangNobody) {
  const Buffer large = device_.allocate(1 << 20);
  if (rank_ == 0) {
    const Task unanswered = messenger_->receive(queue_, large, {previous_, 1});
    messenger_.reset();
    EXPECT_THROW(unanswered.wait(kPatience), Error);
  } else {
    const Task unwanted = messenger_->send(queue_, large, {0, 2});
    EXPECT_TRUE(eventually([&] { return unwanted.done(); }));
    EXPECT_TRUE(fails_because(messenger_->receive(queue_, large, {0}), "destroyed its Messenger"));
  }
}

TEST_F(Messages, NeedARankAndATagThatExist) {
  const Buffer word = device_.allocate(8);
  EXPECT_REFUSED(messenger_->send(queue_, word, {job_.size()}), "no rank");
  EXPECT_REFUSED(messenger_->receive(queue_, word, {0, -1}), "tag -1");
  EXPECT_REFUSED(messenger_->send(queue_, word, {0, 32'768}), "tag 32768");
  EXPECT_REFUSED(messenger_->receive(queue_, Signal{}, {0}), "Signal");
  EXPECT_TRUE(queue_.idle());
}

}  // namespace
}  // namespace ringlane::test

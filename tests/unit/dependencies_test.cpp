// The dependency tracker, with streams that the test advances by hand.
#include "runtime/dependencies.hpp"

#include <gtest/gtest.h>

#include <set>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

using Outcome = Verdict::Kind;
using Failing = Dependency::Failing;

class ManualStream final : public Timeline {
 public:
  explicit ManualStream(std::shared_ptr<DeviceState> owner)
      : Timeline(Kind::stream, std::move(owner), &completed_) {}

  [[nodiscard]] std::string title(u64 /*value*/) const override { return "a task"; }
  Timepoint at(u64 value) { return {shared_from_this(), value}; }

  /// Returns the operations that this wakes.
  Wakeups::Operations reach(u64 value) {
    Wakeups wakeups;
    wake(completed_ = value, wakeups);
    return wakeups.take_resumed();
  }

 private:
  u64 completed_ = 0;
};

class DependencyTracker : public testing::Test {
 protected:
  using Woken = Wakeups::Operations;

  /// It is in no queue's list, so only the test moves it on.
  OperationPtr operation(std::initializer_list<Dependency> after = {}) const {
    OperationPtr made = state_.make_operation();
    made->submission.after = after;
    made->submitted_ns = now_ns();
    return made;
  }

  static Woken settle(const OperationPtr& operation, Timepoint place, FailurePtr failure = {}) {
    Wakeups wakeups;
    operation->settle(std::move(place), std::move(failure), wakeups);
    return wakeups.take_resumed();
  }

  static Woken set(const Signal& signal, u64 value) {
    Wakeups wakeups;
    Access::state(signal, "Signal").apply(abi::Request::set, value, wakeups);
    return wakeups.take_resumed();
  }

  const Device device_ = Device::open("cpu");
  const Queue queue_ = device_.make_queue();
  QueueState& state_ = Access::state(queue_, "Queue");
  const std::shared_ptr<ManualStream> first_ = std::make_shared<ManualStream>(state_.device);
  const std::shared_ptr<ManualStream> second_ = std::make_shared<ManualStream>(state_.device);
  const StreamAbility any_stream_{.device = state_.device.get()};
};

TEST_F(DependencyTracker, TheHostHoldsAnOperationForOneTaskAtATime) {
  const OperationPtr held = operation({{first_->at(2)}, {second_->at(1)}});
  EXPECT_EQ(examine(held, {}).point, first_->at(2));
  EXPECT_EQ(first_->reach(1), Woken{});
  EXPECT_EQ(first_->reach(3), Woken{held});
  EXPECT_EQ(examine(held, {}).point, second_->at(1));
  EXPECT_EQ(second_->reach(1), Woken{held});
  EXPECT_EQ(examine(held, {}).kind, Outcome::ready);
  EXPECT_TRUE(held->stream_waits.empty());
}

TEST_F(DependencyTracker, AStreamWaitsForTheLastUnfinishedTaskOfEachOther) {
  second_->reach(5);
  const OperationPtr ready = operation({{first_->at(7)}, {second_->at(5)}, {first_->at(4)}, {}});
  EXPECT_EQ(examine(ready, any_stream_).kind, Outcome::ready);
  ASSERT_EQ(ready->stream_waits.size(), 1U);
  EXPECT_EQ(ready->stream_waits.front(), first_->at(7));
}

TEST_F(DependencyTracker, AStreamThatCannotWaitStillKeepsItsOwnOrder) {
  const OperationPtr held = operation({{first_->at(1)}, {second_->at(1)}});
  EXPECT_EQ(examine(held, {.own = first_.get()}).point, second_->at(1));
  EXPECT_EQ(second_->reach(1), Woken{held});
  EXPECT_EQ(examine(held, {.own = first_.get()}).kind, Outcome::ready);
}

TEST_F(DependencyTracker, AHeldTaskIsFollowedIntoItsStream) {
  const OperationPtr earlier = operation();
  const OperationPtr later = operation({{earlier->end()}});
  EXPECT_EQ(examine(later, any_stream_).point, earlier->end());
  EXPECT_EQ(settle(earlier, first_->at(9)), Woken{later});
  EXPECT_EQ(examine(later, any_stream_).kind, Outcome::ready);
  EXPECT_EQ(later->stream_waits.at(0), first_->at(9));
}

TEST_F(DependencyTracker, AFailureIsPassedOnAsItsDependencySays) {
  const auto failure = std::make_shared<Failure>(make_error(ErrorCode::task_failed, "planned"));
  const OperationPtr failed = operation();
  settle(failed, {}, failure);
  const auto error_with = [&](Failing failing) {
    return examine(operation({{failed->end(), failing}}), {}).error;
  };
  EXPECT_EQ(error_with(Failing::until_reported), failure->error);
  EXPECT_THROW(failure->report(), Error);
  EXPECT_EQ(error_with(Failing::until_reported), nullptr);
  EXPECT_EQ(error_with(Failing::passed_on), failure->error);
  EXPECT_EQ(error_with(Failing::ignored), nullptr);
}

TEST_F(DependencyTracker, AConditionIsSampledAtItsTurnAndThenStaysMet) {
  const Signal signal = device_.make_signal({.initial = 1});
  const OperationPtr held = operation({{first_->at(1)}});
  held->submission.waits = {wait_of(signal.equal(1))};
  EXPECT_EQ(examine(held, any_stream_).point, first_->at(1));
  set(signal, 0);
  EXPECT_EQ(first_->reach(1), Woken{held});
  EXPECT_EQ(examine(held, any_stream_).kind, Outcome::awaits_signal);
  EXPECT_EQ(set(signal, 2), Woken{});
  EXPECT_EQ(set(signal, 1), Woken{held});
  set(signal, 0);
  EXPECT_EQ(examine(held, any_stream_).kind, Outcome::ready);
}

TEST_F(DependencyTracker, AThresholdThatIsPassedAlreadyHoldsNothingUp) {
  const Signal signal = device_.make_signal({.initial = 3});
  const OperationPtr ready = operation({{first_->at(1)}});
  ready->submission.waits = {wait_of(signal.at_least(2))};
  EXPECT_EQ(examine(ready, any_stream_).kind, Outcome::ready);
}

TEST(DataflowOrder, ATaskFollowsOnlyTheConflictingUsersOfItsBytes) {
  Dataflow<int> dataflow;
  const auto access = [&](int user, std::size_t begin, std::size_t end, bool writes) {
    std::set<int> earlier;
    dataflow.access(
        begin, end, writes, user, [&](int other) { earlier.insert(other); },
        [](int) { return false; });
    return earlier;
  };
  EXPECT_TRUE(access(1, 0, 8, true).empty());
  EXPECT_TRUE(access(2, 8, 16, true).empty());
  EXPECT_EQ(access(3, 4, 12, false), (std::set{1, 2}));
  EXPECT_EQ(access(4, 4, 8, false), std::set{1});
  EXPECT_EQ(access(5, 0, 4, true), std::set{1});
  EXPECT_EQ(access(6, 6, 10, true), (std::set{1, 2, 3, 4}));
  EXPECT_EQ(access(7, 6, 10, false), std::set{6});
}

}  // namespace
}  // namespace ringlane::detail

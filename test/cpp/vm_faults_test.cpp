#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "test/cpp/test_machine.h"

namespace oneflow::testing {
namespace {

using enum TestMachine::StreamIndex;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Property;
using ::testing::Throws;
using ::testing::ThrowsMessage;

// A bad index throws at launch on a CPU stream, and is recorded on the device's.
class BadIndex : public ::testing::TestWithParam<int> {
 protected:
  vm::StorageRef checked(int64_t index) {
    return machine.check(stream, machine.filled(stream, 1, index), 10);
  }

  vm::StorageRef derived(int on, const vm::StorageRef& source) {
    const vm::OpScope scope("derive");
    vm::StorageRef result = machine.make(on, 1);
    machine.mix(on, result, nullptr, source, 0);
    return result;
  }

  void expect_unreadable(const vm::StorageRef& storage, const char* value = "index 11") {
    EXPECT_THAT([&] { machine.values(storage); },
                ThrowsMessage<Error>(AllOf(HasSubstr("check: "), HasSubstr(value))));
  }

  void synchronize() { machine.vm().synchronize(machine.worker(stream).stream().device()); }

  TestMachine machine;
  int stream = GetParam();
};

INSTANTIATE_TEST_SUITE_P(Streams, BadIndex, ::testing::Values(kHost, kCompute));

TEST_P(BadIndex, IsRaisedOnceBySynchronizingAndNotByAnUnrelatedRead) {
  checked(11);
  EXPECT_EQ(machine.first(machine.filled(stream, 1, 4)), 4);
  EXPECT_THAT([&] { synchronize(); }, ThrowsMessage<Error>(HasSubstr("index 11")));
  synchronize();
}

TEST_P(BadIndex, IsRaisedOnlyInItsOwnThread) {
  const vm::StorageRef target = machine.filled(stream, 1, 4);
  machine.mix(stream, target, checked(11), nullptr, 1, true);
  std::thread([&] { EXPECT_NO_THROW(synchronize()); }).join();
  expect_unreadable(target);
  EXPECT_EQ(machine.first(target), 4);
}

TEST_P(BadIndex, ThatAnotherThreadHasMetIsStillRaisedInItsOwn) {
  const vm::StorageRef target = machine.filled(stream, 1, 4);
  machine.mix(stream, target, checked(11), nullptr, 1, true);
  std::thread([&] {
    expect_unreadable(target, "Another thread");
    EXPECT_EQ(machine.first(target), 4);
  }).join();
  expect_unreadable(target);
  EXPECT_EQ(machine.first(target), 4);
}

TEST_P(BadIndex, LeavesItsDependantsUnreadableOnEveryStream) {
  const vm::StorageRef near = derived(stream, checked(11));
  const vm::StorageRef far = derived(kOtherHost, derived(kDownload, near));
  for (int attempt = 0; attempt < 2; ++attempt) {
    expect_unreadable(far);
    expect_unreadable(near);
    expect_unreadable(derived(stream, near));
  }
  EXPECT_EQ(machine.first(derived(stream, checked(7))), 7);
}

TEST_P(BadIndex, LeavesTheOldValueOfAnInPlaceTarget) {
  const vm::StorageRef parameter = machine.filled(stream, 1, 4);
  machine.mix(stream, parameter, checked(11), nullptr, 1, true);
  // This was computed from a value that the program believed to be updated.
  const vm::StorageRef stale = derived(stream, parameter);
  expect_unreadable(parameter);
  EXPECT_EQ(machine.first(parameter), 4);
  EXPECT_EQ(machine.first(derived(stream, parameter)), 4);
  expect_unreadable(stale);
}

TEST_P(BadIndex, IsRaisedAgainIfItsResultIsUsedInPlace) {
  const vm::StorageRef bad = checked(11);
  expect_unreadable(bad);
  const vm::StorageRef parameter = machine.filled(stream, 1, 4);
  machine.mix(stream, parameter, bad, nullptr, 1, true);
  expect_unreadable(parameter);
  EXPECT_EQ(machine.first(parameter), 4);
}

TEST_P(BadIndex, IsForgottenByAStorageThatIsOverwrittenWhole) {
  const vm::StorageRef bad = checked(11);
  expect_unreadable(bad);
  machine.mix(stream, bad, nullptr, nullptr, 8);
  EXPECT_EQ(machine.first(bad), 8);
}

TEST_P(BadIndex, IsTracedToItsOwnResultsAmongMoreChecksThanSlots) {
  std::vector<vm::StorageRef> results(5 * FaultBoard::kSlots);
  for (int i = 0; i < 5 * FaultBoard::kSlots; ++i)
    results[i] = derived(stream, checked(i == 70 ? 11 : i % 10));
  const vm::StorageRef counter = machine.filled(stream, 1, 0);
  for (int i = 0; i < 2 * FaultBoard::kSlots; ++i)
    machine.mix(stream, counter, checked(0), counter, 1);
  EXPECT_EQ(machine.first(counter), 2 * FaultBoard::kSlots);
  for (size_t i = 0; i < results.size(); ++i) {
    if (i == 70) continue;
    EXPECT_EQ(machine.first(results[i]), static_cast<int64_t>(i % 10));
  }
  expect_unreadable(results[70]);
}

TEST_P(BadIndex, ReachesACheckThatTakesOverItsSlot) {
  const vm::StorageRef bad = checked(11);
  for (int i = 1; i < FaultBoard::kSlots; ++i) checked(0);
  const vm::StorageRef rechecked = machine.check(stream, bad, 10);
  expect_unreadable(rechecked);
  expect_unreadable(rechecked);
}

TEST_P(BadIndex, IsRaisedTogetherWithLaterOnes) {
  const vm::StorageRef first = checked(11);
  const vm::StorageRef second = checked(12);
  expect_unreadable(first, "1 more failed");
  synchronize();
  expect_unreadable(second, "index 12");
}

TEST_P(BadIndex, TakesOnlyThoseEarlierOnesWithItThatHaveItsCause) {
  checked(11);
  checked(12);
  expect_unreadable(checked(12), "1 more failed");
  EXPECT_THAT([&] { synchronize(); }, ThrowsMessage<Error>(HasSubstr("index 11")));
  synchronize();
}

TEST(LateErrors, KeepTheKindAndNameTheOp) {
  TestMachine machine;
  const vm::StorageRef target = machine.filled(kCompute, 1, 4);
  machine.break_down(kCompute, target);
  EXPECT_THAT([&] { machine.values(target); },
              Throws<Error>(Property(&Error::kind, ErrorKind::kValue)));
  EXPECT_EQ(machine.first(target), 4);
  machine.break_down(kHost, target);
  EXPECT_THAT([&] { machine.vm().synchronize(Device{}); },
              ThrowsMessage<Error>(HasSubstr("break_down: broken on purpose")));
}

constexpr size_t kPerMiB = TestMachine::kMiB / sizeof(int64_t);
const auto kThrowsOutOfMemory = Throws<Error>(Property(&Error::kind, ErrorKind::kOutOfMemory));

TEST(OutOfMemory, AClearOverrunIsRaisedAtTheCall) {
  TestMachine machine;
  vm::StorageRef first = machine.make(kCompute, 600 * kPerMiB);
  EXPECT_THAT([&] { machine.make(kCompute, 600 * kPerMiB); }, kThrowsOutOfMemory);
  first = nullptr;
  EXPECT_NE(machine.make(kCompute, 600 * kPerMiB), nullptr);
}

TEST(OutOfMemory, AShortageAtLaunchIsRaisedLateAndASmallerRetryWorks) {
  TestMachine machine({}, 8 * TestMachine::kMiB);
  EXPECT_THAT([&] { machine.values(machine.filled(kCompute, 16 * kPerMiB, 1)); },
              kThrowsOutOfMemory);
  EXPECT_EQ(machine.first(machine.filled(kCompute, 4 * kPerMiB, 2)), 2);
}

TEST(OutOfMemory, WaitsForWhatAnotherStreamIsAboutToRelease) {
  TestMachine machine({}, 8 * TestMachine::kMiB);
  const vm::StorageRef result = machine.filled(kCompute, 1, 0);
  vm::StorageRef batch = machine.filled(kUpload, 4 * kPerMiB, 7);
  // Streams race for memory, so these two take theirs before the third asks.
  ASSERT_EQ(machine.first(result) + machine.first(batch), 7);
  machine.mix(kCompute, result, nullptr, batch, 0, false, {20000});
  batch = nullptr;
  EXPECT_EQ(machine.first(machine.filled(kDownload, 4 * kPerMiB, 2)), 2);
  EXPECT_EQ(machine.first(result), 7);
}

}  // namespace
}  // namespace oneflow::testing

#include <gtest/gtest.h>

#include <random>

#include "test/cpp/test_machine.h"

namespace oneflow::testing {
namespace {

using enum TestMachine::StreamIndex;

// Everything that the program reads, on the way and at the end. The seed alone decides the program;
// `streams` are those that it is spread over.
std::vector<std::vector<int64_t>> run_random_program(unsigned seed, const std::vector<int>& streams,
                                                     vm::Options options = {}) {
  constexpr size_t kCount = 8;
  TestMachine machine(options);
  std::mt19937 program(seed);
  std::mt19937 schedule(seed + 1);
  std::vector<vm::StorageRef> live(6);
  for (int i = 0; i < 6; ++i)
    live[i] = machine.filled(streams[schedule() % streams.size()], kCount, i);
  const auto pick = [&]() -> vm::StorageRef& { return live[program() % live.size()]; };

  std::vector<std::vector<int64_t>> seen;
  for (int step = 0; step < 400; ++step) {
    const int stream = streams[schedule() % streams.size()];
    const Pause pause{streams.size() > 1 && schedule() % 8 == 0 ? static_cast<int>(schedule() % 300)
                                                                : 0};
    // Copies, because the target may be one of them.
    const auto [a, b] = std::array{pick(), pick()};
    vm::StorageRef& target = pick();
    const auto action = program() % 20;
    if (action == 0) {
      seen.push_back(machine.values(target));
      continue;
    }
    // A new result drops the old one, whose block the next result may get.
    if (action < 12) target = machine.make(stream, kCount);
    machine.mix(stream, target, a, b, step, action >= 16, pause);
  }
  for (const vm::StorageRef& storage : live) seen.push_back(machine.values(storage));
  return seen;
}

TEST(Scheduling, RandomProgramsOnSeveralCpuStreamsEqualTheirOneStreamRun) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    EXPECT_EQ(run_random_program(seed, {kHost, kOtherHost}), run_random_program(seed, {kHost}))
        << "seed " << seed;
  }
}

TEST(Scheduling, RandomProgramsOnAsynchronousStreamsEqualTheirOneStreamRun) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    const vm::Options options{.max_queued_instructions = seed % 2 == 0 ? 4096U : 8U};
    EXPECT_EQ(run_random_program(seed, {kHost, kOtherHost, kCompute, kUpload, kDownload}, options),
              run_random_program(seed, {kHost}))
        << "seed " << seed;
  }
}

TEST(Scheduling, AReadWaitsForItsWriterAndNotForTheQueue) {
  TestMachine machine;
  Gate gate;
  const vm::StorageRef early = machine.filled(kHost, 1, 5);
  const vm::StorageRef late = machine.filled(kHost, 1, 6, gate.pause());
  EXPECT_EQ(machine.first(early), 5);
  gate.open();
  EXPECT_EQ(machine.first(late), 6);
}

TEST(Scheduling, IndependentStreamsDoNotWaitForEachOther) {
  TestMachine machine;
  Gate gate;
  const vm::StorageRef held = machine.filled(kCompute, 1, 5, gate.pause());
  EXPECT_EQ(machine.first(machine.filled(kUpload, 1, 6)), 6);
  gate.open();
  EXPECT_EQ(machine.first(held), 5);
}

TEST(Scheduling, SoftSyncDoesNotBlockTheLaunchingThread) {
  TestMachine machine;
  Gate gate;
  const vm::StorageRef source = machine.filled(kUpload, 1, 5, gate.pause());
  const vm::StorageRef result = machine.make(kCompute, 1);
  machine.mix(kCompute, result, source, nullptr, 0);
  machine.worker(kCompute).timeline().wait_launched(1);
  EXPECT_FALSE(machine.worker(kCompute).timeline().poll_complete(1));
  gate.open();
  EXPECT_EQ(machine.first(result), 15);
}

// Upload, compute from the upload, drop it, and upload again while the compute is still to run.
int64_t result_of_release_race(bool sync_on_release) {
  TestMachine machine({.sync_on_release = sync_on_release});
  Gate gate;
  vm::StorageRef input = machine.filled(kUpload, 1, 5);
  machine.first(input);
  const vm::StorageRef result = machine.make(kCompute, 1);
  machine.mix(kCompute, result, nullptr, input, 0, false, gate.pause());
  input = nullptr;
  machine.first(machine.filled(kUpload, 1, 99));
  gate.open();
  return machine.first(result);
}

TEST(Release, ABlockIsNotReusedWhileAnotherStreamNeedsIt) {
  EXPECT_EQ(result_of_release_race(true), 5);
}

TEST(Release, TheRaceIsLostWithoutItsSync) { EXPECT_EQ(result_of_release_race(false), 99); }

TEST(Release, AQueueThatRunsFarAheadCostsNoMemory) {
  TestMachine machine;
  constexpr size_t kCount = 1024;
  vm::StorageRef value = machine.filled(kCompute, kCount, 0);
  for (int step = 0; step < 500; ++step) {
    const vm::StorageRef next = machine.make(kCompute, kCount);
    machine.mix(kCompute, next, nullptr, value, 1);
    value = next;
  }
  EXPECT_EQ(machine.first(value), 500);
  EXPECT_EQ(machine.device_allocator().stats().peak_allocated, 2 * kCount * sizeof(int64_t));
}

TEST(Release, AnUploadStreamDoesNotRunAheadOfComputeWithoutBound) {
  TestMachine machine;
  constexpr size_t kBytes = 100 * TestMachine::kMiB;
  Gate gate;
  const vm::StorageRef total = machine.filled(kCompute, 1, 0, gate.pause());
  for (int step = 0; step < 20; ++step) {
    // Only the first element is used.
    const vm::StorageRef batch = machine.make(kUpload, kBytes / sizeof(int64_t));
    machine.mix(kUpload, batch, nullptr, nullptr, step, false, {}, 1);
    machine.mix(kCompute, total, nullptr, batch, 0, true);
  }
  machine.worker(kUpload).timeline().wait_launched(machine.worker(kUpload).submitted());
  EXPECT_LT(machine.device_allocator().stats().peak_allocated, 4 * kBytes);
  gate.open();
  uint64_t expected = 0;
  for (int step = 0; step < 20; ++step) expected = 31 * expected + step;
  EXPECT_EQ(machine.first(total), static_cast<int64_t>(expected));
}

TEST(BackPressure, TheQueueStaysWithinItsLimit) {
  TestMachine machine({.max_queued_instructions = 16});
  const vm::StorageRef value = machine.filled(kHost, 1, 0);
  for (int step = 0; step < 200; ++step) {
    machine.mix(kHost, value, nullptr, value, 1, false, {20});
    ASSERT_LE(machine.worker(kHost).submitted() - machine.worker(kHost).timeline().launched(), 16U);
  }
  EXPECT_EQ(machine.first(value), 200);
}

TEST(BackPressure, DroppedHostMemoryStaysWithinItsLimit) {
  constexpr size_t kCount = 1024;
  constexpr size_t kBytes = kCount * sizeof(int64_t);
  TestMachine machine({.max_held_host_bytes = 4 * kBytes});
  for (int step = 0; step < 100; ++step) {
    machine.filled(kHost, kCount, step, {100});
    ASSERT_LE(machine.vm().held_host_bytes(), 5 * kBytes);
  }
}

}  // namespace
}  // namespace oneflow::testing

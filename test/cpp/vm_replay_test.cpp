#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "oneflow/common/lru_cache.h"
#include "oneflow/vm/profiling/counters.h"
#include "oneflow/vm/replay/branches.h"
#include "oneflow/vm/replay/cache_trimmer.h"
#include "test/cpp/test_machine.h"

namespace oneflow::testing {
namespace {

using enum TestMachine::StreamIndex;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr size_t kCount = 8;

// Where a window ends must not depend on how busy the test's machine is.
vm::Options patient() { return {.idle_time = std::chrono::milliseconds(200)}; }

// How far a counter has moved since this was made.
class Tally {
 public:
  uint64_t operator[](const std::string& name) const {
    return vm::Counter::read_all().at("replay." + name) - start_.at("replay." + name);
  }

 private:
  std::map<std::string, uint64_t> start_ = vm::Counter::read_all();
};

// Repeats a random body, disturbed in the ways that training loops are. Returns all that it reads.
std::vector<std::vector<int64_t>> run_random_loop(unsigned seed, bool on_device,
                                                  vm::Options options = {}) {
  const int compute = on_device ? kCompute : kHost;
  const int upload = on_device ? kUpload : kHost;
  TestMachine machine(options);
  std::mt19937 disturbance(seed + 1);
  std::vector<vm::StorageRef> live(8);
  for (int i = 0; i < 8; ++i) live[i] = machine.filled(compute, kCount, i);

  std::vector<vm::StorageRef> kept;
  std::vector<std::vector<int64_t>> seen;
  for (int step = 0; step < 60; ++step) {
    std::mt19937 body(seed);
    const auto pick = [&]() -> vm::StorageRef& { return live[body() % live.size()]; };
    live[0] = machine.filled(upload, kCount, step);
    for (int line = 0; line < 60; ++line) {
      const auto [a, b] = std::array{pick(), pick()};
      vm::StorageRef& target = pick();
      const auto action = body() % 40;
      // A calm loop spends more of its time in graphs.
      const auto surprise = disturbance() % (seed < 16 ? 300 : 6000);
      if (line == 20 && seed % 4 < 2) machine.begin_backward(compute);
      if (surprise == 0) continue;
      if (surprise == 1 || action == 0) kept.push_back(a);
      if (surprise == 2) seen.push_back(machine.values(b));
      if (surprise == 3) {
        machine.vm().synchronize(machine.compute_stream().device());
        machine.device_allocator().empty_cache();
      }
      if (action < 28) target = machine.make(compute, kCount);
      machine.mix(compute, target, a, b, action == 1 ? step : line, action >= 34);
    }
    machine.end_iteration(compute);
    seen.push_back(machine.values(live[1]));
  }
  kept.insert(kept.end(), live.begin(), live.end());
  for (const vm::StorageRef& storage : kept) seen.push_back(machine.values(storage));
  return seen;
}

TEST(Replay, RandomLoopsEqualTheirPlainRun) {
  const Tally tally;
  for (unsigned seed = 0; seed < 32; ++seed) {
    EXPECT_EQ(run_random_loop(seed, true, seed % 2 == 0 ? patient() : vm::Options{}),
              run_random_loop(seed, false))
        << "seed " << seed;
  }
  EXPECT_GT(tally["graphs_launched"], 100U);
  EXPECT_GT(tally["branches_captured"], 100U);
}

TEST(Replay, AfterAWaitTheDeviceStartsBeforeTheStepIsWhole) {
  TestMachine machine({.idle_time = std::chrono::seconds(60)});
  const vm::StorageRef values = machine.filled(kCompute, kCount, 1);
  const auto submit = [&](int lines) {
    for (int line = 0; line < lines; ++line)
      machine.mix(kCompute, values, values, nullptr, line, true);
  };
  for (int step = 0; step < 20; ++step) {
    submit(48);
    machine.vm().synchronize(machine.compute_stream().device());
  }
  const Tally tally;
  submit(6);
  for (int look = 0; look < 2000 && tally["launches_in_graphs"] == 0; ++look)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_EQ(tally["launches_in_graphs"], 4U);
}

// A forward pass that saves its activations, a backward pass that drops them, and an update.
class Training {
 public:
  static constexpr uint64_t kLayers = 40;

  Training(TestMachine& machine, int stream) : machine_(machine), stream_(stream) {
    for (uint64_t i = 0; i < kLayers; ++i) weights_.push_back(machine.filled(stream, kCount, 1));
  }

  // Returns the loss. With a label, the backward pass depends on its being in [0, 10).
  vm::StorageRef step(int64_t input, std::optional<int64_t> label = {}) {
    // Made first, so that another label leaves the rest of the step as it was.
    const vm::StorageRef labels = label ? machine_.filled(stream_, kCount, *label) : nullptr;
    std::vector saved{machine_.filled(stream_, kCount, input)};
    for (const vm::StorageRef& weight : weights_) saved.push_back(apply(saved.back(), weight));
    gradients_.clear();
    vm::StorageRef loss =
        apply(saved.back(), label ? machine_.check(stream_, labels, 10) : nullptr);
    machine_.begin_backward(stream_);
    vm::StorageRef flowing = loss;
    for (auto weight = weights_.rbegin(); weight != weights_.rend(); ++weight) {
      saved.pop_back();
      gradients_.push_back(apply(flowing, saved.back()));
      flowing = apply(flowing, *weight);
    }
    machine_.end_iteration(stream_);
    for (size_t i = 0; i < kLayers; ++i) {
      machine_.mix(stream_, weights_[kLayers - 1 - i], gradients_[i], nullptr, 0, true);
    }
    return loss;
  }

  std::vector<int64_t> weights() {
    std::vector<int64_t> values;
    values.reserve(weights_.size());
    for (const vm::StorageRef& weight : weights_) values.push_back(machine_.first(weight));
    return values;
  }

 private:
  vm::StorageRef apply(const vm::StorageRef& a, const vm::StorageRef& b) {
    const vm::OpScope scope("apply");
    vm::StorageRef result = machine_.make(stream_, kCount);
    machine_.mix(stream_, result, a, b, 0);
    return result;
  }

  TestMachine& machine_;
  int stream_;
  std::vector<vm::StorageRef> weights_;
  std::vector<vm::StorageRef> gradients_;
};

// The same training on the device and on the host.
class ReplayedTraining : public ::testing::Test {
 protected:
  static constexpr uint64_t kLaunchesPerStep = 4 * Training::kLayers;

  void train(int steps, std::optional<int64_t> label = {}) {
    for (int i = 0; i < steps; ++i, ++step_) {
      if (!keep_losses) losses_.resize(1);
      losses_.insert(losses_.begin(), device.step(step_, label));
      // Launching all of it before the check settles makes the updates guarded.
      machine.vm().settle_memory(machine.compute_stream().device());
      const int64_t loss = machine.first(losses_.front());
      EXPECT_EQ(loss, machine.first(host.step(step_, label)));
    }
  }

  TestMachine machine{patient()};
  Training device{machine, kCompute};
  Training host{machine, kHost};
  bool keep_losses = false;

 private:
  int step_ = 0;
  std::vector<vm::StorageRef> losses_;
};

TEST_F(ReplayedTraining, ASteadyLoopRunsInGraphsAndCapturesNoMore) {
  train(20);
  const Tally tally;
  train(10);
  EXPECT_GE(tally["launches_in_graphs"], 10 * (kLaunchesPerStep - 4));
  EXPECT_EQ(tally["graphs_captured"], 0U);
  EXPECT_EQ(device.weights(), host.weights());
}

TEST_F(ReplayedTraining, WeightGradientsRunBesideTheLayersBelow) {
  const Tally tally;
  train(20);
  EXPECT_GE(tally["branches_captured"], Training::kLayers);
  EXPECT_EQ(device.weights(), host.weights());
}

// Each launch writes the first block of its list, and reads the others.
vm::Branches branches_of(const std::vector<std::vector<size_t>>& launches) {
  alignas(64) static std::array<std::array<char, 64>, 8> blocks;
  std::vector<vm::Footprint> footprints;
  for (const std::vector<size_t>& used : launches) {
    vm::Footprint& footprint = footprints.emplace_back();
    for (size_t i = 0; i < used.size(); ++i) footprint.add(&blocks.at(used[i]), 64, i == 0);
  }
  return vm::find_branches(footprints);
}

TEST(Branches, AWriteFollowsTheReadersAndNothingThatTheyFollow) {
  EXPECT_EQ(branches_of({{0}, {1, 0}, {2, 0}, {3, 1}, {0}}),
            vm::Branches({{}, {0}, {1}, {1}, {3, 2}}));
}

TEST(Branches, TheLongestChainWaitsForNoOtherLaunch) {
  EXPECT_EQ(branches_of({{0}, {1, 0}, {5, 0}, {2, 1}, {6, 1}, {3, 2}}),
            vm::Branches({{}, {0}, {1}, {1}, {3}, {3}}));
}

TEST_F(ReplayedTraining, KeptResultsDisturbOnlyTheirNeighbours) {
  keep_losses = true;
  train(25);
  const Tally tally;
  train(10);
  EXPECT_GE(tally["launches_in_graphs"], 10 * (kLaunchesPerStep - 8));
  EXPECT_EQ(device.weights(), host.weights());
}

TEST_F(ReplayedTraining, ABadIndexStopsTheUpdatesInAGraph) {
  train(20, 3);
  const Tally tally;
  EXPECT_THAT([&] { train(1, 10); }, ThrowsMessage<Error>(HasSubstr("index 10")));
  EXPECT_GE(tally["launches_in_graphs"], kLaunchesPerStep - 8);
  EXPECT_EQ(device.weights(), host.weights());
  // Far enough for the failed check's slot to be taken again.
  train(70, 3);
  EXPECT_EQ(device.weights(), host.weights());
}

TEST_F(ReplayedTraining, WhatCannotBeCapturedLaunchesPlainly) {
  machine.compute_stream().refuses_graphs = true;
  const Tally tally;
  train(20);
  EXPECT_GT(tally["captures_failed"], 0U);
  EXPECT_EQ(tally["graphs_launched"], 0U);
  EXPECT_EQ(device.weights(), host.weights());
}

TEST_F(ReplayedTraining, AKernelMayComeToNeedMoreScratchMemory) {
  for (int round = 1; round <= 6; ++round) {
    train(round);
    machine.compute_stream().extra_scratch += 64;
  }
  EXPECT_EQ(device.weights(), host.weights());
}

TEST_F(ReplayedTraining, NothingOnTheDeviceIsReadableOnceAGraphIsLost) {
  train(20);
  machine.compute_stream().fails_graph_launches = true;
  const vm::StorageRef loss = device.step(0);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT([&] { machine.first(loss); }, ThrowsMessage<Error>(HasSubstr("did not launch")));
  }
  EXPECT_EQ(machine.first(machine.filled(kHost, 1, 5)), 5);
}

TEST(Replay, WorkThatNeverRepeatsIsNeverDeferred) {
  TestMachine machine;
  const Tally tally;
  for (int step = 1; step <= 200; ++step) {
    EXPECT_EQ(machine.first(machine.filled(kCompute, step, 7)), 7);
  }
  EXPECT_EQ(tally["launches_new"], 200U);
  EXPECT_EQ(tally["launches_repeated_plainly"] + tally["graphs_captured"], 0U);
}

TEST(Replay, DeferredWorkLaunchesWhenTheProgramGoesIdle) {
  TestMachine machine;
  const vm::StorageRef value = machine.filled(kCompute, 1, 0);
  for (int step = 0; step < 5; ++step) machine.mix(kCompute, value, nullptr, value, 1);
  vm::Worker& worker = machine.worker(kCompute);
  EXPECT_TRUE(worker.timeline().wait_launched_for(worker.submitted(), std::chrono::seconds(60)));
}

TEST(CacheTrimmer, TrimsOnceWhenALoopHasSettled) {
  constexpr size_t kGiB = size_t{1} << 30;
  vm::CacheTrimmer trimmer;
  EXPECT_FALSE(trimmer.is_due_after_iteration(1, 2 * kGiB));
  EXPECT_FALSE(trimmer.is_due_after_iteration(2, 2 * kGiB));
  trimmer.note_provisional_launch();
  EXPECT_FALSE(trimmer.is_due_after_iteration(2, 2 * kGiB));
  EXPECT_TRUE(trimmer.is_due_after_iteration(2, 2 * kGiB));
  for (int step = 0; step < 100; ++step) EXPECT_FALSE(trimmer.is_due_after_iteration(2, kGiB));
}

TEST(CacheTrimmer, ACacheThatKeepsGrowingBackIsTrimmedEverMoreRarely) {
  vm::CacheTrimmer trimmer;
  int trims = 0;
  for (size_t step = 0; step < 10000; ++step) {
    trims += trimmer.is_due_after_iteration(1, (1 + step % 7) << 30) ? 1 : 0;
  }
  EXPECT_THAT(trims, ::testing::AllOf(::testing::Gt(1), ::testing::Lt(14)));
}

TEST(CacheTrimmer, ACacheThatSlowlyGrowsBackToTheSameSizeIsLeftAlone) {
  vm::CacheTrimmer trimmer;
  int trims = 0;
  size_t gibibytes = 4;
  for (int step = 0; step < 1000; ++step) {
    const bool is_due = trimmer.is_due_after_iteration(1, gibibytes << 30);
    trims += is_due ? 1 : 0;
    gibibytes = is_due ? 2 : std::min<size_t>(gibibytes + 1, 4);
  }
  EXPECT_EQ(trims, 1);
}

TEST(LruCache, ForgetsTheLeastLruCacheByWeight) {
  LruCache<int, int> map(5);
  map.insert(1, 2) = 10;
  map.insert(2, 2) = 20;
  ASSERT_NE(map.find(1), nullptr);
  map.insert(3, 2) = 30;
  EXPECT_EQ(map.find(2), nullptr);
  EXPECT_EQ(map.insert(1, 2), 10);
  EXPECT_EQ(map.insert(3, 2), 30);
}

TEST(LruCache, ForgetsOnRequestUpToTheFirstThatIsKept) {
  LruCache<int, int> map(3);
  for (const int key : {1, 5, 2}) map.insert(key) = key;
  map.forget_while([](int value) { return value < 3; });
  EXPECT_EQ(map.find(1), nullptr);
  map.insert(7);
  EXPECT_NE(map.find(5), nullptr);
  EXPECT_NE(map.find(2), nullptr);
}

}  // namespace
}  // namespace oneflow::testing

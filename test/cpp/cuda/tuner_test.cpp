// The tuner, with a library and a device that only count time. It needs no GPU.

#include "oneflow/kernels/cuda/libraries/tuner.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <utility>

namespace oneflow::cuda {
namespace {

namespace fs = std::filesystem;

// Times are in microseconds. Every launch costs the host 12, and the device works behind the host.
class ClockedStream final : public Stream {
 public:
  ClockedStream() : Stream(Device::cuda(0), StreamRole::kCompute) {}

  void launch(double duration) {
    host_time += 12;
    if (captured_) {
      *captured_ += duration;
    } else {
      device_time_ = std::max(device_time_, host_time) + duration;
    }
  }

  bool is_async() const override { return true; }
  void wait(Event& /*event*/) override {}
  std::shared_ptr<Event> record(bool /*timing*/) override {
    return std::make_shared<Mark>(*this, std::max(device_time_, host_time));
  }
  bool begin_capture() override {
    captured_ = 0;
    return true;
  }
  std::unique_ptr<Graph> end_capture() override {
    return std::make_unique<Run>(*this, std::exchange(captured_, std::nullopt).value_or(0));
  }
  bool is_capturing() const { return captured_.has_value(); }

  double host_time = 0;

 private:
  struct Mark final : Event {
    Mark(ClockedStream& owner, double when) : stream(owner), time(when) {}
    bool done() override { return stream.host_time >= time; }
    void synchronize() override { stream.host_time = std::max(stream.host_time, time); }
    double milliseconds_since(Event& start) override {
      return (time - static_cast<Mark&>(start).time) / 1000;
    }
    ClockedStream& stream;
    double time;
  };
  struct Run final : Graph {
    Run(ClockedStream& owner, double total) : stream(owner), duration(total) {}
    void launch() override { stream.launch(duration); }
    ClockedStream& stream;
    double duration;
  };

  double device_time_ = 0;
  std::optional<double> captured_;
};

struct Context final : vm::KernelContext {
  explicit Context(Stream& on) : KernelContext(on, {}, kNoAttributes) {}
  void* scratch(size_t bytes) override { return blocks.emplace_back(bytes).data(); }

  static inline const vm::Attributes kNoAttributes;
  std::vector<std::vector<char>> blocks;
};

enum class Flaw : uint8_t { kNone, kDoesNotBuild, kRefuses, kFails, kFailsInGraphs, kNeedsMemory };

struct Library final : Candidates {
  struct Plan {
    double duration;
    Flaw flaw = Flaw::kNone;
    char engine = 'a';
  };
  explicit Library(ClockedStream& on) : stream(on) {}

  std::string_view problem() const override { return name; }
  uint64_t addresses() const override { return address; }
  int count() override { return static_cast<int>(plans.size()); }
  std::optional<std::string> build(int index) override {
    if (plans.at(index).flaw == Flaw::kDoesNotBuild) return std::nullopt;
    latest = index;
    return concat(plans[index].engine, '_', plans[index].duration);
  }
  bool try_out() override {
    const Flaw flaw = plans[latest].flaw;
    OF_CHECK(flaw != Flaw::kFails && !(flaw == Flaw::kFailsInGraphs && stream.is_capturing()),
             "bad");
    OF_CHECK_AS(kOutOfMemory, flaw != Flaw::kNeedsMemory, "no room");
    if (flaw == Flaw::kRefuses) return false;
    stream.launch(plans[latest].duration);
    ++trials;
    return true;
  }
  void adopt() override { adopted = latest; }

  ClockedStream& stream;
  std::string name = "problem";
  uint64_t address = 0;
  std::vector<Plan> plans = {{6}, {5}, {4}, {7}};
  int latest = -1;
  int adopted = -1;
  int trials = 0;
};

class CudaTuner : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  Tuner new_process(const std::string& platform = "one GPU") {
    library_.adopted = -1;
    library_.trials = 0;
    return {DiskCache(folder_), platform, [this] { return now(); }};
  }
  Tuner::Seconds now() const { return Tuner::Seconds(stream_.host_time / 1e6); }

  // Returns whether the launch was provisional.
  bool launch(Tuner& tuner, TuningState& state, bool deferred = false) {
    Context context(stream_);
    context.deferred = deferred;
    if (!state.settled) tuner.advance(context, state, library_);
    return context.provisional;
  }
  // Launches a new problem until it is settled. Returns the plan that was adopted, or -1.
  int settle(Tuner&& tuner) { return settle(tuner); }
  int settle(Tuner& tuner) {
    library_.adopted = -1;
    for (TuningState state = tuner.start(library_); !state.settled;) launch(tuner, state);
    return library_.adopted;
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / ("plans" + std::to_string(getpid()));
  ClockedStream stream_;
  Library library_{stream_};
};

TEST_F(CudaTuner, FindsTheFastestOfPlansThatAreAllQuickerThanTheirLaunches) {
  EXPECT_EQ(settle(new_process()), 2);
}

TEST_F(CudaTuner, SpendsLittleOnPlansThatClearlyLose) {
  library_.plans.assign(9, {300});
  library_.plans[0] = {200};
  EXPECT_EQ(settle(new_process()), 0);
  EXPECT_LT(stream_.host_time, 3.2 * (200 + 8 * 300));
}

TEST_F(CudaTuner, LooksPastAnEngineThatIsFarBehindButNotPastManyNearMisses) {
  library_.plans.assign(3 * Tuner::kPatience, {300, Flaw::kNone, 'b'});
  library_.plans.front() = {200};
  library_.plans.back() = {100, Flaw::kNone, 'c'};
  EXPECT_EQ(settle(new_process()), 3 * Tuner::kPatience - 1);
  library_.name = "another problem";
  for (Library::Plan& plan : library_.plans) plan.engine = 'a';
  EXPECT_EQ(settle(new_process()), 0);
}

TEST_F(CudaTuner, WaitsUntilALaunchComesBackWithTheSameAddresses) {
  Tuner tuner = new_process();
  TuningState state = tuner.start(library_);
  for (library_.address = 0; library_.address < 48; ++library_.address) {
    EXPECT_TRUE(launch(tuner, state));
  }
  EXPECT_EQ(library_.trials, 0);
  EXPECT_EQ(stream_.host_time, 0);
  library_.address = 0;
  for (size_t seen = 1; seen < Tuner::kSightings; ++seen) EXPECT_TRUE(launch(tuner, state));
  EXPECT_EQ(library_.adopted, 2);
  EXPECT_FALSE(launch(tuner, state));
}

TEST_F(CudaTuner, TunesNothingWhileNewProblemsKeepComing) {
  Tuner tuner = new_process();
  TuningState state = tuner.start(library_);
  for (size_t step = 0; step < 2 * Tuner::kMostSightings; ++step) {
    tuner.start(library_);
    launch(tuner, state);
  }
  // With so many waiting, one of them has to come back more often.
  for (size_t step = 0; step < 2 * Tuner::kSightings; ++step) launch(tuner, state);
  EXPECT_EQ(library_.trials, 0);
  while (!state.settled) launch(tuner, state);
  EXPECT_EQ(library_.adopted, 2);
}

TEST_F(CudaTuner, TunesAFrequentProblemWhoseAddressesNeverRepeat) {
  Tuner tuner = new_process();
  TuningState state = tuner.start(library_);
  for (; library_.address < Tuner::kMostSightings; ++library_.address) launch(tuner, state);
  EXPECT_EQ(library_.adopted, 2);
}

TEST_F(CudaTuner, ThePlanOfADeferredLaunchStays) {
  Tuner tuner = new_process();
  TuningState state = tuner.start(library_);
  launch(tuner, state);
  EXPECT_FALSE(launch(tuner, state, true));
  EXPECT_FALSE(launch(tuner, state));
  EXPECT_EQ(library_.trials, 0);
}

TEST_F(CudaTuner, OtherProcessesOnThePlatformTimeNothing) {
  Tuner rank = new_process();
  TuningState waiting = rank.start(library_);
  launch(rank, waiting);
  settle(new_process());

  EXPECT_TRUE(new_process().start(library_).settled);
  EXPECT_EQ(std::exchange(library_.adopted, -1), 2);
  while (!waiting.settled) launch(rank, waiting);
  EXPECT_EQ(library_.adopted, 2);
  EXPECT_EQ(library_.trials, 0);

  EXPECT_FALSE(new_process("another GPU").start(library_).settled);
  library_.name = "another problem";
  EXPECT_FALSE(new_process().start(library_).settled);
}

TEST_F(CudaTuner, AStoredChoiceThatNoLongerFitsIsMadeAgain) {
  settle(new_process());
  library_.plans = {{6}, {3}, {9}};
  EXPECT_EQ(settle(new_process()), 1);
  library_.plans = {{6}};
  EXPECT_EQ(settle(new_process()), 0);
}

TEST_F(CudaTuner, ADamagedOrUnwritableCacheCostsOnlyTime) {
  settle(new_process());
  std::ofstream(fs::directory_iterator(folder_)->path()) << "0 a_6";
  EXPECT_EQ(settle(new_process()), 2);
  fs::remove_all(folder_);
  std::ofstream(folder_) << "a file where the folder belongs";
  EXPECT_EQ(settle(new_process()), 2);
}

TEST_F(CudaTuner, PassesOverPlansThatDoNotWork) {
  library_.plans = {{9}, {1, Flaw::kDoesNotBuild}, {1, Flaw::kRefuses}, {1, Flaw::kFails},
                    {8}, {1, Flaw::kFailsInGraphs}};
  EXPECT_EQ(settle(new_process()), 4);
  EXPECT_FALSE(stream_.is_capturing());
}

TEST_F(CudaTuner, AShortageOfMemoryEndsTheSearchAndIsNotRemembered) {
  library_.plans = {{9}, {8}, {2, Flaw::kNeedsMemory}, {1}};
  EXPECT_EQ(settle(new_process()), 1);
  EXPECT_FALSE(new_process().start(library_).settled);
}

TEST_F(CudaTuner, ItsTimeIsBoundedAndIsEarnedBack) {
  library_.plans.assign(1000, {2000});
  Tuner tuner = new_process();
  for (int problem = 0; problem < 500; ++problem) {
    library_.name = std::to_string(problem);
    EXPECT_TRUE(settle(tuner) == 0 || problem > 70);
  }
  EXPECT_LT(now(), Tuner::kAllowance * 1.05);
  EXPECT_EQ(settle(tuner), -1);
  stream_.host_time += 60e6;
  EXPECT_EQ(settle(tuner), 0);
}

TEST_F(CudaTuner, TheRealLaunchReusesTheTrialsWorkspace) {
  Context context(stream_);
  Workspace workspace(context);
  EXPECT_EQ(workspace.take(0), nullptr);
  void* block = workspace.take(100);
  EXPECT_EQ(workspace.take(60), block);
  ASSERT_EQ(context.blocks.size(), 1);
  EXPECT_EQ(context.blocks[0].size(), 100);
}

}  // namespace
}  // namespace oneflow::cuda

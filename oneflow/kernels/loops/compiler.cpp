#include "oneflow/kernels/loops/compiler.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "oneflow/kernels/loops/builder.h"
#include "oneflow/kernels/pointwise_program.h"

namespace oneflow::kernels::loops {
namespace {

using Form = Nest::Form;

// A loop of this size would feel the work of a formula that it repeats for each of its elements.
constexpr int64_t kLargeLoop = int64_t{1} << 18;
constexpr int64_t kManyRepeats = 4;
// How many of the latest loops a result may join, and how many formulas are tried as stores.
constexpr int kOpenLoops = 6;
constexpr int kMostTrials = 4;

struct Schedule {
  MemberSet stored = 0;
  std::vector<Draft> drafts;
  std::vector<MemberSet> inlined;
  double cost = 0;
};

// How often the nest reads each element of the operand.
int64_t repeats_of(const Nest& nest, int operand) {
  int64_t repeats = 1;
  for (int axis = 0; axis < nest.rank; ++axis) {
    if (nest.axes[axis].strides[operand] == 0) repeats *= nest.axes[axis].size;
  }
  return repeats;
}

class Scheduler {
 public:
  explicit Scheduler(const Region& region)
      : region_(region), analysis_(region), count_(static_cast<int>(region.members.size())) {}

  std::optional<Schedule> run() {
    const MemberSet stored = must_be_stored();
    std::optional<Schedule> best = schedule(stored);
    const auto try_storing = [&](MemberSet members) {
      std::optional<Schedule> rival = schedule(members);
      if (rival && (!best || rival->cost < best->cost)) best = std::move(rival);
    };
    // Short reductions of each other multiply their terms. If those were too many for a loop, the
    // blame has fallen on the innermost formula.
    if (const MemberSet sums = short_reductions() & ~stored;
        sums != 0 && (!best || (best->stored & sums) != 0))
      try_storing(stored | sums);
    MemberSet tried = 0;
    for (int trial = 0; best && trial < kMostTrials; ++trial) {
      const MemberSet candidates = repeated_formulas(*best) & ~tried;
      if (candidates == 0) break;
      const MemberSet candidate = std::bit_floor(candidates);
      tried |= candidate;
      try_storing(best->stored | candidate);
    }
    return best;
  }

  double cost_unfused() const {
    double cost = 0;
    for (int member = 0; member < count_; ++member) {
      const Nest& nest = analysis_.nests[member];
      const std::span<const vm::Operand> operands = region_.members[member].operands;
      cost += kBytesPerLaunch;
      for (int k = 0; k < std::ssize(operands); ++k) {
        const bool is_whole = nest.form == (k == 0 ? Form::kScatter : Form::kGather) ||
                              nest.form == Form::kShortReduction;
        const int64_t count = is_whole ? operands[k].numel() : nest.numel() / repeats_of(nest, k);
        cost += static_cast<double>(count * item_size(operands[k].dtype));
      }
    }
    return cost;
  }

 private:
  MemberSet must_be_stored() const {
    MemberSet stored = 0;
    const auto store_last_writer = [&](int storage, int before) {
      const int writer = analysis_.last_writer(storage, before);
      if (writer >= 0) stored |= only(writer);
    };
    for (int member = 0; member < count_; ++member) {
      const Member& given = region_.members[member];
      const Nest& nest = analysis_.nests[member];
      if (!nest.is_formula()) stored |= only(member);
      if (region_.alive[given.storages[0]]) store_last_writer(given.storages[0], count_);
      if (nest.form == Form::kGather) store_last_writer(given.storages[1], member);
      for (int k = 1; nest.numel() >= kLargeLoop && k < std::ssize(given.operands); ++k) {
        if (repeats_of(nest, k) >= kManyRepeats) store_last_writer(given.storages[k], member);
      }
    }
    return stored;
  }

  MemberSet short_reductions() const {
    MemberSet found = 0;
    for (int member = 0; member < count_; ++member)
      found |= analysis_.nests[member].form == Form::kShortReduction ? only(member) : 0;
    return found;
  }

  // A write to a part of a storage leaves the rest as the earlier ones made it.
  MemberSet with_earlier_parts(MemberSet stored) const {
    for (int member = count_ - 1; member > 0; --member) {
      if ((stored & only(member)) == 0 || analysis_.covers_storage(member)) continue;
      const int earlier = analysis_.last_writer(region_.members[member].storages[0], member);
      if (earlier >= 0) stored |= only(earlier);
    }
    return stored;
  }

  // The last formula that each pair of loops shares, if it is large enough to matter.
  MemberSet repeated_formulas(const Schedule& schedule) const {
    MemberSet repeated = 0;
    for (size_t a = 0; a < schedule.inlined.size(); ++a) {
      for (size_t b = 0; b < a; ++b)
        repeated |= std::bit_floor(schedule.inlined[a] & schedule.inlined[b]);
    }
    for (MemberSet rest = repeated; rest != 0; rest &= rest - 1) {
      const int member = std::countr_zero(rest);
      if (analysis_.nests[member].numel() < kLargeLoop) repeated &= ~only(member);
    }
    return repeated;
  }

  std::optional<Schedule> schedule(MemberSet stored) {
    while (true) {
      stored = with_earlier_parts(stored);
      loop_of_.assign(count_, -1);
      loops_.clear();
      int culprit = -1;
      MemberSet rest = stored;
      while (rest != 0 && place(std::countr_zero(rest), culprit)) rest &= rest - 1;
      if (rest == 0) return take_schedule(stored);
      if (culprit < 0) return std::nullopt;
      stored |= only(culprit);
    }
  }

  bool place(int member, int& culprit) {
    const int storage = region_.members[member].storages[0];
    const int count = static_cast<int>(loops_.size());
    std::optional<Builder> best;
    double least = 0;
    int chosen = count;
    for (int loop = count - 1; loop >= std::max(count - kOpenLoops, 0); --loop) {
      const Draft& draft = loops_[loop].draft();
      const int64_t numel = analysis_.nests[member].numel();
      if (numel == draft.numel() || numel * draft.columns == draft.numel()) {
        std::optional<Builder> grown = loops_[loop].with(member, culprit);
        const double added = grown ? grown->draft().bytes_moved() - draft.bytes_moved() : 0;
        if (grown && (!best || added < least)) {
          best = std::move(grown);
          least = added;
          chosen = loop;
        }
      }
      if (loops_[loop].touched()[storage]) break;
    }
    if (best) {
      loops_[chosen] = std::move(*best);
      loop_of_[member] = chosen;
      return true;
    }
    best = Builder(analysis_, loop_of_, count).with(member, culprit);
    if (!best) return false;
    loops_.push_back(std::move(*best));
    loop_of_[member] = count;
    return true;
  }

  Schedule take_schedule(MemberSet stored) {
    Schedule schedule{stored, {}, {}, 0};
    StorageSet needed = region_.alive;
    for (auto loop = loops_.rbegin(); loop != loops_.rend(); ++loop) {
      loop->draft().prune(needed);
      if (loop->draft().is_empty()) continue;
      schedule.cost += kBytesPerLaunch + loop->draft().bytes_moved();
      schedule.drafts.push_back(std::move(loop->draft()));
      schedule.inlined.push_back(loop->inlined());
    }
    std::ranges::reverse(schedule.drafts);
    return schedule;
  }

  const Region& region_;
  Analysis analysis_;
  int count_;
  std::vector<int> loop_of_;
  std::vector<Builder> loops_;
};

// Whether the first that the region does to the storage is to replace all of it.
bool is_replaced(const Region& region, int storage) {
  for (const Member& member : region.members) {
    const auto storages = std::span(member.storages).first(member.operands.size());
    if (std::ranges::count(storages.subspan(1), storage) != 0) return false;
    if (storages[0] != storage) continue;
    const vm::Operand& output = member.operands[0];
    return output.access == vm::Access::kWrite &&
           output.numel() * item_size(output.dtype) == region.bytes[storage];
  }
  return false;
}

void number_operands(Plan& plan, const Region& region) {
  StorageSet written;
  for (Loop& loop : plan.loops) {
    for (const Statement& statement : loop.program.statements) {
      if (statement.access < 0) continue;
      Loop::Place& place = loop.places[statement.access];
      const int storage = place.operand;
      place.operand = static_cast<int>(
          std::ranges::find(plan.operands, storage, &Plan::Use::storage) - plan.operands.begin());
      if (place.operand == std::ssize(plan.operands))
        plan.operands.push_back({storage, place.dtype, vm::Access::kRead});
      if (statement.writes()) written.set(storage);
    }
  }
  for (Plan::Use& use : plan.operands) {
    if (!written[use.storage]) continue;
    use.access = is_replaced(region, use.storage) ? vm::Access::kWrite : vm::Access::kReadWrite;
  }
  StorageSet results;
  for (const Member& member : region.members) results.set(member.storages[0]);
  plan.unwritten = static_cast<int>((results & ~written).count());
}

void describe(vm::Signature& signature, const Member& member, const Region& region) {
  signature.add(uint64_t{member.kernel->id} << 1 | uint64_t{region.alive[member.storages[0]]});
  if (member.kernel->id == kPointwise.id) {
    const auto attrs = member.attributes->as<PointwiseAttrs>();
    signature.add(static_cast<uint64_t>(attrs.op) << 16 | static_cast<uint64_t>(attrs.dtype) << 8 |
                  attrs.immediate_mask);
  } else {
    for (const uint64_t word : member.attributes->words()) signature.add(word);
  }
  for (size_t k = 0; k < member.operands.size(); ++k) {
    const vm::Operand& operand = member.operands[k];
    signature.add(member.storages[k] | static_cast<uint64_t>(operand.dtype) << 8 |
                  static_cast<uint64_t>(operand.rank()) << 16 |
                  static_cast<uint64_t>(operand.access) << 24 | member.operands.size() << 32);
    signature.add(operand.offset);
    for (int axis = 0; axis < operand.rank(); ++axis) {
      signature.add(operand.shape[axis]);
      if (operand.shape[axis] != 1) signature.add(operand.strides[axis]);
    }
  }
}

}  // namespace

std::unique_ptr<Plan> compile(const Region& region) {
  static std::atomic<uint64_t> count = 0;
  Scheduler scheduler(region);
  const std::optional<Schedule> schedule = scheduler.run();
  if (!schedule) return nullptr;
  auto plan = std::make_unique<Plan>();
  plan->bytes_saved = scheduler.cost_unfused() - schedule->cost;
  if (plan->bytes_saved <= 0 && region.members.size() > 1) return nullptr;
  plan->serial = ++count;
  for (const Draft& draft : schedule->drafts) {
    plan->loops.push_back(draft.finish(region));
    plan->hash = vm::hash_mix(plan->hash, plan->loops.back().hash);
  }
  number_operands(*plan, region);
  return plan;
}

const Plan* Plans::find(const Region& region) {
  latest_.clear();
  for (const Member& member : region.members) describe(latest_, member, region);
  for (const size_t bytes : region.bytes) latest_.add(bytes);
  if (const std::unique_ptr<Plan>* known = plans_.find(latest_)) return known->get();
  std::unique_ptr<Plan> plan = compile(region);
  return (plans_.insert(latest_) = std::move(plan)).get();
}

PlanCall call_of(const Plan& plan, const Region& region) {
  PlanCall call{&plan, plan.serial, {}};
  int words = 0;
  for (const Member& member : region.members) {
    if (member.words() == 0) continue;
    store_immediates(member.attributes->as<PointwiseAttrs>(), call.immediates.data() + words);
    words += member.words();
  }
  return call;
}

}  // namespace oneflow::kernels::loops

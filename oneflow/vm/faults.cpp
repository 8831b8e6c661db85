#include "oneflow/vm/faults.h"

#include <algorithm>
#include <bit>

#include "oneflow/vm/lifeline.h"

namespace oneflow::vm {
namespace {

constexpr uint64_t kSlots = FaultBoard::kSlots;

// The check that had `slot` when `newest` was the newest.
uint64_t check_in(int slot, uint64_t newest) { return newest - (newest - slot) % kSlots; }

}  // namespace

void Fault::raise(const std::string& advice) const {
  const std::string place = host_program().describe(origin.location);
  Error late(error.kind(),
             concat(origin.op != nullptr ? origin.op : "an earlier op", ": ", error.what(),
                    place.empty() ? "" : "\n  called at ", place, advice));
  late.mark_late();
  throw Error(late);
}

FaultRef FaultLog::add(Error error, const Origin& origin) {
  const std::lock_guard guard(mutex_);
  empty_ = false;
  return faults_.emplace_back(std::make_shared<Fault>(std::move(error), origin));
}

std::vector<FaultRef> FaultLog::take() {
  const std::lock_guard guard(mutex_);
  empty_ = true;
  for (const FaultRef& fault : faults_) fault->raised = true;
  std::stable_sort(faults_.begin(), faults_.end(), [](const FaultRef& a, const FaultRef& b) {
    return a->origin.call < b->origin.call;
  });
  return std::exchange(faults_, {});
}

Health Health::assess(const CheckLedger* own) const {
  Health now = *this;
  if (fault != nullptr && keeps_value && fault->raised) now.fault = nullptr;
  if (ledger != nullptr) ledger->fold_into(now, ledger != own);
  if (lifeline != nullptr) lifeline->fold_into(now, own == nullptr);
  return now;
}

int CheckLedger::open(uint64_t index, const Origin& origin, IndexRange range, Lifeline* lifeline) {
  const uint64_t check = opened_ + 1;
  if (check > kSlots) settle(check - kSlots);
  const auto slot = static_cast<int>(check % kSlots);

  const std::lock_guard guard(mutex_);
  if (checks_[slot].failed) board_.reset(slot);
  checks_[slot] = {index, origin, range, lifeline, false};
  opened_ = check;
  return slot;
}

void CheckLedger::collect() {
  if (settled_ == opened_) return;
  const std::lock_guard guard(mutex_);
  for (uint64_t check = settled_ + 1; check <= opened_; settled_ = check++) {
    Check& entry = checks_[check % kSlots];
    if (entry.index > timeline_.completed()) break;
    const FaultRecord record = board_.read(static_cast<int>(check % kSlots));
    entry.failed = record.failed != 0;
    if (!entry.failed) continue;
    newest_failure_ = check;
    failures_[check] = entry.lifeline != nullptr
                           ? entry.lifeline->fault()
                           : log_.add(entry.range.error(record.value), entry.origin);
  }
}

void CheckLedger::settle(uint64_t check) {
  std::unique_lock guard(mutex_);
  if (settled_ >= check) return;
  const uint64_t index = checks_[check % kSlots].index;
  guard.unlock();
  timeline_.wait_complete(index);
  collect();
}

void CheckLedger::fold_into(Health& health, bool wait) {
  for (uint64_t slots = health.ruining | health.skipping; slots != 0; slots &= slots - 1) {
    const int slot = std::countr_zero(slots);
    const uint64_t check = check_in(slot, health.newest_check);
    if (wait) settle(check);
    if (check > settled_) continue;

    const uint64_t bit = uint64_t{1} << slot;
    const bool ruins = (health.ruining & bit) != 0;
    health.ruining &= ~bit;
    health.skipping &= ~bit;
    if (check > newest_failure_) continue;
    const std::lock_guard guard(mutex_);
    const auto failure = failures_.find(check);
    if (failure == failures_.end()) continue;
    if (ruins || (health.fault == nullptr && !failure->second->raised)) {
      health.fault = failure->second;
      health.keeps_value = !ruins;
    }
  }
  if ((health.ruining | health.skipping) == 0) health.ledger = nullptr;
}

}  // namespace oneflow::vm

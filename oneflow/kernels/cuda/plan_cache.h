#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "oneflow/device/cuda/graph.h"

namespace oneflow::cuda {

// The largest power of two, up to `limit`, that divides an address.
inline int64_t alignment_of(const void* address, uintptr_t limit) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) | limit;
  return static_cast<int64_t>(bits & (~bits + 1));
}

template <class Problem>
std::string_view problem_bytes(const Problem& problem) {
  static_assert(std::has_unique_object_representations_v<Problem>, "it must have no padding");
  return {reinterpret_cast<const char*>(&problem), sizeof(Problem)};
}

// A library's plans for the problems that were seen most recently. A hit allocates nothing.
template <class Problem, class Plan>
class PlanCache {
 public:
  // The reference holds until the next call.
  template <class MakePlan>
  Plan& find(const Problem& problem, const MakePlan& make_plan) {
    if (const auto found = index_.find(problem_bytes(problem)); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
    } else {
      entries_.emplace_front(problem, make_plan());
      index_.emplace(problem_bytes(entries_.front().first), entries_.begin());
      if (entries_.size() > kCapacity) {
        invalidate_graphs();
        index_.erase(problem_bytes(entries_.back().first));
        entries_.pop_back();
      }
    }
    return entries_.front().second;
  }

 private:
  static constexpr size_t kCapacity = 2048;
  using Entries = std::list<std::pair<Problem, Plan>>;

  Entries entries_;  // the most recently used first
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace oneflow::cuda

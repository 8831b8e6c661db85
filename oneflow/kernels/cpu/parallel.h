#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels::cpu {

// Work on fewer elements than this stays on the calling thread.
inline constexpr int64_t kParallelElements = 32768;

// How many threads a parallel loop started here would have.
int thread_count();
// Which of them is calling.
int thread_index();

namespace detail {
using RangeFunction = void (*)(const void* body, int64_t begin, int64_t end);
void run_on_threads(int64_t count, RangeFunction function, const void* body);
}  // namespace detail

// Calls body(begin, end) on ranges that together cover [0, count), one range per thread. The whole
// loop touches about `elements` elements. An exception is rethrown once all threads have finished.
template <class Body>
void parallel_for(int64_t count, int64_t elements, const Body& body) {
  if (count < 2 || elements < kParallelElements) {
    body(int64_t{0}, count);
    return;
  }
  const auto call = [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  detail::run_on_threads(count, call, &body);
}

// Into how many parts to cut each of `tasks` reductions, which have `steps` steps each and read
// `elements` elements in all. The answer ignores the thread count, so the results do too.
inline int64_t reduction_parts(int64_t tasks, int64_t steps, int64_t elements) {
  constexpr int64_t kEnoughTasks = 64;
  const int64_t wanted = std::min(kEnoughTasks, 2 * elements / kParallelElements) / tasks;
  // An even number shares out better.
  return std::max<int64_t>(std::min(wanted, steps) & ~int64_t{1}, 1);
}

// Where part `part` of `parts` nearly equal parts of [0, count) begins.
constexpr int64_t part_begin(int64_t count, int64_t parts, int64_t part) {
  return count / parts * part + std::min(part, count % parts);
}

template <class T>
T* scratch_array(vm::KernelContext& ctx, int64_t count) {
  return static_cast<T*>(ctx.scratch(static_cast<size_t>(count) * sizeof(T)));
}

// An array of `size` elements for each thread of a parallel_for over `count` items.
template <class T>
class ThreadScratch {
 public:
  ThreadScratch(vm::KernelContext& ctx, int64_t count, int64_t size)
      : size_((size + 63) / 64 * 64),
        data_(scratch_array<T>(ctx, size_ * std::min<int64_t>(count, thread_count()))) {}

  T* mine() const { return data_ + size_ * thread_index(); }

 private:
  int64_t size_;
  T* data_;
};

}  // namespace oneflow::kernels::cpu

#include "oneflow/kernels/cpu/parallel.h"

#include <omp.h>

#include <exception>

namespace oneflow::kernels::cpu {

int thread_count() { return omp_get_max_threads(); }

int thread_index() { return omp_get_thread_num(); }

void detail::run_on_threads(int64_t count, RangeFunction function, const void* body) {
  if (thread_count() == 1 || omp_in_parallel() != 0) {
    function(body, 0, count);
    return;
  }
  std::exception_ptr failure;
  // The team is always whole, because libgomp ends the threads that a smaller team leaves out.
#pragma omp parallel
  {
    const int64_t threads = omp_get_num_threads();
    const int64_t begin = part_begin(count, threads, thread_index());
    const int64_t end = part_begin(count, threads, thread_index() + 1);
    try {
      if (begin < end) function(body, begin, end);
    } catch (...) {
#pragma omp critical(oneflow_kernel_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace oneflow::kernels::cpu

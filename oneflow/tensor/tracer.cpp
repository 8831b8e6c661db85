#include "oneflow/tensor/tracer.h"

#include <utility>

namespace oneflow {
namespace {

thread_local Tracer* this_thread_tracer = nullptr;

}  // namespace

int detail::tracing_threads = 0;

Tracer* detail::tracer_of_this_thread() { return this_thread_tracer; }

Tracer* exchange_tracer(Tracer* tracer) {
  detail::tracing_threads += (tracer != nullptr ? 1 : 0) - (this_thread_tracer != nullptr ? 1 : 0);
  return std::exchange(this_thread_tracer, tracer);
}

}  // namespace oneflow

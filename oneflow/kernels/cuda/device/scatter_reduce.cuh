#pragma once

// A scatter that combines the values that meet. A thread takes one value, or for a fixed order a
// whole line of them. It swaps its result in only if the element is still the one that it read.
// Most values change no extreme, and then write nothing.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
#endif

namespace oneflow::cuda {

struct ScatterReduceParams {
  void* target;
  const void* values;
  const Long* indices;
  Long index_strides[3];
  Long threads;
  Long length;     // of the target's lines
  Long count;      // of the values in a line
  Divisor takers;  // the threads that share a line: `count`, or 1
  Divisor inner;
};

#ifdef __CUDACC_RTC__

template <class T, int kOp>
OF_KERNEL scatter_reduce(OF_PARAMS ScatterReduceParams p) {
  using Word = Choose<sizeof(T) == 4, unsigned, unsigned long long>;
  Long plane = global_thread();
  if (plane >= p.threads) return;
  const Long column = p.inner.split(plane);
  for (Long row = p.takers.split(plane); row < p.count; row += p.takers.value) {
    const T value = read<T>(p.values, (plane * p.count + row) * p.inner.value + column);
    const Long place = p.indices[plane * p.index_strides[0] + row * p.index_strides[1] +
                                 column * p.index_strides[2]];
    Word* word = static_cast<Word*>(p.target) + (plane * p.length + place) * p.inner.value + column;
    Word seen = *static_cast<volatile Word*>(word);
    Word expected;
    do {
      expected = seen;
      T element;
      memcpy(&element, &expected, sizeof(T));
      element = Combine<kOp, T>()(element, value);
      Word wanted;
      memcpy(&wanted, &element, sizeof(T));
      if (wanted != expected) seen = atomicCAS(word, expected, wanted);
    } while (seen != expected);
  }
}

#endif

}  // namespace oneflow::cuda

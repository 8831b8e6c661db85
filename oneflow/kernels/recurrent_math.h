#pragma once

// One unit's part in a step of a recurrent layer, and in its gradient. Both g++ and NVRTC compile
// this file. The includer provides what pointwise_math.h asks for.

#include "oneflow/kernels/pointwise_math.h"
#include "oneflow/kernels/recurrent_operands.h"

#ifdef __CUDACC_RTC__
#define OF_CELL __device__ __forceinline__
#define OF_UNROLL _Pragma("unroll")
#else
#define OF_CELL [[gnu::always_inline]] inline
#define OF_UNROLL _Pragma("GCC unroll 5")
#endif

namespace oneflow::recurrent {

// The operands' elements for one unit.
template <class T>
struct Unit {
  T output;
  T hidden;
  T carry;
  T from_input[4];
  T from_state[4];
  T saved[5];
};

}  // namespace oneflow::recurrent

namespace oneflow::math {

// Sets `output`, `carry` and `saved`.
template <recurrent::Mode kMode, class T>
OF_CELL void advance_unit(recurrent::Unit<T>& unit) {
  using recurrent::Mode;
  const T* x = unit.from_input;
  const T* h = unit.from_state;
  T* saved = unit.saved;
  if constexpr (kMode == Mode::kLstm) {
    const T admit = saved[0] = logistic(x[0] + h[0]);
    const T keep = saved[1] = logistic(x[1] + h[1]);
    const T fresh = saved[2] = tanh(x[2] + h[2]);
    const T emit = saved[3] = logistic(x[3] + h[3]);
    saved[4] = unit.carry;
    unit.carry = keep * unit.carry + admit * fresh;
    unit.output = emit * tanh(unit.carry);
  } else if constexpr (kMode == Mode::kGru) {
    const T reset = saved[0] = logistic(x[0] + h[0]);
    const T update = saved[1] = logistic(x[1] + h[1]);
    const T fresh = saved[2] = tanh(x[2] + reset * h[2]);
    saved[3] = h[2];
    saved[4] = unit.hidden;
    unit.output = fresh + update * (unit.hidden - fresh);
  } else if constexpr (kMode == Mode::kTanh) {
    unit.output = saved[0] = tanh(x[0] + h[0]);
  } else {
    unit.output = saved[0] = x[0] + h[0] <= T(0) ? T(0) : x[0] + h[0];
  }
}

// Sets `carry`, `from_input` and a GRU's `from_state`.
template <recurrent::Mode kMode, class T>
OF_CELL void differentiate_unit(recurrent::Unit<T>& unit) {
  using recurrent::Mode;
  T* x = unit.from_input;
  const T* saved = unit.saved;
  const T grad = unit.output + unit.hidden;
  if constexpr (kMode == Mode::kLstm) {
    const T admit = saved[0], keep = saved[1], fresh = saved[2], emit = saved[3], old = saved[4];
    const T shown = tanh(keep * old + admit * fresh);
    const T to_cell = unit.carry + grad * emit * (T(1) - shown * shown);
    x[0] = to_cell * fresh * admit * (T(1) - admit);
    x[1] = to_cell * old * keep * (T(1) - keep);
    x[2] = to_cell * admit * (T(1) - fresh * fresh);
    x[3] = grad * shown * emit * (T(1) - emit);
    unit.carry = to_cell * keep;
  } else if constexpr (kMode == Mode::kGru) {
    const T reset = saved[0], update = saved[1], fresh = saved[2], old = saved[4];
    const T total = grad + unit.carry;
    x[2] = total * (T(1) - update) * (T(1) - fresh * fresh);
    x[1] = unit.from_state[1] = total * (old - fresh) * update * (T(1) - update);
    x[0] = unit.from_state[0] = x[2] * saved[3] * reset * (T(1) - reset);
    unit.from_state[2] = x[2] * reset;
    unit.carry = total * update;
  } else if constexpr (kMode == Mode::kTanh) {
    x[0] = grad * (T(1) - saved[0] * saved[0]);
  } else {
    x[0] = saved[0] <= T(0) ? T(0) : grad;
  }
}

// Does one unit's work. read(operand, plane) gives zero for an operand that is absent, and
// write(operand, plane, value) passes over it.
template <recurrent::Mode kMode, bool kGradient, class T, class Read, class Write>
OF_CELL void run_unit(const Read& read, const Write& write) {
  using O = recurrent::Operand;
  constexpr int kGates = recurrent::kGates<kMode>;
  constexpr int kKept = recurrent::kKept<kMode>;
  recurrent::Unit<T> unit;
  unit.hidden = read(O::kHidden, 0);
  unit.carry = read(O::kCarry, 0);
  if constexpr (kGradient) {
    unit.output = read(O::kOutput, 0);
    OF_UNROLL for (int k = 0; k < kKept; ++k) unit.saved[k] = read(O::kSaved, k);
    differentiate_unit<kMode>(unit);
    OF_UNROLL for (int k = 0; k < kGates; ++k) write(O::kFromInput, k, unit.from_input[k]);
    if constexpr (kMode == recurrent::Mode::kGru) {
      OF_UNROLL for (int k = 0; k < kGates; ++k) write(O::kFromState, k, unit.from_state[k]);
    }
  } else {
    OF_UNROLL for (int k = 0; k < kGates; ++k) unit.from_input[k] = read(O::kFromInput, k);
    OF_UNROLL for (int k = 0; k < kGates; ++k) unit.from_state[k] = read(O::kFromState, k);
    advance_unit<kMode>(unit);
    OF_UNROLL for (int k = 0; k < kKept; ++k) write(O::kSaved, k, unit.saved[k]);
    write(O::kOldHidden, 0, unit.hidden);
    write(O::kHidden, 0, unit.output);
    write(O::kOutput, 0, unit.output);
  }
  write(O::kCarry, 0, unit.carry);
}

}  // namespace oneflow::math

#pragma once

// What the recurrent kernels take. Both g++ and NVRTC compile this file.

namespace oneflow::recurrent {

enum class Mode : int { kTanh, kRelu, kGru, kLstm };

// How many gates a unit has, and how many values it keeps for the gradient.
template <Mode kMode>
inline constexpr int kGates = kMode == Mode::kLstm ? 4 : 1 + 2 * int(kMode == Mode::kGru);
template <Mode kMode>
inline constexpr int kKept = kGates<kMode> == 1 ? 1 : 5;

// Both kernels take these matrices, with a row for each sequence. One with several values for a
// unit holds them in planes: all units' first, then all units' second.
//
//   operand     in a step                             in its gradient
//   kOutput     gets the new state                    its gradient
//   kHidden     the state, which is replaced          its gradient from the steps that follow
//   kCarry      an LSTM's cell, which is replaced     its gradient, or what bypasses a GRU's gates
//   kFromInput  the input's share of the gates        gets its gradient
//   kFromState  the state's share                     gets its gradient, in a GRU only
//   kSaved      gets the kept values, if present      those values
//   kOldHidden  gets the old state, if present        absent
struct Operand {
  enum : int { kOutput, kHidden, kCarry, kFromInput, kFromState, kSaved, kOldHidden, kCount };
};

}  // namespace oneflow::recurrent

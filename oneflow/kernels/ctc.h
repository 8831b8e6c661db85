#pragma once

// The two recursions of connectionist temporal classification. Only CUDA has them. A sample's
// states are its labels, with a blank before, between and after them. A path stays, moves on by
// one, or skips the blank between two labels that differ.
//
// The last four operands of each are the log-probabilities [steps, batch, classes] of any floating
// dtype and strides, and in contiguous int64 the checked states [batch, states], the counts of
// labels and the counts of steps. The others are contiguous and in math_dtype().

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// Operands: losses [batch], and scores [batch, steps or 2, states], which are the log-probabilities
// of being in each state after each step. A target that no path spells has a loss of 1e30 or more.
inline constexpr vm::KernelSpec kCtcScores{"ctc_scores"};

// Operands: shares [steps, batch, states], losses, scores. A share is the probability that a path
// which spells the target is in that state, and 0 beyond the sample's steps or states.
inline constexpr vm::KernelSpec kCtcShares{"ctc_shares"};

}  // namespace oneflow::kernels

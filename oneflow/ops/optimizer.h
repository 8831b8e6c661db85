#pragma once

// One step of an optimizer for a list of parameters. See kernels/optimizer.h for the formulas, and
// for `overflowed` and `skipped`.

#include "oneflow/ops/types.h"

namespace oneflow::ops {

void sgd_step(const TensorList& parameters, const TensorList& grads, const TensorList& buffers,
              double learning_rate, double momentum, double dampening, double weight_decay,
              bool nesterov, bool maximize, double earlier_steps, const OptionalTensor& overflowed,
              const OptionalTensor& skipped);

void adam_step(const TensorList& parameters, const TensorList& grads, const TensorList& averages,
               const TensorList& squares, const TensorList& max_squares, const TensorList& steps,
               double learning_rate, double beta1, double beta2, double epsilon,
               double weight_decay, bool decoupled, bool maximize, const OptionalTensor& overflowed,
               const OptionalTensor& skipped);

}  // namespace oneflow::ops

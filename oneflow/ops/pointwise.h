#pragma once

// Runs the ops of kernels/pointwise.def on tensors, with PyTorch's broadcasting and promotion.

#include <initializer_list>
#include <span>

#include "oneflow/kernels/pointwise.h"
#include "oneflow/ops/types.h"

namespace oneflow::ops {

using kernels::PointwiseOp;

struct Args : std::span<const Arg> {
  Args(std::initializer_list<Arg> args) : span(args.begin(), args.size()) {}
  Args(const Arg* first, size_t count) : span(first, count) {}
};

// Tensors with dimensions decide the dtype, unless a 0-dim tensor or a number is of a higher
// category.
DType result_type(Args args);

Tensor pointwise(PointwiseOp op, Args args);
// Writes the result to `target`, which is one of the arguments, and returns it.
Tensor pointwise_into(const Tensor& target, PointwiseOp op, Args args);

// Only submits the kernel. The arguments are broadcast to `output`, and are on its device unless
// they are 0-dim CPU tensors.
void launch_pointwise(const Tensor& output, PointwiseOp op, DType dtype, Args args);

// `source`, or a copy of it if writing `target` element by element could change it before it is
// read.
Tensor safe_to_read(const Tensor& source, const Tensor& target);

// pw::exp(x), pw::where(mask, x, 0) and so on.
namespace pw {
#define OF_POINTWISE(name, ...)                          \
  template <class... Arguments>                          \
  Tensor name(const Arguments&... args) {                \
    return pointwise(PointwiseOp::name, {Arg(args)...}); \
  }
#include "oneflow/kernels/pointwise.def"
}  // namespace pw

inline Tensor operator+(const Arg& a, const Arg& b) { return pw::add(a, b); }
inline Tensor operator-(const Arg& a, const Arg& b) { return pw::sub(a, b); }
inline Tensor operator*(const Arg& a, const Arg& b) { return pw::mul(a, b); }
inline Tensor operator/(const Arg& a, const Arg& b) { return pw::true_divide(a, b); }
inline Tensor operator-(const Arg& a) { return pw::neg(a); }

inline Tensor add_(const Tensor& target, const Arg& other) {
  return pointwise_into(target, PointwiseOp::add, {target, other});
}

// Picks a cheaper op for common exponents.
Tensor pow(const Arg& base, const Arg& exponent);
Tensor masked_fill_(const Tensor& target, const Tensor& mask, const Arg& value);

}  // namespace oneflow::ops

#include "oneflow/ops/matmul.h"

#include "oneflow/kernels/matmul.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

// The matrices of a tensor of rank 2 or 3, as [batch, rows, columns] in a form that the kernel
// takes.
Tensor kernel_form(const Tensor& tensor, bool transposed) {
  Dims shape = tensor.shape();
  Dims strides = tensor.strides();
  if (shape.size() == 2) {
    shape.insert(0, 1);
    strides.insert(0, 0);
  }
  if (transposed) {
    std::swap(shape[1], shape[2]);
    std::swap(strides[1], strides[2]);
  }
  for (const auto& [inner, outer] : {std::pair(2, 1), std::pair(1, 2)}) {
    if ((shape[inner] != 1 && strides[inner] != 1) ||
        (shape[outer] != 1 && strides[outer] < shape[inner]))
      continue;
    strides[inner] = 1;
    if (shape[outer] == 1) strides[outer] = shape[inner];
    return alias(tensor, shape, strides, tensor.data().offset);
  }
  return kernel_form(clone(detach(tensor), MemoryFormat::kContiguous), transposed);
}

// A batch of matrices in the kernel's form as one matrix, or undefined if that would take a copy.
Tensor stacked_rows(const Tensor& batch) {
  const Dims& strides = batch.strides();
  const int64_t step = batch.size(1) == 1 ? strides[0] : strides[1];
  if (strides[2] != 1 || step < batch.size(2) || strides[0] != step * batch.size(1)) return {};
  return alias(batch, {1, batch.size(0) * batch.size(1), batch.size(2)}, {0, step, 1},
               batch.data().offset);
}

// The result is alpha * (a @ b) + beta * addend. Only 16-bit floats need this of the kernel: they
// would otherwise be rounded, and might overflow, between the steps.
struct Scales {
  float alpha = 1;
  float beta = 1;
};

// The factors, and the bias or addend, are in the kernel's form.
void submit(const Tensor& result, const Tensor& left, const Tensor& right, const Tensor& bias,
            bool allow_tf32, Scales scales = {}, const Operands& sums = {}) {
  vm::Operand output = writes(result);
  output.shape = {left.size(0), left.size(1), right.size(2)};
  output.strides = contiguous_strides(output.shape);
  Operands operands{output, reads(left), reads(right), reads(bias)};
  operands.insert(operands.end(), sums.begin(), sums.end());
  dispatch(result.device(), kernels::kMatmul,
           kernels::MatmulAttrs{allow_tf32, settings().deterministic_libraries(), scales.alpha,
                                scales.beta},
           std::move(operands));
}

// Large outer and inner products. cuBLASLt takes several times as long as moving their data would.
bool is_pointwise_work(const Tensor& left, const Tensor& right) {
  constexpr int64_t kLarge = int64_t{1} << 18;
  const int64_t results = left.size(1) * right.size(2);
  return !left.device().is_cpu() && (left.size(2) == 1 || results == 1) &&
         left.numel() * right.size(2) >= kLarge;
}

// The factors are in the kernel's form.
void multiply_pointwise(const Tensor& result, const Tensor& left, const Tensor& right) {
  const Dims shape{left.size(0), left.size(1), right.size(2)};
  const Tensor output = alias(result, shape, contiguous_strides(shape), 0);
  const DType math = math_dtype(left.dtype());
  if (left.size(2) == 1) return launch_pointwise(output, PointwiseOp::mul, math, {left, right});
  const Tensor terms = blank(left.shape(), math, left.device());
  launch_pointwise(terms, PointwiseOp::mul, math, {left, transpose(right, 1, 2)});
  launch_pointwise(output, PointwiseOp::copy, math, {sum(terms, Dims{2}, true)});
}

// Either factor is used transposed if its flag says so. That saves views, and lets each gradient be
// computed straight into the layout of its factor.
struct Transposed {
  bool a = false;
  bool b = false;
};

Tensor addend_gradient(const Tensor& grad, const Dims& shape, float beta) {
  if (beta == 0) return zeros_on(grad, shape);
  if (beta == 1) return grad;
  return sum_to_size(grad.shape() == shape ? grad : to_dtype(grad, DType::kFloat32), shape) * beta;
}

// The gradients of a weight and of a bias along the rows, from one pass over the result's gradient.
// Returns false, having done nothing, where they take separate kernels.
bool add_parameter_gradients(Backward& step, Transposed t) {
  const Tensor& grad = step.grad();
  // Beyond this the library's sums cost as much as a kernel of their own, which may be fused with
  // what makes the gradient.
  constexpr int64_t kMostElements = int64_t{1} << 23;
  if (grad.numel() > kMostElements || !step.wants(1) || !step.wants(2) ||
      step.wants_float32(1) != step.wants_float32(2) || grad_enabled() ||
      grad.device().type != DeviceType::kCuda || !is_16bit_float(grad.dtype()) ||
      grad.rank() != 2 || grad.numel() == 0) {
    return false;
  }
  const Tensor input = step.saved(0);
  if (input.numel() == 0) return false;
  const Tensor left = t.b ? kernel_form(grad, true) : kernel_form(input, !t.a);
  const Tensor right = t.b ? kernel_form(input, t.a) : kernel_form(grad, false);
  const DType dtype = step.wants_float32(1) ? DType::kFloat32 : grad.dtype();
  step.results[1] = blank({left.size(1), right.size(2)}, dtype, grad.device());
  step.results[2] = blank({grad.size(1)}, dtype, grad.device());
  Operands sums(2);
  sums[t.b ? 0 : 1] = writes(step.results[2]);
  submit(step.results[1], left, right, {}, false, {}, sums);
  return true;
}

// Both are matrices or both are batches of them. `bias` broadcasts to the result. Without one,
// 16-bit factors may be asked for a result in float32.
Tensor product(const Tensor& a, const Tensor& b, Transposed transposed = {},
               const Tensor& bias = {}, Scales scales = {}, bool in_float32 = false) {
  check_same_dtype_and_device(a, b);
  check_same_dtype_and_device(a, bias);
  const DType dtype = a.dtype();
  if (!is_floating(dtype) && dtype != DType::kInt64) {
    OF_CHECK_AS(kNotImplemented, dtype != DType::kBool, "bool matrices are not supported");
    const auto wide = [](const Tensor& tensor) {
      return tensor.defined() ? to_dtype(tensor, DType::kInt64) : tensor;
    };
    return to_dtype(product(wide(a), wide(b), transposed, wide(bias)), dtype);
  }
  OF_CHECK_AS(kNotImplemented, is_floating(dtype) || a.device().is_cpu(),
              "integer matrices are not supported on CUDA");

  const Tensor left = kernel_form(a, transposed.a);
  const Tensor right = kernel_form(b, transposed.b);
  const Dims shape{left.size(0), left.size(1), right.size(2)};
  OF_CHECK(left.size(2) == right.size(1), "the shapes cannot be multiplied (", left.size(1), "x",
           left.size(2), " and ", right.size(1), "x", right.size(2), ")");
  OF_CHECK(left.size(0) == right.size(0), "the batch sizes differ: ", a.shape(), " and ",
           b.shape());

  Tensor result =
      blank(shape.slice(3 - a.rank(), 3), in_float32 ? DType::kFloat32 : dtype, a.device());
  const bool is_row =
      bias.defined() && bias.shape() == Dims{shape[2]} && scales.alpha == 1 && scales.beta == 1;
  Tensor offsets;
  if (bias.defined()) {
    offsets = is_row ? contiguous(detach(bias)) : expand(detach(bias), result.shape());
    if (!is_row && offsets.rank() == 2 && left.size(2) != 0) offsets = unsqueeze(offsets, 0);
  }
  if (left.size(2) == 0) {
    launch_pointwise(result, PointwiseOp::copy, dtype, {bias.defined() ? Arg(offsets) : Arg(0)});
  } else if (!bias.defined() && scales.alpha == 1 && is_pointwise_work(left, right)) {
    multiply_pointwise(result, left, right);
  } else if (const Tensor rows = shape[0] > 1 && right.strides()[0] == 0 && !bias.defined()
                                     ? stacked_rows(left)
                                     : Tensor();
             rows.defined()) {
    // One matrix that is expanded over the batch is read only once.
    submit(result, rows,
           alias(right, {1, right.size(1), shape[2]}, right.strides(), right.data().offset), {},
           settings().matmul_allow_tf32, scales);
  } else {
    submit(result, left, right, offsets, settings().matmul_allow_tf32, scales);
  }

  if (needs_grad(a, b, bias)) {
    const Tensor none;
    const auto backward = [t = transposed, scales, is_row,
                           bias_shape = bias.defined() ? bias.shape() : Dims{}](Backward& step) {
      const Tensor& g = step.grad();
      const auto other_factor = [&](int wanted) {
        return to_dtype(step.saved(1 - wanted), g.dtype());
      };
      const auto set = [&](int wanted, const Tensor& x, const Tensor& y, Transposed which) {
        step.results[wanted] = product(x, y, which, {}, {scales.alpha}, step.wants_float32(wanted));
      };
      if (step.wants(0) && t.a) set(0, other_factor(0), g, {t.b, true});
      if (step.wants(0) && !t.a) set(0, g, other_factor(0), {false, !t.b});
      if (is_row && add_parameter_gradients(step, t)) return;
      if (step.wants(1) && t.b) set(1, g, other_factor(1), {true, t.a});
      if (step.wants(1) && !t.b) set(1, other_factor(1), g, {!t.a, false});
      if (step.wants(2)) step.results[2] = addend_gradient(g, bias_shape, scales.beta);
    };
    constexpr const char* kNames[2][2] = {{"MmBackward", "AddmmBackward"},
                                          {"BmmBackward", "BaddbmmBackward"}};
    record(kNames[a.rank() - 2][bias.defined() ? 1 : 0], {a, b, bias}, {result},
           {needs_grad(b) ? a : none, needs_grad(a) ? b : none}, backward);
  }
  return result;
}

// Nothing else can reach `result`, so what is returned need not behave as a view.
Tensor reshaped_result(const Tensor& result, const Dims& shape) {
  Tensor reshaped = view(result, shape);
  reshaped->base = {};
  return reshaped;
}

// Multiplies every row of `input`, of any rank, by one matrix.
Tensor rows_times(const Tensor& input, const Tensor& matrix, bool transposed, const Tensor& bias) {
  if (input.rank() == 2) return product(input, matrix, {false, transposed}, bias);
  Dims shape = input.shape().slice(0, input.rank() - 1);
  const Tensor rows =
      product(reshape(input, {shape.product(), input.size(-1)}), matrix, {false, transposed}, bias);
  shape.push_back(rows.size(1));
  return reshaped_result(rows, shape);
}

template <int kRankA, int kRankB>
Tensor matmul_of_ranks(const Tensor& a, const Tensor& b) {
  OF_CHECK(a.rank() == kRankA && b.rank() == kRankB, "expected tensors of ", kRankA, " and ",
           kRankB, " dimensions, but the shapes are ", a.shape(), " and ", b.shape());
  return kRankB == 1 ? matmul(a, b) : product(a, b);
}

Tensor scale_and_add(Tensor result, Scalar alpha, const Tensor& input, Scalar beta, bool is_empty) {
  // An empty sum stays 0, even if alpha is infinite.
  if (alpha.to_double() != 1 && !is_empty) result = result * alpha;
  // With a beta of 0, not even a NaN of `input` comes through.
  const Tensor addend =
      expand(beta.to_bool() ? input : pw::where(false, input, false), result.shape());
  return pw::add_scaled(result, addend, beta);
}

template <int kRankA, int kRankB>
Tensor add_product(const Tensor& input, const Tensor& a, const Tensor& b, Scalar beta,
                   Scalar alpha) {
  check_same_dtype_and_device(a, input);
  if (!is_floating(a.dtype())) {
    alpha = checked_cast(alpha, a.dtype());
    beta = checked_cast(beta, a.dtype());
  }
  if (kRankB == 2 && a.rank() == 2 && b.rank() == 2 && input.shape() == Dims{b.size(1)} &&
      beta.to_double() == 1 && alpha.to_double() == 1) {
    return product(a, b, {}, input);
  }
  if (is_16bit_float(a.dtype()) && a.rank() == kRankA && b.rank() == kRankB && a.numel() > 0) {
    const Scales scales{static_cast<float>(alpha.to_double()),
                        static_cast<float>(beta.to_double())};
    if (kRankB != 1) return product(a, b, {}, input, scales);
    const Tensor column = unsqueeze(expand(input, {a.size(0)}), 1);
    return reshaped_result(product(a, unsqueeze(b, 1), {}, column, scales), {a.size(0)});
  }
  return scale_and_add(matmul_of_ranks<kRankA, kRankB>(a, b), alpha, input, beta, a.numel() == 0);
}

void check_out_dtype(const Tensor& factor, DType dtype) {
  OF_CHECK(dtype == factor.dtype() || (dtype == DType::kFloat32 && is_16bit_float(factor.dtype())),
           "out_dtype must be the factors' ", factor.dtype(),
           ", or float32 for 16-bit floats, but it is ", dtype);
}

template <int kRank>
Tensor product_in(const Tensor& a, const Tensor& b, DType dtype) {
  check_out_dtype(a, dtype);
  if (dtype == a.dtype() || a.rank() != kRank || b.rank() != kRank)
    return matmul_of_ranks<kRank, kRank>(a, b);
  return product(a, b, {}, {}, {}, true);
}

template <int kRank>
Tensor add_product_in(const Tensor& input, const Tensor& a, const Tensor& b, DType dtype,
                      Scalar beta, Scalar alpha) {
  if (dtype == a.dtype()) return add_product<kRank, kRank>(input, a, b, beta, alpha);
  OF_CHECK(input.dtype() == dtype || input.dtype() == a.dtype(), "the input must be ", dtype,
           " or ", a.dtype(), ", but it is ", input.dtype());
  return scale_and_add(product_in<kRank>(a, b, dtype), alpha, input, beta, a.numel() == 0);
}

Tensor linear(const Tensor& input, const Tensor& weight, const OptionalTensor& bias) {
  OF_CHECK(input.rank() > 0 && (weight.rank() == 1 || weight.rank() == 2) &&
               input.size(-1) == weight.size(-1),
           "the input ", input.shape(), " cannot be multiplied by the transpose of the weight ",
           weight.shape(), ": their last dimensions must match");
  if (weight.rank() == 2 && (!bias.defined() || bias.shape() == Dims{weight.size(0)})) {
    return rows_times(input, weight, true, bias);
  }
  if (bias.defined() && is_16bit_float(input.dtype()) && bias.dtype() == input.dtype()) {
    const Tensor matrix = weight.rank() == 2 ? weight : unsqueeze(weight, 0);
    Dims shape = input.shape().slice(0, input.rank() - 1);
    const int64_t rows = shape.product();
    if (weight.rank() == 2) shape.push_back(weight.size(0));
    const Tensor addend = reshape(expand(bias, shape), {rows, matrix.size(0)});
    return reshaped_result(
        product(reshape(input, {rows, input.size(-1)}), matrix, {false, true}, addend), shape);
  }
  const Tensor result =
      weight.rank() == 2 ? rows_times(input, weight, true, {}) : matmul(input, weight);
  return bias.defined() ? add_(result, bias) : result;
}

// The product without repeating either factor. The dimensions of the batch along which only `a`
// varies join its rows, and those along which only `b` does join its columns.
Tensor folded_product(const Tensor& a, const Tensor& b, const Dims& batch) {
  const int rank = batch.size();
  const auto padded = [&](const Tensor& factor) {
    Dims shape = factor.shape();
    while (shape.size() < rank + 2) shape.insert(0, 1);
    return view(factor, shape);
  };
  const Tensor left = padded(a);
  const Tensor right = padded(b);
  Dims shared;
  Dims of_left;
  Dims of_right;
  for (int dim = 0; dim < rank; ++dim) {
    if (left.size(dim) == right.size(dim)) {
      shared.push_back(dim);
    } else {
      (right.size(dim) == 1 ? of_left : of_right).push_back(dim);
    }
  }
  const auto joined = [](std::initializer_list<Dims> parts) {
    Dims all;
    for (const Dims& part : parts) all.append(part);
    return all;
  };
  int64_t count = 1;
  for (const int64_t dim : shared) count *= batch[dim];
  const int64_t depth = a.size(-1);
  const Tensor rows = reshape(permute(left, joined({shared, of_right, of_left, {rank, rank + 1}})),
                              {count, -1, depth});
  const Tensor columns = reshape(
      permute(right, joined({shared, of_left, of_right, {rank + 1, rank}})), {count, -1, depth});

  const Dims order = joined({shared, of_left, {rank}, of_right, {rank + 1}});
  const Dims shape = joined({batch, {a.size(-2), b.size(-1)}});
  Dims folded;
  Dims places = order;
  for (int i = 0; i < order.size(); ++i) {
    folded.push_back(shape[order[i]]);
    places[order[i]] = i;
  }
  return contiguous(permute(view(product(rows, columns, {false, true}), folded), places));
}

// How many elements repeating a factor over the batch takes: in a copy, unless it is one matrix,
// and in its gradient. As a double, which cannot overflow.
double repeated_elements(const Tensor& factor, const Dims& batch) {
  const int64_t matrix = factor.size(-2) * factor.size(-1);
  const double repeated = static_cast<double>(batch.product()) * static_cast<double>(matrix);
  const bool is_free = repeated == static_cast<double>(factor.numel()) ||
                       (factor.numel() == matrix && !needs_grad(factor));
  return is_free ? 0 : repeated;
}

Tensor outer(const Tensor& a, const Tensor& b) {
  OF_CHECK(a.rank() == 1 && b.rank() == 1, "expected two vectors, but the shapes are ", a.shape(),
           " and ", b.shape());
  return unsqueeze(a, 1) * b;
}

// The names of the factors, and of a tensor that is added to their product. Splitting the dimension
// that is summed over leaves a partial sum, to which that must be added only once.
struct Factors {
  void offer(Sbp output, Sbp of_left, Sbp of_right) const {
    const Sbp of_addend =
        output.is_split() ? aligned(call.tensor(addend), call.output(), output.dim) : output;
    call.offer(output, {{left, of_left}, {right, of_right}, {addend, of_addend}});
  }
  void offer_sums(int left_dim, int right_dim) const {
    offer(kPartialSum, Sbp::split(left_dim), Sbp::split(right_dim));
    offer(kPartialSum, kPartialSum, kBroadcast);
    offer(kPartialSum, kBroadcast, kPartialSum);
  }

  SplitCall& call;
  std::string_view left;
  std::string_view right;
  std::string_view addend;
};

template <bool kHasAddend>
void split_matmul(SplitCall& call) {
  const auto name = [&](int place) -> std::string_view { return call.name_of({place}); };
  const Factors product{call, name(kHasAddend ? 1 : 0), name(kHasAddend ? 2 : 1),
                        kHasAddend ? name(0) : ""};
  const Tensor a = call.tensor(product.left);
  const Tensor b = call.tensor(product.right);
  const Dims& output = call.output();
  const int batch = std::max(std::max(a.rank(), b.rank()) - 2, 0);
  for (int dim = 0; dim < batch; ++dim) {
    const auto along = [&](const Tensor& factor) {
      const int own = dim - (batch - (factor.rank() - 2));
      return own >= 0 && factor.shape()[own] == output[dim] ? Sbp::split(own) : kBroadcast;
    };
    product.offer(Sbp::split(dim), along(a), along(b));
  }
  if (a.rank() > 1) product.offer(Sbp::split(batch), Sbp::split(a.rank() - 2), kBroadcast);
  if (b.rank() > 1)
    product.offer(Sbp::split(output.size() - 1), kBroadcast, Sbp::split(b.rank() - 1));
  product.offer_sums(a.rank() - 1, std::max(b.rank() - 2, 0));
}

void split_linear(SplitCall& call) {
  const Factors product{call, "input", "weight", "bias"};
  const int last = call.first().rank() - 1;
  const int weight_rank = call.tensor("weight").rank();
  for (int dim = 0; dim < last; ++dim) product.offer(Sbp::split(dim), Sbp::split(dim), kBroadcast);
  if (weight_rank == 2) product.offer(Sbp::split(last), kBroadcast, Sbp::split(0));
  product.offer_sums(last, weight_rank - 1);
}

void split_outer(SplitCall& call) {
  call.offer(Sbp::split(0), {{"input", Sbp::split(0)}});
  call.offer(Sbp::split(1), {{"vec2", Sbp::split(0)}});
}

std::optional<Value> batch_matmul(BatchCall& call) {
  const int left_rank = call.rank();
  const int right_rank = call.sample.at({1}).rank();
  if (left_rank == 0 || right_rank == 0) return std::nullopt;
  if (call.only_first_is_batched() && right_rank <= 2) return call.run();
  Tensor left = call.at({0});
  Tensor right = call.at({1});
  if (!call.is_batched(Operand{0}) && left_rank <= 2 && right_rank == 1)
    return invoke("matmul", {right, invoke("t", {left})});

  if (left_rank == 1) left = invoke("unsqueeze", {left, Scalar(-2)});
  if (right_rank == 1) right = invoke("unsqueeze", {right, Scalar(-1)});
  const int rank = std::max({left_rank, right_rank, 2});
  if (call.is_batched(Operand{0})) left = with_sample_rank(left, rank);
  if (call.is_batched(Operand{1})) right = with_sample_rank(right, rank);
  Tensor result = invoke("matmul", {left, right});
  if (left_rank == 1) result = invoke("squeeze", {result, Dims{-2}});
  return right_rank == 1 ? invoke("squeeze", {result, Dims{-1}}) : result;
}

// The factors are the last two tensors. Without an addend they are the only ones.
template <int kRankA, int kRankB>
std::optional<Value> decompose_product(const OpCall& call) {
  const int first = call.has("beta") ? 1 : 0;
  const Tensor& a = call.at({first});
  const Tensor& b = call.at({first + 1});
  if (a.rank() != kRankA || b.rank() != kRankB || (kRankA == 3 && a.size(0) != b.size(0)))
    return std::nullopt;
  const auto factor = [&](const Tensor& given) {
    return call.has("out_dtype") ? invoke("to", {given, call["out_dtype"]}) : given;
  };
  Tensor result = invoke("matmul", {factor(a), factor(b)});
  if (first == 0) return result;
  if (call.number("alpha").to_double() != 1) result = invoke("mul", {result, call["alpha"]});
  if (!call.flag("beta")) return result;
  const Tensor addend =
      invoke("expand", {invoke("to", {call.first(), result.dtype()}), result.shape()});
  return invoke("add", {result, addend, call["beta"]});
}

std::optional<Value> decompose_outer(const OpCall& call) {
  if (call.first().rank() != 1 || call.at({1}).rank() != 1) return std::nullopt;
  return invoke("mul", {invoke("unsqueeze", {call.first(), Scalar(1)}), call.at({1})});
}

std::optional<Value> decompose_linear(const OpCall& call) {
  Tensor result = invoke("matmul", {call.first(), invoke("t", {call.tensor("weight")})});
  if (!call.has("bias")) return result;
  return invoke("add", {result, invoke("to", {call["bias"], result.dtype()})});
}

constexpr AutocastRule kLowered{AutocastPolicy::kLower, AutocastPolicy::kLower};
constexpr AutocastRule kLoweredOnGpu{.cuda = AutocastPolicy::kLower};
constexpr Rules kMatmulRules{.autocast = kLowered,
                             .split = split_matmul<false>,
                             .batch = batch_matmul,
                             .forward = {Forward::kProduct}};

template <int kRankA, int kRankB, bool kHasAddend>
constexpr Rules product_rules(AutocastRule autocast = kLowered) {
  return {.autocast = autocast,
          .split = split_matmul<kHasAddend>,
          .forward = {kHasAddend ? Forward::kDerived : Forward::kProduct},
          .decompose = decompose_product<kRankA, kRankB>};
}

const OpTable table{
    def("matmul(input, other)", kBoth, matmul,
        "The matrix product, broadcast over leading dimensions.", kMatmulRules),
    def("__matmul__(input, other)", kOperator, matmul, "", kMatmulRules),
    def("mm(input, mat2)", kBoth, matmul_of_ranks<2, 2>, "The product of two matrices.",
        product_rules<2, 2, false>()),
    def("bmm(input, mat2)", kBoth, matmul_of_ranks<3, 3>,
        "The products of two batches of matrices.", product_rules<3, 3, false>()),
    def("mv(input, vec)", kBoth, matmul_of_ranks<2, 1>, "The product of a matrix and a vector.",
        product_rules<2, 1, false>(kLoweredOnGpu)),
    def("dot(input, tensor)", kBoth, matmul_of_ranks<1, 1>, "The inner product of two vectors.",
        product_rules<1, 1, false>({.cuda = AutocastPolicy::kWidest})),
    def("outer(input, vec2)", kBoth, outer, "The outer product of two vectors.",
        {.split = split_outer, .forward = {Forward::kProduct}, .decompose = decompose_outer}),
    def("addmm(input, mat1, mat2, *, beta=1, alpha=1)", kBoth, add_product<2, 2>,
        "beta * input + alpha * (mat1 @ mat2).", product_rules<2, 2, true>()),
    def("addmv(input, mat, vec, *, beta=1, alpha=1)", kBoth, add_product<2, 1>,
        "beta * input + alpha * (mat @ vec).", product_rules<2, 1, true>(kLoweredOnGpu)),
    def("baddbmm(input, batch1, batch2, *, beta=1, alpha=1)", kBoth, add_product<3, 3>,
        "beta * input + alpha * (batch1 @ batch2).", product_rules<3, 3, true>()),
    def("mm(input, mat2, out_dtype)", kFunction, product_in<2>,
        "Factors of 16 bits may give float32.", product_rules<2, 2, false>({})),
    def("bmm(input, mat2, out_dtype)", kFunction, product_in<3>,
        "Factors of 16 bits may give float32.", product_rules<3, 3, false>({})),
    def("addmm(input, mat1, mat2, out_dtype, *, beta=1, alpha=1)", kFunction, add_product_in<2>,
        "Factors of 16 bits may give float32.", product_rules<2, 2, true>({})),
    def("baddbmm(input, batch1, batch2, out_dtype, *, beta=1, alpha=1)", kFunction,
        add_product_in<3>, "Factors of 16 bits may give float32.", product_rules<3, 3, true>({})),
    def("linear(input, weight, bias=None)", kHidden, linear, "input @ weight.T + bias.",
        {.autocast = kLowered,
         .split = split_linear,
         .batch = batch_leading<1>,
         .forward = {Forward::kProduct},
         .decompose = decompose_linear}),
};

}  // namespace

void launch_matmul(const Tensor& result, const Tensor& a, const Tensor& b, const Tensor& bias,
                   bool allow_tf32) {
  submit(result, kernel_form(a, false), kernel_form(b, false),
         bias.defined() ? contiguous(detach(bias)) : bias, allow_tf32);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  OF_CHECK(a.rank() > 0 && b.rank() > 0,
           "both tensors need at least 1 dimension, but the shapes are ", a.shape(), " and ",
           b.shape());
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), Dims{-1});
  if (b.rank() == 2) return rows_times(a, b, false, {});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), Dims{-2});

  const Dims batch =
      broadcast_shapes(a.shape().slice(0, a.rank() - 2), b.shape().slice(0, b.rank() - 2));
  const auto with_batch = [&](int64_t rows, int64_t columns) {
    Dims shape = batch;
    shape.append({rows, columns});
    return shape;
  };
  if (const double repeated = repeated_elements(a, batch) + repeated_elements(b, batch);
      repeated > 0 && a.size(-1) == b.size(-2) && a.numel() > 0 && b.numel() > 0) {
    // Folding copies at most the factors and the result.
    const int64_t copied = a.numel() + b.numel() + with_batch(a.size(-2), b.size(-1)).product();
    // It also sums a repeated factor's gradient before that is rounded to 16 bits.
    const auto rounds_each = [&](const Tensor& factor) {
      return is_16bit_float(factor.dtype()) && needs_grad(factor) &&
             repeated_elements(factor, batch) > 0;
    };
    if (repeated > static_cast<double>(copied) || rounds_each(a) || rounds_each(b))
      return folded_product(a, b, batch);
  }
  const auto stacked = [&](const Tensor& tensor) {
    const Dims shape = with_batch(tensor.size(-2), tensor.size(-1));
    return flatten(tensor.shape() == shape ? tensor : expand(tensor, shape), 0, -3);
  };
  const Tensor result = product(stacked(a), stacked(b));
  return batch.size() == 1 ? result : view(result, with_batch(a.size(-2), b.size(-1)));
}

}  // namespace oneflow::ops

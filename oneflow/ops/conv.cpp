#include "oneflow/kernels/conv.h"

#include "oneflow/ops/autocast.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/modes.h"
#include "oneflow/ops/pad.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/view.h"
#include "oneflow/ops/window.h"
#include "oneflow/ops/zero_curvature.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

using kernels::ConvAttrs;

// A convolution relates an input, a weight and an output, and is linear in each. Any one of the
// three (or its gradient) is computed from the other two, so the gradients of all orders need no
// more than the three kernels.
enum Role : uint8_t { kInput, kWeight, kOutput };

struct Factor {
  Role role;
  const Tensor& tensor;
};

// `addend` is the bias of a 16-bit result, which is added before that is rounded.
Tensor solve(const Dims& shape, const Factor& first, const Factor& second, ConvAttrs attrs,
             const Tensor& addend = {}) {
  const auto role = static_cast<Role>(kInput + kWeight + kOutput - first.role - second.role);
  // Each kernel takes the output before the input, and the weight last.
  const bool swap = second.role == kOutput || first.role == kWeight;
  const Tensor& a = swap ? second.tensor : first.tensor;
  const Tensor& b = swap ? first.tensor : second.tensor;
  const MemoryFormat format =
      a.memory_format() != MemoryFormat::kContiguous ? a.memory_format() : b.memory_format();
  const auto arranged = [&](const Tensor& tensor) {
    return tensor.is_contiguous(format) ? tensor : clone(detach(tensor), format);
  };

  Tensor result = blank_image(shape, format, a.dtype(), a.device());
  const bool is_empty = a.numel() == 0 || b.numel() == 0;
  const bool adds_apart = addend.defined() && (a.device().is_cpu() || is_empty);
  const Tensor sums = adds_apart ? blank_like(result, DType::kFloat32) : result;
  attrs.allow_tf32 = settings().conv_allow_tf32;
  attrs.deterministic = settings().deterministic_libraries();
  if (is_empty) {
    fill_(sums, 0);
  } else if (addend.defined() && !adds_apart) {
    const Tensor dense = addend.is_dense() ? addend : clone(detach(addend));
    const Tensor shift = alias(dense, {shape[1]}, {1}, dense.data().offset);
    dispatch(a.device(), kernels::kConvWithEpilogue,
             kernels::ConvEpilogueAttrs{.conv = attrs, .transposed = role == kInput},
             {writes(result), reads(arranged(a)), reads(arranged(b)), reads(shift), {}, {}});
  } else {
    constexpr const vm::KernelSpec* kKernels[] = {&kernels::kConvInputGrad,
                                                  &kernels::kConvWeightGrad, &kernels::kConv};
    dispatch(a.device(), *kKernels[role], attrs,
             {writes(sums), reads(arranged(a)), reads(arranged(b))});
  }
  if (adds_apart) launch_pointwise(result, PointwiseOp::add, sums.dtype(), {sums, addend});

  if (needs_grad(a, b, addend)) {
    const Tensor none;
    const Tensor& one = first.tensor;
    const Tensor& two = second.tensor;
    const std::array inputs{one, two, addend};
    record("ConvolutionBackward", TensorSpan(inputs.data(), addend.defined() ? 3 : 2), {result},
           {needs_grad(two) ? one : none, needs_grad(one) ? two : none},
           [role, attrs, roles = std::array{first.role, second.role},
            shapes = std::array{one.shape(), two.shape()}](Backward& step) {
             for (size_t i = 0; i < 2; ++i) {
               if (!step.wants(i)) continue;
               step.results[i] =
                   solve(shapes[i], {role, step.grad()}, {roles[1 - i], step.saved(1 - i)}, attrs);
               if (!needs_grad(step.results[i])) add_zero_curvature(step, i);
             }
             if (step.results.size() > 2) step.results[2] = step.grad();
           });
  }
  return result;
}

// The arguments of a convolution or a transposed one, in the kernels' form.
struct Problem {
  Problem(int spatial_rank, const Tensor& given_input, const Tensor& given_weight,
          const Dims& stride, const Dims& padding, const Dims& dilation, int64_t groups)
      : form(given_input, spatial_rank) {
    OF_CHECK(given_weight.rank() == spatial_rank + 2, "expected a ", spatial_rank + 2,
             "-d weight, but its shape is ", given_weight.shape());
    OF_CHECK(groups > 0 && given_weight.size(0) >= groups && given_weight.size(0) % groups == 0,
             "the weight ", given_weight.shape(), " cannot be divided into ", groups, " groups");
    check_same_dtype_and_device(given_input, given_weight);
    check_image_dtype(given_input);
    input = form.for_kernel(given_input);
    weight = form.with_height(given_weight);
    OF_CHECK(weight.shape().slice(2, weight.rank()).product() > 0, "the weight ",
             given_weight.shape(), " has an empty window");
    const auto store = [](const Dims& values, int32_t* field) {
      std::copy(values.begin(), values.end(), field);
    };
    store(per_axis("stride", stride, spatial_rank, 1, 1), attrs.stride);
    store(per_axis("padding", padding, spatial_rank, 0, 0), attrs.padding);
    store(per_axis("dilation", dilation, spatial_rank, 1, 1), attrs.dilation);
    attrs.groups = static_cast<int32_t>(groups);
  }

  int spatial_axes() const { return input.rank() - 2; }
  // From the first element of a window to its last.
  int64_t reach(int axis) const { return (weight.shape()[axis + 2] - 1) * attrs.dilation[axis]; }

  void check_channels(int64_t expected, const Tensor& given_weight) const {
    OF_CHECK(input.size(1) == expected, "the input has ", input.size(1),
             " channels but the weight ", given_weight.shape(),
             attrs.groups > 1 ? concat(" in ", attrs.groups, " groups") : "", " expects ",
             expected);
  }

  Tensor finish(const Dims& shape, Role input_role, const Tensor& bias) const {
    check_same_dtype_and_device(input, bias);
    OF_CHECK(!bias.defined() || bias.shape() == Dims{shape[1]}, "expected a bias of shape [",
             shape[1], "], but it is ", bias.shape());
    Dims per_channel = Dims::filled(spatial_axes() + 1, 1);
    per_channel[0] = shape[1];
    const Tensor addend = bias.defined() ? with_zero_curvature(bias, per_channel) : bias;
    // An addition of its own can be fused with what follows it.
    const bool adds_first = is_16bit_float(input.dtype());
    const Tensor result =
        solve(shape, {input_role, input}, {kWeight, weight}, attrs, adds_first ? addend : Tensor());
    if (bias.defined() && !adds_first) add_(result, addend);
    return form.for_user(result);
  }

  ImageForm form;
  Tensor input;
  Tensor weight;
  ConvAttrs attrs;
};

Dims output_shape(const Problem& problem, const Tensor& weight) {
  problem.check_channels(weight.size(1) * problem.attrs.groups, weight);
  Dims shape{problem.input.size(0), weight.size(0)};
  for (int axis = 0; axis < problem.spatial_axes(); ++axis) {
    const int64_t padded =
        problem.input.shape()[axis + 2] + int64_t{2} * problem.attrs.padding[axis];
    OF_CHECK(padded > problem.reach(axis), "the window spans ", problem.reach(axis) + 1,
             " elements but the padded input only ", padded, ": the input is ",
             problem.input.shape(), " and the weight ", weight.shape());
    shape.push_back((padded - problem.reach(axis) - 1) / problem.attrs.stride[axis] + 1);
  }
  return shape;
}

Tensor convolve(const Problem& problem, const Tensor& weight, const Tensor& bias) {
  return problem.finish(output_shape(problem, weight), kInput, bias);
}

// Lets tests reach every form of the instruction, whatever the fusion pass makes of a program.
Tensor conv_with_epilogue(const Tensor& input, const Tensor& weight, const OptionalTensor& shift,
                          const OptionalTensor& scale, const OptionalTensor& residual, bool relu,
                          const Dims& stride, const Dims& padding, int64_t groups) {
  OF_CHECK(!input.device().is_cpu() && input.rank() == 4 && input.numel() != 0,
           "expected a batch of images on a GPU");
  Problem problem(2, input, weight, stride, padding, {1}, groups);
  problem.attrs.allow_tf32 = settings().conv_allow_tf32;
  const Tensor result = blank(output_shape(problem, weight), input.dtype(), input.device());
  const auto checked = [&](const Tensor& tensor, const Dims& shape, DType dtype) {
    if (!tensor.defined()) return tensor;
    check_same_device(input, tensor);
    OF_CHECK(tensor.shape() == shape && tensor.dtype() == dtype, "expected a ", dtype, shape,
             " tensor, but got a ", tensor.dtype(), tensor.shape(), " one");
    return contiguous(detach(tensor), MemoryFormat::kContiguous);
  };
  const Tensor& factor = shift.defined() ? shift : scale;
  const DType type =
      factor.defined() && factor.dtype() == DType::kFloat32 ? DType::kFloat32 : input.dtype();
  dispatch(
      input.device(), kernels::kConvWithEpilogue, kernels::ConvEpilogueAttrs{problem.attrs, relu},
      {writes(result), reads(checked(input, input.shape(), input.dtype())),
       reads(checked(weight, weight.shape(), input.dtype())),
       reads(checked(shift, {weight.size(0)}, type)), reads(checked(scale, {weight.size(0)}, type)),
       reads(checked(residual, result.shape(), input.dtype()))});
  return result;
}

template <int kRank>
Tensor conv(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
            const Dims& stride, const Dims& padding, const Dims& dilation, int64_t groups) {
  return convolve(Problem(kRank, input, weight, stride, padding, dilation, groups), weight, bias);
}

template <int kRank>
Tensor conv_by_name(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                    const Dims& stride, const std::string& padding, const Dims& dilation,
                    int64_t groups) {
  OF_CHECK(padding == "valid" || padding == "same",
           "padding must be 'valid', 'same' or numbers, but is '", padding, "'");
  Problem problem(kRank, input, weight, stride, {0}, dilation, groups);
  if (padding == "same") {
    // An odd amount leaves one over, which goes at the end.
    IntList extra;
    bool uneven = false;
    for (int axis = problem.spatial_axes() - 1; axis >= 0; --axis) {
      OF_CHECK(problem.attrs.stride[axis] == 1, "padding='same' needs a stride of 1, but it is ",
               stride);
      OF_CHECK(problem.reach(axis) < (1 << 30), "the dilated window is too large");
      problem.attrs.padding[axis] = static_cast<int32_t>(problem.reach(axis) / 2);
      extra.insert(extra.end(), {0, problem.reach(axis) % 2});
      uneven = uneven || extra.back() != 0;
    }
    if (uneven) problem.input = pad_with_constant(problem.input, extra, 0);
  }
  return convolve(problem, weight, bias);
}

template <int kRank>
Tensor conv_transpose(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                      const Dims& stride, const Dims& padding, const Dims& output_padding,
                      int64_t groups, const Dims& dilation) {
  Problem problem(kRank, input, weight, stride, padding, dilation, groups);
  problem.check_channels(weight.size(0), weight);
  const Dims extra = per_axis("output_padding", output_padding, kRank, 0, 0);
  const ConvAttrs& attrs = problem.attrs;
  Dims shape{problem.input.size(0), weight.size(1) * groups};
  IntList unread(size_t{2} * problem.spatial_axes(), 0);
  for (int axis = 0; axis < problem.spatial_axes(); ++axis) {
    OF_CHECK(extra[axis] < std::max(attrs.stride[axis], attrs.dilation[axis]), "output_padding ",
             output_padding, " must be smaller than the stride or the dilation");
    shape.push_back((problem.input.shape()[axis + 2] - 1) * attrs.stride[axis] -
                    int64_t{2} * attrs.padding[axis] + problem.reach(axis) + extra[axis] + 1);
    OF_CHECK(shape.back() > 0, "the output would be empty: the input is ", input.shape(),
             " and the padding ", padding);
    unread[unread.size() - 1 - size_t{2} * axis] = extra[axis] / attrs.stride[axis];
  }
  // The kernel needs the shape that convolving the output would give.
  if (std::any_of(unread.begin(), unread.end(), [](int64_t amount) { return amount > 0; })) {
    problem.input = pad_with_constant(problem.input, unread, 0);
  }
  return problem.finish(shape, kOutput, bias);
}

template <bool kTransposed>
void split_convolution(SplitCall& call) {
  const int channels = call.first().rank() == call.tensor("weight").rank() ? 1 : 0;
  if (channels == 1) call.offer(Sbp::split(0), {{"input", Sbp::split(0)}});
  if (call.number("groups").to_int() != 1) return;
  call.offer(Sbp::split(channels),
             {{"weight", Sbp::split(kTransposed ? 1 : 0)}, {"bias", Sbp::split(0)}});
  call.offer(kPartialSum, {{"input", Sbp::split(channels)},
                           {"weight", Sbp::split(kTransposed ? 0 : 1)},
                           {"bias", kPartialSum}});
}

// [samples, batch, channels, ...] as [batch, samples * channels, ...].
Tensor samples_as_groups(const Tensor& images) { return flatten(transpose(images, 0, 1), 1, 2); }

// The weight is one that has been expanded over the samples, so that each gets a gradient of its
// own. Only that gradient needs a group for each.
Tensor convolve_with_shared_weight(const BatchCall& call, const Tensor& input,
                                   const Tensor& weight) {
  const Tensor shared = select(detach(weight), 0, 0);
  const Problem problem(shared.rank() - 2, flatten(detach(input), 0, 1), shared,
                        std::get<Dims>(call["stride"]), std::get<Dims>(call["padding"]),
                        std::get<Dims>(call["dilation"]), call.number("groups").to_int());
  const auto cut = [](const Tensor& tensor, int dim, int64_t samples) {
    Dims shape = tensor.shape();
    shape[dim] /= samples;
    shape.insert(dim, samples);
    return reshape(tensor, shape);
  };
  Tensor result = detach(cut(convolve(problem, shared, {}), 0, call.size));
  if (!needs_grad(input, weight)) return result;
  const auto backward = [cut, attrs = problem.attrs, samples = call.size](Backward& step) {
    const Tensor x = step.saved(0);
    const Tensor w = step.saved(1);
    ConvAttrs grouped = attrs;
    grouped.groups *= static_cast<int32_t>(samples);
    const Tensor grad = samples_as_groups(step.grad());
    const Tensor images = samples_as_groups(x);
    if (step.wants(0) && grad_enabled()) {
      const Tensor found =
          solve(images.shape(), {kOutput, grad}, {kWeight, flatten(w, 0, 1)}, grouped);
      step.results[0] = transpose(cut(found, 1, samples), 0, 1);
    } else if (step.wants(0)) {
      Dims shape = x.shape().slice(1, x.rank());
      shape[0] *= samples;
      step.results[0] = cut(
          solve(shape, {kOutput, flatten(step.grad(), 0, 1)}, {kWeight, select(w, 0, 0)}, attrs), 0,
          samples);
    }
    if (!step.wants(1)) return;
    Dims shape = w.shape().slice(1, w.rank());
    shape[0] *= samples;
    step.results[1] = cut(solve(shape, {kOutput, grad}, {kInput, images}, grouped), 0, samples);
  };
  record("ConvolutionBackward", {input, weight}, {result}, {input, weight}, backward);
  return result;
}

// Without the bias. The input is [samples, batch, channels, ...].
Tensor convolve_samples(BatchCall& call, const Tensor& input, bool is_transposed) {
  const Tensor weight = call.tensor("weight");
  if (!call.is_batched("weight")) {
    call["input"] = invoke("flatten", {input, Scalar(0), Scalar(1)});
    return invoke("unflatten", {call.run(), Scalar(0), input.shape().slice(0, 2)});
  }
  const bool is_plain = top_mode() == nullptr && !autocast_is_enabled() &&
                        input->global == nullptr && weight->global == nullptr;
  if (weight.strides()[0] == 0 && weight.rank() > 4 && !is_transposed && is_plain &&
      call.get<Dims>("padding") != nullptr)
    return convolve_with_shared_weight(call, input, weight);
  call["input"] = invoke("flatten", {moved(input, 0, 1), Scalar(1), Scalar(2)});
  call["weight"] = invoke("flatten", {weight, Scalar(0), Scalar(1)});
  call["groups"] = Scalar(call.number("groups").to_int() * call.size);
  const Tensor result = std::get<Tensor>(call.run());
  return moved(
      invoke("unflatten", {result, Scalar(1), Dims{call.size, result.size(1) / call.size}}), 1, 0);
}

template <int kRank, bool kTransposed>
std::optional<Value> batch_convolution(BatchCall& call) {
  const bool has_batch = call.rank() == kRank + 2;
  const Tensor filters = call.sample.tensor("weight");
  const Tensor offsets = call.sample.tensor("bias");
  const int64_t groups = call.number("groups").to_int();
  if (call.size == 0 || (!has_batch && call.rank() != kRank + 1) || filters.rank() != kRank + 2 ||
      groups < 1 || filters.size(0) % groups != 0)
    return std::nullopt;
  const int64_t channels = kTransposed ? filters.size(1) * groups : filters.size(0);
  if (offsets.defined() && offsets.shape() != Dims{channels}) return std::nullopt;

  const bool adds_later =
      offsets.defined() && (call.is_batched("bias") || call.is_batched("weight"));
  const Tensor bias = adds_later ? call.spread("bias") : Tensor();
  if (adds_later) call["bias"] = Value();
  Tensor result =
      convolve_samples(call, with_sample_rank(call.spread("input"), kRank + 2), kTransposed);
  if (adds_later) {
    Dims shape = call.with_batch(Dims::filled(kRank + 2, 1));
    shape[2] = channels;
    result = invoke("add", {result, invoke("view", {invoke("to", {bias, result.dtype()}), shape})});
  }
  return has_batch ? result : invoke("squeeze", {result, Dims{1}});
}

template <int kRank, bool kTransposed>
constexpr Rules kConvolutionRules{
    .autocast = {AutocastPolicy::kConvolution, AutocastPolicy::kConvolution},
    .split = split_convolution<kTransposed>,
    .batch = batch_convolution<kRank, kTransposed>,
    .forward = {Forward::kProduct}};

#define OF_CONVOLUTIONS(rank)                                                                    \
  def("conv" #rank "d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",     \
      kFunction, conv<rank>, "A " #rank "-d convolution. The padding may be 'same' or 'valid'.", \
      kConvolutionRules<rank, false>),                                                           \
      def("conv" #rank                                                                           \
          "d(input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1)",        \
          kFunction, conv_by_name<rank>, "", kConvolutionRules<rank, false>),                    \
      def("conv_transpose" #rank                                                                 \
          "d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, "        \
          "dilation=1)",                                                                         \
          kFunction, conv_transpose<rank>, "A " #rank "-d transposed convolution.",              \
          kConvolutionRules<rank, true>)

const OpTable table{OF_CONVOLUTIONS(1), OF_CONVOLUTIONS(2), OF_CONVOLUTIONS(3),
                    def("conv_with_epilogue(input, weight, shift=None, scale=None, residual=None, "
                        "relu=False, stride=1, "
                        "padding=0, groups=1)",
                        kHidden, conv_with_epilogue,
                        "relu(conv2d * scale + shift + residual), without gradients.")};

}  // namespace
}  // namespace oneflow::ops

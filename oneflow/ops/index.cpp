#include "oneflow/ops/index.h"

#include "oneflow/kernels/index.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/lookup.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/search.h"
#include "oneflow/ops/storage_dtypes.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

// Appends axes of size 1.
Tensor with_trailing_axes(const Tensor& tensor, int count) {
  Dims shape = tensor.shape();
  shape.append(Dims::filled(count, 1));
  return view(tensor, shape);
}

Tensor flipped(const Tensor& input, unsigned axes) {
  const Dims strides = dense_strides_like(input.shape(), input.strides());
  Tensor result = blank(input.shape(), strides, input.dtype(), input.device());
  Operands operands{writes(result), reads(input)};
  for (vm::Operand& entry : operands) entry.dtype = word_dtype(entry.dtype);
  dispatch(input.device(), kernels::kFlip, kernels::FlipAttrs{axes}, std::move(operands));
  return result;
}

// The broadcast shape of the indices replaces the indexed axes if those are adjacent, and otherwise
// comes first.
Lookup advanced_lookup(const Tensor& input, const TensorList& indices) {
  const int count = static_cast<int>(indices.size());
  OF_CHECK_AS(kIndex, count <= input.rank(), "too many indices for a tensor of ", input.rank(),
              " dimensions");
  const auto is_indexed = [&](int axis) { return axis < count && indices[axis].defined(); };
  Dims common;
  Dims kept;
  int place = -1;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!is_indexed(axis)) {
      kept.push_back(axis);
      continue;
    }
    OF_CHECK(indices[axis].device().is_cpu() || indices[axis].device() == input.device(),
             "indices must be on the CPU or on ", input.device(), ", but are on ",
             indices[axis].device());
    try {
      common = broadcast_shapes(common, indices[axis].shape());
    } catch (const Error& error) {
      fail(ErrorKind::kIndex, "the index tensors do not match: ", error.what());
    }
    place = place < 0 || is_indexed(axis - 1) ? (place < 0 ? axis : place) : 0;
  }
  OF_CHECK_AS(kIndex, place >= 0, "expected at least one index tensor");

  Dims shape;
  for (int64_t axis : kept) shape.push_back(input.shape()[static_cast<int>(axis)]);
  for (int i = 0; i < common.size(); ++i) shape.insert(place + i, common[i]);
  Lookup lookup(shape);
  for (int i = 0; i < kept.size(); ++i)
    lookup.walk(i < place ? i : i + common.size(), static_cast<int>(kept[i]));
  for (int axis = 0; axis < count; ++axis) {
    if (is_indexed(axis))
      lookup.follow(with_trailing_axes(indices[axis], kept.size() - place), input, axis, true);
  }
  return lookup;
}

// Every axis but `axis` is walked.
Lookup lookup_along(const Tensor& input, int axis, const Dims& shape, const Tensor& index,
                    bool allow_negative) {
  check_same_device(input, index);
  Lookup lookup(shape);
  for (int other = 0; other < shape.size(); ++other) {
    if (other != axis) lookup.walk(other, other);
  }
  lookup.follow(index, input, axis, allow_negative);
  return lookup;
}

// For index_select and its relatives: whole slices, chosen by a vector.
Lookup slices_lookup(const Tensor& input, int64_t dim, const Tensor& index, bool allow_negative) {
  const int axis = wrap_dim(dim, input.rank());
  OF_CHECK_AS(kIndex, index.rank() <= 1, "the index must be a vector, but has shape ",
              index.shape());
  if (input.rank() == 0) return lookup_along(input, 0, {}, view(index, {}), allow_negative);
  Dims shape = input.shape();
  shape[axis] = index.numel();
  return lookup_along(input, axis, shape,
                      with_trailing_axes(flatten(index), input.rank() - 1 - axis), allow_negative);
}

// For gather and scatter: an index for each element.
Lookup elements_lookup(const Tensor& input, int64_t dim, const Tensor& index) {
  const int axis = wrap_dim(dim, input.rank());
  // An empty index picks nothing, whatever its shape.
  if (index.numel() == 0) {
    check_same_device(input, index);
    Lookup nothing(index.shape());
    nothing.index_by(to_dtype(index, DType::kInt64), input, axis, false);
    return nothing;
  }
  OF_CHECK(std::max(index.rank(), 1) == std::max(input.rank(), 1), "the index ", index.shape(),
           " must have as many dimensions as the input ", input.shape());
  for (int other = 0; other < input.rank(); ++other) {
    OF_CHECK(other == axis || index.shape()[other] <= input.shape()[other], "the index ",
             index.shape(), " is larger than the input ", input.shape(), " at dimension ", other);
  }
  return lookup_along(input, axis, index.shape(), index, false);
}

Tensor as_values(const Tensor& target, const Arg& value) {
  return value.is_tensor() ? value.tensor : full_on(target, {}, value.scalar);
}

Tensor write_slices(const Tensor& target, int64_t dim, const Tensor& index, const Tensor& source,
                    bool accumulate) {
  const Lookup lookup = slices_lookup(target, dim, index, false);
  OF_CHECK(
      source.shape() == lookup.shape() || (source.rank() == 0 && lookup.shape().product() == 1),
      "expected a source of shape ", lookup.shape(), ", but it has shape ", source.shape());
  return lookup.write(target, source, accumulate);
}

Tensor index_add_(const Tensor& target, int64_t dim, const Tensor& index, const Tensor& source,
                  Scalar alpha) {
  check_same_dtype_and_device(target, source);
  if (!is_floating(source.dtype())) alpha = checked_cast(alpha, source.dtype());
  if (source.dtype() == DType::kBool) alpha = alpha.to_bool();
  if (alpha.to_double() == 1) return write_slices(target, dim, index, source, true);
  const Tensor wide = is_16bit_float(source.dtype()) ? widened(source) : source;
  return write_slices(target, dim, index, wide * alpha, true);
}

Tensor index_copy_(const Tensor& target, int64_t dim, const Tensor& index, const Tensor& source) {
  return write_slices(target, dim, index, source, false);
}

Tensor index_fill_(const Tensor& target, int64_t dim, const Tensor& index, const Arg& value) {
  const Tensor values = to_dtype(as_values(target, value), target.dtype());
  OF_CHECK(values.rank() == 0, "the value must be 0-dimensional, but has shape ", values.shape());
  const Lookup lookup = slices_lookup(target, dim, index, true);
  if (!needs_grad(values)) return lookup.write(target, to_device(values, target.device()), false);
  // A slice that is named twice counts once in the value's gradient.
  const int axis = wrap_dim(dim, target.rank());
  Dims shape = Dims::filled(target.rank(), 1);
  if (target.rank() > 0) shape[axis] = target.shape()[axis];
  const Tensor named = pw::ne(index_fill_(zeros_on(target, shape), dim, index, 1), 0);
  return masked_fill_(target, named, to_device(values, target.device()));
}

Tensor overwrite_elements_(const Tensor& target, int64_t dim, const Tensor& index,
                           const Arg& source) {
  return scatter_(target, dim, index, source, false);
}

Tensor scatter_add_(const Tensor& target, int64_t dim, const Tensor& index, const Tensor& source) {
  return scatter_(target, dim, index, source, true);
}

// Also takes masks, each of which stands for as many axes as it has.
Tensor index_put_with_masks_(const Tensor& target, const TensorList& indices, const Tensor& values,
                             bool accumulate) {
  TensorList expanded;
  for (const Tensor& entry : indices) {
    const bool is_mask = entry.dtype() == DType::kBool || entry.dtype() == DType::kUInt8;
    const int axis = static_cast<int>(expanded.size());
    OF_CHECK_AS(kIndex,
                !is_mask || (axis + entry.rank() <= target.rank() &&
                             entry.shape() == target.shape().slice(axis, axis + entry.rank())),
                "the mask ", entry.shape(), " does not match the indexed tensor ", target.shape(),
                " at dimension ", axis);
    const TensorList axes = is_mask ? nonzero_by_axis(entry) : TensorList{entry};
    expanded.insert(expanded.end(), axes.begin(), axes.end());
  }
  // Through one mask, a single value acts as a number, and is converted.
  const bool is_fill = indices.size() == 1 && indices[0].dtype() == DType::kBool &&
                       values.numel() == 1 && !accumulate;
  return index_put_(target, expanded, is_fill ? to_dtype(values, target.dtype()) : values,
                    accumulate);
}

template <auto kInPlace, MemoryFormat kFormat>
struct OnCopy;

template <MemoryFormat kFormat, class... Rest, Tensor (*kInPlace)(const Tensor&, Rest...)>
struct OnCopy<kInPlace, kFormat> {
  static Tensor call(const Tensor& input, Rest... rest) {
    return kInPlace(clone(input, kFormat), rest...);
  }
};

Tensor take(const Tensor& input, const Tensor& positions) {
  // Flattening may copy the input, so a few positions are turned into coordinates instead.
  if (input.is_contiguous() || 8 * input.rank() * positions.numel() >= input.numel() ||
      positions.dtype() != DType::kInt64)
    return index(flatten(input), {positions});
  Tensor rest = checked_indices(positions, input.numel(), true);
  TensorList coordinates(input.rank());
  for (int axis = input.rank() - 1; axis >= 0; --axis) {
    coordinates[axis] = pw::remainder(rest, input.size(axis));
    rest = pw::floor_divide(rest, input.size(axis));
  }
  return index(input, coordinates);
}

Tensor masked_select(const Tensor& input, const Tensor& mask) {
  OF_CHECK(mask.dtype() == DType::kBool, "expected a bool mask, but its dtype is ", mask.dtype());
  check_same_device(input, mask);
  const Dims shape = broadcast_shapes(input.shape(), mask.shape());
  // A gradient needs the positions.
  if (input.device().type == DeviceType::kCuda && !needs_grad(input))
    return packed_on_gpu(expand(input, shape), expand(mask, shape));
  return index(flatten(expand(input, shape)), nonzero_by_axis(flatten(expand(mask, shape))));
}

Tensor one_hot(const Tensor& labels, int64_t classes) {
  OF_CHECK(labels.dtype() == DType::kInt64, "expected int64 labels, but their dtype is ",
           labels.dtype());
  if (classes == -1) {
    OF_CHECK(labels.numel() > 0, "the number of classes cannot be inferred from an empty tensor");
    classes = item(amax(labels)).to_int() + 1;
  }
  Dims shape = labels.shape();
  shape.push_back(classes);
  return scatter_(zeros_on(labels, shape), -1, unsqueeze(labels, -1), 1, false);
}

void split_index_select(SplitCall& call) {
  const int rank = call.first().rank();
  const unsigned chosen = call.dims("dim", rank);
  for (int dim = 0; dim < rank; ++dim) {
    if ((chosen >> dim & 1U) == 0) {
      call.offer(Sbp::split(dim), {{"input", Sbp::split(dim)}});
    } else {
      call.offer(Sbp::split(dim), {{"index", Sbp::split(0)}});
    }
  }
  call.offer(kPartialSum, {{"input", kPartialSum}});
}

// gather and scatter, along the dimensions in which all their tensors agree.
void split_by_element(SplitCall& call) {
  const Tensor& input = call.first();
  const unsigned chosen = call.dims("dim", input.rank());
  for (int dim = 0; dim < input.rank(); ++dim) {
    bool agree = (chosen >> dim & 1U) == 0;
    call.for_each_tensor([&](Operand /*operand*/, const Tensor& tensor) {
      agree = agree && tensor.rank() == input.rank() && tensor.shape()[dim] == input.shape()[dim];
    });
    const Sbp split = Sbp::split(dim);
    if (agree)
      call.offer(split, [&](Operand /*operand*/, const Tensor& /*tensor*/) { return split; });
  }
}

void split_one_hot(SplitCall& call) {
  for (int dim = 0; dim < call.first().rank(); ++dim)
    call.offer(Sbp::split(dim), {{"tensor", Sbp::split(dim)}});
}

// For gather and scatter, whose tensors all have one rank.
std::optional<Value> batch_by_element(BatchCall& call) {
  bool agree = !call.is_batched("value");
  call.sample.for_each_tensor([&](Operand /*operand*/, const Tensor& tensor) {
    agree = agree && tensor.rank() == call.rank();
  });
  if (!agree || !call.shift_dims(call.rank())) return std::nullopt;
  call.spread_all();
  return call.run();
}

// A batch of vectors of positions, laid along `dim` of a batch of the given shape.
Tensor positions_along(const Tensor& index, int dim, Dims shape) {
  Dims lined = Dims::filled(shape.size(), 1);
  lined[0] = shape[0];
  lined[dim] = shape[dim] = index.rank() == 1 ? 1 : index.size(1);
  return invoke("expand", {invoke("reshape", {invoke("long", {index}), lined}), shape});
}

std::optional<Value> batch_index_select(BatchCall& call) {
  if (!call.is_batched("index")) return batch_along_dim(call);
  const Tensor index = call.tensor("index");
  if (index.rank() > 2 || is_floating(index.dtype()) || !call.shift_dims(call.rank()))
    return std::nullopt;
  const Tensor input = call.spread("input");
  const auto dim = static_cast<int>(call.number("dim").to_int());
  return invoke("gather", {input, Scalar(dim), positions_along(index, dim, input.shape())});
}

// For index_add and its like.
std::optional<Value> batch_by_slice(BatchCall& call) {
  const Tensor source = call.sample.tensor("source");
  if (call.is_batched("index") || call.is_batched("value") ||
      (source.defined() && source.rank() != call.rank()) || !call.shift_dims(call.rank()))
    return std::nullopt;
  call.spread("input");
  if (source.defined()) call.spread("source");
  return call.run();
}

std::optional<Value> decompose_take(const OpCall& call) {
  if (call.tensor("index").dtype() != DType::kInt64) return std::nullopt;
  const Tensor picked = invoke(
      "index", {invoke("flatten", {call.first()}), Subscripts{invoke("flatten", {call["index"]})}});
  return invoke("view", {picked, call.tensor("index").shape()});
}

// A further index, in front of the others, picks the sample.
std::optional<Value> batch_index_put(BatchCall& call) {
  const auto& given = std::get<TensorList>(call.sample["indices"]);
  const Tensor values = call.sample.tensor("values");
  int index_rank = 0;
  int rest = call.rank();
  for (int i = 0; i < std::ssize(given); ++i) {
    const bool is_mask = given[i].dtype() == DType::kBool || given[i].dtype() == DType::kUInt8;
    if (is_mask && (given[i].rank() == 0 || call.is_batched(Operand{1, i}))) return std::nullopt;
    index_rank = std::max(index_rank, is_mask ? 1 : given[i].rank());
    rest -= is_mask ? given[i].rank() : 1;
  }
  if (given.empty() || rest < 0 || values.rank() > index_rank + rest ||
      values.dtype() != call.first().dtype() || values.device() != call.first().device())
    return std::nullopt;
  for (const Operand operand : call.batched) {
    if (operand.parameter == 0) continue;
    const int rank = operand.parameter == 1 ? index_rank : index_rank + rest;
    call.at(operand) = with_sample_rank(call.at(operand), rank);
  }
  call.spread("input");
  const Tensor samples = positions_up_to(call.size, call.first().device());
  auto& indices = std::get<TensorList>(call["indices"]);
  indices.insert(indices.begin(), view(samples, call.with_batch(Dims::filled(index_rank, 1))));
  return call.run();
}

std::optional<Value> decompose_masked_select(const OpCall& call) {
  const Tensor mask = call.tensor("mask");
  if (mask.dtype() != DType::kBool || mask.device() != call.first().device()) return std::nullopt;
  const Dims shape = broadcast_shapes(call.first().shape(), mask.shape());
  const auto flat = [&](const Tensor& tensor) {
    return invoke("flatten", {invoke("expand", {tensor, shape})});
  };
  return invoke("index", {flat(call.first()), Subscripts{flat(mask)}});
}

std::optional<Value> batch_one_hot(BatchCall& call) {
  return call.number("num_classes").to_int() < 0 ? std::nullopt : batch_leading<0>(call);
}

Tensor gather_with_option(const Tensor& input, int64_t dim, const Tensor& index, bool sparse_grad) {
  OF_CHECK_AS(kNotImplemented, !sparse_grad, "its gradient is always dense. Leave sparse_grad out");
  return gather(input, dim, index);
}

constexpr Forward kOfWritten = linear_in("input src source value values");
constexpr Rules kByElement{
    .split = split_by_element, .batch = batch_by_element, .forward = kOfWritten};
constexpr Rules kBySlice{.batch = batch_by_slice, .forward = kOfWritten};

#define OF_WRITER(name, parameters, function, format, doc, ...)                                \
  def(name parameters, kBoth, OnCopy<function, MemoryFormat::format>::call, doc, __VA_ARGS__), \
      def(name "_" parameters, kMethod, function, doc " In place.", __VA_ARGS__)

const OpTable table{
    def("index_select(input, dim, index)", kBoth, index_select,
        "The slices at the given positions along a dimension.",
        {.split = split_index_select, .batch = batch_index_select, .forward = linear_in("input")}),
    def("gather(input, dim, index, *, sparse_grad=False)", kBoth, gather_with_option,
        "Picks each element of the result along a dimension, by `index`.", kByElement),
    def("take(input, index)", kBoth, take, "Elements of the flattened tensor.",
        {.forward = linear_in("input"), .decompose = decompose_take}),
    def("masked_select(input, mask)", kBoth, masked_select,
        "The elements where the mask is true, as a vector.",
        {.forward = linear_in("input"), .decompose = decompose_masked_select}),
    def("flip(input, *dims)", kBoth, flip,
        "A copy with the order reversed along the given dimensions.", kRearranging),
    OF_WRITER("scatter", "(input, dim, index, src)", overwrite_elements_, kContiguous,
              "Writes each element of `src` to the position along a dimension that `index` gives.",
              kByElement),
    OF_WRITER("scatter", "(input, dim, index, value)", overwrite_elements_, kContiguous, "",
              kByElement),
    OF_WRITER("scatter_add", "(input, dim, index, src)", scatter_add_, kContiguous,
              "As scatter, but adds.",
              kByElement.with_autocast(AutocastPolicy::kNone, AutocastPolicy::kWidest)),
    OF_WRITER("index_add", "(input, dim, index, source, *, alpha=1)", index_add_, kContiguous,
              "Adds the slices of alpha * source at the given positions along a dimension.",
              kBySlice),
    OF_WRITER("index_copy", "(input, dim, index, source)", index_copy_, kContiguous,
              "Writes the slices of `source` to the given positions along a dimension.",
              kBySlice.with_autocast(AutocastPolicy::kWidest, AutocastPolicy::kNone)),
    OF_WRITER("index_fill", "(input, dim, index, value)", index_fill_, kPreserve,
              "Fills the slices at the given positions along a dimension.", kBySlice),
    OF_WRITER("index_put", "(input, indices, values, accumulate=False)", index_put_with_masks_,
              kPreserve,
              "Writes or adds `values` to the elements that a tuple of index tensors picks.",
              {.autocast = {.cuda = AutocastPolicy::kWidest},
               .batch = batch_index_put,
               .forward = kOfWritten}),
    def("one_hot(tensor, num_classes=-1)", kHidden, one_hot,
        "Adds a last dimension that is 1 at each label and 0 elsewhere.",
        {.split = split_one_hot, .batch = batch_one_hot}),
};

}  // namespace

Tensor index(const Tensor& input, const TensorList& indices) {
  return advanced_lookup(input, indices).read(input);
}

Tensor index_put_(const Tensor& target, const TensorList& indices, const Tensor& values,
                  bool accumulate) {
  const Tensor placed = values.rank() == 0 ? to_device(values, target.device()) : values;
  const Lookup lookup = advanced_lookup(target, indices);
  check_same_dtype_and_device(target, placed);
  return lookup.write(target, placed, accumulate);
}

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index) {
  return slices_lookup(input, dim, index, false).read(input);
}

Tensor gather(const Tensor& input, int64_t dim, const Tensor& index) {
  return elements_lookup(input, dim, index).read(input);
}

Tensor scatter_(const Tensor& target, int64_t dim, const Tensor& index, const Arg& source,
                bool accumulate) {
  Tensor values = as_values(target, source);
  if (index.numel() == 0) values = reshape(narrow(flatten(values), 0, 0, 0), index.shape());
  if (values.rank() > 0 && values.shape() != index.shape()) {
    OF_CHECK(values.rank() == std::max(index.rank(), 1), "the index ", index.shape(),
             " must have as many dimensions as the source ", values.shape());
    for (int axis = 0; axis < index.rank(); ++axis)
      values = narrow(values, axis, 0, index.shape()[axis]);
    if (index.rank() == 0) values = select(values, 0, 0);
  }
  const Lookup lookup = elements_lookup(target, dim, index);
  check_same_dtype_and_device(target, values);
  return lookup.write(target, values, accumulate);
}

Tensor flip(const Tensor& input, const Dims& dims) {
  const unsigned axes = axis_mask(dims, input.rank());
  if (axes == 0 || input.numel() <= 1) return clone(input);
  Tensor result = flipped(detach(input), axes);
  record_linear("FlipBackward", input, result,
                [dims](const Tensor& grad) { return flip(grad, dims); });
  return result;
}

}  // namespace oneflow::ops

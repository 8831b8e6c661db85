// Ops that pick elements by their order, and say where they were.

#include "oneflow/ops/sort.h"

#include <algorithm>

#include "oneflow/kernels/reduce.h"
#include "oneflow/ops/along_axis.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/storage_dtypes.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

// `picked` was taken from `input` along `axis`, which it may have dropped.
ValuesAndIndices recorded(const char* name, const Tensor& input, int axis,
                          ValuesAndIndices picked) {
  if (!needs_grad(input)) return picked;
  record(name, {input}, {picked.values}, {picked.indices},
         [axis, shape = input.shape()](Backward& step) {
           const auto with_axis = [&](const Tensor& tensor) {
             return tensor.rank() < shape.size() ? unsqueeze(tensor, axis) : tensor;
           };
           step.results[0] = scatter_(zeros_on(step.grad(), shape), axis, with_axis(step.saved(0)),
                                      with_axis(step.grad()), false);
         });
  return picked;
}

ValuesAndIndices blank_pair(const Tensor& like, const Dims& shape) {
  return {blank(shape, like.dtype(), like.device()), blank(shape, DType::kInt64, like.device())};
}

ValuesAndIndices in_dtype(const ValuesAndIndices& picked, DType dtype) {
  return {from_ordered_values(picked.values, dtype), picked.indices};
}

// The first `count` places of a stable sort, with these strides.
ValuesAndIndices first_in_order(const Tensor& input, int axis, int64_t count, bool descending,
                                const Dims& strides) {
  if (is_storage_dtype(input.dtype())) [[unlikely]] {
    return in_dtype(first_in_order(ordered_values(input), axis, count, descending, strides),
                    input.dtype());
  }
  const int last = wrap_dim(-1, input.rank());
  Tensor rows = contiguous(transpose(detach(input), axis, last));
  Dims shape = rows.shape();
  if (!shape.empty()) shape.back() = count;
  ValuesAndIndices result = blank_pair(rows, shape);
  dispatch(input.device(), kernels::kSort, kernels::SortAttrs{descending},
           {around_axis(writes(result.values), last), around_axis(writes(result.indices), last),
            around_axis(reads(rows), last)});
  // Each copy is dropped before the next is made.
  rows = {};
  for (Tensor* tensor : {&result.values, &result.indices}) {
    *tensor = detach(transpose(*tensor, axis, last));
    if (tensor->strides() != strides) *tensor = clone_with_strides(*tensor, strides);
  }
  return result;
}

// A GPU sorts a long vector in half the time and memory if it leaves the indices out.
Tensor sorted_values(const Tensor& vector) {
  constexpr int64_t kLong = int64_t{1} << 18;
  if (vector.device().type != DeviceType::kCuda || vector.rank() != 1 || vector.numel() < kLong ||
      is_storage_dtype(vector.dtype())) {
    return sort(detach(vector), -1, false).values;
  }
  Tensor values = blank(vector.shape(), vector.dtype(), vector.device());
  dispatch(vector.device(), kernels::kSort, kernels::SortAttrs{},
           {around_axis(writes(values), 0), {}, around_axis(reads(contiguous(detach(vector))), 0)});
  return values;
}

// max and min.
template <bool kLargest>
struct Extreme {
  static Tensor of_all(const Tensor& input) { return kLargest ? amax(input) : amin(input); }
  static Tensor of_two(const Tensor& a, const Tensor& b) {
    return kLargest ? pw::maximum(a, b) : pw::minimum(a, b);
  }

  static ValuesAndIndices along(const Tensor& input, int64_t dim, bool keepdim) {
    const int axis = wrap_dim(dim, input.rank());
    Dims kept = input.shape();
    Dims shape = kept;
    if (input.rank() > 0) {
      OF_CHECK_AS(kIndex, kept[axis] > 0, "cannot reduce a dimension of size 0: the shape is ",
                  input.shape());
      kept[axis] = 1;
      shape.erase(axis);
    }
    const char* name = kLargest ? "MaxBackward" : "MinBackward";
    if (is_storage_dtype(input.dtype())) [[unlikely]] {
      return recorded(name, input, axis,
                      in_dtype(along(ordered_values(input), axis, keepdim), input.dtype()));
    }
    if (!input.is_contiguous() && input.is_dense())
      return recorded(name, input, axis, in_memory_order(input, axis, keepdim ? kept : shape));
    const ValuesAndIndices result = blank_pair(input, keepdim ? kept : shape);
    const auto output = [&](const Tensor& tensor) {
      vm::Operand entry = writes(tensor);
      entry.shape = kept;
      return around_axis(entry, axis);
    };
    const Tensor source = contiguous(detach(input));
    dispatch(input.device(), kernels::kArgReduce, kernels::ArgReduceAttrs{kLargest},
             {output(result.values), output(result.indices), around_axis(reads(source), axis)});
    return recorded(name, input, axis, result);
  }

  // Reorders the results, which are smaller than the input.
  static ValuesAndIndices in_memory_order(const Tensor& input, int axis, const Dims& shape) {
    Dims order;
    for (int other = 0; other < input.rank(); ++other) order.push_back(other);
    Dims back = order;
    std::ranges::stable_sort(order, std::greater(), [&](int64_t other) {
      return input.strides()[static_cast<int>(other)];
    });
    for (int place = 0; place < input.rank(); ++place) back[static_cast<int>(order[place])] = place;
    ValuesAndIndices result = along(contiguous(permute(detach(input), order)), back[axis], true);
    for (Tensor* tensor : {&result.values, &result.indices})
      *tensor = detach(view(contiguous(permute(*tensor, back)), shape));
    return result;
  }

  // Flattening would copy a permuted input, so the best of its rows is looked for instead.
  static Tensor flat_position(const Tensor& input) {
    constexpr int64_t kLongRow = 16;
    if (input.is_contiguous() || !input.is_dense() || input.size(-1) < kLongRow)
      return along(flatten(input), 0, false).indices;
    const ValuesAndIndices rows = along(input, -1, false);
    const Tensor row = flat_position(rows.values);
    return row * input.size(-1) + index(flatten(rows.indices), {row});
  }

  static Tensor position(const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
    OF_CHECK(input.dtype() != DType::kBool, "bool tensors are not supported. Convert with .int()");
    if (dim) return along(detach(input), *dim, keepdim).indices;
    const Tensor flat = flat_position(detach(input));
    return keepdim ? view(flat, Dims::filled(input.rank(), 1)) : flat;
  }
};

// max(input) is amax(input).
std::optional<Value> decompose_extreme(const OpCall& call) {
  return invoke("a" + call.op.family, {call.first()});
}

constexpr Rules kOfAll{.split = split_other_dims, .decompose = decompose_extreme};

#define OF_EXTREME(name, largest, which)                                                       \
  def(name "(input)", kBoth, Extreme<largest>::of_all,                                         \
      "The " which " element; or the " which                                                   \
      " along a dimension, with their indices; or the " which " of each pair.",                \
      kOfAll),                                                                                 \
      def(name "(input, other)", kBoth, Extreme<largest>::of_two, "", kPointwise),             \
      def(name "(input, dim, keepdim=False)", kBoth, Extreme<largest>::along, "", kReduction), \
      def("arg" name "(input, dim=None, keepdim=False)", kBoth, Extreme<largest>::position,    \
          "The index of the first " which                                                      \
          " element along a dimension, or in the flattened tensor.",                           \
          kReduction)

const OpTable table{
    OF_EXTREME("max", true, "largest"),
    OF_EXTREME("min", false, "smallest"),
    def(
        "sort(input, dim=-1, descending=False, *, stable=False)", kBoth,
        [](const Tensor& input, int64_t dim, bool descending, bool /*stable*/) {
          return sort(input, dim, descending);
        },
        "Sorts along a dimension. Equal elements always keep their order.", kReduction),
    def("_sorted_values(input)", kHidden, sorted_values, "`sort().values`, without a gradient."),
    def(
        "argsort(input, dim=-1, descending=False, *, stable=False)", kBoth,
        [](const Tensor& input, int64_t dim, bool descending, bool /*stable*/) {
          return sort(detach(input), dim, descending).indices;
        },
        "The indices that sort along a dimension.", kReduction),
    def(
        "topk(input, k, dim=-1, largest=True, sorted=True)", kBoth,
        [](const Tensor& input, int64_t count, int64_t dim, bool largest, bool /*sorted*/) {
          return topk(input, count, dim, largest);
        },
        "The k largest or smallest elements along a dimension, always in order.", kReduction),
};

}  // namespace

ValuesAndIndices sort(const Tensor& input, int64_t dim, bool descending) {
  const int axis = wrap_dim(dim, input.rank());
  const int64_t length = input.rank() == 0 ? 1 : input.shape()[axis];
  const Dims strides = dense_strides_like(input.shape(), input.strides());
  return recorded("SortBackward", input, axis,
                  first_in_order(input, axis, length, descending, strides));
}

ValuesAndIndices topk(const Tensor& input, int64_t count, int64_t dim, bool largest) {
  const int axis = wrap_dim(dim, input.rank());
  const int64_t length = input.rank() == 0 ? 1 : input.shape()[axis];
  OF_CHECK(count >= 0 && count <= length, "k is ", count, ", but the dimension has size ", length);
  if (input.rank() == 0) return sort(input, dim, largest);
  Dims shape = input.shape();
  shape[axis] = count;
  return recorded("TopkBackward", input, axis,
                  first_in_order(input, axis, count, largest, contiguous_strides(shape)));
}

}  // namespace oneflow::ops

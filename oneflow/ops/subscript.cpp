#include "oneflow/ops/subscript.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "oneflow/ops/complex.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/transformed.h"

namespace oneflow::ops {
namespace {

bool is_mask(const Tensor& tensor) {
  return tensor.dtype() == DType::kBool || tensor.dtype() == DType::kUInt8;
}

// The view that the integers and slices leave, and the tensors that are still to index it.
struct Selection {
  Tensor view;
  struct Entry {
    int axis;
    Tensor tensor;
  };
  std::vector<Entry> entries;

  // A lone mask then makes one list of positions, and not one for each of its axes.
  void flatten_mask() {
    auto& [axis, mask] = entries[0];
    if (entries.size() > 1 || !is_mask(mask) || mask.rank() < 2 || !view.is_contiguous()) return;
    view = flatten(view, axis, axis + mask.rank() - 1);
    mask = flatten(mask);
  }

  TensorList indices() const {
    TensorList list(view.rank());
    for (const auto& [axis, tensor] : entries) {
      const TensorList axes = is_mask(tensor) ? nonzero_by_axis(tensor) : TensorList{tensor};
      std::copy(axes.begin(), axes.end(), list.begin() + axis);
    }
    return list;
  }
};

int axes_consumed(const Subscript& subscript) {
  if (const Tensor* tensor = std::get_if<Tensor>(&subscript))
    return is_mask(*tensor) ? tensor->rank() : 1;
  return std::holds_alternative<int64_t>(subscript) || std::holds_alternative<Slice>(subscript) ? 1
                                                                                                : 0;
}

// Returns how many axes of the view it has dealt with.
int apply_tensor(Selection& selection, int axis, Tensor tensor) {
  Tensor& current = selection.view;
  if (!is_mask(tensor)) {
    OF_CHECK_AS(kIndex, !is_differentiable(tensor.dtype()),
                "tensors used as indices must be integers or bools, not ", tensor.dtype());
    if (tensor.rank() == 0) {
      current = select(current, axis, item(tensor).to_int());
      return 0;
    }
    selection.entries.push_back({axis, to_dtype(tensor, DType::kInt64)});
    return 1;
  }
  if (tensor.rank() == 0) {
    current = unsqueeze(current, axis);
    tensor = unsqueeze(tensor, 0);
  }
  OF_CHECK_AS(kIndex, tensor.shape() == current.shape().slice(axis, axis + tensor.rank()),
              "the mask ", tensor.shape(), " does not match the indexed tensor ", current.shape(),
              " at dimension ", axis);
  selection.entries.push_back({axis, tensor});
  return tensor.rank();
}

Selection make_selection(const Tensor& input, const Subscripts& subscripts) {
  int unnamed = input.rank();
  for (const Subscript& subscript : subscripts) unnamed -= axes_consumed(subscript);
  OF_CHECK_AS(kIndex, unnamed >= 0, "too many indices for a tensor of ", input.rank(),
              " dimensions");

  Selection selection{input, {}};
  Tensor& current = selection.view;
  int axis = 0;
  for (const Subscript& subscript : subscripts) {
    if (const auto* position = std::get_if<int64_t>(&subscript)) {
      current = select(current, axis, *position);
    } else if (const auto* range = std::get_if<Slice>(&subscript)) {
      const bool whole =
          range->start == 0 && range->step == 1 && range->stop >= current.shape()[axis];
      if (!whole) current = slice(current, axis, range->start, range->stop, range->step);
      ++axis;
    } else if (std::holds_alternative<NewAxis>(subscript)) {
      current = unsqueeze(current, axis++);
    } else if (std::holds_alternative<Ellipsis>(subscript)) {
      axis += std::exchange(unnamed, 0);
    } else {
      axis += apply_tensor(selection, axis, std::get<Tensor>(subscript));
    }
  }
  return selection;
}

// As in NumPy, a value may have more dimensions than its destination if they lead and have size 1.
Tensor without_leading_ones(Tensor value) {
  while (value.rank() > 0 && value.shape()[0] == 1) value = squeeze(value, Dims{0});
  return value;
}

// A dimension that is taken whole keeps its split, and so does a single tensor of indices.
void split_index(SplitCall& call) {
  const Tensor& input = call.first();
  const auto& subscripts = std::get<Subscripts>(call["key"]);
  TensorList tensors;
  call.for_each_tensor([&](Operand operand, const Tensor& tensor) {
    if (operand.parameter == 1) tensors.push_back(tensor);
  });
  call.offer(kPartialSum, {{"input", kPartialSum}});
  if (tensors.size() > 1) return;
  int unnamed = input.rank();
  for (const Subscript& subscript : subscripts) {
    const bool names_one =
        !std::holds_alternative<NewAxis>(subscript) && !std::holds_alternative<Ellipsis>(subscript);
    unnamed -= names_one ? 1 : 0;
  }
  int from = 0;
  int to = 0;
  const auto keep = [&](int count) {
    for (; count > 0; --count) call.offer(Sbp::split(to++), {{"input", Sbp::split(from++)}});
  };
  for (const Subscript& subscript : subscripts) {
    const auto* range = std::get_if<Slice>(&subscript);
    if (range != nullptr && range->start == 0 && range->step == 1 &&
        range->stop >= input.shape()[from]) {
      keep(1);
    } else if (std::holds_alternative<Ellipsis>(subscript)) {
      keep(std::exchange(unnamed, 0));
    } else if (std::holds_alternative<Tensor>(subscript)) {
      for (int dim = 0; dim < tensors[0].rank(); ++dim)
        call.offer(Sbp::split(to++), {{"key", Sbp::split(dim)}});
      ++from;
    } else {
      from += std::holds_alternative<NewAxis>(subscript) ? 0 : 1;
      to += std::holds_alternative<int64_t>(subscript) ? 0 : 1;
    }
  }
  keep(unnamed);
}

// What a key picks from each sample, as a view of the batch whose axes that tensors index come
// first, and a key of those tensors.
struct BatchSelection {
  // False for a key that it cannot take.
  bool prepare(const BatchCall& call);
  // Moves the dimensions of the indices between the front and where a sample has them.
  Tensor reordered(const Tensor& tensor, bool to_front) const {
    if (place == 0) return tensor;
    Dims front;
    Dims own;
    for (int dim = 1; dim <= index_rank; ++dim) {
      front.push_back(dim);
      own.push_back(dim + place);
    }
    return invoke("movedim", {tensor, to_front ? own : front, to_front ? front : own});
  }

  Tensor view;
  Subscripts key;
  int index_rank = 0;  // of a sample's indices, broadcast together
  int place = 0;       // of their dimensions in a sample's result
  int rank = 0;        // of a sample's result
};

bool BatchSelection::prepare(const BatchCall& call) {
  constexpr Slice kWhole{0, std::numeric_limits<int64_t>::max(), 1};
  const auto& given = std::get<Subscripts>(call.sample["key"]);
  int unnamed = call.rank();
  for (const Subscript& subscript : given) unnamed -= axes_consumed(subscript);
  if (unnamed < 0 || physical(call.first())->global != nullptr) return false;

  const int lead = call.is_batched("input") ? 1 : 0;
  Subscripts basic(lead, kWhole);
  std::vector<Operand> indices;
  Dims axes;
  int axis = 0;
  int dropped = 0;  // axes that a sample loses to an index without dimensions
  int next = -1;    // where an index would be adjacent to the last
  for (int i = 0; i < std::ssize(given); ++i) {
    const Operand operand{1, i};
    const auto* tensor = std::get_if<Tensor>(&given[i]);
    if (tensor != nullptr && is_mask(*tensor) && (call.is_batched(operand) || tensor->rank() == 0))
      return false;
    if (tensor == nullptr || (tensor->rank() == 0 && !call.is_batched(operand))) {
      basic.push_back(given[i]);
      if (std::holds_alternative<Ellipsis>(given[i])) {
        axis += std::exchange(unnamed, 0);
      } else if (tensor == nullptr && !std::holds_alternative<int64_t>(given[i])) {
        ++axis;
      }
      continue;
    }
    const int consumed = axes_consumed(given[i]);
    if (tensor->rank() == 0) {
      ++dropped;
    } else {
      if (next != axis - dropped) place = next < 0 ? axis - dropped : 0;
      next = axis - dropped + consumed;
      index_rank = std::max(index_rank, is_mask(*tensor) ? 1 : tensor->rank());
    }
    indices.push_back(operand);
    for (int k = 0; k < consumed; ++k) {
      basic.emplace_back(kWhole);
      axes.push_back(lead + axis++);
    }
  }

  view = invoke("index", {call.first(), basic});
  rank = view.rank() - lead - axes.size() + index_rank;
  if (indices.empty()) return true;
  Dims front = axes;
  std::iota(front.begin(), front.end(), lead);
  view = invoke("movedim", {view, axes, front});
  if (lead == 1 && call.is_batched("key")) {
    const Tensor samples =
        invoke("arange", {Scalar(0), Scalar(call.size), Scalar(1), Value(), view.device()});
    key.emplace_back(with_sample_rank(samples, index_rank));
  } else if (lead == 1) {
    key.emplace_back(kWhole);
  }
  for (const Operand operand : indices) {
    const Tensor& tensor = call.at(operand);
    key.emplace_back(call.is_batched(operand) ? with_sample_rank(tensor, index_rank) : tensor);
  }
  return true;
}

std::optional<Value> batch_index(BatchCall& call) {
  BatchSelection selection;
  if (!selection.prepare(call)) return std::nullopt;
  if (selection.key.empty()) return selection.view;
  return selection.reordered(invoke("index", {selection.view, selection.key}), false);
}

std::optional<Value> batch_set_item(BatchCall& call) {
  const Tensor given = call.sample.tensor("value");
  const bool is_number = !given.defined() || (given.rank() == 0 && !call.is_batched("value"));
  const auto& key = std::get<Subscripts>(call.sample["key"]);
  const Tensor* mask = key.size() == 1 ? std::get_if<Tensor>(&key[0]) : nullptr;
  if (mask != nullptr && mask->dtype() == DType::kBool && is_number && call.is_batched("key") &&
      mask->rank() <= call.rank() &&
      mask->shape() == call.sample.first().shape().slice(0, mask->rank()) &&
      !is_16bit_float(call.first().dtype())) {
    Dims shape = call.with_batch(mask->shape());
    shape.append(Dims::filled(call.rank() - mask->rank(), 1));
    return invoke("masked_fill_",
                  {call.first(), invoke("view", {call.at({1, 0}), shape}), call["value"]});
  }
  BatchSelection selection;
  if (!selection.prepare(call) || (!is_number && given.rank() > selection.rank))
    return std::nullopt;
  if (!is_number) {
    Tensor value = with_sample_rank(call.spread("value"), selection.rank);
    if (given.rank() == 0) value = invoke("to", {value, call.first().dtype()});
    call["value"] = selection.reordered(value, true);
  }
  invoke("set_item_", {selection.view, selection.key, call["value"]});
  return call.first();
}

// Python reaches these through the slots of Tensor.
const OpTable table{
    def("index(input, key)", 0, get_item, "",
        {.split = split_index, .batch = batch_index, .forward = linear_in("input"), .views = true}),
    def("set_item_(input, key, value)", 0,
        [](const Tensor& target, const Subscripts& key, const Arg& value) {
          set_item(target, key, value);
          return target;
        },
        "", {.batch = batch_set_item, .forward = linear_in("input value")}),
};

}  // namespace

Tensor get_item(const Tensor& input, const Subscripts& subscripts) {
  Selection selection = make_selection(input, subscripts);
  if (selection.entries.empty())
    return selection.view.is_same(input) ? view(input, input.shape()) : selection.view;
  if (!is_complex(input.dtype())) {
    selection.flatten_mask();
    return index(selection.view, selection.indices());
  }
  return from_pairs(index(view_as_real(selection.view), selection.indices()));
}

void set_item(const Tensor& target, const Subscripts& subscripts, const Arg& given) {
  // A number that is too large for 16 bits is assigned as infinity: `scores[mask] = -1e9`.
  const Arg value = !given.is_tensor() && is_16bit_float(target.dtype())
                        ? Arg(given.scalar.rounded_to(target.dtype()))
                        : given;
  const Selection selection = make_selection(target, subscripts);
  const Tensor& part = selection.view;
  if (selection.entries.empty()) {
    if (!value.is_tensor()) {
      fill_(part, value);
    } else {
      copy_(part,
            value.tensor.rank() > part.rank() ? without_leading_ones(value.tensor) : value.tensor);
    }
    return;
  }
  if (is_complex(part.dtype())) {
    const Tensor values =
        value.is_tensor() ? without_leading_ones(value.tensor) : full_on(part, {}, value.scalar);
    const Tensor placed =
        values.rank() == 0 ? to_device(to_dtype(values, part.dtype()), part.device()) : values;
    check_same_dtype_and_device(part, placed);
    index_put_(view_as_real(part), selection.indices(), view_as_real(placed), false);
    return;
  }
  // One mask and one number need no list of positions, and so no wait for its length.
  const auto& [axis, first] = selection.entries[0];
  if (selection.entries.size() == 1 && first.dtype() == DType::kBool && !value.is_tensor()) {
    Dims shape = first.shape();
    shape.append(Dims::filled(part.rank() - axis - first.rank(), 1));
    masked_fill_(part, to_device(view(first, shape), part.device()), value);
    return;
  }
  const Tensor values =
      value.is_tensor() ? without_leading_ones(value.tensor) : full_on(part, {}, value.scalar);
  index_put_(part, selection.indices(),
             values.rank() == 0 ? to_dtype(values, part.dtype()) : values, false);
}

}  // namespace oneflow::ops

#include "oneflow/ops/join.h"

#include <algorithm>

#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

constexpr int64_t kMaxPieces = int64_t{1} << 24;

// cat accepts an empty vector beside tensors of any shape.
bool is_placeholder(const Tensor& tensor) { return tensor.rank() == 1 && tensor.numel() == 0; }

// The gradients of a node's outputs, with zeros for those that have none.
TensorList all_grads(const Backward& step) {
  TensorList grads = step.grads;
  for (size_t i = 0; i < grads.size(); ++i) {
    const Node::Output& output = step.node().outputs[i];
    if (!grads[i].defined()) grads[i] = full(output.shape, 0, output.dtype, output.device);
  }
  return grads;
}

// The pieces joined along an axis. If they already lie side by side in one tensor, as the gradients
// of attention's inputs may, that is the tensor.
Tensor rejoined(const TensorList& pieces, int axis) {
  const TensorData& first = pieces[0].data();
  if (grad_enabled() || pieces.size() < 2) return cat(pieces, axis);
  Dims shape = first.shape;
  Dims strides = first.strides;
  if (shape[axis] == 1) strides[axis] = pieces[1].data().offset - first.offset;
  shape[axis] = 0;
  for (const Tensor& piece : pieces) {
    if (!piece.shares_storage(pieces[0]) || piece.data().version != first.version ||
        piece.dtype() != first.dtype || !same_order(piece.shape(), piece.strides(), strides) ||
        piece.data().offset != first.offset + shape[axis] * strides[axis]) {
      return cat(pieces, axis);
    }
    shape[axis] += piece.shape()[axis];
  }
  return strides[axis] > 0 && shape.product() > 0 && is_dense(shape, strides)
             ? alias(pieces[0], shape, strides, first.offset)
             : cat(pieces, axis);
}

void check_piece_count(int64_t count) {
  OF_CHECK(count <= kMaxPieces, "cannot make ", count, " pieces: the limit is ", kMaxPieces);
}

int64_t length_to_split(const Tensor& input, int64_t dim) {
  OF_CHECK(input.rank() > 0, "a 0-dim tensor cannot be split");
  return input.size(dim);
}

TensorList split(const Tensor& input, int64_t size, int64_t dim) {
  const int64_t length = length_to_split(input, dim);
  OF_CHECK(size > 0 || (size == 0 && length == 0), "cannot split a dimension of size ", length,
           " into pieces of size ", size);
  if (length == 0) return split_with_sizes(input, {0}, dim);
  check_piece_count(length / size);
  IntList sizes(length / size, size);
  if (length % size != 0) sizes.push_back(length % size);
  return split_with_sizes(input, sizes, dim);
}

TensorList chunk(const Tensor& input, int64_t count, int64_t dim) {
  OF_CHECK(count > 0, "the number of chunks must be positive, but is ", count);
  const int64_t length = length_to_split(input, dim);
  if (length > 0) return split(input, (length - 1) / count + 1, dim);
  check_piece_count(count);
  return split_with_sizes(input, IntList(count, 0), dim);
}

TensorList with_rank_at_least(TensorList tensors, int rank) {
  for (Tensor& tensor : tensors) {
    while (tensor.rank() < rank) tensor = unsqueeze(tensor, 0);
  }
  return tensors;
}

Tensor hstack(const TensorList& tensors) {
  return cat(with_rank_at_least(tensors, 1), !tensors.empty() && tensors[0].rank() > 1 ? 1 : 0);
}

// Repeats along one axis: the whole of it, or else each position in turn.
Tensor repeat_along(const Tensor& input, int axis, int64_t count, bool whole) {
  OF_CHECK(count >= 0, "cannot repeat ", count, " times");
  const int added = whole ? axis : axis + 1;
  Dims repeated = input.shape();
  repeated.insert(added, count);
  return flatten(clone(expand(unsqueeze(input, added), repeated), MemoryFormat::kContiguous), axis,
                 axis + 1);
}

Tensor repeat(const Tensor& input, const Dims& counts) {
  OF_CHECK(counts.size() >= input.rank(), "the counts ", counts,
           " are fewer than the dimensions of the shape ", input.shape());
  Tensor result = with_rank_at_least({input}, counts.size())[0];
  // Counts of 0 come first, so that an empty result takes no memory on the way.
  for (int axis = 0; axis < counts.size(); ++axis) {
    if (counts[axis] == 0) result = repeat_along(result, axis, 0, true);
  }
  for (int axis = counts.size() - 1; axis >= 0; --axis) {
    if (counts[axis] != 0 && counts[axis] != 1)
      result = repeat_along(result, axis, counts[axis], true);
  }
  return result.shares_storage(input) ? clone(result, MemoryFormat::kContiguous) : result;
}

Tensor tile(const Tensor& input, const Dims& counts) {
  Dims padded = Dims::filled(input.rank() - counts.size(), 1);
  padded.append(counts);
  return repeat(input, padded);
}

Tensor repeat_interleave(const Tensor& input, const Arg& repeats, std::optional<int64_t> dim) {
  const Tensor source = dim ? input : flatten(input);
  const int64_t length = source.size(dim.value_or(0));
  const int axis = wrap_dim(dim.value_or(0), source.rank());
  const Tensor& counts = repeats.tensor;
  OF_CHECK_AS(kType, category(repeats.is_tensor() ? counts.dtype() : repeats.scalar.dtype()) == 1,
              "repeats must be integers");
  if (!repeats.is_tensor()) return repeat_along(source, axis, repeats.scalar.to_int(), false);
  if (counts.numel() == 1) return repeat_along(source, axis, item(counts).to_int(), false);

  OF_CHECK(counts.shape() == Dims{length}, "repeats has shape ", counts.shape(),
           ", but the dimension has size ", length);
  OF_CHECK(!item(any(pw::lt(counts, 0))).to_bool(), "repeats must not be negative");
  // Each run's end adds one to the source position of everything after it.
  const int64_t total = item(sum(counts)).to_int();
  const Tensor steps = full({total + 1}, 0, DType::kInt64, counts.device());
  index_put_(steps, {cumsum(counts, 0)}, full_on(steps, {}, 1), true);
  return index_select(source, axis, cumsum(narrow(steps, 0, 0, total), 0));
}

// Copies the blocks that the cuts from `axis` on make, each straight to its place.
void copy_rolled(const Tensor& to, const Tensor& from, const Dims& tails, int axis) {
  while (axis < tails.size() && tails[axis] == 0) ++axis;
  if (axis == tails.size()) return launch_pointwise(to, PointwiseOp::copy, to.dtype(), {from});
  const int64_t tail = tails[axis];
  const int64_t head = from.size(axis) - tail;
  copy_rolled(narrow(to, axis, tail, head), narrow(from, axis, 0, head), tails, axis + 1);
  copy_rolled(narrow(to, axis, 0, tail), narrow(from, axis, head, tail), tails, axis + 1);
}

// Along each axis, so many positions go from the end to the start.
Tensor rolled(const Tensor& input, Dims tails) {
  const Dims& shape = input.shape();
  Tensor result =
      blank(shape, strides_for(shape, input.memory_format()), input.dtype(), input.device());
  copy_rolled(detach(result), detach(input), tails, 0);
  for (int axis = 0; axis < tails.size(); ++axis) {
    if (tails[axis] != 0) tails[axis] = shape[axis] - tails[axis];
  }
  record_linear("RollBackward", input, result,
                [tails](const Tensor& grad) { return rolled(grad, tails); });
  return result;
}

Tensor roll(const Tensor& input, const Dims& shifts, const std::optional<Dims>& dims) {
  if (!dims || dims->empty()) {
    OF_CHECK(shifts.size() == 1, "without dims there must be one shift, but they are ", shifts);
    return reshape(roll(flatten(input), shifts, Dims{0}), input.shape());
  }
  OF_CHECK(shifts.size() == dims->size(), "the shifts ", shifts, " and dims ", *dims,
           " differ in length");
  Dims tails = Dims::filled(input.rank(), 0);
  for (int i = 0; i < shifts.size(); ++i) {
    const int64_t length = input.size((*dims)[i]);
    int64_t& tail = tails[wrap_dim((*dims)[i], input.rank())];
    if (length > 0) tail = (tail + shifts[i] % length + length) % length;
  }
  return rolled(input, tails);
}

template <bool kUpper>
Tensor triangle(const Tensor& input, int64_t offset) {
  OF_CHECK(input.rank() >= 2, "expected at least 2 dimensions, but the shape is ", input.shape());
  const int64_t shift = std::clamp(offset, -input.size(-2), input.size(-1));
  const Tensor edge =
      unsqueeze(progression(shift, 1, input.size(-2), DType::kInt64, input.device()), 1);
  const Tensor columns = positions_up_to(input.size(-1), input.device());
  return masked_fill_(clone(input, MemoryFormat::kContiguous),
                      kUpper ? pw::lt(columns, edge) : pw::gt(columns, edge), false);
}

template <bool kUpper>
Tensor triangle_(const Tensor& target, int64_t offset) {
  return copy_(target, triangle<kUpper>(target, offset));
}

Tensor diag(const Tensor& input, int64_t offset) {
  if (input.rank() == 2) return clone(diagonal(input, offset, 0, 1));
  OF_CHECK(input.rank() == 1, "expected a vector or a matrix, but the shape is ", input.shape());
  const int64_t size = input.numel() + std::abs(offset);
  Tensor result = zeros_on(input, {size, size});
  copy_(diagonal(result, offset, 0, 1), input);
  return result;
}

TensorList meshgrid(const TensorList& vectors, const std::optional<std::string>& indexing) {
  OF_CHECK(!indexing || indexing == "ij" || indexing == "xy", "indexing must be 'ij' or 'xy'");
  OF_CHECK(!vectors.empty(), "expected at least one tensor");
  Dims shape;
  for (const Tensor& vector : vectors) {
    OF_CHECK(vector.rank() <= 1, "expected vectors, but one has shape ", vector.shape());
    check_same_dtype_and_device(vectors[0], vector);
    shape.push_back(vector.numel());
  }
  TensorList grids;
  for (int axis = 0; axis < shape.size(); ++axis) {
    Dims line = Dims::filled(shape.size(), 1);
    line[axis] = shape[axis];
    const Tensor grid = expand(view(vectors[axis], line), shape);
    grids.push_back(indexing == "xy" && shape.size() > 1 ? transpose(grid, 0, 1) : grid);
  }
  return grids;
}

const OpTable table{
    def("cat|concat|concatenate(tensors, dim=0)", kFunction, cat,
        "Joins tensors along an existing dimension."),
    def("stack(tensors, dim=0)", kFunction, stack,
        "Joins tensors of one shape along a new dimension."),
    def("hstack(tensors)", kFunction, hstack, "Joins tensors side by side."),
    def(
        "vstack(tensors)", kFunction,
        [](const TensorList& tensors) { return cat(with_rank_at_least(tensors, 2), 0); },
        "Joins tensors one below the other."),
    def("split(input, split_size_or_sections, dim=0)", kBoth, split,
        "Views of consecutive pieces along a dimension, of one size or of the listed sizes."),
    def("split(input, split_size_or_sections, dim=0)", kBoth, split_with_sizes, ""),
    def("split(input, split_size, dim=0)", kMethod, split, ""),
    def("split(input, split_size, dim=0)", kMethod, split_with_sizes, ""),
    def("chunk(input, chunks, dim=0)", kBoth, chunk,
        "Views of at most `chunks` equal pieces; the last may be shorter."),
    def("unbind(input, dim=0)", kBoth, unbind, "Views of every position along a dimension."),
    def("repeat(input, *repeats)", kMethod, repeat,
        "Copies of the whole tensor, laid side by side along each dimension."),
    def("tile(input, *dims)", kBoth, tile, "As repeat, with ones put in front of too few counts."),
    def("repeat_interleave(input, repeats, dim=None)", kBoth, repeat_interleave,
        "Repeats each position along a dimension."),
    def("roll(input, shifts, dims=None)", kBoth, roll,
        "Shifts along dimensions; what falls off one end enters at the other."),
    def("tril(input, diagonal=0)", kBoth, triangle<false>, "Zeroes each matrix above a diagonal."),
    def("triu(input, diagonal=0)", kBoth, triangle<true>, "Zeroes each matrix below a diagonal."),
    def("tril_(input, diagonal=0)", kMethod, triangle_<false>,
        "Zeroes each matrix above a diagonal, in place."),
    def("triu_(input, diagonal=0)", kMethod, triangle_<true>,
        "Zeroes each matrix below a diagonal, in place."),
    def("diag(input, diagonal=0)", kBoth, diag,
        "A matrix with a vector on a diagonal, or a copy of a matrix's diagonal."),
    def("meshgrid(*tensors, indexing=None)", kFunction, meshgrid,
        "The coordinates of the grid that vectors span."),
};

}  // namespace

Tensor cat(const TensorList& tensors, int64_t dim) {
  OF_CHECK_AS(kValue, !tensors.empty(), "expected at least one tensor");
  const auto found = std::find_if_not(tensors.begin(), tensors.end(), is_placeholder);
  const Tensor& first = found != tensors.end() ? *found : tensors[0];
  const int axis = wrap_dim(dim, first.rank());

  Dims shape = first.shape();
  shape[axis] = 0;
  const Dims cross_section = shape;
  DType dtype = first.dtype();
  MemoryFormat format = first.memory_format();
  IntList sizes;
  for (const Tensor& tensor : tensors) {
    OF_CHECK(tensor.rank() > 0, "the 0-dim tensor at position ", sizes.size(),
             " cannot be joined. Use stack()");
    check_same_device(first, tensor);
    dtype = promote(dtype, tensor.dtype());
    Dims section = tensor.shape();
    sizes.push_back(std::exchange(section[axis], 0));
    if (is_placeholder(tensor)) continue;
    OF_CHECK(section == cross_section, "sizes must match except in dimension ", axis,
             ", but tensor ", sizes.size() - 1, " has shape ", tensor.shape(),
             " and an earlier one ", first.shape());
    if (tensor.memory_format() != format) format = MemoryFormat::kContiguous;
    shape[axis] += sizes.back();
    check_shape(shape);
  }

  Tensor result = blank(shape, strides_for(shape, format), dtype, first.device());
  int64_t offset = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].numel() == 0) continue;
    launch_pointwise(alias(result, tensors[i].shape(), result.strides(), offset), PointwiseOp::copy,
                     dtype, {tensors[i]});
    offset += sizes[i] * result.strides()[axis];
  }
  if (any_needs_grad(tensors)) {
    record("CatBackward", tensors, {result}, {}, [sizes, axis](Backward& step) {
      step.results = split_with_sizes(step.grad(), sizes, axis);
      for (size_t i = 0; i < sizes.size(); ++i) {
        const Edge& edge = step.node().inputs[i];
        if (sizes[i] == 0 && step.wants(i))
          step.results[i] = zeros_on(step.grad(), edge.node->outputs[edge.slot].shape);
      }
    });
  }
  return result;
}

Tensor stack(const TensorList& tensors, int64_t dim) {
  OF_CHECK(!tensors.empty(), "expected at least one tensor");
  TensorList layers;
  for (const Tensor& tensor : tensors) {
    OF_CHECK(tensor.shape() == tensors[0].shape(),
             "expected tensors of one shape, but tensor 0 is ", tensors[0].shape(), " and tensor ",
             layers.size(), " is ", tensor.shape());
    layers.push_back(unsqueeze(tensor, dim));
  }
  return cat(layers, dim);
}

TensorList split_with_sizes(const Tensor& input, const IntList& sizes, int64_t dim) {
  const int64_t length = length_to_split(input, dim);
  const int axis = wrap_dim(dim, input.rank());
  TensorList pieces;
  Dims shape = input.shape();
  int64_t start = 0;
  for (int64_t size : sizes) {
    OF_CHECK(size >= 0 && size <= length - start, "the sizes must be non-negative and add up to ",
             length);
    shape[axis] = size;
    pieces.push_back(make_view(input, shape, input.strides(),
                               input.data().offset + start * input.strides()[axis]));
    start += size;
  }
  OF_CHECK(start == length, "the sizes add up to ", start, ", but the dimension has size ", length);
  if (needs_grad(input)) {
    record("SplitBackward", {input}, pieces, {},
           [axis](Backward& step) { step.results[0] = rejoined(all_grads(step), axis); });
  }
  return pieces;
}

TensorList unbind(const Tensor& input, int64_t dim) {
  const int64_t count = input.size(dim);
  const int axis = wrap_dim(dim, input.rank());
  check_piece_count(count);
  Dims shape = input.shape();
  Dims strides = input.strides();
  shape.erase(axis);
  strides.erase(axis);
  TensorList layers;
  for (int64_t i = 0; i < count; ++i) {
    layers.push_back(
        make_view(input, shape, strides, input.data().offset + i * input.strides()[axis]));
  }
  if (needs_grad(input)) {
    record("UnbindBackward", {input}, layers, {}, [axis](Backward& step) {
      TensorList grads = all_grads(step);
      for (Tensor& grad : grads) grad = unsqueeze(grad, axis);
      step.results[0] = rejoined(grads, axis);
    });
  }
  return layers;
}

}  // namespace oneflow::ops

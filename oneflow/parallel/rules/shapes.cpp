// Views, and ops that join, cut and rearrange. All are linear, and a split follows its dimension.

#include <numeric>

#include "oneflow/ops/copy.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/view.h"
#include "oneflow/parallel/global_op.h"
#include "oneflow/parallel/rules/rule.h"
#include "oneflow/parallel/views.h"

namespace oneflow::parallel {
namespace {

constexpr int kGone = -1;

void offer_for_all(Site& site, Sbp output, Sbp inputs) {
  site.offer(output, [&](Operand /*operand*/, const Tensor& /*tensor*/) { return inputs; });
}

// `place(dim)` is where a dimension of the input goes unchanged, or kGone.
template <class Place>
void follow_dims(Site& site, int rank, Place place, bool linear = true) {
  for (int dim = 0; dim < rank; ++dim) {
    if (const int to = place(dim); to != kGone)
      offer_for_all(site, Sbp::split(to), Sbp::split(dim));
  }
  if (linear) offer_for_all(site, kPartialSum, kPartialSum);
}

void follow_all_but(Site& site, int rank, unsigned touched, bool linear = true) {
  follow_dims(
      site, rank, [&](int dim) { return (touched >> dim & 1U) != 0 ? kGone : dim; }, linear);
}

// A dimension can become one that has as many elements before it, if their shards then end alike.
void list_reshape(Site& site) {
  const Dims& from = site.first().shape();
  const Dims& to = site.output();
  if (site.has("dtype")) {
    const bool keeps_last = from == to;
    return follow_all_but(site, from.size(), keeps_last ? 0 : 1U << (from.size() - 1), false);
  }
  for (int dim = 0; dim < from.size() && from.product() != 0; ++dim) {
    for (int target = 0; target < to.size(); ++target) {
      if (from.slice(0, dim).product() == to.slice(0, target).product())
        offer_for_all(site, Sbp::split(target), Sbp::split(dim));
    }
  }
  offer_for_all(site, kPartialSum, kPartialSum);
}

bool shards_end_alike(const Sharding& sharding) {
  const Description& input = sharding.inputs[0];
  const Description& output = sharding.outputs[0];
  if (input.dtype != output.dtype) return true;
  const auto range = [](const Description& tensor, int axis, int index) {
    const int dim = tensor.spread.sbp[axis].dim;
    const Region region = region_of(tensor.shape, tensor.spread, index);
    const int64_t inner = tensor.shape.slice(dim + 1, tensor.shape.size()).product();
    return std::pair(region.start[dim] * inner, region.shape[dim] * inner);
  };
  for (int axis = 0; axis < input.spread.sbp.size(); ++axis) {
    if (!input.spread.sbp[axis].is_split()) continue;
    for (int index = 0; index < input.spread.placement.size(); ++index) {
      if (range(input, axis, index) != range(output, axis, index)) return false;
    }
  }
  return true;
}

Value reshape_shard(const ShardCall& call) {
  return call.has("dtype") ? call.run() : ops::reshape(call.first(), call.output_shape());
}

// unsqueeze_ and its like give a tensor the geometry of one of its views.
std::optional<Value> change_geometry(const Call& call) {
  const Tensor& target = call.first();
  const bool tracked = ops::needs_grad(target);
  OF_CHECK(!tracked || !target->requires_grad,
           "a leaf Variable that requires grad is being used in an in-place operation");
  // The view must not have the target itself for a base.
  const Tensor before(target.data());
  before->global = target->global;
  before->grad_fn = target->grad_fn;
  before->output_slot = target->output_slot;
  const std::string& family = call.op.family;
  const Tensor changed = family == "t" ? invoke("t(", {before})
                         : family == "transpose"
                             ? invoke("transpose|", {before, call.values[1], call.values[2]})
                         : family == "squeeze" ? invoke("squeeze(", {before, call.values[1]})
                                               : invoke("unsqueeze(", {before, call.values[1]});
  target->data = changed.data();
  target->global = changed->global;
  if (tracked) {
    target->grad_fn = changed->grad_fn;
    target->output_slot = changed->output_slot;
  }
  return target;
}

std::optional<Value> take_shape_of_other(const Call& call) {
  const Value shape = call.tensor("other").shape();
  const std::string& family = call.op.family;
  if (!is_global(call.first())) return call.run();
  if (family == "view_as") return invoke("view(input, *size", {call.first(), shape});
  return invoke(family == "expand_as" ? "expand(" : "reshape(", {call.first(), shape});
}

// The op tells where the dimensions go, when it is run on strides that number them.
void list_permutation(Site& site) {
  const int rank = site.first().rank();
  Dims numbers = Dims::filled(rank, 0);
  std::iota(numbers.begin(), numbers.end(), 0);
  const CallCopy probe(site);
  probe.values[0] = alias(site.first(), site.first().shape(), numbers, 0);
  const Dims order = std::get<Tensor>(probe.run()).strides();
  follow_dims(site, rank, [&](int dim) {
    return static_cast<int>(std::find(order.begin(), order.end(), dim) - order.begin());
  });
}

// The input's dimensions are the output's last, and some have grown.
void list_growth(Site& site) {
  const Dims& shape = site.first().shape();
  const int lead = site.output().size() - shape.size();
  follow_dims(site, shape.size(), [&](int dim) {
    return shape[dim] == site.output()[lead + dim] ? lead + dim : kGone;
  });
}

Value expand_shard(const ShardCall& call) { return ops::expand(call.first(), call.output_shape()); }

void list_along_dim(Site& site) {
  const int rank = site.first().rank();
  follow_all_but(site, rank, site.dims(site.find("dims") >= 0 ? "dims" : "dim", rank));
}

void list_resampling(Site& site) {
  for (int dim = 0; dim < site.first().rank(); ++dim) {
    if (dim != site.number("dim").to_int())
      site.offer(Sbp::split(dim), {{"input", Sbp::split(dim)}});
  }
}

void list_removal(Site& site) {
  const int rank = site.first().rank();
  const int gone = wrap_dim(site.number("dim").to_int(), rank);
  follow_dims(site, rank,
              [&](int dim) { return dim == gone ? kGone : dim - (dim > gone ? 1 : 0); });
}

void list_cat(Site& site) {
  const int rank = site.output().size();
  const auto is_full = [&](const Tensor& tensor) { return tensor.rank() == rank; };
  if (std::ranges::all_of(std::get<TensorList>(site.values[0]), is_full))
    follow_all_but(site, rank, site.dims("dim", rank));
}

void list_stack(Site& site) {
  const int added = wrap_dim(site.number("dim").to_int(), site.output().size());
  follow_dims(site, site.output().size() - 1,
              [&](int dim) { return dim + (dim >= added ? 1 : 0); });
}

void list_triangle(Site& site) {
  const int rank = site.first().rank();
  follow_all_but(site, rank, 3U << (rank - 2));
}

void list_unfold(Site& site) {
  const int rank = site.first().rank();
  follow_all_but(site, rank, site.dims("dimension", rank));
}

void list_pad(Site& site) {
  const int rank = site.first().rank();
  const auto& amounts = std::get<ops::IntList>(site["pad"]);
  const bool constant = std::get<std::string>(site["mode"]) == "constant";
  unsigned touched = 0;
  for (size_t i = 0; i < amounts.size(); ++i) {
    if (amounts[i] != 0 || !constant) touched |= 1U << (rank - 1 - i / 2);
  }
  follow_all_but(site, rank, touched, !site.flag("value"));
}

std::optional<Value> view_by_strides(const Call& call) {
  const Tensor& input = call.first();
  return as_strided(
      input, std::get<Dims>(call["size"]), std::get<Dims>(call["stride"]),
      call.has("storage_offset") ? call.number("storage_offset").to_int() : input.data().offset);
}

// The elements keep their order in memory, which only the whole tensor has.
std::optional<Value> resize(const Call& call) {
  const Tensor& target = call.first();
  const auto& shape = std::get<Dims>(call["size"]);
  if (shape == target.shape()) return target;
  OF_CHECK(!target.requires_grad(), "a tensor that requires grad cannot be resized");
  check_shape(shape);
  const Spread whole = Spread::broadcast(spread_of(target).placement);
  rebind(target,
         run_on_shards("resize_", {target}, {whole.sbp}, {shape, target.dtype(), whole},
                       [&](TensorList& shards) {
                         const Dims strides = dense_strides_like(target.shape(), target.strides());
                         return ops::resize_(ops::clone_with_strides(shards[0], strides), shape);
                       }));
  return target;
}

const RuleTable table{
    {"resize", {.replace = resize}},
    {"view reshape flatten unflatten ravel squeeze unsqueeze",
     {list_reshape, reshape_shard, shards_end_alike}},
    {"view_as reshape_as expand_as", {.replace = take_shape_of_other}},
    {"squeeze_ unsqueeze_ t_ transpose_", {.replace = change_geometry}},
    {"permute transpose t movedim", {list_permutation}},
    {"expand broadcast_to", {list_growth, expand_shard}},
    {"repeat tile", {list_growth}},
    {"narrow split chunk flip roll", {list_along_dim}},
    {"_resample", {list_resampling}},
    {"select unbind", {list_removal}},
    {"cat", {list_cat}},
    {"stack", {list_stack}},
    {"tril triu", {list_triangle}},
    {"unfold", {list_unfold}},
    {"pad", {list_pad}},
    {"as_strided", {.replace = view_by_strides}},
};

}  // namespace
}  // namespace oneflow::parallel

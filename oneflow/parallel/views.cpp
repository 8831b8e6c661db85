#include "oneflow/parallel/views.h"

#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/strided_view.h"
#include "oneflow/parallel/conversion.h"
#include "oneflow/parallel/sharded.h"

namespace oneflow::parallel {
namespace {

using ops::Geometry;
using View = GlobalState::View;

uint64_t history_of(const Tensor& base) {
  return base->grad_fn != nullptr ? base->grad_fn->sequence : 0;
}

// Null unless the tensor is a view. Assigning to `.data` can part a base from its views.
View* view_of(const Tensor& tensor) {
  GlobalState& state = *tensor->global;
  if (!state.view) return nullptr;
  const Tensor& base = state.view->base;
  if (is_global(base) && base->global->counters == state.counters) return &*state.view;
  state.view.reset();
  return nullptr;
}

void catch_up(const Tensor& tensor, View& view) {
  view.writes_seen = tensor->global->counters->writes;
  view.history_seen = history_of(view.base);
}

Tensor strided(const Tensor& tensor, const Geometry& geometry) {
  return ops::as_strided(tensor, geometry.shape, geometry.strides, geometry.offset);
}

// The storage that the base would have on one device, filled from its whole value.
Tensor canvas_of(const Tensor& base, const Tensor& value) {
  Tensor canvas = ops::zeros_on(value, {base.data().offset + extent(base.shape(), base.strides())});
  ops::copy_(strided(canvas, Geometry(base)), value);
  return canvas;
}

Tensor read_through_whole(const Tensor& base, const Geometry& part) {
  const Spread whole = Spread::broadcast(spread_of(base).placement);
  return run_on_shards(
      "as_strided", {base}, {whole.sbp}, {part.shape, base.dtype(), whole},
      [&](TensorList& shards) { return ops::clone(strided(canvas_of(base, shards[0]), part)); });
}

Tensor write_through_whole(const Tensor& base, const Tensor& view) {
  const Spread whole = Spread::broadcast(spread_of(base).placement);
  return run_on_shards("as_strided_scatter", {base, view}, {whole.sbp, whole.sbp},
                       {base.shape(), base.dtype(), whole}, [&](TensorList& shards) {
                         const Tensor canvas = canvas_of(base, shards[0]);
                         ops::copy_(strided(canvas, Geometry(view)), shards[1]);
                         return strided(canvas, Geometry(base));
                       });
}

// The next two only link histories, since the shards share their elements already.
Tensor relate(const TensorList& inputs, const Tensor& like, const ShardFunction& compute) {
  auto sharding = std::make_shared<Sharding>(Sharding{
      "as_strided", "AsStridedBackward", {}, {describe(like)}, {{like.strides(), 0, true}}});
  for (const Tensor& input : inputs) sharding->inputs.push_back(describe(input));
  return run_on_shards(sharding, inputs, compute)[0];
}

Tensor read_history(const Tensor& base, const Tensor& view) {
  return relate({base}, view, [&](TensorList& shards) {
    return TensorList{strided(shards[0], Geometry(view->global->shard))};
  });
}

Tensor write_history(const Tensor& base, const Tensor& view) {
  return relate({base, view}, base, [](TensorList& shards) {
    if (shards[1].numel() == 0) return TensorList{shards[0]};
    const Tensor changed(shards[0].data());
    ops::record("CopySlices", shards, {changed}, {},
                [whole = Geometry(shards[0]), part = Geometry(shards[1])](Backward& step) {
                  std::tie(step.results[0], step.results[1]) =
                      ops::split_gradient(step.grad(), whole, part);
                });
    return TensorList{changed};
  });
}

void take_history(const Tensor& tensor, const Tensor& from) {
  tensor->grad_fn = from->grad_fn;
  tensor->output_slot = from->output_slot;
  if (std::exchange(tensor->retains_grad, false)) ops::retain_grad(tensor);
}

}  // namespace

void link_view(const Tensor& view, const Tensor& source, bool aliases) {
  share_counters(view, source);
  // A leaf is the base of its own views.
  const View* outer = source->requires_grad ? nullptr : view_of(source);
  if (view.dtype() != source.dtype()) return;
  View link{source, aliases, grad_enabled(), 0, 0};
  if (outer != nullptr) {
    link.base = outer->base;
    link.aliases = aliases && outer->aliases;
    link.tracked = link.tracked && outer->tracked;
  }
  catch_up(view, view->global->view.emplace(std::move(link)));
}

Tensor as_strided(const Tensor& input, const Dims& shape, const Dims& strides, int64_t offset) {
  const View* outer = view_of(input);
  const Tensor& base = outer != nullptr && !input->requires_grad ? outer->base : input;
  Geometry part(input);
  part.shape = shape;
  part.strides = strides;
  part.offset = offset;
  // This checks the geometry, also on ranks that hold no shard.
  strided(blank({base.data().offset + extent(base.shape(), base.strides())}, base.dtype(),
                base.device()),
          part);
  Tensor view = read_through_whole(base, part);
  view->data.strides = strides;
  view->data.offset = offset;
  link_view(view, input, false);
  return view;
}

void refresh_view(const Tensor& tensor) {
  View* view = view_of(tensor);
  if (view == nullptr) return;
  const Tensor base = view->base;
  const bool old_values = !view->aliases && view->writes_seen != tensor->global->counters->writes;
  const bool follows = view->tracked && base.requires_grad() && !tensor->requires_grad;
  const bool old_history =
      follows && (tensor->grad_fn == nullptr || view->history_seen != history_of(base));
  if (!old_values && !old_history) return;
  const GradMode mode(follows);
  const Tensor fresh =
      view->aliases ? read_history(base, tensor)
                    : to_global(read_through_whole(base, Geometry(tensor)), spread_of(tensor));
  if (old_values) tensor->global->shard = fresh->global->shard;
  if (follows) take_history(tensor, fresh);
  catch_up(tensor, *view);
}

void begin_write(const Tensor& target, bool tracked) {
  const View* view = tracked ? view_of(target) : nullptr;
  if (view != nullptr) {
    OF_CHECK(view->tracked,
             "a view that was made under no_grad() is being modified inplace with grad mode "
             "enabled. Clone it first");
    OF_CHECK(!view->base->requires_grad,
             "a view of a leaf Variable that requires grad is being used in an in-place operation. "
             "Do it under no_grad(), or use the out-of-place op");
  }
  ops::begin_in_place(target, tracked);
}

void end_write(const Tensor& target, bool tracked) {
  ++target->global->counters->writes;
  View* view = view_of(target);
  if (view == nullptr) return;
  const Tensor base = view->base;
  const GradMode mode(tracked);
  if (!view->aliases) {
    const uint32_t version = *base.data().version;
    assign(base, write_through_whole(base, target));
    *base.data().version = version;
  } else if (tracked) {
    take_history(base, write_history(base, target));
  }
  catch_up(target, *view);
}

void assign(const Tensor& target, const Tensor& source) {
  const bool tracked = is_floating(target.dtype()) && ops::needs_grad(target, source);
  const Description written = describe(target);
  const auto sharding = std::make_shared<Sharding>(
      Sharding{"copy_",
               "CopyBackward",
               {written, {source.shape(), source.dtype(), written.spread}},
               {written},
               {},
               true});
  begin_write(target, tracked);
  run_on_shards(sharding, {target, source},
                [](TensorList& shards) { return TensorList{ops::copy_(shards[0], shards[1])}; });
  end_write(target, tracked);
}

}  // namespace oneflow::parallel

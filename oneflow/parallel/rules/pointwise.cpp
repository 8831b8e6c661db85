// Pointwise ops split along any dimension, and those that are linear pass partial sums on.

#include <cmath>

#include "oneflow/parallel/conversion.h"
#include "oneflow/parallel/rules/rule.h"
#include "oneflow/parallel/views.h"

namespace oneflow::parallel {
namespace {

void list_pointwise(Site& site) {
  for (int dim = 0; dim < site.output().size(); ++dim) {
    site.offer(Sbp::split(dim), [&](Operand /*operand*/, const Tensor& tensor) {
      return aligned(tensor, site.output(), dim);
    });
  }
}

// Linear in all its tensors together.
void list_additive(Site& site) {
  list_pointwise(site);
  site.offer(kPartialSum, {{"input", kPartialSum}, {"other", kPartialSum}, {"src", kPartialSum}});
}

// Terms of either sign would become infinities, whose sum is NaN.
bool overflows_terms(const Site& site, bool divides) {
  const auto* number = site.get<Scalar>("other");
  return number != nullptr &&
         !std::isfinite(divides ? 1 / number->to_double() : number->to_double());
}

void list_product(Site& site) {
  list_pointwise(site);
  if (overflows_terms(site, false)) return;
  site.offer(kPartialSum, {{"input", kPartialSum}});
  site.offer(kPartialSum, {{"other", kPartialSum}});
}

void list_quotient(Site& site) {
  list_pointwise(site);
  if (!site.has("rounding_mode") && !overflows_terms(site, true))
    site.offer(kPartialSum, {{"input", kPartialSum}});
}

// The source may be anywhere, as when a state dict is loaded.
std::optional<Value> bring_source(const Call& call) {
  const Tensor& target = call.first();
  Tensor* source = call.get<Tensor>("src");
  if (source == nullptr || !is_global(target)) return std::nullopt;
  const Spread& home = spread_of(target);
  if (is_global(*source) && spread_of(*source).placement == home.placement) return std::nullopt;
  broadcast_strides(source->shape(), source->strides(), target.shape());
  const Spread spread =
      source->shape() == target.shape() ? home : Spread::broadcast(home.placement);
  *source = is_global(*source) ? boxed(*source, spread) : from_first_rank(*source, spread);
  return std::nullopt;
}

const RuleTable table{
    {"pointwise masked_fill isclose fill", {list_pointwise}},
    {"add sub neg pos clone contiguous zero", {list_additive}},
    {"cast", {list_additive}},
    {"copy", {.list = list_additive, .replace = bring_source}},
    {"mul", {list_product}},
    {"div truediv true_divide", {list_quotient}},
};

}  // namespace
}  // namespace oneflow::parallel

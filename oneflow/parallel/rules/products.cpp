// Matrix products, convolutions and attention. Splitting the dimension that is summed over leaves a
// partial sum, to which a bias must then be added only once.

#include "oneflow/parallel/rules/rule.h"

namespace oneflow::parallel {
namespace {

// The names of the factors, and of a tensor that is added to their product.
struct Product {
  void offer(Sbp output, Sbp of_left, Sbp of_right) const {
    const Sbp of_addend =
        output.is_split() ? aligned(site.tensor(addend), site.output(), output.dim) : output;
    site.offer(output, {{left, of_left}, {right, of_right}, {addend, of_addend}});
  }
  void offer_sums(int left_dim, int right_dim) const {
    offer(kPartialSum, Sbp::split(left_dim), Sbp::split(right_dim));
    offer(kPartialSum, kPartialSum, kBroadcast);
    offer(kPartialSum, kBroadcast, kPartialSum);
  }

  Site& site;
  std::string_view left;
  std::string_view right;
  std::string_view addend;
};

template <bool kHasAddend>
void list_matmul(Site& site) {
  const std::vector<std::string>& names = site.op.parameters;
  const Product product{site, names[kHasAddend ? 1 : 0], names[kHasAddend ? 2 : 1],
                        kHasAddend ? std::string_view(names[0]) : ""};
  const Tensor a = site.tensor(product.left);
  const Tensor b = site.tensor(product.right);
  const Dims& output = site.output();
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

void list_linear(Site& site) {
  const Product product{site, "input", "weight", "bias"};
  const int last = site.first().rank() - 1;
  const int weight_rank = site.tensor("weight").rank();
  for (int dim = 0; dim < last; ++dim) product.offer(Sbp::split(dim), Sbp::split(dim), kBroadcast);
  if (weight_rank == 2) product.offer(Sbp::split(last), kBroadcast, Sbp::split(0));
  product.offer_sums(last, weight_rank - 1);
}

void list_outer(Site& site) {
  site.offer(Sbp::split(0), {{"input", Sbp::split(0)}});
  site.offer(Sbp::split(1), {{"vec2", Sbp::split(0)}});
}

template <bool kTransposed>
void list_convolution(Site& site) {
  const int channels = site.first().rank() == site.tensor("weight").rank() ? 1 : 0;
  if (channels == 1) site.offer(Sbp::split(0), {{"input", Sbp::split(0)}});
  if (site.number("groups").to_int() != 1) return;
  site.offer(Sbp::split(channels),
             {{"weight", Sbp::split(kTransposed ? 1 : 0)}, {"bias", Sbp::split(0)}});
  site.offer(kPartialSum, {{"input", Sbp::split(channels)},
                           {"weight", Sbp::split(kTransposed ? 0 : 1)},
                           {"bias", kPartialSum}});
}

bool has_input_channels(const Sharding& sharding) {
  return !sharding.outputs[0].spread.sbp.contains(kPartialSum) || inputs_have_elements(sharding);
}

// By batch and by head; and by query, unless a causal mask counts their positions.
void list_attention(Site& site) {
  const Dims& output = site.output();
  const int queries = output.size() - 2;
  const Tensor mask = site.tensor("attn_mask");
  for (int dim = 0; dim < queries; ++dim) {
    const bool shared_heads = site.flag("enable_gqa") && dim == queries - 1;
    site.offer(Sbp::split(dim), [&](Operand operand, const Tensor& tensor) {
      const bool in_groups = shared_heads && operand.parameter < 3 && tensor.size(-3) > 1;
      return in_groups ? Sbp::split(tensor.rank() - 3) : aligned(tensor, output, dim);
    });
  }
  if (site.flag("is_causal")) return;
  site.offer(Sbp::split(queries), {{"query", Sbp::split(site.first().rank() - 2)},
                                   {"attn_mask", aligned(mask, output, queries)}});
}

// A rank must hold whole groups of queries' heads, with the keys and values that they share.
bool keeps_groups_together(const Sharding& sharding) {
  const Description& output = sharding.outputs[0];
  const int heads = output.shape.size() - 3;
  if (heads < 0) return true;
  return std::ranges::all_of(sharding.inputs, [&](const Description& input) {
    const int own = input.shape.size() - 3;
    return own < 0 || input.shape[own] == output.shape[heads] ||
           input.shape[own] % pieces_along(input.spread, own) == 0;
  });
}

const RuleTable table{
    {"matmul mm bmm mv dot", {list_matmul<false>}},
    {"addmm addmv baddbmm", {list_matmul<true>}},
    {"linear", {list_linear}},
    {"outer", {list_outer}},
    {"conv1d conv2d conv3d", {.list = list_convolution<false>, .accepts = has_input_channels}},
    {"conv_transpose1d conv_transpose2d conv_transpose3d",
     {.list = list_convolution<true>, .accepts = has_input_channels}},
    {"scaled_dot_product_attention", {.list = list_attention, .accepts = keeps_groups_together}},
};

}  // namespace
}  // namespace oneflow::parallel

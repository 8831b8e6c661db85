// Subscripts, and the ops that take tensors of indices.

#include "oneflow/ops/copy.h"
#include "oneflow/parallel/conversion.h"
#include "oneflow/parallel/global_op.h"
#include "oneflow/parallel/rules/rule.h"

namespace oneflow::parallel {
namespace {

using ops::IntList;
using ops::Subscript;

// Subscripts become arguments of the table's types: four numbers for each, of which the first is
// its place in the variant, and a list of those that are tensors.
constexpr size_t kCodeLength = 4;

bool involves_global(const Tensor& tensor, const std::vector<Subscript>& subscripts) {
  return is_global(tensor) || std::ranges::any_of(subscripts, [](const Subscript& subscript) {
           const auto* indices = std::get_if<Tensor>(&subscript);
           return indices != nullptr && is_global(*indices);
         });
}

std::pair<IntList, TensorList> encode(const std::vector<Subscript>& subscripts) {
  IntList code;
  TensorList tensors;
  for (Subscript subscript : subscripts) {
    const auto* tensor = std::get_if<Tensor>(&subscript);
    if (tensor != nullptr && tensor->rank() == 0 && category(tensor->dtype()) == 1 &&
        tensor->dtype() != DType::kUInt8)
      subscript = ops::item(logical_value(*tensor)).to_int();
    ops::Slice numbers{};
    if (const auto* position = std::get_if<int64_t>(&subscript)) numbers.start = *position;
    if (const auto* range = std::get_if<ops::Slice>(&subscript)) numbers = *range;
    if (const auto* indices = std::get_if<Tensor>(&subscript)) tensors.push_back(*indices);
    code.insert(code.end(), {static_cast<int64_t>(subscript.index()), numbers.start, numbers.stop,
                             numbers.step});
  }
  return {std::move(code), std::move(tensors)};
}

std::vector<Subscript> decode(const IntList& code, const TensorList& tensors) {
  std::vector<Subscript> subscripts;
  auto next_tensor = tensors.begin();
  for (size_t i = 0; i < code.size(); i += kCodeLength) {
    const Subscript kinds[] = {code[i + 1], ops::Slice{code[i + 1], code[i + 2], code[i + 3]},
                               ops::NewAxis{}, ops::Ellipsis{}};
    subscripts.push_back(code[i] < std::ssize(kinds) ? kinds[code[i]] : *next_tensor++);
  }
  return subscripts;
}

const ops::OpDef kGet = ops::def(
    "index(input, code, subscripts)", 0,
    [](const Tensor& input, const IntList& code, const TensorList& tensors) {
      return ops::get_item(input, decode(code, tensors));
    },
    "");

const ops::OpDef kSet = ops::def(
    "set_item_(input, code, subscripts, value)", 0,
    [](const Tensor& target, const IntList& code, const TensorList& tensors,
       const ops::Arg& value) {
      ops::set_item(target, decode(code, tensors), value);
      return target;
    },
    "");

// A dimension that is taken whole keeps its split, and so does a single tensor of indices.
void list_index(Site& site) {
  const Tensor& input = site.first();
  const auto& tensors = std::get<TensorList>(site["subscripts"]);
  const std::vector<Subscript> subscripts = decode(std::get<IntList>(site["code"]), tensors);
  site.offer(kPartialSum, {{"input", kPartialSum}});
  if (tensors.size() > 1) return;
  int unnamed = input.rank();
  for (const Subscript& subscript : subscripts) {
    const bool names_one = !std::holds_alternative<ops::NewAxis>(subscript) &&
                           !std::holds_alternative<ops::Ellipsis>(subscript);
    unnamed -= names_one ? 1 : 0;
  }
  int from = 0;
  int to = 0;
  const auto keep = [&](int count) {
    for (; count > 0; --count) site.offer(Sbp::split(to++), {{"input", Sbp::split(from++)}});
  };
  for (const Subscript& subscript : subscripts) {
    const auto* range = std::get_if<ops::Slice>(&subscript);
    if (range != nullptr && range->start == 0 && range->step == 1 &&
        range->stop >= input.shape()[from]) {
      keep(1);
    } else if (std::holds_alternative<ops::Ellipsis>(subscript)) {
      keep(std::exchange(unnamed, 0));
    } else if (std::holds_alternative<Tensor>(subscript)) {
      for (int dim = 0; dim < tensors[0].rank(); ++dim)
        site.offer(Sbp::split(to++), {{"subscripts", Sbp::split(dim)}});
      ++from;
    } else {
      from += std::holds_alternative<ops::NewAxis>(subscript) ? 0 : 1;
      to += std::holds_alternative<int64_t>(subscript) ? 0 : 1;
    }
  }
  keep(unnamed);
}

void list_index_select(Site& site) {
  const int rank = site.first().rank();
  const unsigned chosen = site.dims("dim", rank);
  for (int dim = 0; dim < rank; ++dim) {
    if ((chosen >> dim & 1U) == 0) {
      site.offer(Sbp::split(dim), {{"input", Sbp::split(dim)}});
    } else {
      site.offer(Sbp::split(dim), {{"index", Sbp::split(0)}});
    }
  }
  site.offer(kPartialSum, {{"input", kPartialSum}});
}

// gather and scatter, along the dimensions in which all their tensors agree.
void list_by_element(Site& site) {
  const Tensor& input = site.first();
  const unsigned chosen = site.dims("dim", input.rank());
  for (int dim = 0; dim < input.rank(); ++dim) {
    bool agree = (chosen >> dim & 1U) == 0;
    site.for_each_tensor([&](Operand /*operand*/, const Tensor& tensor) {
      agree = agree && tensor.rank() == input.rank() && tensor.shape()[dim] == input.shape()[dim];
    });
    const Sbp split = Sbp::split(dim);
    if (agree)
      site.offer(split, [&](Operand /*operand*/, const Tensor& /*tensor*/) { return split; });
  }
}

void list_one_hot(Site& site) {
  for (int dim = 0; dim < site.first().rank(); ++dim)
    site.offer(Sbp::split(dim), {{"tensor", Sbp::split(dim)}});
}

const RuleTable table{
    {"index", {list_index}},
    {"index_select", {list_index_select}},
    {"gather scatter scatter_add", {list_by_element}},
    {"one_hot", {list_one_hot}},
};

}  // namespace

Tensor get_item(const Tensor& input, const std::vector<Subscript>& subscripts) {
  if (!involves_global(input, subscripts)) return ops::get_item(input, subscripts);
  auto [code, tensors] = encode(subscripts);
  Value values[] = {input, std::move(code), std::move(tensors)};
  if (!has_global_argument(kGet, values)) return std::get<Tensor>(kGet.call(values));
  return std::get<Tensor>(call_global(kGet, values));
}

void set_item(const Tensor& target, const std::vector<Subscript>& subscripts,
              const ops::Arg& value) {
  if (!involves_global(target, subscripts) && !is_global(value.tensor))
    return ops::set_item(target, subscripts, value);
  auto [code, tensors] = encode(subscripts);
  if (!tensors.empty() || !is_global(target)) {
    Value values[] = {target, std::move(code), std::move(tensors),
                      value.is_tensor() ? Value(value.tensor) : Value(value.scalar)};
    has_global_argument(kSet, values) ? call_global(kSet, values) : kSet.call(values);
    return;
  }
  const Tensor part = parallel::get_item(target, decode(code, tensors));
  if (!value.is_tensor()) {
    invoke("fill_(", {part, value.scalar});
    return;
  }
  Tensor source = value.tensor;
  while (source.rank() > part.rank() && source.shape()[0] == 1)
    source = parallel::get_item(source, {int64_t{0}});
  invoke("copy_(", {part, source, Scalar(false)});
}

}  // namespace oneflow::parallel

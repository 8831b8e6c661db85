#pragma once

// A call of an op of the table, with its arguments by name.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "oneflow/ops/autocast_policy.h"
#include "oneflow/ops/registry.h"
#include "oneflow/parallel/global_tensor.h"

namespace oneflow::parallel {

using ops::Value;
struct Rule;

// What is known of a row of the table.
struct Op {
  const ops::OpDef* def;
  const char* name;    // the first that the row gives, and "add" for "__add__"
  std::string family;  // what its rule is listed under: "add" for "add_" and "__radd__" too
  std::vector<std::string> parameters;
  bool in_place_form;
  bool takes_generator;
  ops::AutocastRule autocast;
  const Rule* rule;  // never null
};

const Op& op_of(const ops::OpDef& def);

// A tensor among the arguments.
struct Operand {
  int parameter;
  int item;  // its place in a list, or -1
};

struct Call {
  // -1 if the op has no such parameter.
  int find(std::string_view name) const;
  // Whether there is such an argument, and it is not None.
  bool has(std::string_view name) const;
  Value& operator[](std::string_view name) const;
  // Null unless the argument is a T.
  template <class T>
  T* get(std::string_view name) const {
    const int index = find(name);
    return index < 0 ? nullptr : std::get_if<T>(&values[index]);
  }
  // Undefined unless the argument is a tensor.
  Tensor tensor(std::string_view name) const;
  const Tensor& first() const { return std::get<Tensor>(values[0]); }
  Scalar number(std::string_view name) const { return std::get<Scalar>((*this)[name]); }
  // False if there is no such argument.
  bool flag(std::string_view name) const { return has(name) && number(name).to_bool(); }
  // The dimensions of a tensor of `rank` that an int or a list names, as bits; all if it is None.
  unsigned dims(std::string_view name, int rank) const;

  Tensor& at(Operand operand) const;
  // Calls visit(operand, tensor) for each tensor.
  template <class Visit>
  void for_each_tensor(Visit&& visit) const {
    for (int i = 0; i < static_cast<int>(values.size()); ++i) {
      if (auto* tensor = std::get_if<Tensor>(&values[i])) visit(Operand{i, -1}, *tensor);
      auto* list = std::get_if<TensorList>(&values[i]);
      for (int k = 0; list != nullptr && k < static_cast<int>(list->size()); ++k)
        visit(Operand{i, k}, (*list)[k]);
    }
  }

  // Runs the op on the arguments as they are, which it may take.
  Value run() const;

  const Op& op;
  std::span<Value> values;
};

// Arguments of its own, so that a call can be made more than once.
struct CallCopy : Call {
  explicit CallCopy(const Call& call)
      : Call{call.op, {}}, owned(call.values.begin(), call.values.end()) {
    values = owned;
  }
  CallCopy(const CallCopy&) = delete;
  CallCopy& operator=(const CallCopy&) = delete;

  std::vector<Value> owned;
};

// The tensors of a result, and a result of the form of `like` from such tensors.
TensorList tensors_in(const Value& result);
Value with_tensors(const Value& like, TensorList tensors);

}  // namespace oneflow::parallel

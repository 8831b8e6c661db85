#include "oneflow/ops/registry.h"

namespace oneflow::ops {
namespace {

std::vector<OpDef>& table() {
  static auto& rows = *new std::vector<OpDef>();
  return rows;
}

}  // namespace

OpTable::OpTable(std::initializer_list<OpDef> rows) { table().insert(table().end(), rows); }

OpTable::OpTable(const std::vector<OpDef>& rows) {
  table().insert(table().end(), rows.begin(), rows.end());
}

const std::vector<OpDef>& all_ops() { return table(); }

OpDef make_def(const char* signature, Forms forms, std::initializer_list<Type> parameters,
               Type result, Value (*invoke)(void (*)(), Value*), void (*function)(),
               const char* doc) {
  const auto call = [invoke, function](Value* values) { return invoke(function, values); };
  return {signature, forms, parameters, result, call, doc};
}

}  // namespace oneflow::ops

#include "oneflow/kernels/loops/program.h"

#include <string_view>
#include <type_traits>

#include "oneflow/vm/replay/signature.h"

namespace oneflow::kernels::loops {
namespace {

template <class T>
uint64_t hash_of(const std::vector<T>& items) {
  static_assert(std::has_unique_object_representations_v<T>);
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)});
}

const char* word_for(const Statement& statement) {
  using enum Statement::Kind;
  if (statement.kind == kCompute && statement.op != PointwiseOp::copy)
    return info_of(statement.op).name;
  if (statement.kind == kReduceRow || statement.kind == kReduceTiles) return "rows";
  if (statement.kind == kReduceColumns) return "columns";
  if (statement.kind == kAdd) return "scatter";
  return statement.shift() >= 0 ? "gather" : nullptr;
}

}  // namespace

std::string Program::name() const {
  constexpr int kNamedOps = 6;
  std::string text;
  int count = 0;
  for (const Statement& statement : statements) {
    const char* word = word_for(statement);
    if (word != nullptr && ++count <= kNamedOps) text += concat(count == 1 ? "" : "_", word);
  }
  if (count > kNamedOps) text += concat("_and_", count - kNamedOps, "_more");
  return count == 0 ? "copy" : text;
}

uint64_t Program::hash() const {
  uint64_t hash = hash_of(statements);
  for (const uint64_t part : {hash_of(accesses), hash_of(layouts), hash_of(bounded_axes)})
    hash = vm::hash_mix(hash, part);
  for (const int part :
       {rank, column_axes, row_axes, width, slots, int{has_tail}, int{is_flat}, int{is_large}}) {
    hash = vm::hash_mix(hash, part);
  }
  return hash;
}

int64_t Loop::size_of_axes(int first, int last) const {
  int64_t size = 1;
  for (int axis = first; axis < last; ++axis) size *= sizes[axis];
  return size;
}

}  // namespace oneflow::kernels::loops

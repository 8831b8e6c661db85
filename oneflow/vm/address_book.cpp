#include "oneflow/vm/address_book.h"

#include <algorithm>

#include "oneflow/vm/signature.h"

namespace oneflow::vm {

AddressBook::Site AddressBook::site_of(const Instruction& instruction, size_t operand) const {
  const uint64_t work = hash_mix(hash_mix(instruction.kernel->id, operand),
                                 instruction.operands[operand].storage->bytes);
  uint64_t exact = hash_mix(work, latest_);
  const Storage* oldest = nullptr;
  for (const Operand& input : instruction.operands) {
    if (!input.present() || input.storage->data == nullptr) continue;
    exact = hash_mix(hash_mix(exact, input.storage->data), input.offset);
    if (oldest == nullptr || input.storage->created_in_call < oldest->created_in_call) {
      oldest = input.storage;
    }
  }
  return {exact, hash_mix(work, oldest != nullptr ? oldest->data : latest_)};
}

void* AddressBook::take_usual(Site site, Allocator& allocator, size_t bytes, const Stream* pool) {
  if (void** last = exact_.find(site.exact); last && allocator.allocate_at(*last, bytes, pool)) {
    return *last;
  }
  if (const Choices* choices = loose_.find(site.loose)) {
    for (void* block : *choices) {
      if (block != nullptr && allocator.allocate_at(block, bytes, pool)) return block;
    }
  }
  return nullptr;
}

bool AddressBook::accumulates(Site site) {
  const Choices* choices = loose_.find(site.loose);
  return choices != nullptr && choices->back() != nullptr;
}

void AddressBook::note(Site site, void* block) {
  latest_ = exact_.insert(site.exact) = block;
  Choices& choices = loose_.insert(site.loose);
  // The last choice gives way to a new one.
  *std::find_if(choices.begin(), choices.end() - 1,
                [&](void* known) { return known == block || known == nullptr; }) = block;
}

}  // namespace oneflow::vm

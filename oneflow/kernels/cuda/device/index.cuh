#pragma once

// Index checks, gathers and scatters. Threads follow the order in memory of the operand that is not
// indexed, so at least that side is coalesced.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kMaxIndices = 12;
// A thread that cannot take a pack takes so many elements, whose loads are under way together.
inline constexpr int kIndexRounds = 4;

struct ArmGuardParams {
  Guard guard;
  unsigned long long* tripped;
};

struct ClearFaultsParams {
  unsigned long long* failed_bits;
  unsigned long long mask;
};

struct IndexCheck {
  Long lowest;
  Long size;
  unsigned long long* failed_bits;
  unsigned long long own_bit;
  Long* record;  // a FaultRecord: the value, then the flag

#ifdef __CUDACC_RTC__
  // Of the threads that meet a bad index, only the one that sets the bit writes the record.
  OF_DEVICE Long made_safe(Long index) const {
    if (index >= lowest && index < size) return index < 0 ? index + size : index;
    if ((atomicOr(failed_bits, own_bit) & own_bit) != 0) return 0;
    record[0] = index;
    __threadfence_system();
    record[1] = 1;
    return 0;
  }
#endif
};

struct CheckIndexParams {
  Long* output;
  const Long* input;
  Long count;
  IndexCheck check;
  bool copies;  // if not, the output is one 0
};

struct CheckedGatherParams {
  void* output;
  const void* source;
  const Long* index;
  Long* zero;
  Long index_stride;
  Long count;
  IndexCheck check;
  Layout<3> layout;  // of the first three
};

struct IndexParams {
  void* plain;  // a gather's output, or a scatter's values
  void* indexed;
  const Long* indices[kMaxIndices];
  Long index_strides[kMaxIndices];
  Long first_limit;  // see kernels::IndexAttrs
  Long count;
  Guard guard;
  Layout<2 + kMaxIndices> layout;  // operands in the order above
};

struct OrderedScatterParams {
  IndexParams scatter;
  Long* targets;          // offsets in the destination
  const Long* positions;  // once `targets` is sorted, where each came from
};

// The launches of a scatter that adds to 16-bit floats. See the note in kernels/index.h. Of the
// entries for one row of the destination, the first to claim a slot of a hash table leads.
enum class AddPhase : int {
  kClear,   // a thread for each slot
  kClaim,   // for each entry
  kStart,   // for each value: a leader adds its own, and is done unless others share the row
  kFollow,  // the others add theirs to their leader's sums
  kFinish,  // the leader rounds those
};

// An entry is known by the position of its row's first value.
struct AddInFloatParams {
  IndexParams scatter;
  AddPhase phase;
  Long threads;
  Layout<1> entries;    // from an entry's number to its position
  Layout<2> numbering;  // from any position to its entry's position and number
  Long* slots;          // positions, or -1; there are 2^slot_bits
  int slot_bits;
  bool* is_shared;  // by slot
  Long* slot_of;    // by number
  float* sums;      // by position
};

#ifdef __CUDACC_RTC__

OF_KERNEL arm_guard(OF_PARAMS ArmGuardParams p) {
  if (global_thread() == 0) *p.tripped = p.guard.tripped();
}

OF_KERNEL clear_faults(OF_PARAMS ClearFaultsParams p) {
  if (global_thread() == 0) *p.failed_bits &= ~p.mask;
}

OF_KERNEL check_index(OF_PARAMS CheckIndexParams p) {
  const Rounds<kIndexRounds> rounds(p.count);
  Long indices[kIndexRounds];
  unrolled<kIndexRounds>([&](int k) { indices[k] = p.input[rounds.positions[k]]; });
  unrolled<kIndexRounds>([&](int k) {
    if (!rounds.has(k)) return;
    const Long i = rounds.positions[k];
    const Long index = p.check.made_safe(indices[k]);
    if (p.copies || i == 0) p.output[i] = p.copies ? index : 0;
  });
}

template <class T>
OF_KERNEL checked_gather(OF_PARAMS CheckedGatherParams p) {
  const Rounds<kIndexRounds> rounds(p.count);
  if (!rounds.has(0)) return;
  if (global_thread() == 0) *p.zero = 0;
  Long offsets[kIndexRounds][3];
  Long indices[kIndexRounds];
  T values[kIndexRounds];
  p.layout.locate(rounds.positions, offsets);
  unrolled<kIndexRounds>([&](int k) { indices[k] = p.index[offsets[k][2]]; });
  unrolled<kIndexRounds>([&](int k) { indices[k] = p.check.made_safe(indices[k]); });
  unrolled<kIndexRounds>([&](int k) {
    values[k] = static_cast<const T*>(p.source)[offsets[k][1] + indices[k] * p.index_stride];
  });
  unrolled<kIndexRounds>([&](int k) {
    if (rounds.has(k)) static_cast<T*>(p.output)[offsets[k][0]] = values[k];
  });
}

struct IndexedPair {
  Long plain;
  Long indexed;
};

template <int kOperands>
OF_DEVICE IndexedPair follow_indices(const IndexParams& p, const Long (&offsets)[kOperands]) {
  constexpr int kIndices = kOperands - 2;
  Long indexed = offsets[1];
  unrolled<kIndices>([&](int k) {
    Long index = p.indices[k][offsets[2 + k]];
    // A user's own index comes with a second one, which stands for its check.
    if (kIndices > 1 && k == 0 && p.first_limit != 0) {
      if (index < 0) index += p.first_limit;
      if (index < 0 || index >= p.first_limit) index = 0;
    }
    indexed += index * p.index_strides[k];
  });
  return {offsets[0], indexed};
}

template <int kIndices>
OF_DEVICE IndexedPair follow_indices(const IndexParams& p, Long position) {
  Long offsets[2 + kIndices];
  p.layout.locate(position, offsets);
  return follow_indices(p, offsets);
}

template <class T>
OF_DEVICE void add_atomically(T* address, T value) {
  if constexpr (kSame<T, bool>) {
    // All the threads that write store the same value.
    if (value) *address = true;
  } else if constexpr (kSame<T, Long>) {
    atomicAdd(reinterpret_cast<unsigned long long*>(address), (unsigned long long)value);
  } else if constexpr (sizeof(T) >= 4) {
    atomicAdd(address, value);
  } else {
    static_assert(!kIs16BitFloat<T>);
    // Swaps the aligned word around the element. Its other bytes are written back as they were.
    // Every allocator hands out whole words.
    const unsigned long long byte = reinterpret_cast<unsigned long long>(address);
    unsigned* word = reinterpret_cast<unsigned*>(byte & ~3ULL);
    const unsigned shift = 8 * unsigned(byte & 3);
    const unsigned mask = ((1U << 8 * sizeof(T)) - 1) << shift;
    unsigned seen = *word;
    unsigned expected;
    do {
      expected = seen;
      unsigned bits = (expected & mask) >> shift;
      T element;
      memcpy(&element, &bits, sizeof(T));
      element = cast<T>(cast<Math<T>>(element) + cast<Math<T>>(value));
      memcpy(&bits, &element, sizeof(T));
      seen = atomicCAS(word, expected, (expected & ~mask) | bits << shift);
    } while (seen != expected);
  }
}

template <class T, int kIndices, int kWidth>
OF_KERNEL gather(OF_PARAMS IndexParams p) {
  constexpr int kRounds = kWidth == 1 ? kIndexRounds : 1;
  const Rounds<kRounds> rounds(p.count);
  if (!rounds.has(0)) return;
  Long offsets[kRounds][2 + kIndices];
  Pack<T, kWidth> packs[kRounds];
  p.layout.locate(rounds.positions, offsets);
  unrolled<kRounds>(
      [&](int k) { packs[k] = load<T, kWidth>(p.indexed, follow_indices(p, offsets[k]).indexed); });
  unrolled<kRounds>([&](int k) {
    if (rounds.has(k)) store(p.plain, offsets[k][0], packs[k]);
  });
}

// Without kAccumulate, threads that share a destination race, and one whole element wins.
template <class T, class Value, int kIndices, bool kAccumulate>
OF_KERNEL scatter(OF_PARAMS IndexParams p) {
  const Rounds<kIndexRounds> rounds(p.count);
  if (!rounds.has(0) || p.guard.tripped()) return;
  Long offsets[kIndexRounds][2 + kIndices];
  T* destinations[kIndexRounds];
  T values[kIndexRounds];
  p.layout.locate(rounds.positions, offsets);
  unrolled<kIndexRounds>([&](int k) {
    destinations[k] = static_cast<T*>(p.indexed) + follow_indices(p, offsets[k]).indexed;
    values[k] = cast<T>(static_cast<const Value*>(p.plain)[offsets[k][0]]);
  });
  unrolled<kIndexRounds>([&](int k) {
    if (!rounds.has(k)) return;
    if constexpr (kAccumulate) {
      add_atomically(destinations[k], values[k]);
    } else {
      *destinations[k] = values[k];
    }
  });
}

template <int kIndices>
OF_DEVICE void claim_slot(const AddInFloatParams& p, Long number) {
  Long position[1];
  p.entries.locate(number, position);
  const Long target = follow_indices<kIndices>(p.scatter, position[0]).indexed;
  // Multiplying by 2^64 over the golden ratio spreads targets that are evenly spaced.
  Long slot = Long((unsigned long long)target * 0x9e3779b97f4a7c15ULL >> (64 - p.slot_bits));
  for (;; slot = (slot + 1) & ((1LL << p.slot_bits) - 1)) {
    const Long leader = Long(atomicCAS(reinterpret_cast<unsigned long long*>(p.slots + slot), ~0ULL,
                                       (unsigned long long)position[0]));
    if (leader < 0) break;
    if (follow_indices<kIndices>(p.scatter, leader).indexed != target) continue;
    p.is_shared[slot] = true;
    break;
  }
  p.slot_of[number] = slot;
}

// Rows that are named once never touch `sums`. Without `slots`, no row can be named twice.
template <class T, class Value, int kIndices>
OF_KERNEL add_in_float(OF_PARAMS AddInFloatParams p) {
  const Long i = global_thread();
  if (i >= p.threads || p.scatter.guard.tripped()) return;
  if (p.phase == AddPhase::kClear) {
    p.slots[i] = -1;
    p.is_shared[i] = false;
    return;
  }
  if (p.phase == AddPhase::kClaim) return claim_slot<kIndices>(p, i);

  bool is_shared = false;
  Long to_leader = 0;
  if (p.slots != nullptr) {
    Long entry[2];
    p.numbering.locate(i, entry);
    const Long slot = p.slot_of[entry[1]];
    is_shared = p.is_shared[slot];
    to_leader = p.slots[slot] - entry[0];
  }
  const bool follows = to_leader != 0;
  if (follows != (p.phase == AddPhase::kFollow) || (p.phase == AddPhase::kFinish && !is_shared))
    return;
  const IndexedPair at = follow_indices<kIndices>(p.scatter, i);
  if (p.phase == AddPhase::kFinish) return write<T>(p.scatter.indexed, at.indexed, p.sums[i]);
  const float value = read<Value>(p.scatter.plain, at.plain);
  if (follows) {
    atomicAdd(p.sums + i + to_leader, value);
  } else if (is_shared) {
    p.sums[i] = read<T>(p.scatter.indexed, at.indexed) + value;
  } else {
    write<T>(p.scatter.indexed, at.indexed, read<T>(p.scatter.indexed, at.indexed) + value);
  }
}

template <int kIndices>
OF_KERNEL list_targets(OF_PARAMS OrderedScatterParams p) {
  const Long i = global_thread();
  if (i < p.scatter.count) p.targets[i] = follow_indices<kIndices>(p.scatter, i).indexed;
}

// The thread at the start of each run of equal targets takes the whole run, so nothing races.
template <class T, class Value, bool kAccumulate>
OF_KERNEL scatter_in_order(OF_PARAMS OrderedScatterParams p) {
  const Long first = global_thread();
  if (first >= p.scatter.count || p.scatter.guard.tripped()) return;
  const Long target = p.targets[first];
  if (first > 0 && p.targets[first - 1] == target) return;
  const auto value_at = [&](Long i) {
    Long offset[1];
    p.scatter.layout.locate(p.positions[i], offset);
    return static_cast<const Value*>(p.scatter.plain)[offset[0]];
  };
  Long end = first + 1;
  while (end < p.scatter.count && p.targets[end] == target) ++end;
  if constexpr (kAccumulate) {
    Math<T> sum = read<T>(p.scatter.indexed, target);
    for (Long i = first; i < end; ++i) sum += cast<Math<T>>(value_at(i));
    write<T>(p.scatter.indexed, target, sum);
  } else {
    static_cast<T*>(p.scatter.indexed)[target] = value_at(end - 1);
  }
}

#endif

}  // namespace oneflow::cuda

// Values become unsigned keys of the same order, so one sort serves every dtype and direction.

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/lines.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/tile.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::kernels::cpu {
namespace {

struct Entry {
  uint64_t key;
  int64_t index;
};

template <class T>
uint64_t key_of(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_integral_v<T>) {
    return std::bit_cast<Bits>(value) ^ kSign;
  } else {
    if (is_nan(value)) return std::numeric_limits<Bits>::max();
    // The two zeros are equal.
    const auto bits = std::bit_cast<Bits>(value == 0 ? T{0} : value);
    return (bits & kSign) != 0 ? static_cast<Bits>(~bits) : bits | kSign;
  }
}

template <class T>
void make_entries(Entry* entries, void* line, DType dtype, int64_t length, bool descending) {
  const uint64_t flip = descending ? ~uint64_t{0} : 0;
  Block block;
  for (int64_t first = 0; first < length; first += kBlockElements) {
    const int64_t count = std::min(kBlockElements, length - first);
    const auto* values = static_cast<const T*>(
        read_tile({element_at(line, dtype, first), dtype, 0, 1}, {1, count}, kDTypeOf<T>, block));
    for (int64_t i = 0; i < count; ++i) entries[first + i] = {key_of(values[i]) ^ flip, first + i};
  }
}

// Whether a heap of the first entries is quicker than sorting them all.
bool keeps_few(int64_t kept, int64_t length) { return 16 * kept <= length; }

// Sorts the first `kept` places stably, and returns which of the two arrays holds them.
const Entry* sort_entries(Entry* entries, Entry* spare, int64_t kept, int64_t length) {
  constexpr int64_t kRadixLength = 96;
  const auto goes_before = [](const Entry& a, const Entry& b) {
    return a.key != b.key ? a.key < b.key : a.index < b.index;
  };
  if (keeps_few(kept, length)) {
    std::partial_sort(entries, entries + kept, entries + length, goes_before);
    return entries;
  }
  if (length < kRadixLength) {
    std::sort(entries, entries + length, goes_before);
    return entries;
  }
  // A radix sort from the lowest byte up, which skips the bytes that all keys share.
  uint64_t varying = 0;
  for (int64_t i = 0; i < length; ++i) varying |= entries[i].key ^ entries[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 0xff) == 0) continue;
    int64_t next[256] = {};
    for (int64_t i = 0; i < length; ++i) ++next[entries[i].key >> shift & 0xff];
    int64_t start = 0;
    for (int64_t& slot : next) start += std::exchange(slot, start);
    for (int64_t i = 0; i < length; ++i) spare[next[entries[i].key >> shift & 0xff]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

void sort(vm::KernelContext& ctx) {
  const vm::Operand& input = ctx.operands[2];
  const Lines lines(input);
  const int64_t length = lines.length;
  const bool descending = ctx.attrs<SortAttrs>().descending;
  const int64_t kept = ctx.operands[0].shape[1];
  const ThreadScratch<Entry> scratch(ctx, lines.outer, (keeps_few(kept, length) ? 1 : 2) * length);
  parallel_for(lines.outer, lines.numel(), [&](int64_t begin, int64_t end) {
    Entry* entries = scratch.mine();
    for (int64_t row = begin; row < end; ++row) {
      void* line = element_at(input.data, input.dtype, row * length);
      visit_compute_type(input.dtype, [&]<class T>(T) {
        make_entries<T>(entries, line, input.dtype, length, descending);
      });
      const Entry* sorted = sort_entries(entries, entries + length, kept, length);
      int64_t* indices = ctx.operands[1].as<int64_t>() + row * kept;
      visit_word(item_size(input.dtype), [&]<class W>(W) {
        W* values = ctx.operands[0].as<W>() + row * kept;
        for (int64_t i = 0; i < kept; ++i) {
          indices[i] = sorted[i].index;
          values[i] = static_cast<const W*>(line)[sorted[i].index];
        }
      });
    }
  });
}

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kSort, sort};

}  // namespace
}  // namespace oneflow::kernels::cpu

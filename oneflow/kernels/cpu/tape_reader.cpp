#include "oneflow/kernels/cpu/tape_reader.h"

#include <cmath>

#include "oneflow/kernels/cpu/simd.h"

namespace oneflow::kernels::cpu {
namespace {

// Compares 53 bits of each pair of words with the limit, by halves, which keeps the lanes narrow.
OF_VECTORISED void flag_below(bool* __restrict out, const uint32_t* __restrict words, int64_t count,
                              uint64_t limit) {
  const auto upper_limit = static_cast<int32_t>(limit >> 32);
  const auto lower_limit = static_cast<uint32_t>(limit);
  for (int64_t i = 0; i < count; ++i) {
    const auto upper = static_cast<int32_t>(words[2 * i] & 0x1FFFFFU);
    out[i] = upper < upper_limit + (words[2 * i + 1] < lower_limit ? 1 : 0);
  }
}

}  // namespace

void TapeReader::read(uint32_t* out, int64_t first, int64_t count) {
  if (count == 0) return;
  const int64_t nearest = first / interval_;
  if (first < position_ || nearest * interval_ > position_) {
    twister_ = states_[nearest];
    position_ = nearest * interval_;
  }
  twister_.skip(first - position_);
  twister_.read(out, count);
  position_ = first + count;
}

void TapeReader::read_flags(bool* out, int64_t first, int64_t count, double probability) {
  constexpr int64_t kChunk = 1024;
  const auto limit = static_cast<uint64_t>(std::ceil(probability * 0x1p53));
  alignas(64) uint32_t words[2 * kChunk];
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t length = std::min(kChunk, count - done);
    read(words, 2 * (first + done), 2 * length);
    flag_below(out + done, words, length, limit);
  }
}

}  // namespace oneflow::kernels::cpu

#include "oneflow/kernels/twister.h"

#include <cmath>
#include <numbers>

#include "oneflow/kernels/cpu/simd.h"

namespace oneflow::random {
namespace {

constexpr int kWords = Twister::kWords;
// A new word depends on the one that it replaces, on the next, and on the one this far ahead.
constexpr int kReach = 397;

OF_INLINE uint32_t successor(uint32_t word, uint32_t next, uint32_t far) {
  const uint32_t joined = (word & 0x80000000U) | (next & 0x7FFFFFFFU);
  return far ^ (joined >> 1) ^ (-(next & 1U) & 0x9908B0DFU);
}

OF_VECTORISED void twist(uint32_t* block, uint64_t times) {
  constexpr int kWrap = kWords - kReach;
  for (; times > 0; --times) {
    for (int i = 0; i < kWrap; ++i) block[i] = successor(block[i], block[i + 1], block[i + kReach]);
    for (int i = kWrap; i < kWords - 1; ++i)
      block[i] = successor(block[i], block[i + 1], block[i - kWrap]);
    block[kWords - 1] = successor(block[kWords - 1], block[0], block[kReach - 1]);
  }
}

OF_VECTORISED void temper(uint32_t* __restrict out, const uint32_t* __restrict in, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    uint32_t word = in[i] ^ (in[i] >> 11);
    word ^= (word << 7) & 0x9D2C5680U;
    word ^= (word << 15) & 0xEFC60000U;
    out[i] = word ^ (word >> 18);
  }
}

double unit(const uint32_t* words) {
  return static_cast<double>(uint64_t{words[0] & 0x1FFFFFU} << 32 | words[1]) * 0x1p-53;
}

}  // namespace

Twister Twister::seeded(uint32_t seed) {
  Twister twister;
  for (uint32_t i = 0; i < kWords; ++i) {
    twister.block[i] = seed;
    seed = 1812433253U * (seed ^ (seed >> 30)) + i + 1;
  }
  return twister;
}

void Twister::read(uint32_t* out, int64_t count) {
  while (count > 0) {
    if (used == kWords) {
      twist(block.data(), 1);
      used = 0;
      is_fresh = false;
    }
    const auto length = static_cast<int32_t>(std::min<int64_t>(count, kWords - used));
    temper(out, block.data() + used, length);
    used += length;
    out += length;
    count -= length;
  }
}

void Twister::skip(uint64_t count) {
  if (count == 0) return;
  const uint64_t last = used + count - 1;
  twist(block.data(), last / kWords);
  used = static_cast<int32_t>(last % kWords) + 1;
  is_fresh = false;
}

void Twister::skip_normals(uint64_t count) {
  if (count == 0) return;
  if (has_spare) --count;
  skip(count / 2 * kWordsPerPair);
  has_spare = count % 2 == 1;
  spare = 0;
  if (!has_spare) return;
  uint32_t words[kWordsPerPair];
  read(words, kWordsPerPair);
  spare =
      std::sqrt(-2 * std::log1p(-unit(words + 2))) * std::sin(2 * std::numbers::pi * unit(words));
}

}  // namespace oneflow::random

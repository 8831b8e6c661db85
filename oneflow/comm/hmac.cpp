#include "oneflow/comm/hmac.h"

#include <array>
#include <bit>
#include <cstdint>

namespace oneflow::comm {
namespace {

constexpr size_t kBlockBytes = 64;

// The first 32 bits after the point of the `degree`th root of `number`.
constexpr uint32_t root_fraction(uint32_t number, int degree) {
  const __uint128_t scaled = __uint128_t{number} << (32 * degree);
  uint64_t root = 0;
  for (uint64_t bit = uint64_t{1} << 36; bit != 0; bit >>= 1) {
    __uint128_t power = 1;
    for (int i = 0; i < degree; ++i) power *= root | bit;
    if (power <= scaled) root |= bit;
  }
  return static_cast<uint32_t>(root);
}

// The standard defines its constants as these fractions for the first primes.
template <size_t kCount>
constexpr std::array<uint32_t, kCount> prime_root_fractions(int degree) {
  std::array<uint32_t, kCount> fractions{};
  size_t found = 0;
  for (uint32_t number = 2; found < kCount; ++number) {
    uint32_t divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor == number) fractions[found++] = root_fraction(number, degree);
  }
  return fractions;
}

using State = std::array<uint32_t, 8>;
constexpr State kInitialState = prime_root_fractions<8>(2);
constexpr auto kRoundConstants = prime_root_fractions<64>(3);

void compress(State& state, std::string_view block) {
  using std::rotr;
  std::array<uint32_t, 64> words{};
  for (size_t i = 0; i < kBlockBytes; ++i) {
    words[i / 4] = words[i / 4] << 8 | static_cast<uint8_t>(block[i]);
  }
  for (size_t i = 16; i < words.size(); ++i) {
    const uint32_t far = words[i - 15];
    const uint32_t near = words[i - 2];
    words[i] = words[i - 16] + (rotr(far, 7) ^ rotr(far, 18) ^ far >> 3) + words[i - 7] +
               (rotr(near, 17) ^ rotr(near, 19) ^ near >> 10);
  }
  State mixed = state;
  for (size_t i = 0; i < words.size(); ++i) {
    const auto [a, b, c, d, e, f, g, h] = mixed;
    const uint32_t first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) +
                           kRoundConstants[i] + words[i];
    const uint32_t second =
        (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    mixed = {first + second, a, b, c, d + first, e, f, g};
  }
  for (size_t i = 0; i < state.size(); ++i) state[i] += mixed[i];
}

void append_big_endian(std::string& text, uint64_t value, int bytes) {
  while (bytes-- > 0) text.push_back(static_cast<char>(value >> (8 * bytes)));
}

std::string sha256(std::string text) {
  const uint64_t bits = uint64_t{text.size()} * 8;
  text.push_back('\x80');
  while ((text.size() + sizeof bits) % kBlockBytes != 0) text.push_back('\0');
  append_big_endian(text, bits, sizeof bits);

  State state = kInitialState;
  for (size_t start = 0; start < text.size(); start += kBlockBytes) {
    compress(state, std::string_view(text).substr(start, kBlockBytes));
  }
  std::string digest;
  for (const uint32_t word : state) append_big_endian(digest, word, sizeof word);
  return digest;
}

}  // namespace

std::string hmac_sha256(std::string_view key, std::string_view message) {
  std::string block = key.size() > kBlockBytes ? sha256(std::string(key)) : std::string(key);
  block.resize(kBlockBytes);
  const auto masked = [&](char mask) {
    std::string result = block;
    for (char& byte : result) byte = static_cast<char>(byte ^ mask);
    return result;
  };
  return sha256(masked(0x5c) + sha256(masked(0x36).append(message)));
}

}  // namespace oneflow::comm

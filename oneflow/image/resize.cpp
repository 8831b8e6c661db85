#include "oneflow/image/resize.h"

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

namespace oneflow::image {
namespace {

double filter_at(Filter filter, double distance) {
  const double d = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(1 - d, 0.0);
  // Keys's cubic with a = -1/2.
  if (d < 1) return 1 + d * d * (1.5 * d - 2.5);
  return d < 2 ? -0.5 * (d - 1) * (d - 2) * (d - 2) : 0;
}

// For each output position along one axis, a run of inputs and their fixed-point weights.
class Taps {
 public:
  // Every run's weights are padded with zeros to one length, which is a multiple of this.
  static constexpr int64_t kGroup = 4;

  Taps(int64_t inputs, int64_t outputs, Filter filter) : first_(outputs), count_(outputs) {
    const double step = static_cast<double>(inputs) / static_cast<double>(outputs);
    const double stretch = std::max(step, 1.0);
    const double reach = (filter == Filter::kBilinear ? 1 : 2) * stretch;
    const auto centre = [&](int64_t i) { return (static_cast<double>(i) + 0.5) * step; };
    for (int64_t i = 0; i < outputs; ++i) {
      first_[i] = std::max<int64_t>(std::llround(centre(i) - reach), 0);
      count_[i] = std::min<int64_t>(std::llround(centre(i) + reach), inputs) - first_[i];
    }
    length_ = (*std::ranges::max_element(count_) + kGroup - 1) / kGroup * kGroup;

    std::vector<double> exact(outputs * length_);
    for (int64_t i = 0; i < outputs; ++i) {
      double* run = &exact[i * length_];
      double total = 0;
      for (int64_t k = 0; k < count_[i]; ++k) {
        const double distance = static_cast<double>(first_[i] + k) + 0.5 - centre(i);
        total += run[k] = filter_at(filter, distance / stretch);
      }
      for (int64_t k = 0; k < count_[i]; ++k) run[k] /= total;
    }
    quantise(exact);
  }

  int64_t first(int64_t i) const { return first_[i]; }
  int64_t count(int64_t i) const { return count_[i]; }
  const int16_t* weights(int64_t i) const { return &weights_[i * length_]; }
  int64_t length() const { return length_; }
  int shift() const { return shift_; }
  int32_t half() const { return 1 << (shift_ - 1); }
  uint8_t to_byte(int32_t sum) const { return std::clamp((sum + half()) >> shift_, 0, 255); }

 private:
  // Running sums are rounded, and not each weight, so that a run adds up to exactly one.
  void quantise(const std::vector<double>& exact) {
    const double largest = *std::ranges::max_element(exact);
    while (std::ldexp(largest, shift_) > INT16_MAX - 1) --shift_;
    const double one = std::ldexp(1.0, shift_);
    weights_.resize(exact.size());
    for (size_t start = 0; start < exact.size(); start += length_) {
      double sum = 0;
      int64_t given = 0;
      for (size_t k = start; k < start + length_; ++k) {
        sum += exact[k];
        weights_[k] = static_cast<int16_t>(_mm_cvtsd_si64(_mm_set_sd(sum * one)) - given);
        given += weights_[k];
      }
    }
  }

  std::vector<int64_t> first_;
  std::vector<int64_t> count_;
  std::vector<int16_t> weights_;
  int64_t length_ = 0;
  int shift_ = 22;  // the most that keeps a sum of bytes, with overshoot, within 31 bits
};

void resample_rows(const Source& source, const Target& target, const Taps& taps) {
  const int64_t channels = source.channels;
  for (int64_t y = 0; y < source.height; ++y) {
    for (int64_t x = 0; x < target.width; ++x) {
      const uint8_t* run = source.row(y) + taps.first(x) * channels;
      const int16_t* weights = taps.weights(x);
      for (int64_t c = 0; c < channels; ++c) {
        int32_t sum = 0;
        for (int64_t k = 0; k < taps.count(x); ++k) sum += weights[k] * run[k * channels + c];
        target.row(y)[x * channels + c] = taps.to_byte(sum);
      }
    }
  }
}

void resample_columns(const Source& source, const Target& target, const Taps& taps) {
  for (int64_t y = 0; y < target.height; ++y) {
    const int16_t* weights = taps.weights(y);
    for (int64_t i = 0; i < target.row_bytes(); ++i) {
      int32_t sum = 0;
      for (int64_t k = 0; k < taps.count(y); ++k)
        sum += weights[k] * source.row(taps.first(y) + k)[i];
      target.row(y)[i] = taps.to_byte(sum);
    }
  }
}

// Note [Pairs of taps]
// AVX2 multiplies neighbouring 16-bit numbers by two weights and adds the products in one
// instruction. Both passes therefore bring the bytes of two successive taps side by side.
#define OF_AVX2 [[gnu::target("avx2")]]

OF_AVX2 __m256i pair_of(const int16_t* weights) {
  int32_t pair = 0;
  std::memcpy(&pair, weights, sizeof(pair));
  return _mm256_set1_epi32(pair);
}

// Four taps of RGB pixels, from one row in each half of the register, into sums of (R, G, B, 0).
OF_AVX2 __m256i four_taps(const uint8_t* low, const uint8_t* high, const int16_t* weights) {
  const __m256i pixels = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high),
                                             reinterpret_cast<const __m128i*>(low));
  const __m256i front = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
  const __m256i back = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
  return _mm256_add_epi32(
      _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, front), pair_of(weights)),
      _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, back), pair_of(weights + 2)));
}

// Four rows at a time. Loads run past a row's end and each pixel is stored as four bytes, so the
// rows pass through padded copies, which stay in the nearest cache.
OF_AVX2 void resample_rgb_rows_avx2(const Source& source, const Target& target, const Taps& taps) {
  constexpr int64_t kRows = 4;
  const int64_t length = taps.length();
  const int64_t in_stride = source.row_bytes() + 3 * length + sizeof(__m128i);
  const int64_t out_stride = target.row_bytes() + 1;
  std::vector<uint8_t> in(kRows * in_stride);
  std::vector<uint8_t> out(kRows * out_stride);
  const __m256i half = _mm256_set1_epi32(taps.half());
  const __m256i shift = _mm256_set1_epi32(taps.shift());
  for (int64_t y = 0; y < source.height; y += kRows) {
    const int64_t rows = std::min(kRows, source.height - y);
    for (int64_t r = 0; r < rows; ++r)
      std::memcpy(&in[r * in_stride], source.row(y + r), source.row_bytes());
    const int16_t* weights = taps.weights(0);
    uint8_t* to = out.data();
    for (int64_t x = 0, width = target.width; x < width; ++x, to += 3) {
      const uint8_t* from = &in[3 * taps.first(x)];
      __m256i rows_0_2 = half;
      __m256i rows_1_3 = half;
      for (int64_t k = 0; k < length; k += Taps::kGroup) {
        rows_0_2 = _mm256_add_epi32(rows_0_2, four_taps(from, from + 2 * in_stride, weights));
        rows_1_3 =
            _mm256_add_epi32(rows_1_3, four_taps(from + in_stride, from + 3 * in_stride, weights));
        from += 3 * Taps::kGroup;
        weights += Taps::kGroup;
      }
      const __m256i words = _mm256_packs_epi32(_mm256_srav_epi32(rows_0_2, shift),
                                               _mm256_srav_epi32(rows_1_3, shift));
      const __m256i bytes = _mm256_packus_epi16(words, words);
      const int32_t pixels[kRows] = {_mm256_extract_epi32(bytes, 0), _mm256_extract_epi32(bytes, 1),
                                     _mm256_extract_epi32(bytes, 4),
                                     _mm256_extract_epi32(bytes, 5)};
      for (int64_t r = 0; r < kRows; ++r) std::memcpy(to + r * out_stride, &pixels[r], 4);
    }
    for (int64_t r = 0; r < rows; ++r)
      std::memcpy(target.row(y + r), &out[r * out_stride], target.row_bytes());
  }
}

// Rows must be at least one register long. The last register of a row overlaps the one before.
OF_AVX2 void resample_columns_avx2(const Source& source, const Target& target, const Taps& taps) {
  constexpr int64_t kBytes = sizeof(__m256i);
  const int64_t size = target.row_bytes();
  const int64_t stride = source.stride;
  const __m256i zero = _mm256_setzero_si256();
  const __m256i half = _mm256_set1_epi32(taps.half());
  const __m256i shift = _mm256_set1_epi32(taps.shift());
  for (int64_t y = 0; y < target.height; ++y) {
    const uint8_t* from = source.row(taps.first(y));
    uint8_t* to = target.row(y);
    const int16_t* weights = taps.weights(y);
    const int64_t count = taps.count(y);
    for (int64_t next = 0; next < size; next += kBytes) {
      const int64_t i = std::min(next, size - kBytes);
      __m256i sums[4] = {half, half, half, half};
      for (int64_t k = 0; k < count; k += 2) {
        const uint8_t* upper = from + k * stride + i;
        const uint8_t* lower = k + 1 < count ? upper + stride : upper;  // then its weight is 0
        const __m256i a = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(upper));
        const __m256i b = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lower));
        const __m256i left = _mm256_unpacklo_epi8(a, b);
        const __m256i right = _mm256_unpackhi_epi8(a, b);
        const __m256i pairs[4] = {
            _mm256_unpacklo_epi8(left, zero), _mm256_unpackhi_epi8(left, zero),
            _mm256_unpacklo_epi8(right, zero), _mm256_unpackhi_epi8(right, zero)};
        const __m256i both = pair_of(weights + k);
        for (int part = 0; part < 4; ++part)
          sums[part] = _mm256_add_epi32(sums[part], _mm256_madd_epi16(pairs[part], both));
      }
      for (__m256i& sum : sums) sum = _mm256_srav_epi32(sum, shift);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                          _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                                              _mm256_packs_epi32(sums[2], sums[3])));
    }
  }
}

}  // namespace

void resize(const Source& source, const Target& target, Filter filter, bool vectorised) {
  const bool avx2 = vectorised && __builtin_cpu_supports("avx2");
  const int64_t stride = target.row_bytes();
  const auto memory = std::make_unique_for_overwrite<uint8_t[]>(source.height * stride);

  const auto rows = avx2 && source.channels == 3 ? resample_rgb_rows_avx2 : resample_rows;
  rows(source, {memory.get(), target.width, source.height, source.channels, stride},
       Taps(source.width, target.width, filter));
  const auto columns =
      avx2 && stride >= int64_t{sizeof(__m256i)} ? resample_columns_avx2 : resample_columns;
  columns({memory.get(), target.width, source.height, source.channels, stride}, target,
          Taps(source.height, target.height, filter));
}

}  // namespace oneflow::image

#pragma once

// Images of bytes with interleaved channels, in memory that the caller owns. Everything in this
// folder runs on the calling thread, outside the VM, and may run on many threads at once.

#include <cstdint>

namespace oneflow::image {

template <class Byte>
struct View {
  Byte* data = nullptr;
  int64_t width = 0;
  int64_t height = 0;
  int64_t channels = 0;
  int64_t stride = 0;  // from one row to the next

  Byte* row(int64_t y) const { return data + y * stride; }
  int64_t row_bytes() const { return width * channels; }
};

using Source = View<const uint8_t>;
using Target = View<uint8_t>;

// The values of a byte, and so the entries per channel of a table or a histogram.
constexpr int64_t kLevels = 256;

}  // namespace oneflow::image

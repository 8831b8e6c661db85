#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "oneflow/image/image.h"

namespace oneflow::image {

// The width and height, if the file starts as a JPEG that decode_jpeg() can turn into RGB.
std::optional<std::pair<int64_t, int64_t>> jpeg_size(std::span<const uint8_t> file);

// Decodes the region at (left, top) that has the target's size, to the same RGB values as decoding
// all of it would. The entropy code must be read from the start to the region's last row, but the
// inverse DCT, upsampling and colour conversion are done for the region alone. Throws if the data
// that it reads is damaged.
void decode_jpeg(std::span<const uint8_t> file, int64_t left, int64_t top, const Target& target);

}  // namespace oneflow::image

#pragma once

// Changing pixels' values. Images have one channel or three, and results round as Pillow's do.
// A table or a histogram has kLevels entries for each channel in turn.

#include "oneflow/image/image.h"

namespace oneflow::image {

void look_up(const Source& source, const Target& target, const uint8_t* table);

// Writes a dense plane per channel. With the right table, this is ToTensor and Normalize in one
// pass, and has their bits.
void look_up_planes(const Source& source, float* planes, const float* table);

void count_levels(const Source& source, int64_t* histogram);

// The mean of the image in grey.
double mean_luma(const Source& source);

// A factor of 1 keeps the image, and 0 gives it in grey. The source has three channels.
void saturate(const Source& source, const Target& target, float factor);

// A factor of 1 keeps the image, and 0 gives it blurred. The border is kept.
void sharpen(const Source& source, const Target& target, float factor);

}  // namespace oneflow::image

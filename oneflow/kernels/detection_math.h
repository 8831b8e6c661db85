#pragma once

// The sampling of detection models: RoIAlign (He et al., "Mask R-CNN", 2017), RoIPool (Girshick,
// "Fast R-CNN", 2015) and deformable convolution (Zhu et al., "Deformable ConvNets v2", 2019). Both
// g++ and NVRTC compile this file.
//
// A job's work is a grid of *lanes* by *steps*. A lane is a few channels, which share the positions
// and weights that a step works out. Only steps of one lane ever add to the same element.

#ifdef __CUDACC_RTC__
#define OF_DETECTION __device__ __forceinline__
#else
#define OF_DETECTION inline
#endif

namespace oneflow::detection {

using Long = long long;

// `places` are the boxes [count, 4] or the offsets [count, groups, taps, 2, rows, columns]. `mask`
// is [count, groups, taps, rows, columns], and may be absent. `samples` are [count, channels, taps,
// rows, columns], where a box has one tap.
enum class Job : int {
  kAlign,        // writes the samples
  kAlignGrad,    // adds the samples to the image
  kFindLargest,  // writes as int64 samples where in the image each bin's largest is, or -1
  kDeform,       // writes the samples
  kDeformGrad,   // adds the samples to the image
  kOffsetGrad,   // from the image and the samples' gradients, writes those of the places and the
                 // mask
};

constexpr bool adds_to_image(Job job) { return job == Job::kAlignGrad || job == Job::kDeformGrad; }

struct Geometry {
  double scale;        // from the boxes' coordinates to the image's
  int sampling_ratio;  // points along a bin's side; if not positive, about one for each pixel
  bool aligned;        // pixel i lies at i + 0.5, and a box may be smaller than a pixel
  int groups;          // of channels with their own offsets
  // Along the rows and the columns.
  int kernel[2];
  int stride[2];
  int padding[2];
  int dilation[2];
};

// The arrays are contiguous, and of one float but for the indices.
struct Work {
  static constexpr int kMostLaneChannels = 8;

  void* image;  // [images, channels, height, width]
  void* samples;
  const void* places;
  const Long* image_of_box;
  const void* mask;
  void* places_grad;
  void* mask_grad;
  Geometry geometry;
  Long channels, height, width;
  Long count, taps, rows, columns;
  Long lane_channels;
  Long lanes, steps;
};

// The four pixels around a point, and their weights along each axis. One outside has the weight 0.
template <class T>
struct Neighbours {
  OF_DETECTION T weight(int i) const { return along_y[i / 2] * along_x[i % 2]; }
  OF_DETECTION T pixel(const T* plane, int i) const { return at[i] < 0 ? T(0) : plane[at[i]]; }
  OF_DETECTION T blend(const T* plane) const {
    T sum = 0;
    for (int i = 0; i < 4; ++i) sum += weight(i) * pixel(plane, i);
    return sum;
  }

  Long at[4];  // -1 outside
  T along_y[2];
  T along_x[2];
};

// A NaN becomes `low`.
template <class T>
OF_DETECTION T clamped(T value, T low, T high) {
  return value > low ? (value < high ? value : high) : low;
}

template <class T>
OF_DETECTION Long floor_within(T value, Long low, Long high) {
  value = clamped(value, T(low), T(high));
  const Long whole = Long(value);
  return T(whole) > value ? whole - 1 : whole;
}

template <class T>
OF_DETECTION Long ceil_within(T value, Long low, Long high) {
  return -floor_within(-value, -high, -low);
}

template <class T>
OF_DETECTION Neighbours<T> neighbours_of(const Work& w, T y, T x) {
  const Long top = floor_within(y, -2, w.height);
  const Long left = floor_within(x, -2, w.width);
  const T down = clamped(y - T(top), T(0), T(1));
  const T right = clamped(x - T(left), T(0), T(1));
  Neighbours<T> found{{}, {1 - down, down}, {1 - right, right}};
  for (int i = 0; i < 4; ++i) {
    const Long row = top + i / 2;
    const Long column = left + i % 2;
    const bool inside = row >= 0 && row < w.height && column >= 0 && column < w.width;
    found.at[i] = inside ? row * w.width + column : -1;
  }
  return found;
}

// What a lane and a step stand for.
template <class T>
struct Item {
  OF_DETECTION Item(const Work& w, Long lane, Long step) {
    const Long group_channels = w.channels / w.geometry.groups;
    const Long group_lanes = w.lanes / w.geometry.groups;
    const Long group = lane / group_lanes;
    const Long within = lane % group_lanes * w.lane_channels;
    const Long first = group * group_channels + within;
    const Long positions = w.rows * w.columns;
    const Long position = step % positions;
    channels =
        group_channels - within < w.lane_channels ? group_channels - within : w.lane_channels;
    row = position / w.columns;
    column = position % w.columns;
    tap = step / positions % w.taps;
    number = step / positions / w.taps;
    plane = w.height * w.width;
    image = ((w.image_of_box != nullptr ? w.image_of_box[number] : number) * w.channels + first) *
            plane;
    sample_plane = w.taps * positions;
    sample = (number * w.channels + first) * sample_plane + tap * positions + position;
    const Long tap_plane = (number * w.geometry.groups + group) * w.taps + tap;
    mask = tap_plane * positions + position;
    offset = 2 * tap_plane * positions + position;
  }

  Long channels, number, tap, row, column;
  // Where its first channel is in each array, and how far from the next.
  Long image, plane, sample, sample_plane, mask, offset;
};

// The points of a bin along one axis. Those from `first` up to `end` may lie in the image.
template <class T>
struct Points {
  OF_DETECTION Points(const Geometry& g, T low, T high, Long bin, Long bins, Long size) {
    constexpr Long kMost = 1LL << 40;
    const T shift = g.aligned ? T(0.5) : T(0);
    low = low * T(g.scale) - shift;
    T side = high * T(g.scale) - shift - low;
    if (!g.aligned && side < 1) side = 1;
    side /= T(bins);
    start = low + T(bin) * side;
    count = g.sampling_ratio > 0 ? g.sampling_ratio : (side > 0 ? ceil_within(side, 0, kMost) : 0);
    step = side / T(count);
    first = 0;
    end = count;
    if (g.sampling_ratio > 0 || count < 2) return;
    // A box may be far larger than the image. Its points are over half a pixel apart.
    first = floor_within((-2 - start) / step, 0, count);
    if (first + 2 * size + 12 < end) end = first + 2 * size + 12;
  }
  OF_DETECTION T at(Long i) const { return start + (T(i) + T(0.5)) * step; }

  T start, step;
  Long count, first, end;
};

template <Job kJob, class T, class Add>
OF_DETECTION void align(const Work& w, const Item<T>& item, const Add& add) {
  const T* box = static_cast<const T*>(w.places) + 4 * item.number;
  const Points<T> ys(w.geometry, box[1], box[3], item.row, w.rows, w.height);
  const Points<T> xs(w.geometry, box[0], box[2], item.column, w.columns, w.width);
  const T points = ys.count > 0 && xs.count > 0 ? T(ys.count) * T(xs.count) : T(1);
  T* image = static_cast<T*>(w.image) + item.image;
  T* samples = static_cast<T*>(w.samples) + item.sample;
  T values[Work::kMostLaneChannels];
  for (int c = 0; c < Work::kMostLaneChannels; ++c) {
    const bool is_given = kJob == Job::kAlignGrad && c < item.channels;
    values[c] = is_given ? samples[c * item.sample_plane] / points : T(0);
  }
  for (Long i = ys.first; i < ys.end; ++i) {
    for (Long j = xs.first; j < xs.end; ++j) {
      const T y = ys.at(i);
      const T x = xs.at(j);
      // Up to a pixel outside, a point takes the edge's value.
      if (!(y >= -1 && y <= T(w.height) && x >= -1 && x <= T(w.width))) continue;
      const Neighbours<T> around =
          neighbours_of(w, clamped(y, T(0), T(w.height - 1)), clamped(x, T(0), T(w.width - 1)));
      for (int k = 0; k < 4; ++k) {
        if (around.at[k] < 0) continue;
        const T weight = around.weight(k);
        for (int c = 0; c < Work::kMostLaneChannels; ++c) {
          if (c >= item.channels) continue;
          T* pixel = image + c * item.plane + around.at[k];
          if constexpr (kJob == Job::kAlign) {
            values[c] += weight * *pixel;
          } else {
            add(pixel, weight * values[c]);
          }
        }
      }
    }
  }
  for (int c = 0; kJob == Job::kAlign && c < Work::kMostLaneChannels; ++c) {
    if (c < item.channels) samples[c * item.sample_plane] = values[c] / points;
  }
}

// The pixels of a bin along one axis.
template <class T>
struct Pixels {
  OF_DETECTION Pixels(const Geometry& g, T low, T high, Long bin, Long bins, Long size) {
    constexpr Long kMost = 1LL << 40;
    const Long start = nearest(low * T(g.scale), kMost);
    const Long length = nearest(high * T(g.scale), kMost) - start + 1;
    const T side = T(length > 1 ? length : 1) / T(bins);
    first = clamped<Long>(start + floor_within(T(bin) * side, 0, 4 * kMost), 0, size);
    end = clamped<Long>(start + ceil_within(T(bin + 1) * side, 0, 4 * kMost), 0, size);
  }
  // Halves go away from 0.
  static OF_DETECTION Long nearest(double value, Long most) {
    return value < 0 ? -floor_within(0.5 - value, 0, most) : floor_within(value + 0.5, 0, most);
  }

  Long first, end;
};

template <class T>
OF_DETECTION void find_largest(const Work& w, const Item<T>& item) {
  const T* box = static_cast<const T*>(w.places) + 4 * item.number;
  const Pixels<T> ys(w.geometry, box[1], box[3], item.row, w.rows, w.height);
  const Pixels<T> xs(w.geometry, box[0], box[2], item.column, w.columns, w.width);
  const T* image = static_cast<const T*>(w.image);
  for (Long c = 0; c < item.channels; ++c) {
    Long best = -1;
    T largest = 0;
    for (Long y = ys.first; y < ys.end; ++y) {
      for (Long x = xs.first; x < xs.end; ++x) {
        const Long at = item.image + c * item.plane + y * w.width + x;
        // A NaN wins, as in max pooling.
        // NOLINTNEXTLINE(misc-redundant-expression)
        if (best >= 0 && (image[at] <= largest || largest != largest)) continue;
        best = at;
        largest = image[at];
      }
    }
    static_cast<Long*>(w.samples)[item.sample + c * item.sample_plane] = best;
  }
}

template <Job kJob, class T, class Add>
OF_DETECTION void deform(const Work& w, const Item<T>& item, const Add& add) {
  const Geometry& g = w.geometry;
  const Long positions = w.rows * w.columns;
  const T* offset = static_cast<const T*>(w.places) + item.offset;
  const Long y = item.row * g.stride[0] - g.padding[0] + item.tap / g.kernel[1] * g.dilation[0];
  const Long x = item.column * g.stride[1] - g.padding[1] + item.tap % g.kernel[1] * g.dilation[1];
  const Neighbours<T> around = neighbours_of(w, T(y) + offset[0], T(x) + offset[positions]);
  // An offset that is not a number must not pass for one outside the image.
  const T nan_or_zero = (offset[0] + offset[positions]) * 0;
  const T factor =
      (w.mask != nullptr ? static_cast<const T*>(w.mask)[item.mask] : T(1)) + nan_or_zero;
  T to_y = 0;
  T to_x = 0;
  T to_mask = 0;
  for (Long c = 0; c < item.channels; ++c) {
    T* plane = static_cast<T*>(w.image) + item.image + c * item.plane;
    T& sample = static_cast<T*>(w.samples)[item.sample + c * item.sample_plane];
    if constexpr (kJob == Job::kDeform) {
      sample = factor * around.blend(plane);
    } else if constexpr (kJob == Job::kDeformGrad) {
      const T grad = factor * sample;
      for (int k = 0; k < 4; ++k) {
        if (around.at[k] >= 0) add(plane + around.at[k], around.weight(k) * grad);
      }
    } else {
      for (int k = 0; k < 4; ++k) {
        const T part = sample * around.pixel(plane, k);
        to_y += (k / 2 == 0 ? -part : part) * around.along_x[k % 2];
        to_x += (k % 2 == 0 ? -part : part) * around.along_y[k / 2];
        to_mask += part * around.weight(k);
      }
    }
  }
  if constexpr (kJob == Job::kOffsetGrad) {
    static_cast<T*>(w.places_grad)[item.offset] = factor * to_y;
    static_cast<T*>(w.places_grad)[item.offset + positions] = factor * to_x;
    if (w.mask_grad != nullptr) static_cast<T*>(w.mask_grad)[item.mask] = to_mask;
  }
}

// add(address, value) adds to an element of the image.
template <Job kJob, class T, class Add>
OF_DETECTION void run_step(const Work& w, Long lane, Long step, const Add& add) {
  const Item<T> item(w, lane, step);
  if constexpr (kJob == Job::kAlign || kJob == Job::kAlignGrad) {
    align<kJob>(w, item, add);
  } else if constexpr (kJob == Job::kFindLargest) {
    find_largest(w, item);
  } else {
    deform<kJob>(w, item, add);
  }
}

// Whether the intersection of two boxes (x1, y1, x2, y2) is more than `limit` of their union.
template <class T>
OF_DETECTION bool overlap(const T* a, const T* b, double limit) {
  const T width = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
  const T height = (a[3] < b[3] ? a[3] : b[3]) - (a[1] > b[1] ? a[1] : b[1]);
  if (!(width > 0 && height > 0)) return limit < 0;
  const T shared = width * height;
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) > limit;
}

}  // namespace oneflow::detection

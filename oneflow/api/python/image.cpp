// The native half of oneflow.vision. An image is a NumPy array of bytes, [height, width, channels].

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <string_view>

#include "oneflow/api/python/bindings.h"
#include "oneflow/api/python/objects.h"
#include "oneflow/device/host_program.h"
#include "oneflow/image/colour.h"
#include "oneflow/image/jpeg.h"
#include "oneflow/image/resize.h"
#include "oneflow/image/warp.h"
#include "oneflow/tensor/memory.h"

namespace oneflow::python {
namespace {

using image::kLevels;
using image::Source;
using image::Target;

using Pixels = py::array_t<uint8_t, 0>;
template <class T>
using Table = py::array_t<T, py::array::c_style>;

void without_gil(const std::function<void()>& work) { host_program().block(work); }

Source source_of(const Pixels& pixels) {
  OF_CHECK_AS(kValue,
              pixels.ndim() == 3 && pixels.size() > 0 &&
                  (pixels.shape(2) == 1 || (pixels.shape(2) == 3 && pixels.strides(2) == 1)) &&
                  (pixels.shape(1) == 1 || pixels.strides(1) == pixels.shape(2)),
              "expected an image with one or three channels and dense rows");
  return {pixels.data(), pixels.shape(1), pixels.shape(0), pixels.shape(2), pixels.strides(0)};
}

template <class T>
const T* entries_of(const Table<T>& table, const Source& source) {
  OF_CHECK_AS(kValue, table.size() == source.channels * kLevels, "expected a table per channel");
  return table.data();
}

Pixels make_image(int64_t width, int64_t height, int64_t channels,
                  const std::function<void(const Target&)>& fill) {
  constexpr int64_t kMaxSide = 1 << 24;
  OF_CHECK_AS(kValue, width > 0 && height > 0 && width <= kMaxSide && height <= kMaxSide,
              "an image's sides must be from 1 to ", kMaxSide, ", not ", width, " and ", height);
  Pixels result({height, width, channels});
  const Target target{result.mutable_data(), width, height, channels, width * channels};
  without_gil([&] { fill(target); });
  return result;
}

// An image of the same shape, from function(source, target, arguments...).
template <class Function, class... Arguments>
Pixels map_image(Function function, const Source& source, Arguments... arguments) {
  return make_image(source.width, source.height, source.channels,
                    [&](const Target& target) { function(source, target, arguments...); });
}

std::span<const uint8_t> span_of(const py::bytes& file) {
  const std::string_view view = file;
  return {reinterpret_cast<const uint8_t*>(view.data()), view.size()};
}

void bind_geometry(py::module_& module) {
  module.def("_jpeg_size", [](const py::bytes& file) { return image::jpeg_size(span_of(file)); });
  module.def("_jpeg_decode", [](const py::bytes& file, int64_t left, int64_t top, int64_t width,
                                int64_t height) {
    return make_image(width, height, 3, [&, bytes = span_of(file)](const Target& target) {
      image::decode_jpeg(bytes, left, top, target);
    });
  });
  module.def("_image_resize", [](const Pixels& pixels, int64_t width, int64_t height, bool bicubic,
                                 bool vectorised) {
    const Source source = source_of(pixels);
    const auto filter = bicubic ? image::Filter::kBicubic : image::Filter::kBilinear;
    return make_image(width, height, source.channels, [&](const Target& target) {
      image::resize(source, target, filter, vectorised);
    });
  });
  module.def("_image_mirror",
             [](const Pixels& pixels) { return map_image(image::mirror, source_of(pixels)); });
  module.def("_image_warp", [](const Pixels& pixels, int64_t width, int64_t height,
                               const std::array<double, 6>& matrix, std::array<uint8_t, 3> fill) {
    const Source source = source_of(pixels);
    return make_image(width, height, source.channels, [&](const Target& target) {
      image::warp_nearest(source, target, matrix, fill);
    });
  });
}

void bind_colour(py::module_& module) {
  module.def("_image_look_up", [](const Pixels& pixels, const Table<uint8_t>& table) {
    const Source source = source_of(pixels);
    return map_image(image::look_up, source, entries_of(table, source));
  });
  module.def("_image_to_tensor", [](const Pixels& pixels, const Table<float>& table) {
    const Source source = source_of(pixels);
    const float* entries = entries_of(table, source);
    Tensor tensor =
        blank({source.channels, source.height, source.width}, DType::kFloat32, Device{});
    auto* planes = static_cast<float*>(bind_for_filling(tensor));
    without_gil([&] { image::look_up_planes(source, planes, entries); });
    return tensor;
  });
  module.def("_image_histogram", [](const Pixels& pixels) {
    const Source source = source_of(pixels);
    Table<int64_t> histogram({source.channels, kLevels});
    without_gil([&, counts = histogram.mutable_data()] { image::count_levels(source, counts); });
    return histogram;
  });
  module.def("_image_mean_luma", [](const Pixels& pixels) {
    double mean = 0;
    without_gil([&, source = source_of(pixels)] { mean = image::mean_luma(source); });
    return mean;
  });
  module.def("_image_saturate", [](const Pixels& pixels, float factor) {
    const Source source = source_of(pixels);
    return source.channels == 1 ? pixels : map_image(image::saturate, source, factor);
  });
  module.def("_image_sharpen", [](const Pixels& pixels, float factor) {
    return map_image(image::sharpen, source_of(pixels), factor);
  });
}

}  // namespace

void bind_image(py::module_& module) {
  bind_geometry(module);
  bind_colour(module);
}

}  // namespace oneflow::python

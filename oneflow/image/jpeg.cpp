#include "oneflow/image/jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <vector>

// These rely on <cstdio>, and the second on the first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "oneflow/common/error.h"

namespace oneflow::image {
namespace {

// Chroma is interpolated, so the pixels at a region's edge need these neighbours.
constexpr int64_t kMargin = 4;
// Each scan of a progressive file is a pass over the whole image. Encoders write about ten.
constexpr int kMaxScans = 500;

// The other warnings, such as stray bytes between segments, leave the pixels right.
bool means_lost_pixels(int warning) {
  return warning == JWRN_JPEG_EOF || warning == JWRN_HIT_MARKER || warning == JWRN_HUFF_BAD_CODE ||
         warning == JWRN_MUST_RESYNC;
}

class Decoder {
 public:
  Decoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0 && means_lost_pixels(state->err->msg_code)) give_up(state);
    };
    progress_.progress_monitor = [](j_common_ptr state) {
      Decoder& self = *static_cast<Decoder*>(state->client_data);
      if (self.state_.input_scan_number <= kMaxScans) return;
      std::snprintf(self.problem_, sizeof(problem_), "it has more than %d scans", kMaxScans);
      std::longjmp(self.escape_, 1);
    };
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&state_); }

  bool read_header(std::span<const uint8_t> file) {
    return attempt([&] {
      jpeg_create_decompress(&state_);
      state_.progress = &progress_;
      jpeg_mem_src(&state_, file.data(), file.size());
      jpeg_read_header(&state_, TRUE);
    });
  }

  bool read_region(int64_t left, int64_t top, const Target& target) {
    std::vector<uint8_t> line(width() * 3);
    return attempt([&] {
      state_.out_color_space = JCS_RGB;
      jpeg_start_decompress(&state_);
      // The library moves the first column left, to the start of a block.
      auto first = static_cast<JDIMENSION>(std::max<int64_t>(left - kMargin, 0));
      auto count =
          static_cast<JDIMENSION>(std::min(left + target.width + kMargin, width()) - first);
      jpeg_crop_scanline(&state_, &first, &count);
      if (top > 0) jpeg_skip_scanlines(&state_, top);
      JSAMPROW into = line.data();
      for (int64_t y = 0; y < target.height; ++y) {
        jpeg_read_scanlines(&state_, &into, 1);
        std::memcpy(target.row(y), into + (left - first) * 3, target.row_bytes());
      }
    });
  }

  int64_t width() const { return state_.image_width; }
  int64_t height() const { return state_.image_height; }
  bool converts_to_rgb() const {
    const J_COLOR_SPACE space = state_.jpeg_color_space;
    return state_.data_precision == 8 &&
           (space == JCS_YCbCr || space == JCS_GRAYSCALE || space == JCS_RGB);
  }
  const char* problem() const { return problem_; }

 private:
  // libjpeg's errors leave by longjmp, so `calls` must own nothing.
  template <class Calls>
  bool attempt(const Calls& calls) {
    if (setjmp(escape_) != 0) return false;
    calls();
    return true;
  }

  [[noreturn]] static void give_up(j_common_ptr state) {
    Decoder& self = *static_cast<Decoder*>(state->client_data);
    state->err->format_message(state, self.problem_);
    std::longjmp(self.escape_, 1);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  char problem_[JMSG_LENGTH_MAX] = {};
};

}  // namespace

std::optional<std::pair<int64_t, int64_t>> jpeg_size(std::span<const uint8_t> file) {
  Decoder decoder;
  if (!decoder.read_header(file) || !decoder.converts_to_rgb()) return std::nullopt;
  return std::pair(decoder.width(), decoder.height());
}

void decode_jpeg(std::span<const uint8_t> file, int64_t left, int64_t top, const Target& target) {
  Decoder decoder;
  OF_CHECK(decoder.read_header(file), decoder.problem());
  OF_CHECK_AS(kValue,
              left >= 0 && top >= 0 && target.width <= decoder.width() - left &&
                  target.height <= decoder.height() - top,
              "the region does not lie within the image");
  OF_ASSERT(target.channels == 3);
  OF_CHECK(decoder.read_region(left, top, target), decoder.problem());
}

}  // namespace oneflow::image

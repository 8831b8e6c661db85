#include "oneflow/ops/draw.h"

#include <cmath>
#include <limits>

#include "oneflow/common/meta_device.h"
#include "oneflow/kernels/generate.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/sort.h"
#include "oneflow/tensor/dispatch.h"
#include "oneflow/tensor/tape.h"
#include "oneflow/tensor/tracer.h"

namespace oneflow::ops {
namespace {

using random::Distribution;
using random::Draw;
using random::Recipe;
using random::TwisterDraw;

struct Scope {
  random::Window window{};
  int64_t total = 0;
  uint64_t branch = 0;
};
thread_local Scope scope;

Generator& generator_for(Device device, const GeneratorRef& given) {
  Generator& generator = given != nullptr ? *given : *default_generator(device);
  OF_CHECK(generator.device.type == device.type, "expected a '", device.type_name(),
           "' generator, but got one for '", generator.device.type_name(), "'");
  return generator;
}

// To be called just before the instruction that draws from it.
Generator& announced_generator(Device device, const GeneratorRef& given) {
  Generator& generator = generator_for(device, given);
  if (Tracer* tracer = current_tracer()) tracer->on_generator(given);
  return generator;
}

Tensor from_philox(const Tensor& target, Draw draw, const GeneratorRef& given) {
  const Device device = target.device();
  if (device == kMetaDevice) return target;
  // The kernel writes elements in their logical order, and knows nothing of gradients.
  if (!target.is_contiguous() || needs_grad(target)) {
    return copy_(target, from_philox(blank(target.shape(), target.dtype(), device), draw, given));
  }
  Generator& generator = announced_generator(device, given);
  draw.seed = generator.seed;
  draw.offset = generator.offset++;
  draw.window = scope.window;
  draw.precision = precision_of(target.dtype());
  begin_in_place(target, false);
  dispatch(device, kernels::kRandom, draw, {writes(target)});
  return target;
}

Draw real_draw(Distribution distribution, double a, double b) {
  return {0, 0, distribution, 0, a, b, 0, 0, {}};
}

int64_t drawn_count(const Tensor& target) {
  return scope.window.run != 0 ? scope.total : target.numel();
}

// As in PyTorch, elements are drawn in the order in which they lie in memory.
Tensor from_twister(const Tensor& target, TwisterDraw draw, const GeneratorRef& given) {
  const bool in_window = scope.window.run != 0;
  if (!(in_window ? target.is_contiguous() : target.is_dense()) || needs_grad(target)) {
    const Tensor dense = in_window ? blank(target.shape(), target.dtype(), target.device())
                                   : blank_like(target, target.dtype());
    return copy_(target, from_twister(dense, draw, given));
  }
  draw.total = drawn_count(target);
  draw.window = scope.window;
  draw.precision = precision_of(target.dtype());
  begin_in_place(target, false);
  const int64_t normals = draw.recipe == Recipe::kNormalPairs ? draw.total : 0;
  const Tensor tape =
      take_tape(announced_generator(target.device(), given), {draw.words(), normals, scope.branch});
  vm::Operand output = writes(target);
  if (!target.is_contiguous()) {
    output.shape = {target.numel()};
    output.strides = {1};
  }
  dispatch(target.device(), kernels::kTwisterDraw, draw, {output, reads(tape)});
  return target;
}

int words_of_a_real(DType dtype) { return dtype == DType::kFloat64 ? 2 : 1; }

// Normal numbers, which no device flushes to 0, but for float16, whose subnormals are common.
double least_positive(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-24;
  return dtype == DType::kFloat64 ? std::numeric_limits<double>::min()
                                  : std::numeric_limits<float>::min();
}

double most_finite(DType dtype) {
  if (dtype == DType::kFloat64) return std::numeric_limits<double>::max();
  return std::ldexp(1 - std::ldexp(1, -precision_of(dtype)), dtype == DType::kFloat16 ? 16 : 128);
}

}  // namespace

bool follows_twister(Device device, const GeneratorRef& given) {
  return device != kMetaDevice && generator_for(device, given).twister != nullptr;
}

Tensor draw_uniform(const Tensor& target, double from, double to, const GeneratorRef& given) {
  if (!follows_twister(target.device(), given))
    return from_philox(target, real_draw(Distribution::kUniform, from, to), given);
  return from_twister(target, {.words_each = words_of_a_real(target.dtype()), .a = from, .b = to},
                      given);
}

Tensor draw_normal(const Tensor& target, double mean, double deviation, const GeneratorRef& given) {
  if (!follows_twister(target.device(), given))
    return from_philox(target, real_draw(Distribution::kNormal, mean, deviation), given);
  const bool in_groups = drawn_count(target) >= TwisterDraw::kGroup &&
                         (scope.window.run != 0 || target.is_contiguous());
  return from_twister(target,
                      {.recipe = in_groups ? Recipe::kNormalGroups : Recipe::kNormalPairs,
                       .words_each = words_of_a_real(target.dtype()),
                       .a = mean,
                       .b = deviation},
                      given);
}

Tensor draw_exponential(const Tensor& target, double rate, const GeneratorRef& given) {
  const double least = std::isinf(rate) ? 0 : least_positive(target.dtype());
  if (follows_twister(target.device(), given)) {
    return from_twister(
        target, {.recipe = Recipe::kExponential, .words_each = 2, .a = rate, .b = least}, given);
  }
  const DType dtype = math_dtype(target.dtype());
  const bool in_place = dtype == target.dtype() && target.is_contiguous() && !needs_grad(target);
  const Tensor values =
      draw_uniform(in_place ? target : blank(target.shape(), dtype, target.device()), 0, 1, given);
  const auto apply = [&](PointwiseOp op, auto... numbers) {
    pointwise_into(values, op, {values, numbers...});
  };
  // A uniform 0 stands for the values up to the next, so it is moved to their middle.
  apply(PointwiseOp::clamp_min, std::ldexp(0.5, -precision_of(dtype)));
  apply(PointwiseOp::neg);
  apply(PointwiseOp::log1p);
  apply(PointwiseOp::true_divide, -rate);
  apply(PointwiseOp::clamp, least, most_finite(target.dtype()));
  return in_place ? target : copy_(target, values);
}

Tensor draw_bernoulli(const Tensor& target, double probability, const GeneratorRef& given) {
  if (!follows_twister(target.device(), given))
    return from_philox(target, real_draw(Distribution::kBernoulli, probability, 0), given);
  return from_twister(target, {.recipe = Recipe::kBernoulli, .words_each = 2, .a = probability},
                      given);
}

Tensor draw_integers(const Tensor& target, int64_t low, uint64_t range, bool wide,
                     const GeneratorRef& given) {
  if (!follows_twister(target.device(), given))
    return from_philox(target, {0, 0, Distribution::kInteger, 0, 0, 0, low, range, {}}, given);
  if (range == 0) low = 0;
  return from_twister(
      target, {.recipe = Recipe::kInteger, .words_each = wide ? 2 : 1, .low = low, .range = range},
      given);
}

Tensor draw_permutation(int64_t count, Device device, const GeneratorRef& given) {
  const Tensor values = blank({count}, DType::kInt64, device);
  if (!follows_twister(device, given)) {
    // Two keys are equal too rarely to bias the order, and each byte of them costs the sort a pass.
    constexpr int64_t kMostWithShortKeys = int64_t{1} << 24;
    draw_integers(values, 0, 0, true, given);
    if (count <= kMostWithShortKeys)
      pointwise_into(values, PointwiseOp::bitwise_right_shift, {values, 16});
    return sort(values, 0, false).indices;
  }
  constexpr int64_t kFewestWide = std::numeric_limits<uint32_t>::max() / 20;
  return from_twister(
      values, {.recipe = Recipe::kPermutation, .words_each = count < kFewestWide ? 1 : 2}, given);
}

Tensor bernoulli_tape(int64_t count) {
  return take_tape(announced_generator(Device{}, nullptr), {2 * count, 0, scope.branch});
}

DrawWindow::DrawWindow(int64_t total, int64_t first, int64_t run, int64_t stride) {
  scope.total = total;
  scope.window = {first, run, stride};
}

DrawWindow::~DrawWindow() { scope.window = {}; }

DrawBranch::DrawBranch(uint64_t branch) { scope.branch = branch; }

DrawBranch::~DrawBranch() { scope.branch = 0; }

}  // namespace oneflow::ops

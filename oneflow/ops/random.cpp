#include "oneflow/ops/random.h"

#include <bit>
#include <cmath>
#include <utility>

#include "oneflow/common/meta_device.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/draw.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/require.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/search.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/sort.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

using MaybeDType = std::optional<DType>;
using MaybeDevice = std::optional<Device>;
using MaybeFormat = std::optional<MemoryFormat>;

// For noise that goes with each element of `like`. A twister draws in the order of its memory.
Tensor blank_noise(const Tensor& like, DType dtype, const GeneratorRef& generator) {
  return like.device() == kMetaDevice || follows_twister(like.device(), generator)
             ? blank_like(like, dtype)
             : blank(like.shape(), dtype, like.device());
}

// Waits for the values.
bool holds_everywhere(const Tensor& condition) { return item(all(condition)).to_bool(); }

Tensor uniform_(const Tensor& target, double from, double to, const GeneratorRef& generator) {
  check_floating(target);
  const auto holds = [&](double value) {
    return std::isfinite(value) && Scalar(value).fits(target.dtype());
  };
  OF_CHECK(from <= to && holds(from) && holds(to) && holds(to - from), "cannot draw ",
           target.dtype(), " values from the range [", from, ", ", to, ")");
  return draw_uniform(target, from, to, generator);
}

Tensor normal_(const Tensor& target, double mean, double deviation, const GeneratorRef& generator) {
  check_floating(target);
  OF_CHECK(deviation >= 0, "the standard deviation must not be negative, but is ", deviation);
  return draw_normal(target, mean, deviation, generator);
}

Tensor bernoulli_(const Tensor& target, const Arg& probability, const GeneratorRef& generator) {
  if (probability.is_tensor()) {
    check_floating(probability.tensor);
    const auto check = [&] {
      return zero_if(all(pw::logical_and(pw::ge(probability, 0), pw::le(probability, 1))),
                     "every probability must be from 0 to 1");
    };
    // The CPU refuses before it draws. A GPU checks in the pass that compares.
    if (probability.tensor.device().is_cpu()) check();
    const DType dtype = math_dtype(probability.tensor.dtype());
    const Tensor hits =
        pw::lt(uniform_(blank_noise(target, dtype, generator), 0, 1, generator), probability);
    return copy_(target,
                 probability.tensor.device().is_cpu() ? hits : pw::logical_or(hits, check()));
  }
  const double p = probability.scalar.to_double();
  OF_CHECK(p >= 0 && p <= 1, "the probability must be from 0 to 1, but is ", p);
  return draw_bernoulli(target, p, generator);
}

// Draws in [from, to) that floats with gaps between their whole numbers cannot round out of it.
void keep_rounding_inside(int64_t& from, int64_t& to, DType dtype) {
  const auto rounded = [&](int64_t value) -> long double {
    return Scalar(value).rounded_to(dtype).to_double();
  };
  const auto gap_at = [&](int64_t value) {
    const uint64_t size = value < 0 ? -static_cast<uint64_t>(value) : value;
    return int64_t{1} << (std::bit_width(size) - precision_of(dtype));
  };
  const int64_t asked_from = from;
  const int64_t asked_to = to;
  if (rounded(from + 1) < from) {
    from = static_cast<int64_t>(rounded(from + 1) + gap_at(from + 1));
  } else if (rounded(from) < from) {
    ++from;
  }
  if (rounded(to - 1) >= to) to = static_cast<int64_t>(rounded(to - 1) - gap_at(to - 1));
  OF_CHECK(from < to, dtype, " has too few whole numbers in the range [", asked_from, ", ",
           asked_to, "). Use a wider dtype");
}

// Without `to`, draws up to the last whole number before which the dtype has no gaps.
Tensor random_(const Tensor& target, int64_t from, std::optional<int64_t> to,
               const GeneratorRef& generator) {
  const DType dtype = target.dtype();
  // For uint64 it wraps around to 0.
  const uint64_t limit = (uint64_t{2} << (precision_of(dtype) - 1)) + (is_floating(dtype) ? 1 : 0);
  if (to) {
    OF_CHECK(from < *to, "the lower bound ", from, " must be less than the upper bound ", *to);
    const auto holds = [&](int64_t value) {
      return is_floating(dtype) ? Scalar(value).fits(dtype)
                                : Scalar(value).rounded_to(dtype).to_int() == value;
    };
    OF_CHECK(holds(from) && holds(*to - 1), "the range [", from, ", ", *to,
             ") is out of bounds for ", dtype);
    if (is_floating(dtype)) keep_rounding_inside(from, *to, dtype);
  } else {
    OF_CHECK(from < 0 || static_cast<uint64_t>(from) <= limit - 1, "the lower bound ", from,
             " is out of bounds for ", dtype);
  }
  const uint64_t range = (to ? static_cast<uint64_t>(*to) : limit) - static_cast<uint64_t>(from);
  constexpr uint64_t kLeastWideRange = uint64_t{1} << 28;
  const bool is_wide = range == 0 || range >= kLeastWideRange;
  if (!is_wide_unsigned(dtype)) return draw_integers(target, from, range, is_wide, generator);
  const Tensor words = blank_like(target, DType::kInt64);
  return copy_(target, draw_integers(words, from, range, is_wide, generator));
}

Tensor random_below_(const Tensor& target, std::optional<int64_t> to,
                     const GeneratorRef& generator) {
  if (to || target.dtype() != DType::kInt32) return random_(target, 0, to, generator);
  return draw_integers(target, 0, uint64_t{1} << precision_of(DType::kInt32), false, generator);
}

Tensor exponential_(const Tensor& target, double rate, const GeneratorRef& generator) {
  check_floating(target);
  OF_CHECK(rate > 0, "the rate must be positive, but is ", rate);
  return draw_exponential(target, rate, generator);
}

Tensor blank_float(const Dims& shape, MaybeDType dtype, MaybeDevice device) {
  return blank(shape, dtype.value_or(settings().default_dtype), resolve_device(device));
}

// rand and randn, which are uniform_ and normal_ with the parameters 0 and 1.
template <Tensor (*kFill)(const Tensor&, double, double, const GeneratorRef&)>
struct Standard {
  static Tensor make(const Dims& shape, const GeneratorRef& generator, MaybeDType dtype,
                     MaybeDevice device) {
    return kFill(blank_float(shape, dtype, device), 0, 1, generator);
  }
  static Tensor like(const Tensor& other, const GeneratorRef& generator, MaybeDType dtype,
                     MaybeDevice device, MaybeFormat format) {
    return kFill(blank_following(other, dtype, device, format), 0, 1, generator);
  }
};

Tensor randint(int64_t low, int64_t high, const Dims& shape, const GeneratorRef& generator,
               MaybeDType dtype, MaybeDevice device) {
  return random_(blank(shape, dtype.value_or(DType::kInt64), resolve_device(device)), low, high,
                 generator);
}

Tensor randint_like(const Tensor& like, int64_t low, int64_t high, const GeneratorRef& generator,
                    MaybeDType dtype, MaybeDevice device, MaybeFormat format) {
  return random_(blank_following(like, dtype, device, format), low, high, generator);
}

Tensor randperm(int64_t count, const GeneratorRef& generator, MaybeDType dtype,
                MaybeDevice device) {
  check_shape({count});
  const DType type = dtype.value_or(DType::kInt64);
  const bool counts = is_floating(type) ? count - 1 <= int64_t{1} << precision_of(type)
                                        : Scalar(count - 1).rounded_to(type).to_int() == count - 1;
  OF_CHECK(count == 0 || counts, type, " cannot count up to ", count - 1);
  return to_dtype(draw_permutation(count, resolve_device(device), generator), type);
}

Tensor normal(const Arg& mean, const Arg& deviation, const GeneratorRef& generator) {
  OF_CHECK_AS(kType, mean.is_tensor() || deviation.is_tensor(),
              "a size is needed when mean and std are numbers");
  OF_CHECK(deviation.is_tensor() ? holds_everywhere(pw::ge(deviation, 0))
                                 : deviation.scalar.to_double() >= 0,
           "the standard deviation must not be negative");
  const GradMode no_grad(false);
  const Tensor center = contiguous(mean + deviation * 0);
  return center + normal_(blank_like(center, center.dtype()), 0, 1, generator) * deviation;
}

// Finds each uniform draw among the running totals of its row.
Tensor draw_with_replacement(Tensor weights, int64_t count, const GeneratorRef& generator) {
  const int64_t last = weights.size(-1) - 1;
  const Tensor totals = cumsum(std::exchange(weights, {}), -1, DType::kFloat64);
  const Tensor draws =
      uniform_(blank({totals.size(0), count}, DType::kFloat64, totals.device()), 0, 1, generator) *
      narrow(totals, -1, last, 1);
  return pw::clamp_max(search_sorted(totals, draws, true, false), last);
}

// Each category arrives after an exponential time with its weight as the rate.
Tensor draw_without_replacement(const Tensor& weights, int64_t count,
                                const GeneratorRef& generator) {
  const Tensor times = exponential_(blank_like(weights, DType::kFloat64), 1, generator);
  pointwise_into(times, PointwiseOp::true_divide, {times, weights});
  // A weight of -0 never arrives either.
  pointwise_into(times, PointwiseOp::abs, {times});
  return topk(times, count, -1, false).indices;
}

Tensor multinomial(const Tensor& input, int64_t count, bool replacement,
                   const GeneratorRef& generator) {
  OF_CHECK(is_floating(input.dtype()) && (input.rank() == 1 || input.rank() == 2),
           "expected a floating-point vector or matrix of weights, but got ", input.dtype(),
           input.shape());
  const int64_t categories = input.size(-1);
  OF_CHECK(count > 0 && categories > 0 && (replacement || count <= categories), "cannot draw ",
           count, " samples from ", categories, " categories",
           replacement ? "" : " without replacement");
  Tensor weights = input.rank() == 1 ? unsqueeze(detach(input), 0) : detach(input);
  const Tensor largest = amax(weights, Dims{-1}, true);
  const Tensor is_valid =
      all(pw::logical_and(pw::logical_and(pw::isfinite(largest), pw::gt(largest, 0)),
                          pw::ge(amin(weights, Dims{-1}, true), 0)));
  // Generating text must not wait for each token's weights.
  const Tensor zero = zero_if(
      is_valid, "the weights must be finite and not negative, and each row needs a positive one");
  // The sums and quotients of narrower weights are all within the range of float64.
  if (weights.dtype() == DType::kFloat64) weights = weights / largest;
  // PyTorch makes a single draw the second way.
  const Tensor drawn = replacement && (count > 1 || !follows_twister(input.device(), generator))
                           ? draw_with_replacement(std::move(weights), count, generator)
                           : draw_without_replacement(weights, count, generator);
  return (input.rank() == 1 ? select(drawn, 0, 0) : drawn) + zero;
}

std::optional<Value> batch_multinomial(BatchCall& call) {
  return call.rank() == 1 ? batch_leading<1>(call) : std::nullopt;
}

bool drops_out(const OpCall& call) { return call.flag("training") && call.flag("p"); }

// The mask comes from a call that depends on no tensor.
std::optional<Value> decompose_dropout(const OpCall& call) {
  const Tensor& input = call.first();
  if (!drops_out(call)) return input;
  if (!is_floating(input.dtype()) || input.device() == kMetaDevice) return std::nullopt;
  const Tensor ones = invoke("ones", {input.shape(), math_dtype(input.dtype()), input.device()});
  const Tensor factors = invoke("dropout", {ones, call["p"]});
  if (call.in_place()) return invoke("mul_", {input, factors});
  return invoke("to", {invoke("mul", {input, factors}), input.dtype()});
}

constexpr Rules kDrawing{.batch = batch_pointwise, .forward = {Forward::kConstant}};

#define OF_OPTIONS "generator=None, dtype=None, device=None"
#define OF_LIKE_OPTIONS OF_OPTIONS ", memory_format=None"
constexpr Forms kNew = kFunction | kFactory;

const OpTable table{
    def("rand(*size, " OF_OPTIONS ")", kNew, Standard<uniform_>::make, "Uniform values in [0, 1)."),
    def("randn(*size, " OF_OPTIONS ")", kNew, Standard<normal_>::make, "Standard normal values."),
    def("rand_like(input, *, " OF_LIKE_OPTIONS ")", kNew, Standard<uniform_>::like,
        "Uniform values in [0, 1), shaped like `input`.", kDrawing),
    def("randn_like(input, *, " OF_LIKE_OPTIONS ")", kNew, Standard<normal_>::like,
        "Standard normal values, shaped like `input`.", kDrawing),
    def("randint(low, high, size, *, " OF_OPTIONS ")", kNew, randint,
        "Uniform whole numbers in [low, high)."),
    def(
        "randint(high, size, *, " OF_OPTIONS ")", kNew,
        [](int64_t high, const Dims& shape, const GeneratorRef& generator, MaybeDType dtype,
           MaybeDevice device) { return randint(0, high, shape, generator, dtype, device); },
        ""),
    def("randint_like(input, low, high, *, " OF_LIKE_OPTIONS ")", kNew, randint_like,
        "Uniform whole numbers in [low, high), shaped like `input`.", kDrawing),
    def(
        "randint_like(input, high, *, " OF_LIKE_OPTIONS ")", kNew,
        [](const Tensor& like, int64_t high, const GeneratorRef& generator, MaybeDType dtype,
           MaybeDevice device, MaybeFormat format) {
          return randint_like(like, 0, high, generator, dtype, device, format);
        },
        "", kDrawing),
    def("randperm(n, *, " OF_OPTIONS ")", kNew, randperm,
        "The numbers from 0 to n - 1 in a random order."),
    def(
        "normal(mean, std, size, *, " OF_OPTIONS ")", kNew,
        [](double mean, double deviation, const Dims& shape, const GeneratorRef& generator,
           MaybeDType dtype, MaybeDevice device) {
          return normal_(blank_float(shape, dtype, device), mean, deviation, generator);
        },
        "Normal values with the given means and standard deviations."),
    def("normal(mean, std=1.0, *, generator=None)", kFunction, normal, "", kDrawing),
    def(
        "bernoulli(input, p=None, *, generator=None)", kBoth,
        [](const Tensor& input, std::optional<double> p, const GeneratorRef& generator) {
          return bernoulli_(blank(input.shape(), input.dtype(), input.device()),
                            p ? Arg(*p) : Arg(input), generator);
        },
        "Ones with the probabilities in `input`, or with probability p, and else zeros.", kDrawing),
    def("multinomial(input, num_samples, replacement=False, *, generator=None)", kBoth, multinomial,
        "Draws indices along the last dimension, with chances in proportion to `input`.",
        {.batch = batch_multinomial}),
    def("uniform_(input, a=0.0, to=1.0, *, generator=None)", kMethod, uniform_,
        "Fills with uniform values in [a, to).", kDrawing),
    def("normal_(input, mean=0.0, std=1.0, *, generator=None)", kMethod, normal_,
        "Fills with normal values.", kDrawing),
    def("bernoulli_(input, p=0.5, *, generator=None)", kMethod, bernoulli_,
        "Fills with ones, with probability p, and else zeros.", kDrawing),
    def("exponential_(input, lambd=1.0, *, generator=None)", kMethod, exponential_,
        "Fills with exponential values of the given rate.", kDrawing),
    def("random_(input, to=None, *, generator=None)", kMethod, random_below_,
        "Fills with uniform whole numbers in [a, to).", kDrawing),
    def("random_(input, a, to, *, generator=None)", kMethod, random_, "", kDrawing),
    def("dropout(input, p=0.5, training=True, inplace=False)", kHidden, dropout,
        "In training, zeroes each element with probability p and scales the rest by 1 / (1 - p).",
        {.batch = batch_pointwise, .decompose = decompose_dropout, .draws = drops_out}),
};

}  // namespace

Tensor dropout_mask(const Tensor& input, double p) {
  const Tensor keep = blank_noise(input, DType::kBool, nullptr);
  if (p == 1 && follows_twister(input.device(), nullptr)) return fill_(keep, false);
  return draw_bernoulli(keep, 1 - p, nullptr);
}

Tensor dropout(const Tensor& input, double p, bool training, bool in_place) {
  OF_CHECK_AS(kValue, p >= 0 && p <= 1, "the probability must be from 0 to 1, but is ", p);
  if (!training || p == 0) return input;
  if (p == 1 && !is_floating(input.dtype()))
    return in_place ? fill_(input, 0) : full(input.shape(), 0, input.dtype(), input.device());
  check_floating(input);
  const Tensor keep = dropout_mask(input, p);
  const double scale = p == 1 ? 0 : 1 / (1 - p);
  if (in_place) return pointwise_into(input, PointwiseOp::masked_scale, {input, keep, scale});
  return pw::masked_scale(input, keep, scale);
}

Tensor random_seeds(const Dims& shape, Device device) {
  return random_(blank(shape, DType::kInt64, device), 0, std::nullopt, nullptr);
}

}  // namespace oneflow::ops

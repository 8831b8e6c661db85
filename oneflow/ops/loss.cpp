// The classification losses. The others are compositions in oneflow.nn.functional.

#include "oneflow/ops/copy.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/softmax.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

int class_axis(const Tensor& input) {
  OF_CHECK_AS(kValue, input.rank() > 0, "the input needs a dimension of classes, but it has none");
  return input.rank() == 1 ? 0 : 1;
}

// Losses are added up in at least float32.
Tensor widened(const Tensor& tensor) { return to_dtype(tensor, math_dtype(tensor.dtype())); }

Tensor weighted_by_class(const Tensor& scores, const Tensor& weight) {
  if (!weight.defined()) return scores;
  Dims shape = Dims::filled(scores.rank() - class_axis(scores), 1);
  shape[0] = weight.numel();
  return scores * view(weight, shape);
}

void check_arguments(const Tensor& input, const Tensor& target, const Tensor& weight,
                     const std::string& reduction) {
  OF_CHECK_AS(kValue, reduction == "none" || reduction == "mean" || reduction == "sum", reduction,
              " is not a valid value for reduction");
  check_floating(input);
  check_same_device(input, target);
  check_same_dtype_and_device(input, weight);
  const int64_t classes = input.size(class_axis(input));
  OF_CHECK(!weight.defined() || weight.shape() == Dims{classes},
           "expected a weight for each of the ", classes, " classes, but its shape is ",
           weight.shape());
}

Tensor loss_of_labels(const Tensor& scores, const Tensor& target, const Tensor& weight,
                      int64_t ignore_index, const std::string& reduction, double smoothing) {
  const int axis = class_axis(scores);
  Dims expected = scores.shape();
  expected.erase(axis);
  OF_CHECK(target.dtype() == DType::kInt64 || target.dtype() == DType::kUInt8,
           "expected int64 class indices, but the target is ", target.dtype());
  const Tensor labels =
      to_dtype(axis == 0 && target.numel() == 1 ? view(target, {}) : target, DType::kInt64);
  OF_CHECK_AS(kValue, axis == 0 || labels.rank() == 0 || labels.size(0) == scores.size(0),
              "the input has a batch of ", scores.size(0), " but the target has ", labels.size(0));
  OF_CHECK(labels.shape() == expected, "expected a target of shape ", expected, " for the input ",
           scores.shape(), ", but it has shape ", target.shape());

  const Tensor counted = pw::ne(labels, ignore_index);
  const Tensor classes = pw::where(counted, labels, 0);
  Tensor gains = widened(squeeze(gather(scores, axis, unsqueeze(classes, axis)), Dims{axis}));
  Tensor shares = counted;
  if (weight.defined()) {
    shares = pw::where(counted, widened(index(weight, {classes})), 0);
    gains = gains * shares;
  }
  if (smoothing > 0) {
    const Tensor spread = mean(weighted_by_class(scores, weight), Dims{axis}, false, gains.dtype());
    gains = gains * (1 - smoothing) + spread * smoothing;
  }
  Tensor loss = pw::where(counted, -gains, 0);
  if (reduction != "none") loss = sum(loss);
  if (reduction == "mean") loss = loss / sum(shares);
  return to_dtype(loss, scores.dtype());
}

Tensor loss_of_probabilities(const Tensor& scores, const Tensor& target, const Tensor& weight,
                             const std::string& reduction, double smoothing) {
  OF_CHECK(is_floating(target.dtype()),
           "a target of the input's shape holds probabilities, but this one is ", target.dtype());
  const int axis = class_axis(scores);
  const double uniform = smoothing / static_cast<double>(scores.size(axis));
  const Tensor wanted = smoothing > 0 ? target * (1 - smoothing) + uniform : target;
  const Tensor terms = weighted_by_class(scores * wanted, weight);
  const Tensor loss = -sum(terms, Dims{axis}, false, math_dtype(terms.dtype()));
  if (reduction == "none") return to_dtype(loss, terms.dtype());
  return to_dtype(reduction == "mean" ? mean(loss) : sum(loss), terms.dtype());
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                int64_t ignore_index, const std::string& reduction) {
  check_arguments(input, target, weight, reduction);
  return loss_of_labels(input, target, weight, ignore_index, reduction, 0);
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                     int64_t ignore_index, const std::string& reduction, double smoothing) {
  check_arguments(input, target, weight, reduction);
  OF_CHECK(smoothing >= 0 && smoothing <= 1, "label_smoothing must be from 0 to 1, but is ",
           smoothing);
  const Tensor scores = log_softmax(input, class_axis(input));
  if (target.shape() != input.shape())
    return loss_of_labels(scores, target, weight, ignore_index, reduction, smoothing);
  OF_CHECK(ignore_index < 0, "ignore_index does not apply to a target of probabilities");
  return loss_of_probabilities(scores, target, weight, reduction, smoothing);
}

const OpTable table{
    def("nll_loss(input, target, weight=None, *, ignore_index=-100, reduction='mean')", kHidden,
        nll_loss, "The negative of each target class's log-probability."),
    def("cross_entropy(input, target, weight=None, *, ignore_index=-100, reduction='mean', "
        "label_smoothing=0.0)",
        kHidden, cross_entropy,
        "The cross-entropy of logits against class indices or class probabilities."),
};

}  // namespace
}  // namespace oneflow::ops

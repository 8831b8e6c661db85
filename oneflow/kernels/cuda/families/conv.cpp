#include "oneflow/kernels/conv.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "oneflow/common/logging.h"
#include "oneflow/common/strides.h"
#include "oneflow/device/cuda/context.h"
#include "oneflow/kernels/cuda/compilation/launcher.h"
#include "oneflow/kernels/cuda/families/conv_epilogue.h"
#include "oneflow/kernels/cuda/families/conv_folding.h"
#include "oneflow/kernels/cuda/families/depthwise.h"
#include "oneflow/kernels/cuda/families/pointwise.h"
#include "oneflow/kernels/cuda/libraries/cudnn_plan.h"
#include "oneflow/kernels/cuda/libraries/plan_cache.h"
#include "oneflow/kernels/cuda/libraries/tuner.h"
#include "oneflow/vm/access.h"

namespace oneflow::cuda {
namespace {

// A plan may use this much workspace, plus so many times the size of its tensors: enough for the
// engines that pad or transpose them, and too little for those that unfold the input.
constexpr size_t kWorkspaceBase = 64 << 20;
constexpr size_t kWorkspacePerTensorByte = 2;
// Tuning must not raise the peak of memory. A rival to the first plan gets only this much, plus the
// room that cuDNN takes anyway to transpose tensors that are not channels-last.
constexpr size_t kRivalWorkspaceBase = 8 << 20;
constexpr uintptr_t kBestAlignment = 32;
// cuDNN asks for this much even of 16-bit tensors.
constexpr uint8_t kLeastAlignment = 4;
// Most engines count elements in 32 bits.
constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();
constexpr size_t kMostPlansAhead = 1024;

// Indexed by ConvTensor.
using Tensors = std::array<vm::Operand, kConvTensors>;

size_t total_bytes(const Tensors& tensors) {
  return bytes_of(tensors[0]) + bytes_of(tensors[1]) + bytes_of(tensors[2]);
}

size_t first_workspace_limit(const Tensors& tensors) {
  return kWorkspaceBase + kWorkspacePerTensorByte * total_bytes(tensors);
}

bool all_channels_last(const Tensors& tensors) {
  return std::ranges::all_of(tensors, [](const vm::Operand& tensor) {
    return is_channels_last(tensor.shape, tensor.strides);
  });
}

ConvProblem problem_of(const kernels::ConvAttrs& attrs, const Tensors& tensors, ConvTensor result,
                       bool channels_last) {
  ConvProblem problem{};
  problem.rank = static_cast<uint8_t>(tensors[result].rank());
  problem.result = result;
  problem.dtype = tensors[result].dtype;
  problem.channels_last = channels_last;
  if (problem.dtype == DType::kFloat32 && !attrs.allow_tf32) {
    problem.flags |= ConvProblem::kNoTensorCores;
  }
  if (attrs.deterministic) problem.flags |= ConvProblem::kDeterministic;
  for (int k = 0; k < kConvTensors; ++k) {
    std::ranges::copy(tensors[k].shape, problem.shapes[k]);
    problem.alignments[k] = static_cast<uint8_t>(alignment_of(tensors[k].data, kBestAlignment));
  }
  std::copy_n(attrs.stride, problem.rank - 2, problem.stride);
  std::copy_n(attrs.padding, problem.rank - 2, problem.padding);
  std::copy_n(attrs.dilation, problem.rank - 2, problem.dilation);
  return problem;
}

// Only as much as cuDNN's precompiled engines can include.
void add_epilogue(ConvProblem& problem, const ConvEpilogue& epilogue) {
  if (epilogue.is_bias) problem.flags |= ConvProblem::kSubtracts;
  if (problem.result != kConvOutput || !problem.channels_last ||
      !epilogue.suits_cudnn(problem.dtype)) {
    return;
  }
  problem.flags |= ConvProblem::kShift | (epilogue.relu ? ConvProblem::kRelu : 0);
  if (!epilogue.residual.present()) return;
  problem.flags |= ConvProblem::kResidual;
  uint8_t& alignment = problem.alignments[kConvOutput];
  alignment = static_cast<uint8_t>(alignment_of(epilogue.residual.data, alignment));
}

// One launch's work, which any plan for its problem can do.
struct Convolution {
  // Returns false if the plan refuses.
  bool run(const Cudnn& cudnn, const ConvPlan& plan, void* workspace) const {
    const ConvAddresses addresses{{tensors[0].data, tensors[1].data, tensors[2].data},
                                  data_or_null(epilogue.shift),
                                  data_or_null(epilogue.residual)};
    if (!plan.has_epilogue) load_bias();
    if (!cudnn.execute(plan, addresses, workspace)) return false;
    if (!plan.has_epilogue) apply_rest();
    return true;
  }

  void load_bias() const {
    if (epilogue.is_bias)
      negate_elements(context, tensors[result], epilogue.spread_shift(tensors[result]));
  }
  void apply_rest() const {
    (epilogue.is_bias ? epilogue.after_shift() : epilogue).apply(context, tensors[result]);
  }

  vm::KernelContext& context;
  const Tensors& tensors;
  ConvTensor result;
  const ConvEpilogue& epilogue;
};

// A convolution overwrites its whole result, so a trial may write there too.
class ConvCandidates final : public Candidates {
 public:
  // adopt() sets `plan`.
  ConvCandidates(const Cudnn& cudnn, const ConvProblem& problem, const Convolution& work,
                 Workspace& workspace, std::optional<ConvPlan>& plan)
      : cudnn_(cudnn),
        problem_(problem),
        work_(work),
        workspace_(workspace),
        plan_(plan),
        workspace_limit_(
            plan ? std::max(plan->workspace_bytes, kRivalWorkspaceBase + total_bytes(work.tensors))
                 : first_workspace_limit(work.tensors)) {}

  std::string_view problem() const override { return problem_bytes(problem_); }
  uint64_t addresses() const override {
    return hash_addresses(work_.tensors[0].data, work_.tensors[1].data, work_.tensors[2].data);
  }
  int count() override { return static_cast<int>(makers().size()); }
  std::optional<std::string> build(int index) override {
    std::optional<ConvPlan> built = makers()[index]();
    if (!built || built->workspace_bytes > workspace_limit_) return std::nullopt;
    latest_ = std::move(*built);
    return latest_.name;
  }
  bool try_out() override {
    return work_.run(cudnn_, latest_, workspace_.take(latest_.workspace_bytes));
  }
  void adopt() override { plan_ = latest_; }

 private:
  const std::vector<ConvPlanMaker>& makers() {
    if (!makers_) makers_ = cudnn_.rivals(problem_);
    return *makers_;
  }

  const Cudnn& cudnn_;
  const ConvProblem& problem_;
  const Convolution& work_;
  Workspace& workspace_;
  std::optional<ConvPlan>& plan_;
  size_t workspace_limit_;
  std::optional<std::vector<ConvPlanMaker>> makers_;
  ConvPlan latest_{};
};

class Convolver {
 public:
  explicit Convolver(CudaStream& stream)
      : stream_(stream), cudnn_(stream), tuner_(stream, Cudnn::name_and_version()) {}

  // Returns false, having done nothing, if cuDNN has no plan for the tensors as they are.
  bool convolve(const Convolution& work, const kernels::ConvAttrs& attrs, bool channels_last) {
    vm::KernelContext& context = work.context;
    const Tensors& tensors = work.tensors;
    ConvProblem problem = problem_of(attrs, tensors, work.result, channels_last);
    add_epilogue(problem, work.epilogue);
    if (std::ranges::min(problem.alignments) < kLeastAlignment) return false;
    if (stream_.is_dry_run) {
      if (!choices_.has(problem)) prepare(problem, tensors);
      work.load_bias();
      work.apply_rest();
      return true;
    }
    Workspace workspace(context);
    Choice& choice = choices_.find(problem, [&] { return choose(problem, work, workspace); });
    if (choice.plan && !choice.tuning.settled) {
      ConvCandidates candidates(cudnn_, problem, work, workspace, choice.plan);
      tuner_.advance(context, choice.tuning, candidates);
    }
    while (choice.plan) {
      void* block = take_workspace(workspace, problem, *choice.plan, choice.refused);
      if (work.run(cudnn_, *choice.plan, block)) return true;
      choice.refused.push_back(choice.plan->name);
      choice.plan = cudnn_.choose(problem, first_workspace_limit(tensors), choice.refused);
    }
    return false;
  }

 private:
  struct Choice {
    std::optional<ConvPlan> plan;
    std::vector<std::string> refused;  // plans that built, and then would not run
    TuningState tuning;
  };

  using FirstPlan = vm::Prepared<std::optional<ConvPlan>>;

  FirstPlan& prepare(const ConvProblem& problem, const Tensors& tensors) {
    FirstPlan& plan = first_plans_.insert(std::string(problem_bytes(problem)));
    if (plan.has_begun()) return plan;
    return plan = FirstPlan([stream = &stream_, problem, limit = first_workspace_limit(tensors)] {
             const DeviceScope scope(stream->device().index);
             thread_local std::map<CudaStream*, Cudnn> handles;
             return handles.try_emplace(stream, *stream).first->second.choose(problem, limit, {});
           });
  }

  Choice choose(const ConvProblem& problem, const Convolution& work, Workspace& workspace) {
    const Tensors& tensors = work.tensors;
    stream_.dry_run_ahead();
    Choice choice;
    if ((problem.flags & ConvProblem::kDeterministic) == 0) {
      ConvCandidates candidates(cudnn_, problem, work, workspace, choice.plan);
      choice.tuning = tuner_.start(candidates);
    }
    if (choice.plan) return choice;
    try {
      choice.plan = std::exchange(prepare(problem, tensors), {}).get(stream_.dry_run_ahead);
    } catch (const Error&) {
      // The pool's thread may have found no memory for a handle. This one has its own.
      choice.plan = cudnn_.choose(problem, first_workspace_limit(tensors), {});
    }
    return choice;
  }

  // When memory is short, replaces the plan for good by one that needs less.
  void* take_workspace(Workspace& workspace, const ConvProblem& problem, ConvPlan& plan,
                       const std::vector<std::string>& refused) const {
    while (true) {
      try {
        return workspace.take(plan.workspace_bytes);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kOutOfMemory) throw;
        std::optional<ConvPlan> smaller = cudnn_.choose(problem, plan.workspace_bytes / 2, refused);
        if (!smaller || smaller->workspace_bytes >= plan.workspace_bytes) throw;
        invalidate_graphs();
        plan = std::move(*smaller);
      }
    }
  }

  CudaStream& stream_;
  Cudnn cudnn_;
  LruCache<std::string, FirstPlan> first_plans_{kMostPlansAhead};
  Tuner tuner_;
  PlanCache<ConvProblem, Choice> choices_;
};

vm::Operand scratch_like(vm::KernelContext& context, vm::Operand tensor) {
  tensor.data = context.scratch(bytes_of(tensor));
  return tensor;
}

// cuDNN has bfloat16 engines only from Ampere on. The switch lets a test run this there too.
bool lacks_engines(const CudaStream& stream, DType dtype) {
  static const bool portable = env_flag("ONEFLOW_DEBUG_PORTABLE_KERNELS", false);
  return dtype == DType::kBFloat16 && (stream.architecture() < 80 || portable);
}

// Contiguous, aligned tensors are what every engine of last resort accepts. A dtype that has no
// engine is widened, which sums in the same precision. So is one with a bias.
void convolve_copies(const Convolution& work) {
  const auto& [context, tensors, result, epilogue] = work;
  DType dtype = tensors[result].dtype;
  if (epilogue.is_bias || lacks_engines(stream_of(context), dtype)) dtype = math_dtype(dtype);
  Tensors copies = tensors;
  for (int k = 0; k < kConvTensors; ++k) {
    const vm::Operand& tensor = tensors[k];
    if (is_contiguous(tensor.shape, tensor.strides) && is_aligned(tensor.data) &&
        tensor.dtype == dtype)
      continue;
    copies[k].dtype = dtype;
    copies[k].strides = contiguous_strides(tensor.shape);
    copies[k] = scratch_like(context, copies[k]);
    if (k != result) copy_elements(context, copies[k], tensor);
  }
  OF_CHECK(stream_of(context).local<Convolver>().convolve(
               {context, copies, result, {}}, context.attrs<kernels::ConvAttrs>(), false),
           "cuDNN has no algorithm for the input ", tensors[kConvInput].shape, " and the weight ",
           tensors[kConvWeight].shape, " in ", tensors[result].dtype,
           "; GLOG_v=1 shows its reasons");
  if (epilogue.is_bias)
    add_elements(context, copies[result], epilogue.spread_shift(copies[result]));
  if (copies[result].data != tensors[result].data || dtype != tensors[result].dtype) {
    copy_elements(context, tensors[result], copies[result]);
  }
  work.apply_rest();
}

// Returns false, having written nothing, if folding does not pay or cuDNN has no plan for it.
bool convolve_folded(const Convolution& work) {
  const ConvTensor result = work.result;
  const auto attrs = work.context.attrs<kernels::ConvAttrs>();
  const auto& [input, weight, output] = work.tensors;
  if (result == kConvInput || !is_worth_folding(attrs, input, weight, output) ||
      !all_channels_last(work.tensors)) {
    return false;
  }
  const FoldedConv folded(work.context, attrs, input, weight, output.shape[3]);
  if (result == kConvOutput) folded.read_weight(weight);
  const bool done =
      stream_of(work.context)
          .local<Convolver>()
          .convolve({work.context, {folded.input, folded.weight, output}, result, work.epilogue},
                    folded.attrs, true);
  if (done && result == kConvWeight) folded.write_weight(weight);
  return done;
}

// Only engines that compile for a second take a scale, so it goes into the weight, as long as that
// is less work than a pass over the output.
bool is_worth_adapting(const Convolution& work) {
  const auto& [input, weight, output] = work.tensors;
  return work.result == kConvOutput && !work.epilogue.empty() &&
         !work.epilogue.suits_cudnn(output.dtype) && output.dtype != DType::kFloat64 &&
         all_channels_last(work.tensors) && input.shape[1] == weight.shape[1] &&
         output.shape[1] % pack_width(output.dtype) == 0 &&
         is_aligned(data_or_null(work.epilogue.residual)) &&
         (!work.epilogue.scale.present() || weight.numel() <= output.numel());
}

void convolve_whole(const Convolution& work) {
  const auto& [context, tensors, result, epilogue] = work;
  if (convolve_depthwise(context, tensors, result, epilogue)) return;
  CudaStream& stream = stream_of(context);
  const DType dtype = tensors[result].dtype;
  if (lacks_engines(stream, dtype)) return convolve_copies(work);
  if (is_worth_adapting(work)) {
    Tensors adapted = tensors;
    const ConvEpilogue rest = epilogue.adapted_to_cudnn(context, adapted[kConvWeight]);
    return convolve_whole({context, adapted, result, rest});
  }
  if (convolve_folded(work)) return;
  // cuDNN's float64 engines are made for contiguous tensors.
  if (dtype == DType::kFloat64 ||
      !stream.local<Convolver>().convolve(work, context.attrs<kernels::ConvAttrs>(),
                                          all_channels_last(tensors))) {
    convolve_copies(work);
  }
}

void convolve(vm::KernelContext& context, const Tensors& tensors, ConvTensor result,
              const ConvEpilogue& epilogue = {}) {
  const int64_t batch = tensors[kConvInput].shape[0];
  const int64_t largest = std::max(tensors[kConvInput].numel(), tensors[kConvOutput].numel());
  if (largest <= kMostElements || batch == 1)
    return convolve_whole({context, tensors, result, epilogue});

  // The batch goes in parts. Their weight gradients add up.
  const int64_t step = std::max<int64_t>(kMostElements / (largest / batch), 1);
  const vm::Operand& weight = tensors[kConvWeight];
  const vm::Operand later = result == kConvWeight ? scratch_like(context, weight) : weight;
  for (int64_t first = 0; first < batch; first += step) {
    const int64_t count = std::min(step, batch - first);
    const Tensors part{batch_slice(tensors[kConvInput], first, count), first == 0 ? weight : later,
                       batch_slice(tensors[kConvOutput], first, count)};
    ConvEpilogue own = epilogue;
    if (own.residual.present()) own.residual = batch_slice(own.residual, first, count);
    convolve_whole({context, part, result, own});
    if (result == kConvWeight && first > 0) add_elements(context, weight, later);
  }
}

void conv_with_epilogue(vm::KernelContext& context) {
  const auto operands = context.operands;
  const auto attrs = context.attrs<kernels::ConvEpilogueAttrs>();
  ConvEpilogue epilogue{operands[3], operands[4], operands[5], attrs.relu};
  epilogue.is_bias =
      epilogue.shift.present() && is_16bit_float(epilogue.shift.dtype) && !epilogue.scale.present();
  if (attrs.transposed)
    return convolve(context, {operands[0], operands[2], operands[1]}, kConvInput, epilogue);
  convolve(context, {operands[1], operands[2], operands[0]}, kConvOutput, epilogue);
}

void conv(vm::KernelContext& context) {
  const auto operands = context.operands;
  convolve(context, {operands[1], operands[2], operands[0]}, kConvOutput);
}

void conv_input_grad(vm::KernelContext& context) {
  const auto operands = context.operands;
  convolve(context, {operands[0], operands[2], operands[1]}, kConvInput);
}

void conv_weight_grad(vm::KernelContext& context) {
  const auto operands = context.operands;
  convolve(context, {operands[2], operands[0], operands[1]}, kConvWeight);
}

const vm::KernelRegistration forward(DeviceType::kCuda, kernels::kConv, conv);
const vm::KernelRegistration with_epilogue(DeviceType::kCuda, kernels::kConvWithEpilogue,
                                           conv_with_epilogue);
const vm::KernelRegistration to_input(DeviceType::kCuda, kernels::kConvInputGrad, conv_input_grad);
const vm::KernelRegistration to_weight(DeviceType::kCuda, kernels::kConvWeightGrad,
                                       conv_weight_grad);

}  // namespace
}  // namespace oneflow::cuda

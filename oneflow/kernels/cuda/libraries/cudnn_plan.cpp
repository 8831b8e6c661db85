#include "oneflow/kernels/cuda/libraries/cudnn_plan.h"

#include <cublasLt.h>
#include <cudnn.h>

// The descriptor builders alone compile many times faster than all of <cudnn_frontend.h>.
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#define NV_CUDNN_FRONTEND_DISABLE_LOGGING
#include <cudnn_frontend_Heuristics.h>
// It relies on the header above.
#include <cudnn_frontend_ExecutionPlan.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "oneflow/common/logging.h"
#include "oneflow/common/strides.h"

namespace oneflow::cuda {
namespace {

namespace fe = cudnn_frontend;

// The three tensors, the shift and the residual.
constexpr int64_t kTensorIds[] = {'x', 'w', 'y', 'b', 'z'};
constexpr int64_t kEpilogueAlignment = 16;
constexpr size_t kMostRivals = 32;

bool is_out_of_memory(cudnnStatus_t status) {
  return status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
         status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = "";
  cudnnGetLastErrorString(detail, sizeof(detail));
  cudaGetLastError();
  fail(is_out_of_memory(status) ? ErrorKind::kOutOfMemory : ErrorKind::kRuntime,
       "cuDNN failed: ", cudnnGetErrorString(status), ' ', detail);
}

// Rethrows what may go away by itself, and so must not be remembered as "there is no plan".
void note_refusal(fe::cudnnException& error) {
  if (is_out_of_memory(error.getCudnnStatus())) check(error.getCudnnStatus());
  cudaGetLastError();
  OF_LOG(kLogSetup, "cuDNN declined: ", error.what());
}

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDNN_DATA_HALF;
  if (dtype == DType::kBFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::kFloat32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

Dims shape_of(const ConvProblem& problem, ConvTensor tensor) {
  return {problem.shapes[tensor], problem.shapes[tensor] + problem.rank};
}

// cuDNN reads the layout from the strides, so those of axes of size 1 must be the regular ones too.
// A tensor without an alignment is one between two operations, which is never stored.
fe::Tensor describe_tensor(const ConvProblem& problem, const Dims& shape, int64_t id,
                           std::optional<int64_t> alignment) {
  const Dims strides =
      problem.channels_last ? channels_last_strides(shape) : contiguous_strides(shape);
  return fe::TensorBuilder()
      .setDim(problem.rank, shape.begin())
      .setStride(problem.rank, strides.begin())
      .setId(id)
      .setAlignment(alignment.value_or(kEpilogueAlignment))
      .setVirtual(!alignment)
      .setDataType(data_type(alignment ? problem.dtype : math_dtype(problem.dtype)))
      .build();
}

fe::Tensor describe_tensor(const ConvProblem& problem, ConvTensor tensor) {
  return describe_tensor(problem, shape_of(problem, tensor), kTensorIds[tensor],
                         problem.alignments[tensor]);
}

// The descriptors of one convolution, which cuDNN may refer to for as long as a plan lives.
struct Graph {
  Graph(cudnnHandle_t handle, const ConvProblem& problem, bool with_epilogue)
      : has_epilogue(with_epilogue),
        input(describe_tensor(problem, kConvInput)),
        weight(describe_tensor(problem, kConvWeight)),
        output(with_epilogue ? between_operations(problem, 0)
                             : describe_tensor(problem, kConvOutput)),
        window(describe_window(problem)),
        whole(describe_whole(handle, problem)) {}

  static fe::Tensor between_operations(const ConvProblem& problem, size_t place) {
    return describe_tensor(problem, shape_of(problem, kConvOutput), static_cast<int64_t>(place) + 1,
                           std::nullopt);
  }

  // The number of groups follows from the shapes.
  static fe::ConvDesc describe_window(const ConvProblem& problem) {
    const int spatial = problem.rank - 2;
    return fe::ConvDescBuilder()
        .setComputeType(data_type(math_dtype(problem.dtype)))
        .setMathMode(CUDNN_CROSS_CORRELATION)
        .setSpatialDimCount(spatial)
        .setSpatialStride(spatial, problem.stride)
        .setPrePadding(spatial, problem.padding)
        .setPostPadding(spatial, problem.padding)
        .setDilation(spatial, problem.dilation)
        .build();
  }

  fe::Operation describe_operation(const ConvProblem& problem) const {
    const ConvTensor result = problem.result;
    const bool subtracts = !has_epilogue && (problem.flags & ConvProblem::kSubtracts) != 0;
    constexpr cudnnBackendDescriptorType_t kTypes[kConvTensors] = {
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
        CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR};
    fe::OperationBuilder builder(kTypes[result]);
    result == kConvInput ? builder.setdxDesc(input) : builder.setxDesc(input);
    result == kConvWeight ? builder.setdwDesc(weight) : builder.setwDesc(weight);
    result == kConvOutput ? builder.setyDesc(output) : builder.setdyDesc(output);
    return builder.setcDesc(window).setAlpha(1.0).setBeta(subtracts ? -1.0 : 0.0).build();
  }

  // Applies `mode` to the last operation's result, and to `other` if there is one.
  void append(const ConvProblem& problem, cudnnPointwiseMode_t mode, const fe::Tensor* other,
              bool is_last) {
    const fe::Tensor& operand = results.empty() ? output : results.back();
    results.push_back(is_last ? describe_tensor(problem, kConvOutput)
                              : between_operations(problem, operations.size()));
    steps.push_back(fe::PointWiseDescBuilder()
                        .setMode(mode)
                        .setComputeType(data_type(math_dtype(problem.dtype)))
                        .build());
    fe::OperationBuilder builder(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    builder.setxDesc(operand).setyDesc(results.back()).setpwDesc(steps.back());
    if (other != nullptr) builder.setbDesc(*other);
    operations.push_back(builder.build());
  }

  // The precompiled engines know only this order, and only a residual that is described exactly as
  // the output is.
  void append_epilogue(const ConvProblem& problem) {
    const Dims shape = shape_of(problem, kConvOutput);
    Dims per_channel = Dims::filled(problem.rank, 1);
    per_channel[1] = shape[1];
    const bool has_relu = (problem.flags & ConvProblem::kRelu) != 0;
    if ((problem.flags & ConvProblem::kResidual) != 0) {
      addends.push_back(describe_tensor(problem, shape, 'z', problem.alignments[kConvOutput]));
      append(problem, CUDNN_POINTWISE_ADD, &addends.back(), false);
    }
    addends.push_back(describe_tensor(problem, per_channel, 'b', kEpilogueAlignment));
    append(problem, CUDNN_POINTWISE_ADD, &addends.back(), !has_relu);
    if (has_relu) append(problem, CUDNN_POINTWISE_RELU_FWD, nullptr, true);
  }

  fe::OperationGraph describe_whole(cudnnHandle_t handle, const ConvProblem& problem) {
    operations.push_back(describe_operation(problem));
    if (has_epilogue) append_epilogue(problem);
    std::vector<const fe::Operation*> listed;
    listed.reserve(operations.size());
    for (const fe::Operation& operation : operations) listed.push_back(&operation);
    return fe::OperationGraphBuilder()
        .setHandle(handle)
        .setOperationGraph(static_cast<int64_t>(listed.size()), listed.data())
        .build();
  }

  bool has_epilogue;
  fe::Tensor input;
  fe::Tensor weight;
  fe::Tensor output;  // of the convolution itself
  fe::ConvDesc window;
  std::deque<fe::Tensor> addends;
  std::deque<fe::Tensor> results;
  std::deque<fe::PointWiseDesc> steps;
  std::deque<fe::Operation> operations;
  fe::OperationGraph whole;
};

bool is_exact_enough(const ConvProblem& problem, cudnnBackendDescriptor_t engine) {
  if (fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS>(engine)) return false;
  if ((problem.flags & ConvProblem::kNoTensorCores) != 0 &&
      fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_TENSOR_CORE>(engine)) {
    return false;
  }
  return (problem.flags & ConvProblem::kDeterministic) == 0 ||
         !fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC>(engine);
}

// Engines that cuDNN offers although they are known to give wrong results.
struct FaultyEngine {
  ConvTensor result;
  int64_t index;
  uint8_t least_rank;
  size_t first_version;
  size_t fixed_version;
};
constexpr FaultyEngine kFaultyEngines[] = {
    {kConvOutput, 23, 5, 90800, 91500},
    {kConvInput, 23, 5, 0, SIZE_MAX},
    {kConvOutput, 5, 4, 92300, 92400},
};

int64_t index_of(cudnnBackendDescriptor_t config) {
  const fe::OpaqueBackendPointer owner(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  check(owner.get_status());
  cudnnBackendDescriptor_t engine = owner.get_backend_descriptor();
  int64_t count = 0;
  int64_t index = 0;
  check(cudnnBackendGetAttribute(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                 1, &count, static_cast<void*>(&engine)));
  check(cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1,
                                 &count, &index));
  return index;
}

bool is_faulty(const ConvProblem& problem, int architecture, cudnnBackendDescriptor_t config) {
  // These two call a kernel of cuBLASLt's that reaches out of bounds there.
  if (architecture == 120 && cublasLtGetVersion() < 130601) {
    const int64_t index = index_of(config);
    if (index == 58 || index == 63) return true;
  }
  const size_t version = cudnnGetVersion();
  return std::ranges::any_of(kFaultyEngines, [&](const FaultyEngine& fault) {
    return fault.result == problem.result && problem.rank >= fault.least_rank &&
           version >= fault.first_version && version < fault.fixed_version &&
           fault.index == index_of(config);
  });
}

// A bit for each way in which an engine may trade accuracy for speed.
unsigned shortcuts_of(const fe::ManagedOpaqueDescriptor& config) {
  cudnnBackendDescriptor_t engine = config->get_backend_descriptor();
  return (fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION>(engine) ? 1 : 0) |
         (fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_FFT>(engine) ? 2 : 0) |
         (fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_WINOGRAD>(engine) ? 4 : 0);
}

bool is_precompiled(const fe::ManagedOpaqueDescriptor& engine) {
  return !fe::hasBehaviorNote<CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION>(
      engine->get_backend_descriptor());
}

// Null if cuDNN refuses the problem.
std::shared_ptr<Graph> describe(cudnnHandle_t handle, const ConvProblem& problem,
                                bool with_epilogue) {
  if (with_epilogue && (problem.flags & ConvProblem::kShift) == 0) return nullptr;
  try {
    return std::make_shared<Graph>(handle, problem, with_epilogue);
  } catch (fe::cudnnException& error) {
    note_refusal(error);
    return nullptr;
  }
}

// The best first, except that engines which compile at run time, for up to seconds, come last.
fe::EngineConfigList candidates(const ConvProblem& problem, int architecture, Graph& graph,
                                cudnnBackendHeurMode_t mode) {
  fe::EngineConfigList engines;
  try {
    auto heuristics =
        fe::EngineHeuristicsBuilder_v8().setOperationGraph(graph.whole).setHeurMode(mode).build();
    const int64_t count = heuristics.getEngineConfigCount();
    if (count > 0) engines = heuristics.getEngineConfig(count);
  } catch (fe::cudnnException& error) {
    note_refusal(error);
  }
  std::erase_if(engines, [&](const fe::ManagedOpaqueDescriptor& engine) {
    cudnnBackendDescriptor_t config = engine->get_backend_descriptor();
    // The oldest engine with an epilogue applies ReLU whether or not it was asked to.
    if (graph.has_epilogue && (!is_precompiled(engine) || index_of(config) == 0)) return true;
    if ((problem.flags & ConvProblem::kSubtracts) != 0 && !is_precompiled(engine)) return true;
    return !is_exact_enough(problem, config) || is_faulty(problem, architecture, config);
  });
  std::stable_partition(engines.begin(), engines.end(), is_precompiled);
  return engines;
}

// Some engines for an input's gradient leave it rounded in their workspace, and subtract only as
// they copy it out. Those without tensor cores are slower than a convolution of widened copies.
bool can_take_bias(const ConvProblem& problem, const fe::ManagedOpaqueDescriptor& engine,
                   int64_t workspace_bytes) {
  if (problem.result != kConvInput || (problem.flags & ConvProblem::kSubtracts) == 0) return true;
  const auto result_bytes = shape_of(problem, kConvInput).product() * item_size(problem.dtype);
  return std::cmp_less(workspace_bytes, result_bytes) &&
         fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_TENSOR_CORE>(engine->get_backend_descriptor());
}

std::optional<ConvPlan> build_plan(cudnnHandle_t handle, const ConvProblem& problem,
                                   const std::shared_ptr<Graph>& graph,
                                   const fe::ManagedOpaqueDescriptor& engine) {
  struct Built {
    std::shared_ptr<Graph> graph;
    fe::ExecutionPlan plan;
  };
  try {
    const auto built = std::make_shared<Built>(
        Built{graph, fe::ExecutionPlanBuilder().setHandle(handle).setEngineConfig(engine).build()});
    if (!can_take_bias(problem, engine, built->plan.getWorkspaceSize())) return std::nullopt;
    return ConvPlan{.descriptor = {built, built->plan.get_raw_desc()},
                    .workspace_bytes = static_cast<size_t>(built->plan.getWorkspaceSize()),
                    .name = built->plan.getTag(),
                    .has_epilogue = graph->has_epilogue};
  } catch (fe::cudnnException& error) {
    note_refusal(error);
    return std::nullopt;
  }
}

}  // namespace

Cudnn::Cudnn(CudaStream& stream) : stream_(stream) { check(cudnnCreate(&handle_)); }

std::string Cudnn::name_and_version() { return concat("cuDNN ", cudnnGetVersion()); }

std::optional<ConvPlan> Cudnn::choose(const ConvProblem& problem, size_t workspace_limit,
                                      const std::vector<std::string>& refused) const {
  std::optional<ConvPlan> smallest;
  for (const auto& [with_epilogue, mode] :
       {std::pair(true, CUDNN_HEUR_MODE_A), std::pair(false, CUDNN_HEUR_MODE_A),
        std::pair(false, CUDNN_HEUR_MODE_FALLBACK)}) {
    const std::shared_ptr<Graph> graph = describe(handle_, problem, with_epilogue);
    if (graph == nullptr) continue;
    for (const fe::ManagedOpaqueDescriptor& engine :
         candidates(problem, stream_.architecture(), *graph, mode)) {
      std::optional<ConvPlan> plan = build_plan(handle_, problem, graph, engine);
      if (!plan || std::ranges::count(refused, plan->name) > 0) continue;
      OF_LOG(kLogSetup, "cuDNN offers ", graph->whole.getTag(), plan->name, " with ",
             format_bytes(plan->workspace_bytes), " of workspace for the input ",
             shape_of(problem, kConvInput), " and the weight ", shape_of(problem, kConvWeight),
             " in ", problem.dtype);
      if (plan->workspace_bytes <= workspace_limit) return plan;
      if (!smallest || plan->workspace_bytes < smallest->workspace_bytes)
        smallest = std::move(plan);
    }
  }
  return smallest;
}

std::vector<ConvPlanMaker> Cudnn::rivals(const ConvProblem& problem) const {
  std::vector<std::pair<size_t, ConvPlanMaker>> ranked;
  for (const bool with_epilogue : {true, false}) {
    const std::shared_ptr<Graph> graph = describe(handle_, problem, with_epilogue);
    if (graph == nullptr) continue;
    const fe::EngineConfigList engines =
        candidates(problem, stream_.architecture(), *graph, CUDNN_HEUR_MODE_A);
    const unsigned allowed = engines.empty() ? 0 : shortcuts_of(engines.front());
    size_t place = 0;
    for (const fe::ManagedOpaqueDescriptor& engine : engines) {
      if (place == kMostRivals || !is_precompiled(engine)) break;
      if ((shortcuts_of(engine) & ~allowed) != 0) continue;
      ranked.emplace_back(place++, [handle = handle_, problem, graph, engine] {
        return build_plan(handle, problem, graph, engine);
      });
    }
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<ConvPlanMaker> makers;
  makers.reserve(ranked.size());
  for (auto& [place, maker] : ranked) makers.push_back(std::move(maker));
  return makers;
}

bool Cudnn::execute(const ConvPlan& plan, const ConvAddresses& addresses, void* workspace) const {
  const auto& [input, weight, output] = addresses.tensors;
  const std::array<void*, std::size(kTensorIds)> tensors{input, weight, output, addresses.shift,
                                                         addresses.residual};
  const int64_t count = kConvTensors + (!plan.has_epilogue              ? 0
                                        : addresses.residual != nullptr ? 2
                                                                        : 1);
  const fe::OpaqueBackendPointer owner(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  check(owner.get_status());
  cudnnBackendDescriptor_t pack = owner.get_backend_descriptor();
  check(cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                                 count, tensors.data()));
  check(cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count,
                                 kTensorIds));
  check(cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                                 &workspace));
  check(cudnnBackendFinalize(pack));
  check(cudnnSetStream(handle_, stream_.handle()));
  const cudnnStatus_t status = cudnnBackendExecute(
      handle_, static_cast<cudnnBackendDescriptor_t>(plan.descriptor.get()), pack);
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check(status);
  return true;
}

}  // namespace oneflow::cuda

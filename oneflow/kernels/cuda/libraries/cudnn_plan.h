#pragma once

// Convolution plans from cuDNN. Only cudnn_plan.cpp includes cudnn-frontend, which is slow to
// compile.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oneflow/common/dtype.h"
#include "oneflow/device/cuda/stream.h"

struct cudnnContext;

namespace oneflow::cuda {

// The three tensors of a convolution, or their gradients. Each kernel computes one of them.
enum ConvTensor : uint8_t { kConvInput, kConvWeight, kConvOutput };
inline constexpr int kConvTensors = 3;

// All that the choice of a plan depends on. Unused entries are 0.
struct ConvProblem {
  int64_t shapes[kConvTensors][5];
  int64_t stride[3];
  int64_t padding[3];
  int64_t dilation[3];
  std::array<uint8_t, kConvTensors> alignments;
  uint8_t rank;
  ConvTensor result;
  DType dtype;
  bool channels_last;
  // With kShift the convolution has an epilogue that a plan may include, and the next two may add
  // to it. Its operands have the problem's dtype, and are aligned to 16 bytes, the residual at
  // least as the output is. With kSubtracts, a plan that does not include an epilogue subtracts
  // what the result held before it rounds. Told to add, a library may round first.
  enum Flags : uint8_t {
    kNoTensorCores = 1,
    kDeterministic = 2,
    kShift = 4,
    kResidual = 8,
    kRelu = 16,
    kSubtracts = 32
  };
  uint8_t flags;
};

struct ConvPlan {
  std::shared_ptr<void> descriptor;
  size_t workspace_bytes;
  std::string name;
  bool has_epilogue;  // if not, the problem's epilogue is left to the caller
};

struct ConvAddresses {
  std::array<void*, kConvTensors> tensors;
  void* shift;
  void* residual;
};

// Builds a plan, or returns nothing if cuDNN declines.
using ConvPlanMaker = std::function<std::optional<ConvPlan>()>;

// A handle serves one device, and one thread at a time, so each has its own. A plan
// runs with any handle of its device.
class Cudnn {
 public:
  explicit Cudnn(CudaStream& stream);

  static std::string name_and_version();

  // The plan that the heuristics rank first among those that build, are not named in `refused` and
  // fit `workspace_limit`. If none fits, the one that needs the least workspace. Plans that include
  // the epilogue come first, if they need no compiling.
  std::optional<ConvPlan> choose(const ConvProblem& problem, size_t workspace_limit,
                                 const std::vector<std::string>& refused) const;

  // The plans that are worth timing, in the heuristics' order: those that need no compiling and
  // take no numerical shortcut that the first does not take. Those with and without the
  // epilogue take turns.
  std::vector<ConvPlanMaker> rivals(const ConvProblem& problem) const;

  // Returns false, having launched nothing, if the plan turns out not to support its problem.
  bool execute(const ConvPlan& plan, const ConvAddresses& addresses, void* workspace) const;

 private:
  CudaStream& stream_;
  cudnnContext* handle_ = nullptr;
};

}  // namespace oneflow::cuda

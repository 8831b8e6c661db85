#include "oneflow/device/cuda/graph.h"

#include <atomic>

#include "oneflow/common/logging.h"

namespace oneflow::cuda {
namespace {

std::atomic<uint64_t> current_epoch = 0;

std::shared_mutex& capture_mutex() {
  static auto& mutex = *new std::shared_mutex;
  return mutex;
}

// Failing to make a graph costs only time.
bool succeeded(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return true;
  OF_LOG(kLogSetup, "CUDA could not ", action, ": ", cudaGetErrorString(status));
  cudaGetLastError();
  return false;
}

class CudaGraph final : public Graph {
 public:
  CudaGraph(cudaGraphExec_t graph, cudaStream_t stream, uint64_t epoch)
      : graph_(graph), stream_(stream), epoch_(epoch) {}
  // CUDA lets a launch that is in flight finish.
  ~CudaGraph() override { cudaGraphExecDestroy(graph_); }

  void launch() override { check(cudaGraphLaunch(graph_, stream_), "launch a graph"); }
  bool is_stale() const override { return epoch_ != current_epoch; }

 private:
  cudaGraphExec_t graph_;
  cudaStream_t stream_;
  uint64_t epoch_;
};

}  // namespace

bool GraphCapture::begin() {
  // A synchronisation can last as long as a collective waits for its peers.
  std::shared_lock permit(capture_mutex(), std::try_to_lock);
  if (!permit.owns_lock()) return false;
  if (stream_ == nullptr &&
      !succeeded(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream")) {
    return false;
  }
  // The relaxed mode lets other threads, and libraries in this one, allocate memory meanwhile.
  if (!succeeded(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "capture")) {
    return false;
  }
  permit_ = std::move(permit);
  epoch_ = current_epoch;
  return true;
}

std::unique_ptr<Graph> GraphCapture::end() {
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream_, &captured);
  permit_ = {};
  if (!succeeded(status, "capture a graph")) return nullptr;
  cudaGraphExec_t graph = nullptr;
  const bool made = epoch_ == current_epoch &&
                    succeeded(cudaGraphInstantiateWithFlags(&graph, captured, 0), "make a graph");
  cudaGraphDestroy(captured);
  return made ? std::make_unique<CudaGraph>(graph, target_, epoch_) : nullptr;
}

std::unique_lock<std::shared_mutex> exclude_captures() { return std::unique_lock(capture_mutex()); }

void invalidate_graphs() { ++current_epoch; }

}  // namespace oneflow::cuda

#pragma once

// Note: Gradients of global ops.
//
// A global op boxes its inputs to a signature, and runs a local op on the shards. The local op
// records its own graph, which starts at a port for each input. The logical graph gets one node,
// whose backward boxes the gradients, runs that local graph, and says what the results are. Along
// a mesh axis that follows from the signature alone:
//
//   a tensor that is    split(d)   broadcast     partial_sum
//   has a gradient      split(d)   partial_sum   broadcast
//
// since each replica is used for a different part of the result, and each term counts in full. Only
// where the whole op is replicated may the gradients be replicated too. Boxing keeps the logical
// value, so it needs no node: a gradient is boxed by whoever needs it another way.

#include <functional>
#include <memory>
#include <vector>

#include "oneflow/parallel/global_tensor.h"
#include "oneflow/tensor/node.h"

namespace oneflow::parallel {

// How one call is spread over one placement.
struct Sharding {
  struct Memory {
    Dims strides;
    int64_t offset = 0;
    bool is_view = false;  // of an input
    bool differentiable = true;
  };

  const char* name;       // these two last as long as the process
  const char* node_name;  // of the autograd node
  std::vector<Description> inputs;
  std::vector<Description> outputs;
  std::vector<Memory> memory;  // of each output, or empty if all are new and contiguous
  bool in_place = false;       // the output is the first input
};

// From the boxed shards of the inputs to those of the outputs. It may leave out those that are
// empty, and must not communicate.
using ShardFunction = std::function<TensorList(TensorList& shards)>;

// Every global op passes through here. An in-place one has been through views.h first.
TensorList run_on_shards(const std::shared_ptr<const Sharding>& sharding, const TensorList& inputs,
                         const ShardFunction& compute);
// For one new output. `sbps` are those that the inputs need.
Tensor run_on_shards(const char* name, const TensorList& inputs, const std::vector<NdSbp>& sbps,
                     const Description& output, const std::function<Tensor(TensorList&)>& compute);

// Makes a tensor the start of a local graph.
Edge open_port(const Tensor& tensor);
// Where the local graph of a global op's node ends. Null for other nodes.
const std::vector<Edge>* local_graph_of(const Node& node);

}  // namespace oneflow::parallel

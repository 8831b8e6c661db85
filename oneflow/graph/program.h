#pragma once

#include "oneflow/graph/recording.h"
#include "oneflow/graph/update.h"

namespace oneflow::graph {

// Runs a recorded step, by submitting its instructions as the eager ops would have.
class Program {
 public:
  struct Results {
    TensorList outputs;
    // For each update that was left to the caller, its gradients and then its overflow flag.
    std::vector<TensorList> left;
  };

  // Throws unless the plan is valid.
  Program(Recording recording, const std::string& name, int rank);

  const std::shared_ptr<wire::Plan>& plan() const { return plan_; }
  // False once some state has been dropped, or a watched tensor has other memory.
  bool is_current() const;
  bool uses_any(const std::vector<std::weak_ptr<vm::Storage>>& storages) const;
  // There is an entry in `updates` for each update step. A null one leaves it to the caller.
  Results run(const TensorList& inputs, const std::vector<const Update*>& updates);

 private:
  class Run;

  Recording recording_;
  std::shared_ptr<wire::Plan> plan_;
  std::vector<int> last_steps_;  // of each slot
  std::vector<bool> is_written_;
  std::vector<int> lasting_slots_;  // state, constants and what is kept
  size_t update_count_ = 0;
  bool has_run_ = false;
};

}  // namespace oneflow::graph

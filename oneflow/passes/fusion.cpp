// Note: Fusion.
//
// Before a pointwise op, a reduction, a lookup or a norm launches, this pass looks in the window
// for instructions that use its results, and hoists them into it. On a GPU they are a region for
// the compiler (fusion_regions.h, kernels/loops/). On the CPU, and around a batch norm, their
// formulas become one PointwiseProgram (fusion_programs.h). A layer norm takes only a few fixed
// forms (fusion_layer_norm.h). Regions that repeat on small tensors share a launch
// (fusion_lists.h). A result that the window releases, and that nothing else reads, is never
// written and never takes memory.
//
// Where a window ends can depend on timing, so nothing may show whether ops were fused. The kernels
// keep every bit (kernels/fused.h), but for a library's epilogue (fusion_epilogues.h). A member
// crosses nothing that it conflicts with (fusion_hoist.h). And a failure spoils the same results:
// faulty operands are left alone, and a result is written only if all its writers depend on just
// the checks that the fused instruction is (fusion_chain.h). If there is no memory for its results,
// the fusion is undone.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "oneflow/common/logging.h"
#include "oneflow/kernels/conv.h"
#include "oneflow/kernels/cross_entropy.h"
#include "oneflow/kernels/fused.h"
#include "oneflow/kernels/index.h"
#include "oneflow/kernels/layer_norm.h"
#include "oneflow/kernels/loops/compiler.h"
#include "oneflow/kernels/matmul.h"
#include "oneflow/passes/fusion_budget.h"
#include "oneflow/passes/fusion_epilogues.h"
#include "oneflow/passes/fusion_layer_norm.h"
#include "oneflow/passes/fusion_lists.h"
#include "oneflow/passes/fusion_obstacles.h"
#include "oneflow/passes/fusion_programs.h"
#include "oneflow/passes/fusion_regions.h"
#include "oneflow/passes/fusion_sinking.h"
#include "oneflow/vm/profiling/counters.h"
#include "oneflow/vm/profiling/profiler.h"
#include "oneflow/vm/replay/signature.h"
#include "oneflow/vm/scheduling/dry_run.h"
#include "oneflow/vm/scheduling/preparation.h"
#include "oneflow/vm/scheduling/window_pass.h"
#include "oneflow/vm/scheduling/worker.h"

namespace oneflow::passes {
namespace {

namespace loops = kernels::loops;

// A smaller result costs less than moving the instructions that make it.
constexpr size_t kSmallestSunkBytes = size_t{2} << 20;

vm::Counter fused_reductions("fusion.reduction");
vm::Counter fused_epilogues("fusion.epilogue");
vm::Counter sunk_regions("fusion.regions_sunk");
vm::Counter fused_chains("fusion.pointwise");
vm::Counter fused_lists("fusion.list");
vm::Counter fused_batch_norms("fusion.batch_norm");
vm::Counter fused_batch_norm_grads("fusion.batch_norm_grad");
vm::Counter fused_layer_norms("fusion.layer_norm");
vm::Counter fused_layer_norm_grads("fusion.layer_norm_grad");
vm::Counter absorbed_instructions("fusion.instructions_absorbed");
vm::Counter unwritten_results("fusion.results_unwritten");
vm::Counter postponed_fusions("fusion.not_yet_worthwhile");

vm::Counter& counter_of(const vm::Instruction& fused) {
  if (fused.is(loops::kFusedLoops)) {
    const auto reduces = [](const loops::Loop& loop) { return !loop.program.is_flat; };
    if (std::ranges::any_of(fused.attributes.as<loops::PlanCall>().plan->loops, reduces))
      return fused_reductions;
  }
  if (fused.is(kernels::kConvWithEpilogue) || fused.is(kernels::kMatmulWithRelu) ||
      fused.is(kernels::kCrossEntropyGrad))
    return fused_epilogues;
  if (fused.is(kernels::kFusedLists)) return fused_lists;
  if (fused.is(kernels::kFusedBatchNorm)) return fused_batch_norms;
  if (fused.is(kernels::kFusedBatchNormGrad)) return fused_batch_norm_grads;
  if (fused.is(kernels::kLayerNorm)) return fused_layer_norms;
  return fused.is(kernels::kLayerNormGrad) ? fused_layer_norm_grads : fused_chains;
}

class FusionPass final : public vm::WindowPass {
 public:
  explicit FusionPass(vm::Worker& worker)
      : stream_(worker.stream()),
        budget_(stream_.device().is_cpu()),
        compiles_(!stream_.device().is_cpu() || env_flag("ONEFLOW_DEBUG_INTERPRET_LOOPS", false)),
        waits_(stream_.device().is_cpu() || env_flag("ONEFLOW_WAIT_FOR_FUSION", false)) {}

  bool may_rewrite(const vm::Instruction& front) const override {
    const bool can_lead = front.is(kernels::kPointwise) || front.is(kernels::kBatchNorm) ||
                          is_layer_norm(front) || (compiles_ && has_nest(front)) ||
                          (stream_.is_async() && (takes_epilogue(front) || takes_relu(front)));
    // Until its waits are over, another stream may be changing its storages' state.
    return can_lead && front.waits.empty() && std::ranges::count(postponed_, front.order) == 0;
  }

  Outcome rewrite(vm::Worker& worker, std::span<vm::Instruction> ahead,
                  bool can_see_more) override {
    const Outcome outcome = fuse(worker, ahead, can_see_more);
    if (vm::profiler::is_on() && compiles_ && outcome.reordered == 0 &&
        !outcome.wants_longer_view && postponed_head_ != ahead[0].order) {
      explain_end_of_fusion(ahead, hoist_);
    }
    return outcome;
  }

  bool undo(vm::Instruction& front) override {
    if (replaced_.empty() || &front != replaced_[0].instruction || front.order != replaced_order_)
      return false;
    front.attributes = replaced_attributes_;
    front.operands = std::move(replaced_operands_);
    for (const auto& [member, kernel] : replaced_) member->kernel = kernel;
    replaced_.clear();
    if (vm::profiler::is_on()) vm::profiler::forget_hoistings(front);
    return true;
  }

 private:
  struct Replaced {
    vm::Instruction* instruction;
    const vm::KernelSpec* kernel;
  };

  Outcome fuse(vm::Worker& worker, std::span<vm::Instruction> ahead, bool can_see_more) {
    // A full region is mostly part of a longer chain, whose next one would not fit the view either.
    if (std::exchange(was_full_, false) && can_see_more) return {.wants_longer_view = true};
    hoist_.start(worker, ahead);
    if (takes_epilogue(ahead[0]) || takes_relu(ahead[0])) return fuse_epilogue(worker, ahead);
    if (folder_.fold()) {
      const vm::Instruction& norm = folder_.norm();
      apply(ahead, *norm.kernel, norm.attributes, folder_.take_operands(), folder_.unwritten(), 0);
      return {};
    }
    if (!compiles_ || is_single_element(ahead[0]) || !regions_.find(worker, ahead)) {
      fuse_chain(ahead, finder_.find(worker, ahead));
      return {};
    }
    if (regions_.feeds_batch_norm()) {
      const Fusion* fusion = finder_.find(worker, ahead);
      if (fusion != nullptr && fusion->anchor != nullptr) {
        fuse_chain(ahead, fusion);
        return {};
      }
      regions_.find(worker, ahead);
    }
    if (regions_.is_cut_short() && can_see_more) return {.wants_longer_view = true};
    if (const size_t count = try_sinking(worker, ahead)) return {.reordered = count};
    if (const Fusion* list = lists_.find(worker, ahead, hoist_.members())) {
      // Waiting for more would hold up the start of a step, but no optimizer comes first.
      if (can_see_more && lists_.updates_in_place()) return {.wants_longer_view = true};
      if (fuse_list(ahead, *list)) return {};
    }
    was_full_ = regions_.region().members.size() == loops::kMaxMembers;
    fuse_region(ahead);
    return {};
  }

  // Until the list's kernel is there, each region is fused by itself.
  bool fuse_list(std::span<vm::Instruction> ahead, const Fusion& list) {
    const std::optional<uint32_t> id = budget_.admit(list, ahead, lists_.hoist().members());
    if (!id) return false;
    const auto first = std::span(list.bound.operands).first(list.bound.program.operand_count());
    if (!is_prepared(*list.kernel, list.attributes(*id), first, *id)) {
      postponed_fusions.add();
      return false;
    }
    hoist_ = lists_.hoist();
    replace(ahead, *list.kernel, list.attributes(*id), list.operands(), list.bound.unwritten);
    return true;
  }

  void fuse_chain(std::span<vm::Instruction> ahead, const Fusion* fusion) {
    if (fusion == nullptr) return;
    const std::optional<uint32_t> id = budget_.admit(*fusion, ahead, hoist_.members());
    if (!id) return postpone(ahead);
    apply(ahead, *fusion->kernel, fusion->attributes(*id), fusion->operands(),
          fusion->bound.unwritten, *id);
  }

  Outcome fuse_epilogue(vm::Worker& worker, std::span<vm::Instruction> ahead) {
    // A convolution needs a plan for each shape, so this waits until one has come back.
    const bool has_plans = !ahead[0].is(kernels::kCrossEntropyGrad) && !takes_relu(ahead[0]);
    uint64_t shapes = 0;
    if (has_plans) {
      shapes = vm::hash_mix(0, ahead[0].operands[2].shape.product());
      for (const int64_t size : ahead[0].operands[1].shape) shapes = vm::hash_mix(shapes, size);
      if (!budget_.has_come_back(shapes, ahead[0].order)) return {};
    }
    Epilogue epilogue = fold_epilogue(hoist_);
    if (epilogue.is_blocked && takes_epilogue(ahead[0]) && worker.may_reorder()) {
      if (const size_t count = sink_to_epilogue(ahead, hoist_.members()))
        return {.reordered = count};
    }
    if (hoist_.members().count() > 1) {
      for (const uint64_t word : epilogue.attributes.words()) shapes = vm::hash_mix(shapes, word);
      apply(ahead, *epilogue.kernel, epilogue.attributes, std::move(epilogue.operands),
            epilogue.unwritten, shapes);
    }
    return {};
  }

  size_t try_sinking(vm::Worker& worker, std::span<vm::Instruction> ahead) const {
    const size_t smallest = stream_.device().is_cpu() ? 0 : kSmallestSunkBytes;
    if (std::ranges::max(regions_.region().bytes) < smallest || !worker.may_reorder()) return 0;
    const size_t count = sink_region(ahead, hoist_.members(), smallest);
    if (count != 0) sunk_regions.add();
    return count;
  }

  void fuse_region(std::span<vm::Instruction> ahead) {
    const loops::Region& region = regions_.region();
    // Alone, only a scatter has anything to gain: wider atomics, and strips that stay in the cache.
    if (region.members.size() == 1 && region.alive.any() && !ahead[0].is(kernels::kScatter)) return;
    const loops::Plan* plan = plans_.find(region);
    if (plan == nullptr) return launch_singly(ahead);
    if (!budget_.admit(*plan, ahead)) return postpone(ahead);
    apply(ahead, loops::kFusedLoops, vm::Attributes(loops::call_of(*plan, region)),
          regions_.operands_of(*plan), plan->unwritten, plan->hash);
  }

  template <class Visitor>
  void for_each_later_member(std::span<vm::Instruction> ahead, Visitor visit) const {
    for (size_t i = 1; i < ahead.size(); ++i) {
      if (hoist_.members()[i]) visit(ahead[i]);
    }
  }

  // Whether the fused kernel has been compiled, which this starts if need be. Other shapes mostly
  // take the same one, so the answer is kept.
  bool is_prepared(const vm::KernelSpec& kernel, const vm::Attributes& attributes,
                   std::span<const vm::Operand> operands, uint64_t program) {
    if (waits_) return true;
    uint64_t key = vm::hash_mix(kernel.id, program);
    for (const vm::Operand& operand : operands)
      key = vm::hash_mix(key, operand.present() ? 1 + static_cast<uint64_t>(operand.dtype) : 0);
    if (prepared_.find(key) != nullptr) return true;
    const vm::OptionalWork in_no_hurry;
    if (!vm::dry_run(stream_, kernel, attributes, operands)) return false;
    prepared_.insert(key);
    return true;
  }

  void apply(std::span<vm::Instruction> ahead, const vm::KernelSpec& kernel,
             const vm::Attributes& attributes, std::vector<vm::Operand> operands, int unwritten,
             uint64_t program) {
    if (!is_prepared(kernel, attributes, operands, program)) return postpone(ahead);
    replace(ahead, kernel, attributes, std::move(operands), unwritten);
  }

  void replace(std::span<vm::Instruction> ahead, const vm::KernelSpec& kernel,
               const vm::Attributes& attributes, std::vector<vm::Operand> operands, int unwritten) {
    vm::Instruction& head = ahead[0];
    replaced_.assign({{&head, head.kernel}});
    for_each_later_member(ahead, [&](vm::Instruction& member) {
      replaced_.push_back({&member, member.kernel});
    });
    for (const Replaced& member : replaced_) member.instruction->kernel = &vm::kAbsorbed;
    head.kernel = &kernel;
    replaced_order_ = head.order;
    replaced_attributes_ = std::exchange(head.attributes, attributes);
    replaced_operands_ = std::exchange(head.operands, std::move(operands));
    tell_profiler(ahead, true);
    counter_of(head).add();
    absorbed_instructions.add(hoist_.members().count() - 1);
    unwritten_results.add(unwritten);
  }

  // The members launch one by one. If each led the rest again, a chain would take quadratic time
  // and all its tails would count as programs.
  void launch_singly(std::span<vm::Instruction> ahead) {
    std::erase_if(postponed_, [&](uint64_t order) { return order < ahead[0].order; });
    for_each_later_member(
        ahead, [&](const vm::Instruction& member) { postponed_.push_back(member.order); });
  }

  void postpone(std::span<vm::Instruction> ahead) {
    launch_singly(ahead);
    postponed_head_ = ahead[0].order;
    tell_profiler(ahead, false);
    postponed_fusions.add();
  }

  void tell_profiler(std::span<vm::Instruction> ahead, bool fused) const {
    if (!vm::profiler::is_on()) return;
    for_each_later_member(ahead, [&](const vm::Instruction& member) {
      vm::profiler::note_hoisting(ahead[0], member, fused);
    });
  }

  Hoist hoist_;
  LayerNormFolder folder_{hoist_};
  ProgramFinder finder_{hoist_};
  RegionFinder regions_{hoist_};
  ListFinder lists_;
  loops::Plans plans_;
  Stream& stream_;
  FusionBudget budget_;
  bool compiles_;
  bool waits_;  // for a fused kernel to be compiled, where it could launch the members meanwhile
  bool was_full_ = false;
  LruCache<uint64_t, bool> prepared_{4 * kernels::kMaxPrograms};
  std::vector<uint64_t> postponed_;  // Instruction::order
  uint64_t postponed_head_ = 0;

  // The members of the latest fusion as they were, and what else the first of them had.
  std::vector<Replaced> replaced_;
  uint64_t replaced_order_ = 0;
  vm::Attributes replaced_attributes_;
  std::vector<vm::Operand> replaced_operands_;
};

[[maybe_unused]] const bool kInstalled = [] {
  vm::set_window_pass_factory([](vm::Worker& worker) -> std::unique_ptr<vm::WindowPass> {
    return std::make_unique<FusionPass>(worker);
  });
  return true;
}();

}  // namespace
}  // namespace oneflow::passes

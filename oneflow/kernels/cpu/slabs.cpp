#include "oneflow/kernels/cpu/slabs.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/tile.h"

namespace oneflow::kernels::cpu {
namespace {

// Gives each slab the scratch memory of the one before.
class SlabLaunch final : public vm::KernelContext {
 public:
  SlabLaunch(vm::KernelContext& whole, std::span<const vm::Operand> slab,
             const vm::Attributes& attributes)
      : KernelContext(whole.stream, slab, attributes), whole_(whole) {}

  void run(vm::KernelFunction kernel) {
    next_ = 0;
    kernel(*this);
  }
  void* scratch(size_t bytes) override {
    if (next_ == blocks_.size()) blocks_.emplace_back();
    auto& [address, size] = blocks_[next_++];
    if (address == nullptr || size < bytes) address = whole_.scratch(size = bytes);
    return address;
  }

 private:
  vm::KernelContext& whole_;
  std::vector<std::pair<void*, size_t>> blocks_;
  size_t next_ = 0;
};

}  // namespace

void in_slabs(vm::KernelContext& ctx, vm::KernelFunction kernel, int first_axis, int second_axis,
              int64_t least) {
  // Each thread has enough of a slab to be worth waking.
  const int64_t slab_elements = 8 * kParallelElements * thread_count();
  int64_t elements = 0;
  for (const vm::Operand& operand : ctx.operands) elements = std::max(elements, operand.numel());
  const int64_t wanted = std::min<int64_t>(elements / slab_elements, 16);
  const Dims& shape = ctx.operands[0].shape;
  const int64_t of_first = std::min(wanted, shape[first_axis] / thread_count());
  const int64_t of_second = std::min(wanted, shape[second_axis] / (least * thread_count()));
  const int axis = of_first >= of_second ? first_axis : second_axis;
  const int64_t count = std::max(of_first, of_second);
  if (count < 2) return kernel(ctx);

  std::vector<vm::Operand> slab(ctx.operands.begin(), ctx.operands.end());
  const auto attributes = ctx.attrs<vm::Attributes>();
  SlabLaunch launch(ctx, slab, attributes);
  for (int64_t part = 0; part < count; ++part) {
    const int64_t begin = part_begin(shape[axis], count, part);
    for (size_t i = 0; i < slab.size(); ++i) {
      const vm::Operand& whole = ctx.operands[i];
      if (!whole.present()) continue;
      slab[i].shape[axis] = part_begin(shape[axis], count, part + 1) - begin;
      slab[i].data = element_at(whole.data, whole.dtype, begin * whole.strides[axis]);
    }
    launch.run(kernel);
  }
}

}  // namespace oneflow::kernels::cpu

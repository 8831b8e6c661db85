// The kernel of vm::kRearrange on every device: a transposing copy into scratch memory, and a plain
// copy back.

#include <array>

#include "oneflow/common/strides.h"
#include "oneflow/kernels/pointwise.h"
#include "oneflow/vm/instruction.h"
#include "oneflow/vm/nested_launch.h"

namespace oneflow::passes {
namespace {

void copy(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from) {
  const std::array operands{to, from};
  const vm::Attributes attributes(
      kernels::PointwiseAttrs{kernels::PointwiseOp::copy, to.dtype, 0, {}});
  vm::NestedLaunch launch(context, operands, attributes);
  launch.run(kernels::kPointwise);
}

void rearrange(vm::KernelContext& context) {
  const auto [from, to] = context.attrs<vm::RearrangeAttrs>();
  const vm::HiddenLayout& layout = from.active() ? from : to;
  vm::Operand own = context.operands[0];
  own.shape = {own.numel() / (layout.channels * layout.inner), layout.channels, layout.inner};
  const auto strides_in = [&](const vm::HiddenLayout& order) {
    return order.active() ? channels_last_strides(own.shape) : contiguous_strides(own.shape);
  };

  vm::Operand staged = own;
  staged.data = context.scratch(own.storage->bytes);
  staged.strides = strides_in(to);
  own.strides = strides_in(from);
  copy(context, staged, own);
  own.strides = staged.strides;
  copy(context, own, staged);
}

const vm::KernelRegistration on_cpu(DeviceType::kCpu, vm::kRearrange, rearrange);
const vm::KernelRegistration on_cuda(DeviceType::kCuda, vm::kRearrange, rearrange);

}  // namespace
}  // namespace oneflow::passes

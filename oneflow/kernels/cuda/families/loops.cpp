#include "oneflow/kernels/cuda/families/loops.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "oneflow/common/strides.h"
#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/compilation/loop_source.h"
#include "oneflow/kernels/loops/compiler.h"

namespace oneflow::cuda {
namespace {

using namespace kernels::loops;

static_assert(LoopParams::kAxes == kMaxAxes && kThreads == kBlockThreads &&
              std::extent_v<decltype(LoopParams::immediates)> == kMaxWords &&
              std::extent_v<decltype(LoopParams::numbers)> == kMaxNumbers &&
              std::extent_v<decltype(LoopParams::addresses)> == kMaxAccesses &&
              std::extent_v<decltype(LoopParams::strides)> == kMaxLayouts &&
              std::extent_v<decltype(LoopParams::boxes)> == kMaxBoxes);

// As FinishColumnsParams has them.
struct Partials {
  int64_t batch;
  int64_t chunks;
  int64_t columns;
};

Partials partials_of(const Loop& loop, const Statement& reduction) {
  if (reduction.kind == Statement::Kind::kReduceTiles)
    return {loop.batch() * loop.rows(), loop.tiling.tiles, 1};
  return {loop.batch(), loop.tiling.chunks, loop.columns()};
}

DType partial_dtype(const Loop& loop, const Statement& reduction) {
  return loop.program.statements[reduction.arguments[0]].dtype;
}

LoopParams sizes_of(const Loop& loop) {
  const int width = loop.program.width;
  LoopParams params{};
  params.team = loop.tiling.team;
  params.packs = loop.columns() / width;
  params.tail = loop.columns() % width;
  params.tiles = loop.tiling.tiles;
  params.rows = loop.rows();
  params.chunk_rows = loop.tiling.chunk_rows;
  params.chunks = Divisor::of(loop.tiling.chunks);
  params.batch = Divisor::of(loop.batch());
  for (int axis = 0; axis < loop.program.rank; ++axis)
    params.sizes[axis] = Divisor::of(loop.sizes[axis] / (axis == 0 ? width : 1));
  std::ranges::copy(loop.numbers, params.numbers);
  for (size_t i = 0; i < loop.strides.size(); ++i)
    std::ranges::copy(loop.strides[i], params.strides[i]);
  for (size_t i = 0; i < loop.boxes.size(); ++i) {
    for (int axis = 0; axis < loop.program.rank; ++axis) {
      params.boxes[i][axis][0] = loop.boxes[i].begin[axis];
      params.boxes[i][axis][1] = loop.boxes[i].end[axis];
    }
  }
  return params;
}

class PlanLaunch {
 public:
  PlanLaunch(vm::KernelContext& context, const PlanCall& call,
             std::span<const vm::Operand> operands)
      : context_(context), call_(call), operands_(operands), guard_(guard_of(context)) {}

  void run() {
    // All the scratch memory comes first, so that a shortage leaves the old values.
    for (const Loop& loop : call_.plan->loops) {
      for (const Statement& statement : loop.program.statements) {
        if (!statement.has_partials()) continue;
        const auto [batch, chunks, columns] = partials_of(loop, statement);
        partials_.push_back(
            context_.scratch(batch * chunks * columns * item_size(partial_dtype(loop, statement))));
      }
    }
    for (const Loop& loop : call_.plan->loops) launch(loop);
  }

 private:
  void* address_of(const Loop::Place& place) const {
    return operands_[place.operand].as<std::byte>() +
           place.offset * static_cast<int64_t>(item_size(place.dtype));
  }

  void launch(const Loop& loop) {
    LoopParams params = sizes_of(loop);
    params.guard = guard_;
    for (size_t i = 0; i < loop.words.size(); ++i)
      params.immediates[i] = call_.immediates[loop.words[i]];
    for (size_t i = 0; i < loop.places.size(); ++i) {
      params.addresses[i] = address_of(loop.places[i]);
      params.starts[i] = -loop.places[i].offset;
    }
    for (const Statement& statement : loop.program.statements) {
      if (statement.has_partials()) params.addresses[statement.access] = partials_[taken_++];
    }
    const Tiling& tiling = loop.tiling;
    const Grid grid{tiling.tiles * loop.batch() * tiling.chunks + int{loop.program.has_tail}};
    stream_of(context_).local<Launcher>().launch(
        &kFusedLoops, loop.hash, [&] { return loop_code(loop.program); }, grid, params);
    context_.may_have_written = true;
    for (const Statement& statement : loop.program.statements) {
      if (statement.has_partials()) finish(loop, statement, params.addresses[statement.access]);
    }
  }

  void finish(const Loop& loop, const Statement& reduction, const void* partials) {
    const Program& program = loop.program;
    const auto [batch, chunks, columns] = partials_of(loop, reduction);
    const bool is_long = reduction.kind == Statement::Kind::kReduceTiles;
    // Eight neighbouring columns fill a sector.
    const uint64_t largest = is_long ? kThreads : kThreads / 8;
    const auto team =
        static_cast<int>(std::min(std::bit_ceil<uint64_t>(ceil_div(chunks, 4)), largest));
    FinishColumnsParams params{
        .output = address_of(loop.places[reduction.access]),
        .partials = partials,
        .guard = guard_,
        .runs = {batch * columns, chunks, chunks, 1, {team, is_long ? 1 : kThreads / team}},
        .columns = Divisor::of(columns),
        .divisor = std::bit_cast<double>(loop.numbers[reduction.number]),
        .layout = {}};
    const PerAxis& strides = loop.strides[program.accesses[reduction.access].layout];
    for (int axis = 0; axis < program.rank; ++axis) {
      const bool is_row = axis >= program.column_axes;
      if (is_long ? !is_row : is_row && axis < program.column_axes + program.row_axes) continue;
      params.layout.sizes[params.layout.rank] = Divisor::of(loop.sizes[axis]);
      params.layout.strides[params.layout.rank++][0] = strides[axis];
    }
    params.layout.rank = std::max(params.layout.rank, 1);
    catalog::kFinishColumns.launch(context_, grid_for(params.runs.count * team), params,
                                   reduction.dtype, partial_dtype(loop, reduction),
                                   static_cast<int>(reduction.reduction));
  }

  vm::KernelContext& context_;
  const PlanCall& call_;
  std::span<const vm::Operand> operands_;
  Guard guard_;
  std::vector<void*> partials_;
  size_t taken_ = 0;
};

void fused_loops(vm::KernelContext& context) {
  const auto call = context.attrs<PlanCall>();
  PlanLaunch(context, call, context.operands).run();
}

const vm::KernelRegistration fused_kernel(DeviceType::kCuda, kFusedLoops, fused_loops);

// It keeps its lists from one launch to the next, to save their allocation.
struct LoneReductions {
  explicit LoneReductions(CudaStream& /*stream*/) {}
  Region region{{{}}, {}, 1};
  Plans plans;
};

}  // namespace

bool run_as_loop(vm::KernelContext& context, const vm::KernelSpec& kernel,
                 const vm::Attributes& attributes) {
  auto& [region, plans] = stream_of(context).local<LoneReductions>();
  // Each operand is given a storage that starts at the aligned address before it.
  constexpr uintptr_t kAlignment = 64;
  constexpr size_t kMostOperands = 3;
  const size_t count = context.operands.size();
  std::array<vm::Operand, kMostOperands> operands;
  region.bytes.resize(count);
  for (size_t k = 0; k < count; ++k) {
    vm::Operand& operand = operands.at(k) = context.operands[k];
    const uintptr_t lead = reinterpret_cast<uintptr_t>(operand.data) % kAlignment;
    operand.data = operand.as<std::byte>() - lead;
    operand.offset = static_cast<int64_t>(lead / item_size(operand.dtype));
    region.bytes[k] = lead + extent(operand.shape, operand.strides) * item_size(operand.dtype);
  }
  region.members[0] = {&kernel, &attributes, std::span(operands).first(count), {0, 1, 2}};
  if (nest_of(region.members[0]).form == Nest::Form::kNone) return false;
  const Plan* plan = plans.find(region);
  OF_ASSERT(plan != nullptr);
  std::array<vm::Operand, kMostOperands> in_order;
  for (size_t k = 0; k < count; ++k) in_order[k] = operands[plan->operands[k].storage];
  PlanLaunch(context, {plan, plan->serial, {}}, in_order).run();
  return true;
}

}  // namespace oneflow::cuda

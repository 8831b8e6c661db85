// The input is read in tiles that span one kept and one reduced axis. A task makes a run of outputs
// along the kept axis; when there are few tasks, each is cut into parts that are combined in order.

#include "oneflow/kernels/reduce.h"

#include <algorithm>

#include "oneflow/kernels/cpu/count_true.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/loop_nest.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/tile.h"

namespace oneflow::kernels::cpu {
namespace {

constexpr int kOutput = 0;
constexpr int kInput = 1;
constexpr int kCenters = 2;
using Nest = LoopNest<2>;

constexpr ReduceOp combining(ReduceOp op) {
  return op == ReduceOp::kSumNumbers ? ReduceOp::kSum : op;
}

template <ReduceOp kOp, class T>
OF_INLINE T term_of(T value) {
  return kOp == ReduceOp::kSumNumbers && is_nan(value) ? 0 : value;
}

template <ReduceOp kOp, class T>
OF_VECTORISED void fold_each_row(Accumulator<T>* totals, const T* values, int64_t row_stride,
                                 Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row, values += row_stride) {
    const auto term = [values](int64_t i) { return term_of<kOp>(values[i]); };
    // An extreme needs no more bits.
    using Lane =
        std::conditional_t<kOp == ReduceOp::kMax || kOp == ReduceOp::kMin, T, Accumulator<T>>;
    totals[row] = combine<combining(kOp), Accumulator<T>>(
        totals[row], fold<combining(kOp), Lane>(extent.columns, term));
  }
}

template <ReduceOp kOp, class T>
OF_VECTORISED void fold_each_column(Accumulator<T>* totals, const T* values, int64_t row_stride,
                                    Extent extent) {
  using Total = Accumulator<T>;
  constexpr ReduceOp kHow = combining(kOp);
  const auto term = [&](int64_t i) OF_INLINE_LAMBDA { return term_of<kOp>(values[i]); };
  int64_t row = 0;
  // Four rows at a time, to load and store the totals less often.
  for (; row + 4 <= extent.rows; row += 4, values += 4 * row_stride) {
#pragma omp simd
    for (int64_t i = 0; i < extent.columns; ++i) {
      const Total upper = combine<kHow, Total>(term(i), term(i + row_stride));
      const Total lower = combine<kHow, Total>(term(i + 2 * row_stride), term(i + 3 * row_stride));
      totals[i] = combine<kHow>(totals[i], combine<kHow>(upper, lower));
    }
  }
  for (; row < extent.rows; ++row, values += row_stride) {
#pragma omp simd
    for (int64_t i = 0; i < extent.columns; ++i)
      totals[i] = combine<kHow, Total>(totals[i], term(i));
  }
}

// Adds the squared distances of a packed tile's values from the centers of their rows.
template <class T>
OF_VECTORISED void add_squares_of_rows(Accumulator<T>* totals, const T* values, const T* centers,
                                       Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row, values += extent.columns) {
    const auto term = [values, center = centers[row]](int64_t i) {
      return (values[i] - center) * (values[i] - center);
    };
    totals[row] += fold<ReduceOp::kSum, Accumulator<T>>(extent.columns, term);
  }
}

// Packs the squared distances of a packed tile's values from the centers of their columns.
template <class T>
OF_VECTORISED void square_distances(T* squares, const T* values, const T* centers, Extent extent) {
  for (int64_t first = 0; first < extent.count(); first += extent.columns) {
#pragma omp simd
    for (int64_t i = 0; i < extent.columns; ++i)
      squares[first + i] = (values[first + i] - centers[i]) * (values[first + i] - centers[i]);
  }
}

// Sums, `any` and `all` of bools, each from the number that are true.
OF_VECTORISED void fold_rows_of_bools(ReduceOp op, int64_t* totals, const Tile& tile,
                                      Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const int64_t count =
        count_true(static_cast<const uint8_t*>(tile.data) + row * tile.row_stride, extent.columns);
    if (op == ReduceOp::kSum) {
      totals[row] += count;
    } else if (op == ReduceOp::kMax) {
      totals[row] = std::max<int64_t>(totals[row], count != 0 ? 1 : 0);
    } else {
      totals[row] = std::min<int64_t>(totals[row], count == extent.columns ? 1 : 0);
    }
  }
}

// What depends on the op. The rest is compiled once per compute type.
template <class T>
struct Folds {
  using Loop = void (*)(Accumulator<T>*, const T*, int64_t, Extent);
  Accumulator<T> start;
  Loop each_row;
  Loop each_column;

  template <ReduceOp kOp>
  static Folds of() {
    return {identity<kOp, Accumulator<T>>(), &fold_each_row<kOp, T>, &fold_each_column<kOp, T>};
  }
  static Folds of(ReduceOp op) {
    if (op == ReduceOp::kSum || op == ReduceOp::kSumSquares) return of<ReduceOp::kSum>();
    if (op == ReduceOp::kSumNumbers) return of<ReduceOp::kSumNumbers>();
    if (op == ReduceOp::kProd) return of<ReduceOp::kProd>();
    return op == ReduceOp::kMax ? of<ReduceOp::kMax>() : of<ReduceOp::kMin>();
  }
};

class Reduction {
 public:
  explicit Reduction(vm::KernelContext& ctx)
      : ctx_(ctx),
        output_(ctx.operands[kOutput]),
        input_(ctx.operands[kInput]),
        attrs_(ctx.attrs<ReduceAttrs>()) {
    for (int dim = input_.rank() - 1; dim >= 0; --dim) {
      if (output_.shape[dim] == 1) {
        outer_reduced_.add_outer({input_.shape[dim], {0, input_.strides[dim]}});
      } else {
        outer_kept_.add_outer({input_.shape[dim], {output_.strides[dim], input_.strides[dim]}});
      }
    }
    for (Nest* nest : {&outer_kept_, &outer_reduced_}) {
      nest->follow(kInput);
      nest->coalesce();
    }
    kept_ = outer_kept_.take(0);
    reduced_ = outer_reduced_.take(0);

    // A tile's rows follow the axis that is denser in memory, unless that makes them too short to
    // vectorise; the tile is then transposed as it is read.
    constexpr int64_t kShort = 8;
    const auto sparsity = [](const Nest::Axis& axis) {
      return static_cast<uint64_t>(axis.strides[kInput] - 1);
    };
    rows_are_reduced_ = std::min(kept_.size, reduced_.size) < kShort
                            ? reduced_.size > kept_.size
                            : sparsity(reduced_) <= sparsity(kept_);
    const Nest::Axis& inner = rows_are_reduced_ ? reduced_ : kept_;
    const bool is_readable = input_.dtype == compute_dtype(input_.dtype) ||
                             (input_.dtype == DType::kBool && rows_are_reduced_);
    in_place_ = is_readable && inner.strides[kInput] == 1 && attrs_.op != ReduceOp::kSumSquares;
    const int64_t capacity = in_place_ ? 8 * kBlockElements : kBlockElements;
    if (rows_are_reduced_) {
      reduced_step_ = std::min(reduced_.size,
                               capacity / (inner.strides[kInput] == 1 &&
                                                   (in_place_ || attrs_.op == ReduceOp::kSumSquares)
                                               ? 1
                                               : std::min(kShort, kept_.size)));
      kept_step_ = std::min({kept_.size, capacity / reduced_step_, kBlockElements});
    } else {
      kept_step_ = std::min(kept_.size, kBlockElements);
      reduced_step_ = std::min(reduced_.size, capacity / kept_step_);
    }
    kept_steps_ = ceil_div(kept_.size, kept_step_);
    reduced_steps_ = ceil_div(reduced_.size, reduced_step_);
  }

  template <class T>
  void run() const {
    using Total = Accumulator<T>;
    const int64_t tasks = outer_kept_.count() * kept_steps_;
    const int64_t steps = outer_reduced_.count() * reduced_steps_;
    const int64_t parts = reduction_parts(tasks, steps, input_.numel());
    Total* partials = parts > 1 ? scratch_array<Total>(ctx_, tasks * parts * kept_step_) : nullptr;

    parallel_for(tasks * parts, input_.numel(), [&](int64_t begin, int64_t end) {
      alignas(64) Total totals[kBlockElements];
      for (int64_t item = begin; item < end; ++item) {
        const Task task = task_at(item / parts);
        accumulate<T>(totals, task, part_begin(steps, parts, item % parts),
                      part_begin(steps, parts, item % parts + 1));
        if (parts == 1) {
          finish(totals, task);
        } else {
          std::copy_n(totals, task.outputs, partials + item * kept_step_);
        }
      }
    });
    if (parts == 1) return;
    for (int64_t number = 0; number < tasks; ++number) {
      const Task task = task_at(number);
      Total* totals = partials + number * parts * kept_step_;
      // Opposite infinities in a part make a NaN that counts.
      Folds<Total>::of(combining(attrs_.op))
          .each_column(totals, totals + kept_step_, kept_step_, {parts - 1, task.outputs});
      finish(totals, task);
    }
  }

 private:
  struct Task {
    Nest::Offsets origin;
    int64_t outputs;
  };

  Task task_at(int64_t number) const {
    const int64_t first = number % kept_steps_ * kept_step_;
    Task task{outer_kept_.offsets(number / kept_steps_), std::min(kept_step_, kept_.size - first)};
    for (int operand : {kOutput, kInput}) task.origin[operand] += first * kept_.strides[operand];
    return task;
  }

  template <class T>
  void accumulate(Accumulator<T>* totals, const Task& task, int64_t begin, int64_t end) const {
    const auto folds = Folds<T>::of(attrs_.op);
    std::fill_n(totals, task.outputs, folds.start);
    Block block;
    T centers[kBlockElements];
    const bool squares = attrs_.op == ReduceOp::kSumSquares;
    const T* given = ctx_.operands.size() > kCenters ? ctx_.operands[kCenters].as<T>() : nullptr;
    for (int64_t i = 0; squares && i < task.outputs; ++i)
      centers[i] = given != nullptr ? given[task.origin[kOutput] + i * kept_.strides[kOutput]] : 0;
    for (int64_t step = begin; step < end; ++step) {
      const int64_t first = step % reduced_steps_ * reduced_step_;
      const int64_t offset = task.origin[kInput] + first * reduced_.strides[kInput] +
                             outer_reduced_.offsets(step / reduced_steps_)[kInput];
      Tile tile{element_at(input_.data, input_.dtype, offset), input_.dtype, kept_.strides[kInput],
                reduced_.strides[kInput]};
      Extent extent{task.outputs, std::min(reduced_step_, reduced_.size - first)};
      if (!rows_are_reduced_) {
        std::swap(tile.row_stride, tile.column_stride);
        std::swap(extent.rows, extent.columns);
      }
      if constexpr (std::is_integral_v<T>) {
        if (in_place_ && tile.dtype == DType::kBool) {
          fold_rows_of_bools(attrs_.op, totals, tile, extent);
          continue;
        }
      }
      const void* values = in_place_ ? tile.data : read_tile(tile, extent, kDTypeOf<T>, block);
      if (squares && rows_are_reduced_) {
        add_squares_of_rows(totals, static_cast<const T*>(values), centers, extent);
        continue;
      }
      if (squares) {
        square_distances(reinterpret_cast<T*>(block.bytes), static_cast<const T*>(values), centers,
                         extent);
        values = block.bytes;
      }
      (rows_are_reduced_ ? folds.each_row : folds.each_column)(
          totals, static_cast<const T*>(values), in_place_ ? tile.row_stride : extent.columns,
          extent);
    }
  }

  template <class Total>
  void finish(Total* totals, const Task& task) const {
    if constexpr (std::is_floating_point_v<Total>) {
      if (const double divisor = attrs_.divisor; divisor != 1) {
        for (int64_t i = 0; i < task.outputs; ++i) totals[i] /= divisor;
      }
    }
    const Tile tile{element_at(output_.data, output_.dtype, task.origin[kOutput]), output_.dtype, 0,
                    kept_.strides[kOutput]};
    write_tile(tile, {1, task.outputs}, totals, kDTypeOf<Total>);
  }

  vm::KernelContext& ctx_;
  const vm::Operand& output_;
  const vm::Operand& input_;
  ReduceAttrs attrs_;
  Nest outer_kept_;
  Nest outer_reduced_;
  // The two axes of a tile, how much of each it covers, and how many tiles cover each.
  Nest::Axis kept_;
  Nest::Axis reduced_;
  int64_t kept_step_;
  int64_t reduced_step_;
  int64_t kept_steps_;
  int64_t reduced_steps_;
  // Whether each row of a tile folds to one output, and not each column.
  bool rows_are_reduced_;
  // Whether the loops can read the input where it lies.
  bool in_place_;
};

void reduce(vm::KernelContext& ctx) {
  const Reduction reduction(ctx);
  visit_compute_type(ctx.operands[kInput].dtype, [&]<class T>(T) { reduction.run<T>(); });
}

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kReduce, reduce};
const vm::KernelRegistration kSquares{DeviceType::kCpu, kSumSquares, reduce};
const vm::KernelRegistration kNumbers{DeviceType::kCpu, kSumNumbers, reduce};

}  // namespace
}  // namespace oneflow::kernels::cpu

// The factorisations of kernels/linalg.h, without gradients. _ops/solvers.py, _ops/lu.py and
// _ops/decompositions.py build `linalg` on them.

#include "oneflow/kernels/linalg.h"

#include <limits>

#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

// The matrices of one call, and the tensors that go with them.
class Matrices {
 public:
  Matrices(const Tensor& like, bool square) : like_(like) {
    const DType dtype = like.device().is_cpu() ? like.dtype() : real_dtype(like.dtype());
    OF_CHECK(dtype == DType::kFloat32 || dtype == DType::kFloat64,
             "expected float32 or float64, but got ", like.dtype());
    OF_CHECK(like.rank() >= 2 && (!square || like.size(-1) == like.size(-2)), "expected ",
             square ? "square " : "", "matrices, but got the shape ", like.shape());
    batch_ = like.shape().slice(0, like.rank() - 2);
    OF_CHECK(std::max({batch_.product(), rows(), columns()}) <= std::numeric_limits<int>::max(),
             "the shape ", like.shape(), " is too large");
  }

  int64_t rows() const { return like_.size(-2); }
  int64_t columns() const { return like_.size(-1); }
  int64_t steps() const { return std::min(rows(), columns()); }
  Dims shape_with(const Dims& own) const {
    Dims shape = batch_;
    shape.append(own);
    return shape;
  }
  Tensor blank_each(const Dims& own, std::optional<DType> dtype = {}) const {
    return blank(shape_with(own), dtype.value_or(like_.dtype()), like_.device());
  }
  Tensor info() const { return full(batch_, 0, DType::kInt32, like_.device()); }

  // Gives each operand one axis for the batch.
  void run(const kernels::TriangleAttrs& attrs, Operands operands) const {
    run(kernels::kSolveTriangle, std::move(operands), vm::Attributes(attrs));
  }
  void run(const vm::KernelSpec& kernel, Operands operands,
           const vm::Attributes& attrs = {}) const {
    if (like_.numel() == 0) return;
    for (vm::Operand& entry : operands) {
      entry.shape = entry.shape.slice(batch_.size(), entry.rank());
      entry.shape.insert(0, batch_.product());
      if (is_complex(entry.dtype)) {
        entry.shape.push_back(2);
        entry.offset *= 2;
        entry.dtype = real_dtype(entry.dtype);
      }
      entry.strides = contiguous_strides(entry.shape);
    }
    dispatch(like_.device(), StreamRole::kCompute, kernel, attrs, std::move(operands));
  }

 private:
  Tensor like_;
  Dims batch_;
};

Tensor flipped(const Tensor& matrices) { return transpose(detach(matrices), -1, -2); }
Tensor copy_of(const Tensor& matrices) {
  return clone(detach(matrices), MemoryFormat::kContiguous);
}

TensorList lu(const Tensor& input) {
  const Matrices call(input, false);
  const Tensor stored = copy_of(flipped(input));
  const Tensor pivots = call.blank_each({call.steps()}, DType::kInt32);
  const Tensor info = call.info();
  call.run(kernels::kLu, {updates(stored), writes(pivots), updates(info)});
  return {detach(flipped(stored)), pivots, info};
}

Tensor pivot_order(const Tensor& pivots, int64_t rows) {
  OF_CHECK(pivots.dtype() == DType::kInt32 && pivots.rank() > 0 && pivots.size(-1) <= rows,
           "expected at most ", rows, " int32 pivots for each matrix, but got ", pivots.dtype(),
           pivots.shape());
  Dims shape = pivots.shape();
  shape.back() = rows;
  if (pivots.numel() == 0) return contiguous(expand(positions_up_to(rows, pivots.device()), shape));
  Tensor order = blank(shape, DType::kInt64, pivots.device());
  dispatch(
      pivots.device(), StreamRole::kCompute, kernels::kPivotOrder, {},
      {writes(view(order, {-1, rows})), reads(view(contiguous(pivots), {-1, pivots.size(-1)}))});
  return order;
}

TensorList cholesky(const Tensor& input) {
  const Matrices call(input, true);
  const Tensor factor = copy_of(input);
  const Tensor info = call.info();
  call.run(kernels::kCholesky, {updates(factor), updates(info)});
  return {factor, info};
}

// `sides` is contiguous, and becomes the solutions.
void substitute(const Tensor& triangles, const Tensor& sides, bool upper, bool unit) {
  const Matrices call(sides, false);
  check_same_dtype_and_device(triangles, sides);
  OF_CHECK(triangles.shape() == call.shape_with({call.rows(), call.rows()}), "the matrices ",
           triangles.shape(), " do not fit the right-hand sides ", sides.shape());
  const bool by_columns = !triangles.is_contiguous() && flipped(triangles).is_contiguous();
  call.run(
      {upper, unit, by_columns},
      {updates(sides), reads(by_columns ? flipped(triangles) : contiguous(detach(triangles)))});
}

Tensor solve_triangle(const Tensor& triangles, const Tensor& sides, bool upper, bool unit) {
  Tensor result = copy_of(sides);
  substitute(triangles, result, upper, unit);
  return result;
}

Tensor lu_solve(const Tensor& factors, const Tensor& pivots, const Tensor& sides, bool transposed) {
  const Matrices call(sides, false);
  const Tensor order = expand(unsqueeze(pivot_order(pivots, call.rows()), -1), sides.shape());
  Tensor result = transposed ? copy_of(sides) : gather(detach(sides), -2, order);
  const Tensor triangles = transposed ? flipped(factors) : factors;
  substitute(triangles, result, false, !transposed);
  substitute(triangles, result, true, transposed);
  return transposed ? scatter_(zeros_on(result, result.shape()), -2, order, result, false) : result;
}

TensorList reflect(const Tensor& input) {
  const Matrices call(input, false);
  const Tensor stored = copy_of(flipped(input));
  const Tensor scales = call.blank_each({call.steps()});
  call.run(kernels::kReflect, {updates(stored), writes(scales)});
  return {detach(flipped(stored)), scales};
}

Tensor expand_reflections(const Tensor& input, const Tensor& scales) {
  const Matrices call(input, false);
  check_same_dtype_and_device(input, scales);
  OF_CHECK(scales.rank() > 0 && scales.shape() == call.shape_with({scales.size(-1)}) &&
               scales.size(-1) > 0 && scales.size(-1) <= call.columns() &&
               call.columns() <= call.rows(),
           "the scales ", scales.shape(), " do not fit the vectors ", input.shape());
  const Tensor stored = copy_of(flipped(input));
  call.run(kernels::kExpandReflections, {updates(stored), reads(contiguous(detach(scales)))});
  return contiguous(flipped(stored));
}

TensorList eigh(const Tensor& input, bool vectors) {
  const Matrices call(input, true);
  const Tensor rows = copy_of(input);
  const Tensor values = call.blank_each({call.rows()}, real_dtype(input.dtype()));
  const Tensor info = call.info();
  call.run(kernels::kEigh, {updates(rows), writes(values), updates(info)},
           vm::Attributes(kernels::SpectrumAttrs{vectors}));
  return {values, flipped(rows), info};
}

TensorList eig(const Tensor& input, bool vectors) {
  const Matrices call(input, true);
  const Tensor values = call.blank_each({call.rows()}, complex_dtype(real_dtype(input.dtype())));
  const Tensor rows = call.blank_each({call.rows(), call.rows()});
  const Tensor info = call.info();
  call.run(kernels::kEig,
           {updates(copy_of(flipped(input))), writes(values), writes(rows), updates(info)},
           vm::Attributes(kernels::SpectrumAttrs{vectors}));
  return {values, flipped(rows), info};
}

TensorList svd(const Tensor& input, bool vectors, bool full) {
  const Matrices call(input, false);
  OF_CHECK(input.numel() > 0, "expected matrices that are not empty");
  const bool square = full || std::max(call.rows(), call.columns()) <= kernels::kSmallSvd;
  const Tensor values = call.blank_each({call.steps()}, real_dtype(input.dtype()));
  const Tensor left = call.blank_each({square ? call.rows() : call.steps(), call.rows()});
  const Tensor right = call.blank_each({square ? call.columns() : call.steps(), call.columns()});
  const Tensor info = call.info();
  call.run(kernels::kSvd,
           {updates(copy_of(input)), writes(values), writes(left), writes(right), updates(info)},
           vm::Attributes(kernels::SpectrumAttrs{vectors, square}));
  const auto kept = [&](const Tensor& rows) {
    return full ? rows : narrow(rows, -2, 0, call.steps());
  };
  return {flipped(kept(left)), values, kept(right), info};
}

std::optional<Value> batch_matrices(BatchCall& call) {
  call.spread_all();
  return call.run();
}

// Their callers have checked the shapes.
constexpr Rules kOnMatrices{.batch = batch_matrices};

const OpTable table{
    def("_lu(input)", kHidden, lu, "L and U in one matrix, the pivots, and LAPACK's `info`.",
        kOnMatrices),
    def("_pivot_order(pivots, rows)", kHidden, pivot_order,
        "For each row of L @ U, which of the matrix it is.", kOnMatrices),
    def("_lu_solve(factors, pivots, sides, transposed)", kHidden, lu_solve,
        "Solves with what `_lu` gave, for the matrices or their transposes.", kOnMatrices),
    def("_cholesky(input)", kHidden, cholesky,
        "From the upper triangle, the factor in the upper triangle, and LAPACK's `info`.",
        kOnMatrices),
    def("_solve_triangle(triangles, sides, upper, unit)", kHidden, solve_triangle,
        "`linalg.solve_triangular`, of equal batches.", kOnMatrices),
    def("_reflect(input)", kHidden, reflect, "`geqrf`; on the CPU, of real matrices.", kOnMatrices),
    def("_expand_reflections(input, scales)", kHidden, expand_reflections, "`orgqr`, likewise.",
        kOnMatrices),
    def("_eigh(input, vectors)", kHidden, eigh,
        "On a GPU, from the upper triangle: the eigenvalues, the conjugated eigenvectors and "
        "`info`.",
        kOnMatrices),
    def("_eig(input, vectors)", kHidden, eig,
        "On a GPU: the eigenvalues, the eigenvectors in LAPACK's compact form, and `info`.",
        kOnMatrices),
    def("_svd(input, vectors, full)", kHidden, svd,
        "On a GPU: the conjugate of U, S, Vh and `info`.", kOnMatrices),
};

}  // namespace
}  // namespace oneflow::ops

#include "oneflow/kernels/cuda/families/matmul_alignment.h"

#include <algorithm>
#include <array>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/runs.h"
#include "oneflow/kernels/matmul.h"

namespace oneflow::cuda {
namespace {

// With a shorter side the copies cost more than they save, and with less work the launches do.
constexpr int64_t kShortestSide = 256;
constexpr double kFewestMultiplications = 0x1p31;
// The lines of a stand-in start on cache lines.
constexpr int64_t kLineBytes = 128;
// A band of the output is about this large, and a multiple of so many rows.
constexpr int64_t kBandBytes = 256 << 20;
constexpr int64_t kBandUnit = 1024;

enum Axis : uint8_t { kRows = 1, kColumns = 2 };

// The axis along which a matrix's elements are adjacent, and the other one.
Axis inner_axis(const vm::Operand& matrix) { return matrix.strides[2] == 1 ? kColumns : kRows; }
Axis outer_axis(const vm::Operand& matrix) { return matrix.strides[2] == 1 ? kRows : kColumns; }

bool gains_from_alignment(vm::KernelContext& context, const Product& product) {
  const vm::Operand& output = product.output;
  const bool on_tensor_cores =
      is_16bit_float(product.a.dtype) ||
      (output.dtype == DType::kFloat32 && context.attrs<kernels::MatmulAttrs>().allow_tf32);
  const int64_t depth = product.a.shape[kColumns];
  return on_tensor_cores && output.shape[0] == 1 &&
         std::min({output.shape[kRows], output.shape[kColumns], depth}) >= kShortestSide &&
         static_cast<double>(output.numel()) * static_cast<double>(depth) >= kFewestMultiplications;
}

bool has_aligned_lines(const vm::Operand& matrix) {
  return is_aligned(matrix.data) &&
         matrix.strides[outer_axis(matrix)] % pack_width(matrix.dtype) == 0;
}

// An uninitialised matrix of the same shape and orientation, whose lines are aligned.
vm::Operand stand_in(vm::KernelContext& context, vm::Operand matrix) {
  const Axis outer = outer_axis(matrix);
  const auto size = static_cast<int64_t>(item_size(matrix.dtype));
  const int64_t bytes = ceil_div(matrix.shape[inner_axis(matrix)] * size, kLineBytes) * kLineBytes;
  matrix.strides[outer] = bytes / size;
  matrix.data = context.scratch(matrix.shape[outer] * bytes);
  return matrix;
}

void copy_lines(vm::KernelContext& context, const vm::Operand& target, const vm::Operand& source) {
  const Axis outer = outer_axis(source);
  const Runs rows = swept_rows(source.shape[outer], source.shape[inner_axis(source)], source.dtype);
  catalog::kCopyRows.launch(
      context, grid_for(rows),
      {target.data, source.data, target.strides[outer], source.strides[outer], rows},
      is_16bit_float(source.dtype) ? DType::kInt16 : DType::kInt32);
}

vm::Operand slice(vm::Operand operand, int axis, int64_t first, int64_t count) {
  operand.data = operand.as<std::byte>() + first * operand.strides[axis] * item_size(operand.dtype);
  operand.shape[axis] = count;
  return operand;
}

// Shortens an axis to whole packs, and returns the part that was cut off.
vm::Operand cut_to_packs(vm::Operand& operand, int axis, int width) {
  if (!operand.present()) return operand;
  const int64_t rest = operand.shape[axis] % width;
  operand.shape[axis] -= rest;
  return slice(operand, axis, operand.shape[axis], rest);
}

// The lines of all three matrices start at aligned addresses.
void multiply_in_parts(vm::KernelContext& context, Product product, Multiply multiply) {
  auto& [output, a, b, bias, beta] = product;
  const int width = pack_width(a.dtype);
  const auto cut_end = [width](vm::Operand& operand, int axis) {
    return cut_to_packs(operand, axis, width);
  };
  if (output.shape[kColumns] % width != 0) {
    multiply(context, {cut_end(output, kColumns), a, cut_end(b, kColumns), cut_end(bias, 0), beta});
  }
  if (output.shape[kRows] % width != 0 && output.shape[kRows] > width && inner_axis(a) == kRows) {
    multiply(context, {cut_end(output, kRows), cut_end(a, kRows), b, bias, beta});
  }
  if (a.shape[kColumns] % width != 0 && (inner_axis(a) == kColumns || inner_axis(b) == kRows)) {
    // The few last terms go first, so that the sum of the many is rounded only once.
    multiply(context, {output, cut_end(a, kColumns), cut_end(b, kRows), bias, beta});
    bias = {};
    beta = 1;
  }
  multiply(context, product);
}

}  // namespace

bool is_aligned(const Product& product) {
  return std::ranges::all_of(std::array{&product.output, &product.a, &product.b}, [](auto* matrix) {
    return has_aligned_lines(*matrix) &&
           matrix->shape[inner_axis(*matrix)] % pack_width(matrix->dtype) == 0;
  });
}

void multiply_aligned(vm::KernelContext& context, Product product, Multiply multiply) {
  if (!gains_from_alignment(context, product)) return multiply(context, product);
  for (vm::Operand* factor : {&product.a, &product.b}) {
    if (has_aligned_lines(*factor)) continue;
    const vm::Operand aligned = stand_in(context, *factor);
    copy_lines(context, aligned, *factor);
    *factor = aligned;
  }
  const vm::Operand& output = product.output;
  if (has_aligned_lines(output)) return multiply_in_parts(context, product, multiply);

  // The output's stand-in takes a band of rows at a time.
  const int64_t rows = output.shape[kRows];
  const auto bytes = static_cast<int64_t>(output.numel() * item_size(output.dtype));
  const int64_t bands = ceil_div(bytes, kBandBytes);
  const int64_t step = std::min(ceil_div(rows, bands * kBandUnit) * kBandUnit, rows);
  const vm::Operand staged = stand_in(context, slice(output, kRows, 0, step));
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    const vm::Operand band = slice(staged, kRows, 0, count);
    if (product.beta != 0) copy_lines(context, band, slice(output, kRows, first, count));
    multiply_in_parts(
        context,
        {band, slice(product.a, kRows, first, count), product.b, product.bias, product.beta},
        multiply);
    copy_lines(context, slice(output, kRows, first, count), band);
  }
}

}  // namespace oneflow::cuda

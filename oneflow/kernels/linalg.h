#pragma once

// Factorisations of float32 or float64 matrices, in place. Every operand is contiguous and not
// empty, and its first axis is the batch. "By columns" marks a matrix that is stored as its
// transpose, as LAPACK has it. `info` is int32, and 0 for a matrix that went well. None is guarded.
//
// On CUDA, all but kCholesky and kSolveTriangle also take complex matrices, with a further axis for
// the two parts. Eigenvectors and left singular vectors then come conjugated.

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// Operands: matrices by columns, int32 pivots, info. With partial pivoting, the matrix becomes U
// and below it L. Row i was swapped with row pivots[i], and info is the first zero of U's diagonal;
// both count from 1.
inline constexpr vm::KernelSpec kLu{"lu"};

// Operands: int64 order [batch, rows], pivots as kLu gives them. Row i of L U is row order[i] of
// the matrix. A pivot that names no row swaps nothing.
inline constexpr vm::KernelSpec kPivotOrder{"pivot_order", {.light = true}};

// Operands: matrices, info. The upper triangle becomes the U for which U' U is the matrix, and the
// rest anything. info is the order of the first leading minor that is not positive.
inline constexpr vm::KernelSpec kCholesky{"cholesky"};

struct TriangleAttrs {
  bool upper = false;
  bool unit = false;  // the diagonal counts as ones
  bool by_columns = false;
};

// Operands: right-hand sides [batch, n, count], which become the solutions, and triangles.
inline constexpr vm::KernelSpec kSolveTriangle{"solve_triangle"};

// Operands: matrices by columns, scales. A matrix becomes R, and below it the reflections' vectors.
inline constexpr vm::KernelSpec kReflect{"reflect"};
// Operands: such matrices, no wider than tall, which become the first columns of Q; the scales.
inline constexpr vm::KernelSpec kExpandReflections{"expand_reflections"};

// Only CUDA has the rest.

struct SpectrumAttrs {
  bool vectors = true;
  bool full = false;  // whether both matrices of singular vectors are square
};

// Operands: symmetric matrices, of which the upper triangle is read and whose rows become the
// eigenvectors; the rising eigenvalues; info.
inline constexpr vm::KernelSpec kEigh{"eigh"};

// Operands: matrices by columns, which become anything; the complex eigenvalues; the eigenvectors
// as rows, which are there even if they are not wanted; info. Of a real matrix, two conjugate
// eigenvalues have the real and then the imaginary part of the first one's vector.
inline constexpr vm::KernelSpec kEig{"eig"};

// Operands: matrices, which become anything; the falling singular values; the left and the right
// singular vectors, both as rows; info. The vectors' operands are there even if they are not
// wanted.
inline constexpr vm::KernelSpec kSvd{"svd"};
// A batch of matrices up to this size is decomposed at once, if the vectors are `full`.
inline constexpr int kSmallSvd = 32;

}  // namespace oneflow::kernels

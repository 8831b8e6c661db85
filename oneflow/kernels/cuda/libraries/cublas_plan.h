#pragma once

// Matrix products in cuBLASLt's terms, and its algorithms for them.

#include <cublasLt.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oneflow/common/dtype.h"
#include "oneflow/device/cuda/stream.h"

namespace oneflow::cuda {

// A column-major matrix as it is stored.
struct StoredMatrix {
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  int64_t alignment;
  int64_t transposed;  // whether the product uses its transpose
};

// All that the choice of an algorithm depends on.
struct MatmulProblem {
  // With the first two, the vector beside the matrices is an optional bias.
  enum class Epilogue : uint8_t { kPlain, kRelu, kSumsOfLeft, kSumsOfRight };

  bool has_vector() const { return vector_alignment != 0; }

  StoredMatrix left;
  StoredMatrix right;
  StoredMatrix result;
  int64_t batch;
  // 0 without a vector. The heuristics read it from the vector's address, so an algorithm is good
  // only for addresses that are as well aligned as that one.
  uint16_t vector_alignment;
  Epilogue epilogue;
  DType dtype;
  DType result_dtype;  // the vector's too
  bool tf32;
  bool accumulate;
  bool deterministic;
};

struct MatmulAddresses {
  void* result;
  const void* left;
  const void* right;
  const void* vector;
  // The factors of the product and, if the problem accumulates, of what the result holds.
  float alpha = 1;
  float beta = 1;
};

using MatmulAlgorithm = cublasLtMatmulHeuristicResult_t;

std::string name_of(const MatmulAlgorithm& algorithm);

class Cublas {
 public:
  // The library's descriptors of one problem.
  struct Description;

  explicit Cublas(CudaStream& stream);

  static std::string name_and_version();
  static std::shared_ptr<const Description> describe(const MatmulProblem& problem,
                                                     const void* vector);

  // At most `count` algorithms, in the heuristics' order. All are as exact as the problem asks,
  // and none is known to be faulty for it.
  std::vector<MatmulAlgorithm> rank(const Description& product, int count) const;

  // The algorithm of another problem, as aligned as this one, if it serves this one too.
  std::optional<MatmulAlgorithm> borrow(const Description& product,
                                        const MatmulAlgorithm& algorithm) const;

  // The workspace is aligned to 256 bytes, as the library demands.
  void execute(const Description& product, const MatmulAlgorithm& algorithm,
               const MatmulAddresses& addresses, void* workspace) const;

 private:
  CudaStream& stream_;
  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace oneflow::cuda

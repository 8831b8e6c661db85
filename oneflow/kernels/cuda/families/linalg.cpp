// A batch of small matrices is one call of a library, and large ones take a call each.

#include "oneflow/kernels/linalg.h"

#include <cublasLt.h>

#include <algorithm>
#include <vector>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/libraries/data_type.h"
#include "oneflow/kernels/cuda/libraries/solver_library.h"

namespace oneflow::cuda {
namespace {

// The libraries see each matrix by columns: `rows` is the length of an operand's last axis.
struct Batch {
  explicit Batch(vm::KernelContext& launch)
      : context(launch),
        dtype(launch.operands[0].rank() == 4 ? complex_dtype(launch.operands[0].dtype)
                                             : launch.operands[0].dtype),
        count(static_cast<int>(launch.operands[0].shape[0])),
        columns(static_cast<int>(launch.operands[0].shape[1])),
        rows(static_cast<int>(launch.operands[0].shape[2])) {
    // The libraries may wait for the device or use the host, which a graph cannot record.
    context.provisional = true;
  }

  const ClassicCublas& blas() const { return stream_of(context).local<ClassicCublas>(); }
  const Cusolver& solver() const { return stream_of(context).local<Cusolver>(); }

  int64_t step(int operand) const {
    const vm::Operand& entry = context.operands[operand];
    return entry.numel() / count * static_cast<int64_t>(item_size(entry.dtype));
  }
  void* at(int operand, int matrix) const {
    return context.operands[operand].as<char>() + matrix * step(operand);
  }
  char** addresses(int operand) const {
    auto* list = static_cast<char**>(context.scratch(count * sizeof(char*)));
    catalog::kListAddresses.launch(
        context, grid_for(count),
        {list, context.operands[operand].as<char>(), step(operand), count});
    return list;
  }

  struct Workspace {
    void* data;
    int size;
  };
  template <class... Arguments>
  Workspace workspace(std::string_view name, Arguments... arguments) const {
    int size = 0;
    solver().run(dtype, concat(name, "_bufferSize"), arguments..., &size);
    return room_for(size);
  }
  Workspace room_for(int size) const {
    return {context.scratch(std::max(size, 1) * item_size(dtype)), size};
  }
  // One matrix has the whole device, and in a batch about one multiprocessor.
  bool is_batched(int size) const { return size <= 16 || (size <= 512 && count * 48 >= size); }

  vm::KernelContext& context;
  DType dtype;
  int count;
  int columns;
  int rows;
};

void lu(vm::KernelContext& context) {
  const Batch b(context);
  if (b.rows == b.columns && b.is_batched(b.rows)) {
    return b.blas().run(b.dtype, "getrfBatched", b.rows, b.addresses(0), b.rows, b.at(1, 0),
                        b.at(2, 0), b.count);
  }
  const auto work = b.workspace("getrf", b.rows, b.columns, b.at(0, 0), b.rows);
  for (int i = 0; i < b.count; ++i) {
    b.solver().run(b.dtype, "getrf", b.rows, b.columns, b.at(0, i), b.rows, work.data, b.at(1, i),
                   b.at(2, i));
  }
}

void pivot_order(vm::KernelContext& context) {
  const vm::Operand& order = context.operands[0];
  const vm::Operand& pivots = context.operands[1];
  catalog::kPivotOrder.launch(
      context, grid_for(order.shape[0]),
      {order.as<Long>(), pivots.as<int>(), order.shape[0], order.shape[1], pivots.shape[1]});
}

void cholesky(vm::KernelContext& context) {
  const Batch b(context);
  constexpr auto kLower = CUBLAS_FILL_MODE_LOWER;
  if (b.count > 1) {
    return b.solver().run(b.dtype, "potrfBatched", kLower, b.rows, b.addresses(0), b.rows,
                          b.at(1, 0), b.count);
  }
  const auto work = b.workspace("potrf", kLower, b.rows, b.at(0, 0), b.rows);
  b.solver().run(b.dtype, "potrf", kLower, b.rows, b.at(0, 0), b.rows, work.data, work.size,
                 b.at(1, 0));
}

// By columns, A X = B reads X' A' = B'.
void solve_triangle(vm::KernelContext& context) {
  const Batch b(context);
  const auto kind = context.attrs<kernels::TriangleAttrs>();
  const float narrow_one = 1;
  const double wide_one = 1;
  const void* one = b.dtype == DType::kFloat64 ? static_cast<const void*>(&wide_one) : &narrow_one;
  const auto run = [&](std::string_view name, const void* triangle, void* sides, auto... count) {
    b.blas().run(b.dtype, name, CUBLAS_SIDE_RIGHT,
                 kind.upper == kind.by_columns ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER,
                 kind.by_columns ? CUBLAS_OP_T : CUBLAS_OP_N,
                 kind.unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, b.rows, b.columns, one,
                 triangle, b.columns, sides, b.rows, count...);
  };
  if (b.count > 8 || (b.count > 1 && b.columns < 64))
    return run("trsmBatched", b.addresses(1), b.addresses(0), b.count);
  for (int i = 0; i < b.count; ++i) run("trsm_v2", b.at(1, i), b.at(0, i));
}

void reflect(vm::KernelContext& context) {
  const Batch b(context);
  if (b.rows <= 256 && b.count >= std::max(2, b.rows / 16)) {
    int refusal = 0;
    return b.blas().run(b.dtype, "geqrfBatched", b.rows, b.columns, b.addresses(0), b.rows,
                        b.addresses(1), &refusal, b.count);
  }
  const auto work = b.workspace("geqrf", b.rows, b.columns, b.at(0, 0), b.rows);
  void* refusal = context.scratch(sizeof(int));
  for (int i = 0; i < b.count; ++i) {
    b.solver().run(b.dtype, "geqrf", b.rows, b.columns, b.at(0, i), b.rows, b.at(1, i), work.data,
                   work.size, refusal);
  }
}

void expand_reflections(vm::KernelContext& context) {
  const Batch b(context);
  const auto steps = static_cast<int>(context.operands[1].shape[1]);
  const char* name = is_complex(b.dtype) ? "ungqr" : "orgqr";
  const auto work = b.workspace(name, b.rows, b.columns, steps, b.at(0, 0), b.rows, b.at(1, 0));
  void* refusal = context.scratch(sizeof(int));
  for (int i = 0; i < b.count; ++i) {
    b.solver().run(b.dtype, name, b.rows, b.columns, steps, b.at(0, i), b.rows, b.at(1, i),
                   work.data, work.size, refusal);
  }
}

void eigh(vm::KernelContext& context) {
  const Batch b(context);
  constexpr auto kLower = CUBLAS_FILL_MODE_LOWER;
  const int job = context.attrs<kernels::SpectrumAttrs>().vectors ? 1 : 0;
  // The batched form came with an update of CUDA 12.6.
  if (b.count == 1 || CUDART_VERSION < 12080) {
    const char* name = is_complex(b.dtype) ? "heevd" : "syevd";
    const auto work = b.workspace(name, job, kLower, b.rows, b.at(0, 0), b.rows, b.at(1, 0));
    for (int i = 0; i < b.count; ++i) {
      b.solver().run(b.dtype, name, job, kLower, b.rows, b.at(0, i), b.rows, b.at(1, i), work.data,
                     work.size, b.at(2, i));
    }
    return;
  }
  // Its workspace is large for each matrix, however small that is.
  constexpr int64_t kMostAtOnce = 1024;
  constexpr int64_t kMostElements = int64_t{1} << 24;
  const int64_t n = b.rows;
  const int64_t most = std::clamp<int64_t>(kMostElements / (n * n), 1, kMostAtOnce);
  const cudaDataType real = data_type(real_dtype(b.dtype));
  const cudaDataType type = data_type(real_dtype(b.dtype), is_complex(b.dtype));
  size_t on_device = 0;
  size_t on_host = 0;
  b.solver().run("XsyevBatched_bufferSize", b.solver().params, job, kLower, n, type, b.at(0, 0), n,
                 real, b.at(1, 0), type, &on_device, &on_host, std::min<int64_t>(most, b.count));
  void* work = context.scratch(std::max<size_t>(on_device, 1));
  std::vector<std::byte> host_work(on_host);
  for (int i = 0; i < b.count; i += static_cast<int>(most)) {
    b.solver().run("XsyevBatched", b.solver().params, job, kLower, n, type, b.at(0, i), n, real,
                   b.at(1, i), type, work, on_device, host_work.data(), on_host, b.at(2, i),
                   std::min<int64_t>(most, b.count - i));
  }
}

void eig(vm::KernelContext& context) {
  const Batch b(context);
  const int job = context.attrs<kernels::SpectrumAttrs>().vectors ? 1 : 0;
  const int64_t n = b.rows;
  const cudaDataType type = data_type(real_dtype(b.dtype), is_complex(b.dtype));
  const auto run = [&](std::string_view name, int i, auto... rest) {
    b.solver().run(name, b.solver().params, 0, job, n, type, b.at(0, i), n,
                   data_type(real_dtype(b.dtype), true), b.at(1, i), type, nullptr, n, type,
                   b.at(2, i), n, type, rest...);
  };
  size_t on_device = 0;
  size_t on_host = 0;
  run("Xgeev_bufferSize", 0, &on_device, &on_host);
  void* work = context.scratch(std::max<size_t>(on_device, 1));
  std::vector<std::byte> host_work(on_host);
  for (int i = 0; i < b.count; ++i)
    run("Xgeev", i, work, on_device, host_work.data(), on_host, b.at(3, i));
}

// By columns the matrix is its transpose, so the two kinds of vectors change places.
void svd(vm::KernelContext& context) {
  const Batch b(context);
  const auto wanted = context.attrs<kernels::SpectrumAttrs>();
  const int job = wanted.vectors ? 1 : 0;
  void* const settings = b.solver().jacobi;
  int size = 0;
  if (wanted.full && std::max(b.rows, b.columns) <= kernels::kSmallSvd) {
    const auto run = [&](std::string_view name, auto... rest) {
      b.solver().run(b.dtype, name, job, b.rows, b.columns, b.at(0, 0), b.rows, b.at(1, 0),
                     b.at(3, 0), b.rows, b.at(2, 0), b.columns, rest..., settings, b.count);
    };
    run("gesvdjBatched_bufferSize", &size);
    return run("gesvdjBatched", b.room_for(size).data, size, b.at(4, 0));
  }
  const auto run = [&](std::string_view name, int i, auto... rest) {
    b.solver().run(b.dtype, name, job, wanted.full ? 0 : 1, b.rows, b.columns, b.at(0, i), b.rows,
                   b.at(1, i), b.at(3, i), b.rows, b.at(2, i), b.columns, rest..., settings);
  };
  run("gesvdj_bufferSize", 0, &size);
  void* work = b.room_for(size).data;
  for (int i = 0; i < b.count; ++i) run("gesvdj", i, work, size, b.at(4, i));
}

const vm::KernelRegistration registrations[] = {
    {DeviceType::kCuda, kernels::kLu, lu},
    {DeviceType::kCuda, kernels::kPivotOrder, pivot_order},
    {DeviceType::kCuda, kernels::kCholesky, cholesky},
    {DeviceType::kCuda, kernels::kSolveTriangle, solve_triangle},
    {DeviceType::kCuda, kernels::kReflect, reflect},
    {DeviceType::kCuda, kernels::kExpandReflections, expand_reflections},
    {DeviceType::kCuda, kernels::kEigh, eigh},
    {DeviceType::kCuda, kernels::kEig, eig},
    {DeviceType::kCuda, kernels::kSvd, svd},
};

}  // namespace
}  // namespace oneflow::cuda

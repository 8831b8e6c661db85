// A tile is up to 256 queries by 512 keys of one head. It stays in the L2 cache from the product
// that makes its scores to those that use its weights. The seed of dropout is a tape
// (kernels/twister.h) for a draw of all the weights, so the same ones are dropped as if they had
// been stored.

#include "oneflow/kernels/tiled_attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <optional>

#include "oneflow/kernels/cpu/attention_rows.h"
#include "oneflow/kernels/cpu/convert.h"
#include "oneflow/kernels/cpu/gemm.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/kernels/cpu/tape_reader.h"
#include "oneflow/kernels/cpu/tile.h"

namespace oneflow::kernels::cpu {
namespace {

using O = TiledAttentionOperand;

constexpr int64_t kTileKeys = 512;
static_assert(kTileKeys <= kBlockElements);

struct Range {
  int64_t first;
  int64_t end;

  int64_t count() const { return end - first; }
  Range part(int64_t start, int64_t most) const { return {start, std::min(end, start + most)}; }
};

// Some rows of an operand.
struct Place {
  int64_t batch;
  int64_t head;
  Range rows;
};

struct Problem {
  explicit Problem(const vm::KernelContext& ctx)
      : operands(ctx.operands), attrs(ctx.attrs<TiledAttentionAttrs>()) {}

  int64_t scores() const { return batches * heads * queries * keys; }
  // Of the keys, those that the last of the queries may see.
  Range seen_by(Range rows, Range of) const {
    return {of.first, attrs.causal ? std::min(of.end, rows.end) : of.end};
  }
  int64_t row_number(const Place& place) const {
    return (place.batch * heads + place.head) * queries + place.rows.first;
  }

  std::span<const vm::Operand> operands;
  TiledAttentionAttrs attrs;
  int64_t batches = operands[O::kQuery].shape[0];
  int64_t heads = operands[O::kQuery].shape[1];
  int64_t group = heads / operands[O::kKey].shape[1];
  int64_t queries = operands[O::kQuery].shape[2];
  int64_t keys = operands[O::kKey].shape[2];
  int64_t key_size = operands[O::kKey].shape[3];
  int64_t value_size = operands[O::kValue].shape[3];
  // Half of a causal tile on the diagonal is wasted, so short sequences get low ones.
  int64_t tile_rows =
      std::min(queries, attrs.causal ? std::clamp<int64_t>(queries / 256 * 32, 64, 256) : 256);
  int64_t tile_columns = ceil_div(std::min(keys, kTileKeys), kRowUnit) * kRowUnit;
};

void* row_at(const vm::Operand& operand, const Place& place, int64_t row) {
  const Dims& strides = operand.strides;
  return element_at(
      operand.data, operand.dtype,
      place.batch * strides[0] + place.head * strides[1] + (place.rows.first + row) * strides[2]);
}

// One thread's buffers, and the work on them.
template <class T>
class Tiler {
 public:
  // `summed_keys` is the most keys that one call of backward() takes, and 0 in the forward kernel.
  Tiler(vm::KernelContext& ctx, const Problem& problem, int64_t summed_keys) : p_(problem) {
    const bool backward = summed_keys != 0;
    const int64_t rows = p_.tile_rows;
    const std::pair<T**, int64_t> buffers[] = {
        {&query_, rows * p_.key_size},
        {&key_, p_.tile_columns * p_.key_size},
        {&value_, p_.tile_columns * p_.value_size},
        {&output_, rows * p_.value_size},
        {&weights_, rows * p_.tile_columns},
        {&peaks_, rows},
        {&sums_, rows},
        {&output_grad_, backward ? rows * p_.value_size : 0},
        {&score_grads_, backward ? rows * p_.tile_columns : 0},
        {&query_grad_, backward ? rows * p_.key_size : 0},
        {&key_grad_, summed_keys * p_.key_size},
        {&value_grad_, summed_keys * p_.value_size}};
    int64_t total = 0;
    for (const auto& [buffer, size] : buffers) total += ceil_div(size, kRowUnit) * kRowUnit;
    T* next = scratch_array<T>(ctx, total);
    for (const auto& [buffer, size] : buffers) {
      *buffer = next;
      next += ceil_div(size, kRowUnit) * kRowUnit;
    }
    if (p_.attrs.dropout == 0) return;
    tape_.emplace(p_.operands[O::kSeed], 2 * p_.scores());
    kept_ = scratch_array<bool>(ctx, rows * p_.keys);
  }

  void forward(const Place& place) {
    const int64_t rows = place.rows.count();
    const Range keys = p_.seen_by(place.rows, {0, p_.keys});
    load_queries(place, keys);
    std::fill_n(peaks_, rows, kHidden);
    std::fill_n(sums_, rows, 0);
    for (int64_t first = 0; first < keys.end; first += kTileKeys) {
      const Place of_keys{place.batch, place.head / p_.group, keys.part(first, kTileKeys)};
      const int64_t columns = of_keys.rows.count();
      score(place, of_keys.rows, read(O::kKey, of_keys, key_));
      for (int64_t row = 0; row < rows; ++row) {
        T* weights = masked_row(place, row, of_keys.rows);
        const T peak = std::max(peaks_[row], Rows::largest(weights, columns));
        const T sum = Rows::exponentiate(weights, columns, finite(peak), 0);
        if (first != 0 && peak != peaks_[row]) {
          const T shrink = std::exp(peaks_[row] - peak);
          sums_[row] *= shrink;
          Rows::scale(output_ + row * p_.value_size, p_.value_size, shrink);
        }
        peaks_[row] = peak;
        sums_[row] += sum;
        drop(weights, row, of_keys.rows);
      }
      gemm(packed(output_, p_.value_size), packed(weights_, p_.tile_columns),
           read(O::kValue, of_keys, value_), {rows, p_.value_size, columns}, first != 0);
    }
    for (int64_t row = 0; row < rows; ++row) {
      const T sum = sums_[row] == 0 ? 1 : sums_[row];
      Rows::scale(output_ + row * p_.value_size, p_.value_size, 1 / sum);
      if (!p_.operands[O::kLogSumExp].present()) continue;
      log_sum_exp(place, row)[0] = finite(peaks_[row]);
      log_sum_exp(place, row)[1] = std::log(sum);
    }
    write(O::kOutput, place, output_);
  }

  // What the given queries, of the heads that share the keys at `of_keys`, and those keys add to
  // each other's gradients. A gradient is written only if it is wanted, and must then be complete.
  void backward(const Place& of_keys, Range heads, Range queries, bool wants_queries,
                bool wants_keys) {
    if (wants_keys) {
      std::fill_n(key_grad_, of_keys.rows.count() * p_.key_size, 0);
      std::fill_n(value_grad_, of_keys.rows.count() * p_.value_size, 0);
    }
    for (int64_t head = heads.first; head < heads.end; ++head) {
      for (int64_t first = queries.first; first < queries.end; first += p_.tile_rows) {
        const Place place{of_keys.batch, head, queries.part(first, p_.tile_rows)};
        backward_rows(place, of_keys, wants_queries, wants_keys);
      }
    }
    if (!wants_keys) return;
    write(O::kKeyGrad, of_keys, key_grad_);
    write(O::kValueGrad, of_keys, value_grad_);
  }

 private:
  using Rows = AttentionRows<T>;
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  // A row that has seen no key yet has weights of 0, not NaN.
  static T finite(T peak) { return peak == kHidden ? 0 : peak; }
  static Matrix<T> packed(T* data, int64_t columns) { return {data, columns, 1}; }

  void backward_rows(const Place& place, const Place& all_keys, bool wants_queries,
                     bool wants_keys) {
    const Range keys = p_.seen_by(place.rows, all_keys.rows);
    if (keys.count() <= 0) return;
    const int64_t rows = place.rows.count();
    load_queries(place, keys);
    const Matrix<T> grad = read(O::kOutputGrad, place, output_grad_);
    const Matrix<T> output = read(O::kOutput, place, output_);
    // The mean of the weights' gradients, weighted by the weights.
    for (int64_t row = 0; row < rows; ++row)
      sums_[row] = Rows::dot(&grad.at(row, 0), &output.at(row, 0), p_.value_size);
    const Matrix<T> weights = packed(weights_, p_.tile_columns);
    const Matrix<T> grads = packed(score_grads_, p_.tile_columns);
    for (int64_t first = keys.first; first < keys.end; first += kTileKeys) {
      const Place of_keys{all_keys.batch, all_keys.head, keys.part(first, kTileKeys)};
      const int64_t columns = of_keys.rows.count();
      const Matrix<T> key = read(O::kKey, of_keys, key_);
      score(place, of_keys.rows, key);
      gemm(grads, grad, read(O::kValue, of_keys, value_).transposed(),
           {rows, columns, p_.value_size}, false);
      for (int64_t row = 0; row < rows; ++row) {
        T* weight = masked_row(place, row, of_keys.rows);
        const T* terms = log_sum_exp(place, row);
        Rows::exponentiate(weight, columns, terms[0], terms[1]);
        drop(&grads.at(row, 0), row, of_keys.rows);
        Rows::through_softmax(&grads.at(row, 0), weight, columns, sums_[row]);
        drop(weight, row, of_keys.rows);
      }
      if (wants_queries) {
        gemm(packed(query_grad_, p_.key_size), grads, key, {rows, p_.key_size, columns},
             first != 0);
      }
      if (!wants_keys) continue;
      gemm(packed(value_grad_, p_.value_size).from(first - keys.first, 0), weights.transposed(),
           grad, {columns, p_.value_size, rows}, true);
      gemm(packed(key_grad_, p_.key_size).from(first - keys.first, 0), grads.transposed(),
           packed(query_, p_.key_size), {columns, p_.key_size, rows}, true);
    }
    if (!wants_queries) return;
    Rows::scale(query_grad_, rows * p_.key_size, static_cast<T>(p_.attrs.scale));
    write(O::kQueryGrad, place, query_grad_);
  }

  void copy_rows(const vm::Operand& operand, const Place& place, T* buffer) const {
    const int64_t size = operand.shape[3];
    for (int64_t row = 0; row < place.rows.count(); ++row)
      convert(buffer + row * size, kDTypeOf<T>, row_at(operand, place, row), operand.dtype, size);
  }

  // The rows where they lie if a product can take them there, and otherwise in `buffer`.
  Matrix<T> read(int which, const Place& place, T* buffer) const {
    const vm::Operand& operand = p_.operands[which];
    if (operand.dtype == kDTypeOf<T> && operand.strides[2] >= operand.shape[3])
      return {static_cast<T*>(row_at(operand, place, 0)), operand.strides[2], 1};
    copy_rows(operand, place, buffer);
    return packed(buffer, operand.shape[3]);
  }

  void write(int which, const Place& place, const T* buffer) const {
    const vm::Operand& operand = p_.operands[which];
    const int64_t size = operand.shape[3];
    for (int64_t row = 0; row < place.rows.count(); ++row)
      convert(row_at(operand, place, row), operand.dtype, buffer + row * size, kDTypeOf<T>, size);
  }

  T* log_sum_exp(const Place& place, int64_t row) const {
    return p_.operands[O::kLogSumExp].template as<T>() + 2 * (p_.row_number(place) + row);
  }

  // Scaled, and with which of the keys dropout keeps for each: the tape is read row after row.
  void load_queries(const Place& place, Range keys) {
    copy_rows(p_.operands[O::kQuery], place, query_);
    Rows::scale(query_, place.rows.count() * p_.key_size, static_cast<T>(p_.attrs.scale));
    for (int64_t row = 0; tape_ && row < place.rows.count(); ++row) {
      tape_->read_flags(kept_ + row * p_.keys + keys.first,
                        (p_.row_number(place) + row) * p_.keys + keys.first, keys.count(),
                        1 - p_.attrs.dropout);
    }
  }

  void score(const Place& place, Range keys, Matrix<T> key) {
    gemm(packed(weights_, p_.tile_columns), packed(query_, p_.key_size), key.transposed(),
         {place.rows.count(), keys.count(), p_.key_size}, false);
  }

  T* masked_row(const Place& place, int64_t row, Range keys) {
    T* scores = weights_ + row * p_.tile_columns;
    const int64_t query = place.rows.first + row;
    const int64_t seen = std::max<int64_t>(p_.seen_by({query, query + 1}, keys).count(), 0);
    std::fill(scores + seen, scores + ceil_div(keys.count(), kRowUnit) * kRowUnit, kHidden);
    const vm::Operand& mask = p_.operands[O::kMask];
    if (!mask.present() || seen == 0) return scores;
    const int64_t step = mask.strides[3];
    const Tile tile{element_at(row_at(mask, place, row), mask.dtype, keys.first * step), mask.dtype,
                    0, step};
    Block block;
    if (mask.dtype == DType::kBool) {
      Rows::hide(scores, static_cast<const bool*>(read_tile(tile, {1, seen}, mask.dtype, block)),
                 seen);
    } else {
      Rows::add(scores, static_cast<const T*>(read_tile(tile, {1, seen}, kDTypeOf<T>, block)),
                seen);
    }
    return scores;
  }

  void drop(T* values, int64_t row, Range keys) const {
    if (!tape_) return;
    Rows::drop(values, kept_ + row * p_.keys + keys.first, keys.count(),
               static_cast<T>(1 / (1 - p_.attrs.dropout)));
  }

  const Problem& p_;
  std::optional<TapeReader> tape_;
  bool* kept_ = nullptr;
  T* query_ = nullptr;
  T* key_ = nullptr;
  T* value_ = nullptr;
  T* output_ = nullptr;
  T* weights_ = nullptr;
  T* peaks_ = nullptr;
  T* sums_ = nullptr;
  T* output_grad_ = nullptr;
  T* score_grads_ = nullptr;
  T* query_grad_ = nullptr;
  T* key_grad_ = nullptr;
  T* value_grad_ = nullptr;
};

// Calls work(tiler, task) for each task. Threads take them as they come, since causal ones differ
// in size.
template <class Work>
void share_out(vm::KernelContext& ctx, const Problem& p, int64_t tasks, int64_t summed_keys,
               const Work& work) {
  visit_float_type(ctx.operands[O::kQuery].dtype, [&]<class T>(T) {
    const int64_t elements = p.scores() * (p.key_size + p.value_size) / kRowUnit;
    const int64_t threads =
        elements < kParallelElements ? 1 : std::min<int64_t>(tasks, thread_count());
    std::vector<Tiler<T>> tilers;
    tilers.reserve(threads);
    for (int64_t i = 0; i < threads; ++i) tilers.emplace_back(ctx, p, summed_keys);
    // Neighbours share their keys, and their place on the tape.
    const int64_t run = ceil_div(tasks, 16 * threads);
    std::atomic<int64_t> taken = 0;
    parallel_for(threads, elements, [&](int64_t thread, int64_t /*end*/) {
      for (int64_t first = taken.fetch_add(run); first < tasks; first = taken.fetch_add(run)) {
        for (int64_t task = first; task < std::min(tasks, first + run); ++task)
          work(tilers[thread], task);
      }
    });
  });
}

// The task'th part, of so many rows, of all the heads' rows.
Place place_of(int64_t task, int64_t heads, int64_t length, int64_t rows) {
  const int64_t parts = ceil_div(length, rows);
  return {task / parts / heads, task / parts % heads,
          Range{0, length}.part(task % parts * rows, rows)};
}

void attend(vm::KernelContext& ctx) {
  const Problem p(ctx);
  share_out(ctx, p, p.batches * p.heads * ceil_div(p.queries, p.tile_rows), 0,
            [&](auto& tiler, int64_t task) {
              tiler.forward(place_of(task, p.heads, p.queries, p.tile_rows));
            });
}

// A task that takes a whole head of keys computes each tile once. With too few of those for the
// threads, the queries' and the keys' gradients get tasks of their own, for 7 products in place of
// 5. Each sum has the same order either way.
void attend_backward(vm::KernelContext& ctx) {
  const Problem p(ctx);
  const int64_t key_heads = p.heads / p.group;
  const int64_t whole = p.batches * key_heads;
  const int64_t by_keys = whole * ceil_div(p.keys, kTileKeys);
  const int64_t by_queries = p.batches * p.heads * ceil_div(p.queries, p.tile_rows);
  const auto heads_of = [&](const Place& keys) {
    return Range{keys.head * p.group, (keys.head + 1) * p.group};
  };
  if (2 * whole > thread_count() || by_keys == whole) {
    return share_out(ctx, p, whole, p.keys, [&](auto& tiler, int64_t task) {
      const Place keys = place_of(task, key_heads, p.keys, p.keys);
      tiler.backward(keys, heads_of(keys), {0, p.queries}, true, true);
    });
  }
  share_out(ctx, p, by_keys + by_queries, kTileKeys, [&](auto& tiler, int64_t task) {
    if (task < by_keys) {
      const Place keys = place_of(task, key_heads, p.keys, kTileKeys);
      return tiler.backward(keys, heads_of(keys), {0, p.queries}, false, true);
    }
    const auto [batch, head, rows] = place_of(task - by_keys, p.heads, p.queries, p.tile_rows);
    tiler.backward({batch, head / p.group, {0, p.keys}}, {head, head + 1}, rows, true, false);
  });
}

void find_kept(vm::KernelContext& ctx) {
  const vm::Operand& kept = ctx.operands[0];
  parallel_for(kept.numel(), kept.numel(), [&](int64_t begin, int64_t end) {
    TapeReader(ctx.operands[1], 2 * kept.numel())
        .read_flags(kept.as<bool>() + begin, begin, end - begin,
                    1 - ctx.attrs<TiledAttentionAttrs>().dropout);
  });
}

const vm::KernelRegistration kForward{DeviceType::kCpu, kTiledAttention, attend};
const vm::KernelRegistration kBackward{DeviceType::kCpu, kTiledAttentionGrad, attend_backward};
const vm::KernelRegistration kKept{DeviceType::kCpu, kTiledAttentionKept, find_kept};

}  // namespace
}  // namespace oneflow::kernels::cpu

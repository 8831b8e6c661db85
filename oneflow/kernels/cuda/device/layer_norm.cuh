#pragma once

// Layer and RMS norm. A team holds a row in its registers, kPacks packs to a thread, so every
// operand crosses the memory bus once. With a kPacks of 0 the row is too long for that, and the
// later passes read it again, from the caches.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
#endif

namespace oneflow::cuda {

// The operands are those of kernels/layer_norm.h, and null where absent. Lengths count elements.
struct LayerNormParams {
  void* output;
  void* means;
  void* scales;
  const void* input;
  const void* weight;
  const void* bias;
  void* sum;
  const void* addend;
  Runs rows;
  double epsilon;
};

struct LayerNormGradParams {
  void* input_grad;
  // [2, blocks, length]: what each block's rows add to the weight's gradient, and to the bias's.
  void* partials;
  const void* output_grad;
  const void* input;
  const void* means;
  const void* scales;
  const void* weight;
  const void* addend;
  void* copy;
  Runs rows;
};

// A run is a column of the partials, and blockIdx.y says of which.
struct AddPartialsParams {
  void* totals[2];
  const void* partials;
  Runs columns;
};

#ifdef __CUDACC_RTC__

// A thread's packs of one row. Visitors take the pack's slot among them, and its column.
template <int kWidth, int kPacks>
struct Share {
  static constexpr int kSlots = kPacks > 0 ? kPacks : 1;

  OF_DEVICE Share(const Runs& rows, Long wanted_row)
      : row(min(wanted_row, rows.count - 1)),
        start(row * rows.length),
        length(rows.length),
        first(rows.team.member() * kWidth),
        step(rows.team.size * kWidth),
        active(wanted_row < rows.count) {}

  template <class Visit>
  OF_DEVICE void each(Visit visit) const {
    if (!active) return;
    if constexpr (kPacks > 0) {
      unrolled<kPacks>([&](int slot) {
        if (first + slot * step < int(length)) visit(slot, first + slot * step);
      });
    } else {
      for (Long column = first; column < length; column += step) visit(0, column);
    }
  }

  // A thread's part of one operand's row.
  template <class T>
  struct Row {
    OF_DEVICE Pack<T, kWidth> at(int slot, Long column) const {
      return kPacks > 0 ? held[slot] : load<T, kWidth>(memory, column);
    }

    const T* memory;
    Pack<T, kWidth> held[kSlots];
  };

  // No branch comes between the loads, so they overlap. A spare slot repeats the row's last pack.
  template <class T>
  OF_DEVICE Row<T> fetch(const void* operand) const {
    Row<T> result;
    result.memory = static_cast<const T*>(operand) + start;
    unrolled<kPacks>([&](int slot) {
      const int column = min(first + slot * step, int(length) - kWidth);
      result.held[slot] = load<T, kWidth>(result.memory, column);
    });
    return result;
  }

  Long row;
  Long start;
  Long length;
  int first;
  int step;
  bool active;  // a team past the last row stays for the block's barriers
};

template <class T, int kWidth>
OF_DEVICE Pack<Math<T>, kWidth> parameter(const void* values, Long column, Math<T> otherwise) {
  Pack<Math<T>, kWidth> result;
  unrolled<kWidth>([&](int lane) { result[lane] = otherwise; });
  if (values == nullptr) return result;
  const auto pack = load<T, kWidth>(values, column);
  unrolled<kWidth>([&](int lane) { result[lane] = cast<Math<T>>(pack[lane]); });
  return result;
}

template <class Out, class In, class Parameter, class Addend, int kWidth, int kPacks, bool kAdds>
OF_KERNEL layer_norm(OF_PARAMS LayerNormParams p) {
  using A = Math<In>;
  const Team& team = p.rows.team;
  const Share<kWidth, kPacks> share(p.rows, team.index());
  auto x = share.template fetch<In>(p.input);
  if constexpr (kAdds) {
    const auto addend = share.template fetch<Addend>(p.addend);
    share.each([&](int slot, Long column) {
      auto sum = x.at(slot, column);
      const auto term = addend.at(slot, column);
      unrolled<kWidth>(
          [&](int lane) { sum[lane] = cast<In>(cast<A>(sum[lane]) + cast<A>(term[lane])); });
      x.held[slot] = sum;
      store(p.sum, share.start + column, sum);
    });
    x.memory = static_cast<const In*>(p.sum) + share.start;
  }

  const auto average = [&](auto add) {
    A total = 0;
    share.each([&](int slot, Long column) {
      const auto pack = x.at(slot, column);
      unrolled<kWidth>([&](int lane) { total = add(total, cast<A>(pack[lane])); });
    });
    return team.reduce(total, Combine<kSum, A>()) / A(p.rows.length);
  };
  const A mean = p.means == nullptr ? A(0) : average(Combine<kSum, A>());
  const A variance =
      average([&](A total, A value) { return fma(value - mean, value - mean, total); });
  const A scale = A(1) / sqrt(variance + A(p.epsilon));

  share.each([&](int slot, Long column) {
    const auto pack = x.at(slot, column);
    const auto weight = parameter<Parameter, kWidth>(p.weight, column, 1);
    const auto bias = parameter<Parameter, kWidth>(p.bias, column, 0);
    Pack<Out, kWidth> result;
    unrolled<kWidth>([&](int lane) {
      result[lane] = cast<Out>(fma((cast<A>(pack[lane]) - mean) * scale, weight[lane], bias[lane]));
    });
    store(p.output, share.start + column, result);
  });
  if (!share.active || team.member() != 0) return;
  if (p.means != nullptr) write<A>(p.means, share.row, mean);
  write<A>(p.scales, share.row, scale);
}

// The blocks take the rows in turns. A thread keeps to its columns, so it adds up their share of
// the parameters' gradients as it goes: in registers or, for long rows, in its block's partials.
template <class Grad, class In, class Parameter, int kWidth, int kPacks, bool kAdds>
OF_KERNEL layer_norm_grad(OF_PARAMS LayerNormGradParams p) {
  using A = Math<In>;
  using Sums = Pack<A, kWidth>;
  using Own = Share<kWidth, kPacks>;
  const Team& team = p.rows.team;
  const int teams = kThreads / team.size;
  const int own_team = threadIdx.x / team.size;
  const auto partial = [&](int which, Long column) {
    return (Long(which) * gridDim.x + blockIdx.x) * p.rows.length + column;
  };
  Sums sums[2][Own::kSlots] = {};

  for (Long first = Long(blockIdx.x) * teams; first < p.rows.count; first += gridDim.x * teams) {
    const Own share(p.rows, first + own_team);
    const auto x = share.template fetch<In>(p.input);
    const auto grad = share.template fetch<Grad>(p.output_grad);
    const auto addend = kAdds ? share.template fetch<In>(p.addend) : x;
    const A mean = p.means == nullptr ? A(0) : read<A>(p.means, share.row);
    const A scale = read<A>(p.scales, share.row);

    // The sums of the normalised row's gradient, alone and times that row.
    Pack<A, 2> moments = {};
    share.each([&](int slot, Long column) {
      const bool spills = kPacks == 0 && p.partials != nullptr;
      unrolled<2>([&](int which) {
        if (!spills) return;
        sums[which][0] =
            first == blockIdx.x ? Sums{} : load<A, kWidth>(p.partials, partial(which, column));
      });
      const auto values = x.at(slot, column);
      const auto grads = grad.at(slot, column);
      const auto weight = parameter<Parameter, kWidth>(p.weight, column, 1);
      unrolled<kWidth>([&](int lane) {
        const A normal = (cast<A>(values[lane]) - mean) * scale;
        const A g = cast<A>(grads[lane]);
        sums[0][slot][lane] = fma(g, normal, sums[0][slot][lane]);
        sums[1][slot][lane] += g;
        moments[0] += g * weight[lane];
        moments[1] = fma(g * weight[lane], normal, moments[1]);
      });
      unrolled<2>([&](int which) {
        if (spills) store(p.partials, partial(which, column), sums[which][0]);
      });
    });
    if (p.input_grad == nullptr) continue;
    moments = team.reduce(moments, [](const Pack<A, 2>& a, const Pack<A, 2>& b) {
      return Pack<A, 2>{a[0] + b[0], a[1] + b[1]};
    });
    const A shift = p.means == nullptr ? A(0) : moments[0] / A(p.rows.length);
    const A slope = moments[1] / A(p.rows.length);

    share.each([&](int slot, Long column) {
      const auto values = x.at(slot, column);
      const auto grads = grad.at(slot, column);
      const auto terms = addend.at(slot, column);
      const auto weight = parameter<Parameter, kWidth>(p.weight, column, 1);
      Pack<In, kWidth> result;
      Pack<Grad, kWidth> copy;
      unrolled<kWidth>([&](int lane) {
        const A normal = (cast<A>(values[lane]) - mean) * scale;
        const A centered = cast<A>(grads[lane]) * weight[lane] - shift;
        result[lane] = cast<In>(fma(-normal, slope, centered) * scale);
        if (kAdds) result[lane] = cast<In>(cast<A>(result[lane]) + cast<A>(terms[lane]));
        copy[lane] = cast<Grad>(result[lane]);
      });
      store(p.input_grad, share.start + column, result);
      if (p.copy != nullptr) store(p.copy, share.start + column, copy);
    });
  }

  if (kPacks == 0 || p.partials == nullptr) return;
  // The threads that have the same columns, one in each team.
  const Team across{teams, team.size};
  unrolled<2 * kPacks>([&](int k) {
    const Sums total = across.reduce(sums[k % 2][k / 2], [](Sums a, const Sums& b) {
      unrolled<kWidth>([&](int lane) { a[lane] += b[lane]; });
      return a;
    });
    const int column = (team.member() + k / 2 * team.size) * kWidth;
    if (own_team == 0 && column < p.rows.length) store(p.partials, partial(k % 2, column), total);
  });
}

template <class T>
OF_KERNEL add_partials(OF_PARAMS AddPartialsParams p) {
  using A = Math<T>;
  if (p.totals[blockIdx.y] == nullptr) return;
  const Runs& columns = p.columns;
  const Long column = columns.team.index();
  const Long start = blockIdx.y * columns.length * columns.count + column;
  const int end = columns.active() ? int(columns.length) : 0;
  A total = 0;
#pragma unroll 8
  for (int block = columns.team.member(); block < end; block += columns.team.size) {
    total += read<A>(p.partials, start + block * columns.count);
  }
  total = columns.team.reduce(total, Combine<kSum, A>());
  if (columns.active() && columns.team.member() == 0) write<T>(p.totals[blockIdx.y], column, total);
}

#endif

}  // namespace oneflow::cuda

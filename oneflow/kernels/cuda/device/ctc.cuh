#pragma once

// See kernels/ctc.h. A team takes one sample, and its members share out the states. Each step reads
// what the one before wrote, after a barrier, so all of a block's teams go through all the steps.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

struct CtcParams {
  void* losses;
  void* scores;
  void* shares;
  void* onward;  // scratch for the shares, [batch, 2, states]
  const void* log_probs;
  const Long* states;
  const Long* lengths;
  const Long* durations;
  Long strides[3];  // of the log-probabilities
  Long steps;
  Long kept_steps;  // in the scores
  Runs samples;     // their length counts the states
};

#ifdef __CUDACC_RTC__

template <class T>
struct CtcSample {
  using A = Math<T>;
  // The logarithm of zero. Minus infinity would make differences NaN.
  static constexpr A kNever = A(-1e30);

  OF_DEVICE explicit CtcSample(const CtcParams& given)
      : p(given), index(given.samples.team.index()), states(p.states + index * p.samples.length) {
    if (!p.samples.active()) return;
    count = 2 * max(min(p.lengths[index], (p.samples.length - 1) / 2), Long(0)) + 1;
    duration = max(min(p.durations[index], p.steps), Long(0));
  }

  OF_DEVICE A* row(void* rows, Long kept, Long step) const {
    return static_cast<A*>(rows) +
           (index * kept + (kept == 2 ? step & 1 : step)) * p.samples.length;
  }
  OF_DEVICE A emitted(Long step, Long state) const {
    const Long offset = step * p.strides[0] + index * p.strides[1] + states[state] * p.strides[2];
    return math::larger(read<T>(p.log_probs, offset), kNever);
  }
  OF_DEVICE bool can_skip_to(Long state) const {
    return state >= 2 && state < count && states[state] != states[state - 2];
  }
  OF_DEVICE A score_before(Long step, Long state) const {
    if (step == 0 || state < 0) return step == 0 && state == 0 ? A(0) : kNever;
    return row(p.scores, p.kept_steps, step - 1)[state];
  }
  static OF_DEVICE A either(A a, A b, A c) {
    const A peak = fmax(a, fmax(b, c));
    return peak + log(exp(a - peak) + exp(b - peak) + exp(c - peak));
  }

  const CtcParams& p;
  Long index;
  const Long* states;
  Long count = 0;
  Long duration = 0;
};

template <class T>
OF_KERNEL ctc_scores(OF_PARAMS CtcParams p) {
  using Sample = CtcSample<T>;
  const Sample own(p);
  const Team& team = p.samples.team;
  for (Long step = 0; step < p.steps; ++step) {
    for (Long s = team.member(); s < own.count && step < own.duration; s += team.size) {
      const auto skipping = own.can_skip_to(s) ? own.score_before(step, s - 2) : Sample::kNever;
      own.row(p.scores, p.kept_steps, step)[s] =
          Sample::either(own.score_before(step, s), own.score_before(step, s - 1), skipping) +
          own.emitted(step, s);
    }
    __syncthreads();
  }
  if (!p.samples.active() || team.member() != 0) return;
  write<Math<T>>(p.losses, own.index,
                 -Sample::either(own.score_before(own.duration, own.count - 1),
                                 own.score_before(own.duration, own.count - 2), Sample::kNever));
}

template <class T>
OF_KERNEL ctc_shares(OF_PARAMS CtcParams p) {
  using A = Math<T>;
  using Sample = CtcSample<T>;
  const Sample own(p);
  const Team& team = p.samples.team;
  const A loss = p.samples.active() ? read<A>(p.losses, own.index) : 0;
  for (Long step = p.steps - 1; step >= 0; --step) {
    for (Long s = team.member(); s < p.samples.end(); s += team.size) {
      A share = 0;
      if (s < own.count && step < own.duration) {
        // Of the ways from here to the end.
        A rest = s >= own.count - 2 ? A(0) : Sample::kNever;
        if (step < own.duration - 1) {
          const A* next = own.row(p.onward, 2, step + 1);
          rest = Sample::either(next[s], s + 1 < own.count ? next[s + 1] : Sample::kNever,
                                own.can_skip_to(s + 2) ? next[s + 2] : Sample::kNever);
        }
        own.row(p.onward, 2, step)[s] = rest + own.emitted(step, s);
        share = exp(math::smaller(own.score_before(step + 1, s) + rest + loss, A(0)));
      }
      write<A>(p.shares, (step * p.samples.count + own.index) * p.samples.length + s, share);
    }
    __syncthreads();
  }
}

#endif

}  // namespace oneflow::cuda

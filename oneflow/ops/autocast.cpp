#include "oneflow/ops/autocast.h"

#include <unordered_map>
#include <utility>

#include "oneflow/ops/copy.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/passes/layout.h"
#include "oneflow/tensor/dispatch.h"
#include "oneflow/tensor/memory.h"
#include "oneflow/vm/runtime.h"

namespace oneflow::ops {
namespace {

thread_local AutocastState state;
thread_local bool applies_now = false;

Tensor cast(const Tensor& tensor, DType dtype, bool is_image) {
  if (!is_image) return to_dtype(tensor, dtype);
  Tensor result = blank_like(tensor, dtype);
  passes::prefer_channels_last(writes(result));
  launch_pointwise(result, PointwiseOp::copy, dtype, {tensor});
  record_linear("ToCopyBackward", tensor, result, [](const Tensor& grad) { return grad; });
  return result;
}

// All that must be as it was for a parameter's cast to be used again.
struct Stamp {
  Stamp(const Tensor& parameter, DType cast_dtype)
      : offset(parameter.data().offset),
        shape(parameter.shape()),
        strides(parameter.strides()),
        version(parameter.data().storage->version),
        unversioned(unversioned_changes()),
        // A cast that failed late stays unreadable.
        errors(vm::Runtime::get().machine().late_errors().raised_before()),
        dtype(cast_dtype),
        recorded(grad_enabled()) {}
  bool operator==(const Stamp&) const = default;

  int64_t offset;
  Dims shape;
  Dims strides;
  uint32_t version;
  uint64_t unversioned;
  uint64_t errors;
  DType dtype;
  bool recorded;
};

// The casts of the parameters, until the outermost autocast region ends. Like all of the submitting
// side it is guarded by the GIL, which an op may release.
class CastCache {
 public:
  static bool takes(const Tensor& tensor) {
    const vm::Storage& storage = *tensor.data().storage;
    return tensor->requires_grad && tensor.dtype() == DType::kFloat32 && !storage.is_shared() &&
           !storage.address_taken;
  }

  Tensor get(const Tensor& parameter, DType dtype, bool is_image) {
    const Stamp stamp(parameter, dtype);
    const TensorImpl* key = parameter.impl().get();
    if (const auto found = entries_.find(key); found != entries_.end()) {
      const Entry& entry = found->second;
      if (entry.stamp == stamp && entry.storage.lock() == parameter.data().storage &&
          !entry.parameter.expired())
        return entry.cast;
    }
    Tensor result = cast(parameter, dtype, is_image);
    // A region that never ends may see any number of short-lived parameters.
    if (entries_.size() >= kCapacity) clear();
    entries_.insert_or_assign(key,
                              Entry{parameter.impl(), parameter.data().storage, stamp, result});
    return result;
  }

  void clear() { std::exchange(entries_, {}); }

 private:
  static constexpr size_t kCapacity = 4096;

  struct Entry {
    std::weak_ptr<TensorImpl> parameter;
    std::weak_ptr<vm::Storage> storage;
    Stamp stamp;
    Tensor cast;
  };
  std::unordered_map<const TensorImpl*, Entry> entries_;
};

CastCache& cache() {
  static auto& casts = *new CastCache();
  return casts;
}

Tensor lower(const Tensor& tensor, bool is_image) {
  if (!is_autocast(tensor)) return tensor;
  const DType dtype = state.on(tensor.device().type).dtype;
  if (tensor.dtype() == dtype) return tensor;
  if (state.cache_enabled && CastCache::takes(tensor)) return cache().get(tensor, dtype, is_image);
  return cast(tensor, dtype, is_image);
}

}  // namespace

AutocastState& autocast_state() { return state; }

bool autocast_is_enabled() { return state.devices[0].enabled || state.devices[1].enabled; }

std::optional<DType> autocast_dtype(Device device) {
  const AutocastState::OnDevice& setting = state.on(device.type);
  if (!applies_now || !setting.enabled) return std::nullopt;
  return setting.dtype;
}

bool is_autocast(const Tensor& tensor) {
  return tensor.defined() && autocast_dtype(tensor.device()) && is_floating(tensor.dtype()) &&
         tensor.dtype() != DType::kFloat64;
}

Tensor autocast_lower(const Tensor& tensor) { return lower(tensor, false); }

Tensor autocast_lower_image(const Tensor& tensor) { return lower(tensor, true); }

Tensor autocast_float(const Tensor& tensor) {
  return is_autocast(tensor) ? to_dtype(tensor, DType::kFloat32) : tensor;
}

void clear_autocast_cache() { cache().clear(); }

AutocastScope::AutocastScope(bool applies) : previous_(std::exchange(applies_now, applies)) {}

AutocastScope::~AutocastScope() { applies_now = previous_; }

}  // namespace oneflow::ops

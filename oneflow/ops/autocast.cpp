#include "oneflow/ops/autocast.h"

#include <optional>
#include <unordered_map>
#include <utility>

#include "oneflow/common/lru_cache.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/passes/layout.h"
#include "oneflow/tensor/dispatch.h"
#include "oneflow/tensor/memory.h"
#include "oneflow/tensor/recomputation.h"
#include "oneflow/vm/runtime.h"

namespace oneflow::ops {
namespace {

thread_local AutocastState state;
thread_local bool applies_now = false;

void record_cast(const Tensor& source, const Tensor& result) {
  record_linear("ToCopyBackward", source, result, [](const Tensor& grad) { return grad; });
}

Tensor cast_image(const Tensor& tensor, DType dtype) {
  Tensor result = blank_like(tensor, dtype);
  passes::prefer_channels_last(writes(result));
  launch_pointwise(result, PointwiseOp::copy, dtype, {tensor});
  record_cast(tensor, result);
  return result;
}

Tensor cast(const Tensor& tensor, DType dtype, bool is_image) {
  Tensor result = is_image ? cast_image(tensor, dtype) : to_dtype(tensor, dtype);
  // A parameter's gradient may skip the rounding. But loss scaling counts on float16 to overflow,
  // and the CPU keeps every bit.
  if (result->grad_fn != nullptr && tensor->requires_grad && tensor.dtype() == DType::kFloat32 &&
      dtype == DType::kBFloat16 && !tensor.device().is_cpu()) {
    result->grad_fn->widens = true;
  }
  return result;
}

// All that must be as it was for a tensor's cast to be used again.
struct Stamp {
  Stamp(const Tensor& source, DType cast_dtype)
      : offset(source.data().offset),
        shape(source.shape()),
        strides(source.strides()),
        version(source.data().storage->version),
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

// Whether its elements change only in ways that a Stamp shows.
bool is_stampable(const Tensor& tensor) {
  const vm::Storage& storage = *tensor.data().storage;
  return tensor.dtype() == DType::kFloat32 && !storage.is_shared() && !storage.address_taken;
}

// The casts of the parameters, until the outermost autocast region ends. Like all of the submitting
// side it is guarded by the GIL, which an op may release.
class CastCache {
 public:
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

// Several products often take one activation, as the projections of attention do, and each saves
// its cast. They share the elements, but each has its own node, so that the gradients still add up
// in float32. This keeps nothing alive.
Tensor cast_or_share(const Tensor& tensor, DType dtype) {
  struct Earlier {
    std::weak_ptr<vm::Storage> source;
    Stamp stamp;
    std::weak_ptr<vm::Storage> cast;
    Dims strides;
    uint32_t version;
  };
  constexpr size_t kRemembered = 16;
  static auto& casts = *new LruCache<const vm::Storage*, std::optional<Earlier>>(kRemembered);

  const vm::StorageRef source = tensor.data().storage;
  const Stamp stamp(tensor, dtype);
  if (const std::optional<Earlier> earlier = casts.insert(source.get());
      earlier && earlier->stamp == stamp && earlier->source.lock() == source) {
    const vm::StorageRef kept = earlier->cast.lock();
    if (kept != nullptr && kept->version == earlier->version && !kept->is_shared() &&
        !kept->address_taken && is_saved(kept)) {
      Tensor result(TensorData{kept, 0, tensor.shape(), earlier->strides, dtype, tensor.device(),
                               &kept->version, nullptr});
      record_cast(tensor, result);
      return result;
    }
  }
  Tensor result = to_dtype(tensor, dtype);
  const vm::StorageRef& made = result.data().storage;
  casts.insert(source.get()) = Earlier{source, stamp, made, result.strides(), made->version};
  return result;
}

Tensor lower(const Tensor& tensor, bool is_image) {
  if (!is_autocast(tensor)) return tensor;
  const DType dtype = state.on(tensor.device().type).dtype;
  if (tensor.dtype() == dtype) return tensor;
  if (state.cache_enabled && is_stampable(tensor)) {
    if (tensor->requires_grad) return cache().get(tensor, dtype, is_image);
    if (!is_image && grad_enabled() && !tensor->is_inference &&
        may_recompute(*tensor.data().storage))
      return cast_or_share(tensor, dtype);
  }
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

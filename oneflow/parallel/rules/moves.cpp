// Ops that convert a tensor, describe it or treat it as a whole.

#include "oneflow/parallel/rules/moves.h"
#include "oneflow/common/meta_device.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/recording.h"
#include "oneflow/parallel/conversion.h"
#include "oneflow/parallel/global_op.h"
#include "oneflow/parallel/rules/rule.h"
#include "oneflow/parallel/world.h"

namespace oneflow::parallel {
namespace {

Tensor moved(const Tensor& input, Placement placement, const std::optional<NdSbp>& sbp) {
  if (!is_global(input))
    return from_first_rank(input, {placement, sbp.value_or(NdSbp(placement.axes()))});
  const NdSbp& own = spread_of(input).sbp;
  return to_global(
      input,
      {placement, sbp.value_or(own.size() == placement.axes() ? own : NdSbp(placement.axes()))});
}

bool is_plain_cast(const Call& call) {
  return call.op.family == "to" && call.find("device") < 0 && call.find("other") < 0;
}

// to, cuda, cpu and type_as.
std::optional<Value> move(const Call& call) {
  if (is_plain_cast(call)) return std::nullopt;
  const Tensor other = call.tensor("other");
  if (is_global(other)) return move_to(call, spread_of(other).placement, std::nullopt);
  std::optional<Device> device;
  if (other.defined()) device = other.device();
  if (call.op.family != "to" && !other.defined())
    device = call.op.family == "cpu" ? Device{} : Device{DeviceType::kCuda};
  if (call.has("device")) device = std::get<Device>(call["device"]);
  const Placement placement = spread_of(call.first()).placement;
  return move_to(call, device ? placement_on(placement, *device) : placement, std::nullopt);
}

void list_cast(Site& site) { find_rule("cast", false)->list(site); }

std::optional<Value> detach_value(const Call& call) {
  const Tensor& input = call.first();
  if (!call.op.in_place_form) return detach(input);
  OF_CHECK(!input->global->view, "a view cannot be detached in place. Use detach() instead");
  return call.op.def->call(call.values.data());
}

std::optional<Value> read_item(const Call& call) {
  OF_CHECK(call.first().numel() == 1, "a tensor with ", call.first().numel(),
           " elements cannot be converted to a number");
  return ops::item(logical_value(call.first()));
}

std::optional<Value> device_index(const Call& call) {
  return Scalar(int64_t{device_of(call.first()).index});
}

std::optional<Value> refuse(const Call& /*call*/) {
  fail(ErrorKind::kRuntime,
       "a global tensor has no memory of its own. Use to_local() for this rank's shard");
}

const RuleTable table{
    {"to cuda cpu type_as", {.list = list_cast, .replace = move}},
    {"bool byte char short int long half bfloat16 float double", {list_cast}},
    {"detach", {.replace = detach_value}},
    {"item", {.replace = read_item}},
    {"get_device", {.replace = device_index}},
    {"data_ptr storage_id storage_bytes pin_memory", {.replace = refuse}},
    {"size stride dim numel nelement storage_offset element_size is_floating_point is_complex "
     "is_contiguous is_pinned result_type requires_grad retain_grad",
     {.describes = true}},
};

}  // namespace

Placement placement_on(Placement placement, Device device) {
  OF_CHECK_AS(kNotImplemented, device != kMetaDevice, "a global tensor cannot be a meta tensor");
  OF_CHECK(device.index < 0 || device == own_device(device.type), "this rank keeps its shards on ",
           own_device(device.type), ", not on ", device, ". Use to_global() to change the ranks");
  return placement.type() == device.type ? placement : placement.on(device.type);
}

Tensor move_to(const Call& call, Placement placement, const std::optional<NdSbp>& sbp) {
  const Tensor& input = call.first();
  const Tensor result = moved(input, placement, sbp);
  DType dtype = call.has("dtype") ? std::get<DType>(call["dtype"]) : result.dtype();
  if (call.has("other")) dtype = call.tensor("other").dtype();
  return invoke("to(input, dtype",
                {result, dtype, Scalar(false), Scalar(call.flag("copy") && result.is_same(input)),
                 call.has("memory_format") ? call["memory_format"] : Value()});
}

}  // namespace oneflow::parallel

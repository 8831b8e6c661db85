"""The names by which a checkpoint's pickle refers to PyTorch's types and functions."""

from oneflow import _C

FORMAT_VERSION = 3

STORAGE_CLASSES = {
    _C.bool: "torch.BoolStorage",
    _C.uint8: "torch.ByteStorage",
    _C.int8: "torch.CharStorage",
    _C.int16: "torch.ShortStorage",
    _C.int32: "torch.IntStorage",
    _C.int64: "torch.LongStorage",
    _C.float16: "torch.HalfStorage",
    _C.bfloat16: "torch.BFloat16Storage",
    _C.float32: "torch.FloatStorage",
    _C.float64: "torch.DoubleStorage",
}
UNTYPED_STORAGE = "torch.storage.UntypedStorage"

DTYPES = {dtype: "torch." + str(dtype).rpartition(".")[2] for dtype in STORAGE_CLASSES}

TENSOR = "torch.Tensor"
PARAMETER = "torch.nn.parameter.Parameter"
SIZE = "torch.Size"
DEVICE = "torch.device"

# A view with its storage's dtype, and a view that names its own.
REBUILD_TENSOR = "torch._utils._rebuild_tensor_v2"
REBUILD_TENSOR_AS = "torch._utils._rebuild_tensor_v3"
REBUILD_PARAMETER = "torch._utils._rebuild_parameter"
REBUILD_PARAMETER_WITH_STATE = "torch._utils._rebuild_parameter_with_state"
# A tensor with attributes, or of a subclass.
REBUILD_FROM_TYPE = "torch._tensor._rebuild_from_type_v2"

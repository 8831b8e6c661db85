"""What `torch` has and `oneflow` has not: names that libraries need just to be imported.

They belong to tracing, export, quantization, sharding, complex numbers and C++ extensions. Marking
code for those tools succeeds, since eager PyTorch ignores the marks too. Using them raises
NotImplementedError.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import make_dataclass
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import oneflow
from oneflow import Tensor, compiler, jit, overrides
from oneflow.mock_torch import _dtypes, _library
from oneflow.mock_torch._version import VERSION, TorchVersion
from oneflow.nn import functional
from oneflow.nn.modules._conversion import parse_to
from oneflow.serialization import _tensors

# Stands for a class, made by `_absent_class`, whose instances cannot be made.
_ABSENT = object()


def _absent(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, _ABSENT)


def _absent_class(name: str) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is not supported by oneflow")

    module, _, short = name.rpartition(".")
    return type(short, (), {"__new__": refuse, "__module__": module})


def _unchanged(target: Any) -> Any:
    return target


def _marker(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    return _unchanged


def _no_effect(*args: Any, **kwargs: Any) -> None:
    return None


def _false(*args: Any, **kwargs: Any) -> bool:
    return False


class _FlopCounter:
    """Libraries make one unasked. It has counted nothing, and cannot be entered."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def get_total_flops(self) -> int:
        return 0

    def get_flop_counts(self) -> dict[str, Any]:
        return {}

    def __enter__(self) -> NoReturn:
        raise NotImplementedError("torch.utils.flop_counter is not supported by oneflow")

    def __exit__(self, *error: object) -> None:
        pass


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return oneflow.cat([tensor.reshape(-1) for tensor in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    sizes = [tensor.numel() for tensor in tensors]
    parts = flat[: sum(sizes)].split(sizes)
    return tuple(part.view(like.shape) for part, like in zip(parts, tensors, strict=True))


def _default_group() -> Any:
    from oneflow.distributed._groups import member_group

    return member_group("_get_default_group", None)


def _cuda_version() -> str | None:
    """The major version that the newest back end in the package was built for."""
    back_ends = Path(oneflow.__file__).parent.glob("lib/liboneflow_cuda*.so")
    return max(
        (path.stem.removeprefix("liboneflow_cuda") + ".0" for path in back_ends), default=None
    )


# Libraries describe how they would shard a model with these.
_PLACEMENTS = {
    "Partial": make_dataclass("Partial", [("reduce_op", str, "sum")], frozen=True),
    "Replicate": make_dataclass("Replicate", [], frozen=True),
    "Shard": make_dataclass("Shard", [("dim", int)], frozen=True),
}

_TRANSFORMS = """fft fft2 fftfreq fftn fftshift ifft ifft2 ifftn ifftshift irfft irfft2 irfftn rfft
    rfft2 rfftfreq rfftn"""

MODULES: dict[str, dict[str, Any]] = {
    "torch": {
        "__version__": VERSION,
        "__all__": [name for name in vars(oneflow) if not name.startswith("_")],
        "finfo": _dtypes.finfo,
        # Only TorchScript's `fork` uses those threads.
        "get_num_interop_threads": lambda: 1,
        "set_num_interop_threads": _no_effect,
        # False says that the processor was left as it is.
        "set_flush_denormal": _false,
        "ScriptModule": jit.ScriptModule,
        **_absent("PyTorchFileReader", "SymBool", "SymFloat", "SymInt"),
        **_dtypes.ABSENT,
    },
    "torch._C": {
        "_TensorMeta": type,
        "_get_tracing_state": _no_effect,
        "_log_api_usage_once": _no_effect,
        "DisableTorchFunctionSubclass": overrides.DisableTorchFunctionSubclass,
        "DisableTorchFunction": overrides.DisableTorchFunctionSubclass,
        "_disabled_torch_function_impl": overrides._disabled_torch_function_impl,
    },
    "torch._C._nn": {
        **{name: getattr(functional, name) for name in functional.__all__},
        "log_sigmoid": functional.logsigmoid,
        "_parse_to": parse_to,
    },
    "torch._custom_ops": {},
    "torch._dynamo": {
        "OptimizedModule": _ABSENT,
        "allow_in_graph": compiler.allow_in_graph,
        "assume_constant_result": compiler.assume_constant_result,
        "disable": compiler.disable,
        "is_compiling": compiler.is_compiling,
        "reset": compiler.reset,
        "graph_break": _no_effect,
        "mark_dynamic": _no_effect,
        "mark_static_address": _no_effect,
    },
    "torch._dynamo._trace_wrapped_higher_order_op": {"TransformGetItemToIndex": _ABSENT},
    "torch._dynamo.config": {},
    "torch._dynamo.eval_frame": {"OptimizedModule": _ABSENT},
    "torch._higher_order_ops": {},
    "torch._higher_order_ops.associative_scan": {"associative_scan": _ABSENT},
    "torch._dynamo.utils": {"is_compile_supported": _false},
    "torch._inductor": {},
    "torch._inductor.config": {"coordinate_descent_tuning": False, "triton": SimpleNamespace()},
    "torch._tensor": {"Tensor": oneflow.Tensor, "_rebuild_from_type_v2": _tensors._from_type},
    "torch._utils": {
        "_flatten_dense_tensors": _flatten_dense_tensors,
        "_unflatten_dense_tensors": _unflatten_dense_tensors,
        "_rebuild_parameter": _tensors._parameter,
        "_rebuild_parameter_with_state": _tensors._parameter,
        "_rebuild_tensor_v2": _tensors._tensor,
        "_rebuild_tensor_v3": _tensors._tensor_as,
    },
    "torch.ao": {},
    "torch.ao.quantization": {"DeQuantStub": _ABSENT, "QuantStub": _ABSENT},
    "torch.autograd.graph": {"save_on_cpu": _ABSENT},
    "torch.backends.mha": {"get_fastpath_enabled": _false, "set_fastpath_enabled": _no_effect},
    "torch.backends.mkldnn": {"enabled": False, "is_available": _false},
    "torch.cuda": {"CUDAGraph": _ABSENT},
    "torch.cuda.amp": {},
    "torch.distributed._composable": {},
    "torch.distributed._composable.fsdp": {"fully_shard": _ABSENT},
    "torch.distributed._functional_collectives": _absent("all_gather_tensor", "all_to_all_single"),
    "torch.distributed.algorithms": {},
    "torch.distributed.algorithms.join": {"Join": _ABSENT},
    "torch.distributed.constants": {"default_pg_timeout": timedelta(minutes=30)},
    "torch.distributed.device_mesh": {"DeviceMesh": _ABSENT},
    "torch.distributed.distributed_c10d": {"_get_default_group": _default_group},
    "torch.distributed.elastic": {},
    "torch.distributed.elastic.multiprocessing": {},
    # The launcher reports the first failure without it.
    "torch.distributed.elastic.multiprocessing.errors": {"record": _unchanged},
    "torch.distributed.fsdp": _absent(
        "CPUOffloadPolicy", "FullyShardedDataParallel", "MixedPrecisionPolicy"
    ),
    "torch.distributed.fsdp.fully_sharded_data_parallel": _absent("FullyShardedDataParallel"),
    "torch.distributed.optim": {"ZeroRedundancyOptimizer": _ABSENT},
    "torch.distributed.tensor": _absent("DTensor", "distribute_tensor") | _PLACEMENTS,
    "torch.distributed.tensor._utils": {"compute_local_shape_and_global_offset": _ABSENT},
    "torch.distributed.tensor.placement_types": _absent("_StridedShard") | _PLACEMENTS,
    "torch.distributions.wishart": {"Wishart": _ABSENT},
    "torch.fft": _absent(*_TRANSFORMS.split()),
    "torch.fx": {
        "wrap": _unchanged,
        **_absent("Graph", "GraphModule", "Node", "Proxy", "Tracer", "symbolic_trace"),
    },
    "torch.fx.graph_module": {
        **_absent("GraphModule", "_CodeOnlyModule", "_copy_attr"),
        "_USER_PRESERVED_ATTRIBUTES_KEY": "_user_preserved_attributes",
    },
    "torch.fx.node": {"Argument": Any, "Node": _ABSENT, "Target": Any},
    "torch.fx.proxy": {"Proxy": _ABSENT},
    "torch.library": {
        "custom_op": _library.custom_op,
        "register_autograd": _library.register_autograd,
        "register_fake": _library.register_fake,
    },
    "torch.mps": {"is_available": _false, "device_count": lambda: 0, "manual_seed": _no_effect},
    "torch.nn.attention": {},
    "torch.nn.attention.flex_attention": {
        **_absent("AuxRequest", "BlockMask", "create_block_mask", "flex_attention"),
        "_DEFAULT_SPARSE_BLOCK_SIZE": 128,
    },
    "torch.nn.common_types": {
        f"_{kind}_{rank}_{form}": Any
        for kind, form in (("size", "t"), ("size", "opt_t"), ("ratio", "t"))
        for rank in ("any", *"123456")
    },
    "torch.onnx": {
        "export": _ABSENT,
        "is_in_onnx_export": _false,
        "register_custom_op_symbolic": _no_effect,
    },
    "torch.onnx.symbolic_helper": {"parse_args": _marker},
    "torch.onnx.symbolic_opset11": {},
    "torch.ops": {"load_library": _library.load_library, "__getattr__": _library.namespace},
    "torch.torch_version": {"TorchVersion": TorchVersion, "__version__": VERSION},
    "torch.utils.data._utils": {},
    "torch.utils.flop_counter": {"FlopCounterMode": _FlopCounter},
    "torch.version": {"__version__": VERSION, "hip": None, "cuda": _cuda_version()},
    "torch.xpu": {"is_available": _false, "device_count": lambda: 0},
}


def members_of(module: str) -> dict[str, Any]:
    return {
        name: _absent_class(f"{module}.{name}") if value is _ABSENT else value
        for name, value in MODULES[module].items()
    }

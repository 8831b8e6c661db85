"""Ops that write into parts of a tensor, or in place where the native op has no such form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._forms import add_in_place_form, axis_of, method, method_and_in_place, method_only
from oneflow.storage import TypedStorage, UntypedStorage


def _with_part_replaced(op: str, result: Tensor, part: Tensor, src: Tensor) -> Tensor:
    if part.shape != src.shape:
        raise RuntimeError(f"{op}: the source has shape {list(src.shape)}, not {list(part.shape)}")
    part.copy_(src)
    return result


@method
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of `select(dim, index)`."""
    result = input.clone()
    return _with_part_replaced("select_scatter", result, result.select(dim, index), src)


@method
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of a slice along `dim`."""
    result = input.clone()
    leading = (slice(None),) * axis_of("slice_scatter", dim, input.ndim)
    return _with_part_replaced("slice_scatter", result, result[*leading, start:end:step], src)


@method_only
def fill_diagonal_(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Fills the main diagonal. With `wrap`, that of a tall matrix starts again after a gap."""
    if input.ndim < 2 or (input.ndim > 2 and len({*input.shape}) > 1):
        raise RuntimeError(f"fill_diagonal_: the shape {list(input.shape)} has no main diagonal")
    for top in range(0, len(input), input.shape[1] + 1) if wrap else (0,):
        diagonal = input[top:]
        while diagonal.ndim > 1:
            diagonal = diagonal.diagonal()
        diagonal.fill_(fill_value)
    return input


for _native in (_C.addmm, _C.addmv, _C.baddbmm, _C.cumprod, _C.cumsum):
    add_in_place_form(_native)


@method
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in place of a diagonal."""
    result = input.clone()
    return _with_part_replaced("diagonal_scatter", result, result.diagonal(offset, dim1, dim2), src)


@method_and_in_place
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Writes or adds `source` at positions that count all the elements."""
    if index.numel() != source.numel():
        raise IndexError(f"put: {source.numel()} elements for {index.numel()} positions")
    if index.device != input.device:
        raise RuntimeError(f"put: the index is on {index.device}, but the input on {input.device}")
    return (
        input.flatten()
        .index_put((index.flatten(),), source.flatten(), accumulate)
        .view(input.shape)
    )


def fill(input: Tensor, value: Tensor | float) -> Tensor:
    """A copy in which every element is `value`."""
    return input.clone().fill_(value)


@method_only
def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    """`resize_` to another tensor's shape."""
    return input.resize_(the_template.shape)


@method_only
def set_(
    input: Tensor,
    source: Any = None,
    storage_offset: int | None = None,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Makes it share the memory of a tensor or a storage. With neither, makes it empty."""
    if input.requires_grad and _C.is_grad_enabled():
        raise RuntimeError("set_: the tensor requires grad. Do it under no_grad()")
    if isinstance(source, UntypedStorage):
        source = TypedStorage(source, input.dtype)
    if isinstance(source, TypedStorage):
        source = source._elements
    data = input.new_empty(0) if source is None else source.detach()
    if (data.dtype, data.device) != (input.dtype, input.device):
        raise RuntimeError(f"set_: the source is not {input.dtype} on {input.device}")
    if size is not None:
        steps = _C.empty(size, device="meta").stride() if stride is None else stride
        data = data.as_strided(size, steps, data.storage_offset() + (storage_offset or 0))
    input.data = data
    return input


@method_only
def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replaces each element of a CPU tensor by a Python function of it."""
    if not input.is_cpu:
        raise TypeError(f"apply_: the tensor must be on the CPU, not on {input.device}")
    if input.requires_grad:
        raise RuntimeError("apply_: the tensor requires grad. Use detach()")
    values = input.new_tensor([callable(value) for value in input.flatten().tolist()])
    return input.copy_(values.view(input.shape))

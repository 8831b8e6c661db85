"""Describes the arguments of a call once, and builds equal ones for oneflow and for PyTorch."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
WIDE_FLOATS = FLOATS[:2]
NARROW_FLOATS = FLOATS[2:]
SIGNED = ("int64", "int32", "int16", "int8")
INTEGERS = (*SIGNED, "uint8")
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, "bool")
# One dtype of each element size, for ops that only move elements.
EACH_SIZE = ("float32", "int64", "float16", "bool")

# Draws values for a tensor, given a generator, the shape and the dtype's name.
Values = Callable[[np.random.Generator, tuple[int, ...], str], np.ndarray]


def between(low: float, high: float) -> Values:
    """Uniform in [low, high]; for an integer dtype, over those of the integers that it holds."""

    def draw(rng, shape, dtype):
        if dtype in FLOATS:
            return rng.uniform(low, high, shape)
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        first = min(max(math.ceil(low), least), most)
        return rng.integers(first, max(min(math.floor(high), most), first), shape, endpoint=True)

    return draw


def one_of(*choices: float) -> Values:
    return lambda rng, shape, dtype: rng.choice(np.array(choices), shape)


def exactly(values) -> Values:
    return lambda rng, shape, dtype: np.broadcast_to(np.array(values), shape)


def distinct(limit: int) -> Values:
    """Integers below `limit` that do not repeat along the last axis."""

    def draw(rng, shape, dtype):
        return rng.random((*shape[:-1], limit)).argsort()[..., : shape[-1]]

    return draw


def nonzero(rng, shape, dtype):
    signs = rng.choice([-1, 1], shape) if dtype in FLOATS + SIGNED else 1
    return between(0.5, 4)(rng, shape, dtype) * signs


def whole_range(rng, shape, dtype):
    """For an integer dtype, any of its values."""
    return between(-(2**63), 2**63)(rng, shape, dtype)


ORDINARY = between(-4, 4)
POSITIVE = between(0.25, 4)
TIED = one_of(0, 1, 2, 3)
SPECIAL = (-math.inf, -100.0, -3.0, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 2.5, 6.0, math.inf, math.nan)


class Layout(enum.Enum):
    CONTIGUOUS = enum.auto()
    MISALIGNED = enum.auto()  # contiguous, from the second element of its storage
    TRANSPOSED = enum.auto()  # the first axis varies fastest
    SLICED = enum.auto()  # an offset, and gaps along every axis
    EXPANDED = enum.auto()  # the first axis has stride 0
    CHANNELS_LAST = enum.auto()

    def __repr__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Input:
    """A tensor argument. Without a dtype of its own, it has the one under test."""

    shape: tuple[int, ...]
    values: Values = ORDINARY
    dtype: str | None = None
    layout: Layout = Layout.CONTIGUOUS
    differentiable: bool = True
    on_cpu: bool = False

    def __repr__(self) -> str:
        return f"<{self.dtype or 'tensor'} {list(self.shape)} {self.layout!r}>"

    def storage_shape(self) -> tuple[int, ...]:
        shape = self.shape
        match self.layout:
            case Layout.MISALIGNED:
                return (math.prod(shape) + 1,)
            case Layout.TRANSPOSED:
                return shape[::-1]
            case Layout.SLICED if shape:
                return (*(size + 1 for size in shape[:-1]), 2 * shape[-1] + 1)
            case Layout.EXPANDED if shape:
                return (1, *shape[1:])
            case Layout.CHANNELS_LAST if len(shape) > 2:
                return (shape[0], *shape[2:], shape[1])
        return shape

    def view_of(self, storage):
        """Takes the argument out of a contiguous array or tensor of `storage_shape()`."""
        rank = len(self.shape)
        is_array = isinstance(storage, np.ndarray)
        permute = storage.transpose if is_array else storage.permute
        match self.layout:
            case Layout.MISALIGNED:
                return storage[1:].reshape(self.shape)
            case Layout.TRANSPOSED if rank:
                return permute(tuple(reversed(range(rank))))
            case Layout.SLICED if rank:
                return storage[(*[slice(1, None)] * (rank - 1), slice(1, None, 2))]
            case Layout.EXPANDED if rank and not is_array:
                return storage.expand(self.shape)
            case Layout.CHANNELS_LAST if rank > 2:
                return permute((0, rank - 1, *range(1, rank - 1)))
        return storage

    def draw_storage(self, rng: np.random.Generator, dtype: str) -> np.ndarray:
        # NumPy has no bfloat16.
        storage = np.ones(self.storage_shape(), "float32" if dtype == "bfloat16" else dtype)
        view = self.view_of(storage)
        view[...] = self.values(rng, view.shape, dtype)
        return storage


def tensor(*shape: int, **options) -> Input:
    return Input(shape, **options)


def constant(*shape: int, **options) -> Input:
    """A tensor by which nothing is differentiated."""
    return Input(shape, differentiable=False, **options)


def mask(*shape: int, **options) -> Input:
    return Input(shape, dtype="bool", **options)


def index(*shape: int, below: int, negative: bool = False, **options) -> Input:
    values = between(-below if negative else 0, below - 1)
    return Input(shape, **{"values": values, "dtype": "int64", **options})


def literal(values, dtype: str | None = None) -> Input:
    return Input(np.shape(values), exactly(values), dtype)


@dataclass(frozen=True)
class Named:
    """An attribute of the library, such as a dtype or a memory format."""

    name: str


class Placeholder(enum.Enum):
    DTYPE = enum.auto()  # the dtype under test
    DEVICE = enum.auto()


@dataclass(frozen=True)
class Call:
    args: tuple
    kwargs: dict = field(default_factory=dict)
    dtypes: tuple[str, ...] = ALL
    differentiate: bool = True
    # For a bad call, the error that oneflow raises where that is deliberately not PyTorch's.
    error: type[Exception] | None = None

    def __repr__(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.kwargs.items())
        return f"({', '.join([*map(repr, self.args), *keywords])})"

    def only(self, *dtypes: str) -> Call:
        return replace(self, dtypes=dtypes)

    def without_gradient(self) -> Call:
        return replace(self, differentiate=False)

    def raising(self, error: type[Exception]) -> Call:
        return replace(self, error=error)

    def map_arguments(self, function: Callable) -> Call:
        """Applies `function` to each argument, and to the items of lists and tuples."""

        def visit(value):
            return (
                type(value)(map(visit, value)) if type(value) in (list, tuple) else function(value)
            )

        args = visit(self.args)
        return replace(self, args=args, kwargs={k: visit(v) for k, v in self.kwargs.items()})

    def in_layout(self, layout: Layout) -> Call:
        return self.map_arguments(
            lambda a: replace(a, layout=layout) if isinstance(a, Input) else a
        )

    def in_layouts(self, *layouts: Layout) -> Iterator[Call]:
        """The call with all its tensors in each of `layouts`; by default, in every layout."""
        return (self.in_layout(layout) for layout in layouts or Layout)


def call(*args, **kwargs) -> Call:
    return Call(args, kwargs)


class Arguments:
    """The arguments of a call, built for one library. Every library gets the same values."""

    def __init__(self, library, described: Call, dtype, device, *, widen=False, track=False):
        """`widen` turns the rounded floats into float64, and `track` makes them require grad."""
        self.storages = []
        self.leaves = []
        rng = np.random.default_rng(0)

        def build(argument):
            if argument is Placeholder.DTYPE:
                return getattr(library, "float64" if widen and dtype in FLOATS else dtype)
            if argument is Placeholder.DEVICE:
                return device
            if isinstance(argument, Named):
                return getattr(library, argument.name)
            if not isinstance(argument, Input):
                return argument
            name = argument.dtype or dtype
            storage = library.from_numpy(argument.draw_storage(rng, name)).to(
                getattr(library, name)
            )
            if widen and name in FLOATS:
                storage = storage.double()
            # The copy gives up NumPy's memory, on which every op would be synchronous.
            storage = storage.to("cpu" if argument.on_cpu else device, copy=True)
            self.storages.append(storage)
            value = argument.view_of(storage)
            if track and argument.differentiable and name in FLOATS:
                value = value.detach().requires_grad_()
                self.leaves.append(value)
            return value

        built = described.map_arguments(build)
        self.args, self.kwargs = built.args, built.kwargs

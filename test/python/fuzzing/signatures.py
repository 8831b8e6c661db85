"""Calls each native op with arguments made up from its signature, some of them of a wrong type.

It has no oracle, so it goes where PyTorch would not survive, and to the ops that PyTorch lacks.
"""

import functools
import math
import random
from collections import defaultdict

import oneflow as flow

from .case import USER_ERRORS, Finding
from .sandbox import announce

SHAPES = [(), (0,), (1,), (3,), (0, 3), (3, 0), (1, 1), (2, 3), (3, 3), (2, 3, 3), (2, 0, 3)]
SHAPES += [(3, 3, 1), (2, 3, 4, 4), (3, 3, 2, 2), (0, 3, 4, 4), (2, 3, 0, 4), (3, 0, 1, 1)]
SHAPES += [(3, 3, 2, 2, 2), (1,) * 12]
DTYPES = ["float32"] * 6 + ["int64"] * 3 + ["bool", "uint8", "int32", "float16", "float64"]
EXTREMES = [-7, 13, 64, 2**40, -(2**40), 2**62, 2**63 - 1, -(2**63), 2**64]
FLOATS = [0.0, 0.5, 1.0, -1.0, 2.0, 1e300, 1e-300, math.inf, -math.inf, math.nan]
WORDS = ["", "none", "mean", "sum", "same", "valid", "floor", "trunc", "tanh", "constant"]
WORDS += ["reflect", "replicate", "circular", "ij", "xy", "fro", "\ud800"]
WRONG = ["None", "'x'", "1.5", "[]", "[[1]]", "[None]", "object()", "flow.int8", "...", "1j"]


def tensor(device, shape, dtype, value, form):
    made = flow.full(shape, value, device=device).to(getattr(flow, dtype))
    if form == "transposed":
        return made.mT.contiguous().mT if made.ndim > 1 else made
    if form == "expanded":
        return made.new_ones(()).expand(shape)
    return made.requires_grad_().clone() if form == "tracked" and made.is_floating_point() else made


class Arguments:
    """Source text for the arguments of one call. Most are plausible, to get past early checks."""

    def __init__(self, rng):
        self.rng = rng
        self.shape, self.dtype = rng.choice(SHAPES), rng.choice(DTYPES)

    def usually(self, usual, others):
        return usual if self.rng.random() < 0.7 else self.rng.choice(others)

    def integer(self):
        return str(self.usually(self.rng.choice([0, 1, 1, 2, 3, -1]), EXTREMES))

    def tensor(self, name=""):
        dtype = self.usually("int64" if name in ("index", "target") else self.dtype, DTYPES)
        value = self.usually(1, [0, -1, 5, 2**40, 2**62, -(2**63)])
        form = self.rng.choice(["plain", "transposed", "expanded", "tracked", "tracked"])
        return f"tensor{self.usually(self.shape, SHAPES), dtype, value, form}"

    def several(self, make):
        return (
            f"[{', '.join(make() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 2, 3, 4, 13])))}]"
        )

    def of(self, name, annotation):
        rng = self.rng
        if rng.random() < 0.03:
            return rng.choice(WRONG)
        makers = {
            "Tensor": lambda: self.tensor(name),
            "int": self.integer,
            "float": lambda: repr(rng.choice(FLOATS)),
            "Number": lambda: rng.choice([self.integer(), repr(rng.choice(FLOATS)), "True"]),
            "bool": lambda: rng.choice(["True", "False"]),
            "str": lambda: ascii(rng.choice(WORDS)),
            "Sequence[int]": lambda: self.several(self.integer),
            "Sequence[Tensor]": lambda: self.several(self.tensor),
            "dtype": lambda: f"flow.{rng.choice(DTYPES)}",
            "device": lambda: "device",
            "memory_format": lambda: rng.choice(["flow.channels_last", "flow.preserve_format"]),
            "Generator": lambda: "flow.Generator()",
            "None": lambda: "None",
        }
        return makers[rng.choice(annotation.split(" | "))]()

    def subscript(self):
        def entry():
            bounds = (self.usually("", [self.integer()]) for _ in range(3))
            forms = [":".join(bounds), self.integer(), self.tensor("index"), "None", "...", "True"]
            return self.rng.choice([*forms, self.several(self.integer), self.rng.choice(WRONG)])

        return ", ".join(entry() for _ in range(self.rng.randint(1, 3)))


OVERLOADS = defaultdict(list)
for _name, _is_method, _, _, _parameters in flow._C._describe_ops():
    OVERLOADS[f"{'Tensor' if _is_method else '_C'}.{_name}"].append(_parameters)


def names():
    return [*OVERLOADS, "read", "write"]


def source_of(name, rng):
    arguments = Arguments(rng)
    if name == "read":
        return f"result = {arguments.tensor()}[{arguments.subscript()}]"
    if name == "write":
        return f"{arguments.tensor()}[{arguments.subscript()}] = {arguments.of('', 'Tensor | int')}"
    given = [
        f"{key}={arguments.of(key, annotation)}"
        for key, annotation, default, _, _ in rng.choice(OVERLOADS[name])
        if not default or rng.random() < 0.4
    ]
    return f"result = flow.{name}({', '.join(given)})"


def attempt(source, device):
    """Returns whether the call succeeded."""
    scope = {"flow": flow, "device": device, "inf": math.inf, "nan": math.nan}
    scope["tensor"] = functools.partial(tensor, device)
    try:
        exec(source, scope)
        result = scope.get("result")
        for each in result if isinstance(result, tuple) else [result]:
            # A view can have more elements than could ever be visited.
            if flow.is_tensor(each) and each.numel() < 10**6:
                each.detach().double().sum().item()
                if each.requires_grad:
                    each.sum().backward(retain_graph=True)
        flow._C._synchronize(flow.device(device))
    except USER_ERRORS as error:
        if "internal error" in str(error):
            raise
        return False
    return True


def check(name, data, device):
    source = source_of(name, random.Random(data))
    announce(source, 5 if device == "cpu" else 30)
    try:
        attempt(source, device)
    except Exception as error:
        return Finding("unclear error", source, repr(error))
    return None

"""Compares an entry's samples: values, dtypes, gradients and refusals."""

import enum
import itertools
import random
import re
import warnings
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_map

import oneflow as flow

from . import known
from .entries import our_function, our_value, rebound

# Relative to the largest element of a result.
TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 8e-3, torch.bfloat16: 4e-2}
TOLERANCES |= {
    dtype.to_complex(): TOLERANCES[dtype] for dtype in TOLERANCES if dtype is not torch.bfloat16
}
LARGE = 20000


class Kind(enum.Enum):
    MISSING = "a name or a dtype is missing"
    REFUSED = "a valid call is refused"
    ACCEPTED = "an invalid call is accepted"
    FORM = "another dtype, shape or layout"
    VALUE = "a wrong value"


class MismatchError(Exception):
    def __init__(self, kind, text):
        super().__init__(f"{kind.value}: {text}")
        self.kind = kind


def flattened(result):
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in flattened(part)]
    return [result]


def numbers(tensor):
    tensor = tensor.detach().cpu().to_dense()
    if tensor.is_complex():
        return tensor.cdouble().resolve_conj().numpy()
    return (tensor.double() if tensor.is_floating_point() else tensor).resolve_neg().numpy()


def compare(ours, theirs, what, tolerance, values=True):
    ours, theirs = flattened(ours), flattened(theirs)
    if len(ours) != len(theirs):
        raise MismatchError(Kind.FORM, f"{len(ours)} {what}s for {len(theirs)}")
    for number, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        if not isinstance(other, torch.Tensor):
            if own != other and other == other:
                raise MismatchError(Kind.VALUE, f"{what} {number} is {own}, not {other}")
            continue
        forms = [(str(x.dtype).partition(".")[2], tuple(x.shape)) for x in (own, other)]
        if forms[0] != forms[1]:
            raise MismatchError(Kind.FORM, f"{what} {number} is {own!r:.80}, not {other!r:.80}")
        if not values:
            continue
        got, wanted = numbers(own), numbers(other)
        if np.array_equal(got, wanted, equal_nan=True):
            continue
        if other.is_floating_point() or other.is_complex():
            allowed = max(tolerance, TOLERANCES[other.dtype])
            scale = max(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1)
            wrong = ~np.isclose(got, wanted, 0, allowed * scale, equal_nan=True)
        else:
            wrong = np.asarray(got != wanted)
        if wrong.any():
            text = f"{what} {number} has {got[wrong][:4]} for {wanted[wrong][:4]}"
            raise MismatchError(Kind.VALUE, text)


def check_viewable(ours, theirs):
    """A program may `view` whatever is contiguous in PyTorch."""
    for own, other in zip(flattened(ours), flattened(theirs), strict=True):
        is_dense = isinstance(other, torch.Tensor) and other.layout is torch.strided
        if is_dense and other.is_contiguous() and not own.is_contiguous():
            raise MismatchError(Kind.FORM, f"the strides {own.stride()} are not contiguous")


def attempt(work):
    try:
        return work()
    except Exception as error:
        kind = Kind.MISSING if isinstance(error, AttributeError) else Kind.REFUSED
        raise MismatchError(kind, f"{type(error).__name__}: {error}") from error


def gradients(library, results, leaves, live):
    results = itertools.compress(flattened(results), live)
    results = [x.to_dense() for x in results if x.requires_grad]
    seeds = [library.arange(x.numel(), device=x.device).view(x.shape) % 5 - 1.5 for x in results]
    seeds = [
        (library.complex(seed, 1 - seed / 2) if x.is_complex() else seed).to(x.dtype)
        for seed, x in zip(seeds, results, strict=True)
    ]
    found = [None] * len(leaves)
    if results:
        found = library.autograd.grad(results, leaves, seeds, allow_unused=True)
    found = [library.zeros_like(x) if g is None else g for g, x in zip(found, leaves, strict=True)]
    return [g.to_dense() for g in found]


def widened(value):
    is_narrow = isinstance(value, torch.Tensor) and value.dtype is torch.bfloat16
    return value.double() if is_narrow else value


def is_tracked(tensor):
    """The samples are made under no_grad, where a view of a leaf only claims to be."""
    return tensor.requires_grad and not (tensor._is_view() and tensor._base.requires_grad)


def check_sample(entry, sample, dtype, device):
    name, seen = entry.full_name, {}
    given = sample.input, *sample.args
    if any(t.is_cuda for t in tensors_of(sample)):
        return
    args, kwargs = attempt(lambda: our_value((given, sample.kwargs), device, seen))
    try:
        theirs = entry.op(*given, **sample.kwargs)
    except (RuntimeError, NotImplementedError):
        return
    ours = attempt(lambda: our_function(entry)(*args, **kwargs))
    tolerance = max(TOLERANCES.get(x, 0) for x in (dtype, *(t.dtype for t, _ in seen.values())))
    if name in known.SIX_DIGITS:
        tolerance = max(tolerance, 2e-6)
    has_values = not known.has_any_values(name, sample)
    specified = known.PARTLY_SPECIFIED.get(name, lambda result: result)
    compare(ours, theirs, "result", tolerance, values=False)
    check_viewable(ours, theirs)
    ours, theirs = specified(ours), specified(theirs)
    attempt(lambda: [x.to_dense().tolist() for x in flattened(ours) if isinstance(x, flow.Tensor)])
    try:
        compare(ours, theirs, "result", tolerance, has_values)
    except MismatchError as error:
        # PyTorch rounds many 16-bit ops at each step, so its float64 result has the last word.
        if dtype is not torch.bfloat16 or error.kind is not Kind.VALUE:
            raise
        wide, options = tree_map(widened, (given, sample.kwargs))
        exact = flattened(specified(entry.op(*wide, **options)))
        pairs = zip(exact, flattened(theirs), strict=True)
        compare(ours, [x.to(like.dtype) for x, like in pairs], "result", tolerance)

    leaves = [pair for pair in seen.values() if is_tracked(pair[0])]
    if not leaves or not has_values or known.has_wrong_gradient(name, sample):
        return
    if name not in known.PARTLY_SPECIFIED:
        process = sample.output_process_fn_grad
        ours, theirs = attempt(lambda: rebound(process)(ours)), process(theirs)
    live = [getattr(x, "requires_grad", False) for x in flattened(theirs)]
    try:
        wanted = gradients(torch, theirs, [pair[0] for pair in leaves], live) if any(live) else []
    except RuntimeError:
        return
    if wanted:
        found = attempt(lambda: gradients(flow, ours, [pair[1] for pair in leaves], live))
        # Where PyTorch has no finite gradient, we may have one.
        pairs = zip(found, wanted, strict=True)
        wanted = [w.where(w.isfinite(), torch.tensor(numbers(g)).to(w.dtype)) for g, w in pairs]
        if name in known.READS_A_TRIANGLE:
            wanted[-1] = wanted[-1] * torch.tensor(numbers(found[-1]) != 0)
        if name in known.HERMITIAN_GRADIENT:
            wanted = [(w + w.mH) / 2 for w in wanted]
        compare(found, wanted, "gradient", 4 * tolerance)


def invalid_calls(entry):
    """With ones for uninitialised memory, whose values could be a second reason to refuse."""
    with mock.patch.object(torch, "empty", torch.ones):
        return list(entry.error_inputs_func(entry, "cpu"))


def check_refusal(entry, case, device):
    sample = case.sample_input
    try:
        args, kwargs = our_value(((sample.input, *sample.args), sample.kwargs), device, {})
        for result in flattened(our_function(entry)(*args, **kwargs)):
            if isinstance(result, flow.Tensor):
                result.tolist()
    except Exception:
        return
    raise MismatchError(Kind.ACCEPTED, f"PyTorch says {case.error_regex!r:.100}")


def tensors_of(sample):
    return [x for x in flattened((sample.input, *sample.args)) if isinstance(x, torch.Tensor)]


def spread(items, most):
    """At most so many small samples, from all over the list."""
    if most is None:
        return items
    small = [s for s in items if all(t.numel() <= LARGE for t in tensors_of(s))]
    return small[:: max(-(-len(small) // most), 1)]


def mismatches(entry, device, dtypes, most):
    """The first of each kind, as {kind: text}. It tries `most` samples of each dtype, or all."""
    if not entry.supported_dtypes("cpu") or re.search("jiterator|_scaled_mm_v2", entry.name):
        return {Kind.MISSING: "PyTorch has it only on a GPU"}
    found = {}

    def note(check, case, sample, *args):
        summary = sample.summary()
        try:
            check(entry, case, *args, device)
        except MismatchError as error:
            is_complex = any(dtype.is_complex for dtype in args)
            if (
                is_complex
                and entry.full_name in known.REAL_ONLY
                and isinstance(error.__cause__, NotImplementedError)
            ):
                return
            found.setdefault(error.kind, f"{error}\n    {args} {summary:.400}")

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        supported = [dtype for dtype in dtypes if entry.supports_dtype(dtype, "cpu")]
        for dtype in supported or sorted(entry.supported_dtypes("cpu"), key=str)[:1]:
            if not entry.supports_dtype(dtype, device):
                continue
            torch.manual_seed(0)
            random.seed(0)
            tracked = entry.supports_autograd and dtype.to_real() in (torch.float32, torch.float64)
            # `sample_inputs` would inspect the whole stack, which is slow under pytest.
            for sample in spread(entry.sample_inputs_func(entry, "cpu", dtype, tracked), most):
                note(check_sample, sample, sample, dtype)
                if Kind.MISSING in found and len(found) == 1 and most is not None:
                    return found
        if entry.error_inputs_func is not None:
            for case in invalid_calls(entry):
                if not known.is_accepted_on_purpose(case):
                    note(check_refusal, case, case.sample_input)
    return found

"""Calls on which `tools/fuzz calls` once found another answer than PyTorch's."""

import functools
import math

import pytest

import oneflow as flow
from fuzzing import calls, oracle
from op_table.inputs import between, call, index, literal, mask, tensor
from op_table.row import Op, function_form

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BOX, MATRIX, VECTOR = tensor(3, 4, 5), tensor(3, 4), tensor(4)
BYTES = tensor(9, dtype="int8")
VOLUME = tensor(2, 2, 4, 5, 6)
NO_INDEX = index(0, below=1)
SINGULAR = literal([[[1, 0], [2, 0]], [[2, 1], [1, 3]]])
F = "nn.functional."


def integers(*shape, dtype="int32"):
    return tensor(*shape, dtype=dtype)


ODD_CALLS = [
    ("clamp", call(BYTES, max=200)),
    ("clamp_min", call(BYTES, -200)),
    ("pow", call(BYTES, 257)),
    ("where", call(mask(9), BYTES, 300)),
    ("where", call(literal([1, 0, 2, 0], "uint8"), MATRIX, VECTOR)),
    ("fmod", call(BYTES, 259)),
    ("bitwise_left_shift", call(BYTES, 257)),
    ("floor_divide", call(literal([100, 200], "uint8"), -7)),
    ("square", call(mask(5))),
    ("hypot", call(mask(4), MATRIX)),
    ("logit", call(MATRIX, 0.75)),
    ("norm", call(literal([0, math.nan, 2]), 0)),
    ("linalg.matrix_norm", call(tensor(3, 0), 1)),
    ("linalg.lstsq", call(MATRIX, MATRIX, driver="")),
    ("addmm", call(integers(3), integers(2, 2), integers(2, 3), beta=2.0)),
    ("tensordot", call(BOX, MATRIX, ([0], [0], [0]))),
    ("cdist", call(MATRIX, MATRIX, math.nan)),
    ("index_put", call(BOX, (mask(1, 4),), tensor(5))),
    ("index_put", call(BOX, (literal([1, 0, 1], "uint8"),), tensor(5))),
    ("index_add", call(mask(3), 0, literal([1], "int64"), mask(1), alpha=2)),
    ("gather", call(BOX, 1, NO_INDEX)),
    ("scatter_add", call(BOX, 1, NO_INDEX, BOX)),
    ("rot90", call(BOX, math.nan)),
    ("bincount", call(index(4, below=3), None, math.nan)),
    ("bincount", call(NO_INDEX, tensor(0), 3)),
    ("quantile", call(tensor(), 0.5, 2)),
    ("searchsorted", call(VECTOR, VECTOR, sorter=index(3, below=3))),
    ("searchsorted", call(literal([1, 2]), 1e300)),
    ("tensor_split", call(BOX, [1, 2**64])),
    ("tril_indices", call(3, 2**40, 1)),
    ("triu_indices", call(2**40, 3)),
    ("arange", call(0, 1, -math.inf)),
    ("linalg.cholesky", call(literal([[1, 0], [math.nan, 1]]))),
    ("linalg.cond", call(tensor(2, 0, 0))),
    ("matrix_exp", call(tensor(2, 2, values=between(0, 0.25), dtype="float16"))),
    ("matrix_power", call(tensor(2, 2), 2**64)),
    ("cov", call(VECTOR, correction=math.nan)),
    ("renorm", call(BOX, 2, 1, math.nan)),
    ("index_reduce", call(tensor(3, 5), 0, index(3, below=3), MATRIX, "mean")),
    ("unravel_index", call(index(3, below=3), (-2, 3))),
    ("addr", call(mask(3, 4), mask(3), mask(4), beta=2, alpha=3)),
    ("Tensor.log_normal_", call(VECTOR, 1.0, 0.0)),
    ("Tensor.repeat", call(BOX, 1, 0, 2**40)),
    ("index_fill", call(BOX, -1, literal([1, 3, 1], "int64"), tensor())),
    ("linalg.matrix_norm", call(tensor(2, 3, 0), 2)),
    ("cov", call(MATRIX, aweights=literal([1, math.nan, 1, 1]))),
    ("ldexp", call(mask(3, 4), mask(4))),
    ("logdet", call(SINGULAR)),
    ("linalg.cond", call(SINGULAR, 1)),
    ("linalg.solve_triangular", call(literal([[2, 1], [0, 4]]), integers(2, 3), upper=True)),
    (F + "cross_entropy", call(MATRIX, MATRIX, tensor(4, dtype="float64"))),
    (F + "fractional_max_pool3d", call(VOLUME, 2, 2, _random_samples=tensor(3, 2, 2))),
    (F + "hardtanh", call(BYTES, -2.0, 2.5)),
    (F + "hardtanh", call(MATRIX, 1.0, 0.5)),
    (F + "threshold_", call(BYTES, 1.0, -2.0)),
    (F + "celu", call(MATRIX, 0.0)),
    (F + "softshrink", call(MATRIX, math.nan)),
    (F + "rrelu", call(MATRIX, 0.125, math.inf)),
    (F + "dropout3d", call(tensor())),
    (F + "pad", call(BOX, (3, -1), "circular")),
    (F + "adaptive_avg_pool2d", call(tensor(2, 0, 4, 4), 3)),
    (F + "adaptive_avg_pool3d", call(VOLUME, (2, 3, 0))),
    (F + "adaptive_max_pool3d", call(VOLUME, (2, 0, 1), True)),
    (F + "max_unpool1d", call(tensor(1, 2), literal([[0, 3]], "int64"), math.nan, 2, 0, [4])),
    (F + "affine_grid", call(tensor(1, 2, 3), (1, math.nan, 2, 2), False)),
    (F + "instance_norm", call(tensor(2, 0, 5))),
    (F + "local_response_norm", call(tensor(2, 0, 5), 2)),
    (F + "local_response_norm", call(BOX, 0)),
    (F + "bilinear", call(MATRIX, MATRIX, tensor(2, 4, 4), tensor(1))),
    (F + "bilinear", call(integers(2, 2), integers(2, 2), integers(3, 2, 2))),
    (F + "cosine_similarity", call(integers(3, 4), MATRIX)),
    (F + "cosine_similarity", call(MATRIX, MATRIX, eps=-1.0)),
    (F + "embedding_bag", call(index(4, below=3, dtype="int8"), MATRIX, literal([0, 2], "int64"))),
    (F + "mse_loss", call(MATRIX, mask(3, 4))),
    (F + "smooth_l1_loss", call(MATRIX, MATRIX, beta=math.nan)),
    (F + "multilabel_soft_margin_loss", call(tensor(3, 1), tensor(3, 1), VECTOR)),
    (F + "multilabel_margin_loss", call(tensor(3), literal([0, -2, 1], "int64"))),
    (F + "binary_cross_entropy_with_logits", call(tensor(3, 1), tensor(3, 1), pos_weight=VECTOR)),
]


@pytest.mark.parametrize(("path", "described"), ODD_CALLS, ids=[path for path, _ in ODD_CALLS])
def test_the_answer_is_pytorchs(path, described, device, monkeypatch):
    # PyTorch computes on the CPU here. On a GPU it too refuses to multiply integer matrices.
    monkeypatch.setattr(calls, "is_known", lambda d: "not supported on CUDA" in d.detail)
    form = function_form(path)
    ask = functools.partial(oracle.ask, form, described, "float32")
    assert calls.compare(Op(path, ()), form, described, "float32", device, ask) is None


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda x: x.tensor_split(2**40), "limit"),
        (lambda x: x.new_empty(0).chunk(2**40), "limit"),
        (lambda x: x.expand(2**40, 2**40, 1), "too many elements"),
        (lambda x: x.repeat(2**40, 2**40), "too many elements|out of memory"),
        (lambda x: flow.polygamma(2**62, x), "limit"),
        (lambda x: x.view([1] * 13), "at most 12"),
        (lambda x: x.view([1] * 12)[None], "at most 12"),
        (lambda x: flow.stack([x.view([1] * 12)]), "at most 12"),
        (lambda x: flow.zeros([1] * 10**6), "at most 12"),
    ],
)
def test_what_is_past_a_limit_is_refused_at_the_call(make, message):
    with pytest.raises(RuntimeError, match=message):
        make(flow.ones(1))

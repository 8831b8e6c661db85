"""Bad arguments give Python errors that explain themselves, and never end the process."""

import pytest

import oneflow as flow
from scenarios import as_in_pytorch, outcome


@as_in_pytorch
def test_impossible_shapes_are_errors_and_empty_ones_are_not(lib):
    return [
        outcome(lib.zeros, -1),
        outcome(lib.zeros, 2**40, 2**40),
        outcome(lib.zeros, 2.0),
        outcome(lib.ones(0, 3).roll, 1, 0),
        outcome(lib.ones(0, 3).roll, 1),
        outcome(lib.ones(0, 6).view, 0, 3, -1),
        outcome(lib.ones(6).view, -1, -1),
        outcome(lib.ones(6).as_strided, (3, 3), (3, 1)),
        outcome(lib.ones(2).sum, 1),
        outcome(lib.ones(2).chunk, 0),
        outcome(lib.arange, 0, 1, 0),
    ]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: x.transpose(0), "missing the argument 'dim1'"),
        (lambda x: x.transpose(0, 1, 2), "takes 3 positional arguments but 4"),
        (lambda x: x.transpose(0, dim0=1), "repeated argument 'dim0'"),
        (lambda x: flow.relu(x, colour=1), "unexpected or repeated argument 'colour'"),
        (lambda x: flow.relu([1.0]), "'input' to be Tensor, but got list"),
        (lambda x: x.to(1.5), "fit none of its forms"),
    ],
)
def test_a_type_error_names_the_argument(call, message):
    with pytest.raises(TypeError, match=message):
        call(flow.ones(2, 2))

"""The op table: for each op, the calls on which oneflow must do what PyTorch does.

To test a new op, add an `Op` to the `ROWS` of its family. test_ops.py does the rest.
"""

from . import (
    attention,
    compositions,
    creation,
    images,
    indexing,
    layers,
    pointwise,
    products,
    rare,
    reductions,
    shapes,
)

FAMILIES = (
    creation,
    shapes,
    indexing,
    pointwise,
    reductions,
    products,
    layers,
    attention,
    compositions,
    rare,
    images,
)
ROWS = [row for family in FAMILIES for row in family.ROWS]

"""Several quantiles down columns are found along the rows of a transposed copy.

Down columns, warps must exchange the counts of each pass of a search.
"""

from dataclasses import replace

from frontend.ir import Interpolation, Node, Stored, walk
from fusion.passes.order import narrowing
from fusion.passes.order.rows import Rows
from fusion.passes.order.statistics import quantile
from fusion.schedule.layout import Layouts, span
from fusion.schedule.tiles import FEW_SELECTED

# Three quantiles of 20 million float32 on an H200, in µs: down columns of 2,000 they take 183 from
# a copy and 727 without; of 500, 266 and 611; of 100, 379 and 366.
SHORT_COLUMN = 128


def quantiles(rows: Rows, node: Node, how: Interpolation, layouts: Layouts) -> Node:
    build, fractions, last = rows.build, node.operands[1], len(rows.shape) - 1
    if fractions.numel < 2 or not _is_worth_a_copy(rows, layouts):
        return quantile(rows, fractions, how, node.dtype)
    copied = replace(rows, x=build.stored_along(rows.x, rows.dims[0]), columns=1)
    # Stored, or its users would bring their columns into the search's kernel.
    return build.apply(Stored((last, *range(last))), quantile(copied, fractions, how, node.dtype))


def _is_worth_a_copy(rows: Rows, layouts: Layouts) -> bool:
    is_down_columns = rows.columns > 1 and len(rows.dims) == 1 and not narrowing.is_long(rows)
    is_large = rows.length > SHORT_COLUMN and rows.x.numel > FEW_SELECTED
    return is_down_columns and is_large and rows.x.numel <= 2 * _elements_behind(rows.x, layouts)


def _elements_behind(x: Node, layouts: Layouts) -> int:
    """In the inputs' memory. Windows that overlap, and broadcasts, are far larger than that."""
    return sum(
        min(span(node.shape, strides), node.numel)
        for node in walk([x])
        if (strides := layouts.input_strides(node))
    )

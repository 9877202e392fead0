"""`fd.ops`: one module for each family of ops."""

from typing import NoReturn

from frontend.habits import no_op
from frontend.ops.batch_norm import BatchNormOps
from frontend.ops.composites import CompositeOps
from frontend.ops.factories import FactoryOps
from frontend.ops.indexing import IndexingOps
from frontend.ops.library import LibraryOps
from frontend.ops.maths import MathOps
from frontend.ops.moments import MomentOps
from frontend.ops.order import OrderOps
from frontend.ops.pointwise import PointwiseOps
from frontend.ops.random import RandomOps
from frontend.ops.reductions import ReductionOps
from frontend.ops.scans import ScanOps
from frontend.ops.sizes import SizeOps
from frontend.ops.subscripts import SubscriptOps
from frontend.ops.views import ViewOps
from frontend.transcript import located, transcribed


class Ops(
    PointwiseOps,
    MathOps,
    ViewOps,
    SubscriptOps,
    FactoryOps,
    RandomOps,
    SizeOps,
    IndexingOps,
    ReductionOps,
    MomentOps,
    ScanOps,
    OrderOps,
    CompositeOps,
    BatchNormOps,
    LibraryOps,
):
    """The ops of one definition."""

    def __getattr__(self, name: str) -> NoReturn:
        """The stub leaves this out, so that type checkers still see a wrong name."""
        raise no_op(self, name)


for name in dir(Ops):
    if not name.startswith("_"):
        # `shape` is written down as its calls of `size`.
        setattr(Ops, name, (located if name == "shape" else transcribed)(getattr(Ops, name)))

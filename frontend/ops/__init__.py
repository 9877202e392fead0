"""`fd.ops`: one module for each family of ops."""

from frontend.ops.composites import CompositeOps
from frontend.ops.factories import FactoryOps
from frontend.ops.maths import MathOps
from frontend.ops.moments import MomentOps
from frontend.ops.order import OrderOps
from frontend.ops.reductions import ReductionOps
from frontend.ops.scans import ScanOps
from frontend.ops.sizes import SizeOps
from frontend.ops.views import ViewOps


class Ops(
    MathOps, ViewOps, FactoryOps, SizeOps, ReductionOps, MomentOps, ScanOps, OrderOps, CompositeOps
):
    """The ops of one definition."""

"""`fd.ops`: one module for each family of ops."""

from frontend.ops.order import OrderOps
from frontend.ops.pointwise import PointwiseOps
from frontend.ops.reductions import ReductionOps
from frontend.ops.sizes import SizeOps


class Ops(PointwiseOps, ReductionOps, OrderOps, SizeOps):
    """The ops of one definition."""

"""The cases of `test_dtensor.py` over NCCL. A mesh dim of one rank still runs its collectives."""

from python_tests.dtensor_ranks import check_mesh
from python_tests.helpers import needs_gpu


@needs_gpu
def test_one_rank_on_nccl_has_the_unsharded_result():
    check_mesh("cuda", 1)

"""DTensors on real processes, over gloo on loopback. `dtensor_cases.py` has the cases."""

import pytest

from python_tests.dtensor_ranks import check_mesh, run_python


@pytest.mark.parametrize("shape", [(1,), (2,), (3,), (2, 2)], ids=str)
def test_every_rank_has_its_part_of_the_unsharded_result(shape):
    check_mesh("cpu", *shape)


def test_the_example_starts_under_torchrun():
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"
    printed = run_python(*torchrun, "--nproc-per-node", "2", "-m", "examples.sharded_statistics")
    assert "The result matches torch." in printed

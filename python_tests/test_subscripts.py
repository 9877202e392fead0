"""`x[...]` on a tensor value."""

import pytest
import torch
from numpy import s_

from fusion import DimensionError, FusionDefinition, FusionError
from python_tests.helpers import assert_round_trip, check, define, random_tensor

SHAPE = (4, 5, 6)


@pytest.mark.parametrize(
    "key",
    [
        *(s_[:, :3], s_[1:, ::2, 1:99:3], s_[..., -2:], s_[-99:-1], s_[3:1], s_[:, -1:2]),
        *(s_[1], s_[:, -1], s_[0, ..., 2], s_[1, 2, 3], s_[None, 1, :2, None], s_[..., None]),
        *(s_[...], s_[()]),
    ],
    ids=str,
)
def test_a_subscript_selects_as_in_torch(key):
    x = random_tensor(SHAPE, torch.float32)
    check(lambda fd, x: x[key], [x], [x[key]])
    assert_round_trip(define(lambda fd, x: x[key], [x]))


@pytest.mark.parametrize("n", [2, -3])
def test_scalars_serve_as_indices_and_bounds(n):
    x = random_tensor(SHAPE, torch.float32)
    check(lambda fd, x, n: x[n, n:, : x.size(2) // 2], [x, n], [x[n, n:, :3]])


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda x: x[0, 0, 0], DimensionError, "rank 2 takes up to 2 indices"),
        (lambda x: x[..., ...], DimensionError, "got 0 and 2"),
        (lambda x: x[4], DimensionError, "index 4 is out of range"),
        (lambda x: x[::-1], FusionError, "strides must be positive"),
        (lambda x: x[x > 0], TypeError, "ops.where"),
        (lambda x: x[[0, 1]], TypeError, "ops.index_select"),
        (lambda x: x[True], TypeError, "must be an int; got True"),
        (lambda x: x[:1.5], TypeError, "must be an int; got 1.5"),
        (list, TypeError, "not iterable"),
    ],
)
def test_a_bad_subscript_is_refused(use, error, message):
    with FusionDefinition() as fd, pytest.raises(error, match=message):
        use(fd.define_tensor([4, -1]))

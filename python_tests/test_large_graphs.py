"""Graphs that are too wide or too deep for one kernel give right results."""

import pytest
import torch

from python_tests.helpers import assert_matches, random_tensor, run


def check_kernels(build, inputs, expected):
    for result, wanted in zip(run(build, *inputs), expected, strict=True):
        assert_matches(result, wanted)


def vectors(count, lengths=1):
    return [random_tensor((10 + at % lengths,), torch.int64) for at in range(count)]


def test_hundreds_of_inputs_and_outputs():
    def build(fd, *xs):
        return [fd.ops.sum(x) if at % 5 == 0 else x + at for at, x in enumerate(xs)]

    xs = vectors(200, lengths=7)
    check_kernels(build, xs, [x.sum() if at % 5 == 0 else x + at for at, x in enumerate(xs)])


def test_hundreds_of_inputs_to_one_output():
    def horner(fd, first, *xs):
        for x in xs:
            first = 3 * first + x
        return first

    xs = vectors(300)
    check_kernels(horner, xs, [horner(None, *xs)])


def test_a_cat_of_hundreds_of_inputs():
    xs = vectors(200, lengths=20)
    expected = torch.cat(xs).cumsum(0)
    check_kernels(lambda fd, *xs: fd.ops.cumsum(fd.ops.cat(xs), 0), xs, [expected])


def test_a_ring_of_writes_in_place_across_kernels():
    def build(fd, *xs):
        for x, after in zip(xs, [*xs[1:], xs[0]], strict=True):
            fd.add_output(x - 2 * after, alias_input=x)
        return []

    xs = vectors(120)
    old = torch.stack(xs)
    assert run(build, *xs) == []
    assert_matches(torch.stack(xs), old - 2 * old.roll(-1, 0))


LINKS = {
    "folds": lambda ops, x, at: 3 * x - ops.amax(x, at % 2, True),
    "scans": lambda ops, x, at: ops.cumsum(x, at % 2),
    "shifts": lambda ops, x, at: x + 2 * ops.pad(x, [1, -1]) * ops.flip(x, 1),
    "reshapes": lambda ops, x, at: ops.reshape(ops.permute(x, [1, 0]), [6 + at % 2, -1]) + 1,
}


@pytest.mark.parametrize("name", LINKS)
def test_a_deep_chain(name):
    """The sum with an early value keeps that alive while later ones reuse memory around it."""

    def build(fd, x):
        early = x = LINKS[name](fd.ops, LINKS[name](fd.ops, x, 1), 0)
        for at in range(1, 25):
            x = LINKS[name](fd.ops, x, at)
        return x + early

    x = random_tensor((6, 35), torch.int64)
    check_kernels(build, [x], run(build, x, backend="torch"))


@pytest.mark.parametrize("count", [12, 60])
def test_an_optimiser_step_reads_old_values_only(count):
    def build(fd, step, *tensors):
        fd.add_output(step + 1, alias_input=step)
        for weight, momentum in zip(tensors[::2], tensors[1::2], strict=True):
            fd.add_output(3 * momentum + weight, alias_input=momentum)
            fd.add_output(weight - step * momentum, alias_input=weight)
        return []

    step, tensors = random_tensor((), torch.int64), vectors(2 * count)
    old_step, weights, momenta = step.clone(), torch.stack(tensors[::2]), torch.stack(tensors[1::2])
    assert run(build, step, *tensors) == []
    assert_matches(step, old_step + 1)
    assert_matches(torch.stack(tensors[::2]), weights - old_step * momenta)
    assert_matches(torch.stack(tensors[1::2]), 3 * momenta + weights)

"""Definitions and their functions can be pickled and copied."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fusion import FusionDefinition, FusionError
from python_tests.helpers import KERNELS, define, tensor

# `as_function(backend="torch")` of `centred()`, from 0.1.0. Every later release must open it.
SAVED = (
    b"\x80\x04\x95\xbf\x01\x00\x00\x00\x00\x00\x00\x8c\tfunctools\x8c\x07partial\x93\x8c\x08"
    b"operator\x8c\x0cmethodcaller\x93\x94\x85R(h\x00\x8c\x0bas_function\x85}\x8c\x07backend"
    b"\x8c\x05torchsNtb)R\x8c\x08builtins\x8c\x07getattr\x93\x8c\x11fusion.definition\x8c\x10"
    b"FusionDefinition\x93\x8c\t_restored\x86R\x8c\x08builtins\x8c\x03str\x93\x8c\xf1def nvf"
    b"user_fusion(fd : FusionDefinition) -> None :\n    tv0 = fd.define_tensor(shape=[-1], c"
    b"ontiguity=[True], dtype=DataType.Float, is_cpu=False)\n    tv1, tv2 = fd.ops.median(tv"
    b"0, dim=0)\n    tv3 = fd.ops.sub(tv0, tv1)\n    fd.add_output(tv3)\n\x85R\x85R}\x8c\x05"
    b"label\x8c\x07centredsb\x85R}b."
)

each_way = pytest.mark.parametrize(
    "twin_of",
    [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy, copy.copy],
    ids=["pickle", "deepcopy", "copy"],
)


def centred():
    fd = define(lambda fd, x: x - fd.ops.median(x, 0).values, [tensor([1, 2])])
    fd.label = "centred"
    return fd


class Scaled(FusionDefinition):
    __slots__ = ("factor",)

    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def definition(self):
        self.inputs = [self.define_tensor([-1])]
        self.add_output(self.inputs[0])

    def add_output(self, output):
        super().add_output(output * self.factor)


@each_way
def test_a_twin_shares_the_plans_and_keeps_the_attributes(twin_of):
    fd = centred()
    fd.execute([tensor([1, 2, 4])], backend=KERNELS)
    twin = twin_of(fd)
    assert (repr(twin), twin.label) == (repr(fd), "centred")
    assert twin._executor is fd._executor
    function = fd.as_function(backend=KERNELS)
    function.label = "function"
    twin = twin_of(function)
    assert (twin.label, twin._backend) == ("function", KERNELS)
    assert twin(tensor([1, 2, 4]))[0].tolist() == [-1, 0, 2]


@each_way
@pytest.mark.parametrize("has_run", [False, True])
def test_a_subclass_stays_one(twin_of, has_run):
    fd = Scaled(3.0)
    if has_run:
        fd.execute([tensor([1, 2])])
    twin = twin_of(fd)
    assert (type(twin), twin.factor) == (Scaled, 3.0)
    assert twin.execute([tensor([1, 2])])[0].tolist() == [3, 6]


@each_way
def test_a_definition_may_hold_its_own_function(twin_of):
    fd = centred()
    fd.function = fd.as_function()
    for function in (twin_of(fd).function, twin_of(fd.function)):
        assert function(tensor([1, 2, 4]))[0].tolist() == [-1, 0, 2]


def test_a_deep_copy_keeps_the_lines_of_errors_and_has_its_own_attributes():
    fd = define(lambda fd, x: fd.ops.reshape(x, [2]), [tensor([1, 2])])
    fd.notes = []
    twin = copy.deepcopy(fd)
    assert twin.notes is not fd.notes
    with pytest.raises(FusionError, match=r"test_pickle\.py.*reshape"):
        twin.execute([tensor([1, 2, 3])])


def test_half_a_definition_is_not_pickled():
    with FusionDefinition() as fd, pytest.raises(FusionError, match="must first end"):
        pickle.dumps(fd)


def test_a_saved_model_trains_in_another_process(tmp_path):
    model = torch.nn.Module()
    model.fd, model.fused = centred(), centred().as_function()
    torch.save(model, tmp_path / "model.pt")
    script = """
import sys, torch
model = torch.load(sys.argv[1], weights_only=False)
x = torch.tensor([1.0, 2.0, 4.0], requires_grad=True)
model.fused(x)[0].sum().backward()
print(model.fd.execute([x])[0].tolist(), x.grad.tolist())
"""
    command = [sys.executable, "-c", script, tmp_path / "model.pt"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert printed == "[-1.0, 0.0, 2.0] [1.0, -2.0, 1.0]\n"


def test_a_pickle_of_the_first_release_opens():
    function = pickle.loads(SAVED)
    assert function(tensor([1, 2, 4]))[0].tolist() == [-1, 0, 2]
    assert function._fd.label == "centred"

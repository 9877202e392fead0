"""A plan as text and as a picture."""

import itertools
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from expecttest import assert_expected_inline

from benchmarks.latency.planning import GRAPHS, plan_graph
from benchmarks.workloads import TARGETS
from fusion.explain.diagram import diagram_of
from fusion.explain.outline import entries
from fusion.explain.words import in_units, schedule_of
from python_tests.helpers import define
from python_tests.programs.seeds import program_of
from tests.helpers import centre, meta, only_kernel, plan, plan_of

ROOT = Path(__file__).parent.parent


def around_a_matmul(fd, x, w, scale):
    y = fd.ops.matmul(fd.ops.rms_norm(x, [768]), w)
    return fd.ops.softmax(y * scale, -1)


@pytest.fixture(scope="module")
def layer():
    return plan(around_a_matmul, meta(4096, 768), meta(768, 1024), 0.5)


def picture(planned):
    return ElementTree.fromstring(planned._repr_svg_())


def boxes(root, *kinds):
    """Each one's lines, and its left, top, right and bottom."""
    for group in root.iterfind("{*}g"):
        if group.get("class") in kinds:
            x, y, w, h = (float(group[0].get(name)) for name in ("x", "y", "width", "height"))
            yield [text.text for text in group[1:]], (x, y, x + w, y + h)


def lies_in(inner, outer):
    return all(outer[at] <= inner[at] and inner[at + 2] <= outer[at + 2] for at in (0, 1))


def edges(planned):
    graph = diagram_of(entries(planned)).graph

    def ends(box):
        return [y for x in graph.successors(box) for y in (ends(x) if x.kind == "bend" else [x])]

    return sorted(f"{a.lines[0]} > {b.lines[0]}" for a in graph if a.lines for b in ends(a))


def assert_is_tidy(planned):
    assert max(map(len, str(planned).splitlines())) <= 80
    root = picture(planned)
    page = (0, 0, float(root.get("width")), float(root.get("height")))
    bands = [place for _, place in boxes(root, "kernel", "torch")]
    ops = [place for _, place in boxes(root, "op")]
    tensors = [place for _, place in boxes(root, "input", "output", "temporary", "more")]
    assert all(lies_in(place, page) for place in bands + tensors)
    assert all(any(lies_in(op, band) for band in bands) for op in ops)
    for a, b in [*itertools.combinations(ops, 2), *itertools.combinations(bands + tensors, 2)]:
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_the_text_of_a_matmul_between_kernels(layer):
    without_tiles = re.sub(r"  launch .*\n|, \d+ to a program", "", str(layer))
    assert_expected_inline(
        without_tiles,
        """\
2 kernels for h200 and 1 call of torch,
moving 91.2 MB, 2.81x the least possible (32.5 MB)

kernel 0: fused_rms_norm
  ops       rms_norm
  reads     input 0      float32[4096, 768]  in0_ptr
  writes    temporary 0  float32[4096, 768]  out0_ptr
  schedule  4,096 rows of 768, held in registers
  moves     25.2 MB

torch: matmul
  reads     temporary 0  float32[4096, 768]
            input 1      float32[768, 1024]
  writes    temporary 1  float32[4096, 1024]
  moves     at least 32.5 MB

kernel 1: fused_mul_softmax
  cut       comes after torch's matmul
  ops       mul, softmax
  reads     input 2      scalar               scalar0
            temporary 1  float32[4096, 1024]  in0_ptr
  writes    output 0     float32[4096, 1024]  out0_ptr
  schedule  4,096 rows of 1,024, held in registers
  moves     33.6 MB""",
    )


def test_the_text_tells_which_tensor_each_pointer_is():
    def build(fd, x, y):
        fd.add_output(y - x, alias_input=x)
        return fd.ops.permute(y, [1, 0])

    text = " ".join(str(plan(build, meta(8, 64), meta(8, 64))).split())
    assert "input 1 float32[8, 64] in0_ptr writes input 0 float32[8, 64] in1_ptr" in text
    assert text.endswith("output 0 shares the memory of input 1")


@pytest.mark.parametrize(
    ("build", "shape", "words"),
    [
        (lambda fd, x: -x, (64, 64), "4,096 elements, .* to a program"),
        (lambda fd, x: x + fd.ops.permute(x, [1, 0]), (999, 999), "in two memory orders"),
        (lambda fd, x: fd.ops.sum(x, 0), (16, 2**20), "1,048,576 columns of 16"),
        (lambda fd, x: fd.ops.softmax(x, 1), (4096, 2**18), "4,096 rows of 262,144.* read twice"),
        (lambda fd, x: fd.ops.sum(x), (2**24,), "1 row of 16,777,216, split into .* parts"),
        (lambda fd, x: fd.ops.median(x, 1), (2**16, 9), "each in one thread"),
        (lambda fd, x: fd.ops.topk(x, 6), (2**16, 160), "then the first 6 of each"),
    ],
)
def test_schedules_in_words(build, shape, words):
    kernel = plan(build, meta(*shape)).kernels[0]
    assert re.search(words, schedule_of(kernel.body, kernel.nest))


def test_bytes_in_units():
    sizes = [0, 999, 1000, 999_999, 134_217_728, 2**40]
    assert [*map(in_units, sizes)] == ["0 B", "999 B", "1.00 kB", "1.00 MB", "134 MB", "1.10 TB"]


def test_each_op_is_drawn_in_its_own_kernel(layer):
    root = picture(layer)
    found = {
        caption[0]: [lines[0] for lines, op in boxes(root, "op") if lies_in(op, band)]
        for caption, band in boxes(root, "kernel", "torch")
    }
    assert found == {
        "kernel 0: fused_rms_norm": ["rms_norm"],
        "torch: matmul": ["matmul"],
        "kernel 1: fused_mul_softmax": ["mul", "softmax"],
    }
    assert {"rms_norm > temporary 0", "temporary 0 > matmul", "input 2 > mul"} < {*edges(layer)}


def test_an_op_is_one_box_however_many_steps_it_takes():
    assert edges(plan(centre, meta(64, 512), meta(64, 512))) == [
        "input 0 > sub",
        "input 1 > sub",
        "median > sub",
        "sub > median",
        "sub > output 0",
        "sub > sub",
    ]


def test_a_shared_promotion_joins_no_ops():
    planned = plan(lambda fd, x: fd.ops.sin(x) * fd.ops.cos(x), meta(64, dtype=torch.half))
    assert [x for x in edges(planned) if x.startswith("input")] == [
        "input 0 > cos",
        "input 0 > sin",
    ]


def test_a_tanh_in_fast_maths_keeps_its_name():
    def build(fd, x):
        return fd.ops.cast(1 + fd.ops.tanh(x), torch.half)

    assert only_kernel(build, meta(64)).body.ops == ("tanh", "add", "cast")


@pytest.mark.parametrize("workload", TARGETS[::3], ids=lambda workload: workload.title)
def test_workloads_are_tidy(workload):
    assert_is_tidy(plan_of(workload))


def test_random_programs_are_tidy():
    for program in map(program_of, range(40)):
        inputs = list(program.graph.inputs.values())
        assert_is_tidy(define(program.build, inputs).explain(inputs))


@pytest.mark.parametrize("shape", [(0,), (), (1,) * 63 + (2,)], ids=len)
def test_odd_shapes_are_tidy(shape):
    assert_is_tidy(plan(lambda fd, x: -x, meta(*shape)))


@pytest.mark.parametrize("name", GRAPHS)
def test_large_graphs_are_abridged(name):
    planned = plan_graph(GRAPHS[name], 300)
    assert_is_tidy(planned)
    root = picture(planned)
    assert str(planned).count("\n") < 500
    assert float(root.get("width")) < 1700
    assert len([*boxes(root, "kernel")]) <= 16
    assert f"kernel {len(planned.kernels) - 1}:" in str(planned)
    assert planned.describe().count("\nkernel ") == len(planned.kernels)
    assert "more" not in re.findall(r"\.\.\. [\d,]+ (\w+)", planned.describe())


def test_text_stays_text_in_a_saved_picture(layer, tmp_path):
    name = '<script>"&µ'
    replace(layer, card=replace(layer.card, name=name)).save_svg(tmp_path / "plan.svg")
    root = ElementTree.parse(tmp_path / "plan.svg").getroot()
    assert name in root.find("{*}title").text
    assert root.find(".//{*}script") is None


def test_a_plan_imports_nothing_for_its_picture_until_it_is_drawn():
    script = """
import sys
from tests.helpers import meta, plan
str(plan(lambda fd, x: -x, meta(4)))
assert not {"networkx", "fusion.explain.svg"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_a_maximum_that_also_sums_exponentials_says_so():
    def spelled_out(fd, x):
        powers = fd.ops.exp(x - fd.ops.max(x, 1, True))
        return powers / fd.ops.sum(powers, 1, True)

    rows = meta(2, 2**22)
    assert plan(spelled_out, rows).kernels[0].body.ops == ("online_softmax",)
    assert plan(lambda fd, x: fd.ops.softmax(x, 1), rows).kernels[0].body.ops == ("softmax",)


def test_a_cut_between_two_folds_of_one_description_names_it_once():
    planned = plan(lambda fd, x: x - fd.ops.median(x, 2, True).values, meta(2, 15, 2**20))
    assert any(re.fullmatch("median [^a]* occurs twice, .*", x.why_cut) for x in planned.kernels)

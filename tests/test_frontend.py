"""What recording leaves behind."""

import ast
from pathlib import Path

import pytest
import torch

from python_tests.helpers import define
from tests.helpers import centre, lines, meta

ROOT = Path(__file__).parent.parent


def test_a_definition_records_primitives():
    assert lines(define(centre, [meta(4, 8), meta(1, 8, dtype=torch.half)])._graph) == [
        "v0: Float[-1, -1] = input(position=0)",
        "v1: Half[1, -1] = input(position=1)",
        "v2: Float[] = constant(value=2.0)",
        "v3: Float[] = neg(v2)",
        "v4: Float[1, -1] = cast(v1)",
        "v5: Float[-1, -1] = fma(v3, v4, v0)",
        "v6: Float[-1, 1] = median(v5, dims=(1,))",
        "v7: Float[-1, -1] = sub(v5, v6)",
        "output v7",
    ]


def test_reductions_see_only_wide_real_numbers():
    graph = define(lambda fd, x: fd.ops.amin(x, 0), [meta(4, dtype=torch.int8)])._graph
    assert lines(graph)[1:5] == [
        "v1: Int32[-1] = cast(v0)",
        "v2: Int32[1] = reduce(v1, dims=(0,), combine=minimum)",
        "v3: Int8[1] = cast(v2)",
        "v4: Int8[] = squeeze(v3, dims=(0,))",
    ]


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("frontend", ("fusion", "triton")),
        ("fusion/schedule", ("fusion.passes", "fusion.codegen", "fusion.runtime", "triton")),
        ("fusion/passes", ("fusion.codegen", "fusion.runtime", "triton")),
        ("fusion/codegen", ("fusion.passes", "fusion.runtime", "triton")),
    ],
)
def test_imports_run_one_way(folder, forbidden):
    paths = [path for path in (ROOT / folder).rglob("*.py") if path.parent.name != "device"]
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None) or node.names[0].name
                assert not module.startswith(forbidden), path

"""What editors, `help` and the docs show of `fd.ops`."""

import ast
import inspect
import re
from pathlib import Path

from frontend.pointwise.table import POINTWISE
from fusion import FusionDefinition
from tests import generate


def test_the_generated_files_are_current():
    advice = "run python -m tests.generate"
    found, wanted = (ast.dump(ast.parse(x)) for x in (generate.STUB.read_text(), generate.stub()))
    assert found == wanted, advice
    assert generate.INDEX.read_text() == generate.index(), advice


def test_every_op_has_a_docstring_and_a_typed_signature():
    ops = FusionDefinition().ops
    for name in (name for name in dir(ops) if not name.startswith("_")):
        signature = inspect.signature(op := getattr(ops, name))
        assert (op.__name__, bool(op.__doc__)) == (name, True)
        assert signature.return_annotation is not signature.empty
        for parameter in signature.parameters.values():
            assert parameter.annotation is not parameter.empty, name
            assert parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD), name


def test_every_op_is_in_the_docs():
    """The index says all that there is to say of a row."""
    pages = (Path(__file__).parents[1] / "docs" / name for name in ("ops.md", "porting.md"))
    spans = re.findall(r"`([^`\n]+)`", "".join(page.read_text() for page in pages))
    named = set(re.findall(r"\w+", " ".join(spans))) | POINTWISE.keys()
    assert {name for name in dir(FusionDefinition().ops) if not name.startswith("_")} <= named

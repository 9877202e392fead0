"""The manual: its samples run, its links lead somewhere, and its chart and version are current."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import fusion
from benchmarks.plot import headline
from python_tests.dtensor_ranks import LOOPBACK, TIMEOUT_S
from python_tests.helpers import KERNELS

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# What torchrun would set for a single process.
ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
ONE_RANK |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", **LOOPBACK}


def read(path):
    return path.read_text(encoding="utf-8")


def tokens_of(page):
    return MarkdownIt().enable("table").parse(read(page))


def script_of(page):
    """Its Python samples in a row, each on the lines that it has in the page."""
    script = ""
    for token in tokens_of(page):
        if token.type == "fence" and token.info.split()[:1] in (["python"], ["py"]):
            script += "\n" * (token.map[0] + 1 - script.count("\n")) + token.content
    return script


def anchors_of(page):
    tokens = tokens_of(page)
    headings = (tokens[at + 1].content for at, x in enumerate(tokens) if x.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*filter(script_of, PAGES)], ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    """In a process of their own, as they set up logging and process groups."""
    script = tmp_path / f"{page.name}.py"
    script.write_text(script_of(page), encoding="utf-8")
    paths = os.pathsep.join(map(os.path.abspath, [ROOT, *sys.path]))
    variables = os.environ | ONE_RANK | {"FUSION_BACKEND": KERNELS, "PYTHONPATH": paths}
    subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=variables, timeout=TIMEOUT_S, check=True
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors_of(target))

    spans = (span for token in tokens_of(page) for span in token.children or ())
    links = filter(None, (span.attrGet("href") or span.attrGet("src") for span in spans))
    assert [link for link in links if ":" not in link and is_broken(link)] == []


def test_some_test_names_each_example():
    tests = "".join(map(read, ROOT.glob("python_tests/test_*.py")))
    examples = (path.stem for path in ROOT.glob("examples/*.py"))
    assert [name for name in examples if f'{name}"' not in tests] == []


def test_the_chart_shows_the_figures_of_the_tables():
    drawn = headline.draw(read(headline.SOURCE))
    assert read(headline.CHART) == drawn, "run python -m benchmarks.plot.headline"


def test_the_version_is_the_same_everywhere():
    """A build finds it in the text of a module, as it has no torch to import."""
    settings = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["setuptools"]
    *module, name = settings["dynamic"]["version"]["attr"].split(".")
    declared = re.search(rf'^{name} = "(.*?)"', read(ROOT / f"{'/'.join(module)}.py"), re.M)[1]
    latest = re.search(r"^## (\d\S*)", read(ROOT / "CHANGELOG.md"), re.MULTILINE)[1]
    assert fusion.__version__ == declared == latest

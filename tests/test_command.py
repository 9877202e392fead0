"""`python -m fusion`."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import fusion
from fusion.__main__ import main
from fusion.runtime import disk
from fusion.schedule.cards import card_of


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FUSION_CACHE_DIR", str(tmp_path / "cache"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fusion", *arguments])
        main()
        return " ".join(capsys.readouterr().out.split())

    return run


def test_it_prints_the_versions_and_the_cache(run):
    disk.write("kernels", "a", bytes(968))
    disk.write("kernels", "b", bytes(1968))
    printed = run()
    assert f"fusion {fusion.__version__} " in printed
    assert f"torch {torch.__version__} " in printed
    assert printed.endswith(f"{disk.folder()} kernels 2 entries (3.00 kB) tuned 0 entries (0 B)")


def test_it_names_each_card_and_says_which_is_too_old(run, monkeypatch):
    cards = [
        SimpleNamespace(name=name, major=major, minor=0, total_memory=80e9, multi_processor_count=9)
        for name, major in [("H100", 9), ("V100", 7)]
    ]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: cards[device.index])
    monkeypatch.setattr("fusion.__main__.card_of", card_of.__wrapped__)  # which remembers cards
    printed = run()
    assert "card 0 H100, 80.0 GB, sm_90, 9 multiprocessors" in printed
    assert "card 1 V100, 80.0 GB: kernels need" in printed


def test_clearing_removes_our_entries_and_nothing_else(run):
    disk.write("kernels", "a", b"code")
    disk.write("tuned", "b", b"tile")
    cache, like_ours = disk.folder(), "0" * 64
    (cache / "kernels" / f"{like_ours}.x1.partial").touch()
    (cache / "kernels" / like_ours).mkdir()
    for path in ("notes", like_ours, "kernels/notes", f"kernels/{like_ours}/{like_ours}"):
        (cache / path).write_text("mine")
    (cache / "tuned" / like_ours).symlink_to(cache / "notes")
    assert run("--clear-cache") == f"Removed 3 entries (72 B) from {cache}"
    assert disk.read("kernels", "a") is disk.read("tuned", "b") is None
    assert [path.read_text() for path in cache.rglob("*") if path.is_file()] == ["mine"] * 5


def test_a_missing_cache_is_empty_and_stays_missing(run):
    assert run("--clear-cache").startswith("Removed 0 entries")
    assert not disk.folder().exists()


def test_a_cache_that_cannot_be_cleared_is_an_error(run, monkeypatch, capsys):
    def refuse(path, missing_ok):
        raise PermissionError(13, "Permission denied", str(path))

    disk.write("kernels", "a", b"code")
    monkeypatch.setattr(Path, "unlink", refuse)
    with pytest.raises(SystemExit, match="1"):
        run("--clear-cache")
    assert "Cannot clear the cache: [Errno 13] Permission denied" in capsys.readouterr().err


def test_it_needs_neither_triton_nor_a_card():
    script = """
import runpy, sys, torch
sys.modules.update({"triton": None, "cuda.bindings": None})
runpy.run_module("fusion", run_name="__main__")
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        text=True,
    )
    assert "Triton not installed cuda-bindings not installed card none" in " ".join(printed.split())

"""Tuning: every candidate computes the same, and the fastest is remembered on disk."""

import io
import sys
from dataclasses import replace

import pytest
import torch

from fusion.runtime import compiler, executor, tuning
from fusion.runtime.planner import make_plan
from fusion.schedule.candidates import candidates
from fusion.schedule.cards import CARDS
from python_tests.helpers import assert_matches, random_tensor, run
from tests.helpers import groups_of, meta


def centred(dims):
    return lambda fd, x: x - fd.ops.sum(x, dims, True)


def rows_and_columns(fd, x):
    return x - fd.ops.amax(x, 1, True), fd.ops.sum(x, 0)


# The function, its input's shape, and what marks that kind of work.
WORKS = {
    "pointwise": (lambda fd, x: x + 1, (3, 1001), lambda work: work.reduced == 1),
    "transposed": (lambda fd, x: x - fd.ops.permute(x, [1, 0]), (70, 70), lambda w: w.across > 1),
    "rows": (centred(1), (5, 96), lambda work: work.is_aligned),
    "odd rows": (centred(1), (3, 131), lambda work: work.can_peel),
    "long rows": (lambda fd, x: fd.ops.argmax(x, 1), (2, 5001), lambda work: work.can_split),
    "columns": (centred(0), (150, 20), lambda work: work.columns > 1),
    "both sides": (centred([0, 2]), (20, 3, 10), lambda work: work.inner > 1),
    "crossed": (rows_and_columns, (20, 44), lambda work: work.crossed),
    "scan": (lambda fd, x: fd.ops.cumsum(x, 1), (2, 700), lambda work: work.scans),
    "median": (lambda fd, x: fd.ops.median(x, 1), (5, 100), lambda work: work.selects),
}


@pytest.mark.parametrize("name", WORKS)
def test_every_candidate_gives_right_results(name, monkeypatch):
    """On whole numbers, whose sums depend on no order."""
    function, shape, is_its_kind = WORKS[name]
    x = random_tensor(shape, torch.int32).float()
    (group,) = groups_of(function, x)
    options, expected = candidates(group.work, group.card), run(function, x, backend="torch")
    assert is_its_kind(group.work)
    assert len(options) > 1
    for tiles in options:
        with monkeypatch.context() as patch:
            patch.setattr(executor, "make_plan", planner_with(tiles))
            for result, wanted in zip(run(function, x), expected, strict=True):
                assert_matches(result, wanted, str(tiles))


def test_kernels_that_take_positions_from_memory_are_not_timed_on_random_numbers():
    groups = groups_of(lambda fd, x: fd.ops.topk(x, 2000), meta(2, 500_000))
    assert groups
    assert not any(access.offset.lookups for group in groups for access in group.body.accesses)


def planner_with(tiles):
    return lambda call, overlaps, card, *_: make_plan(call, overlaps, card, lambda group: tiles)


class Stopwatch:
    """Stands in for the GPU. The last candidate takes `last` µs, and all others 100."""

    def __init__(self):
        self.last, self.uses = 50, 0

    def __call__(self, trials, device):
        self.uses += 1
        return [100] * (len(trials) - 1) + [self.last]


@pytest.fixture
def stopwatch(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSION_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "compile_kernels", lambda codes, capability: None)
    monkeypatch.setattr(tuning, "time_on_stand_ins", Stopwatch())
    return tuning.time_on_stand_ins


def new_group(rows=4096, dtype=torch.float32):
    return groups_of(centred(1), meta(rows, 64, dtype=dtype))[0]


def tuned(group):
    """The position of the choice among the candidates, where the last is -1."""
    options = candidates(group.work, group.card)
    position = options.index(tuning.tuned_tiles(group, torch.device("cuda", 0)))
    return -1 if position == len(options) - 1 else position


def test_the_fastest_is_recorded_and_used_again(stopwatch):
    assert [tuned(new_group()), tuned(new_group()), stopwatch.uses] == [-1, -1, 1]


def test_tuning_shows_progress_on_a_terminal_and_logs_its_choice(stopwatch, monkeypatch, caplog):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    with caplog.at_level("INFO", "fusion"):
        tuned(new_group())
    assert "fusion: tuning fused_" in screen.getvalue()
    assert "50.0 µs, from 100.0 by default" in caplog.text


def test_the_default_stays_unless_it_loses_by_more_than_noise(stopwatch):
    stopwatch.last = 99.5
    assert tuned(new_group()) == 0


def test_a_record_holds_for_one_size_dtype_card_and_compiler(stopwatch, monkeypatch):
    groups = [new_group(), new_group(rows=4097), new_group(dtype=torch.float64)]
    for group in [*groups, replace(new_group(), card=CARDS["h200"])]:
        tuned(group)
    monkeypatch.setattr(compiler, "_installed", lambda: "another Triton")
    tuned(new_group())
    assert stopwatch.uses == 5


DAMAGE = {
    "empty": lambda record: b"",
    "truncated": lambda record: record[:-5],
    "not text": lambda record: b"\xff\xfe\x00",
    "no candidate": lambda record: record.replace(b"warps=", b"warps=77"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_made_again(damage, stopwatch, tmp_path):
    tuned(new_group())
    (path,) = (tmp_path / "tuned").iterdir()
    record = path.read_bytes()
    path.write_bytes(DAMAGE[damage](record))
    assert [tuned(new_group()), stopwatch.uses] == [-1, 2]
    assert [file.read_bytes() for file in path.parent.iterdir()] == [record]


def test_tuning_works_where_no_record_can_be_kept(stopwatch, tmp_path):
    (tmp_path / "tuned").write_text("a file in the place of the folder")
    assert [tuned(new_group()), tuned(new_group()), stopwatch.uses] == [-1, -1, 2]

"""Machine code is found again where that is right, and a bad disk never stops a run."""

import io
import logging
import os
import re
import stat
import subprocess
import sys
import time
from dataclasses import replace
from threading import Barrier

import pytest
import torch
import triton

from benchmarks.workloads import norms
from fusion.runtime import compiler, disk, toolchain
from fusion.runtime.compiler import compile_kernels
from tests.helpers import meta, only_kernel, plan_of

PROGRAM = """
import hashlib, logging, sys, torch
from fusion import FusionDefinition
{}
x = torch.empty(64, 300, device="meta")
with FusionDefinition() as fd:
    fd.add_output(fd.ops.softmax(fd.from_pytorch(x), 1))
(kernel,) = fd.explain([x], "h200").kernels
print(hashlib.sha256(kernel.compile().cubin).hexdigest(), "triton" in sys.modules)
"""


def start(setup="", **settings):
    command, pipe = [sys.executable, "-B", "-c", PROGRAM.format(setup)], subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=os.environ | settings)


def outcome(process):
    """A digest of its machine code, and whether it imported Triton."""
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    digest, has_triton = output.split()
    return digest, has_triton == "True"


def scaled(factor=2.0, x=None):
    return only_kernel(lambda fd, x: x * factor, meta(4096, 4096) if x is None else x).code


def entries(folder):
    return sorted((folder / "kernels").iterdir())


@pytest.fixture
def builds(empty_caches, monkeypatch):
    """The names of the kernels that get compiled."""
    names, build = [], toolchain.build
    monkeypatch.setattr(
        toolchain, "build", lambda code, card: names.append(code.name) or build(code, card)
    )
    return names


def from_disk(code, capability=90):
    compiler._slot.cache_clear()
    return compile_kernels([code], capability)[0]


def test_eight_processes_share_a_cold_cache_and_a_ninth_needs_no_triton(empty_caches):
    no_c_compiler = {"PATH": "", "CC": "/nowhere"}
    digests = {outcome(process)[0] for process in [start(**no_c_compiler) for _ in range(8)]}
    assert len(digests) == len(entries(empty_caches)) == 1
    assert outcome(start()) == (*digests, False)


def test_a_process_that_is_killed_while_it_writes_leaves_nothing_harmful(empty_caches):
    killed = start("import os; os.replace = lambda *paths: os.kill(os.getpid(), 9)")
    killed.communicate()
    assert killed.returncode == -9
    assert [path.suffix for path in entries(empty_caches)] == [".partial"]
    digest, has_compiled = outcome(start())
    assert has_compiled
    assert outcome(start()) == (digest, False)


def test_a_disk_with_no_room_does_not_stop_a_run(empty_caches):
    process = start("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))")
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert f"cannot write to its cache {empty_caches}" in errors
    assert not entries(empty_caches)


def test_a_folder_that_cannot_be_written_gives_one_warning(builds, monkeypatch, caplog):
    monkeypatch.setenv("FUSION_CACHE_DIR", "/proc/fusion")  # which stops root too
    disk._warn_once.cache_clear()
    assert all(from_disk(scaled()).cubin for _ in range(2))
    assert len(builds) == 2
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_tritons_own_interpreter_switch_is_named(empty_caches):
    assert (
        "FusionError: execute: Triton cannot compile"
        in start(TRITON_INTERPRET="1").communicate()[1]
    )


DAMAGE = {
    "empty": lambda entry: b"",
    "truncated": lambda entry: entry[:-1],
    "a bit flipped": lambda entry: entry[:99] + bytes([entry[99] ^ 1]) + entry[100:],
    "zeros": lambda entry: bytes(len(entry)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(damage, builds, empty_caches):
    first = from_disk(scaled())
    (path,) = entries(empty_caches)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    for _ in range(2):
        again = from_disk(scaled())
        assert (again.cubin, again.ptx, len(builds)) == (first.cubin, first.ptx, 2)


def test_entries_of_another_kernel_or_user_are_not_loaded(builds, empty_caches, monkeypatch):
    codes = [scaled(2.0), scaled(3.0)]
    cubins = [from_disk(code).cubin for code in codes]
    first, second = entries(empty_caches)
    first.write_bytes(second.read_bytes())
    assert [from_disk(code).cubin for code in codes] == cubins
    assert len(builds) == 3
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    from_disk(codes[0])
    assert len(builds) == 4


def test_the_cache_of_triton_is_neither_read_nor_written(builds, monkeypatch, tmp_path):
    """So nothing in it can be damaged."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    from_disk(scaled())
    assert builds
    assert not (tmp_path / "triton").exists()


def test_the_folder_is_private_and_holds_only_what_we_can_check(empty_caches):
    compiled = from_disk(scaled())
    (path,) = entries(empty_caches)
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (empty_caches, path.parent, path)]
    assert modes == [0o700, 0o700, 0o600]
    assert path.read_bytes()[32:] == compiled.to_bytes()


def test_the_key_covers_the_kernel_the_card_and_the_compiler(builds, monkeypatch):
    wide = meta(4096, 8192)
    codes = [scaled(0.0), scaled(-0.0), scaled(), replace(scaled(), warps=8)]
    codes += [scaled(x=x) for x in (wide.double(), wide[:, ::2], wide.view(-1)[1:-7])]
    assert len({from_disk(code).cubin for code in codes}) == len(builds) == len(codes)
    changes = [
        lambda: monkeypatch.setattr(compiler, "__version__", "99"),
        lambda: monkeypatch.setattr(compiler, "_installed", lambda: "another Triton"),
        lambda: monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1"),
    ]
    for count, change in enumerate(changes, start=len(codes) + 1):
        change()
        from_disk(scaled())
        assert len(builds) == count
    from_disk(scaled(), capability=80)
    from_disk(scaled())
    assert len(builds) == len(codes) + len(changes) + 1


def test_the_disk_is_bounded_and_keeps_what_is_in_use_or_not_ours(empty_caches, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 16 * 3 * 5000)
    disk.write("kernels", "in use", b"kept")
    others = [empty_caches / "kernels" / f"{digit:x}-notes.txt" for digit in range(16)]
    left_behind = empty_caches / "kernels" / f"{'a' * 64}.x1.partial"
    for path in (*others, left_behind):
        path.write_text("text")
    for key in range(300):
        disk.write("kernels", str(key), bytes(4900))
        time.sleep(0.002)  # times of files are coarse
        assert disk.read("kernels", "in use") == b"kept"
    assert sum(path.stat().st_size for path in entries(empty_caches)) <= disk.MAX_BYTES
    assert all(path.exists() for path in others)
    assert not left_behind.exists()


def machine_code(cubin, tmp_path):
    (path := tmp_path / "kernel.cubin").write_bytes(cubin)
    text = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", path], text=True)
    return re.findall(r"0x[0-9a-f]{16}", text)


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_machine_code_is_that_of_triton_compile(capability, monkeypatch, tmp_path):
    """It fails if a new Triton gives ptxas a flag that matters, and that `toolchain.py` lacks."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for kernel in plan_of(norms.layer_norm_backward((65536, 768), torch.bfloat16)).kernels:
        theirs = triton.compile(*toolchain.job_for(kernel.code, capability))
        _, cubin, shared_bytes = toolchain.build(kernel.code, capability)
        assert machine_code(cubin, tmp_path) == machine_code(theirs.asm["cubin"], tmp_path) != []
        assert shared_bytes == theirs.metadata.shared


def test_compiles_and_cache_hits_are_logged(empty_caches, caplog):
    with caplog.at_level(logging.DEBUG, "fusion"):
        code = scaled()
        from_disk(code)
        from_disk(code)
        compile_kernels([code], 90)
    patterns = r"compiled fused_mul for sm_90 in \d+ ms", "found .* on disk", "found .* in memory"
    for pattern, message in zip(patterns, caplog.messages, strict=True):
        assert re.fullmatch(pattern, message)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_progress_on_a_terminal(is_terminal, empty_caches, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(compiler, "QUIET_SECONDS", 0)
    compile_kernels([scaled(2.0), scaled(3.0)], 90)
    assert bool(re.search(r"fusion: compiling kernels \d/2", screen.getvalue())) == is_terminal
    assert is_terminal or not screen.getvalue()


def test_kernels_compile_side_by_side(empty_caches, monkeypatch):
    both = Barrier(2, timeout=60)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(2))
    monkeypatch.setattr(toolchain, "build", lambda code, card: (code.source, b"", both.wait()))
    assert {each.shared_bytes for each in compile_kernels([scaled(2.0), scaled(3.0)], 90)} == {0, 1}

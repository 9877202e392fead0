"""The cache on disk. An entry that is missing, damaged or someone else's is simply made again."""

import hashlib
import logging
import os
import re
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, get_args

Shelf = Literal["kernels", "tuned"]
SHELVES: tuple[Shelf, ...] = get_args(Shelf)
MAX_BYTES = 256 * 2**20  # of each shelf; about 20,000 kernels
_SHARES = 16  # a write weighs only the entries whose names start with the same hex digit
_OURS = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")
_DIGEST_BYTES = 32

_log = logging.getLogger(__name__)


def folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("FUSION_CACHE_DIR") or f"{user_cache}/fusion"))


def read(shelf: Shelf, key: str) -> bytes | None:
    path = _path(shelf, key)
    try:
        with path.open("rb") as file:
            owner, entry = os.fstat(file.fileno()).st_uid, file.read()
    except OSError:
        return None
    digest, content = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    if owner != os.geteuid() or digest != _digest(key, content):
        _log.info("ignoring %s, which is damaged or belongs to another user", path)
        return None
    with suppress(OSError):
        os.utime(path)  # what was used longest ago is dropped first
    return content


def write(shelf: Shelf, key: str, content: bytes) -> None:
    """Under another name first, so that other processes see all of it or nothing."""
    path = _path(shelf, key)
    try:
        for directory in (path.parent.parent, path.parent):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(path, len(content))
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, content) + content)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        _warn_once(path.parent.parent, error.strerror)


def entries(shelf: Shelf) -> dict[Path, int]:
    """The bytes of each file that this user's runs left there."""
    return {path: facts.st_size for path, facts in _our_files(folder() / shelf).items()}


def clear() -> list[int]:
    """Removes the `entries` of all shelves, and gives their sizes."""
    sizes = {path: size for shelf in SHELVES for path, size in entries(shelf).items()}
    for path in sizes:
        path.unlink(missing_ok=True)
    return [*sizes.values()]


def _path(shelf: Shelf, key: str) -> Path:
    return folder() / shelf / hashlib.sha256(key.encode()).hexdigest()


def _digest(key: str, content: bytes) -> bytes:
    """With the key, so that an entry under another's name does not pass."""
    return hashlib.sha256(key.encode() + content).digest()


def _make_room(path: Path, nbytes: int) -> None:
    """Drops the oldest, and with them what killed processes left."""
    share = _our_files(path.parent, path.name[0])
    for old in sorted(share, key=lambda file: -share[file].st_mtime_ns):
        nbytes += max(share[old].st_size, 4096)
        if nbytes > MAX_BYTES // _SHARES:
            old.unlink(missing_ok=True)


def _our_files(directory: Path, prefix: str = "") -> dict[Path, os.stat_result]:
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError):
        for name in os.listdir(directory):
            if name.startswith(prefix) and _OURS.fullmatch(name):
                with suppress(FileNotFoundError):  # another process dropped it
                    facts = (path := directory / name).lstat()
                    if stat.S_ISREG(facts.st_mode) and facts.st_uid == os.geteuid():
                        found[path] = facts
    return found


@cache
def _warn_once(directory: Path, cause: str | None) -> None:
    _log.warning(
        "fusion cannot write to its cache %s (%s), so later runs will compile again. "
        "FUSION_CACHE_DIR names another folder",
        directory,
        cause,
    )

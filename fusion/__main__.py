"""`python -m fusion`: the versions, the card and the cache."""

import argparse
import platform
from contextlib import suppress
from importlib import import_module

import torch

from frontend.errors import FusionError
from fusion.explain.words import counted, in_units
from fusion.runtime import disk
from fusion.schedule.cards import card_of
from fusion.versions import __version__


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m fusion", description="Print the versions, the card and the cache."
    )
    parser.add_argument(
        "--clear-cache",
        action="store_true",
        help="delete the compiled kernels and the tuned schedules, and no other file",
    )
    clears = parser.parse_args().clear_cache
    try:
        if clears:
            print(f"Removed {_amount(disk.clear())} from {disk.folder()}")
            return
        for label, value in [*_versions(), *_cards(), ("cache", str(disk.folder()))]:
            print(f"{label:15}{value}")
        for shelf in disk.SHELVES:
            print(f"  {shelf:13}{_amount([*disk.entries(shelf).values()])}")
    except OSError as error:
        parser.exit(1, f"Cannot {'clear' if clears else 'read'} the cache: {error}\n")


def _versions() -> list[tuple[str, str]]:
    return [
        ("fusion", __version__),
        ("Python", platform.python_version()),
        ("torch", torch.__version__),
        ("Triton", _version_of("triton")),
        ("cuda-bindings", _version_of("cuda.bindings")),
    ]


def _version_of(module: str) -> str:
    """By importing it: Triton comes under several package names, and an install may be broken."""
    try:
        return getattr(import_module(module), "__version__", "unknown")
    except ModuleNotFoundError:
        return "not installed"
    except (ImportError, OSError) as error:
        return f"fails to import: {error}"


def _cards() -> list[tuple[str, str]]:
    if not torch.cuda.is_available():
        return [("card", "none found")]
    return [(f"card {at}", _card(at)) for at in range(torch.cuda.device_count())]


def _card(index: int) -> str:
    device = torch.device("cuda", index)
    facts = torch.cuda.get_device_properties(device)
    text = f"{facts.name}, {in_units(facts.total_memory)}"
    with suppress(FusionError):
        card = card_of(device)
        return f"{text}, sm_{card.capability}, {card.multiprocessors} multiprocessors"
    return f"{text}: kernels need an NVIDIA card of sm_80 or later"


def _amount(sizes: list[int]) -> str:
    return f"{counted(len(sizes), 'entry', 'entries')} ({in_units(sum(sizes))})"


if __name__ == "__main__":
    main()

"""What scheduling and compiling need to know of a GPU."""

from dataclasses import dataclass
from functools import cache

import torch

from frontend.errors import FusionError


@dataclass(frozen=True)
class Card:
    name: str
    capability: int
    multiprocessors: int
    shares_kernels: bool = False  # with other sizes, as it is told to for a small call


CARDS = {
    card.name: card
    for card in (
        Card("a100", 80, 108),
        Card("h100", 90, 132),
        Card("h200", 90, 132),
        Card("b200", 100, 148),
    )
}
DEFAULT_CARD = CARDS["h100"]


def named_card(target: object) -> Card:
    if not isinstance(target, str) or target not in CARDS:
        raise ValueError(f"explain: target must be one of {', '.join(CARDS)}; got {target!r}")
    return CARDS[target]


@cache
def card_of(device: torch.device) -> Card:
    facts = torch.cuda.get_device_properties(device)
    if torch.version.hip or facts.major < 8:
        raise FusionError(
            f"execute: kernels need an NVIDIA card of sm_80 or later; {device} is {facts.name}. "
            'Pass backend="torch" to run unfused'
        )
    return Card(facts.name, 10 * facts.major + facts.minor, facts.multi_processor_count)

"""A bar for long waits, on a terminal only."""

from typing import Any


def progress_bar(doing: str, total: int, done: int = 0) -> Any:
    from tqdm import tqdm  # few runs wait long enough to need it

    layout = "{desc} {n}/{total} |{bar}| {elapsed}"
    return tqdm(
        desc=f"fusion: {doing}",
        total=total,
        initial=done,
        bar_format=layout,
        miniters=0,
        leave=False,
        disable=None,
    )

"""Collects indented lines, and remembers what is already computed in each block."""

from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from fusion.codegen.spellings import Parts


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: ChainMap[Hashable, Parts] = ChainMap()
        self._stems: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self.known.maps) + text)

    def assign(self, stem: str, text: str, is_complex: bool = False) -> Parts:
        """A name that no other block uses, so that Triton never merges two of them."""
        name = f"{stem}{self._stems[stem]}"
        self._stems[stem] += 1
        names = (f"{name}_re", f"{name}_im") if is_complex else (name,)
        self.line(f"{', '.join(names)} = {text}")
        return names

    def shared(self, stem: str, text: str) -> str:
        """A name for an expression that this block computes once."""
        if text.isidentifier():
            return text
        if text not in self.known:
            self.known[text] = self.assign(stem, text)
        return self.known[text][0]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header)
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

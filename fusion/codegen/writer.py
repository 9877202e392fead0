"""Collects indented lines, and remembers what is already computed in each scope."""

from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from fusion.codegen.library import global_names
from fusion.codegen.spellings import Parts

Scope = dict[Hashable, Parts]


class _Scopes(ChainMap[Hashable, Parts]):
    """Without the generators and exceptions that slow the stock lookups."""

    def __contains__(self, key: object) -> bool:
        for scope in self.maps:  # noqa: SIM110
            if key in scope:
                return True
        return False

    def __getitem__(self, key: Hashable) -> Parts:
        for scope in self.maps:
            if key in scope:
                return scope[key]
        raise KeyError(key)


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known = _Scopes()
        self._counts: dict[str, int] = {}
        self._taken = set(global_names())
        self._depth = 1

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def assign(self, stem: str, text: str, suffixes: Sequence[str] = ("",)) -> Parts:
        """Names that no other block uses, so that Triton never merges two of them."""
        while True:
            count = self._counts[stem] = self._counts.get(stem, -1) + 1
            name = f"{stem}_{count}" if count else stem
            names = tuple([name + suffix for suffix in suffixes])
            if self._taken.isdisjoint(names):
                self._taken.update(names)
                self.update(names, text)
                return names

    def update(self, names: Parts, text: str) -> None:
        self.line(f"{', '.join(names)} = {text}")

    def shared(self, stem: str, text: str) -> str:
        """A name for an expression that this scope computes once."""
        if text.isidentifier() or text.isdigit():
            return text
        if text not in self.known:
            self.known[text] = self.assign(stem, text)
        return self.known[text][0]

    @contextmanager
    def scope(self, scope: Scope) -> Iterator[Scope]:
        """What is computed inside goes into `scope`, which can be entered again."""
        self.known = self.known.new_child(scope)
        yield scope
        self.known = self.known.parents

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header)
        self._depth += 1
        with self.scope({}):
            yield
        self._depth -= 1

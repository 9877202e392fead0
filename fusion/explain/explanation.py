"""What `explain` returns."""

import os
from pathlib import Path

from fusion.explain.text import plan_text
from fusion.runtime.plan import Plan


class Explanation(Plan):
    """A plan that shows itself, as text or as a picture."""

    @classmethod
    def of(cls, plan: Plan) -> "Explanation":
        return cls(**vars(plan))

    def describe(self) -> str:
        """The text of `str(plan)`, with nothing left out of a large plan."""
        return plan_text(self, is_whole=True)

    def save_svg(self, path: str | os.PathLike[str]) -> None:
        """Write the picture that a notebook shows: each kernel as a box around its ops."""
        Path(path).write_text(self._repr_svg_(), encoding="utf-8")

    def _repr_svg_(self) -> str:
        from fusion.explain.svg import plan_svg  # networkx takes long to import

        return plan_svg(self)

    def __repr__(self) -> str:
        return plan_text(self, is_whole=False)

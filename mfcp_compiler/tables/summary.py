"""What was read from a file, for the user to see."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    shape: tuple[int, ...]
    what: str
    """In words, such as "3 values from the column 'beds'"."""
    labels: tuple[tuple[str, ...], ...] = ()
    """For each axis the file's labels, in the order that they were given. Empty if it has none."""
    span: tuple[float, float] | None = None
    """Of a series, its first and last t."""
    dates: tuple[str, str] | None = None
    doubts: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [self.what]
        kinds = ["labels"] if len(self.labels) == 1 else ["rows", "columns", *["then"] * 8]
        parts += [f"{x}: {listed(y)}" for x, y in zip(kinds, self.labels, strict=False) if y]
        if self.labels and not any(self.labels):
            parts.append("no labels, so in the file's order")
        if self.span:
            dated = " ({} to {})".format(*self.dates) if self.dates else ""
            parts.append("t = {:g} to {:g}".format(*self.span) + dated)
        return "; ".join(parts)


def listed(items: Sequence[str]) -> str:
    return ", ".join(items if len(items) <= 12 else [*items[:5], "...", *items[-2:]])

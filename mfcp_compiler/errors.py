"""The root of the errors that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class ProblemError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


class Infeasible(ProblemError):
    """No flow from this start keeps the constraints, so V has no value there."""


class EntryError(ProblemError):
    """A fault in one of many points, labels or dates, which a reader of files turns into a line."""

    def __init__(self, cause: str, entry: int = 0, *, called: str = "") -> None:
        super().__init__(f"{called} {entry}: {cause}" if called else cause)
        self.cause, self.entry = cause, entry


def nearest(name: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or else a few of them."""
    names = list(dict.fromkeys(known))
    by_fold = {other.casefold(): other for other in reversed(names)}
    if close := get_close_matches(name[:100].casefold(), by_fold, n=1):
        return f"Did you mean '{by_fold[close[0]]}'?"
    return f"Known: {', '.join(names[:12])}{', …' * (len(names) > 12)}." if names else ""

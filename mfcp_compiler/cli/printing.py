"""Results go to stdout and all else to stderr, both as plain text."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import zip_longest
from typing import Any

import typer

MOST_ENTRIES = 12


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def show(as_json: bool, data: Mapping[str, Any], *lines: str, passed: bool = True) -> None:
    """Print a command's result in one of its two forms. A failed one exits with the status 1."""
    print(json.dumps(_plain(data), allow_nan=False) if as_json else "\n".join(lines), flush=True)
    if not passed:
        raise typer.Exit(1)


def entries(names: Sequence[str], values: Iterable[float], digits: int = 6) -> str:
    """The form that a LAW is typed in. Of many, the largest show. Mere positions go unnamed."""
    numbers, whole = list(values), len(names) <= MOST_ENTRIES
    noise = 1e-15 * max((abs(x) for x in numbers if math.isfinite(x)), default=0) + 1e-30
    numbers = [0 if abs(x) < noise else x for x in numbers]
    shown = sorted(nlargest(MOST_ENTRIES, range(len(names)), key=lambda k: abs(numbers[k])))
    labels = ("" if whole and names[k] == str(k) else f"{names[k]}=" for k in shown)
    text = ", ".join(f"{x}{numbers[k] + 0:.{digits}g}" for x, k in zip(labels, shown, strict=True))
    return text + (f", ... ({len(names)} in all)" if len(names) > MOST_ENTRIES else "")


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows)


def _plain(value: Any) -> Any:
    """Arrays as lists, and null for a number that JSON cannot hold."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

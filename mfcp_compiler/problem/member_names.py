"""The place that a member's name stands for, as in S[young] or i == "Old Town"."""

import re

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem import syntax
from mfcp_compiler.problem.names import BUILT_IN, Names
from mfcp_compiler.problem.source import Place
from mfcp_compiler.tables.labels import Axis

Range = str | int | None
"""What is known of the range that a name is sought in: its index, or else its size."""


def is_member(names: Names, spelled: str) -> bool:
    return any(_place(axis, spelled) is not None for axis in names.named_axes.values())


def place_of(names: Names, spelled: str, within: Range, where: Place) -> int | None:
    """None for a number, which is a position, and for any other word of the problem."""
    is_quoted, axes = syntax.unquoted(spelled) != spelled, _axes(names, within)
    places = {axis: k for axis in axes if (k := _place(axis, spelled)) is not None}
    if re.fullmatch(syntax.NUMBER, spelled):
        _warn_of_position(names, spelled, places, where)
        return None
    declared = names.declared.get(syntax.unquoted(spelled))
    is_state = declared is not None and declared.kind == "state"
    is_taken = not is_quoted and not is_state and (declared is not None or spelled in BUILT_IN)
    if len(set(places.values())) > 1:
        one, other, *_ = (axis.title for axis in places)
        raise ProblemError(
            f"{spelled} is among {one} and {other}, in different places. "
            'Give the array its index, as in "c[k]" = [...].'
        )
    if places and is_taken:
        raise ProblemError(
            f"'{spelled}' is among {next(iter(places)).title}, and has another meaning too. "
            f'Write "{spelled}" in quotes for the member, or 1 * {spelled} for the number.'
        )
    if not (places or is_state or is_taken) and (is_quoted or is_member(names, spelled)):
        known = [name for axis in axes for name in axis.names[:1000]]
        title = axes[0].title if len(axes) == 1 else "the names that fit here"
        remedy = nearest(syntax.unquoted(spelled), known)
        raise ProblemError(f"'{syntax.unquoted(spelled)}' is not among {title}. {remedy}")
    return next(iter(places.values()), None)


def _axes(names: Names, within: Range) -> list[Axis]:
    if isinstance(within, str):
        return [names.axis(within)]
    return [axis for axis in names.named_axes.values() if within in (None, axis.size)]


def _place(axis: Axis, spelled: str) -> int | None:
    name = syntax.unquoted(spelled)
    k = axis.find(name)
    return k if k is not None and axis.names[k] == name else None


def _warn_of_position(names: Names, number: str, places: dict[Axis, int], where: Place) -> None:
    for axis, k in places.items():
        if float(number) != k and float(number) < len(axis.names):
            names.doubts.append(
                f"{where.where()}: {number} is a position, counted from 0, and means "
                f'"{axis.names[int(number)]}". Write that, or "{number}", in quotes.'
            )

"""The names that a problem declares, and the keys that it may use."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem import limits, syntax
from mfcp_compiler.problem.source import Place, Source

SETTINGS = ("states", "T", "M", "f", "g", "edges", "rates", "discount", "initial", "domain")
TABLES = ("parameters", "define", "controls", "index", "constraints")

Kind = Literal["state", "parameter", "definition", "control", "index"]
_KINDS: dict[str, Kind] = {
    "parameters": "parameter",
    "define": "definition",
    "controls": "control",
    "index": "index",
}


@dataclass(frozen=True)
class Declaration:
    """`name` or `name[indices]`."""

    kind: Kind
    name: str
    indices: tuple[str, ...]
    place: Place

    @property
    def is_on_edges(self) -> bool:
        """Whether it is a column of a list of links."""
        return self.place.path[0] == "edges"


def is_named(source: Source) -> bool:
    return isinstance(source.keys.get("rates"), dict)


def reserved(source: Source) -> set[str]:
    indexed = () if is_named(source) else "ija"
    return {"t", "m", "all", *syntax.KEYWORDS, "True", "False", *indexed}


def checked_names(place: Place, labels: list, what: str) -> list[str]:
    if not 0 < len(labels) <= limits.STATES:
        raise place.error(f"the number of {what}s must be from 1 to {limits.STATES:,}.")
    for label in labels:
        if not isinstance(label, str) or not label.strip() or not label.isprintable():
            raise place.error(f"a {what}'s name is one line of text in quotes, not {label!r}.")
        if "->" in label:
            raise place.error(f"a {what}'s name cannot hold '->', as '{label}' does.")
    return [label.strip() for label in labels]


def mentions_m(bound: object) -> bool:
    return isinstance(bound, str) and "M" in re.findall(syntax.NAME, bound)


def misplaced(place: Place) -> ProblemError:
    table, key = place.path[0], place.path[-1]
    return place.error(
        f"'{key}' is a top-level key, but here it stands inside [{table}]. "
        "Move it up, above the first [table]."
    )


def declarations(source: Source) -> dict[str, Declaration]:
    _check_keys(source)
    named, found = is_named(source), dict[str, Declaration]()
    taken = reserved(source)
    for new in (*_states(source), *_tables(source), *_columns(source)):
        if new.kind == "control" and not named:
            if (new.name, new.indices) not in [("a", ()), ("a", ("j",))]:
                raise new.place.error(
                    f"the control '{new.name}' needs a [rates] table that says where it acts. "
                    "Without one, the only control is a = [lo, hi]."
                )
        elif new.name in taken:
            raise new.place.error(f"'{new.name}' is reserved. Give this {new.kind} another name.")
        elif old := found.get(new.name):
            raise new.place.error(
                f"'{new.name}' is declared twice: as this {new.kind}, "
                f"and as the {old.kind} at {old.place.where()}."
            )
        else:
            found[new.name] = new
    return found


def _check_keys(source: Source) -> None:
    for key in source.keys:
        if key not in SETTINGS + TABLES:
            remedy = nearest(key, SETTINGS + TABLES)
            raise source.at(key).error(
                f"unknown key '{key}'. {remedy} A parameter goes under [parameters]."
            )
    states = source.keys.get("states")
    tables = [key for key, value in source.keys.items() if isinstance(value, dict)]
    for table in tables:
        # f and g, and M in a named problem, are free names so long as a formula uses them.
        free = {"f", "g", *("M" * is_named(source))} if table in TABLES else set()
        if table not in TABLES and isinstance(states, list):
            free = {state for state in states if isinstance(state, str)}
        for key, place in source.at(table).entries():
            if key in SETTINGS and key not in free:
                raise misplaced(place)
    for key, example in [("states", 'states = 3, or states = ["S", "I"]'), ("T", "T = 1")]:
        if key not in source.keys:
            raise source.at().error(f"'{key}' is missing. Write, for example, {example}.")


def _states(source: Source) -> Iterator[Declaration]:
    place = source.at("states")
    if not isinstance(place.value, list):
        return
    for label in checked_names(place, place.value, "state"):
        if re.fullmatch(rf"\s*{syntax.NAME}\s*\[\s*{syntax.NAME}.*\]\s*", label):
            yield _declaration("state", label, place)
        else:
            yield Declaration("state", label, (), place)


def _tables(source: Source) -> Iterator[Declaration]:
    for table, kind in _KINDS.items():
        for key, place in source.at(table).entries():
            yield _declaration(kind, key, place)


def _columns(source: Source) -> Iterator[Declaration]:
    for name, place in source.at("edges", "columns").entries():
        yield Declaration("parameter", name, (), place)


def _declaration(kind: Kind, key: str, place: Place) -> Declaration:
    return Declaration(kind, *name_and_indices(kind, key, place), place)


def name_and_indices(kind: str, key: str, place: Place) -> tuple[str, tuple[str, ...]]:
    formula = syntax.parse(key, place)
    base, subscripts = syntax.split(formula.tree)
    name, *indices = words = [formula.spelled(node) for node in (base, *subscripts)]
    is_plain = isinstance(base, ast.Name) and all(re.fullmatch(syntax.NAME, x) for x in words)
    if not is_plain or len(set(words)) < len(words) or (kind == "index" and indices):
        example = "k" if kind == "index" else 'x, "x[k]" or "x[k, l]"'
        raise place.error(f"'{key}' cannot name this {kind}. Write a name such as {example}.")
    return name, tuple(indices)

"""How the formulas subscript a parameter, which says what its file must hold."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import syntax
from mfcp_compiler.problem.member_names import is_member
from mfcp_compiler.problem.names import BUILT_IN, Names
from mfcp_compiler.problem.source import Place
from mfcp_compiler.tables.labels import Axis
from mfcp_compiler.tables.matrices import Subscript


def subscripts_of(names: Names, name: str) -> list[Subscript] | None:
    """One for each subscript that it takes. None if no formula uses it."""
    if indices := names.declared[name].indices:
        return [Subscript((names.axis(k),), names.size_of(k)) for k in indices]
    found: dict[int, list[tuple[str, bool]]] = defaultdict(list)
    ranks = set()
    for formula in _formulas(names, name):
        for base, given in map(syntax.split, _references(formula)):
            if formula.spelled(base) == name:
                ranks.add(len(given))
                for k, node in enumerate(given):
                    found[k] += _index(names, formula, node)
    if not ranks:
        return None
    unknown = any_range(names)
    return [_subscript(names, name, found[k]) or unknown for k in range(max(ranks))]


def any_range(names: Names) -> Subscript:
    return Subscript((Axis("its members"), *names.named_axes.values()))


def _subscript(names: Names, name: str, uses: list[tuple[str, bool]]) -> Subscript | None:
    if not uses:
        return None
    axes = sorted(dict.fromkeys(names.axis(k) for k, _ in uses), key=lambda axis: not axis.names)
    first, *others = axes
    if any(x.names != first.names and set(x.names) == set(first.names) for x in others):
        raise ProblemError(
            f"'{name}' is subscripted by ranges whose names are in different orders. "
            "Read its file once for each."
        )
    return Subscript((first,), next((names.size_of(k) for k, whole in uses if whole), None))


def _index(names: Names, formula: syntax.Parsed, node: ast.expr) -> list[tuple[str, bool]]:
    """The index that a subscript is, if any, and whether it runs over its whole range."""
    word, path = formula.spelled(node), formula.place.path
    if word in names.declared:
        is_index = names.declared[word].kind == "index"
    else:
        marks_a_place = path[0] == "define" and word in re.findall(syntax.NAME, path[1])
        is_other = word in BUILT_IN or (word not in "ij" and is_member(names, word))
        is_index = bool(re.fullmatch(syntax.NAME, word)) and not (marks_a_place or is_other)
    limited = (x.elts for x in ast.walk(formula.tree) if isinstance(x, ast.Tuple))
    has_limits = any(len(x) == 3 and formula.spelled(x[0]) == word for x in limited)
    return [(word, not has_limits)] * is_index


def _references(formula: syntax.Parsed) -> Iterator[ast.expr]:
    return (x for x in ast.walk(formula.tree) if isinstance(x, ast.Name | ast.Subscript))


def _formulas(names: Names, name: str) -> Iterator[syntax.Parsed]:
    """Those in which the name stands."""

    def within(place: Place, value: Any) -> Iterator[syntax.Parsed]:
        if isinstance(value, str) and name in re.findall(syntax.NAME, value):
            yield names.formula(place, value)
        elif isinstance(value, list):
            for entry in value:
                yield from within(place, entry)
        elif isinstance(value, dict) and not {"file", "interp", "ends"} & value.keys():
            for _, inner in place.entries():
                yield from within(inner, inner.value)

    for key, value in names.source.keys.items():
        if not (key in ("states", "index") or (key == "edges" and isinstance(value, list))):
            yield from within(names.source.at(key), value)

"""Keys that name states or edges, such as "S[k]" and "Q[n] -> Q[n + 1]"."""

import re
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem import algebra, syntax
from mfcp_compiler.problem.form import Members, position
from mfcp_compiler.problem.names import Names
from mfcp_compiler.problem.nodes import OUTSIDE, Mass
from mfcp_compiler.problem.reader import Budget, Reader
from mfcp_compiler.problem.references import state
from mfcp_compiler.problem.scope import Scope
from mfcp_compiler.problem.source import Place
from mfcp_compiler.problem.subscripts import check_ranges

ARROW = re.compile(r"[-–]?[-–]>|[→⟶]")


@dataclass(frozen=True, eq=False)
class Key:
    """One state, or an edge's two, for each member that stays in range."""

    members: Members
    ends: tuple[Mass, ...]
    positions: np.ndarray  # (len(ends), len(members))


def state_key(names: Names, text: str, place: Place) -> Key:
    if ARROW.search(text):
        raise place.error(f"'{text}' is an edge, but a state is due here.")
    if not text.strip():
        raise place.error("a state is due here, but the key is empty.")
    return _key(names, [text], place)


def edge_key(names: Names, text: str, place: Place) -> Key:
    ends = ARROW.split(text)
    if len(ends) != 2 or not "".join(ends).strip() or any(end.endswith("<") for end in ends):
        raise place.error(f"'{text}' is not an edge. Write each direction as \"A -> B\".")
    if not (names.named or all(map(str.strip, ends))):
        raise place.error(f"'{text}' is an inflow or an outflow, which needs a [rates] table.")
    key = _key(names, ends, place)
    if key.ends[0] == key.ends[1]:
        raise place.error(f"the edge '{text}' goes from a state to itself.")
    return restricted(key, key.positions[0] != key.positions[1])


def restricted(key: Key, kept: np.ndarray) -> Key:
    if kept.all():
        return key
    columns = [column[kept] for column in key.members.columns().values()]
    rows = np.stack(columns, axis=1) if columns else np.zeros((0, 0), dtype=int)
    return Key(replace(key.members, rows=rows), key.ends, key.positions[:, kept])


def _key(names: Names, texts: list[str], place: Place) -> Key:
    with place.blamed():
        words = [word for text in texts for word in _words(names, text)]
        indices = [x for x in words if x in names.declared and names.declared[x].kind == "index"]
        members = names.bounded(names.members(dict.fromkeys(indices)))
        ends = tuple(_end(names, text.strip(), place, members) for text in texts)
        kept = np.logical_and.reduce([_in_range(names, end, members) for end in ends])
        positions = [_listed(names, position(end, names.families), members) for end in ends]
        return restricted(Key(members, ends, np.where(kept, positions, 0).astype(int)), kept)


def _words(names: Names, text: str) -> list[str]:
    bare = re.sub(syntax.QUOTED, "", text)
    return [] if names.is_state(text.strip()) else re.findall(syntax.NAME, bare)


def _labelled(names: Names, text: str) -> Mass | None:
    """A state as the output spells it, such as S[65+]."""
    if (place := names.positions.get(syntax.unquoted(text))) is None:
        return None
    family = next(x for x in reversed(names.families) if x.offset <= place)
    return Mass.of(family.name, *map(int, np.unravel_index(place - family.offset, family.shape)))


def _end(names: Names, text: str, place: Place, members: Members) -> Mass:
    if not text:
        return OUTSIDE
    is_family = any(k.name in _words(names, text) for k in members.indices)
    if not is_family and (labelled := _labelled(names, text)) is not None:
        return labelled
    reader = Reader(names, names.formula(place, text), Budget())
    name = reader.formula.spelled(syntax.split(reader.formula.tree)[0])
    is_position = text.isdecimal() or (members.indices and not names.named)
    if not (names.is_state(name) or is_position) and any(map(names.is_state, names.declared)):
        states = filter(names.is_state, names.declared)
        raise ProblemError(f"unknown state '{name}'. {nearest(name, states)}")
    if not is_position and names.axis("m").names and not any(map(names.is_state, names.declared)):
        raise ProblemError(f"unknown state '{text}'. {nearest(text, names.positions)}")
    return state(reader, reader.formula.tree, Scope("a key").over(members))


def _in_range(names: Names, end: Mass, members: Members) -> np.ndarray:
    kept = np.ones(len(members), dtype=bool)
    if end == OUTSIDE:
        return kept
    shape = (names.size,) if end.name == "m" else names.shape_of(end.name)
    for subscript, size in zip(end.subscripts, shape, strict=True):
        algebra.verify(subscript)
        check_ranges(names, subscript, members, finite=True)
        values = _listed(names, subscript, members)
        inside = (values >= 0) & (values < size)
        if np.any(values != np.floor(values)) or not (members.indices or inside.all()):
            raise ProblemError(
                f"the subscript {subscript} is not a whole number in 0 … {size - 1}."
            )
        kept &= inside
    return kept


def _listed(names: Names, formula: sp.Expr, members: Members) -> np.ndarray:
    names.fix(formula)
    return names.evaluator(formula).listed(formula, members)

"""What a name, with or without subscripts, stands for in a formula."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem import algebra, nodes, syntax
from mfcp_compiler.problem.declarations import Declaration
from mfcp_compiler.problem.form import TimeSeries, position
from mfcp_compiler.problem.member_names import Range, is_member, place_of
from mfcp_compiler.problem.names import BUILT_IN, Names
from mfcp_compiler.problem.nodes import Control, Mass, Parameter, Series
from mfcp_compiler.problem.scope import Scope

CONSTANTS = {"pi": sp.pi, "True": sp.true, "False": sp.false, "inf": sp.oo, "oo": sp.oo}
CONSTANTS |= {"π": sp.pi, "true": sp.true, "false": sp.false}


class Reading(Protocol):
    """The reader of the formula in which a name stands."""

    names: Names
    formula: syntax.Parsed

    def number(self, node: ast.expr, scope: Scope) -> sp.Expr: ...

    def substituted(self, formula: syntax.Parsed, scope: Scope) -> sp.Basic: ...


def resolve(reader: Reading, node: ast.expr, scope: Scope) -> sp.Basic:
    base, subscripts = syntax.split(node)
    name, names = reader.formula.spelled(base), reader.names
    if not isinstance(base, ast.Name):
        raise ProblemError("only a name takes a subscript. Group with ( ).")
    if name in scope.bindings:
        _subscripts(reader, name, subscripts, (), scope)
        return scope.bindings[name]
    if names.is_state(name) or names.is_state(reader.formula.spelled(node)):
        if not scope.in_subscript:
            spelled = reader.formula.spelled(node)
            raise ProblemError(f"'{spelled}' is a state. Its mass is m[{spelled}].")
        return position(state(reader, node, scope), names.families)
    if name in names.declared:
        return _declared(reader, names.use(name), subscripts, scope)
    if name == "m":
        return _mass(reader, subscripts, scope)
    if name == "a" and not names.named:
        return _edge_control(reader, subscripts, scope)
    if name not in (*BUILT_IN, *CONSTANTS, "i", "j") and is_member(names, name):
        if subscripts or not scope.in_subscript:
            raise ProblemError(
                f"{name} is the name of a member. Use it as a subscript, or compare an index to it."
            )
        return sp.Integer(place_of(names, name, None, reader.formula.place))
    value = _built_in(reader, name, scope)
    _subscripts(reader, name, subscripts, (), scope)
    return value


def state(reader: Reading, node: ast.expr, scope: Scope) -> Mass:
    """A state by its name, by its family and subscripts, or by its position."""
    names, (base, subscripts) = reader.names, syntax.split(node)
    name, spelled = reader.formula.spelled(base), reader.formula.spelled(node)
    if names.is_state(spelled) and not names.declared[syntax.unquoted(spelled)].indices:
        return names.plain_state(syntax.unquoted(spelled))
    if names.is_state(name) and name not in scope.bindings:
        name = syntax.unquoted(name)
        return Mass.of(name, *_subscripts(reader, name, subscripts, names.shape_of(name), scope))
    return Mass.of("m", *_subscripts(reader, "m", [node], (names.size,), scope))


def member(reader: Reading, node: ast.expr, within: Range, scope: Scope) -> sp.Expr | None:
    """The place of the member that a whole subscript, or a side of a comparison, names."""
    word = reader.formula.spelled(node)
    if not isinstance(node, ast.Name) or word in scope.bindings:
        return None
    place = place_of(reader.names, word, within, reader.formula.place)
    return None if place is None else sp.Integer(place)


def _mass(reader: Reading, subscripts: list[ast.expr], scope: Scope) -> Mass:
    if not scope.masses:
        remedy = " Move it to [define]." * (scope.what == "a parameter")
        raise ProblemError(f"{scope.what} cannot depend on m.{remedy}")
    if len(subscripts) != 1:
        raise ProblemError("m takes one subscript. Write m[i], or m[NAME] with a state's name.")
    return state(reader, subscripts[0], scope)


def _edge_control(reader: Reading, subscripts: list[ast.expr], scope: Scope) -> Control:
    if not scope.controls:
        raise ProblemError(f"{scope.what} cannot depend on the control a")
    index = scope.bindings.get(reader.formula.spelled(subscripts[0])) if subscripts else None
    if len(subscripts) != 1 or index not in scope.neighbours or scope.bindings.get("i") != nodes.i:
        raise ProblemError(
            "a takes the one index j, the state that i jumps to. "
            "Write a[j], and in f put it inside Sum(..., j)."
        )
    return Control.of("a", nodes.i, index)


def _declared(
    reader: Reading, declared: Declaration, subscripts: list[ast.expr], scope: Scope
) -> sp.Basic:
    name, names = declared.name, reader.names
    if declared.kind == "index":
        raise ProblemError(
            f"the index '{name}' has no value here. "
            f'Put it inside Sum(..., {name}), or in the key, as in "S[{name}]".'
        )
    if declared.kind == "control":
        if not scope.controls:
            raise ProblemError(f"{scope.what} cannot depend on the control '{name}'")
        return Control.of(name, *_subscripts(reader, name, subscripts, names.shape_of(name), scope))
    value = names.parameter(name) if declared.kind == "parameter" else None
    if isinstance(value, np.ndarray):
        shape = (names.size,) * 2 if declared.is_on_edges else value.shape
        at = _subscripts(reader, name, subscripts, shape, scope)
        return parameter(names, name, value, at, scope)
    if isinstance(value, TimeSeries):
        _subscripts(reader, name, subscripts, (), scope)
        return Series.of(name, _time(scope, f"the time series '{name}'"))
    return _substituted(reader, declared, subscripts, scope)


def parameter(
    names: Names, name: str, value: np.ndarray, subscripts: list[sp.Expr], scope: Scope
) -> sp.Expr:
    if not value.ndim and (scope.in_subscript or np.isinf(value)):
        names.fixed |= {name} if scope.in_subscript else set()
        return algebra.number(float(value))
    return Parameter.of(name, *subscripts)


def _substituted(
    reader: Reading, declared: Declaration, subscripts: list[ast.expr], scope: Scope
) -> sp.Basic:
    name = declared.name
    if name in scope.expanding:
        cycle = [*scope.expanding[scope.expanding.index(name) :], name]
        raise ProblemError(f"definitions form a cycle ({' -> '.join(cycle)})")
    # An index that [index] does not declare only marks the argument's place.
    shape = tuple(
        reader.names.size_of(k) if k in reader.names.declared else None for k in declared.indices
    )
    arguments = _subscripts(reader, name, subscripts, shape, scope)
    bindings = {**scope.bindings, **dict(zip(declared.indices, arguments, strict=True))}
    inside = replace(scope, bindings=bindings, expanding=(*scope.expanding, name))
    return reader.substituted(reader.names.formula(declared.place), inside)


def _built_in(reader: Reading, name: str, scope: Scope) -> sp.Basic:
    if name == "t":
        return _time(scope, "t")
    if name in ("T", "M", "d"):
        return parameter(reader.names, name, reader.names.setting(name), [], scope)
    if name in CONSTANTS:
        return CONSTANTS[name]
    if name in ("i", "j") and not reader.names.named:
        remedy = " Put it inside Sum(..., j)." * (name == "j" and "i" in scope.bindings)
        if reader.formula.place.path[:1] == ("constraints",):
            remedy = ' Put it in the key, as in "cap[i]" or "road[i, j]", or inside a Sum.'
        raise ProblemError(f"{name} has no value here.{remedy}")
    remedy = f"Write exp(x) for {name}**x." if name in ("e", "E") else ""
    raise ProblemError(
        f"unknown name '{name}'. {remedy or nearest(name, reader.names.known(scope))}"
    )


def _time(scope: Scope, what: str) -> sp.Expr:
    if scope.time is None:
        raise ProblemError(f"{scope.what} cannot depend on {what}")
    return scope.time


def _subscripts(
    reader: Reading, name: str, given: list[ast.expr], shape: tuple[int | None, ...], scope: Scope
) -> list[sp.Expr]:
    if len(given) != len(shape):
        wanted = {0: "no subscript", 1: "one subscript"}.get(len(shape), f"{len(shape)} subscripts")
        raise ProblemError(f"'{name}' takes {wanted}, not {len(given)}")
    subscripts = [
        reader.number(node, scope.for_subscript()) if place is None else place
        for node, within in zip(given, _ranges(reader.names, name, shape), strict=True)
        for place in [member(reader, node, within, scope)]
    ]
    for node, subscript, length in zip(given, subscripts, shape, strict=True):
        spelled, size = reader.formula.spelled(node), scope.sizes.get(subscript)
        if length is None:
            continue
        if size not in (None, length):
            raise ProblemError(f"'{name}' has {length} entries, but {spelled} has {size} values")
        if subscript.is_number and not (subscript.is_Integer and 0 <= subscript < length):
            raise ProblemError(
                f"the subscript {subscript} of '{name}' is out of range. "
                f"It must be a whole number from 0 to {length - 1}."
            )
    return subscripts


def _ranges(names: Names, name: str, shape: tuple[int | None, ...]) -> Sequence[Range]:
    declared = names.declared.get(name)
    if declared is None or declared.is_on_edges:
        return ["m"] * len(shape)
    return [size and k for k, size in zip(declared.indices, shape, strict=False)] or shape

"""The families of controls, edges and costs, from indexed problems and from named ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem.declarations import mentions_m
from mfcp_compiler.problem.evaluate import ONE, Grid
from mfcp_compiler.problem.form import ControlFamily, Cost, EdgeFamily, Members, is_open, population
from mfcp_compiler.problem.keys import ARROW, Key, edge_key, restricted, state_key
from mfcp_compiler.problem.namespace import Namespace
from mfcp_compiler.problem.nodes import Control, Mass, Parameter, i, j
from mfcp_compiler.problem.references import parameter
from mfcp_compiler.problem.scope import Scope, running
from mfcp_compiler.problem.source import Place


@dataclass(frozen=True)
class Families:
    controls: tuple[ControlFamily, ...]
    edges: tuple[EdgeFamily, ...]
    running: tuple[Cost, ...]
    terminal: tuple[Cost, ...]


def indexed(names: Namespace) -> Families:
    graph, here = names.graph(), Mass.of("m", i)
    rate = Control.of("a", i, j)
    if "rates" in names.source.keys:
        scope = replace(running("a rate"), neighbours=frozenset([j]))
        rate = names.read(names.source.at("rates"), scope, graph)
    costs = [*_indexed_cost(names, "f", running("f"))]
    is_controlled = rate.has(Control) or any(cost.formula.has(Control) for cost in costs)
    return Families(
        (_edge_controls(names, graph),) if is_controlled else (),
        (EdgeFamily("i -> j", graph, here, Mass.of("m", j), rate),),
        tuple(costs),
        tuple(_indexed_cost(names, "g", _terminal(names))),
    )


def named(names: Namespace) -> Families:
    source = names.source
    if "edges" in source.keys:
        raise source.at("edges").error("with a [rates] table, its keys are the edges.")
    edges = [*_named_edges(names)]
    everyone = population(names.families) if is_open(x for x, _ in edges) else sp.S.One
    if not edges:
        raise source.at("rates").error('[rates] has no edge. Add one, such as "S -> I" = 1.')
    controls = [
        _control(names, x.name, _members(names, x.name), x.place, names.bounds(x.place))
        for x in names.declared.values()
        if x.kind == "control"
    ]
    return Families(
        tuple(controls),
        tuple(edge for edge, _ in edges),
        tuple(_named_costs(names, "f", running("f"), everyone, edges)),
        tuple(_named_costs(names, "g", _terminal(names), everyone, None)),
    )


def _terminal(names: Namespace) -> Scope:
    """Its t is T. A problem may have a state of that name."""
    name, horizon = "T" + " (the horizon)" * ("T" in names.declared), names.top_level("T")
    names.arrays[name], scope = np.asarray(horizon), Scope("g", masses=True)
    return replace(scope, time=parameter(names, name, names.arrays[name], [], scope))


def _indexed_cost(names: Namespace, key: str, scope: Scope) -> Iterator[Cost]:
    if key not in names.source.keys:
        return
    place, states = names.source.at(key), Members((i,), (names.size,))
    if isinstance(place.value, dict):
        raise place.error(
            f'a table [{key}] needs a [rates] table. Without one, write {key} = "...".'
        )
    if (formula := names.read(place, scope, states)) != 0:
        yield Cost(key, states, Mass.of("m", i), formula)


def _edge_controls(names: Namespace, graph: Members) -> ControlFamily:
    has_m = "M" in names.source.keys
    if place := names.edge_bounds():
        control = _control(names, "a", graph, place, names.bounds(place))
        if not (any(map(mentions_m, place.value)) or control.upper.has(Parameter)):
            names.fixed.add("=M")
        if has_m and not any(map(mentions_m, place.value)):
            upper = names.evaluator(control.upper).listed(control.upper, graph)
            if np.any(upper != names.top_level("M")):
                raise place.error("this upper bound and M differ. Give only one of them.")
        return control
    if not has_m:
        raise names.source.at().error("'M' is missing. Give the upper bound of a, as in M = 10.")
    if "M" in names.declared:
        names.fixed.add("=M")
        return _control(names, "a", graph, names.source.at("M"), [0, names.top_level("M")])
    return _control(names, "a", graph, names.source.at("M"), [0, "M"])


def _members(names: Namespace, name: str) -> Members:
    names.shape_of(name)
    return names.members(names.declared[name].indices)


def _control(
    names: Namespace, name: str, members: Members, place: Place, bounds: list
) -> ControlFamily:
    lower, upper = (names.read(place, Scope("a bound", infinite=True), members, x) for x in bounds)
    grid = Grid.of(members)
    with place.blamed():
        low, high = (names.evaluator(bound)(bound, grid) for bound in (lower, upper))
    point = grid.first(~(low <= high) | (low == np.inf) | (high == -np.inf))
    if point is not None:
        at = Grid({k: np.asarray(value) for k, value in point.items()})
        low, high = (names.evaluator(bound)(bound, at).item() for bound in (lower, upper))
        raise place.error(f"no value of {name} lies between its bounds, {low:g} and {high:g}.")
    return ControlFamily(name, members, lower, upper)


def _named_edges(names: Namespace) -> Iterator[tuple[EdgeFamily, Key]]:
    for label, place in names.source.at("rates").entries():
        key = edge_key(names, label, place)
        rate = names.read(place, running("a rate"), key.members)
        if len(key.members):
            yield EdgeFamily(label, key.members, key.ends[0], key.ends[1], rate), key


def _named_costs(
    names: Namespace,
    table: str,
    scope: Scope,
    everyone: sp.Expr,
    edges: list[tuple[EdgeFamily, Key]] | None,
) -> list[Cost]:
    """A formula in place of the table is a cost for all."""
    place, costs = names.source.at(table), []
    is_formula = not isinstance(names.source.keys.get(table, {}), dict)
    for label, entry in [("all", place)] if is_formula else place.entries():
        if label == "all":
            costs.append(Cost(label, ONE, None, everyone * names.read(entry, scope)))
        elif label == "total" and not (names.is_state(label) or label in names.positions):
            costs.append(Cost(label, ONE, None, names.read(entry, scope)))
        elif edges and ARROW.search(label):
            with entry.blamed():
                costs += _jump_costs(names, label, entry, edges)
        else:
            key = state_key(names, label, entry)
            costs.append(
                Cost(label, key.members, key.ends[0], names.read(entry, scope, key.members))
            )
    return [cost for cost in costs if cost.formula != 0 and len(cost.members)]


def _jump_costs(
    names: Namespace, label: str, place: Place, edges: list[tuple[EdgeFamily, Key]]
) -> list[Cost]:
    """One cost for each family of edges that the key meets, in that family's indices."""
    key, costs = edge_key(names, label, place), []
    codes = key.positions.T @ [names.size + 1, 1]
    order = np.argsort(codes)
    if np.any(np.diff(codes[order]) == 0):
        raise ProblemError(f"'{label}' names one edge more than once.")
    for edge, ends in edges:
        edge_codes = ends.positions.T @ [names.size + 1, 1]
        met = np.isin(edge_codes, codes)
        if met.any():
            members = restricted(ends, met).members
            rows = order[np.searchsorted(codes[order], edge_codes[met])]
            bindings = {
                k.name: _in_terms_of(members, k, column[rows])
                for k, column in key.members.columns().items()
            }
            scope = replace(running("f"), bindings=bindings)
            cost = names.read(place, scope, members)
            costs.append(Cost(label, members, edge.mover, edge.rate * cost, per_jump=cost))
    if len(key.members) and not costs:
        raise ProblemError(
            f"'{label}' is not among the edges of [rates], so nobody would pay this."
        )
    return costs


def _in_terms_of(members: Members, index: sp.Symbol, values: np.ndarray) -> sp.Expr:
    """The index of a cost's key, as an index of the edges that it meets, shifted, or a number."""
    columns = sorted(members.columns().items(), key=lambda item: item[0] != index)
    for candidate, column in [*columns, (sp.S.Zero, 0)]:
        if not np.ptp(shift := values - column):
            return candidate + int(shift[0])
    raise ProblemError(f"{index} does not follow the edges' indices. Write this key as in [rates].")

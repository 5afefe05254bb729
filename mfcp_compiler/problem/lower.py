"""From a problem's keys to its lowered form."""

import math
from dataclasses import replace

import numpy as np
import sympy as sp

from mfcp_compiler.problem import families
from mfcp_compiler.problem.constraint_table import read_constraints, require_kept_at_initial
from mfcp_compiler.problem.declarations import SETTINGS, misplaced
from mfcp_compiler.problem.form import Form, Members, is_open
from mfcp_compiler.problem.jumps import jump_times
from mfcp_compiler.problem.keys import state_key
from mfcp_compiler.problem.namespace import Namespace
from mfcp_compiler.problem.nodes import Parameter, Series, t
from mfcp_compiler.problem.parameters import numbers
from mfcp_compiler.problem.scope import Scope
from mfcp_compiler.tables import checked_laws


def lower(names: Namespace) -> tuple[Form, tuple[str, ...]]:
    """The form, and a warning for each thing declared that has no effect."""
    source = names.source
    states, horizon, discount = tuple(names.positions), _horizon(names), _discount(names)
    if math.isinf(horizon):
        _require_no_end(names, discount)
    parts = families.named(names) if names.named else families.indexed(names)
    constraints = read_constraints(names)
    initial, domain = _initial(names, states, is_open(parts.edges)), _domain(names)
    warnings = _unused(names)

    costs = (*parts.running, *parts.terminal)
    formulas = sp.Tuple(
        *(x for edge in parts.edges for x in (edge.source, edge.target, edge.rate)),
        *(x for cost in costs for x in (cost.state, cost.formula, cost.per_jump) if x is not None),
        *(side for x in constraints for side in (x.left, x.bound)),
        sp.true if domain is None else domain,
    )
    bounds = sp.Tuple(*(x for control in parts.controls for x in (control.lower, control.upper)))
    series = {name: names.series[name] for name in _names(formulas, Series)}
    starts = {x.start_date for x in series.values()} - {None}
    indices = [key for key, _ in source.at("index").entries()]
    form = Form(
        states=states,
        families=names.families,
        controls=parts.controls,
        edges=parts.edges,
        running=parts.running,
        terminal=parts.terminal,
        constraints=constraints,
        parameters=_parameters(names, formulas, bounds),
        series=series,
        horizon=horizon,
        discount=discount,
        initial=initial,
        domain=domain,
        jumps=(),
        member_names={k: labels for k in indices if (labels := names.axis(k).names)},
        start_date=starts.pop() if len(starts) == 1 else None,
    )
    if math.isinf(horizon):
        _require_no_time(names, [x for x, _ in form.dynamics])
    form = replace(form, jumps=_jumps(names, form.dynamics, horizon))
    require_kept_at_initial(names, form)
    return form, (*dict.fromkeys(names.doubts), *warnings)


def _horizon(names: Namespace) -> float:
    if not (horizon := names.top_level("T")) > 0:
        raise names.source.at("T").error(f"T must be positive, not {horizon:g}.")
    return horizon


def _require_no_end(names: Namespace, discount: float) -> None:
    if not discount:
        raise names.source.at("T").error(
            "T = inf needs a discount above 0, or the cost would be endless. "
            "Add, for example, discount = 0.05."
        )
    terminal = names.source.keys.get("g", 0)
    if not (isinstance(terminal, int | float | str | dict) and terminal in (0, "0", {})):
        raise names.source.at("g").error("with T = inf there is no terminal cost. Leave g out.")


def _require_no_time(names: Namespace, formulas: list[sp.Basic]) -> None:
    for formula in (x for x in formulas if x.has(t)):
        series = _names(formula, Series)
        what = f"the time series '{series[0]}'" if series else f"t, as {formula!s:.80} does"
        raise names.source.at("T").error(
            f"with T = inf no formula can depend on {what}. Give a horizon, or make it constant."
        )


def _discount(names: Namespace) -> float:
    discount = names.top_level("discount") if "discount" in names.source.keys else 0.0
    if not 0 <= discount < math.inf:
        raise names.source.at("discount").error(
            f"discount is the rate r in exp(-r t): finite and not negative, but it is {discount:g}."
        )
    return discount


def _domain(names: Namespace) -> sp.Basic | None:
    if "domain" not in names.source.keys:
        return None
    place = names.source.at("domain")
    domain = names.condition(place, Scope("domain", masses=True))
    if domain is sp.false:
        raise place.error("domain never holds.")
    return None if domain is sp.true else domain


def _initial(names: Namespace, states: tuple[str, ...], in_heads: bool) -> np.ndarray:
    """A list, a table by state, or a formula in i."""
    place, masses = names.source.at("initial"), np.zeros(len(states))
    if "initial" not in names.source.keys:
        masses[0] = 1
        return masses
    with place.blamed():
        if isinstance(place.value, dict):
            for label, entry in place.entries():
                key = state_key(names, label, entry)
                mass = names.read(entry, Scope("initial"), key.members)
                np.add.at(masses, key.positions[0], names.evaluator(mass).listed(mass, key.members))
        elif isinstance(place.value, str) and not names.named:
            members = names.members("i")
            mass = names.read(place, Scope("initial"), members)
            masses = names.evaluator(mass).listed(mass, members)
        else:
            masses = numbers(names, place, place.value)
        if masses.ndim != 1:
            raise place.error("initial must be a list of masses, or a table by state.")
        return checked_laws(masses, states, in_heads)


def _unused(names: Namespace) -> tuple[str, ...]:
    wanted = (x for x in names.declared.values() if x.kind != "state" and not x.is_on_edges)
    unused = [x for x in wanted if x.name not in names.used]
    for declared in unused:
        if declared.name in SETTINGS:
            raise misplaced(declared.place)
        if declared.kind == "parameter":
            names.parameter(declared.name)
        elif declared.kind == "index":
            names.size_of(declared.name)
        elif declared.kind == "definition":
            names.formula(declared.place)
    warnings = [f"{x.place.where()}: nothing uses the {x.kind} '{x.name}'." for x in unused]
    if "M" in names.source.keys and "=M" not in names.used:
        warnings.append(f"{names.source.at('M').where()}: nothing uses M.")
    return tuple(warnings)


def _jumps(
    names: Namespace, dynamics: list[tuple[sp.Basic, Members]], horizon: float
) -> tuple[float, ...]:
    with names.source.at().blamed():
        return jump_times(names.evaluator(*(x for x, _ in dynamics)), dynamics, horizon)


def _names(formula: sp.Basic, node: type) -> list[str]:
    return sorted({entry.name for entry in formula.atoms(node)})


def _parameters(names: Namespace, formulas: sp.Basic, bounds: sp.Basic) -> dict[str, np.ndarray]:
    """Entries that nothing reads, such as the diagonal of 1 / Abs(i - j), are made finite.

    Generated code computes whole arrays and then masks them, which would leave NaN in gradients.
    """
    finite = {
        name: np.where(np.isfinite(names.arrays[name]), names.arrays[name], 1.0)
        for name in _names(formulas, Parameter)
    }
    return finite | {name: names.arrays[name] for name in _names(bounds, Parameter)}

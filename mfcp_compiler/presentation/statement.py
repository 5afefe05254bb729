"""The problem as it was assembled: its flow, its objective and its HJB equation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy as sp

from mfcp_compiler.presentation.notation import Math, Notation, word
from mfcp_compiler.problem.form import Cost, EdgeFamily, Form, Members, population
from mfcp_compiler.problem.nodes import OUTSIDE, Control, Mass, Parameter, RangeSum, i
from mfcp_compiler.symbolic.formulas import Over, only_where
from mfcp_compiler.symbolic.terms import box

MOST_LISTED = 24
_KINDS = {
    "cap": "a bound on the state, at every time",
    "resource": "a bound on the controls, at every time",
    "budget": "a budget, not discounted. V also depends on what is left of it",
    "target": "a target, at T",
}
COMMA = Math(", ", r",\ ")


@dataclass(frozen=True)
class Section:
    title: str
    items: tuple[str | Math, ...]
    """Sentences and formulas, in order."""


def statement(n: Notation, game: bool) -> list[Section]:
    parts = {"Data": _data, "Flow": _flow}
    parts |= {"What one agent pays": _own_costs} if game else {"Objective": _objective}
    parts |= {"Constraints": _constraints} if n.form.constraints else {}
    parts |= {"Master equation": _master_equation} if game else {"HJB equation": _equation}
    return [Section(title, tuple(items(n))) for title, items in parts.items()]


def for_each(n: Notation, formula: Math, over: Members | Over) -> Math:
    """A formula followed by the values that its indices take."""
    extent = _members(n, over) if isinstance(over, Members) else _ranges(n, over)
    if not extent.text:
        return formula
    return Math("{}   for {}", r"{} \qquad \text{{for }} {}").format(formula, extent)


def between(n: Notation, lower: sp.Expr, control: sp.Expr, upper: sp.Expr) -> Math:
    signs = [Math("<", "<") if end.is_infinite else Math("<=", r"\le") for end in (lower, upper)]
    return Math(" ", " ").join([n(lower), signs[0], n(control), signs[1], n(upper)])


def equals(left: Math, right: Math) -> Math:
    return Math("{} = {}", "{} = {}").format(left, right)


def summed(formula: sp.Expr, members: Members) -> sp.Expr:
    ranges = box(members)
    if ranges is None:
        ranges = dict(zip(members.indices, map(range, members.shape), strict=True))
        table = np.column_stack([*members.columns().values()]).tolist()
        rows = (zip(members.indices, row, strict=True) for row in table)
        formula = only_where(formula, [sp.Or(*(sp.And(*(sp.Eq(*x) for x in row)) for row in rows))])
    for k, extent in reversed(list(ranges.items())):
        formula = RangeSum(formula, k, extent.start, extent.stop)
    return formula


def total_cost(costs: tuple[Cost, ...]) -> sp.Expr:
    per_state = (c.formula if c.state is None else c.state * c.formula for c in costs)
    return sp.Add(*map(summed, per_state, (c.members for c in costs), strict=False))


def flux(edge: EdgeFamily) -> sp.Expr:
    return edge.rate if edge.mover is None else edge.mover * edge.rate


def whole_families(form: Form) -> dict[Mass, Members] | None:
    """Each family of states, if all edges and costs treat a family's members alike."""
    places = [(end, edge.members) for edge in form.edges for end in (edge.source, edge.target)]
    places = [(end, members) for end, members in places if end != OUTSIDE]
    places += [(cost.state, cost.members) for cost in form.running if cost.state is not None]
    sizes = {family.name: math.prod(family.shape) for family in form.families}
    alike = all(
        state.subscripts == members.indices and len(members) == sizes.get(state.name)
        for state, members in places
    )
    found = dict(places)
    if not (form.graph is None and alike and len({state.name for state in found}) == len(found)):
        return None
    return {state: found[state] for name in sizes for state in found if state.name == name}


def _data(n: Notation) -> Iterator[str | Math]:
    form = n.form
    horizon = f"Horizon: T = {form.horizon:g}" if form.horizon < math.inf else "No horizon"
    yield f"{form.size} states: {_listed(list(form.states))}. {horizon}."
    if form.is_open:
        yield "The population is open, and m counts heads. The outside has m = 1 and the costate 0."
    if form.start_date:
        yield f"t counts days from the start, {form.start_date}."
    for k, labels in form.member_names.items():
        yield f"{k} = 0..{len(labels) - 1} stands for {_listed(list(labels))}."
    numbers = [_value(n, name) for name, value in form.parameters.items() if not value.ndim]
    yield from (COMMA.join(numbers[k : k + 6]) for k in range(0, len(numbers), 6))
    for name, value in form.parameters.items():
        if value.size > MOST_LISTED:
            shape = " x ".join(map(str, value.shape))
            yield f"{name} holds {shape} numbers from {value.min():g} to {value.max():g}."
        elif value.ndim:
            yield _value(n, name)
    for name, series in form.series.items():
        points = [f"{v:g} at t = {t:g}" for t, v in zip(series.times, series.values, strict=True)]
        own = f", from {series.start_date}" * (series.start_date not in (None, form.start_date))
        yield f"{name} is a {series.interp} series{own}: {_listed(points)}."
    for family in form.controls:
        control = Control.of(family.name, *family.members.indices)
        yield for_each(n, between(n, family.lower, control, family.upper), family.members)


def _flow(n: Notation) -> Iterator[str | Math]:
    form = n.form
    for edge in form.edges:
        rate = n.write("{Q}[{}, {}]", "{Q}_{{{}, {}}}", n.state(edge.source), n.state(edge.target))
        yield for_each(n, equals(rate, n(edge.rate)), edge.members)
    if (first := form.graph) is not None and first.rows is not None:
        edges = [f"{form.states[a]}->{form.states[b]}" for a, b in first.rows[: MOST_LISTED + 1]]
        yield f"The {len(first)} edges: {_listed(edges)}."
    families = whole_families(form)
    if families is None:
        yield n.write(
            "dm[i]/dt = Sum(m[j]*{Q}[j, i], edges j -> i) - m[i]*Sum({Q}[i, j], edges i -> j)",
            r"\dot{{m}}_i = \sum_{{j \,:\, j \to i}} m_j {Q}_{{j, i}}"
            r" - m_i \sum_{{j \,:\, i \to j}} {Q}_{{i, j}}",
        )
    for state, members in (families or {}).items():
        fluxes = (
            ((edge.target == state) - (edge.source == state)) * flux(edge) for edge in form.edges
        )
        change = Math("dm[{}]/dt", r"\dot{{m}}_{{{}}}").format(n.state(state))
        yield for_each(n, equals(change, n(sp.Add(*fluxes))), members)


def _objective(n: Notation) -> Iterator[str | Math]:
    form, rate = n.form, n(n.form.discount)
    fade = [
        n.write("exp(-{}*({} - t))*", r"e^{{-{} ({} - t)}}", rate, time)
        if form.discount
        else Math("", "")
        for time in (n.letters["s"], Math("T", "T"))
    ]
    if math.isinf(form.horizon):
        yield n.write(
            "{V}(m) = inf over controls of Integral(exp(-{}*{s})*{F}, {s} = 0..inf)",
            r"{V}(m) = \inf_{{\text{{controls}}}} \int_0^\infty e^{{-{} {s}}} {F} \, d{s}",
            rate,
        )
        yield equals(n.letters["F"], n(total_cost(form.running)))
        return
    yield n.write(
        "{V}(t, m) = inf over controls of Integral({}{F}, {s} = t..T) + {}{G}(m(T))",
        r"{V}(t, m) = \inf_{{\text{{controls}}}} \int_t^T {} {F} \, d{s} + {} {G}(m(T))",
        *fade,
    )
    yield equals(n.letters["F"], n(total_cost(form.running)))
    yield equals(n.letters["G"], n(total_cost(form.terminal)))


def _constraints(n: Notation) -> Iterator[str | Math]:
    signs = {"<=": Math("<=", r"\le"), ">=": Math(">=", r"\ge"), "==": Math("==", "=")}
    for constraint in n.form.constraints:
        yield f"{constraint.name} is {_KINDS[constraint.kind]}."
        left = n(constraint.left)
        if constraint.kind == "budget":
            left = n.write("Integral({}, {s} = t..T)", r"\int_t^T \left({}\right) d{s}", left)
        stated = Math(" ", " ").join([left, signs[constraint.sign], n(constraint.bound)])
        yield for_each(n, stated, constraint.members)
    yield "V is the least cost of the flows that keep them all. It has no value where none does."


def _equation(n: Notation) -> Iterator[str | Math]:
    discount = n.write(" + {}*{V}", r" + {} \, {V}", n(n.form.discount))
    if math.isinf(n.form.horizon):
        yield n.write(
            "{}*{V} + {H}(m, grad {V}) = 0",
            r"{} \, {V} + {H}(m, \nabla {V}) = 0",
            n(n.form.discount),
        )
    else:
        yield n.write(
            "-d{V}/dt{} + {H}(t, m, grad {V}) = 0,   {V}(T, m) = {G}(m)",
            r"-\partial_t {V} {} + {H}(t, m, \nabla {V}) = 0, \qquad {V}(T, m) = {G}(m)",
            discount if n.form.discount else Math("", ""),
        )
    yield n.write(
        "{H}(t, m, {p}) = sup over controls of -Sum(m[i]*{Q}[i, j]*{z}[i, j], edges i -> j) - {F},"
        "   {z}[i, j] = {p}[j] - {p}[i]",
        r"{H}(t, m, {p}) = \sup_{{\text{{controls}}}} \left( -\sum_{{i \to j}}"
        r" m_i {Q}_{{i, j}} {z}_{{i, j}} - {F} \right), \qquad {z}_{{i, j}} = {p}_j - {p}_i",
    )


def _own_costs(n: Notation) -> Iterator[str | Math]:
    for letter, costs in (("f", n.form.running), ("g", n.form.terminal)):
        for cost in costs:
            where = word("all") if cost.state is None else n.state(cost.state)
            name = Math("{}[{}]", "{}_{{{}}}").format(n.letters[letter], where)
            heads = population(n.form.families) if cost.state is None and n.form.is_open else 1
            line = Math("{} += {}", r"{} \; {{+}}{{=}} \; {}").format(name, n(cost.formula / heads))
            yield for_each(n, line, cost.members)
    yield "Each starts from 0. A cost per jump is times its rate."


def _master_equation(n: Notation) -> Iterator[str | Math]:
    form, none = n.form, Math("", "")
    discount = (
        n.write("{}*{U}[i] + ", r"{} \, {U}_i + ", n(form.discount)) if form.discount else none
    )
    is_endless = math.isinf(form.horizon)
    change = n.write("-d{U}[i]/dt + ", r"-\partial_t {U}_i + ")
    final = n.write(",   {U}[i](T, m) = {g}[i](m)", r", \qquad {U}_i(T, m) = {g}_i(m)")
    yield n.write(
        "{}{}{H}^i(t, m, {U}) - Sum(dm[k]/dt * d{U}[i]/dm[k], k) = 0{}",
        r"{}{}{H}^i(t, m, {U}) - \sum_k \dot{{m}}_k \, \partial_{{m_k}} {U}_i = 0{}",
        none if is_endless else change,
        discount,
        none if is_endless else final,
    )
    yield n.write(
        "{H}^i(t, m, {U}) = sup over the controls of i of -Sum({Q}[i, j]*{z}[i, j], edges i -> j)"
        " - {f}[i],   {z}[i, j] = {U}[j] - {U}[i]",
        r"{H}^i(t, m, {U}) = \sup_{{\text{{controls of }} i}} \left( -\sum_{{j \,:\, i \to j}}"
        r" {Q}_{{i, j}} {z}_{{i, j}} - {f}_i \right), \qquad {z}_{{i, j}} = {U}_j - {U}_i",
    )
    yield "The flow is that of agents who all take these sups. An agent's own move leaves m alone."


def _members(n: Notation, members: Members) -> Math:
    if members.neighbours:
        return _ranges(n, {i: range(n.form.size), members.indices[1]: None})
    if (ranges := box(members)) is not None:
        return _ranges(n, ranges)
    rows = [", ".join(map(str, row)) for row in np.column_stack([*members.columns().values()])]
    indices = COMMA.join([n(k) for k in members.indices])
    listed = word(_listed([f"({row})" for row in rows]) or "no value")
    return Math("({}) = {}", "({}) = {}").format(indices, listed)


def _ranges(n: Notation, over: Over) -> Math:
    if None in over.values():
        if n.form.edges[0].members.complete:
            pairs = Math("i != j in 0..{}", r"i \ne j \in \{{0, \ldots, {}\}}")
            return pairs.format(n(n.form.size - 1))
        return Math("each edge i -> j", r"\text{each edge } i \to j")
    span = Math("{} = {}..{}", r"{} = {}, \ldots, {}")
    return COMMA.join([span.format(n(k), n(r.start), n(r.stop - 1)) for k, r in over.items() if r])


def _value(n: Notation, name: str) -> Math:
    return equals(n(Parameter.of(name)), _array(n, n.form.parameters[name]))


def _array(n: Notation, value: np.ndarray) -> Math:
    if not value.ndim:
        return n(float(value))
    return Math("[{}]", "({})").format(COMMA.join([_array(n, row) for row in value]))


def _listed(items: list[str]) -> str:
    return ", ".join(items if len(items) <= MOST_LISTED else [*items[:6], "..."])

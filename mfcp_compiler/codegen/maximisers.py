"""The source of each block's maximiser, and of the function that puts them together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from mfcp_compiler.codegen.arrays import ArrayPrinter, joined
from mfcp_compiler.codegen.layout import Layout
from mfcp_compiler.codegen.scalars import ScalarPrinter
from mfcp_compiler.codegen.writing import Function, Names, comment, listing, tupled
from mfcp_compiler.problem.form import ControlFamily
from mfcp_compiler.symbolic.aggregates import aggregate_of
from mfcp_compiler.symbolic.blocks import Block
from mfcp_compiler.symbolic.formulas import Multiplier
from mfcp_compiler.symbolic.intervals import span
from mfcp_compiler.symbolic.moving_bounds import narrowed, priced
from mfcp_compiler.symbolic.ranges import indices_of, range_of
from mfcp_compiler.symbolic.solved import SolvedBlock
from mfcp_compiler.symbolic.sup import Candidates, Formula, Numeric, Objective, Sup

SOLVERS = {
    "best_of": "candidates",
    "maximise_concave": "scalar",
    "maximise_on_grid": "scalar",
    "maximise_coupled_concave": "coupled",
    "maximise_through_aggregate": "coupled",
    "maximise_from_many_starts": "coupled",
}
"""Each solver, and its module in mfcp_compiler.model."""


def maximisers(layout: Layout, sups: Sequence[SolvedBlock]) -> list[str]:
    titles = Names()
    names = [titles.claim("best_" + "_".join(solved.controls)) for solved in sups]
    printer = ArrayPrinter(function=Function(["z", "paid", *names]), layout=layout)
    sources = []
    found: dict[str, str] = {}
    for name, solved in zip(names, sups, strict=True):
        write = _in_problem_terms if solved.objective is None else _in_coefficients
        source, call = write(name, solved, printer)
        notes = comment(
            f"{', '.join(solved.controls)} by the rule '{solved.rule}': {solved.reason}."
        )
        sources.append("\n".join([*notes, source]))
        targets = [printer.function.names.claim(control) for control in solved.controls]
        printer.function.lines.append(f"{', '.join(targets)} = {call}")
        found |= dict(zip(solved.controls, targets, strict=True))
    summary = "The control that maximises -sum_e m_i Q_e z_e - F, for a price z on each edge."
    result, signature = _assembled(found, printer), "maximiser(t, m, z, par, paid=1.0)"
    if priced(layout.form):
        summary = "The control that maximises -sum_e m_i Q_e z_e - F - multipliers . excesses."
        signature = "maximiser(t, m, z, multipliers, par, paid=1.0)"
    return [*sources, printer.function.source(signature, summary, result)]


def elementwise(
    name: str, objective: Objective, answer: Sup, wishes: Mapping[sp.Symbol, str]
) -> str:
    """A function of the coefficients in `wishes`, after the two bounds unless it is a Formula."""
    function = Function()
    symbols = {symbol: function.names.claim(wish) for symbol, wish in wishes.items()}
    printer, summary = ScalarPrinter(function=function, symbols=symbols), "Entry by entry."
    if isinstance(answer, Formula):
        signature = f"{name}({', '.join(symbols.values())})"
        return function.source(signature, summary, printer(answer.maximiser))
    (control,) = function.open_inner("x")
    function.close_inner(
        "gain", replace(printer, symbols={**symbols, objective.control: control})(objective.gain)
    )
    options = [
        listing(f"{key}=[", list(map(printer, formulas)), "]")
        for key, formulas in (("points", answer.points), ("edges", answer.edges))
        if formulas
    ]
    ends = [span(end, objective.ranges) for end in (objective.lower, objective.upper)]
    unbounded = not np.isfinite(ends).all()
    signature = f"{name}({', '.join(['lower', 'upper', *symbols.values()])})"
    return function.source(signature, summary, _solver_call(answer, True, options, unbounded))


def _solver_call(
    answer: Candidates | Numeric, single: bool, options: Sequence[str], unbounded: bool
) -> str:
    if isinstance(answer, Candidates):
        solver = "best_of"
    elif single:
        solver = "maximise_concave" if answer.convex else "maximise_on_grid"
    elif answer.convex:
        solver, options = "maximise_coupled_concave", [f"certified={bool(answer.certified)}"]
    else:
        solver = "maximise_from_many_starts"
    flags = ["unbounded=True"] if unbounded else []
    return listing(f"{solver}(", ["gain", "lower", "upper", *options, *flags], ")")


def _in_coefficients(name: str, solved: SolvedBlock, outer: ArrayPrinter) -> tuple[str, str]:
    """The source of a maximiser that sees only named coefficients, and the call that feeds it."""
    assert solved.objective is not None
    answer, objective = solved.answer, solved.objective
    printer = outer.over(solved.block.over)
    (family,) = _families(outer.layout, solved.block)
    if isinstance(answer, Formula):
        formulas, bounds = [answer.maximiser], []
    else:
        formulas = [objective.gain, *answer.points, *answer.edges]
        bounds = [printer.full(family.lower), printer(family.upper)]
    used = [symbol for symbol in solved.coefficients if any(x.has(symbol) for x in formulas)]
    values = [replace(printer, guards=())(solved.coefficients[symbol]) for symbol in used]
    call = listing(f"{name}(", [*bounds, *values], ")")
    spanned = printer.is_spanned_by(*(solved.coefficients[symbol] for symbol in used))
    if isinstance(answer, Formula) and not (spanned or outer.layout.dense):
        call = printer.filled(call)
    source = elementwise(name, objective, answer, {symbol: symbol.name for symbol in used})
    return source, call


def _in_problem_terms(name: str, solved: SolvedBlock, outer: ArrayPrinter) -> tuple[str, str]:
    """The source of a numeric maximiser whose gain holds sums or several controls, and its call."""
    assert isinstance(solved.answer, Numeric)
    layout, block, function = outer.layout, solved.block, Function(["z", "paid"])
    printer, families = replace(outer, function=function), _families(layout, block)
    shape, places = _packing(layout, block)
    for side in ("lower", "upper"):
        function.lines.append(f"{side} = {_packed_bound(side, printer, families, shape, places)}")
    unbounded = any(
        not np.isfinite(range_of(layout.form, bound, indices_of(x.members))).all()
        for x in families
        for bound in (x.lower, x.upper)
    )
    letter = "x" if places else block.controls[0]

    def inside(trial: str) -> ArrayPrinter:
        return replace(printer, controls=_unpacked(trial, block, places)).over(block.over)

    smooth = solved.answer.certified and not (block.single or unbounded)
    if smooth and (aggregate := aggregate_of(block.gain)) is not None:
        name_of_sum = function.names.claim("aggregate")
        function.close_inner(name_of_sum, inside(*function.open_inner(letter)).full(aggregate))
        trial, total = function.open_inner(letter, "coupling")
        given = replace(inside(trial), given={aggregate: total})
        function.close_inner("gain", given.full(block.gain))
        result = f"maximise_through_aggregate(gain, {name_of_sum}, lower, upper)"
    else:
        function.close_inner("gain", inside(*function.open_inner(letter)).full(block.gain))
        result = _solver_call(solved.answer, block.single, [], unbounded)
    if places:
        result = ", ".join(_unpacked(function.local("best", result), block, places).values())
    signature = f"{name}(t, m, z, {'multipliers, ' * block.gain.has(Multiplier)}par, paid)"
    return function.source(signature, "Independent sups run side by side.", result), signature


def _families(layout: Layout, block: Block) -> list[ControlFamily]:
    by_name = narrowed(layout.form)
    return [by_name[name] for name in block.controls]


def _packing(layout: Layout, block: Block) -> tuple[tuple[int, ...], dict[str, str]]:
    """The shape (*blocks, controls in each) that a solver works on, and each family's flat places.

    One family whose leading axes count the blocks is in that shape already, and needs no places.
    """
    families, leading = _families(layout, block), tuple(range(len(block.axes)))
    if not (layout.packed or layout.dense or block.single):
        source = layout.graph.source
        slot = np.arange(len(source)) - np.searchsorted(source, source)
        shape = (layout.form.size, int(slot.max(initial=0)) + 1)
        return shape, {families[0].name: layout.argument("places", source * shape[1] + slot)}
    if len(families) == 1 and block.axes == leading:
        return (), {}
    rows = tuple(families[0].members.shape[axis] for axis in block.axes)
    widths = [len(family.members) // math.prod(rows) for family in families]
    flat = np.arange(math.prod(rows) * sum(widths)).reshape(*rows, -1)
    places = {}
    for family, part in zip(families, np.split(flat, np.cumsum(widths)[:-1], -1), strict=True):
        rest = [n for axis, n in enumerate(family.members.shape) if axis not in block.axes]
        at = np.moveaxis(part.reshape((*rows, *rest)), leading, block.axes)
        places[family.name] = (
            layout.argument(f"places of {family.name}", at) if at.ndim else str(at)
        )
    return flat.shape, places


def _unpacked(packed: str, block: Block, places: Mapping[str, str]) -> dict[str, str]:
    flat = f"{packed}.ravel()" if block.axes else packed
    return {name: f"{flat}[{places[name]}]" if places else packed for name in block.controls}


def _packed_bound(
    side: str,
    printer: ArrayPrinter,
    families: Sequence[ControlFamily],
    shape: tuple[int, ...],
    places: Mapping[str, str],
) -> str:
    """One bound in the solver's shape. It is 0 on absent edges and in padding."""
    scopes = {x: printer.over(indices_of(x.members)) for x in families}
    values = {x.name: scope.on_edges(scope.full(getattr(x, side))) for x, scope in scopes.items()}
    if not places:
        return values[families[0].name]
    sizes = [printer.count(n) for n in shape]
    filled = "".join(f".at[{places[name]}].set({value})" for name, value in values.items())
    return f"jnp.zeros({' * '.join(sizes)}, m.dtype){filled}.reshape{tupled(sizes)}"


def _assembled(found: Mapping[str, str], printer: ArrayPrinter) -> str:
    form = printer.layout.form
    if printer.layout.packed or not form.controls:
        return joined([(found[family.name], len(family.members.shape)) for family in form.controls])
    return printer.over(indices_of(form.controls[0].members)).on_edges(found["a"])

"""Each block's maximiser, the rule that found it, and the Hamiltonian that results."""

from collections.abc import Iterator, Sequence

import sympy as sp

from mfcp_compiler.presentation.notation import Math, Notation
from mfcp_compiler.presentation.statement import (
    COMMA,
    Section,
    between,
    equals,
    flux,
    for_each,
    summed,
    total_cost,
    whole_families,
)
from mfcp_compiler.problem.form import ControlFamily, EdgeFamily
from mfcp_compiler.problem.nodes import Control, EdgeSum, i, j
from mfcp_compiler.symbolic.formulas import Multiplier, Price
from mfcp_compiler.symbolic.moving_bounds import narrowed, priced
from mfcp_compiler.symbolic.resources import resource_rule
from mfcp_compiler.symbolic.solved import SolvedBlock
from mfcp_compiler.symbolic.sup import Candidates, Formula, Numeric


def sup_sections(n: Notation, sups: Sequence[SolvedBlock], game: bool) -> list[Section]:
    titles = (f"Sup over {', '.join(sup.controls)}" for sup in sups)
    blocks = [Section(t, tuple(_block(n, sup, game))) for t, sup in zip(titles, sups, strict=True)]
    shared = n.form.is_open or any(x.block.shared or x.block.gain.has(Multiplier) for x in sups)
    if game and shared:  # an open population's H counts the inflows, which no agent does
        return blocks
    if prices := tuple(_multipliers(n, sups)):
        blocks.append(Section("Multipliers", prices))
    return [*blocks, Section("Hamiltonian", tuple(_hamiltonian(n, shared)))]


def _multipliers(n: Notation, sups: Sequence[SolvedBlock]) -> Iterator[str]:
    if rule := resource_rule(n.form, sups):
        yield f"For {', '.join(rule.names)}: {rule.reason}."
        if not rule.convex:
            yield "Uncertified: it is run from several starts, and the true sup may be larger."
    for budget in (x for x in priced(n.form) if x.kind == "budget"):
        yield f"For {budget.name}: what one more unit of it would save."


def _block(n: Notation, sup: SolvedBlock, game: bool) -> Iterator[str | Math]:
    answer, block = sup.answer, sup.block
    method = "Numeric" if isinstance(answer, Numeric) else "Closed form"
    yield f"{method} ({answer.rule}): {answer.reason}."
    if block.shared:
        yield "Several states share this decision, so their masses weigh it."
    families = [family for family in narrowed(n.form).values() if family.name in block.controls]
    controls = [_control(sup, family) for family in families]
    bounds = [between(n, f.lower, u, f.upper) for f, u in zip(families, controls, strict=True)]
    best = Math("({})*", r"\left({}\right)^*").format(COMMA.join([n(u) for u in controls]))
    if len(controls) == 1:
        best = Math("{}*", "{}^*").format(n(controls[0]))
    argmax = Math(
        "{} maximises {}  over {}", r"{0} \in \arg\max_{{{2}}} \left( {1} \right)"
    ).format(best, n(sup.shown(block.gain)), COMMA.join(bounds))
    yield for_each(n, argmax, block.over)
    if isinstance(answer, Formula):
        yield equals(best, n(sup.shown(answer.maximiser)))
    if isinstance(answer, Candidates):
        yield from _candidates(n, sup, answer, best, families[0])
    yield from _caveats(n, sup, game)


def _control(sup: SolvedBlock, family: ControlFamily) -> Control:
    own = dict(zip(sup.block.axes, sup.block.indices, strict=True))
    return Control.of(family.name, *(own.get(x, k) for x, k in enumerate(family.members.indices)))


def _candidates(
    n: Notation, sup: SolvedBlock, answer: Candidates, best: Math, family: ControlFamily
) -> Iterator[str | Math]:
    edges = [sup.shown(edge) for edge in answer.edges]
    points = dict.fromkeys([family.lower, *edges, *map(sup.shown, answer.points), family.upper])
    listed = COMMA.join([n(point) for point in points])
    yield Math("{} is the best of: {}", r"{} \text{{ is the best of }} {}").format(best, listed)
    if answer.points:
        yield "Each is clipped to the bounds, and one that is not real is passed over."
    if edges:
        limits = Math(
            "One-sided limits count too, at {}", r"\text{{One-sided limits count at }} {}"
        )
        yield limits.format(COMMA.join([n(edge) for edge in edges]))


def _caveats(n: Notation, sup: SolvedBlock, game: bool) -> Iterator[str | Math]:
    answer = sup.answer
    if conditions := [n(assumption.condition) for assumption in sup.assumptions]:
        yield Math("This rests on {}", r"\text{{This rests on }} {}").format(COMMA.join(conditions))
    if not sup.certified:
        yield "Uncertified: nothing bounds the error, and the true sup may be larger."
    elif isinstance(answer, Numeric):
        yield "Certified: the solver bounds its error, and a large bound is an error."
    if answer.may_be_infinite:
        yield "The sup may be infinite at some prices. H is then +inf."
    if sup.block.single and answer.rule not in ("quadratic", "power"):
        yield "On a tie, agents may mix." if game else "On a tie, the lowest control is taken."


def _hamiltonian(n: Notation, shared: bool) -> Iterator[str | Math]:
    form = n.form
    families = whole_families(form)
    moves = [edge.rate * _price(number, edge) for number, edge in enumerate(form.edges)]
    edges = list(zip(form.edges, moves, strict=True))
    if form.controls:
        yield "With each control at its maximiser:"
    if form.graph is None and (shared or families is None):
        prices = ((x, _price(number, x)) for number, x in enumerate(form.edges))
        moved = sp.Add(*(summed(flux(edge) * price, edge.members) for edge, price in prices))
        yield equals(n.letters["H"], n(-moved - total_cost(form.running)))
        return
    yield n.write("{H} = Sum(m[i]*{H}^i, all states i)", r"{H} = \sum_i m_i {H}^i")
    if families is None:
        value = -EdgeSum(moves[0], j) - sp.Add(*(cost.formula for cost in form.running))
        per_head = n.write("{H}^i = {}", "{H}^i = {}", n(value))
        yield for_each(n, per_head, {i: range(form.size)})
    for state, members in (families or {}).items():
        value = -sp.Add(*(move for edge, move in edges if edge.source == state))
        value -= sp.Add(*(cost.formula for cost in form.running if cost.state in (state, None)))
        per_head = n.write("{H}^{} = {}", "{H}^{{{}}} = {}", n.state(state), n(value))
        yield for_each(n, per_head, members)


def _price(number: int, edge: EdgeFamily) -> Price:
    return Price.of(str(number), *edge.members.indices)

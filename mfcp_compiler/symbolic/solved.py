"""A block put to the sup rules: its control-free parts named, bounded and handed over."""

import math
from dataclasses import dataclass, field, replace

import sympy as sp

from mfcp_compiler.problem.form import ControlFamily, Form
from mfcp_compiler.problem.nodes import Control, Entry, Mass, Total, free_indices
from mfcp_compiler.symbolic import rules
from mfcp_compiler.symbolic.aggregates import aggregate_of
from mfcp_compiler.symbolic.blocks import Block
from mfcp_compiler.symbolic.formulas import (
    Multiplier,
    Over,
    Paid,
    Price,
    is_static,
    rebuild,
    substitute,
    summed,
)
from mfcp_compiler.symbolic.moving_bounds import narrowed
from mfcp_compiler.symbolic.ranges import indices_of, needed, range_of
from mfcp_compiler.symbolic.sup import CoupledObjective, Numeric, Objective, Range, Sup


@dataclass(frozen=True)
class Assumption:
    """A condition that a rule relied on, for all values of some indices."""

    condition: sp.Basic
    over: Over


@dataclass(frozen=True)
class SolvedBlock:
    block: Block
    answer: Sup
    objective: Objective | None
    """The gain as a plain function of one number. None if it cannot be written so."""
    coefficients: dict[sp.Symbol, sp.Expr]
    """What the symbols of `objective` and `answer` stand for."""
    assumptions: tuple[Assumption, ...]

    @property
    def controls(self) -> tuple[str, ...]:
        return self.block.controls

    @property
    def method(self) -> str:
        return "numeric" if isinstance(self.answer, Numeric) else "closed"

    @property
    def rule(self) -> str:
        return self.answer.rule

    @property
    def reason(self) -> str:
        return self.answer.reason

    @property
    def certified(self) -> bool:
        return not isinstance(self.answer, Numeric) or self.answer.certified

    def shown(self, formula: sp.Basic) -> sp.Basic:
        """A formula of this block in the user's own terms."""
        values = dict(self.coefficients)
        if self.objective:
            values[self.objective.control] = Control.of(self.controls[0], *self.block.indices)
        return substitute(substitute(formula, values), {Paid.of("paid"): sp.S.One})


def solve_block(form: Form, block: Block, reason: str | None = None) -> SolvedBlock:
    """Given a reason, skip the closed forms and go to the numeric solver."""
    names = _Coefficients(form, set(block.controls))
    gain = names.abstract(block.gain, block.over)
    families = narrowed(form)
    if block.single and not gain.has(Total):
        objective = _objective(gain, families[block.controls[0]], block, names)
        answer = rules.solve(objective) if reason is None else rules.numeric(objective, reason)
        return SolvedBlock(block, answer, objective, names.values, names.assumptions(answer))
    boxes = {x: _box(form, families[x.name]) for x in sp.ordered(gain.atoms(Control))}
    answer = rules.solve_coupled(CoupledObjective(gain, boxes, names.ranges))
    if block.single:
        answer = _for_one_control(answer)
    elif answer.certified and aggregate_of(block.gain) is not None:
        answer = replace(answer, rule="Newton in one aggregate")
    return SolvedBlock(block, answer, None, {}, names.assumptions(answer))


@dataclass
class _Coefficients:
    """Gives a symbol to each part of a gain that holds no control."""

    form: Form
    taken: set[str]
    symbols: dict[tuple, sp.Symbol] = field(default_factory=dict)
    values: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    ranges: dict[sp.Basic, Range] = field(default_factory=dict)
    overs: dict[sp.Symbol, Over] = field(default_factory=dict)

    def abstract(self, formula: sp.Basic, over: Over) -> sp.Basic:
        if formula.is_Float:
            decimal = sp.Rational(repr(float(formula)))
            return decimal if max(abs(decimal.p), decimal.q) <= 10**4 else formula
        if formula.is_number or isinstance(formula, Control):
            return formula
        if isinstance(formula, Total) and formula.has(Control):
            body = self.abstract(formula.body, {**over, **summed(formula)})
            return formula.func(body, *formula.args[1:])
        if formula.is_Mul:
            arrays, rest = sp.sift(formula.args, _is_static_array, binary=True)
            if len(arrays) > 1:
                parts = [self.abstract(x, over) for x in rest]
                return sp.Mul(self.symbol(sp.Mul(*arrays), over), *parts)
        elif formula.is_Add and formula.has(Control):
            varying, constant = sp.sift(formula.args, lambda x: x.has(Control), binary=True)
            return sp.Add(*(self.abstract(x, over) for x in [*varying, sp.Add(*constant)]))
        elif _is_opaque(formula):
            return self.symbol(formula, over)
        return rebuild(formula, [self.abstract(arg, over) for arg in formula.args])

    def symbol(self, formula: sp.Expr, over: Over) -> sp.Symbol:
        key = (formula, *needed(formula, over).items())
        if key not in self.symbols:
            stem = _stem(formula)
            numbered = (f"{stem}{n if n > 1 else ''}" for n in range(1, len(self.taken) + 2))
            name = next(name for name in numbered if name not in self.taken)
            self.taken.add(name)
            symbol = self.symbols[key] = sp.Symbol(name, real=True)
            self.values[symbol], self.overs[symbol] = formula, needed(formula, over)
            self.ranges[symbol] = range_of(self.form, formula, over)
        return self.symbols[key]

    def assumptions(self, answer: Sup) -> tuple[Assumption, ...]:
        found = []
        for condition in answer.assumed:
            (symbol,) = condition.free_symbols
            if not self.values[symbol].has(Price, Paid, Multiplier):
                found.append(Assumption(substitute(condition, self.values), self.overs[symbol]))
        return tuple(found)


def _is_static_array(formula: sp.Expr) -> bool:
    return is_static(formula) and bool(free_indices(formula))


def _is_opaque(formula: sp.Basic) -> bool:
    """Whether the rules need not see inside. They do see that 1 / M is a power of M."""
    if not isinstance(formula, sp.Expr) or formula.has(Control):
        return False
    return not (formula.is_Pow and formula.exp.is_Integer and isinstance(formula.base, Entry))


def _stem(formula: sp.Expr) -> str:
    if formula.has(Price):
        return "z" if isinstance(formula, Price) else "price"
    if formula.has(Multiplier):
        return "multiplier"
    if isinstance(formula, Mass):
        return "mass" if formula.name == "m" else f"m_{formula.name}"
    return formula.name if isinstance(formula, Entry | sp.Symbol) else "weight"


def _objective(
    gain: sp.Expr, family: ControlFamily, block: Block, names: _Coefficients
) -> Objective:
    def bound(formula: sp.Expr) -> sp.Expr:
        low, high = range_of(names.form, formula, block.over)
        if math.isinf(low) and low == high:
            return sp.S(low)
        if formula.is_number:
            return names.abstract(formula, {})
        return names.symbol(formula, block.over)

    control = sp.Symbol(family.name, real=True)
    plain = substitute(gain, dict.fromkeys(gain.atoms(Control), control))
    return Objective(plain, control, bound(family.lower), bound(family.upper), names.ranges)


def _box(form: Form, family: ControlFamily) -> Range:
    over = indices_of(family.members)
    return Range(range_of(form, family.lower, over).low, range_of(form, family.upper, over).high)


def _for_one_control(answer: Numeric) -> Numeric:
    """The verdict on convexity stands, but the solvers for one control are the surer."""
    verdict = "convex" if answer.convex else "not proved convex"
    return replace(
        answer,
        rule="safeguarded Newton" if answer.convex else "grid and polish",
        reason=f"the control stands inside a sum of unlike terms; the cost is {verdict}",
        certified=answer.convex,
        may_be_infinite=True,
    )

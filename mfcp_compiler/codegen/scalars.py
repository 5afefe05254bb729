"""Prints a formula's arithmetic. It acts entry by entry, so it serves numbers and arrays alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import reduce
from typing import NamedTuple, Self

import sympy as sp
from sympy.logic.boolalg import BooleanAtom

from mfcp_compiler.codegen.writing import Function
from mfcp_compiler.problem.nodes import Control, Mass
from mfcp_compiler.problem.operations import OPERATIONS

Binding = IntEnum("Binding", "COMPARISON LOGIC SUM PRODUCT POWER ATOM")
_CONSTANTS = {
    sp.oo: "jnp.inf",
    -sp.oo: "-jnp.inf",
    sp.nan: "jnp.nan",
    sp.pi: "jnp.pi",
    sp.E: "jnp.e",
}


class Code(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def at_least(self, binding: Binding) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


@dataclass(frozen=True, kw_only=True)
class ScalarPrinter:
    function: Function
    symbols: Mapping[sp.Basic, str] = field(default_factory=dict)
    guards: tuple[sp.Basic, ...] = ()
    """The conditions under which the value being printed is used."""
    softened: frozenset[sp.Basic] = frozenset()
    """Logarithms whose cofactor vanishes with their argument, as in x log x."""

    def __call__(self, formula: sp.Basic) -> str:
        return self.code(formula).text

    def guarded(self, *conditions: sp.Basic) -> Self:
        return replace(self, guards=(*self.guards, *conditions))

    def code(self, node: sp.Basic) -> Code:
        if node in self.symbols:
            return Code(self.symbols[node])
        if isinstance(node, BooleanAtom):
            return Code(str(bool(node)))
        if node.is_Number or node.is_NumberSymbol:
            text = _CONSTANTS.get(node) or repr(float(node))
            return Code(text, Binding.PRODUCT if text.startswith("-") else Binding.ATOM)
        if node.is_Add:
            return self._sum(node.args)
        if node.is_Mul or _is_reciprocal(node):
            return self._product(sp.Mul.make_args(node))
        if node.is_Pow:
            return self._power(node.base, node.exp)
        if node.is_Relational:
            left, right = (self.code(side).at_least(Binding.SUM) for side in node.args)
            return Code(f"{left} {node.rel_op} {right}", Binding.COMPARISON)
        if isinstance(node, sp.And | sp.Or):
            tests = [self.code(test).at_least(Binding.ATOM) for test in node.args]
            return Code((" & " if isinstance(node, sp.And) else " | ").join(tests), Binding.LOGIC)
        return Code(self._branches(node.args) if node.is_Piecewise else self._call(node))

    def _sum(self, terms: Sequence[sp.Expr]) -> Code:
        texts = [self.code(term).at_least(Binding.PRODUCT) for term in terms]
        texts.sort(key=lambda text: text.startswith("-"))
        rest = (f" - {x[1:]}" if x.startswith("-") else f" + {x}" for x in texts[1:])
        return Code(texts[0] + "".join(rest), Binding.SUM)

    def _product(self, factors: Sequence[sp.Expr]) -> Code:
        printer = replace(self, softened=self.softened | _vanishing_logs(factors))
        negative = False
        above: list[str] = []
        below: list[str] = []
        for factor in factors:
            if factor.is_Number and factor.is_finite:
                negative ^= bool(factor < 0)
                top, bottom = _fraction(abs(factor))
                above, below = [top] * (top != "1") + above, [bottom] * (bottom != "1") + below
            elif _is_reciprocal(factor):
                divisor = printer._power(factor.base, -factor.exp, divides=True)
                below.append(divisor.at_least(Binding.POWER))
            else:
                above.append(printer.code(factor).at_least(Binding.POWER))
        text = " / ".join([" * ".join(above or ["1"]), *below])
        return Code("-" * negative + text, Binding.PRODUCT)

    def _power(self, base: sp.Expr, exponent: sp.Expr, divides: bool = False) -> Code:
        whole = exponent.is_Integer
        code = self.code(base) if whole and not divides else self._safe(base)
        if exponent == 1:
            return code
        if not divides and exponent.is_Number and 0.25 <= exponent < 1 and base.has(Control, Mass):
            code = Code(f"{code.text} + TINY", Binding.SUM)
        if exponent == sp.S.Half:
            return Code(f"jnp.sqrt({code.text})")
        power = str(exponent) if whole else self.code(exponent).at_least(Binding.ATOM)
        return Code(f"{code.at_least(Binding.ATOM)}**{power}", Binding.POWER)

    def _call(self, node: sp.Basic) -> str:
        if isinstance(node, sp.log):
            return f"jnp.log({self._safe(node.args[0]).text}{' + TINY' * (node in self.softened)})"
        if clipped := _as_clip(node):
            return f"jnp.clip({', '.join(map(self, clipped))})"
        name, args = OPERATIONS[type(node)].array, [self(arg) for arg in node.args]
        if isinstance(node, sp.Max | sp.Min):
            return reduce(lambda x, y: f"jnp.{name}({x}, {y})", args)
        return f"jnp.{name}({', '.join(args)})"

    def _branches(self, pairs: Sequence[sp.Basic]) -> str:
        printer, tests, values = self, [], []
        for value, test in (pair.args for pair in pairs):
            if test is sp.true:
                default = printer(value)
                break
            tests.append(self(test))
            values.append(printer.guarded(test)(value))
            printer = printer.guarded(sp.Not(test, evaluate=False))
        else:
            default = "jnp.nan"
        for n, (test, value) in reversed(list(enumerate(zip(tests, values, strict=True)))):
            default = f"jnp.where({test}, {value}, {default})"
            default = self.function.local("otherwise", default) if n else default
        return default

    def _safe(self, argument: sp.Expr) -> Code:
        """Where it goes unused, 1 in its place: a masked NaN would still spoil the gradient."""
        guards = self._guards_of(argument)
        if not guards:
            return self.code(argument)
        used = replace(self, guards=())(
            sp.And(*guards, evaluate=False) if guards[1:] else guards[0]
        )
        return Code(f"jnp.where({self.function.local('used', used)}, {self(argument)}, 1.0)")

    def _guards_of(self, argument: sp.Expr) -> Sequence[sp.Basic]:
        return () if argument.is_number else self.guards


def _is_reciprocal(node: sp.Basic) -> bool:
    return node.is_Pow and node.exp.is_Number and bool(node.exp < 0)


def _fraction(number: sp.Number) -> tuple[str, str]:
    if number.is_Rational and max(number.p, number.q) < 2**31:
        return str(number.p), str(number.q)
    return repr(float(number)), "1"


def _as_clip(node: sp.Basic) -> tuple[sp.Expr, ...]:
    """Min(high, Max(low, x)) as (x, low, high)."""
    if isinstance(node, sp.Min) and len(node.args) == 2:
        for inner, high in (node.args, node.args[::-1]):
            if isinstance(inner, sp.Max) and len(inner.args) == 2:
                return (*inner.args[::-1], high)
    return ()


def _vanishing_logs(factors: Sequence[sp.Expr]) -> set[sp.Basic]:
    logs = set().union(*(factor.atoms(sp.log) for factor in factors))
    if not logs:
        return logs
    zeros = {zero for factor in factors for zero in _zeros(factor)}
    return {log for log in logs if _zeros(log.args[0]) & zeros}


def _zeros(formula: sp.Expr) -> set[sp.Expr]:
    """The factors of its numerator, up to a constant: 1 - a/M has the one factor M - a."""
    found = set()
    for factor in sp.Mul.make_args(formula):
        if not (factor.is_number or _is_reciprocal(factor)):
            base = factor.base if factor.is_Pow else factor
            top = base.as_numer_denom()[0].primitive()[1] if base.is_Add else base
            found |= {top, -top}
    return found

"""A syntax tree to a lowered formula: operators, functions and sums, from a whitelist."""

import ast
import re
from dataclasses import dataclass, replace

import sympy as sp

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem import algebra, limits, nodes, syntax
from mfcp_compiler.problem.names import Names
from mfcp_compiler.problem.operations import OPERATIONS
from mfcp_compiler.problem.references import member, resolve
from mfcp_compiler.problem.scope import Scope
from mfcp_compiler.problem.source import LocatedError

_CALLS = {name: op for op in OPERATIONS.values() for name in op.spellings}
FUNCTIONS = (*_CALLS, "sqrt", "Piecewise", "Sum", "sum")
WRAPPERS = ("integral", "final")
INTEGRAL = sp.Symbol("integral")
"""As a factor, it marks what is integrated."""
_SUM_USAGE = "Sum needs an index. Write Sum(x, k) or Sum(x, (k, first, last))."
_LOGIC = {ast.And: sp.And, ast.BitAnd: sp.And, ast.Or: sp.Or, ast.BitOr: sp.Or}
_COMPARISONS = {
    ast.Eq: sp.Eq,
    ast.NotEq: sp.Ne,
    ast.Lt: sp.Lt,
    ast.LtE: sp.Le,
    ast.Gt: sp.Gt,
    ast.GtE: sp.Ge,
}


@dataclass
class Budget:
    """Shared by a formula and the definitions substituted into it."""

    nodes: int = 0
    depth: int = 0


@dataclass
class Reader:
    names: Names
    formula: syntax.Parsed
    budget: Budget

    def substituted(self, formula: syntax.Parsed, scope: Scope) -> sp.Basic:
        return replace(self, formula=formula).read(formula.tree, scope)

    def read(self, node: ast.expr, scope: Scope) -> sp.Basic:
        """A number or a condition."""
        self.budget.nodes += 1
        self.budget.depth += 1
        try:
            if self.budget.nodes > limits.FORMULA_NODES:
                raise ProblemError(f"the limit of {limits.FORMULA_NODES:,} terms is passed")
            if self.budget.depth > limits.NESTING:
                raise ProblemError(f"the limit of {limits.NESTING} levels of nesting is passed")
            return self._dispatch(node, scope)
        except LocatedError:
            raise
        except ProblemError as error:
            cause, _, remedy = str(error).partition(". ")
            raise self.formula.error(node, cause.rstrip("."), remedy) from None
        finally:
            self.budget.depth -= 1

    def number(self, node: ast.expr, scope: Scope) -> sp.Expr:
        return algebra.as_number(self.read(node, scope))

    def condition(self, node: ast.expr, scope: Scope) -> sp.Basic:
        value = self.read(node, scope)
        if not algebra.is_condition(value):
            cause = f"'{self.formula.spelled(node)}' is a number where a condition is due"
            raise self.formula.error(node, cause, "Write, for example, (x > 0) and (x < 1).")
        return value

    def _dispatch(self, node: ast.expr, scope: Scope) -> sp.Basic:
        match node:
            case ast.Name() if re.fullmatch(syntax.NUMBER, word := self.formula.spelled(node)):
                if (value := algebra.number(float(word))) is sp.oo:
                    raise ProblemError(f"{word[:30]} is too large for floating point")
                return value
            case ast.Name() | ast.Subscript():
                return resolve(self, node, scope)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                terms = self._chain(node, ast.Add, ast.Sub, scope)
                return sp.Add(*(-term if negated else term for negated, term in terms))
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                factors = self._chain(node, ast.Mult, ast.Div, scope)
                if any(inverted and x == 0 for inverted, x in factors):
                    raise ProblemError("there is a division by zero")
                return sp.Mul(*(1 / x if inverted else x for inverted, x in factors))
            case ast.BinOp(left, ast.Pow(), right):
                return algebra.power(self.number(left, scope), self.number(right, scope))
            case ast.BinOp(left, ast.Mod(), right):
                return algebra.apply(sp.Mod, self.number(left, scope), self.number(right, scope))
            case ast.BinOp(left, op, right) if type(op) in _LOGIC:
                return self._logic(_LOGIC[type(op)], [left, right], scope)
            case ast.BoolOp(op, values):
                return self._logic(_LOGIC[type(op)], values, scope)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self._logic(sp.Not, [operand], scope)
            case ast.UnaryOp(op, operand):
                return self.number(operand, scope) * (-1 if isinstance(op, ast.USub) else 1)
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                sides = zip(ops, [left, *others], others, strict=False)
                return sp.And(*(self._compare(_COMPARISONS[type(o)], x, scope) for o, *x in sides))
            case ast.Call(ast.Name() as function, arguments, []):
                return self._call(self.formula.spelled(function), arguments, scope)
            case ast.Call():
                raise ProblemError("an operator is missing before '('. Write * for a product.")
            case ast.Tuple():
                raise ProblemError("a comma is out of place. Write decimals with a point: 0.5.")
        raise ProblemError(f"'{self.formula.spelled(node)[:60]}' is not part of the language")

    def _chain(
        self, node: ast.expr, direct: type, inverse: type, scope: Scope
    ) -> list[tuple[bool, sp.Expr]]:
        """The operands of a + b - c, without recursion: a long sum is not a deep one."""
        operands = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, (direct, inverse)):
            operands.append((isinstance(node.op, inverse), node.right))
            node = node.left
        return [(flag, self.number(x, scope)) for flag, x in [(False, node), *operands[::-1]]]

    def _logic(self, node: type, operands: list[ast.expr], scope: Scope) -> sp.Basic:
        return node(*(self.condition(operand, scope) for operand in operands))

    def _compare(self, node: type, sides: list[ast.expr], scope: Scope) -> sp.Basic:
        """An index may be compared with a state or a member, as in i == S."""
        words = [self.formula.spelled(side) for side in sides]
        index, places = next((x for x in words if x in scope.bindings), None), [None, None]
        if index is not None:
            is_known = index in self.names.declared or index in ("i", "j")
            within = index if is_known else scope.sizes.get(scope.bindings[index])
            places = [member(self, side, within, scope) for side in sides]
            scope = scope.for_subscript() if any(map(self.names.is_state, words)) else scope
        values = zip(sides, places, strict=True)
        return algebra.apply(node, *(self.number(x, scope) if k is None else k for x, k in values))

    def _call(self, name: str, arguments: list[ast.expr], scope: Scope) -> sp.Basic:
        if name in ("Sum", "sum"):
            return self._sum(arguments, scope)
        if name == "Piecewise":
            return self._piecewise(arguments, scope)
        if name in WRAPPERS and (name == scope.wrapper or name not in self.names.declared):
            return self._wrapped(name, arguments, scope)
        if name not in FUNCTIONS:
            raise self._not_a_function(name, arguments, scope)
        arity = _CALLS[name].arity if name in _CALLS else 1
        if len(arguments) != (arity or max(len(arguments), 2)):
            wanted = {1: "one argument", 2: "two arguments", None: "two or more arguments"}[arity]
            raise ProblemError(f"{name} takes {wanted}, not {len(arguments)}")
        if name == "sqrt":
            return algebra.power(self.number(arguments[0], scope), sp.S.Half)
        node = _CALLS[name].node
        if node in (sp.And, sp.Or, sp.Not):
            return self._logic(node, arguments, scope)
        if node in (sp.Eq, sp.Ne):
            return self._compare(node, arguments, scope)
        return algebra.apply(node, *(self.number(argument, scope) for argument in arguments))

    def _wrapped(self, name: str, arguments: list[ast.expr], scope: Scope) -> sp.Expr:
        if name != scope.wrapper:
            raise ProblemError(
                f"{name}(...) cannot stand. It belongs in [constraints], and inside no other."
            )
        if len(arguments) != 1:
            raise ProblemError(f"{name} takes one argument, not {len(arguments)}")
        inside = replace(scope, what=f"{name}(...)", wrapper="", masses=True)
        if name == "final":
            horizon = algebra.number(self.names.top_level("T"))
            return self.number(arguments[0], replace(inside, time=horizon))
        return INTEGRAL * self.number(arguments[0], replace(inside, time=nodes.t, controls=True))

    def _not_a_function(self, name: str, arguments: list[ast.expr], scope: Scope) -> ProblemError:
        inside = ", ".join(map(self.formula.spelled, arguments))
        if name in self.names.known(scope) or re.fullmatch(syntax.NUMBER, name):
            remedy = f"Write {name}[{inside}] for a subscript, or {name}*({inside}) for a product."
            if name[0] in "0123456789." or name in scope.bindings:
                remedy = f"Write {name}*({inside}) for a product."
            elif inside == "t":
                remedy = f"Write {name} alone: what varies in time is read at t."
            return ProblemError(f"'{name}' is not a function. {remedy}")
        remedy = "Write log." if name == "ln" else nearest(name, FUNCTIONS)
        return ProblemError(f"unknown function '{name}'. {remedy}")

    def _piecewise(self, arguments: list[ast.expr], scope: Scope) -> sp.Expr:
        pairs = [x.elts for x in arguments if isinstance(x, ast.Tuple) and len(x.elts) == 2]
        if not pairs or len(pairs) < len(arguments):
            raise ProblemError("Piecewise takes pairs. Write Piecewise((x, t < 1), (y, True)).")
        return algebra.piecewise(
            [(self.number(x, scope), self.condition(holds, scope)) for x, holds in pairs]
        )

    def _sum(self, arguments: list[ast.expr], scope: Scope) -> sp.Expr:
        """The first index is the innermost, as in SymPy."""
        if len(arguments) < 2:
            raise ProblemError(_SUM_USAGE)
        *inner, last_argument = arguments
        name, first, last = self._sum_index(last_argument, scope)
        size, over_edges = self.names.size_of(name), name == "j" and not self.names.named
        is_whole = over_edges or (first, last) == (0, size - 1)
        index, inside = scope.with_index(name, size if is_whole else None)
        start, stop = self.names.hull(first, last, scope)
        if over_edges:
            self._check_edge_sum(start, stop, scope)
            start, stop, inside = 0, size, replace(inside, neighbours=inside.neighbours | {index})
        body = self._sum(inner, inside) if len(inner) > 1 else self.number(inner[0], inside)
        within = [algebra.apply(sp.Ge, index, first)] * (first != start)
        within += [algebra.apply(sp.Le, index, last)] * (last != stop - 1)
        body = algebra.piecewise([(body, sp.And(*within)), (sp.S.Zero, sp.true)])
        if over_edges:
            return nodes.EdgeSum(body, index)
        return nodes.RangeSum(body, index, start, stop) if start < stop else sp.S.Zero

    def _check_edge_sum(self, start: int, stop: int, scope: Scope) -> None:
        if scope.bindings.get("i") != nodes.i:
            raise ProblemError(
                "j runs over the states that the formula's own state i can jump to, and there "
                "is no such i. Write Sum(x, k) to sum over all states."
            )
        if start < 0 or stop > self.names.graph().shape[0]:
            raise ProblemError(f"j has no value outside 0 … {self.names.size - 1}")

    def _sum_index(self, node: ast.expr, scope: Scope) -> tuple[str, sp.Expr, sp.Expr]:
        """The index's name, and its first and last values."""
        index, *ends = node.elts if isinstance(node, ast.Tuple) and node.elts else [node]
        name = self.formula.spelled(index)
        if not re.fullmatch(syntax.NAME, name) or len(ends) not in (0, 2):
            raise ProblemError(_SUM_USAGE)
        if not ends:
            return name, sp.S.Zero, sp.Integer(self.names.size_of(name) - 1)
        first, last = (self.number(end, scope.for_subscript()) for end in ends)
        return name, first, last

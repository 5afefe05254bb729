"""Cut a gain into smooth pieces, and find the expressions that vanish where it is not smooth."""

import math
from dataclasses import dataclass
from itertools import combinations

import sympy as sp

from mfcp_compiler.problem.operations import of_kind
from mfcp_compiler.symbolic.deadline import GaveUp
from mfcp_compiler.symbolic.intervals import span
from mfcp_compiler.symbolic.sup import Ranges

KINKS = of_kind("kink")
BREAKS = (sp.Piecewise, *of_kind("jump"))
MOST_PIECES = 256


@dataclass(frozen=True)
class Pieces:
    smooth: tuple[sp.Expr, ...]
    """The gain equals one of these at each control."""
    kinks: tuple[sp.Expr, ...]
    """The gain may have a corner where one of these is zero."""
    breaks: tuple[sp.Expr, ...]
    """The gain may jump, have a pole or stop being real where one of these is zero."""


def cut(gain: sp.Expr, x: sp.Symbol, ranges: Ranges) -> Pieces:
    kinks: list[sp.Expr] = []
    smooth, breaks, waiting = [], [], [gain]
    while waiting:
        piece = waiting.pop()
        node = _innermost_switch(piece, x)
        if node is None:
            smooth.append(piece)
            breaks += singular_arguments(piece, x, ranges)
            continue
        branches, switches = _branches(node, ranges)
        (kinks if isinstance(node, KINKS) else breaks).extend(switches)
        waiting += [_on_branch(piece, node, branch) for branch in reversed(branches)]
        if len(smooth) + len(waiting) > MOST_PIECES:
            raise GaveUp(f"the cost has more than {MOST_PIECES} smooth pieces")
    return Pieces(*(tuple(dict.fromkeys(found)) for found in (smooth, kinks, breaks)))


def singular_arguments(expr: sp.Expr, x: sp.Symbol, ranges: Ranges) -> list[sp.Expr]:
    """The arguments of logarithms, roots and quotients that may reach zero."""
    arguments = [_singular_argument(node, ranges) for node in sp.preorder_traversal(expr)]
    return [
        argument
        for argument in arguments
        if argument.has(x) and (reach := span(argument, ranges)).low <= 0 <= reach.high
    ]


def _singular_argument(node: sp.Basic, ranges: Ranges) -> sp.Expr:
    if isinstance(node, sp.log):
        return node.args[0]
    if isinstance(node, sp.tan):
        return sp.cos(node.args[0])
    if isinstance(node, sp.Pow):
        low, high = span(node.exp, ranges)
        if not (low == high >= 0 and low % 1 == 0):
            return node.base
    return sp.S.One


def _innermost_switch(expr: sp.Expr, x: sp.Symbol) -> sp.Expr | None:
    nodes = sp.postorder_traversal(expr)
    return next((node for node in nodes if isinstance(node, KINKS + BREAKS) and node.has(x)), None)


def _on_branch(piece: sp.Expr, node: sp.Expr, branch: sp.Expr) -> sp.Expr:
    try:
        return piece.xreplace({node: branch})
    except TypeError, ValueError:  # SymPy compares no NaN or log(0), as in Max(log(Max(a, 0)), 1)
        raise GaveUp("the cost compares a value that is undefined at some controls") from None


def _branches(node: sp.Expr, ranges: Ranges) -> tuple[list[sp.Expr], list[sp.Expr]]:
    """What `node` can equal, and the expressions that are zero where it switches."""
    first = node.args[0]
    if isinstance(node, sp.Abs):
        return [first, -first], [first]
    if isinstance(node, sp.Max | sp.Min):
        return list(node.args), [a - b for a, b in combinations(node.args, 2)]
    if isinstance(node, sp.Piecewise):
        tests = sp.ordered(node.atoms(sp.Rel))
        return [value for value, _ in node.args], [test.lhs - test.rhs for test in tests]
    if isinstance(node, sp.Mod):
        divisor = node.args[1]
        return [first - divisor * sp.floor(first / divisor)], []
    low, high = span(first, ranges)
    if not high - low < MOST_PIECES:
        raise GaveUp(f"the cost has more than {MOST_PIECES} steps")
    levels = [sp.Integer(k) for k in range(math.floor(low), math.floor(high) + 1)]
    return levels, [first - level for level in levels]

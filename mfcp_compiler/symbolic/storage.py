"""Solved blocks to and from plain data. Reading builds only the nodes listed here."""

from dataclasses import fields, is_dataclass
from typing import Any

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from mfcp_compiler.problem import nodes
from mfcp_compiler.problem.operations import OPERATIONS
from mfcp_compiler.symbolic.blocks import Block
from mfcp_compiler.symbolic.formulas import FreeMultiplier, Multiplier, Paid, Price
from mfcp_compiler.symbolic.solved import Assumption, SolvedBlock
from mfcp_compiler.symbolic.sup import Candidates, Formula, Numeric, Objective, Range

_PRICES = (Price, Paid, Multiplier, FreeMultiplier)
_ENTRIES = (nodes.Parameter, nodes.Control, nodes.Mass, nodes.Series, *_PRICES)
_NODES = {
    node.__name__: node
    for node in (*OPERATIONS, *_ENTRIES, nodes.RangeSum, nodes.EdgeSum, sp.Piecewise)
}
_CONSTANTS = {str(x): x for x in (sp.pi, sp.E, sp.oo, -sp.oo, sp.nan, sp.true, sp.false)}
_SYMBOLS = {"index": {"integer": True}, "real": {"real": True}, "name": {}}
_RECORDS = {
    record.__name__: record
    for record in (SolvedBlock, Block, Assumption, Objective, Formula, Candidates, Numeric)
}


class UnknownNode(ValueError):
    """An expression holds something that can be neither stored nor printed."""


def to_data(value: Any) -> Any:
    """Text, booleans, integers and None stay. Anything else becomes [tag, *parts]."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, sp.Basic):
        return _expression_to_data(value)
    if is_dataclass(value):
        parts = {part.name: to_data(getattr(value, part.name)) for part in fields(value)}
        return [type(value).__name__, parts]
    if isinstance(value, Range):
        return ["interval", *(repr(float(end)) for end in value)]
    if isinstance(value, range):
        return ["range", value.start, value.stop]
    if isinstance(value, dict):
        return ["mapping", *map(to_data, value.items())]
    return ["tuple", *map(to_data, value)]


def from_data(data: Any) -> Any:
    """The inverse of `to_data`. Nothing is simplified, so arguments keep their order."""
    match data:
        case None | str() | int():
            return data
        case ["tuple", *parts]:
            return tuple(map(from_data, parts))
        case ["mapping", *pairs]:
            return dict(map(from_data, pairs))
        case ["range", int(start), int(stop)]:
            return range(start, stop)
        case ["interval", str(low), str(high)]:
            return Range(float(low), float(high))
        case [str(record), dict(parts)] if record in _RECORDS:
            return _RECORDS[record](**{name: from_data(part) for name, part in parts.items()})
    return _expression_from_data(data)


def _expression_to_data(node: sp.Basic) -> list:
    if node.is_Symbol:
        return ["index" if node.is_integer else "real" if node.is_real else "name", node.name]
    if node.is_Rational:
        return ["rational", int(node.p), int(node.q)]
    if node.is_Float:
        return ["float", repr(float(node))]
    if not node.args and str(node) in _CONSTANTS:
        return ["constant", str(node)]
    if type(node) not in (*_NODES.values(), ExprCondPair):
        raise UnknownNode(f"{type(node).__name__} has no form in JAX")
    return [type(node).__name__, *map(_expression_to_data, node.args)]


def _expression_from_data(data: Any) -> sp.Basic:
    match data:
        case ["rational", int(p), int(q)] if q > 0:
            return sp.Rational(p, q)
        case ["float", str(digits)]:
            return sp.Float(float(digits))
        case ["constant", str(name)] if name in _CONSTANTS:
            return _CONSTANTS[name]
        case [str(kind), str(name)] if kind in _SYMBOLS:
            return sp.Symbol(name, **_SYMBOLS[kind])
        case ["ExprCondPair", value, test]:
            return sp.Basic.__new__(ExprCondPair, *map(_expression_from_data, (value, test)))
        case [str(name), *args] if name in _NODES:
            return _NODES[name](*map(_expression_from_data, args), evaluate=False)
    raise UnknownNode(f"{str(data)[:60]} is no expression")

"""Lowered formulas in NumPy: for constants, for checks, and as a route apart from the printer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import BooleanAtom

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import limits
from mfcp_compiler.problem.form import Form, Members, StateFamily, TimeSeries, position
from mfcp_compiler.problem.nodes import (
    Control,
    EdgeSum,
    Entry,
    Mass,
    Parameter,
    RangeSum,
    Series,
    Total,
    i,
    t,
)
from mfcp_compiler.problem.operations import OPERATIONS

ONE = Members()
TRIAL = sp.Dummy("trial")
"""In a grid, the row of each control family's values to read."""


@dataclass(frozen=True)
class Grid:
    """Values of symbols, which broadcast over `ndim` axes. A sum adds an axis in front."""

    values: Mapping[sp.Symbol, np.ndarray] = field(default_factory=dict)
    ndim: int = 1
    masks: tuple[np.ndarray, ...] = ()
    """The grid's real points are those where all of these hold."""

    @classmethod
    def of(cls, members: Members) -> Grid:
        if members.rows is not None:
            return cls(members.columns())
        axes = np.indices(members.shape, sparse=True)
        masks = (axes[0] != axes[1],) if members.complete else ()
        return cls(dict(zip(members.indices, axes, strict=True)), max(len(axes), 1), masks)

    def at(self, symbol: sp.Symbol, values: np.ndarray) -> Grid:
        return replace(self, values={**self.values, symbol: values})

    def first(self, where: np.ndarray) -> dict[sp.Symbol, int] | None:
        """The indices at the first real point where a condition holds."""
        if not np.any(where):
            return None
        where, *columns = np.broadcast_arrays(
            reduce(np.logical_and, self.masks, where), *self.values.values()
        )
        point = np.unravel_index(where.argmax(), where.shape)
        found = {k: int(column[point]) for k, column in zip(self.values, columns, strict=True)}
        return found if where[point] else None


@dataclass(frozen=True)
class Evaluator:
    parameters: Mapping[str, np.ndarray]
    series: Mapping[str, TimeSeries]
    families: tuple[StateFamily, ...] = ()
    graph: Members | None = None
    """An indexed problem's edges."""
    m: np.ndarray | None = None
    controls: Mapping[str, tuple[Members, np.ndarray]] = field(default_factory=dict)
    """Each family's members and values, (trials, len(members))."""

    @classmethod
    def of(cls, form: Form) -> Evaluator:
        return cls(form.parameters, form.series, form.families, form.graph)

    def listed(self, formula: sp.Basic, members: Members, time: float | None = None) -> np.ndarray:
        """One value for each member, (n,)."""
        grid = Grid.of(members)
        values = self(formula, grid if time is None else grid.at(t, np.asarray(time)))
        if members.rows is not None:
            return library(values).broadcast_to(values, len(members))
        values = library(values).broadcast_to(values, members.shape or 1)
        return values[grid.masks[0]] if members.complete else values.ravel()

    def __call__(self, formula: sp.Basic, grid: Grid) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = self._value(formula, grid)
        return library(values).asarray(values)

    def walk(self, formula: sp.Basic, grid: Grid) -> Iterator[tuple[sp.Basic, Grid]]:
        """Each part of a formula, innermost first, with the points at which it is read."""
        if self._is_on_listed_edges(formula):
            yield from self.walk(formula.body, self._along_edges(formula, grid)[0])
        elif isinstance(formula, Total):
            yield from self.walk(formula.body, self._inside(formula, grid))
        elif isinstance(formula, sp.Piecewise):
            yield from self._walk_branches(formula, grid)
        else:
            for argument in formula.args:
                yield from self.walk(argument, grid)
        yield formula, grid

    def _walk_branches(self, formula: sp.Piecewise, grid: Grid) -> Iterator[tuple[sp.Basic, Grid]]:
        for value, condition in formula.args:
            yield from self.walk(condition, grid)
            guards = [self(x, grid) for x in sp.And.make_args(condition) if is_fixed(x)]
            yield from self.walk(value, replace(grid, masks=(*grid.masks, *guards)))
            if is_fixed(condition):
                grid = replace(grid, masks=(*grid.masks, ~self(condition, grid)))

    def _value(self, formula: sp.Basic, grid: Grid) -> np.ndarray:
        if isinstance(formula, BooleanAtom):
            return np.asarray(bool(formula))
        if formula.is_Atom:
            return np.asarray(grid.values[formula] if formula.is_Symbol else formula, dtype=float)
        if isinstance(formula, Entry):
            return self._entry(formula, grid)
        if isinstance(formula, Total):
            return self._total(formula, grid)
        if isinstance(formula, sp.Piecewise):
            values, conditions = zip(*(pair.args for pair in formula.args), strict=True)
            tests, choices = self._values(conditions, grid), self._values(values, grid)
            return library(*tests, *choices).select(tests, choices)
        return self._applied(formula, self._values(formula.args, grid))

    def _applied(self, formula: sp.Basic, arguments: list) -> np.ndarray:
        function = getattr(library(*arguments), OPERATIONS[type(formula)].array)
        return reduce(function, arguments) if len(arguments) > 1 else function(arguments[0])

    def _values(self, formulas: tuple[sp.Basic, ...], grid: Grid) -> list[np.ndarray]:
        values = [self._value(formula, grid) for formula in formulas]
        if math.prod(np.broadcast_shapes(*map(np.shape, values))) > 4 * limits.ENTRIES:
            raise ProblemError(f"this takes more than {4 * limits.ENTRIES:,} terms, the limit.")
        return values

    def _entry(self, entry: Entry, grid: Grid) -> np.ndarray:
        if isinstance(entry, Mass):
            return _gather(np.asarray(self.m), [self._value(position(entry, self.families), grid)])
        subscripts = self._values(entry.subscripts, grid)
        if isinstance(entry, Series):
            return self.series[entry.name](subscripts[0])
        if isinstance(entry, Parameter):
            array = self.parameters[entry.name]
            return (_gather if array.ndim == len(subscripts) else self._on_edges)(array, subscripts)
        members, values = self.controls[entry.name]
        return _gather(values, [grid.values.get(TRIAL, np.zeros(())), _rank(members, subscripts)])

    def _on_edges(self, array: np.ndarray, ends: list[np.ndarray]) -> np.ndarray:
        assert self.graph is not None
        edge, is_edge = [_rank(self.graph, ends)], ends[0] != ends[1]
        if self.graph.rows is not None:
            source, target = (_gather(column, edge) for column in self.graph.rows.T)
            is_edge = (source == ends[0]) & (target == ends[1])
        return library(array).where(is_edge, _gather(array, edge), 0.0)

    def _total(self, total: Total, grid: Grid) -> np.ndarray:
        if self._is_on_listed_edges(total):
            inside, owner, shape = self._along_edges(total, replace(grid, masks=()))
            terms = self._value(total.body, inside)
            terms = library(terms).broadcast_to(terms, owner.shape)
            return added_up(owner, terms, math.prod(shape)).reshape(shape)
        inside = self._inside(total, replace(grid, masks=()))
        terms = self._value(total.body, inside)
        shape = np.broadcast_shapes(terms.shape, inside.values[total.index].shape)
        return library(terms).broadcast_to(terms, shape).sum(axis=0)

    def _inside(self, total: Total, grid: Grid) -> Grid:
        leading = (-1,) + (1,) * grid.ndim
        inside = replace(grid, ndim=grid.ndim + 1)
        if isinstance(total, RangeSum):
            return inside.at(total.index, np.array(total.range, dtype=int).reshape(leading))
        assert self.graph is not None
        others = np.arange(self.graph.shape[0] - 1).reshape(leading)
        return inside.at(total.index, others + (others >= grid.values[i]))

    def _is_on_listed_edges(self, formula: sp.Basic) -> bool:
        return isinstance(formula, EdgeSum) and self.graph is not None and not self.graph.complete

    def _along_edges(self, total: Total, grid: Grid) -> tuple[Grid, np.ndarray, tuple[int, ...]]:
        """A point for each edge out of each point of a grid, which that is, and the grid's shape.

        An axis of neighbours would be as long for every state as it is for a hub.
        """
        assert self.graph is not None and self.graph.rows is not None
        read = {k: x for k, x in grid.values.items() if k in {TRIAL, *total.free_symbols}}
        shape = np.broadcast_shapes(*map(np.shape, [*read.values(), *grid.masks]))
        states = np.broadcast_to(grid.values[i], shape).ravel()
        sources, targets = self.graph.rows.T
        first, stop = (sources.searchsorted(states, side) for side in ("left", "right"))
        owner = np.repeat(np.arange(len(states)), stop - first)
        edges = np.arange(len(owner)) + (stop - np.cumsum(stop - first))[owner]

        def spread(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(x, shape).ravel()[owner]

        values = {k: spread(x) for k, x in read.items()} | {total.index: targets[edges]}
        return Grid(values, 1, tuple(map(spread, grid.masks))), owner, shape


def evaluate(
    form: Form,
    formula: sp.Basic,
    members: Members = ONE,
    *,
    t: float | None = None,
    m: np.ndarray | None = None,
    controls: Mapping[str, np.ndarray] | None = None,
) -> np.ndarray:
    """A formula's value at each member, (n,). A control family is given in its members' order."""
    given = {
        c.name: (c.members, np.reshape(controls[c.name], (1, -1)))
        for c in form.controls
        if controls
    }
    return replace(Evaluator.of(form), m=m, controls=given).listed(formula, members, t)


def library(*arrays: Any) -> Any:
    """NumPy, unless one of the arrays is another library's, as a parameter that JAX traces is."""
    others = (x for x in arrays if not isinstance(x, np.ndarray | np.generic))
    return next((x.__array_namespace__() for x in others), np)


def added_up(places: np.ndarray, terms: Any, size: int) -> Any:
    if (xp := library(terms)) is np:
        return np.bincount(places, terms, size).astype(float)
    return xp.zeros(size).at[places].add(terms)


def is_fixed(formula: sp.Basic) -> bool:
    """Whether indices and parameters alone settle it."""
    return not formula.has(t, Mass, Control)


def _gather(array: np.ndarray, subscripts: list[np.ndarray]) -> np.ndarray:
    """Subscripts are clipped: lowering has shown that none out of range is ever used."""
    if not array.size:
        return np.zeros(np.broadcast_shapes(*map(np.shape, subscripts)), array.dtype)
    pairs = zip(subscripts, array.shape, strict=True)
    return array[tuple(np.clip(np.rint(k).astype(int), 0, size - 1) for k, size in pairs)]


def _rank(members: Members, subscripts: list[np.ndarray]) -> np.ndarray:
    """Where a combination of indices stands among the members."""
    flat = np.zeros(())
    for size, subscript in zip(members.shape, subscripts, strict=True):
        flat = flat * size + subscript
    if members.rows is not None:
        return np.searchsorted(np.ravel_multi_index(tuple(members.rows.T), members.shape), flat)
    return flat - subscripts[0] - (subscripts[1] > subscripts[0]) if members.complete else flat

"""The one form that indexed and named problems lower to: families, never expanded over d.

    drift: for each edge family and each of its members, `source * rate` moves to `target`
           (an inflow, whose source is `OUTSIDE`, moves `rate` itself)
    F, G:  for each cost and each of its members, `state * formula`

A plain name is a family with no indices and one member.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import sympy as sp

from mfcp_compiler.problem.nodes import OUTSIDE, Mass, RangeSum, index

Columns = dict[sp.Symbol, np.ndarray]
"""For each index, its value in each of n rows, (n,) int."""


@dataclass(frozen=True, eq=False)
class Members:
    """The values that a family's indices take together."""

    indices: tuple[sp.Symbol, ...] = ()
    shape: tuple[int, ...] = ()
    """Each index lies in range(size)."""
    rows: np.ndarray | None = None
    """The combinations that exist, (n, len(indices)) in lexical order. None: all of them."""
    complete: bool = False
    """All pairs i != j: a complete graph's edges, which are not listed in `rows`."""
    neighbours: bool = False
    """Whether these are a graph's edges (i, j), so that j runs over the neighbours of i."""

    def __len__(self) -> int:
        if self.rows is not None:
            return len(self.rows)
        return math.prod(self.shape) - (self.shape[0] if self.complete else 0)

    def columns(self) -> Columns:
        if self.rows is not None:
            return dict(zip(self.indices, self.rows.T, strict=True))
        grid = np.indices(self.shape).reshape(len(self.shape), math.prod(self.shape))
        kept = grid[:, grid[0] != grid[1]] if self.complete else grid
        return dict(zip(self.indices, kept, strict=True))


@dataclass(frozen=True)
class StateFamily:
    """The states from `offset` on, in C order. An indexed problem has one, named "m"."""

    name: str
    shape: tuple[int, ...]
    offset: int
    indices: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class ControlFamily:
    """The controls `Control.of(name, *members.indices)`, with bounds in parameters and indices."""

    name: str
    members: Members
    lower: sp.Expr
    upper: sp.Expr


@dataclass(frozen=True, eq=False)
class EdgeFamily:
    """One edge for each member. Its ends differ and lie in range. Overlapping families add up."""

    label: str
    members: Members
    source: Mass
    target: Mass
    rate: sp.Expr

    @property
    def mover(self) -> Mass | None:
        """The state whose heads each move at the rate. An inflow has none."""
        return None if self.source == OUTSIDE else self.source


@dataclass(frozen=True, eq=False)
class Cost:
    """A cost per head in `state`, for each member. With no state, it is paid once.

    A cost per jump is paid in the edge's source, and its formula is the edge's rate times
    `per_jump`. Several members may then share a state, and several costs a label.
    """

    label: str
    members: Members
    state: Mass | None
    formula: sp.Expr
    per_jump: sp.Expr | None = None


@dataclass(frozen=True, eq=False)
class Constraint:
    """`left sign bound`, for each member."""

    name: str
    members: Members
    kind: Literal["cap", "resource", "budget", "target"]
    """A cap holds no control, and a resource does. Both hold at every time. A budget is on the
    integral of `left`, and a target holds at T."""
    left: sp.Expr
    sign: Literal["<=", ">=", "=="]
    bound: sp.Expr
    member_names: tuple[str, ...]
    """Each member's label, such as floor[old]."""

    @property
    def excess(self) -> sp.Expr:
        """What must not be positive. For a budget, the rate at which it is spent."""
        difference = self.left if self.kind == "budget" else self.left - self.bound
        return -difference if self.sign == ">=" else difference


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """It holds its end values, and a step series is right-continuous."""

    times: np.ndarray  # (n,), strictly ascending
    values: np.ndarray  # (n,)
    interp: Literal["step", "linear"]
    start_date: str | None = None

    def __call__(self, t: np.ndarray) -> np.ndarray:
        if self.interp == "linear":
            return np.interp(t, self.times, self.values)
        return self.values[np.maximum(np.searchsorted(self.times, t, side="right") - 1, 0)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Form:
    """A problem with every name resolved, every definition substituted and every index checked."""

    states: tuple[str, ...]
    families: tuple[StateFamily, ...]
    controls: tuple[ControlFamily, ...]
    edges: tuple[EdgeFamily, ...]
    running: tuple[Cost, ...]
    terminal: tuple[Cost, ...]
    constraints: tuple[Constraint, ...]
    parameters: Mapping[str, np.ndarray]
    """The finite float64 arrays that the formulas and bounds read.

    A list that is read with two subscripts lies on the edges of `graph`, and is 0 off them.
    """
    series: Mapping[str, TimeSeries]
    horizon: float
    discount: float
    initial: np.ndarray  # (d,)
    domain: sp.Basic | None
    jumps: tuple[float, ...]
    """The times in (0, T), ascending, at which a series or a formula of t jumps or bends."""
    member_names: Mapping[str, tuple[str, ...]]
    """For each index that has them."""
    start_date: str | None
    """At t = 0, in ISO 8601, where the series agree on one. Time is then in days."""
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For each parameter or series that varies, the least and the most of any of its entries."""

    @property
    def dynamics(self) -> list[tuple[sp.Basic, Members]]:
        """The formulas that are read at every time."""
        return [
            *((edge.rate, edge.members) for edge in self.edges),
            *((cost.formula, cost.members) for cost in self.running),
            *((side, x.members) for x in self.constraints for side in (x.left, x.bound)),
        ]

    @property
    def size(self) -> int:
        return len(self.states)

    @property
    def is_open(self) -> bool:
        return is_open(self.edges)

    @property
    def graph(self) -> Members | None:
        """The edges that an `EdgeSum` runs over."""
        return next((edge.members for edge in self.edges if edge.members.neighbours), None)

    def position(self, state: Mass) -> sp.Expr:
        """Where a state stands in m, as a formula in its indices."""
        return position(state, self.families)


def is_open(edges: Iterable[EdgeFamily]) -> bool:
    return any(OUTSIDE in (edge.source, edge.target) for edge in edges)


def population(families: tuple[StateFamily, ...]) -> sp.Expr:
    """The sum of all masses."""
    totals = []
    for family in families:
        indices = [index(k) for k in family.indices or "k" * len(family.shape)]
        totals.append(Mass.of(family.name, *indices))
        for k, size in zip(indices, family.shape, strict=True):
            totals[-1] = RangeSum(totals[-1], k, 0, size)
    return sp.Add(*totals)


def position(state: Mass, families: tuple[StateFamily, ...]) -> sp.Expr:
    """The outside comes after the last state."""
    if state == OUTSIDE:
        return sp.Integer(families[-1].offset + math.prod(families[-1].shape))
    if state.name == "m":
        return state.subscripts[0]
    family = next(family for family in families if family.name == state.name)
    within = sp.S.Zero
    for size, subscript in zip(family.shape, state.subscripts, strict=True):
        within = within * size + subscript
    return family.offset + within

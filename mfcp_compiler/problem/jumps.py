"""The times at which a problem's data jump or bend, so that no integrator steps across one.

Each is a change in the level of a switch: the truth of a condition, the sign under `Abs`, and so
on. Formulas are read from the inside out, so what a switch reads is smooth between the times known
by then. With its extrema among the probes too, no two changes hide between neighbouring probes.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import limits
from mfcp_compiler.problem.evaluate import Evaluator, Grid
from mfcp_compiler.problem.form import Members, TimeSeries
from mfcp_compiler.problem.nodes import Control, Mass, Series, free_indices, t
from mfcp_compiler.problem.operations import of_kind

_CELLS = 4096
_BLOCK = 2**20
"""Values computed at once."""
_NARROW = 1 / 128
"""The share of T within which a smooth formula must change severalfold to count as a bend."""
_STEEP = 8
"""A lower power makes no pulse."""
_MEMBERS = 1024
"""Such a change is sought for at most this many members of a family."""
_APART = 1e-12
"""The share of T within which two times are one."""

Reader = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(times, members' rows) -> values. Times are (k, 1) for all rows, or (n,) for one row each."""


def jump_times(
    evaluator: Evaluator, formulas: Iterable[tuple[sp.Basic, Members]], horizon: float
) -> tuple[float, ...]:
    """Each is the first float of its span, so all data are right-continuous at these times."""
    search = _Search(evaluator, horizon)
    for formula, members in formulas:
        if formula.has(t):
            search.read(formula, members)
    times = search.found[np.abs(search.found / horizon - 0.5) < 0.5 - _APART]
    return tuple(times[np.diff(times, append=np.inf) > _APART * horizon].tolist())


@dataclass
class _Search:
    evaluator: Evaluator
    horizon: float
    found: np.ndarray = field(default_factory=lambda: np.zeros(0))
    probes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Times that are no jumps, but at which a switch must be read."""

    def read(self, formula: sp.Basic, members: Members) -> None:
        parts = [x for x in self.evaluator.walk(formula, Grid.of(members)) if x[0].has(t)]
        switches = [switch for part, _ in parts for switch in _switches(part)]
        for part, grid in parts:
            if isinstance(part, Series):
                self._note(part, _knots(self.evaluator.series[part.name], self.horizon))
            for level, argument in _switches(part):
                self._note(part, *self._changes(level, argument, grid))
            if not _of_time(part):
                continue
            if isinstance(part, of_kind("periodic")) and any(x.has(part) for _, x in switches):
                turns = self._changes(_floor(part.args[0] * 4 / sp.pi), part.args[0], grid)
                self.probes = np.hstack([self.probes, *turns])
            if (exponent := _exponent(part)) is not None:
                level = _floor(sp.Min(sp.Max(exponent / 3, -8, evaluate=False), 8, evaluate=False))
                argument = exponent if part.args[-1].has(t) else part.args[0]
                steps = self._changes(level, argument, grid, _MEMBERS)
                self._note(part, _crowded(np.unique(np.hstack(steps)), _NARROW * self.horizon))

    def _note(self, part: sp.Basic, *times: np.ndarray) -> None:
        self.found = np.unique(np.hstack([self.found, *times]))
        _require_few(part, len(self.found))

    def _changes(
        self, level: sp.Basic, argument: sp.Expr, grid: Grid, most: int | None = None
    ) -> list[np.ndarray]:
        indices = sorted(free_indices(level), key=str)
        columns = [x.ravel() for x in np.broadcast_arrays(0, *(grid.values[k] for k in indices))]
        rows = np.unique(np.stack(columns, axis=1), axis=0)[:, 1:]
        rows = rows[:: -(-len(rows) // most) or 1] if most else rows

        def reader(formula: sp.Basic) -> Reader:
            def read(times: np.ndarray, rows: np.ndarray) -> np.ndarray:
                at = Grid({t: times, **dict(zip(indices, rows.T, strict=True))}, ndim=2)
                values = np.nan_to_num(self.evaluator(formula, at).astype(float))
                return (values + 0 * times + np.zeros(len(rows))).reshape(len(times), -1)

            return read

        cells = int(np.clip(16 * _BLOCK // max(len(rows), 1), 16, _CELLS))
        sides = (self.found + side * _APART / 10 * self.horizon for side in (-1, 0, 1))
        mesh = np.hstack([np.linspace(0, self.horizon, cells + 1), *sides, self.probes])
        mesh, changes = np.unique(mesh.clip(0, self.horizon)), [np.zeros(0)]
        for block in _blocks(rows, len(mesh)):
            extrema = _extrema(reader(argument), mesh, block)
            self.probes, finer = np.union1d(self.probes, extrema), np.union1d(mesh, extrema)
            changes += [
                _bisected(level, reader(level), finer, x) for x in _blocks(block, len(finer))
            ]
        return changes


def _of_time(part: sp.Basic) -> bool:
    return part.has(t) and not part.has(Mass, Control)


def _floor(x: sp.Expr) -> sp.Expr:
    return sp.floor(x, evaluate=False)


def _switches(part: sp.Basic) -> list[tuple[sp.Basic, sp.Expr]]:
    """Levels that are constant while `part` is smooth, each with the formula that it reads."""
    if isinstance(part, sp.Max | sp.Min):
        rivals = [x for x in part.args if not x.has(Mass, Control)]
        gaps = [a - b for a, b in combinations(rivals, 2) if (a - b).has(t)]
        return [(sp.Ge(gap, 0, evaluate=False), gap) for gap in gaps]
    if not _of_time(part):
        return []
    if part.is_Relational:
        return [(part, part.lhs - part.rhs)]
    if isinstance(part, sp.Abs):
        return [(sp.Ge(part.args[0], 0, evaluate=False), part.args[0])]
    if isinstance(part, sp.floor | sp.Mod):
        ratio = part.args[0] / (part.args[1] if isinstance(part, sp.Mod) else 1)
        return [(_floor(ratio), ratio)]
    return []


def _exponent(part: sp.Basic) -> sp.Expr | None:
    """Of a smooth function that may hold a pulse or a step: it changes severalfold with this."""
    if isinstance(part, sp.exp | sp.tanh | sp.cosh):
        return part.args[0] + 1.5
    if not part.is_Pow or (part.exp.is_Number and 0 < part.exp <= _STEEP):
        return None
    power = part.exp
    if not power.has(t):
        power = sp.Piecewise((0, (power > 0) & (power <= _STEEP)), (power, True))
    return power * sp.log(sp.Abs(part.base, evaluate=False), evaluate=False)


def _knots(series: TimeSeries, horizon: float) -> np.ndarray:
    times, values = series.times, series.values
    if series.interp == "step":
        knots = times[1:][np.diff(values) != 0]
    else:
        slopes = np.pad(np.diff(values) / np.diff(times), 1)
        knots = times[~np.isclose(slopes[1:], slopes[:-1], rtol=1e-12, atol=0)]
    return knots[(knots > 0) & (knots < horizon)]


def _crowded(times: np.ndarray, distance: float) -> np.ndarray:
    gaps = np.diff(times, prepend=-np.inf, append=np.inf)
    return times[np.minimum(gaps[1:], gaps[:-1]) < distance]


def _blocks(rows: np.ndarray, times: int) -> Iterator[np.ndarray]:
    size = max(1, _BLOCK // times)
    return (rows[k : k + size] for k in range(0, len(rows), size))


def _extrema(read: Reader, mesh: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Wherever the values on the mesh turn, by ternary search. The two end cells count too."""
    with np.errstate(over="ignore"):
        rises = np.sign(np.diff(read(mesh[:, None], rows), axis=0))
    rises = np.vstack([-rises[:1], rises, -rises[-1:]])
    node, member = np.nonzero((rises[:-1] != 0) & (rises[1:] != rises[:-1]))
    low, high = (mesh.take(node + k, mode="clip") for k in (-1, 1))
    sign, rows = rises[node, member][:, None], rows[member]
    for _ in range(60 * bool(len(node))):
        one, two = (2 * low + high) / 3, (low + 2 * high) / 3
        first = np.ravel(sign * read(one, rows) >= sign * read(two, rows))
        low, high = np.where(first, low, one), np.where(first, two, high)
    middle = (low + high) / 2
    return np.unique(middle[np.abs(middle / mesh[-1] - 0.5) < 0.5 - 1e3 * _APART])


def _bisected(part: sp.Basic, read: Reader, mesh: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The first float of each new level. Each half of a cell is kept if its ends differ."""
    levels = read(mesh[:, None], rows)
    cell, member = np.nonzero(levels[1:] != levels[:-1])
    ends = [mesh[cell], levels[cell, member], mesh[cell + 1], levels[cell + 1, member]]
    for _ in range(64 * bool(len(cell))):
        middle = (ends[0] + ends[2]) / 2
        here = [middle, read(middle, rows[member]).ravel()]
        halves = np.hstack([[*ends[:2], *here], [*here, *ends[2:]]])
        differ = halves[1] != halves[3]
        ends, member = list(halves[:, differ]), np.tile(member, 2)[differ]
        _require_few(part, len(member) // len(rows))
    return ends[2]


def _require_few(part: sp.Basic, count: int) -> None:
    if count > limits.JUMPS:
        raise ProblemError(
            f"with {part}, the data jump or bend at more than {limits.JUMPS:,} times, the limit."
        )

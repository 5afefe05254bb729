"""Local optima on ever finer meshes, until one of them is best and its cost has settled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mfcp_compiler.model import Model
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.continuation import touches_a_kink
from mfcp_compiler.planning.descent import Descent, Iterate, fitted, on_mesh
from mfcp_compiler.planning.runge_kutta import TRACE
from mfcp_compiler.planning.transcription import COARSEST, FINEST, Transcription

_APART = 0.05
"""The distance at which two flows are distinct."""


@dataclass(frozen=True, eq=False)
class Level:
    """One local optimum on one mesh."""

    problem: Transcription
    controls: np.ndarray
    laws: np.ndarray  # at the nodes
    costates: np.ndarray  # at the nodes, discounted to the start
    terms: np.ndarray
    loss: np.ndarray
    cost: float
    size: float
    limit: float
    """The cost, extrapolated to a mesh without end."""
    error: float
    drop: float = np.nan
    """What the last bisection saved."""
    coarser: Level | None = None
    """The level that was bisected."""

    def settled(self, tolerance: float) -> bool:
        return bool(self.error <= tolerance * self.size)


def _level(descent: Descent) -> Level:
    return level_of(descent.best, descent.slack)


def level_of(point: Iterate, error: float) -> Level:
    problem, (cost, size, laws, _, terms) = point.problem, point.sweep
    laws = np.where(laws > TRACE**0.8, laws, 0)[problem.first_steps]
    flow = point.controls, laws, point.node_costates, terms
    return Level(problem, *flow, point.loss, cost, size, cost, error)


@dataclass(frozen=True)
class Refinement:
    method: Callable[..., Descent]
    tolerance: float
    iterations: int
    """On each mesh."""

    def local_optima(self, points: list[Iterate]) -> list[Level]:
        """A descent is given up once it has all but joined an optimum that is known."""
        found: list[Level] = []
        for point in points:
            joins = partial(_joins, found, point.sweep.cost)
            descent = self.method(point, 1e-5, min(self.iterations, 100), until=joins)
            found += [] if joins(descent.best) else [_level(descent)]
        return found

    def best(self, found: list[Level], cells: int, meshes: int) -> Level:
        rivals = [self._placed(level, cells) for level in _contenders(list(map(_coarse, found)))]
        for _ in range(meshes - 1):
            rivals = _contenders(rivals)
            if all(level.settled(self.tolerance) for level in rivals):
                break
            rivals = [self._refined(level) for level in rivals]
        return min(rivals, key=lambda level: level.limit)

    def other_costs(self, found: list[Level], best: Level, cells: int) -> list[float]:
        """Of the optima that stay apart from the best on finer meshes, in flow and in cost.

        A descent that ends on a kink may only have stalled.
        """

        def is_new(level: Level) -> bool:
            return all(
                abs(level.limit - x.limit) > 1e-3 * best.size + level.error + x.error
                and _distance(level, x) > _APART
                for x in kept
            )

        kept = [best]
        for level in sorted(found, key=lambda level: level.limit):
            if is_new(level) and _coarse(level).error < abs(level.limit - best.limit):
                finer = self._refined(self._placed(level, cells))
                point = fitted(finer.problem, finer.controls)
                kept += [finer] * bool(is_new(finer) and point and not touches_a_kink(point))
        return sorted(float(level.limit) for level in kept[1:])

    def tracked(self, known: Level, model: Model, m: np.ndarray) -> Level | None:
        """On the last three meshes of a problem that is all but the same, if it has so many."""
        if not (known.coarser and known.coarser.coarser):
            return None
        found, shift = None, 0 * known.coarser.coarser.controls
        for old in (known.coarser.coarser, known.coarser, known):
            controls = model.control_set.project(old.controls + shift)
            if not (point := fitted(replace(old.problem, model=model, m=m), controls)):
                return None
            new = _level(self.method(point, self.tolerance / 50, self.iterations))
            found = _extrapolated(found, new) if found else _coarse(new)
            nodes = old.problem.nodes
            shift = mesh.transferred(nodes, new.controls - old.controls, mesh.bisected(nodes))
        return found

    def _placed(self, level: Level, cells: int) -> Level:
        """With the nodes moved, twice, to where the control changes."""
        for _ in range(2):
            nodes = mesh.equalised(level.problem.model, level.problem.nodes, level.loss, cells)
            level = self._moved(level, nodes, COARSEST) or level
        return _coarse(level)

    def _refined(self, old: Level) -> Level:
        """Twice the cells: by bisection, which allows extrapolation, unless they are ill placed."""
        model, nodes = old.problem.model, old.problem.nodes
        even = mesh.unevenness(old.loss) < 3
        cells = 2 * len(old.loss)
        nodes = mesh.bisected(nodes) if even else mesh.equalised(model, nodes, old.loss, cells)
        new = self._moved(old, nodes, max(old.problem.step_tolerance / 2, FINEST))
        if new is None:
            return old
        if even:
            return _extrapolated(old, new)
        return replace(new, error=abs(new.cost - old.limit) + 2 * new.error)

    def _moved(self, level: Level, nodes: np.ndarray, step_tolerance: float) -> Level | None:
        old = level.problem
        controls = mesh.transferred(old.nodes, level.controls, nodes)
        point = on_mesh(old.model, old.m, nodes, controls, step_tolerance)
        return _level(self.method(point, self.tolerance / 50, self.iterations)) if point else None


def _extrapolated(old: Level, new: Level) -> Level:
    """After a bisection."""
    drop = old.cost - new.cost
    limit = new.cost - drop / 3
    second_order = 3.5 * drop < old.drop < 4.5 * drop  # the limits then converge faster still
    change = abs(limit - old.limit) / (4 if second_order else 1)
    if np.isnan(old.drop):  # two meshes may agree by chance
        change = max(change, new.loss.sum())
    return replace(new, limit=limit, error=change + 2 * new.error, drop=drop, coarser=old)


def _joins(known: list[Level], first: float, point: Iterate) -> bool:
    """Whether a descent from the cost `first` has come near one of them, in flow and from above."""
    return any(
        -1e-3 * (near := 2e-3 * x.size + x.loss.sum()) <= point.sweep.cost - x.cost
        and point.sweep.cost - x.cost <= min(near, (first - x.cost) / 20)
        and _distance(level_of(point, 0), x) < _APART / 2
        for x in known
    )


def _coarse(level: Level) -> Level:
    """With an error to suit a mesh that has not been compared with a finer one."""
    return replace(level, error=level.error + 3 * level.loss.sum() + 1e-2 * level.size)


def _contenders(rivals: list[Level]) -> list[Level]:
    """Those that may yet prove best, one for each distinct flow."""
    ranked = sorted(rivals, key=lambda level: level.limit + level.error)
    kept = ranked[:1]
    for level in ranked[1:]:
        hopeful = level.limit - level.error < kept[0].limit + kept[0].error
        if hopeful and all(_distance(level, other) > _APART for other in kept):
            kept.append(level)
    return kept[:3]


def _distance(one: Level, other: Level) -> float:
    """The mean distance between two flows' laws, relative to how far they travel."""
    place = np.interp(one.problem.nodes, other.problem.nodes, np.arange(len(other.laws)))
    left = np.minimum(place.astype(int), len(other.laws) - 2)
    laws = other.laws[left] + (place - left)[:, None] * np.diff(other.laws, axis=0)[left]
    travelled = np.abs(one.laws - one.laws[0]).sum() + np.abs(laws - laws[0]).sum()
    return float(np.abs(one.laws - laws).sum() / (travelled + 1e-9))

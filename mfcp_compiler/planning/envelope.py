"""The slopes of a plan's cost in all that the problem is made of, by the envelope theorem.

At an optimum they are those of the Lagrangian with the controls and the multipliers held fixed.
One sweep of the costates gives them all.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model import Model
from mfcp_compiler.planning import adaptation, mesh
from mfcp_compiler.planning.adaptation import Optimum
from mfcp_compiler.planning.descent import Iterate, descend, fitted
from mfcp_compiler.planning.interior_point import Gaps
from mfcp_compiler.planning.refinement import Level
from mfcp_compiler.planning.runge_kutta import MOST_STEPS
from mfcp_compiler.planning.shooting import Shared, Shooting, free_controls, step_from
from mfcp_compiler.planning.windows import in_windows, loop

_TIGHT = 1e-10
"""A slope errs like the root of what a search leaves to gain."""
_ITERATIONS = 400


class Slopes(NamedTuple):
    parameters: dict[str, Any]
    discount: Any
    horizon: Any
    lower: Any
    upper: Any
    start: Any
    """In the law, and then in what each budget has spent."""
    bounds: Any
    """Of the constraints."""


def slopes_on_meshes(best: Level | Optimum, varying: Model) -> Iterator[Slopes]:
    """On meshes that each halve the cells of the last. `varying` names the `parameters` wanted."""
    if isinstance(best, Level):
        return (_of_descent(point, varying) for point in _descents(best))
    return (_of_optimum(optimum, varying) for optimum in _optima(best))


def slopes_of_a_step(model: Model, varying: Model) -> Slopes:
    """They mean nothing, but take the programs that real ones do."""
    problem = Shooting(model, np.array([0, 1e-9 * model.end]))
    states, controls = np.append(model.initial, 0 * model.allowances), model.control_set.sample(0.5)
    none = np.zeros((1, len(problem.constraint_of)))
    return _slopes(problem, varying, states[None], controls[None], np.zeros(1, int), none)


def _descents(level: Level) -> Iterator[Iterate]:
    known = [level.coarser, level] if level.coarser else [level]
    problem, controls = known[0].problem, known[0].controls
    while point := fitted(problem, controls):
        yield (point := descend(point, _TIGHT, _ITERATIONS).best)
        old, nodes = point.problem, mesh.bisected(point.problem.nodes)
        controls = mesh.transferred(old.nodes, point.controls, nodes)
        if known := known[1:]:
            controls = known[0].controls
        problem = replace(old, nodes=nodes, substeps=old.substeps.repeat(2))
        if problem.substeps.sum() > MOST_STEPS or controls.size > 2**24:
            return


def _optima(best: Optimum) -> Iterator[Optimum]:
    """A slope errs like the length of a cell in which a control switches, so those shrink most."""
    pieces, first = np.ones(len(best.point), int), best.solved.gap
    while pieces.sum() <= adaptation.most_steps(best.point.shape[1]):
        gaps = Gaps(first, _TIGHT * best.size / 3)
        best = adaptation.refined(best, pieces, gaps)
        if pieces.max() > 1 and not best.solved.converged:
            return
        yield best
        switches = np.convolve(best.switching > best.switching.max() / 30, np.ones(3), "same")
        pieces, first = np.where(switches, 8, 2), max(best.losses.sum(), 10 * gaps.last)


def _of_descent(point: Iterate, varying: Model) -> Slopes:
    steps = point.problem.substeps
    problem = Shooting(point.problem.model, point.problem.times)
    cells = np.repeat(np.arange(len(steps)), steps)
    none = np.zeros((len(cells), 0))
    return _slopes(problem, varying, point.sweep.laws[:-1], point.controls, cells, none)


def _of_optimum(best: Optimum, varying: Model) -> Slopes:
    problem, model = best.problem, best.problem.model
    states, free = np.split(best.point, [best.barrier.n], axis=1)
    controls = np.tile(model.lower.ravel().astype(float), (len(free), 1))
    controls[:, free_controls(model)] = free
    controls = controls.reshape(len(free), *model.lower.shape)
    multipliers = best.multipliers * best.barrier.units.cost
    return _slopes(problem, varying, states, controls, problem.deciders, multipliers)


def _slopes(
    problem: Shooting,
    varying: Model,
    states: np.ndarray,
    controls: np.ndarray,
    cells: np.ndarray,
    multipliers: np.ndarray,
) -> Slopes:
    """Each step holds the controls of its cell."""
    model, gradient, ends = problem.model, np.zeros_like(controls), np.zeros((len(cells), 2))
    carry: Any = np.zeros(states.shape[1]), jax.tree.map(np.zeros_like, jax.tree.leaves(varying))
    kernel, window = partial(_retreat, varying, problem.shared), 2**16 // model.entries
    window = int(np.clip(window, 1, 256))
    for last in range(len(cells), 0, -64 * window):  # in parts, since each step has all of u
        at = np.arange(max(last - 64 * window, 0), last)[::-1]
        columns = problem.times[at], states[at], controls[cells[at]], multipliers[at]
        carry, (ends[at], of_steps) = in_windows(kernel, window, carry, columns)
        np.add.at(gradient, cells[at], of_steps)
    numbers = jax.tree.unflatten(jax.tree.structure(varying), jax.device_get(carry[1]))
    prices = np.bincount(problem.constraint_of, multipliers.sum(axis=0), len(model.constraints))
    return Slopes(
        dict(numbers.parameters),
        numbers.discount,
        0.0 if model.is_endless else np.vdot(ends, _stretch(problem)),
        *_in_bounds(model, controls, gradient),
        np.asarray(carry[0]),
        -prices * problem.shared.scales,
    )


def _stretch(problem: Shooting) -> np.ndarray:
    """How far each step's ends move with T. The data's jumps and the decisions stay in place."""
    decisions = () if problem.decisions is None else problem.decisions
    fixed = max([problem.nodes[0], *problem.model.jumps, *decisions])
    return np.maximum(problem.times[:, :2] - fixed, 0) / (problem.nodes[-1] - fixed)


def _in_bounds(model: Model, u: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A control that presses against a bound moves with it."""
    reach = model.control_set.width[None] / 20
    low = (u <= model.lower[None] + reach) * (gradient > 0)
    high = (u >= model.upper[None] - reach) * (gradient < 0)
    return (low * gradient).sum(axis=0), (high * gradient).sum(axis=0)


@jax.jit
def _retreat(model: Model, shared: Shared, used: Array, carry: tuple, columns: tuple) -> tuple:
    def step(carry: tuple, row: tuple) -> tuple:
        (after, totals), (times, x, u, multipliers) = carry, row

        def lagrangian(model: Model, times: Array, x: Array, u: Array) -> Array:
            found = step_from(model, shared, times, x, u)
            return found.state @ after + found.terms.sum() + found.rows @ multipliers

        numbers, ends, *others = jax.grad(lagrangian, range(4))(model, times, x, u)
        before, slope = (jnp.where(jnp.isfinite(y), y, 0) for y in others)
        totals = list(map(jnp.add, totals, jax.tree.leaves(numbers), strict=False))
        return (before, totals), (ends[:2], slope)

    return loop(step, used, carry, columns)

"""The controls that a search for the optimal flow begins with."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow
from mfcp_compiler.model import Model
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.continuation import cost_of
from mfcp_compiler.planning.descent import Iterate, on_mesh
from mfcp_compiler.planning.result import Guess
from mfcp_compiler.planning.transcription import COARSEST

_FEW = 4
"""Controls, or families of them, whose every corner is tried."""
_MOST_CONSTANTS = 32
_MOST_STEPS, _MOST_WORK = 2e4, 1e5
"""For the flow of one bold guess: its steps, and those times the size of the model."""


def replayed(
    model: Model, t: float, m: np.ndarray, flow: Guess, cells: int, step_tolerance: float
) -> Iterate | None:
    """The controls along a flow, averaged over the cells of a mesh that suits them."""

    sampled = partial(averaged, model, m, flow, step_tolerance)
    steps = np.linspace(0, len(flow.times) - 1, cells // 2 + 1)
    nodes = np.interp(steps, np.arange(len(flow.times)), flow.times).clip(t, model.end)
    point = sampled(np.union1d(nodes, mesh.graded(model, t, cells // 2)))
    return point and sampled(mesh.equalised(model, point.problem.nodes, point.loss, cells))


def averaged(
    model: Model, m: np.ndarray, flow: Guess, step_tolerance: float, nodes: np.ndarray
) -> Iterate | None:
    gauss = np.diff(nodes) / np.sqrt(12)
    times = np.hstack([mesh.middles(nodes) + side * gauss for side in (-1, 1)])
    early, late = np.split(flow.controls_at(times), 2)
    return on_mesh(model, m, nodes, (early + late) / 2, step_tolerance)


def first_guesses(
    model: Model, t: float, m: np.ndarray, count: int, cells: int
) -> list[Iterate | None]:
    """Doing nothing, opposite pairs of random controls, which break any symmetry, and bold ones.

    Of the bold ones, the cheapest few are kept, and full effort if there is room.
    """
    nodes = mesh.graded(model, t, cells)
    idle = model.control_set.project(np.nan_to_num(_idle(model, t, m)))
    rng = np.random.default_rng(0)
    guesses = [np.broadcast_to(idle, (len(nodes) - 1, *idle.shape))]
    for k in range(count - 1):
        if k % 2 == 0:
            pieces = 1 + k // 2
            shares = rng.random((pieces, *idle.shape))
        shares = 1 - shares
        targets = np.array(
            [_slowed(model, t, m, idle, model.control_set.sample(s**2)) for s in shares]
        )
        guesses.append(targets[np.arange(len(nodes) - 1) * pieces // (len(nodes) - 1)])
    points = [on_mesh(model, m, nodes, guess, COARSEST) for guess in guesses]
    if count == 1 or not idle.size:
        return points
    bold = [on_mesh(model, m, nodes, x, COARSEST) for x in _bold(model, m, nodes, idle)]
    full = [bold.pop(0)] if count >= 4 else []
    ranked = sorted(filter(None, bold), key=cost_of)
    return [*points, *full, *ranked[: 1 + count // 8]]


def inner_controls(model: Model, t: float, m: np.ndarray, count: int) -> list[np.ndarray]:
    """Controls inside the box: its middle, near doing nothing, near full effort, and at random."""
    idle = model.control_set.project(np.nan_to_num(_idle(model, t, m)))
    low, middle, high = (model.control_set.sample(share) for share in (0, 0.5, 1))
    full, rng = np.where(high - idle >= idle - low, high, low), np.random.default_rng(0)
    others = (model.control_set.sample(rng.uniform(0.05, 0.95, idle.shape)) for _ in range(count))
    targets = [middle, 0.9 * idle + 0.1 * middle, 0.9 * full + 0.1 * middle, *others]
    return [_sparing(model, t, m, idle, _slowed(model, t, m, idle, u, 16)) for u in targets[:count]]


def _sparing(model: Model, t: float, m: np.ndarray, idle: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Drawn towards `idle`, which keeps the shared resources, until it nearly does so too."""
    rows = model.constraints.rows("resource")
    for _ in range(20 * bool(len(rows))):
        excess = model.constraints.excess(*map(np.asarray, _sides(model, t, m, u)))
        if (excess / model.constraint_sizes)[rows].max() < 0.1:
            break
        u = (u + idle) / 2
    return u


def no_finite_cost(model: Model, t: float, m: np.ndarray) -> ProblemError:
    cause = (
        "A cost or a rate is not finite along the flow, or the rates are too fast for the horizon"
    )
    if model.is_open and "blows up" in (reason := follow(model, model.idle, t, m).reason):
        cause = f"With nothing done, {reason}"
    return ProblemError(f"no control that was tried has a finite cost from t = {t:g}. {cause}.")


def _bold(model: Model, m: np.ndarray, nodes: np.ndarray, idle: np.ndarray) -> Iterator[np.ndarray]:
    """Full effort first. Then each family of controls at its bounds, and early or late effort."""
    t, middles = nodes[0], mesh.middles(nodes).reshape(-1, *[1] * idle.ndim)
    low, high = (model.control_set.sample(share) for share in (0, 1))
    full = np.where(high - idle >= idle - low, high, low)
    families = _families(model)
    constants = [full, *(np.where(own, end, idle) for own in families for end in (low, high))]
    if len(families) <= _FEW:
        corners = product(*([own, own & False] for own in families))
        constants += [np.where(np.any(corner, axis=0), high, low) for corner in corners]
    distinct = {u.tobytes(): u for u in constants if not np.array_equal(u, idle)}
    for k, u in enumerate(list(distinct.values())[:_MOST_CONSTANTS] or [idle]):
        steps = _fastest(model, t, m, u) * (model.end - t)
        affordable = steps <= min(_MOST_STEPS, _MOST_WORK / model.entries)
        u = u if affordable else _slowed(model, t, m, idle, u)
        yield np.broadcast_to(u, (len(middles), *u.shape))
        for share in (1 / 3, 2 / 3) if k == 0 and affordable else ():
            early = middles < t + share * (model.end - t)
            yield from (np.where(early, u, idle), np.where(early, idle, u))


def _families(model: Model) -> list[np.ndarray]:
    """A mask like u for each family of controls or, if they are few, for each control."""
    places = np.arange(model.lower.size).reshape(model.lower.shape)
    free = places[model.lower < model.upper]
    parts = free if 0 < len(free) <= _FEW else model.name_controls(jnp.asarray(places)).values()
    return [np.isin(places, part) for part in parts]


def _slowed(
    model: Model, t: float, m: np.ndarray, idle: np.ndarray, u: np.ndarray, jumps: float = 3
) -> np.ndarray:
    """Drawn towards `idle` until its rates suit the horizon, however wide the bounds are."""
    allowed = 2 * _fastest(model, t, m, idle) + jumps / (model.end - t)
    for _ in range(60):
        if _fastest(model, t, m, u) <= allowed:
            break
        u = (u + idle) / 2
    return u


_sides = jax.jit(Model.sides)


@jax.jit
def _idle(model: Model, t: Array, m: Array) -> Array:
    return model.idle(t, m)


@jax.jit
def _fastest(model: Model, t: Array, m: Array, u: Array) -> Array:
    return model.graph.outgoing(model.field(t, m, u).rates).max()

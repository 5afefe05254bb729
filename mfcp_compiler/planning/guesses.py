"""The controls that a search for the optimal flow begins with."""

from functools import partial

import jax
import numpy as np
from jax import Array

from mfcp_compiler.flow.follow import Flow
from mfcp_compiler.model import Model
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.descent import Iterate, on_mesh
from mfcp_compiler.planning.transcription import COARSEST


def replayed(model: Model, flow: Flow, cells: int, step_tolerance: float) -> Iterate | None:
    """The controls along a flow, averaged over the cells of a mesh that suits them."""

    def sampled(nodes: np.ndarray) -> Iterate | None:
        gauss = np.diff(nodes) / np.sqrt(12)
        early, late = (flow.controls_at(mesh.middles(nodes) + side * gauss) for side in (-1, 1))
        return on_mesh(model, flow.laws[0], nodes, (early + late) / 2, step_tolerance)

    steps = np.linspace(0, len(flow.times) - 1, cells // 2 + 1)
    nodes = np.interp(steps, np.arange(len(flow.times)), flow.times)
    point = sampled(np.union1d(nodes, mesh.graded(model, flow.times[0], cells // 2)))
    return point and sampled(mesh.equalised(model, point.problem.nodes, point.loss, cells))


def first_guesses(
    model: Model, t: float, m: np.ndarray, count: int, cells: int
) -> list[Iterate | None]:
    """Doing nothing, and then opposite pairs of random controls, which break any symmetry."""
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
    return [on_mesh(model, m, nodes, guess, COARSEST) for guess in guesses]


def _slowed(model: Model, t: float, m: np.ndarray, idle: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Drawn towards `idle` until its rates suit the horizon, however wide the bounds are."""
    allowed = 2 * _fastest(model, t, m, idle) + 3 / (model.horizon - t)
    for _ in range(60):
        if _fastest(model, t, m, u) <= allowed:
            break
        u = (u + idle) / 2
    return u


@partial(jax.jit, static_argnums=0)
def _idle(model: Model, t: Array, m: Array) -> Array:
    return model.idle(t, m)


@partial(jax.jit, static_argnums=0)
def _fastest(model: Model, t: Array, m: Array, u: Array) -> Array:
    return model.graph.outgoing(model.field(t, m, u).rates).max()

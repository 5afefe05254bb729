"""How well a flow keeps the constraints."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import scipy
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.flow.follow import Flow
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches


def sides_along(model: Model, flow: Flow, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each constraint's left side and bound at these times, (k, n). A budget has what is spent."""
    size = int(np.clip(2**16 // model.entries, 1, 128))
    sides = in_batches(partial(_sides, model, flow.policy), size, times, flow.points_at(times))
    return with_spending(model, times, sides, flow.left_at(times))


def held_sides(
    model: Model, times: np.ndarray, laws: np.ndarray, controls: np.ndarray, left: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The same for a plan, whose last control is held to the end."""
    held = controls.take(range(len(times)), axis=0, mode="clip")
    sides = jax.tree.map(np.array, jax.jit(jax.vmap(model.sides))(times, laws, held))
    return with_spending(model, times, sides, left)


def with_spending(
    model: Model, times: np.ndarray, sides: tuple[np.ndarray, np.ndarray], left: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    rows = model.constraints.rows("budget")
    if left is None:
        sides[0][:, rows] = scipy.integrate.cumulative_trapezoid(
            sides[0][:, rows], times, axis=0, initial=0
        )
    else:
        sides[0][:, rows] = model.allowances[None] - left
    return sides


def measured(model: Model, flow: Flow) -> Flow:
    """With the violation of each constraint."""
    if not len(model.constraints):
        return flow
    times = flow.times
    if flow.left is None and len(model.allowances):  # its spending is a quadrature
        times = np.interp(np.arange(16 * len(times) - 15) / 16, np.arange(len(times)), times)
    violations = model.violations(*sides_along(model, flow, times))
    return replace(flow, constraints=model.constraints.summary(violations))


def worst_violation(constraints: dict[str, dict]) -> tuple[str, float]:
    found = {name: x["violation"] for name, x in constraints.items()}
    return max(found.items(), key=lambda x: np.nan_to_num(x[1], nan=np.inf), default=("", 0.0))


@jax.jit
def _sides(model: Model, policy: Partial, t: Array, points: Array) -> tuple[Array, Array]:
    def one(t: Array, point: Array) -> tuple[Array, Array]:
        return model.sides(t, point[: model.size], policy(t, point))

    return jax.vmap(one)(t, points)

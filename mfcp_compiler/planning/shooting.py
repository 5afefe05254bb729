"""Multiple shooting: one Runge-Kutta step for each cell, with its constraints and derivatives.

The state is the law and then what each budget has spent. A constraint that holds at all times gives
four rows for a step: the Bernstein coefficients of its cubic, which bound it on the whole step.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model import Model
from mfcp_compiler.planning import runge_kutta
from mfcp_compiler.planning.runge_kutta import TRACE
from mfcp_compiler.planning.transcription import COARSEST, discounted_spans
from mfcp_compiler.planning.windows import in_windows, loop

BERNSTEIN = np.array([[6, 0, 0, 0], [-5, 18, -9, 2], [2, -9, 18, -5], [0, 0, 0, 6]]) / 6
"""From a cubic's values at the ends and the thirds of a step."""


class Step(NamedTuple):
    """What the steps give, with one row for each."""

    state: Any
    terms: Any
    rows: Any
    """Each constraint's excess, as a share of its size."""
    sides: Any = None  # (4, 2, constraints), at the ends and the thirds
    error_ratio: Any = None


class Shared(NamedTuple):
    start: Any
    blur: Any
    averaged: Any
    scales: Any


@dataclass(frozen=True, eq=False)
class Shooting:
    """The problem on one mesh. A point is (steps, width): each step's state, and free controls."""

    model: Model
    nodes: np.ndarray
    decisions: np.ndarray | None = None
    """The times at which a control may change. By default, at every node."""
    averaged: bool = False
    """Whether a resource is kept only on average over each step, which is right to second order."""
    blur: float | None = None
    offsets: Step | None = None
    """What shorter steps would add, near the point at hand."""

    @cached_property
    def held(self) -> np.ndarray:
        """Whether each step keeps the control of the step before."""
        starts = self.nodes[:-1]
        return ~np.isin(starts, starts if self.decisions is None else self.decisions)

    @cached_property
    def deciders(self) -> np.ndarray:
        """For each step, the one at which its control was set."""
        return np.maximum.accumulate(np.where(self.held, 0, np.arange(len(self.held))))

    @cached_property
    def spans(self) -> np.ndarray:
        return discounted_spans(self.model, self.nodes)

    @cached_property
    def constraint_of(self) -> np.ndarray:
        """For each of a step's rows."""
        return _constraint_of(self.model)

    @cached_property
    def counted(self) -> np.ndarray:
        """Which rows of which steps are constraints. Others repeat one, or are not yet due."""
        constraints, steps = self.model.constraints, len(self.nodes) - 1
        kind = np.array(constraints.kinds, str)[self.constraint_of]
        always = len(constraints.rows("cap", "resource"))
        place, equal = np.arange(len(kind)) // max(always, 1), constraints.equal[self.constraint_of]
        is_cap, is_resource = kind == "cap", kind == "resource"
        single = (is_cap | is_resource) & equal | is_resource & self.averaged
        counted = np.tile(np.where(single, place == 3, is_cap | is_resource), (steps, 1))
        counted[np.ix_(~np.isin(self.nodes[:-1], self.model.jumps), is_cap & (place == 0))] = False
        counted[0, is_cap & (place == 0)] = False
        counted[-1, ~(is_cap | is_resource)] = True
        return counted

    def cubics(self, rows: np.ndarray) -> np.ndarray:
        """Of one number for each row, those of the constraints at all times, (steps, 4, n)."""
        always = len(self.model.constraints.rows("cap", "resource"))
        return rows[:, : 4 * always].reshape(len(rows), 4, always)

    def values(self, point: np.ndarray, *, chained: bool = False) -> Step:
        """`chained` takes each step from where the last one ended."""
        found = self._raw(self.times, point, chained)
        if self.offsets is None:
            return found
        shifted = (a + b for a, b in zip(found[:3], self.offsets, strict=False))
        return Step(*shifted, *found[3:])  # type: ignore[call-arg]

    def derivatives(self, point: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian of (state, cost, rows) for each step, and the Hessian of that . weights."""
        kernel = partial(_derivatives, self.model, self.shared)
        found = in_windows(kernel, _window(self.model), (), (self.times, point, weights))[1]
        return jax.tree.map(_finite, found)

    def corrected(self, point: np.ndarray) -> Shooting:
        """With offsets from three short steps for each, extrapolated."""
        coarse, times, n = self._raw(self.times, point), self.times, state_size(self.model)
        thirds, state = [], point[:, :n]
        for k in range(3):
            ends = times[:, :1] + np.diff(times[:, :2]) * np.array([[k, k + 1]]) / 3
            part = np.column_stack([ends, times[:, 2] * (k == 2)])
            thirds.append(self._raw(part, np.hstack([state, point[:, n:]])))
            state = thirds[-1].state
        sides = np.stack([thirds[0].sides[:, 0], *(x.sides[:, 3] for x in thirds)], axis=1)
        rows = _rows(self.model, self.shared, sides, np)
        fine = state, sum(x.terms for x in thirds), rows
        offsets = ((a - b) * 81 / 80 for a, b in zip(fine, coarse, strict=False))
        return replace(self, offsets=Step(*map(np.nan_to_num, offsets)))  # type: ignore[call-arg]

    def _raw(self, times: np.ndarray, point: np.ndarray, chained: bool = False) -> Step:
        kernel = partial(_values, self.model, self.shared, chained)
        first = point[0, : state_size(self.model)]
        return in_windows(kernel, _window(self.model), first, (times, point))[1]

    @cached_property
    def times(self) -> np.ndarray:
        """Each step's two ends, and 1 for the last step."""
        return np.column_stack([self.nodes[:-1], self.nodes[1:], self.nodes[1:] == self.nodes[-1]])

    @cached_property
    def shared(self) -> Shared:
        constraints = self.model.constraints
        averaged = np.isin(constraints.kinds, ["resource"]) & (self.averaged | constraints.equal)
        scales = constraints.orientation / self.model.constraint_sizes
        return Shared(np.float64(self.nodes[0]), self.blur, averaged, scales)


def state_size(model: Model) -> int:
    return model.size + len(model.allowances)


def free_controls(model: Model) -> np.ndarray:
    """Their places in the flattened u."""
    return np.flatnonzero(model.lower < model.upper)


def _constraint_of(model: Model) -> np.ndarray:
    rows = model.constraints.rows
    return np.append(np.tile(rows("cap", "resource"), 4), rows("budget", "target"))


def _inserted(whole: Any, places: np.ndarray, parts: Array) -> Array:
    """`whole.at[places].set(parts)`, without the scatter that would keep a loop from fusing."""
    if len(places) == len(whole):
        return parts
    chosen = np.arange(len(whole))[:, None] == places[None]
    return jnp.where(chosen.any(axis=1), jnp.where(chosen, parts[None], 0).sum(axis=1), whole)


def _finite(x: np.ndarray) -> np.ndarray:
    return x if np.isfinite(x.sum()) else np.where(np.isfinite(x), x, 0)


def _window(model: Model) -> int:
    width = state_size(model) + len(free_controls(model))
    return 2 ** int(np.clip(17 - 2 * np.log2(width), 1, 8))


def _rows(model: Model, shared: Shared, sides: Any, xp: Any) -> Any:
    """From both sides of each constraint, (..., 4, 2, n). `xp` is NumPy or JAX's."""
    always, final = (
        model.constraints.rows(*x) for x in (("cap", "resource"), ("budget", "target"))
    )
    excess = xp.einsum("...n,n->...n", sides[..., 0, :] - sides[..., 1, :], shared.scales)
    cubic = xp.einsum("ab,...bn->...an", BERNSTEIN, excess[..., always])
    cubic = xp.where(
        xp.broadcast_to(shared.averaged[always], cubic.shape), cubic.mean(-2, keepdims=True), cubic
    )
    return xp.concatenate(
        [cubic.reshape((*cubic.shape[:-2], 4 * len(always))), excess[..., 3, final]], -1
    )


def _step(model: Model, shared: Shared, times: Array, point: Array) -> Step:
    x, free = jnp.split(point, [state_size(model)])
    u = _inserted(model.lower.ravel().astype(float), free_controls(model), free)
    return step_from(model, shared, times, x, u.reshape(model.lower.shape))


def step_from(exact: Model, shared: Shared, times: Array, x: Array, u: Array) -> Step:
    (t, end, last), model = times, exact.smoothed(shared.blur)
    d, h, budgets = exact.size, end - t, exact.constraints.rows("budget")

    def law(x: Array) -> Array:
        return jnp.where(x[:d] >= 0, x[:d], 0) + TRACE

    def slopes(t: Array, x: Array) -> runge_kutta.Slopes:
        field, spent = model.field(t, law(x), u), model.sides(t, law(x), u)[0][budgets]
        return jnp.append(field.drift, spent), model.fading(
            t - shared.start
        ) * runge_kutta.terms_of(exact, field, shared.blur)

    def sides(t: Array, x: Array) -> Array:
        left, bound = model.sides(t, law(x), u)
        return jnp.stack([_inserted(left, budgets, x[d:]), bound])

    found, inside = runge_kutta.stages(model, slopes, t, end, x), runge_kutta.instant(model, h)
    moved, paid = runge_kutta.change(found, h)
    thirds = [x + runge_kutta.change(found, h, share)[0] for share in (1 / 3, 2 / 3)]
    moments = jnp.stack([t + inside, t + h / 3, end - h / 3, end - inside])
    both = jax.vmap(sides)(moments, jnp.stack([x, *thirds, new := x + moved]))
    final = jnp.where(last > 0, law(new), jax.lax.stop_gradient(law(new)))
    terminal = jnp.where(last > 0, model.fading(end - shared.start) * model.terminal_cost(final), 0)
    third = runge_kutta.third_order(found, h, d)
    ratio = runge_kutta.error_ratio(
        exact, t, h, (law(x), law(new)), u, third, shared.start, COARSEST
    )
    return Step(new, jnp.append(paid, terminal), _rows(model, shared, both, jnp), both, ratio)


@jax.jit
def _values(
    model: Model, shared: Shared, chained: Array, used: Array, first: Array, columns: tuple
) -> tuple[Array, Step]:
    def step(before: Array, row: tuple[Array, Array]) -> tuple[Array, Step]:
        times, point = row
        point = jnp.where(chained, jnp.append(before, point[len(before) :]), point)
        found = _step(model, shared, times, point)
        return found.state, found

    return loop(step, used, first, columns)


@jax.jit
def _derivatives(model: Model, shared: Shared, used: Array, _: tuple, columns: tuple) -> tuple:
    def one(times: Array, point: Array, weights: Array) -> tuple[Array, Array]:
        def weighted(point: Array) -> tuple[Array, Array]:
            found = _step(model, shared, times, point)
            outputs = jnp.hstack([found.state, found.terms.sum(), found.rows])
            return outputs @ weights, outputs

        hessian, jacobian = jax.jacfwd(jax.grad(weighted, has_aux=True))(point)
        return jacobian, hessian

    window = len(columns[0])
    size = min(window, 2 ** int(np.clip(13 - np.log2(columns[1].shape[1] * model.entries), 0, 5)))
    blocks = jax.tree.map(lambda x: x.reshape(window // size, size, *x.shape[1:]), columns)
    each: Callable = jax.vmap(one)
    found = loop(lambda _, block: ((), each(*block)), -(-used // size), (), blocks)[1]
    return (), jax.tree.map(lambda x: x.reshape(window, *x.shape[2:]), found)

"""The flow of the law under a feedback, and what it costs.

The steps are Cash and Karp's 5(4) pair. Its weights are not negative, so a feedback that chatters
is averaged as a mixture of its values, and the compiled loop holds no host callback, which would
bar it from JAX's persistent cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # it loads each subpackage on first use, so training starts sooner
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.batches import in_batches, obey_interrupt, on_threads, padded
from mfcp_compiler.model.columns import Columns, Tabular, flow_columns
from mfcp_compiler.model.model import Model, Policy

_STAGES = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096, 0],
    ]
)
_FIFTH = np.array([37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771])
_FOURTH = np.array([2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4])

_BURST = 64
"""The steps tried in one compiled call."""
_FEWEST_STEPS = 16
_MOST_STEPS = 200_000
_LOOSEST = 1e-3
_ENDLESS = 1e100
"""A growth that counts as a blow-up, even if it takes no infinite rate."""


@dataclass(frozen=True, eq=False)
class Flow(Tabular):
    """One flow, at the solver's own steps. Its cost is NaN if it could not be finished."""

    times: np.ndarray  # (k,)
    laws: np.ndarray  # (k, d)
    terms: dict[str, float]
    """The running terms and "terminal", discounted to the start."""
    error: float
    """An estimate of the error of `cost`."""
    reason: str
    policy: Partial
    model: Model | None = field(default=None, repr=False, kw_only=True)
    left: np.ndarray | None = field(default=None, kw_only=True)
    """Of each budget at each time, (k, budgets). The policy then reads it after the law."""
    constraints: dict[str, dict] = field(default_factory=dict, kw_only=True)
    """For each its `violation`, once that is measured."""

    @property
    def cost(self) -> float:
        return sum(self.terms.values())

    @cached_property
    def controls(self) -> np.ndarray:
        return self.controls_at(self.times)

    def laws_at(self, times: np.ndarray) -> np.ndarray:
        return np.maximum(self._between(self.laws, times), 0)

    def left_at(self, times: np.ndarray) -> np.ndarray | None:
        return None if self.left is None else self._between(self.left, times)

    def _between(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        if len(self.times) == 1:
            return np.repeat(rows, len(times), axis=0)
        with np.errstate(over="ignore"):  # harmonic means of slopes that have decayed to nothing
            return scipy.interpolate.PchipInterpolator(self.times, rows)(times)

    def controls_at(self, times: np.ndarray) -> np.ndarray:
        size = int(np.clip(2**16 // self.laws.shape[1] ** 2, 1, 64))
        times = np.asarray(times, float)
        return in_batches(partial(_apply_each, self.policy), size, times, self.points_at(times))

    def points_at(self, times: np.ndarray) -> np.ndarray:
        """What the policy reads."""
        left = self.left_at(times)
        return np.hstack([self.laws_at(times), *([] if left is None else [left])])

    def control(self, t: float, m: np.ndarray) -> Array:
        """The policy at the law m, with what this flow has left at t."""
        left = [] if self.left is None else [np.interp(t, self.times, x) for x in self.left.T]
        return _apply(self.policy, t, np.append(m, left))

    def _columns(self, model: Model) -> Columns:
        return flow_columns(model, self.times, self.laws, self.controls, self.left)


def follow(
    model: Model,
    policy: Policy,
    t: float,
    m: ArrayLike,
    *,
    tolerance: float = 1e-10,
    at: Sequence[float] = (),
    patience: int = 1,
    left: np.ndarray | None = None,
) -> Flow:
    """Follow `policy` from the law m at time t to the horizon, landing on each time in `at`.

    A policy that is a `jax.tree_util.Partial` is compiled once for all values of its arguments.
    Given what is `left` of each budget, the flow keeps count. The policy reads it after the law.
    While it chatters the tolerance is loosened, to keep the steps to some thousands times
    `patience`. The error then comes from a second flow, with a quarter of the steps.
    """
    t, law = checked_start(model, t, m)
    policy = policy if isinstance(policy, Partial) else Partial(policy)
    law = np.append(law, [] if left is None else left)
    stops = np.union1d(model.timeline.nodes(t), np.clip(at, t, model.end))
    flow, reached = _integrate(model, policy, law, stops, tolerance, patience)
    if reached == tolerance or np.isnan(flow.cost):
        return flow
    coarse, _ = _integrate(model, policy, law, stops, 4 * tolerance, patience / 4)
    return replace(
        flow,
        error=max(2 * abs(flow.cost - coarse.cost), flow.error / 10),
        reason=f"reached the horizon at the tolerance {reached:.0e}: the flow is rough or stiff",
    )


def follow_idle(model: Model, t: float, m: ArrayLike, tolerance: float) -> Flow:
    """Doing nothing."""
    return follow(model, idle_policy(model), t, m, tolerance=tolerance)


def idle_policy(model: Model) -> Partial:
    return Partial(_idle, model)


def _idle(model: Model, t: Array, m: Array) -> Array:
    return model.idle(t, m)


def follow_all(
    model: Model, policy: Policy, t: np.ndarray, m: np.ndarray, *, tolerance: float = 1e-10
) -> list[Flow]:
    """The flows from the times t (n,) and the laws m (n, d)."""
    return list(on_threads(partial(follow, model, policy, tolerance=tolerance), t, m))


def checked_start(model: Model, t: float, m: ArrayLike) -> tuple[float, np.ndarray]:
    """With no horizon, every time is as good as 0."""
    law = np.asarray(m, dtype=float)
    if not 0 <= t <= model.horizon:
        raise ProblemError(f"t = {t:g} lies outside [0, {model.horizon:g}].")
    if law.shape != (model.size,):
        raise ProblemError(f"expected a law of {model.size} masses; got the shape {law.shape}.")
    if not (law.min() >= -1e-9 and (model.is_open or abs(law.sum() - 1) <= 1e-6)):
        raise ProblemError("the masses of a law must not be negative, and must sum to 1.")
    return 0.0 if model.is_endless else float(t), np.maximum(law, 0)


class _State(NamedTuple):
    t: Array | np.float64
    step: Array | np.float64
    y: Array | np.ndarray
    """The law, any budgets left, the running terms paid, and the time spent out of bounds."""


@dataclass
class _Pace:
    """Loosens the tolerance while a flow crawls, and tightens it again once the flow runs."""

    asked: float
    allowed: float
    """Steps, for the whole flow."""
    span: float
    tried: int = 0
    loosened: int = 0

    def __post_init__(self) -> None:
        self.tolerance = self.loosest = self.asked

    def note(self, steps: int, passed: float, left: float) -> None:
        self.tried += steps
        if 2 * self.allowed * passed < steps * left:
            if self.tried > self.allowed + _BURST * self.loosened:
                self.tolerance = max(self.tolerance, min(3 * self.tolerance, _LOOSEST))
                self.loosened, self.loosest = self.loosened + 1, max(self.loosest, self.tolerance)
        elif self.allowed * passed > 2 * steps * self.span:
            self.tolerance = max(self.tolerance / 3, self.asked)


def _integrate(
    model: Model, policy: Partial, m: np.ndarray, stops: np.ndarray, asked: float, patience: float
) -> tuple[Flow, float]:
    """The flow from the first of the stops, and the loosest tolerance that it needed."""
    names, d, start = model.term_names, model.size, float(stops[0])
    state = _State(
        np.float64(start),
        np.float64((model.end - start) / _FEWEST_STEPS),
        np.concatenate([m, np.zeros(len(names))]),
    )
    bounds = jax.device_put((model.lower, model.upper))
    usual = np.clip(2e8 / max(1, model.lower.size) / 6, 4 * _BURST, 16 * _BURST)
    allowed = min(patience * usual, usual + patience * 1e6 / model.entries) + 3 * len(stops)
    pace = _Pace(asked, allowed, model.end - start)
    times, laws, failure = [stops[:1]], [m[None]], ""
    while state.t < model.end and not failure:
        obey_interrupt()
        before = state.t
        ahead = padded(stops[stops.searchsorted(before, "right") :], _BURST)
        burst = _advance(model, policy, bounds, start, ahead, pace.tolerance, state)
        state, count, burst_times, burst_laws = jax.device_get(burst)
        taken = np.diff(burst_times[:count], prepend=before) > 0
        times.append(burst_times[:count][taken])
        laws.append(burst_laws[:count][taken])
        pace.note(count, state.t - before, model.end - state.t)
        failure = _failure(model, state, pace, m[:d])
    if state.y[-1] > 0:
        raise ProblemError("the policy leaves the bounds of the controls.")
    terminal = model.fading(model.end - start) * float(
        _terminal_cost(model, np.maximum(state.y[:d], 0))
    )
    paid = np.append(state.y[len(m) : -1], terminal) * (np.nan if failure else 1)
    terms = dict(zip(names, paid.tolist(), strict=True))
    error = 10 * pace.loosest * float(np.abs(paid).sum())
    reason = failure or "reached the horizon"
    masses, left = np.split(np.vstack(laws), [d], axis=1)
    flow = Flow(np.hstack(times), np.maximum(masses, 0), terms, error, reason, policy, model=model)
    return replace(flow, left=left if left.size else None), pace.loosest


def _failure(model: Model, state: _State, pace: _Pace, first: np.ndarray) -> str:
    law = state.y[: model.size]
    if model.is_open and law.max() > (_ENDLESS if state.step > 0 else 1e9) * (first.sum() or 1):
        return f"the population in {model.states[law.argmax()]} blows up near t = {state.t:.6g}"
    if not state.step > 0:
        return f"the control, a rate or a cost is not finite at t = {state.t:.6g}"
    if pace.tried > _MOST_STEPS + 20 * pace.allowed:
        return f"the flow is too stiff: {pace.tried} steps reached only t = {state.t:.6g}"
    return ""


_terminal_cost = jax.jit(Model.terminal_cost)


@jax.jit
def _apply(policy: Partial, t: Array, m: Array) -> Array:
    return jnp.asarray(policy(t, m), float)


_apply_each = jax.jit(jax.vmap(_apply, (None, 0, 0)))


@jax.jit
def _advance(
    model: Model,
    policy: Partial,
    bounds: tuple[Array, Array],
    start: Array,
    stops: Array,
    tolerance: Array,
    state: _State,
) -> tuple[_State, Array, Array, Array]:
    """Try up to `_BURST` steps, landing on `stops`. Returns their count, and t and m after each."""
    d, span = model.size, model.end - start
    tiny, n = 1e-14 * model.end, len(state.y) - len(model.term_names)
    budgets = model.constraints.rows("budget")[: n - d]

    def slope(stop: Array, t: Array, y: Array) -> Array:
        t, m = jnp.minimum(t, stop - tiny), jnp.maximum(y[:d], 0)  # data may jump at `stop`
        u, outside = admissible(policy(t, jnp.append(m, y[d:n])), *bounds)
        here = model.field(t, m, u)
        paid = model.fading(t - start) * here.listed_terms
        return jnp.concatenate([here.drift, -model.sides(t, m, u)[0][budgets], paid, outside[None]])

    def attempt(carry: tuple) -> tuple:
        (t, step, y), count, times, laws = carry
        stop = jnp.where(stops > t, stops, model.end).min()
        h = jnp.minimum(jnp.minimum(step, span / _FEWEST_STEPS + tiny), stop - t)
        new, error = _cash_karp(partial(slope, stop), t, y, h)
        ratio = _error_size(model, y, new, error) / tolerance
        ratio = jnp.maximum(ratio, 30.0 * _skips_a_band(model, y[:d], new[:d]).astype(float))
        finite = jnp.isfinite(ratio) & jnp.isfinite(new).all()
        taken = finite & ((ratio <= 1) | (h <= tiny))
        t = jnp.where(taken, jnp.where(t + h >= stop - tiny, stop, t + h), t)
        y = jnp.where(taken, new, y)
        proposed = h * jnp.where(finite, jnp.clip(0.85 * ratio**-0.2, 0.1, 4), 0.1)
        proposed = jnp.where(t == stop, step, jnp.maximum(proposed, tiny))
        step = jnp.where(finite | (h > tiny), proposed, 0)
        return _State(t, step, y), count + 1, times.at[count].set(t), laws.at[count].set(y[:n])

    return jax.lax.while_loop(
        lambda carry: (carry[0].t < model.end) & (carry[0].step > 0) & (carry[1] < _BURST),
        attempt,
        (state, jnp.array(0), jnp.zeros(_BURST), jnp.zeros((_BURST, n))),
    )


def _skips_a_band(model: Model, old: Array, new: Array) -> Array:
    """Whether a step crosses a kink in m by more than the distance to a parallel one."""
    planes = model.kink_planes
    apart = planes[:, None] - planes[None]
    parallel = (np.ptp(apart, axis=2) < 1e-9) & (np.abs(apart[..., 0]) > 1e-9)
    widths = np.abs(apart[..., 0]).min(axis=1, where=parallel, initial=np.inf)
    before, after = planes @ old, planes @ new
    return jnp.any((before * after < 0) & (jnp.abs(after - before) > widths))


def admissible(u: ArrayLike, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The control within its bounds, and 1 if a free part of it lay clearly outside them."""
    u = jnp.asarray(u, float)
    if u.shape != lower.shape:
        raise ProblemError(f"the policy must give a control of shape {lower.shape}, not {u.shape}.")
    inside = jnp.clip(u, lower, upper)
    outside = (jnp.abs(u - inside) > 1e-9 * (1 + jnp.abs(inside))) & (lower < upper)
    return inside, outside.any().astype(float)


def _cash_karp(slope: Callable, t: Array, y: Array, h: Array) -> tuple[Array, Array]:
    """One step and its error. The stages are a loop, so that the policy is compiled once."""

    def stage(i: Array, slopes: Array) -> Array:
        row = jnp.asarray(_STAGES)[i]
        return slopes.at[i].set(slope(t + h * row.sum(), y + h * row @ slopes))

    slopes = jax.lax.fori_loop(0, 6, stage, jnp.zeros((6, len(y))))
    return y + h * _FIFTH @ slopes, h * (_FIFTH - _FOURTH) @ slopes


def _error_size(model: Model, old: Array, new: Array, error: Array) -> Array:
    """Each mass counts by its own size, since a small one may grow, as an epidemic does."""
    size, d = jnp.maximum(jnp.abs(old), jnp.abs(new)), model.size
    heads = size[:d].sum() + 1e-100 if model.is_open else 1
    of_law = jnp.sqrt(jnp.mean((error[:d] / (size[:d] + 1e-5 * heads / d)) ** 2))
    n = len(size) - len(model.term_names)
    of_budgets = jnp.max(
        jnp.abs(error[d:n]) / (np.abs(model.allowances[: n - d]) + size[d:n] + 1e-300), initial=0
    )
    of_costs = jnp.abs(error[n:-1]).sum() / (size[n:-1].sum() + 1e-300)
    return jnp.stack([of_law, of_budgets, of_costs]).max()

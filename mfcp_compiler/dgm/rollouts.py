"""Rollouts of the current feedback, and the cost to come and the costate along them.

Both are phi's own, plus an integral of the residual or of its gradient. So the error of the steps
is a share of the residual, not of V, and a loose Adams-Bashforth scheme with one evaluation a step
is enough. For the same reason a rollout may stop short of T. No step is ever retried.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.scales import Scales
from mfcp_compiler.equations import hjb
from mfcp_compiler.model import Model
from mfcp_compiler.model.candidates import choose

FEWEST_STEPS = 16
RESTARTS = 24
"""The fresh starts that a chain is given for each chunk."""
LEAST_STEP = 0.02
"""Times the fastest rate. A flow that slides along a switch would shorten its steps for ever."""
HIDDEN = 1.5
"""A hidden kink shows as a cost of this many times the equation's terms."""
NEAR_A_KINK = (0.002, 0.1)
"""The mass that a step may misplace on a kink in m, and the share of the distance from it."""
MEMORY = 0.9
"""The share of the costate's error that is carried back over a step. The costate holds the controls
fixed, so it overstates what an error does for longer than the feedback takes to undo it. That
is soon where the drift turns, so less is carried there."""
_INSTANT = 1e-11
"""As a share of T: data are read on both sides of a jump, this far apart."""
LARGEST_ERROR = 1.0
"""Of a costate, relative to it and to V. Along a poor flow it can grow without bound."""
ORDINARY_STEPS = 40
"""Over the horizon. Where steps are shorter, each loses less of that share."""
ENDLESS = 5.0
"""With no horizon, the discount rate times the longest that a rollout lasts."""
SMOOTH_TURN = 0.2
"""Up to this turn of the drift within a step, the step resolves the feedback."""


class Front(NamedTuple):
    """Where a rollout is, and its last step: the length, the drift, and how fast mass moved."""

    t: Any
    m: Any
    tolerance: Any  # the mass that one step may misplace
    age: Any
    step: Any
    drift: Any
    speed: Any

    @classmethod
    def at(cls, t: Any, m: Any, tolerance: Any) -> Front:
        return cls(t, m, tolerance, 0 * t, 0 * t, 0 * m, 0 * t)


class Restarts(NamedTuple):
    """Fresh starts for one chain of rollouts, and where one is cut short."""

    t: Any  # (k,)
    m: Any  # (k, d)
    tolerance: Any  # (k,)
    cut: Any  # (nodes,): a step that is longer ends the rollout
    luck: Any = None  # (nodes,): the seed of each step, where paths are random


class Nodes(NamedTuple):
    """Points on rollouts, with the targets there."""

    t: Any
    m: Any
    age: Any  # the steps since the start
    value: Any  # the cost to come
    costate: Any
    gap: Any  # the cost to come, less phi
    drift: Any
    cost: Any
    resolved: Any  # 1, falling to 0 where the feedback turns round within a step
    valid: Any


class Visit(NamedTuple):
    t: Array
    m: Array
    age: Array
    step: Array  # to the next node, or 0 at a rollout's last
    value: Array
    prices: Array
    response: hjb.Response


class _Errors(NamedTuple):
    """Of phi at a node, and the rates at which they and the targets grow back in time."""

    gap: Array
    costate: Array
    residual: Array
    residual_slope: Array
    cost: Array
    adjoint: Array


@dataclass(frozen=True)
class Roller:
    """For one chain: rollouts end to end, a fixed number of nodes in all."""

    model: Model
    scales: Scales
    keeps_controls: bool
    """Whether there is room to. If not, the way back finds each sup again."""

    def __call__(self, phi: ValueFunction, front: Front, restarts: Restarts) -> tuple[Front, Nodes]:
        def advance(state: tuple[Front, Array], given: tuple) -> tuple[Any, Visit]:
            (front, used), (cut, luck) = state, given
            visit, after = self.advance(phi, front, luck)
            over = (visit.step > cut) | (visit.step == 0)
            k = used % len(restarts.t)
            fresh = Front.at(restarts.t[k], restarts.m[k], restarts.tolerance[k])
            after = choose(over, fresh, after)
            return (after, used + over.astype(int)), visit._replace(step=after.step)

        (front, _), visits = jax.lax.scan(advance, (front, jnp.zeros((), int)), restarts[3:])
        last = jax.tree.map(lambda x: x[-1], visits)
        visits = visits._replace(step=visits.step.at[-1].set(0))
        return front, jax.lax.scan(
            partial(self.retreat, phi), (last, self.blank(last)), visits, reverse=True
        )[1]

    @property
    def passes(self) -> int:
        """Of a network at each node, beyond those that any rollout takes."""
        return 0

    @property
    def reach(self) -> float:
        return ENDLESS / self.model.discount if self.model.is_endless else self.model.end

    def prepared(
        self, rng: np.random.Generator, front: Front, restarts: Restarts
    ) -> tuple[Front, Restarts]:
        """On the host, before each chunk."""
        return front, restarts

    def blank(self, last: Visit) -> Any:
        """What `retreat` carries back from the end of a rollout."""
        return _Errors(*[0 * last.t, 0 * last.m] * 3)

    def advance(self, phi: ValueFunction, front: Front, luck: Any) -> tuple[Visit, Front]:
        model, space, (t, m) = self.model, self.model.state_space, front[:2]
        value, p = phi.value_and_prices(t, m)
        here = hjb.respond(model, t, m, p)
        later, bend = self.next_time(front, here)
        h = later - t
        move = h * here.drift + h * h / 2 * bend * (1 - _turn(front.drift, here.drift) ** 2)
        after = jnp.maximum(m + move / jnp.maximum(1, h * here.leaving), m / 8)
        after *= space.masses[space.component] / (space.totals(after) + 1e-300)
        goes_on = (later < self.reach) & jnp.isfinite(after.sum() + here.cost)
        kept = here if self.keeps_controls else here._replace(control=jnp.zeros(0))
        visit = Visit(t, m, front.age, jnp.where(goes_on, h, 0), value.astype(float), p, kept)
        speed = jnp.abs(after - m).sum() / (h + 1e-300)
        return visit, Front(later, after, front.tolerance, front.age + 1, h, here.drift, speed)

    def next_time(self, front: Front, here: hjb.Response) -> tuple[Array, Array]:
        """And the rate at which the drift has been changing."""
        model, t = self.model, front.t
        timed = front.step > 100 * _INSTANT * model.end
        bend = jnp.where(timed, (here.drift - front.drift) / front.step, 0)
        ends = jnp.asarray([*self.scales.landmarks, model.end])
        end = ends[jnp.searchsorted(ends[:-1], t, side="right", method="scan_unrolled")]
        edge = end - _INSTANT * model.end
        later = jnp.minimum(t + self._length(front, here, bend, end), edge)
        return jnp.where(t >= edge, end, later), bend

    def _length(self, front: Front, here: hjb.Response, bend: Array, end: Array) -> Array:
        model, even = self.model, self.model.state_space.even + 1e-300
        curvature = jnp.abs(bend).sum() + 1e-300
        resolved = jnp.sum(jnp.abs(bend) * model.state_space.resolution) + 1e-300
        of_thin_states = jnp.max(jnp.abs(bend) / (front.m + 0.03 * even)) / 10
        clearance = jnp.abs(model.kink_planes @ front.m).min(initial=np.inf)
        clearance = jnp.linalg.norm(model.cone_maps @ front.m, axis=1).min(initial=clearance)
        tolerance = jnp.minimum(front.tolerance, NEAR_A_KINK[0] + NEAR_A_KINK[1] * clearance)
        accurate = jnp.sqrt(2 * tolerance / jnp.maximum(resolved, of_thin_states))
        stable = 0.7 * (front.speed + 1e-4 / model.end) / curvature
        step = jnp.minimum(jnp.minimum(accurate, stable), 2 * front.step)
        leaving = jnp.max(here.leaving * jnp.minimum(1, front.m / even + 0.25)) + model.discount
        limits = [
            jnp.maximum(step, LEAST_STEP / self.scales.fastest),
            1 / jnp.maximum(leaving, FEWEST_STEPS / model.end),
            0.3 / (jnp.abs(here.drift).sum() + 1e-300),
            (end - front.t) / 2 + 0.3 / self.scales.fastest,  # V has a layer before each end
        ]
        return jnp.stack(limits).min()

    def retreat(
        self, phi: ValueFunction, carry: tuple[Visit, _Errors], visit: Visit
    ) -> tuple[tuple[Visit, _Errors], Nodes]:
        """One step back, by the trapezoidal rule with a predictor."""
        model, space = self.model, self.model.state_space
        t, m, _, h, value, p, here = visit
        centre = partial(space.centred, weight=m)
        after, later = choose(h > 0, carry, jax.tree.map(jnp.zeros_like, carry))
        slowed = 1 / jnp.maximum(1, h * here.leaving)
        turn = _turn(here.drift, after.response.drift)
        turn = jnp.where(h > 100 * _INSTANT * model.end, turn, 0)
        memory = (1 - (1 - MEMORY) * jnp.minimum(1, ORDINARY_STEPS * h / model.end)) * (
            1 - turn**2
        ) ** 6
        guess = p + memory * (later.costate + slowed * h * later.residual_slope)
        u = here.control if self.keeps_controls else model.optimal_control(t, m, p)
        adjoint = hjb.adjoint(model, t, m, u, guess)
        cost = here.cost - model.discount * (value + later.gap + h * later.residual)

        def transport(m: Array) -> Array:
            return jax.jvp(phi.value, (t, m), (jnp.ones_like(t), here.drift))[1].astype(float)

        change, change_slope = jax.value_and_grad(transport)(m)
        residual, residual_slope = cost + change, adjoint + change_slope

        # Where the drift turns round, the residual hides a kink of phi between the two nodes.
        # There the targets come from what was really paid. But that includes the price of a step
        # that overshoots a smooth valley, which is small beside what a kink hides.
        rough = jnp.maximum((turn - SMOOTH_TURN) / (1 - SMOOTH_TURN), 0) ** 2
        misplaced = after.m - m - h / 2 * (here.drift + after.response.drift)
        paid = h / 2 * (cost + later.cost) - centre(p + after.prices) @ misplaced / 2
        smooth, real = h / 2 * (residual + later.residual), after.value - value + paid
        terms = jnp.abs(here.cost) + jnp.abs(here.drift @ p) + jnp.abs(value) / model.end
        hidden = 1 / (1 + (HIDDEN * h * terms / (jnp.abs(real - smooth) + 1e-300)) ** 2)
        gap = later.gap + _blend(rough * hidden, smooth, real)
        error = memory * later.costate + slowed * _blend(
            rough,
            h / 2 * (residual_slope + memory * later.residual_slope),
            (1 + memory) / 2 * (after.prices - p + h / 2 * (adjoint + later.adjoint)),
        )
        if not (phi.network.meets_terminal_cost or model.is_endless):
            terminal, slope = jax.value_and_grad(model.terminal_cost)(m)
            ends = model.end - t <= 2 * _INSTANT * model.end
            gap, error = choose(ends, (terminal - value, slope - p), (gap, error))
        most = LARGEST_ERROR * (jnp.abs(centre(p)) + jnp.abs(value) + self.scales.value)
        error = jnp.clip(centre(error), -most, most)
        errors = _Errors(gap, error, residual, residual_slope, cost, adjoint)
        parts = m, visit.age, value + gap, p + error, gap, here.drift, here.cost, 1 - rough
        nodes = Nodes._make([t, *(x.astype(phi.dtype) for x in parts), here.valid])
        return (visit, errors), nodes


def _turn(one: Array, other: Array) -> Array:
    """0 for equal drifts, and 1 for opposite ones."""
    return jnp.abs(one - other).sum() / (jnp.abs(one).sum() + jnp.abs(other).sum() + 1e-300)


def _blend(share: Array, first: Array, second: Array) -> Array:
    return first + jnp.where(share > 0, share * (second - first), 0)

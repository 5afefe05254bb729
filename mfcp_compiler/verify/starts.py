"""Where the verdict looks: starts of every kind, and from the worst of them on to worse ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm import ValueFunction
from mfcp_compiler.dgm.sampling import moved_starts
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.equations import hjb
from mfcp_compiler.flow.follow import Flow
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import in_batches, on_threads
from mfcp_compiler.model.state_space import KINDS
from mfcp_compiler.verify.feedback import Embedded, Learned, shots, trained_model, trained_on

_MIX = ("uniform", "face", "uniform", "vertex", "blend", "face", "uniform")
_MOST_ROUNDS = 64
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread evenly over [0, 1], however few are taken."""
_CLIMBERS = 4
_MOST_CLIMBS = 40
_MOST_SCREENED = 4096
_LEAST_MASS = 1e-10
"""Less than one person on Earth. V may depend on the logarithm of a mass without end."""


def work(model: Model) -> int:
    """What one evaluation of the feedback and the flow costs, in operations on an edge."""
    return model.entries + 49 * model.size


def usual_tolerance(model: Model) -> float:
    """Each edge's control has its own kinks, so many edges make a tight tolerance costly."""
    return float(np.clip(1e-11 * work(model), 1e-9, 1e-5))


@dataclass
class Trials:
    """Flows of a feedback in the model that was trained on, each with the value at its start."""

    problem: Model
    learned: Learned
    tolerance: float
    pinned: np.ndarray | None = None
    """The value of each varied parameter, or NaN for one that is drawn."""
    on_spent: Callable[[float], None] = lambda seconds: None
    flows: list[Flow] = field(default_factory=list)
    claimed: np.ndarray = field(default_factory=lambda: np.zeros(0))
    spent: float = 0.0
    """Seconds, as counted from the flows' steps."""

    @property
    def model(self) -> Model:
        return trained_model(self.problem, self.learned)

    @property
    def phi(self) -> ValueFunction:
        return trained_on(self.learned)

    @property
    def t(self) -> np.ndarray:
        return np.array([flow.times[0] for flow in self.flows])

    @property
    def m(self) -> np.ndarray:
        return np.array([flow.laws[0] for flow in self.flows])

    @property
    def paid(self) -> np.ndarray:
        return np.array([flow.cost for flow in self.flows])

    def gaps(self, sampled: int) -> np.ndarray:
        """Between claim and cost, on the scale of the first so many."""
        paid = self.paid
        return np.abs(self.claimed - paid) / error_scales(paid, sampled=sampled)

    def follow(self, t: np.ndarray, m: np.ndarray) -> None:
        if self.pinned is not None and isinstance(self.learned, Embedded):
            embedding = self.learned.embedding
            m = embedding.with_shares(m, embedding.varied.shares(self.pinned))  # type: ignore[union-attr]
        shoot = partial(shots, self.problem, self.learned, tolerance=self.tolerance)
        for time, tried in zip(t, on_threads(shoot, t, m), strict=True):
            self.flows.append(tried[0])
            self.claimed = np.append(self.claimed, _value(self.phi, time, tried[0].laws[0]))
            self.spent += sum(map(self.seconds_of, tried))
        self.on_spent(self.spent)

    def seconds_of(self, flow: Flow) -> float:
        return 3e-3 + len(flow.times) * (1.2e-4 + 5e-8 * work(self.model))

    @staticmethod
    def misfit(model: Model, phi: ValueFunction, typical: Array, t: Array, m: Array) -> Array:
        """The relative error in V that the residual would cause while the law stays near."""
        value, (rate, p) = jax.value_and_grad(phi.value, (0, 1))(t, m)
        here = hjb.respond(model, t, m, p)
        residual = hjb.residual(model, value, rate, p, here.drift, here.cost)
        pace = 1 / (model.end - t) + model.discount + 3 * jnp.abs(here.drift).sum()
        return jnp.abs(residual) / pace / (jnp.abs(value) + typical)

    def sample(self, seconds: float, rng: np.random.Generator) -> None:
        """In rounds: every kind, one near `initial`, and `initial` or a point along a flow."""
        model, space, phase = self.model, self.model.state_space, rng.random()
        t, m = 0.0, model.initial
        if isinstance(self.learned, Embedded):
            m = self.learned.embedding.initial_at(self.learned.values)
        for rounds in range(1, _MOST_ROUNDS + 1):
            laws = np.vstack([space.draw(rng, 1, kind) for kind in _MIX])
            laws = np.vstack([laws, space.near_initial(rng, laws[[rounds % len(laws)]])])
            times = _times(
                model, (phase + (rounds * len(laws) + np.arange(len(laws))) * _GOLDEN) % 1
            )
            self.follow(np.append(t, times), np.vstack([m, _rounded(model, laws)]))
            if self.spent * (1 + 0.5 / rounds) > seconds or not np.isfinite(self.paid).all():
                break
            earlier = self.flows[0 if rounds % 2 else rng.integers(len(self.flows))]
            step = rng.integers(max(len(earlier.times) - 1, 1))
            t, m = earlier.times[step], earlier.laws[step] / earlier.laws[step].sum()

    def climb(self, seconds: float, rng: np.random.Generator) -> None:
        """To where the equation holds least, and then in small moves from the widest gaps."""
        sampled, until = len(self.flows), self.spent + seconds
        t, m = self._screened(rng)
        for climbs in range(_MOST_CLIMBS):
            self.follow(t[:_CLIMBERS], _rounded(self.model, m[:_CLIMBERS]))
            if self.spent > until or not np.isfinite(self.paid).all():
                break
            t, m = t[_CLIMBERS:], m[_CLIMBERS:]
            if climbs % 2 or not len(t):
                worst = np.argsort(-self.gaps(sampled), kind="stable")[[0, 0, 1, 2]]
                moved = moved_starts(self.model, rng, self.t[worst], self.m[worst])
                t, m = np.append(moved[0], t), np.vstack([moved[1], m])

    def _screened(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Of many starts, those with the largest residual, and some traces, where it is blind."""
        model, space = self.model, self.model.state_space
        n = int(np.clip(3e7 / work(model), 32, _MOST_SCREENED)) // len(KINDS)
        m = np.vstack([space.draw(rng, n, kind) for kind in KINDS])
        t, typical = _times(model, rng.random(len(m))), np.median(np.abs(self.paid))
        rows = int(np.clip(2**18 // model.entries, 1, 256))
        misfit = in_batches(partial(_at_each, self.misfit, model, self.phi, typical), rows, t, m)
        worst = np.argsort(-np.nan_to_num(misfit), kind="stable")[: 3 * _CLIMBERS]
        traces = space.draw(rng, len(worst), "trace")
        traces[::2] = space.near_initial(rng, traces[::2])
        times = np.column_stack([t[worst], _times(model, rng.random(len(worst)) / 2)])
        return times.ravel(), np.stack([m[worst], traces], axis=1).reshape(-1, model.size)


def chosen(gap: np.ndarray, sampled: int, plans: int) -> np.ndarray:
    """Weights that pick starts to plan from. The most suspect stand for themselves.

    The first of the others stand for the rest. Of those climbed to, the worst few are picked too.
    """
    weight, ranked = np.zeros(len(gap)), np.argsort(-gap, kind="stable")
    suspects = ranked[ranked < sampled][: plans // 3]
    others = np.setdiff1d(np.arange(sampled), suspects)
    weight[suspects] = weight[ranked[ranked >= sampled][: 1 + plans // 12]] = 1
    weight[others[: plans - len(suspects)]] = len(others) / (plans - len(suspects))
    return weight


def _rounded(model: Model, m: np.ndarray) -> np.ndarray:
    space = model.state_space
    laws = space.project(np.where(m < _LEAST_MASS, 0, m))
    return np.where(space.in_domain(laws)[:, None], laws, m)


def _times(model: Model, shares: np.ndarray) -> np.ndarray:
    """A fifth of them are 0."""
    return model.end * np.maximum(1.25 * shares - 0.25, 0)


@jax.jit
def _value(phi: ValueFunction, t: Array, m: Array) -> Array:
    return phi.value(t, m)


@partial(jax.jit, static_argnums=(0, 1))
def _at_each(
    misfit: Callable, model: Model, phi: ValueFunction, typical: Array, *points: Array
) -> Array:
    return jax.vmap(partial(misfit, model, phi, typical))(*points)

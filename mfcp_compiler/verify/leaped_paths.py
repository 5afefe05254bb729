"""Paths of N agents on which many jump in one step, so that a larger N takes no longer.

A step's error in the cost, with the martingale taken out, is only a share of the residual.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.agents.counts import rounded_start
from mfcp_compiler.agents.simulate import (
    Simulation,
    checked_replicas,
    recorded_times,
    simulate_agents,
)
from mfcp_compiler.dgm.agent_rollouts import AgentRoller
from mfcp_compiler.dgm.networks import AgentFunction
from mfcp_compiler.dgm.rollouts import Front
from mfcp_compiler.equations import n_agent
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Policy
from mfcp_compiler.model.batches import obey_interrupt, on_threads
from mfcp_compiler.model.candidates import choose
from mfcp_compiler.verify.feedback import feedback

BATCH = 8
"""Paths from one start, in one compiled call."""
SPANS = 16
"""Of time, in each of which the least residual is noted."""
_MOST_STEPS = 100_000
_MOST_EXACT = 200
"""Agents. The time of an exact path grows with their number."""
_CHANCE, _TOLERANCE = 0.02, 1e-5
_FEWEST_STEPS = 128
_FEW = 4
"""Up to so many jumps in a step, it ends at the first."""


class _FineRoller(AgentRoller):
    """Two jumps at once overshoot the switch of a feedback, where the residual is largest."""

    def stepped(
        self, t: Array, m: Array, later: Array, now: n_agent.Jumps, keys: Array
    ) -> tuple[Array, Array]:
        later = jnp.minimum(later, t + self.reach / _FEWEST_STEPS)
        pace = self.agents * jnp.maximum(now.flux, 0).sum()
        first = t + jax.random.exponential(keys[0]) / pace
        move = jnp.where(first < later, n_agent.move_along(self.model, now.edge), 0)
        single = jnp.minimum(first, later), jnp.round(self.agents * m + move) / self.agents
        return choose(pace * (later - t) <= _FEW, single, super().stepped(t, m, later, now, keys))


class Paths(NamedTuple):
    excess: Any
    """Of each path's cost over the value at its start, with the martingale taken out."""
    terms: Any
    """What it pays on the way."""
    laws: Any  # (times, d)
    least: Any  # (spans,), of the residual
    steps: Any
    jumps: Any


@dataclass(frozen=True)
class Leaper:
    phi: AgentFunction
    seed: int
    on_progress: Callable[[float], None] = lambda share: None

    def __call__(self, t: float, m: np.ndarray, batch: int, of_mean_field: bool = False) -> Paths:
        """Two feedbacks with one `batch` meet the same random numbers."""
        obey_interrupt()
        luck = np.random.default_rng([self.seed, batch]).integers(2**31, size=BATCH)
        start = self.times(t), m, np.bool_(of_mean_field)
        return jax.device_get(_paths(self.phi, *start, luck))

    def many(self, t: float, m: np.ndarray, batches: int, of_mean_field: bool = False) -> Paths:
        found = []
        for paths in on_threads(partial(self, t, m, of_mean_field=of_mean_field), range(batches)):
            found.append(paths)
            self.on_progress(len(found) / batches)
        return Paths(*map(np.concatenate, zip(*found, strict=True)))

    def times(self, t: float) -> np.ndarray:
        return recorded_times(t, fine_roller(self.phi).reach)


def fine_roller(phi: AgentFunction) -> AgentRoller:
    network = phi.network
    return _FineRoller(network.model, network.scales, True, network.agents, _CHANCE)


def simulate_own_agents(
    phi: Any,
    policy: Policy | None,
    m: np.ndarray,
    t: float = 0.0,
    replicas: int | None = None,
    seed: int = 0,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Simulation:
    """With the martingale of phi taken out. Without a `policy`, they follow phi's feedback."""
    model, agents = phi.network.model, phi.agents
    if policy is None and agents > _MOST_EXACT:
        replicas = checked_replicas(model, agents, replicas, is_steadied=True)
        return _in_leaps(
            Leaper(phi, seed, on_progress), *rounded_start(model, agents, m, t), replicas
        )
    options: dict = {"t": t, "replicas": replicas, "seed": seed, "on_progress": on_progress}
    return simulate_agents(
        model, policy or feedback(phi), agents, initial=m, learned=phi, **options
    )


def _in_leaps(leaper: Leaper, t: float, counts: np.ndarray, replicas: int) -> Simulation:
    phi: Any = leaper.phi
    model, m = phi.network.model, counts / phi.agents
    paths = Paths(*(x[:replicas] for x in leaper.many(t, m, -(-replicas // BATCH))))
    terminal = model.fading(model.end - t) * jax.vmap(model.terminal_cost)(paths.laws[:, -1])
    paid = dict(zip(model.term_names, [*paths.terms.T, np.asarray(terminal)], strict=True))
    if not np.isfinite(steadied := float(phi.value(t, m)) + paths.excess).all():
        raise ProblemError("these agents reach a cost or a rate that is not finite.")
    times = leaper.times(t)
    return Simulation(model.states, counts, times, paths.laws, paid, steadied, False, model=model)


@jax.jit
@partial(jax.vmap, in_axes=(None, None, None, None, 0))
def _paths(phi: AgentFunction, times: Array, m: Array, of_mean_field: Array, luck: Array) -> Paths:
    """One that does not reach the end has no cost."""
    model, roller, t = phi.network.model, fine_roller(phi), times[0]

    def advance(state: tuple) -> tuple:
        front, (excess, terms, laws, least, steps, jumps), _ = state
        visit, after = roller.advance(phi, front, luck * _MOST_STEPS + steps, of_mean_field)
        residual, rate, paid = visit.response.control
        h = after.t - front.t
        weight = h * model.fading(front.t + h / 2 - t)
        share = ((times - front.t) / (h + 1e-300)).clip(0, 1)
        paths = Paths(
            excess + weight * residual,
            terms + weight * paid,
            laws + jnp.outer(share, after.m - front.m),
            least.at[(SPANS * front.t / model.end).astype(int)].min(residual),
            steps + 1,
            jumps + h * rate * phi.agents,
        )
        return after, paths, (visit.step > 0) & (steps < _MOST_STEPS)

    unpaid, unmoved = jnp.zeros(len(model.term_names) - 1), jnp.tile(m, (len(times), 1))
    blank = Paths(0 * t, unpaid, unmoved, jnp.full(SPANS, np.inf, float), 0 * luck, 0 * t)
    start = Front.at(t, m, 0 * t + _TOLERANCE), blank, jnp.array(True)
    front, paths, _ = jax.lax.while_loop(lambda state: state[2], advance, start)
    excess = jnp.where(front.t >= roller.reach, paths.excess, np.nan)
    return paths._replace(excess=excess, laws=jnp.maximum(paths.laws, 0))

"""N agents who follow a feedback: exact random paths, and what they cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.agents.counts import intensities, place, rounded_start
from mfcp_compiler.agents.thinning import BoundExceeded, Evaluate, Replicas, Sample
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import admissible
from mfcp_compiler.model import Model, Policy
from mfcp_compiler.model.columns import Columns, Tabular, point_columns

_RECORDED = 129
_CAUTIONS = (1, 4, 16, 64)
_DEARER = 20
"""Where the martingale is taken out, there are this many times fewer replicas."""
_MOST_ENTRIES = 2 * 10**7


@dataclass(frozen=True, eq=False)
class Simulation(Tabular):
    states: tuple[str, ...]
    counts: np.ndarray  # (d,), the rounded start
    times: np.ndarray  # (K,)
    paths: np.ndarray  # (R, K, d), each replica's law at those times
    paid: dict[str, np.ndarray]
    """The running terms and "terminal", per head and discounted to the start, each (R,)."""
    steadied: np.ndarray | None = None
    """Each replica's cost less the martingale of a learned V^N, (R,). Its mean is the same."""
    exact: bool = True
    """Whether the paths have no time step."""
    model: Model | None = field(default=None, repr=False, kw_only=True)

    @property
    def agents(self) -> int:
        return int(self.counts.sum())

    @property
    def law(self) -> np.ndarray:
        return self.counts / self.agents

    @property
    def replicas(self) -> int:
        return len(self.paths)

    @property
    def costs(self) -> np.ndarray:
        return np.sum(list(self.paid.values()), axis=0)

    @property
    def terms(self) -> dict[str, float]:
        terms = {name: float(paid.mean()) for name, paid in self.paid.items()}
        if self.steadied is not None:
            terms["noise taken out"] = self.cost - float(self.costs.mean())
        return terms

    @property
    def term_errors(self) -> dict[str, float]:
        """Standard errors. No martingale is taken out of a term."""
        return {name: standard_error(paid) for name, paid in self.paid.items()}

    @property
    def estimates(self) -> np.ndarray:
        return self.costs if self.steadied is None else self.steadied

    @property
    def cost(self) -> float:
        return float(self.estimates.mean())

    @property
    def standard_error(self) -> float:
        return standard_error(self.estimates)

    @property
    def plain_standard_error(self) -> float:
        """With no martingale taken out."""
        return standard_error(self.costs)

    def _columns(self, model: Model) -> Columns:
        """The mean law over the replicas, and its standard deviation among them."""
        spreads = zip(self.states, self.paths.std(axis=0, ddof=1).T, strict=True)
        means = point_columns(model, self.times, self.paths.mean(axis=0))
        return means | {f"sd[{name}]": spread for name, spread in spreads}


def standard_error(samples: np.ndarray) -> float:
    return float(samples.std(ddof=1) / np.sqrt(len(samples)))


def simulate_agents(
    model: Model,
    policy: Policy,
    agents: int,
    *,
    initial: np.ndarray | None = None,
    t: float = 0.0,
    replicas: int | None = None,
    seed: int = 0,
    learned: Any = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Simulation:
    """Simulate N agents who all apply `policy` to their own empirical law.

    `learned` is a pytree with the `value` and the `residual` of V^N. With it, the cost is that
    value plus the integral of the residual, by Dynkin's formula.
    """
    t, start = rounded_start(model, agents, initial, t)
    is_steadied = learned is not None
    starts = np.tile(start, (checked_replicas(model, agents, replicas, is_steadied), 1))
    stops = np.union1d(recorded_times(t, model.end)[:-1], model.timeline.nodes(t))
    rng = np.random.default_rng(seed)
    paths = _run(
        partial(Replicas, model, _evaluator(model, policy, learned), starts, stops, rng),
        on_progress,
    )
    terminal = np.asarray(_terminal_costs(model, paths.laws[:, -1]))
    if not np.isfinite(terminal).all():
        where = place(model, model.end, paths.counts[np.isfinite(terminal).argmin()])
        raise ProblemError(f"the terminal cost is not finite at {where}.")
    paid = dict(zip(model.term_names[:-1], paths.costs.T, strict=False))
    paid["terminal"] = model.fading(model.end - t) * terminal
    steadied = float(learned.value(t, start / agents)) + paths.costs[:, -1] if is_steadied else None
    return Simulation(model.states, start, stops, paths.laws, paid, steadied, model=model)


def recorded_times(t: float, end: float) -> np.ndarray:
    """They crowd towards the start, where a stiff flow does most of its moving."""
    return t + (end - t) * np.linspace(0, 1, _RECORDED) ** 2


def checked_replicas(model: Model, agents: int, replicas: int | None, is_steadied: bool) -> int:
    most = max(2, _MOST_ENTRIES // max(len(model.graph.source), model.size * _RECORDED // 8))
    if replicas is None:  # the noise of one replica falls as its work grows
        usual = 2e4 / model.size / np.sqrt(agents) / (_DEARER if is_steadied else 1)
        return min(most, int(np.clip(usual, 16, 1000)))
    if not isinstance(replicas, Integral) or not 2 <= replicas <= most:
        raise ProblemError(
            f"the replicas must number from 2, for a standard error, to {most:,} for a problem of "
            f"this size; got {replicas}."
        )
    return replicas


def _run(begin: Callable[[int], Replicas], on_progress: Callable[[float], None]) -> Replicas:
    """Replicas that broke a bound are all thrown away, for shorter steps and wider margins."""
    for caution in _CAUTIONS:
        paths = begin(caution)
        try:
            while not paths.finished:
                paths.step()
                on_progress(paths.passed.mean() / len(paths.stops))
            break
        except BoundExceeded:
            if caution == _CAUTIONS[-1]:
                raise
    return paths


def _evaluator(model: Model, policy: Policy, learned: Any) -> Evaluate:
    policy = policy if isinstance(policy, Partial) else Partial(policy)

    def evaluate(t: np.ndarray, counts: np.ndarray) -> Sample:
        return Sample(*map(np.asarray, _evaluate(model, policy, learned, t, counts)))

    return evaluate


@partial(jax.jit, static_argnums=0)
def _evaluate(
    model: Model, policy: Partial, learned: Any, t: Array, counts: Array
) -> tuple[Array, Array, Array]:
    def at(t: Array, n: Array) -> tuple[Array, Array, Array]:
        m = n / n.sum()
        u, outside = admissible(policy(t, m), jnp.asarray(model.lower), jnp.asarray(model.upper))
        terms = model.field(t, m, u).listed_terms
        terms = terms if learned is None else jnp.append(terms, learned.residual(t, m, u))
        return intensities(model, t, n, u), terms, outside > 0

    return jax.vmap(jax.vmap(at))(t, counts.astype(float))


@partial(jax.jit, static_argnums=0)
def _terminal_costs(model: Model, m: Array) -> Array:
    return jax.vmap(model.terminal_cost)(m)

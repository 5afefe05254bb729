"""Measure a value function: against a table of true values, or against plans from fresh starts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from mfcp_compiler.dgm import ValueFunction
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow, follow_all
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.planning.improve import multistart, reoptimised
from mfcp_compiler.planning.plan import Effort
from mfcp_compiler.verify.starts import Trials, usual_tolerance, work
from mfcp_compiler.verify.verdict import Evidence, Verdict

COMPILING = 6
"""The seconds that go to compilation."""


def short_seconds(model: Model) -> float:
    """The `seconds` of the verification that ends a training of the default length."""
    return float(np.interp(np.log10(work(model)), [3, 4.7, 6], [12, 35, 100]))


def verify_against(
    model: Model,
    phi: ValueFunction,
    t: np.ndarray,
    m: np.ndarray,
    values: np.ndarray,
    *,
    accept: float = 1e-2,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Verdict:
    """The errors at the times t (n,) and laws m (n, d), whose true values (n,) are given."""
    t, m, values = (np.asarray(x, float) for x in (t, m, values))
    if not len(values) or not np.isfinite(values).all():
        raise ProblemError("a table of true values needs at least one row, and a finite V in each.")
    trials = Trials(model, phi, usual_tolerance(model) / 10)
    for first in range(0, len(t), 16):
        on_progress(first / len(t))
        trials.follow(t[first : first + 16], m[first : first + 16])
    costs = trials.claimed, trials.paid, values, _idle(model, t, m)
    return Evidence(model, t, m, *costs, np.ones(len(t)), len(t)).verdict(accept, "table")


def verify(
    model: Model,
    phi: ValueFunction,
    *,
    seconds: float = 60,
    accept: float = 1e-2,
    seed: int = 0,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Verdict:
    """The errors at fresh starts, where the lowest cost found stands in for the true value.

    `seconds` sizes the work to take about that long on two cores. No clock is read.
    """
    spare, rng = max(seconds - COMPILING, 0), np.random.default_rng([seed, 0x7E57])
    trials = Trials(model, phi, usual_tolerance(model))
    trials.on_spent = lambda spent: on_progress(min(spent / (1.5 * spare + 1), 0.45))
    trials.sample(0.45 * spare, rng)
    sampled, budget = len(trials.flows), _Budget.of(model, trials.flows, spare)
    if np.isfinite(trials.paid).all():
        trials.climb(0.2 * spare, rng)
    t, m, paid = trials.t, trials.m, trials.paid
    weight = _chosen(trials.gaps(sampled), sampled, budget.plans)
    best, idle = paid.copy(), np.full(len(paid), np.nan)
    if np.isfinite(paid).all():
        chosen = np.flatnonzero(weight)
        lowest = on_threads(
            partial(_lowest, model, budget), count(), (trials.flows[k] for k in chosen)
        )
        for done, cost in enumerate(lowest):
            best[chosen[done]] = cost
            on_progress(0.45 + 0.5 * (done + 1) / len(chosen))
        idle[chosen] = _idle(model, t[chosen], m[chosen])
    on_progress(1.0)
    costs = trials.claimed, paid, np.fmin(best, idle), idle
    return Evidence(model, t, m, *costs, weight, sampled).verdict(accept, "samples")


@dataclass(frozen=True)
class _Budget:
    plans: int
    """The starts whose flows are re-optimised."""
    rivals: int
    """The starts, among those, that are also planned from afresh."""
    replan: Effort
    rival: Effort

    @classmethod
    def of(cls, model: Model, flows: list[Flow], seconds: float) -> "_Budget":
        """A plan costs by the edge, and more where the flows needed many steps."""
        edges = model.entries
        steps = max(100, float(np.mean([len(flow.times) for flow in flows])))
        each = 0.02 + steps * (1e-3 + 5e-7 * edges)
        if edges > 1_000:
            plans = int(np.clip(0.7 * seconds / each, 3, len(flows)))
            return cls(
                plans, int(0.3 * seconds / (8 * each)), Effort(1, 8, 1, 25), Effort(2, 6, 2, 15)
            )
        plans = int(np.clip(0.5 * seconds / each, 8 if each < 2 else 3, len(flows)))
        rivals = int(0.25 * seconds / (4 * each) + (seconds > 0 and each < 2))
        return cls(plans, rivals, Effort(1, 32, 3, 40), Effort(3, 12, 3, 30))


def _chosen(gap: np.ndarray, sampled: int, plans: int) -> np.ndarray:
    """Weights that pick starts to plan from. The most suspect stand for themselves.

    The first of the others stand for the rest. Of those climbed to, the worst few are picked too.
    """
    weight, ranked = np.zeros(len(gap)), np.argsort(-gap, kind="stable")
    suspects = ranked[ranked < sampled][: plans // 3]
    others = np.setdiff1d(np.arange(sampled), suspects)
    weight[suspects] = weight[ranked[ranked >= sampled][: 1 + plans // 12]] = 1
    weight[others[: plans - len(suspects)]] = len(others) / (plans - len(suspects))
    return weight


def _lowest(model: Model, budget: _Budget, rank: int, flow: Flow) -> float:
    cost = reoptimised(model, flow, budget.replan)
    return multistart(model, flow, cost, budget.rival) if rank < budget.rivals else cost


def _idle(model: Model, t: np.ndarray, m: np.ndarray) -> np.ndarray:
    return np.array([flow.cost for flow in follow_all(model, model.idle, t, m, tolerance=1e-7)])

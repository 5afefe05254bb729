"""Measure a value function: against a table of true values, or against plans from fresh starts."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.dgm import ValueFunction
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow, follow_all
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.planning.improve import multistart, reoptimised
from mfcp_compiler.planning.plan import Effort
from mfcp_compiler.verify.verdict import Evidence, Verdict

__all__ = ["Verdict", "feedback", "short_seconds", "verify", "verify_against"]

_KINDS = ("uniform", "face", "uniform", "vertex", "blend", "face", "uniform")
_MOST_ROUNDS = 64
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread evenly over [0, 1], however few are taken."""
_COMPILING = 6
"""The seconds that go to compilation."""


def short_seconds(model: Model) -> float:
    """The `seconds` of the verification that ends a training of the default length."""
    return float(np.interp(np.log10(_work(model)), [3, 4.7, 6], [12, 35, 100]))


def verify_against(
    model: Model,
    phi: ValueFunction,
    t: np.ndarray,
    m: np.ndarray,
    values: np.ndarray,
    *,
    accept: float = 1e-2,
) -> Verdict:
    """The errors at the times t (n,) and laws m (n, d), whose true values (n,) are given."""
    t, m, values = (np.asarray(x, float) for x in (t, m, values))
    if not len(values) or not np.isfinite(values).all():
        raise ProblemError("a table of true values needs at least one row, and a finite V in each.")
    flows = _followed(model, phi, t, m, _tolerance(model) / 10)
    paid = np.array([flow.cost for flow in flows])
    evidence = Evidence(
        model, t, m, _claims(phi, flows), paid, values, _idle(model, flows), np.ones(len(t))
    )
    return evidence.verdict(accept, "table")


def verify(
    model: Model, phi: ValueFunction, *, seconds: float = 60, accept: float = 1e-2, seed: int = 0
) -> Verdict:
    """The errors at fresh starts, where the lowest cost found stands in for the true value.

    `seconds` sizes the work to take about that long on two cores. No clock is read.
    """
    spare = max(seconds - _COMPILING, 0)
    flows = _fresh_flows(model, phi, spare / 2, np.random.default_rng([seed, 0x7E57]))
    budget = _Budget.of(model, flows, spare)
    claimed, paid = _claims(phi, flows), np.array([flow.cost for flow in flows])
    weight = _chosen(np.abs(claimed - paid) / error_scales(paid), budget.plans)
    best, idle = paid.copy(), np.full(len(flows), np.nan)
    if np.isfinite(paid).all():
        chosen = np.flatnonzero(weight)
        picked = [flows[k] for k in chosen]
        best[chosen] = on_threads(partial(_lowest, model, budget), range(len(picked)), picked)
        idle[chosen] = _idle(model, picked)
    return Evidence(
        model, *_starts(flows), claimed, paid, np.fmin(best, idle), idle, weight
    ).verdict(accept, "samples")


def feedback(phi: ValueFunction) -> Partial:
    """`phi.control` in the form whose flows are compiled once for all weights."""
    return Partial(_control, phi)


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
        plans = int(np.clip(0.55 * seconds / each, 8, len(flows)))
        rivals = int(np.ceil(0.25 * seconds / (4 * each)))
        return cls(plans, rivals, Effort(1, 32, 3, 40), Effort(3, 12, 3, 30))


def _work(model: Model) -> int:
    """What one evaluation of the feedback and the flow costs, in operations on an edge."""
    return model.entries + 49 * model.size


def _tolerance(model: Model) -> float:
    """Each edge's control has its own kinks, so many edges make a tight tolerance costly."""
    return float(np.clip(1e-11 * _work(model), 1e-9, 1e-5))


def _fresh_flows(
    model: Model, phi: ValueFunction, seconds: float, rng: np.random.Generator
) -> list[Flow]:
    """In rounds: every kind of start, and `initial` or else a point along an earlier flow."""
    starts, phase = model.state_space, rng.random()
    flows: list[Flow] = []
    t, m, spent = 0.0, model.initial, 0.0
    for rounds in range(1, _MOST_ROUNDS + 1):
        laws = np.vstack([m, *(starts.draw(rng, 1, kind) for kind in _KINDS)])
        spread = (phase + (len(flows) + np.arange(len(_KINDS))) * _GOLDEN) % 1
        times = model.horizon * np.maximum(1.25 * spread - 0.25, 0)  # a fifth of them at 0
        new = _followed(model, phi, np.append(t, times), laws, _tolerance(model))
        flows += new
        spent += sum(3e-3 + len(flow.times) * (1.2e-4 + 5e-8 * _work(model)) for flow in new)
        if spent * (1 + 0.5 / rounds) > seconds or not all(np.isfinite(f.cost) for f in new):
            break
        earlier = flows[0 if rounds % 2 else rng.integers(len(flows))]
        step = rng.integers(max(len(earlier.times) - 1, 1))
        t, m = earlier.times[step], earlier.laws[step] / earlier.laws[step].sum()
    return flows


def _chosen(gap: np.ndarray, count: int) -> np.ndarray:
    """Weights that pick `count` starts: the most suspect for themselves, the first for the rest."""
    weight = np.zeros(len(gap))
    suspects = np.argsort(-gap, kind="stable")[: count // 3]
    others = np.setdiff1d(np.arange(len(gap)), suspects)
    weight[suspects] = 1
    weight[others[: count - len(suspects)]] = len(others) / (count - len(suspects))
    return weight


def _lowest(model: Model, budget: _Budget, rank: int, flow: Flow) -> float:
    cost = reoptimised(model, flow, budget.replan)
    return multistart(model, flow, cost, budget.rival) if rank < budget.rivals else cost


def _followed(
    model: Model, phi: ValueFunction, t: np.ndarray, m: np.ndarray, tolerance: float
) -> list[Flow]:
    return follow_all(model, feedback(phi), t, m, tolerance=tolerance)


def _claims(phi: ValueFunction, flows: list[Flow]) -> np.ndarray:
    return np.array([_value(phi, flow.times[0], flow.laws[0]) for flow in flows])


def _starts(flows: list[Flow]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([flow.times[0] for flow in flows]), np.array([flow.laws[0] for flow in flows])


def _idle(model: Model, flows: list[Flow]) -> np.ndarray:
    t, m = _starts(flows)
    return np.array([flow.cost for flow in follow_all(model, model.idle, t, m, tolerance=1e-7)])


def _control(phi: ValueFunction, t: Array, m: Array) -> Array:
    return phi.control(t, m)


@jax.jit
def _value(phi: ValueFunction, t: Array, m: Array) -> Array:
    return phi.value(t, m)

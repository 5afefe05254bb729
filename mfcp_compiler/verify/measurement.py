"""Measure a value function: against a table of true values, or against plans from fresh starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from mfcp_compiler.dgm.networks import AgentFunction
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow, follow_idle
from mfcp_compiler.flow.keeping import measured, worst_violation
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.planning.improve import multistart, reoptimised
from mfcp_compiler.planning.plan import Effort, plan
from mfcp_compiler.verify.agent_measurement import verify_agents
from mfcp_compiler.verify.feedback import (
    FOLLOWED,
    Embedded,
    Learned,
    is_followed,
    is_game,
    own_flow,
    placed,
)
from mfcp_compiler.verify.game_measurement import GameTrials, verify_game, verify_game_against
from mfcp_compiler.verify.starts import Trials, chosen, usual_tolerance, work
from mfcp_compiler.verify.verdict import Evidence, Verdict

_PLANNED = 2e-4
"""The tolerance of a plan within constraints."""
COMPILING = 6
"""The seconds that go to compilation."""


def short_seconds(model: Model) -> float:
    """The `seconds` of the verification that ends a training of the default length."""
    return float(np.interp(np.log10(work(model)), [3, 4.7, 6], [12, 35, 100]))


def verify_against(
    model: Model,
    learned: Learned,
    t: np.ndarray,
    m: np.ndarray,
    values: np.ndarray,
    *,
    parameters: np.ndarray | None = None,
    accept: float = 1e-2,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Verdict:
    """The errors at the times t (n,) and points m, whose true values (n,) are given."""
    t, m, values = (np.asarray(x, float) for x in (t, m, values))
    if not len(values) or not np.isfinite(values).all():
        raise ProblemError("a table of true values needs at least one row, and a finite V in each.")
    trials, m = _trials(model, learned, sharper=10), placed(learned, m, parameters)
    for first in range(0, len(t), 16):
        on_progress(first / len(t))
        trials.follow(t[first : first + 16], m[first : first + 16])
    if isinstance(trials, GameTrials):
        return _in_own_terms(model, learned, verify_game_against(trials, values, accept))
    own = [own_flow(model, learned, flow) for flow in trials.flows]
    paid, violations = _outcomes(own)
    costs = paid if is_followed(learned) else trials.claimed, paid, values, _idle(own)
    evidence = Evidence(trials.model, t, m, *costs, np.ones(len(t)), len(t))
    return _verdict(model, learned, evidence, violations, accept, "table")


def verify(
    model: Model,
    learned: Learned,
    *,
    seconds: float = 60,
    accept: float = 1e-2,
    seed: int = 0,
    pinned: np.ndarray | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Verdict:
    """The errors at fresh starts, where the lowest cost found stands in for the true value.

    `seconds` sizes the work to take about that long on two cores. No clock is read.
    """
    spare, rng = max(seconds - COMPILING, 0), np.random.default_rng([seed, 0x7E57])
    if isinstance(learned, AgentFunction):
        return verify_agents(model, learned, spare, accept, seed, on_progress)
    trials = _trials(model, learned, pinned)
    closed, constrained = trials.model, bool(len(model.constraints))
    is_varied = isinstance(learned, Embedded) and learned.embedding.varied
    trials.on_spent = lambda spent: on_progress(min(spent / (1.5 * spare + 1), 0.45))
    if isinstance(trials, GameTrials):
        return _in_own_terms(model, learned, *verify_game(trials, spare, accept, rng, on_progress))
    trials.sample(0.45 * spare, rng)
    sampled, budget = len(trials.flows), _Budget.of(model, trials.flows, spare)
    if np.isfinite(trials.paid).all():
        trials.climb(0.2 * spare, rng)
    t, m, own = trials.t, trials.m, [own_flow(model, learned, flow) for flow in trials.flows]
    paid, violations = _outcomes(own)
    breaks = violations > accept / 10
    # The less a flow breaks a constraint, the likelier it is that another would keep it.
    suspicion = np.where(breaks, accept / (violations + 1e-300), trials.gaps(sampled))
    weight = chosen(suspicion, sampled, budget.plans)
    best, idle = paid.copy(), np.full(len(paid), np.nan)
    if np.isfinite(paid).all():
        picked = np.flatnonzero(weight)
        flows = [(own if constrained or is_varied else trials.flows)[k] for k in picked]
        seek = _lowest_within if constrained else _lowest
        for done, cost in enumerate(on_threads(partial(seek, budget), count(), flows)):
            best[picked[done]] = cost
            on_progress(0.45 + 0.5 * (done + 1) / len(picked))
        idle[picked] = _idle([own[k] for k in picked])
    on_progress(1.0)
    kept = np.where(weight > 0, best != np.inf, ~breaks)  # elsewhere V may have no value
    kept[0] = True
    first, m[0] = m[0].copy(), closed.initial  # whatever its dials and parameters
    costs = (
        paid if is_followed(learned) else trials.claimed,
        paid,
        best if len(model.allowances) else np.fmin(best, idle),
        idle,
    )
    t, m, claimed, paid, best, idle, weight = (x[kept] for x in (t, m, *costs, weight))
    evidence = Evidence(closed, t, m, claimed, paid, best, idle, weight, int(kept[:sampled].sum()))
    verdict = _verdict(model, learned, evidence, violations[kept], accept, "samples", first)
    return replace(verdict, left_out=int(np.sum(~kept)))


def _trials(model: Model, learned: Learned, pinned: Any = None, sharper: float = 1) -> Trials:
    """A game's flows only give the times at which its best replies are worked out."""
    tolerance = max(usual_tolerance(model), FOLLOWED * (is_followed(learned) or is_game(learned)))
    return (GameTrials if is_game(learned) else Trials)(model, learned, tolerance / sharper, pinned)


def _outcomes(flows: list[Flow]) -> tuple[np.ndarray, np.ndarray]:
    """What each pays, and its worst violation."""
    worst = [worst_violation(flow.constraints)[1] for flow in flows]
    return np.array([flow.cost for flow in flows]), np.array(worst)


def _verdict(
    model: Model,
    learned: Learned,
    evidence: Evidence,
    violations: np.ndarray,
    accept: float,
    source: str,
    first: np.ndarray | None = None,
) -> Verdict:
    worst = float(np.nan_to_num(violations, nan=1.0).max()) if len(model.constraints) else None
    return _in_own_terms(model, learned, evidence.verdict(accept, source, worst), first)


def _in_own_terms(
    model: Model, learned: Learned, verdict: Verdict, first: np.ndarray | None = None
) -> Verdict:
    """`first` is the start that `initial` stands for in the verdict."""
    if not (isinstance(learned, Embedded) and (point := verdict.worst_point)):
        return verdict
    embedding, x = learned.embedding, np.array(point["m"])
    x = first if first is not None and np.array_equal(x, embedding.closed.initial) else x
    m, left = embedding.split(x)
    names = embedding.varied.names if embedding.varied else ()
    more = {
        "left": dict(zip(model.constraints.budgets, left.tolist(), strict=True)),
        "parameters": dict(zip(names, embedding.values_of(x).tolist(), strict=True)),
    }
    point |= {"m": m.tolist()} | {key: part for key, part in more.items() if part}
    return replace(verdict, worst_point=point)


@dataclass(frozen=True)
class _Budget:
    plans: int
    """The starts whose flows are re-optimised."""
    rivals: int
    """The starts, among those, that are also planned from afresh."""
    replan: Effort
    rival: Effort

    @classmethod
    def of(cls, model: Model, flows: list[Flow], seconds: float) -> _Budget:
        """A plan costs by the edge, and more where the flows needed many steps."""
        edges = model.entries
        steps = max(100, float(np.mean([len(flow.times) for flow in flows])))
        each = 0.02 + steps * (1e-3 + 5e-7 * edges)
        if len(model.constraints):
            each = 0.2 + 2e-3 * (model.size + model.lower.size) ** 2
            plans = int(np.clip(0.6 * seconds / each, 3, len(flows)))
            return cls(plans, plans // 4, *(Effort.for_the_cost(model, n) for n in (0, 3)))
        if edges > 1_000:
            plans = int(np.clip(0.7 * seconds / each, 3, len(flows)))
            return cls(
                plans, int(0.3 * seconds / (8 * each)), Effort(1, 8, 1, 25), Effort(2, 6, 2, 15)
            )
        plans = int(np.clip(0.5 * seconds / each, 8 if each < 2 else 3, len(flows)))
        rivals = int(0.25 * seconds / (4 * each) + (seconds > 0 and each < 2))
        return cls(plans, rivals, Effort(1, 32, 3, 40), Effort(3, 12, 3, 30))


def _lowest(budget: _Budget, rank: int, flow: Flow) -> float:
    cost = reoptimised(model := _model_of(flow), flow, budget.replan)
    return multistart(model, flow, cost, budget.rival) if rank < budget.rivals else cost


def _lowest_within(budget: _Budget, rank: int, flow: Flow) -> float:
    """inf where no flow is found that keeps the constraints."""
    keeps = worst_violation(flow.constraints)[1] < 1e-6
    effort = budget.replan if keeps and rank >= budget.rivals else budget.rival
    left = None if flow.left is None else flow.left[0]
    start = flow.times[0], flow.laws[0]
    best = plan(_model_of(flow), *start, left=left, guess=flow, tolerance=_PLANNED, effort=effort)
    return min(best.cost, flow.cost if keeps else np.inf)


def _idle(flows: list[Flow]) -> np.ndarray:
    """The cost of doing nothing from their starts. It has none if it breaks a constraint."""

    def resting(flow: Flow) -> Flow:
        return follow_idle(_model_of(flow), flow.times[0], flow.laws[0], 1e-7)

    paid, violations = _outcomes([measured(_model_of(x), x) for x in on_threads(resting, flows)])
    return np.where(violations < 1e-6, paid, np.nan)


def _model_of(flow: Flow) -> Model:
    assert flow.model is not None
    return flow.model

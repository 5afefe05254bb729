"""A feedback, and a fixed plan, in a world whose parameters differ from the model's."""

from dataclasses import dataclass, field, fields
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.codegen.compiled_variation import variation, with_formulas
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.flow.keeping import measured
from mfcp_compiler.model import Model, Policy
from mfcp_compiler.model.given import start_of
from mfcp_compiler.model.variation import require_rates
from mfcp_compiler.planning.result import Plan
from mfcp_compiler.runs.solution import Solution
from mfcp_compiler.studies.question import Question
from mfcp_compiler.tables.scenarios import Given, checked_values
from mfcp_compiler.verify.feedback import aimed, feedback


@dataclass(frozen=True, eq=False)
class Mismatch(Flow):
    """The flow under the learned feedback, which goes on believing the model."""

    fixed_plan: Flow = field(kw_only=True)
    """The model's own optimal controls, played whatever the law does."""
    optimum: Plan = field(kw_only=True)
    """With the truth known."""


def in_another_world(solution: Solution, truth: Given, question: Question) -> Mismatch:
    believed, world = solution.model, _world(solution, truth)
    t, m, left = start_of(world, question.t, question.initial, question.left)
    point = np.append(m, left)
    if solution.embedding:
        solution.region.require_extent(point)
    dials = aimed(believed, solution.network, np.array([t]), point[None])[0, len(point) :]
    flow = _followed(world, feedback(solution.network, dials), t, m, left)
    if not (planned := question.plan(believed)).feasible:
        raise ProblemError(f"the model itself has no plan from this start: {planned.reason}.")
    parts = {x.name: getattr(flow, x.name) for x in fields(flow)}
    fixed = replayed(world, planned, t, m, left)
    return Mismatch(**parts, fixed_plan=fixed, optimum=question.plan(world))


def replayed(model: Model, plan: Plan, t: float, m: np.ndarray, left: np.ndarray) -> Flow:
    if plan.controls.shape[1:] != model.lower.shape or plan.laws.shape[1] != model.size:
        raise ProblemError("the plan is of a problem with other states or controls.")
    if (
        not len(plan.controls)
        or t < plan.times[0]
        or (plan.times[-1] < model.end * (1 - 1e-9) and not model.is_endless)
    ):
        raise ProblemError(
            f"the plan runs from t = {plan.times[0]:g} to {plan.times[-1]:g}, which does not "
            f"cover this flow, from {t:g} to {model.end:g}."
        )
    return _followed(model, plan.policy, t, m, left, plan.times)


def _world(solution: Solution, truth: Given) -> Model:
    """What `truth` does not name is as the solution believes."""
    named = checked_values(truth)
    if any(x.ndim for x in named.values()):
        raise ProblemError("the truth has one value of each parameter.")
    source, values = with_formulas(solution.source), dict(named)
    usual = variation(source, tuple(solution.ranges)).usual
    for name, x, y in zip(solution.ranges, solution.chosen({}), usual, strict=True):
        values |= {name: x} if x != y and name not in named else {}
    for name in named:
        if other := source.problem.inputs.follower(name, values.keys() - named.keys()):
            raise ProblemError(
                f"{other} is derived from {name}, but it is set too. Give the truth of {other}."
            )
    models, row = variation(source, tuple(values)), np.array(list(values.values()))
    require_rates(models, row[None])
    if (world := models.at(row)).horizon != solution.model.horizon:
        raise ProblemError("the truth cannot have another T: the feedback knows only its own.")
    return world


def _followed(
    model: Model, policy: Policy, t: float, m: np.ndarray, left: np.ndarray, at: Any = ()
) -> Flow:
    """A control that this world does not allow is cut back to its bound."""
    within = Partial(_within, policy, model.lower, model.upper)
    return measured(model, follow(model, within, t, m, at=at, left=left, patience=32))


def _within(policy: Partial, lower: Array, upper: Array, t: Array, m: Array) -> Array:
    return jnp.clip(policy(t, m), lower, upper)

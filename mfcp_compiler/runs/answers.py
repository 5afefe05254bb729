"""What following the feedback adds to a network's answer: whether V exists, and more digits."""

from dataclasses import replace
from functools import partial

import numpy as np

from mfcp_compiler.errors import Infeasible
from mfcp_compiler.flow.keeping import worst_violation
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.planning.plan import Effort, Plan, plan
from mfcp_compiler.verify.feedback import Learned, follow_learned

KEPT = 1e-3
"""The share of its bound by which a feedback may miss a cap or a target."""


def broken_constraints(
    model: Model, learned: Learned, t: np.ndarray, points: np.ndarray
) -> list[str]:
    """For each point, in words, the constraint that the feedback breaks most from there, if any."""
    flows = on_threads(partial(follow_learned, model, learned, tolerance=1e-7), t, points)
    worst = (worst_violation(flow.constraints) for flow in flows)
    return [f"'{name}' by {x:.2g} of its bound" * (not x <= KEPT) for name, x in worst]


def no_value(model: Model, t: float, point: np.ndarray, broken: str) -> Infeasible:
    """A plan tells whether the start or the feedback is to blame."""
    m, left = np.split(point, [model.size])
    best = plan(
        model, t, m, left=left, tolerance=1e-3, effort=replace(Effort.full(model), lists=False)
    )
    if not best.feasible:
        return Infeasible(f"V has no value at this start: {best.reason}.")
    return Infeasible(
        f"the feedback breaks the constraint {broken} from this start, so it gives no value. "
        "A flow that keeps it exists: use `eval --polish` or `plan`, or train further."
    )


def polish(model: Model, learned: Learned, t: float, point: np.ndarray) -> Plan:
    m, left = np.split(point, [model.size])
    flow = follow_learned(model, learned, t, point, tolerance=1e-5)
    effort = replace(Effort.full(model), guesses=0, lists=False)
    return plan(model, t, m, left=left, guess=flow, tolerance=1e-6, effort=effort)

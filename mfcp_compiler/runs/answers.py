"""What following the feedback adds to a network's answer: whether V exists, and more digits."""

from typing import Any, NoReturn

import numpy as np

from mfcp_compiler.errors import Infeasible
from mfcp_compiler.flow.keeping import worst_violation
from mfcp_compiler.games.equilibria import equilibria
from mfcp_compiler.model import Model
from mfcp_compiler.planning import improve
from mfcp_compiler.planning.plan import Effort, Plan, plan
from mfcp_compiler.verify.feedback import FOLLOWED, Learned, follow_learned, is_game

_POLISHED = 1e-6
KEPT = 1e-3
"""The share of its bound by which a feedback may miss a cap or a target."""


def paid_from(model: Model, learned: Learned, t: float, point: np.ndarray) -> tuple[float, str]:
    """What the feedback pays and, in words, the constraint that it breaks most, if any."""
    flow = follow_learned(model, learned, t, point, tolerance=FOLLOWED)
    name, violation = worst_violation(flow.constraints)
    return flow.cost, f"'{name}' by {violation:.2g} of its bound" * (not violation <= KEPT)


def feasible(best: Any) -> Any:
    if not best.feasible:
        raise Infeasible(f"V has no value at this start: {best.reason}.")
    return best


def refuse(model: Model, t: float, point: np.ndarray, broken: str) -> NoReturn:
    """A plan tells whether the start or the feedback is to blame."""
    m, left = np.split(point, [model.size])
    feasible(plan(model, t, m, left=left, tolerance=1e-3, effort=Effort.for_the_cost(model, 8)))
    raise Infeasible(
        f"the feedback breaks the constraint {broken} from this start, so it gives no value. "
        "A flow that keeps it exists: use `eval --polish` or `plan`, or train further."
    )


def polished(model: Model, learned: Learned, t: float, point: np.ndarray) -> Any:
    m, left = np.split(point, [model.size])
    if is_game(learned):
        flow = follow_learned(model, learned, t, point, tolerance=1e-6)
        return equilibria(model, t, m, _POLISHED, guess=flow, anchors=0)[0]
    is_free = not len(model.constraints)
    flow = follow_learned(model, learned, t, point, tolerance=1e-8 if is_free else 1e-5)
    options: dict = {"tolerance": _POLISHED, "effort": Effort.for_the_cost(model, guesses=0)}
    quick = improve.polished(model, flow, _POLISHED) if is_free else None
    return quick or plan(model, t, m, left=left, guess=flow, **options)


def cost_and_error(plans: list[Plan]) -> np.ndarray:
    """(2, n), with NaN where no flow keeps the constraints."""
    return np.array([(x.cost, x.error) if x.feasible else (np.nan,) * 2 for x in plans]).T

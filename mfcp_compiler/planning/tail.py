"""What a plan with no horizon leaves beyond its cut-off."""

from dataclasses import replace

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.planning.result import Plan


def with_tail(model: Model, best: Plan) -> Plan:
    """A population that grows leaves more beyond the cut-off than the discount alone would."""
    half = np.searchsorted(best.times, best.times[-1] / 2) - 1
    points = ((best.times[k], best.laws[k], best.controls[k]) for k in (half, -1))
    early, late = (abs(float(model.field(*point).cost)) + 1e-300 for point in points)
    decay = model.discount - np.log(late / early) / (best.times[-1] - best.times[half])
    if decay < model.discount / 5:
        raise ProblemError(
            f"the population in {model.states[best.laws[-1].argmax()]} blows up: its cost grows "
            "about as fast as it is discounted, or faster. Give a horizon, or a larger discount."
        )
    at_end = late * model.fading(best.times[-1]) * np.exp(-decay * (model.end - best.times[-1]))
    if (tail := at_end / decay) < best.error:
        return best
    reason = "the cost did not settle: the population still grows where the flow is cut off"
    return replace(best, error=best.error + 2 * tail, settled=False, reason=reason)

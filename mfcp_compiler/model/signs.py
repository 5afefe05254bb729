"""A rate must not be negative: mass would run backwards, at a cost of no meaning."""

from typing import Any

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.model import Model


def is_negative(model: Model, rate: Any, largest: Any = 0.0, slack: float = 1e-9) -> Any:
    """Beyond rounding, and the share `slack` of the largest rate by which a step may overshoot."""
    return rate < -slack * largest - 1e-10 / model.horizon


def bad_rate(model: Model, edge: int, rate: float, place: str) -> ProblemError:
    i, j = model.graph.source[edge], model.graph.target[edge]
    return ProblemError(
        f"the rate {model.states[i]} -> {model.states[j]} is {rate:.4g} at {place}. A rate must be "
        "a number that is not negative: narrow the bounds of its controls, write Max(0, ...), or "
        "start where flows keep away from there (`domain`, `initial`)."
    )

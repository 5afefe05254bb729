"""A rate must be finite and not negative, or mass would come from nothing or run backwards."""

from typing import Any

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.model import Model


def is_negative(model: Model, rate: Any, largest: Any = 0.0, slack: float = 1e-9) -> Any:
    """Beyond rounding, and the share `slack` of the largest rate by which a step may overshoot."""
    return rate < -slack * largest - 1e-10 / model.end


def is_infinite(model: Model, rate: Any) -> Any:
    """So large that it moves mass out of an empty state, which holds only the floor."""
    return rate * model.end * (model.floor or 1e-300) > 1e-9


def edge_name(model: Model, edge: int) -> str:
    ends = (*model.states, "")
    return f"{ends[model.graph.source[edge]]} -> {ends[model.graph.target[edge]]}".strip()


def bad_rate(model: Model, edge: int, rate: float, place: str) -> ProblemError:
    name = edge_name(model, edge)
    if rate > 0:
        return ProblemError(
            f"the rate {name} is infinite at {place}, so mass is "
            "not conserved. Bound the rate, as in Min(u / m[S], 100), or add a small number to "
            "what it divides by."
        )
    return ProblemError(
        f"the rate {name} is {rate:.4g} at {place}. A rate must be "
        "a number that is not negative: mend its data, narrow the bounds of its controls, write "
        "Max(0, ...), or start where flows keep away from there (`domain`, `initial`)."
    )

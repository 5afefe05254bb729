"""A user's times, laws and budgets, checked against a Model."""

from typing import Any

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.model import Model
from mfcp_compiler.tables import checked_points
from mfcp_compiler.tables.budgets import Left, checked_left


def points_of(model: Model, t: Any, m: Any, left: Left = None) -> tuple[np.ndarray, ...]:
    """One time, law and what is left of each budget, or a batch. With no law it is `initial`."""
    law = model.initial if m is None else m
    t, m = checked_points(t, law, model.states, model.horizon, model.is_open)
    whole = dict(zip(model.constraints.budgets, model.allowances, strict=True))
    return t, m, checked_left(left, whole, t.shape)


def start_of(
    model: Model, t: float, initial: Any, left: Left = None
) -> tuple[float, np.ndarray, np.ndarray]:
    if not isinstance(model, Model):
        raise ProblemError(f"expected a Model, not a {type(model).__name__}: compile it first.")
    time, m, remaining = points_of(model, t, initial, left)
    if m.ndim != 1:
        raise ProblemError("give one start: a time and one law.")
    return float(time), m, remaining

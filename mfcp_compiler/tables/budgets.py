"""What is left of each budget, as a user gives it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.tables.numerals import Notation
from mfcp_compiler.tables.scenarios import by_name

Left = Mapping[str, Any] | Sequence[str] | str | None
"""By the budget's name: a number, or one for each point. As text, name=number."""


def checked_left(left: Left, whole: Mapping[str, float], points: tuple[int, ...]) -> np.ndarray:
    """(*points, budgets). A budget that is not named is `whole`."""
    given = by_name(left, "budget=5")
    for name in (name for name in given if name not in whole):
        remedy = nearest(str(name), whole) or "This problem has no integral(...) in [constraints]."
        raise ProblemError(f"there is no budget '{name}'. {remedy}")
    table = np.empty((*points, len(whole)))
    for k, (name, amount) in enumerate((dict(whole) | given).items()):
        try:
            table[..., k] = (
                Notation.of([amount]).value(amount) if isinstance(amount, str) else amount
            )
        except TypeError, ValueError:
            raise ProblemError(f"left[{name}] must be a number, or one for each point.") from None
        if not np.isfinite(table[..., k]).all():
            raise ProblemError(f"left[{name}] must be finite.")
    return table

"""Results as named columns, headed as a points file is, so that one can be read back as points."""

from typing import Any

import jax
import numpy as np
lazy import pandas as pd

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.batches import padded
from mfcp_compiler.model.model import Model
from mfcp_compiler.tables.dates import dates_at, spelled

Columns = dict[str, np.ndarray]


class Tabular:
    """A result that knows its model, and so the names of its columns."""

    model: Model | None

    def to_frame(self) -> pd.DataFrame:
        """The columns that `--csv` writes."""
        frame = pd.DataFrame(self.columns())
        return frame.assign(date=pd.to_datetime(frame["date"])) if "date" in frame else frame

    def columns(self) -> Columns:
        if self.model is not None:
            return self._columns(self.model)
        if "_kept" not in vars(self):
            raise ProblemError("this result was made without a model, so it has no names.")
        return vars(self)["_kept"]

    def _columns(self, model: Model) -> Columns:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """A model's functions cannot be pickled, so the columns stand in for it."""
        return vars(self) | ({"model": None, "_kept": self.columns()} if self.model else {})


def point_columns(
    model: Model, t: np.ndarray, m: np.ndarray, left: np.ndarray | None = None
) -> Columns:
    dates = {"date": spelled(dates_at(model.start_date, t))} if model.start_date else {}
    masses = {f"m[{name}]": mass for name, mass in zip(model.states, m.T, strict=True)}
    budgets = () if left is None else zip(model.constraints.budgets, left.T, strict=True)
    return {"t": t, **dates, **masses, **{f"left[{name}]": x for name, x in budgets}}


def control_columns(model: Model, listed: np.ndarray) -> Columns:
    """(n, k) by label."""
    return dict(zip(control_headers(model), listed.T, strict=True))


def control_headers(model: Model) -> list[str]:
    """A control named like another column is told apart from it."""
    taken = {"value", "date", *model.states}
    return [f"control {label}" if label in taken else label for label in model.control_labels]


def flow_columns(
    model: Model, t: np.ndarray, m: np.ndarray, controls: np.ndarray, left: np.ndarray | None
) -> Columns:
    """A plan has one control fewer than times, and its last row repeats the last."""
    if not len(controls):
        return point_columns(model, t, m, left)
    listed = np.asarray(jax.vmap(model.listed_controls)(controls))
    return point_columns(model, t, m, left) | control_columns(model, padded(listed, len(t)))


def value_columns(model: Model, values: np.ndarray) -> Columns:
    """A game's U, (n, d), by state."""
    return {f"U[{name}]": x for name, x in zip(model.states, values.T, strict=True)}

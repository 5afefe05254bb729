"""The value of an entry of [parameters]."""

import math
from typing import Any

import numpy as np

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem import limits, nodes
from mfcp_compiler.problem.declarations import Declaration
from mfcp_compiler.problem.form import Members, TimeSeries
from mfcp_compiler.problem.names import Names
from mfcp_compiler.problem.scope import Scope
from mfcp_compiler.problem.source import Place

SERIES_KEYS = ("t", "values", "interp")


def parameter_value(names: Names, declared: Declaration) -> np.ndarray | TimeSeries | None:
    """None for a formula to substitute: one that varies in time, or has too many entries."""
    place, members = declared.place, names.members(declared.indices)
    if declared.is_on_edges and isinstance(place.value, str):
        raise ProblemError(place.value)
    if isinstance(place.value, dict):
        if declared.indices:
            raise ProblemError("a time series takes no index.")
        return _series(names, place)
    if not isinstance(place.value, list | np.ndarray):
        return _tabulated(names, place, members)
    array = numbers(names, place, place.value)
    if declared.indices and array.shape != members.shape:
        raise ProblemError(
            f"'{declared.name}' has the shape {array.shape}, but its indices have {members.shape}."
        )
    return array


def numbers(names: Names, place: Place, value: Any) -> np.ndarray:
    """Nested lists of numbers and formulas, as an array."""
    if isinstance(value, np.ndarray):
        array = value
    elif isinstance(value, list) and all(type(x) in (int, float) and abs(x) < 1e300 for x in value):
        array = np.array(value, dtype=float)
    elif isinstance(value, list):
        rows = [numbers(names, place, x) for x in value]
        if len({row.shape for row in rows}) > 1 or rows[0].ndim > 8:
            raise place.error(f"the rows of '{place.path[-1]}' must all have the same length.")
        array = np.stack(rows)
    else:
        array = np.asarray(names.constant(place, "a parameter", value))
    if not array.size or np.isnan(array).any():
        raise place.error(f"'{place.path[-1]}' is empty, or holds nan.")
    return array


def _tabulated(names: Names, place: Place, members: Members) -> np.ndarray | None:
    if math.prod(members.shape) > limits.STORED_ENTRIES:
        return None
    formula = names.read(place, Scope("a parameter", time=nodes.t, infinite=True), members)
    if formula.has(nodes.t):
        return None
    array = names.evaluator(formula).listed(formula, members).reshape(members.shape).astype(float)
    if np.isnan(array).all():
        raise ProblemError(f"{formula} is not a real number at these parameters.")
    return array


def _series(names: Names, place: Place) -> TimeSeries:
    table = place.value
    for key, entry in place.entries():
        if key not in (*SERIES_KEYS, "start"):
            raise entry.error(f"unknown key '{key}'. {nearest(key, (*SERIES_KEYS, 'file'))}")
    if not table.keys() >= set(SERIES_KEYS) or str(table["interp"]) not in ("step", "linear"):
        raise ProblemError('a time series needs t, values, and interp = "step" or "linear".')
    times, values = (numbers(names, place, table[key]) for key in ("t", "values"))
    if times.ndim != 1 or times.shape != values.shape:
        raise ProblemError(
            f"t and values must be lists of one length, but have the shapes "
            f"{times.shape} and {values.shape}."
        )
    if not np.isfinite([times, values]).all():
        raise ProblemError("a time series must be finite.")
    if (backward := np.diff(times) <= 0).any():
        k = backward.argmax()
        raise ProblemError(f"times must increase, but {times[k + 1]:g} follows {times[k]:g}.")
    return TimeSeries(times, values, table["interp"], _start_date(table.get("start")))


def _start_date(start: Any) -> str | None:
    try:
        return None if start is None else str(np.datetime64(str(start)))
    except ValueError:
        raise ProblemError(f"start is a date, such as 2021-05-03, not '{start}'.") from None

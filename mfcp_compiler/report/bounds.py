"""Each constraint's bound, beside what it limits."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from mfcp_compiler.model import Model
from mfcp_compiler.report.chart import COLOURS, Table, label, legend, swatch
from mfcp_compiler.report.time_axes import TimeAxis

_MOST_PANELS = 6
_MOST_MEMBERS = 6
_LIMITED = {"budget": "spent so far"}

Sides = tuple[np.ndarray, np.ndarray]
"""Each row's left side and its bound at each time, (k, n)."""


def bound_panels(model: Model, time: TimeAxis, sides: Sides) -> list[Callable[[Axes], None]]:
    return [partial(_draw, model, time, sides, rows) for rows in _shown(model, sides)]


def bound_columns(model: Model, sides: Sides) -> Table:
    rows, labels = np.hstack([np.zeros(0, int), *_shown(model, sides)]), model.constraints.labels
    words = zip(("limited by", "bound of"), sides, strict=True)
    return {f"{word} {labels[k]}": side[:, k] for word, side in words for k in rows}


def _shown(model: Model, sides: Sides) -> list[np.ndarray]:
    """For each constraint, the members that come nearest to their bounds."""
    constraints, (left, bound) = model.constraints, sides
    if not len(constraints):
        return []
    nearness = ((left - bound) * constraints.orientation[None]).max(axis=0) / model.constraint_sizes
    names = np.array(constraints.names)
    families = (np.flatnonzero(names == name) for name in list(dict.fromkeys(names))[:_MOST_PANELS])
    return [np.sort(x[np.argsort(-nearness[x], kind="stable")[:_MOST_MEMBERS]]) for x in families]


def _draw(model: Model, time: TimeAxis, sides: Sides, rows: np.ndarray, axes: Axes) -> None:
    constraints, (left, bound), keys = model.constraints, sides, {}
    kind, name, sign = (
        x[rows[0]] for x in (constraints.kinds, constraints.names, constraints.signs)
    )
    is_common = not np.ptp(bound[:, rows], axis=1).any()
    for k, colour in zip(rows, COLOURS, strict=False):
        key = constraints.labels[k] if len(rows) > 1 else _LIMITED.get(kind, "left side")
        [keys[key]] = axes.plot(time.times, left[:, k], color=colour, lw=1.4)
        axes.plot(time.times, bound[:, k], color="black" if is_common else colour, ls=":", lw=1.2)
    words = {"<=": "at most", ">=": "at least", "==": "equal to"}[sign]
    keys[words + " at T" * (kind in ("budget", "target"))] = swatch(linestyle=":", linewidth=1.2)
    label(axes, title=f"Constraint {name}")
    time.apply(axes)
    legend(axes, keys)

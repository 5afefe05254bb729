"""The best control on one mesh, by projected L-BFGS in the metric of the problem.

A control acts through the mass that it moves, its cell's length and the discount, which span many
orders of magnitude. SciPy's L-BFGS-B takes no such metric, and it changes with every step.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mfcp_compiler.model import Model
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.runge_kutta import MOST_STEPS
from mfcp_compiler.planning.transcription import Sweep, Transcription
from mfcp_compiler.planning.watch import report

_REFIT, _UNSTABLE = 1.7, 2.5
"""The step-error ratios at which the steps are fitted anew, and a trial is not believed."""
_LINGERS = 0.75
"""The least share of the metric that is left after a step.

What was learned while a state was full would throw its controls about once it is empty.
"""
_HISTORY_ENTRIES = 2**22

Bounds = tuple[np.ndarray, np.ndarray]
"""Lower and upper bounds on the controls."""


@dataclass(frozen=True, eq=False)
class Iterate:
    problem: Transcription
    controls: np.ndarray
    sweep: Sweep
    gradient: np.ndarray
    metric: np.ndarray
    costates: np.ndarray
    """Each cell's mean."""
    node_costates: np.ndarray

    @property
    def loss(self) -> np.ndarray:
        """What each cell loses by holding its control still."""
        return mesh.losses(self.problem.model, self.problem.nodes, self.controls, self.metric)


Until = Callable[[Iterate], bool]
"""Whether a descent may end at a point."""


@dataclass(frozen=True, eq=False)
class Descent:
    best: Iterate
    gain: float
    """What was saved, each step measured on its own discretisation."""
    slack: float
    """What the last few steps saved: an estimate of what is left to save."""
    iterations: int


def on_mesh(
    model: Model,
    m: np.ndarray,
    nodes: np.ndarray,
    controls: np.ndarray,
    step_tolerance: float,
    blur: float | None = None,
) -> Iterate | None:
    """The point that a descent starts from. None if its cost is not finite."""
    problem = Transcription(model, m, nodes, np.ones(len(controls), int), step_tolerance, blur)
    return fitted(problem, model.control_set.project(controls))


def fitted(problem: Transcription, controls: np.ndarray, anew: bool = False) -> Iterate | None:
    """With steps fitted to this control. None if no steps give it a finite cost.

    Unless `anew`, steps that are short enough are kept.
    """
    for attempt in range(12):
        sweep = problem.forward(controls)
        finite = np.isfinite(sweep.cost)
        if finite and sweep.error_ratio.max() <= 1.2 and (attempt or not anew):
            return Iterate(problem, controls, sweep, *problem.backward(controls, sweep))
        if not finite and sweep.error_ratio.max() <= 1.2:
            break
        error_ratio = np.clip(
            np.nan_to_num(sweep.error_ratio, nan=1.5), 0 if attempt == 0 else 1, 8
        )
        substeps = np.maximum(np.ceil(problem.substeps * error_ratio), 1).astype(int)
        if substeps.sum() > MOST_STEPS:
            break
        problem = replace(problem, substeps=substeps)
    return None


def descend(
    point: Iterate,
    tolerance: float,
    iterations: int,
    *,
    share: float = 0.0,
    box: Bounds | None = None,
    until: Until = lambda point: False,
) -> Descent:
    """Go on until the last few steps save under `tolerance` of the cost, or `share` of the gain."""
    memory = _Memory(point.controls.size)
    box = box or (point.problem.model.lower, point.problem.model.upper)
    savings: list[float] = []
    slack = np.inf
    while len(savings) < iterations and not until(point):
        if point.problem.blur is None:
            report(point.sweep.cost, len(point.controls), point)
        new = _line_search(point, memory.direction(point, box), box)
        if new is None and memory.rows:
            memory.rows.clear()
            continue
        if new is None:
            at_bounds = np.array_equal(
                np.clip(point.controls - point.gradient, *box), point.controls
            )
            slack = 0.0 if at_bounds else sum(savings[-1:])
            break
        savings.append(point.sweep.cost - new.sweep.cost)
        memory.learn(point, new)
        point = new
        ratio, steps = point.sweep.error_ratio, point.problem.substeps
        if ratio.max() > _REFIT or np.ceil(ratio * steps).sum() < steps.sum() / 2:
            if not (refitted := fitted(point.problem, point.controls, anew=True)):
                break  # no steps are short enough, so none further can be believed
            point = refitted
            continue
        recent, size = max(3, len(savings) // 4), point.sweep.size
        slack = sum(savings[-recent:])
        if len(savings) >= recent and slack <= tolerance * size + share * min(sum(savings), size):
            break
    return Descent(point, sum(savings), min(slack, sum(savings)), len(savings))


class _Memory:
    """The last steps s and the changes y of the gradient over them, as the rows of two matrices.

    The two loops of L-BFGS are then four products and two small triangular solves.
    """

    def __init__(self, size: int) -> None:
        length = int(np.clip(_HISTORY_ENTRIES // (size + 1), 2, 20))
        self.s, self.y = np.zeros((2, length, size))
        self.products = np.zeros((length, length))  # s_i . y_j
        self.rows: list[int] = []  # oldest first
        self.scale, self.metric = 1.0, np.zeros(size)

    def direction(self, point: Iterate, box: Bounds) -> np.ndarray:
        (lower, upper), u, g = box, point.controls, point.gradient
        free = ((u > lower) | (g < 0)) & ((u < upper) | (g > 0)) & (point.metric > 0)
        free, q = free.ravel(), (g * free).ravel()
        n = len(self.rows)
        s, y, age = self.s[:n], self.y[:n], np.argsort(self.rows)
        products = self.products[:n, :n] * (age[:, None] <= age[None, :])
        shares = np.linalg.solve(products, s @ q)
        q -= shares @ y
        q *= free
        np.divide(q, np.maximum(self.metric, point.metric.ravel()), out=q, where=free)
        q *= -self.scale
        q -= np.linalg.solve(products.T, products.diagonal() * shares + y @ q) @ s
        q *= free
        return q.reshape(u.shape)

    def learn(self, old: Iterate, new: Iterate) -> None:
        row = self.rows.pop(0) if len(self.rows) == len(self.s) else len(self.rows)
        self.rows.append(row)
        self.metric = np.maximum(_LINGERS * self.metric, old.metric.ravel())
        s, y, metric = self.s[row], self.y[row], np.maximum(self.metric, new.metric.ravel())
        np.subtract(new.controls.ravel(), old.controls.ravel(), out=s)
        np.subtract(new.gradient.ravel(), old.gradient.ravel(), out=y)
        moved = (s != 0) & (metric > 0)
        y *= moved
        self.products[: len(self.rows), row] = self.s[: len(self.rows)] @ y
        curvature = self.products[row, row]
        if curvature > 1e-8 * abs(s @ old.gradient.ravel()):
            self.scale = curvature / (y @ np.divide(y, metric, out=np.zeros_like(y), where=moved))
        else:
            self.rows.clear()
            self.scale = min(4 * self.scale, 1e6)


def _line_search(point: Iterate, direction: np.ndarray, box: Bounds) -> Iterate | None:
    """The first point along the projected ray that saves enough."""
    problem, cost, length = point.problem, point.sweep.cost, 1.0
    rounding = 1e-15 * point.sweep.size
    for _ in range(40):
        controls = np.clip(point.controls + length * direction, *box)
        promised = np.vdot(point.gradient, point.controls - controls)
        if promised < 0 and np.vdot(point.gradient, direction) < 0:
            length /= 4
            continue
        if not promised > 0:
            return None
        sweep = problem.forward(controls)
        believed = np.isfinite(sweep.cost) and sweep.error_ratio.max() <= _UNSTABLE
        if believed and cost - sweep.cost >= 1e-4 * promised - rounding:
            return Iterate(problem, controls, sweep, *problem.backward(controls, sweep))
        if believed and promised < 10 * rounding:
            return None
        if believed:
            length *= np.clip(promised / (2 * (sweep.cost - cost + promised)), 0.1, 0.5)
        else:
            direction, length = _steadied(point, controls, sweep), 1.0
    return None


def _steadied(point: Iterate, controls: np.ndarray, sweep: Sweep) -> np.ndarray:
    """A move towards controls that are too fast for the steps, as far as the steps allow.

    A shorter ray would not do: in a nearly empty state any length carries a control to its bound.
    """
    before, after = point.sweep.error_ratio, sweep.error_ratio
    with np.errstate(all="ignore"):
        shares = ((_REFIT + _UNSTABLE) / 2 - before) / (after - before)
    share = np.min(shares, where=(after > _UNSTABLE) & np.isfinite(after), initial=1)
    return (np.clip(share, 0.1, 0.7) if share < 1 else 0.25) * (controls - point.controls)

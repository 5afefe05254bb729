"""Past steps and kinks in m: descents on the smoothed problem, as it is smoothed less and less."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax import Array

from mfcp_compiler.model import Model
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.descent import Iterate, descend, fitted, on_mesh

WIDTHS = 0.3 / 3.0 ** np.arange(18)
BROAD = 5
"""The first few widths, which decide the optimum that the rest lead to."""
_STEP_TOLERANCE = 0.1
_GROWTH = 1.4
"""Of the number of cells, from one width to the next."""


def continued(
    point: Iterate, widths: Iterable[float], cells: int, iterations: int, tolerance: float = 0.0
) -> list[Iterate]:
    """`point`, and then what each width finds, with its exact cost. The mesh grows to `cells`.

    It ends early once two widths in a row change that cost by less than `tolerance`.
    """
    model, m, found = point.problem.model, point.problem.m, [point]
    count = min(cells, len(point.controls))
    for width in widths:
        nodes = old = point.problem.nodes
        if count < (count := min(cells, round(_GROWTH * count))):
            nodes = mesh.equalised(model, old, point.loss, count)
        controls = mesh.transferred(old, point.controls, nodes)
        if not (start := on_mesh(model, m, nodes, controls, _STEP_TOLERANCE, float(width))):
            break
        point = descend(start, width / 3000, iterations).best
        found += filter(None, [fitted(replace(point.problem, blur=None), point.controls)])
        if len(found) > 3 and recent_change(found) < tolerance * point.sweep.size:
            break
    return found


def recent_change(found: list[Iterate]) -> float:
    return float(np.ptp([cost_of(point) for point in found[-3:]]))


@lru_cache(maxsize=4)
def with_smoothing(model: Model) -> Model:
    """For a model with no formulas: its running costs are averaged over a few nearby laws."""
    shifts = np.random.default_rng(0).uniform(-1, 1, (8, model.size))

    def smoothing(width: Array) -> dict[str, Callable]:
        def running_costs(t: Array, m: Array, u: Array) -> Any:
            laws = m[None] * (1 + width * np.vstack([shifts, -shifts]))
            costs = jax.vmap(model.running_costs, (None, 0, None))(t, laws, u)
            return jax.tree.map(lambda x: x.mean(axis=0), costs)

        return {"running_costs": running_costs}

    return replace(model, smoothing=smoothing)


def touches_a_kink(point: Iterate) -> bool:
    """Whether a slight smoothing changes its cost by more than the square of the width."""
    if not point.problem.model.smoothing:
        return False
    blurred = replace(point.problem, blur=1e-3).forward(point.controls)
    return bool(abs(blurred.cost - point.sweep.cost) > 1e-4 * point.sweep.size)


def cost_of(point: Iterate) -> float:
    return point.sweep.cost

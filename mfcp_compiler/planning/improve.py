"""The lowest cost that can be found from where a feedback's flow begins."""

from dataclasses import replace

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow
from mfcp_compiler.model import Model
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.continuation import WIDTHS, continued, cost_of, touches_a_kink
from mfcp_compiler.planning.descent import descend
from mfcp_compiler.planning.guesses import averaged, replayed
from mfcp_compiler.planning.plan import Effort, Plan, plan, plan_on
from mfcp_compiler.planning.refinement import level_of
from mfcp_compiler.planning.transcription import COARSEST

_STEP_TOLERANCE = 0.2
_POLISHED_CELLS = 24
_CLEAR = 1e-4
"""A share of the cost that the error of steps of this tolerance cannot explain."""


def reoptimised(model: Model, flow: Flow, effort: Effort) -> float:
    """The flow's cost, less what a descent from its own controls saves.

    A mesh adds nearly the same amount to the cost before and after, so the saving is known far
    better than either. A finer mesh is tried if what it added could be all that was saved.
    Averaging a rough control adds more, which the descent wins back. So the result is never far
    below what the new controls cost, less their own mesh's loss. At a kink in m, where
    a descent stalls, it is what continuation reaches.
    """
    best, start = flow.cost, (flow.times[0], flow.laws[0])
    for level in range(effort.meshes):
        point = replayed(model, *start, flow, effort.cells * 2**level, _STEP_TOLERANCE / 2**level)
        if point is None:
            break
        if touches_a_kink(point):
            found = continued(point, WIDTHS[2:9], 3 * effort.cells, 4 * effort.iterations)
            return min(best, *(cost_of(x) + _CLEAR * x.sweep.size for x in found))
        descent = descend(point, 1e-8, effort.iterations, share=0.02)
        size, added = point.sweep.size, point.sweep.cost - flow.cost
        after = descent.best.sweep.cost
        least = after - 3 * descent.best.loss.sum() - _CLEAR * size
        best = min(max(flow.cost - descent.gain, least), after + _CLEAR * size, flow.cost)
        if descent.gain < 1e-6 * size or added < descent.gain:
            break
    return best


def polished(model: Model, flow: Flow, tolerance: float) -> Plan | None:
    """The flow's cost less what a descent saves, once meshes that are halved agree on that.

    From a good feedback it takes far coarser meshes than a plan does. None if they do not agree.
    """
    if model.smoothing or len(flow.times) < 2 or not flow.error < tolerance * abs(flow.cost):
        return None
    m, last = flow.laws[0], np.inf
    point = replayed(model, flow.times[0], m, flow, _POLISHED_CELLS, COARSEST)
    for level in range(1, 5):
        if point is None:
            return None
        descent = descend(point, tolerance / 50, 100)
        cost, found = flow.cost - descent.gain, level_of(descent.best, 0)
        error = abs(cost - last) + 2 * descent.slack + flow.error
        if error <= tolerance * found.size:
            return plan_on(replace(found, limit=cost, error=error), found.cost, tolerance, [], "")
        nodes = mesh.bisected(point.problem.nodes)
        point, last = averaged(model, m, flow, COARSEST / 2**level, nodes), cost
    return None


def multistart(model: Model, flow: Flow, known: float, effort: Effort) -> float:
    """The cost `known`, unless a plan that owes nothing to the flow is clearly better."""
    try:
        rival = plan(model, flow.times[0], flow.laws[0], tolerance=_CLEAR, effort=effort)
    except ProblemError:  # no first guess has a finite cost, as behind a barrier in m
        return known
    size = abs(rival.cost)
    margin = min(rival.error, size / 100) + _CLEAR * size  # a stalled plan still bounds V
    return rival.cost if rival.cost + margin < known else known

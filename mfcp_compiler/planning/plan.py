"""The optimal flow from one start, by a direct method that uses only f, g and the rates."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow, checked_start
from mfcp_compiler.model import Model
from mfcp_compiler.planning.descent import Iterate, descend, fitted
from mfcp_compiler.planning.guesses import first_guesses, replayed
from mfcp_compiler.planning.needles import affordable, descend_globally, needle_gain
from mfcp_compiler.planning.refinement import Level, Refinement
from mfcp_compiler.planning.transcription import COARSEST

_STALLED = 3e-3
"""A gap in Pontryagin's principle, as a share of the cost, that no converged search leaves.

At a kink in m the cost stops falling short of the optimum, and only this gap reveals it.
"""


@dataclass(frozen=True, eq=False)
class Plan:
    """The best flow found. `cost` is its limit as the mesh is refined."""

    cost: float
    error: float
    """An estimate of how far `cost` is from the nearest local optimum's."""
    settled: bool
    reason: str
    times: np.ndarray  # (k + 1,)
    laws: np.ndarray  # (k + 1, d)
    controls: np.ndarray  # (k, *u.shape), each held from its time to the next


@dataclass(frozen=True)
class Effort:
    """The limits on the search."""

    guesses: int
    cells: int
    """On the first mesh."""
    meshes: int
    iterations: int
    """On each mesh."""

    @classmethod
    def full(cls, model: Model) -> "Effort":
        size = model.entries
        cells = 16 if size < 2_000 else 8
        return cls(
            guesses=8 if size < 500 else 4 if size < 5_000 else 2,
            cells=cells,
            meshes=int(np.clip(1 + np.log2(4e6 / size / cells), 3, 8)),
            iterations=int(np.clip(4e6 / size, 40, 600)),
        )


def plan(
    model: Model,
    t: float = 0.0,
    m: ArrayLike | None = None,
    *,
    guess: Flow | None = None,
    tolerance: float = 3e-6,
    effort: Effort | None = None,
) -> Plan:
    """Optimise from several first guesses, refining the mesh until the cost settles.

    `m` defaults to the model's `initial`, and `tolerance` is relative. The feedback of `guess`,
    a flow from the same start, is tried as well.
    """
    t, law = checked_start(model, t, model.initial if m is None else m)
    if model.horizon - t <= 1e-12 * model.horizon:
        cost, none = float(model.terminal_cost(jnp.asarray(law))), np.empty((0, *model.lower.shape))
        return Plan(cost, 0.0, True, "no time is left", np.array([t]), law[None], none)
    effort = effort or Effort.full(model)
    points = first_guesses(model, t, law, effort.guesses, effort.cells)
    if guess is not None:
        points.append(replayed(model, guess, effort.cells, COARSEST))
    finite = [point for point in points if point]
    if not finite:
        raise ProblemError(
            f"no control that was tried has a finite cost from t = {t:g}. A cost or a rate is not "
            "finite along the flow, or the rates are too fast for the horizon."
        )
    return _search(finite, tolerance, effort)


def _search(points: list[Iterate], tolerance: float, effort: Effort) -> Plan:
    """By descent alone, unless needles save more, either at the outset or at the end."""
    first = descend(points[0], 1e-6, 40).best
    may_be_rough = affordable(first.problem.model)
    rough = may_be_rough and needle_gain(first)[0] > 1e-4 * first.sweep.size
    for method in [descend_globally] if rough else [descend, descend_globally]:
        refinement = Refinement(method, tolerance, effort.iterations)
        level = refinement.best([first, *points[1:]], effort.cells, effort.meshes)
        last = fitted(level.problem, level.controls)
        gain, gap = needle_gain(last) if last else (0.0, 0.0)
        if not may_be_rough or gain <= tolerance * level.size:
            break
    level = replace(level, error=level.error + gain)
    if gap <= max(_STALLED * level.size, level.error):
        return _conclusion(level, tolerance)
    level = refinement.continued(level)
    return replace(
        _conclusion(replace(level, error=min(gap, level.size)), tolerance),
        reason="the search stalled, as it may at a kink in m, so the cost is only an upper bound",
    )


def _conclusion(level: Level, tolerance: float) -> Plan:
    settled, cells = level.settled(tolerance), len(level.controls)
    if settled:
        reason = f"the cost settled on a mesh of {cells} cells"
    else:
        reason = f"the cost had not settled to {tolerance:g} on the finest mesh, of {cells} cells"
    cost, error = float(level.limit), float(level.error)
    return Plan(cost, error, settled, reason, level.problem.nodes, level.laws, level.controls)

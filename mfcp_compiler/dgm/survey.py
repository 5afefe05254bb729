"""The problem's own time scale and structure, measured through its Model."""

from dataclasses import dataclass

import numpy as np

from mfcp_compiler.dgm.probe import POINTS, Points, Probe
from mfcp_compiler.dgm.symmetry import MOST_VERTICES, classes_of_states, is_sparse
from mfcp_compiler.model import Model
from mfcp_compiler.model.state_space import KINDS, StateSpace


@dataclass(frozen=True)
class Survey:
    fastest: float
    """The highest rate at which a law moves."""
    classes: list[int]
    """For each state, its class. The problem treats the states of a class alike."""
    local: bool
    """Whether there are many states, each with few neighbours."""
    contagious: list[list[int]]
    """Sets of states that stay empty once empty, yet can grow from a trace: V goes with its log."""
    aggregates: list[list[float]]
    """Where the costs bend in only one or two directions a: those, with a . m of unit spread."""
    varies: bool
    """Whether H depends on t between the jumps of its data."""
    terminal: bool
    """Whether there is a terminal cost."""


def survey(probe: Probe, starts: StateSpace) -> Survey:
    """Raises ProblemError where the model is unfit to train on."""
    model, rng = probe.model, np.random.default_rng(0)
    n = POINTS * (1 if model.size > 64 else 4)
    m = np.vstack([model.initial[None], *(starts.draw(rng, n // 4, kind) for kind in KINDS)])[:n]
    t = model.horizon * rng.permutation(np.linspace(0, 1, n))
    probe.refuse_unfit(t, m)
    here = probe.read(t, m)
    price = np.median(np.abs(here.terminal) + model.horizon * np.abs(here.running)) or 1.0
    points = Points(t, m, price * 10 ** rng.uniform(-3, 1, (n, 1)) * rng.normal(size=m.shape))
    classes = classes_of_states(probe, rng, points)
    return Survey(
        fastest=_fastest(probe, t, m),
        classes=classes.tolist(),
        local=is_sparse(model) and bool(model.size > 32 or classes.max() == 0),
        contagious=_contagious(probe, t),
        aggregates=_aggregates(probe, t, m),
        varies=not probe.alike(points, points._replace(t=_elsewhen(model, rng, t))),
        terminal=bool(np.any(here.terminal)),
    )


def _fastest(probe: Probe, t: np.ndarray, m: np.ndarray) -> float:
    """The rate 1/s at which a feedback that looks the time s ahead moves the whole mass in s."""
    rate = max(4 / probe.model.horizon, 2 * probe.model.discount)
    for leap in (0.5, 1, 1):
        speeds = 2 * probe.read(t, m, ahead=1 / rate).speed
        speed = np.max(speeds, where=speeds < 1e9 * rate, initial=0)
        if speed < 1.5 * rate:
            break
        rate *= (speed / rate) ** leap
    return float(rate)


def _aggregates(probe: Probe, t: np.ndarray, m: np.ndarray) -> list[list[float]]:
    if probe.model.size <= 4:  # with so few states, every cost bends in few directions
        return []
    slopes = np.nan_to_num(probe.read(t, m, ahead=probe.model.horizon).slope, posinf=0, neginf=0)
    along = slopes - slopes.mean(axis=1, keepdims=True)
    _, sizes, directions = np.linalg.svd(along - along.mean(axis=0), full_matrices=False)
    strong = directions[sizes > 0.05 * sizes[0]]
    if len(strong) > 2 or sizes[0] <= 1e-9 * np.abs(slopes).max():
        return []
    return [(a / spread).tolist() for a in strong if (spread := np.std(m @ a)) > 1e-9]


def _elsewhen(model: Model, rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
    """For each time, another between the same two jumps."""
    ends = np.array([0, *model.jumps, model.horizon])
    piece = np.searchsorted(ends[1:-1], t, side="right")
    return rng.uniform(ends[piece], ends[piece + 1])


def _contagious(probe: Probe, t: np.ndarray) -> list[list[int]]:
    d = probe.model.size
    if d > MOST_VERTICES or len(probe.model.graph.source) > 32 * d:
        return []

    def inflow(m: np.ndarray) -> np.ndarray:
        return probe.read(np.resize(t, len(m)), m / m.sum(axis=1, keepdims=True)).inflow

    by_crowd, by_one_state = (inflow(m).max(axis=0) for m in (np.ones((POINTS, d)), np.eye(d)))
    rounding = 1e-12 * by_crowd.max()
    states = np.flatnonzero((by_crowd > rounding) & (by_one_state <= rounding)).tolist()
    groups = [[i] for i in states] + ([states] if len(states) > 1 else [])
    if not groups:
        return []
    refills = inflow(np.array([~np.isin(np.arange(d), group) for group in groups]) + 1e-300)
    return [
        group for group, row in zip(groups, refills, strict=True) if row[group].max() <= rounding
    ]

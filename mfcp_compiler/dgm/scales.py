"""The problem's own units of time and cost, measured through its Model."""

from dataclasses import dataclass

import numpy as np

from mfcp_compiler.dgm.signals import Signals
from mfcp_compiler.dgm.validity import POINTS, Inspector
from mfcp_compiler.model.state_space import KINDS


@dataclass(frozen=True, eq=False)
class Scales:
    fastest: float
    """The highest rate at which a law moves."""
    value: float
    """A guess at the size of V."""
    terminal: bool
    """Whether there is a terminal cost."""
    landmarks: list[float]
    """The jumps of the data that rollouts land on."""
    growing: list[list[int]]
    """The sets of states that grow from a trace."""


def survey(inspector: Inspector) -> tuple[Scales, Signals]:
    """Raises ProblemError where the model is invalid at a start."""
    model, rng = inspector.model, np.random.default_rng(0)
    n = POINTS * int(np.clip(2**14 // model.entries, 1, 4))
    draws = (model.state_space.draw(rng, n // 4, kind) for kind in KINDS if kind != "trace")
    m = np.vstack([model.initial[None], *draws])[:n]
    nodes = model.timeline.nodes()
    short = np.argsort(np.diff(nodes), kind="stable")[: min(n // 4, len(model.jumps))]
    pulses = (nodes[short] + nodes[short + 1]) / 2
    t = rng.permutation(np.append(np.linspace(0, model.end, n - len(pulses)), pulses))
    inspector.refuse_invalid(t, m)
    here, fastest = inspector.read(t, m), _fastest(inspector, t, m)
    span = 1 / (1 / min(model.end, 10 / fastest + model.end / 10) + model.discount)
    sizes = (np.abs(here.terminal) / 2 + span * np.abs(here.running))[: n // 4]
    value = float(np.median(sizes) or sizes.mean()) or 1.0
    signals = Signals.read(inspector, fastest)
    terminal = bool(np.any(here.terminal))
    growing = [np.flatnonzero(mask).tolist() for mask in model.growing_sets]
    return Scales(fastest, value, terminal, signals.landmarks(), growing), signals


def _fastest(inspector: Inspector, t: np.ndarray, m: np.ndarray) -> float:
    """The rate 1/s at which a feedback that looks the time s ahead moves the whole mass in s."""
    rate = max(4 / inspector.model.end, 2 * inspector.model.discount)
    for leap in (0.5, 1, 1):
        speeds = 2 * inspector.read(t, m, ahead=1 / rate).speed
        speed = np.max(speeds, where=speeds < 1e9 * rate, initial=0)
        if speed < 1.5 * rate:
            break
        rate *= (speed / rate) ** leap
    return float(rate)


def error_scales(
    values: np.ndarray, typical: float | None = None, sampled: int | None = None
) -> np.ndarray:
    """max(|V|, median |V|), unless that median is as good as 0. The first so many set the scale.

    The mean then takes its place, and a V that is as good as 0 gets the largest |V|, or else 1.
    """
    size, drawn = np.abs(values), np.abs(values[:sampled])
    typical = np.median(drawn) if typical is None else typical
    zero = max(1e-6 * np.quantile(drawn, 0.9, method="lower"), 1e-12 * drawn.max())
    if not typical <= zero:
        return np.maximum(size, typical)
    return np.where(size > zero, np.maximum(size, drawn.mean()), drawn.max() or 1.0)

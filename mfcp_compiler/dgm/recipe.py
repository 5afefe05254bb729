"""The parts and sizes of a training run, with every open choice settled from the problem."""

from dataclasses import dataclass

import jax
import numpy as np

from mfcp_compiler.dgm.devices import on_accelerator
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.survey import Survey
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model

MOST_GAUSS_NEWTON_ROWS = 8192
MOST_NUMBERS = 2**27
"""In the laws of one stretch of steps."""
COSTLY = 3e4
"""From this work for a point, the batch is smaller and has fewer flows."""
AMPLE_STEPS = 2500
"""Time for more steps than these is better spent on a larger batch."""
LEARNING_RATES = {"gauss-newton": 0.4, "adam": 3e-3, "sgd": 1e-2}


@dataclass(frozen=True)
class Recipe:
    network: str
    optimiser: str
    loss: str
    width: int
    bumps: int
    """Over which the features spread each state's mass."""
    smoothing: float
    """The power by which rough features are damped."""
    class_gain: float
    """The size of the features that tell classes of states apart."""
    batch: int
    anchors: int
    flows: int
    """Flows followed before each stretch; 0 means the poster's samples and its unweighted loss."""
    on_flows: float
    """The share of a batch that lies around flows."""
    from_initial: float
    """The share of the flows that start at `initial`."""
    lasting_anchors: bool
    """Whether the anchors keep their weight to the end, or fade."""
    nodes: int
    """The most steps of one flow."""
    stretch: int
    """Optimiser steps in one compiled call."""
    steps: int
    most_steps: int
    """What `steps` may grow to if the problem proves hard."""
    learning_rate: float
    tolerance: float


def choose_recipe(model: Model, settings: Settings, survey: Survey) -> Recipe:
    """Tracking costs steer an aggregate of the law. Their flows stay in a narrow valley of V,
    where the residual remains large: that takes many small steps, close to the flows.
    """
    poster = settings.method == "poster"
    tracking = bool(survey.aggregates) and not poster
    optimiser = settings.optimiser or ("sgd" if poster else "gauss-newton")
    batch = _batch(model, settings, tracking)
    _refuse_misfits(model, settings, optimiser, batch)
    work, steps = _work_per_point(model), default_steps(model, settings, tracking)
    most_steps = int((150 if tracking else 60) / _step_seconds(model, batch))
    bumps, smoothing = _resolution(survey)
    return Recipe(
        network=settings.network or ("plain" if poster else "shared"),
        optimiser=optimiser,
        loss=settings.loss or "mean-square",
        width=settings.width or (50 if poster else 64 if on_accelerator() else 32),
        bumps=bumps,
        smoothing=smoothing,
        # A price on one class moves mass along every edge into it, so noise there swamps H.
        class_gain=min(1.0, 10 * model.size / max(1, len(model.graph.source))),
        batch=batch,
        anchors=batch if poster else _dealt(batch // 5),
        flows=0 if poster else _dealt(max(4, batch // (8 if work < COSTLY else 16))),
        on_flows=0.7 if tracking else 0.55,
        from_initial=0.5 if tracking else 0.2,
        lasting_anchors=tracking,
        nodes=int(np.clip(5e6 / work, 96, 1024)),
        stretch=max(1, min(10 if poster else 16, MOST_NUMBERS // (8 * batch * model.size))),
        steps=steps,
        most_steps=steps if poster else max(steps, most_steps),
        learning_rate=settings.learning_rate or LEARNING_RATES[optimiser] / (5 if tracking else 1),
        tolerance=settings.tolerance or (1e-6 if poster else 1e-26),
    )


def default_steps(model: Model, settings: Settings, tracking: bool = False) -> int:
    """The budget when the settings give neither steps nor seconds, before it grows."""
    if settings.method == "poster":
        return 2000
    return int(np.clip(30 / _step_seconds(model, _batch(model, settings, tracking)), 800, 2000))


def keeps_old_flows(model: Model) -> bool:
    """Whether one stretch's flows cover too little: they are few, or mass can go anywhere.

    On small sparse graphs they suffice, and older ones make hard problems train less reliably.
    """
    complete = len(model.graph.source) >= model.size * (model.size - 1)
    return complete or _work_per_point(model) >= COSTLY


def _work_per_point(model: Model) -> float:
    """For the features of its states and the sups on its edges."""
    return 200.0 * model.size + 1.5 * float(np.prod(model.graph.shape))


def _step_seconds(model: Model, batch: int) -> float:
    """On two cores, roughly. It is never timed, so that a seed fixes the run."""
    return 1e-9 * (3e6 + 80 * batch**2 + 2.4 * batch * _work_per_point(model))


def _batch(model: Model, settings: Settings, tracking: bool) -> int:
    """Large batches learn more from each point, if there is time for enough steps with them."""
    if settings.batch or settings.method == "poster":
        return _dealt(settings.batch or 10_000)
    if on_accelerator():
        return _dealt(min(1024, MOST_NUMBERS // model.size))
    work = _work_per_point(model)
    usual = 64 if work >= 5e5 else 128 if tracking or work >= COSTLY else 192
    seconds = 0 if tracking or settings.steps else settings.seconds or 0
    afforded = [n for n in (128, 192, 256, 384) if seconds / _step_seconds(model, n) >= AMPLE_STEPS]
    return _dealt(max([usual, *afforded]))


def _resolution(survey: Survey) -> tuple[int, float]:
    """The bumps and their smoothing. States that are all alike can afford finer features."""
    span = np.log1p(len(survey.classes))
    if max(survey.classes) == 0 and not survey.local:
        return round(7 + 4 * span), 1.5
    bumps = round(1.5 + 3.6 * span)
    # With few edges, the bumps would be nearly all of a step's time and memory.
    return min(bumps, 12) if survey.local else bumps, 2.0


def _refuse_misfits(model: Model, settings: Settings, optimiser: str, batch: int) -> None:
    if optimiser == "gauss-newton" and settings.loss == "sup":
        raise ProblemError("the sup loss needs the optimiser sgd or adam.")
    most = MOST_NUMBERS // model.size
    if optimiser == "gauss-newton":
        most = min(most, MOST_GAUSS_NEWTON_ROWS)
    if batch > most:
        raise ProblemError(
            f"with {optimiser} and {model.size} states the batch is at most {most}, not {batch}."
        )


def _dealt(n: int) -> int:
    """n, rounded up so that every device gets as many."""
    return max(1, -(-n // jax.device_count())) * jax.device_count()

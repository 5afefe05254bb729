"""The training loop: its budget, its schedule, and why it stops."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from mfcp_compiler.dgm.checkpoint import Checkpoint
from mfcp_compiler.dgm.devices import agreed
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.stepping import Outcome
from mfcp_compiler.dgm.trainer import Trainer
from mfcp_compiler.model import Model, use_float64

CHECKPOINT_SECONDS = 5.0
PLATEAU = 0.2
"""The share of the budget taken at the full learning rate. It then falls to 0 along a line."""
EASY_GAP = 2e-3
"""The default budget grows by the factor by which the plateau's last gap exceeds this."""


@dataclass(frozen=True)
class Progress:
    step: int
    share: float
    loss: float
    seconds: float


def fit(
    model: Model,
    settings: Settings,
    *,
    start: Checkpoint | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_checkpoint: Callable[[Checkpoint], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> Checkpoint:
    """Train until the budget ends, or return an unfinished checkpoint once `should_stop` says so.

    An unfinished `start` goes on under its own settings. A finished one is trained for a further
    round, whose budget `settings` gives.
    """
    use_float64()
    trainer = _open_round(model, settings, start)
    trainer.compile()
    tally, saved = trainer.tally, -np.inf
    with threadpool_limits(1, "blas"):  # its idle threads spin, and take cores from XLA's
        while not tally.finished:
            if on_checkpoint and tally.seconds - saved >= CHECKPOINT_SECONDS:
                on_checkpoint(trainer.checkpoint())
                saved = tally.seconds
            if agreed(bool(should_stop and should_stop())):
                break
            _take_stretch(trainer)
            if on_progress:
                share = min(1.0, float(_shares(trainer)[0]))
                on_progress(Progress(tally.steps, share, tally.loss, tally.seconds))
    return trainer.checkpoint()


def _take_stretch(trainer: Trainer) -> None:
    began = time.perf_counter()
    outcome = trainer.advance(*_schedule(trainer))
    trainer.tally.seconds += agreed(time.perf_counter() - began)
    _plan_steps(trainer)
    if reason := _reason_to_stop(trainer, outcome):
        trainer.finish(reason)


def _open_round(model: Model, settings: Settings, start: Checkpoint | None) -> Trainer:
    if start is None:
        return Trainer(model, settings)
    if not start.finished:
        return Trainer(model, start.settings, start)
    trainer = Trainer(
        model, replace(start.settings, steps=settings.steps, seconds=settings.seconds), start
    )
    tally = trainer.tally
    tally.round_steps, tally.round_seconds = tally.steps, tally.seconds
    tally.planned_steps, tally.finished, tally.reason = 0, False, "not finished"
    return trainer


def _step_budget(trainer: Trainer) -> float:
    settings = trainer.settings
    if settings.steps is not None:
        return settings.steps
    return np.inf if settings.seconds else trainer.tally.planned_steps or trainer.recipe.steps


def _plan_steps(trainer: Trainer) -> None:
    """Give a hard problem more steps, once and before the learning rate starts to fall."""
    tally, recipe = trainer.tally, trainer.recipe
    if not tally.planned_steps and tally.steps - tally.round_steps >= PLATEAU * recipe.steps:
        wanted = recipe.steps * tally.gap / EASY_GAP
        tally.planned_steps = int(np.clip(wanted, recipe.steps, recipe.most_steps))


def _shares(trainer: Trainer) -> np.ndarray:
    """The share of this round's budget that is spent before each step of the next stretch."""
    tally, budget = trainer.tally, _step_budget(trainer)
    steps = tally.steps - tally.round_steps + np.arange(trainer.recipe.stretch)
    by_time = (tally.seconds - tally.round_seconds) / (trainer.settings.seconds or np.inf)
    return np.maximum(steps / budget if budget else np.ones(len(steps)), by_time)


def _schedule(trainer: Trainer) -> tuple[np.ndarray, float]:
    """Each step's share of the learning rate, and the trust in the anchors."""
    shares, tally = _shares(trainer), trainer.tally
    if not trainer.recipe.flows:
        return np.where(shares < 1, 0.1**shares, 0.0), 1.0
    steps = tally.steps - tally.round_steps + np.arange(len(shares))
    warm = np.minimum(1, np.maximum((1 + steps) / 50, shares / 0.05))
    anchoring = 1.0 if trainer.recipe.lasting_anchors else max(0.0, 1 - shares[0]) ** 2
    return warm * np.clip((1 - shares) / (1 - PLATEAU), 0, 1), anchoring


def _reason_to_stop(trainer: Trainer, outcome: Outcome) -> str | None:
    tally, recipe = trainer.tally, trainer.recipe
    if outcome.fit.mean() < 0.5:
        return "the Hamiltonian is not finite at most points"
    if np.any(outcome.running + outcome.terminal < recipe.tolerance):
        return f"the loss fell below the tolerance {recipe.tolerance:g}"
    if tally.steps - tally.round_steps >= _step_budget(trainer):
        return "all its steps were taken"
    return "its time ran out" if _shares(trainer)[0] >= 1 else None

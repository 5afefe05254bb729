"""The training loop."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from mfcp_compiler.dgm.budget import CONVERGED, GOAL, ORDINARY, Amount, Budget
from mfcp_compiler.dgm.checkpoint import Checkpoint
from mfcp_compiler.dgm.devices import agreed
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.trainer import Trainer, correcting
from mfcp_compiler.model import Model, set_up_jax
from mfcp_compiler.model.work import SECONDS

CHECKPOINT_SECONDS = 5.0
FADE = 2
"""Over a round, the weight of the targets' rows falls with this power of the share left."""


@dataclass(frozen=True)
class Progress:
    step: int
    share: float
    loss: float
    seconds: float
    measured: float | None = None
    """Once the steps are done, the share of the verdict's work."""


def fit(
    model: Model,
    settings: Settings,
    *,
    trainings: float | None = None,
    goal: float | None = None,
    start: Checkpoint | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_checkpoint: Callable[[Checkpoint], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> Checkpoint:
    """Train until the budget ends, or return an unfinished checkpoint once `should_stop` says so.

    `trainings` and `goal` are as in `Budget`. With no limit at all, this is an ordinary training.
    An unfinished `start` goes on under its own settings and budget. A finished one is trained
    further, on the budget given. With `settings.agents`, a finished mean field is corrected.
    """
    set_up_jax()
    trainer, budget = _opened(model, settings, trainings, goal, start)
    state, saved = trainer.state, -np.inf
    with threadpool_limits(1, "blas"):  # its idle threads spin, and take cores from XLA's
        trainer.prepare()
        if state.steps and state.gap is None and not budget.share:
            trainer.measure()
        while not state.finished:
            if on_checkpoint and state.seconds - saved >= CHECKPOINT_SECONDS:
                on_checkpoint(trainer.checkpoint(asdict(budget)))
                saved = state.seconds
            if agreed(bool(should_stop and should_stop())):
                break
            _take_chunk(trainer, budget)
            if on_progress:
                share = 1.0 if state.finished else budget.share
                on_progress(Progress(state.steps, share, state.loss, state.seconds))
    return trainer.checkpoint(asdict(budget))


def _opened(
    model: Model,
    settings: Settings,
    trainings: float | None,
    goal: float | None,
    start: Checkpoint | None,
) -> tuple[Trainer, Budget]:
    if start and not start.finished:
        trainer, budget = Trainer(model, start.settings, start), start.budget
    else:
        if start and settings.agents and not start.settings.agents:
            start = correcting(model, start, settings)
        if start:
            settings = replace(start.settings, steps=settings.steps, seconds=settings.seconds)
        trainer = Trainer(model, settings, start)
        trainer.state.finished, trainer.state.reason = False, "not finished"
        budget = Budget(settings.steps, settings.seconds, trainings, goal)
    if (budget.steps, budget.seconds, budget.trainings) == (None, None, None):
        budget.trainings, budget.goal = 1, goal or GOAL
    if not budget.ends:
        step = Amount(1, trainer.stage.operations * SECONDS / 2, _trainings_in_a_step(trainer))
        share = budget.shares(np.ones(1), step)[0] - budget.share
        budget.plan(share or 1, trainer.stage.preset.in_rounds, len(trainer.state.optimisers) > 1)
    return trainer, budget


def _trainings_in_a_step(trainer: Trainer) -> float:
    stage = trainer.stage
    return 1 / stage.preset.steps if stage.preset.steps else stage.operations / ORDINARY


def _take_chunk(trainer: Trainer, budget: Budget) -> None:
    began, state, stage = time.perf_counter(), trainer.state, trainer.stage
    step, end = Amount(1, 0, _trainings_in_a_step(trainer)), budget.ends[len(budget.gaps)]
    shares = budget.shares(np.arange(stage.source.chunk_steps), step)
    taken = shares < end
    spent = np.where(taken, (shares - budget.began) / max(end - budget.began, 1e-300), 1)
    converged = trainer.advance(taken * stage.preset.decay(spent), (1 - spent) ** FADE)
    steps = int(taken.sum())
    budget.spend(Amount(steps, _seconds_since(began, trainer), steps * step.trainings))
    if converged or budget.share >= end:
        began = time.perf_counter()
        budget.gaps.append(trainer.measure())
        budget.spend(Amount(seconds=_seconds_since(began, trainer)))
        budget.began = budget.share
        tolerance = f"{CONVERGED} {stage.tolerance:g}"
        if reason := tolerance if converged else budget.reason_to_stop():
            state.finished, state.reason = True, reason
        elif len(state.optimisers) > 1 and len(budget.gaps) >= budget.trial:
            _change_over(trainer, budget)


def _change_over(trainer: Trainer, budget: Budget) -> None:
    """To the second optimiser for its trial, and after that to the better of the two."""
    names = trainer.state.optimisers
    if len(budget.gaps) == budget.trial or (wins := budget.judge_trial()) is None:
        names.reverse()
    else:
        del names[1 if wins else 0]
    trainer.phi, trainer.stages = trainer.best, {name: trainer.stages[name] for name in names}
    trainer.prepare()


def _seconds_since(began: float, trainer: Trainer) -> float:
    seconds = agreed(time.perf_counter() - began)
    trainer.state.seconds += seconds
    return seconds

"""When training stops, and which weights it keeps."""

from dataclasses import replace

import hand_models
import jax
import numpy as np
import pytest

from mfcp_compiler import dgm
from mfcp_compiler.dgm.budget import Amount, Budget
from mfcp_compiler.dgm.trainer import Trainer


@pytest.mark.parametrize(
    ("goal", "spent", "gaps", "reason"),
    [
        (1e-4, 0.3, [1, 0.1, 0.1, 1e-2], None),
        (1e-4, 0.3, [1, 0.1, 0.1, 1e-5], "fell to 1.0e-05"),
        (1e-4, 0.02, [1e-5], None),
        (1e-4, 0.02, [1e-9], "fell to 1.0e-09"),
        (1e-4, 0.3, [1, 0.1, 0.1, 0.2, 0.099], "stopped falling"),
        (None, 0.3, [1, 0.1, 0.1, 0.2, 1e-9], None),
        (None, 1.0, [1], "all its steps"),
    ],
)
def test_training_stops_when_the_gap_is_small_or_stops_falling(goal, spent, gaps, reason):
    given = Budget(None, None, 1, goal, Amount(trainings=spent), gaps=gaps).reason_to_stop()
    assert given is None if reason is None else reason in given


@pytest.mark.parametrize("steps", [1, 50, 1000, 10**6])
def test_the_last_round_is_the_longest_and_ends_with_the_budget(steps):
    budget = Budget(steps, None, None, None)
    budget.plan(1 / steps, in_rounds=True, trial=True)
    lengths = np.diff(budget.ends, prepend=0)
    assert (lengths.min() > 0, lengths.argmax(), budget.ends[-1]) == (True, len(lengths) - 1, 1)


def test_a_round_that_ends_worse_is_not_kept_and_one_that_blows_up_is_undone(monkeypatch):
    trainer = Trainer(hand_models.poster(2), dgm.Settings(width=4, optimiser="soap"))
    gaps = iter([1e-3, 2e-3, 1.0])
    monkeypatch.setattr(trainer.stage.source, "gap", lambda phi: next(gaps))
    seen = []
    for level in (1, 2, 3):
        weights = jax.tree.map(lambda w, x=level: np.full_like(w, x), trainer.phi.weights)
        trainer.phi = replace(trainer.phi, weights=weights)
        trainer.measure()
        seen.append((trainer.phi.weights["out"].max(), trainer.best.weights["out"].max()))
    assert seen == [(1, 1), (2, 1), (1, 1)]


@pytest.mark.slow
def test_a_run_that_is_stopped_in_each_round_ends_as_an_unbroken_one():
    model, settings = hand_models.poster(2), dgm.Settings(steps=200, width=4, batch=16)
    whole = dgm.fit(model, settings)
    assert len(whole.budget.gaps) > 3
    run = None
    for step in (10, 70, 100, 201):
        seen = [0]
        run = dgm.fit(
            model,
            settings,
            start=run,
            on_progress=lambda now, seen=seen: seen.append(now.step),
            should_stop=lambda seen=seen, step=step: seen[-1] >= step,
        )
    np.testing.assert_equal(run.group("weights"), whole.group("weights"))


@pytest.mark.parametrize(
    ("before", "after", "wins"),
    [(1e-2, 4e-3, True), (8e-5, 6e-5, True), (1e-2, 2e-2, False), (1e-2, 7e-3, None)],
)
def test_a_second_optimiser_that_gains_little_is_tried_once_more(before, after, wins):
    budget = Budget(80_000, None, None, None)
    budget.plan(1 / 80_000, in_rounds=True, trial=True)
    budget.gaps = [1.0, before, after]
    assert budget.judge_trial() is wins
    if wins is None:
        assert np.diff(budget.ends)[budget.trial - 1] == pytest.approx(budget.ends[0])
        budget.gaps += [1e-3, 7e-4]
        assert budget.judge_trial() is False


def test_a_lost_trial_is_no_sign_that_the_gap_has_stopped_falling():
    gaps = [5e-3, 3e-3, 2e-3, 8e-4, 2e-3, 1.7e-3]
    assert (
        Budget(None, None, 1, 1e-4, Amount(trainings=0.35), gaps=gaps, trial=4).reason_to_stop()
        is None
    )

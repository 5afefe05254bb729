"""Attempts, budgets and resuming, on a tiny network and with a scripted verdict."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from hand_models import poster, quadratic

import mfcp_compiler as mfcp
from mfcp_compiler.dgm.presets import PRESETS
from mfcp_compiler.runs import training
from mfcp_compiler.verify import measurement
from mfcp_compiler.verify.verdict import Verdict

MODEL = poster(2)
TINY = {"method": "poster", "batch": 8, "width": 3, "optimiser": "adam"}


class Crash(Exception):
    pass


def crash(*_):
    raise Crash


@pytest.fixture(autouse=True)
def errors(monkeypatch):
    """The errors that successive verifications will report: 1 once they run out."""
    script = []

    def verify(model, phi, *, seconds, accept, seed, on_progress):
        error = script.pop(0) if script else 1.0
        if error is Crash:
            raise Crash
        return Verdict(error, error, 0.0, 0.0, error <= accept, accept, 1, 1, "samples")

    monkeypatch.setattr(measurement, "verify", verify)
    monkeypatch.setitem(PRESETS, "poster", replace(PRESETS["poster"], steps=10))
    return script


def train(**options):
    return mfcp.train(MODEL, **TINY, **options)


def weights(solution):
    return {name: x.tolist() for name, x in solution.checkpoint.group("weights").items()}


@pytest.mark.parametrize(
    ("budget", "script", "steps", "accepted"),
    [
        ({}, [1, 1e-4], 30, True),
        ({}, [], 70, False),
        ({"steps": 25}, [], 25, False),
        ({"seconds": 1e4}, [1e-4], 10, True),
    ],
)
def test_accept_trains_until_the_error_is_met_or_the_budget_ends(
    errors, budget, script, steps, accepted
):
    errors.extend(script)
    solution = train(accept=1e-3, **budget)
    assert (solution.checkpoint.steps, solution.verdict.accepted) == (steps, accepted)


def test_accept_does_not_repeat_an_attempt_that_met_the_tolerance():
    assert train(accept=1e-3, tolerance=1e9).checkpoint.steps < 20


def test_ctrl_c_saves_and_resuming_ends_with_the_same_weights(tmp_path):
    def interrupt(progress):
        if progress.step >= 10:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(steps=30, out=tmp_path, on_progress=interrupt)
    stopped = mfcp.load_run(tmp_path, MODEL)
    assert (stopped.checkpoint.steps, stopped.verdict) == (10, None)
    resumed = mfcp.train(MODEL, out=tmp_path, resume=True)
    assert weights(resumed) == weights(train(steps=30)) != weights(stopped)


def test_a_failure_after_training_loses_nothing_and_resuming_trains_no_further(tmp_path, errors):
    errors.extend([Crash, 1e-3])
    with pytest.raises(Crash):
        train(steps=10, out=tmp_path)
    trained = mfcp.load_run(tmp_path, MODEL)
    with pytest.raises(Crash):
        train(steps=10, out=tmp_path, resume=True, on_finish=crash)
    done = train(steps=10, out=tmp_path, resume=True)
    assert weights(done) == weights(trained)
    assert mfcp.load_run(tmp_path, MODEL).verdict.value_error == 1e-3


def test_resuming_goes_on_with_the_attempts_of_accept(tmp_path, errors):
    errors.extend([1, Crash, 1, 1e-4])
    with pytest.raises(Crash):
        train(accept=1e-3, out=tmp_path)
    resumed = mfcp.train(MODEL, out=tmp_path, resume=True)
    assert (resumed.checkpoint.steps, resumed.verdict.accept) == (70, 1e-3)


def test_a_finished_run_trains_further_and_only_as_it_was_trained(tmp_path):
    train(steps=10, out=tmp_path / "run", resume=True)
    again = {"out": tmp_path / "run", "resume": True, "steps": 10}
    with pytest.raises(mfcp.ProblemError, match=r"different problem\. What differs: running cost"):
        mfcp.train(quadratic(2, crowd=2.001), **again)
    with pytest.raises(mfcp.ProblemError, match="not trained with seed 1"):
        mfcp.train(MODEL, 1, **again)
    assert mfcp.train(MODEL, **again).checkpoint.steps == 20


def test_a_new_budget_replaces_that_of_a_stopped_run(tmp_path):
    with pytest.raises(Crash):
        train(steps=10**6, out=tmp_path, on_progress=crash)
    assert train(steps=10, out=tmp_path, resume=True).checkpoint.steps == 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"accept": 0}, "accept must be"),
        ({"accept": np.nan}, "accept must be"),
        ({"seconds": -1}, "seconds must be"),
        ({"step": 5}, "unknown option 'step'"),
        ({"resume": True}, "folder"),
        ({"resume": True, "overwrite": True}, "one of the two"),
    ],
)
def test_bad_requests_are_refused_before_any_work(monkeypatch, options, cause):
    monkeypatch.setattr(training, "fit", crash)
    with pytest.raises(mfcp.ProblemError, match=cause):
        mfcp.train(MODEL, **options)


def test_a_hand_written_run_opens_only_with_its_model(tmp_path):
    solution = train(steps=10)
    solution.save(tmp_path)
    assert mfcp.load_run(tmp_path, poster(2)).value(0, [0.3, 0.7]) == solution.value(0, [0.3, 0.7])
    with pytest.raises(mfcp.ProblemError, match=r"model=\.\.\."):
        mfcp.load_run(tmp_path)
    others = {
        "states": poster(3),
        "horizon": replace(MODEL, horizon=2.0),
        "discount": replace(MODEL, discount=0.1),
        "bounds": replace(MODEL, upper=MODEL.upper / 2),
        "rates": replace(MODEL, rates=lambda t, m, a: a.T),
        "terminal cost": quadratic(2, terminal=lambda m: 9 * m),
    }
    for part, other in others.items():
        with pytest.raises(mfcp.ProblemError, match=f"What differs: .*{part}"):
            mfcp.load_run(tmp_path, other)


def test_an_overwritten_run_stands_until_the_new_one_has_trained(tmp_path, errors):
    train(steps=10, out=tmp_path)
    errors.append(Crash)
    with pytest.raises(Crash):
        train(steps=20, out=tmp_path, overwrite=True)
    assert mfcp.load_run(tmp_path, MODEL).checkpoint.steps == 10
    train(out=tmp_path, overwrite=True, resume=True)
    assert mfcp.load_run(tmp_path, MODEL).checkpoint.steps == 20
    assert not any(path.is_dir() for path in tmp_path.iterdir())

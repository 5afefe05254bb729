"""The questions that users put to a model or a solution, with their input checked."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np

from mfcp_compiler.agents.optimum import Convergence, compare_agents
from mfcp_compiler.agents.simulate import Simulation, simulate_agents
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.backflow import require_no_backflow
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.flow.keeping import measured
from mfcp_compiler.model import Model, Policy
from mfcp_compiler.model.columns import control_headers
from mfcp_compiler.model.given import points_of
from mfcp_compiler.planning import plan as planning
from mfcp_compiler.planning.mesh import middles
from mfcp_compiler.planning.result import Guess, Plan, Schedule
from mfcp_compiler.planning.tail import with_tail
from mfcp_compiler.planning.watch import Progress, Watch
from mfcp_compiler.runs.job import ACCEPT, require_threshold
from mfcp_compiler.runs.solution import Law, PathLike, Solution, load_run
from mfcp_compiler.tables import read_reference
from mfcp_compiler.tables.budgets import Left
from mfcp_compiler.tables.points import read_left, read_schedule
from mfcp_compiler.verify import measurement
from mfcp_compiler.verify.feedback import follow_learned
from mfcp_compiler.verify.verdict import Verdict


def verify(
    solution: Solution,
    reference: PathLike | None = None,
    *,
    accept: float = ACCEPT,
    seconds: float = 60,
    seed: int = 0,
    left: Left = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Verdict:
    """Measure the error against a CSV of true values, or else against plans from fresh starts.

    Without a table, `seconds` sizes the sample: about that long on two cores.
    """
    require_threshold(accept)
    model = solution.model
    if reference is not None:
        t, m, values = read_reference(Path(reference), model.states, model.horizon, model.is_open)
        given = read_left(Path(reference), model.constraints.budgets)
        m = np.hstack(points_of(model, t, m, given or left)[1:])
        solution.region.require(t, m)
        return measurement.verify_against(
            model, solution.network, t, m, values, accept=accept, on_progress=on_progress
        )
    if left:
        raise ProblemError("`left` is for the rows of a table. Fresh starts draw what is left too.")
    if not 0 <= seconds < np.inf:
        raise ProblemError(f"seconds must be a finite number, at least 0; got {seconds}.")
    return measurement.verify(
        model, solution.network, seconds=seconds, accept=accept, seed=seed, on_progress=on_progress
    )


def plan(
    model: Model,
    t: float = 0.0,
    initial: Law | None = None,
    *,
    left: Left = None,
    tolerance: float = planning.TOLERANCE,
    seconds: float | None = None,
    guess: Solution | Guess | PathLike | None = None,
    every: float | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Plan:
    """The optimal flow from one start, found without a network.

    Args:
        left: what is left of each budget, by name. By default, all of it.
        tolerance: the relative error at which the cost has settled.
        seconds: after so long, as on Ctrl-C, the best so far is returned.
        guess: controls to try as well: a plan, a flow, a solution, a run's folder or a CSV file.
        every: hold each decision for so long.
    """
    watch, (t, m, remaining) = Watch(seconds, on_progress), _start(model, t, initial, left)
    for name, x in {"tolerance": tolerance, "seconds": seconds, "every": every}.items():
        if not (isinstance(x, Real) and 0 < x < np.inf) and (x is not None or name == "tolerance"):
            raise ProblemError(f"{name} must be a positive number, not {x!r}.")
    tried = None if guess is None else _guess(model, guess, t, m, remaining)
    best = planning.plan(
        model, t, m, left=remaining, every=every, guess=tried, tolerance=tolerance, watch=watch
    )
    best = replace(best, interrupted=watch.interrupted)
    if not best.feasible:
        return best
    if not best.settled and model.hamiltonian(t, m, np.zeros(model.size)) == np.inf:
        raise ProblemError(
            "the cost keeps falling, and the running cost has no lower bound at this start: "
            "V may be -inf. Bound the controls, or make their cost grow."
        )
    require_no_backflow(model, middles(best.times), middles(best.laws), best.controls)
    return with_tail(model, best) if model.is_endless and model.is_open else best


def _guess(
    model: Model, guess: Solution | Guess | PathLike, t: float, m: np.ndarray, left: np.ndarray
) -> Guess:
    if isinstance(guess, str | os.PathLike):
        if not os.path.isdir(guess):
            times, listed = read_schedule(Path(guess), control_headers(model))
            controls = np.tile(model.control_set.project(0.0).ravel(), (len(times), 1))
            controls[:, model.control_slots] = listed
            return Schedule(times, controls.reshape(len(times), *model.lower.shape))
        guess = load_run(guess)
    other = getattr(guess, "model", None) or model
    if (other.states, other.control_labels) != (model.states, model.control_labels):
        raise ProblemError("the guess is of a problem with other states or controls.")
    if isinstance(guess, Solution):
        point = np.append(m, left if len(left) == len(other.allowances) else [])
        return follow_learned(other, guess.network, min(t, other.end), point, tolerance=1e-6)
    if not hasattr(guess, "controls_at"):
        raise ProblemError("a guess is a plan, a flow, a solution, a run's folder or a CSV file.")
    return guess


def simulate(
    subject: Solution | Model,
    policy: Policy | None = None,
    *,
    t: float = 0.0,
    initial: Law | None = None,
    left: Left = None,
    agents: int | None = None,
    replicas: int | None = None,
    seed: int = 0,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Flow | Simulation:
    """Follow a feedback and add up its cost: the mean-field flow, or so many `agents`.

    The feedback is the solution's own, or `policy`: a JAX function (t, m) -> control.
    """
    model = subject.model if isinstance(subject, Solution) else subject
    learned = subject.network if policy is None and isinstance(subject, Solution) else None
    if (policy := learned.control if learned else policy) is None:
        raise ProblemError("give a trained Solution, or a Model and a policy.")
    t, m, remaining = _start(model, t, initial, left)
    if agents is not None:
        return simulate_agents(
            model,
            policy,
            agents,
            initial=m,
            t=t,
            replicas=replicas,
            seed=seed,
            on_progress=on_progress,
        )
    if replicas is not None:
        raise ProblemError("the mean-field flow is not random: replicas need a number of agents.")
    if isinstance(subject, Solution) and learned:
        if subject.embedding:  # it has no place for a point far outside
            subject.region.require_extent(np.append(m, remaining))
        flow = follow_learned(model, learned, t, np.append(m, remaining), patience=32)
    elif left:
        raise ProblemError("`left` is for a trained feedback: a policy (t, m) cannot read it.")
    else:
        flow = measured(model, follow(model, policy, t, m, patience=32))
    require_no_backflow(model, flow.times, flow.laws, map(flow.control, flow.times, flow.laws))
    return flow


def agents(
    model: Model, agents: int | Sequence[int], *, t: float = 0.0, initial: Law | None = None
) -> Convergence:
    """The exact optimum of the N-agent problem for each N, beside the mean-field value."""
    t, m, _ = _start(model, t, initial)
    return compare_agents(model, np.atleast_1d(agents).tolist(), initial=m, t=t)


def _start(
    model: Model, t: float, initial: Law | None, left: Left = None
) -> tuple[float, np.ndarray, np.ndarray]:
    if not isinstance(model, Model):
        raise ProblemError(f"expected a Model, not a {type(model).__name__}: compile it first.")
    time, m, remaining = points_of(model, t, initial, left)
    if m.ndim != 1:
        raise ProblemError("give one start: a time and one law.")
    return float(time), m, remaining

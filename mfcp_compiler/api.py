"""The questions that users put to a model or a solution, with their input checked."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mfcp_compiler.agents.optimum import Convergence, compare_agents
from mfcp_compiler.agents.simulate import Simulation, simulate_agents
from mfcp_compiler.codegen.compiled_variation import with_formulas
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.backflow import require_no_backflow
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.flow.keeping import measured
from mfcp_compiler.model import Model, Policy
from mfcp_compiler.model.columns import control_headers
from mfcp_compiler.model.given import points_of, start_of
from mfcp_compiler.planning.result import Guess, Plan, Schedule
from mfcp_compiler.planning.watch import Progress, Watch
from mfcp_compiler.runs.job import ACCEPT, require_threshold
from mfcp_compiler.runs.solution import Law, PathLike, Solution, load_run
from mfcp_compiler.studies.anarchy import Anarchy, anarchy_of
from mfcp_compiler.studies.question import Question, require_positive
from mfcp_compiler.studies.sensitivities import compiling_sensitivities, sensitivities_of
from mfcp_compiler.studies.sweep import Row, Sweep, swept
from mfcp_compiler.studies.truth import in_another_world, replayed
from mfcp_compiler.tables import read_reference
from mfcp_compiler.tables.budgets import Left
from mfcp_compiler.tables.points import read_columns, read_left, read_schedule
from mfcp_compiler.tables.scenarios import Given, grid_of, read_scenarios
from mfcp_compiler.verify import measurement
from mfcp_compiler.verify.feedback import follow_learned
from mfcp_compiler.verify.leaped_paths import simulate_own_agents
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
    **parameters: Any,
) -> Verdict:
    """Measure the error against a CSV of true values, or else against plans from fresh starts.

    Without a table, `seconds` sizes the sample: about that long on two cores. A varied
    parameter that is given by keyword is held there, and else is drawn or read from the table.
    """
    require_threshold(accept)
    model = solution.model
    if reference is not None:
        if solution.agents:
            raise ProblemError("a run of N agents takes no table. `verify` alone measures it.")
        table = Path(reference), model.states, model.horizon, model.is_open
        t, m, values = read_reference(*table, by_state=solution.kind == "game")
        given = read_left(Path(reference), model.constraints.budgets)
        m = np.hstack(points_of(model, t, m, given or left)[1:])
        solution.region.require(t, m)
        chosen = solution.chosen(parameters | read_columns(Path(reference), solution.ranges))
        options: dict = {"parameters": chosen, "accept": accept, "on_progress": on_progress}
        return measurement.verify_against(model, solution.network, t, m, values, **options)
    if left:
        raise ProblemError("`left` is for the rows of a table. Fresh starts draw what is left too.")
    if not 0 <= seconds < np.inf:
        raise ProblemError(f"seconds must be a finite number, at least 0; got {seconds}.")
    own = solution.central.at(**parameters)
    is_held = [name in parameters or solution.pinned is not None for name in solution.ranges]
    options = {"seconds": seconds, "accept": accept, "seed": seed, "on_progress": on_progress}
    pinned = np.where(is_held, own.chosen({}), np.nan) if any(is_held) else None
    return measurement.verify(model, own.network, pinned=pinned, **options)


def plan(
    model: Model,
    t: float = 0.0,
    initial: Law | None = None,
    *,
    left: Left = None,
    tolerance: float | None = None,
    seconds: float | None = None,
    guess: Solution | Guess | PathLike | None = None,
    every: float | None = None,
    sensitivities: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Plan:
    """The optimal flow from one start, found without a network.

    Args:
        left: what is left of each budget, by name. By default, all of it.
        tolerance: the relative error at which the cost has settled: 3e-6 by default.
        seconds: after so long, as on Ctrl-C, the best so far is returned.
        guess: controls to try as well: a plan, a flow, a solution, a run's folder or a CSV file.
        every: hold each decision for so long.
        sensitivities: also give dV/dθ for every parameter.
    """
    start = start_of(model, t, initial, left)
    question = Question.asked(t, initial, left, every, tolerance)
    require_positive("seconds", seconds)
    watch, compiled = Watch(seconds, on_progress), with_formulas(model) if sensitivities else None
    tried = None if guess is None else _guess(model, guess, *start)
    with compiling_sensitivities(compiled) if compiled else nullcontext():
        best = question.plan(model, tried, watch=watch)
    if compiled is None or watch.interrupted or not best.feasible:
        return replace(best, interrupted=watch.interrupted)
    try:
        return replace(best, sensitivities=sensitivities_of(compiled, best, question))
    except KeyboardInterrupt:
        return replace(best, interrupted=True)


def equilibrium(
    model: Model,
    t: float = 0.0,
    initial: Law | None = None,
    *,
    tolerance: float | None = None,
    seconds: float | None = None,
    guess: Solution | Guess | PathLike | None = None,
    tolls: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Anarchy:
    """What selfish agents do from one start, beside the planner's optimum. See `proved`.

    The options are those of `plan`. With `tolls`, the result also has the charges that make the
    planner's flow an equilibrium.
    """
    start, question = start_of(model, t, initial), Question.asked(t, initial, None, None, tolerance)
    require_positive("seconds", seconds)
    model.require_game()
    watch, tried = (
        Watch(seconds, on_progress),
        None if guess is None else _guess(model, guess, *start),
    )
    return anarchy_of(model, question, tried, tolls, watch)


def sweep(
    model: Model,
    vary: Given = None,
    *,
    scenarios: Any = None,
    t: float = 0.0,
    initial: Law | None = None,
    left: Left = None,
    tolerance: float | None = None,
    every: float | None = None,
    game: bool = False,
    on_row: Callable[[Sweep, Row], None] = lambda sweep, row: None,
) -> Sweep:
    """A plan for each point of a grid, or for each scenario. Ctrl-C gives the rows that are done.

    Args:
        vary: for each parameter its values, or the text lo:hi:count.
        scenarios: a CSV file or a DataFrame, with a column for each parameter.
        game: also find each row's equilibria. `cost` is then that of the cheapest.
        on_row: called as each row is done, in no fixed order.
    """
    start_of(model, t, initial, left)
    if bool(vary) == (scenarios is not None):
        raise ProblemError("give either a grid, as in --vary beta=0.3:0.7:20, or --scenarios.")
    if game:
        model.require_game()
        if every is not None:
            raise ProblemError("--every is for the planner alone: selfish agents act at any time.")
    known = list(with_formulas(model).problem.inputs.settable)
    rows = grid_of(vary) if vary else read_scenarios(scenarios, known)
    question = Question.asked(t, initial, left, every, tolerance)
    return swept(with_formulas(model), rows, question, game, on_row)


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
    policy: Policy | Plan | None = None,
    *,
    t: float = 0.0,
    initial: Law | None = None,
    left: Left = None,
    agents: int | None = None,
    replicas: int | None = None,
    seed: int = 0,
    truth: Given = None,
    on_progress: Callable[[float], None] = lambda share: None,
    **parameters: Any,
) -> Flow | Simulation:
    """Follow a feedback and add up its cost: the mean-field flow, or so many `agents`.

    The feedback is the solution's own, or `policy`: a JAX function (t, m) -> control, or a plan to
    replay. With `truth`, the flow is that of a world with those parameters, which the feedback does
    not know. Other keywords set the parameters that the solution varies.
    """
    if isinstance(subject, Solution):
        subject = subject.at(**parameters)
    elif parameters:
        raise ProblemError(f"'{min(parameters)}' is no option. Only a solution takes parameters.")
    if truth:
        if not isinstance(subject, Solution) or (policy, agents, replicas) != (None,) * 3:
            raise ProblemError("a truth is for the mean-field flow under a trained feedback.")
        if subject.kind != "control":
            raise ProblemError("a truth is for a planner's run, which is set against the optimum.")
        return _checked(in_another_world(subject, truth, Question(t, initial, left)))
    model = subject.model if isinstance(subject, Solution) else subject
    learned = subject.network if policy is None and isinstance(subject, Solution) else None
    options: dict = {"replicas": replicas, "seed": seed, "on_progress": on_progress}
    if isinstance(subject, Solution) and subject.agents and not isinstance(policy, Plan):
        if agents in (None, subject.agents):
            t, m, _ = start_of(model, t, subject.law_of(initial, round=True), left)
            return simulate_own_agents(subject.network, policy, m, t, **options)
        if learned:
            raise ProblemError(
                f"this run is of {subject.agents:,} agents, not {agents:,}. Leave --agents out, "
                "or train for that many."
            )
    if (policy := learned.control if learned else policy) is None:
        raise ProblemError("give a trained Solution, or a Model and a policy.")
    if isinstance(policy, Plan) and initial is None:
        t = t or policy.times[0]
        initial = policy.laws[0] if t == policy.times[0] else None
        if policy.left is not None and not left and policy.times[0]:
            left = dict(zip(model.constraints.budgets, policy.left[0], strict=False))
    t, m, remaining = start_of(model, t, initial, left)
    if isinstance(policy, Plan) and agents is None and replicas is None:
        return _checked(replayed(model, policy, t, m, remaining))
    policy = policy.policy if isinstance(policy, Plan) else policy
    if agents is not None:
        return simulate_agents(model, policy, agents, initial=m, t=t, **options)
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
    return _checked(flow)


def _checked(flow: Flow) -> Flow:
    assert flow.model is not None
    controls = map(flow.control, flow.times, flow.laws, strict=False)
    require_no_backflow(flow.model, flow.times, flow.laws, controls)
    return flow


def agents(
    model: Model, agents: int | Sequence[int], *, t: float = 0.0, initial: Law | None = None
) -> Convergence:
    """The exact optimum of the N-agent problem for each N, beside the mean-field value."""
    t, m, _ = start_of(model, t, initial)
    return compare_agents(model, np.atleast_1d(agents).tolist(), initial=m, t=t)

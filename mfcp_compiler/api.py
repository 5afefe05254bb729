"""The questions that users put to a model or a solution, with their input checked."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mfcp_compiler.agents.optimum import Convergence, compare_agents
from mfcp_compiler.agents.simulate import Simulation, simulate_agents
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.backflow import require_no_backflow
from mfcp_compiler.flow.follow import Flow, follow
from mfcp_compiler.model import Model, Policy
from mfcp_compiler.planning import plan as planning
from mfcp_compiler.planning.mesh import middles
from mfcp_compiler.runs.job import ACCEPT, require_threshold
from mfcp_compiler.runs.solution import Law, PathLike, Solution
from mfcp_compiler.tables import checked_points, read_reference
from mfcp_compiler.verify import measurement
from mfcp_compiler.verify.verdict import Verdict


def verify(
    solution: Solution,
    reference: PathLike | None = None,
    *,
    accept: float = ACCEPT,
    seconds: float = 60,
    seed: int = 0,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Verdict:
    """Measure the error against a CSV of true values, or else against plans from fresh starts.

    Without a table, `seconds` sizes the sample: about that long on two cores.
    """
    require_threshold(accept)
    model = solution.model
    if reference is not None:
        t, m, values = read_reference(Path(reference), model.states, model.horizon)
        solution.region.require(t, m)
        return measurement.verify_against(
            model, solution.network, t, m, values, accept=accept, on_progress=on_progress
        )
    if not 0 <= seconds < np.inf:
        raise ProblemError(f"seconds must be a finite number, at least 0; got {seconds}.")
    return measurement.verify(
        model, solution.network, seconds=seconds, accept=accept, seed=seed, on_progress=on_progress
    )


def plan(model: Model, t: float = 0.0, initial: Law | None = None) -> planning.Plan:
    """The optimal flow from one start, found without a network."""
    t, m = _start(model, t, initial)
    best = planning.plan(model, t, m)
    if not best.settled and model.hamiltonian(t, m, np.zeros(model.size)) == np.inf:
        raise ProblemError(
            "the cost keeps falling, and the running cost has no lower bound at this start: "
            "V may be -inf. Bound the controls, or make their cost grow."
        )
    require_no_backflow(model, middles(best.times), middles(best.laws), best.controls)
    return best


def simulate(
    subject: Solution | Model,
    policy: Policy | None = None,
    *,
    t: float = 0.0,
    initial: Law | None = None,
    agents: int | None = None,
    replicas: int | None = None,
    seed: int = 0,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Flow | Simulation:
    """Follow a feedback and add up its cost: the mean-field flow, or so many `agents`.

    The feedback is the solution's own, or `policy`: a JAX function (t, m) -> control.
    """
    model = subject.model if isinstance(subject, Solution) else subject
    if policy is None:
        if not isinstance(subject, Solution):
            raise ProblemError("give a trained Solution, or a Model and a policy.")
        policy = subject.network.control
    t, m = _start(model, t, initial)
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
    flow = follow(model, policy, t, m, patience=32)
    require_no_backflow(model, flow.times, flow.laws, map(flow.control, flow.times, flow.laws))
    return flow


def agents(
    model: Model, agents: int | Sequence[int], *, t: float = 0.0, initial: Law | None = None
) -> Convergence:
    """The exact optimum of the N-agent problem for each N, beside the mean-field value."""
    t, m = _start(model, t, initial)
    return compare_agents(model, np.atleast_1d(agents).tolist(), initial=m, t=t)


def _start(model: Model, t: float, initial: Law | None) -> tuple[float, np.ndarray]:
    if not isinstance(model, Model):
        raise ProblemError(f"expected a Model, not a {type(model).__name__}: compile it first.")
    law = model.initial if initial is None else initial
    time, m = checked_points(t, law, model.states, model.horizon)
    if m.ndim != 1:
        raise ProblemError("give one start: a time and one law.")
    return float(time), m

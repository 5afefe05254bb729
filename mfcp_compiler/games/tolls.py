"""Pigou's tolls: each agent pays what its presence in a state costs all the others.

An agent's U is then the planner's costate, so its best reply is the planner's control.
"""

from dataclasses import dataclass

import numpy as np

from mfcp_compiler.games.exploitability import Outcome, Strategy, outcome_of
from mfcp_compiler.games.mixing import Mixture
from mfcp_compiler.model import Model
from mfcp_compiler.model.columns import Columns
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.result import Plan

_CELLS = 512


@dataclass(frozen=True, eq=False)
class Tolls:
    states: tuple[str, ...]
    times: np.ndarray  # (k,)
    running: np.ndarray  # (k, d), per head and unit of time, and linear between the times
    terminal: np.ndarray  # (d,), per head at T
    exploitability: float
    """Of the planner's flow, for agents who pay these tolls."""

    def at(self, times: np.ndarray) -> Columns:
        """The tolls at T stand in the last row alone."""
        last = np.arange(len(times)) == len(times) - 1
        running = (np.interp(times, self.times, x) for x in self.running.T)
        return {f"toll[{name}]": x for name, x in zip(self.states, running, strict=True)} | {
            f"terminal toll[{name}]": x * last + 0.0
            for name, x in zip(self.states, self.terminal, strict=True)
        }


def tolls_for(model: Model, plan: Plan) -> Tolls:
    found = replayed_finely(model, plan, tolled=True)
    return Tolls(model.states, found.times, found.tolls, found.final_tolls, found.exploitability)


def replayed_finely(model: Model, plan: Plan, tolled: bool = False) -> Outcome:
    """A plan lists its flow only where its controls change, and holds them in between."""
    whole, nodes = (
        Mixture.of_all(model),
        np.union1d(plan.times, mesh.graded(model, plan.times[0], _CELLS)),
    )
    nodes = nodes[np.append(np.diff(nodes) > 1e-12 * model.end, True)]
    if len(nodes) < 2:
        nodes, controls = nodes.repeat(2), whole.base[None]
    else:
        controls = mesh.sloped(plan.times, plan.controls, mesh.middles(nodes))
    return outcome_of(
        model, plan.laws[0], Strategy.held(whole, nodes, whole.unknowns(controls)), 1, tolled
    )

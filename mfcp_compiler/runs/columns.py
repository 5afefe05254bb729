"""Results as named columns, headed as a points file is, so that one can be read back as points."""

from collections.abc import Sequence

import jax
import numpy as np

from mfcp_compiler.agents.optimum import Convergence
from mfcp_compiler.agents.simulate import Simulation
from mfcp_compiler.flow.follow import Flow
from mfcp_compiler.model import Model
from mfcp_compiler.planning.plan import Plan

Columns = dict[str, np.ndarray]


def point_columns(states: Sequence[str], t: np.ndarray, m: np.ndarray) -> Columns:
    return {"t": t} | {f"m[{name}]": mass for name, mass in zip(states, m.T, strict=True)}


def control_columns(model: Model, listed: np.ndarray) -> Columns:
    """(n, k) by label. A control named like another column is told apart from it."""
    taken = {"value", *model.states}
    labels = (f"control {label}" if label in taken else label for label in model.control_labels)
    return dict(zip(labels, listed.T, strict=True))


def flow_columns(model: Model, flow: Flow | Plan) -> Columns:
    """A plan holds each control until the next time, and its last row repeats the last control."""
    columns = point_columns(model.states, flow.times, flow.laws)
    if not len(flow.controls):
        return columns
    listed = np.asarray(jax.vmap(model.listed_controls)(flow.controls))
    rows = np.minimum(np.arange(len(flow.times)), len(listed) - 1)
    return columns | control_columns(model, listed[rows])


def simulation_columns(simulation: Simulation) -> Columns:
    """The mean law over the replicas, and its standard deviation among them."""
    states, paths = simulation.states, simulation.paths
    spreads = zip(states, paths.std(axis=0, ddof=1).T, strict=True)
    means = point_columns(states, simulation.times, paths.mean(axis=0))
    return means | {f"sd[{name}]": spread for name, spread in spreads}


def convergence_columns(convergence: Convergence) -> Columns:
    return {
        "agents": convergence.agents,
        "cost": convergence.costs,
        "mean_field": convergence.mean_field,
        "gap": convergence.gaps,
    }

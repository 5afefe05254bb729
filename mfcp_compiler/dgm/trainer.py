"""The state of a training run, and its advance by one chunk of steps."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import jax
import numpy as np

from mfcp_compiler.dgm.agent_network import AgentNetwork
from mfcp_compiler.dgm.checkpoint import HISTORY, Checkpoint
from mfcp_compiler.dgm.context import Context
from mfcp_compiler.dgm.kinds import KINDS
from mfcp_compiler.dgm.networks import (
    NETWORKS,
    function_of,
    initial_weights,
    network_to_data,
)
from mfcp_compiler.dgm.presets import PRESETS
from mfcp_compiler.dgm.scales import Scales, survey
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.stage import Stage, optimisers_of
from mfcp_compiler.dgm.stepping import Schedule
from mfcp_compiler.dgm.validity import Inspector
from mfcp_compiler.model import Model

DEAREST_TRIAL = 20
"""A second optimiser is not tried if its step is this many times the work of the first's."""
REFRESH = 16
"""The steps between two of an optimiser's refreshes."""
SETBACK = 3.0
"""A round that ends with this many times the best gap is undone."""


@dataclass
class TrainingState:
    optimisers: list[str]
    """The one in use, and then any that is still to be compared with it."""
    steps: int = 0
    seconds: float = 0.0
    loss: float = 0.0
    gap: float | None = None
    """Of the best weights."""
    sizes: list[float] = field(default_factory=lambda: [0.0] * 3)
    finished: bool = False
    reason: str = "not finished"


class Trainer:
    def __init__(self, model: Model, settings: Settings, start: Checkpoint | None = None) -> None:
        self.settings, inspector = settings, Inspector(model)
        resumed, start = bool(start and not start.finished), start or _first(inspector, settings)
        record = deepcopy(start.record)
        self.state, self.history = TrainingState(**record["state"]), start.arrays["history"]
        network = start.network(model)
        self.phi = function_of(start.group("weights"), network)
        self.best = function_of(start.group("best") or self.phi.weights, network)
        scales = Scales(**record["scales"])
        self.context = Context(inspector, scales, settings, self.state.sizes)
        self.stages = {x: Stage(x, settings, self.context, self.phi) for x in self.state.optimisers}
        first, *others = (stage.operations for stage in self.stages.values())
        # Gauss-Newton gains where V is smooth, and gives up what lies beyond a seldom crossed kink.
        # A bound that binds makes a kink too. With no horizon it diverges.
        has_kinks = model.kink_planes.size or model.cone_maps.size or len(model.constraints)
        is_unfit = has_kinks or model.is_endless
        if others and not resumed and (others[0] > DEAREST_TRIAL * first or is_unfit):
            del self.state.optimisers[1:]
        if resumed:
            for name, stage in self.stages.items():
                _restore(stage, start.group(name))

    @property
    def stage(self) -> Stage:
        return self.stages[self.state.optimisers[0]]

    def prepare(self) -> None:
        """Compile, so that the loop's time is all training."""
        self.phi = self.stage.cast(self.phi)
        schedule = self._schedule(*np.zeros((2, self.stage.source.chunk_steps)))
        self.stage.prepare(self.phi, schedule, self._generator(0))

    def advance(self, factors: np.ndarray, targets: np.ndarray) -> bool:
        """A step for each positive learning-rate factor. Returns whether one met the tolerance."""
        state, stage, taken = self.state, self.stage, factors > 0
        after = state.steps + int(taken.sum())
        refresh = after < 20 * REFRESH or after // REFRESH > state.steps // REFRESH
        step = stage.advance(
            self.phi, self._schedule(factors, targets), refresh, self._generator(1)
        )
        self.phi, losses = replace(self.phi, weights=step.weights), np.array(step[2:])
        parts = losses.mean(axis=1)
        state.steps, state.loss = after, float(np.nan_to_num(parts.sum(), nan=np.finfo(float).max))
        if taken.any():
            self.history = np.vstack([self.history, [after, state.seconds, state.loss, *parts]])
        return bool(np.any(losses.sum(axis=0) < stage.tolerance))

    def measure(self) -> float:
        """The gap of the present weights. They become the best if it is the least so far."""
        gap, least = self.stage.source.gap(self.phi), self.state.gap
        if least is None or gap <= least:
            self.best, self.state.gap = self.phi, gap
        elif gap > SETBACK * least:
            self.phi = self.stage.cast(self.best)
        return gap

    def checkpoint(self, budget: dict[str, Any]) -> Checkpoint:
        groups = {"weights": self.best.weights}
        if not self.state.finished:
            groups = {"weights": self.phi.weights, "best": self.best.weights}
            groups |= {name: _numbered(self.stages[name]) for name in self.state.optimisers}
        record = _record(self.settings, self.context.scales, self.state) | {"budget": budget}
        return _checkpoint(record, self.phi.network, groups, self.history)

    def _generator(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, self.state.steps, purpose])

    def _schedule(self, factors: np.ndarray, targets: np.ndarray) -> Schedule:
        seeds = self.state.steps + np.arange(len(factors))
        gains = {name: np.full(len(factors), x) for name, x in self.context.gains.items()}
        return Schedule(self.stage.learning_rate * factors, targets, gains, seeds)


def _first(inspector: Inspector, settings: Settings) -> Checkpoint:
    model, (scales, signals) = inspector.model, survey(inspector)
    kind = KINDS[settings.kind].network or settings.network or PRESETS[settings.method].network
    network = NETWORKS[kind].sized(model, scales, signals, settings.width)
    return _checkpoint(
        _record(settings, scales, TrainingState(optimisers_of(settings))),
        network,
        {"weights": initial_weights(network, np.random.default_rng(settings.seed))},
        np.zeros((0, len(HISTORY))),
    )


def correcting(model: Model, solved: Checkpoint, settings: Settings) -> Checkpoint:
    """The start of a correction to the mean field, whose steps and history it carries on."""
    assert settings.agents
    network = AgentNetwork.correcting(
        solved.network(model), solved.group("weights"), settings.agents
    )
    state = TrainingState(optimisers_of(settings), solved.steps, solved.seconds, finished=True)
    state.sizes = [*solved.record["state"]["sizes"][:2], 0.0]
    weights = initial_weights(network, np.random.default_rng([settings.seed, 1]))
    record = _record(settings, Scales(**solved.record["scales"]), state)
    return _checkpoint(record, network, {"weights": weights}, solved.arrays["history"])


def mean_field_of(model: Model, corrected: Checkpoint) -> Checkpoint:
    """What `correcting` began from."""
    network: Any = corrected.network(model)
    base, weights = network.mean_field
    record = corrected.ended().record | {
        "settings": asdict(replace(corrected.settings, agents=None))
    }
    return _checkpoint(record, base, {"weights": weights}, corrected.arrays["history"])


def _record(settings: Settings, scales: Scales, state: TrainingState) -> dict:
    return {"settings": asdict(settings), "scales": asdict(scales), "state": asdict(state)}


def _checkpoint(
    record: dict, network: Any, groups: dict[str, dict], history: np.ndarray
) -> Checkpoint:
    sizes, tables = network_to_data(network)
    arrays = {
        f"{name}.{k}": np.array(x)
        for name, group in (groups | {"network": tables}).items()
        for k, x in group.items()
    }
    return Checkpoint(record | {"network": sizes}, arrays | {"history": history})


def _numbered(stage: Stage) -> dict[str, Any]:
    return {str(k): x for k, x in enumerate(jax.tree.leaves(stage.state))}


def _restore(stage: Stage, stored: dict[str, np.ndarray]) -> None:
    """On other devices a stage may have other sizes. It then starts afresh."""
    fresh = _numbered(stage)
    if jax.tree.map(np.shape, fresh) == jax.tree.map(np.shape, stored):
        stage.state = jax.tree.unflatten(
            jax.tree.structure(stage.state), [stored[k].copy() for k in fresh]
        )

"""Keeps a replay buffer filled with rollouts of the feedback."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from mfcp_compiler.dgm.context import Context
from mfcp_compiler.dgm.devices import (
    Program,
    cost,
    dealt,
    on_accelerator,
    split_points,
)
from mfcp_compiler.dgm.gap import gap_starts, measure_gap
from mfcp_compiler.dgm.losses import RolloutLoss, Targets, weigh
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.replay import ReplayBuffer
from mfcp_compiler.dgm.rollouts import ORDINARY_STEPS, Front, Restarts, Roller
from mfcp_compiler.dgm.sampling import draw_starts
from mfcp_compiler.dgm.stepping import Optimiser
from mfcp_compiler.dgm.validity import POINTS
from mfcp_compiler.errors import ProblemError

NODES = 192
"""Of each chain of rollouts, in one chunk."""
CHAINS = 16
RESTARTS = 24
FEWEST_CHUNKS = 100
"""In a budget of steps. The feedback that is rolled out improves only from chunk to chunk."""
CUTS = (0.002, 0.08)
"""The chance at each step that a rollout is cut short. Long ones tie phi to the terminal cost, and
short ones bring more starts. Half of the chains are of each kind."""
TOLERANCES = (0.001, 0.018)
"""Of the steps of rollouts from `initial`, where users ask, and from far away."""
REUSE = 4
"""If a node would be fitted more often than this, the second core helps with rollouts."""
MOST_BUFFERED = 2**20
"""Numbers in the laws of a replay buffer that is longer than two chunks."""
GPU_CHAINS = 256
DEAR_SUP = 4
"""A sup that takes this many times the work of the field is worth more memory to find only once."""


class _Summary(NamedTuple):
    """What the loop reads of each node."""

    age: Any
    value: Any
    gap: Any
    valid: Any
    at_initial: Any


class Rollouts:
    """Groups of chains. Each group's chunk is as much work as the steps that run beside it."""

    def __init__(
        self, context: Context, phi: ValueFunction, optimiser: Optimiser, batch: int
    ) -> None:
        step, points = optimiser.operations(phi.weights, batch), optimiser.updates * batch
        self.youth = optimiser.youth
        self.context, self.model = context, context.inspector.model
        model, scales = self.model, context.scales
        room, most = (2**25, GPU_CHAINS) if on_accelerator() else (2**18, CHAINS)
        self.chains = dealt(int(np.clip(room // model.entries, 2, most)))
        nodes = self.chains * NODES
        weights = sum(w.size for w in phi.weights.values()) * phi.dtype.itemsize / 4
        dear = model.work > DEAR_SUP * model.field_work
        keeps = nodes * model.lower.size <= (64 if dear else 16) * room
        each = (
            (2 - keeps) * (model.work - model.field_work)
            + 2.5 * model.field_work
            + 0.8 * weights
            + 600 * model.size
        )
        work = cost(NODES * 3e5 + nodes * each, launches=NODES * 130)
        longest = min(64, (context.settings.steps or 10**9) // FEWEST_CHUNKS)
        self.chunk_steps = max(2, min(round(work / step), longest))
        groups = 1 if on_accelerator() or self.chunk_steps * points <= REUSE * nodes else 3
        self.operations = groups * work
        roller = Roller(model, scales.fastest, scales.value, keeps)
        self.loss = RolloutLoss(model, scales.fastest, context.settings.loss == "sup")
        self.program = Program(partial(_roll, roller))
        blank = np.zeros(self.chains)
        self.fronts = [Front.at(blank, np.zeros((self.chains, model.size)), blank)] * groups
        kept = min(optimiser.replay, MOST_BUFFERED // model.size)
        like = Targets.none(model.size, phi.dtype)
        self.buffer = ReplayBuffer(like, nodes * max(2 * groups, kept // nodes))

    @property
    def state(self) -> Any:
        return self.fronts, self.buffer.targets, self.buffer.odds, self.buffer.added

    @state.setter
    def state(self, state: Any) -> None:
        self.fronts, self.buffer.targets, self.buffer.odds, added = state
        self.buffer.added = int(added)

    def prepare(self, phi: ValueFunction, rng: Generator) -> None:
        restarts = self._restarts(np.random.default_rng(0))
        self.program.compile(phi, self.context.typical, self.fronts[0], restarts)
        if not self.buffer.added:
            self.fronts = [Front.at(*self._starts(rng, self.chains)) for _ in self.fronts]
            self.absorb([task() for task in self.tasks(phi, rng)], rng)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> tuple[Targets, np.ndarray]:
        return self.buffer.targets, self.buffer.draw(rng, shape)

    def tasks(self, phi: ValueFunction, rng: Generator) -> list[Callable[[], Any]]:
        def roll(front: Front, rng: Generator) -> Any:
            return self.program(phi, self.context.typical, front, self._restarts(rng))

        pairs = zip(self.fronts, rng.spawn(len(self.fronts)), strict=True)
        return [partial(roll, *pair) for pair in pairs]

    def absorb(self, results: list[Any], rng: Generator) -> None:
        self.fronts = [result[0] for result in results]
        for _, summary, targets in results:
            age, value, _, valid, at_initial = map(np.ravel, jax.device_get(summary))
            self._refuse_invalid(targets, age, valid)
            if not (usable := valid & np.isfinite(value)).any():
                raise ProblemError("the Hamiltonian is not finite at any point of the rollouts.")
            self.buffer.add(targets, usable * (1 + age) ** -self.youth)
            self.context.note_values(value[usable & (age == 0)], value[usable & at_initial])
            if self.model.domain:
                self.context.note_laws(np.asarray(targets.m)[usable], rng)

    def gap(self, phi: ValueFunction) -> float:
        t, m, _ = self._starts(np.random.default_rng(0), gap_starts(self.chains))
        restarts = self._restarts(np.random.default_rng(0))
        never = restarts._replace(cut=restarts.cut + np.inf)

        def roll(front: Front) -> Any:
            return jax.device_get(self.program(phi, self.context.typical, front, never)[:2])

        return measure_gap(self.model, roll, self.chains, t, m)

    def _starts(self, rng: Generator, n: int) -> tuple[np.ndarray, ...]:
        t, m = draw_starts(self.model, self.context.scales.fastest, rng, n)
        distance = np.abs(m - self.model.initial).sum(axis=1)
        return t, m, np.interp(distance, [0, 0.5], TOLERANCES)

    def _restarts(self, rng: Generator) -> Restarts:
        """At first, short steps are seldom cut: the targets must reach far while phi is poor."""
        n = self.chains
        starts = (x.reshape(n, RESTARTS, *x.shape[1:]) for x in self._starts(rng, n * RESTARTS))
        luck = rng.random((n, NODES)) / np.resize(CUTS, n)[:, None]
        chunks = self.buffer.added / (n * NODES)
        cut = np.where(
            luck < 1, luck * self.model.horizon / (ORDINARY_STEPS + 0.7 * chunks), np.inf
        )
        return Restarts._make([*starts, cut])

    def _refuse_invalid(self, targets: Targets, age: np.ndarray, valid: np.ndarray) -> None:
        """A rollout may overshoot into a negative rate. A start has no such excuse."""
        for where, slack in ((age == 0, 1e-6), (age > 0, 0.02)):
            if len(rows := np.flatnonzero(where & ~valid)[:POINTS]):
                t, m = (np.asarray(x)[rows].astype(float) for x in targets[:2])
                self.context.inspector.refuse_invalid(t, m, slack)


def _roll(
    roller: Roller, phi: ValueFunction, typical: Array, front: Front, restarts: Restarts
) -> tuple[Front, _Summary, Targets]:
    """The summary has the axes (chains, nodes), and the targets are listed."""
    model = roller.model
    front, nodes = split_points(jax.vmap(roller, (None, 0, 0)))(phi, front, restarts)
    valid = nodes.valid & jnp.isfinite(nodes.costate.sum(axis=-1))
    at_initial = (nodes.t == 0) & (nodes.m == model.initial[None, None].astype(phi.dtype)).all(-1)
    listed = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), nodes)
    targets = jax.vmap(partial(weigh, model, roller.fastest, typical))(listed)
    return front, _Summary(nodes.age, nodes.value, nodes.gap, valid, at_initial), targets

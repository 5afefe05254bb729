"""Keeps a replay buffer filled with rollouts of the feedback."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from mfcp_compiler.dgm.budget import ORDINARY
from mfcp_compiler.dgm.context import Context
from mfcp_compiler.dgm.devices import (
    Program,
    cost,
    dealt,
    on_accelerator,
    split_points,
)
from mfcp_compiler.dgm.gap import GAP_TOLERANCE, gap_starts, measure_gap
from mfcp_compiler.dgm.kinds import KINDS, roller_for
from mfcp_compiler.dgm.losses import RolloutLoss, Targets
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.replay import ReplayBuffer
from mfcp_compiler.dgm.rollouts import ORDINARY_STEPS, RESTARTS, Front, Restarts, Roller
from mfcp_compiler.dgm.sampling import draw_starts, moved_starts
from mfcp_compiler.dgm.stepping import Optimiser
from mfcp_compiler.dgm.validity import POINTS
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.batches import padded

NODES = 192
"""Of each chain of rollouts, in one chunk."""
CHAINS = 16
FEWEST_CHUNKS = 100
"""In a budget of steps. The feedback that is rolled out improves only from chunk to chunk."""
CUTS = (0.002, 0.08)
"""The chance at each step that a rollout is cut short. Long ones tie phi to the terminal cost, and
short ones bring more starts. Half of the chains are of each kind."""
TOLERANCES = (0.001, 0.018)
"""Of the steps of rollouts from `initial`, where users ask, and from far away."""
HARD = 0.08
"""The share of the starts that lie near those with the widest gaps in the last chunk."""
HARDEST = 8
OUTSTANDING = 12
"""A gap counts as wide only if it is this many times the mean."""
REUSE = 4
"""If a node would be fitted more often than this, the second core helps with rollouts."""
GROUPS = 3
"""Of chains, where it does."""
MOST_BUFFERED = 2**20
"""Numbers in the laws of a replay buffer that is longer than two chunks."""
GPU_CHAINS = 256
PASSES = 50
"""Where a node takes more passes of a network, there are fewer chains, and so more chunks."""
DEAR_SUP = 4
"""A sup that takes this many times the work of the field is worth more memory to find only once."""


class _Summary(NamedTuple):
    """What the host reads of each node."""

    t: Any
    age: Any
    value: Any
    gap: Any
    slope: Any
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
        kind, self.roller = (
            KINDS[context.settings.kind],
            roller_for(context.settings, model, scales),
        )
        most = max(most // 4, min(most, most * PASSES // (self.roller.passes or 1)))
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
            + self.roller.passes * (0.25 * weights + 150 * model.size)
        )
        work = cost(NODES * 3e5 + nodes * each, launches=NODES * 130)
        longest = min(64, (context.settings.steps or 10**9) // FEWEST_CHUNKS)
        longest = int(min(longest, optimiser.most_reuse * GROUPS * nodes / points))
        self.chunk_steps = max(2, min(round(work / step), longest))
        groups = 1 if on_accelerator() or self.chunk_steps * points <= REUSE * nodes else GROUPS
        self.operations = groups * work
        self.gap_starts = gap_starts(model, scales, self.chains, ORDINARY / work * NODES)
        self.loss = kind.loss(model, scales, context.settings.loss == "sup")
        self.program = Program(
            partial(_roll, replace(self.roller, keeps_controls=keeps), self.loss)
        )
        blank = np.zeros(self.chains)
        self.fronts = [Front.at(blank, np.zeros((self.chains, model.size)), blank)] * groups
        self.hardest = np.zeros(HARDEST), np.zeros((HARDEST, model.size)), np.zeros(HARDEST, bool)
        kept = min(optimiser.replay, MOST_BUFFERED // model.size)
        like = self.loss.no_targets(phi.dtype)
        self.buffer = ReplayBuffer(like, nodes * max(2 * groups, kept // nodes))

    @property
    def state(self) -> Any:
        return self.fronts, self.hardest, self.buffer.targets, self.buffer.odds, self.buffer.added

    @state.setter
    def state(self, state: Any) -> None:
        self.fronts, self.hardest, self.buffer.targets, self.buffer.odds, added = state
        self.buffer.added = int(added)

    def prepare(self, phi: ValueFunction, rng: Generator) -> None:
        any_rng = np.random.default_rng(0)
        begun = self.roller.prepared(any_rng, self.fronts[0], self._restarts(any_rng))
        self.program.compile(phi, self.context.typical, *begun)
        if not self.buffer.added:
            self.fronts = [Front.at(*self._starts(rng, self.chains)) for _ in self.fronts]
            self.absorb([task() for task in self.tasks(phi, rng)])

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> tuple[Targets, np.ndarray]:
        return self.buffer.targets, self.buffer.draw(rng, shape)

    def tasks(self, phi: ValueFunction, rng: Generator) -> list[Callable[[], Any]]:
        def roll(front: Front, rng: Generator) -> Any:
            return self._rolled(phi, rng, front, self._restarts(rng))

        pairs = zip(self.fronts, rng.spawn(len(self.fronts)), strict=True)
        return [partial(roll, *pair) for pair in pairs]

    def absorb(self, results: list[Any]) -> None:
        self.fronts = [result[0] for result in results]
        for _, summary, targets in results:
            t, age, value, gap, slope, valid, at_initial = map(np.ravel, jax.device_get(summary))
            self._refuse_invalid(targets, age, valid)
            if not (usable := valid & np.isfinite(value)).any():
                raise ProblemError("the Hamiltonian is not finite at any point of the rollouts.")
            self.buffer.add(targets, usable * (1 + age) ** -self.youth)
            self.context.note_values(value[usable & (age == 0)], value[usable & at_initial])
            if len(starts := np.flatnonzero(usable & (age == 0))):
                self.context.note_slopes(slope[starts])
                errors = np.abs(gap[starts]) / (np.abs(value[starts]) + self.context.usual)
                worst = padded(np.argsort(-errors, kind="stable"), HARDEST)
                rows, wide = starts[worst], errors[worst] > OUTSTANDING * errors.mean()
                self.hardest = t[rows], np.asarray(targets.m)[rows].astype(float), wide

    def gap(self, phi: ValueFunction) -> float:
        t, m, _ = self._starts(np.random.default_rng(0), int(np.prod(self.gap_starts)))
        never = np.full((self.chains, NODES), np.inf)

        def roll(front: Front, t: np.ndarray, m: np.ndarray) -> Any:
            restarts = Restarts(t, m, 0 * t + GAP_TOLERANCE, never)
            rng = np.random.default_rng(int(1e9 * np.asarray(front.t).sum() / self.model.end))
            return jax.device_get(self._rolled(phi, rng, front, restarts)[:2])

        return measure_gap(self.model, roll, self.gap_starts, t, m)

    def _rolled(self, phi: ValueFunction, rng: Generator, front: Front, restarts: Restarts) -> Any:
        return self.program(phi, self.context.typical, *self.roller.prepared(rng, front, restarts))

    def _starts(self, rng: Generator, n: int) -> tuple[np.ndarray, ...]:
        t, m = draw_starts(self.model, self.context.scales, rng, n)
        return t, m, np.interp(self.model.state_space.distances(m), [0, 0.5], TOLERANCES)

    def _restarts(self, rng: Generator) -> Restarts:
        """At first, short steps are seldom cut: the targets must reach far while phi is poor."""
        n = self.chains
        t, m, tolerance = self._starts(rng, n * RESTARTS)
        if len(wide := np.flatnonzero(self.hardest[2])):
            hard = rng.random(len(t)) < HARD
            picks = rng.choice(wide, hard.sum())
            t[hard], m[hard] = moved_starts(self.model, rng, *(x[picks] for x in self.hardest[:2]))
        starts = (x.reshape(n, RESTARTS, *x.shape[1:]) for x in (t, m, tolerance))
        luck = rng.random((n, NODES)) / np.resize(CUTS, n)[:, None]
        chunks = self.buffer.added / (n * NODES)
        cut = np.where(luck < 1, luck * self.model.end / (ORDINARY_STEPS + 0.7 * chunks), np.inf)
        return Restarts._make([*starts, cut, None])

    def _refuse_invalid(self, targets: Targets, age: np.ndarray, valid: np.ndarray) -> None:
        """A rollout may overshoot into a negative rate. A start has no such excuse."""
        for where, slack in ((age == 0, 1e-6), (age > 0, 0.02)):
            if len(rows := np.flatnonzero(where & ~valid)[:POINTS]):
                t, m = (np.asarray(x)[rows].astype(float) for x in targets[:2])
                self.context.inspector.refuse_invalid(t, m, slack)


def _roll(
    roller: Roller,
    loss: RolloutLoss,
    phi: ValueFunction,
    typical: Array,
    front: Front,
    restarts: Restarts,
) -> tuple[Front, _Summary, Targets]:
    """The summary has the axes (chains, nodes), and the targets are listed."""
    model = roller.model
    front, nodes = split_points(jax.vmap(roller, (None, 0, 0)))(phi, front, restarts)
    valid = nodes.valid & jnp.isfinite(nodes.costate.sum(axis=-1))
    at_initial = (nodes.t == 0) & (nodes.m == model.initial[None, None].astype(phi.dtype)).all(-1)
    listed = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), nodes)
    targets = jax.vmap(partial(loss.weigh, phi, typical))(listed)
    slope = jax.vmap(loss.steepest)(listed).reshape(valid.shape)
    summary = _Summary(nodes.t, nodes.age, nodes.value, nodes.gap, slope, valid, at_initial)
    return front, summary, targets

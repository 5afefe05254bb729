"""The state of a training run, and its advance by one stretch of steps."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np

from mfcp_compiler.dgm.checkpoint import HISTORY, Checkpoint
from mfcp_compiler.dgm.devices import Program
from mfcp_compiler.dgm.networks import NETWORKS, ValueFunction, initial_weights
from mfcp_compiler.dgm.probe import POINTS, Probe
from mfcp_compiler.dgm.recipe import Recipe, choose_recipe, keeps_old_flows
from mfcp_compiler.dgm.sampling import Batch, Sampler
from mfcp_compiler.dgm.scouting import Scout
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.stepping import Control, Outcome, State, Stepper
from mfcp_compiler.dgm.survey import Survey, survey
from mfcp_compiler.dgm.trail import Trail
from mfcp_compiler.model import Model

SETBACK = 30.0
"""A stretch whose residual is this many times the best one's is undone."""


@dataclass
class Tally:
    steps: int = 0
    seconds: float = 0.0
    loss: float = 0.0
    rejected: int = 0
    setbacks: int = 0
    spread: float = 0.0  # the last stretch's mean weighted residual
    best_spread: float = 0.0  # 0 until there is one
    gap: float = 1.0  # between phi and the cost paid on recent flows
    scale: float = 0.0  # the size of V under the first feedback
    typical: float = 0.0  # and under the present one
    round_steps: int = 0  # the counts at which this round of training began
    round_seconds: float = 0.0
    planned_steps: int = 0  # for this round, once its difficulty is known
    finished: bool = False
    reason: str = "not finished"


class Trainer:
    def __init__(self, model: Model, settings: Settings, start: Checkpoint | None = None) -> None:
        self.model, self.settings = model, settings
        self.probe, self.starts = Probe(model), model.state_space
        if start:
            self.recipe, self.survey = (
                Recipe(**start.record["recipe"]),
                Survey(**start.record["survey"]),
            )
        else:
            self.survey = survey(self.probe, self.starts)
            self.recipe = choose_recipe(model, settings, self.survey)
        self.network = NETWORKS[self.recipe.network](model, self.survey, self.recipe)
        self.sampler = Sampler(model, self.survey, self.recipe)
        self.scout = Scout(self.probe, self.sampler, self.recipe)
        self.stepper = Stepper(self.network, self.recipe, self.survey.fastest)
        self.program = Program(self.stepper.stretch)
        self.tally = Tally()
        self.weights = self.best = initial_weights(
            self.network, np.random.default_rng(settings.seed)
        )
        self.memory = self.stepper.initial_memory(self.weights)
        self.history = np.zeros((0, len(HISTORY)))
        self.trail = Trail.empty(model.size)
        if start:
            self._restore(start)

    @property
    def phi(self) -> ValueFunction:
        scale: Any = np.float64(self.tally.scale)
        return ValueFunction(self.weights, scale, self.network)

    def compile(self) -> None:
        """Compile the steps and the flows side by side, so that the loop's time is all training."""
        recipe, d = self.recipe, self.model.size

        def shaped(*shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, float)

        k, n, anchors = recipe.stretch, recipe.batch, recipe.anchors
        batches = Batch(
            shaped(k, n),
            shaped(k, n, d),
            shaped(k, anchors),
            shaped(k, anchors, d),
            shaped(k, anchors),
        )
        with ThreadPoolExecutor(1) as pool:
            steps = pool.submit(
                self.program.compile, self.phi, self.memory, batches, Control(*[shaped(k)] * 3)
            )
            if recipe.flows:
                self.scout.program.compile(self.phi, shaped(recipe.flows), shaped(recipe.flows, d))
            steps.result()

    def advance(self, paces: np.ndarray, anchoring: float) -> Outcome:
        """Take one step for each positive pace, of `recipe.stretch` paces."""
        tally, taken = self.tally, paces > 0
        batch = self._draw(np.random.default_rng([self.settings.seed, tally.steps]))
        batches = jax.tree.map(lambda x: x.reshape(len(paces), -1, *x.shape[1:]), batch)
        controls = Control(paces, *(np.full_like(paces, x) for x in (anchoring, tally.typical)))
        state, outcome = self.program(self.phi, self.memory, batches, controls)
        self._refuse_unfit_starts(batch, outcome.fit.ravel())
        losses = [float(x.mean()) for x in (outcome.running, outcome.terminal)]
        tally.loss = float(np.nan_to_num(sum(losses), nan=np.finfo(float).max))
        if taken.any():
            tally.steps += int(taken.sum())
            tally.rejected += int(np.sum(taken & ~outcome.kept))
            self.history = np.vstack(
                [self.history, [tally.steps, tally.seconds, tally.loss, *losses]]
            )
            self._keep_or_undo(state, float(outcome.spread[taken].mean()))
        return outcome

    def finish(self, reason: str) -> None:
        """End on the best weights, unless the last are as good to within the sampling noise."""
        if self.tally.spread > 3 * self.tally.best_spread:
            self.weights = self.best
        self.trail = Trail.empty(self.model.size)  # it would be most of the saved run
        self.tally.finished, self.tally.reason = True, reason

    def checkpoint(self) -> Checkpoint:
        names = ("settings", "survey", "recipe", "tally")
        memory = dict(enumerate(jax.tree.leaves(self.memory)))
        groups: dict[str, Any] = {
            "weights": self.weights,
            "best": self.best,
            "memory": memory,
            "trail": self.trail._asdict(),
        }
        arrays = {f"{name}.{key}": x for name, group in groups.items() for key, x in group.items()}
        arrays |= {
            "history": self.history,
            "visited": self.scout.visited,
            "unfinished": self.scout.unfinished,
        }
        return Checkpoint({name: asdict(getattr(self, name)) for name in names}, arrays)

    def _restore(self, start: Checkpoint) -> None:
        self.tally, self.history = Tally(**start.record["tally"]), start.arrays["history"]
        self.weights, self.best, memory = (start.group(x) for x in ("weights", "best", "memory"))
        leaves = [memory[str(k)] for k in range(len(memory))]
        self.memory = jax.tree.unflatten(jax.tree.structure(self.memory), leaves)
        self.trail = self.trail._replace(**start.group("trail"))
        self.scout.visited, self.scout.unfinished = start.visited, start.arrays["unfinished"]

    def _draw(self, rng: np.random.Generator) -> Batch:
        recipe, tally = self.recipe, self.tally
        sizes = recipe.stretch * recipe.batch, recipe.stretch * recipe.anchors
        if not recipe.flows:
            tally.scale = 1.0
            return self.sampler.uniform(rng, *sizes)
        tally.scale = tally.scale or self.scout.first_scale(rng, self.phi)
        flows = self.scout.follow(rng, self.phi)
        before = tally.typical or flows.size or tally.scale
        tally.typical = max(before**0.8 * flows.size**0.2, before / 2, 1e-6 * tally.scale)
        tally.best_spread *= max(1, before / tally.typical)  # the same residuals now weigh more
        tally.gap = tally.gap**0.75 * (flows.gap + 1e-16) ** 0.25
        age = tally.steps // recipe.stretch if keeps_old_flows(self.model) else 0
        self.trail = self.trail.extended(rng, flows.paths, flows.costs, age)
        return self.sampler.wide(rng, self.trail, *sizes)

    def _refuse_unfit_starts(self, batch: Batch, fit: np.ndarray) -> None:
        """Points around flows may stray; they just carry no weight. The starts must all be fit."""
        if not fit.all():
            suspects = np.flatnonzero(~fit & self.starts.in_domain(batch.m))[:POINTS]
            if len(suspects):
                self.probe.refuse_unfit(batch.t[suspects], batch.m[suspects])

    def _keep_or_undo(self, state: State, spread: float) -> None:
        tally = self.tally
        best = tally.best_spread or np.finfo(float).max / SETBACK / 4
        if not spread <= SETBACK * best:
            self.weights, self.memory = self.best, self.stepper.initial_memory(self.best)
            tally.setbacks += 1
            tally.best_spread *= 2  # so that one lucky stretch cannot hold training back for good
            return
        (self.weights, self.memory), tally.spread = state, spread
        if spread <= best:
            self.best, tally.best_spread = self.weights, spread

"""An optimiser at work: its memory, its source of points and its compiled steps."""

from functools import partial
from typing import Any

import jax
import numpy as np

from mfcp_compiler.dgm.context import Context
from mfcp_compiler.dgm.devices import Program, dealt, on_accelerator, side_by_side
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.presets import OPTIMISERS, PRESETS
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.sources import Source
from mfcp_compiler.dgm.stepping import Schedule, Step, take_chunk
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model

MOST_GAUSS_NEWTON_ROWS = 8192
MOST_NUMBERS = 2**24
"""In the laws of one batch."""


class Stage:
    def __init__(self, name: str, settings: Settings, context: Context, phi: ValueFunction) -> None:
        self.preset, self.optimiser = PRESETS[settings.method], OPTIMISERS[name]()
        optimiser, model = self.optimiser, phi.network.model
        usual = self.preset.batch or optimiser.batches[on_accelerator()]
        self.batch = dealt(settings.batch or min(usual, MOST_NUMBERS // model.size))
        _refuse_misfits(model, settings, name, self.batch)
        is_meant = name == optimisers_of(settings)[-1]
        self.learning_rate = (is_meant and settings.learning_rate) or optimiser.learning_rate
        self.tolerance = settings.tolerance or self.preset.tolerance
        phi, step = self.cast(phi), optimiser.operations(phi.weights, self.batch)
        self.source: Source = self.preset.source(context, phi, optimiser, self.batch)
        self.operations = step + self.source.operations / self.source.chunk_steps
        """Of one step, with its share of the source's."""
        self.memory = optimiser.initial_memory(phi.weights)
        self.program = Program(partial(take_chunk, optimiser, self.source.loss, self.tolerance))

    @property
    def state(self) -> Any:
        """What an unbroken run would go on from. A GPU's rollouts are too many to store."""
        return self.memory, None if on_accelerator() else self.source.state

    @state.setter
    def state(self, state: Any) -> None:
        self.memory = state[0]
        if state[1] is not None:
            self.source.state = state[1]

    def cast(self, phi: ValueFunction) -> ValueFunction:
        return jax.tree.map(lambda w: np.asarray(w, self.optimiser.dtype), phi)

    def prepare(self, phi: ValueFunction, schedule: Schedule, rng: np.random.Generator) -> None:
        """Compile the steps and the source side by side."""
        arguments = self._arguments(phi, schedule, False, np.random.default_rng(0))
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        side_by_side(
            [partial(self.program.compile, *shapes), partial(self.source.prepare, phi, rng)]
        )

    def advance(
        self, phi: ValueFunction, schedule: Schedule, refresh: bool, rng: np.random.Generator
    ) -> Step:
        """A chunk of steps, and beside it the source's work for the next."""
        for_steps, for_source = rng.spawn(2)

        def steps() -> Step:
            return self.program(*self._arguments(phi, schedule, refresh, for_steps))

        step, *results = side_by_side([steps, *self.source.tasks(phi, for_source)])
        self.source.absorb(results)
        self.memory = step.memory
        return step

    def _arguments(self, phi: ValueFunction, schedule: Schedule, refresh: bool, rng: Any) -> tuple:
        shape = self.source.chunk_steps, self.optimiser.updates, self.batch
        return phi, self.memory, self.source.draw(rng, shape), schedule, np.asarray(refresh)


def optimisers_of(settings: Settings) -> list[str]:
    """The settings' learning rate is that of the last."""
    if settings.optimiser:
        return [settings.optimiser]
    return list(
        PRESETS[settings.method].optimisers[: 1 if settings.loss == "sup" or settings.agents else 2]
    )


def _refuse_misfits(model: Model, settings: Settings, optimiser: str, batch: int) -> None:
    if optimiser == "gauss-newton" and settings.loss == "sup":
        raise ProblemError("the sup loss needs the optimiser soap, adam or sgd.")
    most = MOST_NUMBERS // model.size
    if optimiser == "gauss-newton":
        most = min(most, MOST_GAUSS_NEWTON_ROWS)
    if batch > dealt(most):
        raise ProblemError(
            f"with {optimiser} and {model.size} states the batch is at most {most}, not {batch}."
        )

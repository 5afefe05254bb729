"""What training asks of a source of points, and the poster's source: uniform draws."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator

from mfcp_compiler.dgm.context import Context
from mfcp_compiler.dgm.losses import Points, PosterLoss
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.stepping import Optimiser


class Source(Protocol):
    loss: Any
    chunk_steps: int
    operations: float
    """Beside those of the steps, in one chunk."""
    state: Any
    """The arrays that an unbroken run would go on from."""

    def prepare(self, phi: ValueFunction, rng: Generator) -> None:
        """Make the first draw possible."""

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> tuple[Any, np.ndarray]:
        """Points, and the places among them that make up batches of that shape."""

    def tasks(self, phi: ValueFunction, rng: Generator) -> list[Callable[[], Any]]:
        """Work towards later draws, which may run beside the steps."""

    def absorb(self, results: list[Any]) -> None: ...

    def gap(self, phi: ValueFunction) -> float:
        """Between phi and the cost that its feedback pays, relative to V. 0 if not measured."""


class UniformPoints:
    operations = 0.0
    state: Any = ()

    def __init__(
        self, context: Context, phi: ValueFunction, optimiser: Optimiser, batch: int
    ) -> None:
        self.model = context.inspector.model
        self.loss = PosterLoss(self.model, context.settings.loss == "sup")
        self.chunk_steps = int(
            np.clip(2**24 // (optimiser.updates * batch * self.model.size), 1, 10)
        )

    def prepare(self, phi: ValueFunction, rng: Generator) -> None:
        pass

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> tuple[Points, np.ndarray]:
        n = int(np.prod(shape))
        laws = self.model.state_space.draw(rng, 2 * n, "uniform").reshape(2, n, -1)
        return Points(self.model.end * rng.random(n), *laws), np.arange(n).reshape(shape)

    def tasks(self, phi: ValueFunction, rng: Generator) -> list[Callable[[], Any]]:
        return []

    def absorb(self, results: list[Any]) -> None:
        pass

    def gap(self, phi: ValueFunction) -> float:
        return 0.0

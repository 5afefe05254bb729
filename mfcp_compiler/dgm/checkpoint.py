"""All that is needed to evaluate a network, or to go on training it bit for bit."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from mfcp_compiler.dgm.networks import NETWORKS, ValueFunction
from mfcp_compiler.dgm.recipe import Recipe
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.survey import Survey
from mfcp_compiler.model import Model

HISTORY = ("step", "seconds", "loss", "running", "terminal")


@dataclass(frozen=True)
class Checkpoint:
    record: dict[str, Any]
    """Fit for JSON: `settings`, `survey`, `recipe` and the loop's `tally`."""
    arrays: dict[str, np.ndarray]

    @property
    def settings(self) -> Settings:
        return Settings(**self.record["settings"])

    @property
    def steps(self) -> int:
        return self.record["tally"]["steps"]

    @property
    def seconds(self) -> float:
        return self.record["tally"]["seconds"]

    @property
    def loss(self) -> float:
        return self.record["tally"]["loss"]

    @property
    def finished(self) -> bool:
        return self.record["tally"]["finished"]

    @property
    def reason(self) -> str:
        return self.record["tally"]["reason"]

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The losses, averaged over each stretch of steps."""
        return dict(zip(HISTORY, self.arrays["history"].T, strict=True))

    @property
    def visited(self) -> np.ndarray:
        """Laws outside the domain on the flows that training followed, (n, d)."""
        return self.arrays["visited"]

    def ended(self) -> "Checkpoint":
        """This one with its round closed, so that training on from it starts a new round."""
        return Checkpoint(
            self.record | {"tally": self.record["tally"] | {"finished": True}}, self.arrays
        )

    def group(self, name: str) -> dict[str, Any]:
        """The arrays stored as `name.key`."""
        prefix = f"{name}."
        return {k.removeprefix(prefix): x for k, x in self.arrays.items() if k.startswith(prefix)}


def value_function(model: Model, checkpoint: Checkpoint) -> ValueFunction:
    record = checkpoint.record
    recipe = Recipe(**record["recipe"])
    network = NETWORKS[recipe.network](model, Survey(**record["survey"]), recipe)
    weights = {name: jnp.asarray(x) for name, x in checkpoint.group("weights").items()}
    return ValueFunction(weights, jnp.asarray(record["tally"]["scale"], dtype=float), network)

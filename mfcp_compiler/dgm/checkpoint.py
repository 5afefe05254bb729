"""All that is needed to evaluate a network, or to go on training it bit for bit."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from mfcp_compiler.dgm.budget import CONVERGED, Budget
from mfcp_compiler.dgm.networks import Network, ValueFunction, function_of, network_from_data
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.model import Model

HISTORY = ("step", "seconds", "loss", "running", "terminal")


@dataclass(frozen=True)
class Checkpoint:
    record: dict[str, Any]
    """Fit for JSON: `settings`, `scales`, `network`, the training `state` and its `budget`."""
    arrays: dict[str, np.ndarray]

    @property
    def settings(self) -> Settings:
        return Settings(**self.record["settings"])

    @property
    def steps(self) -> int:
        return self.record["state"]["steps"]

    @property
    def seconds(self) -> float:
        return self.record["state"]["seconds"]

    @property
    def loss(self) -> float:
        return self.record["state"]["loss"]

    @property
    def gap(self) -> float | None:
        """Between the value and the cost of its feedback, if training has measured that."""
        return self.record["state"]["gap"]

    @property
    def finished(self) -> bool:
        return self.record["state"]["finished"]

    @property
    def reason(self) -> str:
        return self.record["state"]["reason"]

    @property
    def converged(self) -> bool:
        return self.reason.startswith(CONVERGED)

    @property
    def budget(self) -> Budget:
        return Budget.from_data(self.record["budget"])

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The losses, averaged over each chunk of steps."""
        return dict(zip(HISTORY, self.arrays["history"].T, strict=True))

    def ended(self) -> Checkpoint:
        """This one with its budget closed, so that training on from it begins a new one."""
        return Checkpoint(
            self.record | {"state": self.record["state"] | {"finished": True}}, self.arrays
        )

    def network(self, model: Model) -> Network:
        return network_from_data(model, self.record["network"], self.group("network"))

    def group(self, name: str) -> dict[str, Any]:
        """The arrays stored as `name.key`."""
        prefix = f"{name}."
        return {k.removeprefix(prefix): x for k, x in self.arrays.items() if k.startswith(prefix)}


def value_function(model: Model, checkpoint: Checkpoint) -> ValueFunction:
    weights = {name: jnp.asarray(x, float) for name, x in checkpoint.group("weights").items()}
    return function_of(weights, checkpoint.network(model))

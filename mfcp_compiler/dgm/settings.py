"""What a user may choose about training. Whatever is left open is picked from the problem."""

import math
from dataclasses import dataclass

from mfcp_compiler.errors import ProblemError

CHOICES = {
    "method": ("tuned", "poster"),
    "network": ("shared", "plain", "gated"),
    "optimiser": ("soap", "gauss-newton", "sgd", "adam"),
    "loss": ("mean-square", "sup"),
}
WHOLE_RANGES = {
    "agents": (1, 10**6),
    "seed": (0, 2**63),
    "steps": (0, 10**9),
    "batch": (4, 10**6),
    "width": (1, 2048),
}


@dataclass(frozen=True)
class Settings:
    method: str = "tuned"
    seed: int = 0
    seconds: float | None = None
    """Wall time of the loop. With `steps` too, whichever runs out first ends it."""
    steps: int | None = None
    batch: int | None = None
    width: int | None = None
    network: str | None = None
    optimiser: str | None = None
    loss: str | None = None
    learning_rate: float | None = None
    tolerance: float | None = None
    """The poster's delta: stop once the loss is below it."""
    game: bool = False
    """Whether to solve the master equation of the game, and not the planner's HJB equation."""

    agents: int | None = None
    """Solve the problem of so many agents, as a correction to the mean field's."""

    @property
    def kind(self) -> str:
        return "game" if self.game else "agents" if self.agents else "control"

    def __post_init__(self) -> None:
        for name, known in CHOICES.items():
            if getattr(self, name) not in (None, *known):
                self._refuse(name, f"one of {', '.join(known)}")
        for name, (low, high) in WHOLE_RANGES.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and low <= value <= high):
                self._refuse(name, f"a whole number from {low} to {high}")
        for name in ("seconds", "learning_rate", "tolerance"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
                self._refuse(name, "a positive number")
        if self.game not in (True, False):
            self._refuse("game", "True or False")
        if self.kind != "control" and (
            self.method == "poster" or self.network not in (None, "shared")
        ):
            raise ProblemError("--game and --agents take only the tuned method and its network.")
        if self.agents and self.game:
            raise ProblemError(
                "--agents solves the planner's problem, not a game of N players. Train with "
                "--game alone: `simulate --agents` then lets N agents follow its feedback."
            )
        if self.agents and self.optimiser == "gauss-newton":
            raise ProblemError("--agents needs the optimiser soap, adam or sgd.")

    def _refuse(self, name: str, wanted: str) -> None:
        raise ProblemError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")

"""What one call of `train` was asked to do, kept in the run until it is done."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from mfcp_compiler.dgm import Checkpoint, Settings, default_steps
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.verify.measurement import short_seconds

ACCEPT = 1e-2
"""The value error and regret up to which a run is accepted, unless the user says otherwise."""

PATIENCE = 7
"""With `accept` and no budget: this many ordinary trainings, in rounds of 1, 2 and 4."""


@dataclass(frozen=True)
class Job:
    settings: Settings
    """Its steps and seconds are the budget of all the job's rounds together."""
    accept: float | None = None
    earlier_steps: int = 0
    earlier_seconds: float = 0.0

    def __post_init__(self) -> None:
        if self.accept is not None:
            require_threshold(self.accept)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Job":
        return cls(**{**data, "settings": Settings(**data["settings"])})

    def first_round(self, model: Model) -> Settings:
        if self.accept is None:
            return self.settings
        return replace(self.settings, steps=self._round_ends(model)[0])

    def next_round(self, model: Model, last: Checkpoint) -> Settings | None:
        """What follows a round that was not accepted. Nothing, if it was the last or cut short."""
        if self.accept is None:
            return None
        steps, ends = last.steps - self.earlier_steps, self._round_ends(model)
        left = self.settings.seconds and self.settings.seconds + self.earlier_seconds - last.seconds
        if steps not in ends[:-1] or (left is not None and left <= 0):
            return None
        return replace(self.settings, steps=ends[ends.index(steps) + 1] - steps, seconds=left)

    def measuring_seconds(self, model: Model) -> float:
        """The size of the closing verification. It reads no clock, so the verdict repeats."""
        steps, seconds = self.settings.steps, self.settings.seconds
        usual = short_seconds(model)
        if steps is not None:
            usual *= min(1, steps / default_steps(model, self.settings))
        return usual if seconds is None else min(usual, seconds / 4)

    def _round_ends(self, model: Model) -> list[int]:
        """The first round is an ordinary training, and each other is twice the one before."""
        usual, budget = default_steps(model, self.settings), self.settings.steps
        if budget is None:
            budget = 10**9 if self.settings.seconds else PATIENCE * usual
        doubling = (usual * (2**k - 1) for k in range(1, 32))
        return [*(end for end in doubling if end < budget), budget]


def require_threshold(accept: float) -> None:
    if not 0 < accept < float("inf"):
        raise ProblemError(f"accept must be a positive number, such as 1e-3; got {accept}.")

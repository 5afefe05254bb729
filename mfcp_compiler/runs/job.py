"""What one call of `train` was asked to do, kept in the run until it is done."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from mfcp_compiler.dgm import Checkpoint, Settings
from mfcp_compiler.dgm.budget import GOAL, ORDINARY
from mfcp_compiler.equations.embedding import Embedding
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.model.work import SECONDS
from mfcp_compiler.verify.measurement import COMPILING, short_seconds

ACCEPT = 1e-2
"""The error up to which a run is accepted, unless the user says otherwise."""

ATTEMPTS = 3
"""With `accept` and no budget. The first is an ordinary training, and each other twice as long."""
SHORTER = 0.45
"""Of an ordinary training, with constraints, an open population or no horizon.

Their rollouts take longer than they are counted for, and their gap seldom falls to the goal.
"""
FOLLOWED_GOAL = 1e-3
OF_A_GAME = 0.55
"""Of an ordinary training. A game's answers are corrected along flows, which gains more."""
OF_AGENTS, _OF_MEAN_FIELD, _OF_THE_GAP = 0.65, 0.35, 0.005
"""For N agents: the budget, the mean field's share of it, and N times the goal."""
LONGER, VARIED_GOAL = 1.4, 7e-4
"""With varied parameters: a factor on the budget, and the gap at which training ends."""


class Attempt(NamedTuple):
    """The arguments of one `fit`."""

    settings: Settings
    trainings: float | None = None
    goal: float | None = None


@dataclass(frozen=True)
class Job:
    settings: Settings
    """Its steps and seconds are the budget of all the job's attempts together."""
    accept: float | None = None
    earlier_steps: int = 0
    earlier_seconds: float = 0.0

    def __post_init__(self) -> None:
        if self.accept is not None:
            require_threshold(self.accept)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Job:
        return cls(**{**data, "settings": Settings(**data["settings"])})

    def first_attempt(self, model: Model, embedding: Embedding | None) -> Attempt:
        """Where V is what the feedback pays, its error is of second order in the gap."""
        if self.settings.agents:
            return self._part(_OF_MEAN_FIELD, replace(self.settings, agents=None), FOLLOWED_GOAL)
        is_followed = embedding and embedding.is_followed
        settings, goal = self.settings, FOLLOWED_GOAL if is_followed else GOAL
        is_plain = not (len(model.constraints) or model.is_open or model.is_endless)
        trainings = 1 if is_plain or settings.method == "poster" else SHORTER
        if settings.game:
            trainings, goal = min(trainings, OF_A_GAME), FOLLOWED_GOAL
        if embedding and embedding.varied:
            trainings, goal = LONGER * trainings, max(goal, VARIED_GOAL)
        if self.accept is not None:
            return Attempt(settings, trainings, min(goal, self.accept / 3))
        has_budget = (settings.steps, settings.seconds) != (None, None)
        return Attempt(settings) if has_budget else Attempt(settings, trainings, goal)

    def correction(self, share: float = 1 - _OF_MEAN_FIELD) -> Attempt:
        """What follows the mean field, for N agents. It must be a small share of a gap of 1 / N."""
        goal = max(GOAL, _OF_THE_GAP / (self.settings.agents or 1))
        return self._part(share, self.settings, min(goal, (self.accept or 1) / 3))

    def _part(self, share: float, settings: Settings, goal: float) -> Attempt:
        steps, seconds = settings.steps, settings.seconds
        part = replace(
            settings, steps=steps and round(share * steps), seconds=seconds and share * seconds
        )
        is_ordinary = (steps, seconds) == (None, None) or self.accept is not None
        return Attempt(part, share * OF_AGENTS, goal) if is_ordinary else Attempt(part)

    def next_attempt(self, last: Checkpoint) -> Attempt | None:
        """What follows one that was not accepted. Nothing, if no more could be gained."""
        if self.accept is None or last.converged:
            return None
        steps, seconds = self.settings.steps, self.settings.seconds
        if steps is not None:
            steps -= last.steps - self.earlier_steps
        if seconds is not None:
            seconds -= last.seconds - self.earlier_seconds
        trainings = 2 * (last.budget.trainings or 1)
        left = [x for x in (steps, seconds) if x is not None] or [2**ATTEMPTS - trainings]
        if min(left) <= 0:
            return None
        goal = min(GOAL, last.gap or GOAL) / 3
        return Attempt(replace(self.settings, steps=steps, seconds=seconds), trainings, goal)

    def measuring_seconds(self, model: Model, last: Checkpoint) -> float:
        """The size of the closing verification. It goes by work, so the verdict repeats."""
        trained = self.settings.seconds or last.budget.spent.trainings * ORDINARY * SECONDS / 2
        return min(short_seconds(model), COMPILING + trained / 2)


def require_threshold(accept: float) -> None:
    if not 0 < accept < float("inf"):
        raise ProblemError(f"accept must be a positive number, such as 1e-3; got {accept}.")

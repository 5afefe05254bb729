"""The one budget: how much may be spent, in which rounds, and when there is no more to gain.

Each round lowers the learning rate to 0, and ends by measuring the gap.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mfcp_compiler.model.work import SECONDS

ORDINARY = 160 / SECONDS
"""The operations in an ordinary training."""
CONVERGED = "the loss fell below the tolerance"
GOAL = 1e-4
"""The gap at which an ordinary training ends, once its short rounds are done."""
SHORT_ROUNDS = 0.1
EXACT = 1e-7
"""The gap at which it ends at once."""
TRIAL = (1, 2, 1)
"""The lengths of the first optimiser's two rounds and of the second's one, before one is chosen."""
GROWTH = (6, 18, 54)
FIRST = (1 / 80, 1 / 10)
"""The range of the first round's share of the budget."""
FIRST_STEPS = (8, 300)
"""The fewest that are worth a round, and enough for a first one."""


class Amount(NamedTuple):
    """Of each thing that a budget can limit."""

    steps: float = 0.0
    seconds: float = 0.0
    trainings: float = 0.0


@dataclass
class Budget:
    """Of one call of `fit`. It ends with the first of its limits, and None is no limit."""

    steps: int | None
    seconds: float | None
    trainings: float | None
    """A limit on the work, in ordinary trainings."""
    goal: float | None
    """A gap that is small enough. Without one, the whole budget is spent."""
    spent: Amount = field(default_factory=Amount)
    ends: list[float] = field(default_factory=list)
    """The share of the budget at which each round ends."""
    gaps: list[float] = field(default_factory=list)
    """After each round so far."""
    began: float = 0.0
    """The share that was spent when this round began."""
    trial: int = len(TRIAL) - 1
    """The round that a second optimiser takes."""

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Budget:
        budget = cls(**deepcopy(data))
        budget.spent = Amount(*budget.spent)
        return budget

    def shares(self, steps: np.ndarray, step: Amount) -> np.ndarray:
        """The share that is spent after so many more steps, each of which takes `step`."""
        limits = zip((self.steps, self.seconds, self.trainings), self.spent, step, strict=True)
        shares = [
            (x + steps * each) / most if most else 1 + 0 * steps
            for most, x, each in limits
            if most is not None
        ]
        return np.max(shares, axis=0).round(12)

    @property
    def share(self) -> float:
        return float(self.shares(np.zeros(1), Amount())[0])

    def spend(self, amount: Amount) -> None:
        self.spent = Amount(*(a + b for a, b in zip(self.spent, amount, strict=True)))

    def plan(self, step_share: float, in_rounds: bool, trial: bool) -> None:
        """A round takes all that is left, if that is less than twice its own length."""
        first = np.clip(FIRST_STEPS[1] * step_share, *FIRST)
        lengths = first * np.array([*(TRIAL if trial else [sum(TRIAL)]), *GROWTH])
        ends = np.cumsum(lengths)
        worthwhile = in_rounds and first >= FIRST_STEPS[0] * step_share
        self.ends = [*(ends[ends + lengths <= 1].tolist() if worthwhile else []), 1.0]

    def judge_trial(self) -> bool | None:
        """Whether the second optimiser wins, or None if it is given one more trial.

        It must gain more than one more round of the first would, unless the first is near the end
        of its precision. While the feedback is poor, neither can gain much.
        """
        gap, before = self.gaps[-1], min(self.gaps[:-1])
        if gap < before / 2 or gap < min(before, GOAL):
            return True
        if gap >= before or self.trial >= len(TRIAL) or len(self.ends) < self.trial + 3:
            return False
        self.trial += 2
        self.ends.insert(self.trial, self.ends[self.trial - 1] + self.ends[0])
        return None

    def reason_to_stop(self) -> str | None:
        """At the end of a round."""
        gap = min(self.gaps)
        if self.share >= 1:
            if self.seconds and self.spent.seconds >= self.seconds:
                return "its time ran out"
            return "all its steps were taken"
        if self.goal is None:
            return None
        if gap <= (self.goal if self.share >= SHORT_ROUNDS else min(self.goal, EXACT)):
            return f"the gap to the cost of its feedback fell to {gap:.1e}"
        if len(self.gaps) > self.trial + 2 and gap > 0.9 * min(self.gaps[:-2]):
            return f"the gap to the cost of its feedback stopped falling, at {gap:.1e}"
        return None

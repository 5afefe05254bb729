"""What a Model's constraints are: one row for each member of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Constraints:
    names: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """A name with its member, such as floor[old]."""
    kinds: tuple[str, ...] = ()
    """A "cap" and a "resource" hold at every time, without controls and with them. A "budget" is on
    an integral, and a "target" holds at T."""
    signs: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def rows(self, *kinds: str) -> np.ndarray:
        return np.flatnonzero([kind in kinds for kind in self.kinds])

    @property
    def budgets(self) -> list[str]:
        return [self.labels[k] for k in self.rows("budget")]

    @cached_property
    def equal(self) -> np.ndarray:
        return np.array([sign == "==" for sign in self.signs], bool)

    @cached_property
    def orientation(self) -> np.ndarray:
        """-1 where the left side must be at least the bound, and else 1."""
        return np.array([-1.0 if sign == ">=" else 1.0 for sign in self.signs])

    def excess(self, left: Any, bound: Any) -> Any:
        """By how much each row is broken at one point, signed."""
        return (left - bound) * self.orientation.astype(left.dtype)

    def violations(self, left: np.ndarray, bound: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Each row's largest excess as a share of its bound, from both sides on a flow, (k, n).

        The left side of a budget is its integral so far. Where the bound is 0 the left side's own
        size stands in, and is taken to be at least `usual`.
        """
        excess = (left - bound) * self.orientation[None]
        excess = np.where(self.equal[None], np.abs(excess), excess)
        at_end = np.isin(self.kinds, ["budget", "target"])
        worst = np.where(at_end, excess[-1], excess.max(axis=0))
        size = np.where(at_end, np.abs(bound[-1]), np.abs(bound).max(axis=0))
        own = np.maximum(np.abs(left).max(axis=0), usual)
        return np.maximum(worst, 0) / np.where(size > 0, size, own)

    def summary(self, violations: np.ndarray, prices: np.ndarray | None = None) -> dict[str, dict]:
        """By name. A family has its worst violation, the sum of its prices, and its `members`."""
        found: dict[str, dict] = {}
        for k, (name, label) in enumerate(zip(self.names, self.labels, strict=True)):
            row = {"violation": float(violations[k])}
            row |= {} if prices is None else {"price": float(prices[k])}
            if label == name:
                found[name] = row
                continue
            whole = found.setdefault(name, dict.fromkeys(row, 0.0) | {"members": {}})
            whole["members"][label] = row
            whole["violation"] = max(whole["violation"], row["violation"])
            if prices is not None:
                whole["price"] += row["price"]
        return found

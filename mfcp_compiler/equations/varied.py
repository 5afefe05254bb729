"""Parameters that a run is trained for a range of, as coordinates that no flow changes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.model import Model
from mfcp_compiler.model.variation import Variation, corners, require_rates, spelled
from mfcp_compiler.tables.scenarios import Given, checked_values

MOST_VARIED = 10
_WIDE = 4
"""A positive range whose ends are so many times apart is taken on a logarithmic scale."""


@dataclass(frozen=True, eq=False)
class Varied:
    """Each parameter has a share, from 0 at the low end of its range to 1 at the high end."""

    models: Variation
    low: np.ndarray
    high: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        return self.models.names

    @property
    def ranges(self) -> dict[str, list[float]]:
        return dict(zip(self.names, np.column_stack([self.low, self.high]).tolist(), strict=True))

    @cached_property
    def centre(self) -> np.ndarray:
        """The file's values or, where those are out of range, the middle."""
        usual, middle = self.models.usual, self.values(np.full(len(self.low), 0.5))
        return np.where((self.low <= usual) & (usual <= self.high), usual, middle)

    def values(self, shares: Any) -> Any:
        xp, (low, high) = _library(shares), self._scaled_ends
        x = low + shares * (high - low)
        return xp.where(self._is_wide, xp.exp(xp.where(self._is_wide, x, 0)), x)

    def shares(self, values: Any) -> Any:
        low, high = self._scaled_ends
        return (self._scaled(values) - low) / (high - low)

    def chosen(self, given: Given, usual: np.ndarray | None = None) -> np.ndarray:
        """(k,) or (n, k), from the values that are named. Others are `usual`, or the file's."""
        values = dict(zip(self.names, self.models.usual if usual is None else usual, strict=True))
        named = checked_values(given)
        for name in (name for name in named if name not in values):
            raise ProblemError(f"this run does not vary '{name}'. {nearest(name, values)}")
        try:
            table = np.stack(np.broadcast_arrays(*(values | named).values()), axis=-1)
        except ValueError:
            table = np.zeros((0, 0, 0))
        if table.ndim > 2:
            raise ProblemError("give each parameter one value, or one for each point.")
        inside = table.clip(self.low, self.high)
        for *row, k in np.argwhere(~(np.abs(table - inside) <= 1e-9 * (self.high - self.low)))[:1]:
            name, x = self.names[k], table[*row, k]
            subject = f"{name} = {x:g} is" if name in named else f"the file's value of {name} is"
            raise ProblemError(
                f"{subject} outside the trained range, {self.low[k]:g} to {self.high[k]:g}. "
                "Give a value within it, or use `plan` (for a game, `equilibrium`)."
            )
        return inside

    def require_trainable(self) -> None:
        """The embedding has one horizon, one set of jumps and one mass for each block of states."""
        usual, ends = self.models.at(self.centre), corners(self.low, self.high)
        require_rates(self.models, ends)
        for k, end in product(range(len(self.low)), (self.low, self.high)):
            other = self._at(np.where(np.arange(len(end)) == k, end, self.centre))
            if moved := _moved(usual, other):
                raise ProblemError(f"train cannot vary {self.names[k]}, since it changes {moved}")
        for values in ends:
            self._at(values)

    def _at(self, values: np.ndarray) -> Model:
        try:
            return self.models.at(values)
        except ProblemError as error:
            raise ProblemError(f"at {spelled(self.names, values)}, {error}") from None

    @cached_property
    def _is_wide(self) -> np.ndarray:
        return (self.low > 0) & (self.high >= _WIDE * self.low)

    @cached_property
    def _scaled_ends(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scaled(self.low), self._scaled(self.high)

    def _scaled(self, values: Any) -> Any:
        xp = _library(values)
        return xp.where(self._is_wide, xp.log(xp.where(self._is_wide, values, 1)), values)


def _library(x: Any) -> Any:
    return jnp if isinstance(x, Array) else np


def _moved(usual: Model, other: Model) -> str:
    space, instead = usual.state_space, ". Use `sweep` for it."
    if (usual.horizon, usual.discount) != (other.horizon, other.discount):
        return "T or the discount" + instead
    if len(usual.jumps) != len(other.jumps) or not np.allclose(usual.jumps, other.jumps):
        return "the times at which the data jump or bend" + instead
    if not np.allclose(usual.allowances, other.allowances, atol=0):
        return "a budget. A run answers for any part of one: train with the most, and give --left."
    if not np.allclose(
        *space.component_masses(np.array([usual.initial, other.initial]))[:, ~space.is_open]
    ):
        return "a mass that no edge changes" + instead
    return ""

"""The plan that a search returns, and the controls that it may begin from."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.model import Model
from mfcp_compiler.model.columns import Columns, Tabular, flow_columns

_SHOWN = 1e-5
"""With no horizon, a plan is listed until the discount falls to this. Later, the cut-off shows."""


class Guess(Protocol):
    @property
    def times(self) -> np.ndarray: ...

    def controls_at(self, times: np.ndarray) -> np.ndarray: ...


def held(times: np.ndarray, controls: np.ndarray) -> Partial:
    """The policy that holds each control from its time to the next, whatever the law."""
    return Partial(_held, times, controls)


def _held(times: Array, controls: Array, t: Array, m: Array) -> Array:
    return controls[jnp.searchsorted(times[1:-1], t, side="right")]


@dataclass(frozen=True, eq=False)
class Schedule:
    """Controls that are each held from their time to the next."""

    times: np.ndarray
    controls: np.ndarray

    def controls_at(self, times: np.ndarray) -> np.ndarray:
        cells = np.searchsorted(self.times, times, "right") - 1
        return self.controls.take(cells, axis=0, mode="clip")


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Tabular):
    """The best flow found. `cost` is its limit as the mesh is refined."""

    cost: float
    error: float
    """An estimate of how far `cost` is from the nearest local optimum's."""
    settled: bool
    reason: str
    times: np.ndarray  # (k + 1,)
    laws: np.ndarray  # (k + 1, d)
    controls: np.ndarray  # (k, *u.shape), each held from its time to the next
    other_costs: tuple[float, ...] = ()
    """Of the other local optima that were found, to about 1e-3."""
    costates: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)), kw_only=True)
    """(k + 1, d): what one more unit of mass in each state would cost from each time on."""
    terms: dict[str, float] = field(default_factory=dict, kw_only=True)
    """The running terms and "terminal", which add up to `cost`."""
    paid: float = field(default=np.nan, kw_only=True)
    """By the listed controls."""
    feasible: bool = field(default=True, kw_only=True)
    constraints: dict[str, dict] = field(default_factory=dict, kw_only=True)
    """For each its `violation` under the listed controls, and its `price`."""
    interrupted: bool = field(default=False, kw_only=True)
    """Whether Ctrl-C ended the search."""
    left: np.ndarray | None = field(default=None, kw_only=True)
    """Of each budget at each time, (k + 1, budgets)."""
    sensitivities: Any = field(default=None, kw_only=True)
    """If they were asked for: dV/dθ by the parameter's name."""
    model: Model | None = field(default=None, repr=False, kw_only=True)
    optimum: Any = field(default=None, repr=False, kw_only=True)
    """The search's own last `Level` or `Optimum`."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"optimum": None}

    def __repr__(self) -> str:
        return f"<Plan: cost {self.cost:.8g} ± {self.error:.1g}; {self.reason}>"

    def controls_at(self, times: np.ndarray) -> np.ndarray:
        return Schedule(self.times, self.controls).controls_at(times)

    @property
    def policy(self) -> Partial:
        return held(self.times, self.controls)

    def completed(self, terms: np.ndarray, costates: np.ndarray) -> Plan:
        """With the terms of the listed controls, and costates that are discounted to the start."""
        assert self.model is not None
        model, shares = self.model, np.abs(terms) / (np.abs(terms).sum() or 1)
        terms = terms + shares * np.nan_to_num(self.cost - terms.sum(), posinf=0)
        fading = model.fading(self.times - self.times[0])
        cells = np.count_nonzero(fading[:-1] > _SHOWN) if model.is_endless else len(self.controls)
        return replace(
            self,
            times=self.times[: cells + 1],
            laws=self.laws[: cells + 1],
            controls=self.controls[:cells],
            costates=(costates / np.maximum(fading, 1e-300)[:, None])[: cells + 1],
            left=None if self.left is None else self.left[: cells + 1],
            terms=dict(zip(model.term_names, terms.tolist(), strict=True)),
        )

    def _columns(self, model: Model) -> Columns:
        return flow_columns(model, self.times, self.laws, self.controls, self.left)

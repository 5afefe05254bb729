"""A generated module's constraints as a Model's, and its maximiser kept within the resources."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.codegen.layout import Layout
from mfcp_compiler.model.constraints import Constraints
from mfcp_compiler.model.feasible_set import maximise_on_feasible_set
from mfcp_compiler.model.rationing import rationed
from mfcp_compiler.problem.form import Form
from mfcp_compiler.symbolic.resources import ResourceRule


def constraints_of(form: Form) -> Constraints:
    rows = [(x.name, y, x.kind, x.sign) for x in form.constraints for y in x.member_names]
    return Constraints(*zip(*rows, strict=True)) if rows else Constraints()


@dataclass(frozen=True, eq=False)
class PricedSup:
    """For a module whose maximiser takes multipliers. Those of the budgets are given."""

    module: ModuleType
    layout: Layout
    constraints: Constraints
    rule: ResourceRule | None

    def maximiser(self, t: Array, m: Array, z: Array, par: Any, paid: float = 1.0) -> Array:
        none = jnp.zeros(len(self.constraints.rows("budget")), m.dtype)
        return self.at_budget_prices(t, m, z, none, par, paid)

    def idle(self, t: Array, m: Array, par: Any) -> Array:
        return self.maximiser(t, m, jnp.zeros(self.layout.graph.shape, m.dtype), par, 0.0)

    def at_budget_prices(
        self, t: Array, m: Array, z: Array, prices: Array, par: Any, paid: float = 1.0
    ) -> Array:
        constraints, rule, module = self.constraints, self.rule, self.module
        given = jnp.zeros(len(constraints), m.dtype).at[constraints.rows("budget")].set(prices)
        if rule is None:
            return module.maximiser(t, m, z, given, par, paid)
        rows = constraints.rows("resource")
        if rule.owners is not None:
            rows = rows[np.isin(np.take(constraints.names, rows), rule.names)]

        def best(multipliers: Array) -> Array:
            return module.maximiser(t, m, z, given.at[rows].set(multipliers), par, paid)

        def excess(u: Array) -> Array:
            return constraints.excess(*module.constraints(t, m, u, par))

        equal = constraints.equal[rows]
        if rule.owners is not None:
            return rationed(best, lambda u: excess(u)[rows], self._owners(rule.owners, rows), equal)
        gain = self._gain(t, m, z, par, lambda u: given @ excess(u))
        free = best(jnp.zeros(len(rows), m.dtype))
        return maximise_on_feasible_set(
            gain, lambda u: excess(u)[rows], equal, *self.layout.bounds, free, rule.convex
        )

    def _owners(self, owners: dict[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
        families = self.layout.form.controls
        listed = np.hstack([owners.get(x.name, np.full(len(x.members), -1)) for x in families])
        return self.layout.shaped(np.where(listed < 0, -1, np.searchsorted(rows, listed)), -1)

    def _gain(self, t: Array, m: Array, z: Array, par: Any, spent: Callable) -> Callable:
        def gain(u: Array) -> Array:
            moved = self.layout.graph.fluxes(m, self.module.rates(t, m, u, par))
            costs = self.module.running_costs(t, m, u, par).values()
            return -jnp.sum(moved * z) - sum(m @ cost for cost in costs) - spent(u)

        return gain

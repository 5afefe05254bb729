"""A model under test, with the measurements that its properties are stated in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.compiler import compile
from mfcp_compiler.definition import Problem, load
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model, set_up_jax
from mfcp_compiler.model.control_set import ControlSet
from mfcp_compiler.testing.finding import brief
from mfcp_compiler.testing.oracle import Formulas

RELATIVE_ERROR = 1e-7
"""Allowed in H, as a share of the size of its terms."""


@dataclass(frozen=True, eq=False)
class Point:
    t: float
    m: np.ndarray  # (d,)
    p: np.ndarray  # (d,)
    seed: int = 0
    """For whatever else a property draws: rival controls, a second p."""

    def __repr__(self) -> str:
        return f"t = {self.t:.12g}, m = {brief(self.m)}, p = {brief(self.p)}"


class Response(NamedTuple):
    """What a model answers at a point."""

    hamiltonian: np.ndarray  # ()
    parts: np.ndarray  # H^i (d,), or H (1,) where states share a control
    control: np.ndarray  # (n,), in the order of `control_labels`
    drift: np.ndarray  # (d,)
    slope: np.ndarray  # dH/dp by automatic differentiation, (d,)


class Subject:
    """From a problem, its file or bundled name, or a model.

    With both a problem and a `model`, that model is held against the problem's formulas. A
    hand-written model has no formulas, so its H is held against its own rates and costs.
    """

    def __init__(self, given: Problem | Model | str | Path, model: Model | None = None) -> None:
        set_up_jax()
        self.model, problem = _model_and_problem(given, model)
        self.starts = self.model.state_space
        self._slots = self.model.control_slots
        self.lower: np.ndarray = self.model.lower.ravel()[self._slots]
        self.upper: np.ndarray = self.model.upper.ravel()[self._slots]
        self.formulas = Formulas(problem.form) if problem else None
        if self.formulas:
            sizes = self.formulas.form.size, len(self.formulas.lower)
            if sizes != (self.model.size, len(self._slots)):
                raise ProblemError("the model's states or controls are not those of the problem.")
            self.lower, self.upper = self.formulas.lower, self.formulas.upper
        self._answers = WeakKeyDictionary[Point, Response]()
        self._sup = jax.jit(_sup(self.model))
        self._gains = self.batched(_gains(self.model))
        self.rates = self.batched(
            lambda t, m, u: self.model.graph.listed(self.model.field(t, m, u).rates)
        )
        """(t, m, controls) -> (trials, edges)."""

    def sup(self, point: Point) -> Response:
        if point not in self._answers:
            self._answers[point] = Response(*map(np.asarray, self._sup(point.t, point.m, point.p)))
        return self._answers[point]

    @cached_property
    def numeric(self) -> Subject | None:
        """The same problem with no closed form, if it has any."""
        if isinstance(self.model, CompiledModel) and any(
            s.method == "closed" for s in self.model.sups
        ):
            return Subject(compile(self.model.problem, numeric=True))
        return None

    @property
    def is_certified(self) -> bool:
        if not isinstance(model := self.model, CompiledModel):
            return False
        rule = model.resource_rule
        return all(s.certified for s in model.sups) and (rule is None or rule.convex)

    @cached_property
    def terminal(self) -> Callable[[np.ndarray], tuple[Array, Array]]:
        """m -> G and its gradient."""
        return jax.jit(jax.value_and_grad(self.model.terminal_cost))

    def gains(self, point: Point, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each control gains, laid out as `Response.parts`, and the size of its terms."""
        m = self.model.lifted(point.m)
        if self.formulas:
            gains, sizes = self.formulas.gains(point.t, m, point.p, controls)
        else:
            gains, sizes = self._gains(point.t, point.m, controls, point.p)
        if self.model.shares_controls:
            return gains @ m[:, None], sizes @ m[:, None]
        return gains, sizes

    def overuse(self, point: Point, controls: np.ndarray) -> np.ndarray:
        """By what share of its size each control breaks each shared resource, (trials, n)."""
        constraints, m = self.model.constraints, self.model.lifted(point.m)
        if not len(rows := constraints.rows("resource")):
            return np.zeros((len(controls), 0))
        if self.formulas:
            left, bound = self.formulas.sides(point.t, m, controls)
        else:
            left, bound = self.batched(self.model.sides)(point.t, point.m, controls)
        excess = (left - bound) * constraints.orientation[None]
        excess = np.where(constraints.equal[None], abs(excess), excess)
        return (excess / (abs(bound) + self.model.constraint_sizes[None]))[:, rows]

    def tolerance(self, point: Point, control: np.ndarray) -> np.ndarray:
        """The error allowed in each part of H, which scales with the costs and with p."""
        ordinary = self.random_controls(np.random.default_rng(0), 3)
        sizes = np.nan_to_num(self.gains(point, np.vstack([control, ordinary]))[1], posinf=0.0)
        return RELATIVE_ERROR * (sizes[0] + 1e-2 * np.median(sizes[1:], axis=0))

    def total(self, point: Point, parts: np.ndarray) -> float:
        """From the parts of H to H."""
        return float(parts[0] if self.model.shares_controls else parts @ self.model.lifted(point.m))

    def random_controls(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.controls_at(rng.random((count, len(self.lower))))

    def controls_at(self, shares: np.ndarray) -> np.ndarray:
        """The box, by shares of it from 0 to 1. An infinite side is reached ever faster."""
        ample = 1 / (0.001 + np.minimum(shares, 1 - shares))
        return ControlSet(self.lower, self.upper, ample).sample(shares)

    def batched(self, function: Callable) -> Callable:
        """A model's function (t, m, u, *rest), for NumPy and for many controls (trials, n)."""
        base = self.model.control_set.project(0.0).astype(float)

        def one(control: Array, t: Array, m: Array, *rest: Array) -> Array:
            u = jnp.asarray(base).ravel().at[self._slots].set(control).reshape(base.shape)
            return function(t, m, u, *rest)

        many = jax.jit(lambda controls, *point: jax.vmap(lambda u: one(u, *point))(controls))
        return lambda t, m, controls, *rest: jax.tree.map(np.asarray, many(controls, t, m, *rest))


def _model_and_problem(
    given: Problem | Model | str | Path, model: Model | None
) -> tuple[Model, Problem | None]:
    if isinstance(given, Model):
        return model or given, given.problem if isinstance(given, CompiledModel) else None
    problem = given if isinstance(given, Problem) else load(given)
    return model or compile(problem), problem


def _sup(model: Model) -> Callable:
    def sup(t: Array, m: Array, p: Array) -> tuple[Array, ...]:
        value, slope = jax.value_and_grad(model.hamiltonian, argnums=2)(t, m, p)
        parts = value[None] if model.shares_controls else model.state_hamiltonians(t, m, p)
        u = model.optimal_control(t, m, p)
        return value, parts, model.listed_controls(u), model.field(t, m, u).drift, slope

    return sup


def _gains(model: Model) -> Callable:
    def gains(t: Array, m: Array, u: Array, p: Array) -> tuple[Array, Array]:
        moved, costs = model.terms_per_head(t, m, u, model.graph.prices(p))
        sizes = sum(map(jnp.abs, costs), model.graph.per_head(model.lifted(m), jnp.abs(moved)))
        return -sum(costs, model.graph.per_head(model.lifted(m), moved)), sizes

    return gains

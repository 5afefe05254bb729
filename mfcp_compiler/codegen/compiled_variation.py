"""A compiled model at other values of its numbers, with no new code."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.codegen.loading import CompiledModel
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.problem.algebra import is_condition
from mfcp_compiler.problem.evaluate import Evaluator, Grid, library
from mfcp_compiler.problem.inputs import DISCOUNT, HORIZON, INITIAL, Values
from mfcp_compiler.problem.jumps import jump_times
from mfcp_compiler.tables import checked_laws


class CompiledVariation:
    """The sups are those of `model`, so they hold only on the ranges that it was compiled for."""

    def __init__(self, model: CompiledModel, names: Sequence[str]) -> None:
        self.model, self.names, self.inputs = model, tuple(names), model.problem.inputs
        self.selections = [self.inputs.select(name) for name in names]
        self.keys = {x.key for x in self.selections}
        for k, (key, mask) in enumerate(self.selections):
            if any(x.key == key and (x.mask & mask).any() for x in self.selections[:k]):
                raise ProblemError(f"{names[k]} is given twice.")
        chosen = [self.inputs[key].value[mask] for key, mask in self.selections]
        self.usual = np.array([x[0] if (x == x[0]).all() else np.nan for x in chosen])
        self._origins: dict[bytes, Model] = {}

    def at(self, values: np.ndarray) -> Model:
        model, found = self.model, self.inputs.derived(self.keys, partial(self._set, values))
        for key, x in found.items():
            if not (np.isfinite(x) | ~np.isfinite(self.inputs[key].value)).all():
                raise ProblemError(f"{key.removeprefix('=')} is not a finite number.")
        evaluator = self.inputs.evaluator(found)
        lower, upper = model.layout.bounds_by(evaluator)
        horizon, discount = (float(found.get(k, self.inputs[k].value)) for k in (HORIZON, DISCOUNT))
        _require_a_problem(model, evaluator, horizon, discount, lower <= upper)
        changes: dict[str, Any] = {"lower": lower, "upper": upper}
        changes |= {"horizon": horizon, "discount": discount}
        if INITIAL in found:
            changes["initial"] = checked_laws(found[INITIAL], model.states, model.is_open)
        if self.keys & self.inputs.timing:
            changes["jumps"] = jump_times(evaluator, model.layout.form.dynamics, horizon)
        own = replace(model.with_parameters(parameters_of(model, found), **changes))
        fixed = np.where(lower < upper, np.nan, lower).tobytes()  # programs have these built in
        return self._origins.setdefault(fixed, own).with_parameters(own.parameters, **changes)

    def traced(self, values: Array, like: Model) -> Model:
        found = self.inputs.derived(self.keys, partial(self._set, values), Differentiable)
        return like.with_parameters(parameters_of(self.model, found))

    def bounds(self, values: Array) -> tuple[Any, Any]:
        found = self.inputs.derived(self.keys, partial(self._set, values), Differentiable)
        return self.model.layout.bounds_by(self.inputs.evaluator(found, Differentiable))

    def _set(self, values: Any, key: str, x: Any) -> Any:
        for k, (own, mask) in enumerate(self.selections):
            x = library(values, x).where(mask, values[k], x) if own == key else x
        return x


@lru_cache(maxsize=8)
def variation(model: Model, names: tuple[str, ...]) -> CompiledVariation:
    return CompiledVariation(with_formulas(model), names)


def with_formulas(model: Model) -> CompiledModel:
    if not isinstance(model, CompiledModel):
        raise ProblemError(
            "only a compiled problem has parameters by name. A hand-written Model has none."
        )
    require_compiled_in(model)
    return model


def require_compiled_in(model: Model) -> None:
    """A model at other values still holds its file's problem, which would be read in its place."""
    if model.parameters:
        raise ProblemError(
            "this model was derived from another by setting parameters. For this, compile "
            "it with those values: mfcp.compile(mfcp.load(file, name=value))."
        )


def parameters_of(model: CompiledModel, found: Values) -> Values:
    """Under the names that the generated code reads. It is never empty, so the model varies."""
    form, inputs, parameters = model.layout.form, model.problem.inputs, {"": np.zeros(0)}
    for name, usual in form.parameters.items():
        if (key := inputs.key_of(name)) in found:  # what nothing reads stays as it was made finite
            is_read = np.isfinite(inputs[key].value)
            parameters[name] = library(found[key]).where(is_read, found[key], usual)
    for name in form.series:
        keys = {f"{name} values": name, f"{name} times": f"={name} times"}
        parameters |= {field: found[key] for field, key in keys.items() if key in found}
    return parameters


class Differentiable(Evaluator):
    """An entry that is not finite has no slope, nor has a power of 0, as on a matrix's diagonal."""

    def _values(self, formulas: tuple, grid: Grid) -> list:
        values = super()._values(formulas, grid)
        return values if library(*values) is np else list(jnp.broadcast_arrays(*values))

    def _applied(self, formula: Any, arguments: list) -> Any:
        if library(*arguments) is np or is_condition(formula):
            return super()._applied(formula, arguments)
        plain = super()._applied(formula, jax.lax.stop_gradient(arguments))
        smooth = jnp.isfinite(jnp.stack([plain, *arguments])).all(axis=0)
        smooth &= (arguments[0] != 0) | (not formula.is_Pow)
        safe = [jnp.where(smooth, x, 1.0) for x in arguments]
        return jnp.where(smooth, super()._applied(formula, safe), plain)


def _require_a_problem(
    model: Model, evaluator: Evaluator, horizon: float, discount: float, ordered: np.ndarray
) -> None:
    if not horizon > 0:
        raise ProblemError(f"T must be positive, not {horizon:g}.")
    if discount < 0 or (model.is_endless and not discount):
        least = "above 0 with T = inf" if model.is_endless else "at least 0"
        raise ProblemError(f"the discount must be {least}, not {discount:g}.")
    for k in np.flatnonzero(~ordered.ravel()[model.control_slots]):
        raise ProblemError(f"no value of {model.control_labels[k]} lies between its bounds.")
    for name in (k for k, x in evaluator.series.items() if (np.diff(x.times) <= 0).any()):
        raise ProblemError(f"the times of the series '{name}' do not increase.")

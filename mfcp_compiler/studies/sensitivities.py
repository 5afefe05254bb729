"""dV/dθ for every parameter, from a plan's costates and through the parameters derived from it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
lazy import pandas as pd

from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.codegen.compiled_variation import Differentiable, parameters_of, variation
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.planning.envelope import Slopes, slopes_of_a_step, slopes_on_meshes
from mfcp_compiler.planning.result import Plan
from mfcp_compiler.problem.inputs import DISCOUNT, HORIZON, INITIAL
from mfcp_compiler.studies.question import Question
from mfcp_compiler.tables.scenarios import by_name

ACCURACY = 1e-4
_FLOOR = 1e-2
"""Of the largest effect: smaller ones are wanted to the same number of decimals."""
_ROUGH = 3e-6
"""The least error that is claimed, since two meshes may agree by chance."""
_MOST_MESHES = 5
_STEP = 1e-2
"""Of a central difference, as a share of the parameter."""
_MOST_DIFFERENCED = 32
"""Entries of one array."""

Arrays = dict[str, np.ndarray]


class Effect(NamedTuple):
    name: str
    value: float
    slope: float
    error: float
    elasticity: float
    """The per cent by which V rises if the parameter grows by one per cent in size."""


class Sensitivities(dict[str, Any]):
    """dV/dθ by name: a float, an array like the parameter, or None if it fixes the structure."""

    errors: dict[str, Any]
    ranked: list[Effect]
    """By the size of the elasticity. An array stands as a whole, and with its chief entries."""

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.ranked, columns=Effect._fields).set_index("name")


@contextmanager
def compiling_sensitivities(model: CompiledModel) -> Iterator[None]:
    """On another core, while the plan is found."""
    chain = _chain(model)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: chain.pulled(slopes_of_a_step(model, chain.varying), np.ones(1, bool)))
        yield


def sensitivities_of(model: CompiledModel, best: Plan, question: Question) -> Sensitivities:
    given = by_name(question.left, "")
    budgets = [name in given for name in model.constraints.budgets]
    start = np.append(np.full(model.size, question.initial is None), budgets)
    chain, inputs = _chain(model), model.problem.inputs
    values = {name: inputs[key].value for name, key in inputs.settable.items()}
    slopes: Arrays = {}
    errors: Arrays = {}
    if best.optimum is not None:
        values |= chain.written_bounds
        found = (chain.pulled(x, start) for x in slopes_on_meshes(best.optimum, chain.varying))
        slopes, errors = _extrapolated(islice(found, _MOST_MESHES), values)
    for name, key in inputs.settable.items():
        if key in chain.keys and (
            key in inputs.stepping or not np.isfinite(slopes.get(name, np.nan)).all()
        ):
            slopes[name], errors[name] = _differences(model, name, best, question)
    result = Sensitivities({name: _plain(slopes.get(name)) for name in values})
    result.errors = {name: _plain(x) for name, x in errors.items()}
    effects = (
        effect
        for name, x in slopes.items()
        for effect in _effects(model, name, values[name], x, errors[name], best.cost)
    )
    result.ranked = sorted(effects, key=lambda x: -np.nan_to_num(abs(x.elasticity)))
    return result


@dataclass(frozen=True, eq=False)
class _Chain:
    """The chain rule from what a plan is made of to what the user wrote."""

    model: CompiledModel

    @cached_property
    def keys(self) -> set[str]:
        inputs = self.model.problem.inputs
        finite = (key for key in inputs.settable.values() if np.isfinite(inputs[key].value).any())
        return set(finite) - inputs.structure

    @cached_property
    def varying(self) -> Model:
        found = self.model.problem.inputs.derived(self.keys, lambda _, x: x)
        return self.model.with_parameters(jax.device_put(parameters_of(self.model, found)))

    @cached_property
    def written_bounds(self) -> Arrays:
        """Those that are plain numbers, and so have no name of their own."""
        return {name: np.array(float(x)) for name, (x, *_) in self._bounds.items()}

    def pulled(self, slopes: Slopes, start: np.ndarray) -> Arrays:
        """`start` marks the masses, and the amounts spent, that move with the parameters."""
        inputs = self.model.problem.inputs
        found = jax.device_get(self._pull(slopes._replace(start=slopes.start * start)))
        named = {name: found[key] for name, key in inputs.settable.items() if key in found}
        return named | {
            name: np.array(getattr(slopes, part).flat[at].sum())
            for name, (_, part, at) in self._bounds.items()
        }

    @cached_property
    def _bounds(self) -> dict[str, tuple[Any, str, np.ndarray]]:
        """For each: its number, and its places in one part of `Slopes`."""
        model, form, found = self.model, self.model.problem.form, {}
        places: Any = np.arange(model.lower.size).reshape(model.lower.shape)
        for x, side in product(form.controls, ("lower", "upper")):
            if (bound := getattr(x, side)).is_number and bound.is_finite:
                at = np.intersect1d(model.name_controls(places)[x.name], model.control_slots)
                found[f"{side}[{x.name}]"] = bound, side, at
        for y in (y for y in form.constraints if y.bound.is_number):
            rows = np.flatnonzero(np.isin(model.constraints.names, y.name))
            found[f"bound[{y.name}]"] = y.bound, "bounds", rows
        return found

    @cached_property
    def _pull(self) -> Callable:
        model, inputs = self.model, self.model.problem.inputs

        def cost(changes: dict, slopes: Slopes) -> jax.Array:
            """To first order."""
            found = inputs.derived(
                self.keys, lambda key, x: x + changes.get(key, 0), Differentiable
            )
            parameters = parameters_of(model, found)
            lower, upper = model.layout.bounds_by(inputs.evaluator(found, Differentiable))
            pairs = [(x, slopes.parameters[name]) for name, x in parameters.items()]
            pairs += [(lower, slopes.lower), (upper, slopes.upper)]
            own = {HORIZON: slopes.horizon, DISCOUNT: slopes.discount}
            own[INITIAL] = slopes.start[: model.size]
            pairs += [(found[key], slope) for key, slope in own.items() if key in found]
            if len(rows := model.constraints.rows("budget")):
                point: tuple = (
                    jnp.zeros(()),
                    jnp.asarray(model.initial),
                    model.control_set.sample(0.5),
                )
                whole = model.with_parameters(parameters).sides(*point)[1][rows]
                pairs.append((whole, slopes.start[model.size :]))
            return sum((jnp.vdot(x, slope) for x, slope in pairs), jnp.zeros(()))

        zeros = {key: np.zeros(inputs[key].value.shape) for key in self.keys}
        return jax.jit(lambda slopes: jax.grad(cost)(zeros, slopes))


_chain = lru_cache(maxsize=4)(_Chain)


def _extrapolated(meshes: Iterator[Arrays], values: Arrays) -> tuple[Arrays, Arrays]:
    """By Richardson's rule, until the slopes have settled."""
    last = limits = next(meshes, {})
    errors = {name: np.full(x.shape, np.inf) for name, x in last.items()}
    for found in meshes:
        earlier, limits = limits, {k: x + (x - last[k]) / 3 for k, x in found.items()}
        errors = {k: np.abs(x - earlier[k]) / 3 + _ROUGH * np.abs(x) for k, x in limits.items()}
        sizes, doubts = (
            np.array(
                [np.nansum(np.abs(x * np.nan_to_num(values[k], posinf=0))) for k, x in y.items()]
            )
            for y in (limits, errors)
        )
        if (doubts <= ACCURACY * np.maximum(sizes, _FLOOR * sizes.max(initial=0))).all():
            break
        last = found
    effects = (np.abs(x * np.nan_to_num(values[k], posinf=0)).max() for k, x in limits.items())
    least = _ROUGH * _FLOOR * np.nanmax([0, *effects])
    return limits, {k: x + least / (np.abs(values[k]).max() or 1) for k, x in errors.items()}


def _differences(
    model: CompiledModel, name: str, best: Plan, question: Question
) -> tuple[np.ndarray, np.ndarray]:
    """Of plans nearby. No derivative of a formula shows what moving one of its jumps does."""
    inputs = model.problem.inputs
    value = inputs[inputs.settable[name]].value
    found = np.full((2, value.size), np.nan)
    tight = replace(question, tolerance=question.tolerance / 10)
    for k, x in enumerate(value.flat if value.size <= _MOST_DIFFERENCED else ()):
        models, h = variation(model, (inputs.label(name, k),)), _STEP * (abs(x) or 1)
        try:
            plans = [
                tight.plan(models.at(np.array([x + n * h])), best, False) for n in (-2, -1, 1, 2)
            ]
        except ProblemError:
            continue
        a, b, c, d = (y.cost for y in plans)
        near, far = (c - b) / (2 * h), (d - a) / (4 * h)
        noise = max(y.error for y in plans) / h
        found[:, k] = near + (near - far) / 3, abs(near - far) / 10 + noise
    slopes, errors = np.where(np.isfinite(found), found, np.nan).reshape(2, *value.shape)
    return np.asarray(slopes), np.asarray(errors)


def _effects(
    model: CompiledModel,
    name: str,
    value: np.ndarray,
    slope: np.ndarray,
    error: np.ndarray,
    cost: float,
) -> Iterator[Effect]:
    value, size = np.where(np.isfinite(value), value, 0), abs(cost) or np.nan
    elasticities = (value * slope / size).ravel()
    if value.size > 1:
        whole = float(np.vdot(value, slope)), float(np.vdot(np.abs(value), error))
        yield Effect(f"{name}, all scaled", 1.0, *whole, whole[0] / size)
    for k in np.argsort(-np.abs(elasticities), kind="stable")[:3]:
        label = model.problem.inputs.label(name, k) if value.ndim else name
        yield Effect(label, *(float(x.flat[k]) for x in (value, slope, error, elasticities)))


def _plain(x: np.ndarray | None) -> Any:
    return x if x is None or x.ndim else float(x)

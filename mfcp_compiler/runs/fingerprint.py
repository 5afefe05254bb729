"""Numbers that tell one model from another, so that weights never meet the wrong problem."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.definition import Problem
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.runs.folder import Arrays, Record

PROBES = 32


@lru_cache(maxsize=1)
def fingerprint(model: Model) -> dict[str, np.ndarray]:
    """The model's data, and its functions at fixed points, each under the name a user knows."""
    lower = np.where(np.isfinite(model.lower), model.lower, np.minimum(model.upper, 0) - 1)
    upper = np.where(np.isfinite(model.upper), model.upper, lower + 2)

    def probe(k: Array) -> dict[str, Array]:
        t = model.end * (k + 0.5) / PROBES
        m = jax.nn.softmax(4 * _scatter(k, (model.size,)))
        u = _scatter(k + PROBES, lower.shape) * (upper - lower) + lower
        return {
            "rates": model.field(t, m, u).drift @ _scatter(k + 2 * PROBES, m.shape),
            "running cost": model.field(t, m, u).cost,
            "terminal cost": model.terminal_cost(m),
            "domain": jnp.asarray(model.domain(m) if model.domain else True),
        }

    bounds = np.nan_to_num([model.lower, model.upper], posinf=np.pi, neginf=-np.pi)
    parts = {
        "horizon": model.horizon,
        "discount": model.discount,
        "times of jumps": model.jumps,
        "initial law": model.initial,
        "bounds": bounds.reshape(2, -1) @ np.sqrt(2 + np.arange(lower.size)),
        **jax.jit(lambda: jax.lax.map(probe, jnp.arange(float(PROBES))))(),
    }
    return {name: np.asarray(part, dtype=float) for name, part in parts.items()}


def require_same_problem(
    model: Model, record: Record, archives: dict[str, Arrays], run: str
) -> None:
    """Refuse a model other than the one that a stored run was trained on."""
    if differing := _differences(model, record, archives):
        raise ProblemError(
            f"{run} was trained on a different problem. What differs: {', '.join(differing)}."
        )


def _differences(model: Model, record: Record, archives: dict[str, Arrays]) -> list[str]:
    if list(model.states) != record["states"]:
        return ["states"]
    stored = archives["fingerprint"]
    differing = [name for name, part in fingerprint(model).items() if _far(part, stored[name])]
    if not (isinstance(model, CompiledModel) and "problem" in record):
        return differing
    # The times of jumps follow from the formulas, and a later version may find more of them.
    if differing := [name for name in differing if name != "times of jumps"]:
        return differing
    # Probes can miss a difference that is confined to a few times or laws.
    form = Problem.from_data(record["problem"], archives["problem"]).form
    return [] if _alike(model.problem.form, form) else ["formulas or data"]


def _alike(a: Any, b: Any) -> bool:
    """Equality through records, tuples and tables that hold arrays."""
    if is_dataclass(a) and is_dataclass(b):
        return all(_alike(getattr(a, field.name), getattr(b, field.name)) for field in fields(a))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_alike(a[key], b[key]) for key in a)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_alike, a, b, strict=False))
    if isinstance(a, np.ndarray | float) and isinstance(b, np.ndarray | float):
        return not _far(np.asarray(a), np.asarray(b))
    return type(a) is type(b) and bool(a == b)


def _scatter(k: Array, shape: tuple[int, ...]) -> Array:
    """Irregular numbers in (0, 1) that, unlike random ones, no library version changes."""
    place = jnp.arange(1.0, np.prod(shape) + 1.0).reshape(shape)
    return 0.5 + 0.49 * jnp.sin((k + 1) * (1 + jnp.sqrt(2 * place + 1)) * 7)


def _far(a: np.ndarray, b: np.ndarray) -> bool:
    size = np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=1e-9 * size, equal_nan=True)

"""The tables of true values in tests/references, with their problems."""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from jax import Array

import mfcp_compiler as mfcp
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.tables.points import read_reference

REFERENCES = Path(__file__).parents[1] / "tests" / "references"
TABLES = sorted(path.stem for path in REFERENCES.glob("*.csv") if "U[" not in path.read_text())


def problem_of(table: str) -> tuple[str, dict[str, int]]:
    """A problem's name or file, and what is set in it. A suffix is its size."""
    name, _, size = table.rpartition("_")
    if size.isdigit():
        return name, {"n" if name == "evacuation" else "states": int(size)}
    return table if table in mfcp.bundled() else str(REFERENCES / f"{table}.toml"), {}


def model_of(table: str) -> mfcp.Model:
    source, sizes = problem_of(table)
    return mfcp.compile(mfcp.load(source, **sizes))


def truth_of(table: str, model: mfcp.Model) -> tuple[np.ndarray, ...]:
    return read_reference(REFERENCES / f"{table}.csv", model.states, model.horizon)


def value_error(table: str, model: mfcp.Model, value: Callable[[Array, Array], Array]) -> float:
    """Infinite for a network that has diverged."""
    t, m, values = truth_of(table, model)
    errors = (np.asarray(jax.jit(jax.vmap(value))(t, m)) - values) / error_scales(values)
    return float(np.sqrt(np.mean(errors**2))) if np.isfinite(errors).all() else np.inf

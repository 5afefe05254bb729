"""Shows that a formula reads no subscript out of range: JAX would clamp or wrap it in silence."""

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem.evaluate import Evaluator, Grid
from mfcp_compiler.problem.form import Members
from mfcp_compiler.problem.names import Names
from mfcp_compiler.problem.nodes import Control, Entry, Mass, Parameter, free_indices


def check_ranges(names: Names, formula: sp.Basic, members: Members, *, finite: bool) -> None:
    """With `finite`, every entry of a parameter that is read must also be finite."""
    entries = formula.atoms(Mass, Parameter, Control)
    shapes = {entry: _shape(names, entry) for entry in entries}
    if not any(entry.subscripts for entry in entries):
        return
    evaluator = names.evaluator(formula)
    for part, grid in evaluator.walk(formula, Grid.of(members)):
        if part in shapes:
            _check_subscripts(names, evaluator, part, shapes[part], grid)
            if finite and isinstance(part, Parameter):
                _check_finite(names, evaluator, part, grid)


def _shape(names: Names, entry: Entry) -> tuple[int, ...]:
    if isinstance(entry, Parameter):
        shape = names.arrays[entry.name].shape
        return shape if len(shape) == len(entry.subscripts) else (names.size,) * 2
    if isinstance(entry, Control) and not names.named:
        return ()
    return (names.size,) if entry.name == "m" else names.shape_of(entry.name)


def _check_subscripts(
    names: Names, evaluator: Evaluator, entry: Entry, shape: tuple[int, ...], grid: Grid
) -> None:
    for subscript, size in zip(entry.subscripts, shape, strict=False):
        values = evaluator(subscript, grid)
        point = grid.first((values < 0) | (values >= size) | (values != np.floor(values)))
        if point is not None:
            raise ProblemError(
                f"the subscript of {entry} is out of range{_at(names, entry, point)}: it must be a "
                f"whole number from 0 to {size - 1}. Wrap it with Mod, or guard it with Piecewise."
            )


def _check_finite(names: Names, evaluator: Evaluator, entry: Parameter, grid: Grid) -> None:
    if not np.isfinite(evaluator.parameters[entry.name]).all():
        point = grid.first(~np.isfinite(evaluator(entry, grid)))
        if point is not None:
            raise ProblemError(f"the parameter {entry} is not finite{_at(names, entry, point)}.")


def _at(names: Names, entry: Entry, point: dict[sp.Symbol, int]) -> str:
    def named(k: sp.Symbol) -> str | int:
        labels = names.axis(k.name.rstrip("_")).names
        return labels[point[k]] if 0 <= point[k] < len(labels) else point[k]

    shown = ", ".join(f"{k} = {named(k)}" for k in point if k in free_indices(entry))
    return f" at {shown}" if shown else ""

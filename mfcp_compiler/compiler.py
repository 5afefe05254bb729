"""The compiler's stages, in order: split, solve, check, print, load."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from mfcp_compiler.codegen.crosscheck import disagreement
from mfcp_compiler.codegen.layout import Layout
from mfcp_compiler.codegen.loading import CompiledModel, load_model
from mfcp_compiler.codegen.module import module_source
from mfcp_compiler.definition import Problem
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import set_up_jax
from mfcp_compiler.problem.form import Form
from mfcp_compiler.symbolic.blocks import split
from mfcp_compiler.symbolic.ranges import over_ranges
from mfcp_compiler.symbolic.solved import SolvedBlock, solve_block
from mfcp_compiler.symbolic.storage import UnknownNode, from_data, to_data
from mfcp_compiler.symbolic.sup import Numeric
from mfcp_compiler.symbolic.terms import with_memberships
from mfcp_compiler.tables.scenarios import Ranges


def compile(problem: Problem, *, numeric: bool = False) -> CompiledModel:
    """The problem as a Model. With `numeric`, no closed form is used. Turns on JAX's float64."""
    return _compile(problem, {}, "the numeric solver was asked for" if numeric else None)


def for_ranges(model: CompiledModel, ranges: Ranges) -> CompiledModel:
    """The same problem, with only such sups as hold wherever these parameters lie in range."""
    return _compile(model.problem, ranges, None)


def _compile(problem: Problem, ranges: Ranges, reason: str | None) -> CompiledModel:
    set_up_jax()
    form = _form(problem, ranges)
    blocks = split(form)
    solved = [solve_block(form, block, reason) for block in blocks]
    checked = [_checked(form, block) for block in solved]
    # Printed from their stored form, so that a run regenerates this very code.
    return _generate(problem, form, from_data(to_data(checked)))


def store(model: CompiledModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A JSON-able record and the arrays that go with it: all that `restore` needs."""
    record, arrays = model.problem.to_data()
    return {"problem": record, "blocks": to_data(model.sups)}, arrays


def restore(record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> CompiledModel:
    """The model that was stored, without solving again. Turns on JAX's float64."""
    set_up_jax()
    try:
        problem = Problem.from_data(record["problem"], arrays)
        form = _form(problem, record.get("ranges", {}))
        model = _generate(problem, form, from_data(record["blocks"]))
        model.check(jnp.zeros(()), jnp.full(model.size, 1 / model.size))
        return model
    except ProblemError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ProblemError(f"the stored Hamiltonian is damaged: {error}") from error


def _form(problem: Problem, ranges: Ranges) -> Form:
    form = over_ranges(problem.form, problem.inputs, ranges) if ranges else problem.form
    return with_memberships(form)


def _checked(form: Form, solved: SolvedBlock) -> SolvedBlock:
    """The block as it is or, if its closed form is of no use, with a numeric sup that says why."""
    if solved.objective is None or isinstance(solved.answer, Numeric):
        return solved
    try:
        to_data(solved.answer)
    except UnknownNode as error:
        return solve_block(form, solved.block, f"in the closed form, {error}")
    fault = disagreement(solved.objective, solved.answer)
    return solve_block(form, solved.block, fault) if fault else solved


def _generate(problem: Problem, form: Form, sups: Sequence[SolvedBlock]) -> CompiledModel:
    layout = Layout(form)
    return load_model(problem, layout, sups, module_source(layout, sups))

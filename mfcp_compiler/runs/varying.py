"""From the ranges that a user asks for to what a run is trained on."""

import numpy as np

from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.codegen.compiled_variation import CompiledVariation, with_formulas
from mfcp_compiler.compiler import for_ranges
from mfcp_compiler.equations.varied import MOST_VARIED, Varied
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.problem.inputs import keys_read
from mfcp_compiler.tables.scenarios import Ranges

_KEYWORDS = (
    "round",
    "left",
    "polish",
    "aim",
    "accept",
    "seed",
    "seconds",
    "reference",
    "solution",
    "self",
)


def varied_of(model: Model, ranges: Ranges) -> Varied | None:
    if not ranges:
        return None
    names = sorted(ranges)
    low, high = np.array([ranges[name] for name in names], float).T
    return Varied(CompiledVariation(with_formulas(model), names), low, high)


def compiled_for(model: Model, ranges: Ranges) -> CompiledModel:
    """With sups that hold on the whole ranges. Refuses those that cannot be trained on."""
    if len(ranges) > MOST_VARIED:
        raise ProblemError(f"train varies at most {MOST_VARIED} parameters, not {len(ranges)}.")
    model = with_formulas(model)
    inputs = model.problem.inputs
    bounds = keys_read(x for y in model.problem.form.controls for x in (y.lower, y.upper))
    for name in ranges:
        if name in _KEYWORDS:
            raise ProblemError(f"'{name}' is a keyword of a run's methods. Rename it to vary it.")
        if other := inputs.follower(name, ranges):
            raise ProblemError(f"{other} is derived from {name}. Vary only one of the two.")
        if inputs.select(name).key in inputs.switching:
            raise ProblemError(
                f"train cannot vary {name}, since it stands in a condition on indices and "
                "parameters alone, which may change what is coupled. Use `sweep` for it."
            )
    varied = varied_of(model, ranges)
    assert varied is not None
    varied.require_trainable()
    wide = for_ranges(model, ranges)
    rule, form = wide.resource_rule, wide.layout.form
    if form.domain is not None and keys_read([form.domain]) & form.ranges.keys():
        raise ProblemError(
            "train cannot vary a parameter that `domain` rests on. Write `domain` so that it "
            "covers the whole range."
        )
    if rule and rule.owners is None and bounds & form.ranges.keys():
        raise ProblemError(
            "train cannot vary the bounds of controls whose constraints go to the "
            "interior-point solver. Write such a bound under [constraints], or use `sweep`."
        )
    return wide

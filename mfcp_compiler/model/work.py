"""What a function costs, counted and never timed, so that a seed fixes how much work is done."""

import math
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

SECONDS = 1e-10
"""For one operation on one core, roughly."""
_TURNS = 8
"""Of a `while_loop` about which nothing is said."""
_COSTS = {
    **dict.fromkeys(["broadcast_in_dim", "convert_element_type", "reshape", "slice", "squeeze"], 0),
    **dict.fromkeys(["div", "sqrt", "rsqrt", "exp", "tanh", "logistic", "gather"], 4),
    **dict.fromkeys(["scatter", "scatter-add"], 8),
    **dict.fromkeys(["log", "log1p", "sin", "cos", "tan", "rem"], 40),
    "pow": 80,
}
"""For each number that an operation reads or writes, in additions."""


def expecting(turns: int) -> Any:
    """A context that says how many turns its outermost `while_loop`s usually take."""
    return jax.named_scope(f"turns_{turns}")


def operations(function: Callable, *arguments: Any) -> float:
    return _count(jax.make_jaxpr(function)(*arguments).jaxpr)


def _count(jaxpr: Jaxpr) -> float:
    total = 0.0
    for step in dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0].eqns:
        name = step.primitive.name
        if name.startswith("scatter"):
            total += _COSTS.get(name, 1) * _size(step.invars[2])
        elif inner := list(jaxprs_in_params(step.params)):
            said = re.findall(r"turns_(\d+)", str(step.source_info.name_stack))
            turns = int(said[-1] if said else _TURNS) if name == "while" else 1
            total += step.params.get("length", turns) * sum(map(_count, inner))
        else:
            read = [] if name in ("gather", "dynamic_slice") else step.invars
            total += _COSTS.get(name, 1) * max(map(_size, [*read, *step.outvars]))
    return total


def _size(variable: Any) -> int:
    return math.prod(variable.aval.shape)

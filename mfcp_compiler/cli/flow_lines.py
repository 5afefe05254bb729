"""The lines that a plan and a followed flow are both printed with."""

import math
from collections.abc import Mapping
from typing import Any

import mfcp_compiler as mfcp
from mfcp_compiler.cli.printing import entries, table

_SHOWN = {"violation": 2, "price": 5}


def figure(cost: float, error: float) -> str:
    """With no more digits than its error allows."""
    if not math.isfinite(error):
        return f"{cost:.6g}, with an error that is not known"
    digits = 2 + round(math.log10(min(1e8, max(100, abs(cost) / (error + 1e-300)))))
    return f"{cost:.{digits}g} ± {error:.1g}"


def ends(model: mfcp.Model, times: Any, laws: Any) -> list[str]:
    return [f"m({times[k]:g}) = ({entries(model.states, laws[k])})" for k in (0, -1)]


def by_term(terms: dict[str, float], errors: Mapping[str, float] | None = None) -> str:
    def cell(name: str, cost: float) -> str:
        return figure(cost, errors[name]) if errors and errors.get(name) else f"{cost:.8g}"

    return table([["", name, cell(name, cost)] for name, cost in terms.items()])


def by_constraint(constraints: Mapping[str, dict]) -> list[str]:
    rows = [
        [
            "",
            name,
            *(
                f"{key} {x[key]:.{digits}g}"
                for key, digits in _SHOWN.items()
                if not math.isnan(x.get(key, math.nan))
            ),
        ]
        for name, x in constraints.items()
    ]
    return ["Constraints, with each violation as a share of its bound", table(rows)] * bool(rows)

"""Compile finite-state mean field control problems to JAX, solve them, and measure the error.

Each name is imported on first use, so importing the package is quick and changes no JAX setting.
`compile`, `train` and `load_run` turn on float64 for the process, and add to `XLA_FLAGS`.
"""

import sys
from types import ModuleType
from typing import Any

from mfcp_compiler.errors import Infeasible, ProblemError
lazy from mfcp_compiler.api import agents, equilibrium, plan, simulate, sweep, verify
lazy from mfcp_compiler.compiler import compile
lazy from mfcp_compiler.definition import Problem, load
lazy from mfcp_compiler.model import DenseGraph, Model, SparseGraph
lazy from mfcp_compiler.problem import bundled
lazy from mfcp_compiler.report import report
lazy from mfcp_compiler.runs.solution import Solution, load_run
lazy from mfcp_compiler.runs.training import train
lazy from mfcp_compiler.testing import check

__version__ = "0.1.0"

__all__ = [
    "DenseGraph",
    "Infeasible",
    "Model",
    "Problem",
    "ProblemError",
    "Solution",
    "SparseGraph",
    "agents",
    "bundled",
    "check",
    "compile",
    "equilibrium",
    "load",
    "load_run",
    "plan",
    "report",
    "simulate",
    "sweep",
    "train",
    "verify",
]


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a subpackage such as `report` would otherwise hide the function of that name.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package

"""Compile finite-state mean field control problems to JAX, solve them, and measure the error.

Each name is imported on first use, so importing the package is quick and changes no JAX setting.
`compile`, `train` and `load_run` turn on float64 for the process, and add to `XLA_FLAGS`.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mfcp_compiler.errors import Infeasible, ProblemError

if TYPE_CHECKING:
    from mfcp_compiler.api import agents, equilibrium, plan, simulate, sweep, verify
    from mfcp_compiler.compiler import compile
    from mfcp_compiler.definition import Problem, load
    from mfcp_compiler.model import DenseGraph, Model, SparseGraph
    from mfcp_compiler.problem import bundled
    from mfcp_compiler.report import report
    from mfcp_compiler.runs.solution import Solution, load_run
    from mfcp_compiler.runs.training import train
    from mfcp_compiler.testing import check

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

_NAMES = {
    "problem": ("bundled",),
    "definition": ("Problem", "load"),
    "model": ("DenseGraph", "Model", "SparseGraph"),
    "compiler": ("compile",),
    "testing": ("check",),
    "runs.solution": ("Solution", "load_run"),
    "api": ("agents", "equilibrium", "plan", "simulate", "sweep", "verify"),
    "runs.training": ("train",),
    "report": ("report",),
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        for module, names in _NAMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a subpackage such as `report` would otherwise hide the function of that name.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package

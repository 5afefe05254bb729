"""Where each state, edge and control of a problem stands in the arrays of the generated code."""

import keyword
import math
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from mfcp_compiler.codegen.writing import Names
from mfcp_compiler.model import DenseGraph, Graph, SparseGraph
from mfcp_compiler.problem.evaluate import Evaluator, evaluate, library
from mfcp_compiler.problem.form import EdgeFamily, Form
from mfcp_compiler.problem.nodes import EdgeSum, Mass, free_indices, j

DENSE_SHARE = 0.3
"""A graph with this share of all pairs of states is cheaper as a matrix than as a list."""


class Layout:
    """An indexed problem's u is an edge array. A named problem's is its families end to end."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.packed = form.graph is None
        """Whether edges and controls are listed family by family, and not by their ends."""
        self.dense = not self.packed and _wants_matrix(form)
        self.arguments: dict[str, np.ndarray] = {}
        """The fields of the module's `Parameters`, gathered as the code asks for them."""
        self._names = Names([*keyword.kwlist, "count", "index"])
        self._fields = {(name, True): self._names.claim(name) for name in sorted(form.parameters)}

    def argument(self, name: str, value: np.ndarray, *, declared: bool = False) -> str:
        """The code that reads an array. Only a `declared` name is the user's own."""
        if (name, declared) not in self._fields:
            self._fields[name, declared] = self._names.claim(name)
        self.arguments[self._fields[name, declared]] = np.asarray(value)
        return f"par.{self._fields[name, declared]}"

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The `arguments` that other values of these parameters and series would change."""
        found = {}
        for name, x in values.items():
            field = self._fields.get((name, name in self.form.parameters))
            if field in self.arguments:
                is_listed = self.arguments[field].ndim > np.ndim(x)
                found[field] = self.shaped(x) if is_listed else x
        return found

    @cached_property
    def graph(self) -> Graph:
        form = self.form
        if self.packed:
            sources = [self._positions(edge, edge.source) for edge in form.edges]
            targets = [self._positions(edge, edge.target) for edge in form.edges]
            return SparseGraph(form.size, _joined(sources, int), _joined(targets, int))
        if form.edges[0].members.complete:
            return DenseGraph.complete(form.size)
        source, target = form.edges[0].members.columns().values()
        if not self.dense:
            return SparseGraph(form.size, source, target)
        present = np.zeros((form.size, form.size), dtype=bool)
        present[source, target] = True
        return DenseGraph(present)

    @cached_property
    def edge_starts(self) -> list[int]:
        return [0, *accumulate(len(edge.members) for edge in self.form.edges)]

    @cached_property
    def control_places(self) -> dict[str, tuple[int, tuple[int, ...]]]:
        """Where each family of a named problem starts in u, and its shape."""
        shapes = {family.name: family.members.shape for family in self.form.controls}
        starts = accumulate(map(math.prod, shapes.values()), initial=0)
        return {name: (start, shapes[name]) for name, start in zip(shapes, starts, strict=False)}

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper bound of u. Both are 0 on an absent edge."""
        return self.bounds_by(Evaluator.of(self.form))

    def bounds_by(self, evaluator: Evaluator) -> tuple[Any, Any]:
        def bound(side: str) -> Any:
            parts = [evaluator.listed(getattr(x, side), x.members) for x in self.form.controls]
            listed = library(*parts).concatenate([np.zeros(0), *parts])
            return self.shaped(listed) if parts else listed

        return bound("lower"), bound("upper")

    def shaped(self, listed: Any, absent: float = 0) -> Any:
        """One number for each control, or for each edge of an indexed problem, laid out as u."""
        if not isinstance(self.graph, DenseGraph):
            return listed
        present = self.graph.present
        places = np.cumsum(present).reshape(present.shape) - 1
        xp = library(listed)
        return xp.append(listed, absent)[np.where(present, places, -1)]

    def _positions(self, edge: EdgeFamily, end: Mass) -> np.ndarray:
        return np.rint(evaluate(self.form, self.form.position(end), edge.members)).astype(int)


def _joined(parts: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *parts])


def _wants_matrix(form: Form) -> bool:
    """A list of edges cannot serve a sum over one neighbour that depends on another."""
    edges = form.edges[0]
    if edges.members.complete or len(edges.members) >= DENSE_SHARE * form.size**2:
        return True
    formulas = [edges.rate, *(cost.formula for cost in (*form.running, *form.terminal))]
    formulas += [constraint.excess for constraint in form.constraints]
    sums = set().union(*(formula.atoms(EdgeSum) for formula in formulas))
    neighbours = {j, *(total.index for total in sums)}
    return any(free_indices(total) & neighbours for total in sums)

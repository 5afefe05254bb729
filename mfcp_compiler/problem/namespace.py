"""A problem's names, with the reading of the formulas that define them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import algebra, limits
from mfcp_compiler.problem.edges import indexed_edges
from mfcp_compiler.problem.evaluate import ONE, Grid
from mfcp_compiler.problem.form import Members, TimeSeries
from mfcp_compiler.problem.names import Names
from mfcp_compiler.problem.nodes import free_indices
from mfcp_compiler.problem.parameters import parameter_value
from mfcp_compiler.problem.reader import Budget, Reader
from mfcp_compiler.problem.scope import Scope
from mfcp_compiler.problem.source import Place
from mfcp_compiler.problem.subscripts import check_ranges


class Namespace(Names):
    def reader(self, place: Place, value: Any = None) -> Reader:
        return Reader(self, self.formula(place, value), Budget())

    def read(
        self, place: Place, scope: Scope, members: Members = ONE, value: Any = None
    ) -> sp.Expr:
        """A formula for a number, checked at each of the members."""
        return self._checked(Reader.number, self.reader(place, value), scope, members)

    def condition(self, place: Place, scope: Scope, members: Members = ONE) -> sp.Basic:
        return self._checked(Reader.condition, self.reader(place), scope, members)

    def _checked(self, read: Callable, reader: Reader, scope: Scope, members: Members) -> sp.Basic:
        with reader.formula.place.blamed():
            formula = read(reader, reader.formula.tree, scope.over(members))
            try:
                algebra.verify(formula, infinite=scope.infinite)
            except ProblemError as error:
                raise reader.formula.error(reader.formula.tree, str(error)) from None
            check_ranges(self, formula, members, finite=not scope.infinite)
        return formula

    def hull(self, first: sp.Expr, last: sp.Expr, scope: Scope) -> tuple[int, int]:
        """A range that holds first … last at every value of the indices around a sum."""
        indices = tuple(sorted(free_indices(first) | free_indices(last), key=str))
        if any(scope.sizes[k] is None for k in indices):
            raise ProblemError("a sum's limit cannot rest on an index that has limits of its own")
        members = self.bounded(Members(indices, tuple(scope.sizes[k] or 0 for k in indices)))
        for end in (first, last):
            self.fix(end)
            algebra.verify(end)
            check_ranges(self, end, members, finite=True)
        ends = [self.evaluator(end)(end, Grid.of(members)) for end in (first, last)]
        if any(np.any((end != np.floor(end)) | (abs(end) > limits.ENTRIES)) for end in ends):
            raise ProblemError(f"a sum's limits must be whole numbers up to {limits.ENTRIES:,}")
        return int(ends[0].min()), int(ends[1].max()) + 1

    def parameter(self, name: str) -> np.ndarray | TimeSeries | None:
        """None stands for a formula that is substituted where it is used."""
        declared = self.declared[name]
        value = self._once(name, declared.place, lambda: parameter_value(self, declared))
        if isinstance(value, TimeSeries):
            self.series[name] = value
        elif value is not None:
            self.arrays[name] = value
        return value

    def graph(self) -> Members:
        """An indexed problem's edges."""
        return self._once("=edges", self.source.at("edges"), lambda: indexed_edges(self))

"""What a lowered formula is made of: SymPy's operations, and six nodes of our own.

The only bare symbols are the time `t` and indices. Every name that the user declared is the first
argument of an `Entry`, so it can collide with neither.
"""

from typing import Any

import sympy as sp

t = sp.Symbol("t", real=True)


def index(name: str) -> sp.Symbol:
    return sp.Symbol(name, integer=True)


i, j = index("i"), index("j")


class Entry(sp.Function):
    """One number of a named array. A plain name has no subscripts."""

    is_real = True

    @classmethod
    def of(cls, name: str, *subscripts: sp.Expr | int) -> Any:
        return cls(sp.Symbol(name), *subscripts)

    @property
    def name(self) -> str:
        return self.args[0].name

    @property
    def subscripts(self) -> tuple[sp.Expr, ...]:
        return self.args[1:]

    def _sympystr(self, printer: Any) -> str:
        inside = ", ".join(map(printer._print, self.subscripts))
        return f"{self.name}[{inside}]" if inside else self.name


class Parameter(Entry):
    """An entry of `Form.parameters[name]`."""


class Control(Entry):
    """An entry of a control family. An indexed problem's `a[j]` is `Control.of("a", i, j)`."""


class Series(Entry):
    """The time series `Form.series[name]` at the time that is its one subscript."""

    def _sympystr(self, printer: Any) -> str:
        return f"{self.name}({printer._print(self.subscripts[0])})"


class Mass(Entry):
    """The mass in a state, named by its family, or by its position among all under the name "m".

    It also stands for the state itself, as an edge's end or the place where a cost is paid.
    """

    def _sympystr(self, printer: Any) -> str:
        entry = super()._sympystr(printer)
        return entry if self.name == "m" else f"m[{entry}]"


OUTSIDE = Mass.of("->")
"""Where an inflow comes from, and where an outflow goes. No state can have this name."""


class Total(sp.Function):
    """A sum that SymPy will neither unroll nor rearrange.

    Its index differs from every index in scope around it, so `xreplace` captures nothing.
    """

    is_real = True

    @property
    def body(self) -> sp.Expr:
        return self.args[0]

    @property
    def index(self) -> sp.Symbol:
        return self.args[1]

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return self.body.free_symbols - {self.index}


class RangeSum(Total):
    """RangeSum(body, k, start, stop): the sum over the integers start <= k < stop."""

    @property
    def range(self) -> range:
        return range(int(self.args[2]), int(self.args[3]))

    def _sympystr(self, printer: Any) -> str:
        limits = f"{self.index}, {self.range.start}, {self.range.stop - 1}"
        return f"Sum({printer._print(self.body)}, ({limits}))"


class EdgeSum(Total):
    """EdgeSum(body, j): the sum over the states j that state `i` can jump to."""

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return super().free_symbols | {i}

    def _sympystr(self, printer: Any) -> str:
        return f"Sum({printer._print(self.body)}, {self.index})"


def free_indices(formula: sp.Basic) -> set[sp.Symbol]:
    return {symbol for symbol in formula.free_symbols if symbol.is_integer}

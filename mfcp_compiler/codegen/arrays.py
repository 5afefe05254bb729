"""Prints indexed formulas as array code, with one axis for each index in scope.

Every array has the rank of its scope, with length 1 along the axes that it does not vary on.
A sum is computed once, on the axes that it needs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import sympy as sp

from mfcp_compiler.codegen.layout import Layout
from mfcp_compiler.codegen.scalars import Code, ScalarPrinter
from mfcp_compiler.codegen.writing import listing, tupled
from mfcp_compiler.problem.form import Members
from mfcp_compiler.problem.nodes import (
    OUTSIDE,
    Control,
    EdgeSum,
    Entry,
    Mass,
    Parameter,
    Series,
    Total,
    free_indices,
    i,
    j,
    t,
)
from mfcp_compiler.symbolic.formulas import Multiplier, Over, Paid, Price, is_singular, summed
from mfcp_compiler.symbolic.resources import first_rows
from mfcp_compiler.symbolic.terms import box

_WHOLE = (sp.Symbol, sp.Integer, sp.Add, sp.Mul, sp.Mod)
"""Nodes that keep integers exact."""


class Present(sp.logic.boolalg.BooleanFunction):
    """Whether a dense graph has the edge between two states."""

    def __new__(cls, source: sp.Symbol, target: sp.Symbol) -> Self:
        return sp.Basic.__new__(cls, source, target)


@dataclass(frozen=True)
class Axis:
    """One index over `extent` or, if that is None, several indices over a list of their values."""

    columns: Mapping[sp.Symbol, str]
    extent: range | None = None


@dataclass(frozen=True, kw_only=True)
class ArrayPrinter(ScalarPrinter):
    layout: Layout
    controls: Mapping[str, str] = field(default_factory=dict)
    """The code of each control family."""
    axes: tuple[Axis, ...] = ()
    given: Mapping[sp.Basic, str] = field(default_factory=dict)
    """The code of formulas that are at hand, in this scope's shape."""

    def over(self, indices: Over) -> Self:
        """A printer with more indices in scope."""
        axes, guards = list(self.axes), list(self.guards)
        for k, extent in indices.items():
            if extent is None and not self.layout.dense:
                axes = [self._edge_axis(k), *(axis for axis in axes if i not in axis.columns)]
            else:
                axes.append(
                    Axis({k: ""}, range(self.layout.form.size) if extent is None else extent)
                )
                guards += [Present(i, k)] * (extent is None)
        return replace(self, axes=tuple(axes), guards=tuple(guards), given={})

    def over_members(self, members: Members, name: str) -> Self:
        """The scope of a named problem's family, which holds its members only."""
        if (ranges := box(members)) is not None:
            return self.over(ranges)
        return replace(self, axes=(Axis(self._columns(members, name)),))

    @property
    def shape(self) -> str:
        return tupled([self._length(axis) for axis in self.axes])

    def count(self, n: int) -> str:
        """A length. An indexed problem's code is the same for any number of states."""
        is_d = n == self.layout.form.size and not self.layout.packed
        return self.function.local("d", "len(m)") if is_d else str(n)

    def full(self, formula: sp.Expr) -> str:
        """An array of the scope's whole shape."""
        code = self(formula)
        return code if self.is_spanned_by(formula) else self.filled(code)

    def filled(self, code: str) -> str:
        return f"jnp.full({self.shape}, {code}, m.dtype)"

    def is_spanned_by(self, *formulas: sp.Expr) -> bool:
        free = set().union(*map(free_indices, formulas))
        return all(free & set(axis.columns) for axis in self.axes)

    def on_edges(self, code: str, otherwise: str = "0.0") -> str:
        """Mask the pairs of a dense graph that are no edges."""
        if self.guards and isinstance(self.guards[-1], Present):
            return f"jnp.where({self(self.guards[-1])}, {code}, {otherwise})"
        return code

    def code(self, node: sp.Basic) -> Code:
        if node in self.given:
            return Code(self.given[node])
        if node == t or isinstance(node, Paid):
            return Code("t" if node == t else "paid")
        if node.is_Symbol:
            return Code(f"{self._index(node)}.astype(m.dtype)")
        if isinstance(node, Present):
            return Code(self._lookup(self._present(), self._states * 2, node.args))
        if isinstance(node, Series):
            return Code(self._series(node))
        if isinstance(node, Entry):
            return Code(self._entry(node))
        return Code(self._total(node)) if isinstance(node, Total) else super().code(node)

    def subscript(self, formula: sp.Expr) -> str:
        """Integer code. Arithmetic that could leave the integers is done in floats."""
        if formula.is_Integer:
            return str(formula)
        if formula.is_Symbol:
            return self._index(formula)
        if not all(isinstance(node, _WHOLE) for node in sp.preorder_traversal(formula)):
            return f"jnp.rint({self(formula)}).astype(int)"
        whole = {x: self.subscript(x) for x in sp.ordered(formula.atoms(sp.Symbol, sp.Integer))}
        return ScalarPrinter(function=self.function, symbols=whole)(formula)

    def slice_of(self, subscript: sp.Expr, extent: range) -> tuple[int | None, str] | None:
        """A subscript as a number or a slice into `extent`, with the axis that it runs along."""
        shift, k = subscript.as_coeff_Add()
        if subscript.is_Integer:
            return (None, str(shift - extent.start)) if shift in extent else None
        if not (k.is_Symbol and shift.is_Integer) or not (own := self.axes[self._axis(k)].extent):
            return None
        start, stop = (end + int(shift) - extent.start for end in (own.start, own.stop))
        if start < 0 or stop > len(extent):
            return None
        return self._axis(k), f"{start or ''}:{stop if stop < len(extent) else ''}"

    @property
    def _states(self) -> list[range]:
        return [range(self.layout.form.size)]

    def _guards_of(self, argument: sp.Expr) -> Sequence[sp.Basic]:
        guards = super()._guards_of(argument)
        return [x for x in guards if free_indices(argument) or not isinstance(x, Present)]

    def _axis(self, k: sp.Symbol) -> int:
        return max(n for n, axis in enumerate(self.axes) if k in axis.columns)

    def _length(self, axis: Axis) -> str:
        if axis.extent is None:
            return f"len({next(iter(axis.columns.values()))})"
        return self.count(len(axis.extent))

    def _edge_axis(self, target: sp.Symbol) -> Axis:
        graph, argument = self.layout.graph, self.layout.argument
        return Axis({i: argument("source", graph.source), target: argument("target", graph.target)})

    def _columns(self, members: Members, name: str) -> dict[sp.Symbol, str]:
        columns = members.columns().items()
        return {k: self.layout.argument(f"{k.name} of {name}", values) for k, values in columns}

    def _index(self, k: sp.Symbol) -> str:
        axis = self.axes[self._axis(k)]
        values = axis.columns[k]
        if axis.extent is not None:
            start = f"{axis.extent.start}, " * bool(axis.extent.start)
            values = self.function.local(
                k.name, f"jnp.arange({start}{self.count(axis.extent.stop)})"
            )
        return self._placed(values, [self._axis(k)])

    def _placed(self, array: str, axes: Sequence[int]) -> str:
        """An array along some of the scope's axes, brought to the scope's rank and order."""
        if list(axes) != sorted(axes):
            order = tuple(map(list(axes).index, sorted(axes)))
            array += ".T" if len(axes) == 2 else f".transpose{order}"
        if len(axes) in (0, len(self.axes)):
            return array
        return f"{array}[{', '.join(':' if n in axes else 'None' for n in range(len(self.axes)))}]"

    def _lookup(self, array: str, extents: Sequence[range], subscripts: Sequence[sp.Expr]) -> str:
        """Slices where they will do. A gather is out of range only where a Piecewise masks it."""
        pairs = list(zip(subscripts, extents, strict=True))
        slices = [found for pair in pairs if (found := self.slice_of(*pair))]
        axes = [axis for axis, _ in slices if axis is not None]
        if len(slices) < len(pairs) or len(set(axes)) < len(axes):
            return f"{array}[{', '.join(self.subscript(k - own.start) for k, own in pairs)}]"
        texts = [text for _, text in slices]
        return self._placed(array + f"[{', '.join(texts)}]" * bool(set(texts) - {":"}), axes)

    def _entry(self, entry: Entry) -> str:
        if isinstance(entry, Control | Price) and not (self.layout.packed or self.layout.dense):
            array = "z" if isinstance(entry, Price) else self._control(entry.name)
            return self._placed(array, [self._axis(entry.subscripts[1])])
        if isinstance(entry, Multiplier):
            return self._multiplier(entry)
        if isinstance(entry, Parameter):
            values = self.layout.form.parameters[entry.name]
            if values.ndim < len(entry.subscripts):
                return self._on_listed_edges(entry, values)
        return self._lookup(*self._array(entry), entry.subscripts)

    def _multiplier(self, entry: Multiplier) -> str:
        layout = self.layout
        (members,) = (x.members for x in layout.form.constraints if x.name == entry.name)
        shape = (len(members),) if members.neighbours else members.shape
        code = part_of("multipliers", first_rows(layout.form)[entry.name], shape)
        if members.neighbours and not layout.dense:
            return self._placed(code, [self._axis(entry.subscripts[1])])
        if members.neighbours:
            d = self.count(layout.form.size)
            code = f"jnp.zeros(({d}, {d}), m.dtype).at[{self.ends}].set({code})"
        array = self.function.local(f"price_{entry.name}", code)
        return self._lookup(array, list(map(range, members.shape)), entry.subscripts)

    @property
    def ends(self) -> str:
        """The subscripts that list the edges of a (d, d) array."""
        return ", ".join(self._edge_axis(j).columns.values())

    def _on_listed_edges(self, entry: Parameter, values: np.ndarray) -> str:
        """A column of a list of links, which is 0 for a pair that is no edge."""
        layout, graph, (source, target) = self.layout, self.layout.graph, entry.subscripts
        if layout.dense:
            array = layout.argument(entry.name, layout.shaped(values), declared=True)
            return self._lookup(array, self._states * 2, entry.subscripts)
        array = layout.argument(entry.name, values, declared=True)
        if source == i != target and any({i, target} == set(x.columns) for x in self.axes):
            return self._placed(array, [self._axis(target)])
        d = layout.form.size
        pairs = layout.argument("pairs", graph.source * d + graph.target)
        pair = self.function.local("pair", self.subscript(source * d + target))
        edge = self.function.local("edge", f"jnp.searchsorted({pairs}, {pair})")
        return f"jnp.where({pairs}[{edge}] == {pair}, {array}[{edge}], 0.0)"

    def _array(self, entry: Entry) -> tuple[str, Sequence[range]]:
        """The array that an entry is read from, and the range of each of its subscripts."""
        form, name = self.layout.form, entry.name
        if isinstance(entry, Price):
            return self._prices(int(name)) if self.layout.packed else ("z", self._states * 2)
        if isinstance(entry, Parameter):
            shape = form.parameters[name].shape
            array = self.layout.argument(name, form.parameters[name], declared=True)
        elif isinstance(entry, Mass) and name != "m":
            family = next(family for family in form.families if family.name == name)
            shape = family.shape
            array = self.function.local(f"m_{name}", part_of("m", family.offset, shape))
        elif isinstance(entry, Mass):
            array, shape = "m", (form.size,)
        else:
            array, shape = self._control(name), self.layout.control_places[name][1]
        return array, list(map(range, shape))

    def _control(self, name: str) -> str:
        return self.function.local(name, self.controls[name])

    def _prices(self, n: int) -> tuple[str, Sequence[range]]:
        edge, start = self.layout.form.edges[n], self.layout.edge_starts[n]
        if (ranges := box(edge.members)) is not None:
            extents = [extent for extent in ranges.values() if extent]
            code = part_of("z", start, tuple(map(len, extents)))
        else:
            extents = list(map(range, edge.members.shape))
            at = ", ".join(self._columns(edge.members, f"edge {n}").values())
            listed = part_of("z", start, (len(edge.members),))
            code = f"jnp.zeros({edge.members.shape}, z.dtype).at[{at}].set({listed})"
        ends = ("out" if end == OUTSIDE else end.name for end in (edge.source, edge.target))
        return self.function.local("z_" + "_".join(ends), code), extents

    def _present(self) -> str:
        if self.layout.form.edges[0].members.complete:
            d = self.count(self.layout.form.size)
            return self.function.local("present", f"~jnp.eye({d}, dtype=bool)")
        return self.layout.argument("present", self.layout.graph.present)  # type: ignore[union-attr]

    def _series(self, entry: Series) -> str:
        series, name = self.layout.form.series[entry.name], entry.name
        times = self.layout.argument(f"{name} times", series.times)
        values = self.layout.argument(f"{name} values", series.values)
        now = self(entry.subscripts[0])
        if series.interp == "linear":
            return self.function.local(name, f"jnp.interp({now}, {times}, {values})")
        step = f'jnp.searchsorted({times}[1:], {now}, side="right", method="scan_unrolled")'
        return self.function.local(name, f"{values}[{step}]")

    def _total(self, total: Total) -> str:
        free = free_indices(total)
        kept = sorted({self._axis(k) for k in free})
        guards = tuple(test for test in self.guards if free_indices(test) <= free)
        outside = replace(self, axes=tuple(self.axes[n] for n in kept), guards=guards)
        inside = outside.over(summed(total))
        if not isinstance(total, EdgeSum):
            terms = inside.full(total.body)
        elif self.layout.dense:
            terms = inside._zero_off_edges(total.body, total.index)
        else:
            return self._by_source(inside.full(total.body), inside.axes)
        code = f"jnp.sum({terms}{', axis=-1' * bool(kept)})"
        return self._placed(self.function.local("total", code), kept)

    def _zero_off_edges(self, body: sp.Expr, target: sp.Symbol) -> str:
        """Masking the control is enough for most costs, and the rates share that array."""
        if not _vanishes_with(body, Control.of("a", i, target)):
            return self.on_edges(self.full(body))
        masked = f"jnp.where({self._present()}, {self._control('a')}, 0.0)"
        return replace(self, controls={"a": self.function.local("a_on_edges", masked)}).full(body)

    def _by_source(self, terms: str, axes: Sequence[Axis]) -> str:
        """Add up listed edges by the state that they leave."""
        edges, *others = axes
        d = self.count(self.layout.form.size)
        code = f"jax.ops.segment_sum({terms}, {edges.columns[i]}, {d}, indices_are_sorted=True)"
        extents = [*self._states, *(axis.extent or range(0) for axis in others)]
        indices = [i, *(k for axis in others for k in axis.columns)]
        return self._lookup(self.function.local("total", code), extents, indices)


def _vanishes_with(formula: sp.Expr, control: Control) -> bool:
    """Whether it is a polynomial in entries of arrays, with the control in every term."""
    if formula.is_Add:
        return all(_vanishes_with(term, control) for term in formula.args)
    polynomial = all(
        isinstance(node, sp.Atom | sp.Add | sp.Mul | sp.Pow | Entry) and not is_singular(node)
        for node in sp.preorder_traversal(formula)
    )
    return polynomial and any(x.as_base_exp()[0] == control for x in sp.Mul.make_args(formula))


def joined(parts: Sequence[tuple[str, int]]) -> str:
    """The code of one vector, from arrays that are each given with their rank."""
    vectors = [f"jnp.ravel({code})" if rank > 1 else code for code, rank in parts]
    return listing("jnp.hstack([", vectors, "], dtype=m.dtype)") if parts else "m[:0]"


def part_of(vector: str, start: int, shape: tuple[int, ...]) -> str:
    """The code of an array that lies in a vector from `start` on."""
    if not shape:
        return f"{vector}[{start}]"
    return f"{vector}[{start}:{start + math.prod(shape)}]" + f".reshape{shape}" * (len(shape) > 1)

"""The numbers that a user can set, how some follow from others, and what each has a hand in."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem.evaluate import ONE, Evaluator, added_up, is_fixed, library
from mfcp_compiler.problem.form import Form, Members, TimeSeries
from mfcp_compiler.problem.keys import state_key
from mfcp_compiler.problem.namespace import Namespace
from mfcp_compiler.problem.nodes import Control, Mass, Parameter, Series, t
from mfcp_compiler.problem.operations import of_kind
from mfcp_compiler.problem.scope import Scope
from mfcp_compiler.problem.source import Place

HORIZON, DISCOUNT, INITIAL = "=T", "=discount", "=initial"
"""A top-level key is written with a leading =, which no declared name has."""

Values = dict[str, Any]
"""Arrays of NumPy or JAX, by the keys of `Inputs`."""


class Piece(NamedTuple):
    """A formula that adds to some entries of a flattened array."""

    places: np.ndarray
    formula: sp.Expr
    members: Members


@dataclass(frozen=True, eq=False)
class Input:
    value: np.ndarray
    pieces: tuple[Piece, ...] = ()

    @cached_property
    def reads(self) -> set[str]:
        return keys_read(piece.formula for piece in self.pieces)

    def derived(self, evaluator: Evaluator) -> Any:
        places = np.concatenate([piece.places for piece in self.pieces])
        parts = [evaluator.listed(piece.formula, piece.members) for piece in self.pieces]
        xp, size = library(*parts), self.value.size
        found = added_up(places, xp.concatenate(parts) * 1.0, size)
        is_given = np.bincount(places, minlength=size) == 0
        return xp.where(is_given, self.value.ravel(), found).reshape(self.value.shape)


class Selection(NamedTuple):
    """Some entries of an input: one, or all."""

    key: str
    mask: np.ndarray


class Inputs(dict[str, Input]):
    """Each stands after those that it reads. The values of a series stand under its name."""

    def __init__(self, names: Namespace, form: Form) -> None:
        self.names, self.form = names, form
        for key, value in names.settled():
            self.update(_inputs(names, key, value))
        self.setdefault(DISCOUNT, Input(np.zeros(())))
        self[INITIAL] = Input(form.initial, tuple(_initial_pieces(names)))
        for key in [key for key, x in self.items() if not x.reads]:
            self[key] = replace(self[key], pieces=())
        self.settable = {
            key.removeprefix("="): key
            for key in sorted(self, key=lambda key: not key.startswith("="))
            if key != INITIAL and not key.endswith(" times")
        }
        """The keys, by the names that `--set` takes."""

    def key_of(self, name: str) -> str:
        """Of a parameter in a formula."""
        return name if name in self else "=" + name.partition(" ")[0]

    def select(self, label: str) -> Selection:
        """From a name, or one entry such as beta[2] or mix[old, young]."""
        name, bracket, inside = (part.strip() for part in label.partition("["))
        if label in self.settable:
            name, bracket = label, ""
        key = self.settable.get(name)
        declared = self.names.declared.get(name)
        if (
            key in self.structure
            or name in ("states", "d")
            or getattr(declared, "kind", "") == "index"
        ):
            raise ProblemError(
                f"'{name}' fixes the structure of the problem, such as a size or an edge, so it "
                f"cannot vary. Give each value a command of its own, with --set {name}=VALUE."
            )
        if key is None and declared and declared.kind in ("parameter", "definition"):
            raise ProblemError(
                f"'{name}' is a formula, and no number. Vary a parameter that it reads."
            )
        if key is None:
            raise ProblemError(
                f"this problem has no parameter '{name}'. {nearest(name, self.settable)}"
            )
        value = self[key].value
        if not value.ndim and np.isinf(value):
            raise ProblemError(
                f"{name} is infinite, so it cannot vary. First --set it to a number."
            )
        mask = np.full(value.shape, not bracket)
        if bracket:
            mask.flat[self._place(name, inside)] = True
        return Selection(key, mask)

    def label(self, name: str, place: int) -> str:
        """Of one entry of a flattened input."""
        axes = self._axes(name)
        at = np.unravel_index(place, self[self.settable[name]].value.shape)
        return f"{name}[{', '.join(x[k] for x, k in zip(axes, at, strict=True))}]" if at else name

    def downstream(self, keys: Collection[str]) -> list[str]:
        found: list[str] = []
        for key, x in self.items():
            found += [key] * (key in keys or any(self.key_of(y) in found for y in x.reads))
        return found

    def follower(self, name: str, others: Iterable[str]) -> str | None:
        """The first of the others that is derived from this one."""
        key = self.select(name).key
        below = set(self.downstream([key])) - {key}
        return next((other for other in others if self.select(other).key in below), None)

    def derived(
        self,
        keys: Collection[str],
        change: Callable[[str, Any], Any],
        kind: type[Evaluator] = Evaluator,
    ) -> Values:
        """These inputs and all that follow from them. `change` has its say on each in turn."""
        values: Values = {}
        for key in self.downstream(keys):
            x = self[key]
            is_moved = any(self.key_of(name) in values for name in x.reads)
            values[key] = change(
                key, x.derived(self.evaluator(values, kind)) if is_moved else x.value
            )
        return values

    def evaluator(self, values: Values, kind: type[Evaluator] = Evaluator) -> Evaluator:
        arrays = {k: values.get(self.key_of(k), x) for k, x in self.names.arrays.items()}
        series = {
            name: replace(
                x, times=values.get(f"={name} times", x.times), values=values.get(name, x.values)
            )
            for name, x in self.form.series.items()
        }
        graph = None if self.names.named else self.form.graph
        return kind({**self.form.parameters, **arrays}, series, self.form.families, graph)

    @cached_property
    def structure(self) -> set[str]:
        """The keys that a size, an edge or a subscript rests on."""
        subscripts = (
            k for x in self._nodes if type(x) in (Mass, Control, Parameter) for k in x.subscripts
        )
        return self._upstream({*self.names.fixed, *keys_read(subscripts)})

    @cached_property
    def stepping(self) -> set[str]:
        """Those that move a jump of a formula, which its derivatives do not show."""
        moved = keys_read(x for x in self._nodes if _jumps(x) and not is_fixed(x))
        return self._upstream(moved | {key for key in self if key.endswith(" times")})

    @cached_property
    def switching(self) -> set[str]:
        """Those in a condition that is settled before any flow, and may decide what is coupled."""
        return self._upstream(keys_read(x for x in self._nodes if _jumps(x) and is_fixed(x)))

    @cached_property
    def timing(self) -> set[str]:
        """Those that the times of the data's jumps and bends may rest on."""
        bends = (
            x
            for x in self._nodes
            if x.has(t) and isinstance(x, sp.Function | sp.Pow | sp.Max | sp.Min | sp.Rel)
            if isinstance(x, sp.Max | sp.Min) or not x.has(Mass, Control)
        )
        series = {key for name in self.form.series for key in (name, f"={name} times")}
        return self._upstream({HORIZON, *series, *keys_read(bends)})

    @cached_property
    def _nodes(self) -> set[sp.Basic]:
        formulas = [x for x, _ in self.form.dynamics] + [x.formula for x in self.form.terminal]
        formulas += [x for family in self.form.controls for x in (family.lower, family.upper)]
        return {node for x in formulas for node in sp.preorder_traversal(x) if not node.is_Atom}

    def _upstream(self, names: set[str]) -> set[str]:
        keys = {name if name.startswith("=") else self.key_of(name) for name in names}
        for key in reversed(self):
            keys |= set(map(self.key_of, self[key].reads)) if key in keys else set()
        return keys

    def _axes(self, name: str) -> tuple[tuple[str, ...], ...]:
        declared, shape = self.names.declared.get(name), self[self.settable[name]].value.shape
        if declared and declared.is_on_edges:
            ends = zip(*self.names.graph().columns().values(), strict=True)
            return (tuple(f"{self.form.states[a]}->{self.form.states[b]}" for a, b in ends),)
        if declared and declared.indices:
            return self.names.member_names(declared.indices)
        named = [x.names for x in self.names.named_axes.values()]
        fits = ({x for x in named if len(x) == n and name not in self.form.series} for n in shape)
        return tuple(
            x.pop() if len(x) == 1 else tuple(map(str, range(n)))
            for x, n in zip(fits, shape, strict=True)
        )

    def _place(self, name: str, inside: str) -> int:
        axes = self._axes(name)
        words = [x.strip().strip("'\"").replace(" -> ", "->") for x in inside[:-1].split(",")]
        if len(words) != len(axes) or not inside.endswith("]"):
            raise ProblemError(
                f"'{name}' takes {len(axes)} subscripts, as in {self.label(name, 0)}."
            )
        at = []
        for word, axis in zip(words, axes, strict=True):
            if word not in axis and not (word.isdecimal() and int(word) < len(axis)):
                raise ProblemError(f"'{name}' has no entry '{word}'. {nearest(word, axis)}")
            at.append(axis.index(word) if word in axis else int(word))
        return int(np.ravel_multi_index(at, tuple(map(len, axes))))


def keys_read(formulas: Iterable[sp.Basic]) -> set[str]:
    return {x.name for formula in formulas for x in formula.atoms(Parameter)}


def _jumps(node: sp.Basic) -> bool:
    return isinstance(node, (*of_kind("jump"), sp.Rel, Series))


def _inputs(names: Namespace, key: str, value: Any) -> Iterator[tuple[str, Input]]:
    if key in (HORIZON, DISCOUNT, "=M"):
        yield key, Input(np.array(value), tuple(_listed(names, *names.written(key[1:]))))
    elif isinstance(value, TimeSeries):
        place = names.declared[key].place
        yield key, Input(value.values, tuple(_listed(names, place, place.value["values"])))
        yield f"={key} times", Input(value.times, tuple(_listed(names, place, place.value["t"])))
    elif isinstance(value, np.ndarray):
        place, members = names.declared[key].place, names.members(names.declared[key].indices)
        pieces = _listed(names, place, place.value)
        if isinstance(place.value, str):
            formula = names.read(place, Scope("a parameter", infinite=True), members)
            pieces = iter([Piece(np.arange(value.size), formula, members)])
        yield key, Input(value, tuple(pieces))


def _listed(names: Namespace, place: Place, value: Any) -> Iterator[Piece]:
    """The formulas among nested lists."""
    entries = () if isinstance(value, np.ndarray) else np.array(value, object).flat
    for k, entry in enumerate(entries):
        if isinstance(entry, str):
            formula = names.read(place, Scope("a parameter", infinite=True), value=entry)
            yield Piece(np.array([k]), formula, ONE)


def _initial_pieces(names: Namespace) -> Iterator[Piece]:
    place, scope = names.source.at("initial"), Scope("initial")
    if "initial" not in names.source.keys:
        return
    if isinstance(place.value, dict):
        for label, entry in place.entries():
            key = state_key(names, label, entry)
            yield Piece(key.positions[0], names.read(entry, scope, key.members), key.members)
    elif isinstance(place.value, str):
        members = names.members("i")
        yield Piece(np.arange(names.size), names.read(place, scope, members), members)
    else:
        yield from _listed(names, place, place.value)

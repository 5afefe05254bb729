"""The values of a problem's names, each worked out when first wanted, so order does not matter."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import limits, syntax
from mfcp_compiler.problem.declarations import Declaration, checked_names, declarations, is_named
from mfcp_compiler.problem.evaluate import ONE, Evaluator
from mfcp_compiler.problem.form import Members, StateFamily, TimeSeries
from mfcp_compiler.problem.nodes import EdgeSum, Mass, Parameter, index
from mfcp_compiler.problem.scope import Scope
from mfcp_compiler.problem.source import Place, Source
from mfcp_compiler.tables.labels import Axis, whole

BUILT_IN = ("m", "t", "T", "M", "d", "pi")


class Names(ABC):
    """Formulas rest on names, and names on formulas. `Namespace` closes that circle."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.named = is_named(source)
        self.declared = declarations(source)
        self.used: set[str] = set()
        self.fixed: set[str] = set()
        """The parameters and settings whose values went into a size, an edge or a subscript."""
        self.doubts: list[str] = []
        self.arrays: dict[str, np.ndarray] = {}
        self.series: dict[str, TimeSeries] = {}
        self._values: dict[str, Any] = {}
        self._pending: list[str] = []
        self._parsed: dict[tuple[tuple[str, ...], str], syntax.Parsed] = {}

    def use(self, name: str) -> Declaration:
        self.used.add(name)
        return self.declared[name]

    def fix(self, formula: sp.Basic) -> None:
        self.fixed |= {x.name for x in formula.atoms(Parameter)}

    def settled(self) -> list[tuple[str, Any]]:
        """Each value that was worked out, after those that it rests on."""
        return list(self._values.items())

    def known(self, scope: Scope) -> list[str]:
        indexed = [] if self.named else ["a", "M"]
        return [*self.declared, *scope.bindings, "m", "t", "T", "d", "pi", *indexed]

    @abstractmethod
    def read(
        self, place: Place, scope: Scope, members: Members = ONE, value: Any = None
    ) -> sp.Expr: ...

    @abstractmethod
    def condition(self, place: Place, scope: Scope, members: Members = ONE) -> sp.Basic: ...

    @abstractmethod
    def hull(self, first: sp.Expr, last: sp.Expr, scope: Scope) -> tuple[int, int]: ...

    @abstractmethod
    def parameter(self, name: str) -> np.ndarray | TimeSeries | None: ...

    @abstractmethod
    def graph(self) -> Members: ...

    def formula(self, place: Place, value: Any = None) -> syntax.Parsed:
        """The formula or number at a place, or `value`, which is a part of what stands there."""
        value = place.value if value is None else value
        if isinstance(value, bool | int | float):
            if isinstance(value, float) and math.isnan(value):
                raise place.error("nan is not a number.")
            value = repr(value)
        if not isinstance(value, str):
            kind = "a table" if isinstance(value, dict) else f"{value!s:.60}"
            raise place.error(f"'{place.path[-1]}' must be a number or a formula, not {kind}.")
        if (place.path, value) not in self._parsed:
            self._parsed[place.path, value] = syntax.parse(value, place)
        return self._parsed[place.path, value]

    def evaluator(self, *formulas: sp.Basic) -> Evaluator:
        read = (self.declared.get(x.name) for y in formulas for x in y.atoms(Parameter))
        on_edges = any(x and x.is_on_edges for x in read) or any(x.has(EdgeSum) for x in formulas)
        graph = self.graph() if on_edges else None
        return Evaluator(self.arrays, self.series, graph=graph)

    def constant(self, place: Place, what: str, value: Any = None) -> float:
        """A number that the parameters settle. It may be infinite."""
        formula = self.read(place, Scope(what, infinite=True), value=value)
        with place.blamed():
            number = float(self.evaluator(formula).listed(formula, ONE)[0])
        if math.isnan(number):
            raise place.error(f"{formula} is not a real number at these parameters.")
        return number

    def count(self, place: Place, what: str, limit: int) -> int:
        number = self.constant(place, what)
        self.fix(self.read(place, Scope(what, infinite=True)))
        if not 1 <= number <= limit or abs(number - round(number)) > 1e-9:
            raise place.error(f"{what} must be a whole number from 1 to {limit:,}, not {number:g}.")
        return round(number)

    # Values

    def setting(self, name: str) -> np.ndarray:
        """T, M or d."""
        value = np.asarray(float(self.size) if name == "d" else self.top_level(name))
        if name not in self.declared:
            self.arrays[name] = value
        return value

    def top_level(self, key: str) -> float:
        place, value = self.written(key)
        self.used.add(f"={key}")
        return self._once(f"={key}", place, lambda: self.constant(place, key, value))

    def written(self, key: str) -> tuple[Place, Any]:
        """Where a top-level key is given, and as what."""
        if key != "M" or key in self.source.keys:
            return self.source.at(key), self.source.at(key).value
        if self.named or not (bounds := self.edge_bounds()):
            raise ProblemError("M is missing. Give the upper bound of a, as in M = 10.")
        return bounds, self.bounds(bounds)[1]

    def edge_bounds(self) -> Place | None:
        """Where an indexed problem gives a = [lo, hi]."""
        return next((place for _, place in self.source.at("controls").entries()), None)

    def bounds(self, place: Place) -> list[Any]:
        value = place.value.tolist() if isinstance(place.value, np.ndarray) else place.value
        if not isinstance(value, list) or len(value) != 2:
            raise place.error(f"a control is given by its bounds: {place.path[-1]} = [lo, hi].")
        return value

    # Indices and states

    def size_of(self, name: str) -> int:
        """The size of an index's range: as declared, or else the number of states."""
        declared = self.declared.get(name)
        if name in ("t", "m", "all") or (name == "a" and not self.named):
            raise ProblemError(f"'{name}' is reserved, so it cannot be an index")
        if declared is None:
            return self.size
        if declared.kind != "index":
            raise ProblemError(f"'{name}' is a {declared.kind}, so it cannot be an index")
        place = self.use(name).place

        def size() -> int:
            if alias := self._alias(name):
                return self.size_of(alias)
            listed = self._member_names(place)
            return len(listed) or self.count(place, f"the size of {name}", limits.STATES)

        return self._once(name, place, size)

    def axis(self, name: str) -> Axis:
        """The range of an index, with its members' names. An undeclared one has the states."""
        declared = self.declared.get(name)
        if declared is None or declared.kind != "index":
            return self._once("=the states", self.source.at("states"), self._state_axis)
        size, place = self.size_of(name), declared.place
        if alias := self._alias(name):
            return self.axis(alias)
        title = f"the members of {name}"
        return self._once(f"={title}", place, lambda: Axis(title, size, self._member_names(place)))

    @property
    def named_axes(self) -> dict[str, Axis]:
        """The ranges whose members have names. That of the states stands under "m"."""
        used = set(self.used)
        lists = [k for k, x in self.source.at("index").entries() if not np.isscalar(x.value)]
        # While the size of an index is being worked out, the states have no labels yet.
        is_sizing = any(k in self._pending for k, _ in self.source.at("index").entries())
        has_labels = not (is_sizing or np.isscalar(self.source.keys["states"]))
        axes = {k: self.axis(k) for k in [*lists, *["m"] * has_labels]}
        self.used = used
        return axes

    def member_names(self, indices: Iterable[str]) -> tuple[tuple[str, ...], ...]:
        """For each index. Members with no name go by their numbers."""
        axes = map(self.axis, indices)
        return tuple(x.names or tuple(map(str, range(x.size or 0))) for x in axes)

    def members(self, indices: Iterable[str]) -> Members:
        indices = tuple(indices)
        return Members(tuple(map(index, indices)), tuple(map(self.size_of, indices)))

    def bounded(self, members: Members) -> Members:
        if math.prod(members.shape) > limits.ENTRIES:
            raise ProblemError(f"this family has more than {limits.ENTRIES:,} members, the limit.")
        return members

    def shape_of(self, name: str) -> tuple[int, ...]:
        """The shape of a family of states or controls."""
        declared = self.declared[name]
        with declared.place.blamed():
            for k in declared.indices:
                if k not in self.declared and declared.kind == "state":
                    raise ProblemError(f"the index '{k}' has no range. Add {k} = 4 under [index].")
            return self.bounded(self.members(declared.indices)).shape

    def is_state(self, spelled: str) -> bool:
        declared = self.declared.get(syntax.unquoted(spelled))
        return declared is not None and declared.kind == "state"

    def plain_state(self, name: str) -> Mass:
        return Mass.of(name) if self.named else Mass.of("m", self.positions[name])

    @property
    def families(self) -> tuple[StateFamily, ...]:
        return self._once("=states", self.source.at("states"), self._families)

    @property
    def size(self) -> int:
        return self.families[-1].offset + math.prod(self.families[-1].shape)

    @property
    def positions(self) -> dict[str, int]:
        """Each state's position, by its label."""
        return self._once("=labels", self.source.at("states"), self._positions)

    def _families(self) -> tuple[StateFamily, ...]:
        place, families, offset = self.source.at("states"), [], 0
        states = [x for x in self.declared.values() if x.kind == "state"]
        if not states:
            size = len(self._read_states()) or self.count(place, "states", limits.STATES)
            return (StateFamily("m", (size,), 0),)
        if not self.named:
            if any(state.indices for state in states):
                raise place.error("a family of states needs a [rates] table.")
            return (StateFamily("m", (len(states),), 0),)
        for state in states:
            shape = self.shape_of(state.name)
            families.append(StateFamily(state.name, shape, offset, state.indices))
            offset += math.prod(families[-1].shape)
        if offset > limits.STATES:
            raise place.error(f"{offset:,} states are past the limit of {limits.STATES:,}.")
        return tuple(families)

    def _positions(self) -> dict[str, int]:
        size = self.size
        labels = [
            f"{state.name}[{','.join(member)}]" if member else state.name
            for state in self.declared.values()
            if state.kind == "state"
            for member in itertools.product(*self.member_names(state.indices))
        ] or self._read_states()
        positions = {label: k for k, label in enumerate(labels or map(str, range(size)))}
        if len(positions) < size:
            raise ProblemError("two states have the same name.")
        return positions

    def _state_axis(self) -> Axis:
        labels = tuple(self.positions)
        is_numbered = labels == tuple(map(str, range(len(labels))))
        return Axis("the states", self.size, () if is_numbered else labels)

    def _read_states(self) -> list[str]:
        """Those of a file are not declared, so that they may be called `a`, `T` or `12`."""
        place = self.source.at("states")
        listed = place.value.get("names") if isinstance(place.value, dict) else None
        return checked_names(place, listed, "state") if isinstance(listed, list) else []

    def _alias(self, name: str) -> str | None:
        value = self.declared[name].place.value
        other = self.declared.get(value.strip()) if isinstance(value, str) else None
        return other.name if other and other.kind == "index" else None

    def _member_names(self, place: Place) -> tuple[str, ...]:
        listed = place.value.tolist() if isinstance(place.value, np.ndarray) else place.value
        if not isinstance(listed, list):
            return ()
        texts = [x if isinstance(x, str) or whole(str(x)) is None else f"{x:.0f}" for x in listed]
        names = checked_names(place, texts, "member")
        if len(set(names)) < len(names):
            raise place.error(f"the member '{Counter(names).most_common(1)[0][0]}' is given twice.")
        return tuple(names)

    def _once[Value](self, key: str, place: Place, compute: Callable[[], Value]) -> Value:
        """A top-level key is written with a leading =, which no declared name has."""
        if key in self._pending:
            cycle = " -> ".join([*self._pending[self._pending.index(key) :], key])
            raise place.error(f"these rest on each other in a cycle: {cycle.replace('=', '')}.")
        if len(self._pending) > limits.NESTING:
            raise place.error(
                f"this ends too long a chain of names. The limit is {limits.NESTING}."
            )
        if key not in self._values:
            self._pending.append(key)
            with place.blamed():
                self._values[key] = compute()
            self._pending.pop()
        return self._values[key]

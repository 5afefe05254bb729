"""What a formula may use where it stands."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import sympy as sp

from mfcp_compiler.problem import nodes
from mfcp_compiler.problem.form import Members


@dataclass(frozen=True)
class Scope:
    what: str
    """How messages call the formula: "a rate", "a bound"."""
    time: sp.Expr | None = None
    """What `t` stands for, if it may be used."""
    masses: bool = False
    controls: bool = False
    infinite: bool = False
    """Whether the value may be infinite."""
    in_subscript: bool = False
    """There, a plain parameter becomes its number and a state its position."""
    bindings: Mapping[str, sp.Expr] = field(default_factory=dict)
    sizes: Mapping[sp.Symbol, int | None] = field(default_factory=dict)
    """Every index around the formula, with its range's size unless it was given limits."""
    neighbours: frozenset[sp.Symbol] = frozenset()
    """The indices that run over the states that i can jump to."""
    expanding: tuple[str, ...] = ()
    """The definitions being substituted."""
    wrapper: str = ""
    """`integral` or `final`, in a constraint that calls it. Only inside it may m be read."""

    def over(self, members: Members) -> Scope:
        bindings = {k.name: k for k in members.indices} | dict(self.bindings)
        sizes = dict(zip(members.indices, members.shape, strict=True))
        return replace(self, bindings=bindings, sizes=sizes)

    def with_index(self, name: str, size: int | None) -> tuple[sp.Symbol, Scope]:
        """A sum's index, renamed if one around it has the name."""
        index = nodes.index(name)
        while index in self.sizes:
            index = nodes.index(f"{index.name}_")
        bindings, sizes = {**self.bindings, name: index}, {**self.sizes, index: size}
        return index, replace(self, bindings=bindings, sizes=sizes)

    def for_subscript(self) -> Scope:
        return replace(
            self, what="a subscript", time=None, masses=False, controls=False, in_subscript=True
        )


def running(what: str) -> Scope:
    return Scope(what, time=nodes.t, masses=True, controls=True)

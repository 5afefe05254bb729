"""One formula in two spellings: the problem language's own, and LaTeX."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from mfcp_compiler.presentation.escapes import one_line, tex_name, tex_word
from mfcp_compiler.problem.form import Form
from mfcp_compiler.problem.nodes import (
    OUTSIDE,
    Control,
    Entry,
    Mass,
    Parameter,
    RangeSum,
    Series,
    Total,
)
from mfcp_compiler.symbolic.formulas import (
    FreeMultiplier,
    Multiplier,
    Price,
    price_ends,
    substitute,
)

_FACTOR_ORDER = (Parameter, Series, Mass, Control, Price, Multiplier, FreeMultiplier)


class Math(NamedTuple):
    text: str
    tex: str

    def format(self, *parts: Math, **named: Math) -> Math:
        """Fill in each spelling's braces. Doubled braces stand for TeX's own."""
        return Math(
            *(
                template.format(*(p[n] for p in parts), **{k: p[n] for k, p in named.items()})
                for n, template in enumerate(self)
            )
        )

    def join(self, parts: list[Math]) -> Math:
        return Math(self.text.join(p.text for p in parts), self.tex.join(p.tex for p in parts))


@dataclass(frozen=True)
class Notation:
    form: Form

    def __call__(self, formula: Any) -> Math:
        formula = formula if isinstance(formula, sp.Basic) else sp.Float(formula)
        # SymPy orders factors by name, so each entry is printed through a symbol named to sort.
        symbols = {
            entry: sp.Symbol(f"{_FACTOR_ORDER.index(type(entry))} {entry}", real=True)
            for entry in formula.atoms(*_FACTOR_ORDER)
        }
        entries = {symbol: entry for entry, symbol in symbols.items()}
        formula = substitute(formula, symbols)
        return Math(*(printer(self, entries).doprint(formula) for printer in (_Text, _Tex)))

    def state(self, state: Mass) -> Math:
        """S[k], or i: the state itself, not its mass."""
        if state == OUTSIDE:
            return Math("outside", r"\text{outside}")
        if state.name != "m":
            family = next(x for x in self.form.families if x.name == state.name)
            places = map(self._member, family.indices, state.subscripts, strict=False)
            inside = Math(", ", ", ").join(list(places))
            name = word(state.name)
            return Math("{}[{}]", "{}_{{{}}}").format(name, inside) if state.subscripts else name
        (position,) = state.subscripts
        return word(self.form.states[position]) if position.is_Integer else self(position)

    def compared(self, node: Any) -> Math | None:
        """k == "65+", where an index is compared with a member that has a name."""
        if not (isinstance(node, sp.Eq | sp.Ne) and node.lhs.is_Symbol and node.rhs.is_Integer):
            return None
        form, index = self.form, node.lhs.name.rstrip("_")
        on_states = form.graph is not None and index in ("i", "j")
        names = form.states if on_states else form.member_names.get(index, ())
        if not 0 <= node.rhs < len(names) or names[node.rhs] == str(node.rhs):
            return None
        sign = Math("==", "=") if isinstance(node, sp.Eq) else Math("!=", r"\ne")
        return Math('{} {} "{}"', "{} {} {}").format(self(node.lhs), sign, word(names[node.rhs]))

    def _member(self, index: str, subscript: sp.Expr) -> Math:
        names = self.form.member_names.get(index)
        return word(names[subscript]) if names and subscript.is_Integer else self(subscript)

    @cached_property
    def letters(self) -> dict[str, Math]:
        """The field's letters, with a prime on any that the user has taken."""
        form = self.form
        families = form.controls + form.edges + form.running + form.terminal
        formulas = [x.rate for x in form.edges] + [x.formula for x in form.running + form.terminal]
        taken = {*form.parameters, *form.series, *(x.name for x in form.controls + form.families)}
        taken |= {k.name for family in families for k in family.members.indices}
        taken |= {total.index.name for formula in formulas for total in formula.atoms(Total)}
        primed = {letter: letter + "'" * (letter in taken) for letter in "FGHQUVfgpsz"}
        letters = {k: Math(x, x if x == k else f"{{{x}}}") for k, x in primed.items()}
        prime = "'" * bool({"lambda", "λ"} & taken)
        return letters | {"λ": Math(f"lambda{prime}", rf"{{\lambda{prime}}}")}

    def write(self, text: str, tex: str, *parts: Math) -> Math:
        """A template in which {V}, {H} and the like stand for `letters`."""
        return Math(text, tex).format(*parts, **self.letters)

    def summed_over(self, total: Total) -> Math:
        """The whole range of a sum, as it follows the body in text or the sign in LaTeX."""
        k, last = self(total.index), self(self.form.size - 1)
        if isinstance(total, RangeSum):
            ends = self(total.range.start), self(total.range.stop - 1)
            return Math("{} = {}..{}", "_{{{} = {}}}^{{{}}}").format(k, *ends)
        if self.form.edges[0].members.complete:
            return Math("{0} = 0..{1}, {0} != i", r"_{{{0} = 0,\, {0} \ne i}}^{{{1}}}").format(
                k, last
            )
        return Math("{0} with an edge i -> {0}", r"_{{{0} \,:\, i \to {0}}}").format(k)


def word(text: str) -> Math:
    return Math(one_line(text), tex_word(text))


def _digits(number: sp.Float) -> str:
    return f"{float(number):.10g}"


class _Text(StrPrinter):
    def __init__(self, notation: Notation, entries: dict[sp.Symbol, Entry]) -> None:
        super().__init__()
        self.notation, self.entries = notation, entries

    def _print(self, node: Any, **options: Any) -> str:
        notation = self.notation
        node = self.entries.get(node, node) if isinstance(node, sp.Symbol) else node
        if named := notation.compared(node):
            return f"({named.text})"
        if isinstance(node, Price):
            ends = (notation.state(end).text for end in price_ends(notation.form, node))
            return f"{notation.letters['z'].text}[{', '.join(ends)}]"
        if isinstance(node, Multiplier):
            return f"{notation.letters['λ'].text}[{one_line(str(node))}]"
        if isinstance(node, Mass):
            return f"m[{notation.state(node).text}]"
        if isinstance(node, Total):
            return f"Sum({self._print(node.body)}, {notation.summed_over(node).text})"
        return _digits(node) if isinstance(node, sp.Float) else super()._print(node, **options)


class _Tex(LatexPrinter):
    def __init__(self, notation: Notation, entries: dict[sp.Symbol, Entry]) -> None:
        super().__init__({"inv_trig_style": "full", "mul_symbol": r"\,"})
        self.notation, self.entries = notation, entries

    def _print(self, node: Any, **options: Any) -> str:
        node = self.entries.get(node, node) if isinstance(node, sp.Symbol) else node
        if named := self.notation.compared(node):
            return named.tex
        if not isinstance(node, Entry | Total):
            return super()._print(node, **options)
        written = self._sum(node) if isinstance(node, Total) else self._entry(node)
        if "exp" not in options:
            return written
        base = rf"\left({written}\right)" if isinstance(node, Total) else written
        return f"{base}^{{{options['exp']}}}"

    def _entry(self, entry: Entry) -> str:
        notation = self.notation
        if isinstance(entry, Price):
            ends = (notation.state(end).tex for end in price_ends(notation.form, entry))
            return f"{notation.letters['z'].tex}_{{{', '.join(ends)}}}"
        if isinstance(entry, Mass):
            return f"m_{{{notation.state(entry).tex}}}"
        subscripts = [self._print(k) for k in entry.subscripts]
        if isinstance(entry, Multiplier):
            inside = ", ".join([tex_word(entry.name), *subscripts])
            return f"{notation.letters['λ'].tex}_{{{inside}}}"
        if isinstance(entry, Series):
            return f"{_subscripted(entry.name, [])}({subscripts[0]})"
        return _subscripted(entry.name, subscripts)

    def _sum(self, total: Total) -> str:
        body = self._print(total.body)
        if total.body.is_Add or total.body.could_extract_minus_sign():
            body = rf"\left({body}\right)"
        return rf"\sum{self.notation.summed_over(total).tex} {body}"

    def _needs_mul_brackets(self, expr: Any, first: bool = False, last: bool = False) -> bool:
        return (isinstance(expr, Total) and not last) or super()._needs_mul_brackets(
            expr, first, last
        )

    def parenthesize(
        self, item: Any, level: int, is_neg: bool = False, strict: bool = False
    ) -> str:
        if isinstance(item, Total) and level > PRECEDENCE["Add"]:
            return rf"\left({self._print(item)}\right)"
        return super().parenthesize(item, level, is_neg, strict)

    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        stem = symbol.name.rstrip("_")
        primes = "'" * (len(symbol.name) - len(stem))
        return f"{{{_subscripted(stem, [])}{primes}}}" if primes else _subscripted(stem, [])

    def _print_Float(self, number: sp.Float) -> str:
        mantissa, _, exponent = _digits(number).partition("e")
        return rf"{{{mantissa} \cdot 10^{{{int(exponent)}}}}}" if exponent else mantissa


def _subscripted(name: str, subscripts: list[str]) -> str:
    stem, own = tex_name(name)
    return f"{stem}_{{{', '.join(own + subscripts)}}}" if own or subscripts else stem

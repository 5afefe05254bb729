"""The same sections laid out for a terminal, a paper, a notebook and the report."""

import textwrap
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from mfcp_compiler.presentation.escapes import (
    markdown_prose,
    one_line,
    tex_prose,
    unicode_declarations,
)
from mfcp_compiler.presentation.notation import Math, Notation
from mfcp_compiler.presentation.statement import Section, statement
from mfcp_compiler.presentation.sups import sup_sections
from mfcp_compiler.problem import Form
from mfcp_compiler.symbolic.solved import SolvedBlock

_PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
% Set in line, so that a long formula breaks at its signs.
\newcommand{\formula}[1]{\begin{quote}\raggedright\lineskip=6pt$\displaystyle #1$\end{quote}}"""


class Stated(Protocol):
    name: str
    form: Form

    @property
    def files(self) -> Sequence[object]: ...


@runtime_checkable
class Compiled(Protocol):
    @property
    def problem(self) -> Stated: ...

    @property
    def sups(self) -> Sequence[SolvedBlock]: ...


def as_text(subject: Stated | Compiled, game: bool = False) -> str:
    def item(x: str | Math) -> str:
        if isinstance(x, Math):
            return f"    {x.text}"
        return textwrap.indent(textwrap.fill(one_line(x), 98, break_on_hyphens=False), "  ")

    parts = ["\n".join([part.title, *map(item, part.items)]) for part in _sections(subject, game)]
    return "\n\n".join([one_line(_heading(subject)), *parts])


def as_latex(subject: Stated | Compiled, game: bool = False) -> str:
    """A whole document, for pdfLaTeX."""
    lines = [rf"\section*{{{tex_prose(_heading(subject))}}}"]
    for part in _sections(subject, game):
        lines += ["", rf"\subsection*{{{tex_prose(part.title)}}}"]
        lines += [
            rf"\formula{{{x.tex}}}" if isinstance(x, Math) else tex_prose(x) for x in part.items
        ]
    body = "\n".join(lines)
    start = [_PREAMBLE, *unicode_declarations(body), r"\begin{document}"]
    return "\n".join([*start, body, r"\end{document}"])


def as_markdown(subject: Stated | Compiled) -> str:
    blocks = [f"### {markdown_prose(_heading(subject))}"]
    for part in _sections(subject):
        blocks.append(f"#### {markdown_prose(part.title)}")
        blocks += [f"$${x.tex}$$" if isinstance(x, Math) else markdown_prose(x) for x in part.items]
    return "\n\n".join(blocks)


def formulas(subject: Stated | Compiled, game: bool = False) -> list[tuple[str, str]]:
    """Each formula as the title of its section and LaTeX mathematics."""
    parts = _sections(subject, game)
    return [(part.title, x.tex) for part in parts for x in part.items if isinstance(x, Math)]


def _problem(subject: Stated | Compiled) -> Stated:
    return subject.problem if isinstance(subject, Compiled) else subject


def _heading(subject: Stated | Compiled) -> str:
    return _problem(subject).name


def _sections(subject: Stated | Compiled, game: bool = False) -> list[Section]:
    n, files = Notation(_problem(subject).form), tuple(map(str, _problem(subject).files))
    sups = sup_sections(n, subject.sups, game) if isinstance(subject, Compiled) else []
    return [*[Section("Files", files)] * bool(files), *statement(n, game), *sups]

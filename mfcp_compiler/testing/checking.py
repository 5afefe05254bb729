"""Runs the properties under Hypothesis, and reports."""

import random
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.definition import Problem
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model
from mfcp_compiler.symbolic.formulas import Multiplier
from mfcp_compiler.testing.assumptions import assumptions, game_assumptions
from mfcp_compiler.testing.finding import Finding
from mfcp_compiler.testing.properties import PROPERTIES, Test
from mfcp_compiler.testing.strategies import points
from mfcp_compiler.testing.subject import Point, Subject

EXAMPLES = 100
_SHRINKS = 300
_EXPECTED = {
    True: "The game is monotone, so expect one equilibrium from each start. If the best reply is "
    "not unique, as with costs that are linear in the controls, several flows may share its U.",
    False: "The game is not monotone, so it may have several equilibria, and U may jump. "
    "`mfcp equilibrium` looks for them.",
}


@dataclass(frozen=True)
class Report:
    properties: tuple[Finding, ...]
    assumptions: tuple[Finding, ...]
    """These never fail a check."""
    examples: int
    uncertified: tuple[str, ...]
    """The controls whose sup comes from a search that could miss it."""
    monotone: bool | None = None
    """For a game: whether Lasry and Lions's conditions hold, so that it has one equilibrium."""

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.properties)

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}

    def __str__(self) -> str:
        failures = sum(not finding.passed for finding in self.properties)
        lines = [f"Properties, each tried at up to {self.examples} points"]
        lines += [_line(finding, "ok", "FAILED") for finding in self.properties]
        title = "of the convergence results" if self.monotone is None else "of Lasry and Lions"
        lines += ["", f"Assumptions {title}, judged on samples"]
        lines += [_line(finding, "yes", "no") for finding in self.assumptions]
        if self.monotone is not None:
            lines += ["", textwrap.fill(_EXPECTED[self.monotone], 100)]
        if self.uncertified:
            lines += [
                "",
                f"The sup over {', '.join(self.uncertified)} is searched for, not certified.",
            ]
        count = len(self.properties)
        verdict = (
            f"{failures} of {count} properties failed."
            if failures
            else f"All {count} properties hold."
        )
        return "\n".join([*lines, "", verdict])


def check(
    problem: Problem | Model | str | Path,
    *,
    model: Model | None = None,
    examples: int = EXAMPLES,
    seed: int = 0,
    game: bool = False,
) -> Report:
    """Property-test a problem's Hamiltonian, or a model's. See `Subject` for the arguments.

    With `game`, the assumptions are those under which there is one equilibrium.
    """
    subject = Subject(problem, model)
    if game:
        subject.model.require_game()
    claims = [claim for claim in PROPERTIES if claim.applies(subject)]
    with _no_traces():
        failures = _failures(claims, subject, examples, seed)
    findings = [Finding(x.name, x not in failures, failures.get(x, "")) for x in claims]
    sups = subject.model.sups if isinstance(subject.model, CompiledModel) else ()
    uncertified = [name for sup in sups if not sup.certified for name in sup.controls]
    rule = subject.model.resource_rule if isinstance(subject.model, CompiledModel) else None
    if rule and not rule.convex:
        uncertified += [
            name for sup in sups if sup.block.gain.has(Multiplier) for name in sup.controls
        ]
    assumed = (game_assumptions if game else assumptions)(subject, seed)
    monotone = all(x.passed for x in assumed) if game else None
    return Report(tuple(findings), assumed, examples, tuple(dict.fromkeys(uncertified)), monotone)


def assert_holds(subject: Subject, *claims: Test, examples: int = EXAMPLES, seed: int = 0) -> None:
    """Raise AssertionError, with a shrunk counterexample, for each claim that fails.

    A claim is a function of a subject and a point that asserts. With none, all of `PROPERTIES`.
    """
    if failures := _failures(claims or PROPERTIES, subject, examples, seed):
        lines = (f"{getattr(claim, '__name__', claim)}\n  {x}" for claim, x in failures.items())
        raise AssertionError("\n".join(lines))


def _failures(
    claims: Sequence[Test], subject: Subject, examples: int, seed: int
) -> dict[Test, str]:
    """One pass tries every claim, since drawing points costs more than testing them."""
    if examples < 1 or seed < 0:
        raise ProblemError("a check needs at least one example, and a seed that is not negative.")
    search, failures = partial(_search, points(subject), examples, seed), dict[Test, str]()

    def try_all(point: Point) -> bool:
        for claim in claims:
            if claim not in failures and (failure := _failure(claim, subject, point)):
                failures[claim] = failure
        return False

    search(try_all)
    return {claim: _shrunk(claim, subject, search) or first for claim, first in failures.items()}


def _shrunk(claim: Test, subject: Subject, search: Callable[..., Point | None]) -> str:
    """The simplest failure that a bounded number of further tries finds."""
    failures: dict[tuple, str] = {}
    tries = 0

    def key(point: Point) -> tuple:
        return point.t, point.m.tobytes(), point.p.tobytes(), point.seed

    def fails(point: Point) -> bool:
        nonlocal tries
        tries += bool(failures)
        if tries <= _SHRINKS and (failure := _failure(claim, subject, point)):
            failures[key(point)] = failure
        return key(point) in failures

    point = search(fails)
    return failures[key(point)] if point else ""


def _failure(claim: Test, subject: Subject, point: Point) -> str:
    try:
        claim(subject, point)
    except AssertionError as error:
        return f"At {point}: {error}."
    return ""


def _search(
    strategy: SearchStrategy[Point], examples: int, seed: int, wanted: Callable[[Point], bool]
) -> Point | None:
    phases = [hypothesis.Phase.generate, hypothesis.Phase.shrink]
    settings = hypothesis.settings(
        max_examples=examples, phases=phases, database=None, deadline=None
    )
    try:
        return hypothesis.find(strategy, wanted, settings=settings, random=random.Random(seed))
    except NoSuchExample:
        return None


@contextmanager
def _no_traces() -> Iterator[None]:
    """Keep Hypothesis from leaving its caches in the user's folder."""
    with tempfile.TemporaryDirectory() as scratch:
        set_hypothesis_home_dir(scratch)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)


def _line(finding: Finding, yes: str, no: str) -> str:
    detail = textwrap.wrap(finding.detail, 90, break_on_hyphens=False)
    return f"\n{'':10}".join([f"  {yes if finding.passed else no:8}{finding.name}", *detail])

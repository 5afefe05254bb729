"""The search for the equilibria from one start, each of which is then settled and proved."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import jax
import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.backflow import require_no_backflow
from mfcp_compiler.games.collocation import Path, System
from mfcp_compiler.games.empty_states import refuse_infinite
from mfcp_compiler.games.exploitability import Outcome, Strategy, outcome_of
from mfcp_compiler.games.homotopy import (
    PATIENT,
    ROUGH,
    between,
    corrected,
    refined,
    sharpened,
    solved,
    traced,
)
from mfcp_compiler.games.mixing import Mixture, mixture_of
from mfcp_compiler.model import Model
from mfcp_compiler.model.columns import Columns, Tabular, flow_columns, value_columns
from mfcp_compiler.model.monotonicity import monotonicity
from mfcp_compiler.planning import mesh
from mfcp_compiler.planning.result import Guess
from mfcp_compiler.planning.watch import STOPS, Watch

PROVED = 1e-6
"""The share of the cost that an equilibrium's exploitability may be."""
MOST_MIXED = 500
"""Controls, in a game whose replies jump."""
_CELLS = 16
_ROUNDS = 14
_DISTINCT = 5e-3
_SPLIT = 1e-3
"""The least share of a state's agents that counts as taking another control."""
_MOST_PAIRED = 6
_LARGE = 1e5
"""Operations in one best reply."""


@dataclass(frozen=True, eq=False, repr=False)
class Equilibrium(Tabular):
    times: np.ndarray  # (k + 1,)
    laws: np.ndarray  # (k + 1, d)
    values_along: np.ndarray  # (k + 1, d): U at each time
    controls: np.ndarray  # (k, *u.shape), in the middle of each cell, averaged over the agents
    terms: dict[str, float]
    """What the whole population pays, with any who arrive later."""
    exploitability: float
    """What an agent gains by its best reply to this flow, on average over the agents."""
    error: float
    """An estimate, for `cost` and for each of the `values`."""
    of_newcomers: float = 0.0
    mixing: float = 0.0
    """The share of the time in which the agents of some state split between controls."""
    model: Model | None = field(default=None, repr=False, kw_only=True)

    @property
    def values(self) -> np.ndarray:
        return self.values_along[0]

    @property
    def final(self) -> np.ndarray:
        return self.laws[-1]

    @property
    def cost(self) -> float:
        return float(self.laws[0] @ self.values)

    @property
    def social_cost(self) -> float:
        """What is set against the planner's V. It is `cost`, unless agents arrive later."""
        return self.cost + self.of_newcomers

    @property
    def size(self) -> float:
        """|cost|, unless its parts all but cancel."""
        parts = sum(map(abs, self.terms.values())) + np.abs(self.values).max() * self.laws[0].sum()
        return max(abs(self.cost), 1e-3 * parts)

    @property
    def proved(self) -> bool:
        return bool(self.exploitability <= PROVED * self.size)

    feasible = proved

    @property
    def reason(self) -> str:
        return f"a best reply to its flow gains {self.exploitability:.1e}"

    def __repr__(self) -> str:
        return f"<Equilibrium: cost {self.cost:.8g}, exploitability {self.exploitability:.1e}>"

    def controls_at(self, times: np.ndarray) -> np.ndarray:
        return self.controls.take(self.times.searchsorted(times, "right") - 1, axis=0, mode="clip")

    def at(self, times: np.ndarray) -> Equilibrium:
        """The same, listed at other times."""
        if len(times) < 3:
            return self
        laws, values = (
            scipy.interpolate.PchipInterpolator(self.times, x)(times)
            for x in (self.laws, self.values_along)
        )
        controls = mesh.sloped(self.times, self.controls, mesh.middles(times))
        return replace(self, times=times, laws=laws, values_along=values, controls=controls)

    def _columns(self, model: Model) -> Columns:
        flow = flow_columns(model, self.times, self.laws, self.controls, None)
        return flow | value_columns(model, self.values_along)


def equilibria(
    model: Model,
    t: float,
    m: np.ndarray,
    tolerance: float,
    *,
    guess: Guess | None = None,
    anchors: int | None = None,
    watch: Watch | None = None,
) -> list[Equilibrium]:
    """Those that are proved, the cheapest first, or else the nearest miss.

    The search begins from the controls of `guess`, and from so many `anchors`: by default, as many
    as suit the size of the game. With none, one is tried only if the guess leads nowhere.
    """
    search = _Search(model, t, m, tolerance)
    with (
        threadpool_limits(1, "blas"),
        np.errstate(all="ignore"),
        watch.kept() if watch else nullcontext(),
    ):
        try:
            search.run(guess, _anchors(model) if anchors is None else anchors)
        except STOPS as stop:
            if watch is None:
                raise
            watch.why(stop)
        found = search.outcome()
    for x in found:
        require_no_backflow(model, mesh.middles(x.times), mesh.middles(x.laws), x.controls)
    return sorted(found, key=lambda x: x.social_cost)


def _anchors(model: Model) -> int:
    """A large game that is monotone has one equilibrium, and is spared a search for more."""
    if model.work < _LARGE:
        return 7 if model.entries < 300 else 4
    return 1 if monotonicity(model, 16).holds else 3


@dataclass
class _Search:
    model: Model
    t: float
    law: np.ndarray
    tolerance: float
    found: list[Equilibrium] = field(default_factory=list)
    rough: list[tuple[System, Path]] = field(default_factory=list)
    """The distinct solutions at θ = 1."""
    unsettled: tuple[System, Path, float] | None = None
    """What a search that is stopped was at work on, and its error."""

    def run(self, guess: Guess | None, anchors: int) -> None:
        if self.model.end - self.t <= 1e-12 * self.model.end:
            return
        system = self.system
        if guess is not None:
            self._note(system, self._from_guess(system, guess))
        self._from_anchors(system, anchors or not self._has_one)
        whole = Mixture.of_all(self.model)
        is_other = system.mixture is None or system.mixture.switches.any()
        if is_other and 0 < len(whole.slots) <= MOST_MIXED and not self._has_one:
            # A reply that is all but bang-bang is better taken as an unknown.
            self._from_anchors(replace(system, mixture=whole), anchors or 1)

    @property
    def _has_one(self) -> bool:
        return any(x.proved for x in self.found)

    @cached_property
    def system(self) -> System:
        """Its unit of price is read off best replies to crowds that ignore the future."""
        model, d = self.model, self.model.size
        system = System(model, self.t, self.law, 1.0, None, np.zeros(d))
        others = model.state_space.draw(np.random.default_rng(0), 2, "uniform")
        myopic = system.anchored_strategy(mesh.graded(model, self.t, _CELLS))
        replies = [outcome_of(model, m, myopic, 0).values for m in (self.law, *others)]
        values = np.nan_to_num(replies, posinf=0, neginf=0)
        values = np.pad(values, [(0, 0), (0, 0), (0, int(model.is_open))])
        price = max(np.ptp(values, axis=2).max(axis=1).mean(), 1e-3 * np.abs(values).max()) or 1.0
        mixture = mixture_of(model, price)
        if mixture and (count := len(mixture.switches)) > MOST_MIXED:
            raise ProblemError(
                f"a game whose best replies jump has at most {MOST_MIXED} controls, not {count}. "
                "Give moving a cost that is strictly convex, such as a small square."
            )
        return replace(system, price=float(price), mixture=mixture)

    def outcome(self) -> list[Equilibrium]:
        found = [*self.found, *([self._proof(*self.unsettled)] if self.unsettled else [])]
        misses = [x for x in found if np.isfinite(x.exploitability)] or [self._myopic()]
        return [x for x in found if x.proved] or [min(misses, key=lambda x: x.exploitability)]

    def _myopic(self) -> Equilibrium:
        """The flow of agents who ignore the future, which is right only if none is left."""
        system = System(self.model, self.t, self.law, 1.0, None, 0 * self.law)
        nodes = mesh.graded(self.model, self.t, _CELLS)
        if len(nodes) < 2:
            nodes = np.array([self.t, self.t])
        outcome = outcome_of(self.model, self.law, system.anchored_strategy(nodes), 0)
        if not np.isfinite(outcome.values).all():
            refuse_infinite(self.model, self.t, self.law)
        error = np.inf if outcome.exploitability else 0.0
        return self._equilibrium(system, system.anchored(nodes), outcome, error)

    def _from_anchors(self, system: System, count: int) -> None:
        """A trace from an anchor ends at an equilibrium of index 1, as stable ones are.

        Others often lie midway between two. The indices add up to 1, so an even count has missed
        one: traced back from a second equilibrium, a homotopy turns round to one of index -1.
        """
        systems = [replace(system, anchor=x) for x in self._anchors(system.price, count)]
        for own in systems:
            self._note(own, self._from_anchor(own))
        known = [x for x in self.rough if x[0].mixture is system.mixture][:_MOST_PAIRED]
        for (_, one), (_, other) in combinations(known, 2):
            self._note(system, solved(system, between(one, other)))
        for origin, path in known * (len(self.rough) % 2 == 0) * bool(systems):
            own = next((x for x in systems if x is not origin), systems[0])
            self._note(own, traced(own, path, 1.0, -0.02))

    def _anchors(self, price: float, count: int) -> Iterator[np.ndarray]:
        """No prices, and then prices that draw agents to one state each."""
        d, rng = self.model.size, np.random.default_rng(0)
        drawn = np.vstack([np.eye(d), -np.eye(d)])[rng.permutation(d + d * (d > 2))[: count - 1]]
        yield from [np.zeros(d)][:count]
        yield from -price * (drawn + 0.1 * rng.normal(size=drawn.shape))[: max(count - 1, 0)]

    def _from_anchor(self, system: System) -> Path | None:
        """Newton's method from the best reply to the anchored crowd, and else the homotopy."""
        nodes = mesh.graded(self.model, self.t, _CELLS)
        for _ in range(_ROUNDS):
            first = self._played(system, system.anchored(nodes), system.anchored_strategy(nodes))
            if not np.isfinite(first.y).all():
                return None
            if found := solved(system, replace(first, theta=1.0)):
                return found
            if found := solved(system, first):
                return traced(system, found, 1.0, 0.3)
            if len(nodes) == len(nodes := refined(system, first, ROUGH).nodes):
                break
        return None

    def _played(self, system: System, path: Path, strategy: Strategy) -> Path:
        outcome = outcome_of(self.model, self.law, strategy, 0)
        return replace(path, y=np.hstack([outcome.laws, outcome.values / system.price]))

    def _from_guess(self, system: System, guess: Guess) -> Path | None:
        times = guess.times[(guess.times > self.t) & (guess.times < self.model.end)]
        nodes = np.union1d(mesh.graded(self.model, self.t, _CELLS), times[:: 1 + len(times) // 48])
        nodes = nodes[np.append(np.diff(nodes) > 1e-9 * system.span, True)]
        controls, whole = guess.controls_at(mesh.middles(nodes)), Mixture.of_all(self.model)
        path = Path(nodes, nodes, system.unknowns(controls), 1.0)
        path = self._played(system, path, Strategy.held(whole, nodes, whole.unknowns(controls)))
        return solved(system, path)

    def _note(self, system: System, path: Path | None) -> None:
        """Settle a rough solution, unless it is known."""
        known = (x for own, x in self.rough if own.mixture is system.mixture)
        if path is None or any(_are_alike((path.nodes, path.y), (x.nodes, x.y)) for x in known):
            return
        self.rough.append((system, path))
        self.unsettled = system, path, np.inf
        found = self._settled(system, path)
        self.unsettled = None

        def flow(x: Equilibrium) -> tuple[np.ndarray, np.ndarray]:
            return x.times, np.hstack([x.laws, x.values_along / system.price])

        if not any(x.proved and _are_alike(flow(found), flow(x)) for x in self.found):
            self.found.append(found)

    def _settled(self, system: System, path: Path) -> Equilibrium:
        """Ever finer meshes and lower barriers, until U stays put and the proof holds."""
        d, allowed, change = self.model.size, ROUGH, np.inf
        for _ in range(_ROUNDS):
            allowed /= 8
            finer: Path | None = system.with_ramps(refined(system, path, allowed, sharp=True))
            finer = finer and corrected(system, finer, allowed, PATIENT)[0]
            if finer and system.mixture:
                finer = sharpened(system, system.with_ramps(finer), allowed)
            if finer is None:
                break
            change = system.price * np.abs(finer.y[0, d:] - path.y[0, d:]).max()
            path, aim = finer, self.tolerance * system.price * np.abs(finer.y[0, d:]).max()
            self.unsettled = system, path, change
            if change <= aim:
                found = self._proof(system, path, change / 4)
                if found.error <= aim / 4 and found.exploitability <= PROVED * found.size / 3:
                    return found
        return self._proof(system, path, change)

    def _proof(self, system: System, path: Path, error: float) -> Equilibrium:
        strategy = system.strategy(path, system.residual(path).slopes)
        outcome = outcome_of(self.model, self.law, strategy)
        missed = np.abs(outcome.values[0] - system.price * path.y[0, self.model.size :]).max()
        return self._equilibrium(system, path, outcome, error + missed)

    def _equilibrium(
        self, system: System, path: Path, outcome: Outcome, error: float
    ) -> Equilibrium:
        model, skip = self.model, (len(outcome.times) - 1) // len(path.v)
        times, laws, values = (x[::skip] for x in (outcome.times, outcome.laws, outcome.values))
        mixing = 0.0
        if system.mixture:
            taken = system.box.controls(path.v)
            controls = np.asarray(_means(system.mixture, taken))
            clear = np.abs(taken[:, None] - system.box.bounds).min(axis=1) / system.box.width
            splits = (clear[:, system.mixture.switches] > _SPLIT).any(axis=1)
            mixing = float(np.diff(times) @ splits / system.span)
        else:
            middles = (
                x[skip // 2 :: skip][: len(path.v)]
                for x in (outcome.times, outcome.laws, outcome.values)
            )
            controls = system.replies(*middles)
        terms = dict(zip(model.term_names, outcome.terms.tolist(), strict=True))
        later = outcome.terms.sum() - outcome.exploitability - laws[0] @ values[0]
        figures = outcome.exploitability, float(error), float(later) * model.is_open, mixing
        return Equilibrium(times, laws, values, controls, terms, *figures, model=model)


def _are_alike(one: tuple[np.ndarray, np.ndarray], two: tuple[np.ndarray, np.ndarray]) -> bool:
    """On average over the nodes: the laws in total variation, and U in each state."""
    (times, y), (other_times, other) = one, two
    on_times = np.column_stack([np.interp(times, other_times, x) for x in other.T])
    laws, values = np.split(np.abs(y - on_times), 2, axis=1)
    heads = y[:, : laws.shape[1]].sum(axis=1).max() or 1
    return bool(np.mean(laws.sum(axis=1) / heads + values.max(axis=1)) < 2 * _DISTINCT)


_means = jax.jit(jax.vmap(Mixture.mean, (None, 0)))

"""How far a value function is from the truth, and whether that is near enough."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.model import Model

NOISE = 1e-6
"""The share of the cost below which a saving cannot be told from the flows' own error."""
_ADVICE = (
    "Train further with --resume, or until it is accepted with --accept. If the worst point is of "
    "no interest, leave it out with `domain`. For one start, `{}` needs no network."
)


_BASES = {
    "lattice": "Measured against the exact lattice at {} sampled counts; no proof for others.",
    "simulation": "The lattice is too large, so this is measured against the simulated cost of the "
    "feedback from {} sampled counts. The regret is against the mean field's feedback. It is no "
    "proof: the lower bound holds only if no lower residual lies off the paths.",
}


class _Words(NamedTuple):
    value: str
    regret: str
    saving: str
    saving_in_full: str
    solved: str
    command: str


_WORDS = {
    "control": _Words(
        "V", "regret", "the saving", "the saving over doing nothing", "re-optimised", "plan"
    ),
    "agents": _Words("V^N", "regret", "", "", "", "agents"),
    "game": _Words(
        "U",
        "exploitability",
        "an idle crowd's",
        "that of a crowd that does nothing",
        "solved",
        "equilibrium",
    ),
}


@dataclass(frozen=True)
class Verdict:
    """Relative errors. A figure that could not be measured is None, and is never accepted."""

    value_error: float | None
    worst_error: float | None
    regret: float | None
    regret_share: float | None
    """The regret as a share of what the optimum saves over doing nothing."""
    accepted: bool
    accept: float
    points: int
    planned: int
    """The points at which a better flow was sought."""
    source: str
    """Where the true values came from: "table", "samples", "lattice" or "simulation"."""

    initial_error: float | None = None
    """At t = 0 and `initial`. None for a table with no such row."""
    worst_point: dict[str, Any] | None = None
    """Its time `t`, its law `m`, and `where`, which says both in words."""
    scale: float | None = None
    """The median of |V|. Errors are relative to |V|, or to this where it is more."""
    violation: float | None = None
    """Of the constraints, from the starts at which they can be kept. None if there are none."""
    left_out: int = 0
    """Starts from which the feedback breaks a constraint, and no flow is known to keep it."""
    kind: str = "control"
    exploitability: float | None = None
    """In a game, what an agent gains by its best reply. It stands in for the regret."""
    several: int = 0
    """Starts from which a game has several equilibria. U is judged against the nearest."""

    agents: int | None = None
    at_initial: dict[str, Any] | None = None
    """For N agents: V^N with its bounds, beside the mean field's value and feedback."""

    def judged(self) -> Verdict:
        return replace(self, accepted=not self.failures)

    @property
    def failures(self) -> list[str]:
        """Each condition of acceptance that does not hold."""
        most, words = self.accept, _WORDS[self.kind]
        conditions = {
            "the value error": (self.value_error, most),
            "the error at `initial`": (self.initial_error or 0.0, most),
            f"the {words.regret}": (self.regret, most),
            "the worst error": (self.worst_error, 10 * most),
            f"the {words.regret}'s share of {words.saving}": (self.regret_share or 0.0, 10 * most),
            "a constraint's violation": (self.violation or 0.0, most / 10),
        }
        return [
            f"{name} is not finite" if figure is None else f"{name} is over {limit:g}"
            for name, (figure, limit) in conditions.items()
            if figure is None or figure > limit
        ]

    def __str__(self) -> str:
        share, first, worst = self.regret_share, self.initial_error, self.worst_point
        words = _WORDS[self.kind]
        saving = "" if share is None else f"  ({100 * share:.2g}% of {words.saving_in_full})"
        outcome = f"Accepted at {self.accept:g}."
        if not self.accepted:
            outcome = f"Not accepted: {'; '.join(self.failures)}.\n{_ADVICE.format(words.command)}"
        basis = (
            f"Measured against a table of {self.points} true values; no proof for other points."
            if self.source == "table"
            else f"Measured on samples, and no proof: {self.points} fresh starts, "
            f"{self.planned} of them {words.solved} without the network."
        )
        lines = [
            f"value error  {_figure(self.value_error)}",
            *([] if first is None else [f"at initial   {_figure(first)}"]),
            f"worst error  {_figure(self.worst_error)}"
            + (f"  at {worst['where']}" if worst else ""),
            f"{words.regret:12} {_figure(self.regret)}{saving}",
            *([] if self.violation is None else [f"violation    {_figure(self.violation)}"]),
        ]
        if self.scale:
            lines.append(
                f"These are relative to |{words.value}|, or to {self.scale:.3g} where that is more."
            )
        if self.at_initial:
            lines, basis = (
                [*lines, *_of_agents(self.at_initial)],
                _BASES[self.source].format(self.points),
            )
        if self.several:
            basis += f" From {self.several} there are several equilibria, and the nearest counts."
        if self.left_out:
            basis += f" From {self.left_out} more, no flow is known to keep the constraints."
        return "\n".join([*lines, outcome, basis])


def _of_agents(figures: dict[str, Any]) -> list[str]:
    x = {key: np.nan if value is None else value for key, value in figures.items()}
    optimum = (
        f"The exact optimum is {x['exact']:.7g}."
        if figures["exact"] is not None
        else f"By the least residuals met, the optimum is at least {x['lower_bound']:.6g}."
    )
    return [
        f"The error is {100 * x['gap_share']:.3g}% of the gap to the mean field, whose V is "
        f"{x['mean_field']:.6g} at `initial`.",
        f"From there the feedback pays {x['upper_bound']:.6g} ± {x['standard_error']:.1g}, on "
        f"{x['paths']} paths. {optimum}",
        f"It gains {x['gain']:.3g} ± {x['gain_error']:.1g} over the mean field's feedback, on "
        "paired paths.",
    ]


@dataclass(frozen=True)
class Evidence:
    """What is known at each point, (n,)."""

    model: Model
    t: np.ndarray
    m: np.ndarray  # (n, d)
    claimed: np.ndarray
    """The network's value."""
    paid: np.ndarray
    """The cost of following its feedback."""
    best: np.ndarray
    """The true value, or else the lowest cost found."""
    idle: np.ndarray
    """The cost of doing nothing, wherever `weight` is not 0."""
    weight: np.ndarray
    """How many points this one stands for; 0 where `best` is only `paid` again."""
    sampled: int
    """The first so many were drawn. The rest were sought, and count only for the worst error."""

    def verdict(self, accept: float, source: str, violation: float | None = None) -> Verdict:
        """Where only some points were planned from, the larger of two estimates of the error."""
        drawn = np.arange(len(self.t)) < self.sampled
        known = drawn & (self.weight > 0)
        typical = self._typical(known)
        scale = error_scales(self.best, typical, self.sampled)

        def mean(x: np.ndarray) -> float:
            return float(np.average(x[known], weights=self.weight[known]))

        with np.errstate(all="ignore"):
            error = self._errors(mean, scale)
            value_error = np.sqrt(np.maximum(np.mean(error[drawn] ** 2), mean(error**2)))
            lost = self.paid - self.best
            regret = mean(lost / scale) if np.isfinite(self.paid).all() else np.nan
            saving = mean(self.idle - self.best)
        first, worst = at_initial(self.model, self.t, self.m), np.abs(error).argmax()
        return Verdict(
            value_error=finite(value_error),
            worst_error=finite(np.abs(error).max()),
            regret=finite(regret),
            regret_share=finite(mean(lost) / saving) if saving > NOISE * mean(scale) else None,
            accepted=False,
            accept=float(accept),
            points=len(error),
            planned=int(np.count_nonzero(self.weight)) if source == "samples" else 0,
            source=source,
            initial_error=finite(abs(error[first][0])) if first.any() else None,
            worst_point=point_of(self.model, self.t[worst], self.m[worst]),
            scale=finite(max(typical, scale.min())),
            violation=violation,
        ).judged()

    def _errors(self, mean: Callable[[np.ndarray], float], scale: np.ndarray) -> np.ndarray:
        """A claim below what was paid may be right, with the feedback to blame.

        Where V is not known, such a gap is shared between them as it is where V is known.
        """
        error, gap = (self.claimed - self.best) / scale, (self.claimed - self.paid) / scale
        blame = np.fmin(1, np.sqrt(np.divide(mean(error**2), mean(gap**2))))
        return np.where((self.weight > 0) | (gap > 0), error, blame * gap)

    def _typical(self, known: np.ndarray) -> float:
        """The median of |V|. Where V is not known, what was paid overstates it as elsewhere."""
        best, paid = np.median(np.abs([self.best[known], self.paid[known]]), axis=1)
        usual = np.median(np.abs(self.paid[: self.sampled]))
        return best if known.sum() == self.sampled or not paid > 0 else best / paid * usual


def at_initial(model: Model, t: np.ndarray, m: np.ndarray) -> np.ndarray:
    return (t == 0) & np.isclose(m, model.initial[None], 1e-6, 0).all(axis=1)


def point_of(model: Model, t: float, m: np.ndarray) -> dict[str, Any]:
    return {"t": float(t), "m": m.tolist(), "where": model.describe(t, m)}


def finite(x: float) -> float | None:
    return float(x) if np.isfinite(x) else None


def _figure(x: float | None) -> str:
    return "not finite" if x is None else f"{x:.1e}"

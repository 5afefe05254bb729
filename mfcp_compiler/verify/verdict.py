"""How far a value function is from the truth, and whether that is near enough."""

from dataclasses import dataclass

import numpy as np

from mfcp_compiler.dgm.scales import error_scales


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
    """Where the true values came from: "table" or "samples"."""

    def __str__(self) -> str:
        share = self.regret_share
        saving = "" if share is None else f"  ({100 * share:.2g}% of the saving over doing nothing)"
        outcome = "Accepted: both are" if self.accepted else "Not accepted: both must be"
        basis = (
            f"Measured against a table of {self.points} true values; no proof for other points."
            if self.source == "table"
            else f"Measured on samples, and no proof: {self.points} fresh starts, "
            f"{self.planned} of them re-optimised without the network."
        )
        return (
            f"value error  {_figure(self.value_error)}  (worst {_figure(self.worst_error)})\n"
            f"regret       {_figure(self.regret)}{saving}\n"
            f"{outcome} at most {self.accept:g}.\n{basis}"
        )


@dataclass(frozen=True)
class Evidence:
    """What is known at each point, (n,)."""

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

    def verdict(self, accept: float, source: str) -> Verdict:
        """Where only some points were planned from, the larger of two estimates of the error."""
        known = self.weight > 0
        scale = error_scales(self.best, self._typical(known))

        def mean(x: np.ndarray) -> float:
            return float(np.average(x[known], weights=self.weight[known]))

        with np.errstate(all="ignore"):
            error = self._errors(known, scale)
            value_error = np.sqrt(np.maximum(np.mean(error**2), mean(error**2)))
            regret = (
                mean((self.paid - self.best) / scale) if np.isfinite(self.paid).all() else np.nan
            )
            saving = mean((self.idle - self.best) / scale)
        return Verdict(
            value_error=_measured(value_error),
            worst_error=_measured(np.abs(error).max()),
            regret=_measured(regret),
            regret_share=_measured(regret / saving) if saving > 1e-6 else None,
            accepted=bool(value_error <= accept and regret <= accept),
            accept=float(accept),
            points=len(error),
            planned=int(known.sum()) if source == "samples" else 0,
            source=source,
        )

    def _errors(self, known: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """A claim below what was paid may be right, with the feedback to blame.

        Where V is not known, such a gap is shared between them as it is where V is known.
        """
        error, gap = (self.claimed - self.best) / scale, (self.claimed - self.paid) / scale
        blame = np.fmin(1, np.sqrt((self.weight @ error**2) / (self.weight @ gap**2)))
        return np.where(known | (gap > 0), error, blame * gap)

    def _typical(self, known: np.ndarray) -> float:
        """The median of |V|. Where V is not known, what was paid overstates it as elsewhere."""
        best, paid = np.median(np.abs([self.best[known], self.paid[known]]), axis=1)
        return best if known.all() or not paid > 0 else best / paid * np.median(np.abs(self.paid))


def _measured(x: float) -> float | None:
    return float(x) if np.isfinite(x) else None


def _figure(x: float | None) -> str:
    return "not finite" if x is None else f"{x:.1e}"

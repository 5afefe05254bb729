"""Exact paths of the counts, by thinning between a lower and an upper bound on the intensities.

Over a short step, jumps that fall under the lower bound happen wherever the counts stand, so they
are drawn at once as Poisson numbers. Only a candidate between the bounds needs the policy. The
bounds are O(N^-1/2) apart, so a path takes O(sqrt N) steps. For few agents the lower bound is zero,
which is Lewis and Shedler's thinning.

A policy is a black box: the bounds come from probes, and every evaluation checks them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfcp_compiler.agents.counts import edge_moves, place, require_rates
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model


class Sample(NamedTuple):
    """What the policy does at some points. The arrays share their leading axes."""

    flux: np.ndarray  # (..., E) intensities
    terms: np.ndarray  # (..., C) of the running cost
    inadmissible: np.ndarray  # (...) whether the control left its bounds


Evaluate = Callable[[np.ndarray, np.ndarray], Sample]
"""From times (P, R) and counts (P, R, d)."""


class BoundExceeded(ProblemError):
    """An intensity left its bounds, so these paths do not have the right law."""


@dataclass(frozen=True)
class _Bounds:
    span: np.ndarray  # (R,), how long they hold
    sure: np.ndarray  # (R, E), below each edge's intensity
    band: np.ndarray  # (R,), above the total of what is left


class Replicas:
    """Independent replicas, each with its own clock, that pass through the times `stops`."""

    def __init__(
        self,
        model: Model,
        evaluate: Evaluate,
        starts: np.ndarray,
        stops: np.ndarray,
        rng: np.random.Generator,
        caution: int,
    ) -> None:
        self.model, self.evaluate, self.stops, self.rng = model, evaluate, stops, rng
        self.margin = caution / 4
        self.longest = (stops[-1] - stops[0]) / (128 * caution)
        replicas, edges = len(starts), len(model.graph.source)
        self.counts = starts.copy()
        self.t = np.full(replicas, stops[0])
        self.passed = np.ones(replicas, dtype=int)
        self.laws = np.repeat(starts[:, None] / starts[0].sum(), len(stops), axis=1)
        first = self._visit(np.array([self.t, self.t]), np.array([starts, starts]))
        self.costs = np.zeros_like(first.terms[0])
        self.pace = first.flux[0].sum(axis=1)
        self.leap = np.ones(replicas)
        """The number of jumps that the next step aims at."""
        # Probing every edge costs more than it saves unless sqrt N is well above their number.
        leaps = starts[0].sum() >= 20 * (edges + 1) ** 2
        self.probes = edge_moves(model, np.arange(edges if leaps else 0))

    @property
    def finished(self) -> bool:
        return bool((self.passed == len(self.stops)).all())

    def step(self) -> None:
        """Go to the next candidate, or as far as the bounds hold."""
        stop = self.stops[np.minimum(self.passed, len(self.stops) - 1)]
        bounds = self._bounds(stop)
        wait = self.rng.exponential(size=len(stop)) / bounds.band
        span = np.minimum(wait, bounds.span)
        end = np.where(span < stop - self.t, np.minimum(self.t + span, stop), stop)
        # The cost at one uniformly random time in the step is an unbiased quadrature.
        share = self.rng.random(len(stop))
        middle = self.t + share * span
        halfway = self.counts + self._sure_jumps(bounds, share * span)
        self.counts = halfway + self._sure_jumps(bounds, (1 - share) * span)
        times, counts = _before(stop, [middle, end]), np.array([halfway, self.counts])
        flux, terms, _ = self._visit(times, counts)
        self._require_within(bounds, times, counts, flux)
        weight = span * self.model.fading(middle - self.stops[0])
        self.costs += weight[:, None] * terms[0]
        self._thin(bounds, flux[1], wait < bounds.span)
        self._adapt(bounds, flux[1])
        self.t = end
        self._record(np.flatnonzero((end == stop) & (self.passed < len(self.stops))))

    def _bounds(self, stop: np.ndarray) -> _Bounds:
        span = np.minimum(stop - self.t, self.leap / np.maximum(self.pace, 1 / self.longest))
        span = np.minimum(span, self.longest)
        flux = self._probe(stop, span)
        low, high = flux.min(axis=0), flux.max(axis=0)
        slack = self.margin * (high - low + high / self.leap[:, None])
        sure = np.maximum(low - slack, 0) if len(self.probes) else np.zeros_like(low)
        band = (high + slack - sure).sum(axis=1) + self.margin / self.longest
        return _Bounds(np.minimum(span, self.leap / (sure.sum(axis=1) + 1e-300)), sure, band)

    def _probe(self, stop: np.ndarray, span: np.ndarray) -> np.ndarray:
        """Intensities (P, R, E) at both ends of the step, here and as far as each edge can lead."""
        reach = (self.leap + 7 * np.sqrt(self.leap) + 7).astype(np.int64)  # a Poisson tail of 1e-12
        leaving = self.counts[:, self.model.graph.source[: len(self.probes)]]
        moved = np.minimum(leaving.T, reach)[:, :, None] * self.probes[:, None, :]
        corners = [self.counts, *(self.counts + moved)]
        times = [self.t] * len(corners) + [self.t + span] * len(corners)
        flux = self.evaluate(_before(stop, times), np.array(2 * corners)).flux
        # A corner may lie where no agent can go, and rates mean nothing.
        return np.where(np.isfinite(flux) & (flux > 0), flux, 0)

    def _sure_jumps(self, bounds: _Bounds, span: np.ndarray) -> np.ndarray | int:
        if not len(self.probes):
            return 0
        return self.rng.poisson(bounds.sure * span[:, None]) @ self.probes

    def _visit(self, times: np.ndarray, counts: np.ndarray) -> Sample:
        """Evaluate points that lie on the paths, where all must be valid."""
        sample = self.evaluate(times, counts)
        if sample.inadmissible.any():
            where = self._first(sample.inadmissible, times, counts)
            raise ProblemError(f"the policy leaves the bounds of the controls at {where}.")
        require_rates(
            self.model, times.ravel(), np.concatenate(counts), np.concatenate(sample.flux)
        )
        if not np.isfinite(sample.terms).all():
            where = self._first(~np.isfinite(sample.terms).all(axis=2), times, counts)
            raise ProblemError(f"the cost is not finite at {where}, which these agents reached.")
        return sample

    def _require_within(
        self, bounds: _Bounds, times: np.ndarray, counts: np.ndarray, flux: np.ndarray
    ) -> None:
        excess = flux - bounds.sure
        left = (excess.sum(axis=2) > bounds.band) | (excess < 0).any(axis=2)
        if left.any():
            where = self._first(left, times, counts)
            raise BoundExceeded(f"the rates near {where} change too abruptly to be simulated.")

    def _first(self, faulty: np.ndarray, times: np.ndarray, counts: np.ndarray) -> str:
        return place(self.model, times[faulty][0], counts[faulty][0])

    def _thin(self, bounds: _Bounds, flux: np.ndarray, candidate: np.ndarray) -> None:
        mark = self.rng.random(len(flux)) * bounds.band
        edge = (np.cumsum(flux - bounds.sure, axis=1) <= mark[:, None]).sum(axis=1)
        rows = np.flatnonzero(candidate & (edge < flux.shape[1]))
        self.counts[rows] += edge_moves(self.model, edge[rows])

    def _adapt(self, bounds: _Bounds, flux: np.ndarray) -> None:
        """Aim at about one candidate in each step."""
        self.pace = flux.sum(axis=1)
        if len(self.probes):
            candidates = bounds.band * self.leap / np.maximum(self.pace, 1 / self.longest)
            growth = np.clip(candidates**-0.25, 0.5, 1.25)
            self.leap = np.clip(self.leap * growth, 1, 1 + self.pace * self.longest)

    def _record(self, rows: np.ndarray) -> None:
        self.laws[rows, self.passed[rows]] = self.counts[rows] / self.counts[0].sum()
        self.passed[rows] += 1


def _before(stop: np.ndarray, times: list[np.ndarray]) -> np.ndarray:
    """Data may jump at a stop, and a step sees those from before it."""
    return np.minimum(times, np.nextafter(stop, -np.inf))

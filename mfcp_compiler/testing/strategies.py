"""Hypothesis strategies for the points at which H is tested. They shrink to round numbers."""

from dataclasses import replace
from functools import partial

import numpy as np
from hypothesis import strategies as st

from mfcp_compiler.testing.subject import Point, Subject

_HUGE = 1e6
_DRAWN = 12
"""Hypothesis draws this many entries of a vector. Beyond that, they recur in a drawn order."""


def times(subject: Subject) -> st.SearchStrategy[float]:
    """The horizon, with its ends and the times at which data jump."""
    horizon = float(subject.model.end)
    inside = st.integers(0, 1000).map(lambda k: horizon * (k / 1000))
    return st.sampled_from([0.0, horizon, *subject.model.jumps]) | inside


def laws(subject: Subject) -> st.SearchStrategy[np.ndarray]:
    """The laws that flows may start from: the interior, faces, vertices and `initial`."""
    starts, d = subject.starts, subject.model.size
    anchor = starts.draw(np.random.default_rng(0), 1, "uniform")[0]

    def law(weights: np.ndarray, factor: float = 1.0) -> np.ndarray:
        weights = weights + (starts.component_masses(weights[None])[0] == 0)[starts.component]
        m = starts.project(weights[None])[0] * np.where(starts.is_open, factor, 1)[starts.component]
        for share in (0, 0.25, 0.5, 0.75, 0.9):
            if starts.in_domain((inside := m + share * (anchor - m))[None])[0]:
                return inside
        return anchor

    interior = _vectors(d, st.integers(1, 100))
    face = _vectors(d, st.just(0) | st.integers(1, 100))
    vertex = st.integers(0, d - 1).map(lambda k: (np.arange(d) == k).astype(float))
    weights = st.one_of(interior, face, vertex, st.just(subject.model.initial))
    if subject.model.is_open:
        return st.builds(law, weights, st.sampled_from([1.0, 10.0, 0.1, 1000.0, 0.001]))
    return weights.map(law)


def gradients(subject: Subject) -> st.SearchStrategy[np.ndarray]:
    """Values of p, ties included, over the decades in which the problem's prices lie."""
    low, high = _decades(subject)
    decades = st.sampled_from([*range(low, high + 2), low - 1, low - 2])
    digits = _vectors(
        subject.model.size, st.integers(-10, 10) | st.integers(-999, 999).map(lambda k: k / 200)
    )
    return st.builds(lambda p, decade: p * 10.0**decade, digits, decades)


def points(subject: Subject) -> st.SearchStrategy[Point]:
    drawn = st.builds(Point, times(subject), laws(subject), gradients(subject), st.integers(0, 999))
    is_bounded = np.isfinite(subject.upper - subject.lower).all()
    return drawn if is_bounded else drawn.map(partial(_moderate, subject))


def _moderate(subject: Subject, point: Point) -> Point:
    """Scale p down while it asks for a huge control, as exp(p) does: floats would overflow."""

    def largest(p: np.ndarray) -> float:
        u = subject.sup(replace(point, p=p)).control
        return abs(u[np.isfinite(u)]).max(initial=1.0)

    limit = _HUGE * largest(np.zeros_like(point.p))
    for _ in range(10):
        if largest(point.p) <= limit:
            break
        point = replace(point, p=point.p / 10)
    return point


def _vectors(d: int, entries: st.SearchStrategy) -> st.SearchStrategy[np.ndarray]:
    drawn = st.tuples(*[entries] * min(d, _DRAWN)).map(lambda x: np.array(x, dtype=float))
    if d <= _DRAWN:
        return drawn
    return st.builds(lambda x, k: np.random.default_rng(k).choice(x, d), drawn, st.integers(0, 99))


def _decades(subject: Subject) -> tuple[int, int]:
    """A price lies between the cost of one jump and the cost of the whole horizon."""
    model, rng = subject.model, np.random.default_rng(0)
    m, controls = subject.starts.draw(rng, 1, "uniform")[0], subject.random_controls(rng, 8)
    with np.errstate(all="ignore"):
        sizes = subject.gains(Point(0.0, m, np.zeros(model.size)), controls)[1]
        cost = np.median(sizes.max(axis=1))
        outflow = np.median(abs(subject.rates(0.0, m, controls)).sum(axis=1)) / model.size
        whole = cost * model.end + abs(float(subject.terminal(m)[0]))
        logs = np.log10([cost / outflow, whole]) - 0.5
    decades = np.round(logs[np.isfinite(logs)]).astype(int).tolist() or [0]
    return min(decades), min(max(decades), min(decades) + 3)

"""Whether the assumptions of the convergence results hold, as far as samples can show."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.model.monotonicity import monotonicity
from mfcp_compiler.testing.finding import Finding, brief
from mfcp_compiler.testing.subject import Subject

_SAMPLES = 8
_CURVED = 24
"""The Hessian is taken in at most this many controls."""


def assumptions(subject: Subject, seed: int) -> tuple[Finding, ...]:
    model, rng = subject.model, np.random.default_rng(seed)

    def per_head(t: Array, m: Array, u: Array) -> Array:
        m = model.lifted(m)
        running = sum(model.running_costs(t, m, u).values(), jnp.zeros_like(m))
        return jnp.stack([running, model.terminal_costs(m)])

    costs = subject.batched(per_head)
    with np.errstate(all="ignore"):
        return (
            _finding(
                "the running cost is uniformly convex in the controls",
                _flatness(subject, costs, rng),
                "The best control may jump or not be unique, so V may have kinks, and "
                "convergence is not assured: rely on the measured verdict.",
            ),
            _finding(
                "the terminal cost is convex in m",
                _concavity(subject, rng),
                "Several flows may be optimal from one start. V has a kink there, and is a "
                "viscosity solution but not a classical one.",
            ),
            _finding(
                "the costs are Lipschitz in m and in the controls",
                _steepness(subject, costs, rng),
                "∇V may be unbounded nearby, and the N-agent optimum may tend to V more slowly "
                "than 1/√N.",
            ),
            _finding(
                "the controls are bounded",
                _unboundedness(subject),
                "H is not Lipschitz in p, so a small loss bounds less."
                + " For large p the sup may be infinite." * model.may_be_infinite,
            ),
        )


def game_assumptions(subject: Subject, seed: int) -> tuple[Finding, ...]:
    names = (
        "the rates do not depend on m",
        "the price of a control does not depend on m",
        "the running cost is monotone in m",
        "the terminal cost is monotone in m",
    )
    failings = (*["It differs"] * 2, *["Agents gain where the crowd grows, as"] * 2)
    return tuple(
        Finding(
            name,
            not x,
            f"{failing} between m = {brief(x.one)} and {brief(x.other)}, at t = {x.t:g}."
            if x
            else "",
        )
        for name, failing, x in zip(
            names, failings, monotonicity(subject.model, seed=seed), strict=True
        )
    )


def _finding(name: str, evidence: str, consequence: str) -> Finding:
    return Finding(name, not evidence, evidence and f"{evidence}. {consequence}")


def _flatness(subject: Subject, costs: Callable, rng: np.random.Generator) -> str:
    free = np.flatnonzero(subject.lower < subject.upper)
    laws = [
        m for kind in ("uniform", "face") for m in subject.starts.draw(rng, _SAMPLES // 2, kind)
    ]
    for t, m in zip(np.linspace(0, subject.model.end, _SAMPLES), laws, strict=True):
        cost = partial(_running_cost, costs, t, m)
        centre = subject.controls_at(rng.uniform(0.1, 0.9, len(subject.lower)))
        low, high = (subject.controls_at(np.full_like(centre, share)) for share in (0, 1))
        for k in rng.choice(free, min(len(free), 4), replace=False):
            if _is_flat_along(cost, centre, k, subject):
                return f"It is not along {subject.model.control_labels[k]}, at t = {t:g}"
        steps = 1e-2 * np.minimum(centre - low, high - centre)
        if t == 0 and len(free) > 1 and _is_flat_across(cost, centre, free[:_CURVED], steps):
            return "It is flat, or bends down, along a mix of controls"
    return ""


def _running_cost(costs: Callable, t: float, m: np.ndarray, controls: np.ndarray) -> np.ndarray:
    return costs(t, m, controls)[:, 0].sum(axis=1)


def _is_flat_along(cost: Callable, centre: np.ndarray, k: int, subject: Subject) -> bool:
    """Zoom in on the least second difference along one control, to see if it tends to zero."""
    low, high = (subject.controls_at(np.full_like(centre, share))[k] for share in (0, 1))
    line, curvatures = np.tile(centre, (17, 1)), []
    is_open = np.isinf([subject.lower[k], subject.upper[k]])
    for _ in range(7 if is_open.any() else 4):
        line[:, k] = np.linspace(low, high, len(line))
        values = cost(line)
        bends = (np.diff(values, 2) - 1e-14 * abs(values[1:-1])) / (high - low) ** 2
        curvatures.append(np.where(np.isfinite(bends), bends, np.inf))
        low, high = line[curvatures[-1].argmin() + np.array([0, 2]), k]
    whole, least = curvatures[0], [x.min() for x in curvatures]
    outermost = whole[[0, -1]][is_open]
    fades = (outermost < 0.7 * whole[len(whole) // 2]).any()
    return bool(min(least) <= 0 or least[-1] < 0.7 * least[-2] or fades)


def _is_flat_across(
    cost: Callable, centre: np.ndarray, controls: np.ndarray, steps: np.ndarray
) -> bool:
    """Whether the Hessian, scaled to a unit diagonal, is nearly singular or indefinite."""
    moves = steps * (np.arange(len(centre)) == controls[:, None])
    slopes = [
        [cost(centre + x + moves) - cost(centre + x - moves) for x in (move, -move)]
        for move in moves
    ]
    hessian = np.array([ahead - behind for ahead, behind in slopes])
    scale = np.sqrt(abs(hessian.diagonal()))
    hessian = hessian / np.outer(scale, scale)
    return not np.isfinite(hessian).all() or np.linalg.eigvalsh(hessian)[0] < 1e-4


def _concavity(subject: Subject, rng: np.random.Generator) -> str:
    ends = np.vstack([subject.starts.draw(rng, 4 * _SAMPLES, kind) for kind in ("uniform", "face")])
    for first, second in pairwise(ends):
        left, right, middle = (
            subject.terminal(m)[0] for m in (first, second, (first + second) / 2)
        )
        if 2 * middle - left - right > 1e-9 * (abs(left) + abs(right)):
            return f"It is above its chord midway from {brief(first)} to {brief(second)}"
    return ""


def _steepness(subject: Subject, costs: Callable, rng: np.random.Generator) -> str:
    """Zoom in on the steepest part of a segment. A slope that keeps growing has no bound."""
    laws = [subject.starts.draw(rng, _SAMPLES, kind) for kind in ("uniform", "face", "vertex")]
    for inner, *outer in zip(*laws, strict=True):
        t, shares = rng.uniform(0, subject.model.end), rng.random((2, len(subject.lower)))
        control, corner = subject.controls_at(np.array([shares[0], np.round(shares[1])]))
        for m in outer:
            if (
                near := _unbounded_at(partial(costs, t, controls=control[None]), inner, m)
            ) is not None:
                return f"Their slope has no bound near m = {brief(near)}"
        if (
            near := _unbounded_at(partial(costs, t, inner), control[None], corner[None])
        ) is not None:
            return f"Their slope has no bound near the control {brief(near)}"
    return ""


def _unbounded_at(function: Callable, start: np.ndarray, end: np.ndarray) -> np.ndarray | None:
    """The place on a segment, if any, where the slope keeps growing as the step shrinks."""
    ends, slopes = [(start, function(start)), (end, function(end))], []
    for halvings in range(28):
        middle = (ends[0][0] + ends[1][0]) / 2
        value = function(middle)
        changes = [
            np.nan_to_num(abs(other - value).max(), nan=np.inf, posinf=np.inf) for _, other in ends
        ]
        ends[int(np.argmin(changes))] = (middle, value)
        slopes.append(max(changes) * 2**halvings)
    is_bounded = (
        np.isfinite(slopes[-1]) and slopes[-1] <= 1.5 * slopes[12] + 1e-5 * abs(value).max()
    )
    return None if is_bounded else middle.round(6)


def _unboundedness(subject: Subject) -> str:
    infinite = np.isinf(subject.upper - subject.lower)
    return f"{subject.model.control_labels[infinite.argmax()]} is not" if infinite.any() else ""

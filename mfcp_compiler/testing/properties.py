"""What must be true of every Hamiltonian. A property raises AssertionError where it is not."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from mfcp_compiler.model.signs import bad_rate, is_negative
from mfcp_compiler.testing.finding import brief
from mfcp_compiler.testing.subject import RELATIVE_ERROR, Point, Response, Subject

Test = Callable[[Subject, Point], None]

_TRIAL_ENTRIES = 2**19
"""Rival controls at one point hold about this many numbers in all."""


@dataclass(frozen=True)
class Property:
    name: str
    test: Test
    applies: Callable[[Subject], bool] = lambda subject: True

    def __call__(self, subject: Subject, point: Point) -> None:
        if self.applies(subject):
            with np.errstate(all="ignore"):
                self.test(subject, point)

    def __str__(self) -> str:
        return self.name


def _dominates(subject: Subject, point: Point) -> None:
    sup = subject.sup(point)
    rivals = _feasible(subject, point, sup.control, _rivals(subject, point, sup.control))
    gains, sizes = subject.gains(point, rivals)
    allowed = subject.tolerance(point, sup.control) + RELATIVE_ERROR * sizes
    excess = np.where(np.isfinite(sup.parts), gains - sup.parts - allowed, 0)
    if (excess > 0).any():
        k, part = np.unravel_index(np.nanargmax(excess), excess.shape)
        raise AssertionError(
            f"{_part(subject, part)} = {sup.parts[part] + 0:.10g}, but the control "
            f"{_changes(subject, sup.control, rivals[k])} gains {gains[k, part]:.10g}"
        )


def _within_bounds(subject: Subject, point: Point) -> None:
    u = subject.sup(point).control
    if not (inside := (subject.lower <= u) & (u <= subject.upper)).all():
        k = inside.argmin()
        bounds = f"[{subject.lower[k]:g}, {subject.upper[k]:g}]"
        if not (np.isinf(u[k]) and subject.model.may_be_infinite):
            raise AssertionError(
                f"{subject.model.control_labels[k]} = {u[k]:.10g} is outside {bounds}"
            )


def _within_resources(subject: Subject, point: Point) -> None:
    """Where no rival keeps them either, they cannot be kept."""
    u, constraints = subject.sup(point).control, subject.model.constraints
    over = subject.overuse(point, u[None])[0]
    if (over > 1e-8).any():
        rivals = _rivals(subject, point, u)
        rivals = np.vstack([rivals, *(subject.controls_at(np.full_like(u, x)) for x in (0, 1))])
        if (subject.overuse(point, rivals).max(axis=1) <= 0).any():
            name = constraints.labels[constraints.rows("resource")[over.argmax()]]
            raise AssertionError(f"the maximiser {brief(u)} breaks '{name}' by {over.max():.3g}")


def _attained(subject: Subject, point: Point) -> None:
    sup = subject.sup(point)
    if np.isinf(sup.control).any():
        return _grows(subject, point, sup)
    # A formula such as a log(a) has a value on a bound only as a limit.
    middle = subject.controls_at(np.full_like(sup.control, 0.5))
    inside = sup.control + 1e-14 * (middle - sup.control)
    at, near = subject.gains(point, np.array([sup.control, inside]))[0]
    gains = np.asarray(np.where(np.isnan(at), near, at))
    allowed = subject.tolerance(point, sup.control)
    agrees = abs(gains - sup.parts) <= allowed
    if (wrong := np.isfinite(sup.parts) & ~agrees).any():
        part = wrong.argmax()
        raise AssertionError(
            f"{_part(subject, part)} = {sup.parts[part]:.10g}, but the maximiser "
            f"{brief(sup.control)} gains {gains[part]:.10g}"
        )
    total = subject.total(point, gains)
    if np.isfinite(sup.hamiltonian) and abs(sup.hamiltonian - total) > subject.total(
        point, allowed
    ):
        raise AssertionError(f"H = {sup.hamiltonian:.10g}, but the maximiser gains {total:.10g}")


def _grows(subject: Subject, point: Point, sup: Response) -> None:
    """Where the sup is said to be infinite, the gain must rise on the way to the bound."""
    bound = np.where(sup.control > 0, subject.upper, subject.lower)
    if np.isinf(bound[np.isinf(sup.control)]).all():
        far = [np.nan_to_num(sup.control, posinf=x, neginf=-x) for x in (1e12, 1e15)]
        (near, further), sizes = subject.gains(point, np.array(far))
        if (np.isposinf(sup.parts) & (further < near - 1e-14 * sizes[1])).any():
            raise AssertionError("H is infinite, but the gain falls as the control grows")


def _convex(subject: Subject, point: Point) -> None:
    rng = np.random.default_rng(point.seed)
    step = _direction(rng, point) * 10 ** rng.uniform(-2, 0)
    near = [replace(point, p=point.p + k * step) for k in (-1, 0, 1)]
    left, middle, right = sups = [subject.sup(x) for x in near]
    allowed = sum(subject.tolerance(x, sup.control) for x, sup in zip(near, sups, strict=True))
    chord = (left.parts + right.parts) / 2
    if (above := middle.parts > chord + allowed).any():
        part = above.argmax()
        raise AssertionError(
            f"{_part(subject, part)} = {middle.parts[part]:.10g} is above {chord[part]:.10g}, "
            f"its mean at p ± {brief(step)}"
        )


def _slope_is_drift(subject: Subject, point: Point) -> None:
    """By automatic differentiation, and by differences: H lies above its tangent, at a kink too."""
    sup = subject.sup(point)
    if not np.isfinite(sup.hamiltonian) or np.isinf(sup.control).any():
        return
    flux = abs(subject.rates(point.t, point.m, sup.control[None])).max(initial=0)
    if abs(sup.slope + sup.drift).max() > RELATIVE_ERROR * flux:
        raise AssertionError(f"∂H/∂p = {brief(sup.slope)}, but the drift is {brief(sup.drift)}")
    direction = 1e-2 * _direction(np.random.default_rng(point.seed), point)
    allowed = subject.total(point, subject.tolerance(point, sup.control))
    for step in (direction, -direction):
        near = replace(point, p=point.p + step)
        moved, tangent = subject.sup(near), sup.hamiltonian - sup.drift @ step
        slack = allowed + subject.total(near, subject.tolerance(near, moved.control))
        if moved.hamiltonian < tangent - slack:
            raise AssertionError(
                f"H = {moved.hamiltonian:.10g} at p + {brief(step)}, "
                f"below the {tangent:.10g} that the drift predicts"
            )


def _rates_not_negative(subject: Subject, point: Point) -> None:
    shares = np.random.default_rng(point.seed).random((3, len(subject.lower)))
    corners = [np.zeros_like(shares[0]), np.ones_like(shares[0]), *np.round(shares)]
    controls = np.vstack(
        [subject.sup(point).control, subject.controls_at(np.vstack([*corners, shares]))]
    )
    rates = subject.rates(point.t, point.m, controls)
    largest = np.nan_to_num(abs(rates), posinf=0.0).max(initial=0)
    for k, edge in np.argwhere(is_negative(subject.model, rates, largest, 1e-12)):
        place = f"the control {brief(controls[k])}"
        raise AssertionError(bad_rate(subject.model, edge, rates[k, edge], place))


def _agrees_with_numeric(subject: Subject, point: Point) -> None:
    """An uncertified solver may fall short of the closed form, but may never beat it."""
    assert subject.numeric is not None
    closed, numeric = subject.sup(point), subject.numeric.sup(point)
    allowed = subject.tolerance(point, closed.control) + subject.tolerance(point, numeric.control)
    wrong = numeric.parts > closed.parts + allowed
    if subject.numeric.is_certified:
        wrong |= numeric.parts < closed.parts - allowed
    if wrong.any():
        part = wrong.argmax()
        raise AssertionError(
            f"{_part(subject, part)} = {closed.parts[part]:.10g} in closed form, "
            f"but {numeric.parts[part]:.10g} by the numeric solver"
        )


def _terminal_matches(subject: Subject, point: Point) -> None:
    assert subject.formulas is not None
    m = subject.model.lifted(point.m)
    terms, found = m * subject.formulas.terminal_costs(m), float(subject.terminal(point.m)[0])
    if abs(found - terms.sum()) > RELATIVE_ERROR * abs(terms).sum():
        raise AssertionError(f"G = {found:.10g}, but the formula gives {terms.sum():.10g}")


def _finite(subject: Subject, point: Point) -> None:
    """A sup that is truly infinite is the problem's doing, and is reported as an assumption."""
    sup, (terminal, gradient) = subject.sup(point), subject.terminal(point.m)
    used: dict[str, ArrayLike] = {"G": terminal, "∇G": gradient}
    if not (subject.model.may_be_infinite and np.isinf(sup.control).any()):
        used |= {"H": sup.hamiltonian, "∂H/∂p": sup.slope, "the drift": sup.drift}
    for name, values in used.items():
        if not np.isfinite(values).all():
            raise AssertionError(f"{name} is {brief(np.asarray(values))}")


PROPERTIES = (
    Property("H is at least what any admissible control gains", _dominates),
    Property("the maximiser is within its bounds", _within_bounds),
    Property("the maximiser attains H", _attained),
    Property("H is convex in p", _convex),
    Property("∂H/∂p = −drift", _slope_is_drift),
    Property("rates are not negative", _rates_not_negative),
    Property(
        "closed form and numeric solver agree",
        _agrees_with_numeric,
        lambda subject: subject.numeric is not None,
    ),
    Property(
        "the terminal cost is the formula's",
        _terminal_matches,
        lambda subject: subject.formulas is not None,
    ),
    Property("values and derivatives are finite, on faces and vertices too", _finite),
    Property(
        "the maximiser keeps the shared resources",
        _within_resources,
        lambda subject: "resource" in subject.model.constraints.kinds,
    ),
)


def _rivals(subject: Subject, point: Point, best: np.ndarray) -> np.ndarray:
    """Controls to beat the maximiser: anywhere in the box, near it, and along its axes."""
    rng, n = np.random.default_rng(point.seed), len(best)
    count = int(np.clip(_TRIAL_ENTRIES // max(n, subject.model.size), 8, 1024))
    shares = (
        rng.permuted(np.tile(np.arange(count)[:, None], n), axis=0) + rng.random((count, n))
    ) / count
    anywhere = subject.controls_at(np.clip(1.04 * shares - 0.02, 0, 1))
    best = np.clip(np.where(np.isfinite(best), best, anywhere[0]), subject.lower, subject.upper)
    kind = np.arange(count)[:, None] % 8
    reach = np.where(kind % 2, 1.0, 10 ** rng.uniform(-5, 0, (count, 1)))
    moves = (kind < 2) | (np.arange(n) == rng.integers(max(n, 1), size=(count, 1)))
    moved = np.where(reach < 1, best + reach * (anywhere - best), anywhere)
    return np.where(moves, moved, best)


def _feasible(subject: Subject, point: Point, best: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Each is drawn towards a feasible control until it keeps the shared resources.

    Towards one with room to spare, it reaches other parts of the boundary than the maximiser's.
    """
    constraints = subject.model.constraints
    if not len(rows := constraints.rows("resource")) or not np.isfinite(best).all():
        return rivals
    equal = constraints.equal[rows]
    if equal.any():
        rivals = _onto_equalities(subject, point, rivals, rows[equal])

    def over(controls: np.ndarray) -> np.ndarray:
        return (subject.overuse(point, controls) - 1e-12 * equal[None]).max(axis=1)

    known = np.vstack([best, *(subject.controls_at(np.full_like(best, x)) for x in (0, 1)), rivals])
    anchor = known[np.nan_to_num(over(known), nan=np.inf).argmin()]
    low, high = np.zeros((len(rivals), 1)), np.full((len(rivals), 1), 2.0)
    for _ in range(16):
        share = np.minimum((low + high) / 2, 1)
        kept = over(anchor[None] + share * (rivals - anchor[None]))[:, None] <= 0
        low, high = np.where(kept, share, low), np.where(kept, high, share)
    moved = anchor[None] + low * (rivals - anchor[None])
    return np.vstack([best, moved[over(moved) <= 0]])


def _onto_equalities(
    subject: Subject, point: Point, rivals: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """By Newton steps, with slopes from differences around the first rival."""
    assert subject.formulas is not None
    formulas, m = subject.formulas, subject.model.lifted(point.m)

    def missed(controls: np.ndarray) -> np.ndarray:
        return np.subtract(*formulas.sides(point.t, m, controls))[:, rows]

    slopes = (missed(rivals[:1] + 1e-4 * np.eye(rivals.shape[1])) - missed(rivals[:1])) / 1e-4
    inverse = np.linalg.pinv(np.nan_to_num(slopes))
    for _ in range(30):
        rivals = np.clip(rivals - missed(rivals) @ inverse, subject.lower, subject.upper)
    return rivals


def _direction(rng: np.random.Generator, point: Point) -> np.ndarray:
    return np.round(rng.normal(size=len(point.p)), 1) * (abs(point.p).max() or 1.0)


def _part(subject: Subject, part: np.integer) -> str:
    return "H" if subject.model.shares_controls else f"H^{subject.model.states[part]}"


def _changes(subject: Subject, best: np.ndarray, rival: np.ndarray) -> str:
    changed = np.flatnonzero(rival != best)
    if len(changed) != 1:
        return brief(rival)
    (k,) = changed
    return f"{subject.model.control_labels[k]} = {rival[k]:.10g}, in place of {best[k]:.10g},"

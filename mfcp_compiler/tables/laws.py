"""Times and laws, checked once for every command and method that takes them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mfcp_compiler.errors import EntryError, ProblemError, nearest
from mfcp_compiler.tables.labels import Axis
from mfcp_compiler.tables.numerals import Notation
from mfcp_compiler.tables.sheet import is_frame

_NOISE = 1e-12
_SINGLE_PRECISION = 1e-6
MOST_ROUNDING = 0.0201


def checked_points(
    t: Any, m: Any, states: Sequence[str], horizon: float, in_heads: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """One point, () and (d,), or a batch, (n,) and (n, d). One t or one m serves a whole batch."""
    t, m = _floats(t, "t"), checked_laws(m, states, in_heads)
    if t.ndim > 1 or (t.ndim and m.ndim > 1 and len(t) != len(m)):
        raise ProblemError(
            f"t must be a number or one per law, but has shape {t.shape}, m {m.shape}."
        )
    slack = _NOISE * horizon if horizon < np.inf else 0
    if not (inside := (t >= -slack) & (t <= horizon + slack) & np.isfinite(t)).all():
        k = int(inside.argmin())
        cause = f"t = {t.flat[k]:.12g} is outside [0, T] = [0, {horizon:.12g}]."
        raise EntryError(cause, k, called="point" * (t.ndim > 0))
    batch = t.shape or m.shape[:-1]
    return np.full(batch, t.clip(0, horizon)), np.full((*batch, len(states)), m)


def checked_laws(m: Any, states: Sequence[str], in_heads: bool = False) -> np.ndarray:
    """(d,) or (n, d), from numbers, a mapping, pandas or LAW text. Rounding is normalised.

    An open population is counted `in_heads`, which may have any sum.
    """
    if isinstance(m, str):
        return parse_law(m, states, in_heads)
    if is_frame(m):
        m = _by_label(m, states)
    m = _floats(_by_state(m, states) if isinstance(m, Mapping) else m, "a law")
    if m.ndim not in (1, 2) or m.shape[-1] != len(states):
        given = f"{len(m)}" if m.ndim == 1 else f"the shape {m.shape}"
        raise ProblemError(f"a law needs a mass for each of the {len(states)} states, not {given}.")
    laws = np.atleast_2d(m)
    if not (valid := np.isfinite(laws) & (laws >= -_NOISE)).all():
        k, state = np.unravel_index(valid.argmin(), valid.shape)
        cause = f"m[{states[state]}] = {laws[k, state]:g}, but a mass is finite and not negative."
        raise EntryError(cause, int(k), called="point" * (m.ndim > 1))
    laws = np.maximum(laws, 0.0)
    if in_heads:
        return laws.reshape(m.shape)
    total = laws.sum(axis=1)
    error = abs(total - 1)
    doubtful = np.flatnonzero(error > _SINGLE_PRECISION)
    if len(wrong := doubtful[error[doubtful] >= _rounding(laws[doubtful]) - _NOISE]):
        cause = f"the masses sum to {total[wrong[0]]:.9g}, not 1, which is more than rounding."
        raise EntryError(cause, int(wrong[0]), called="point" * (m.ndim > 1))
    return (laws / np.where(error > _NOISE, total, 1.0)[:, None]).reshape(m.shape)


def parse_law(text: str, states: Sequence[str], in_heads: bool = False) -> np.ndarray:
    """`0.4,0.4,0.2`, or `S=0.4,I=0.6` with the other states empty."""
    text = unicodedata.normalize("NFC", text).strip()
    text = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    separator = ";" if ";" in text else r",(?![^\[]*\])" if re.search("[,=]", text) else r"\s+"
    parts = [part.rpartition("=") for part in re.split(separator, text.strip(",; "))]
    try:
        masses = _masses([mass for _, _, mass in parts])
        names = [name.strip() for name, equals, _ in parts if equals]
        if names and len(set(names)) != len(parts):
            raise ProblemError("name every mass once, or none. Write decimals with a point.")
        law = dict(zip(names, masses, strict=True)) if names else masses
        return checked_laws(law, states, in_heads)
    except ProblemError as error:
        raise ProblemError(f"in the law '{text[:80]}', {error}") from None


def _masses(texts: list[str]) -> list[float]:
    fractions = [text.partition("/") for text in texts]
    value = Notation.of(texts).value
    if any(slash and not value(below) for _, slash, below in fractions):
        raise ProblemError("there is a division by zero.")
    return [value(above) / (value(below) if slash else 1) for above, slash, below in fractions]


def _by_state(masses: Mapping[Any, Any], states: Sequence[str]) -> list[Any]:
    axis, law = Axis("the states", names=tuple(states)), dict[int, Any]()
    for name, mass in masses.items():
        if (k := axis.find(_state_in(name, axis))) is None:
            raise ProblemError(f"unknown state '{name}'. {nearest(str(name), states)}")
        if k in law:
            raise ProblemError(f"the state '{name}' is given twice.")
        law[k] = mass
    return [law.get(k, 0.0) for k in range(len(states))]


def _by_label(m: Any, states: Sequence[str]) -> Any:
    """A Series by its index, and a DataFrame by its columns, of which it may have more."""
    named = tuple(states) if tuple(states) != tuple(map(str, range(len(states)))) else ()
    axis, every = Axis("the states", names=named), Axis("", names=tuple(states))
    labels = [_state_in(x, every) for x in m.axes[-1]]
    kept = [k for k, label in enumerate(labels) if every.find(label) is not None]
    if len(kept) == len(states):
        m, labels = m.take(kept, axis=m.ndim - 1), [labels[k] for k in kept]
    places = axis.order(labels)
    return m if places is None else m.take(np.argsort(places), axis=m.ndim - 1)


def _state_in(label: Any, states: Axis) -> str:
    """S[65+] may be written S["65+"], or m[S[65+]]."""
    bare = re.sub(r"""["']|(?<=[\[,])\s+|\s+(?=[\],])""", "", text := str(label).strip())
    return next((x for x in (text, bare) if states.find(x) is not None), text)


def _floats(values: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except TypeError, ValueError, OverflowError:
        raise ProblemError(f"{what} must be made of numbers, not {values!r:.60}.") from None


def _rounding(laws: np.ndarray) -> np.ndarray:
    """The most that a sum can be off if its masses were rounded to the digits they show, (n,).

    That is 2 or more decimals, or 3 or more significant digits: 0.3, 0.3, 0.3 is a mistake.
    """
    decade = 10 ** np.ceil(np.log10(np.where(laws > 0, laws, 1.0)))
    units = [np.full_like(laws, 10.0**-k) for k in range(2, 9)]
    units += [decade * 10.0**-k for k in range(3, 7)]
    bound = np.zeros(len(laws))
    for unit in units:
        is_round = (abs(laws / unit - np.rint(laws / unit)) < 1e-6).all(axis=1)
        bound = np.maximum(bound, is_round * (unit * (laws > 0)).sum(axis=1) / 2)
    return np.minimum(bound, MOST_ROUNDING)

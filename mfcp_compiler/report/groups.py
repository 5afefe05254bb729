"""A flow's masses and controls, family by family, as they are to be drawn."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from mfcp_compiler.model import Model

MOST_LINES = 8
MOST_EDGES = 48
"""Of one family of controls, in a heat map."""
NO_MASS = 1e-6
_NOISE = 1e-12
_MOST_PROBED = 2**24


@dataclass(frozen=True, eq=False)
class Group:
    """Some states, or some controls."""

    name: str
    labels: Sequence[str]
    """Of those that are drawn."""
    values: np.ndarray  # (times, len(labels)); NaN for a control that nobody follows
    overall: np.ndarray | None
    """Of a family, the total mass or the mean control per head. Without it, each is a line."""
    bounds: tuple[float, float] = (0.0, 1.0)
    omitted: int = 0

    @property
    def members(self) -> list[str]:
        inner = (re.fullmatch(rf"{re.escape(self.name)}\[(.*)\]", x) for x in self.labels)
        return [x[1] if x else label for x, label in zip(inner, self.labels, strict=True)]


def state_families(states: Sequence[str]) -> dict[str, list[int]]:
    """Known by labels such as S[0]. A plain state is one, and so are many plain states."""
    families: dict[str, list[int]] = defaultdict(list)
    for k, state in enumerate(states):
        found = re.fullmatch(r"(\w+)\[.+\]", state)
        families[found[1] if found else state].append(k)
    alone = {name: x[0] for name, x in families.items() if len(x) == 1}
    if len(families) > MOST_LINES and len(alone) > 1:
        families = {name: x for name, x in families.items() if name not in alone}
        families["other states" if families else "all states"] = list(alone.values())
    return families


def state_groups(states: Sequence[str], laws: np.ndarray) -> list[Group]:
    masses, families = _flushed(laws, 1.0), state_families(states)
    return [
        Group(name, [states[k] for k in x], masses[:, x], masses[:, x].sum(1) if x[1:] else None)
        for name, x in families.items()
    ]


def control_groups(
    model: Model, laws: np.ndarray, control: Callable[[int], Array | np.ndarray]
) -> list[Group]:
    """`control` gives u at each of the laws. Not all of it is kept, since it may be huge."""
    if not model.control_labels:
        return []
    listed, acts = jax.jit(model.listed_controls), acts_in(model)
    lower, upper = (np.asarray(listed(x)) for x in (model.lower, model.upper))
    parts = list(_parts(model, lower, upper))

    def at(k: int) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(listed(control(k))), acts @ laws[k]

    busy = np.zeros(len(lower))
    for u, mass in map(at, range(0, len(laws), 1 + len(laws) // 24)):
        busy += np.abs(u) * mass
    shown = [_busiest(x, busy[x]) if on_edges else x for _, x, on_edges in parts]
    drawn, means = [], []
    for u, mass in map(at, range(len(laws))):
        drawn.append([np.where(mass[x] < NO_MASS, np.nan, u[x]) for x in shown])
        means.append([_mean(u[x], mass[x]) for _, x, _ in parts])
    groups = []
    for n, ((name, whole, on_edges), x) in enumerate(zip(parts, shown, strict=True)):
        values = np.array([row[n] for row in drawn])
        size = np.abs(np.nan_to_num([*values.flat, upper[x].max()], posinf=0)).max()
        is_family = name and len(x) > (4 if on_edges else 1)
        overall = _flushed(np.array(means)[:, n], size) if is_family else None
        labels, bounds = [model.control_labels[k] for k in x], (lower[x].min(), upper[x].max())
        values = _flushed(values, size)
        groups.append(Group(name, labels, values, overall, bounds, len(whole) - len(x)))
    return groups


def _parts(
    model: Model, lower: np.ndarray, upper: np.ndarray
) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each family's name, its places among the labels, and whether it lies on the edges.

    Plain controls with the same bounds go together, under no name.
    """
    start, plain = 0, defaultdict(list)
    for name, part in model.name_controls(jnp.asarray(model.lower)).items():
        on_edges = model.is_on_edges(part)
        count = len(model.graph.source) if on_edges else part.size
        if count == 1:
            plain[lower[start], upper[start]].append(start)
        elif count:
            yield name, start + np.arange(count), on_edges
        start += count
    for places in plain.values():
        yield "controls" * (len(places) > MOST_LINES), np.array(places), False


@lru_cache(maxsize=1)
def acts_in(model: Model) -> scipy.sparse.csr_array:
    """1 where a control, (k,), changes a rate or a cost of a state, (d,). If unknown, of all."""
    graph, size, count = model.graph, model.lower.size, len(model.control_labels)
    if model.is_on_edges(model.lower) and count == len(graph.source):
        entries = np.ones(count), (np.arange(count), graph.source)
        return scipy.sparse.csr_array(entries, (count, model.size))
    acts = np.zeros((count, model.size), bool)
    places = np.asarray(model.listed_controls(np.arange(float(size)).reshape(model.lower.shape)))
    if size * model.entries <= _MOST_PROBED and np.isin(places, np.arange(size)).all():
        one, other = (np.ravel(model.control_set.sample(x)) for x in (0.37, 0.61))
        tried = np.where(np.append(places, -1)[:, None] == np.arange(size)[None], other, one)
        m = jnp.asarray(np.random.default_rng(0).dirichlet(np.full(model.size, 9.0)))

        def per_head(u: Array) -> list[Array]:
            t, u = 0.37 * model.end + 0 * u[0], u.reshape(model.lower.shape)
            rates, costs = model.terms_per_head(t, m, u, graph.prices(m))
            return [graph.outgoing(rates), *costs]

        read = np.array(jax.jit(jax.vmap(per_head))(tried))
        acts = ~np.isclose(read[:, :-1], read[:, -1:], rtol=1e-12, atol=0).all(axis=0)
    return scipy.sparse.csr_array(acts | ~acts.any(axis=1, keepdims=True), dtype=float)


def _busiest(places: np.ndarray, busy: np.ndarray) -> np.ndarray:
    return np.sort(places[np.argsort(-busy, kind="stable")[:MOST_EDGES]])


def _mean(u: np.ndarray, mass: np.ndarray) -> float:
    return u @ mass / mass.sum() if mass.max() >= NO_MASS else np.nan


def _flushed(values: np.ndarray, size: float) -> np.ndarray:
    return np.where(np.abs(values) < _NOISE * size, 0.0, values)

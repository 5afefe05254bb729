"""Meshes in time for a control that is constant on each cell. Each jump of the data is a node."""

import numpy as np

from mfcp_compiler.model import Model


def graded(model: Model, t: float, cells: int) -> np.ndarray:
    """Short cells at both ends, where the sharp layers are."""
    x = np.linspace(0, 1, cells + 1)
    if model.is_endless:
        return t + (model.end - t) * x**3
    return _with_jumps(model, t + (model.end - t) * x**2 / (x**2 + (1 - x) ** 2))


def bisected(nodes: np.ndarray) -> np.ndarray:
    return np.insert(nodes, np.arange(1, len(nodes)), middles(nodes))


def middles(nodes: np.ndarray) -> np.ndarray:
    return (nodes[:-1] + nodes[1:]) / 2


def losses(model: Model, nodes: np.ndarray, controls: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """What each cell loses by holding its control still: curvature times (h u')^2 / 24."""
    cells = len(controls)
    change = np.diff(controls, axis=0).reshape(cells - 1, -1) ** 2
    weights = metric.reshape(cells, -1)
    smooth = ~np.isin(nodes[1:-1], model.jumps) / np.diff(middles(nodes)) ** 2
    ahead = np.append(smooth * np.einsum("ki,ki->k", change, weights[:-1]), 0)
    behind = np.append(0, smooth * np.einsum("ki,ki->k", change, weights[1:]))
    sides = np.maximum(np.append(smooth > 0, 0) + np.append(0, smooth > 0), 1)
    return (ahead + behind) / sides * np.diff(nodes) ** 2 / 24


def unevenness(loss: np.ndarray) -> float:
    """How many times less the same number of cells would lose, if they all lost alike."""
    return float(loss.mean() / np.cbrt(loss).mean() ** 3) if loss.any() else 1.0


def equalised(model: Model, nodes: np.ndarray, loss: np.ndarray, cells: int) -> np.ndarray:
    """Cells that lose about alike, with some to spare for where nothing has been seen yet."""
    need = np.cbrt(loss / loss.max()) if loss.any() else np.ones_like(loss)
    share = 0.8 * need / need.sum() + 0.1 / len(need) + 0.1 * np.diff(nodes) / np.ptp(nodes)
    marks = np.append(0, np.cumsum(share))
    return _with_jumps(model, np.interp(np.linspace(0, marks[-1], cells + 1), marks, nodes))


def transferred(nodes: np.ndarray, controls: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The controls on the mesh `new`, interpolated between the middles of the cells."""
    place = np.interp(middles(new), middles(nodes), np.arange(len(controls)))
    left = np.minimum(place.astype(int), len(controls) - 2)
    share = (place - left).reshape(-1, *[1] * (controls.ndim - 1))
    return controls[left] + share * (controls[left + 1] - controls[left])


def sloped(nodes: np.ndarray, controls: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Held controls at these times, tilted by the lesser slope to a neighbour. A switch stays."""
    flat, centres = controls.reshape(len(controls), -1), middles(nodes)
    slopes = np.pad(np.diff(flat, axis=0) / np.diff(centres)[:, None], [(1, 1), (0, 0)])
    lesser = np.median([slopes[:-1], slopes[1:], 0 * flat], axis=0)
    k = (nodes.searchsorted(times, "right") - 1).clip(0, len(flat) - 1)
    tilted = flat[k] + lesser[k] * (times.clip(max=nodes[-1]) - centres[k])[:, None]
    return tilted.reshape(len(times), *controls.shape[1:])


def _with_jumps(model: Model, nodes: np.ndarray) -> np.ndarray:
    """A short span between two of them is cut up too, so that it is refined with the rest."""
    ends = model.timeline.nodes(nodes[0])
    short = np.flatnonzero(np.diff(ends) < model.end / 64)
    parts = max(1, len(nodes) // max(32, len(short)))
    cuts = np.linspace(ends[short], ends[short + 1], parts, endpoint=False).ravel()
    return np.unique(np.hstack([np.minimum(nodes[:-1], model.end), ends, cuts]))

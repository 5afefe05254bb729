"""How a problem's data vary in time, as its Hamiltonian shows: a few signals, and their future."""

from dataclasses import dataclass

import numpy as np

from mfcp_compiler.dgm.validity import POINTS, Inspector
from mfcp_compiler.model import Model

MOST_SIGNALS = 4
FAINT = 0.03
"""A signal that is less than this share of the strongest is left out."""
MOST_LANDMARKS = 48
_GAUSS = 0.5 + np.array([-1, 1]) / np.sqrt(12)


def paces_of(model: Model, fastest: float) -> np.ndarray:
    """Rates at which the future may fade."""
    return np.geomspace(1 / model.end, fastest, 4)


@dataclass(frozen=True)
class Signals:
    """Each is linear on each cell of a mesh that has the data's jumps among its nodes."""

    model: Model
    fastest: float
    times: np.ndarray  # (cells + 1,)
    values: np.ndarray  # (cells, 2, signals), at each cell's Gauss points

    @classmethod
    def read(cls, inspector: Inspector, fastest: float) -> Signals:
        """The principal components in time of H and of the flow's speed, at a few laws."""
        model, rng = inspector.model, np.random.default_rng(0)
        laws = model.state_space.draw(rng, 12, "uniform")
        aheads = np.resize(np.geomspace(1 / fastest, model.end / 4, 3), len(laws))

        def readings(t: np.ndarray, count: int) -> np.ndarray:
            probes = zip(laws[:count], aheads, strict=False)
            found = (inspector.read(t, np.tile(m, (len(t), 1)), ahead) for m, ahead in probes)
            rows = np.array([x for here in found for x in (here.hamiltonian, here.speed)])
            rows = np.nan_to_num(rows, posinf=0, neginf=0)
            return rows[np.ptp(rows, axis=1) > 1e-9 * np.abs(rows).max(axis=1)].T

        if not (model.jumps or readings(model.end * rng.random(POINTS), 1).size):
            return cls(model, fastest, model.timeline.nodes(), np.zeros((1, 2, 0)))
        even = np.linspace(0, model.end, int(np.clip(2 * fastest * model.end, 64, 2048)))
        times = np.union1d(even.astype(np.float32)[:-1], model.timeline.nodes())
        t = (times[:-1, None] + np.diff(times)[:, None] * _GAUSS[None]).ravel()
        count = int(np.clip(1e10 / (len(t) * (model.work + 1e5)), 3, len(laws)))
        shares = np.repeat(np.diff(times), 2) / (2 * model.end)
        values = _components(readings(t, count), shares)
        return cls(model, fastest, times, values.reshape(len(times) - 1, 2, -1))

    def landmarks(self) -> list[float]:
        """The jumps that rollouts land on. Of many, those around even shares of the signals."""
        jumps = np.array(self.model.jumps)
        if len(jumps) <= MOST_LANDMARKS:
            return jumps.tolist()
        strength = np.cumsum(np.diff(self.times) * (1e-9 + np.abs(self.values).sum(axis=(1, 2))))
        marks = np.linspace(0, strength[-1], MOST_LANDMARKS // 2 + 1)[1:-1]
        after = np.searchsorted(jumps, self.times[np.searchsorted(strength, marks)], side="right")
        return np.unique(jumps.take([after - 1, after], mode="clip")).tolist()

    def outlook(self) -> np.ndarray:
        """The integral of each signal over the future, fading at each of a few paces.

        That is how data enter V and its costate. Each cell has a parabola, (cells, 3, features).
        """
        paces = paces_of(self.model, self.fastest)[None, :, None]
        h, (early, late) = (
            np.diff(self.times)[:, None, None],
            self.values.swapaxes(0, 1)[:, :, None],
        )
        fading = np.exp(-paces * h)
        within = (early + late) / 2 * -np.expm1(-paces * h) / paces
        ahead = np.zeros((len(self.times), *within.shape[1:]))
        for k in range(len(within))[::-1]:
            ahead[k] = within[k] + fading[k] * ahead[k + 1]
        rise = np.diff(ahead, axis=0)
        bend = h / 2 * (paces * rise - (late - early) * np.sqrt(3)) / (1 + (paces * h / 3) ** 2)
        usual = np.sum(h * np.abs(early + late) / 2, axis=0) / self.model.end / paces[0]
        size = np.maximum(np.abs(ahead).max(axis=0), usual) + 1e-300
        parabolas = np.stack([ahead[:-1], rise - bend, bend], axis=1) / size[None, None]
        return parabolas.reshape(len(h), 3, -1).astype(np.float32)


def _components(readings: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Of the columns of (times, n), where each time stands for its share of the horizon."""
    if not readings.size:
        return readings
    varying = readings - shares @ readings
    varying /= np.sqrt(shares @ varying**2)
    _, sizes, directions = np.linalg.svd(varying * np.sqrt(shares)[:, None], full_matrices=False)
    return varying @ directions[sizes > FAINT * sizes[0]][:MOST_SIGNALS].T

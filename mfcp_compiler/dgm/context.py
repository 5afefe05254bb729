"""What is learned of the problem from rollouts, and shared by the sources of every optimiser."""

from dataclasses import dataclass

import numpy as np

from mfcp_compiler.dgm.scales import Scales
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.validity import Inspector

QUANTILE = 0.3
"""Of V at the starts, which lie mostly on faces. V is often far lower inside."""
FLAT = (4.0, 32.0)
"""Past the second of these times its slope in m, V is mostly a level that depends on t alone and
steers nothing, as over a long horizon. The rest of V is then the first times that slope."""
LOWEST_INITIAL = 0.01
"""The least share of the usual V that is resolved for the sake of V at `initial`."""


@dataclass
class Context:
    inspector: Inspector
    scales: Scales
    settings: Settings
    sizes: list[float]
    """Of V at recent starts and at `initial`, and of its slope in m. 0 until they are known."""

    @property
    def usual(self) -> float:
        return self.sizes[0] or self.scales.value

    @property
    def most(self) -> float:
        """The size of V above which it is a level."""
        slope = self.sizes[2] or self.usual
        return FLAT[0] * slope * max(1, FLAT[1] * slope / self.usual) ** 2

    @property
    def gains(self) -> dict[str, float]:
        varying = min(self.usual, self.most)
        return {
            "out": varying / self.scales.value,
            "level": (self.usual - varying) / self.scales.value,
        }

    @property
    def typical(self) -> np.ndarray:
        """The size of V below which errors count absolutely, and `most`.

        It resolves a low V at `initial`, but not one so low that it is likely 0.
        """
        initial = self.sizes[1] or self.usual
        least = max(initial, (LOWEST_INITIAL * self.usual) ** 2 / initial)
        return np.array([min(least, self.usual), min(self.most, 1e30)])

    def note_slopes(self, at_starts: np.ndarray) -> None:
        size = max(float(np.quantile(at_starts, 0.75)), 1e-5 * self.usual)
        before = self.sizes[2] or size
        self.sizes[2] = before * (size / before) ** 0.1

    def note_values(self, at_starts: np.ndarray, at_initial: np.ndarray) -> None:
        """The sizes fall slowly: the targets of a network that is still near 0 are too low."""
        for k, values in enumerate((at_starts, at_initial)):
            if values.any():
                ranked = np.sort(np.abs(values).astype(float))
                least = max(ranked.mean() / 3, 1e-9 * self.scales.value)
                size = max(ranked[int(QUANTILE * len(ranked))], least)
                before = self.sizes[k] or self.scales.value
                pull = 0.2 if size > before else 0.03
                self.sizes[k] = float(before * (size / before) ** pull)

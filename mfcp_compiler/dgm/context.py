"""What is learned of the problem from rollouts, and shared by the sources of every optimiser."""

from dataclasses import dataclass

import numpy as np

from mfcp_compiler.dgm.scales import Scales
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.dgm.validity import Inspector

QUANTILE = 0.3
"""Of V at the starts, which lie mostly on faces. V is often far lower inside."""
LOWEST_INITIAL = 0.01
"""The least share of the usual V that is resolved for the sake of V at `initial`."""


@dataclass
class Context:
    inspector: Inspector
    scales: Scales
    settings: Settings
    sizes: list[float]
    """Of V at recent starts and at `initial`. 0 until they are known."""

    @property
    def usual(self) -> float:
        return self.sizes[0] or self.scales.value

    @property
    def typical(self) -> np.ndarray:
        """The size of V below which errors count absolutely.

        It resolves a low V at `initial`, but not one so low that it is likely 0.
        """
        initial = self.sizes[1] or self.usual
        return np.asarray(
            min(max(initial, (LOWEST_INITIAL * self.usual) ** 2 / initial), self.usual)
        )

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

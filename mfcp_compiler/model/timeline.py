"""The span of time of a problem, and the times within it at which data jump or bend."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Timeline:
    horizon: float
    jumps: tuple[float, ...]

    def nodes(self, t: float = 0.0) -> np.ndarray:
        """The times that cut [t, T] into spans in which the data are smooth."""
        return np.unique(np.append(np.maximum(self.jumps, t), [t, self.horizon]))

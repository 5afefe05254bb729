"""The trained region: the laws that flows may start from, and wherever those flows go."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy  # it loads each subpackage on first use, so training starts sooner

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model

_ROUNDING = 1e-4
"""How far a typed law may miss a conserved mass, or the boundary of the domain."""
_NEIGHBOURS = 32
_REACH = (0.05, 0.15)
"""The least and the most distance from a visited law that still counts as on its flow."""


class Region:
    """`visited` (n, d) samples the laws outside the domain on the flows that training followed."""

    def __init__(self, model: Model, visited: np.ndarray) -> None:
        self.model = model
        self.starts = model.state_space
        self.visited = np.reshape(visited, (-1, model.size))

    def contains(self, m: np.ndarray) -> np.ndarray:
        """(n, d) -> (n,) bool."""
        inside = np.asarray(~self._wrong_blocks(m).any(axis=1))
        strays = inside & ~self.starts.in_domain(m)
        if strays.any():
            inside[strays] = self._on_a_flow(m[strays]) | self._on_the_boundary(m[strays])
        return inside

    def require(self, m: np.ndarray) -> None:
        """Raise for the first of the laws (n, d) that lies outside, with the cause."""
        outside = np.flatnonzero(~self.contains(m))
        if not len(outside):
            return
        law = m[outside[0]]
        which = f"point {outside[0] + 1} of {len(m)}" if len(m) > 1 else "this law"
        others = f" {len(outside)} points are outside in all." if len(outside) > 1 else ""
        raise ProblemError(f"{which} is outside the trained region: {self._why(law)}{others}")

    def describe(self) -> dict[str, Any]:
        """The region as JSON-able data, for a run's record."""
        masses = self.starts.masses
        summary = "laws inside `domain`" if self.model.domain else "every law"
        if len(masses) > 1:
            summary += f" with the masses of `initial` in each of {len(masses)} blocks of states"
        if self.model.domain:
            summary += ", and wherever flows from them or from `initial` go"
        return {
            "summary": summary,
            "blocks": [
                {"states": self._members(block), "mass": float(mass)}
                for block, mass in enumerate(masses)
            ],
            "domain": self.model.domain is not None,
            "visited": len(self.visited),
        }

    def _members(self, block: int) -> list[str]:
        return [self.model.states[i] for i in np.flatnonzero(self.starts.component == block)]

    def _wrong_blocks(self, m: np.ndarray) -> np.ndarray:
        return np.abs(self.starts.component_masses(m) - self.starts.masses[None]) > _ROUNDING

    def _why(self, law: np.ndarray) -> str:
        wrong = np.flatnonzero(self._wrong_blocks(law[None])[0])
        if not len(wrong):
            return (
                "it is outside `domain`, and no flow from inside it came near. "
                "Widen `domain` and train again, or use `plan` for this one start."
            )
        block = wrong[0]
        names = self._members(block)
        listed = ", ".join(names if len(names) <= 6 else [*names[:5], "..."])
        return (
            f"it has the mass {self.starts.component_masses(law[None])[0, block]:.6g} in {listed}, "
            f"but no edge changes that mass, and training kept the {self.starts.masses[block]:.6g} "
            "of `initial`. Train with another `initial`, or use `plan` for this one start."
        )

    @cached_property
    def _cloud(self) -> tuple["scipy.spatial.KDTree", np.ndarray]:
        """The visited laws, and how far each speaks for: about the gap to neighbouring flows."""
        laws = np.unique(np.vstack([self.visited, self.model.initial[None]]), axis=0)
        tree = scipy.spatial.KDTree(laws)
        gaps = tree.query(laws, k=[min(_NEIGHBOURS, len(laws) // 8) + 1])[0][:, 0]
        return tree, np.clip(gaps, *_REACH)

    def _on_a_flow(self, m: np.ndarray) -> np.ndarray:
        tree, reach = self._cloud
        distance, nearest = tree.query(m)
        return distance <= reach[nearest]

    @cached_property
    def _anchors(self) -> np.ndarray:
        return self.starts.draw(np.random.default_rng(0), 8, "uniform")

    def _on_the_boundary(self, m: np.ndarray) -> np.ndarray:
        nudged = (m + _ROUNDING * (anchor - m) for anchor in self._anchors)
        return np.any([self.starts.in_domain(laws) for laws in nudged], axis=0)

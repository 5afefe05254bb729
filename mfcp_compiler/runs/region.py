"""The trained region: the laws that flows may start from, and wherever those flows go."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy  # it loads each subpackage on first use, so training starts sooner

from mfcp_compiler.equations.embedding import Embedding
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow_all
from mfcp_compiler.model import Model, Policy
from mfcp_compiler.model.state_space import KINDS

_ROUNDING = 1e-4
"""How far a typed law may miss a conserved mass, or the boundary of the domain."""
_FLOWS = 256
_POINTS = 48
"""On each flow."""
_NEIGHBOURS = 24
_REACH = (0.03, 0.1)
"""The least and the most distance, between roots of laws, from a point on a flow that counts."""
_PASSING = 0.5
"""The distance that the horizon counts for."""


class Region:
    """Outside the domain it is known from some flows of `policy`, if those were trained.

    With an `embedding`, that is a feedback of its closed model.
    """

    def __init__(
        self, model: Model, policy: Policy | None, embedding: Embedding | None = None
    ) -> None:
        self.model, self.policy, self.embedding = model, policy, embedding
        self.starts = model.state_space
        self.lowest = np.array(embedding.extent.lowest if embedding else self.starts.masses)
        self.highest = np.array(embedding.extent.highest if embedding else self.starts.masses)

    def contains(self, t: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(n,) bool. After its law, a point may hold what is left of each budget."""
        m, left = np.split(points, [self.model.size], axis=1)
        inside = np.asarray(
            ~(self._wrong_blocks(m).any(axis=1) | self._wrong_left(left).any(axis=1))
        )
        strays = inside & ~self.starts.in_domain(m)
        if strays.any():
            strays[strays] = ~self._on_the_boundary(m[strays])
        if strays.any():
            inside[strays] = self._on_a_flow(t[strays], m[strays])
        return inside

    def require(self, t: np.ndarray, m: np.ndarray) -> None:
        """Raise for the first of the points that lies outside, with the cause."""
        outside = np.flatnonzero(~self.contains(t, m))
        if not len(outside):
            return
        why = self._why(t[outside[0]], m[outside[0]])
        which = f"point {outside[0] + 1} of {len(m)}" if len(m) > 1 else "this point"
        others = f" {len(outside)} points are outside in all." if len(outside) > 1 else ""
        raise ProblemError(f"{which} is outside the trained region: {why}{others}")

    def require_extent(self, point: np.ndarray) -> None:
        """Raise unless the blocks' masses and the budgets are those of training."""
        m, left = np.split(point[None], [self.model.size], axis=1)
        if self._wrong_blocks(m).any() or self._wrong_left(left).any():
            raise ProblemError(f"this start is outside the trained region: {self._why(0, point)}")

    def describe(self) -> dict[str, Any]:
        """The region as JSON-able data, for a run's record."""
        masses = self.starts.masses
        summary = "laws inside `domain`" if self.model.domain else "every law"
        if self.model.is_open:
            summary += " with " + " and ".join(map(self._range, range(len(masses))))
        elif len(masses) > 1:
            summary += f" with the masses of `initial` in each of {len(masses)} blocks of states"
        if len(self.model.allowances):
            summary += ", with any part of each budget left"
        if self.embedding and (varied := self.embedding.varied):
            spans = (f"{name} from {a:g} to {b:g}" for name, (a, b) in varied.ranges.items())
            summary += ", for " + ", ".join(spans)
        if self.model.domain:
            summary += ", and wherever flows from them or from `initial` go"
        return {
            "summary": summary,
            "blocks": [
                {"states": self._members(block), "mass": float(mass)}
                for block, mass in enumerate(masses)
            ],
            "domain": self.model.domain is not None,
        }

    def _members(self, block: int) -> list[str]:
        return [self.model.states[i] for i in np.flatnonzero(self.starts.component == block)]

    def _wrong_blocks(self, m: np.ndarray) -> np.ndarray:
        masses = self.starts.component_masses(m)
        nearest = masses.clip(self.lowest[None], self.highest[None])
        return np.abs(masses - nearest) > _ROUNDING * (
            self.highest[None] if self.model.is_open else 1
        )

    def _wrong_left(self, left: np.ndarray) -> np.ndarray:
        whole = self.model.allowances[None, : left.shape[1]]
        return np.abs(left - left.clip(0, whole)) > 1e-9 * whole

    def _listed(self, block: int) -> str:
        names = self._members(block)
        return ", ".join(names if len(names) <= 6 else [*names[:5], "..."])

    def _range(self, block: int) -> str:
        ends = dict.fromkeys(f"{x[block]:.6g}" for x in (self.lowest, self.highest))
        return f"{' to '.join(ends)} in {self._listed(block)}"

    def _why(self, t: float, point: np.ndarray) -> str:
        law, left = np.split(point, [self.model.size])
        for k in np.flatnonzero(self._wrong_left(left[None])):
            return (
                f"it has {left[k]:g} left of '{self.model.constraints.budgets[k]}', and training "
                f"covered 0 to {self.model.allowances[k]:g}. Train with another bound, "
                "or use `plan`."
            )
        wrong = np.flatnonzero(self._wrong_blocks(law[None])[0])
        if not len(wrong):
            return (
                f"it is outside `domain`, and no flow from inside it comes near at t = {t:g}. "
                "Widen `domain` and train again, or use `plan` for this one start."
            )
        block = wrong[0]
        mass = self.starts.component_masses(law[None])[0, block]
        if self.starts.is_open[block]:
            return (
                f"training covered {self._range(block)}, and it has {mass:.6g} there. "
                "Train with another `initial`, or use `plan` for this one start."
            )
        return (
            f"it has the mass {mass:.6g} in {self._listed(block)}, "
            f"but no edge changes that mass, and training kept the {self.starts.masses[block]:.6g} "
            "of `initial`. Train with another `initial`, or use `plan` for this one start."
        )

    @cached_property
    def _cloud(self) -> tuple[scipy.spatial.KDTree, np.ndarray]:
        """Points on flows, and how far each speaks for: about the gap to neighbouring flows."""
        assert self.policy is not None
        model = self.embedding.closed if self.embedding else self.model
        starts, rng = model.state_space, np.random.default_rng(0)
        n = int(np.clip(2**12 * _FLOWS // model.entries, 20, _FLOWS)) // len(KINDS)
        m = np.vstack([model.initial, *(starts.draw(rng, n, kind) for kind in KINDS)])
        m[1::4] = starts.near_initial(rng, m[1::4])
        t = model.end * np.append(0, rng.uniform(-0.4, 1, len(m) - 1).clip(0))
        points = []
        for k, flow in enumerate(follow_all(model, self.policy, t, m, tolerance=1e-5)):
            steps = np.linspace(0, len(flow.times) - 1, _POINTS * (1 if k else 8))
            times = np.interp(steps, np.arange(len(flow.times)), flow.times)
            points.append(self._placed(times, flow.laws_at(times)))
        tree = scipy.spatial.KDTree(np.vstack(points))
        return tree, np.clip(tree.query(tree.data, k=[_NEIGHBOURS])[0][:, 0], *_REACH)

    def _placed(self, t: np.ndarray, m: np.ndarray) -> np.ndarray:
        """A small mass may matter as much as a large one, so laws are compared by their roots."""
        roots = np.sqrt(np.maximum(m[:, : self.model.size], 0))
        return np.column_stack([_PASSING * t / self.model.horizon, roots])

    def _on_a_flow(self, t: np.ndarray, m: np.ndarray) -> np.ndarray:
        if self.policy is None:
            return np.zeros(len(t), bool)
        tree, reach = self._cloud
        distance, nearest = tree.query(
            self._placed(t, self.embedding.embedded(m) if self.embedding else m)
        )
        return distance <= reach[nearest]

    @cached_property
    def _anchors(self) -> np.ndarray:
        return self.starts.draw(np.random.default_rng(0), 8, "uniform")

    def _on_the_boundary(self, m: np.ndarray) -> np.ndarray:
        nudged = (m + _ROUNDING * (anchor - m) for anchor in self._anchors)
        return np.any([self.starts.in_domain(laws) for laws in nudged], axis=0)

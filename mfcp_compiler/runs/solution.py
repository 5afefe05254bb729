"""A trained value function with its model and its verdict: evaluate it, save it, open it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from mfcp_compiler import __version__
from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.compiler import restore, store
from mfcp_compiler.dgm import Checkpoint, value_function
from mfcp_compiler.equations.embedding import Embedding
from mfcp_compiler.equations.extent import Extent
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model, set_up_jax
from mfcp_compiler.model.batches import in_batches, on_threads
from mfcp_compiler.model.given import points_of
from mfcp_compiler.planning.result import Plan
from mfcp_compiler.runs.answers import KEPT, cost_and_error, feasible, paid_from, polish, refuse
from mfcp_compiler.runs.fingerprint import fingerprint, require_same_problem
from mfcp_compiler.runs.folder import Arrays, Record, claimed, read_run, write_run
from mfcp_compiler.runs.migration import checkpoint_of
from mfcp_compiler.runs.region import Region
from mfcp_compiler.tables.budgets import Left
from mfcp_compiler.verify.feedback import (
    Embedded,
    Learned,
    aimed,
    feedback,
    is_followed,
    trained_on,
)
from mfcp_compiler.verify.verdict import Verdict

Law = ArrayLike | Mapping[str, float] | str
PathLike = str | os.PathLike[str]

CHUNK = 2**20
"""About how many numbers one array of a chunk of points may hold."""


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The methods take one point, or a batch: t of shape (n,) and m of shape (n, d).

    `left` says what is left of each budget, by name. They return NumPy values, and refuse a
    point outside the trained region.
    """

    model: Model
    checkpoint: Checkpoint
    verdict: Verdict | None = None
    """None if training was stopped before the error was measured."""
    embedding: Embedding | None = None
    """How an open or constrained problem was trained."""

    @cached_property
    def network(self) -> Learned:
        """The value, gradient and control at one point, in pure JAX and unchecked."""
        with jax.ensure_compile_time_eval():  # it may first be asked for under `jit`
            if self.embedding is None:
                return value_function(self.model, self.checkpoint)
            return Embedded(value_function(self.embedding.closed, self.checkpoint), self.embedding)

    @cached_property
    def region(self) -> Region:
        on_flows = self.checkpoint.settings.method != "poster"
        policy = feedback(trained_on(self.network)) if on_flows else None
        return Region(self.model, policy, self.embedding)

    @property
    def claim_at_initial(self) -> float:
        """V at t = 0 and `initial`, whether or not the feedback from there is feasible."""
        if is_followed(self.network):
            return paid_from(self.model, self.network, 0.0, self.model.initial)[0]
        return float(self._evaluate(_value, 0.0, self.model.initial, None))

    def value(self, t: ArrayLike, m: Law, left: Left = None, *, polish: bool = False) -> Any:
        """V: a float, or (n,). With `polish`, it is the cost of the `polished` plan.

        With a cap, a budget or a target it is what the feedback pays. Where that breaks a
        constraint there is no value: one point raises `Infeasible`, and a batch holds NaN.
        """
        if not (polish or self._may_break):
            return self._evaluate(_value, t, m, left)
        times, points, single = self._points(t, m, left)
        if polish:
            plans = self.polished(t, m, left)
            return feasible(plans[0]).cost if single else cost_and_error(plans)[0]
        self.region.require(times, points)
        found = on_threads(partial(paid_from, self.model, self.network), times, points)
        paid, broken = zip(*found, strict=True)
        if single and broken[0]:
            refuse(self.model, times[0], points[0], broken[0])
        told = paid if is_followed(self.network) else self._evaluate(_value, t, m, left)
        values = np.where(np.array(broken, bool), np.nan, told)
        return values[0] if single else values

    def polished(self, t: ArrayLike, m: Law, left: Left = None) -> list[Plan]:
        """For each point, the optimum to 1e-6 that a descent from the feedback's controls finds."""
        times, points, _ = self._points(t, m, left)
        return list(on_threads(partial(polish, self.model, self.network), times, points))

    def gradient(self, t: ArrayLike, m: Law, left: Left = None) -> np.ndarray:
        """The gradient in m, (d,) or (n, d). Only the differences of its entries have meaning."""
        return self._evaluate(_gradient, t, m, left)

    def rates(self, t: ArrayLike, m: Law, left: Left = None) -> np.ndarray:
        """The rates per head under the feedback, (d, d) or (n, d, d), with a zero diagonal."""
        return self._evaluate(_rates, t, m, left, numbers=self.model.size**2)

    def controls(self, t: ArrayLike, m: Law, left: Left = None) -> dict[str, Any]:
        """The feedback, under the problem's names for its controls."""
        return self._evaluate(_controls, t, m, left, numbers=self.model.lower.size)

    def listed_controls(
        self, t: ArrayLike, m: Law, left: Left = None, *, aim: bool = True
    ) -> np.ndarray:
        """The feedback with one entry for each of `model.control_labels`, (k,) or (n, k).

        Without `aim`, a target's multiplier is the network's guess, and no flow is followed.
        """
        return self._evaluate(_listed_controls, t, m, left, self.model.lower.size, aim)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a run folder that `load_run` and the commands open."""
        with claimed(Path(path), overwrite=overwrite):
            write_run(Path(path), *to_data(self))

    def __repr__(self) -> str:
        measured = self.verdict or "Its error has not been measured."
        return f"Solution of {self.model.size} states, {self.checkpoint.steps} steps.\n{measured}"

    @property
    def _may_break(self) -> bool:
        """Resources are kept unless the verdict saw otherwise."""
        if not len(self.model.constraints):
            return False
        if not self.verdict or is_followed(self.network):
            return True
        return bool(self.verdict.left_out or (self.verdict.violation or 0) > KEPT)

    def _points(self, t: ArrayLike, m: Law, left: Left) -> tuple[np.ndarray, np.ndarray, bool]:
        """As a batch, with what is left after each law, and whether one point was given."""
        times, *parts = points_of(self.model, t, m, left)
        points = np.atleast_2d(np.concatenate(parts, axis=-1))
        return np.atleast_1d(times), points, not times.ndim

    def _evaluate(
        self,
        quantity: Callable,
        t: ArrayLike,
        m: Law,
        left: Left,
        numbers: int = 0,
        aim: bool = True,
    ) -> Any:
        times, laws, single = self._points(t, m, left)
        self.region.require(times, laws)
        laws = aimed(self.model, self.network, times, laws) if aim else laws
        most = max(1, CHUNK // max(numbers, 32 * self.model.size))
        size = next((n for n in (1, 16, 256) if len(times) <= n <= most), min(most, 4096))
        batch = in_batches(partial(self._batched, quantity, self.network), size, times, laws)
        return jax.tree.map(lambda x: x[0], batch) if single else batch

    @cached_property
    def _batched(self) -> Callable:
        model = self.model

        def batched(quantity: Callable, network: Learned, t: Array, m: Array) -> Any:
            return jax.vmap(partial(quantity, model, network))(t, m)

        return jax.jit(batched, static_argnums=0)


def load_run(path: PathLike, model: Model | None = None) -> Solution:
    """Open a run folder, and turn on float64. A hand-written Model's run needs that `model`."""
    return from_data(*read_run(Path(path)), model=model, run=str(path))


def to_data(solution: Solution) -> tuple[Record, dict[str, Arrays]]:
    model = solution.model
    record = {
        "written_by": f"mfcp-compiler {__version__}",
        "states": list(model.states),
        "verdict": asdict(solution.verdict) if solution.verdict else None,
        "region": solution.region.describe(),
        "training": solution.checkpoint.record,
    }
    if solution.embedding:
        record["extent"] = asdict(solution.embedding.extent)
    archives = {"weights": solution.checkpoint.arrays, "fingerprint": fingerprint(model)}
    if isinstance(model, CompiledModel):
        compiled, archives["problem"] = store(model)
        record |= compiled
    return record, archives


def from_data(
    record: Record, archives: dict[str, Arrays], *, model: Model | None, run: str
) -> Solution:
    set_up_jax()
    if model is None:
        if "problem" not in record:
            raise ProblemError(
                f"{run} was trained on a hand-written Model, and a run holds no code. "
                "Open it in Python with load_run(path, model=...)."
            )
        model = restore(record, archives["problem"])
    require_same_problem(model, record, archives, run)
    verdict = Verdict(**record["verdict"]) if record["verdict"] else None
    embedding = Embedding(model, Extent(**record["extent"])) if "extent" in record else None
    return Solution(model, checkpoint_of(record, archives), verdict, embedding)


def _value(model: Model, network: Learned, t: Array, m: Array) -> Array:
    return network.value(t, m)


def _gradient(model: Model, network: Learned, t: Array, m: Array) -> Array:
    return network.gradient(t, m)


def _rates(model: Model, network: Learned, t: Array, m: Array) -> Array:
    return model.graph.matrix(model.field(t, m[: model.size], network.control(t, m)).rates)


def _controls(model: Model, network: Learned, t: Array, m: Array) -> dict[str, Array]:
    return dict(model.name_controls(network.control(t, m)))


def _listed_controls(model: Model, network: Learned, t: Array, m: Array) -> Array:
    return model.listed_controls(network.control(t, m))

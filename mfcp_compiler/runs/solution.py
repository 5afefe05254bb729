"""A trained value function with its model and its verdict: evaluate it, save it, open it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from mfcp_compiler import __version__
from mfcp_compiler.agents.counts import counted_laws
from mfcp_compiler.codegen import CompiledModel
from mfcp_compiler.codegen.compiled_variation import with_formulas
from mfcp_compiler.compiler import restore, store
from mfcp_compiler.dgm import Checkpoint, value_function
from mfcp_compiler.dgm.trainer import mean_field_of
from mfcp_compiler.equations.embedding import Embedding
from mfcp_compiler.equations.extent import Extent
from mfcp_compiler.equations.varied import Varied
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model, set_up_jax
from mfcp_compiler.model.batches import in_batches, on_threads
from mfcp_compiler.model.given import points_of
from mfcp_compiler.runs.answers import KEPT, cost_and_error, feasible, paid_from, polished, refuse
from mfcp_compiler.runs.fingerprint import fingerprint, require_same_problem
from mfcp_compiler.runs.folder import Arrays, Record, claimed, read_run, write_run
from mfcp_compiler.runs.migration import checkpoint_of
from mfcp_compiler.runs.region import Region
from mfcp_compiler.runs.varying import varied_of
from mfcp_compiler.tables import checked_laws
from mfcp_compiler.tables.budgets import Left
from mfcp_compiler.tables.scenarios import Given, checked_values
from mfcp_compiler.verify.feedback import (
    Embedded,
    Learned,
    aimed,
    at_values,
    feedback,
    is_followed,
    trained_on,
    values_at,
)
from mfcp_compiler.verify.verdict import Verdict

type Law = ArrayLike | Mapping[str, float] | str
PathLike = str | os.PathLike[str]

CHUNK = 2**20
"""About how many numbers one array of a chunk of points may hold."""
_ABOUT = {
    "control": "A planner's problem",
    "game": "A game of selfish agents",
    "agents": "A planner's problem of {:,} agents",
}


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The methods take one point, or a batch: t of shape (n,) and m of shape (n, d).

    `left` says what is left of each budget, by name. A varied parameter is given by keyword,
    as one value or (n,). They return NumPy values, and refuse a point outside the trained region.
    """

    model: Model
    checkpoint: Checkpoint
    verdict: Verdict | None = None
    """None if training was stopped before the error was measured."""
    embedding: Embedding | None = None
    """How an open, constrained or varied problem was trained."""
    pinned: np.ndarray | None = None
    """The values of the varied parameters, if `at` has set them."""

    @property
    def kind(self) -> str:
        """Which equation was solved: "control", "game" or "agents"."""
        return self.checkpoint.settings.kind

    @property
    def about(self) -> str:
        return _ABOUT[self.kind].format(self.agents)

    @property
    def agents(self) -> int | None:
        return self.checkpoint.settings.agents

    @cached_property
    def mean_field(self) -> Solution:
        """The solution that a run of N agents corrects. Any other run is its own."""
        return (
            Solution(self.model, mean_field_of(self.model, self.checkpoint))
            if self.agents
            else self
        )

    def law_of(self, m: Law | None, round: bool = False) -> Any:
        """For N agents, the law of counts, or of a law that they can form or `round` to."""
        if not self.agents:
            if round:
                raise ProblemError("only a run of N agents rounds a law.")
            return m
        given = checked_laws(self.model.initial if m is None else m, self.model.states, True)
        return counted_laws(self.model, self.agents, given, round or m is None)

    @property
    def ranges(self) -> dict[str, list[float]]:
        """The two ends for each varied parameter."""
        return self._varied.ranges if self._varied else {}

    @property
    def source(self) -> Model:
        """The model with the values of the problem's file."""
        return self._varied.models.model if self._varied else self.model

    def at(self, **parameters: Any) -> Solution:
        """The same run, with its `model` and its defaults at these values of varied parameters."""
        values = self.chosen(parameters)
        if values.ndim > 1:
            raise ProblemError("give one value of each parameter.")
        return self._at(values)

    @property
    def central(self) -> Solution:
        """At the file's values or, where those were not trained on, in the middle of the range."""
        return self._at(self._varied.centre) if self._varied and self.pinned is None else self

    def chosen(self, parameters: Given) -> np.ndarray:
        """The values of all varied parameters, (k,) or (n, k), where only some are given."""
        if self._varied:
            return self._varied.chosen(parameters, self.pinned)
        for name in checked_values(parameters):
            raise ProblemError(
                f"this run varies no parameter, so {name} cannot be set. "
                f"Train with --vary {name}=LO:HI, or use `plan` (for a game, `equilibrium`)."
            )
        return np.zeros(0)

    @cached_property
    def network(self) -> Learned:
        """The value, gradient and control at one point, in pure JAX and unchecked."""
        with jax.ensure_compile_time_eval():  # it may first be asked for under `jit`
            if self.embedding is None:
                return value_function(self.model, self.checkpoint)
            phi = value_function(self.embedding.closed, self.checkpoint)
        return Embedded(
            phi, self.embedding, self.embedding.centre if self.pinned is None else self.pinned
        )

    @cached_property
    def region(self) -> Region:
        on_flows = self.checkpoint.settings.method != "poster"
        policy = feedback(trained_on(self.mean_field.network)) if on_flows else None
        model = replace(self.model, initial=self.law_of(None)) if self.agents else self.model
        return Region(model, policy, self.embedding)

    @property
    def claim_at_initial(self) -> float:
        """V at t = 0 and `initial`, whether or not the feedback from there is feasible."""
        own = self.central
        if is_followed(self.network):
            return paid_from(own.model, own.network, 0.0, own.model.initial)[0]
        return float(
            (own.value if self.kind == "game" else own.learned_value)(0.0, own.law_of(None))
        )

    def value(
        self, t: ArrayLike, m: Law, left: Left = None, *, polish: bool = False, **parameters: Any
    ) -> Any:
        """V: a float, or (n,). With `polish`, it is the cost of the `polished` plan.

        With a cap, a budget or a target it is what the feedback pays. Where that breaks a
        constraint there is no value: one point raises `Infeasible`, and a batch holds NaN.
        """
        at = self._points(t, m, left, parameters)
        if polish:
            plans = self.polished(t, m, left, **parameters)
            return feasible(plans[0]).cost if at.is_single else cost_and_error(plans)[0]
        if self.kind == "game":
            mean = (self._evaluate(_values, at) * at.points).sum(axis=-1)
            return mean[0] if at.is_single else mean
        if not self._may_break:
            return self._evaluate(_value, at)
        self.region.require(at.t, at.points)
        paid, broken = zip(*self._each(paid_from, at), strict=True)
        if at.is_single and broken[0]:
            refuse(self._at(at.values[0]).model, at.t[0], at.points[0], broken[0])
        told = paid if is_followed(self.network) else self._evaluate(_value, at)
        values = np.where(np.array(broken, bool), np.nan, told)
        return values[0] if at.is_single else values

    def learned_value(self, t: ArrayLike, m: Law, left: Left = None, **parameters: Any) -> Any:
        """The network's own value. It follows no flow, and takes a law between counts too."""
        return self._evaluate(_value, self._points(t, m, left, parameters, counted=False))

    def values(self, t: ArrayLike, m: Law, **parameters: Any) -> np.ndarray:
        """A game's U, (d,) or (n, d). `value` is its mean over the agents."""
        if self.kind != "game":
            raise ProblemError("only a game's run has a value for each state. Train with --game.")
        return self._evaluate(_values, self._points(t, m, None, parameters))

    def polished(self, t: ArrayLike, m: Law, left: Left = None, **parameters: Any) -> list:
        """For each point, the `Plan` or `Equilibrium` that the feedback leads to, to 1e-6."""
        if self.agents:
            raise ProblemError("a run of N agents has no polish. `mfcp agents` is exact for a few.")
        return self._each(polished, self._points(t, m, left, parameters))

    def gradient(self, t: ArrayLike, m: Law, left: Left = None, **parameters: Any) -> np.ndarray:
        """The gradient in m, (d,) or (n, d). Only the differences of its entries have meaning."""
        return self._evaluate(_gradient, self._points(t, m, left, parameters))

    def sensitivities(
        self, t: ArrayLike, m: Law, left: Left = None, **parameters: Any
    ) -> dict[str, Any]:
        """The network's dV/dθ for each varied parameter, with the law held: a float, or (n,)."""
        if not self.ranges:
            raise ProblemError(
                "this run varies no parameter. Train with `vary`, or plan with `sensitivities`."
            )
        slopes = self._evaluate(_sensitivities, self._points(t, m, left, parameters))
        return dict(zip(self.ranges, slopes.T, strict=True))

    def rates(self, t: ArrayLike, m: Law, left: Left = None, **parameters: Any) -> np.ndarray:
        """The rates per head under the feedback, (d, d) or (n, d, d), with a zero diagonal."""
        return self._evaluate(_rates, self._points(t, m, left, parameters), self.model.size**2)

    def controls(
        self, t: ArrayLike, m: Law, left: Left = None, **parameters: Any
    ) -> dict[str, Any]:
        """The feedback, under the problem's names for its controls."""
        at = self._points(t, m, left, parameters)
        return self._evaluate(_controls, at, self.model.lower.size)

    def listed_controls(
        self, t: ArrayLike, m: Law, left: Left = None, *, aim: bool = True, **parameters: Any
    ) -> np.ndarray:
        """The feedback with one entry for each of `model.control_labels`, (k,) or (n, k).

        Without `aim`, a target's multiplier is the network's guess, and no flow is followed.
        """
        at = self._points(t, m, left, parameters)
        return self._evaluate(_listed_controls, at, self.model.lower.size, aim)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a run folder that `load_run` and the commands open."""
        with claimed(Path(path), overwrite=overwrite):
            write_run(Path(path), *to_data(self))

    def __repr__(self) -> str:
        measured = self.verdict or "Its error has not been measured."
        size = f"{self.model.size} states, {self.checkpoint.steps} steps"
        return f"Solution of {size}. {self.about}.\n{measured}"

    @property
    def _may_break(self) -> bool:
        """Resources are kept unless the verdict saw otherwise."""
        if not len(self.model.constraints):
            return False
        if not self.verdict or is_followed(self.network):
            return True
        return bool(self.verdict.left_out or (self.verdict.violation or 0) > KEPT)

    @property
    def _varied(self) -> Varied | None:
        return self.embedding.varied if self.embedding else None

    def _at(self, values: np.ndarray) -> Solution:
        if not self._varied:
            return self
        other = replace(self, model=self._varied.models.at(values), pinned=values)
        vars(other).update(network=at_values(self.network, values), region=self.region)
        return other

    def _points(
        self, t: ArrayLike, m: Law | None, left: Left, parameters: Any, counted: bool = True
    ) -> _Points:
        parameters = dict(parameters or {})
        rounds = parameters.pop("round", False)
        times, *parts = points_of(self.model, t, self.law_of(m, rounds) if counted else m, left)
        values = self.chosen(parameters)
        if times.ndim and values.ndim > 1 and len(times) != len(values):
            raise ProblemError(
                f"there are {len(times)} points, but {len(values)} values of a parameter."
            )
        shape = np.broadcast_shapes(times.shape, values.shape[:-1])
        rows = (
            np.broadcast_to(x, (*(shape or [1]), x.shape[-1]))
            for x in (np.concatenate(parts, -1), values)
        )
        return _Points(np.broadcast_to(times, shape or 1), next(rows), next(rows), not shape)

    def _each(self, answer: Callable, at: _Points) -> list:
        def one(t: float, point: np.ndarray, values: np.ndarray) -> Any:
            return answer((own := self._at(values)).model, own.network, t, point)

        return list(on_threads(one, *at[:3]))

    def _evaluate(self, quantity: Callable, at: _Points, numbers: int = 0, aim: bool = True) -> Any:
        self.region.require(at.t, at.points)
        points = aimed(self.model, self.network, *at[:3]) if aim else at.points
        most = max(1, CHUNK // max(numbers, 32 * self.model.size))
        size = next((n for n in (1, 16, 256) if len(at.t) <= n <= most), min(most, 4096))
        model = self.embedding.model if self.embedding else self.model
        each = partial(_batched, quantity, model, self.network)
        batch = in_batches(each, size, at.t, points, at.values)
        return jax.tree.map(lambda x: x[0], batch) if at.is_single else batch


class _Points(NamedTuple):
    """A batch. After its law, a point holds what is left of each budget."""

    t: np.ndarray
    points: np.ndarray
    values: np.ndarray
    is_single: bool


@partial(jax.jit, static_argnums=(0, 1))
def _batched(quantity: Callable, model: Model, network: Learned, *columns: Array) -> Any:
    def one(t: Array, m: Array, values: Array) -> Any:
        return quantity(model, at_values(network, values), t, m)

    return jax.vmap(one)(*columns)


def load_run(path: PathLike, model: Model | None = None) -> Solution:
    """Open a run folder, and turn on float64. A hand-written Model's run needs that `model`."""
    return from_data(*read_run(Path(path)), model=model, run=str(path))


def to_data(solution: Solution) -> tuple[Record, dict[str, Arrays]]:
    model = solution.source
    record = {
        "written_by": f"mfcp-compiler {__version__}",
        "kind": solution.kind,
        "states": list(model.states),
        "verdict": asdict(solution.verdict) if solution.verdict else None,
        "region": solution.region.describe(),
        "training": solution.checkpoint.record,
    }
    if solution.embedding:
        record["extent"] = asdict(solution.embedding.extent)
    if solution.ranges:
        record["ranges"] = solution.ranges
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
    if "ranges" in record and not with_formulas(model).layout.form.ranges:
        model = restore(record, archives["problem"])
    verdict = Verdict(**record["verdict"]) if record["verdict"] else None
    varied = varied_of(model, record.get("ranges", {}))
    embedding = Embedding(model, Extent(**record["extent"]), varied) if "extent" in record else None
    return Solution(model, checkpoint_of(record, archives), verdict, embedding)


def _value(model: Model, network: Learned, t: Array, m: Array) -> Array:
    return network.value(t, m)


def _values(model: Model, network: Learned, t: Array, m: Array) -> Array:
    return values_at(network, t, m)


def _gradient(model: Model, network: Learned, t: Array, m: Array) -> Array:
    return network.gradient(t, m)


def _sensitivities(model: Model, network: Embedded, t: Array, m: Array) -> Array:
    return jax.grad(lambda values: at_values(network, values).value(t, m))(network.values)


def _rates(model: Model, network: Learned, t: Array, m: Array) -> Array:
    if isinstance(network, Embedded) and (varied := network.embedding.varied):
        model = varied.models.traced(network.values, model)
    return model.graph.matrix(model.field(t, m[: model.size], network.control(t, m)).rates)


def _controls(model: Model, network: Learned, t: Array, m: Array) -> dict[str, Array]:
    return dict(model.name_controls(network.control(t, m)))


def _listed_controls(model: Model, network: Learned, t: Array, m: Array) -> Array:
    return model.listed_controls(network.control(t, m))

"""A control problem as pure JAX functions: all that the solvers know of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model.constraints import Constraints
from mfcp_compiler.model.control_set import ControlSet
from mfcp_compiler.model.graph import Graph
from mfcp_compiler.model.state_space import StateSpace
from mfcp_compiler.model.timeline import Timeline
from mfcp_compiler.model.traces import growing_sets
from mfcp_compiler.model.work import operations

Policy = Callable[[Array, Array], Array]
"""A feedback (t, m) -> control."""


FADED = 18.0
"""The discount rate times the time at which a flow with no horizon is cut off."""
MOST_IN_A_GAME = 1000
"""States."""
_PROBES = 8


class Field(NamedTuple):
    """What a control does at one point."""

    rates: Array  # an edge array
    drift: Array  # (d,)
    terms: dict[str, Array]  # of F, each a scalar

    @property
    def cost(self) -> Array:
        return sum(self.terms.values(), jnp.zeros((), self.drift.dtype))

    @property
    def listed_terms(self) -> Array:
        return jnp.array([self.terms[name] for name in sorted(self.terms)], self.drift.dtype)


@dataclass(frozen=True, eq=False)
class Bound:
    """A function whose first argument is a model's parameters, which follow the model's own."""

    function: Callable
    parameters: Mapping[str, Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(self.parameters, *arguments)


def _shared[Value](function: Callable[[Any], Value]) -> cached_property[Value]:
    """A property that is worked out once, for a model's origin."""
    name = function.__name__
    return cached_property(
        wraps(function)(lambda x: function(x) if x.origin is x else getattr(x.origin, name))
    )


def _concrete[Value](function: Callable[[Any], Value]) -> cached_property[Value]:
    """A property in NumPy. While the parameters are traced, it is the origin's."""

    @wraps(function)
    def read(model: Model) -> Value:
        is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(model))
        return getattr(model.origin, function.__name__) if is_traced else function(model)

    return cached_property(read)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """The functions take one point: a time t, a law m (d,), and a control u shaped like `lower`.

    An edge array has the shape `graph.shape`. Drift and H are derived from the fields. As a pytree
    it has no leaves, unless it has `parameters`: then those, the discount and the horizon.
    """

    states: tuple[str, ...]
    graph: Graph
    horizon: float
    """It may be inf, if there is a discount and nothing depends on t."""
    lower: np.ndarray
    upper: np.ndarray
    rates: Callable[[Array, Array, Array], Array]
    """(t, m, u) -> the rate per head on each edge."""
    running_costs: Callable[[Array, Array, Array], Mapping[str, Array]]
    """(t, m, u) -> for each term, its cost per head in each state (d,), jumps included."""
    terminal_costs: Callable[[Array], Array]
    """m -> g per head in each state, (d,)."""
    maximiser: Callable[[Array, Array, Array], Array]
    """(t, m, z) -> the control that maximises -sum_e m_i Q_e z_e - F, for a price z per edge."""
    idle: Policy
    """Doing nothing: the lowest control that minimises the costs per head, jumps aside."""
    initial: np.ndarray
    discount: float = 0.0
    domain: Callable[[Array], Array] | None = None
    """m -> whether starts may be drawn there. None means the whole simplex."""
    jumps: tuple[float, ...] = ()
    """The times in (0, T), ascending, at which data jump or bend. Data are right-continuous."""
    name_controls: Callable[[Array], Mapping[str, Array]] = lambda u: {"u": u}
    """u -> its parts under the user's names."""
    control_members: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    """For some of those parts, the names along each axis. An axis with none is numbered."""
    start_date: str | None = None
    """The date at t = 0, in ISO 8601. With one, time is in days."""
    edge_controls: bool = False
    """Whether u is an edge array. On a dense graph, a u of shape (d, d) always is."""
    shares_controls: bool = False
    may_be_infinite: bool = False
    """Whether the maximiser may return an infinite control, as it does where the sup is +inf."""
    floor: float = 0.0
    """A mass added to every state, so that a cost singular on a face takes its limit there."""
    classes: Sequence[int] | None = None
    """For each state a label. Swapping two states with one label changes neither H nor G."""
    smoothing: Callable[[Array], Mapping[str, Any]] | None = None
    """A width, at most 1 -> the rates and costs, with steps and kinks in m rounded off that far."""
    kinks: Callable[[], np.ndarray] | None = None
    """() -> rows a, (k, d), such that a cost or a rate jumps or bends where a . m = 0."""
    cones: Callable[[], np.ndarray] | None = None
    """() -> matrices A, (k, d, d), such that a cost or a rate holds the norm of A m."""
    constraints: Constraints = field(default_factory=Constraints)
    """The maximiser keeps those that are resources."""
    constraint_sides: Callable[[Array, Array, Array], tuple[Array, Array]] | None = None
    """(t, m, u) -> each constraint's left side and its bound. A budget has its integrand."""
    budget_maximiser: Callable[[Array, Array, Array, Array], Array] | None = None
    """(t, m, z, prices) -> the maximiser when what each budget integrates is paid for too."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The numbers that vary, which the `Bound` functions read in place of those compiled in."""

    @property
    def origin(self) -> Model:
        """The model whose compiled programs this one shares."""
        return vars(self).get("_origin", self)

    def with_parameters(self, parameters: Mapping[str, Any], **changes: Any) -> Model:
        """A model of the same origin."""
        bound: dict = {
            k: Bound(x.function, parameters) for k, x in vars(self).items() if type(x) is Bound
        }
        model = replace(self, **bound, **changes, parameters=parameters)
        vars(model)["_origin"] = self.origin
        return model

    def tree_flatten(self) -> tuple[tuple, Model]:
        varying = (dict(self.parameters), self.discount, self.horizon) if self.parameters else ()
        return varying, self.origin

    @classmethod
    def tree_unflatten(cls, origin: Model, children: tuple) -> Model:
        if not children:
            return origin
        return origin.with_parameters(children[0], discount=children[1], horizon=children[2])

    @property
    def size(self) -> int:
        return len(self.states)

    @property
    def players(self) -> int:
        """In a game, the first so many states hold the agents."""
        return self.size

    @property
    def is_open(self) -> bool:
        return self.graph.is_open

    @property
    def is_endless(self) -> bool:
        return math.isinf(self.origin.horizon)

    @property
    def end(self) -> float:
        """T or, with no horizon, the time by which the discount has left nothing that counts."""
        return FADED / self.discount if self.is_endless else self.horizon

    @property
    def entries(self) -> int:
        """The numbers that one evaluation of the field holds, by which memory goes."""
        return max(math.prod(self.graph.shape), self.lower.size) + self.size

    @_shared
    def work(self) -> float:
        """The operations in one evaluation of the sup and its field."""

        def optimal(t: Array, m: Array) -> Field:
            return self.field(t, m, self.optimal_control(t, m, m))

        return operations(optimal, np.zeros(()), np.zeros(self.size))

    @_shared
    def field_work(self) -> float:
        return operations(self.field, np.zeros(()), np.zeros(self.size), self.lower)

    @cached_property
    def state_space(self) -> StateSpace:
        return StateSpace(self.graph, self.initial, self.domain)

    @_concrete
    def control_set(self) -> ControlSet:
        return ControlSet(self.lower, self.upper, 10 * max(1, 1 / self.end))

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.end, self.jumps)

    @_shared
    def kink_planes(self) -> np.ndarray:
        return self.kinks() if self.kinks else np.zeros((0, self.size))

    @_shared
    def cone_maps(self) -> np.ndarray:
        return self.cones() if self.cones else np.zeros((0, self.size, self.size))

    @_shared
    def growing_sets(self) -> np.ndarray:
        """Masks, (k, d), of the states that grow from a trace. None are sought in a huge model."""

        def rates(m: Array) -> Array:
            u = self.control_set.sample(0.37) + 0 * m[0]
            return self.graph.listed(self.field(0.37 * self.end + 0 * m[0], m, u).rates)

        if self.size * self.entries > 2**24:
            return np.zeros((0, self.size), bool)
        with jax.core.eval_context():  # it may first be asked for under `jit`
            at_vertices = np.asarray(jax.jit(jax.vmap(rates))(np.eye(self.size)))
        return growing_sets(self.graph, at_vertices * self.end > 1e-20)

    @_concrete
    def constraint_sizes(self) -> np.ndarray:
        """The size of each bound or, where that is 0, of what the left side can be, (n,)."""
        if not len(self.constraints):
            return np.zeros(0)
        rng, count = np.random.default_rng(0), _PROBES
        spread = rng.dirichlet(np.ones(self.size), count) * (self.initial.sum() or 1)
        controls = np.array([self.control_set.sample(rng.random(self.lower.shape)) for _ in spread])
        points = np.linspace(0, self.end, count), (self.initial[None] + spread) / 2, controls
        with jax.core.eval_context():
            sides = _sides(self, *points)
        left, bound = (np.nanmax(np.abs(np.asarray(x)), axis=0) for x in sides)
        left[self.constraints.rows("budget")] *= self.end
        return np.where(bound > 0, bound, np.where(left > 0, left, 1))

    @_concrete
    def allowances(self) -> np.ndarray:
        """The whole of each budget."""
        if not len(rows := self.constraints.rows("budget")):
            return np.zeros(0)
        point = 0.0, self.initial, self.control_set.sample(0.5)
        with jax.core.eval_context():
            bounds = _sides(self, *(np.repeat([x], _PROBES, axis=0) for x in point))[1]
        return np.asarray(bounds)[0, rows]

    @_shared
    def control_labels(self) -> tuple[str, ...]:
        """A label for each real entry of u, such as `u`, `alpha[2]` or `a[0->1]`."""
        labels = []
        for name, part in self.name_controls(jnp.asarray(self.lower)).items():
            if self.is_on_edges(part):
                ends = zip(self.graph.source, self.graph.target, strict=True)
                labels += [f"{name}[{self.states[i]}->{self.states[j]}]" for i, j in ends]
            else:
                named = self.control_members.get(name, [()] * part.ndim)
                axes = (x or map(str, range(n)) for x, n in zip(named, part.shape, strict=True))
                labels += [f"{name}[{', '.join(at)}]" if at else name for at in product(*axes)]
        return tuple(labels)

    @_shared
    def control_slots(self) -> np.ndarray:
        """Where each listed control stands in the flattened u, which may hold padding."""
        places = np.arange(self.lower.size, dtype=float).reshape(self.lower.shape)
        return np.asarray(self.listed_controls(places)).astype(int)

    @_shared
    def term_names(self) -> list[str]:
        """The running terms, in the order of their keys, and then "terminal" for g."""
        keys = sorted(jax.eval_shape(self.field, 0.0, self.initial, self.lower).terms)
        return [*("terminal (running)" if key == "terminal" else key for key in keys), "terminal"]

    def require_game(self) -> None:
        """Refuse what belongs to no one agent."""
        for name, kind in zip(self.constraints.names, self.constraints.kinds, strict=True):
            raise ProblemError(
                f"a game cannot take the constraint '{name}', a {kind} that binds the whole "
                "population and no one agent. Put a price on it in f or g instead or, if it limits "
                "what one agent can do, write it as the control's bound under [controls]."
            )
        if self.size > MOST_IN_A_GAME:
            raise ProblemError(f"a game has at most {MOST_IN_A_GAME} states, not {self.size}.")
        self._require_owned()

    def _require_owned(self) -> None:
        if self.shares_controls:
            raise ProblemError(
                "a game cannot take a control that several states share. Give each its own."
            )

    def listed_controls(self, u: ArrayLike) -> Array:
        """One control, as a vector in the order of `control_labels`."""
        u = jnp.asarray(u)
        parts = [
            self.graph.listed(part) if self.is_on_edges(part) else part.ravel()
            for part in self.name_controls(u).values()
        ]
        return jnp.concatenate([jnp.zeros(0, u.dtype), *parts])

    def is_on_edges(self, part: Array | np.ndarray) -> bool:
        """Whether u, or a named part of it, is an edge array."""
        return part.shape == self.graph.shape and (self.edge_controls or part.ndim == 2)

    def smoothed(self, width: Array | float | None) -> Model:
        if width is None or self.smoothing is None:
            return self
        return replace(self, **self.smoothing(jnp.asarray(width)))

    def describe(self, t: float, m: np.ndarray) -> str:
        """A point in words. Of many states, it names the fullest."""
        m = np.where(np.abs(m) < 1e-15, 0, m)
        held = np.arange(len(m)) if len(m) <= 12 else np.flatnonzero(m)
        shown = np.sort(held[np.argsort(-m[held], kind="stable")[:12]])
        masses = ", ".join(f"{self.states[i]}={m[i]:.6g}" for i in shown)
        return f"t = {t:.6g}, m = ({masses}{', ...' if len(held) > 12 else ''})"

    def lifted(self, m: Any) -> Any:
        """The law as the formulas read it."""
        return m + self.floor

    def fading(self, span: Any) -> Any:
        """The discount factor over a span of time."""
        return (jnp if isinstance(span, Array) else np).exp(-self.discount * span)

    def field(self, t: Array, m: Array, u: Array) -> Field:
        m = self.lifted(m)
        rates = self.rates(t, m, u)
        terms = {name: jnp.sum(m * cost) for name, cost in self.running_costs(t, m, u).items()}
        return Field(rates, self.graph.drift(m, rates), terms)

    def leaving(self, t: Array, m: Array, u: Array, rates: Array) -> Array:
        """The rate at which each mass relaxes, which bounds the length of a step, (d,)."""
        return self.graph.outgoing(rates)

    def terms_per_head(self, t: Array, m: Array, u: Array, z: Array) -> tuple[Array, list[Array]]:
        """The priced rate on each edge, and each term's cost per head, (d,)."""
        m = self.lifted(m)
        return self.rates(t, m, u) * z, list(self.running_costs(t, m, u).values())

    def sides(self, t: Array, m: Array, u: Array) -> tuple[Array, Array]:
        """The left side and the bound of each constraint, (n,)."""
        if self.constraint_sides is None:
            return m[:0], m[:0]
        return self.constraint_sides(t, self.lifted(m), u)

    def violations(self, left: np.ndarray, bound: np.ndarray) -> np.ndarray:
        """Of each constraint, from both its sides along a flow, (k, n)."""
        return self.constraints.violations(left, bound, self.constraint_sizes / 100)

    def terminal_cost(self, m: Array) -> Array:
        m = self.lifted(m)
        return jnp.sum(m * self.terminal_costs(m))

    def control_at_prices(self, t: Array, m: Array, z: Array) -> Array:
        """The maximiser, held fixed under differentiation (the envelope theorem)."""
        return self._maximised(t, self.lifted(m), z)

    def held_to_resources(self, t: Array, m: Array, u: Array) -> Array:
        """u itself, with a slope in m that keeps each binding resource binding.

        With that slope the envelope theorem holds as it does in a box.
        """
        if not len(rows := self.constraints.rows("resource")):
            return u

        def excess(m: Array, u: Array) -> Array:
            return jnp.subtract(*self.sides(t, m, u))[rows]

        fixed, width = jax.lax.stop_gradient(m), self.control_set.width
        free = jnp.minimum(u - self.lower, self.upper - u) > 1e-9 * width
        slopes = jax.jacrev(excess, 1)(fixed, u) * jnp.where(free, width, 0)[None]
        slopes = slopes.reshape(len(rows), -1)
        reach = jnp.linalg.norm(slopes, axis=1)
        units = jnp.where(jnp.abs(excess(fixed, u)) < 1e-7 * reach, 1 / reach, 0)
        slopes, moved = units[:, None] * slopes, units * (excess(m, u) - excess(fixed, u))
        if len(rows) > 1:
            moved = jnp.linalg.inv(slopes @ slopes.T + 1e-9 * np.eye(len(rows))) @ moved
        return u - width * (moved @ slopes).reshape(u.shape)

    def optimal_control(self, t: ArrayLike, m: ArrayLike, p: ArrayLike) -> Array:
        t, m, p = self._point(t, m, p)
        return self.control_at_prices(t, m, self.graph.prices(p))

    def hamiltonian(self, t: ArrayLike, m: ArrayLike, p: ArrayLike) -> Array:
        t, m, p = self._point(t, m, p)

        def total(lifted: Array) -> Array:
            gains = self._gains(t, lifted, p)
            if self.may_be_infinite:
                gains = jnp.where((m == 0) & jnp.isinf(gains), 0.0, gains)
            return jnp.sum(lifted * gains)

        return self.limit(total, m)

    def state_hamiltonians(self, t: ArrayLike, m: ArrayLike, p: ArrayLike) -> Array:
        if self.shares_controls:
            raise ProblemError(
                "H does not split by state here: states share a control or a resource, "
                "or the population is open."
            )
        t, m, p = self._point(t, m, p)
        return self.limit(lambda lifted: self._gains(t, lifted, p), m)

    def optimal_rates(self, t: ArrayLike, m: ArrayLike, p: ArrayLike) -> Array:
        """Q at the maximiser, (d, d), with a zero diagonal."""
        t, m, p = self._point(t, m, p)
        return self.graph.matrix(self.field(t, m, self.optimal_control(t, m, p)).rates)

    def limit(self, function: Callable[[Array], Array], m: Array) -> Array:
        """function(m + floor), but +-inf where that stands for an infinite limit on a face.

        A divergence shows as steps that do not shrink when the floor does.
        """
        value = function(self.lifted(m))
        if not self.floor:
            return value
        lower = jnp.stack([jnp.where(m == 0, self.floor**k, self.lifted(m)) for k in (1.5, 2)])
        near, nearer = jax.vmap(function)(jax.lax.stop_gradient(lower))
        step, next_step = near - value, nearer - near
        moves = jnp.abs(step) > 1e-9 * jnp.abs(value) + self.floor**0.25
        diverges = moves & (jnp.isinf(near) | (next_step / step > 0.99))
        return jnp.where(diverges, jnp.copysign(jnp.inf, jax.lax.stop_gradient(step)), value)

    def _maximised(self, t: Array, m: Array, z: Array) -> Array:
        """A numeric sup that fails its certificate gives NaN: an error, if it can be seen."""
        t, m, z = jax.lax.stop_gradient((t, m, z))
        u = self.maximiser(t, m, z)
        if not isinstance(u, jax.core.Tracer) and np.isnan(u).any() and np.isfinite(z).all():
            law = np.array2string(np.asarray(m), precision=4, threshold=12)
            raise ProblemError(
                f"the sup in H could not be found at t = {t}, m = {law}: a cost or a rate is "
                "undefined there, or the numeric solver failed its certificate."
            )
        return u

    def _gains(self, t: Array, m: Array, p: Array) -> Array:
        """-sum_j Q_ij z_ij - f_i at the maximiser, (d,), for a law that has its floor."""
        u = self._maximised(t, m, self.graph.prices(p))
        if not self.may_be_infinite:
            return self._gains_of(t, m, p, u)
        # An infinite control is passed on as NaN, which marks the states that it acts in.
        gains = self._gains_of(t, m, p, jnp.where(jnp.isinf(u), jnp.nan, u))
        marked = jnp.isnan(gains) | ~jnp.isnan(gains).any()
        return jnp.where(jnp.isinf(u).any() & marked, jnp.inf, gains)

    def _gains_of(self, t: Array, m: Array, p: Array, u: Array) -> Array:
        graph, rates = self.graph, self.rates(t, m, u)
        moved = (
            graph.per_head(m, rates * graph.prices(p))
            if self.is_open
            else graph.generator(rates, p)
        )
        return -sum(self.running_costs(t, m, u).values(), moved)

    def _point(self, t: ArrayLike, m: ArrayLike, p: ArrayLike) -> tuple[Array, Array, Array]:
        t, m, p = (jnp.asarray(x, dtype=float) for x in (t, m, p))
        if (t.shape, m.shape, p.shape) != ((), (self.size,), (self.size,)):
            raise ProblemError(
                f"expected a number t, and m and p of length {self.size}; got the shapes "
                f"{t.shape}, {m.shape} and {p.shape}. Use jax.vmap for a batch."
            )
        return t, m, p


_sides = jax.jit(jax.vmap(Model.sides, (None, 0, 0, 0)))

"""What keeps a learned feedback within caps and budgets.

No cap or end of a budget is closed in on faster than at the rate `urgency`: the feedback is mixed
with the safest control as far as that needs. What no control can prevent at the last moment is
left to penalties, so that V sees it coming.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.equations.excess import along, excess_of
from mfcp_compiler.equations.extent import Extent
from mfcp_compiler.model import Model

_DEAR = 1e9
"""Times the size of V: a price at which nothing else counts."""
_DOUBT, _BAND = 0.05, 0.15
"""The share of a cap's price that is in doubt, and of the cap within which it is."""
_STEPS = 2
"""In the time in which a bound is closed in on. With fewer, rollouts overshoot it."""
_LAST_MOMENT = 0.1
"""As a share of the time in which a bound is closed in on."""
_LOOKS = 48
"""The steps by which a start is tried."""
_MOMENTS = 5
"""At which a cap that moves is read, to tell where starts are of use."""


@dataclass(frozen=True, eq=False)
class Safeguard:
    model: Model
    extent: Extent

    @cached_property
    def caps(self) -> np.ndarray:
        return self.model.constraints.rows("cap")

    @cached_property
    def budgets(self) -> np.ndarray:
        """Among the budgets, those whose spending can be stopped."""
        return np.flatnonzero(np.isin(self.model.constraints.rows("budget"), self.extent.stoppable))

    @property
    def count(self) -> int:
        return len(self.caps) + len(self.budgets)

    def kept(self, t: Array, m: Array, left: Array, z: Array, prices: Array) -> Array:
        """The maximiser at these prices of the edges and of spending, made safe."""
        t = jnp.asarray(t, float)
        if len(self.caps):
            doubt = self.model.graph.prices(self._doubt(t, m, z))
            bold, wary = (self._best(t, m, z + side * doubt, prices) for side in (-1, 1))
            u = self._mixed(t, m, left, bold, wary)
        else:
            u = self._best(t, m, z, prices)
        for _ in range(min(self.count, 2)):
            over = jnp.maximum(self._haste(t, m, left, u), 0)
            weights = _DEAR * self.extent.cost * over / (over.max() + 1e-300)
            of_caps, of_budgets = jnp.split(weights, [len(self.caps)])
            push = jax.grad(lambda m, w=of_caps: w @ self._foreseen(t, m))(m)
            dearer = prices.at[self.budgets].add(of_budgets / self.model.allowances[self.budgets])
            safe = self._best(t, m, z + self.model.graph.prices(push), dearer)
            u = self._mixed(t, m, left, u, safe)
        return u

    def _doubt(self, t: Array, m: Array, z: Array) -> Array:
        """A share of the part of the costate that is the price of the caps that can be held here.

        Along a cap that price leaves the controls indifferent, so the least error in it would hold
        the flow short of the cap. With the price in doubt, the cap itself decides.
        """
        model, box = self.model, self.model.control_set
        excess, pull = jax.vjp(partial(self._foreseen, t), m)

        def effects(u: Array) -> tuple[Array, Array]:
            field = model.field(t, m, u)
            rise = jax.jvp(self._foreseen, (t, m), (jnp.ones_like(t), field.drift))[1]
            return (both := jnp.append(rise, jnp.sum(model.graph.fluxes(m, field.rates) * z))), both

        slopes, middle = jax.jacrev(effects, has_aux=True)(jnp.asarray(box.sample(0.5)))
        slopes = (slopes * box.width[None]).reshape(len(middle), -1)
        prices = slopes[:-1] @ slopes[-1] / (jnp.sum(slopes[:-1] ** 2, axis=1) + 1e-300)
        can_be_held = middle[:-1] < jnp.abs(slopes[:-1]).sum(axis=1) / 2
        nearness = jnp.clip(1 + excess / _BAND, 0, 1)
        return pull(jnp.where(can_be_held, _DOUBT * nearness * jnp.maximum(prices, 0), 0))[0]

    def _mixed(self, t: Array, m: Array, left: Array, u: Array, safer: Array) -> Array:
        """As little of the safer control as ends the haste, or all of it."""
        over, under = (self._haste(t, m, left, x) for x in (u, safer))
        room = jnp.where((over > 0) & (under < over), -under / (over - under), 1).min()
        return jnp.where(room < 1, safer + jnp.maximum(room, 0) * (u - safer), u)

    def limits(self, t: Array, m: Array, left: Array, u: Array) -> Array:
        """All that bounds the controls at one point. None of it may be positive."""
        constraints = self.model.constraints
        shared = constraints.excess(*self.model.sides(t, m, u))[constraints.rows("resource")]
        return jnp.append(shared, self._haste(t, m, left, u))

    def nearing(self, t: Array, m: Array, left: Array, u: Array) -> Array:
        """The steps for each unit of time that closing in on the bounds takes."""
        excess, rise = self._motion(t, m, left, u)
        rates = (rise + 1e-4 * self._urgency(t)) / jnp.maximum(-excess, 1e-4)
        rates = jnp.where(
            np.arange(self.count) < len(self.caps), rates, jnp.minimum(rates, 1e4 * rise)
        )
        return _STEPS * jnp.minimum(rates, self._urgency(t)).max(initial=0)

    def slopes(self) -> np.ndarray:
        """The most, as a share of its size, that a head in each state adds to a cap or a target."""
        model, rows = self.model, self.model.constraints.rows("cap", "target")
        if not len(rows):
            return np.zeros(model.size)
        shares = partial(excess_of, model, rows, 0.0)
        with jax.core.eval_context():
            law = 0.9 * model.initial + 0.1 * model.state_space.even
            return np.abs(np.asarray(jax.jit(jax.jacfwd(shares))(law))).max(axis=0)

    def is_viable(self, m: Array) -> Array:
        """Roughly, whether the safest control at each moment keeps the caps from m."""
        model, unpriced = self.model, jnp.zeros(len(self.model.allowances))
        h = min(model.end / _LOOKS, 1 / self.extent.urgency)

        def halfway(m: Array, given: tuple[Array, Array]) -> Array:
            t, start = given
            push = jax.grad(lambda m: jax.nn.logsumexp(4 * self._foreseen(t, m)))(m)
            z = _DEAR * self.extent.cost * model.graph.prices(push)
            drift = model.field(t, m, self._best(t, model.lifted(m), z, unpriced)).drift
            return jnp.maximum(start + h / 2 * drift, 0)

        def step(m: Array, t: Array) -> tuple[Array, Array]:
            later = jnp.maximum(2 * halfway(halfway(m, (t, m)), (t + h / 2, m)) - m, 0)
            return later, self._cap_excess(t + h, later)

        return (jax.lax.scan(step, m, h * jnp.arange(float(_LOOKS)))[1] < _BAND / 10).all()

    def may_start(self, m: Array) -> Array:
        times = jnp.linspace(0, self.model.end, _MOMENTS)
        caps = jax.vmap(self._cap_excess, (0, None))(times, m)
        lasting = excess_of(self.model, np.array(self.extent.lasting, int), self.model.end, m)
        return (caps <= 1e-12).all(axis=1).any() & (lasting <= 1e-12).all()

    def running_penalty(self, t: Array, m: Array, u: Array) -> Array:
        """On the haste that is left, while the excess rises. So it adds up to the peak excess."""
        excess, rise = along(self.model, self._cap_excess, t, m, u)
        over = rise + self._urgency(t)[: len(self.caps)] * (jnp.minimum(excess, 0) - 1e-9)
        return np.array(self.extent.penalties) @ jnp.maximum(over, 0)

    def _best(self, t: Array, m: Array, z: Array, prices: Array) -> Array:
        model, rows = self.model, self.model.constraints.rows("budget")
        if not (len(rows) and model.budget_maximiser):
            return model.maximiser(t, m, z)
        prices = prices * model.constraints.orientation[rows]
        prices = jnp.where(model.constraints.equal[rows], prices, jnp.maximum(prices, 0))
        return model.budget_maximiser(t, m, z, prices)

    def _urgency(self, t: Array) -> Array:
        """Where controls act at once it grows towards T, so that a flow may end on the bound."""
        usual, lags = self.extent.urgency, np.append(self.extent.lags, 0 * self.budgets)
        return usual + 2.0 * (lags == 0) / (self.model.end - t + _LAST_MOMENT / usual)

    def _cap_excess(self, t: Array, m: Array) -> Array:
        return excess_of(self.model, self.caps, t, m)

    def _foreseen(self, t: Array, m: Array, depth: int | None = None) -> Array:
        """Each cap's excess, with as many of its rises added as no control acts on at once."""
        depth = max(self.extent.lags, default=0) if depth is None else depth
        if not depth:
            return self._cap_excess(t, m)
        middle = jnp.asarray(self.model.control_set.sample(0.5))
        excess, rise = along(self.model, partial(self._foreseen, depth=depth - 1), t, m, middle)
        return excess + jnp.where(
            np.array(self.extent.lags) >= depth, rise / self.extent.urgency, 0
        )

    def _motion(self, t: Array, m: Array, left: Array, u: Array) -> tuple[Array, Array]:
        """The excess of each cap and budget as a share of its size, and how fast it rises."""
        model, allowed = self.model, self.model.allowances
        excess, rise = along(self.model, self._foreseen, t, m, u)
        spending = model.sides(t, m, u)[0][model.constraints.rows("budget")]
        spent = (-left / allowed)[self.budgets], (spending / allowed)[self.budgets]
        return jnp.append(excess, spent[0]), jnp.append(rise, spent[1])

    def _haste(self, t: Array, m: Array, left: Array, u: Array) -> Array:
        excess, rise = self._motion(t, m, left, u)
        return rise + self._urgency(t) * excess

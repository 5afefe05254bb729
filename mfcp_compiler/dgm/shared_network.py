"""The default network: dense layers that see the whole law choose the coefficients of a basis."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfcp_compiler.dgm.devices import on_accelerator
from mfcp_compiler.dgm.features import (
    around_tips,
    clocks,
    growths,
    kink_powers,
    modes,
    outlook,
    root,
)
from mfcp_compiler.dgm.scales import Scales
from mfcp_compiler.dgm.signals import Signals, paces_of
from mfcp_compiler.model import Model
from mfcp_compiler.model.state_space import LEAST_TRACE

MOST_CLOCKS = 24
KINK_GAIN = 6.0
OWN_MODES = 3
LOGIT_GAIN = 10.0
"""The weights of the log-sums must move through decades in the steps that move the others by 1."""
SHARPNESS_GAIN = 2.0
"""Each unit learns how sharply it bends, on a logarithmic scale. Linear costs give V kinks."""
INPUT_GAINS = (1.5, 0.6, 1.6)
"""Of the shared modes, the masses and their roots."""
OUTPUT_GAIN = 0.2
DEPTH = 3
WAVES = 4
MOST_LOG_SUMS = 32


class Seen(NamedTuple):
    """All that the last layer builds on."""

    hidden: Array
    sums: list[Array]
    """Of smooth functions of each mass."""
    extras: list[Array]
    """What the data, the kinks and the cones add to the basis."""
    decays: Array
    """Of the terminal cost, at a few paces."""
    ramp: Array
    level: Array


@dataclass(eq=False)
class SharedNetwork:
    """phi = G * a decay + level(t) + a ramp * coefficients(t, m) . basis(t, m), which is G at T.

    The basis holds smooth functions of each mass: summed over all states, and within each class.
    """

    meets_terminal_cost: ClassVar = True

    model: Model
    width: int
    depth: int
    fastest: float
    scale: float
    terminal: bool
    ends: list[float]
    waves: int
    classes: list[int]
    """States of one class are seen only through sums over it."""
    shared_modes: int
    own_modes: int
    log_sums: int
    """Logarithms of learned sums of masses. What grows from a trace enters V that way."""
    growing: list[list[int]]
    times: np.ndarray
    outlook: np.ndarray
    """What is to come of the data, on the cells of `times`."""
    kinks: np.ndarray
    cones: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def sized(
        cls, model: Model, scales: Scales, signals: Signals, width: int | None
    ) -> SharedNetwork:
        classes = _classes(model)
        shared = _modes(np.bincount(classes).max())
        count = max(classes) + 1
        own = (
            0
            if count == 1
            else OWN_MODES
            if count == model.size
            else min(shared, max(OWN_MODES, 96 // count))
        )
        return cls(
            model,
            width=width or cls.usual_width(count),
            depth=DEPTH,
            fastest=scales.fastest,
            scale=scales.value,
            terminal=scales.terminal,
            ends=[*model.jumps * (len(model.jumps) <= MOST_CLOCKS), model.end],
            waves=WAVES,
            classes=classes,
            shared_modes=shared,
            own_modes=own,
            log_sums=min(MOST_LOG_SUMS, 2 * count + 6) * (count > 1),
            growing=scales.growing,
            times=signals.times,
            outlook=signals.outlook(),
            kinks=model.kink_planes,
            cones=model.cone_maps,
        )

    @classmethod
    def usual_width(cls, classes: int) -> int:
        """Many classes make each unit dear, and a processor then gains more from steps."""
        sixteens = max(2, 1.5 + 1.1 * np.log(classes))
        return 16 * round(
            2 * sixteens if on_accelerator() else min(sixteens, max(4, 500 / classes))
        )

    @property
    def scales(self) -> Scales:
        """As far as it has kept them."""
        return Scales(self.fastest, self.scale, self.terminal, self.ends[:-1], self.growing)

    def __post_init__(self) -> None:
        space, classes = self.model.state_space, np.array(self.classes)
        self.count = int(classes.max()) + 1
        sizes = np.bincount(space.component)[space.component]
        self.even = np.where(space.even > 0, space.even, 1 / len(classes))
        self.top = root(sizes.astype(float))
        self.class_even = np.bincount(classes, self.even)
        # With this unit, a vertex is about as far from the even law for any number of classes.
        most = np.bincount(classes, sizes) / np.bincount(classes) ** 2
        self.spread = np.sqrt(most * len(space.masses))

    def __call__(self, dense: Callable, t: Array, m: Array, dtype: Any) -> Array:
        level, terminal, varying = self.parts(dense, t, m, dtype)
        return level + terminal + varying

    def parts(self, dense: Callable, t: Array, m: Array, dtype: Any) -> tuple[Array, Array, Array]:
        model, seen = self.model, self.seen(dense, t, m, dtype)
        terminal = model.terminal_cost(m.astype(float)).astype(dtype) if self.terminal else 0.0
        decays = terminal * seen.decays
        basis = jnp.concatenate([0.3 * decays, *(self.scale * x for x in seen.sums + seen.extras)])
        return seen.level, decays[2], seen.ramp * (dense("out", seen.hidden, len(basis)) @ basis)

    def seen(self, dense: Callable, t: Array, m: Array, dtype: Any) -> Seen:
        model = self.model
        m, left = m.astype(dtype), (model.end - t).astype(dtype)
        orders = np.arange(max(self.shared_modes, self.own_modes), dtype=dtype)
        damping = (1 + orders / 2) ** -1.5
        each = modes(len(orders), m, self.even.astype(dtype), self.top.astype(dtype))
        shared = each[: self.shared_modes].sum(axis=1) * damping[: self.shared_modes]
        own = self._by_class(each[: self.own_modes]) * damping[: self.own_modes, None]
        inputs = [
            clocks(t, np.array(self.ends), self.fastest, self.waves, dtype),
            INPUT_GAINS[0] * shared[1:],
        ]
        if self.count > 1:
            inputs += self._law(dense, self._by_class(m) / self.class_even.astype(dtype))
        if 1 < self.count < model.size:
            inputs.append(own[1:4].ravel())
        functions = []
        steady = [growths(model.end - t, model.end, model.discount, dtype)]
        if self.outlook.size:
            ahead = outlook(t, self.times, self.outlook, dtype)
            inputs.append(ahead)
            functions.append(ahead)
            slowness = 1 / (paces_of(model, self.fastest) * model.end)
            steady.append(ahead * slowness.repeat(len(ahead) // len(slowness)).astype(dtype))
        if self.kinks.size:
            functions.append(KINK_GAIN * kink_powers(self.kinks.astype(dtype) @ m))
        if self.cones.size:
            bearings, distances = around_tips(self.cones.astype(dtype) @ m)
            inputs.append(bearings)
            functions.append(distances)
        h = dense("in", jnp.concatenate(inputs), self.width)
        logs = dense("sharpness", jnp.zeros(0, dtype), self.depth * self.width)
        sharpness = jnp.exp(SHARPNESS_GAIN * logs).reshape(self.depth, self.width)
        for layer in range(1, self.depth):
            h = h + dense(f"hidden{layer}", _swish(h, sharpness[layer]), self.width)
        paces = paces_of(model, self.fastest).astype(dtype)
        decays = model.fading(left) / (1 + paces * left)
        ramp = self.fastest * left / (1 + self.fastest * left)
        rises = jnp.concatenate(steady)
        level = self.scale * dense("level", jnp.zeros(0, dtype), len(rises)) @ rises
        hidden = OUTPUT_GAIN * _swish(h, sharpness[0])
        return Seen(hidden, [shared, own.ravel()], functions, decays, ramp, level)

    def initial_layer(self, rng: np.random.Generator, name: str, shape: tuple) -> np.ndarray:
        if name == "logits":
            logits = 1.5 * rng.normal(size=(self.count + 1, self.log_sums))
            logits[-1] = np.linspace(-9, -1, self.log_sums)
            self._seed_traces(logits[:, : self.log_sums // 2])
            return logits.reshape(shape) / LOGIT_GAIN
        spreads = {"in": 0.2, "out": 0.0, "level": 0.0, "sharpness": 0.0}
        return spreads.get(name, 0.5 / shape[0] ** 0.5) * rng.normal(size=shape)

    def _seed_traces(self, logits: np.ndarray) -> None:
        """Sums over the sets that grow from traces, with floors from the least trace up."""
        sets = [np.take(self.classes, members) for members in self.growing]
        floors = np.linspace(np.log(LEAST_TRACE) - 2, -7, -(-logits.shape[1] // max(len(sets), 1)))
        for column, (floor, members) in zip(logits.T, product(floors, sets), strict=False):
            column[np.setdiff1d(range(self.count), members)] = floor - 15
            column[-1] = floor

    def _by_class(self, x: Array) -> Array:
        if self.count == self.model.size:
            return x
        return x @ np.eye(self.count, dtype=x.dtype)[self.classes]

    def _law(self, dense: Callable, ratio: Array) -> list[Array]:
        """From each class's mass over its even share."""
        logits = dense("logits", jnp.zeros(0, ratio.dtype), (self.count + 1) * self.log_sums)
        shares = jnp.exp(LOGIT_GAIN * logits).reshape(self.count + 1, self.log_sums)
        sums = ratio @ shares[:-1] / shares[:-1].sum(axis=0) + shares[-1]
        return [
            (ratio - 1) * (INPUT_GAINS[1] / self.spread).astype(ratio.dtype),
            (root(ratio) - 0.55) * (INPUT_GAINS[2] / self.count**0.5),
            (jnp.log(sums) + 1) / max(1, self.log_sums) ** 0.5,
        ]


def affine(matrix: Any, h: Array) -> Array:
    """A dense layer. Its last row is the bias."""
    return h @ matrix[:-1] + matrix[-1] if len(h) else jnp.asarray(matrix[-1])


def _swish(h: Array, sharpness: Array) -> Array:
    return h * jax.nn.sigmoid(sharpness * h)


def _modes(alike: int) -> int:
    """A sum over more states stands for a longer list of masses, and can afford finer modes."""
    return round(3 + 4.2 * np.log(alike))


def _classes(model: Model) -> list[int]:
    """The model's classes, if sums over them take fewer features than the states would."""
    if model.classes is not None:
        marks = [np.unique(model.classes, return_inverse=True)[1], model.state_space.component]
        classes = np.unique(marks, axis=1, return_inverse=True)[1].ravel()
        if (classes.max() + 1) * _modes(np.bincount(classes).max()) <= OWN_MODES * model.size:
            return classes.tolist()
    return list(range(model.size))

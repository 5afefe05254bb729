"""jinns on our equation: Adam, then the best of its second-order optimisers."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import jinns
import optax
from jax import Array
from jinns.data import PDENonStatioBatch
from jinns.loss import LossPDENonStatio, LossWeightsPDENonStatio, PDENonStatio
from jinns.optimizers import scale_by_SSBroyden_family, vanilla_ngd
from jinns.parameters import Params
from jinns.solver._utils import _loss_evaluate_and_gradient_step
from rivalry import Form, Trial, descend, logged, points
from true_values import value_error

import mfcp_compiler as mfcp

WIDTH = 20
RIDGES = (1e-2, 1e-5, 1e-8)
WARM_UP = 0.15
"""The share of the time that goes to Adam."""

State = tuple[Params, Any]
Step = Callable[[State, PDENonStatioBatch], State]


class Bellman(PDENonStatio):
    residual: Callable[[Array, Array], Array] = eqx.field(static=True, kw_only=True)

    def equation(self, t_x: Array, u: jinns.nn.PINN, params: Params) -> Array:
        slope = jax.grad(lambda point: u(point, params)[0])(t_x)
        return self.residual(t_x, slope)[None]


def loss_of(model: mfcp.Model) -> tuple[LossPDENonStatio, Params]:
    form = Form.of(model)
    u, weights = jinns.nn.PINN_MLP.create(
        key=jax.random.key(0),
        eq_type="PDENonStatio",
        eqx_list=(
            (eqx.nn.Linear, 2 + model.size, WIDTH),
            (jnp.tanh,),
            (eqx.nn.Linear, WIDTH, WIDTH),
            (jnp.tanh,),
            (eqx.nn.Linear, WIDTH, 1),
        ),
        input_transform=lambda x, _: form.inputs(x),
        output_transform=lambda x, n, _: form.output(x, n),
    )
    params = Params(nn_params=weights, eq_params={})
    with warnings.catch_warnings(action="ignore"):  # that there is no initial or boundary term
        loss = LossPDENonStatio(
            u=u,
            dynamic_loss=Bellman(residual=form.residual),
            loss_weights=LossWeightsPDENonStatio(dyn_loss=1.0),
            params=params,
        )
    return loss, params


def natural_step(loss: LossPDENonStatio, optimiser: optax.GradientTransformation) -> Step:
    """One step of `jinns.solve`, whose own loop cannot stop by the clock."""

    def step(state: State, batch: PDENonStatioBatch) -> State:
        params, memory = state
        _, _, finite, memory, *_ = _loss_evaluate_and_gradient_step(
            batch=batch,
            loss=loss,
            params=params,
            last_non_nan_params=params,
            state=memory,
            optimizer=optimiser,
        )
        return finite, memory

    return step


def broyden_step(loss: LossPDENonStatio, optimiser: optax.GradientTransformationExtraArgs) -> Step:
    def step(state: State, batch: PDENonStatioBatch) -> State:
        def total(params: Params) -> Array:
            return loss(params, batch)[0]

        params, memory = state
        value, slope = jax.value_and_grad(total)(params)
        move, memory = optimiser.update(slope, memory, params, value, slope, total, jax.grad(total))
        move = optax.tree.where(
            jnp.isfinite(optax.tree.norm(move)), move, optax.tree.zeros_like(move)
        )
        return optax.apply_updates(params, move), memory

    return step


def adam_step(loss: LossPDENonStatio, optimiser: optax.GradientTransformation) -> Step:
    def step(state: State, batch: PDENonStatioBatch) -> State:
        params, memory = state
        move, memory = optimiser.update(jax.grad(lambda p: loss(p, batch)[0])(params), memory)
        return optax.apply_updates(params, move), memory

    return step


def best(table: str, model: mfcp.Model, seconds: float) -> Trial:
    """Each second-order optimiser is given all the time that Adam leaves."""
    (loss, start), adam = loss_of(model), optax.adam(1e-2)
    fresh = (
        PDENonStatioBatch(domain_batch=x, border_batch=None, initial_batch=None)
        for x in points(model)
    )
    (((warm, _), first_steps, first),) = descend(
        adam_step(loss, adam), (start, adam.init(start)), fresh, [WARM_UP * seconds]
    )

    def error(params: Params) -> float:
        return value_error(table, model, lambda t, m: loss.u(jnp.append(t, m), params)[0])

    def attempt(name: str, step: Step, memory: Any, batches: Iterator[PDENonStatioBatch]) -> Trial:
        marks = list(descend(step, (warm, memory), batches, [seconds / 4 - first, seconds - first]))
        curve = tuple((first + spent, error(state[0])) for state, _, spent in marks)
        return logged(table, Trial(f"jinns: {name}", first_steps + marks[-1][1], curve))

    broyden = scale_by_SSBroyden_family()
    trials = [
        attempt("SSBroyden", broyden_step(loss, broyden), broyden.init(warm), repeat(next(fresh)))
    ]
    natural = partial(vanilla_ngd, linesearch=optax.scale_by_backtracking_linesearch(15))
    step = natural_step(loss, natural())  # the ridge is read from the state
    for ridge in RIDGES:
        memory = natural(gram_reg=ridge).init(warm)
        trials.append(attempt(f"natural gradient, ridge {ridge:g}", step, memory, fresh))
    return min(trials, key=lambda trial: trial.error)

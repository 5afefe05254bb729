"""Measure a game's U: against a table of true values, or against equilibria from fresh starts."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mfcp_compiler.dgm import ValueFunction
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.equations import master
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import Flow, idle_policy
from mfcp_compiler.games.equilibria import equilibria
from mfcp_compiler.games.exploitability import Strategy, outcome_of
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.verify.feedback import by_state, own_flow
from mfcp_compiler.verify.starts import Trials, chosen
from mfcp_compiler.verify.verdict import NOISE, Verdict, at_initial, finite, point_of

_SEARCHED = 3
"""Anchors, at the starts from which other equilibria are sought too."""


@dataclass
class GameTrials(Trials):
    """Each flow is also met by a best reply. U agrees with that at an equilibrium."""

    own: list[Flow] = field(default_factory=list)
    told: list[np.ndarray] = field(default_factory=list)
    replies: list[np.ndarray] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)

    def follow(self, t: np.ndarray, m: np.ndarray) -> None:
        super().follow(t, m)
        for flow, (own, reply, gain) in zip(
            new := self.flows[len(self.own) :], on_threads(self._met, new), strict=True
        ):
            self.own.append(own)
            self.told.append(np.asarray(_by_state(self.learned, flow.times[0], flow.laws[0])))
            self.replies.append(reply)
            self.gains.append(gain)
            self.spent += 2 * self.seconds_of(flow)

    def gaps(self, sampled: int) -> np.ndarray:
        return np.abs(_errors(self.told, self.replies, sampled)[0]).max(axis=1)

    @staticmethod
    def misfit(model: Model, phi: ValueFunction, typical: Array, t: Array, m: Array) -> Array:
        now = master.read(model, phi.output, t, m, values := phi.output(t, m))
        pace = 1 / (model.end - t) + model.discount + now.leaving + 3 * jnp.abs(now.drift).sum()
        return jnp.max(jnp.abs(now.residual) / pace / (jnp.abs(values) + typical))

    def _met(self, flow: Flow) -> tuple[Flow, np.ndarray, float]:
        own = own_flow(self.problem, self.learned, flow)
        return own, *_best_reply(own, own.policy)


def verify_game(
    trials: GameTrials,
    seconds: float,
    accept: float,
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
) -> tuple[Verdict, np.ndarray]:
    """The verdict, and the first start, which stands for `initial`."""
    trials.sample(0.3 * seconds, rng)
    sampled, model = len(trials.flows), trials.problem
    if np.isfinite(trials.paid).all():
        trials.climb(0.1 * seconds, rng)
    gaps = np.nan_to_num(trials.gaps(sampled), nan=1.0)
    each = (0.25 + 2e-6 * model.work) * (1 + len(model.jumps) / 100)
    weight = chosen(gaps, sampled, int(np.clip(0.6 * seconds / each, 6, sampled)))
    weight[0] = weight[0] or 1
    starts, tolerance = np.flatnonzero(weight), float(np.clip(np.median(gaps) / 20, 1e-8, 1e-4))
    searched = starts[: int(0.1 * seconds / each / _SEARCHED) + 1]

    def nearest(k: int) -> tuple[np.ndarray | None, int]:
        flow = trials.own[k]
        if not np.isfinite(flow.cost):
            return None, 0
        anchors = _SEARCHED * bool(k in searched or gaps[k] > 10 * accept > 10 * np.median(gaps))
        found = equilibria(
            _model(flow), flow.times[0], flow.laws[0], tolerance, guess=flow, anchors=anchors
        )
        found = [x for x in found if x.exploitability <= accept * 1e-3 * x.size]
        distances = [np.abs(x.values - trials.told[k]).max() for x in found]
        return found[np.argmin(distances)].values if found else None, len(found)

    true, counts = np.array(trials.replies), np.zeros(len(gaps), int)
    for done, (values, count) in enumerate(on_threads(nearest, starts)):
        true[starts[done]], counts[starts[done]] = (
            true[starts[done]] if values is None else values,
            count,
        )
        on_progress(0.45 + 0.55 * (done + 1) / len(starts))
    first, m = trials.m[0], np.vstack([trials.model.initial, trials.m[1:]])
    found = {"planned": int(np.count_nonzero(counts)), "several": int(np.sum(counts > 1))}
    return _judged(trials, m, true, weight, sampled, accept, source="samples", **found), first


def verify_game_against(trials: GameTrials, values: np.ndarray, accept: float) -> Verdict:
    if values.shape != np.shape(trials.told):
        raise ProblemError("a game's table needs a column U[NAME] for each state.")
    weight = np.ones(len(values))
    return _judged(trials, trials.m, values, weight, len(values), accept, source="table", planned=0)


def _judged(
    trials: GameTrials,
    m: np.ndarray,
    true: np.ndarray,
    weight: np.ndarray,
    sampled: int,
    accept: float,
    **more: int | str,
) -> Verdict:
    """Where `weight` is 0, `true` is only the best reply to the feedback's flow."""
    errors, typical = _errors(trials.told, true, sampled)
    known, t = (np.arange(len(m)) < sampled) & (weight > 0), trials.t
    worst = np.where(weight > 0, np.abs(errors).max(axis=1), 0)
    # Every start has a gap to the best reply. The solved ones tell what error a gap stands for.
    gaps = np.mean(_errors(trials.told, trials.replies, sampled)[0][:sampled] ** 2, axis=1)
    ratio = (
        weight[known]
        @ np.mean(errors[known] ** 2, axis=1)
        / (weight[known] @ gaps[known[:sampled]] + 1e-300)
    )
    laws = np.array([flow.laws[0] for flow in trials.own])
    sizes = np.maximum(np.abs((laws * true).sum(axis=1)), typical * laws.sum(axis=1))[:sampled]
    gains, resting = (
        np.array(trials.gains[:sampled]),
        [trials.own[k] for k in np.flatnonzero(known)],
    )
    idle = [
        gain for _, gain in on_threads(lambda x: _best_reply(x, idle_policy(_model(x))), resting)
    ]
    saving, lost = (np.average(x, weights=weight[known]) for x in (idle, gains[known[:sampled]]))
    exploitability, first = (
        finite(np.mean(gains / (sizes + 1e-300))),
        at_initial(trials.model, t, m),
    )
    return Verdict(
        value_error=finite(np.sqrt(ratio * np.mean(gaps))),
        worst_error=finite(worst.max()),
        regret=exploitability,
        regret_share=finite(lost / saving) if saving > NOISE * sizes.mean() else None,
        accepted=False,
        accept=float(accept),
        points=len(m),
        initial_error=finite(worst[first][0]) if first.any() else None,
        worst_point=point_of(trials.model, t[worst.argmax()], m[worst.argmax()]),
        scale=finite(typical),
        kind="game",
        exploitability=exploitability,
        **more,  # type: ignore[arg-type]
    ).judged()


def _errors(told: list, true: list | np.ndarray, sampled: int) -> tuple[np.ndarray, float]:
    """Relative errors (n, d), and the least that they are relative to."""
    values = np.array(true)
    scales = error_scales(values.ravel(), sampled=sampled * values.shape[1]).reshape(values.shape)
    return (told - values) / scales, float(scales.min())


def _best_reply(flow: Flow, policy: Partial) -> tuple[np.ndarray, float]:
    """U at the flow's start against a crowd that follows the policy, and what the reply gains."""
    if not np.isfinite(flow.cost):
        return np.nan * flow.laws[0], np.nan
    nodes = flow.times if len(flow.times) > 1 else flow.times.repeat(2)
    found = outcome_of(_model(flow), flow.laws[0], Strategy.of_feedback(policy, nodes), 0)
    return found.values[0], found.exploitability


def _model(flow: Flow) -> Model:
    assert flow.model is not None
    return flow.model


_by_state = jax.jit(by_state)

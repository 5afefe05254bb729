"""Measure V^N: against the exact lattice where that is cheap, and else against simulated costs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from mfcp_compiler.agents.counts import nearest_laws, round_counts
from mfcp_compiler.agents.lattice import size_bound
from mfcp_compiler.agents.optimum import values_at
from mfcp_compiler.agents.simulate import standard_error
from mfcp_compiler.dgm.networks import AgentFunction, ValueFunction
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.flow.follow import follow
from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads
from mfcp_compiler.planning.plan import Effort, plan
from mfcp_compiler.verify.feedback import feedback
from mfcp_compiler.verify.leaped_paths import BATCH, SPANS, Leaper, fine_roller
from mfcp_compiler.verify.verdict import Verdict, finite, point_of

_KINDS = ("uniform", "face", "uniform", "blend", "uniform", "vertex")
_CHEAP = 2e8
"""Counts times edges times steps."""


def verify_agents(
    model: Model,
    phi: AgentFunction,
    seconds: float,
    accept: float,
    seed: int,
    on_progress: Callable[[float], None],
) -> Verdict:
    """The first point is `initial`, where both feedbacks are simulated on many paths."""
    simulate, first = Leaper(phi, seed), round_counts(model.initial, phi.agents) / phi.agents
    afforded = seconds / (BATCH * simulate(0.0, first, 0).steps.max() * _step_seconds(phi))
    batches, count = int(np.clip(0.4 * afforded, 2, 64)), int(np.clip(afforded, 7, 47))
    t, m = _points(model, phi.agents, count, np.random.default_rng([seed, 17]))
    t, m = np.append(0, t), np.vstack([first, m])
    own, other = (simulate.many(0.0, first, batches, x) for x in (False, True))
    on_progress(0.4)
    others = on_threads(simulate, t[1:], m[1:], batches + np.arange(count))
    claimed = np.asarray(_values(phi, t, m))
    paid = claimed + [x.excess.mean() for x in (own, *others)]
    on_progress(0.7)
    limit = _mean_field(model, phi.mean_field, t, m)
    exact = _exact(model, phi.agents, t, m, own.jumps.mean())
    true, gain = paid if exact is None else exact, other.excess - own.excess
    scales = error_scales(true)
    errors = (claimed - true) / scales
    figures = {
        "value": claimed[0],
        "exact": np.nan if exact is None else exact[0],
        "upper_bound": paid[0],
        "standard_error": standard_error(own.excess),
        "lower_bound": claimed[0] + _span_weights(model) @ np.minimum(own.least.min(axis=0), 0),
        "mean_field": limit[0],
        "mean_field_cost": claimed[0] + other.excess.mean(),
        "gain": gain.mean(),
        "gain_error": standard_error(gain),
        "gap_share": np.linalg.norm(claimed - true) / (np.linalg.norm(true - limit) + 1e-300),
    }
    lost = -gain.mean() - 2 * figures["gain_error"]
    regret = lost / scales[0] if exact is None else np.mean((paid - exact) / scales)
    worst = np.abs(errors).argmax()
    on_progress(1.0)
    return Verdict(
        value_error=finite(np.sqrt(np.mean(errors**2))),
        worst_error=finite(abs(errors[worst])),
        regret=finite(np.maximum(regret, 0)),
        regret_share=None,
        accepted=False,
        accept=float(accept),
        points=len(t),
        planned=0 if exact is None else len(t),
        source="simulation" if exact is None else "lattice",
        initial_error=finite(abs(errors[0])),
        worst_point=point_of(model, t[worst], m[worst]),
        scale=finite(scales.min()),
        kind="agents",
        agents=phi.agents,
        at_initial={key: finite(x) for key, x in figures.items()} | {"paths": len(gain)},
    ).judged()


def _points(model: Model, agents: int, count: int, rng: np.random.Generator) -> tuple[Any, Any]:
    laws = [model.state_space.draw(rng, 1, kind)[0] for kind in np.resize(_KINDS, count)]
    shares = rng.choice([0, 0, 0.3, 0.6, 0.9], count) * (not model.is_endless)
    return model.end * shares, nearest_laws(model, agents, np.array(laws))


def _mean_field(model: Model, phi: ValueFunction, t: np.ndarray, m: np.ndarray) -> np.ndarray:
    """V as what its feedback pays, and at the first point as a plan that begins from that."""
    flows = list(on_threads(partial(follow, model, feedback(phi), tolerance=1e-6), t, m))
    effort = Effort.for_the_cost(model, guesses=0)
    best = plan(model, t[0], m[0], guess=flows[0], tolerance=1e-5, effort=effort)
    return np.array([best.cost, *(x.cost for x in flows[1:])])


def _span_weights(model: Model) -> np.ndarray:
    cuts = model.end * np.linspace(0, 1, SPANS + 1)
    return -np.diff(model.fading(cuts)) / model.discount if model.discount else np.diff(cuts)


def _step_seconds(phi: AgentFunction) -> float:
    """Counted from the work, so that a verdict repeats."""
    weights, roller = sum(w.size for w in phi.weights.values()), fine_roller(phi)
    return (
        2e-5
        + 1e-9 * roller.model.work
        + roller.passes * (1e-10 * weights + 5e-8 * roller.model.size)
    )


def _exact(
    model: Model, agents: int, t: np.ndarray, m: np.ndarray, jumps: float
) -> np.ndarray | None:
    counts = np.rint(agents * m).astype(np.int64)
    size = max(size_bound(model, start) for start in counts)
    if size > _CHEAP / (len(model.graph.source) * (150 + 2 * jumps + 8 * len(model.jumps))):
        return None
    try:
        return values_at(model, t, counts, 1e-7)[0]
    except ProblemError:  # a random start may lead to a negative rate that `initial` never meets
        return None


_values = jax.jit(jax.vmap(lambda phi, t, m: phi.value(t, m), (None, 0, 0)))

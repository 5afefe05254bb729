"""`mfcp.equilibrium` against MFGLib, on games whose controls are on or off.

MFGLib declares an older Python, so install it apart from what it needs:

    pip install torch optuna && pip install --no-deps --ignore-requires-python mfglib==0.3.0

MFGLib takes Euler steps: the fewest, by doubling, on which the true equilibrium's controls give U
within `--error`. Each of its methods then runs until the exploitability is 1e-6 of the cost, and
the quickest counts. Ours finds and proves one equilibrium to that error. Its whole call also seeks
others, and the planner's optimum. Both are timed on a second call.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType

import jax
import numpy as np
import torch
from whole_run import print_row
lazy from mfglib.alg import FictitiousPlay, OnlineMirrorDescent, PriorDescent
lazy from mfglib.alg.q_fn import QFn
lazy from mfglib.env import Environment
lazy from mfglib.scoring import exploitability_score
lazy from mfglib.utils import mean_field_from_policy

import mfcp_compiler as mfcp
from mfcp_compiler.games.equilibria import Equilibrium, equilibria
from mfcp_compiler.model.players import play
from mfcp_compiler.report.groups import acts_in

GAMES = {
    "vaccination": lambda: mfcp.load("vaccination"),
    "distancing": lambda: mfcp.Problem(  # MFGLib's own SIS game, in continuous time
        states=["S", "I"],
        T=50,
        initial=[0.4, 0.6],
        controls={"u": [0, 1]},
        rates={"S -> I": "0.81 * (1 - u) * m[I]", "I -> S": 0.3},
        f={"S": "u / 2", "I": 1},
    ),
    "botnet": lambda: mfcp.load("botnet", discount=0),
}


def environment(model: mfcp.Model, steps: int) -> Environment:
    """No state has two controls. Rates are affine in m and costs constant, so both are tables."""
    d, h = model.size, model.horizon / steps

    def tables(m: np.ndarray, u: np.ndarray) -> tuple:
        here = play(model, 0.0, m, u)
        rates = model.graph.matrix(here.rates)
        return np.eye(d) + h * (rates - jax.numpy.diag(rates.sum(1))), -h * here.costs.sum(0)

    read = jax.vmap(jax.vmap(tables, (None, 0)), (0, None))
    moves, rewards = map(np.array, read(np.eye(d), np.array([model.lower, model.upper])))
    moves, reward = torch.tensor(moves.transpose(3, 2, 1, 0).copy()), torch.tensor(rewards[0].T)
    return Environment(
        T=steps,
        S=(d,),
        A=(2,),
        mu0=torch.tensor(model.initial),
        r_max=float(reward.abs().max()),
        reward_fn=lambda env, t, flow: reward * (t < steps),
        transition_fn=lambda env, t, flow: moves @ (flow.sum(1) / flow.sum()),
    )


def cost_of(env: Environment, policy: torch.Tensor) -> float:
    values = QFn(env, mean_field_from_policy(policy, env=env), verify_integrity=False)
    return float(-values.optimal()[0].max(dim=1).values @ env.mu0)


def fine_enough(model: mfcp.Model, true: Equilibrium, error: float) -> Environment:
    owners = acts_in(model).astype(float)
    for steps in 100 * 2 ** np.arange(12):
        env, times = environment(model, int(steps)), np.linspace(0, model.end, steps + 1)
        on = (true.controls_at(times) - model.lower) / (model.upper - model.lower) @ owners
        if abs(cost_of(env, torch.tensor(np.stack([1 - on, on], -1))) / true.cost - 1) <= error:
            break
    return env


def seconds_of(env: Environment, method: object, goal: float, limit: float) -> float:
    """In its steps, with the scoring left out. Infinite if it fails."""
    policy = torch.full((env.T + 1, *env.S, *env.A), 0.5)
    state, seconds = method.init_state(env, policy), 0.0
    while seconds < limit:
        began = time.perf_counter()
        state = method.step_next_state(state, None, None)
        seconds += time.perf_counter() - began
        if exploitability_score(env, state.pi) <= goal:
            return seconds
    return np.inf


def timed(call: Callable) -> tuple[float, object]:
    call()
    began, result = time.perf_counter(), call()
    return time.perf_counter() - began, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES))
    parser.add_argument("--error", type=float, default=1e-4)
    parser.add_argument("--limit", type=float, default=15, help="seconds for each method")
    options = parser.parse_args()
    sys.modules["osqp"] = ModuleType("osqp")  # no build for 3.15, and no raced method uses it
    torch.set_default_dtype(torch.float64)
    print_row("game", "ours, s", "whole call, s", "MFGLib, s", "steps", "method", heading=True)
    for name in options.games:
        model = mfcp.compile(GAMES[name]())
        whole, true = timed(partial(mfcp.equilibrium, model))
        ours, [one] = timed(
            partial(equilibria, model, 0.0, model.initial, options.error, anchors=1)
        )
        assert one.proved and abs(one.cost / true.cost - 1) <= options.error
        env = fine_enough(model, true.equilibria[0], options.error)
        scale, best = env.T / true.cost, (options.limit, "none within the limit")
        for method in (
            FictitiousPlay(1.0),
            FictitiousPlay(),
            OnlineMirrorDescent(30 * scale),
            OnlineMirrorDescent(1000 * scale),
            PriorDescent(0.01 / scale, 1),
        ):
            best = min(best, (seconds_of(env, method, 1e-6 * true.cost, best[0]), str(method)))
        print_row(name, f"{ours:.2f}", f"{whole:.2f}", f"{best[0]:.2f}", env.T, best[1])


if __name__ == "__main__":
    main()

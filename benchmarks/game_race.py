"""`mfcp.equilibrium` against MFGLib, on games whose controls are on or off.

MFGLib declares an older Python, so install it apart from what it needs:

    pip install torch optuna osqp && pip install --no-deps --ignore-requires-python mfglib==0.3.0

MFGLib takes Euler steps: the fewest, by doubling, whose own equilibrium costs within `--error` of
the true one. Each of its methods then runs until the exploitability is `--exploitability` of the
cost, and the quickest counts. Ours is timed at its defaults, on its second call.
"""

import argparse
import time

import jax
import numpy as np
import torch
from mfglib.alg import FictitiousPlay, OnlineMirrorDescent, PriorDescent
from mfglib.alg.q_fn import QFn
from mfglib.env import Environment
from mfglib.scoring import exploitability_score
from mfglib.utils import mean_field_from_policy
from whole_run import print_row

import mfcp_compiler as mfcp
from mfcp_compiler.model.players import play

GAMES = {
    "vaccination": lambda: mfcp.load("vaccination"),
    "botnet": lambda: mfcp.load("botnet", discount=0),
}


def environment(model: mfcp.Model, steps: int) -> Environment:
    """Each state has one control. Rates are affine in m and costs constant, so both are tables."""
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
        transition_fn=lambda env, t, flow: moves @ flow.sum(1),
    )


def solved(env: Environment, method: object, goal: float, limit: float) -> tuple[float, float]:
    """The seconds in its steps, with the scoring left out, and the cost. Infinite if it fails."""
    policy = torch.full((env.T + 1, *env.S, *env.A), 0.5)
    state, seconds = method.init_state(env, policy), 0.0
    while seconds < limit:
        began = time.perf_counter()
        state = method.step_next_state(state, None, None)
        seconds += time.perf_counter() - began
        if exploitability_score(env, state.pi) <= goal:
            values = QFn(env, mean_field_from_policy(state.pi, env=env), verify_integrity=False)
            return seconds, float(-values.optimal()[0].max(dim=1).values @ env.mu0)
    return np.inf, np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--error", type=float, default=1e-3)
    parser.add_argument("--exploitability", type=float, default=1e-6)
    parser.add_argument("--limit", type=float, default=15, help="seconds for each method")
    options = parser.parse_args()
    torch.set_default_dtype(torch.float64)
    print_row("game", "ours, s", "steps", "MFGLib, s", "its method", "its error", heading=True)
    for name, load in GAMES.items():
        model = mfcp.compile(load())
        mfcp.equilibrium(model)
        began = time.perf_counter()
        cost = mfcp.equilibrium(model).cost
        ours, goal = time.perf_counter() - began, options.exploitability * cost
        for steps in 100 * 2 ** np.arange(10):
            env, scale = environment(model, int(steps)), steps / cost
            methods = [
                FictitiousPlay(1.0),
                FictitiousPlay(0.5),
                OnlineMirrorDescent(30 * scale),
                OnlineMirrorDescent(1000 * scale),
                PriorDescent(0.01 / scale, 1),
            ]
            best = (options.limit, np.nan, "none")
            for method in methods:
                best = min(best, (*solved(env, method, goal, best[0]), str(method)))
            if not (error := abs(best[1] / cost - 1)) > options.error:
                break
        print_row(name, f"{ours:.2f}", steps, f"{best[0]:.2f}", best[2], f"{error:.1e}")


if __name__ == "__main__":
    main()

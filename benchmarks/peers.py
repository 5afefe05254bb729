"""Error against time: ours, the poster's method, jinns and DeepXDE. Prints a Markdown table.

Needs the extra `peers`. Ours gets a tenth of the poster's training time, and each peer as long as
ours. No time includes compilation. The rivals' settings are picked by their true error, and that
search is not charged to them. Each trial goes to stderr.
"""

import argparse
from dataclasses import replace

import rival_deepxde
import rival_jinns
from poster_table import SIZES, trained, value_error
from rivalry import Trial, logged

import mfcp_compiler as mfcp
from mfcp_compiler import dgm

PILOT_RATES = {"sgd": (1e-2, 3e-2, 1e-1), "adam": (3e-3, 1e-2, 3e-2)}
PILOT_SHARE = 0.1
BATCH, STEPS = 256, 20_000
"""Ten times the poster's steps, in a fraction of the time that its batch of 10,000 takes."""


def poster_trial(model: mfcp.Model, settings: dgm.Settings) -> Trial:
    """Its curve has the checkpoints nearest to a tenth and a quarter of its time."""
    saved: list[dgm.Checkpoint] = []
    run = dgm.fit(model, settings, on_checkpoint=saved.append)
    marks = [min(saved, key=lambda x: abs(x.seconds - run.seconds / k)) for k in (10, 4)]
    curve = {
        x.seconds: value_error(model, dgm.value_function(model, x).value)
        for x in (*marks, run)
        if x.seconds
    }
    name = f"poster: {settings.optimiser} at {settings.learning_rate:g}, batch {settings.batch}"
    return logged(model, Trial(name, run.steps, tuple(curve.items())))


def poster(model: mfcp.Model, batch: int, steps: int) -> Trial:
    """The better of SGD and Adam, each at the learning rate that did best in a shorter pilot."""
    short = dgm.Settings("poster", steps=round(PILOT_SHARE * steps), batch=batch)
    trials = []
    for name, rates in PILOT_RATES.items():
        pilots = [replace(short, optimiser=name, learning_rate=rate) for rate in rates]
        chosen = min(pilots, key=lambda pilot: poster_trial(model, pilot).error)
        trials.append(poster_trial(model, replace(chosen, steps=steps)))
    return min(trials, key=lambda trial: trial.error)


def ours(model: mfcp.Model, seconds: float) -> Trial:
    """Two runs, since the learning rate falls over the time allowed."""
    runs = [trained(model, dgm.Settings(seconds=seconds / k)) for k in (4, 1)]
    curve = tuple((run.seconds, error) for run, error in runs)
    return logged(model, Trial("ours", runs[-1][0].steps, curve))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, nargs="+", choices=SIZES, default=(2, 10, 50))
    parser.add_argument("--batch", type=int, default=BATCH, help="of the poster's method")
    parser.add_argument("--steps", type=int, default=STEPS, help="of the poster's method")
    options = parser.parse_args()
    print("| states | method | steps | value error | last, over ours |\n" + "| --- " * 5 + "|")
    for size in options.states:
        model = mfcp.compile(mfcp.load("poster", states=size))
        slow = poster(model, options.batch, options.steps)
        fast = ours(model, slow.seconds / 10)
        peers = [peer.best(model, fast.seconds) for peer in (rival_jinns, rival_deepxde)]
        for trial in (fast, slow, *peers):
            print(f"{trial.row(size)} {trial.error / fast.error:,.0f}× |", flush=True)


if __name__ == "__main__":
    main()

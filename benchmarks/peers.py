"""Error in equal time: ours, jinns, DeepXDE, a fit to plans, and the poster's method.

Needs the extra `peers`. No time includes compilation. The rivals' settings are picked by their true
error, and that search is not charged to them. Prints a Markdown table, and each trial to stderr.
"""

import argparse

import rival_deepxde
import rival_fit
import rival_jinns
from rivalry import Trial, logged
from true_values import model_of, value_error

import mfcp_compiler as mfcp
from mfcp_compiler import dgm

POSTER_RATES = {"sgd": (3e-2,), "adam": (3e-3, 1e-2)}


def trial(table: str, model: mfcp.Model, name: str, settings: dgm.Settings) -> Trial:
    run = dgm.fit(model, settings)
    error = value_error(table, model, dgm.value_function(model, run).value)
    return logged(table, Trial(name, run.steps, ((run.seconds, error),)))


def poster(table: str, model: mfcp.Model, seconds: float) -> Trial:
    """On batches of 256: its own of 10,000 would allow few steps."""
    trials = []
    for name, rates in POSTER_RATES.items():
        for rate in rates:
            settings = dgm.Settings(
                "poster", 0, seconds, None, 256, optimiser=name, learning_rate=rate
            )
            trials.append(trial(table, model, f"the poster's: {name} at {rate:g}", settings))
    return min(trials, key=lambda x: x.error)


RIVALS = {
    "jinns": rival_jinns.best,
    "deepxde": rival_deepxde.best,
    "fit": rival_fit.best,
    "poster": poster,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", help="names of files in tests/references")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=list(RIVALS))
    options = parser.parse_args()
    print("| table | method | steps | value error | over ours |\n" + "| --- " * 5 + "|")
    for table in options.tables:
        model = model_of(table)
        ours = trial(table, model, "ours", dgm.Settings(seconds=options.seconds))
        print(f"{ours.row(table)} |", flush=True)
        for name in options.rivals:
            rival = RIVALS[name](table, model, options.seconds)
            print(f"{rival.row(table)} {rival.error / ours.error:,.0f}× |", flush=True)


if __name__ == "__main__":
    main()

"""The error that a verdict reports, over the true one, at three stages of one training.

Prints a Markdown table. A figure under the accuracy of the true values counts as that accuracy.
"""

import argparse
from dataclasses import replace

import jax
import numpy as np
from families import FAMILIES
from true_values import model_of, truth_of
from whole_run import print_row
from zoo import true_values

import mfcp_compiler as mfcp
from mfcp_compiler import dgm
from mfcp_compiler.dgm import loop
from mfcp_compiler.dgm.scales import error_scales
from mfcp_compiler.verify.measurement import short_seconds, verify

STAGES = (30, 300, 2000)
COARSE = dict.fromkeys(
    ("two_opinions", "vaccination", "contact_rate", "lockdown", "bike_sharing"), 5e-5
) | {"herding": 1e-4}
"""The accuracy of the tables that are coarser than 1e-5."""


def stages(model: mfcp.Model) -> list[dgm.ValueFunction]:
    """They share one network, so that the verdict is compiled once."""
    early: dict[int, dgm.Checkpoint] = {}

    def keep(checkpoint: dgm.Checkpoint) -> None:
        early.update({steps: checkpoint for steps in STAGES[:-1] if checkpoint.steps <= steps})

    loop.CHECKPOINT_SECONDS = 0
    settings = dgm.Settings(steps=STAGES[-1], optimiser="soap")
    last = dgm.value_function(model, dgm.fit(model, settings, on_checkpoint=keep))
    weights = (dgm.value_function(model, x).weights for x in early.values())
    return [*(replace(last, weights=x) for x in weights), last]


def ratios(name: str) -> list[float]:
    if name.isdigit():
        family = FAMILIES[int(name) % len(FAMILIES)]
        model = mfcp.compile(mfcp.Problem(**family(np.random.default_rng(int(name)))))
    else:
        model = model_of(name)
    networks, accuracy, found, cells = stages(model), COARSE.get(name, 1e-5), [], []
    t, m, values = true_values(model, networks[-1], 33) if name.isdigit() else truth_of(name, model)
    for phi in networks:
        told = verify(model, phi, seconds=short_seconds(model)).value_error or np.inf
        errors = (jax.jit(jax.vmap(phi.value))(t, m) - values) / error_scales(values)
        true = float(np.sqrt(np.mean(errors**2)))
        found.append(max(told, accuracy) / max(true, accuracy))
        cells.append(f"{found[-1]:.2f} of {true:.1e}")
    print_row(name, *cells)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", help="names of tables, or seeds of the zoo")
    options = parser.parse_args()
    print_row("problem", *(f"{steps} steps" for steps in STAGES), heading=True)
    found = np.ravel([ratios(name) for name in options.problems])
    within = np.sum(np.abs(np.log2(found)) <= 1)
    print(f"\n{within} of {len(found)} within 2x, from {found.min():.2f} to {found.max():.2f}.")


if __name__ == "__main__":
    main()

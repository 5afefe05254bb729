"""Brings a run's checkpoint from an earlier format to the current one."""

import math
from dataclasses import asdict

from mfcp_compiler.dgm import Checkpoint
from mfcp_compiler.dgm.budget import Amount, Budget
from mfcp_compiler.dgm.trainer import TrainingState
from mfcp_compiler.runs.folder import Arrays, Record


def checkpoint_of(record: Record, archives: dict[str, Arrays]) -> Checkpoint:
    training, arrays = record["training"], archives["weights"]
    if record["format"] < 2:
        training = training | {"recipe": training["recipe"] | _features_of_1(training["survey"])}
    if record["format"] < 3:
        training = _training_of_2(training, archives["fingerprint"]["times of jumps"].tolist())
        kept = ("weights", "best", "history")
        arrays = {name: x for name, x in arrays.items() if name.partition(".")[0] in kept}
    return Checkpoint(training, arrays)


def _features_of_1(survey: Record) -> Record:
    """Format 1 does not store the features' sizes: they follow from the survey by this rule."""
    d = len(survey["classes"])
    bumps, smoothing = (30, 1.5) if d > 128 else (round(1.5 + 3.6 * math.log1p(d)), 2.0)
    most = 12 if survey["local"] else 30
    return {"bumps": min(bumps, most), "smoothing": smoothing, "class_gain": 1.0}


def _training_of_2(training: Record, jumps: list[float]) -> Record:
    """A stopped run keeps its weights, its optimiser and what is left of its budget."""
    settings, survey, recipe, tally = (
        training[part] for part in ("settings", "survey", "recipe", "tally")
    )
    network = {"kind": recipe["network"], "width": recipe["width"]}
    if recipe["network"] == "shared":
        features = {name: recipe[name] for name in ("bumps", "smoothing", "class_gain")}
        network |= {"kind": "pooled", "scale": tally["scale"], "jumps": jumps} | survey | features
    state = {name: tally[name] for name in ("steps", "seconds", "loss", "finished", "reason")}
    spent = Amount(*(tally[name] - tally[f"round_{name}"] for name in ("steps", "seconds")))
    return {
        "settings": settings,
        "scales": {"value": tally["scale"], "landmarks": jumps, "growing": []}
        | {x: survey[x] for x in ("fastest", "terminal")},
        "network": network,
        "state": asdict(TrainingState([recipe["optimiser"]], **state)),
        "budget": asdict(Budget(settings["steps"], settings["seconds"], None, None, spent)),
    }

"""Brings the record of a run from an earlier format to the current one."""

import math

from mfcp_compiler.runs.folder import Record


def training_record(record: Record) -> Record:
    """The run's `training` part, in the current format."""
    training = record["training"]
    if record["format"] == 1:
        training = training | {"recipe": training["recipe"] | _features_of_1(training["survey"])}
    return training


def _features_of_1(survey: Record) -> Record:
    """Format 1 does not store the features' sizes: they follow from the survey by this rule."""
    d = len(survey["classes"])
    bumps, smoothing = (30, 1.5) if d > 128 else (round(1.5 + 3.6 * math.log1p(d)), 2.0)
    most = 12 if survey["local"] else 30
    return {"bumps": min(bumps, most), "smoothing": smoothing, "class_gain": 1.0}

"""Takes one step, alone or as process ID of two, and saves the weights: OUT [COORDINATOR ID]."""

import sys

import hand_models
import numpy as np

from mfcp_compiler import dgm

out, *cluster = sys.argv[1:]
if cluster:
    dgm.join_cluster(cluster[0], 2, int(cluster[1]))
run = dgm.fit(
    hand_models.poster(2), dgm.Settings(steps=1, batch=32, width=4, optimiser="gauss-newton")
)
np.savez(out, **run.group("weights"))

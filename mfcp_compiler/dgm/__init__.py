"""The Deep Galerkin engine. It sees only a Model."""

from mfcp_compiler.dgm.checkpoint import Checkpoint, value_function
from mfcp_compiler.dgm.cluster import join_cluster
from mfcp_compiler.dgm.loop import Progress, fit
from mfcp_compiler.dgm.networks import ValueFunction
from mfcp_compiler.dgm.settings import Settings

__all__ = [
    "Checkpoint",
    "Progress",
    "Settings",
    "ValueFunction",
    "fit",
    "join_cluster",
    "value_function",
]

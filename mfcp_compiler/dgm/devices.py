"""How a batch of points is spread over memory, devices and machines."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mfcp_compiler.model import Model

OPTIONS: dict[str, str | bool] = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)
"""XLA's older loops are twice as fast on edge arrays. It refuses an option that it has dropped."""
BLOCK = 2**17
"""Edges evaluated at once on a processor."""


def join_cluster(coordinator: str, processes: int, process_id: int) -> None:
    """Join the processes that train together. The coordinator listens only on its own address."""
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def map_points(model: Model, function: Callable[..., Any], *points: Array) -> Any:
    """`vmap`, in equal blocks whose edge arrays fit the cache, or the memory of a GPU."""
    n, entries = len(points[0]), max(1, int(np.prod(model.graph.shape)))
    most = (2**27 if on_accelerator() else BLOCK) // entries
    if n <= most:
        return jax.vmap(function)(*points)
    block = max(size for size in range(1, max(1, most) + 1) if n % size == 0)
    return jax.lax.map(lambda point: function(*point), points, batch_size=block)


def mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("points",))


def split_points(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run function(shared, *points) with the points dealt out to the devices."""
    if jax.device_count() == 1:
        return function

    def dealt(shared: Any, *points: Any) -> Any:
        specs = (PartitionSpec(), *[PartitionSpec("points")] * len(points))
        return jax.shard_map(
            function,
            mesh=mesh(),
            in_specs=specs,
            out_specs=PartitionSpec("points"),
            check_vma=False,
        )(shared, *points)

    return dealt


class Program:
    """A function compiled for all devices, from NumPy arrays to ones that every process holds."""

    def __init__(self, function: Callable[..., Any]) -> None:
        whole = NamedSharding(mesh(), PartitionSpec())
        self._jitted = jax.jit(function, in_shardings=whole, out_shardings=whole)
        self._compiled: Any = None

    def compile(self, *arguments: Any) -> None:
        with jax.default_matmul_precision("highest"):  # TF32 would swamp the residuals
            self._compiled = self._jitted.lower(*arguments).compile(OPTIONS)

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            self.compile(*arguments)
        return jax.device_get(self._compiled(*arguments))


def agreed(value: float) -> float:
    """The largest of the processes' values, so that all take the same decision."""
    if jax.process_count() == 1:
        return value
    return float(np.max(multihost_utils.process_allgather(np.array(value, dtype=float))))

"""How a batch of points is spread over memory, devices and machines."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mfcp_compiler.model import Model
from mfcp_compiler.model.batches import on_threads

GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
"""Tuning each of the many small products would take minutes."""
GPU_SPEED = 300
"""Over one core's."""
LAUNCH = 4e4
BLOCK = 2**17
"""Edges evaluated at once on a processor."""


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def map_points(model: Model, function: Callable[..., Any], *points: Array) -> Any:
    """`vmap`, in equal blocks whose edge arrays fit the cache, or the memory of a GPU."""
    n, entries = len(points[0]), model.entries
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
    """A function compiled for all devices. Every process holds the whole of its results."""

    def __init__(self, function: Callable[..., Any], overwrites: int | None = None) -> None:
        """The argument `overwrites` lends its memory to the result."""
        whole = NamedSharding(mesh(), PartitionSpec())
        self._jitted = jax.jit(
            function, in_shardings=whole, out_shardings=whole, donate_argnums=overwrites
        )
        self._compiled: Any = None

    def compile(self, *arguments: Any) -> None:
        if self._compiled is None:
            with jax.default_matmul_precision("highest"):  # TF32 would swamp the residuals
                self._compiled = self._jitted.lower(*arguments).compile(
                    GPU_OPTIONS if on_accelerator() else {}
                )

    def __call__(self, *arguments: Any) -> Any:
        self.compile(*arguments)
        return jax.block_until_ready(self._compiled(*arguments))


def cost(operations: float, launches: float) -> float:
    """In a processor's operations. A GPU mostly waits for its kernels to be launched."""
    return operations / GPU_SPEED + LAUNCH * launches if on_accelerator() else operations


def dealt(n: int) -> int:
    """n, rounded up so that every device gets as many."""
    return max(1, -(-n // jax.device_count())) * jax.device_count()


def side_by_side(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Programs that span devices must start in the same order on each, so they run in turn."""
    if jax.device_count() > 1:
        return [task() for task in tasks]
    return list(on_threads(operator.call, tasks))


def agreed(value: float) -> float:
    """The largest of the processes' values, so that all take the same decision."""
    if jax.process_count() == 1:
        return value
    return float(np.max(multihost_utils.process_allgather(np.array(value, dtype=float))))

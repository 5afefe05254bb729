"""Work on any number of points with programs compiled for one number of them."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

_worker = threading.local()


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    """The first `count` rows, with the last one repeated if there are fewer."""
    return rows[:count] if len(rows) >= count else rows.take(range(count), axis=0, mode="clip")


def in_batches(function: Callable[..., Any], size: int, *columns: np.ndarray) -> Any:
    """Apply a function of `size` rows to all the rows, and join its results as NumPy arrays."""
    n = len(columns[0])
    whole = None
    for first in range(0, n, size):
        parts = function(*(padded(column[first:], size) for column in columns))
        whole = (
            whole if first else jax.tree.map(lambda x: np.empty((n, *x.shape[1:]), x.dtype), parts)
        )
        for target, part in zip(jax.tree.leaves(whole), jax.tree.leaves(parts), strict=True):
            target[first : first + size] = np.asarray(part)[: n - first]
    return whole


def on_threads[Result](function: Callable[..., Result], *columns: Iterable) -> Iterator[Result]:
    """`map` for work that is spent in compiled code. An interrupt ends it at `obey_interrupt`."""
    ended = threading.Event()
    workers = min(os.cpu_count() or 1, 4)
    with ThreadPoolExecutor(workers, "", setattr, (_worker, "ended", ended)) as pool:
        try:
            yield from pool.map(function, *columns)
        finally:
            ended.set()


def obey_interrupt() -> None:
    """Only the main thread hears Ctrl-C, so long work on another must ask."""
    if hasattr(_worker, "ended") and _worker.ended.is_set():
        raise CancelledError


@custom_vmap
def anywhere(condition: Array) -> Array:
    """`any`, over the axes of `vmap` too. A loop or a branch on it then needs no masks."""
    return condition.any()


@anywhere.def_vmap
def _anywhere_in_batch(_size: int, _batched: list[bool], condition: Array) -> tuple[Array, bool]:
    return anywhere(condition), False

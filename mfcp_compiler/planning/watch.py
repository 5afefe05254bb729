"""A search's time limit, its progress, and the best that it has found so far."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Progress(NamedTuple):
    seconds: float
    cost: float
    cells: int


class TimeUp(Exception):
    pass


STOPS = (TimeUp, KeyboardInterrupt)


@dataclass
class Watch:
    seconds: float | None = None
    on_progress: Callable[[Progress], None] | None = None
    began: float = field(default_factory=time.perf_counter)
    least: float = float("inf")
    best: Any = None
    interrupted: bool = False

    @contextmanager
    def kept(self) -> Iterator[Watch]:
        """Within this, `report` speaks to it."""
        token = _watch.set(self)
        try:
            yield self
        finally:
            _watch.reset(token)

    def why(self, stop: BaseException) -> str:
        self.interrupted = not isinstance(stop, TimeUp)
        return "it was stopped by Ctrl-C" if self.interrupted else f"its {self.seconds:g} s ran out"


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


def report(cost: float, cells: int, candidate: Any = None) -> None:
    """A step of the search, with the flow to fall back on if it is the cheapest yet."""
    if (watch := _watch.get()) is None:
        return
    if candidate is not None and cost < watch.least:
        watch.least, watch.best = cost, candidate
    seconds = time.perf_counter() - watch.began
    if watch.on_progress:
        watch.on_progress(
            Progress(seconds, float(cost if candidate is None else watch.least), cells)
        )
    if watch.seconds is not None and seconds > watch.seconds:
        raise TimeUp

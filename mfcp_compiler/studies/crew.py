"""Tasks that beget tasks, shared between this process and others that it starts.

A small plan spends its time in Python, so threads would only wait for each other. Another process
takes seconds to import and compile, so none is started until enough work is seen to be left.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Protocol

import loky
from loky.backend import get_context

_STARTING = 3.0
"""The seconds of work that must be left for each process that is started."""


class Worker(Protocol):
    """It is pickled for each other process."""

    def warm_up(self) -> None: ...

    def __call__(self, task: Any, emit: Callable[[Any], None]) -> list: ...


@dataclass
class Crew:
    worker: Worker
    fresh: Iterator
    """The tasks that no other task begets."""
    take: Callable[[Any], float]
    """Takes what a task emits, and returns how many such results are still due."""
    begotten: list = field(default_factory=list)
    busy: int = 0
    changed: threading.Condition = field(default_factory=threading.Condition)
    processes: list = field(default_factory=list)
    moments: list[float] = field(default_factory=list)
    failure: BaseException | None = None
    is_over: bool = False

    def run(self) -> None:
        try:
            while (task := self._next()) is not None:
                self._done(self.worker(task, self._emitted_here))
            if self.failure:
                raise self.failure
        finally:
            with self.changed:
                self.is_over = True
                self.changed.notify_all()
            for process in self.processes:
                process.terminate()
                process.join()

    def _next(self) -> Any:
        """The latest first, so that few plans are held. None once all is done."""
        with self.changed:
            while not (self.is_over or self.failure):
                task = self.begotten.pop() if self.begotten else next(self.fresh, None)
                if task is not None or not self.busy:
                    self.busy += task is not None
                    return task
                self.changed.wait()
        return None

    def _done(self, tasks: list) -> None:
        with self.changed:
            self.begotten += reversed(tasks)
            self.busy -= 1
            self.changed.notify_all()

    def _emitted(self, result: Any) -> float:
        with self.changed:
            return 0 if self.is_over else self.take(result)

    def _emitted_here(self, result: Any) -> None:
        """The first result is left out of the pace, since it was compiled for."""
        due = self._emitted(result)
        if self.failure:
            raise self.failure
        self.moments = [*self.moments[-7:], time.perf_counter()]
        pace = (self.moments[-1] - self.moments[0]) / max(len(self.moments) - 1, 1)
        while len(self.processes) < min(loky.cpu_count(), due, due * pace / _STARTING) - 1:
            here, there = get_context().Pipe()
            self.processes.append(get_context().Process(target=_serve, args=(self.worker, there)))
            self.processes[-1].daemon = True
            self.processes[-1].start()
            there.close()
            threading.Thread(target=self._relay, args=(here,), daemon=True).start()

    def _relay(self, line: Connection) -> None:
        """If the other process dies, its task is left for the rest."""
        with line, suppress(EOFError, OSError):
            line.recv()
            while (task := self._next()) is not None:
                begotten = [task]
                try:
                    line.send(task)
                    while not isinstance(message := line.recv(), list):
                        self._relayed(message)
                    begotten = message
                finally:
                    self._done(begotten)

    def _relayed(self, result: Any) -> None:
        try:
            self._emitted(result)
        except BaseException as failure:  # it is raised again where the caller waits
            self.failure = failure


def _serve(worker: Worker, line: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    worker.warm_up()
    with suppress(EOFError, BrokenPipeError):
        line.send(None)
        while True:
            line.send(worker(line.recv(), line.send))

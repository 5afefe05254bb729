"""A progress bar on stderr. In a log file it is a line for each tenth of the work."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mfcp_compiler.cli.printing import note


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields `advance(share, detail, title)`. The package's log messages appear above the bar."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.fields[title]}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    task = bar.add_task("compiling", total=None, title=title)
    last_tenth = -1

    def advance(share: float, detail: str = "", title: str = title) -> None:
        nonlocal last_tenth
        bar.update(task, total=1, completed=share, description=detail, title=title)
        if not console.is_interactive and int(10 * share) != last_tenth:
            last_tenth = int(10 * share)
            note(f"{title} {share:4.0%}  {detail}".rstrip())

    with _notes():
        if console.is_interactive:
            with bar:
                yield advance
        else:
            yield advance


@contextmanager
def search_status(title: str) -> Iterator[Callable[[Any], None]]:
    """For a search of unknown length. In a log file it is a line each time the seconds double."""
    console, due = Console(stderr=True), 5.0

    def tell(progress: Any) -> None:
        nonlocal due
        if progress.seconds >= due:
            text = title + ": {:.0f} s, at a trial that costs {:.7g} on {} cells".format(*progress)
            status.update(text) if console.is_interactive else note(text)
            due = progress.seconds + 0.25 if console.is_interactive else 2 * progress.seconds

    with console.status(title) as status:
        due = 0.0 if console.is_interactive else due
        yield tell


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def _notes() -> Iterator[None]:
    log, handler = logging.getLogger("mfcp_compiler"), _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)

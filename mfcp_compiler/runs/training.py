"""Train, measure the error, train on if that is asked, and keep the run folder current."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import jax

from mfcp_compiler.agents.counts import require_agents
from mfcp_compiler.codegen.compiled_variation import require_compiled_in
from mfcp_compiler.dgm import Checkpoint, Progress, Settings, fit
from mfcp_compiler.dgm.devices import agreed
from mfcp_compiler.equations.embedding import Embedding, embedding_of
from mfcp_compiler.errors import ProblemError
from mfcp_compiler.model import Model, set_up_jax
from mfcp_compiler.runs.folder import (
    REPLACEMENT,
    claimed,
    discard_run,
    holds_run,
    read_run,
    write_run,
)
from mfcp_compiler.runs.job import ACCEPT, Attempt, Job
from mfcp_compiler.runs.solution import PathLike, Solution, from_data, to_data
from mfcp_compiler.runs.varying import compiled_for, varied_of
from mfcp_compiler.tables.scenarios import Given, Ranges, checked_ranges
from mfcp_compiler.verify import measurement

log = logging.getLogger(__name__)


def train(
    model: Model,
    seed: int | None = None,
    *,
    seconds: float | None = None,
    steps: int | None = None,
    accept: float | None = None,
    vary: Given = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    on_finish: Callable[[Solution], None] | None = None,
    **options: Any,
) -> Solution:
    """Fit the value function, then measure its error. Turns on float64.

    Args:
        seed: 0 by default, or the run's own when resuming.
        seconds, steps: the budget. With neither, training ends once its error is small or
            stops falling, or after a fixed amount of work.
        accept: train on until the run is accepted at this error, or the budget ends.
            With no budget given, it is seven ordinary trainings.
        vary: for some parameters the two ends of a range, all of which the run answers for.
        out: a run folder, kept current while training.
        resume: go on with the run in `out`. If it is finished, train it further.
        overwrite: replace the run in `out`, once the new one has trained. With `resume`, go on
            with a replacement that was stopped.
        on_progress: called several times a second.
        on_finish: called with the result before the run is marked finished, so that a run killed
            during this call is completed by `resume`, not trained further.
        options: the other fields of `Settings`, such as `game`, `method`, `batch` and `width`.
    """
    set_up_jax()
    _check_request(model, options, out, resume, overwrite)
    asked = {"seed": seed, "seconds": seconds, "steps": steps, **options}
    asked = {name: value for name, value in asked.items() if value is not None}
    job = Job(Settings(**asked), accept)
    if job.settings.game:
        model.require_game()
    if job.settings.agents:
        require_agents(model)
        if vary:
            raise ProblemError(
                "--agents cannot --vary a parameter. Train for each value with --set."
            )
    if ranges := checked_ranges(vary):
        model = compiled_for(model, ranges)
    source = None if out is None else Path(out)
    folder = source if jax.process_index() == 0 else None
    with claimed(folder, resume=resume, overwrite=overwrite) if folder else nullcontext():
        replaces = bool(source and overwrite and holds_run(source))
        if source and replaces:
            source /= REPLACEMENT
        work = folder and source
        if source and resume and holds_run(source):
            solution = _resume(model, source, work, asked, accept, ranges, on_progress)
        else:
            if resume:
                log.info("%s holds no checkpoint yet, so training starts afresh.", source)
            embedding = embedding_of(model, varied_of(model, ranges))
            solution = Runner(model, embedding, job, work, on_progress).begin(None)
        if folder and work and replaces:
            Runner(solution.model, solution.embedding, job, folder, None).save(solution)
            discard_run(work)
        if on_finish:
            on_finish(solution)
        if folder:
            write_run(folder, *to_data(solution))
    return solution


@dataclass(frozen=True)
class Runner:
    """Carries out a job. Each stage is saved with the job, so that any of them can be taken up."""

    model: Model
    embedding: Embedding | None
    job: Job
    folder: Path | None
    on_progress: Callable[[Progress], None] | None

    def begin(self, start: Checkpoint | None) -> Solution:
        if start and start.settings.agents:
            return self.go_on(self._fit(self.job.correction(1), start))
        return self.go_on(self._fit(self.job.first_attempt(self.model, self.embedding), start))

    def go_on(self, solution: Solution) -> Solution:
        while True:
            last = solution.checkpoint
            if not last.finished:
                solution = self._fit(Attempt(last.settings), last)
            elif self.job.settings.agents and not last.settings.agents:
                log.info("The mean field is trained. Now its correction for the agents' noise.")
                solution = self._fit(self.job.correction(), last)
            elif solution.verdict is None:
                solution = self._measure(solution)
            elif agreed(solution.verdict.accepted):
                return solution
            elif following := self.job.next_attempt(last):
                log.info(
                    "Not yet within %g after %d steps: training on.", self.job.accept, last.steps
                )
                solution = self._fit(following, last)
            else:
                return solution

    def _fit(self, attempt: Attempt, start: Checkpoint | None) -> Solution:
        with _deferred_interrupt() as interrupted:
            checkpoint = fit(
                self.embedding.closed if self.embedding else self.model,
                attempt.settings,
                trainings=attempt.trainings,
                goal=attempt.goal,
                start=start,
                on_progress=self.on_progress,
                on_checkpoint=lambda checkpoint: self.save(self._solution(checkpoint)),
                should_stop=interrupted.is_set,
            )
            solution = self._solution(checkpoint)
            self.save(solution)
        return solution

    def _solution(self, checkpoint: Checkpoint) -> Solution:
        return Solution(self.model, checkpoint, embedding=self.embedding)

    def _measure(self, solution: Solution) -> Solution:
        last = solution.checkpoint

        def report(share: float) -> None:
            if self.on_progress:
                self.on_progress(Progress(last.steps, 1.0, last.loss, last.seconds, share))

        verdict = measurement.verify(
            self.model,
            solution.network,
            seconds=self.job.measuring_seconds(self.model, last),
            accept=self.job.accept or ACCEPT,
            seed=self.job.settings.seed + last.steps,
            on_progress=report,
        )
        measured = replace(solution, verdict=verdict)
        self.save(measured)
        return measured

    def save(self, solution: Solution) -> None:
        if self.folder:
            self.folder.mkdir(exist_ok=True)
            record, archives = to_data(solution)
            write_run(self.folder, {**record, "job": self.job.to_data()}, archives)


def _resume(
    model: Model,
    source: Path,
    folder: Path | None,
    asked: dict[str, Any],
    accept: float | None,
    ranges: Ranges,
    on_progress: Callable[[Progress], None] | None,
) -> Solution:
    """Complete the run's job. If it has none left, or another budget is asked for, begin one."""
    record, archives = read_run(source)
    solution = from_data(record, archives, model=model, run=str(source))
    if "blocks" in record and record["blocks"] != to_data(solution)[0].get("blocks"):
        # SymPy's time ran out in only one of the two compilations. Keep to the run's own sups.
        solution = from_data(record, archives, model=None, run=str(source))
    if ranges and ranges != solution.ranges:
        raise ProblemError(
            f"{source} was trained on the ranges {solution.ranges}, and a resumed run keeps them. "
            "Leave --vary out, or train into another folder."
        )
    last = solution.checkpoint
    budget = {name: asked.pop(name, None) for name in ("steps", "seconds")}
    stored = Job.from_data(record["job"]).settings if "job" in record else last.settings
    _require_same_settings(stored, asked, source)
    log.info("Going on from step %d of %s.", last.steps, source)
    if "job" in record:
        job = Job.from_data(record["job"])
        same_budget = all(x in (None, getattr(job.settings, name)) for name, x in budget.items())
        if same_budget and accept in (None, job.accept):
            return Runner(solution.model, solution.embedding, job, folder, on_progress).go_on(
                solution
            )
    job = Job(replace(stored, **budget), accept, last.steps, last.seconds)
    return Runner(solution.model, solution.embedding, job, folder, on_progress).begin(last.ended())


def _check_request(
    model: Model, options: dict[str, Any], out: PathLike | None, resume: bool, overwrite: bool
) -> None:
    if not isinstance(model, Model):
        raise ProblemError(f"train takes a Model, not a {type(model).__name__}: compile it first.")
    require_compiled_in(model)
    known = [field.name for field in fields(Settings)]
    if unknown := options.keys() - known:
        raise ProblemError(f"unknown option {min(unknown)!r}. The options are {', '.join(known)}.")
    if resume and overwrite and not (out and holds_run(Path(out) / REPLACEMENT)):
        raise ProblemError("a run is either resumed or overwritten: ask for one of the two.")
    if resume and out is None:
        raise ProblemError("to resume, give the run's folder as `out`.")


def _require_same_settings(stored: Settings, asked: dict[str, Any], run: Path) -> None:
    for name, value in asked.items():
        if value != getattr(stored, name):
            raise ProblemError(
                f"{run} was not trained with {name} {value}, and a resumed run keeps its "
                f"settings. Leave {name} out, or train into another folder."
            )


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Hold the first Ctrl-C until the block ends. A second one takes effect at once."""
    pressed = threading.Event()
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield pressed
        return

    def note(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():
        raise KeyboardInterrupt

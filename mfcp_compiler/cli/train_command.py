"""The train command."""

import shlex
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import mfcp_compiler as mfcp
from mfcp_compiler.cli.options import AsJson, Game, Overrides, Source, compiled, unless_infeasible
from mfcp_compiler.cli.printing import entries, note, show
lazy from mfcp_compiler.cli.progress import progress_bar
lazy from mfcp_compiler.codegen import CompiledModel
lazy from mfcp_compiler.dgm import Progress, join_cluster
lazy from mfcp_compiler.presentation import as_text
lazy from mfcp_compiler.report import write_figures
lazy from mfcp_compiler.runs.folder import REPLACEMENT, discard_if_unused, holds_run
lazy from mfcp_compiler.runs.naming import fresh_folder, latest_run

RUNS = Path("runs")


def train(
    source: Source,
    overrides: Overrides = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="NAME=LO:HI", help="Train for a whole range of a parameter. Repeatable."),
    ] = None,
    game: Game = False,
    agents: Annotated[
        int | None, Option(metavar="N", help="Solve the problem of N agents.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run folder. [default: a new one in runs/]")
    ] = None,
    seconds: Annotated[float | None, Option(metavar="S", help="Wall time to train for.")] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Steps to train for. [default: from the problem]")
    ] = None,
    seed: Annotated[int | None, Option(metavar="K", help="The random seed. [default: 0]")] = None,
    accept: Annotated[
        float | None,
        Option(
            metavar="E",
            help="Train on until the error is at most E, or the budget ends: --seconds, --steps, "
            "or else seven ordinary trainings.",
        ),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with a run. A finished one trains further.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    figures: Annotated[bool, Option(help="Draw the main figures into the run folder.")] = True,
    method: Annotated[
        str | None, Option(metavar="tuned|poster", help="The algorithm. [default: tuned]")
    ] = None,
    network: Annotated[
        str | None, Option(metavar="shared|plain|gated", help="[default: the method's own]")
    ] = None,
    optimiser: Annotated[
        str | None,
        Option(
            "--optimiser",
            "--optimizer",
            metavar="soap|gauss-newton|sgd|adam",
            help="[default: the method's own]",
        ),
    ] = None,
    loss: Annotated[
        str | None, Option(metavar="mean-square|sup", help="[default: mean-square]")
    ] = None,
    batch: Annotated[int | None, Option(metavar="N", help="Points in each step.")] = None,
    width: Annotated[int | None, Option(metavar="N", help="Units in each layer.")] = None,
    learning_rate: Annotated[float | None, Option(help="The step size of SGD or Adam.")] = None,
    tolerance: Annotated[float | None, Option(help="Stop once the loss is below this.")] = None,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Train in several processes, which meet here.")
    ] = None,
    processes: Annotated[int | None, Option(metavar="N", help="How many processes meet.")] = None,
    process_id: Annotated[
        int | None, Option(metavar="K", help="This one's number. Process 0 writes the run.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train the value function, and measure its error."""
    _join(coordinator, processes, process_id)
    model = compiled(source, overrides)
    writes = not process_id
    if game:
        model.require_game()
    if writes and not as_json:
        _introduce(model, game)
    if overwrite and not out:
        raise mfcp.ProblemError("--overwrite needs --out: the run to replace.")
    name = Path(source).stem + "-game" * game + f"-{agents}-agents" * bool(agents)
    named = out or (latest_run(RUNS, name, model) if resume else None)
    folder = named or (fresh_folder(RUNS, name) if writes else RUNS / name)
    replaces = overwrite and holds_run(folder)
    try:
        with unless_infeasible(as_json), progress_bar("Training") as advance:
            solution = mfcp.train(
                model,
                seed,
                seconds=seconds,
                steps=steps,
                accept=accept,
                vary=vary,
                game=game or None,
                agents=agents,
                out=folder,
                resume=resume,
                overwrite=overwrite,
                on_progress=partial(_show_progress, advance),
                on_finish=partial(_conclude, folder, figures, as_json) if writes else None,
                method=method,
                network=network,
                optimiser=optimiser,
                loss=loss,
                batch=batch,
                width=width,
                learning_rate=learning_rate,
                tolerance=tolerance,
            )
    except KeyboardInterrupt:
        note(_how_to_go_on(source, overrides, folder, replaces))
        raise Exit(130) from None
    finally:
        if writes and not named:
            discard_if_unused(folder)
    if not (solution.verdict and solution.verdict.accepted):
        raise Exit(1)


def _show_progress(advance: Callable[..., None], progress: Progress) -> None:
    if progress.measured is None:
        advance(progress.share, f"step {progress.step}, loss {progress.loss:.2e}")
    else:
        advance(progress.measured, title="Measuring the error")


def _join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if (coordinator, processes, process_id) == (None, None, None):
        return
    if coordinator is None or processes is None or process_id is None:
        raise mfcp.ProblemError("give --coordinator, --processes and --process-id together.")
    if not 0 <= process_id < processes:
        raise mfcp.ProblemError(f"--process-id must be from 0 to {processes - 1}.")
    join_cluster(coordinator, processes, process_id)


def _introduce(model: CompiledModel, game: bool) -> None:
    print(as_text(model, game), end="\n\n", flush=True)


def _conclude(folder: Path, figures: bool, as_json: bool, solution: mfcp.Solution) -> None:
    _summarise(solution, folder, as_json)
    if figures:
        try:
            note("Drawing the main figures.")
            write_figures(solution, folder / "figures")
            note(f"Drew the main figures in {folder / 'figures'}.")
        except (mfcp.ProblemError, OSError) as error:
            note(f"Warning: the run is saved, but its figures could not be drawn: {error}")


def _how_to_go_on(source: str, overrides: list[str] | None, folder: Path, replaces: bool) -> str:
    saved = folder / REPLACEMENT if replaces else folder
    if not holds_run(saved):
        return (
            f"Stopped. {folder} holds a whole run."
            if replaces
            else "Stopped before the first checkpoint."
        )
    sets = [word for override in overrides or [] for word in ("--set", override)]
    words = ["--out", str(folder), *["--overwrite"] * replaces, "--resume"]
    command = shlex.join(["mfcp", "train", source, *sets, *words])
    return f"Stopped. The run is saved in {saved}. To go on:\n  {command}"


def _summarise(solution: mfcp.Solution, folder: Path, as_json: bool) -> None:
    model, last, verdict = solution.central.model, solution.checkpoint, solution.verdict
    assert verdict is not None
    value, start = (
        solution.claim_at_initial,
        solution.law_of(None) if solution.agents else model.initial,
    )
    data = {name: getattr(last, name) for name in ("steps", "seconds", "loss", "reason")}
    show(
        as_json,
        {"path": str(folder), **data, "value": value, **asdict(verdict)},
        f"{solution.about}. " * (solution.kind != "control")
        + f"Trained for {last.steps} steps in {last.seconds:.1f} s: {last.reason}",
        f"V(0, m) = {value:.8g} at m = ({entries(model.states, start)})"
        + f", {entries(list(solution.ranges), solution.central.chosen({}))}"
        * bool(solution.ranges),
        *[f"Trained region: {solution.region.describe()['summary']}."]
        * bool(model.is_open or solution.ranges),
        str(verdict),
        f"The run is in {folder}. Next: mfcp report {shlex.quote(str(folder))}",
    )

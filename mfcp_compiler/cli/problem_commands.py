"""The commands that read a problem: list, new, compile and check."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mfcp_compiler as mfcp
from mfcp_compiler.cli.options import (
    AsJson,
    Game,
    Overrides,
    Overwrite,
    Seed,
    Source,
    compiled,
)
from mfcp_compiler.cli.outputs import prepare_output
from mfcp_compiler.cli.printing import note, show, table
lazy from mfcp_compiler.codegen.seal import is_unedited
lazy from mfcp_compiler.presentation import as_latex, as_text
lazy from mfcp_compiler.problem import bundled_data, bundled_path


def list_bundled(as_json: AsJson = False) -> None:
    """List the bundled problems."""
    problems = mfcp.bundled()
    show(as_json, {"problems": problems}, table(list(problems.items())))


def new(
    name: Annotated[str, Argument(metavar="NAME", help="A name from `mfcp list`.")],
    file: Annotated[Path, Argument(metavar="FILE", help="Where to put the copy.")],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Copy a bundled problem to a file, to edit. Its data go beside it."""
    source = bundled_path(name)
    copies = {file: source.read_bytes()}
    for data in bundled_data(name):
        copy, content = file.parent / data, (source.parent / data).read_bytes()
        if not (copy.is_file() and copy.read_bytes() == content):
            copies[copy] = content
    for copy in copies:
        prepare_output(copy, overwrite)
    for copy, content in copies.items():
        copy.write_bytes(content)
    written = ", ".join(map(str, copies))
    show(as_json, {"path": str(file)}, f"Wrote {written}. Edit it, then: mfcp compile {file}")


def compile(
    source: Source,
    overrides: Overrides = None,
    game: Game = False,
    emit: Annotated[
        Path | None, Option(metavar="FILE.py", help="Write the JAX module that training runs.")
    ] = None,
    latex: Annotated[bool, Option("--latex", help="Print a LaTeX document.")] = False,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Show the flow, the cost, and each sup with its maximiser."""
    model = compiled(source, overrides)
    if game:
        model.require_game()
    if emit:
        prepare_output(emit, overwrite or _was_emitted(emit))
        emit.write_bytes(model.source.encode())
        note(f"Wrote {emit}.")
    keys = ("controls", "method", "reason", "certified")
    data = {
        "states": model.size,
        "state_names": model.states,
        "start_date": model.start_date,
        "files": [{"key": x.key, "file": x.file, **asdict(x.summary)} for x in model.problem.files],
        "sups": [{key: getattr(sup, key) for key in keys} for sup in model.sups],
    }
    if constraints := model.problem.form.constraints:
        data["constraints"] = {x.name: x.kind for x in constraints}
    text = (as_latex if latex else as_text)(model, game)
    show(as_json, {**data, "latex": text} if latex else data, text)


def check(
    source: Source,
    overrides: Overrides = None,
    game: Game = False,
    examples: Annotated[int, Option(min=1, metavar="N", help="Points for each property.")] = 100,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Property-test the Hamiltonian, and report on the assumptions."""
    result = mfcp.check(compiled(source, overrides), examples=examples, seed=seed, game=game)
    show(as_json, result.to_json(), str(result), passed=result.passed)


def _was_emitted(path: Path) -> bool:
    return path.is_file() and is_unedited(path.read_bytes())

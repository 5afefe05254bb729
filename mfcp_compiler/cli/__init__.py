"""The `mfcp` command. Each command parses, calls one public function, and prints.

Nothing heavy is imported until a command runs, so that `mfcp --help` answers at once.
"""

import atexit
import gc
import sys
from io import TextIOWrapper
from typing import Annotated, Any, cast

import typer
from platformdirs import user_cache_path
from typer.core import TyperGroup

from mfcp_compiler import ProblemError, __version__
from mfcp_compiler.cli import (
    equilibrium_command,
    flow_commands,
    plan_command,
    problem_commands,
    run_commands,
    sweep_command,
    train_command,
)
from mfcp_compiler.cli.cache import cache_compilations
from mfcp_compiler.cli.printing import note


class _Commands(TyperGroup):
    """Turns bad input into one message and the exit status 2."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:
            note("Stopped.")
            raise typer.Exit(130) from None
        except ProblemError as error:
            note(f"Error: {error}")
        except OSError as error:
            note(
                f"Error: {error.filename}: {error.strerror}."
                if error.filename
                else f"Error: {error}"
            )
        raise typer.Exit(2)


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("list")(problem_commands.list_bundled)
app.command()(problem_commands.new)
app.command()(problem_commands.compile)
app.command()(problem_commands.check)
app.command()(train_command.train)
app.command("eval")(run_commands.evaluate)
app.command()(run_commands.verify)
app.command()(plan_command.plan)
app.command()(equilibrium_command.equilibrium)
app.command()(sweep_command.sweep)
app.command()(flow_commands.simulate)
app.command()(flow_commands.agents)
app.command()(run_commands.report)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mfcp-compiler {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Solve finite-state mean field control problems, and measure the error.

    Start with `mfcp train poster`. Exit status: 0 done, 1 a check or verdict failed, 2 bad input.
    """


def main() -> None:
    gc.set_threshold(100_000)  # imports and tracing make many objects, and little garbage
    atexit.register(gc.freeze)  # a last collection would only delay the exit
    for stream in (sys.stdout, sys.stderr):
        cast(TextIOWrapper, stream).reconfigure(errors="backslashreplace")
    cache_compilations(user_cache_path("mfcp-compiler") / "jax")
    app(prog_name="mfcp")

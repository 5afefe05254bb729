"""Problem files on disk: the user's, the bundled ones, and the data that they name."""

import glob
import itertools
import os
import tomllib
from pathlib import Path

from mfcp_compiler.errors import ProblemError, nearest

_PACKAGE = Path(__file__).parents[1]
_BUNDLED = (
    _PACKAGE / "problems" if (_PACKAGE / "problems").is_dir() else _PACKAGE.parent / "problems"
)


def bundled() -> dict[str, str]:
    """The bundled problems' names, each with a line that describes it."""
    paths = sorted(_BUNDLED.glob("*.toml"))
    return {path.stem: description(path.read_text(encoding="utf-8")) for path in paths}


def bundled_path(name: str) -> Path:
    if name not in (known := bundled()):
        raise ProblemError(f"no bundled problem is called '{name}'. {nearest(name, known)}")
    return _BUNDLED / f"{name}.toml"


def bundled_data(name: str) -> list[str]:
    """The files that a bundled problem reads, relative to its own."""
    keys = tomllib.loads(bundled_path(name).read_text(encoding="utf-8"))
    entries = [
        *keys.values(),
        *keys.get("index", {}).values(),
        *keys.get("parameters", {}).values(),
    ]
    return [x["file"] for x in entries if isinstance(x, dict) and "file" in x]


def problem_path(name: str | Path) -> Path:
    """A file, or else the bundled problem of that name."""
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return path
    if str(name) in (known := bundled()):
        return bundled_path(str(name))
    if os.path.isdir(path):
        raise ProblemError(f"'{name}' is a folder, but a problem is one TOML file.")
    beside = sorted(glob.glob(os.path.join(glob.escape(os.path.dirname(path)), "*.toml")))
    remedy = nearest(str(name), [*beside, *known])
    raise ProblemError(f"'{name}' is neither a file nor a bundled problem. {remedy}")


def description(text: str) -> str:
    """The first sentence of a file's opening comment."""
    comment = itertools.takewhile(lambda line: line.startswith("#"), text.splitlines())
    sentence, stop, _ = " ".join(line.lstrip("# ") for line in comment).partition(". ")
    return sentence + stop.strip()

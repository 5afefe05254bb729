"""Problem files on disk: the user's, the bundled ones, and the data that they name."""

import glob
import itertools
import os
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem.source import Place, Source
from mfcp_compiler.tables import read_array, read_series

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
    parameters = tomllib.loads(bundled_path(name).read_text(encoding="utf-8")).get("parameters", {})
    return [x["file"] for x in parameters.values() if isinstance(x, dict) and "file" in x]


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


def with_data(source: Source, folder: Path) -> Source:
    """The keys with each { file = ... } replaced by what the file holds."""
    loaded = {
        key: _data(place, folder)
        for key, place in source.at("parameters").entries()
        if isinstance(place.value, dict) and "file" in place.value
    }
    if not loaded:
        return source
    return replace(source, keys={**source.keys, "parameters": source.keys["parameters"] | loaded})


def _data(place: Place, folder: Path) -> Any:
    table = place.value
    with place.blamed():
        for key in table:
            if key not in ("file", "interp"):
                raise ProblemError(f"unknown key '{key}'. {nearest(key, ['file', 'interp'])}")
        if not isinstance(table["file"], str):
            raise ProblemError('give the name of the file as text: { file = "c.csv" }.')
        if "interp" not in table:
            states = place.source.keys.get("states")
            labels = list(map(str, states)) if isinstance(states, list) else []
            return read_array(folder / table["file"], labels)
        times, values = read_series(folder / table["file"])
        return {"t": times, "values": values, "interp": table["interp"]}

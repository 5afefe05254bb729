"""A problem: the keys that the user wrote, and the form that they lower to."""

import math
from collections.abc import Mapping
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.presentation import as_markdown
from mfcp_compiler.problem import limits
from mfcp_compiler.problem.data import DataFile, require_series_in_horizon, with_data
from mfcp_compiler.problem.files import description, problem_path
from mfcp_compiler.problem.inputs import Inputs
from mfcp_compiler.problem.lower import lower
from mfcp_compiler.problem.namespace import Namespace
from mfcp_compiler.problem.overrides import overridden
from mfcp_compiler.problem.source import Source
from mfcp_compiler.problem.spelling import as_file, plain
from mfcp_compiler.tables import read_text
from mfcp_compiler.tables.scenarios import checked_values


class Problem:
    """A mean field control problem, checked when it is made.

    The keywords are a problem file's keys. A formula is text or a SymPy expression:

        Problem(states=3, T=1, M=20, f="Sum(a[j]**2 / 2, j) + 2 * m[i]", g="10 * m[i]")
    """

    warnings: tuple[str, ...]
    files: tuple[DataFile, ...] = ()
    """What was read from each data file. A stored problem holds only the data."""

    def __init__(self, **keys: Any) -> None:
        tables = [table for table in keys.values() if isinstance(table, Mapping)]
        declared = {str(name) for table in tables for name in table}
        self._read(_source(_with_frames(keys), declared), Path(), "problem")

    @classmethod
    def from_toml(cls, text: str, /, **overrides: Any) -> Problem:
        """From the text of a problem file. Data files are sought in the working folder."""
        return _from_text(text, Path("problem.toml"), overrides)

    @classmethod
    def from_data(cls, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Problem:
        """The inverse of `to_data`. It opens no file."""
        try:
            keys, name, about = _unpacked(record["keys"], arrays), record["name"], record["about"]
            source = _source(dict(keys), set())
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise ProblemError(f"the stored problem is damaged ({error!r}).") from None
        return cls.__new__(cls)._lower(source, str(name), str(about))

    def to_data(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The whole problem, data files included, as strict JSON and arrays."""
        arrays: dict[str, np.ndarray] = {}
        keys = _packed(self.keys, arrays)
        return {"name": self.name, "about": self.description, "keys": keys}, arrays

    @property
    def states(self) -> tuple[str, ...]:
        return self.form.states

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self._names, self.form)

    def __repr__(self) -> str:
        return f"<Problem {self.name}: {self.form.size} states, T = {self.form.horizon:g}>"

    def _repr_markdown_(self) -> str:
        return as_markdown(self)

    def _read(self, source: Source, folder: Path, name: str, about: str = "") -> Problem:
        source, files = with_data(source, folder)
        self._lower(source, name, about)
        require_series_in_horizon(source, self.form, files)
        self.files = tuple(files)
        self.warnings += tuple(doubt for file in files for doubt in file.summary.doubts)
        return self

    def _set_entry(self, label: str, value: np.ndarray) -> None:
        if value.ndim:
            raise ProblemError(f"{label} takes one number.")
        (key, mask), source, warnings = self.inputs.select(label), self._names.source, self.warnings
        array: Any = np.where(mask, value, self.inputs[key].value)
        if key in self._names.series:
            array = self._names.declared[key].place.value | {"values": array}
        del self.inputs
        self._lower(overridden(source, {key: array}), self.name, self.description)
        self.warnings = warnings

    def _lower(self, source: Source, name: str, about: str) -> Problem:
        self.name, self.description, self.keys = name, about, source.keys
        self._names = Namespace(source)
        self.form, self.warnings = lower(self._names)
        return self


def load(problem: str | Path, /, **overrides: Any) -> Problem:
    """A problem file, or a bundled problem by name. Keywords act like `--set`."""
    path = problem_path(problem)
    return _from_text(read_text(path, limits.FILE_BYTES), path, overrides)


def _from_text(text: str, path: Path, overrides: Mapping[str, Any]) -> Problem:
    entries = checked_values({name: x for name, x in overrides.items() if "[" in name})
    whole = {name: x for name, x in overrides.items() if name not in entries}
    source = overridden(Source.from_toml(text, str(path)), whole)
    problem = Problem.__new__(Problem)._read(source, path.parent, path.stem, description(text))
    order = list(problem.inputs) if entries else []
    for label in sorted(entries, key=lambda label: order.index(problem.inputs.select(label).key)):
        problem._set_entry(label, entries[label])
    return problem


def _with_frames(keys: dict[str, Any]) -> dict[str, Any]:
    framed: dict[str, Any] = {
        key: as_file(keys[key]) for key in ("edges", "initial") if key in keys
    }
    if isinstance(parameters := keys.get("parameters"), Mapping):
        framed["parameters"] = {name: as_file(value) for name, value in parameters.items()}
    return keys | framed


def _source(keys: dict[str, Any], declared: set[str]) -> Source:
    given = Source({key: value for key, value in keys.items() if value is not None})
    written = {}
    for key, value in given.keys.items():
        with given.at(key).blamed():
            written[key] = plain(value, declared)
    return Source(written)


def _packed(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"problem_{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, dict):
        # Pairs, since the order of a table matters and JSON need not keep it.
        return {"table": [[key, _packed(entry, arrays)] for key, entry in value.items()]}
    if isinstance(value, list):
        return [_packed(entry, arrays) for entry in value]
    if isinstance(value, date):
        return str(value)
    return {"float": repr(value)} if isinstance(value, float) and math.isinf(value) else value


def _unpacked(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"float": text}:
            return float(text)
        case {"table": pairs}:
            return {key: _unpacked(entry, arrays) for key, entry in pairs}
        case list():
            return [_unpacked(entry, arrays) for entry in value]
    return value

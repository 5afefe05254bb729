"""A problem's keys with each { file = ... } replaced by what the file holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem.declarations import declarations, is_named, reserved
from mfcp_compiler.problem.form import Form
from mfcp_compiler.problem.names import BUILT_IN, Names
from mfcp_compiler.problem.namespace import Namespace
from mfcp_compiler.problem.source import Place, Source
from mfcp_compiler.problem.usage import any_range, subscripts_of
from mfcp_compiler.tables.dates import DAY, is_date, read_dates, spelled
from mfcp_compiler.tables.delimiters import Content
from mfcp_compiler.tables.headers import headed
from mfcp_compiler.tables.links import read_links
from mfcp_compiler.tables.long_tables import is_long, read_long
from mfcp_compiler.tables.matrices import Subscript, read_list, read_matrix
from mfcp_compiler.tables.members import read_names
from mfcp_compiler.tables.series import Timed, read_series
from mfcp_compiler.tables.sheet import Sheet, is_frame
from mfcp_compiler.tables.summary import Summary


@dataclass(frozen=True)
class DataFile:
    key: str
    file: str
    summary: Summary

    def __str__(self) -> str:
        return f"{self.key}, from {self.file}: {self.summary}."


def with_data(source: Source, folder: Path) -> tuple[Source, list[DataFile]]:
    """Names come first, since the labels in other files are matched to them."""
    _refuse_positions(source)
    data = _Data(source, folder)
    for place in _files(source.at("states"), *_entries(source, "index")):
        data.read(place, data.names)
    for place in _files(source.at("edges")):
        data.read(place, data.links)
    arrays = [x for x in _files(*_entries(source, "parameters")) if "interp" not in x.value]
    if arrays or any(_files(source.at("initial"))):
        names = Namespace(data.source)
        for place in arrays:
            data.read(place, lambda place: data.array(place, names))
        for place in () if names.is_state("file") else _files(source.at("initial")):
            data.read(place, lambda place: data.law(place, names))
    data.series()
    return data.source, data.files


def require_series_in_horizon(source: Source, form: Form, files: list[DataFile]) -> None:
    """One that lies wholly outside would be a constant, so its times were likely misread."""
    for name, series in form.series.items():
        first, last = series.times[[0, -1]]
        if first >= form.horizon or last < 0 or first < last == 0:
            origin = next((f" from {x.file}" for x in files if x.key == name), "")
            raise source.at("parameters", name).error(
                f"the series '{name}'{origin} runs from t = {first:.10g} to {last:.10g}, wholly "
                f"outside [0, T] = [0, {form.horizon:g}]. Count its times from 0, or give dates."
            )


@dataclass
class _Data:
    source: Source
    folder: Path
    files: list[DataFile] = field(default_factory=list)

    def read(self, place: Place, reader: Callable[[Place], tuple[Any, Summary]]) -> None:
        with place.blamed():
            value, summary = reader(place)
        self._put(place.path, value)
        self._note(place, summary)

    def names(self, place: Place) -> tuple[Any, Summary]:
        sheet = self._sheet(place, "column", content="names")
        names, summary = read_names(sheet, place.path[-1], _text(place, "column"))
        is_listed = place.path != ("states",) or is_named(self.source)
        return names if is_listed else {"names": names}, summary

    def links(self, place: Place) -> tuple[Any, Summary]:
        sheet, has_states = self._sheet(place, "from", "to"), "states" in self.source.keys
        states = Namespace(self.source).axis("i") if has_states else None
        links = read_links(sheet, states, [_text(place, "from"), _text(place, "to")])
        if not has_states:
            self._put(("states",), {"names": list(links.states)})
        taken = {*declarations(self.source), *reserved(self.source), *BUILT_IN}
        doubts = tuple(
            f"the column '{name}' of {sheet.name} is left out, since that name is taken."
            for name, x in links.columns.items()
            if name in taken and not isinstance(x, str)
        )
        columns = {name: x for name, x in links.columns.items() if name not in taken}
        return {"ends": links.ends, "columns": columns}, replace(links.summary, doubts=doubts)

    def array(self, place: Place, names: Names) -> tuple[np.ndarray, Summary]:
        name = place.path[-1].partition("[")[0].strip()
        over = subscripts_of(names, name)
        if over == []:
            raise ProblemError(
                f"'{name}' is read from a file, but has no subscript in the formulas. Give it "
                'one, or for a time series write { file = ..., interp = "linear" } or "step".'
            )
        ends, column = [_text(place, "from"), _text(place, "to")], _text(place, "column")
        is_list = not any(ends) and len(over or ()) < 2
        content: Content = "list" if is_list else "table"
        sheet = self._sheet(place, "column", "from", "to", "interp", content=content)
        if over is None:
            is_list = is_list and (column is not None or len(headed(sheet).numeric) < 2)
            over = [any_range(names)] * (1 if is_list else 2)
        if is_list:
            return read_list(sheet, over[0], column)
        table = headed(sheet, [*ends, column], over[0].size, over[1].axis())
        if any(ends) or column is not None or len(over) > 2 or is_long(table, over):
            return read_long(table, over, ends[: len(over)], column)
        return read_matrix(sheet, over)

    def law(self, place: Place, names: Names) -> tuple[np.ndarray, Summary]:
        sheet, states = self._sheet(place, "column", content="list"), names.axis("m")
        return read_list(sheet, Subscript((states,), names.size), _text(place, "column"))

    def series(self) -> None:
        """Dates become days from a start: its own, or the one that others give, or the earliest."""
        timed: list[tuple[Place, Timed, np.datetime64 | None]] = []
        for place in _entries(self.source, "parameters"):
            with place.blamed():
                if (series := self._timed(place)) is not None:
                    timed.append((place, series, _start(place)))
        given = {start for *_, start in timed if start is not None}
        firsts = [x.times[0] for _, x, _ in timed if x.times.dtype.kind == "M"]
        common = min(given if len(given) == 1 else firsts, default=None)
        for place, (times, values, what), start in timed:
            dates, table = None, {"values": values, "interp": place.value["interp"]}
            if times.dtype.kind == "M":
                start, dates = common if start is None else start, tuple(spelled(times[[0, -1]]))
                times = (times - start) / DAY
            table |= {"t": times} | ({} if start is None else {"start": spelled(start).item()})
            self._put(place.path, table)
            if "file" in place.value:
                span = tuple(times[[0, -1]].tolist())
                self._note(place, Summary(times.shape, what, span=span, dates=dates))

    def _timed(self, place: Place) -> Timed | None:
        """A series from a file, or one that lists dates."""
        table = place.value if isinstance(place.value, dict) else {}
        if {"file", "interp"} <= table.keys():
            sheet = self._sheet(place, "interp", "time", "column", "start")
            return read_series(sheet, _text(place, "time"), _text(place, "column"))
        times = table.get("t") if {"values", "interp"} <= table.keys() else None
        if isinstance(times, list) and any(is_date(str(x)) for x in times[:1]):
            return Timed(read_dates(list(map(str, times))), table["values"], "")
        return None

    def _sheet(self, place: Place, *keys: str, content: Content = "table") -> Sheet:
        for key in place.value:
            if key in ("time", "start") and key not in keys and "interp" in keys:
                raise ProblemError(f"'{key}' is for a time series. Add interp = \"linear\".")
            if key not in ("file", *keys):
                raise ProblemError(f"unknown key '{key}'. {nearest(key, ['file', *keys])}")
        if is_frame(file := place.value["file"]):
            return Sheet.read(file)
        if not isinstance(file, str):
            raise ProblemError('give the name of the file as text: { file = "c.csv" }.')
        return Sheet.read(self.folder / file, content)

    def _put(self, path: tuple[str, ...], value: Any) -> None:
        keys = self.source.keys
        entry = value if len(path) == 1 else {**keys[path[0]], path[1]: value}
        self.source = replace(self.source, keys={**keys, path[0]: entry})

    def _note(self, place: Place, summary: Summary) -> None:
        file = place.value["file"]
        name = f"a {type(file).__name__}" if is_frame(file) else file
        self.files.append(DataFile(place.path[-1], name, summary))


def _entries(source: Source, table: str) -> list[Place]:
    return [place for _, place in source.at(table).entries()]


def _files(*places: Place) -> Iterator[Place]:
    for place in places:
        is_given = place.path[0] in place.source.keys
        if is_given and isinstance(place.value, dict) and "file" in place.value:
            yield place


def _text(place: Place, key: str) -> str | None:
    return None if key not in place.value else str(place.value[key])


def _start(place: Place) -> np.datetime64 | None:
    return None if "start" not in place.value else read_dates([str(place.value["start"])])[0]


def _refuse_positions(source: Source) -> None:
    states = source.keys.get("states")
    for position, label in enumerate(states if isinstance(states, list) else ()):
        if isinstance(label, str) and label.strip().isdecimal() and label.strip() != str(position):
            raise source.at("states").error(
                f"the state '{label}' would be mistaken for a position, since states count "
                f"from 0. Name it 's{label}'."
            )

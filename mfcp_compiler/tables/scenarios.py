"""Values of parameters as a user gives them: one each, a range, a list, or a file of scenarios."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.tables.headers import headed
from mfcp_compiler.tables.numerals import Notation
from mfcp_compiler.tables.sheet import Sheet

MOST_ROWS = 100_000

Given = Mapping[str, Any] | Sequence[str] | str | None
"""By name, or as texts name=..."""
Ranges = Mapping[str, Sequence[float]]
"""By name, the least and the most value."""


class Scenarios(NamedTuple):
    names: tuple[str, ...]
    values: np.ndarray  # (rows, names)
    labels: dict[str, list[str]]
    """Columns of text, which are passed on."""
    shape: tuple[int, ...] | None = None
    """Of a grid, whose rows stand in C order."""


def by_name(given: Given, example: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {str(name): x for name, x in given.items()}
    found: dict[str, Any] = {}
    for text in [given] if isinstance(given, str) else given or ():
        name, equals, value = (part.strip() for part in str(text).rpartition("="))
        if not (name and equals) or name in found:
            raise ProblemError(f"give each name once, as {example}, not '{text}'.")
        found[name] = value
    return found


def checked_values(given: Given) -> dict[str, np.ndarray]:
    """Each a number, or one for each point."""
    return {name: _numbers(name, x) for name, x in by_name(given, "beta=0.4").items()}


def checked_ranges(given: Given) -> dict[str, list[float]]:
    ranges = {}
    for name, x in by_name(given, "beta=0.3:0.7").items():
        ends = _numbers(name, x.split(":") if isinstance(x, str) else x)
        if ends.shape != (2,):
            raise ProblemError(f"a range to train on is given by its two ends, as {name}=0.3:0.7.")
        _require_rising(name, *ends)
        ranges[name] = ends.tolist()
    return ranges


def grid_of(given: Given) -> Scenarios:
    axes = {name: _axis(name, x) for name, x in by_name(given, "beta=0.3:0.7:20").items()}
    shape = tuple(map(len, axes.values()))
    _require_few(prod(shape))
    columns = np.meshgrid(*axes.values(), indexing="ij")
    return Scenarios(tuple(axes), np.column_stack([x.ravel() for x in columns]), {}, shape)


def read_scenarios(source: Any, known: Sequence[str]) -> Scenarios:
    """From a CSV file or a DataFrame. A header in another case stands for one of `known`."""
    sheet = Sheet.read(source)
    sheet = sheet if sheet.header else headed(sheet)
    if not any(sheet.header):
        raise sheet.error(None, "the first row must name the parameters, as in beta,gamma.")
    _require_few(len(sheet))

    def spelled(cell: str) -> str:
        name, bracket, rest = cell.partition("[")
        alike = [x for x in known if x.casefold() == name.strip().casefold()]
        return (alike[0] if len(alike) == 1 else name.strip()) + bracket + rest

    titled = {k: spelled(x) for k, x in enumerate(sheet.header) if x}
    is_known = {k: x.partition("[")[0] in known for k, x in titled.items()}
    is_label = {k: x.casefold() in ("scenario", "name", "id") for k, x in titled.items()}
    varied = [k for k in titled if is_known[k] or (k in sheet.numeric and not is_label[k])]
    if not varied:
        raise sheet.error(
            None, f"no column is headed by a parameter. Known: {', '.join(known[:12])}."
        )
    texts = (k for k in sheet.filled if k not in varied and (k in titled or k not in sheet.numeric))
    labels = {titled.get(k, "scenario"): sheet.cells[:, k].tolist() for k in texts}
    for k in (k for k in sheet.numeric if k and k not in titled):
        raise sheet.error(
            None, f"column {k + 1} has no header. With decimal commas, put ; between the cells."
        )
    return Scenarios(tuple(titled[k] for k in varied), sheet.numbers(varied), labels)


def _axis(name: str, given: Any) -> np.ndarray:
    """lo:hi:count, or the values themselves."""
    if not (isinstance(given, str) and ":" in given):
        values = np.atleast_1d(
            _numbers(name, given.split(",") if isinstance(given, str) else given)
        )
        if values.ndim > 1 or not values.size:
            raise ProblemError(f"give {name} a list of values that is not empty.")
        return values
    parts = _numbers(name, given.split(":"))
    if len(parts) != 3 or parts[2] % 1 or parts[2] < 2:
        raise ProblemError(
            f"'{name}={given}' needs two ends and a whole count of at least 2, as in "
            f"{name}=0.3:0.7:20. Or list the values, as in {name}=0.3,0.5."
        )
    _require_rising(name, *parts[:2])
    _require_few(parts[2])
    return np.array([float(f"{x:.15g}") for x in np.linspace(parts[0], parts[1], int(parts[2]))])


def _numbers(name: str, given: Any) -> np.ndarray:
    try:
        values = np.asarray(given)
        if values.dtype.kind == "U":
            values = np.vectorize(Notation(".").value, [float])(values)
        values = values.astype(float)
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, ProblemError) else "it takes numbers."
        raise ProblemError(f"for {name}, {cause}") from None
    if not np.isfinite(values).all():
        raise ProblemError(f"{name} must be finite.")
    return values


def _require_rising(name: str, low: float, high: float) -> None:
    if not low < high:
        fault = "empty" if low == high else "reversed"
        raise ProblemError(
            f"the range {low:g}:{high:g} of {name} is {fault}. Put the lower end first."
        )


def _require_few(rows: float) -> None:
    if rows > MOST_ROWS:
        raise ProblemError(f"this sweep has {rows:,.0f} rows, and the limit is {MOST_ROWS:,}.")

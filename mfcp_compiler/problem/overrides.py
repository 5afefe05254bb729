"""`--set name=value`: a problem's keys with some values replaced."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mfcp_compiler.errors import ProblemError, nearest
from mfcp_compiler.problem.declarations import SETTINGS, is_named, mentions_m
from mfcp_compiler.problem.source import Source
from mfcp_compiler.problem.spelling import as_file, plain


def parse_overrides(settings: Iterable[str]) -> dict[str, str]:
    overrides: dict[str, str] = {}
    for setting in settings:
        name, _, value = (part.strip() for part in setting.partition("="))
        if not name or not value:
            raise ProblemError(f"--set takes name=value, as in states=10, not '{setting}'.")
        if overrides.setdefault(name, value) != value:
            raise ProblemError(f"--set gives {name} two values: {overrides[name]} and {value}.")
    return overrides


def overridden(source: Source, overrides: Mapping[str, Any]) -> Source:
    for name, given in overrides.items():
        is_names = name == "states" or name in dict(source.at("index").entries())
        given = given if is_names else as_file(given)
        value = _typed(given) if isinstance(given, str) else plain(given)
        if isinstance(value, dict) and isinstance(value.get("file"), str):
            value = value | {"file": str(Path(value["file"]).absolute())}
        keys, path = _with(source, plain(name), value)
        source = replace(source, keys=keys, overridden=source.overridden | {path})
    return source


def _typed(text: str) -> Any:
    """A TOML value, or else a formula."""
    try:
        table = tomllib.loads(f"value = {text.replace('−', '-')}")
    except ValueError, RecursionError:
        return plain(text)
    value = table["value"]
    return plain(value if len(table) == 1 and not hasattr(value, "isoformat") else text)


def _with(source: Source, name: str, value: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
    keys = dict(source.keys)
    settable = {
        key.partition("[")[0].strip(): place
        for table in ("parameters", "index")
        for key, place in source.at(table).entries()
    }
    if place := settable.get(name):
        table, key = place.path
        keys[table] = {other: x for other, x in keys[table].items() if other != key}
        key = name if isinstance(value, dict) and "interp" in value else key
        keys[table][key] = value
        return keys, (table, key)
    if name not in SETTINGS:
        known = [*settable, "states", "T", "M", "discount"]
        remedy = "Did you mean 'states'?" if name == "d" else nearest(name, known)
        raise ProblemError(f"--set {name}: this problem has no such name. {remedy}")
    if name == "M" and not is_named(source):
        for key, place in source.at("controls").entries():
            bounds = place.value
            if isinstance(bounds, list) and len(bounds) == 2 and not mentions_m(bounds[1]):
                keys["controls"] = {**keys["controls"], key: [bounds[0], "M"]}
    return keys | {name: value}, (name,)

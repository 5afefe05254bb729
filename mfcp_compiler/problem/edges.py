"""An indexed problem's edges, listed without an array of all pairs."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem import limits
from mfcp_compiler.problem.evaluate import Evaluator, Grid
from mfcp_compiler.problem.form import Members
from mfcp_compiler.problem.keys import ARROW, edge_key
from mfcp_compiler.problem.names import Names
from mfcp_compiler.problem.nodes import i, j
from mfcp_compiler.problem.scope import Scope

_CHUNK = 2**18


def indexed_edges(names: Names) -> Members:
    d, place = names.size, names.source.at("edges")
    pairs = Members((i, j), (d, d), complete=True, neighbours=True)
    if "edges" not in names.source.keys:
        if len(pairs) > limits.ENTRIES:
            raise names.source.at("states").error(_too_many() + " Give fewer with `edges`.")
        return pairs
    if isinstance(place.value, dict):
        if not isinstance(place.value.get("ends"), np.ndarray):
            raise ProblemError('a table of edges names its file: edges = { file = "links.csv" }.')
        codes = place.value["ends"].astype(int) @ [d, 1]
    elif isinstance(place.value, list):
        if not all(isinstance(text, str) for text in place.value):
            raise ProblemError('list edges as text: edges = ["A -> B", "B -> A"].')
        keys = [edge_key(names, text, place) for text in place.value]
        codes = np.unique([code for key in keys for code in key.positions.T @ [d, 1]]).astype(int)
    elif isinstance(place.value, str) and ARROW.search(place.value):
        raise ProblemError(f'put edges in a list: edges = ["{place.value}"].')
    else:
        condition = names.condition(place, Scope("edges"), pairs)
        names.fix(condition)
        codes = _where(names.evaluator(condition), condition, d)
    if len(codes) == len(pairs):
        return pairs
    if not len(codes):
        raise ProblemError("no pair of states is an edge, so nothing can move.")
    return Members((i, j), (d, d), np.stack(np.divmod(codes, d), axis=1), neighbours=True)


def _where(evaluator: Evaluator, condition: sp.Basic, d: int) -> np.ndarray:
    """i * d + j for each pair i != j at which a condition holds, ascending."""
    chunks, count = [np.zeros(0, dtype=int)], 0
    for chunk in (_diagonals if _by_offset(condition) else _rows)(evaluator, condition, d):
        chunks.append(chunk)
        count += len(chunk)
        if count > limits.ENTRIES:
            raise ProblemError(_too_many())
    return np.sort(np.concatenate(chunks))


def _rows(evaluator: Evaluator, condition: sp.Basic, d: int) -> Iterator[np.ndarray]:
    if d * d > limits.PAIRS:
        raise ProblemError(
            f"this would be tried at more than {limits.PAIRS:,} pairs, the limit. "
            "Write it in j - i alone, or list the edges."
        )
    targets = np.arange(d)[None, :]
    for sources in np.array_split(targets.T, -(-d * d // _CHUNK)):
        holds = evaluator(condition, Grid({i: sources, j: targets}, ndim=2))
        yield sources[0, 0] * d + np.flatnonzero(holds & (sources != targets))


def _diagonals(evaluator: Evaluator, condition: sp.Basic, d: int) -> Iterator[np.ndarray]:
    offsets = np.arange(1 - d, d)
    holds = evaluator(condition, Grid({i: np.maximum(-offsets, 0), j: np.maximum(offsets, 0)}))
    for offset in offsets[holds & (offsets != 0)]:
        yield np.arange(max(-offset, 0), d - max(offset, 0)) * (d + 1) + offset


def _by_offset(formula: sp.Basic) -> bool:
    """Whether i and j enter only through j - i."""
    if formula.is_Relational:
        formula = formula.lhs - formula.rhs
    if not formula.is_Add:
        return formula not in (i, j) and all(map(_by_offset, formula.args))
    terms = dict(formula.as_coefficients_dict())
    on_i, on_j = (terms.pop(k, sp.S.Zero) for k in (i, j))
    return on_i.is_Integer and on_i == -on_j and all(map(_by_offset, terms))


def _too_many() -> str:
    return f"there are more than {limits.ENTRIES:,} edges, the limit."

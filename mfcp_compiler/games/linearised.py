"""Newton's equations for a path: a banded system, solved directly or, if that is dear, by GMRES."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy  # it loads each subpackage on first use

from mfcp_compiler.games.collocation import Path, Residual, System
from mfcp_compiler.model.batches import obey_interrupt

_FEW_STATES = 12
_CHEAP = 1e6
"""Operations on a cell, up to which a direct solve is quicker."""
_MOST_BANDED = 100
"""States, for a direct solve where GMRES fails."""
_PRODUCTS = 200
_LOOSE = (3e-3, 0.5)
"""The share of the residual that GMRES aims at, and the most that it may leave."""


def newton_moves(system: System, path: Path, residuals: Sequence[Residual]) -> list[Path]:
    """For each residual, the move that cancels it to first order. Raises LinAlgError."""
    d = system.model.size
    if d > _FEW_STATES and d * (system.model.work + 10 * d**2) > _CHEAP and not system.mixture:
        try:
            return _iterated(system, path, residuals)
        except np.linalg.LinAlgError:
            if d > _MOST_BANDED:
                raise
    return _banded(system, path, residuals)


def _banded(system: System, path: Path, residuals: Sequence[Residual]) -> list[Path]:
    """The controls of each cell are eliminated first."""
    d, n, whole = system.model.size, path.y.shape[1], system.jacobian(path)
    blocks, by_controls = whole[:, :n, : 2 * n], whole[:, :n, 2 * n :]
    sides = np.stack([system.box.condensed(path.v, x.controls) for x in residuals], axis=-1)
    eliminated = np.linalg.solve(whole[:, n:, 2 * n :], np.dstack([whole[:, n:, : 2 * n], sides]))
    correction = by_controls @ eliminated
    right = np.column_stack([x.listed for x in residuals])
    right[d:-d] -= correction[..., 2 * n :].reshape(-1, len(residuals))

    reach, count = 3 * d - 1, len(blocks)
    band = np.zeros((3 * reach + 1, path.y.size), order="F")
    i, j = np.ogrid[:n, : 2 * n]
    cells = n * np.arange(count)[:, None, None]
    band[2 * reach + d + i - j, cells + j] = blocks - correction[..., : 2 * n]
    band[2 * reach, :d] = 1
    i, j = np.ogrid[:d, :n]
    last = np.hstack([-system.final_jacobian(path), np.eye(d)])
    band[2 * reach + d + i - j, n * count + j] = last
    *_, solved, singular = scipy.linalg.lapack.dgbsv(reach, reach, band, -right, overwrite_ab=True)
    if singular or not np.isfinite(solved).all():
        raise np.linalg.LinAlgError
    moves = [replace(path, y=x.reshape(path.y.shape), theta=0.0) for x in solved.T]
    through_y, own = np.split(eliminated, [2 * n], axis=-1)
    for k, (move, residual) in enumerate(zip(moves, residuals, strict=True)):
        shares = -own[..., k] - np.einsum("kij,kj->ki", through_y, move.ends.reshape(count, -1))
        moves[k] = replace(move, v=system.box.completed(path.v, residual.controls, shares))
    return moves


def _iterated(system: System, path: Path, residuals: Sequence[Residual]) -> list[Path]:
    """It is preconditioned by the two sweeps with the rates held fixed."""
    d, final = system.model.size, system.final_jacobian(path)
    steps = system.rates(path) * np.diff(path.nodes)[:, None, None]
    back = np.linalg.inv(np.eye(d) - steps / 2 + steps @ steps / 12)
    across = np.eye(d) + back @ steps
    weights = np.repeat(np.sqrt(system.span / np.diff(path.nodes)), 2 * d)
    weights = np.pad(weights, d, constant_values=1)

    def swept(right: np.ndarray) -> np.ndarray:
        right, y = right / weights, np.empty_like(path.y)
        cells, y[0, :d] = right[d:-d].reshape(-1, 2 * d), right[:d]
        for k, row in enumerate(cells):
            y[k + 1, :d] = y[k, :d] @ across[k] + row[:d] @ back[k]
        y[-1, d:] = right[-d:] + final @ y[-1, :d]
        for k in range(len(cells))[::-1]:
            y[k, d:] = across[k] @ y[k + 1, d:] - back[k] @ cells[k, d:]
        return y

    def product(right: np.ndarray) -> np.ndarray:
        obey_interrupt()
        cells = system.product(path, swept(right))
        return np.concatenate([right[:d], cells.ravel() * weights[d:-d], right[-d:]])

    operator = scipy.sparse.linalg.LinearOperator((path.y.size,) * 2, product, dtype=float)
    moves = []
    for residual in residuals:
        right = -weights * residual.listed
        solved, missed = scipy.sparse.linalg.gmres(
            operator, right, rtol=_LOOSE[0], restart=_PRODUCTS, maxiter=1
        )
        if missed and not np.linalg.norm(product(solved) - right) < _LOOSE[1] * np.linalg.norm(
            right
        ):
            raise np.linalg.LinAlgError
        moves.append(replace(path, y=swept(solved), theta=0.0))
    return moves

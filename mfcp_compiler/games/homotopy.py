"""Newton's method on a path, the refinement of its mesh, and its continuation in θ."""

from dataclasses import replace

import numpy as np

from mfcp_compiler.games.collocation import Path, Residual, System, split
from mfcp_compiler.games.linearised import newton_moves
from mfcp_compiler.model.batches import obey_interrupt
from mfcp_compiler.model.state_space import LEAST_TRACE
from mfcp_compiler.planning.watch import report

ROUGH = 1e-4
"""The error of one cell, and Newton's last move, while a path is only being traced."""
PATIENT = 60
"""Newton's turns, where there is no shorter stride to fall back on."""
_MOST_STRIDES = 300
_SHORTEST = 1e-5
_MOST_PARTS = 4
_MOST_NUMBERS = 2**26
"""In the Jacobians of all cells."""
_MOST_CELLS = 20_000


def corrected(
    system: System, path: Path, tolerance: float, turns: int = 12, normal: Path | None = None
) -> tuple[Path | None, int]:
    """A solution and the turns that it took. θ stays fixed, unless moves are kept `normal`."""
    now = system.residual(path)
    for turn in range(1, turns + 1):
        obey_interrupt()
        report(system.price * path.y[0, system.model.size :] @ system.law, len(path.v))
        if not np.isfinite(misfit := _misfit(system, path, now)):
            break
        try:
            move = _newton(system, path, now, normal)
        except np.linalg.LinAlgError:
            break
        longest = system.box.longest(path.v, move.v)
        if longest == 1 and _length(system, path, move) < tolerance:
            return path.moved(move, 1), turn
        for share in longest * 0.4 ** np.arange(2 + turns // 4):
            now = system.residual(trial := path.moved(move, share))
            if _misfit(system, trial, now) < (1 - share / 10) * misfit:
                break
        else:
            break
        path = trial
    return None, turns


def traced(system: System, path: Path, goal: float, reach: float) -> Path | None:
    """Follow a solution until θ rises to `goal`, round any folds. `reach` is the first stride."""
    stride, secant = 1.0, Path(path.nodes, 0 * path.y, 0 * path.v, reach)
    for _ in range(_MOST_STRIDES):
        lands = secant.theta > 0 and path.theta + stride * secant.theta >= goal - 1e-12
        stride = (goal - path.theta) / secant.theta if lands else stride
        normal = secant if secant.y.any() and not lands else None
        trial = _ahead(system, path, secant, stride)
        found, turns = corrected(system, trial, 10 * ROUGH, normal=normal)
        if found and normal:  # a long correction may have leapt to another branch
            leap, step = (
                _length(system, path, x.since(y)) for x, y in ((found, trial), (trial, path))
            )
            found = found if leap < step / 2 + 100 * ROUGH else None
        if found is None:
            if (stride := stride / 3) < _SHORTEST:
                break
            continue
        secant, stride = found.since(path), 2.5 if turns <= 3 else 1.4 if turns <= 6 else 0.8
        stride = min(stride, (0.01 + found.theta / 2) / abs(secant.theta)) if reach < 0 else stride
        if (finer := _resolved(system, found)) is None or finer.theta < 0:
            break
        if lands:
            return finer
        if finer.theta > goal:
            path = _ahead(
                system, finer, _carried(secant, finer.nodes), (goal - finer.theta) / secant.theta
            )
            return solved(system, path)
        path, secant = finer, _carried(secant, finer.nodes)
    return None


def sharpened(system: System, path: Path, tolerance: float) -> Path | None:
    """With a tenth of the barrier."""
    goal = path.theta + np.log(10)
    found = corrected(system, replace(path, theta=goal), tolerance, PATIENT)[0]
    return found or ((found := solved(system, path)) and traced(system, found, goal, 0.3))


def solved(system: System, path: Path) -> Path | None:
    """By Newton's method alone, on a mesh that is fine enough for tracing."""
    return _resolved(system, corrected(system, path, 10 * ROUGH, 20)[0])


def _resolved(system: System, path: Path | None) -> Path | None:
    while path and (finer := refined(system, path, ROUGH, 10)) is not path:
        path = corrected(system, finer, 10 * ROUGH)[0]
    return path


def refined(
    system: System, path: Path, allowed: float, slack: float = 1, sharp: bool = False
) -> Path:
    """With cells cut to an error of `allowed` each. It is the same path if none is `slack` over."""
    slopes = (now := system.residual(path)).slopes
    errors = _errors(system, path, slopes) / allowed
    losses = _losses(system, path, now.swings) / allowed * sharp
    parts = (
        np.ceil(np.maximum(errors ** (1 / 5), losses ** (1 / 3))).clip(1, _MOST_PARTS).astype(int)
    )
    each = (2 * system.model.size + path.v.shape[2]) ** 2 // (1 if system.mixture else 4)
    most = min(_MOST_CELLS, _MOST_NUMBERS // each) + 4 * len(system.model.jumps)
    parts[np.diff(path.nodes) < 1e-10 * system.span] = 1
    return (
        split(path, slopes, parts)
        if slack < max(errors.max(), losses.max()) and len(parts) < parts.sum() <= most
        else path
    )


def between(one: Path, other: Path) -> Path:
    """Midway, on the mesh of the first."""
    return one.moved(_carried(other, one.nodes).since(one), 0.5)


def _errors(system: System, path: Path, slopes: np.ndarray) -> np.ndarray:
    """Of each cell: the misfit of its halves."""
    h = np.diff(path.nodes)
    halves = system.residual(split(path, slopes, np.full(len(h), 2))).cells
    units = _units(system, path)[1:]
    errors = np.abs(halves).reshape(len(h), 2, -1).sum(axis=1) / units
    errors = np.sqrt(np.mean(errors**2, axis=1))
    fading = system.model.fading((path.nodes[:-1] - system.t) / 2)
    return np.nan_to_num(errors * fading, nan=1e10)


def _losses(system: System, path: Path, swings: np.ndarray) -> np.ndarray:
    """What each cell loses by holding its controls."""
    changes = np.abs(np.diff(path.v[:, 0], axis=0))
    changes *= ~np.isin(path.nodes[1:-1], system.model.jumps)[:, None]
    changes = np.maximum(np.pad(changes, [(0, 1), (0, 0)]), np.pad(changes, [(1, 0), (0, 0)]))
    shares = np.diff(path.nodes) * (1 / system.span + system.model.discount)
    shares *= system.model.fading(path.nodes[:-1] - system.t)
    return shares * (np.abs(swings) * changes).sum(axis=1) / system.model.size


def _units(system: System, path: Path) -> np.ndarray:
    """Of y at each node. A set that grows from a trace counts by the most that it has held."""
    model, (m, values) = system.model, np.split(np.abs(path.y), 2, axis=1)
    masses = m + (m.sum(axis=1).max() or 1) / model.size
    for members in model.growing_sets:
        held = np.maximum.accumulate(m[:, members].sum(axis=1)) + LEAST_TRACE
        masses[:, members] = np.minimum(masses[:, members], 10 * held[:, None])
    return np.hstack([masses, 0 * values + min(max(values[0].max(), 1e-3), 3)])


def _misfit(system: System, path: Path, now: Residual) -> float:
    shares, d = np.diff(path.nodes) / system.span, system.model.size
    heads = np.repeat([system.law.sum() or 1, 1], d)
    cells = np.sum((now.cells / heads) ** 2, axis=1) @ (1 / shares)
    ends = np.sum((np.append(now.first, now.last) / heads) ** 2)
    return float(np.sqrt(cells + ends + shares @ np.sum(now.controls**2, axis=(1, 2))))


def _dot(system: System, path: Path, one: Path, other: Path) -> float:
    return float(np.mean(one.y * other.y / _units(system, path) ** 2) + one.theta * other.theta)


def _length(system: System, path: Path, move: Path) -> float:
    return np.sqrt(_dot(system, path, move, move))


def _newton(system: System, path: Path, now: Residual, normal: Path | None) -> Path:
    if normal is None:
        return newton_moves(system, path, [now])[0]
    before = system.residual(replace(path, theta=path.theta - 1e-6))
    slope = Residual(*((a - b) / 1e-6 for a, b in zip(now, before, strict=True)))
    move, tangent = newton_moves(system, path, [now, slope])
    tangent = replace(tangent, theta=1.0)
    share = _dot(system, path, normal, move) / _dot(system, path, normal, tangent)
    return move.moved(tangent, -share)


def _ahead(system: System, path: Path, move: Path, share: float) -> Path:
    moved = path.moved(move, share)
    return replace(moved, v=system.box.kept_inside(path.v, moved.v))


def _carried(move: Path, nodes: np.ndarray) -> Path:
    """To another mesh."""
    if np.array_equal(nodes, move.nodes):
        return move
    y = np.column_stack([np.interp(nodes, move.nodes, x) for x in move.y.T])
    return Path(nodes, y, move.v[move.nodes.searchsorted(nodes[:-1], "right") - 1], move.theta)

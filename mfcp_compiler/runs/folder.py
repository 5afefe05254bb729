"""A run on disk: `run.json`, and the archives of arrays that it names by their checksums.

An archive is never changed once written, and `run.json` is replaced in one step after its
archives are on disk. So whenever a writer stops, the folder holds one whole run.
"""

import errno
import hashlib
import io
import json
import logging
import os
import re
import shutil
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from mfcp_compiler.errors import ProblemError

log = logging.getLogger(__name__)

FORMAT = 3
MANIFEST = "run.json"
LOCK = "run.lock"
OWN_FILE = re.compile(r"(problem|weights|fingerprint)-[0-9a-f]{12}\.npz(\.part)?|run\.json\.part")
DRAWINGS = "figures", "report"
DRAWN = re.compile(
    r"(losses|value|flow|graph|controls|agents|parameters|anarchy|states)\.(png|pdf|csv)|index\.html"
)
REPLACEMENT = "replacement"
"""The folder within a run in which the one that is to overwrite it trains."""

Record = dict[str, Any]
Arrays = dict[str, np.ndarray]


def holds_run(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def discard_if_unused(folder: Path) -> None:
    """Remove a folder that was made for a run and never got one."""
    if all(path.name == LOCK for path in folder.iterdir()):
        shutil.rmtree(folder)


@contextmanager
def claimed(folder: Path, *, resume: bool = False, overwrite: bool = False) -> Iterator[None]:
    """Hold the folder for writing. The system frees the lock if the process dies."""
    if folder.exists() and not folder.is_dir():
        raise ProblemError(f"{folder} is a file. A run is a folder: choose another path.")
    if not overwrite and folder.is_dir() and not holds_run(folder):
        _require_no_other_files(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder / LOCK).acquire(timeout=0))
        except Timeout:
            raise ProblemError(
                f"another process is writing to {folder}. Wait for it, or choose another folder."
            ) from None
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            log.warning("%s cannot be locked here. Let no other process write to it.", folder)
        if holds_run(folder) and not (resume or overwrite):
            raise ProblemError(
                f"{folder} already holds a run. Go on with it (--resume), replace it "
                "(--overwrite), or choose another folder."
            )
        yield


def write_run(folder: Path, record: Record, archives: Mapping[str, Arrays]) -> None:
    """Replace the run in a claimed folder. If a write fails, the earlier run stays whole."""
    packed = {kind: _pack(arrays) for kind, arrays in archives.items()}
    checksums = {kind: _checksum(data) for kind, data in packed.items()}
    manifest = {"format": FORMAT, **record, "archives": checksums}
    manifest["checksum"] = _checksum(json.dumps(manifest).encode())
    files = {_archive(folder, kind, checksums[kind]): data for kind, data in packed.items()}
    outdated = holds_run(folder) and not all(path.exists() for path in files)
    try:
        for path, data in files.items():
            _replace(path, data)
        if outdated:
            _remove_drawings(folder)
        _replace(folder / MANIFEST, json.dumps(manifest, indent=1).encode())
    except OSError as error:
        kept = " The last checkpoint there is whole." if holds_run(folder) else ""
        raise ProblemError(f"could not write to {folder}: {error.strerror}.{kept}") from error
    _remove(folder, OWN_FILE, kept=files)


def discard_run(folder: Path) -> None:
    """Remove a run's own files, and its folder if nothing else is there."""
    if folder.is_dir():
        (folder / MANIFEST).unlink(missing_ok=True)
        _remove(folder, OWN_FILE)


def read_run(folder: Path) -> tuple[Record, dict[str, Arrays]]:
    """What `write_run` was given. It may be called while another process trains."""
    manifest = _read_manifest(folder)
    try:
        archives = {
            kind: _read_archive(_archive(folder, kind, checksum), checksum)
            for kind, checksum in manifest["archives"].items()
        }
    except FileNotFoundError as error:
        if _read_manifest(folder)["checksum"] != manifest["checksum"]:
            return read_run(folder)
        raise _damaged(folder, f"{Path(error.filename).name} is missing") from None
    return manifest, archives


def _remove_drawings(folder: Path) -> None:
    for name in DRAWINGS:
        if (folder / name).is_dir():
            _remove(folder / name, DRAWN)


def _remove(folder: Path, names: re.Pattern, kept: Container[Path] = ()) -> None:
    for path in folder.iterdir():
        if names.fullmatch(path.name) and path not in kept:
            path.unlink()
    with suppress(OSError):
        folder.rmdir()


def _require_no_other_files(folder: Path) -> None:
    names = sorted(path.name for path in folder.iterdir())
    others = [name for name in names if name != LOCK and not OWN_FILE.fullmatch(name)]
    if others:
        raise ProblemError(
            f"{folder} holds other files ({others[0]}) and no {MANIFEST}. Choose an empty or "
            "new folder, or write the run beside those files (--overwrite)."
        )


def _read_manifest(folder: Path) -> Record:
    if not folder.exists():
        raise ProblemError(f"there is no run at {folder}. `mfcp train` writes one.")
    if not holds_run(folder):
        raise ProblemError(f"{folder} is not a run: a run is a folder that holds {MANIFEST}.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError:
        raise _damaged(folder, f"{MANIFEST} is cut short or is not JSON") from None
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise _damaged(folder, f"{MANIFEST} states no format version")
    if version > FORMAT:
        raise ProblemError(
            f"{folder} is a run of format {version}, newer than the format {FORMAT} that this "
            "version reads. Upgrade mfcp-compiler to open it."
        )
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    if manifest.get("checksum") != _checksum(json.dumps(content).encode()):
        raise _damaged(folder, f"{MANIFEST} does not match its checksum")
    return manifest


def _read_archive(path: Path, checksum: str) -> Arrays:
    data = path.read_bytes()
    if _checksum(data) != checksum:
        raise _damaged(path.parent, f"{path.name} is cut short or does not match its checksum")
    try:
        return dict(np.load(io.BytesIO(data), allow_pickle=False))
    except ValueError:
        raise _damaged(path.parent, f"{path.name} holds more than plain arrays") from None


def _damaged(folder: Path, fault: str) -> ProblemError:
    return ProblemError(f"the run {folder} is damaged: {fault}. Restore a copy, or train again.")


def _archive(folder: Path, kind: str, checksum: str) -> Path:
    return folder / f"{kind}-{checksum[:12]}.npz"


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _pack(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _replace(path: Path, data: bytes) -> None:
    part = path.with_name(f"{path.name}.part")
    try:
        with part.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)

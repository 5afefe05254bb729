"""XLA's compiled programs, kept between commands. They hold the numbers of the user's problems."""

import os
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def cache_compilations(folder: Path) -> None:
    """JAX reads these variables when it is imported."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError:
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**28))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    warnings.filterwarnings("always", _UNREADABLE.pattern)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache entry")
    warnings.showwarning = partial(_mend_or_show, folder, warnings.showwarning)


def _mend_or_show(folder: Path, show: Callable, message: Any, *rest: Any, **options: Any) -> None:
    """JAX warns of a damaged entry and compiles anew, but stores that only if the entry is gone."""
    if damaged := _UNREADABLE.match(str(message)):
        for entry in folder.glob(f"{damaged[1]}-*"):
            entry.unlink(missing_ok=True)
    else:
        show(message, *rest, **options)

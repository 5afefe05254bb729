"""Settings for every test, and for the processes that tests start."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

# Workers and subprocesses inherit this, so they share the caches and leave the home folder alone.
OWNS_SCRATCH = "MFCP_TEST_SCRATCH" not in os.environ
SCRATCH = Path(os.environ.get("MFCP_TEST_SCRATCH") or tempfile.mkdtemp(prefix="mfcp-tests-"))

os.environ.update(
    MFCP_TEST_SCRATCH=str(SCRATCH),
    JAX_ENABLE_X64="1",
    JAX_NUMPY_RANK_PROMOTION="raise",
    JAX_NUMPY_DTYPE_PROMOTION="strict",
    JAX_COMPILATION_CACHE_DIR=str(SCRATCH / "jax"),
    JAX_COMPILATION_CACHE_MAX_SIZE=str(2**31),  # with a limit, JAX locks the entries it writes
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2",
    JAX_DISABLE_MOST_OPTIMIZATIONS="1",  # the tests compile far longer than they compute
    OPENBLAS_NUM_THREADS="1",
    MPLCONFIGDIR=str(SCRATCH / "matplotlib"),
    HYPOTHESIS_STORAGE_DIRECTORY=str(SCRATCH / "hypothesis"),
)
gc.set_threshold(200_000, 20, 100)  # tracing makes many objects, and little garbage


def pytest_unconfigure():
    if OWNS_SCRATCH:
        shutil.rmtree(SCRATCH, ignore_errors=True)

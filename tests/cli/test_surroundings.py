"""The command in a process of its own, with the cache and the console that a user may have."""

import os
import subprocess
import sys

import pytest


def run(*words, **variables):
    environment = {k: x for k, x in os.environ.items() if "CACHE" not in k} | variables
    command = [sys.executable, "-m", "mfcp_compiler", *words]
    return subprocess.run(command, env=environment, capture_output=True, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="the cache is placed by XDG_CACHE_HOME")
@pytest.mark.slow
def test_the_cache_is_private_and_a_truncated_entry_is_replaced(tmp_path):
    cache = tmp_path / "mfcp-compiler" / "jax"
    cache.mkdir(0o755, parents=True)
    first = run("plan", "poster", XDG_CACHE_HOME=str(tmp_path))
    assert cache.stat().st_mode & 0o077 == 0
    entry = max(cache.glob("*-cache"), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:100])
    again = run("plan", "poster", XDG_CACHE_HOME=str(tmp_path))
    assert (again.stdout, again.stderr) == (first.stdout, b"")
    assert entry.stat().st_size > 100


def test_a_console_that_lacks_a_letter_gets_its_escape(tmp_path):
    path = tmp_path / "greek.toml"
    text = 'states = 2\nT = 1\nM = 2\nf = "Sum(β * a[j]**2, j)"\nparameters = {"β" = 1}'
    path.write_text(text, encoding="utf-8")
    printed = run("compile", path, PYTHONIOENCODING="cp1252", XDG_CACHE_HOME=str(tmp_path)).stdout
    assert rb"\u03b2" in printed

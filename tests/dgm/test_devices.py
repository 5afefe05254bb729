import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import hand_models
import numpy as np
import pytest

from mfcp_compiler import ProblemError, dgm

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def alone():
    run = dgm.fit(
        hand_models.poster(2), dgm.Settings(steps=1, batch=32, width=4, optimiser="gauss-newton")
    )
    assert np.abs(run.group("weights")["out"]).max() > 1e-4
    return run.group("weights")


def assert_same_step(alone, tmp_path, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(HERE.parent), **variables}
    outs = [tmp_path / f"{k}.npz" for k in range(len(arguments))]
    processes = [
        subprocess.Popen([sys.executable, HERE / "one_step.py", out, *words], env=environment)
        for out, words in zip(outs, arguments, strict=True)
    ]
    try:
        assert [process.wait(240) for process in processes] == [0] * len(outs)
    finally:
        for process in processes:
            process.kill()
    for out in outs:
        for name, weights in np.load(out).items():
            assert np.allclose(weights, alone[name], rtol=1e-9, atol=1e-12)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@pytest.mark.slow
def test_two_devices_take_the_step_of_one(alone, tmp_path):
    assert_same_step(alone, tmp_path, [], JAX_NUM_CPU_DEVICES="2")


@pytest.mark.slow
def test_two_processes_take_the_step_of_one(alone, tmp_path):
    coordinator = free_port()
    assert_same_step(alone, tmp_path, [coordinator, "0"], [coordinator, "1"])


@pytest.mark.parametrize("coordinator", ["127.0.0.1", "127.0.0.1:", ":7700", "127.0.0.1:99999"])
def test_a_coordinator_needs_a_host_and_a_port(coordinator):
    with pytest.raises(ProblemError, match="HOST:PORT"):
        dgm.join_cluster(coordinator, 2, 0)


def test_a_host_name_that_stands_for_loopback_is_explained(monkeypatch):
    resolved = [(socket.AF_INET, socket.SOCK_DGRAM, 0, "", ("127.0.1.1", 7700))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: resolved)
    with pytest.raises(ProblemError, match=r"node1 stands for 127\.0\.1\.1"):
        dgm.join_cluster("node1:7700", 2, 0)


def test_a_process_tells_gloo_its_address_and_obeys_sigterm():
    code = (
        "import os, signal, sys, time, jax; from mfcp_compiler.dgm import cluster\n"
        "make = cluster._jax.make_gloo_tcp_collectives\n"
        "def spy(**given): print(given.get('hostname'), flush=True); return make(**given)\n"
        "cluster._jax.make_gloo_tcp_collectives = spy\n"
        "cluster.join_cluster(sys.argv[1], 1, 0); jax.devices()\n"
        "os.kill(os.getpid(), signal.SIGTERM); time.sleep(5)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, free_port()], capture_output=True, text=True
    )
    assert (result.stdout.split(), result.returncode) == (["127.0.0.1"], -signal.SIGTERM)
